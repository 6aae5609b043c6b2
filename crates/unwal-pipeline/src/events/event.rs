//! Events, which own their data, and their positions.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use unwal_core::{Lsn, Xid};
use unwal_decode::{Operation, OwnedRow, Relation, SchemaChange, SequenceAdvance, Transaction};
use unwal_types::OwnedContext;

/// Where an event stands in its stream. Positions are unique, rise, and are the same in every run.
///
/// A position is written as `0/16B3748:2`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EventPosition {
    /// The start of the commit record of the event's transaction, or else the event's own position in the WAL.
    pub lsn: Lsn,
    /// 0 for progress, 1 for a begin or an event outside transactions, counting on from there, and `u64::MAX` for a commit.
    pub ordinal: u64,
}

impl EventPosition {
    pub(crate) const BEGIN: u64 = 1;
    pub(crate) const COMMIT: u64 = u64::MAX;

    /// The start position of a stream that has all later events, and as few earlier ones as can be.
    pub(crate) fn start_lsn(self) -> Lsn {
        Lsn(self.lsn.0.saturating_add(u64::from(self.ordinal == EventPosition::COMMIT)))
    }
}

/// The position before everything that commits at `lsn` or later.
impl From<Lsn> for EventPosition {
    fn from(lsn: Lsn) -> EventPosition {
        EventPosition { lsn, ordinal: 0 }
    }
}

impl fmt::Display for EventPosition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.lsn, self.ordinal)
    }
}

/// A text is not an [`EventPosition`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not an event's position; write it as 0/16B3748:2")]
pub struct ParsePositionError(String);

impl FromStr for EventPosition {
    type Err = ParsePositionError;

    fn from_str(text: &str) -> Result<EventPosition, ParsePositionError> {
        let malformed = || ParsePositionError(text.to_owned());
        let (lsn, ordinal) = text.split_once(':').ok_or_else(malformed)?;
        let (lsn, ordinal) = lsn.parse().ok().zip(ordinal.parse().ok()).ok_or_else(malformed)?;
        Ok(EventPosition { lsn, ordinal })
    }
}

/// Something that happened, and where it stands in the stream.
#[derive(Clone)]
#[non_exhaustive]
pub struct Event {
    /// What to confirm, or to resume after, once the event has been dealt with.
    pub position: EventPosition,
    /// What happened.
    pub kind: EventKind,
    /// The database's encoding, which names are in, and the output settings.
    #[cfg(feature = "serde")]
    pub(crate) context: OwnedContext,
}

impl Event {
    #[inline]
    #[cfg_attr(not(feature = "serde"), expect(unused_variables, reason = "only serializing prints names"))]
    pub(crate) fn new(position: EventPosition, kind: EventKind, context: &OwnedContext) -> Event {
        Event {
            position,
            kind,
            #[cfg(feature = "serde")]
            context: context.clone(),
        }
    }

    /// If no transaction is open after this event, the position that confirms it.
    ///
    /// For a commit that is the end of its record, which is what a server's client confirms.
    #[inline(always)]
    pub(super) fn boundary(&self) -> Option<EventPosition> {
        match &self.kind {
            EventKind::Commit(transaction) => Some(transaction.end_lsn.into()),
            kind if kind.transaction().is_some() => None,
            _ => Some(self.position),
        }
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event").field("position", &self.position).field("kind", &self.kind).finish()
    }
}

/// What happened. Only committed work appears, in commit order, and no transaction is empty.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum EventKind {
    /// A transaction begins.
    Begin(Arc<Transaction>),
    /// A row was inserted, updated or deleted.
    Row(RowEvent),
    /// Tables were truncated.
    Truncate(TruncateEvent),
    /// A message was sent, within a transaction or between two.
    Message(MessageEvent),
    /// A table or an enum was changed.
    Schema(SchemaEvent),
    /// A sequence advanced, within a transaction or between two.
    Sequence(SequenceEvent),
    /// The transaction ends.
    Commit(Arc<Transaction>),
    /// The WAL up to here holds nothing more. Confirm these to keep the slot of a quiet database moving.
    Progress,
}

impl EventKind {
    /// The transaction that the event belongs to, if any.
    #[inline]
    pub fn transaction(&self) -> Option<&Transaction> {
        match self {
            EventKind::Begin(transaction)
            | EventKind::Row(RowEvent { transaction, .. })
            | EventKind::Truncate(TruncateEvent { transaction, .. })
            | EventKind::Schema(SchemaEvent { transaction, .. })
            | EventKind::Commit(transaction) => Some(transaction),
            EventKind::Message(MessageEvent { transaction, .. })
            | EventKind::Sequence(SequenceEvent { transaction, .. }) => transaction.as_deref(),
            EventKind::Progress => None,
        }
    }
}

/// A change to one row.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct RowEvent {
    /// The transaction that made the change.
    pub transaction: Arc<Transaction>,
    /// The position of the change's WAL record.
    pub lsn: Lsn,
    /// The transaction or subtransaction that wrote the record.
    pub xid: Xid,
    /// The table, as it was at `lsn`.
    pub relation: Arc<Relation>,
    /// What was done.
    pub operation: Operation,
    /// The replica identity's columns before, with NULL in the others. An update has it only if they
    /// changed or are the whole row, and a delete only if the table has an identity. With
    /// [full rows](crate::Decoding::full_rows), both always have every column.
    pub old: Option<OwnedRow>,
    /// The row after an insert or an update.
    pub new: Option<OwnedRow>,
}

impl RowEvent {
    /// Whether a [snapshot](crate::Decoding::snapshot) has read this row from its table. The operation is then an insert.
    pub fn is_read(&self) -> bool {
        self.xid == Xid::INVALID
    }
}

/// A `TRUNCATE` statement.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct TruncateEvent {
    /// The transaction that made the change.
    pub transaction: Arc<Transaction>,
    /// The position of the change's WAL record.
    pub lsn: Lsn,
    /// Every table that was emptied, partitions and those reached by `CASCADE` included.
    pub relations: Vec<Arc<Relation>>,
    /// Whether the statement said `CASCADE`.
    pub cascade: bool,
    /// Whether the statement said `RESTART IDENTITY`.
    pub restart_identity: bool,
}

/// A message from `pg_logical_emit_message`.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct MessageEvent {
    /// The transaction, if the message is transactional.
    pub transaction: Option<Arc<Transaction>>,
    /// The end of the message's record, which the function returns.
    pub lsn: Lsn,
    /// The start of the message's record.
    pub record_lsn: Lsn,
    /// The prefix.
    pub prefix: Vec<u8>,
    /// The content.
    pub content: Vec<u8>,
}

/// DDL, in its place among the rows.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct SchemaEvent {
    /// The transaction that made the change.
    pub transaction: Arc<Transaction>,
    /// What the DDL did.
    pub change: Box<SchemaChange>,
}

/// The advance of a sequence, which comes before any commit that uses its values.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct SequenceEvent {
    /// The transaction that has made or restarted the sequence. Other advances are never rolled back.
    pub transaction: Option<Arc<Transaction>>,
    /// The sequence's new state.
    pub advance: SequenceAdvance,
}
