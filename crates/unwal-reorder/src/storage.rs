//! The memory that runs are made of, and its reuse.

use std::collections::VecDeque;
use std::sync::Arc;

use unwal_core::slabs::{SLAB, Slabs};

use crate::block::BLOCK_HEADER;
use crate::chunk::{Chunk, SharedChunk};
use crate::spill::SpillFile;

pub(crate) const CHUNK_SIZE: usize = 64 << 10;
/// A run's first chunk starts at this size, because most transactions are small.
pub(crate) const SMALL_CHUNK: usize = 1 << 10;
const POOLED_SMALL_CHUNKS: usize = 256;
const CHUNKS_PER_SLAB: usize = SLAB / CHUNK_SIZE;
/// Bounds the pool when memory moves from one large transaction to many small ones.
const MAX_POOLED_CHUNKS: usize = 1024;

/// The budget does not count the empty part of a slab, so only this many runs may be filling one.
const SLAB_PERMITS: usize = 4;

/// Lets a run fill slabs, until it is dropped.
#[derive(Debug, Clone, Default)]
pub(crate) struct SlabPermit(Arc<()>);

/// Where runs keep their changes.
#[derive(Debug)]
pub(crate) struct Storage {
    pub(crate) spill: SpillFile,
    slabs: Slabs,
    /// Emptied chunks, kept so that their pages are not faulted in again. A full-size chunk is made
    /// only when this has none, so the pool adds nothing to the peak of such chunks.
    full_chunks: Vec<Chunk>,
    small_chunks: Vec<Chunk>,
    slab_chunks: Vec<Chunk>,
    /// The chunks that have been replayed and that batches still refer to, oldest first.
    shared: VecDeque<Arc<SharedChunk>>,
    permit: SlabPermit,
}

impl Storage {
    pub(crate) fn new(spill: SpillFile) -> Storage {
        Storage {
            spill,
            slabs: Slabs::default(),
            full_chunks: Vec::new(),
            small_chunks: Vec::new(),
            slab_chunks: Vec::new(),
            shared: VecDeque::new(),
            permit: SlabPermit::default(),
        }
    }

    /// An empty chunk for `size` bytes of changes. Only if it `is_first` in its run may it be less than full size.
    pub(crate) fn chunk(&mut self, size: usize, is_first: bool) -> Chunk {
        let needed = BLOCK_HEADER + size;
        if is_first && needed <= SMALL_CHUNK {
            return self.small_chunks.pop().unwrap_or_else(|| Chunk::new(SMALL_CHUNK));
        }
        self.recycle_shared();
        if !is_first
            && needed <= CHUNK_SIZE
            && let Some(pooled) = self.full_chunks.pop()
        {
            return pooled;
        }
        // The pool gives up as much memory as is allocated beside it, or the peak would be the sum of both.
        let size = if is_first { needed } else { needed.max(CHUNK_SIZE) };
        self.shrink_pool(size / CHUNK_SIZE);
        Chunk::new(size)
    }

    pub(crate) fn permit(&self) -> Option<SlabPermit> {
        (Arc::strong_count(&self.permit.0) <= SLAB_PERMITS).then(|| self.permit.clone())
    }

    pub(crate) fn slab_chunk(&mut self) -> Chunk {
        self.recycle_shared();
        self.slab_chunks.pop().unwrap_or_else(|| {
            self.shrink_pool(CHUNKS_PER_SLAB);
            Chunk::of_slab(self.slabs.take())
        })
    }

    /// An empty chunk that a spilled block of `length` bytes fits in.
    pub(crate) fn chunk_for_block(&mut self, length: usize) -> Chunk {
        if (SLAB / 2..=SLAB).contains(&length) {
            return self.slab_chunk();
        }
        self.chunk(length - BLOCK_HEADER, length < CHUNK_SIZE / 4)
    }

    /// Returns the changes of `chunk` in no more memory than they need.
    pub(crate) fn shrink_to_fit(&mut self, mut chunk: Chunk) -> Chunk {
        if chunk.is_slab() {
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
        self.slab_chunks.truncate(self.slab_chunks.len().saturating_sub(lacking.div_ceil(CHUNKS_PER_SLAB)));
    }

    fn has_room_in_pool(&self) -> bool {
        self.full_chunks.len() + self.slab_chunks.len() * CHUNKS_PER_SLAB < MAX_POOLED_CHUNKS
    }

    /// Recycles `chunk` once no batch refers to it. One of an unusual size is simply freed by its last holder.
    pub(crate) fn recycle_later(&mut self, chunk: Arc<SharedChunk>) {
        if matches!(chunk.chunk.capacity(), CHUNK_SIZE | SLAB) {
            self.shared.push_back(chunk);
        }
        self.recycle_shared();
    }

    fn recycle_shared(&mut self) {
        while self.shared.front().is_some_and(|oldest| Arc::strong_count(oldest) == 1)
            && let Some(free) = self.shared.pop_front().and_then(Arc::into_inner)
        {
            self.recycle(free.chunk);
        }
    }

    pub(crate) fn recycle(&mut self, mut chunk: Chunk) {
        chunk.clear();
        match chunk.capacity() {
            SMALL_CHUNK if self.small_chunks.len() < POOLED_SMALL_CHUNKS => self.small_chunks.push(chunk),
            CHUNK_SIZE if self.has_room_in_pool() => self.full_chunks.push(chunk),
            _ if chunk.is_slab() && self.has_room_in_pool() => self.slab_chunks.push(chunk),
            _ => {}
        }
    }
}
