//! The largest transaction as servers before 17 find it: the first such in their hash table of xids.
//!
//! That table is scanned by bucket, and each bucket by age. It splits one bucket whenever it holds as
//! many entries as it has buckets, and never shrinks. Here the scan is a sorted set, which is brought up
//! to date only when it is asked.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use rustc_hash::FxHashSet;
use unwal_core::Xid;

const FIRST_BUCKETS: u32 = 1024;

/// Size, bucket, age and id.
type Rank = (Reverse<u64>, u32, u64, usize);

#[derive(Debug, Clone, Copy, Default)]
struct Entry {
    hash: u32,
    age: u64,
    size: u64,
    rank: Option<Rank>,
    is_stale: bool,
}

#[derive(Debug, Clone)]
pub(super) struct HashOrder {
    entries: Vec<Entry>,
    count: u32,
    buckets: u32,
    ranks: BTreeSet<Rank>,
    by_bucket: BTreeSet<(u32, usize)>,
    stale: FxHashSet<usize>,
}

impl HashOrder {
    pub(super) fn new() -> HashOrder {
        let (entries, ranks, by_bucket, stale) = Default::default();
        HashOrder { entries, count: 0, buckets: FIRST_BUCKETS, ranks, by_bucket, stale }
    }

    pub(super) fn insert(&mut self, id: usize, xid: Xid, age: u64) {
        self.grow();
        if id >= self.entries.len() {
            self.entries.resize(id + 1, Entry::default());
        }
        self.entries[id] = Entry { hash: hash(xid), age, ..self.entries[id] };
        self.count += 1;
    }

    /// Forgets an entry whose size is zero.
    pub(super) fn remove(&mut self) {
        self.count -= 1;
    }

    /// Makes the table as small as that of a new slot, which has read only the open transactions.
    pub(super) fn restart(&mut self) {
        self.buckets = self.count.max(FIRST_BUCKETS);
        self.stale.extend(self.by_bucket.iter().map(|&(_, id)| id));
    }

    /// The server checks its table's load at every look-up that may insert.
    #[inline]
    pub(super) fn grow(&mut self) {
        if self.count >= self.buckets {
            let split = self.buckets - (1 << self.buckets.ilog2());
            self.buckets += 1;
            self.stale.extend(self.by_bucket.range((split, 0)..(split + 1, 0)).map(|&(_, id)| id));
        }
    }

    #[inline]
    pub(super) fn resize(&mut self, id: usize, size: u64) {
        self.entries[id].size = size;
        if !std::mem::replace(&mut self.entries[id].is_stale, true) {
            self.stale.insert(id);
        }
    }

    pub(super) fn largest(&mut self) -> Option<usize> {
        let mask = self.buckets.next_power_of_two() - 1;
        for id in std::mem::take(&mut self.stale) {
            let entry = &mut self.entries[id];
            entry.is_stale = false;
            if let Some(rank) = entry.rank.take() {
                self.ranks.remove(&rank);
                self.by_bucket.remove(&(rank.1, id));
            }
            if entry.size > 0 {
                let bucket = entry.hash & if entry.hash & mask < self.buckets { mask } else { mask >> 1 };
                self.ranks.insert(*entry.rank.insert((Reverse(entry.size), bucket, entry.age, id)));
                self.by_bucket.insert((bucket, id));
            }
        }
        self.ranks.first().map(|rank| rank.3)
    }
}

/// `hash_bytes_uint32`: the final mix of Bob Jenkins' lookup3.
fn hash(xid: Xid) -> u32 {
    const SEED: u32 = 0x9E37_79B9 + 4 + 3_923_095;
    let mut words = [SEED.wrapping_add(xid.0), SEED, SEED];
    for (step, rotation) in [14, 11, 25, 16, 4, 14, 24].into_iter().enumerate() {
        let (target, source) = ((step + 2) % 3, words[(step + 1) % 3]);
        words[target] = (words[target] ^ source).wrapping_sub(source.rotate_left(rotation));
    }
    words[2]
}
