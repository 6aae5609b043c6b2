//! The memory that runs are made of, and its reuse.

use std::sync::Arc;

use crate::block::BLOCK_HEADER;
use crate::chunk::{Chunk, HUGE_PAGE, Supply};
use crate::spill::SpillFile;

pub(crate) const CHUNK_SIZE: usize = 64 << 10;
/// A run's first chunk starts at this size, because most transactions are small.
pub(crate) const SMALL_CHUNK: usize = 1 << 10;
const POOLED_SMALL_CHUNKS: usize = 256;
const CHUNKS_PER_HUGE_PAGE: usize = HUGE_PAGE / CHUNK_SIZE;
/// Bounds the pool when memory moves from one large transaction to many small ones.
const MAX_POOLED_CHUNKS: usize = 1024;

/// The budget does not count the empty part of a huge page, so only this many runs may be filling one.
const PERMITS: usize = 4;

/// Lets a run fill huge pages, until it is dropped.
#[derive(Debug, Clone, Default)]
pub(crate) struct Permit(Arc<()>);

/// Where runs keep their changes.
#[derive(Debug)]
pub(crate) struct Storage {
    pub(crate) spill: SpillFile,
    /// Emptied chunks, kept so that their pages are not faulted in again. A full-size chunk is made
    /// only when this has none, so the pool adds nothing to the peak of such chunks.
    full_chunks: Vec<Chunk>,
    small_chunks: Vec<Chunk>,
    huge_chunks: Vec<Chunk>,
    pub(crate) supply: Supply,
    permit: Permit,
}

impl Storage {
    pub(crate) fn new(spill: SpillFile) -> Storage {
        let (full_chunks, small_chunks, huge_chunks) = Default::default();
        Storage {
            spill,
            full_chunks,
            small_chunks,
            huge_chunks,
            supply: Supply::OnDemand,
            permit: Permit::default(),
        }
    }

    /// An empty chunk with room for `size` bytes of changes.
    pub(crate) fn chunk(&mut self, size: usize, is_first: bool) -> Chunk {
        let needed = BLOCK_HEADER + size;
        let pooled = match (is_first && needed <= SMALL_CHUNK, !is_first && needed <= CHUNK_SIZE) {
            (true, _) => self.small_chunks.pop().or_else(|| Some(Chunk::new(SMALL_CHUNK))),
            (_, true) => self.full_chunks.pop(),
            _ => None,
        };
        pooled.unwrap_or_else(|| {
            // What is allocated outside the pool comes out of it, or both would count in full.
            let size = if is_first { needed } else { needed.max(CHUNK_SIZE) };
            self.shrink_pool(size / CHUNK_SIZE);
            Chunk::new(size)
        })
    }

    pub(crate) fn permit(&self) -> Option<Permit> {
        (Arc::strong_count(&self.permit.0) <= PERMITS).then(|| self.permit.clone())
    }

    pub(crate) fn huge_chunk(&mut self) -> Option<Chunk> {
        self.huge_chunks
            .pop()
            .or_else(|| self.supply.next().inspect(|_| self.shrink_pool(CHUNKS_PER_HUGE_PAGE)))
    }

    /// An empty chunk that a spilled block of `length` bytes fits in.
    pub(crate) fn chunk_for_block(&mut self, length: usize) -> Chunk {
        let huge = (HUGE_PAGE / 2..=HUGE_PAGE).contains(&length).then(|| self.huge_chunk());
        huge.flatten().unwrap_or_else(|| self.chunk(length - BLOCK_HEADER, length < CHUNK_SIZE / 4))
    }

    /// The same changes, in no more memory than they need.
    pub(crate) fn fitted(&mut self, mut chunk: Chunk) -> Chunk {
        if chunk.is_huge() {
            let mut copy = Chunk::new(chunk.len());
            copy.extend(chunk.len() - BLOCK_HEADER);
            copy.bytes_mut().copy_from_slice(chunk.bytes());
            self.recycle(std::mem::replace(&mut chunk, copy));
        }
        chunk.resize(chunk.len());
        chunk
    }

    fn shrink_pool(&mut self, chunks: usize) {
        let lacking = chunks.saturating_sub(self.full_chunks.len());
        self.full_chunks.truncate(self.full_chunks.len().saturating_sub(chunks));
        self.huge_chunks
            .truncate(self.huge_chunks.len().saturating_sub(lacking.div_ceil(CHUNKS_PER_HUGE_PAGE)));
    }

    fn has_room_in_pool(&self) -> bool {
        self.full_chunks.len() + self.huge_chunks.len() * CHUNKS_PER_HUGE_PAGE < MAX_POOLED_CHUNKS
    }

    pub(crate) fn recycle(&mut self, mut chunk: Chunk) {
        chunk.clear();
        match chunk.capacity() {
            SMALL_CHUNK if self.small_chunks.len() < POOLED_SMALL_CHUNKS => self.small_chunks.push(chunk),
            CHUNK_SIZE if self.has_room_in_pool() => self.full_chunks.push(chunk),
            _ if chunk.is_huge() && self.has_room_in_pool() => self.huge_chunks.push(chunk),
            _ => {}
        }
    }
}
