//! A run: changes in LSN order, the older ones spilled and the newer ones in chunks.
//!
//! A chunk already has the layout of a spill block, header space included, so spilling it is one
//! write and reading it back gives a chunk again. In a chunk each change is its payload's length
//! (`u32`), its xid (`u32`) and its LSN (`u64`), little-endian, and then the payload.

use std::collections::VecDeque;

use unwal_core::{Lsn, Xid};

use crate::spill::{BLOCK_HEADER, SpillError, SpillFile, Stream};

const CHANGE_HEADER: usize = 16;
const CHUNK_SIZE: usize = 64 << 10;
/// A run's first chunk starts at this size, because most transactions are small.
const SMALL_CHUNK: usize = 1 << 10;
const POOLED_SMALL_CHUNKS: usize = 256;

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

/// Where runs keep their changes.
#[derive(Debug)]
pub(crate) struct Storage {
    pub(crate) spill: SpillFile,
    /// Emptied chunks, kept so that their pages are not faulted in again. A full-size chunk is made
    /// only when this has none, so the pool adds nothing to the peak of such chunks.
    full_chunks: Vec<Vec<u8>>,
    small_chunks: Vec<Vec<u8>>,
}

impl Storage {
    pub(crate) fn new(spill: SpillFile) -> Storage {
        Storage { spill, full_chunks: Vec::new(), small_chunks: Vec::new() }
    }

    /// An empty chunk with room for `size` bytes of changes.
    fn chunk(&mut self, size: usize, is_first: bool) -> Vec<u8> {
        let needed = BLOCK_HEADER + size;
        let pooled = match (is_first && needed <= SMALL_CHUNK, !is_first && needed <= CHUNK_SIZE) {
            (true, _) => self.small_chunks.pop().or_else(|| Some(Vec::with_capacity(SMALL_CHUNK))),
            (_, true) => self.full_chunks.pop().or_else(|| Some(Vec::with_capacity(CHUNK_SIZE))),
            _ => None,
        };
        let mut chunk = pooled.unwrap_or_else(|| {
            // What is allocated outside the pool comes out of it, or both would count in full.
            self.full_chunks.truncate(self.full_chunks.len().saturating_sub(needed / CHUNK_SIZE));
            Vec::with_capacity(needed)
        });
        chunk.clear();
        chunk.extend_from_slice(&[0; BLOCK_HEADER]);
        chunk
    }

    fn recycle(&mut self, chunk: Vec<u8>) {
        match chunk.capacity() {
            SMALL_CHUNK if self.small_chunks.len() < POOLED_SMALL_CHUNKS => self.small_chunks.push(chunk),
            CHUNK_SIZE if self.full_chunks.len() < MAX_POOLED_CHUNKS => self.full_chunks.push(chunk),
            _ => {}
        }
    }
}

/// Bounds the pool when memory moves from one large transaction to many small ones.
const MAX_POOLED_CHUNKS: usize = 1024;

#[derive(Debug, Default)]
pub(crate) struct Run {
    stream: Stream,
    sealed: VecDeque<Vec<u8>>,
    /// The chunk that changes are added to; empty if there is none.
    tail: Vec<u8>,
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
        let header = u128::from(lsn.0) << 64 | u128::from(xid.0) << 32 | u128::from(length as u32);
        self.tail.extend_from_slice(&header.to_le_bytes());
        for part in parts {
            self.tail.extend_from_slice(part);
        }
        self.span = Some((self.span.map_or(lsn, |(first, _)| first), lsn));
        size
    }

    fn make_room(&mut self, storage: &mut Storage, size: usize) {
        let needed = self.tail.len() + size;
        if self.tail.is_empty() {
            self.tail = storage.chunk(size, true);
        } else if needed <= CHUNK_SIZE / 4 {
            self.tail.reserve_exact(needed.next_power_of_two() - self.tail.len());
        } else {
            let mut full = std::mem::replace(&mut self.tail, storage.chunk(size, false));
            // The budget counts changes, so the room left beside them has to stay small.
            if full.capacity() - full.len() > CHUNK_SIZE / 8 {
                full.shrink_to_fit();
            }
            self.sealed.push_back(full);
        }
    }

    /// Moves every chunk to the spill file.
    pub(crate) fn spill(&mut self, storage: &mut Storage) -> Result<(), SpillError> {
        while let Some(mut chunk) = self.take_chunk() {
            storage.spill.append(&mut self.stream, &mut chunk)?;
            storage.recycle(chunk);
        }
        Ok(())
    }

    pub(crate) fn release(mut self, storage: &mut Storage) {
        while let Some(chunk) = self.take_chunk() {
            storage.recycle(chunk);
        }
        storage.spill.release(self.stream);
    }

    fn take_chunk(&mut self) -> Option<Vec<u8>> {
        self.sealed
            .pop_front()
            .or_else(|| Some(std::mem::take(&mut self.tail)).filter(|tail| !tail.is_empty()))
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

    /// The next change's LSN and xid, after loading its chunk if need be.
    #[inline]
    pub(crate) fn peek(&mut self, storage: &mut Storage) -> Result<Option<(Lsn, Xid)>, SpillError> {
        if self.at >= self.chunk.len() {
            self.load(storage)?;
        }
        Ok(self.header().map(|(lsn, xid, _)| (lsn, xid)))
    }

    /// Takes the change that [`Cursor::peek`] found.
    #[inline]
    pub(crate) fn take(&mut self) -> Option<Change<'_>> {
        let (lsn, xid, length) = self.header()?;
        self.at += CHANGE_HEADER + length;
        Some(Change { lsn, xid, payload: &self.chunk[self.at - length..self.at] })
    }

    #[inline]
    fn header(&self) -> Option<(Lsn, Xid, usize)> {
        let header = u128::from_le_bytes(*self.chunk.get(self.at..)?.first_chunk()?);
        Some((Lsn((header >> 64) as u64), Xid((header >> 32) as u32), header as u32 as usize))
    }

    fn load(&mut self, storage: &mut Storage) -> Result<(), SpillError> {
        if self.spilled_read < self.run.stream.length {
            storage.spill.read(&self.run.stream, self.spilled_read, &mut self.chunk)?;
            self.spilled_read += self.chunk.len() as u64;
        } else {
            let next = self.run.take_chunk().unwrap_or_default();
            storage.recycle(std::mem::replace(&mut self.chunk, next));
        }
        self.at = BLOCK_HEADER;
        Ok(())
    }

    pub(crate) fn release(self, storage: &mut Storage) {
        storage.recycle(self.chunk);
        self.run.release(storage);
    }
}
