//! Why a filter cannot be parsed or applied.

use unwal_core::{Lsn, Xid};
use unwal_wal::SegmentName;

/// A table pattern is malformed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct PatternError(pub(super) String);

/// A time is malformed or ambiguous, or a range ends before it starts. The message names the fix.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct TimeError(pub(super) String);

/// What a filter names is not in the stream, or the filter does not go with that stream.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum FilterError {
    /// A pattern matches no table.
    #[error(
        "the pattern {pattern} matches no table at any time in the range; {}",
        similar.as_ref().map_or("check its spelling".to_owned(), |name| format!("there is {name}"))
    )]
    #[non_exhaustive]
    NoTable { pattern: String, similar: Option<String> },

    /// No chosen table has the column that a condition names.
    #[error("there is no column {name:?}; the columns are {}", known.join(", "))]
    #[non_exhaustive]
    NoColumn { name: String, known: Vec<String> },

    /// A pattern has three parts, and the first is not the catalog's database.
    #[error("the pattern {pattern} names another database than {database}; leave that part out")]
    #[non_exhaustive]
    PatternDatabase { pattern: String, database: String },

    /// No record ends the transaction.
    #[error(
        "transaction {xid} was not found: nothing in the WAL from {from} to {to} ends it; \
         it is still open, wrote nothing, was lost in a crash, or ended in WAL that is not there"
    )]
    #[non_exhaustive]
    NoTransaction { xid: u64, from: Lsn, to: Lsn },

    /// The WAL has the xid in another epoch.
    #[error("transaction {xid} was not found: with its epoch, that xid is {found} in this WAL")]
    #[non_exhaustive]
    OtherEpoch { xid: u64, found: u64 },

    /// The transaction or subtransaction was rolled back.
    #[error("transaction {xid} aborted at {lsn}, so it has no changes to show")]
    #[non_exhaustive]
    Aborted { xid: Xid, lsn: Lsn },

    /// The transaction was prepared and has not committed.
    #[error(
        "transaction {xid} was prepared at {lsn} and has not committed; \
         a plugin in two-phase mode shows it, such as test_decoding"
    )]
    #[non_exhaustive]
    OnlyPrepared { xid: Xid, lsn: Lsn },

    /// No commit or `PREPARE` record starts at the position.
    #[error("no commit starts at {lsn}: {found}")]
    #[non_exhaustive]
    NoCommit { lsn: Lsn, found: String },

    /// The segment that holds the position is missing.
    #[error("the WAL at {lsn} is not there; add segment {segment}")]
    #[non_exhaustive]
    NoSegment { lsn: Lsn, segment: SegmentName },

    /// The transaction belongs to another database than the catalog's.
    #[error(
        "transaction {xid}, which ends at {lsn}, is of the database with OID {oid}; use a catalog of that one"
    )]
    #[non_exhaustive]
    OtherDatabase { xid: Xid, lsn: Lsn, oid: u32 },

    /// The transaction ends outside the positions that were given, or before the slot's position.
    #[error("transaction {xid} ends at {lsn}, outside the stream, which {limit} at {position}")]
    #[non_exhaustive]
    OutsideStream { xid: Xid, lsn: Lsn, limit: &'static str, position: Lsn },

    /// A range with no start ends before the catalog's position.
    #[error("the time range ends at {end}, before the catalog's position {position}; give it a start too")]
    #[non_exhaustive]
    EndsBeforeCatalog { end: Lsn, position: Lsn },

    /// The WAL may lack commits at the start of an undo's time range.
    #[error(
        "the WAL that is there begins at {lsn}, and nothing in it is from before the start of the time range, so an \
         undo could miss commits; add the segments before {segment}{}",
        first_commit.as_ref().map_or(String::new(), |time| format!(", or start at its first commit, {time}"))
    )]
    #[non_exhaustive]
    BeginsAfterRange { lsn: Lsn, segment: SegmentName, first_commit: Option<String> },

    /// The WAL may lack commits at the end of an undo's time range.
    #[error(
        "the WAL that is there ends at {lsn}, and nothing in it is from after the end of the time range, so an undo \
         could miss commits; add the later segments or the primary, or leave the end out to undo all up to there{}",
        last_commit.as_ref().map_or(String::new(), |time| format!(": its last commit is of {time}"))
    )]
    #[non_exhaustive]
    EndsBeforeRange { lsn: Lsn, last_commit: Option<String> },

    /// The WAL has nothing from an undo's time range.
    #[error(
        "the WAL that is there ends at {lsn}, before the start of the time range; add the later segments, or the \
         primary with a connection string in -d"
    )]
    #[non_exhaustive]
    EndsBeforeStart { lsn: Lsn },

    /// An undo's time range ends in the future.
    #[error(
        "the end of the time range has not come yet, so an undo could miss commits; end the range now, or leave the end out"
    )]
    RangeNotOver,

    /// A condition's value cannot be compared with those of its column's type.
    #[error("{0}")]
    #[non_exhaustive]
    Condition(String),

    /// The filter would lose something in this kind of stream.
    #[error("{0}")]
    Refused(&'static str),
}

impl FilterError {
    /// Whether trying again later can help, with nothing else changed.
    pub fn is_transient(&self) -> bool {
        match self {
            // Later WAL may hold what is lacking.
            FilterError::NoTransaction { .. }
            | FilterError::OnlyPrepared { .. }
            | FilterError::EndsBeforeRange { .. }
            | FilterError::EndsBeforeStart { .. }
            | FilterError::RangeNotOver => true,
            FilterError::NoTable { .. }
            | FilterError::NoColumn { .. }
            | FilterError::Condition(_)
            | FilterError::PatternDatabase { .. }
            | FilterError::OtherEpoch { .. }
            | FilterError::Aborted { .. }
            | FilterError::NoCommit { .. }
            | FilterError::NoSegment { .. }
            | FilterError::OtherDatabase { .. }
            | FilterError::OutsideStream { .. }
            | FilterError::EndsBeforeCatalog { .. }
            | FilterError::BeginsAfterRange { .. }
            | FilterError::Refused(..) => false,
        }
    }
}
