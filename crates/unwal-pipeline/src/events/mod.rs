//! The stream as a sequence of events to pull.
//!
//! A thread decodes ahead of the consumer, by under a megabyte of events or a few large rows, and then waits.

mod batch;
mod collector;
mod event;
mod packed;
mod queue;
#[cfg(feature = "serde")]
mod serialize;
#[cfg(feature = "tokio")]
mod stream;

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::task::Poll;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use unwal_core::Lsn;
use unwal_source::WalSource;

use self::batch::EventBuffer;
pub use self::batch::{Batch, BatchLimits};
use self::collector::Collector;
pub use self::event::{
    Event, EventKind, EventPosition, MessageEvent, ParsePositionError, RowEvent, SchemaEvent, SequenceEvent,
    TruncateEvent,
};
use self::queue::{QueueItem, Sender, WakerCell, queue};
#[cfg(feature = "tokio")]
pub use self::stream::EventStream;
use crate::control::Control;
use crate::decoding::{ConfirmMode, Decoding, Report};
use crate::slot::SlotError;
use crate::{Error, Result, SharedRead};

/// The events of a [`Decoding`], as an iterator. An error is the last item. Dropping the iterator ends the run.
#[derive(Debug)]
pub struct Events {
    // The receiver is dropped first, so that a thread which waits for room ends before it is joined.
    receiver: Receiver<QueueItem>,
    #[cfg_attr(not(feature = "tokio"), expect(dead_code, reason = "only a task needs waking"))]
    waker: WakerCell,
    buffer: EventBuffer,
    control: Control,
    /// The positions of the last commit that was handed out and of the end of its record. A call that confirms the
    /// commit confirms that end, as a server's client does.
    last_commit: Option<(EventPosition, EventPosition)>,
    /// Everything before this position has been handed out.
    delivered: Lsn,
    /// Whether the queue's last item has been received.
    has_ended: bool,
    /// That item, until every event before it has been handed out.
    outcome: Option<Result<Report>>,
    report: Option<Report>,
    _thread: Arc<DecodingThread>,
}

/// Whether the next batch can be taken.
enum BatchState {
    Due,
    /// The batch has room, and may wait this long. Without an event it has no limit.
    Waits(Option<Duration>),
}

/// A move of the slot that can be made on any thread.
struct Confirmation {
    control: Control,
    position: EventPosition,
    delivered: Lsn,
}

impl Confirmation {
    fn save(self) -> Result<(), SlotError> {
        self.control.confirm_delivered(self.position, self.delivered)
    }
}

/// Joins the thread when dropped, so that its connection and spill file are gone with the last of its consumers.
#[derive(Debug)]
struct DecodingThread(Option<JoinHandle<()>>);

impl Drop for DecodingThread {
    fn drop(&mut self) {
        // A panic there has been printed, and has ended the events with an error.
        let _ = self.0.take().map(JoinHandle::join);
    }
}

impl Events {
    /// The events of each of `decodings`, which share one read of the WAL as in a [`SharedRead`].
    ///
    /// Whichever is pulled least holds up the others, so give each a thread or task of its own.
    pub fn shared(source: &WalSource, decodings: impl IntoIterator<Item = Decoding>) -> Result<Vec<Events>> {
        let mut collectors = Vec::new();
        let mut members = Vec::new();
        let mut receivers = Vec::new();
        for decoding in decodings {
            // Asking for an event says nothing about the earlier ones, which may be waiting in a batch.
            if decoding.confirm_mode == ConfirmMode::OnDelivery {
                return Err(SlotError::EventsNeedConfirming.into());
            }
            let (sender, receiver, waker) = queue();
            receivers.push((receiver, waker, decoding.control()));
            collectors.push(Collector::new(sender, decoding.confirmed.unwrap_or_default()));
            members.push(decoding);
        }
        let source = source.clone();
        let run = move || decode(&source, members, collectors);
        let thread = thread::Builder::new().name("unwal-decode".to_owned()).spawn(run);
        let thread = Arc::new(DecodingThread(Some(thread.map_err(Error::Thread)?)));
        let events = |(receiver, waker, control)| Events {
            receiver,
            waker,
            buffer: EventBuffer::default(),
            control,
            last_commit: None,
            delivered: Lsn::ZERO,
            outcome: None,
            report: None,
            has_ended: false,
            _thread: thread.clone(),
        };
        Ok(receivers.into_iter().map(events).collect())
    }

    /// The next item, or `Pending` if none comes within `timeout`.
    pub fn next_within(&mut self, timeout: Duration) -> Poll<Option<Result<Event>>> {
        if self.buffer.is_empty() && !self.has_ended && !self.receive(timeout) {
            return Poll::Pending;
        }
        Poll::Ready(self.take_event())
    }

    /// Waits for an event, and returns it with those that follow within `limits`. Returns `None` at the end.
    ///
    /// An error comes after all the events before it.
    ///
    /// ```
    /// use unwal::{BatchLimits, Slot, WalSource};
    ///
    /// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../testdata/demo"))?;
    /// # let folder = tempfile::tempdir()?;
    /// # Slot::create(&folder, &unwal::Catalog::load("app.catalog")?, Default::default())?;
    /// let mut events = Slot::open(&folder)?.stream()?.events(&WalSource::files(["wal"]))?;
    /// while let Some(batch) = events.next_batch(BatchLimits::default().events(500))? {
    ///     println!("{} events", batch.events.len());
    ///     events.confirm_batch(&batch)?;
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn next_batch(&mut self, limits: BatchLimits) -> Result<Option<Batch>> {
        while let BatchState::Waits(time_left) = self.gather(limits) {
            self.receive(time_left.unwrap_or(Duration::MAX));
        }
        self.take_batch(limits)
    }

    /// Moves the slot past every event up to the one at `position`: see [`Control::confirm`].
    pub fn confirm(&self, position: EventPosition) -> Result<(), SlotError> {
        self.confirmation(position).save()
    }

    /// Moves the slot past `batch` and all before it, and returns once that is on disk.
    ///
    /// The slot never moves into a transaction or a snapshot, so for a [partial](Batch::is_partial) batch this does nothing.
    pub fn confirm_batch(&self, batch: &Batch) -> Result<(), SlotError> {
        batch.confirmable.map_or(Ok(()), |position| self.confirm(position))
    }

    /// A handle for other threads.
    pub fn control(&self) -> Control {
        self.control.clone()
    }

    /// What the run did, once the events have ended without an error.
    pub fn report(&self) -> Option<&Report> {
        self.report.as_ref()
    }

    /// Takes one item from the queue, and says whether one came within `timeout`.
    fn receive(&mut self, timeout: Duration) -> bool {
        let outcome = match self.receiver.recv_timeout(timeout) {
            Ok(QueueItem::Batch(events, context)) => {
                self.buffer.add(events, context);
                return true;
            }
            Ok(QueueItem::End(outcome)) => outcome,
            Err(RecvTimeoutError::Timeout) => return false,
            Err(RecvTimeoutError::Disconnected) => Err(Error::Thread(io::Error::other("it has panicked"))),
        };
        self.has_ended = true;
        self.outcome = Some(outcome);
        true
    }

    /// Takes from the queue what is there and the next batch has room for.
    fn gather(&mut self, limits: BatchLimits) -> BatchState {
        while !self.has_ended && !self.buffer.fills(limits) {
            if !self.receive(Duration::ZERO) {
                return match self.buffer.time_left(limits, Instant::now()) {
                    Some(Duration::ZERO) => BatchState::Due,
                    time_left => BatchState::Waits(time_left),
                };
            }
        }
        BatchState::Due
    }

    /// Hands out the next item. The buffer must have an event, unless the run has ended.
    #[inline(always)]
    fn take_event(&mut self) -> Option<Result<Event>> {
        let Some(event) = self.buffer.pop() else { return self.take_outcome().err().map(Err) };
        self.note_delivered(&event);
        Some(Ok(event))
    }

    /// Hands out the next batch. The buffer must have an event, unless the run has ended.
    fn take_batch(&mut self, limits: BatchLimits) -> Result<Option<Batch>> {
        let Some(batch) = self.buffer.take_batch(limits) else { return self.take_outcome().map(|()| None) };
        batch.events.iter().for_each(|event| self.note_delivered(event));
        Ok(Some(batch))
    }

    fn take_outcome(&mut self) -> Result<()> {
        if let Some(outcome) = self.outcome.take() {
            self.report = Some(outcome?);
        }
        Ok(())
    }

    #[inline(always)]
    fn note_delivered(&mut self, event: &Event) {
        let Some(boundary) = event.boundary() else { return };
        self.delivered = self.delivered.max(boundary.lsn);
        if let EventKind::Commit(_) = event.kind {
            self.last_commit = Some((event.position, boundary));
        }
    }

    fn confirmation(&self, position: EventPosition) -> Confirmation {
        let position = match self.last_commit {
            Some((commit, end)) if commit == position => end,
            _ => position,
        };
        Confirmation { control: self.control(), position, delivered: self.delivered }
    }
}

/// Runs on the decoding thread, and sends each consumer its events and then its report or the error.
fn decode(source: &WalSource, decodings: Vec<Decoding>, mut collectors: Vec<Collector>) {
    let senders: Vec<Sender> = collectors.iter().map(|collector| collector.sender.clone()).collect();
    let mut has_ended = vec![false; senders.len()];
    let mut sinks = vec![io::sink(); senders.len()];
    let mut read = SharedRead::new();
    for ((decoding, plugin), sink) in decodings.into_iter().zip(&mut collectors).zip(&mut sinks) {
        read = read.with(decoding, plugin, sink);
    }
    let outcome = read.run_with_callback(source, &mut |index, report| {
        has_ended[index] = true;
        senders[index].send(QueueItem::End(Ok(report)));
    });
    let Err(error) = outcome else { return };
    let errors = match collectors.len() {
        1 => vec![error],
        count => std::iter::repeat_n(Arc::new(error), count).map(Error::Shared).collect(),
    };
    for (index, error) in errors.into_iter().enumerate() {
        if !has_ended[index] {
            collectors[index].send();
            senders[index].send(QueueItem::End(Err(error)));
        }
    }
}

impl Iterator for Events {
    type Item = Result<Event>;

    #[inline]
    fn next(&mut self) -> Option<Result<Event>> {
        while self.buffer.is_empty() && !self.has_ended {
            self.receive(Duration::MAX);
        }
        self.take_event()
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        self.control.stop();
        self.control.close();
    }
}
