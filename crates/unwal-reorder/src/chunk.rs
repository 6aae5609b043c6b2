//! A piece of memory that changes are appended to. It starts with space for the header of a spill block.
//!
//! A large transaction's chunks are slabs, which are cheaper to get and to spill than many small chunks.

use std::sync::atomic::{AtomicBool, Ordering};

use unwal_core::slabs::Slab;

use crate::block::BLOCK_HEADER;

/// The default chunk has no memory at all, not even for the header.
#[derive(Debug, Default)]
pub(crate) struct Chunk {
    memory: Memory,
    length: usize,
}

#[derive(Debug)]
enum Memory {
    Heap(Vec<u8>),
    Slab(Slab),
}

impl Default for Memory {
    fn default() -> Memory {
        Memory::Heap(Vec::new())
    }
}

impl Chunk {
    pub(crate) fn new(capacity: usize) -> Chunk {
        Chunk { memory: Memory::Heap(vec![0; capacity]), length: BLOCK_HEADER }
    }

    pub(crate) fn of_slab(slab: Slab) -> Chunk {
        Chunk { memory: Memory::Slab(slab), length: BLOCK_HEADER }
    }

    pub(crate) fn is_slab(&self) -> bool {
        matches!(self.memory, Memory::Slab(_))
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.length
    }

    #[inline(always)]
    pub(crate) fn capacity(&self) -> usize {
        self.memory().len()
    }

    #[inline(always)]
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.memory()[..self.length]
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        let (memory, length) = self.memory_and_length();
        &mut memory[..*length]
    }

    /// All of its memory, and how much of that is in use.
    #[inline(always)]
    pub(crate) fn memory_and_length(&mut self) -> (&mut [u8], &mut usize) {
        match &mut self.memory {
            Memory::Heap(memory) => (memory, &mut self.length),
            Memory::Slab(memory) => (memory, &mut self.length),
        }
    }

    /// Takes `size` more bytes into use; `None` if the chunk is too full.
    #[inline(always)]
    pub(crate) fn extend(&mut self, size: usize) -> Option<&mut [u8]> {
        let (memory, length) = self.memory_and_length();
        let added = memory.get_mut(*length..length.wrapping_add(size))?;
        *length += size;
        Some(added)
    }

    /// Removes its changes.
    #[inline(always)]
    pub(crate) fn clear(&mut self) {
        self.length = self.length.min(BLOCK_HEADER);
    }

    /// Gives the chunk exactly this much memory, which must be no less than it uses. A slab stays as it is.
    pub(crate) fn resize(&mut self, capacity: usize) {
        if let Memory::Heap(memory) = &mut self.memory {
            memory.reserve_exact(capacity.saturating_sub(memory.len()));
            memory.resize(capacity, 0);
            memory.shrink_to_fit();
        }
    }

    #[inline(always)]
    fn memory(&self) -> &[u8] {
        match &self.memory {
            Memory::Heap(memory) => memory,
            Memory::Slab(memory) => memory,
        }
    }
}

/// A chunk that has left the buffer, so that its changes can be read on other threads without a copy.
#[derive(Debug)]
pub struct SharedChunk {
    pub(crate) chunk: Chunk,
    is_counted: AtomicBool,
}

impl SharedChunk {
    pub(crate) fn new(chunk: Chunk) -> SharedChunk {
        SharedChunk { chunk, is_counted: AtomicBool::new(false) }
    }

    /// The bytes that the payloads of its changes lie in.
    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        self.chunk.bytes()
    }

    /// Returns the memory that it takes the first time, and zero after that, so that its holders count it once.
    pub fn size_if_new(&self) -> usize {
        if self.is_counted.swap(true, Ordering::Relaxed) { 0 } else { self.chunk.capacity() }
    }
}
