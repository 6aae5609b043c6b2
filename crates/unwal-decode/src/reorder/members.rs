//! The xids whose changes count at a commit. A change of any other subtransaction was rolled back.

use unwal_core::Xid;
use unwal_wal::records::XidList;

#[derive(Debug, Default)]
pub(super) struct Members {
    top: Xid,
    /// How far after `top` each subtransaction comes, sorted. Unlike xids, these distances do not wrap around.
    distances: Vec<u32>,
    /// The index of the last one that was found. The next is usually the same or the one after it.
    hint: usize,
}

impl Members {
    /// Starts over with `top` and the subtransactions that its commit lists.
    #[inline]
    pub(super) fn reset(&mut self, top: Xid, subxacts: XidList<'_>) {
        self.top = top;
        self.hint = 0;
        self.distances.clear();
        if !subxacts.is_empty() {
            self.distances.extend(subxacts.iter().map(|subxact| subxact.0.wrapping_sub(top.0)));
            self.distances.sort_unstable();
        }
    }

    #[inline(always)]
    pub(super) fn includes(&mut self, xid: Xid) -> bool {
        xid == self.top || self.includes_subxact(xid)
    }

    #[inline(never)]
    fn includes_subxact(&mut self, xid: Xid) -> bool {
        let distance = xid.0.wrapping_sub(self.top.0);
        let near = (self.hint..self.hint + 2).find(|&index| self.distances.get(index) == Some(&distance));
        let found = near.or_else(|| self.distances.binary_search(&distance).ok());
        self.hint = found.unwrap_or(self.hint);
        found.is_some()
    }
}
