//! A run: changes in LSN order, the older ones spilled and the newer ones in chunks.
//!
//! A chunk already has the layout of a spill block, header space included, so spilling it is one
//! write and reading it back gives a chunk again. In a chunk each change is its payload's length
//! (`u32`), its xid (`u32`) and its LSN (`u64`), little-endian, and then the payload.

use std::collections::VecDeque;
use std::sync::Arc;

use unwal_core::{Lsn, Xid, prefetch};

use crate::block::BLOCK_HEADER;
use crate::chunk::{Chunk, SharedChunk};
use crate::spill::{SpillError, SpilledBlocks};
use crate::storage::{CHUNK_SIZE, SMALL_CHUNK, SlabPermit, Storage};

pub(crate) const CHANGE_HEADER: usize = 16;
/// A run that has this many chunks in memory goes on in slabs, if it gets a permit.
const SLABS_FROM: usize = 16;

/// A change as it is buffered. What its payload means is up to the caller, and it may be several rows.
#[derive(Debug, Clone, Copy)]
pub struct StoredChange<'buffer> {
    /// Its position in the WAL.
    pub lsn: Lsn,
    /// The transaction or subtransaction that made it.
    pub xid: Xid,
    /// The bytes that it was pushed with.
    pub payload: &'buffer [u8],
    /// The chunk that `payload` lies in, if that is large enough to be worth keeping rather than copying.
    pub chunk: Option<&'buffer Arc<SharedChunk>>,
}

#[derive(Debug, Default)]
pub(crate) struct Run {
    spilled: SpilledBlocks,
    /// The chunks before the tail that are in memory, oldest first.
    full: VecDeque<Chunk>,
    /// The chunk that changes are added to. If there is none, it has no capacity.
    pub(crate) tail: Chunk,
    /// The run holds a permit while its tail is a slab.
    permit: Option<SlabPermit>,
    /// Where in the tail the last change starts.
    pub(crate) last_change: usize,
    /// The first and last change's LSN.
    pub(crate) lsn_range: Option<(Lsn, Lsn)>,
}

impl Run {
    /// Appends a change whose payload is `parts` joined, and returns the memory that it takes.
    #[inline(always)]
    pub(crate) fn push(&mut self, storage: &mut Storage, lsn: Lsn, xid: Xid, parts: &[&[u8]]) -> usize {
        let size = CHANGE_HEADER + parts.iter().map(|part| part.len()).sum::<usize>();
        if self.tail.capacity() - self.tail.len() < size {
            self.grow(storage, size);
        }
        let mut payload = self.begin_change(lsn, xid, size).expect("there is room now");
        for part in parts.iter().filter(|part| !part.is_empty()) {
            let (target, rest) = payload.split_at_mut(part.len());
            target.copy_from_slice(part);
            payload = rest;
        }
        size
    }

    /// Starts a change of `size` bytes in all, and returns the space for its payload; `None` if the tail is too full.
    #[inline(always)]
    pub(crate) fn begin_change(&mut self, lsn: Lsn, xid: Xid, size: usize) -> Option<&mut [u8]> {
        let start = self.tail.len();
        let (header, payload) = self.tail.extend(size)?.split_first_chunk_mut::<CHANGE_HEADER>()?;
        prefetch::beyond(payload);
        *header = (u128::from(lsn.0) << 64 | u128::from(xid.0) << 32 | u128::from(payload.len() as u32))
            .to_le_bytes();
        self.last_change = start;
        self.lsn_range = Some((self.lsn_range.map_or(lsn, |(first, _)| first), lsn));
        Some(payload)
    }

    /// Whether all its changes are in one small chunk.
    #[inline(always)]
    pub(crate) fn is_small(&self) -> bool {
        self.full.is_empty() && self.spilled.length == 0 && self.tail.capacity() <= SMALL_CHUNK
    }

    #[inline(never)]
    fn grow(&mut self, storage: &mut Storage, size: usize) {
        let needed = self.tail.len() + size;
        if self.tail.len() <= BLOCK_HEADER && self.tail.capacity() <= SMALL_CHUNK {
            storage.recycle(std::mem::take(&mut self.tail));
            self.tail = storage.chunk(size, true);
        } else if needed <= CHUNK_SIZE / 4 {
            self.tail.resize(needed.next_power_of_two());
        } else {
            let suits_slab = size <= CHUNK_SIZE && self.suits_slabs();
            self.permit = if suits_slab { self.permit.take().or_else(|| storage.permit()) } else { None };
            let next = if self.permit.is_some() { storage.slab_chunk() } else { storage.chunk(size, false) };
            let mut full = std::mem::replace(&mut self.tail, next);
            // The budget counts changes, so the room left beside them has to stay small.
            if full.capacity() - full.len() > full.capacity().max(CHUNK_SIZE) / 8 {
                full = storage.shrink_to_fit(full);
            }
            self.full.push_back(full);
        }
    }

    /// Beside larger changes, a slab would stay mostly empty.
    fn suits_slabs(&self) -> bool {
        let latest = self.full.iter().chain([&self.tail]).rev().take(SLABS_FROM);
        let are_usual = || latest.take_while(|chunk| chunk.len() <= CHUNK_SIZE).count() == SLABS_FROM;
        (self.tail.is_slab() && !self.full.is_empty()) || (self.full.len() >= SLABS_FROM && are_usual())
    }

    /// Moves the oldest chunks to the spill file until `goal` bytes of changes have gone, and says how many have.
    pub(crate) fn spill(&mut self, storage: &mut Storage, goal: usize) -> Result<usize, SpillError> {
        let mut moved = 0;
        while moved < goal
            && let Some(chunk) = self.take_chunk()
        {
            let size = chunk.len() - BLOCK_HEADER;
            let free = if size > 0 { storage.spill.append(&mut self.spilled, chunk)? } else { Some(chunk) };
            storage.recycle(free.unwrap_or_default());
            moved += size;
        }
        if !self.tail.is_slab() {
            self.permit = None;
        }
        Ok(moved)
    }

    pub(crate) fn release(mut self, storage: &mut Storage) {
        while let Some(chunk) = self.take_chunk() {
            storage.recycle(chunk);
        }
        storage.spill.release(self.spilled);
    }

    /// Takes the oldest chunk that is in memory.
    fn take_chunk(&mut self) -> Option<Chunk> {
        self.full.pop_front().or_else(|| (self.tail.len() > 0).then(|| std::mem::take(&mut self.tail)))
    }
}

/// Fills `target` with `header` and two tuples, the second of which is mostly empty.
#[inline(always)]
pub(crate) fn fill<const N: usize>(target: &mut [u8], header: [u8; N], [first, second]: [&[u8]; 2]) {
    let (front, tuples) = target.split_at_mut(N);
    front.copy_from_slice(&header);
    if !second.is_empty() {
        tuples[first.len()..].copy_from_slice(second);
    }
    tuples[..first.len()].copy_from_slice(first);
}

/// What comes before a change's payload.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ChangeHeader {
    pub(crate) lsn: Lsn,
    pub(crate) xid: Xid,
    length: usize,
}

/// Reads a run once, from its start, holding one chunk at a time.
#[derive(Debug, Default)]
pub(crate) struct Cursor {
    run: Run,
    spilled_read: u64,
    /// The chunk that is being read, unless that is `shared`.
    chunk: Chunk,
    shared: Option<Arc<SharedChunk>>,
    at: usize,
}

impl Cursor {
    pub(crate) fn new(run: Run) -> Cursor {
        Cursor { run, ..Cursor::default() }
    }

    /// Takes the chunk of a [small](Run::is_small) run, and gives that run the chunk that was read last, to fill again.
    #[inline(always)]
    pub(crate) fn exchange(&mut self, run: &mut Run) {
        self.chunk.clear();
        std::mem::swap(&mut self.chunk, &mut run.tail);
        self.at = BLOCK_HEADER;
        run.lsn_range = None;
    }

    /// Says whether it holds just a small chunk, which it then keeps for [`Cursor::exchange`].
    #[inline(always)]
    pub(crate) fn keep_if_small(&mut self) -> bool {
        self.at = self.chunk.len();
        self.run.lsn_range.is_none() && self.chunk.capacity() <= SMALL_CHUNK
    }

    /// The next change's header, after loading its chunk if need be.
    #[inline(always)]
    pub(crate) fn peek(&mut self, storage: &mut Storage) -> Result<Option<ChangeHeader>, SpillError> {
        let header = self.header();
        if header.is_some() || self.run.lsn_range.is_none() {
            return Ok(header);
        }
        self.load(storage)?;
        Ok(self.header())
    }

    /// Takes the change that [`Cursor::peek`] found.
    #[inline(always)]
    pub(crate) fn take(
        &mut self,
        ChangeHeader { lsn, xid, length }: ChangeHeader,
    ) -> Option<StoredChange<'_>> {
        self.at += CHANGE_HEADER + length;
        let payload = self.bytes().get(self.at - length..self.at)?;
        prefetch::beyond(payload);
        Some(StoredChange { lsn, xid, payload, chunk: self.shared.as_ref() })
    }

    #[inline(always)]
    fn bytes(&self) -> &[u8] {
        self.shared.as_deref().map_or(&self.chunk, |shared| &shared.chunk).bytes()
    }

    #[inline(always)]
    fn header(&self) -> Option<ChangeHeader> {
        let header = u128::from_le_bytes(*self.bytes().get(self.at..)?.first_chunk()?);
        Some(ChangeHeader {
            lsn: Lsn((header >> 64) as u64),
            xid: Xid((header >> 32) as u32),
            length: header as u32 as usize,
        })
    }

    #[inline(never)]
    fn load(&mut self, storage: &mut Storage) -> Result<(), SpillError> {
        self.recycle_chunk(storage);
        if self.spilled_read < self.run.spilled.length {
            let length = storage.spill.block_length(&self.run.spilled, self.spilled_read)?;
            self.chunk = storage.chunk_for_block(length);
            self.chunk.extend(length - BLOCK_HEADER);
            storage.spill.read(&self.run.spilled, self.spilled_read, self.chunk.bytes_mut())?;
            self.spilled_read += length as u64;
        } else {
            storage.spill.release(std::mem::take(&mut self.run.spilled));
            self.chunk = self.run.take_chunk().unwrap_or_default();
        }
        if self.chunk.capacity() >= CHUNK_SIZE {
            self.shared = Some(Arc::new(SharedChunk::new(std::mem::take(&mut self.chunk))));
        }
        self.at = BLOCK_HEADER;
        Ok(())
    }

    fn recycle_chunk(&mut self, storage: &mut Storage) {
        match self.shared.take() {
            Some(shared) => storage.recycle_later(shared),
            None => storage.recycle(std::mem::take(&mut self.chunk)),
        }
    }

    pub(crate) fn release(mut self, storage: &mut Storage) {
        self.recycle_chunk(storage);
        self.run.release(storage);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spill::SpillFile;

    #[test]
    fn many_large_runs_leave_only_a_few_slabs_empty() {
        let mut storage = Storage::new(SpillFile::new(std::env::temp_dir()));
        let mut runs: Vec<Run> = (0..20).map(|_| Run::default()).collect();
        for (run, n) in (0..20).flat_map(|run| (0..1200).map(move |n| (run, n))) {
            runs[run].push(&mut storage, Lsn(n), Xid(7), &[&[0; 1000]]);
        }
        let chunks = runs.iter().flat_map(|run| run.full.iter().chain([&run.tail]));
        assert!(chunks.map(|chunk| chunk.capacity() - chunk.len()).sum::<usize>() < 10 << 20);
    }

    #[test]
    fn a_shared_chunk_keeps_its_changes_while_the_buffer_reuses_memory() {
        let mut storage = Storage::new(SpillFile::new(std::env::temp_dir()));
        let mut kept = Vec::new();
        for round in 0..3u8 {
            let mut run = Run::default();
            (0..500).for_each(|n| _ = run.push(&mut storage, Lsn(n), Xid(7), &[&[round; 1000]]));
            let mut cursor = Cursor::new(run);
            while let Some(header) = cursor.peek(&mut storage).unwrap() {
                let chunk = cursor.take(header).unwrap().chunk;
                kept.extend(
                    chunk.filter(|chunk| chunk.size_if_new() > 0).map(|chunk| (round, chunk.clone())),
                );
            }
            cursor.release(&mut storage);
        }
        assert!(
            kept.len() >= 21 && kept.iter().all(|(round, chunk)| chunk.bytes().ends_with(&[*round; 1000]))
        );
    }

    #[test]
    fn a_run_of_many_megabytes_comes_back_whole_with_long_changes_and_spills_between() {
        let mut storage = Storage::new(SpillFile::new(std::env::temp_dir()));
        let payload = |n: u32| vec![n as u8; if n % 14_000 == 13_999 { 3 << 20 } else { n as usize % 1500 }];
        for (spills_at, uses_thread) in [(u32::MAX, false), (10_000, false), (13_000, true)] {
            storage.spill.uses_thread = uses_thread;
            let mut run = Run::default();
            for n in 0..30_000 {
                run.push(&mut storage, Lsn(n.into()), Xid(n), &[&payload(n)]);
                if n == spills_at {
                    run.spill(&mut storage, 7 << 20).unwrap();
                }
            }
            let mut cursor = Cursor::new(run);
            for n in 0..30_000 {
                let header = cursor.peek(&mut storage).unwrap().unwrap();
                assert_eq!((header.lsn, header.xid), (Lsn(n.into()), Xid(n)));
                assert!(cursor.take(header).unwrap().payload == payload(n));
            }
            assert!(cursor.peek(&mut storage).unwrap().is_none());
            cursor.release(&mut storage);
        }
    }
}
