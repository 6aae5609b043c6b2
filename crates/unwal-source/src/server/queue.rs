//! What passes between a session's thread and the reader: WAL one way, in bounded memory, and the
//! request to stop the other.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use unwal_core::Lsn;
use unwal_wal::Timeline;

use crate::error::SourceError;

/// The queue is full from here on. One more message, of 128 kB from PostgreSQL, may lie beyond.
const BUDGET: usize = 8 << 20;
/// What an item costs beside its bytes, so that many small ones are bounded too.
const OVERHEAD: usize = 128;

#[derive(Debug)]
pub(super) enum Item {
    /// The WAL that follows lies along this timeline.
    Timeline(Timeline),
    Wal {
        start: Lsn,
        bytes: Vec<u8>,
    },
    /// The session's last item.
    Over(Result<Ending, SourceError>),
}

/// How a session ended, short of an error.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    /// All the WAL that was asked for has been passed on.
    Complete,
    /// A promotion has abandoned some of the bytes that were passed on.
    Abandoned,
    /// The reader has gone.
    Stopped,
}

impl Item {
    fn cost(&self) -> usize {
        OVERHEAD + if let Item::Wal { bytes, .. } = self { bytes.len() } else { 0 }
    }
}

#[derive(Debug, Default)]
pub(super) struct Queue {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct State {
    items: VecDeque<Item>,
    cost: usize,
    is_stopped: bool,
    /// Whether the session has business with a server that is worth waiting for.
    is_engaged: bool,
}

impl Queue {
    /// Never waits; the session asks for room first.
    pub(super) fn push(&self, item: Item) {
        self.change(|state| {
            state.cost += item.cost();
            state.items.push_back(item);
        });
    }

    pub(super) fn pop(&self) -> Option<Item> {
        let mut state = self.lock();
        let item = state.items.pop_front()?;
        if state.cost >= BUDGET {
            self.changed.notify_all();
        }
        state.cost -= item.cost();
        Some(item)
    }

    pub(super) fn wait_for_item(&self, timeout: Duration) {
        self.wait(timeout, |state| !state.items.is_empty());
    }

    /// Whether there is room within `timeout`. A stop ends the wait.
    pub(super) fn wait_for_room(&self, timeout: Duration) -> bool {
        self.wait(timeout, |state| state.cost < BUDGET || state.is_stopped)
    }

    /// Whether the reader goes within `timeout`.
    pub(super) fn wait_for_stop(&self, timeout: Duration) -> bool {
        self.wait(timeout, |state| state.is_stopped)
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.lock().is_stopped
    }

    pub(super) fn set_engaged(&self, is_engaged: bool) {
        self.change(|state| state.is_engaged = is_engaged);
    }

    /// Tells the session to end, and gives it `timeout` to take leave of its server.
    pub(super) fn stop(&self, timeout: Duration) {
        self.change(|state| state.is_stopped = true);
        self.wait(timeout, |state| !state.is_engaged);
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.lock());
        self.changed.notify_all();
    }

    fn wait(&self, timeout: Duration, holds: impl Fn(&State) -> bool) -> bool {
        let waited = self.changed.wait_timeout_while(self.lock(), timeout, |state| !holds(state));
        holds(&waited.unwrap_or_else(PoisonError::into_inner).0)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn room_runs_out_whatever_the_size_of_the_pieces_and_comes_back() {
        for size in [0, 40, 128 << 10] {
            let (queue, mut pieces) = (Queue::default(), 0);
            while queue.wait_for_room(Duration::ZERO) {
                queue.push(Item::Wal { start: Lsn::ZERO, bytes: vec![0; size] });
                pieces += 1;
            }
            assert!((pieces - 1) * (size + size_of::<Item>()) <= BUDGET);
            assert!(queue.pop().is_some() && queue.wait_for_room(Duration::ZERO));
        }
    }
}
