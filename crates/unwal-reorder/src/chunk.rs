//! A piece of memory that changes are appended to. It starts with the room for a spill block's header.
//!
//! Touching new memory costs a fault for every 4 kB, which for a large transaction is as much work as
//! decoding it. So the chunks of a large one are huge pages, where the system has them.

use std::sync::mpsc::{self, Receiver};

use memmap2::MmapMut;
use unwal_core::prefetch;
use unwal_core::threads::beside;

use crate::block::BLOCK_HEADER;

pub(crate) const HUGE_PAGE: usize = 2 << 20;

/// By default it has no memory, and not even that room.
#[derive(Debug, Default)]
pub(crate) struct Chunk {
    memory: Memory,
    length: usize,
}

#[derive(Debug)]
enum Memory {
    Heap(Vec<u8>),
    Huge(MmapMut),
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

    /// `None` if the system has no such memory to give.
    fn huge() -> Option<Chunk> {
        let memory = MmapMut::map_anon(HUGE_PAGE).ok()?;
        #[cfg(target_os = "linux")]
        let is_huge = memory.advise(memmap2::Advice::HugePage).is_ok();
        #[cfg(not(target_os = "linux"))]
        let is_huge = false;
        is_huge.then_some(Chunk { memory: Memory::Huge(memory), length: BLOCK_HEADER })
    }

    pub(crate) fn is_huge(&self) -> bool {
        matches!(self.memory, Memory::Huge(_))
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
        let (memory, length) = self.parts();
        &mut memory[..*length]
    }

    /// All of its memory, and how much of that is in use.
    #[inline(always)]
    pub(crate) fn parts(&mut self) -> (&mut [u8], &mut usize) {
        match &mut self.memory {
            Memory::Heap(memory) => (memory, &mut self.length),
            Memory::Huge(memory) => (memory, &mut self.length),
        }
    }

    /// Takes `size` more bytes into use, if it has them.
    #[inline(always)]
    pub(crate) fn extend(&mut self, size: usize) -> Option<&mut [u8]> {
        let (memory, length) = self.parts();
        let room = memory.get_mut(*length..length.wrapping_add(size))?;
        prefetch::write_on(room, size);
        *length += size;
        Some(room)
    }

    /// Removes its changes.
    #[inline(always)]
    pub(crate) fn clear(&mut self) {
        self.length = self.length.min(BLOCK_HEADER);
    }

    /// Gives it exactly this much memory, which is no less than it uses. A huge page stays as it is.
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
            Memory::Huge(memory) => memory,
        }
    }
}

/// Where new huge pages come from. The kernel clears each, which takes longer than filling it.
#[derive(Debug)]
pub(crate) enum Supply {
    /// Each is made when it is needed.
    OnDemand,
    /// From the first that is needed on, another thread keeps two ready.
    Ahead(Option<Receiver<Chunk>>),
}

impl Supply {
    pub(crate) fn next(&mut self) -> Option<Chunk> {
        let Supply::Ahead(ready) = self else { return Chunk::huge() };
        ready.get_or_insert_with(make_ahead).try_recv().ok().or_else(Chunk::huge)
    }
}

/// The thread ends when the receiver is dropped. If there is none to be had, nothing is ever ready.
fn make_ahead() -> Receiver<Chunk> {
    let (sender, ready) = mpsc::sync_channel(1);
    let work = move || {
        while let Some(mut chunk) = Chunk::huge() {
            chunk.parts().0.iter_mut().step_by(4096).for_each(|byte| *byte = 1);
            if sender.send(chunk).is_err() {
                return;
            }
        }
    };
    let _ = std::thread::Builder::new().name("unwal-memory".to_owned()).spawn(beside(work));
    ready
}
