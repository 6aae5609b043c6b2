//! A change as the model sees it, and what replaying changes adds to `total_bytes`.

use unwal_core::Lsn;

use super::files::FileId;

/// `max_changes_in_memory`: how many spilled changes are read back at a time.
const RESTORE_BATCH: u64 = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Change {
    pub(super) lsn: Lsn,
    pub(super) weight: u64,
    pub(super) file: FileId,
    pub(super) kind: Kind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// A command id, a snapshot or invalidations, which no plugin sees.
    Internal,
    /// A delete, a truncation or a message.
    Plain,
    /// A TOAST chunk or a speculative insert, which replay frees once its row is complete.
    Partial,
    /// An insert or an update, which weighs `reassembled` once its TOAST values are in memory.
    Row { reassembled: u64, ends_batch: bool },
    /// A row of a table rewrite, which is skipped and so frees no chunks.
    Rewritten,
    /// The confirmation or the abort of a speculative insert.
    Verdict,
}

impl Kind {
    /// Whether the transaction has a partial change after this one, if this one has a say.
    pub(super) fn leaves_partial(self) -> Option<bool> {
        match self {
            Kind::Partial => Some(true),
            Kind::Row { ends_batch: true, .. } | Kind::Rewritten | Kind::Verdict => Some(false),
            _ => None,
        }
    }
}

/// The replay of one (sub)transaction's changes, worked out as they come.
///
/// The server counts what is still accounted for at the end. Of changes that it reads back in several
/// batches, it counts what is accounted for just before each batch's last change is applied.
#[derive(Debug, Clone, Default)]
pub(super) struct Replay {
    pub(super) changes: u64,
    /// Whether replay frees or resizes any.
    pub(super) has_partial: bool,
    kept: u64,
    /// Partial changes that wait for their row.
    held: u64,
    kept_of_batch: u64,
    whole_batches: u64,
    open_batch: u64,
}

impl Replay {
    #[inline]
    pub(super) fn push(&mut self, change: &Change) {
        self.open_batch = self.kept_of_batch + self.held + change.weight;
        let (kept, held) = match change.kind {
            Kind::Internal | Kind::Plain => (change.weight, self.held),
            Kind::Partial => (0, self.held + change.weight),
            Kind::Row { reassembled, ends_batch } => (reassembled, if ends_batch { 0 } else { self.held }),
            Kind::Rewritten => (change.weight + self.held, 0),
            Kind::Verdict => (change.weight, 0),
        };
        self.has_partial |= held > 0;
        self.held = held;
        self.kept += kept;
        self.kept_of_batch += kept;
        self.changes += 1;
        if self.changes.is_multiple_of(RESTORE_BATCH) {
            self.whole_batches += std::mem::take(&mut self.open_batch);
            self.kept_of_batch = 0;
        }
    }

    pub(super) fn total_bytes(&self, is_restored: bool) -> u64 {
        match is_restored && self.changes > RESTORE_BATCH {
            true => self.whole_batches + self.open_batch + self.held,
            false => self.kept + self.held,
        }
    }
}
