//! Lets a caller add to the change that it has pushed last, straight in the transaction's chunk.

use crate::largest::MemoryUse;
use crate::run::CHANGE_HEADER;
use crate::transaction::Transaction;

/// The last change of a transaction, open for more payload. It has to be [finished](Tail::finish).
#[derive(Debug)]
#[must_use]
pub struct Tail<'buffer> {
    chunk: &'buffer mut Vec<u8>,
    /// Where the change starts in the chunk.
    change: usize,
    /// The chunk's length when this was opened, and a length that it has to stay under.
    opened_at: usize,
    limit: usize,
    bytes: &'buffer mut u64,
    memory: &'buffer mut MemoryUse,
    slot: usize,
}

impl<'buffer> Tail<'buffer> {
    #[inline(always)]
    pub(crate) fn open(
        (txn, slot): (&'buffer mut Transaction, usize),
        (memory, budget): (&'buffer mut MemoryUse, usize),
    ) -> Tail<'buffer> {
        let (chunk, change, bytes) = (&mut txn.own.tail, txn.own.last_change, &mut txn.state.bytes);
        let opened_at = chunk.len();
        let limit = chunk.capacity().min(opened_at.saturating_add(budget.saturating_sub(memory.total())));
        Tail { chunk, change, opened_at, limit, bytes, memory, slot }
    }

    /// Adds `head` and two strings to the payload, if the chunk and the budget have room, and says whether they have.
    #[inline(always)]
    pub fn try_add(&mut self, head: [u8; 8], [first, second]: [&[u8]; 2]) -> bool {
        let has_room = self.chunk.len() + head.len() + first.len() + second.len() < self.limit;
        if has_room {
            self.chunk.extend(head);
            self.chunk.extend_from_slice(first);
            if !second.is_empty() {
                self.chunk.extend_from_slice(second);
            }
        }
        has_room
    }

    /// The payload so far.
    #[inline(always)]
    pub fn payload(&mut self) -> &mut [u8] {
        &mut self.chunk[self.change + CHANGE_HEADER..]
    }

    /// Counts what was added.
    #[inline(always)]
    pub fn finish(mut self) {
        let (size, length) = (self.chunk.len() - self.opened_at, self.payload().len() as u32);
        self.chunk[self.change..][..4].copy_from_slice(&length.to_le_bytes());
        *self.bytes += size as u64;
        self.memory.grow(self.slot, size);
    }
}
