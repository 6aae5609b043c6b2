//! One connection to a server, and the thread that passes its WAL on.
//!
//! The bytes that a session passes on have no gap and lie along one line of timelines. It starts its
//! stream again, on the same connection, at a timeline switch, after each segment from the archive,
//! and to move the slot, which [`ReplicationConnection`](unwal_wire::ReplicationConnection) does only then.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{panic, thread};

use unwal_core::Lsn;
use unwal_wire::{ClientError, ConnInfo, Due, Event, Heartbeat, SlotName, SlotUse, TimelineEnd};

use super::archive::Archive;
use super::link::Link;
use super::queue::{Ending, Item, Queue};
use super::slot::{self, Feedback};
use crate::error::SourceError;
use crate::source::WalSource;
use crate::wal::Lineage;

/// How long the thread listens to the server before it looks at what the reader wants.
const TICK: Duration = Duration::from_millis(50);
/// The least time between two moves of the slot.
const REPORT_INTERVAL: Duration = Duration::from_secs(1);
/// On a slow link the slot moves less often, so that restarts take one part in this many of the time.
const RESTART_SHARE: u32 = 20;
/// A walsender that shuts down waits for its WAL to be taken, and a client that is not reading cannot
/// see that. But it exits if the stream is ended, so a stalled stream is restarted this often.
const STALL_INTERVAL: Duration = Duration::from_secs(5);
/// How long the reader waits for a session to take leave.
const GOODBYE_TIMEOUT: Duration = Duration::from_secs(3);

const UNDEFINED_FILE: &str = "58P01";
const UNDEFINED_OBJECT: &str = "42704";
const NOT_IN_PREREQUISITE_STATE: &str = "55000";

/// How far to read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Until {
    Forever,
    Position(Lsn),
    /// What the server has when the session begins.
    Now,
}

/// What a session is to do.
#[derive(Debug, Clone)]
pub(super) struct Plan {
    pub(super) info: ConnInfo,
    pub(super) source: Arc<WalSource>,
    pub(super) slot: Option<SlotName>,
    pub(super) lineage: Lineage,
    pub(super) until: Until,
}

/// What a reader shares with all its sessions.
#[derive(Debug, Default)]
pub(super) struct Shared {
    pub(super) feedback: Feedback,
    pub(super) server_end: AtomicU64,
}

/// The reader's hold on a session. Dropping it ends the session.
#[derive(Debug)]
pub(super) struct Handle {
    pub(super) queue: Arc<Queue>,
}

impl Handle {
    /// After `delay`, connects and passes on the WAL from `start`.
    pub(super) fn stream(plan: &Plan, shared: &Arc<Shared>, start: Lsn, delay: Duration) -> Handle {
        Handle::spawn(Queue::default(), plan, shared, move |plan, shared, queue| {
            if queue.wait_for_stop(delay) {
                return Ok(Ending::Stopped);
            }
            Session::open(plan, shared, queue)?.run(start)
        })
    }

    /// Connects only to move the slot. Dropping the handle waits for that.
    pub(super) fn report(plan: &Plan, shared: &Arc<Shared>) -> Handle {
        let queue = Queue::default();
        queue.set_engaged(true);
        Handle::spawn(queue, plan, shared, |plan, shared, queue| {
            let reported = Session::open(plan, shared, queue).and_then(Session::report);
            reported.inspect_err(|error| {
                tracing::warn!("the server's slot keeps more WAL than is needed: {error}")
            })
        })
    }

    fn spawn(
        queue: Queue,
        plan: &Plan,
        shared: &Arc<Shared>,
        work: impl FnOnce(&Plan, &Shared, &Queue) -> Result<Ending, SourceError> + Send + 'static,
    ) -> Handle {
        let handle = Handle { queue: Arc::new(queue) };
        let (plan, shared, queue) = (plan.clone(), shared.clone(), handle.queue.clone());
        let finish = |queue: &Queue, outcome| {
            queue.push(Item::Over(outcome));
            queue.set_engaged(false);
        };
        let spawned = thread::Builder::new().name("unwal-receiver".to_owned()).spawn(move || {
            // The reader must not wait for ever on a thread that has died.
            let outcome = panic::catch_unwind(panic::AssertUnwindSafe(|| work(&plan, &shared, &queue)));
            finish(
                &queue,
                outcome.unwrap_or_else(|_| Err(SourceError::Thread(std::io::Error::other("it panicked")))),
            );
        });
        if let Err(error) = spawned {
            finish(&handle.queue, Err(SourceError::Thread(error)));
        }
        handle
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.queue.stop(GOODBYE_TIMEOUT);
    }
}

struct Session<'a> {
    plan: &'a Plan,
    shared: &'a Shared,
    queue: &'a Queue,
    link: Link,
    /// The plan's slot, unless the server cannot give it.
    slot: Option<&'a SlotName>,
    archive: Archive<'a>,
    /// The next byte to pass on, and the first one that is not wanted.
    position: Lsn,
    end: Lsn,
    /// When the slot may next be moved.
    next_report: Instant,
}

impl<'a> Session<'a> {
    fn open(plan: &'a Plan, shared: &'a Shared, queue: &'a Queue) -> Result<Session<'a>, SourceError> {
        let mut link = Link::open(&plan.info, Some(plan.lineage), plan.source.timeline)?;
        queue.set_engaged(true);
        if let Some(name) = &plan.slot {
            slot::warn_if_idle(&mut link.connection, name).map_err(|cause| SourceError::slot(name, cause))?;
        }
        let end = match plan.until {
            Until::Forever => Lsn::MAX,
            Until::Position(lsn) => lsn,
            Until::Now => link.flushed,
        };
        let (slot, archive) = (plan.slot.as_ref(), Archive::new(&plan.source));
        Ok(Session {
            plan,
            shared,
            queue,
            link,
            slot,
            archive,
            position: Lsn::ZERO,
            end,
            next_report: Instant::now(),
        })
    }

    fn report(mut self) -> Result<Ending, SourceError> {
        self.position = self.link.flushed;
        if self.start()?.is_none() {
            self.link.connection.stop()?;
        }
        Ok(Ending::Complete)
    }

    fn run(mut self, start: Lsn) -> Result<Ending, SourceError> {
        tracing::debug!("streaming from {} at {start}", self.link.connection.server());
        self.queue.push(Item::Timeline(self.link.timeline.clone()));
        self.position = start;
        if self.plan.until == Until::Forever && self.link.flushed < start {
            let (server, flushed) = (self.link.connection.server(), self.link.flushed);
            tracing::warn!("the WAL of {server} ends at {flushed}; waiting for it to reach {start}");
        }
        // The end of what the reader has, from this session or an earlier one.
        let mut reached = self.plan.lineage.lsn.max(start);
        loop {
            self.shared.server_end.store(self.link.flushed.0, Relaxed);
            if self.link.is_finished {
                self.end = self.end.min(self.link.flushed);
            }
            if self.queue.is_stopped() {
                return Ok(Ending::Stopped);
            }
            if self.position >= self.end {
                return Ok(Ending::Complete);
            }
            if self.plan.until != Until::Forever && self.link.flushed < self.end {
                let server = self.link.connection.server().to_owned();
                return Err(SourceError::Behind { server, flushed: self.link.flushed, wanted: self.end });
            }
            match self.stream() {
                Err(SourceError::Connection(cause)) if cause.sqlstate() == Some(UNDEFINED_FILE) => {
                    self.fall_back()?
                }
                result => result?,
            }
            reached = reached.max(self.position);
            let before = self.link.timeline.clone();
            self.link.refresh()?;
            if self.link.timeline != before {
                if !self.link.continues(before.id_at(reached), reached) {
                    return Ok(Ending::Abandoned);
                }
                tracing::info!("following the server to timeline {}", self.link.timeline.id());
                self.queue.push(Item::Timeline(self.link.timeline.clone()));
            }
        }
    }

    /// Streams until there is a reason to start again, and leaves the connection ready for commands.
    fn stream(&mut self) -> Result<(), SourceError> {
        // A server refuses to start beyond what it has flushed. The reader passes over the surplus.
        self.position = self.position.min(self.link.flushed);
        if self.start()?.is_some() {
            // A standby that is being promoted may not name its new timeline yet.
            self.queue.wait_for_stop(TICK);
            return Ok(());
        }
        let mut heartbeat = Heartbeat::new(self.link.sender_timeout, Instant::now());
        let mut last_read = Instant::now();
        loop {
            if self.queue.wait_for_room(TICK) {
                match self.link.connection.receive(TICK)? {
                    Some(Event::Wal { start, server_end, bytes }) if start == self.position => {
                        self.shared.server_end.fetch_max(server_end.0, Relaxed);
                        self.position = pass_on(self.queue, start, bytes, self.end);
                        heartbeat.heard(false, Instant::now());
                    }
                    Some(Event::Wal { start, .. }) => {
                        let reason = format!("it sent the WAL at {start} where {} was due", self.position);
                        return Err(SourceError::Unsupported {
                            server: self.link.connection.server().to_owned(),
                            reason,
                        });
                    }
                    Some(Event::Keepalive { server_end, wants_reply }) => {
                        self.shared.server_end.fetch_max(server_end.0, Relaxed);
                        heartbeat.heard(wants_reply, Instant::now());
                    }
                    Some(Event::End(_)) => return Ok(()),
                    None => {}
                }
                last_read = Instant::now();
            } else {
                heartbeat.heard(false, Instant::now());
            }
            let now = Instant::now();
            let moves_slot =
                self.slot.is_some() && self.shared.feedback.is_pending() && now >= self.next_report;
            if moves_slot
                || now >= last_read + STALL_INTERVAL
                || self.position >= self.end
                || self.queue.is_stopped()
            {
                self.link.connection.stop()?;
                if moves_slot {
                    self.next_report = now + REPORT_INTERVAL.max(now.elapsed() * RESTART_SHARE);
                }
                return Ok(());
            }
            match heartbeat.poll(now) {
                Some(Due::Status { wants_reply }) => {
                    self.link.connection.send_status(self.position, wants_reply)?
                }
                Some(Due::Dead) => {
                    return Err(
                        ClientError::Timeout { server: self.link.connection.server().to_owned() }.into()
                    );
                }
                None => {}
            }
        }
    }

    /// Starts a stream, with the slot if it can be had.
    fn start(&mut self) -> Result<Option<TimelineEnd>, SourceError> {
        let (timeline, released) = (self.link.timeline_of(self.position), self.shared.feedback.released());
        let flushed = released.map(|lsn| lsn.min(self.link.flushed));
        let connection = &mut self.link.connection;
        if let Some(name) = self.slot {
            let slot = Some(SlotUse { name, flushed });
            let mut started = connection.start(timeline, self.position, slot);
            let is_missing = started.as_ref().is_err_and(|error| error.sqlstate() == Some(UNDEFINED_OBJECT));
            if is_missing {
                tracing::warn!("{} has no slot {name}, so it is made now", connection.server());
                started = connection
                    .create_slot(name)
                    .and_then(|_| connection.start(timeline, self.position, slot));
            }
            match started {
                Ok(None) => {
                    self.shared.feedback.note_report(released);
                    return Ok(None);
                }
                Ok(end) => return Ok(end),
                Err(error)
                    if connection.is_ready()
                        && (is_missing || error.sqlstate() == Some(NOT_IN_PREREQUISITE_STATE)) =>
                {
                    tracing::warn!("going on without the server's slot {name}: {error}");
                    self.slot = None;
                }
                Err(error) => return Err(SourceError::slot(name, error)),
            }
        }
        Ok(connection.start(timeline, self.position, None)?)
    }

    /// Passes on the rest of a segment that the server has removed.
    fn fall_back(&mut self) -> Result<(), SourceError> {
        let (queue, end, position) = (self.queue, self.end, &mut self.position);
        self.archive.read_segment(self.link.format, &self.link.timeline, *position, |bytes| {
            while !queue.wait_for_room(STALL_INTERVAL) {}
            *position = pass_on(queue, *position, bytes, end);
            *position < end && !queue.is_stopped()
        })
    }
}

/// Queues what lies before `end`, and returns the position after it.
fn pass_on(queue: &Queue, start: Lsn, bytes: &[u8], end: Lsn) -> Lsn {
    let length = end.0.saturating_sub(start.0).min(bytes.len() as u64);
    queue.push(Item::Wal { start, bytes: bytes[..length as usize].to_vec() });
    Lsn(start.0 + length)
}
