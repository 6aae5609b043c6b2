//! Finds where to start reading, so that the transactions open at a catalog's position are whole.
//!
//! Nothing in the WAL marks a transaction's first record. But checkpoints and lists of running
//! transactions give the next xid to be assigned, and no later xid has written before them. So the
//! segments are searched backwards for such a mark that precedes the oldest open transaction.

use std::ops::ControlFlow;

use unwal_catalog::Position;
use unwal_core::{Lsn, Xid};
use unwal_decode::{DecodeError, EarlierWal};
use unwal_source::{Pause, Wal};
use unwal_wal::records::{RunningXacts, XlogRecord};
use unwal_wal::{MalformedRecord, Record, Rmgr};

use crate::Error;

/// Transactions from `next_xid` on have written nothing before `lsn`.
#[derive(Debug, Clone, Copy)]
struct Mark {
    lsn: Lsn,
    next_xid: Xid,
}

/// The position to read from, and what that promises.
pub(crate) fn find_start(wal: &Wal, position: &Position) -> (Lsn, EarlierWal) {
    let format = wal.format();
    let previous = |segment: Lsn| format.segment_start(Lsn(segment.0.saturating_sub(1)));
    let (mut segment, mut end) = (format.segment_start(position.restart_lsn), position.restart_lsn);
    let (mut marks, mut best) = (Vec::new(), None);
    if let Some(&oldest_open) = position.open_xids.first() {
        // A segment that is absent, recycled or damaged is where the usable WAL begins.
        while segment < end {
            if collect_marks(wal, segment, end, &mut marks).is_err() {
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
    let earlier =
        EarlierWal { whole_from: best.map(|mark| mark.next_xid), lacking: wal.segment_name(segment) };
    (best.map_or(position.restart_lsn, |mark| mark.lsn), earlier)
}

/// Adds the marks among the records that start from `start` up to `end`.
fn collect_marks(wal: &Wal, start: Lsn, end: Lsn, marks: &mut Vec<Mark>) -> Result<Pause, Error> {
    wal.browse(start).read(|record| {
        if record.lsn() >= end {
            return Ok(ControlFlow::Break(()));
        }
        marks.extend(mark(record).map_err(DecodeError::from)?);
        Ok(ControlFlow::Continue(()))
    })
}

fn mark(record: &Record<'_>) -> Result<Option<Mark>, MalformedRecord> {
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
