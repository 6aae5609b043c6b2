//! Knows how much memory each transaction holds, and which holds most, without a scan.
//!
//! It is a binary max-heap that also knows where each transaction stands in it. Growth usually
//! costs one comparison.

const ABSENT: usize = usize::MAX;

#[derive(Debug, Default)]
pub(crate) struct MemoryUse {
    /// Each size with its transaction's slot.
    heap: Vec<(usize, usize)>,
    /// By slot, the position in `heap`.
    positions: Vec<usize>,
    total: usize,
}

impl MemoryUse {
    #[inline]
    pub(crate) fn total(&self) -> usize {
        self.total
    }

    pub(crate) fn largest(&self) -> Option<usize> {
        self.heap.first().map(|&(_, slot)| slot)
    }

    #[inline(always)]
    pub(crate) fn grow(&mut self, slot: usize, bytes: usize) {
        self.total += bytes;
        match self.heap.first_mut() {
            Some((size, largest)) if *largest == slot => *size += bytes,
            _ => self.grow_other(slot, bytes),
        }
    }

    fn grow_other(&mut self, slot: usize, bytes: usize) {
        if self.positions.len() <= slot {
            self.positions.resize(slot + 1, ABSENT);
        }
        if self.positions[slot] == ABSENT {
            self.positions[slot] = self.heap.len();
            self.heap.push((0, slot));
        }
        self.heap[self.positions[slot]].0 += bytes;
        self.sift_up(self.positions[slot]);
    }

    /// Forgets a transaction's memory, and returns how much that was.
    pub(crate) fn remove(&mut self, slot: usize) -> usize {
        let Some(&at) = self.positions.get(slot).filter(|&&at| at != ABSENT) else { return 0 };
        self.swap(at, self.heap.len() - 1);
        let (bytes, _) = self.heap.pop().unwrap_or_default();
        self.positions[slot] = ABSENT;
        self.total -= bytes;
        if at < self.heap.len() {
            self.sift_up(at);
            self.sift_down(at);
        }
        bytes
    }

    #[inline]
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
        self.positions[self.heap[a].1] = a;
        self.positions[self.heap[b].1] = b;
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
                prop_assert_eq!(memory.largest().map_or(0, |slot| sizes[slot]), *sizes.iter().max().unwrap());
                prop_assert_eq!(memory.total(), sizes.iter().sum::<usize>());
            }
        }
    }
}
