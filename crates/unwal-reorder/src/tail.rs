//! Lets a caller add to the change that it has pushed last, straight in the transaction's chunk.

use unwal_core::prefetch;

use crate::largest::MemoryUse;
use crate::run::{CHANGE_HEADER, fill};
use crate::transaction::Transaction;

/// The last change of a transaction, open for more payload. Nothing is added unless it is [finished](Tail::finish).
#[derive(Debug)]
#[must_use]
pub struct Tail<'buffer> {
    /// The change as it was, and what is left of the memory after it that the budget allows.
    change: &'buffer mut [u8],
    room: &'buffer mut [u8],
    room_at_first: usize,
    chunk_length: &'buffer mut usize,
    bytes: &'buffer mut u64,
    memory: &'buffer mut MemoryUse,
    slot: usize,
}

impl<'buffer> Tail<'buffer> {
    #[inline(always)]
    pub(crate) fn open(
        (txn, slot): (&'buffer mut Transaction, usize),
        (memory, budget): (&'buffer mut MemoryUse, usize),
    ) -> Option<Tail<'buffer>> {
        let ((chunk, chunk_length), bytes) = (txn.own.tail.parts(), &mut txn.state.bytes);
        let (used, room) = chunk.split_at_mut_checked(*chunk_length)?;
        let change = used.get_mut(txn.own.last_change..).filter(|change| change.len() >= CHANGE_HEADER)?;
        let room_at_first = room.len().min(budget.saturating_sub(memory.total() + 1));
        Some(Tail {
            change,
            room: &mut room[..room_at_first],
            room_at_first,
            chunk_length,
            bytes,
            memory,
            slot,
        })
    }

    /// Adds `head` and two strings to the payload, if the chunk and the budget have room, and says whether they have.
    #[inline(always)]
    pub fn try_add(&mut self, head: [u8; 8], [first, second]: [&[u8]; 2]) -> bool {
        let size = head.len() + first.len() + second.len();
        if size > self.room.len() {
            return false;
        }
        let room;
        (room, self.room) = std::mem::take(&mut self.room).split_at_mut(size);
        prefetch::write_on(room, size);
        fill(room, head, [first, second]);
        true
    }

    /// The payload that it had when it was opened.
    #[inline(always)]
    pub fn payload(&mut self) -> &mut [u8] {
        &mut self.change[CHANGE_HEADER..]
    }

    /// Counts what was added.
    #[inline(always)]
    pub fn finish(self) {
        let size = self.room_at_first - self.room.len();
        let length = (self.change.len() - CHANGE_HEADER + size) as u32;
        self.change[..4].copy_from_slice(&length.to_le_bytes());
        *self.chunk_length += size;
        *self.bytes += size as u64;
        self.memory.grow(self.slot, size);
    }
}
