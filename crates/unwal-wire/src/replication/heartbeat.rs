//! When a client has to speak to keep a stream alive, and when a silent server counts as gone.

use std::time::{Duration, Instant};

const LONGEST_INTERVAL: Duration = Duration::from_secs(10);
const LEAST_PATIENCE: Duration = Duration::from_secs(5);
const MOST_PATIENCE: Duration = Duration::from_secs(60);

/// What a [`Heartbeat`] asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Due {
    /// Send a status update.
    Status {
        /// Whether to ask the server for a sign of life.
        wants_reply: bool,
    },
    /// Give the connection up: the server has answered no request.
    Dead,
}

/// The timing of one stream. Its caller supplies the time.
#[derive(Debug, Clone)]
pub struct Heartbeat {
    interval: Duration,
    patience: Duration,
    heard: Instant,
    next_status: Instant,
    /// When the first request that is still unanswered was sent.
    asked: Option<Instant>,
}

impl Heartbeat {
    /// For a stream that begins `now`, from a server with this `wal_sender_timeout`, where zero is none.
    pub fn new(sender_timeout: Duration, now: Instant) -> Heartbeat {
        let timeout = if sender_timeout.is_zero() { MOST_PATIENCE } else { sender_timeout };
        let interval = (timeout / 4).min(LONGEST_INTERVAL);
        let patience = timeout.clamp(LEAST_PATIENCE, MOST_PATIENCE);
        Heartbeat { interval, patience, heard: now, next_status: now + interval, asked: None }
    }

    /// How long the server may take to answer.
    pub fn patience(&self) -> Duration {
        self.patience
    }

    /// A message has arrived. A client that is not reading says so too, since it can hear nothing.
    pub fn heard(&mut self, wants_reply: bool, now: Instant) {
        (self.heard, self.asked) = (now, None);
        if wants_reply {
            self.next_status = now;
        }
    }

    /// What has to be done `now`. A status that is returned counts as sent.
    pub fn poll(&mut self, now: Instant) -> Option<Due> {
        if self.asked.is_some_and(|asked| now >= asked + self.patience) {
            return Some(Due::Dead);
        }
        if now < self.next_status {
            return None;
        }
        self.next_status = now + self.interval;
        let wants_reply = now >= self.heard + self.interval;
        if wants_reply {
            self.asked.get_or_insert(now);
        }
        Some(Due::Status { wants_reply })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const PLAIN: Option<Due> = Some(Due::Status { wants_reply: false });
    const PING: Option<Due> = Some(Due::Status { wants_reply: true });

    #[test]
    fn a_request_is_answered_at_once_and_only_once() {
        let now = Instant::now();
        let mut heartbeat = Heartbeat::new(60 * SECOND, now);
        heartbeat.heard(false, now);
        assert_eq!(heartbeat.poll(now), None);
        heartbeat.heard(true, now);
        assert_eq!([heartbeat.poll(now), heartbeat.poll(now)], [PLAIN, None]);
    }

    #[test]
    fn updates_come_well_within_the_servers_timeout() {
        let start = Instant::now();
        let mut heartbeat = Heartbeat::new(4 * SECOND, start);
        for now in (1..100).map(|seconds| start + seconds * SECOND) {
            heartbeat.heard(false, now);
            assert_eq!(heartbeat.poll(now), PLAIN);
        }
    }

    #[test]
    fn a_server_is_dead_only_after_it_was_asked() {
        let start = Instant::now();
        let mut heartbeat = Heartbeat::new(Duration::ZERO, start);
        // As after this process was suspended.
        let late = start + 1000 * SECOND;
        assert_eq!(
            [0, 59, 60].map(|seconds| heartbeat.poll(late + seconds * SECOND)),
            [PING, PING, Some(Due::Dead)]
        );
    }
}
