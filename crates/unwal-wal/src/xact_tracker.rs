//! Keeps track of the open transactions, and of which subtransactions belong to them.
//!
//! No record marks the start of a transaction, so one opens with the first record that carries its xid. From
//! PostgreSQL 14 on, a subtransaction's first record names its top-level transaction. PostgreSQL 13 names it only
//! in a later assignment or in the commit, and until then the subtransaction counts as a transaction of its own.
//!
//! Memory follows the xids that are open. A subtransaction whose parent is known costs one entry in a map.

use std::ops::{Index, IndexMut};

use unwal_core::{Lsn, Xid};

use crate::body::MalformedRecord;
use crate::record::Record;
use crate::xid_map::XidMap;

/// With more subtransactions than this, a new map costs less than taking each out of the old one.
const MANY_SUBXACTS: usize = 64;

/// A small number that stands for a transaction while it is open, and is then given to another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct XactIndex(pub u32);

/// An open transaction, with the state `T` that the tracker's user keeps for it.
#[derive(Debug, Default)]
pub struct OpenXact<T> {
    /// Its xid.
    pub xid: Xid,
    /// The first record that carried or named this xid.
    pub first_lsn: Lsn,
    /// The first record of any part of it. That lies before `first_lsn` if a subtransaction was assigned late.
    pub earliest_lsn: Lsn,
    /// The user's state.
    pub state: T,
    /// Every xid that was assigned to it, to take out of the map at its end.
    subxacts: Vec<Xid>,
}

/// The open transactions. Calls must come in the order of the WAL.
#[derive(Debug, Default)]
pub struct XactTracker<T> {
    indexes: XidMap,
    /// An entry that is free has an invalid xid.
    xacts: Vec<OpenXact<T>>,
    free: Vec<XactIndex>,
}

impl<T: Default> XactTracker<T> {
    /// The transaction that wrote `record`, which is opened if this is its first. `None` if the record has no xid.
    #[inline(always)]
    pub fn observe(&mut self, record: &Record<'_>) -> Result<Option<XactIndex>, MalformedRecord> {
        if !record.xid().is_normal() {
            return Ok(None);
        }
        match self.find(record.xid()) {
            Some(index) => Ok(Some(index)),
            // With a copy, the caller's record can stay in registers.
            None => self.first_record(&{ *record }).map(Some),
        }
    }

    #[inline(never)]
    fn first_record(&mut self, record: &Record<'_>) -> Result<XactIndex, MalformedRecord> {
        let Some(top) = record.body()?.top_xid() else { return Ok(self.begin(record.xid(), record.lsn())) };
        let index = self.open(top, record.lsn());
        if top != record.xid() {
            self.add_subxact(index, record.xid());
        }
        Ok(index)
    }

    #[inline]
    fn add_subxact(&mut self, top: XactIndex, subxact: Xid) {
        self.indexes.insert(subxact, top.0);
        self[top].subxacts.push(subxact);
    }

    /// The transaction of `xid`, which is opened at `lsn` if it is new.
    #[inline]
    pub fn open(&mut self, xid: Xid, lsn: Lsn) -> XactIndex {
        self.find(xid).unwrap_or_else(|| self.begin(xid, lsn))
    }

    #[inline]
    fn begin(&mut self, xid: Xid, lsn: Lsn) -> XactIndex {
        let index = self.free.pop().unwrap_or_else(|| {
            self.xacts.push(OpenXact::default());
            XactIndex(self.xacts.len() as u32 - 1)
        });
        let xact = &mut self[index];
        xact.xid = xid;
        xact.first_lsn = lsn;
        xact.earliest_lsn = lsn;
        self.indexes.insert(xid, index.0);
        index
    }

    /// Makes `subxact` a part of `top`. If it has counted as a transaction of its own so far, that one is returned.
    pub fn assign(&mut self, top: XactIndex, subxact: Xid) -> Option<(XactIndex, OpenXact<T>)> {
        if subxact == self[top].xid {
            return None;
        }
        let separate = self.remove(subxact);
        self.add_subxact(top, subxact);
        if let Some((_, child)) = &separate {
            self[top].earliest_lsn = self[top].earliest_lsn.min(child.earliest_lsn);
        }
        separate
    }

    /// Ends `xid`, and with it the subtransactions that were assigned to it.
    ///
    /// Returns `None` if `xid` is unknown, or is a subtransaction of a transaction that stays open.
    #[inline]
    pub fn remove(&mut self, xid: Xid) -> Option<(XactIndex, OpenXact<T>)> {
        let index = XactIndex(self.indexes.remove(xid)?);
        if self[index].xid != xid {
            return None;
        }
        let xact = std::mem::take(&mut self[index]);
        self.free.push(index);
        if !xact.subxacts.is_empty() {
            self.forget_subxacts(&xact.subxacts);
        }
        Some((index, xact))
    }

    fn forget_subxacts(&mut self, subxacts: &[Xid]) {
        if subxacts.len() > MANY_SUBXACTS && self.is_empty() {
            self.indexes = XidMap::default();
        } else {
            subxacts.iter().for_each(|&subxact| _ = self.indexes.remove(subxact));
        }
    }
}

impl<T> XactTracker<T> {
    /// The open transaction that `xid` is, or is known to belong to.
    #[inline]
    pub fn get(&self, xid: Xid) -> Option<XactIndex> {
        self.indexes.get(xid).map(XactIndex)
    }

    /// Answers as [`XactTracker::get`] does, and is quicker for an xid that is asked for again and again.
    #[inline(always)]
    pub fn find(&mut self, xid: Xid) -> Option<XactIndex> {
        self.indexes.find(xid).map(XactIndex)
    }

    /// Whether no transaction is open.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.free.len() == self.xacts.len()
    }

    /// The open transactions, without the subtransactions whose parent is known.
    pub fn iter(&self) -> impl Iterator<Item = (XactIndex, &OpenXact<T>)> {
        (0..).map(XactIndex).zip(&self.xacts).filter(|(_, xact)| xact.xid != Xid::INVALID)
    }

    /// The transactions that a crash has ended, oldest first, given the oldest one that the server lists as running.
    pub fn crashed(&self, oldest_running: Xid) -> Vec<Xid> {
        let mut crashed: Vec<&OpenXact<T>> =
            self.iter().map(|(_, xact)| xact).filter(|xact| xact.xid.precedes(oldest_running)).collect();
        crashed.sort_by_key(|xact| (xact.first_lsn, xact.xid.0));
        crashed.into_iter().map(|xact| xact.xid).collect()
    }
}

impl<T> Index<XactIndex> for XactTracker<T> {
    type Output = OpenXact<T>;

    #[inline(always)]
    fn index(&self, index: XactIndex) -> &OpenXact<T> {
        &self.xacts[index.0 as usize]
    }
}

impl<T> IndexMut<XactIndex> for XactTracker<T> {
    #[inline(always)]
    fn index_mut(&mut self, index: XactIndex) -> &mut OpenXact<T> {
        &mut self.xacts[index.0 as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subtransaction_that_is_assigned_late_gives_its_parent_its_first_record() {
        let mut xacts = XactTracker::<u8>::default();
        let child = xacts.open(Xid(11), Lsn(100));
        xacts[child].state = 7;
        let top = xacts.open(Xid(10), Lsn(200));

        let (index, separate) = xacts.assign(top, Xid(11)).unwrap();
        assert_eq!((index, separate.state), (child, 7));
        assert_eq!((xacts[top].first_lsn, xacts[top].earliest_lsn), (Lsn(200), Lsn(100)));
        assert_eq!(xacts.find(Xid(11)), Some(top));
        assert_eq!(xacts.iter().count(), 1);
    }

    #[test]
    fn a_subtransaction_ends_alone_and_a_transaction_takes_the_others_with_it() {
        for count in [2, 200] {
            let mut xacts = XactTracker::<()>::default();
            let top = xacts.open(Xid(10), Lsn(100));
            (11..11 + count).for_each(|subxact| assert!(xacts.assign(top, Xid(subxact)).is_none()));

            assert!(xacts.remove(Xid(11)).is_none());
            assert_eq!((xacts.find(Xid(11)), xacts.find(Xid(12))), (None, Some(top)));
            assert_eq!(xacts.remove(Xid(10)).unwrap().0, top);
            assert!(xacts.is_empty() && xacts.find(Xid(12)).is_none());
        }
    }

    #[test]
    fn a_crash_ends_the_older_transactions_also_across_a_wraparound() {
        let mut xacts = XactTracker::<()>::default();
        for (xid, lsn) in [(3, 100), (u32::MAX, 200), (5, 300)] {
            xacts.open(Xid(xid), Lsn(lsn));
        }
        assert_eq!(xacts.crashed(Xid(5)), [Xid(3), Xid(u32::MAX)]);
    }
}
