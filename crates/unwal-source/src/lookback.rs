//! Finds where to start reading, so that the transactions open at a catalog's position are whole.
//!
//! Nothing in the WAL marks a transaction's first record. But checkpoints and lists of running
//! transactions give the next xid to be assigned, and no later xid has written before them. So the
//! segments are searched backwards for such a mark that precedes the oldest open transaction.

use std::error::Error;
use std::ops::ControlFlow;

use unwal_core::{Lsn, Xid};
use unwal_wal::records::{RunningXacts, XlogRecord};
use unwal_wal::{MalformedRecord, Record, Rmgr, SegmentName};

use crate::{Pause, Wal};

/// Transactions from `next_xid` on have written nothing before `lsn`.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Mark {
    /// The position.
    pub lsn: Lsn,
    /// The first transaction that is sure to lie wholly after it.
    pub next_xid: Xid,
}

/// Where reading has to start, and what that promises.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Lookback {
    /// The position to read from.
    pub lsn: Lsn,
    /// Every record of this transaction and of later ones lies from there on.
    pub whole_from: Option<Xid>,
    /// The segment before the first that was searched.
    pub lacking: SegmentName,
}

impl Wal {
    /// Goes back from `restart_lsn` to before `oldest_open` began, or as far as there is WAL.
    pub fn look_back(&self, restart_lsn: Lsn, oldest_open: Option<Xid>) -> Lookback {
        let format = self.format();
        let previous = |segment: Lsn| format.segment_start(Lsn(segment.0.saturating_sub(1)));
        let (mut segment, mut end) = (format.segment_start(restart_lsn), restart_lsn);
        let (mut marks, mut best) = (Vec::new(), None);
        if let Some(oldest_open) = oldest_open {
            // A segment that is absent, recycled or damaged is where the usable WAL begins.
            while segment < end {
                if collect_marks(self, segment, end, &mut marks).is_err() {
                    break;
                }
                let usable = || marks.iter().copied().filter(|mark| mark.lsn >= segment);
                let sufficient =
                    usable().filter(|mark| !oldest_open.precedes(mark.next_xid)).max_by_key(|mark| mark.lsn);
                best = sufficient.or_else(|| usable().min_by_key(|mark| mark.lsn));
                (segment, end) = (previous(segment), segment);
                if sufficient.is_some() {
                    break;
                }
            }
        }
        Lookback {
            lsn: best.map_or(restart_lsn, |mark| mark.lsn),
            whole_from: best.map(|mark| mark.next_xid),
            lacking: self.segment_name(segment),
        }
    }
}

/// Adds the marks among the records that start from `start` up to `end`.
fn collect_marks(wal: &Wal, start: Lsn, end: Lsn, marks: &mut Vec<Mark>) -> Result<Pause, Box<dyn Error>> {
    wal.browse(start).read(|record| {
        if record.lsn() >= end {
            return Ok(ControlFlow::Break(()));
        }
        marks.extend(mark(record)?);
        Ok(ControlFlow::Continue(()))
    })
}

pub(crate) fn mark(record: &Record<'_>) -> Result<Option<Mark>, MalformedRecord> {
    Ok(match record.rmgr() {
        Rmgr::STANDBY => RunningXacts::parse(&record.body()?)?
            .map(|running| Mark { lsn: record.lsn(), next_xid: running.next_xid }),
        Rmgr::XLOG => match XlogRecord::parse(&record.body()?)? {
            XlogRecord::OnlineCheckpoint(checkpoint) | XlogRecord::ShutdownCheckpoint(checkpoint) => {
                Some(Mark { lsn: checkpoint.redo, next_xid: checkpoint.next_xid })
            }
            _ => None,
        },
        _ => None,
    })
}
