//! What is kept of one open transaction.

use unwal_core::{Lsn, OriginId, Xid};

use crate::run::Run;

#[derive(Debug, Default)]
pub(crate) struct Transaction {
    /// Invalid while the slot is free.
    pub(crate) xid: Xid,
    pub(crate) state: State,
    /// Every xid that was assigned to this slot, to take out of the map at the end.
    pub(crate) subxacts: Vec<Xid>,
    pub(crate) own: Run,
    /// The changes that subtransactions made before their parent was known.
    pub(crate) adopted: Vec<Run>,
}

/// All of a transaction that owns no memory.
#[derive(Debug, Default)]
pub(crate) struct State {
    pub(crate) first_lsn: Lsn,
    /// The first record of any part of it, which on 13 may be a subtransaction's.
    pub(crate) earliest_lsn: Lsn,
    pub(crate) has_written: bool,
    pub(crate) has_spilled: bool,
    pub(crate) has_streamed: bool,
    pub(crate) origin: OriginId,
    /// Whether some of its changes are in the spill file now.
    pub(crate) is_spilled: bool,
    /// Whether its last change needs one that has not come yet.
    pub(crate) is_incomplete: bool,
    /// The first and last position that it was charged for since it was last streamed.
    pub(crate) block: Option<(Lsn, Lsn)>,
    pub(crate) bytes: u64,
}

impl Transaction {
    /// Whether it is `xid`, has had no subtransactions, and has all its changes in one small chunk.
    #[inline]
    pub(crate) fn is_small(&self, xid: Xid) -> bool {
        self.xid == xid && self.subxacts.is_empty() && self.own.is_small()
    }

    pub(crate) fn runs(&self) -> impl Iterator<Item = &Run> {
        self.adopted.iter().chain([&self.own])
    }

    pub(crate) fn into_runs(self) -> impl Iterator<Item = Run> {
        self.adopted.into_iter().chain([self.own])
    }
}
