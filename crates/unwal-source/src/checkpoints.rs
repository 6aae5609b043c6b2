//! Finds checkpoints near a position, as places to wind a catalog back to.
//!
//! These are searches: WAL that is absent or damaged just ends them, and is reported when it is read.

use std::error::Error;
use std::ops::ControlFlow;

use unwal_core::{Lsn, Xid};
use unwal_wal::Rmgr;

use crate::Wal;
use crate::lookback::{Mark, mark};

impl Wal {
    /// The last checkpoint that begins at `lsn` or before, and before the transaction `open` did.
    ///
    /// If the WAL does not reach back to one, it is the start of the WAL, with what the records up to
    /// `limit` say of the transactions there.
    pub fn checkpoint_before(&self, lsn: Lsn, open: Option<Xid>, limit: Lsn) -> Option<Mark> {
        let (mut segment, mut end) = (self.format().segment_start(lsn), lsn);
        let (mut best, mut first) = (None::<Mark>, None);
        while self.has_segment(segment) {
            let is_readable = self.visit_marks(segment, end, |mark, is_checkpoint| {
                let is_early = mark.lsn <= lsn && open.is_none_or(|xid| !xid.precedes(mark.next_xid));
                if is_checkpoint && is_early && best.is_none_or(|best| best.lsn < mark.lsn) {
                    best = Some(mark);
                }
                ControlFlow::Continue(())
            });
            if !is_readable && first.is_some() {
                break;
            }
            first = Some(segment);
            if best.is_some_and(|best| best.lsn >= segment) {
                return best;
            }
            let Some(before) = segment.0.checked_sub(1) else { break };
            (segment, end) = (self.format().segment_start(Lsn(before)), Lsn(before));
        }
        let (first, mut next_xid) = (first?, None::<Xid>);
        self.visit_marks(first, limit, |mark, is_checkpoint| {
            if mark.lsn < first {
                return ControlFlow::Continue(());
            }
            next_xid = next_xid.filter(|known| known.precedes(mark.next_xid)).or(Some(mark.next_xid));
            if is_checkpoint { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        Some(Mark { lsn: first, next_xid: next_xid? })
    }

    /// The first checkpoint that begins at `lsn` or later, among the records up to `limit`.
    pub fn checkpoint_after(&self, lsn: Lsn, limit: Lsn) -> Option<Mark> {
        let mut found = None;
        self.visit_marks(lsn, limit, |mark, is_checkpoint| {
            found = Some(mark).filter(|mark| is_checkpoint && mark.lsn >= lsn);
            if found.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        found
    }

    /// The first checkpoint after `lsn` if it begins by `latest`, or else the first list of running transactions.
    pub fn mark_after(&self, lsn: Lsn, latest: Lsn, limit: Lsn) -> Option<Mark> {
        let mut found = self.checkpoint_after(lsn, limit).filter(|mark| mark.lsn > lsn && mark.lsn <= latest);
        self.visit_marks(lsn, latest, |mark, _| {
            found = found.or(Some(mark).filter(|mark| mark.lsn > lsn));
            if found.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        found
    }

    /// The start of the run of segments that leads up to `lsn` without a gap.
    pub fn unbroken_from(&self, lsn: Lsn) -> Lsn {
        let mut segment = self.format().segment_start(lsn);
        while let Some(before) = segment.0.checked_sub(1).map(Lsn).filter(|&before| self.has_segment(before))
        {
            segment = self.format().segment_start(before);
        }
        segment
    }

    /// Visits the marks of the records that start from `start` through `last`, telling which are
    /// checkpoints. Returns whether that WAL could be read.
    fn visit_marks(
        &self,
        start: Lsn,
        last: Lsn,
        mut visit: impl FnMut(Mark, bool) -> ControlFlow<()>,
    ) -> bool {
        let outcome = self.browse(start).read(|record| {
            Ok::<_, Box<dyn Error>>(match mark(record)? {
                _ if record.lsn() > last => ControlFlow::Break(()),
                Some(mark) => visit(mark, record.rmgr() == Rmgr::XLOG),
                None => ControlFlow::Continue(()),
            })
        });
        outcome.is_ok()
    }
}
