//! The encoder that turns the stream into numbered events that own their data, and sends them in batches.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use unwal_core::Lsn;
use unwal_decode::{
    Decoded, Entry, Message, PluginError, RowGroup, SequenceAdvance, Transaction, Truncate, size_if_new,
};
use unwal_output::{Capabilities, Encoder, Output, each_entry};
use unwal_types::{Context, OwnedContext};

use super::event::{
    Event, EventKind, EventPosition, MessageEvent, SchemaEvent, SequenceEvent, TruncateEvent,
};
use super::packed::PackedEvents;
use super::queue::{QueueItem, Sender};

/// A batch is sent at this size, or whenever the decoder reports progress.
const BATCH_BYTES: usize = 256 << 10;
/// The least time between progress events. Without a pause, a consumer that confirms its progress by writing to the
/// same cluster would never rest.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

const IS_STARTED: &str = "an encoder is started before it is given anything";

#[derive(Debug, Default)]
pub(super) struct Collector {
    pub(super) sender: Sender,
    batch: PackedEvents,
    /// This is set when the stream starts.
    context: Option<OwnedContext>,
    /// The last ordinal within the transaction that is being delivered, or zero until that has had an event.
    ordinal: u64,
    /// Events up to here are not sent, or have been.
    after: EventPosition,
    /// The last position that the decoder has reported, and when such a position was last sent.
    progress_lsn: Lsn,
    progress_sent_at: Option<Instant>,
}

impl Collector {
    pub(super) fn new(sender: Sender, after: EventPosition) -> Collector {
        Collector { sender, after, ..Collector::default() }
    }

    /// The position of the next event of `txn`. The begin is added before the first.
    #[inline(always)]
    fn next_within(&mut self, txn: &Transaction) -> EventPosition {
        if self.ordinal == 0 {
            self.ordinal = EventPosition::BEGIN;
            self.batch.set_transaction(txn);
            if self.is_new(EventPosition { lsn: txn.commit_lsn, ordinal: self.ordinal }) {
                self.batch.push_begin();
            }
        }
        self.ordinal += 1;
        EventPosition { lsn: txn.commit_lsn, ordinal: self.ordinal }
    }

    fn add_within(
        &mut self,
        txn: &Transaction,
        size: usize,
        kind: impl FnOnce(Arc<Transaction>) -> EventKind,
    ) -> Result<(), PluginError> {
        let position = self.next_within(txn);
        self.add(position, size + size_of::<Transaction>(), || kind(Arc::new(txn.clone())));
        self.send_if_full()
    }

    /// Adds an event of `txn`, or one that stands alone at `lsn`.
    fn add_anywhere(
        &mut self,
        txn: Option<&Transaction>,
        lsn: Lsn,
        size: usize,
        kind: impl FnOnce(Option<Arc<Transaction>>) -> EventKind,
    ) -> Result<(), PluginError> {
        match txn {
            Some(txn) => self.add_within(txn, size, |transaction| kind(Some(transaction))),
            None => {
                self.add(EventPosition { lsn, ordinal: 1 }, size, || kind(None));
                self.send_if_full()
            }
        }
    }

    /// Says whether the event at `position` is to be sent, and notes that it is.
    #[inline]
    fn is_new(&mut self, position: EventPosition) -> bool {
        let is_new = position > self.after;
        if is_new {
            self.after = position;
        }
        is_new
    }

    fn add(&mut self, position: EventPosition, size: usize, kind: impl FnOnce() -> EventKind) {
        if self.is_new(position) {
            self.push(position, size, kind());
        }
    }

    fn push(&mut self, position: EventPosition, size: usize, kind: EventKind) {
        self.batch.push(Event::new(position, kind, self.context.as_ref().expect(IS_STARTED)), size);
    }

    #[inline]
    fn add_row(
        &mut self,
        txn: &Transaction,
        rows: &RowGroup<'_>,
        entry: Entry<'_>,
    ) -> Result<(), PluginError> {
        let position = self.next_within(txn);
        if self.is_new(position) {
            self.batch.push_row(position.ordinal, rows, entry, self.context.as_ref().expect(IS_STARTED))?;
        }
        self.send_if_full()
    }

    fn add_advance(
        &mut self,
        txn: Option<&Transaction>,
        advance: &SequenceAdvance,
    ) -> Result<(), PluginError> {
        let kind = |transaction| EventKind::Sequence(SequenceEvent { transaction, advance: advance.clone() });
        if txn.is_none() && advance.lsn < self.after.lsn {
            // A slot has passed this advance without delivering it, so the stream opens with it.
            let position = EventPosition { lsn: advance.lsn, ordinal: 1 };
            self.push(position, 0, kind(None));
            return Ok(());
        }
        self.add_anywhere(txn, advance.lsn, 0, kind)
    }

    /// Sends the batch so far, with a progress event at its end if one `is_due`.
    fn send_progress(&mut self, is_due: bool) -> Result<(), PluginError> {
        if is_due && EventPosition::from(self.progress_lsn) > self.after {
            self.add(self.progress_lsn.into(), 0, || EventKind::Progress);
            self.progress_sent_at = Some(Instant::now());
        }
        // A consumer that has gone has also stopped the run.
        self.send();
        Ok(())
    }

    #[inline]
    fn send_if_full(&mut self) -> Result<(), PluginError> {
        let has_consumer = self.batch.size() < BATCH_BYTES || self.send();
        if has_consumer { Ok(()) } else { Err(io::Error::from(io::ErrorKind::BrokenPipe).into()) }
    }

    /// Says whether the consumer is still there.
    pub(super) fn send(&mut self) -> bool {
        let Some(context) = self.context.as_ref().filter(|_| !self.batch.is_empty()) else { return true };
        self.sender.send(QueueItem::Batch(self.batch.take(), context.clone()))
    }
}

impl Encoder for Collector {
    fn encode(&mut self, out: &mut Output<'_>, item: Decoded<'_>) -> Result<(), PluginError> {
        match item {
            Decoded::Rows(txn, rows) => {
                let rows = RowGroup::from(rows);
                each_entry(out, &rows, |_, entry| self.add_row(txn, &rows, entry))
            }
            Decoded::Truncate(txn, Truncate { lsn, relations, cascade, restart_identity, .. }) => {
                let size =
                    relations.iter().map(|relation| size_of_val(relation) + size_if_new(relation)).sum();
                self.add_within(txn, size, |transaction| {
                    let relations = relations.to_vec();
                    EventKind::Truncate(TruncateEvent {
                        transaction,
                        lsn,
                        relations,
                        cascade,
                        restart_identity,
                    })
                })
            }
            Decoded::Message(txn, Message { lsn, record_lsn, prefix, content, .. }) => {
                self.add_anywhere(txn, record_lsn, prefix.len() + content.len(), |transaction| {
                    let [prefix, content] = [prefix, content].map(<[u8]>::to_vec);
                    EventKind::Message(MessageEvent { transaction, lsn, record_lsn, prefix, content })
                })
            }
            Decoded::SchemaChange(txn, change) => {
                let size = size_of_val(change) + change.relation.as_deref().map_or(0, size_if_new);
                self.add_within(txn, size, |transaction| {
                    EventKind::Schema(SchemaEvent { transaction, change: Box::new(change.clone()) })
                })
            }
            Decoded::Sequence(txn, advance) => self.add_advance(txn, advance),
            Decoded::Commit(txn) => {
                let position = EventPosition { lsn: txn.commit_lsn, ordinal: EventPosition::COMMIT };
                if std::mem::take(&mut self.ordinal) > 0 && self.is_new(position) {
                    self.batch.push_commit();
                }
                self.send_if_full()
            }
            Decoded::Progress(lsn) => {
                self.progress_lsn = lsn;
                let is_due = self.progress_sent_at.is_none_or(|sent| sent.elapsed() >= PROGRESS_INTERVAL);
                self.send_progress(is_due)
            }
            Decoded::End { .. } => self.send_progress(true),
            _ => Ok(()),
        }
    }

    fn start(&mut self, context: &Context<'_>) -> Result<Capabilities, PluginError> {
        self.context = Some(OwnedContext::new(context));
        let mut capabilities = Capabilities::default();
        capabilities.schema_changes = true;
        capabilities.sequences = true;
        Ok(capabilities)
    }
}
