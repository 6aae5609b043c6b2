//! The one file that all transactions spill to.
//!
//! The file has no name, so no other user can open it and the system removes it when the process
//! ends. The spilled chunks of a run are checksummed blocks, laid end to end over extents that double in
//! size. So a small run wastes little disk, and a large one costs 8 bytes of memory per megabyte.
//! Extents are reused, and the file is given up whenever nothing is spilled.
//!
//! The kernel takes large pieces at half the cost of small ones, so small writes to an extent of a
//! megabyte are collected first.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

pub use unwal_core::spill::SpillError;
use unwal_core::spill::private_file;

use crate::block::{self, BLOCK_HEADER, BlockWrite, LONGEST_PIECE, Piece};
use crate::chunk::Chunk;
use crate::spill_writer::SpillWriter;

const SMALLEST_EXTENT: u64 = 4 << 10;
const EXTENT_SIZES: usize = 9;
const LARGEST_EXTENT: u64 = SMALLEST_EXTENT << (EXTENT_SIZES - 1);

/// The spilled blocks of one run.
#[derive(Debug, Default)]
pub(crate) struct SpilledBlocks {
    /// Where each extent starts in the file. Its size follows from its index.
    extents: Vec<u64>,
    pub(crate) length: u64,
    /// A damaged length must not make reading take more memory than this.
    longest_block: u64,
}

#[derive(Debug)]
pub(crate) struct SpillFile {
    folder: PathBuf,
    file: Option<Arc<File>>,
    end: u64,
    free: [Vec<u64>; EXTENT_SIZES],
    extents_in_use: usize,
    /// Bytes that have not been written yet, and where in the file they belong.
    pending: Vec<u8>,
    pending_at: u64,
    /// Whether slabs are written by another thread, which is started for the first of them.
    pub(crate) uses_thread: bool,
    writer: Option<SpillWriter>,
}

impl SpillFile {
    pub(crate) fn new(folder: PathBuf) -> SpillFile {
        SpillFile {
            folder,
            file: None,
            end: 0,
            free: Default::default(),
            extents_in_use: 0,
            pending: Vec::new(),
            pending_at: 0,
            uses_thread: false,
            writer: None,
        }
    }

    /// Makes the file, unless it is there.
    pub(crate) fn open(&mut self) -> Result<&Arc<File>, SpillError> {
        let file = match self.file.take() {
            Some(file) => file,
            None => Arc::new(private_file(&self.folder)?),
        };
        Ok(self.file.insert(file))
    }

    /// Appends `block` to `blocks`, and returns any memory that is free again, which may be an earlier block's.
    ///
    /// A write may fail later, and at the latest when anything is read.
    pub(crate) fn append(
        &mut self,
        blocks: &mut SpilledBlocks,
        mut block: Chunk,
    ) -> Result<Option<Chunk>, SpillError> {
        let length = block.len();
        let start = self.reserve(blocks, length)?;
        let checksum = blocks.checksum(start);
        if length as u64 <= LONGEST_PIECE {
            block::fill_header(block.bytes_mut(), checksum);
            return self.write_small(blocks, start, block.bytes()).map(|()| Some(block));
        }
        if block.is_slab() && self.uses_thread && self.writer.is_none() {
            self.writer = Some(SpillWriter::start().map_err(|error| self.write_error(error))?);
        }
        // The pending bytes may be for an extent that has since been freed and given to this block, so they go first.
        self.flush()?;
        let earlier = self.wait_for_writer()?;
        let file = self.open()?.clone();
        let write = BlockWrite { file, block, checksum, pieces: blocks.pieces(start, length).collect() };
        match &mut self.writer {
            Some(writer) if write.block.is_slab() => writer.write(write),
            _ => return write.run().map(Some).map_err(|error| self.write_error(error)),
        }
        Ok(earlier)
    }

    /// Makes room for `length` more bytes in `blocks`, and returns where they start.
    fn reserve(&mut self, blocks: &mut SpilledBlocks, length: usize) -> Result<u64, SpillError> {
        let length =
            u32::try_from(length).map_err(|_| self.write_error(io::ErrorKind::FileTooLarge.into()))?;
        let start = blocks.length;
        blocks.length += u64::from(length);
        blocks.longest_block = blocks.longest_block.max(length.into());
        while blocks.extents.len() <= locate(blocks.length - 1).0 {
            blocks.extents.push(self.allocate(blocks.extents.len()));
        }
        Ok(start)
    }

    /// Waits for any block that is being written, and returns its memory.
    fn wait_for_writer(&mut self) -> Result<Option<Chunk>, SpillError> {
        self.writer.as_mut().map_or(Ok(None), SpillWriter::wait).map_err(|error| self.write_error(error))
    }

    fn write_small(&mut self, blocks: &SpilledBlocks, start: u64, block: &[u8]) -> Result<(), SpillError> {
        for (at, part) in blocks.pieces(start, block.len()) {
            let is_in_largest = start + part.start as u64 >= LARGEST_EXTENT - SMALLEST_EXTENT;
            if at != self.pending_at + self.pending.len() as u64 {
                self.flush()?;
                self.pending_at = at;
            }
            self.pending.extend_from_slice(&block[part]);
            if !is_in_largest || (self.pending_at + self.pending.len() as u64).is_multiple_of(LARGEST_EXTENT)
            {
                self.flush()?;
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<(), SpillError> {
        if !self.pending.is_empty() {
            self.wait_for_writer()?;
            let file = self.open()?.clone();
            file.write_all_at(&self.pending, self.pending_at).map_err(|error| self.write_error(error))?;
            self.pending_at += self.pending.len() as u64;
            self.pending.clear();
        }
        Ok(())
    }

    /// The length of the block that starts `at` bytes into `blocks`, which is more than a header's.
    pub(crate) fn block_length(&mut self, blocks: &SpilledBlocks, at: u64) -> Result<usize, SpillError> {
        let mut field = [0; 4];
        let file = self.file_with(blocks, at, field.len())?;
        let read = blocks
            .pieces(at, field.len())
            .try_for_each(|(at, part)| file.read_exact_at(&mut field[part], at));
        read.map_err(|error| self.read_error(error))?;
        let length = u64::from(u32::from_le_bytes(field));
        let is_intact = length > BLOCK_HEADER as u64 && length <= blocks.longest_block;
        if is_intact { Ok(length as usize) } else { Err(self.damage()) }
    }

    /// Reads the block at `at` into `block`, which must have its length.
    pub(crate) fn read(
        &mut self,
        blocks: &SpilledBlocks,
        at: u64,
        block: &mut [u8],
    ) -> Result<(), SpillError> {
        let file = self.file_with(blocks, at, block.len())?;
        let is_intact = block::read(file, blocks.pieces(at, block.len()), blocks.checksum(at), block);
        if is_intact.map_err(|error| self.read_error(error))? { Ok(()) } else { Err(self.damage()) }
    }

    /// The file, once everything has been written to it, if `blocks` has `length` bytes at `at`.
    fn file_with(&mut self, blocks: &SpilledBlocks, at: u64, length: usize) -> Result<&File, SpillError> {
        self.flush()?;
        self.wait_for_writer()?;
        match &self.file {
            Some(file) if at + length as u64 <= blocks.length => Ok(file),
            _ => Err(self.damage()),
        }
    }

    fn damage(&self) -> SpillError {
        self.read_error(io::Error::new(io::ErrorKind::InvalidData, "a block is damaged"))
    }

    fn read_error(&self, error: io::Error) -> SpillError {
        unwal_core::spill::read_error(&self.folder, error)
    }

    pub(crate) fn release(&mut self, blocks: SpilledBlocks) {
        if blocks.extents.is_empty() {
            return;
        }
        self.extents_in_use -= blocks.extents.len();
        for (index, start) in blocks.extents.into_iter().enumerate() {
            self.free[size_class(index)].push(start);
        }
        if self.extents_in_use == 0 {
            // Whatever was being written is no longer needed, and so neither is its failure.
            let _ = self.wait_for_writer();
            if let Some((writer, file)) = self.writer.as_ref().zip(self.file.take()) {
                writer.close(file);
            }
            let empty = SpillFile::new(std::mem::take(&mut self.folder));
            *self = SpillFile { uses_thread: self.uses_thread, writer: self.writer.take(), ..empty };
        }
    }

    fn allocate(&mut self, index: usize) -> u64 {
        self.extents_in_use += 1;
        self.free[size_class(index)].pop().unwrap_or_else(|| {
            self.end = self.end.next_multiple_of(extent_size(index)) + extent_size(index);
            self.end - extent_size(index)
        })
    }

    fn write_error(&self, error: io::Error) -> SpillError {
        unwal_core::spill::write_error(&self.folder, error)
    }
}

impl SpilledBlocks {
    /// The start of the checksum of the block at `at`, so that a block which lands in another's place is caught.
    fn checksum(&self, at: u64) -> crc32fast::Hasher {
        let mut crc = crc32fast::Hasher::new();
        crc.update(&self.extents[0].to_le_bytes());
        crc.update(&at.to_le_bytes());
        crc
    }

    /// Where in the file each part of the `length` bytes at `at` lies.
    fn pieces(&self, at: u64, length: usize) -> impl Iterator<Item = Piece> {
        let mut done = 0;
        std::iter::from_fn(move || {
            let (index, offset) = (done < length).then(|| locate(at + done as u64))?;
            let room = (extent_size(index) - offset).min(LONGEST_PIECE - offset % LONGEST_PIECE);
            let part = done..length.min(done + room as usize);
            done = part.end;
            Some((self.extents[index] + offset, part))
        })
    }
}

fn size_class(index: usize) -> usize {
    index.min(EXTENT_SIZES - 1)
}

fn extent_size(index: usize) -> u64 {
    SMALLEST_EXTENT << size_class(index)
}

/// The extent that holds byte `at` of a run's blocks, and the byte's offset in it.
fn locate(mut at: u64) -> (usize, u64) {
    let mut index = 0;
    while index < EXTENT_SIZES && at >= extent_size(index) {
        at -= extent_size(index);
        index += 1;
    }
    (index + (at / extent_size(index)) as usize, at % extent_size(index))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    fn filled(mut chunk: Chunk, payload: &[u8]) -> Chunk {
        chunk.extend(payload.len()).unwrap().copy_from_slice(payload);
        chunk
    }

    fn spilled(payload: &[u8]) -> (SpillFile, SpilledBlocks) {
        let (mut file, mut blocks) = (SpillFile::new(std::env::temp_dir()), SpilledBlocks::default());
        file.append(&mut blocks, filled(Chunk::new(BLOCK_HEADER + payload.len()), payload)).unwrap();
        (file, blocks)
    }

    fn first_block(file: &mut SpillFile, blocks: &SpilledBlocks) -> Result<Vec<u8>, SpillError> {
        let mut block = vec![0; file.block_length(blocks, 0)?];
        file.read(blocks, 0, &mut block).map(|()| block)
    }

    #[test]
    fn a_block_spans_extents_of_every_size() {
        let payload: Vec<u8> = (0..5_000_000u32).map(|n| (n % 251) as u8).collect();
        let (mut file, blocks) = spilled(&payload);
        assert!(first_block(&mut file, &blocks).unwrap()[BLOCK_HEADER..] == payload);
    }

    #[test]
    fn the_header_of_a_large_block_may_lie_in_two_extents() {
        for left in 0..=BLOCK_HEADER {
            let (mut file, mut blocks) = spilled(&vec![1; SMALLEST_EXTENT as usize - BLOCK_HEADER - left]);
            let (at, payload) = (blocks.length, vec![2; 300_000]);
            let other = file.allocate(1);
            file.append(&mut blocks, filled(Chunk::new(400_000), &payload)).unwrap();
            assert!(!blocks.extents.contains(&other));
            let mut block = vec![0; file.block_length(&blocks, at).unwrap()];
            file.read(&blocks, at, &mut block).unwrap();
            assert!(block[BLOCK_HEADER..] == payload);
        }
    }

    #[test]
    fn any_changed_byte_is_caught() {
        for at in 0..BLOCK_HEADER as u64 + 7 {
            let (mut file, blocks) = spilled(b"changes");
            let mut byte = [0];
            file.open().unwrap().read_exact_at(&mut byte, at).unwrap();
            file.open().unwrap().write_all_at(&[byte[0] ^ 2], at).unwrap();
            assert!(matches!(first_block(&mut file, &blocks), Err(SpillError::Read { .. })));
        }
    }

    #[test]
    fn the_file_has_no_name_and_goes_with_its_last_stream() {
        let (mut file, blocks) = spilled(b"changes");
        assert_eq!(file.open().unwrap().metadata().unwrap().nlink(), 0);
        file.release(blocks);
        assert!(file.file.is_none());
    }

    #[test]
    fn a_full_disk_is_an_error_that_names_the_folder() {
        let Ok(full) = File::options().write(true).open("/dev/full") else { return };
        let full = Arc::new(full);
        let slab = unwal_core::slabs::Slabs::default().take();
        for chunk in [Chunk::of_slab(slab), Chunk::new(100), Chunk::new(1 << 20)] {
            let payload = vec![7; chunk.capacity() - BLOCK_HEADER];
            let mut file = SpillFile {
                file: Some(full.clone()),
                uses_thread: true,
                ..SpillFile::new("/scratch".into())
            };
            let mut blocks = SpilledBlocks::default();
            let written = file.append(&mut blocks, filled(chunk, &payload));
            let error = written.and_then(|_| first_block(&mut file, &blocks)).unwrap_err().to_string();
            assert!(error.starts_with("cannot spill to /scratch: No space left on device"), "{error}");
        }
    }
}
