//! Who is connected: strangers, who have yet to authenticate, and clients, who have.
//!
//! The two are counted apart, so strangers never take a client's place. Nor can they keep a newcomer
//! out: when there are too many, the oldest from the busiest origin is dropped.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr, Shutdown};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use socket2::Socket;
use subtle::ConstantTimeEq;

use super::{Failure, Waker};

const MAX_STRANGERS: usize = 64;

#[derive(Debug, Clone, Default)]
pub(super) struct Roster(Arc<Mutex<Lists>>);

#[derive(Debug, Default)]
struct Lists {
    /// Oldest first, each with its address unless it came by the Unix socket.
    strangers: Vec<(Option<IpAddr>, Arc<Socket>)>,
    clients: HashMap<i32, (Vec<u8>, Waker)>,
    last_process_id: i32,
}

/// A stranger's entry, removed when this is dropped.
pub(super) struct Ticket {
    roster: Roster,
    pub(super) socket: Arc<Socket>,
}

/// A client's entry, removed when this is dropped.
pub(super) struct Seat {
    roster: Roster,
    pub(super) process_id: i32,
    pub(super) waker: Waker,
    /// The body of BackendKeyData.
    pub(super) key_data: Vec<u8>,
}

/// One IPv6 host commonly has a whole /64.
fn origin(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

impl Roster {
    fn lists(&self) -> MutexGuard<'_, Lists> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn arrive(&self, socket: Socket, address: Option<IpAddr>) -> Ticket {
        let socket = Arc::new(socket);
        let strangers = &mut self.lists().strangers;
        strangers.push((address.map(origin), socket.clone()));
        if strangers.len() > MAX_STRANGERS {
            let share = |at: usize| strangers.iter().filter(|other| other.0 == strangers[at].0).count();
            // Of equals `max_by_key` gives the last, which here is the oldest.
            if let Some(at) = (0..strangers.len()).rev().max_by_key(|&at| share(at)) {
                let _ = strangers.remove(at).1.shutdown(Shutdown::Both);
            }
        }
        Ticket { roster: self.clone(), socket }
    }

    pub(super) fn seat(&self, limit: usize, key: &[u8]) -> Result<Seat, Failure> {
        let mut lists = self.lists();
        if lists.clients.len() >= limit {
            return Err(Failure::fatal("53300", "sorry, too many clients already")
                .detail(format_args!("This server takes {limit} at once.")));
        }
        let waker = Waker::new()
            .map_err(|error| Failure::fatal("53000", format_args!("could not start a session: {error}")))?;
        let process_id = loop {
            lists.last_process_id = lists.last_process_id.checked_add(1).unwrap_or(1);
            if !lists.clients.contains_key(&lists.last_process_id) {
                break lists.last_process_id;
            }
        };
        let key_data = [&process_id.to_be_bytes(), key].concat();
        lists.clients.insert(process_id, (key_data.clone(), waker.clone()));
        Ok(Seat { roster: self.clone(), process_id, waker, key_data })
    }

    pub(super) fn cancel(&self, key_data: &[u8]) {
        let Some(&process_id) = key_data.first_chunk() else { return };
        if let Some((expected, waker)) = self.lists().clients.get(&i32::from_be_bytes(process_id))
            && bool::from(expected.ct_eq(key_data))
        {
            waker.cancel();
        }
    }

    /// Drops the strangers, and wakes the clients so that their sessions see that it is time to end.
    pub(super) fn close(&self) {
        let lists = self.lists();
        for (_, socket) in &lists.strangers {
            let _ = socket.shutdown(Shutdown::Both);
        }
        lists.clients.values().for_each(|(_, waker)| waker.wake());
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.roster.lists().strangers.retain(|(_, socket)| !Arc::ptr_eq(socket, &self.socket));
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.roster.lists().clients.remove(&self.process_id);
    }
}
