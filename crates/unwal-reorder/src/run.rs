//! A run: changes in LSN order, the older ones spilled and the newer ones in chunks.
//!
//! A chunk already has the layout of a spill block, header space included, so spilling it is one
//! write and reading it back gives a chunk again. In a chunk each change is its payload's length
//! (`u32`), its xid (`u32`) and its LSN (`u64`), little-endian, and then the payload.

use std::collections::VecDeque;

use unwal_core::{Lsn, Xid};

use crate::spill::{BLOCK_HEADER, SpillError, Stream};
use crate::storage::{CHUNK_SIZE, Part, SMALL_CHUNK, Storage};

pub(crate) const CHANGE_HEADER: usize = 16;
/// A run that has this many chunks in memory puts further ones on shelves. It then wastes at most a third.
const SHELVED_FROM: usize = 64;

/// A buffered change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change<'buffer> {
    /// Its position in the WAL.
    pub lsn: Lsn,
    /// The transaction or subtransaction that made it.
    pub xid: Xid,
    /// The bytes that it was pushed with.
    pub payload: &'buffer [u8],
}

#[derive(Debug, Default)]
pub(crate) struct Run {
    stream: Stream,
    sealed: VecDeque<Part>,
    /// The chunk that changes are added to. If there is none, it has no capacity.
    pub(crate) tail: Vec<u8>,
    /// Where in it the last change starts.
    pub(crate) last_change: usize,
    /// The first and last change's LSN.
    pub(crate) span: Option<(Lsn, Lsn)>,
}

impl Run {
    /// Appends a change whose payload is `parts` joined, and returns the memory that it takes.
    #[inline(always)]
    pub(crate) fn push(&mut self, storage: &mut Storage, lsn: Lsn, xid: Xid, parts: &[&[u8]]) -> usize {
        let length: usize = parts.iter().map(|part| part.len()).sum();
        let size = CHANGE_HEADER + length;
        if self.tail.capacity() - self.tail.len() < size {
            self.make_room(storage, size);
        }
        self.begin_change(lsn, xid, length);
        for part in parts.iter().filter(|part| !part.is_empty()) {
            self.tail.extend_from_slice(part);
        }
        size
    }

    /// Appends a change's header, for which there is room.
    #[inline(always)]
    pub(crate) fn begin_change(&mut self, lsn: Lsn, xid: Xid, length: usize) {
        let header = u128::from(lsn.0) << 64 | u128::from(xid.0) << 32 | u128::from(length as u32);
        self.last_change = self.tail.len();
        self.tail.extend(header.to_le_bytes());
        self.span = Some((self.span.map_or(lsn, |(first, _)| first), lsn));
    }

    /// Whether all its changes are in one small chunk.
    #[inline(always)]
    pub(crate) fn is_small(&self) -> bool {
        self.sealed.is_empty() && self.stream.length == 0 && self.tail.capacity() <= SMALL_CHUNK
    }

    #[inline(never)]
    fn make_room(&mut self, storage: &mut Storage, size: usize) {
        let needed = self.tail.len() + size;
        if self.tail.len() <= BLOCK_HEADER && self.tail.capacity() <= SMALL_CHUNK {
            storage.recycle(std::mem::take(&mut self.tail));
            self.tail = storage.chunk(size, true);
        } else if needed <= CHUNK_SIZE / 4 {
            self.tail.reserve_exact(needed.next_power_of_two() - self.tail.len());
        } else if BLOCK_HEADER + size <= self.tail.capacity() && self.shelve_tail(storage) {
            self.tail.truncate(BLOCK_HEADER);
        } else {
            let mut full = std::mem::replace(&mut self.tail, storage.chunk(size, false));
            // The budget counts changes, so the room left beside them has to stay small.
            if full.capacity() - full.len() > CHUNK_SIZE / 8 {
                full.shrink_to_fit();
            }
            self.sealed.push_back(Part::Chunk(full));
        }
    }

    /// Says whether it has copied the tail to a shelf. Beside larger changes, a shelf would stay mostly empty.
    fn shelve_tail(&mut self, storage: &mut Storage) -> bool {
        if self.tail.capacity() != CHUNK_SIZE {
            return false;
        }
        if let Some(Part::Shelf(shelf)) = self.sealed.back_mut() {
            if shelf.put(&self.tail) {
                return true;
            }
        } else if self.sealed.len() < SHELVED_FROM
            || self
                .sealed
                .iter()
                .rev()
                .take(SHELVED_FROM)
                .any(|part| !matches!(part, Part::Chunk(chunk) if chunk.len() <= CHUNK_SIZE))
        {
            return false;
        }
        let Some(mut shelf) = storage.shelf() else { return false };
        let is_shelved = shelf.put(&self.tail);
        self.sealed.push_back(Part::Shelf(shelf));
        is_shelved
    }

    /// Moves the oldest chunks to the spill file until `goal` bytes of changes have gone, and says how many have.
    pub(crate) fn spill(&mut self, storage: &mut Storage, goal: usize) -> Result<usize, SpillError> {
        let mut moved = 0;
        while moved < goal
            && let Some(mut part) = self.take_part()
        {
            let mut append = |chunk: &mut [u8]| {
                moved += chunk.len() - BLOCK_HEADER;
                storage.spill.append(&mut self.stream, chunk)
            };
            match &mut part {
                Part::Chunk(chunk) if chunk.len() == BLOCK_HEADER => {}
                Part::Chunk(chunk) => append(chunk)?,
                Part::Shelf(shelf) => {
                    while let Some(chunk) = shelf.take() {
                        append(chunk)?;
                    }
                }
            }
            storage.recycle_part(part);
        }
        Ok(moved)
    }

    pub(crate) fn release(mut self, storage: &mut Storage) {
        while let Some(part) = self.take_part() {
            storage.recycle_part(part);
        }
        storage.spill.release(self.stream);
    }

    fn take_part(&mut self) -> Option<Part> {
        let tail = &mut self.tail;
        self.sealed.pop_front().or_else(|| (!tail.is_empty()).then(|| Part::Chunk(std::mem::take(tail))))
    }

    /// Replaces `chunk` with the oldest one in memory; with an empty one if there is none.
    fn take_chunk(&mut self, chunk: &mut Vec<u8>, storage: &mut Storage) {
        loop {
            if let Some(Part::Shelf(shelf)) = self.sealed.front_mut()
                && let Some(next) = shelf.take()
            {
                return next[..].clone_into(chunk);
            }
            match self.take_part().unwrap_or(Part::Chunk(Vec::new())) {
                Part::Chunk(next) => return storage.recycle(std::mem::replace(chunk, next)),
                shelf => storage.recycle_part(shelf),
            }
        }
    }
}

/// Reads a run once, from its start, holding one chunk at a time.
#[derive(Debug, Default)]
pub(crate) struct Cursor {
    run: Run,
    spilled_read: u64,
    chunk: Vec<u8>,
    at: usize,
}

impl Cursor {
    pub(crate) fn new(run: Run) -> Cursor {
        Cursor { run, ..Cursor::default() }
    }

    /// Takes the chunk of a [small](Run::is_small) run, and gives that run the last one to fill.
    #[inline(always)]
    pub(crate) fn exchange(&mut self, run: &mut Run) {
        self.chunk.truncate(BLOCK_HEADER);
        std::mem::swap(&mut self.chunk, &mut run.tail);
        (self.at, run.span) = (BLOCK_HEADER, None);
    }

    /// Says whether it holds just a small chunk, which it then keeps for [`Cursor::exchange`].
    #[inline(always)]
    pub(crate) fn keep_if_small(&mut self) -> bool {
        self.at = self.chunk.len();
        self.run.span.is_none() && self.chunk.capacity() <= SMALL_CHUNK
    }

    /// The next change's LSN and xid, after loading its chunk if need be.
    #[inline(always)]
    pub(crate) fn peek(&mut self, storage: &mut Storage) -> Result<Option<(Lsn, Xid)>, SpillError> {
        if self.at >= self.chunk.len() && self.run.span.is_some() {
            self.load(storage)?;
        }
        Ok(self.header().map(|(lsn, xid, _)| (lsn, xid)))
    }

    /// Takes the change that [`Cursor::peek`] found.
    #[inline(always)]
    pub(crate) fn take(&mut self) -> Option<Change<'_>> {
        let (lsn, xid, length) = self.header()?;
        self.at += CHANGE_HEADER + length;
        Some(Change { lsn, xid, payload: self.chunk.get(self.at - length..self.at)? })
    }

    #[inline]
    fn header(&self) -> Option<(Lsn, Xid, usize)> {
        let header = u128::from_le_bytes(*self.chunk.get(self.at..)?.first_chunk()?);
        Some((Lsn((header >> 64) as u64), Xid((header >> 32) as u32), header as u32 as usize))
    }

    #[inline(never)]
    fn load(&mut self, storage: &mut Storage) -> Result<(), SpillError> {
        if self.spilled_read < self.run.stream.length {
            storage.spill.read(&self.run.stream, self.spilled_read, &mut self.chunk)?;
            self.spilled_read += self.chunk.len() as u64;
        } else {
            self.run.take_chunk(&mut self.chunk, storage);
        }
        self.at = BLOCK_HEADER;
        Ok(())
    }

    pub(crate) fn release(self, storage: &mut Storage) {
        storage.recycle(self.chunk);
        self.run.release(storage);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shelf::Supply;
    use crate::spill::SpillFile;

    #[test]
    fn a_run_of_many_megabytes_comes_back_whole_with_long_changes_and_spills_between() {
        let mut storage = Storage::new(SpillFile::new(std::env::temp_dir()));
        let payload = |n: u32| vec![n as u8; if n % 14_000 == 13_999 { 3 << 20 } else { n as usize % 1500 }];
        for (spills_at, supply) in [(u32::MAX, Supply::Ahead(None)), (10_000, Supply::OnDemand)] {
            storage.supply = supply;
            let mut run = Run::default();
            for n in 0..30_000 {
                run.push(&mut storage, Lsn(n.into()), Xid(n), &[&payload(n)]);
                if n == spills_at {
                    run.spill(&mut storage, 3 << 20).unwrap();
                }
            }
            let mut cursor = Cursor::new(run);
            for n in 0..30_000 {
                assert_eq!(cursor.peek(&mut storage).unwrap(), Some((Lsn(n.into()), Xid(n))));
                assert!(cursor.take().unwrap().payload == payload(n));
            }
            assert_eq!(cursor.peek(&mut storage).unwrap(), None);
            cursor.release(&mut storage);
        }
    }
}
