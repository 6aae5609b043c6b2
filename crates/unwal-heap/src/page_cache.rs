//! The recently changed pages of users' tables, from which old rows are read.
//!
//! A page enters with its image or its first new tuple, and is forgotten a few checkpoints after its last change. So a
//! tuple may be missing, and the caller has to expect that. A tuple that is there is right, provided that every record
//! for its file has been applied since the file got its [`FileId`]. Only columns are kept: nothing here says which
//! transactions can see a tuple.

use std::path::PathBuf;

use rustc_hash::FxHashMap;
use unwal_core::spill::SpillError;
use unwal_core::{Lsn, prefetch};
use unwal_wal::records::{HeapRecord, NewTuple, PlainInsert, Prune, Update};
use unwal_wal::{Body, MalformedRecord, PageImage, Record, malformed_record};

use crate::page_buffer::PageBuffer;
use crate::page_files::PageFiles;
use crate::page_memory::PageMemory;
use crate::redo::{FilePages, insert_checked, redo};

/// Frames are filled in turn. So a page this near to the last one is likely to be in the processor's caches too.
const NEAR_FRAMES: usize = 64;

/// Stands for a relation's file while all its records are applied. Giving the id up forgets the file's pages.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct FileId(u32);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct PageId {
    pub(crate) file: FileId,
    pub(crate) block: u32,
}

/// Why a record could not be applied to the cache.
#[derive(Debug)]
pub enum CacheError {
    /// The record, or an image or a tuple in it, could not be read.
    Malformed(MalformedRecord),
    /// A page could not be written to its file, or read back.
    Spill(SpillError),
}

impl From<MalformedRecord> for CacheError {
    fn from(error: MalformedRecord) -> CacheError {
        CacheError::Malformed(error)
    }
}

impl From<SpillError> for CacheError {
    fn from(error: SpillError) -> CacheError {
        CacheError::Spill(error)
    }
}

/// A fixed number of pages in memory, and the others in temporary files.
#[derive(Debug)]
pub struct PageCache {
    frames: Vec<Frame>,
    /// The page of each frame.
    memory: PageMemory,
    capacity: usize,
    frame_of: FxHashMap<PageId, u32>,
    /// The frame that was used last, which most records use again.
    last: usize,
    /// The frame that the clock sweep looks at next.
    next_victim: usize,
    files: PageFiles,
    next_file: u32,
    new_tuple: Vec<u8>,
    /// Whether a page far from the one before it has been found in memory, since that was last asked.
    has_jumped: bool,
    /// The frames and line pointers that [`PageCache::prefetch`] has found.
    prefetched: Vec<(u32, u16)>,
}

#[derive(Debug)]
struct Frame {
    id: PageId,
    is_dirty: bool,
    /// Whether the page has been used again since it came in, or since the sweep last passed it.
    is_reused: bool,
}

impl PageCache {
    /// A cache of up to `capacity` pages, with its files in `folder`. It takes memory only as it fills.
    pub fn new(capacity: usize, folder: PathBuf) -> PageCache {
        PageCache {
            frames: Vec::new(),
            memory: PageMemory::default(),
            capacity: capacity.max(1),
            frame_of: FxHashMap::default(),
            last: 0,
            next_victim: 0,
            files: PageFiles::new(folder),
            next_file: 0,
            new_tuple: Vec::new(),
            has_jumped: false,
            prefetched: Vec::new(),
        }
    }

    /// An id for a file of which no page is known yet.
    pub fn new_file(&mut self) -> FileId {
        self.next_file = self.next_file.wrapping_add(1);
        FileId(self.next_file)
    }

    /// Applies a record whose blocks belong to `file`. `heap` is [`HeapRecord::Other`] for a bare page image.
    #[inline(always)]
    pub fn redo(
        &mut self,
        file: FileId,
        record: &Record<'_>,
        body: &Body<'_>,
        heap: &HeapRecord<'_>,
    ) -> Result<(), CacheError> {
        redo(&mut CachedFile { cache: self, file, lsn: record.lsn() }, record, body, heap)
    }

    /// Does what [`PageCache::redo`] does for the insert at `lsn`, more quickly.
    #[inline(always)]
    pub fn redo_insert(&mut self, file: FileId, lsn: Lsn, row: &PlainInsert<'_>) -> Result<(), CacheError> {
        let mut pages = CachedFile { cache: self, file, lsn };
        if row.will_init {
            pages.initialize(row.block)?;
        }
        insert_checked(&mut pages, lsn, row.block, row.offset, Some(row.tuple))
    }

    /// The page, with whichever of its tuples are known.
    #[inline(always)]
    pub fn page(&mut self, file: FileId, block: u32) -> Result<&PageBuffer, SpillError> {
        let index = self.frame(PageId { file, block }, true)?;
        Ok(self.memory.page(index))
    }

    /// The page, for a caller that changes it. Without `needs_contents`, the caller replaces it.
    #[inline(always)]
    pub(crate) fn page_to_change(
        &mut self,
        id: PageId,
        needs_contents: bool,
    ) -> Result<&mut PageBuffer, SpillError> {
        let index = self.frame(id, needs_contents)?;
        self.frames[index].is_dirty = true;
        Ok(self.memory.page(index))
    }

    /// Whether a page far from the one before has been used again since the last call, so that prefetching may pay.
    #[inline]
    pub fn take_has_jumped(&mut self) -> bool {
        std::mem::take(&mut self.has_jumped)
    }

    /// Asks the processor for `tuples`, each a line pointer in a page of a file, as far as their pages are in memory.
    pub fn prefetch(&mut self, tuples: impl Iterator<Item = (FileId, u32, u16)>) {
        // Where a tuple lies is known only from its line pointer, so all line pointers are asked for first.
        self.prefetched.clear();
        for (file, block, offset) in tuples {
            if let Some(&index) = self.frame_of.get(&PageId { file, block }) {
                prefetch::all(&self.frames[index as usize]);
                prefetch::all(self.memory.page(index as usize).first_line_pointers());
                self.prefetched.push((index, offset));
            }
        }
        for &(index, offset) in &self.prefetched {
            prefetch::all(self.memory.page(index as usize).tuple(offset).unwrap_or_default());
        }
    }

    /// Takes in a checkpoint's record, which lets the oldest pages go.
    pub fn note_checkpoint(&mut self) {
        self.files.start_generation();
    }

    /// Forgets every page, and gives the memory back.
    pub fn clear(&mut self) {
        self.frames = Vec::new();
        self.memory = PageMemory::default();
        self.frame_of = FxHashMap::default();
        self.next_victim = 0;
        self.files.clear();
    }

    /// The index of the page's frame. Without `needs_contents`, the caller is about to replace the page.
    #[inline(always)]
    fn frame(&mut self, id: PageId, needs_contents: bool) -> Result<usize, SpillError> {
        if self.frames.get(self.last).is_none_or(|frame| frame.id != id) {
            self.last = self.find_frame(id, needs_contents)?;
        }
        Ok(self.last)
    }

    #[inline(never)]
    fn find_frame(&mut self, id: PageId, needs_contents: bool) -> Result<usize, SpillError> {
        if let Some(&index) = self.frame_of.get(&id) {
            self.frames[index as usize].is_reused = true;
            self.has_jumped |= self.last.abs_diff(index as usize) > NEAR_FRAMES;
            return Ok(index as usize);
        }
        let index = if self.frames.len() < self.capacity {
            self.memory.add(self.frames.len());
            self.frames.push(Frame { id, is_dirty: false, is_reused: false });
            self.frames.len() - 1
        } else {
            self.evict()?
        };
        self.frames[index].id = id;
        self.frame_of.insert(id, index as u32);
        let page = self.memory.page(index);
        if !(needs_contents && self.files.read(id, page)?) {
            page.clear();
        }
        Ok(index)
    }

    /// Frees a frame whose page has not been used lately.
    fn evict(&mut self) -> Result<usize, SpillError> {
        loop {
            let index = self.next_victim;
            self.next_victim = (index + 1) % self.frames.len();
            let frame = &mut self.frames[index];
            if std::mem::take(&mut frame.is_reused) {
                continue;
            }
            if std::mem::take(&mut frame.is_dirty) {
                self.files.write(frame.id, self.memory.page(index))?;
            }
            self.frame_of.remove(&frame.id);
            return Ok(index);
        }
    }
}

/// One file of the cache, while the record at `lsn` is applied to it.
struct CachedFile<'a> {
    cache: &'a mut PageCache,
    file: FileId,
    lsn: Lsn,
}

impl CachedFile<'_> {
    #[inline(always)]
    fn page_to_change(&mut self, block: u32, needs_contents: bool) -> Result<&mut PageBuffer, SpillError> {
        self.cache.page_to_change(PageId { file: self.file, block }, needs_contents)
    }

    #[cold]
    fn malformed(&self, part: &'static str) -> CacheError {
        malformed_record(self.lsn, part).into()
    }
}

impl FilePages for CachedFile<'_> {
    type Error = CacheError;

    #[inline(always)]
    fn needs_redo(&self, _: u32) -> bool {
        true
    }

    fn restore(&mut self, block: u32, image: PageImage<'_>) -> Result<(), CacheError> {
        self.page_to_change(block, false)?.restore(image).ok_or_else(|| self.malformed("page image"))
    }

    fn initialize(&mut self, block: u32) -> Result<(), CacheError> {
        self.page_to_change(block, false)?.clear();
        Ok(())
    }

    #[inline(always)]
    fn insert(&mut self, block: u32, offset: u16, logged: &[u8]) -> Result<(), CacheError> {
        self.page_to_change(block, true)?.insert(offset, logged).ok_or_else(|| self.malformed("tuple"))
    }

    #[inline(always)]
    fn insert_version(
        &mut self,
        block: u32,
        update: &Update<'_>,
        new: NewTuple<'_>,
    ) -> Result<(), CacheError> {
        let mut logged = std::mem::take(&mut self.cache.new_tuple);
        logged.clear();
        let page = self.page_to_change(block, true)?;
        let Some(old) = page.tuple(update.old_offset) else {
            // The new version is unknown too, and a dead tuple in its place must not pass for it.
            page.remove(update.new_offset);
            return Ok(());
        };
        let Some(parts) = new.parts(old) else { return Err(self.malformed("tuple")) };
        parts.iter().for_each(|part| logged.extend_from_slice(part));
        let inserted = page.insert(update.new_offset, &logged);
        self.cache.new_tuple = logged;
        inserted.ok_or_else(|| self.malformed("tuple"))
    }

    #[inline(always)]
    fn delete(&mut self, _: u32, _: u16) -> Result<(), CacheError> {
        Ok(())
    }

    /// Only catalogs are updated in place. Should a table be, its tuple is no longer known.
    fn overwrite(&mut self, block: u32, offset: u16, _: &[u8]) -> Result<(), CacheError> {
        self.page_to_change(block, true)?.remove(offset);
        Ok(())
    }

    fn prune(&mut self, block: u32, prune: Prune<'_>) -> Result<(), CacheError> {
        if prune.removed().next().is_some() {
            let page = self.page_to_change(block, true)?;
            prune.removed().for_each(|offset| page.remove(offset));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn put(cache: &mut PageCache, file: FileId, block: u32, tuple: &[u8]) {
        CachedFile { cache, file, lsn: Lsn::ZERO }.insert(block, 1, tuple).unwrap();
    }

    #[test]
    fn pages_come_back_as_they_last_were_whether_or_not_their_write_is_pending() {
        let mut cache = PageCache::new(2, std::env::temp_dir());
        let file = cache.new_file();
        let mut expected = [[0, 0]; 70];
        let blocks = (0..70).chain([66, 1, 2, 3, 1, 2, 31, 32, 33, 31, 69]);
        for (block, step) in blocks.zip(1..) {
            expected[usize::from(block)] = [block, step];
            put(&mut cache, file, block.into(), &[block, step]);
        }
        for (block, tuple) in expected.iter().enumerate().rev() {
            assert_eq!(cache.page(file, block as u32).unwrap().tuple(1), Some(&tuple[..]));
        }
    }

    #[test]
    fn a_page_outlasts_its_frame_and_two_checkpoints_and_its_newest_copy_counts() {
        let mut cache = PageCache::new(4, std::env::temp_dir());
        let [file, other] = [cache.new_file(), cache.new_file()];
        let push_out = |cache: &mut PageCache| (0..20).for_each(|block| put(cache, other, block, b"other"));
        for block in [0, 300, u32::MAX] {
            put(&mut cache, file, block, b"first");
        }
        push_out(&mut cache);
        cache.note_checkpoint();
        put(&mut cache, file, 300, b"second");
        push_out(&mut cache);
        cache.note_checkpoint();
        let tuples = |cache: &mut PageCache| {
            [0, 1, 300, u32::MAX]
                .map(|block| cache.page(file, block).unwrap().tuple(1).unwrap_or(b"").to_vec())
        };
        assert_eq!(tuples(&mut cache), [&b"first"[..], b"", b"second", b"first"]);

        cache.note_checkpoint();
        push_out(&mut cache);
        assert_eq!(tuples(&mut cache), [&b""[..], b"", b"second", b""]);
    }
}
