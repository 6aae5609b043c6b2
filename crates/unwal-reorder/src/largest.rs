//! Knows how much memory each transaction holds, and which holds most, without a scan.
//!
//! It is a binary max-heap that also knows where each transaction stands in it. The heap is brought up
//! to date only when it is asked, so a transaction that ends within the budget never enters it.

const ABSENT: usize = usize::MAX;

#[derive(Debug, Default)]
pub(crate) struct MemoryUse {
    /// Each size with its transaction's slot.
    heap: Vec<(usize, usize)>,
    /// By slot.
    entries: Vec<Entry>,
    /// The slots whose size may differ from that in the heap.
    changed: Vec<usize>,
    total: usize,
}

#[derive(Debug, Clone, Copy)]
struct Entry {
    size: usize,
    position: usize,
    is_changed: bool,
}

impl MemoryUse {
    #[inline]
    pub(crate) fn total(&self) -> usize {
        self.total
    }

    pub(crate) fn largest(&mut self) -> Option<usize> {
        while let Some(slot) = self.changed.pop() {
            self.place(slot);
        }
        self.heap.first().filter(|(size, _)| *size > 0).map(|&(_, slot)| slot)
    }

    #[inline(always)]
    pub(crate) fn grow(&mut self, slot: usize, bytes: usize) {
        self.total += bytes;
        *self.size_mut(slot) += bytes;
    }

    /// Forgets up to `most` of a transaction's memory, and returns how much that was.
    #[inline(always)]
    pub(crate) fn shrink(&mut self, slot: usize, most: usize) -> usize {
        let size = self.size_mut(slot);
        let bytes = most.min(*size);
        *size -= bytes;
        self.total -= bytes;
        bytes
    }

    #[inline(always)]
    pub(crate) fn remove(&mut self, slot: usize) -> usize {
        self.shrink(slot, usize::MAX)
    }

    #[inline(always)]
    fn size_mut(&mut self, slot: usize) -> &mut usize {
        if !self.entries.get(slot).is_some_and(|entry| entry.is_changed) {
            self.mark_changed(slot);
        }
        &mut self.entries[slot].size
    }

    #[cold]
    fn mark_changed(&mut self, slot: usize) {
        let unused = Entry { size: 0, position: ABSENT, is_changed: false };
        self.entries.resize(self.entries.len().max(slot + 1), unused);
        self.entries[slot].is_changed = true;
        self.changed.push(slot);
    }

    fn place(&mut self, slot: usize) {
        let entry = &mut self.entries[slot];
        entry.is_changed = false;
        if entry.position == ABSENT {
            entry.position = self.heap.len();
            self.heap.push((0, slot));
        }
        let at = entry.position;
        self.heap[at].0 = entry.size;
        self.sift_up(at);
        self.sift_down(at);
    }

    fn sift_up(&mut self, mut at: usize) {
        while at > 0 && self.heap[at].0 > self.heap[(at - 1) / 2].0 {
            self.swap(at, (at - 1) / 2);
            at = (at - 1) / 2;
        }
    }

    fn sift_down(&mut self, mut at: usize) {
        while let Some(child) = (2 * at + 1..self.heap.len()).take(2).max_by_key(|&child| self.heap[child].0)
            && self.heap[child].0 > self.heap[at].0
        {
            self.swap(at, child);
            at = child;
        }
    }

    fn swap(&mut self, a: usize, b: usize) {
        self.heap.swap(a, b);
        self.entries[self.heap[a].1].position = a;
        self.entries[self.heap[b].1].position = b;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_largest_is_the_one_a_scan_finds(steps in prop::collection::vec((0..20usize, 0..50usize), 0..300)) {
            let (mut memory, mut sizes) = (MemoryUse::default(), [0; 20]);
            for (slot, bytes) in steps {
                if bytes < 10 {
                    prop_assert_eq!(memory.remove(slot), std::mem::take(&mut sizes[slot]));
                } else {
                    memory.grow(slot, bytes);
                    sizes[slot] += bytes;
                }
                if bytes % 3 == 0 {
                    prop_assert_eq!(memory.largest().map_or(0, |slot| sizes[slot]), *sizes.iter().max().unwrap());
                }
                prop_assert_eq!(memory.total(), sizes.iter().sum::<usize>());
            }
        }
    }
}
