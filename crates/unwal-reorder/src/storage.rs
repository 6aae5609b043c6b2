//! The memory that runs are made of, and its reuse.

use crate::shelf::{SHELF_SIZE, Shelf, Supply};
use crate::spill::{BLOCK_HEADER, SpillFile};

pub(crate) const CHUNK_SIZE: usize = 64 << 10;
/// A run's first chunk starts at this size, because most transactions are small.
pub(crate) const SMALL_CHUNK: usize = 1 << 10;
const POOLED_SMALL_CHUNKS: usize = 256;
const CHUNKS_PER_SHELF: usize = SHELF_SIZE / CHUNK_SIZE;

/// Where runs keep their changes.
#[derive(Debug)]
pub(crate) struct Storage {
    pub(crate) spill: SpillFile,
    /// Emptied chunks, kept so that their pages are not faulted in again. A full-size chunk is made
    /// only when this has none, so the pool adds nothing to the peak of such chunks.
    full_chunks: Vec<Vec<u8>>,
    small_chunks: Vec<Vec<u8>>,
    shelves: Vec<Shelf>,
    pub(crate) supply: Supply,
}

impl Storage {
    pub(crate) fn new(spill: SpillFile) -> Storage {
        Storage {
            spill,
            full_chunks: Vec::new(),
            small_chunks: Vec::new(),
            shelves: Vec::new(),
            supply: Supply::OnDemand,
        }
    }

    /// An empty chunk with room for `size` bytes of changes.
    pub(crate) fn chunk(&mut self, size: usize, is_first: bool) -> Vec<u8> {
        let needed = BLOCK_HEADER + size;
        let pooled = match (is_first && needed <= SMALL_CHUNK, !is_first && needed <= CHUNK_SIZE) {
            (true, _) => self.small_chunks.pop().or_else(|| Some(Vec::with_capacity(SMALL_CHUNK))),
            (_, true) => self.full_chunks.pop(),
            _ => None,
        };
        let mut chunk = pooled.unwrap_or_else(|| {
            // What is allocated outside the pool comes out of it, or both would count in full.
            let size = if is_first { needed } else { needed.max(CHUNK_SIZE) };
            self.shrink_pool(size / CHUNK_SIZE);
            Vec::with_capacity(size)
        });
        chunk.clear();
        chunk.extend_from_slice(&[0; BLOCK_HEADER]);
        chunk
    }

    pub(crate) fn shelf(&mut self) -> Option<Shelf> {
        self.shelves.pop().or_else(|| self.supply.next().inspect(|_| self.shrink_pool(CHUNKS_PER_SHELF)))
    }

    fn shrink_pool(&mut self, chunks: usize) {
        let lacking = chunks.saturating_sub(self.full_chunks.len());
        self.full_chunks.truncate(self.full_chunks.len().saturating_sub(chunks));
        self.shelves.truncate(self.shelves.len().saturating_sub(lacking.div_ceil(CHUNKS_PER_SHELF)));
    }

    fn has_room_in_pool(&self) -> bool {
        self.full_chunks.len() + self.shelves.len() * CHUNKS_PER_SHELF < MAX_POOLED_CHUNKS
    }

    pub(crate) fn recycle_part(&mut self, part: Part) {
        match part {
            Part::Chunk(chunk) => self.recycle(chunk),
            Part::Shelf(shelf) if self.has_room_in_pool() => self.shelves.push(shelf.emptied()),
            Part::Shelf(_) => {}
        }
    }

    pub(crate) fn recycle(&mut self, chunk: Vec<u8>) {
        match chunk.capacity() {
            SMALL_CHUNK if self.small_chunks.len() < POOLED_SMALL_CHUNKS => self.small_chunks.push(chunk),
            CHUNK_SIZE if self.has_room_in_pool() => self.full_chunks.push(chunk),
            _ => {}
        }
    }
}

/// Bounds the pool when memory moves from one large transaction to many small ones.
const MAX_POOLED_CHUNKS: usize = 1024;

#[derive(Debug)]
pub(crate) enum Part {
    Chunk(Vec<u8>),
    Shelf(Shelf),
}
