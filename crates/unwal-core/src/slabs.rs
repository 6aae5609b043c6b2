//! Gets memory in slabs of 2 MB, for the structures that grow to tens of megabytes.
//!
//! The first touch of new memory costs a page fault for every 4 kB, which for a large transaction is as much work as
//! decoding it. A huge page usually costs a fifth of that. But it can cost seven times as much, when the kernel has to
//! make room for it or a virtual machine has to get it back from its host. So slabs are huge pages until one is slow.

use std::alloc::{Layout, handle_alloc_error};
use std::io;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use memmap2::MmapMut;

/// The size of a slab, which is that of a huge page.
pub const SLAB: usize = 2 << 20;
const SMALL_PAGE: usize = 4 << 10;

/// A slab. It starts out as zeros, and goes back to the system when it is dropped.
pub type Slab = MmapMut;

/// A huge page that takes longer than this has cost more than its small pages would have.
const SLOW: Duration = Duration::from_millis(2);

/// Supplies slabs. The first is always of small pages, so that little is taken where little is needed.
#[derive(Debug, Default)]
pub struct Slabs {
    uses_thread: bool,
    count: usize,
    wants_huge_pages: bool,
    /// The thread ends when this is dropped.
    prepared: Option<Receiver<Slab>>,
}

impl Slabs {
    /// If it `uses_thread`, that takes the page faults from the third slab on, and holds two more slabs ready.
    pub fn new(uses_thread: bool) -> Slabs {
        Slabs { uses_thread, ..Slabs::default() }
    }

    /// A new slab. As with any allocation, the process ends if the system has no memory.
    pub fn take(&mut self) -> Slab {
        self.count += 1;
        if self.count == 2 {
            self.wants_huge_pages = true;
            // Should the thread not start, every slab is made here.
            self.prepared = self.uses_thread.then(prepare_on_thread).and_then(Result::ok);
        }
        let prepared = self.prepared.as_ref().and_then(|prepared| prepared.try_recv().ok());
        let slab = prepared.map_or_else(|| map(&mut self.wants_huge_pages), Ok);
        slab.unwrap_or_else(|_| handle_alloc_error(Layout::new::<[u8; SLAB]>()))
    }
}

/// Maps a slab, and clears `wants_huge_pages` if its huge page was slow.
fn map(wants_huge_pages: &mut bool) -> io::Result<Slab> {
    let mut slab = MmapMut::map_anon(SLAB)?;
    if *wants_huge_pages {
        // A kernel that has no huge pages refuses, and the memory works all the same.
        #[cfg(target_os = "linux")]
        let _ = slab.advise(memmap2::Advice::HugePage);
        let start = Instant::now();
        slab[0] = 0;
        *wants_huge_pages = start.elapsed() < SLOW;
    }
    Ok(slab)
}

fn prepare_on_thread() -> io::Result<Receiver<Slab>> {
    let (sender, prepared) = mpsc::sync_channel(1);
    let work = move || {
        let mut wants_huge_pages = true;
        while let Ok(mut slab) = map(&mut wants_huge_pages) {
            slab.iter_mut().step_by(SMALL_PAGE).for_each(|byte| *byte = 0);
            if sender.send(slab).is_err() {
                return;
            }
        }
    };
    std::thread::Builder::new().name("unwal-memory".to_owned()).spawn(work)?;
    Ok(prepared)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slabs_are_zeros_and_apart_with_or_without_a_thread() {
        for uses_thread in [false, true] {
            let mut slabs = Slabs::new(uses_thread);
            let mut taken = Vec::new();
            for number in 1..=12 {
                let mut slab = slabs.take();
                assert!(slab[..] == vec![0; SLAB][..]);
                slab.fill(number);
                taken.push(slab);
            }
            assert!((1..).zip(&taken).all(|(number, slab)| [slab[0], slab[SLAB - 1]] == [number; 2]));
        }
    }
}
