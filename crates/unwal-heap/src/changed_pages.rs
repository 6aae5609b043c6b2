//! The pages of chosen files that the WAL has changed since a base backup began.
//!
//! Together with the backup's other pages they are the files as they stood after the last record that was applied.
//! No tuple is missing, and each has the header that its visibility depends on. Row locks are not applied, since a
//! lock never replaces the `xmax` of a transaction that can still commit without keeping it as a member.

use std::path::PathBuf;

use rustc_hash::FxHashMap;
use unwal_core::spill::SpillError;
use unwal_core::{Lsn, Xid};
use unwal_wal::records::{HeapRecord, NewTuple, Prune, Update};
use unwal_wal::{BLOCK_SIZE, Body, PageImage, Record, Rmgr, malformed_record};

use crate::page::is_new;
use crate::page_cache::PageId;
use crate::redo::{FilePages, redo};
use crate::tuple::XMAX_BITS;
use crate::{CacheError, FileId, FileKey, PageBuffer, PageCache};

/// This many pages stay in memory, which is 32 MB.
const CACHED_PAGES: usize = 4096;
const MISFIT: &str = "change, which does not fit the backup's page";

/// The changed pages, in temporary files behind a cache of fixed size.
#[derive(Debug)]
pub struct ChangedPages {
    cache: PageCache,
    files: FxHashMap<FileKey, ChangedFile>,
}

#[derive(Debug)]
struct ChangedFile {
    id: FileId,
    /// A bit for each page in the cache, under its block number divided by 64.
    changed: FxHashMap<u32, u64>,
    /// The backup's pages from this one on have been truncated away.
    backup_limit: u32,
}

impl ChangedFile {
    fn has(&self, block: u32) -> bool {
        self.changed.get(&(block / 64)).is_some_and(|bits| bits >> (block % 64) & 1 == 1)
    }

    fn add(&mut self, block: u32) {
        *self.changed.entry(block / 64).or_default() |= 1 << (block % 64);
    }
}

impl ChangedPages {
    /// Follows `files`, with its temporary files in `folder`.
    pub fn new(files: impl IntoIterator<Item = FileKey>, folder: PathBuf) -> ChangedPages {
        let mut cache = PageCache::new(CACHED_PAGES, folder);
        let unchanged = |key| {
            (key, ChangedFile { id: cache.new_file(), changed: FxHashMap::default(), backup_limit: u32::MAX })
        };
        ChangedPages { files: files.into_iter().map(unchanged).collect(), cache }
    }

    /// Whether `file` is followed.
    #[inline]
    pub fn follows(&self, file: FileKey) -> bool {
        self.files.contains_key(&file)
    }

    /// Cuts `file` down to `blocks` pages. A new file starts with none, whatever the backup has under its number.
    pub fn truncate(&mut self, file: FileKey, blocks: u32) {
        let Some(file) = self.files.get_mut(&file) else { return };
        file.backup_limit = file.backup_limit.min(blocks);
        file.changed.retain(|&index, bits| {
            if index == blocks / 64 {
                *bits &= (1 << (blocks % 64)) - 1;
            }
            index <= blocks / 64 && *bits != 0
        });
    }

    /// Applies a record whose blocks belong to `key`.
    ///
    /// A page that the record does not bring itself, as with `full_page_writes = off`, is taken from the backup.
    /// `read_backup` reads it and returns its LSN.
    pub fn redo<E: From<CacheError>>(
        &mut self,
        key: FileKey,
        record: &Record<'_>,
        body: &Body<'_>,
        mut read_backup: impl FnMut(u32, &mut [u8; BLOCK_SIZE]) -> Result<Lsn, E>,
    ) -> Result<(), E> {
        let Some(file) = self.files.get_mut(&key) else { return Ok(()) };
        let heap = HeapRecord::parse(record.rmgr(), body).map_err(CacheError::from)?;
        for block in body.blocks().filter(|block| block.is_main_fork()) {
            if block.applied_image().is_some() || block.will_init {
                file.add(block.number);
            } else if !file.has(block.number) && changes_tuples(record, body, &heap)? {
                let id = PageId { file: file.id, block: block.number };
                let page = self.cache.page_to_change(id, false).map_err(CacheError::from)?;
                page.0.fill(0);
                let is_in_backup = block.number < file.backup_limit;
                let lsn = if is_in_backup { read_backup(block.number, &mut page.0)? } else { Lsn::ZERO };
                if is_new(&page.0) {
                    page.clear();
                }
                if lsn < record.end() {
                    file.add(block.number);
                }
            }
        }
        let mut pages = RedoneFile { cache: &mut self.cache, file, lsn: record.lsn(), xid: record.xid() };
        Ok(redo(&mut pages, record, body, &heap)?)
    }

    /// How many of the backup's pages of `file` still count.
    pub fn backup_limit(&self, file: FileKey) -> u32 {
        self.files.get(&file).map_or(u32::MAX, |file| file.backup_limit)
    }

    /// The number of the block after the last changed one.
    pub fn end(&self, file: FileKey) -> u32 {
        let changed = self.files.get(&file).and_then(|file| file.changed.iter().max());
        changed.map_or(0, |(index, bits)| (index * 64).saturating_add(u64::BITS - bits.leading_zeros()))
    }

    /// The page, if the WAL has changed it.
    pub fn page(&mut self, file: FileKey, block: u32) -> Result<Option<&[u8; BLOCK_SIZE]>, SpillError> {
        let Some(file) = self.files.get(&file).filter(|file| file.has(block)) else { return Ok(None) };
        Ok(Some(&self.cache.page(file.id, block)?.0))
    }
}

/// Whether redo of the record needs its pages. `VACUUM` names every page of a table without changing most.
fn changes_tuples(record: &Record<'_>, body: &Body<'_>, heap: &HeapRecord<'_>) -> Result<bool, CacheError> {
    Ok(match heap {
        HeapRecord::Other => record.rmgr() == Rmgr::HEAP2 && Prune::parse(body)?.is_some(),
        _ => true,
    })
}

/// One file, while the record at `lsn` is applied to it.
struct RedoneFile<'a> {
    cache: &'a mut PageCache,
    file: &'a ChangedFile,
    lsn: Lsn,
    xid: Xid,
}

impl RedoneFile<'_> {
    /// Runs `change`, which returns `None` if the page is not as the record expects.
    fn change(
        &mut self,
        block: u32,
        change: impl FnOnce(&mut PageBuffer) -> Option<()>,
    ) -> Result<(), CacheError> {
        let page = self.cache.page_to_change(PageId { file: self.file.id, block }, true)?;
        change(page).ok_or_else(|| malformed_record(self.lsn, MISFIT).into())
    }
}

/// Sets `t_xmax`, and replaces `t_infomask` with what `infomask` makes of it.
fn set_xmax(page: &mut PageBuffer, offset: u16, xmax: u32, infomask: impl FnOnce(u16) -> u16) -> Option<()> {
    let header = page.header_mut(offset)?;
    header[4..8].copy_from_slice(&xmax.to_le_bytes());
    let [.., low, high] = header;
    [*low, *high] = infomask(u16::from_le_bytes([*low, *high])).to_le_bytes();
    Some(())
}

impl FilePages for RedoneFile<'_> {
    type Error = CacheError;

    fn needs_redo(&self, block: u32) -> bool {
        self.file.has(block)
    }

    fn restore(&mut self, block: u32, image: PageImage<'_>) -> Result<(), CacheError> {
        let page = self.cache.page_to_change(PageId { file: self.file.id, block }, false)?;
        page.restore(image).ok_or_else(|| malformed_record(self.lsn, "page image").into())
    }

    fn initialize(&mut self, block: u32) -> Result<(), CacheError> {
        self.cache.page_to_change(PageId { file: self.file.id, block }, false)?.clear();
        Ok(())
    }

    fn insert(&mut self, block: u32, offset: u16, logged: &[u8]) -> Result<(), CacheError> {
        let xid = self.xid;
        self.change(block, |page| page.insert_with_xmin(offset, logged, xid))
    }

    fn insert_version(
        &mut self,
        block: u32,
        update: &Update<'_>,
        new: NewTuple<'_>,
    ) -> Result<(), CacheError> {
        let xid = self.xid;
        self.change(block, |page| {
            let logged = new.parts(page.tuple(update.old_offset)?)?.concat();
            page.insert_with_xmin(update.new_offset, &logged, xid)
        })
    }

    fn delete(&mut self, block: u32, offset: u16) -> Result<(), CacheError> {
        // The xmax that the record logs may be a multixact, but the record's own xid is always the deleting member.
        let xid = self.xid;
        self.change(block, |page| set_xmax(page, offset, xid.0, |infomask| infomask & !XMAX_BITS))
    }

    /// Only catalogs are updated in place.
    fn overwrite(&mut self, block: u32, _: u16, _: &[u8]) -> Result<(), CacheError> {
        self.change(block, |_| None)
    }

    fn prune(&mut self, block: u32, prune: Prune<'_>) -> Result<(), CacheError> {
        self.change(block, |page| {
            prune.removed().for_each(|offset| page.remove(offset));
            (prune.frozen.iter())
                .try_for_each(|&(offset, new)| set_xmax(page, offset, new.xmax, |_| new.infomask))
        })
    }
}
