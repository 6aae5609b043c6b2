//! Cuts events into batches, and knows how much of each batch may be confirmed.
//!
//! A batch ends between two transactions wherever it can. Otherwise it holds nothing but a part of one transaction,
//! and confirms nothing.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use unwal_core::ByteSize;
use unwal_types::OwnedContext;

use super::event::{Event, EventKind, EventPosition};
use super::packed::{PackedEvents, SizedEvent, Unpacker};

/// When a [`Batch`] ends: at whichever limit it reaches first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub struct BatchLimits {
    events: usize,
    bytes: ByteSize,
    wait: Duration,
}

impl Default for BatchLimits {
    fn default() -> BatchLimits {
        BatchLimits { events: 10_000, bytes: ByteSize(8 << 20), wait: Duration::from_millis(100) }
    }
}

impl BatchLimits {
    /// The most events in a batch; 10,000 by default. Zero counts as one.
    pub fn events(self, count: usize) -> BatchLimits {
        BatchLimits { events: count.max(1), ..self }
    }

    /// About the most memory that a batch takes; 8 MB by default. A larger event is a batch by itself.
    pub fn bytes(self, bytes: ByteSize) -> BatchLimits {
        BatchLimits { bytes, ..self }
    }

    /// How long a batch waits for more events once it has its first; 100 ms by default.
    pub fn wait(self, wait: Duration) -> BatchLimits {
        BatchLimits { wait, ..self }
    }
}

/// Events that follow each other, to be handled and then confirmed together.
///
/// A batch ends between two transactions, unless it [is partial](Batch::is_partial). It may hold nothing but
/// [`EventKind::Progress`], and should be confirmed even then.
#[derive(Debug, Clone)]
pub struct Batch {
    /// The events. Taking them out changes nothing about what the batch confirms.
    pub events: Vec<Event>,
    /// The position that confirming moves the slot to.
    pub(super) confirmable: Option<EventPosition>,
    last_commit: Option<EventPosition>,
    is_partial: bool,
}

impl Batch {
    /// Whether the batch ends within a transaction or a snapshot, which goes on in the next batch.
    ///
    /// That happens only to a transaction that does not fit the limits by itself. After a restart it comes again from
    /// its beginning, unless a batch with its commit has been confirmed.
    pub fn is_partial(&self) -> bool {
        self.is_partial
    }

    /// The position of the batch's last commit, which is the one to store for
    /// [`Decoding::resume_after`](crate::Decoding::resume_after).
    pub fn last_commit(&self) -> Option<EventPosition> {
        self.last_commit
    }
}

/// A batch of events that were made for a test.
impl From<Vec<Event>> for Batch {
    fn from(events: Vec<Event>) -> Batch {
        let last_commit = events.iter().rfind(|event| matches!(event.kind, EventKind::Commit(_)));
        Batch {
            confirmable: events.iter().rev().find_map(Event::boundary),
            last_commit: last_commit.map(|event| event.position),
            is_partial: events.last().is_some_and(|event| event.boundary().is_none()),
            events,
        }
    }
}

/// The events that have been received and not handed out.
///
/// A batch is gathered here rather than in the call that waits for it, so cancelling that call loses nothing.
#[derive(Debug, Default)]
pub(super) struct EventBuffer {
    events: VecDeque<SizedEvent>,
    bytes: u64,
    /// The events after those. A consumer that takes one at a time gets them straight from here.
    packed: Unpacker,
    /// When the next batch was first found to have an event.
    batch_start: Option<Instant>,
}

impl EventBuffer {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.events.is_empty() && self.packed.is_empty()
    }

    pub(super) fn add(&mut self, events: PackedEvents, context: OwnedContext) {
        self.unpack();
        self.packed.load(events, context);
    }

    fn unpack(&mut self) {
        for event in &mut self.packed {
            self.bytes += event.1 as u64;
            self.events.push_back(event);
        }
    }

    #[inline(always)]
    pub(super) fn pop(&mut self) -> Option<Event> {
        self.batch_start = None;
        let Some((event, size)) = self.events.pop_front() else { return Some(self.packed.next()?.0) };
        self.bytes -= size as u64;
        Some(event)
    }

    pub(super) fn fills(&mut self, limits: BatchLimits) -> bool {
        self.unpack();
        !self.is_empty() && (self.events.len() >= limits.events || self.bytes >= limits.bytes.0)
    }

    /// How much longer the next batch may wait for events. Returns `None` until it has one.
    pub(super) fn time_left(&mut self, limits: BatchLimits, now: Instant) -> Option<Duration> {
        if self.is_empty() {
            return None;
        }
        Some(limits.wait.saturating_sub(now - *self.batch_start.get_or_insert(now)))
    }

    /// Takes what fits `limits`, up to the last end of a transaction if there is one. Returns `None` if nothing is there.
    pub(super) fn take_batch(&mut self, limits: BatchLimits) -> Option<Batch> {
        self.unpack();
        let mut bytes = 0;
        let mut fitting = 0;
        let mut whole = None;
        for (event, size) in self.events.iter().take(limits.events) {
            bytes += *size as u64;
            if bytes > limits.bytes.0 && fitting > 0 {
                break;
            }
            fitting += 1;
            if event.boundary().is_some() {
                whole = Some(fitting);
            }
        }
        let count = whole.unwrap_or(fitting);
        let mut events = Vec::with_capacity(count);
        events.extend(std::iter::from_fn(|| self.pop()).take(count));
        (count > 0).then(|| events.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::EventBuilder;

    #[test]
    fn a_batchs_time_runs_from_its_first_event_however_often_it_is_asked_for() {
        let limits = BatchLimits::default().wait(Duration::from_secs(10));
        let start = Instant::now();
        let mut buffer = EventBuffer::default();
        let left = |buffer: &mut EventBuffer, now: u64| {
            buffer.time_left(limits, start + Duration::from_secs(now)).map(|left| left.as_secs())
        };
        assert_eq!(left(&mut buffer, 0), None);

        let events = EventBuilder::new().progress().begin().message("a", b"b").build().unwrap();
        buffer.events.extend(events.into_iter().map(|event| (event, 0)));
        assert_eq!([50, 54, 61].map(|now| left(&mut buffer, now)), [Some(10), Some(6), Some(0)]);

        // The open transaction is left for the next batch, which has its own time.
        assert_eq!(buffer.take_batch(limits).unwrap().events.len(), 1);
        assert_eq!(left(&mut buffer, 70), Some(10));
    }
}
