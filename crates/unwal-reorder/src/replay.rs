//! The changes of a committed transaction, in LSN order.
//!
//! The commit's list of subtransactions is the authority on what counts: a change of any other
//! subtransaction was rolled back, and is passed over.

use unwal_core::{Lsn, Xid};

use crate::merge::Merge;
use crate::run::Change;
use crate::slots::Slots;
use crate::spill::SpillError;
use crate::storage::Storage;

/// A transaction, or a streamed part of one, on its way out of the buffer. Dropping it frees the rest of it.
#[derive(Debug)]
pub struct Replay<'buffer> {
    pub(crate) storage: &'buffer mut Storage,
    pub(crate) merge: &'buffer mut Merge,
    pub(crate) membership: Membership<'buffer>,
    pub(crate) first_lsn: Option<Lsn>,
    pub(crate) has_written: bool,
}

impl Replay<'_> {
    /// Where the buffer first heard of the transaction; `None` if it never did.
    pub fn first_lsn(&self) -> Option<Lsn> {
        self.first_lsn
    }

    /// Whether it had a change, or was marked as a writer, even in a subtransaction since rolled back.
    pub fn has_written(&self) -> bool {
        self.has_written
    }

    /// The next change, or `None` after the last.
    #[inline(always)]
    pub fn next_change(&mut self) -> Result<Option<Change<'_>>, SpillError> {
        self.merge.next(self.storage, |xid| self.membership.includes(xid))
    }
}

impl Drop for Replay<'_> {
    #[inline]
    fn drop(&mut self) {
        self.merge.release(self.storage);
    }
}

/// Whose changes count.
#[derive(Debug)]
pub(crate) enum Membership<'buffer> {
    /// All: the transaction has had no subtransactions.
    Whole,
    Listed(&'buffer mut Members),
    /// An open transaction has no list yet.
    NotAborted(&'buffer Slots),
}

impl Membership<'_> {
    #[inline(always)]
    fn includes(&mut self, xid: Xid) -> bool {
        match self {
            Membership::Whole => true,
            Membership::Listed(members) => xid == members.top || members.lists(xid),
            Membership::NotAborted(open) => open.get(xid).is_some(),
        }
    }
}

/// The xids of one transaction.
#[derive(Debug, Default)]
pub(crate) struct Members {
    top: Xid,
    /// How far after `top` each subtransaction comes, sorted. Distances do not wrap around.
    distances: Vec<u32>,
    /// The index of the last one found; the next is usually beside it.
    hint: usize,
}

impl Members {
    pub(crate) fn reset(&mut self, top: Xid) {
        self.top = top;
        self.distances.clear();
    }

    pub(crate) fn add(&mut self, subxact: Xid) {
        self.distances.push(subxact.0.wrapping_sub(self.top.0));
    }

    pub(crate) fn seal(&mut self) {
        self.distances.sort_unstable();
        self.hint = 0;
    }

    #[inline(never)]
    fn lists(&mut self, xid: Xid) -> bool {
        let distance = xid.0.wrapping_sub(self.top.0);
        let near = (self.hint..self.hint + 2).find(|&at| self.distances.get(at) == Some(&distance));
        let found = near.or_else(|| self.distances.binary_search(&distance).ok());
        self.hint = found.unwrap_or(self.hint);
        found.is_some()
    }
}
