//! The changes of each open transaction, and the one budget over them all.

use std::path::PathBuf;

use unwal_core::{ByteSize, Lsn, OriginId, Xid};
use unwal_wal::XactIndex;

use crate::counters::Counters;
use crate::memory_use::MemoryUse;
use crate::merge::{Merge, Replay};
use crate::run::{CHANGE_HEADER, Run, fill};
use crate::spill::{SpillError, SpillFile};
use crate::storage::Storage;
use crate::tail::Tail;

/// Whole chunks are spilled until this much has gone, so a transaction that is a little over the budget writes little.
const SPILL_AT_ONCE: usize = 1 << 20;

/// The transaction that has to make room, and how.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Eviction {
    /// Call [`ReorderBuffer::stream`].
    Stream(XactIndex),
    /// Call [`ReorderBuffer::spill`].
    Spill(XactIndex),
}

/// One streamed part of an open transaction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StreamedBlock {
    /// The position of its first change.
    pub first_lsn: Lsn,
    /// The position of its last change.
    pub last_lsn: Lsn,
    /// Whether nothing of the transaction was streamed before.
    pub is_first: bool,
    /// The transaction's replication origin, as far as it is known.
    pub origin: OriginId,
}

#[derive(Debug, Default)]
struct Transaction {
    own: Run,
    /// The changes that subtransactions made before their parent was known.
    adopted: Vec<Run>,
    state: State,
}

/// The part of a transaction that owns no memory.
#[derive(Debug, Default)]
struct State {
    /// The size of all its changes, spilled and streamed ones included.
    bytes: u64,
    has_spilled: bool,
    has_streamed: bool,
    /// Whether some of its changes are in the spill file now.
    is_spilled: bool,
    /// Whether its last change needs another that has not come yet, as a TOAST chunk needs its row.
    is_incomplete: bool,
    origin: OriginId,
    /// The first and last position that it was charged for since it was last streamed.
    charged: Option<(Lsn, Lsn)>,
}

impl Transaction {
    fn take_runs(&mut self) -> impl Iterator<Item = Run> + use<> {
        std::mem::take(&mut self.adopted).into_iter().chain([std::mem::take(&mut self.own)])
    }
}

/// Keeps the changes of open transactions. Calls must come in LSN order.
#[derive(Debug)]
pub struct ReorderBuffer {
    work_mem: usize,
    /// By [`XactIndex`]. The list grows on demand, and an entry is empty while its index is not in use.
    transactions: Vec<Transaction>,
    memory: MemoryUse,
    storage: Storage,
    merge: Merge,
    counters: Counters,
}

impl ReorderBuffer {
    /// A buffer that spills to `spill_dir` when its changes reach `work_mem`.
    pub fn new(work_mem: ByteSize, spill_dir: PathBuf) -> ReorderBuffer {
        ReorderBuffer {
            work_mem: usize::try_from(work_mem.0).unwrap_or(usize::MAX),
            transactions: Vec::new(),
            memory: MemoryUse::default(),
            storage: Storage::new(SpillFile::new(spill_dir)),
            merge: Merge::default(),
            counters: Counters::default(),
        }
    }

    /// Has large chunks spilled by another thread, which holds one of them beyond the budget.
    pub fn spill_on_thread(&mut self) {
        self.storage.spill.uses_thread = true;
    }

    /// Fails now if a file cannot be made in the spill directory, rather than at the first spill.
    pub fn check_spill_dir(&mut self) -> Result<(), SpillError> {
        self.storage.spill.open().map(drop)
    }

    /// The counters so far.
    pub fn counters(&self) -> Counters {
        self.counters
    }

    /// The size of the changes that are in memory. Between calls it is under the budget.
    pub fn memory_used(&self) -> ByteSize {
        ByteSize(self.memory.total() as u64)
    }

    /// Buffers a change whose payload is `parts` joined, and under 4 GB. Past the budget, it spills.
    pub fn push(&mut self, xact: XactIndex, xid: Xid, lsn: Lsn, parts: &[&[u8]]) -> Result<(), SpillError> {
        let size = self.push_uncounted(xact, xid, lsn, parts);
        self.transaction(xact).state.bytes += size as u64;
        self.count(xact, size)
    }

    /// Pushes `header` and `tuples` if they fit in the transaction's chunk and in the budget, and says whether they do.
    #[inline(always)]
    pub fn try_push(
        &mut self,
        xact: XactIndex,
        xid: Xid,
        lsn: Lsn,
        header: [u8; 24],
        tuples: [&[u8]; 2],
    ) -> bool {
        let Some(txn) = self.transactions.get_mut(xact.0 as usize) else { return false };
        let size = CHANGE_HEADER + header.len() + tuples[0].len() + tuples[1].len();
        if self.memory.total() + size >= self.work_mem {
            return false;
        }
        let Some(payload) = txn.own.begin_change(lsn, xid, size) else { return false };
        txn.state.bytes += size as u64;
        self.memory.grow(xact, size);
        fill(payload, header, tuples);
        true
    }

    /// Reopens the change that [`ReorderBuffer::try_push`] took last. Nothing may have been pushed, spilled or ended since.
    #[inline(always)]
    pub fn tail(&mut self, xact: XactIndex) -> Option<Tail<'_>> {
        let txn = self.transactions.get_mut(xact.0 as usize)?;
        Tail::open(xact, &mut txn.own, &mut txn.state.bytes, &mut self.memory, self.work_mem)
    }

    /// Buffers a change and returns its size. The caller must [charge](ReorderBuffer::charge) at least that much.
    pub fn push_uncounted(&mut self, xact: XactIndex, xid: Xid, lsn: Lsn, parts: &[&[u8]]) -> usize {
        self.transaction(xact);
        self.transactions[xact.0 as usize].own.push(&mut self.storage, lsn, xid, parts)
    }

    /// Counts `size` against the budget, and evicts nothing: see [`ReorderBuffer::next_eviction`].
    pub fn charge(&mut self, xact: XactIndex, lsn: Lsn, size: usize, origin: OriginId) {
        let state = &mut self.transaction(xact).state;
        state.bytes += size as u64;
        state.charged = Some((state.charged.map_or(lsn, |(first, _)| first), lsn));
        if origin != OriginId::LOCAL {
            state.origin = origin;
        }
        self.memory.grow(xact, size);
    }

    /// Whether the transaction waits for a change that completes its last one. It cannot be streamed meanwhile.
    #[inline(always)]
    pub fn is_incomplete(&self, xact: XactIndex) -> bool {
        self.transactions.get(xact.0 as usize).is_some_and(|txn| txn.state.is_incomplete)
    }

    /// Sets what [`ReorderBuffer::is_incomplete`] answers.
    #[inline(always)]
    pub fn set_incomplete(&mut self, xact: XactIndex, is_incomplete: bool) {
        self.transaction(xact).state.is_incomplete = is_incomplete;
    }

    /// The transaction to stream or spill, now that `charged` has been charged, if there is one.
    ///
    /// That is the largest when the budget is reached, or `charged` itself when it has spilled and is complete.
    #[inline]
    pub fn next_eviction(
        &mut self,
        charged: XactIndex,
        may_stream: impl Fn(XactIndex) -> bool,
    ) -> Option<Eviction> {
        let state = |xact: XactIndex| &self.transactions[xact.0 as usize].state;
        let can_stream = |xact: XactIndex| !state(xact).is_incomplete && may_stream(xact);
        if state(charged).is_spilled && can_stream(charged) {
            return Some(Eviction::Stream(charged));
        }
        if self.memory.total() < self.work_mem {
            return None;
        }
        let largest = self.memory.largest()?;
        Some(if can_stream(largest) { Eviction::Stream(largest) } else { Eviction::Spill(largest) })
    }

    /// Moves all of a transaction's changes to the spill file.
    pub fn spill(&mut self, xact: XactIndex) -> Result<(), SpillError> {
        self.spill_part(xact, usize::MAX)
    }

    /// Takes the changes that an open transaction has made so far; `None` if it has not been charged since the last block.
    pub fn stream(&mut self, xact: XactIndex) -> Option<(StreamedBlock, Replay<'_>)> {
        let txn = self.transactions.get_mut(xact.0 as usize)?;
        let (first_lsn, last_lsn) = txn.state.charged.take()?;
        let block = StreamedBlock {
            first_lsn,
            last_lsn,
            origin: txn.state.origin,
            is_first: !txn.state.has_streamed,
        };
        txn.state.has_streamed = true;
        txn.state.is_spilled = false;
        txn.take_runs().for_each(|run| self.merge.add(run));
        self.counters.stream_txns += u64::from(block.is_first);
        self.counters.stream_count += 1;
        self.counters.stream_bytes += self.memory.remove(xact) as u64;
        Some((block, Replay { storage: &mut self.storage, merge: &mut self.merge }))
    }

    /// Moves the changes of `subxacts`, which have counted as transactions of their own, into `top`.
    pub fn adopt(&mut self, top: XactIndex, subxacts: &[XactIndex]) -> Result<(), SpillError> {
        for &subxact in subxacts {
            let mut child = self.remove(subxact);
            let parent = &mut self.transaction(top).state;
            parent.bytes += child.state.bytes;
            parent.is_incomplete |= child.state.is_incomplete;
            let ranges = parent.charged.into_iter().chain(child.state.charged);
            parent.charged = ranges.reduce(|one, other| (one.0.min(other.0), one.1.max(other.1)));
            child.take_runs().for_each(|run| self.merge.add(run));
        }
        let Some(earliest) = self.merge.first_lsn() else { return Ok(()) };

        // A run that ends before these changes is continued, so a transaction never has more than a few.
        let adopted = &mut self.transaction(top).adopted;
        let ends_earlier = |run: &Run| run.lsn_range.is_none_or(|(_, last)| last < earliest);
        let target = adopted.iter().position(ends_earlier).unwrap_or_else(|| {
            adopted.push(Run::default());
            adopted.len() - 1
        });
        let mut merge = std::mem::take(&mut self.merge);
        while let Some(change) = merge.next(&mut self.storage, |_| true)? {
            let run = &mut self.transactions[top.0 as usize].adopted[target];
            let size = run.push(&mut self.storage, change.lsn, change.xid, &[change.payload]);
            self.count(top, size)?;
        }
        merge.release(&mut self.storage);
        self.merge = merge;
        Ok(())
    }

    /// Ends a committed transaction, and returns its changes. `parts` are the transaction itself and any
    /// subtransactions that it has not adopted. It is counted in `total_txns` if it `has_written`.
    #[inline]
    pub fn commit(&mut self, parts: &[XactIndex], has_written: bool) -> Replay<'_> {
        self.counters.total_txns += u64::from(has_written);
        if let &[only] = parts
            && let Some(txn) = self.transactions.get_mut(only.0 as usize)
            && txn.adopted.is_empty()
            && txn.own.is_small()
        {
            // Most transactions are one small chunk. Swapping it for the last one that was read spares the pool.
            self.memory.remove(only);
            self.counters.total_bytes += std::mem::take(&mut txn.state).bytes;
            self.merge.start_with(&mut txn.own);
        } else {
            self.merge_parts(parts);
        }
        Replay { storage: &mut self.storage, merge: &mut self.merge }
    }

    #[inline(never)]
    fn merge_parts(&mut self, parts: &[XactIndex]) {
        for &part in parts {
            let mut txn = self.remove(part);
            self.counters.total_bytes += txn.state.bytes;
            txn.take_runs().for_each(|run| self.merge.add(run));
        }
    }

    /// Ends transactions whose changes are not wanted.
    pub fn abort(&mut self, parts: &[XactIndex]) {
        for &part in parts {
            self.remove(part).take_runs().for_each(|run| run.release(&mut self.storage));
        }
    }

    #[inline(always)]
    fn transaction(&mut self, xact: XactIndex) -> &mut Transaction {
        let index = xact.0 as usize;
        if index >= self.transactions.len() {
            self.transactions.resize_with(index + 1, Transaction::default);
        }
        &mut self.transactions[index]
    }

    fn remove(&mut self, xact: XactIndex) -> Transaction {
        self.memory.remove(xact);
        std::mem::take(self.transaction(xact))
    }

    /// Counts `size` more bytes of `xact`, and spills until the buffer is within its budget again.
    #[inline]
    fn count(&mut self, xact: XactIndex, size: usize) -> Result<(), SpillError> {
        self.memory.grow(xact, size);
        while self.memory.total() >= self.work_mem
            && let Some(largest) = self.memory.largest()
        {
            self.spill_part(largest, SPILL_AT_ONCE)?;
        }
        Ok(())
    }

    #[cold]
    fn spill_part(&mut self, xact: XactIndex, goal: usize) -> Result<(), SpillError> {
        let txn = &mut self.transactions[xact.0 as usize];
        let mut moved = 0;
        for run in txn.adopted.iter_mut().chain([&mut txn.own]) {
            moved += run.spill(&mut self.storage, goal.saturating_sub(moved))?;
        }
        // Changes may have been charged at more than they take, so a transaction that is now empty is freed in full.
        let freed = self.memory.shrink(xact, if moved < goal { usize::MAX } else { moved });
        self.counters.spill_txns += u64::from(!txn.state.has_spilled);
        self.counters.spill_count += 1;
        self.counters.spill_bytes += freed as u64;
        txn.state.has_spilled = true;
        txn.state.is_spilled = true;
        Ok(())
    }
}
