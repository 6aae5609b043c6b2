//! Finds the transactions that will abort, which a slot that lags behind learns from `pg_xact`.

use std::ops::ControlFlow;

use rustc_hash::FxHashSet;
use unwal_core::{Lsn, Xid};
use unwal_source::Wal;
use unwal_wal::Rmgr;
use unwal_wal::records::{RunningXacts, XactRecord};

use super::forecaster::ForecastError;

/// The (sub)transactions that write from `start` up to `end` and abort, even if only after that.
pub(super) fn find(wal: &Wal, start: Lsn, end: Lsn) -> FxHashSet<Xid> {
    let (mut open, mut aborted) = (FxHashSet::default(), FxHashSet::default());
    // A fault before `end` is met again by the forecast itself. One after it is where knowledge ends.
    let _ = wal.browse(start).read(|record| {
        if record.lsn() < end && record.xid().is_normal() {
            open.insert(record.xid());
        }
        match record.rmgr() {
            Rmgr::TRANSACTION => {
                let parsed = XactRecord::parse(&record.body()?)?;
                if let XactRecord::Commit(ended) | XactRecord::Abort(ended) = parsed {
                    for xid in ended.subxacts.iter().chain([ended.prepared_xid.unwrap_or(record.xid())]) {
                        if open.remove(&xid) && matches!(parsed, XactRecord::Abort(_)) {
                            aborted.insert(xid);
                        }
                    }
                }
            }
            Rmgr::STANDBY => {
                if let Some(running) = RunningXacts::parse(&record.body()?)? {
                    aborted.extend(open.extract_if(|xid| xid.precedes(running.oldest_running_xid)));
                }
            }
            _ => {}
        }
        let is_done = record.end() >= end && open.is_empty();
        Ok::<_, ForecastError>(if is_done { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    });
    aborted
}
