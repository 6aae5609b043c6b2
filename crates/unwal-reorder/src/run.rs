//! A run: changes in LSN order, the older ones spilled and the newer ones in chunks.
//!
//! A chunk already has the layout of a spill block, header space included, so spilling it is one
//! write and reading it back gives a chunk again. In a chunk each change is its payload's length
//! (`u32`), its xid (`u32`) and its LSN (`u64`), little-endian, and then the payload.

use std::collections::VecDeque;

use unwal_core::{Lsn, Xid, prefetch};

use crate::block::BLOCK_HEADER;
use crate::chunk::Chunk;
use crate::spill::{SpillError, Stream};
use crate::storage::{CHUNK_SIZE, Permit, SMALL_CHUNK, Storage};

pub(crate) const CHANGE_HEADER: usize = 16;
/// A run that has this many chunks in memory goes on in huge pages, if it gets a permit.
const HUGE_FROM: usize = 16;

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
    sealed: VecDeque<Chunk>,
    /// The chunk that changes are added to. If there is none, it has no capacity.
    pub(crate) tail: Chunk,
    /// It has one while that is a huge page.
    permit: Option<Permit>,
    /// Where in it the last change starts.
    pub(crate) last_change: usize,
    /// The first and last change's LSN.
    pub(crate) span: Option<(Lsn, Lsn)>,
}

impl Run {
    /// Appends a change whose payload is `parts` joined, and returns the memory that it takes.
    #[inline(always)]
    pub(crate) fn push(&mut self, storage: &mut Storage, lsn: Lsn, xid: Xid, parts: &[&[u8]]) -> usize {
        let size = CHANGE_HEADER + parts.iter().map(|part| part.len()).sum::<usize>();
        if self.tail.capacity() - self.tail.len() < size {
            self.make_room(storage, size);
        }
        let mut payload = self.begin_change(lsn, xid, size).expect("there is room now");
        for part in parts.iter().filter(|part| !part.is_empty()) {
            let room;
            (room, payload) = payload.split_at_mut(part.len());
            room.copy_from_slice(part);
        }
        size
    }

    /// Appends the header of a change that takes `size` bytes with it, if the chunk has them, and returns the rest.
    #[inline(always)]
    pub(crate) fn begin_change(&mut self, lsn: Lsn, xid: Xid, size: usize) -> Option<&mut [u8]> {
        let start = self.tail.len();
        let (header, payload) = self.tail.extend(size)?.split_first_chunk_mut::<CHANGE_HEADER>()?;
        *header = (u128::from(lsn.0) << 64 | u128::from(xid.0) << 32 | u128::from(payload.len() as u32))
            .to_le_bytes();
        (self.last_change, self.span) = (start, Some((self.span.map_or(lsn, |(first, _)| first), lsn)));
        Some(payload)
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
            self.tail.resize(needed.next_power_of_two());
        } else {
            let (permit, suits) = (self.permit.take(), size <= CHUNK_SIZE && self.suits_huge_pages());
            let permit = suits.then(|| permit.or_else(|| storage.permit())).flatten();
            let next = permit
                .as_ref()
                .and_then(|_| storage.huge_chunk())
                .unwrap_or_else(|| storage.chunk(size, false));
            self.permit = permit.filter(|_| next.is_huge());
            let mut full = std::mem::replace(&mut self.tail, next);
            // The budget counts changes, so the room left beside them has to stay small.
            if full.capacity() - full.len() > full.capacity().max(CHUNK_SIZE) / 8 {
                full = storage.fitted(full);
            }
            self.sealed.push_back(full);
        }
    }

    /// Beside larger changes, a huge page would stay mostly empty.
    fn suits_huge_pages(&self) -> bool {
        let latest = self.sealed.iter().chain([&self.tail]).rev().take(HUGE_FROM);
        let are_usual = || latest.take_while(|chunk| chunk.len() <= CHUNK_SIZE).count() == HUGE_FROM;
        (self.tail.is_huge() && !self.sealed.is_empty()) || (self.sealed.len() >= HUGE_FROM && are_usual())
    }

    /// Moves the oldest chunks to the spill file until `goal` bytes of changes have gone, and says how many have.
    pub(crate) fn spill(&mut self, storage: &mut Storage, goal: usize) -> Result<usize, SpillError> {
        let mut moved = 0;
        while moved < goal
            && let Some(chunk) = self.take_chunk()
        {
            let size = chunk.len() - BLOCK_HEADER;
            let free = if size > 0 { storage.spill.append(&mut self.stream, chunk)? } else { Some(chunk) };
            storage.recycle(free.unwrap_or_default());
            moved += size;
        }
        self.permit.take_if(|_| !self.tail.is_huge());
        Ok(moved)
    }

    pub(crate) fn release(mut self, storage: &mut Storage) {
        while let Some(chunk) = self.take_chunk() {
            storage.recycle(chunk);
        }
        storage.spill.release(self.stream);
    }

    /// The oldest one in memory.
    fn take_chunk(&mut self) -> Option<Chunk> {
        self.sealed.pop_front().or_else(|| (self.tail.len() > 0).then(|| std::mem::take(&mut self.tail)))
    }
}

/// Fills `room` with `head` and two strings, the second of which is mostly empty.
#[inline(always)]
pub(crate) fn fill<const N: usize>(room: &mut [u8], head: [u8; N], [first, second]: [&[u8]; 2]) {
    let (front, strings) = room.split_at_mut(N);
    front.copy_from_slice(&head);
    if !second.is_empty() {
        strings[first.len()..].copy_from_slice(second);
    }
    strings[..first.len()].copy_from_slice(first);
}

/// Reads a run once, from its start, holding one chunk at a time.
#[derive(Debug, Default)]
pub(crate) struct Cursor {
    run: Run,
    spilled_read: u64,
    chunk: Chunk,
    at: usize,
}

impl Cursor {
    pub(crate) fn new(run: Run) -> Cursor {
        Cursor { run, ..Cursor::default() }
    }

    /// Takes the chunk of a [small](Run::is_small) run, and gives that run the last one to fill.
    #[inline(always)]
    pub(crate) fn exchange(&mut self, run: &mut Run) {
        self.chunk.clear();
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
        let payload = self.chunk.bytes().get(self.at - length..self.at)?;
        prefetch::read_on(payload, length);
        Some(Change { lsn, xid, payload })
    }

    #[inline]
    fn header(&self) -> Option<(Lsn, Xid, usize)> {
        let header = u128::from_le_bytes(*self.chunk.bytes().get(self.at..)?.first_chunk()?);
        Some((Lsn((header >> 64) as u64), Xid((header >> 32) as u32), header as u32 as usize))
    }

    #[inline(never)]
    fn load(&mut self, storage: &mut Storage) -> Result<(), SpillError> {
        storage.recycle(std::mem::take(&mut self.chunk));
        if self.spilled_read < self.run.stream.length {
            let length = storage.spill.block_length(&self.run.stream, self.spilled_read)?;
            self.chunk = storage.chunk_for_block(length);
            self.chunk.extend(length - BLOCK_HEADER);
            storage.spill.read(&self.run.stream, self.spilled_read, self.chunk.bytes_mut())?;
            self.spilled_read += length as u64;
        } else {
            storage.spill.release(std::mem::take(&mut self.run.stream));
            self.chunk = self.run.take_chunk().unwrap_or_default();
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
    use crate::chunk::Supply;
    use crate::spill::SpillFile;

    #[test]
    fn many_large_runs_leave_only_a_few_huge_pages_empty() {
        let mut storage = Storage::new(SpillFile::new(std::env::temp_dir()));
        let mut runs: Vec<Run> = (0..20).map(|_| Run::default()).collect();
        for (run, n) in (0..20).flat_map(|run| (0..1200).map(move |n| (run, n))) {
            runs[run].push(&mut storage, Lsn(n), Xid(7), &[&[0; 1000]]);
        }
        let chunks = runs.iter().flat_map(|run| run.sealed.iter().chain([&run.tail]));
        assert!(chunks.map(|chunk| chunk.capacity() - chunk.len()).sum::<usize>() < 10 << 20);
    }

    #[test]
    fn a_run_of_many_megabytes_comes_back_whole_with_long_changes_and_spills_between() {
        let mut storage = Storage::new(SpillFile::new(std::env::temp_dir()));
        let payload = |n: u32| vec![n as u8; if n % 14_000 == 13_999 { 3 << 20 } else { n as usize % 1500 }];
        for (spills_at, supply) in
            [(u32::MAX, Supply::OnDemand), (10_000, Supply::OnDemand), (13_000, Supply::Ahead(None))]
        {
            (storage.spill.wants_scribe, storage.supply) = (matches!(supply, Supply::Ahead(_)), supply);
            let mut run = Run::default();
            for n in 0..30_000 {
                run.push(&mut storage, Lsn(n.into()), Xid(n), &[&payload(n)]);
                if n == spills_at {
                    run.spill(&mut storage, 7 << 20).unwrap();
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
