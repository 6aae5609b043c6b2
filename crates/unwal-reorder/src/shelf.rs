//! A huge page that holds many full chunks.
//!
//! Touching new memory costs a fault for every 4 kB, which for a large transaction is as much work as
//! decoding it. Copying its chunks to huge pages is several times cheaper, and the chunks are used again.

use std::ops::Range;
use std::sync::mpsc::{self, Receiver};

use memmap2::MmapMut;
use unwal_core::threads::beside;

pub(crate) const SHELF_SIZE: usize = 2 << 20;

#[derive(Debug)]
pub(crate) struct Shelf {
    memory: MmapMut,
    /// The chunks that have not been taken. Each starts with its length, as a little-endian `u32`.
    filled: Range<usize>,
}

impl Shelf {
    /// `None` if the system has no such memory to give.
    pub(crate) fn new() -> Option<Shelf> {
        let memory = MmapMut::map_anon(SHELF_SIZE).ok()?;
        #[cfg(target_os = "linux")]
        let is_huge = memory.advise(memmap2::Advice::HugePage).is_ok();
        #[cfg(not(target_os = "linux"))]
        let is_huge = false;
        is_huge.then_some(Shelf { memory, filled: 0..0 })
    }

    /// Adds a copy of `chunk`, if there is room. Its first four bytes are not kept.
    pub(crate) fn put(&mut self, chunk: &[u8]) -> bool {
        let Some(room) = self.memory.get_mut(self.filled.end..self.filled.end + chunk.len()) else {
            return false;
        };
        room.copy_from_slice(chunk);
        room[..4].copy_from_slice(&(chunk.len() as u32).to_le_bytes());
        self.filled.end += chunk.len();
        true
    }

    /// Takes the oldest chunk.
    pub(crate) fn take(&mut self) -> Option<&mut [u8]> {
        let rest = &mut self.memory[self.filled.clone()];
        let length = u32::from_le_bytes(*rest.first_chunk()?) as usize;
        self.filled.start += length;
        Some(&mut rest[..length])
    }

    pub(crate) fn emptied(self) -> Shelf {
        Shelf { filled: 0..0, ..self }
    }
}

/// Where new shelves come from. The kernel clears each, which takes longer than filling it.
#[derive(Debug)]
pub(crate) enum Supply {
    /// Each is made when it is needed.
    OnDemand,
    /// From the first that is needed on, another thread keeps two ready.
    Ahead(Option<Receiver<Shelf>>),
}

impl Supply {
    pub(crate) fn next(&mut self) -> Option<Shelf> {
        let Supply::Ahead(ready) = self else { return Shelf::new() };
        ready.get_or_insert_with(make_ahead).try_recv().ok().or_else(Shelf::new)
    }
}

/// The thread ends when the receiver is dropped. If there is none to be had, nothing is ever ready.
fn make_ahead() -> Receiver<Shelf> {
    let (sender, ready) = mpsc::sync_channel(1);
    let work = move || {
        while let Some(mut shelf) = Shelf::new() {
            shelf.memory.iter_mut().step_by(4096).for_each(|byte| *byte = 1);
            if sender.send(shelf).is_err() {
                return;
            }
        }
    };
    let _ = std::thread::Builder::new().name("unwal-memory".to_owned()).spawn(beside(work));
    ready
}
