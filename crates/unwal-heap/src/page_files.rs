//! Keeps the pages that have left the cache, in one sparse file for each checkpoint cycle.
//!
//! After a checkpoint the server logs each page whole before it changes it, so older pages are never needed again,
//! and forgetting them is closing a file. The files have no names, and are not synced: a restart reads the WAL again.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use rustc_hash::FxHashMap;
use unwal_core::crc32c;
use unwal_core::spill::{SpillError, private_file, read_error, write_error};
use unwal_wal::BLOCK_SIZE;

use crate::page_buffer::PageBuffer;
use crate::page_cache::PageId;

/// A checkpoint's record comes some time after its redo position, so two cycles are needed. The third spares most
/// promotions a search of older WAL.
const GENERATIONS: usize = 3;
/// Pages get their place in runs of this many, so that the index takes about 30 bytes of memory for a megabyte.
const EXTENT: u32 = 256;
/// Pages that follow each other are written together up to this size, which costs the kernel far less for each.
const LONGEST_WRITE: usize = 256 << 10;

#[derive(Debug)]
pub(crate) struct PageFiles {
    folder: PathBuf,
    /// The newest comes first.
    generations: VecDeque<Option<Generation>>,
}

#[derive(Debug)]
struct Generation {
    file: File,
    /// Each extent is filed under the id of its first page.
    extents: FxHashMap<PageId, Extent>,
    /// Pages that have not been written yet, and where in the file they belong.
    pending: Vec<u8>,
    pending_at: u64,
}

impl Generation {
    fn write_at(&mut self, page: &[u8; BLOCK_SIZE], at: u64) -> io::Result<()> {
        if at != self.pending_at + self.pending.len() as u64 || at.is_multiple_of(LONGEST_WRITE as u64) {
            self.file.write_all_at(&self.pending, self.pending_at)?;
            self.pending.clear();
            self.pending_at = at;
        }
        self.pending.extend_from_slice(page);
        Ok(())
    }

    fn read_at(&self, page: &mut [u8; BLOCK_SIZE], at: u64) -> io::Result<()> {
        let pending = at.checked_sub(self.pending_at).and_then(|offset| self.pending.get(offset as usize..));
        match pending.and_then(<[u8]>::first_chunk) {
            Some(pending) => *page = *pending,
            None => self.file.read_exact_at(page, at)?,
        }
        Ok(())
    }
}

#[derive(Debug)]
struct Extent {
    /// Its place in the file.
    number: u32,
    /// A bit for each page that has been written.
    written: [u32; EXTENT as usize / 32],
}

impl Extent {
    fn position(&self, id: PageId) -> u64 {
        (u64::from(self.number) * u64::from(EXTENT) + u64::from(id.block % EXTENT)) * BLOCK_SIZE as u64
    }
}

/// The key of the page's extent, and the page's word and bit in [`Extent::written`].
fn locate(id: PageId) -> (PageId, usize, u32) {
    let index = id.block % EXTENT;
    (PageId { block: id.block - index, ..id }, index as usize / 32, 1 << (index % 32))
}

impl PageFiles {
    pub(crate) fn new(folder: PathBuf) -> PageFiles {
        PageFiles { folder, generations: VecDeque::from([None]) }
    }

    pub(crate) fn start_generation(&mut self) {
        self.generations.push_front(None);
        self.generations.truncate(GENERATIONS);
    }

    pub(crate) fn clear(&mut self) {
        self.generations = VecDeque::from([None]);
    }

    /// Writes the page, with a checksum in the place of its LSN, which nothing reads.
    pub(crate) fn write(&mut self, id: PageId, page: &mut PageBuffer) -> Result<(), SpillError> {
        let generation = match &mut self.generations[0] {
            Some(current) => current,
            none => none.insert(Generation {
                file: private_file(&self.folder)?,
                extents: FxHashMap::default(),
                pending: Vec::new(),
                pending_at: 0,
            }),
        };
        let (first, word, bit) = locate(id);
        let number = generation.extents.len() as u32;
        let extent =
            generation.extents.entry(first).or_insert(Extent { number, written: Default::default() });
        extent.written[word] |= bit;
        let at = extent.position(id);
        let checksum = crc32c::checksum(&page.0[4..]);
        page.0[..4].copy_from_slice(&checksum.to_le_bytes());
        generation.write_at(&page.0, at).map_err(|error| write_error(&self.folder, error))
    }

    /// Reads the newest copy of a page, and says whether there is one.
    pub(crate) fn read(&self, id: PageId, page: &mut PageBuffer) -> Result<bool, SpillError> {
        let (first, word, bit) = locate(id);
        for generation in self.generations.iter().flatten() {
            let Some(extent) =
                generation.extents.get(&first).filter(|extent| extent.written[word] & bit != 0)
            else {
                continue;
            };
            let failed = |error| read_error(&self.folder, error);
            generation.read_at(&mut page.0, extent.position(id)).map_err(failed)?;
            if page.0[..4] != crc32c::checksum(&page.0[4..]).to_le_bytes() {
                return Err(failed(io::Error::other("a page has come back changed")));
            }
            return Ok(true);
        }
        Ok(false)
    }
}
