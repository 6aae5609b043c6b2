//! The memory of a page cache, in slabs.

use bytemuck::TransparentWrapper;
use unwal_core::slabs::{SLAB, Slab, Slabs};
use unwal_wal::BLOCK_SIZE;

use crate::page_buffer::PageBuffer;

/// One more cache line between pages keeps their headers from competing for the same few sets of the CPU's caches.
const STRIDE: usize = BLOCK_SIZE + 64;
const PAGES_PER_SLAB: usize = SLAB / STRIDE;

/// Room for pages. It takes memory only as they are added.
#[derive(Debug, Default)]
pub(crate) struct PageMemory {
    slabs: Vec<Slab>,
    supply: Slabs,
}

impl PageMemory {
    /// Makes room for the page at `index`, which follows the last.
    pub(crate) fn add(&mut self, index: usize) {
        if index / PAGES_PER_SLAB == self.slabs.len() {
            self.slabs.push(self.supply.take());
        }
    }

    /// The page at `index`, which must have been added. It has whatever was last written there.
    #[inline(always)]
    pub(crate) fn page(&mut self, index: usize) -> &mut PageBuffer {
        let memory = &mut self.slabs[index / PAGES_PER_SLAB][index % PAGES_PER_SLAB * STRIDE..];
        PageBuffer::wrap_mut(memory.first_chunk_mut().expect("every page lies within its slab"))
    }
}
