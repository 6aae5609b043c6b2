//! Gets memory in slabs of 2 MB, for the structures that grow to tens of megabytes.
//!
//! The first touch of new memory costs a page fault for every 4 kB, which for a large transaction is as much work as
//! decoding it. A huge page usually costs a fifth of that. But it can cost seven times as much, when the kernel has to
//! make room for it or a virtual machine has to get it back from its host. So slabs are huge pages until one is slow.

use std::alloc::{Layout, handle_alloc_error};
use std::time::{Duration, Instant};

use memmap2::MmapMut;

/// The size of a slab, which is that of a huge page.
pub const SLAB: usize = 2 << 20;
/// A huge page that takes longer than this has cost more than its small pages would have.
const SLOW: Duration = Duration::from_millis(2);

/// A slab. It starts out as zeros, and goes back to the system when it is dropped.
pub type Slab = MmapMut;

/// Supplies slabs. The first is of small pages, so that little is taken where little is needed.
#[derive(Debug, Default)]
pub struct Slabs {
    has_supplied: bool,
    has_been_slow: bool,
}

impl Slabs {
    /// A new slab. As with any allocation, the process ends if the system has no memory.
    pub fn take(&mut self) -> Slab {
        let mut slab =
            MmapMut::map_anon(SLAB).unwrap_or_else(|_| handle_alloc_error(Layout::new::<[u8; SLAB]>()));
        if self.has_supplied && !self.has_been_slow {
            // A kernel that has no huge pages refuses, and the memory works all the same.
            #[cfg(target_os = "linux")]
            let _ = slab.advise(memmap2::Advice::HugePage);
            let start = Instant::now();
            slab[0] = 0;
            self.has_been_slow = start.elapsed() > SLOW;
        }
        self.has_supplied = true;
        slab
    }
}
