//! An accepted socket, with or without TLS. Only [`Transport::wait`] ever blocks.

use std::io::ErrorKind::{Interrupted, WouldBlock};
use std::io::{self, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::Uid;
use rustls::ServerConnection;
use socket2::Socket;
use unwal_wire::tls::read_without_sending;

use super::Waker;

/// The end of a wait. A deadline that is too far away for the clock never passes.
#[derive(Clone, Copy)]
pub(super) struct Deadline(Option<Instant>);

impl Deadline {
    pub(super) fn after(timeout: Duration) -> Deadline {
        Deadline(Instant::now().checked_add(timeout))
    }

    fn left(self) -> Duration {
        self.0.map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()))
    }

    pub(super) fn has_passed(self) -> bool {
        self.left().is_zero()
    }
}

pub(super) struct Transport {
    /// The socket must be non-blocking.
    pub(super) socket: Arc<Socket>,
    pub(super) tls: Option<Box<ServerConnection>>,
}

impl Transport {
    /// Sends as many bytes as possible without blocking, and returns their number.
    pub(super) fn send(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut sent = 0;
        loop {
            let rest = &bytes[sent..];
            let written = match &mut self.tls {
                Some(tls) if tls.wants_write() => tls.write_tls(&mut &*self.socket).map(|_| 0),
                _ if rest.is_empty() => return Ok(sent),
                Some(tls) if tls.is_handshaking() => return Ok(sent),
                Some(tls) => tls.writer().write(rest),
                None => (&*self.socket).write(rest),
            };
            match written {
                Ok(0) if !self.has_unsent_bytes() => return Ok(sent),
                Ok(count) => sent += count,
                Err(error) if error.kind() == WouldBlock => return Ok(sent),
                Err(error) if error.kind() == Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Whether TLS has accepted bytes that have yet to reach the socket.
    #[inline]
    pub(super) fn has_unsent_bytes(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.wants_write())
    }

    /// Whether TLS holds bytes that have left the socket and have not been read.
    pub(super) fn has_decrypted_bytes(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| !tls.wants_read() && !tls.is_handshaking())
    }

    /// The system user at the other end of a Unix socket.
    pub(super) fn peer_user(&self) -> nix::Result<Uid> {
        #[cfg(any(target_os = "linux", target_os = "android"))]
        {
            use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
            getsockopt(&*self.socket, PeerCredentials).map(|peer| Uid::from_raw(peer.uid()))
        }
        #[cfg(not(any(target_os = "linux", target_os = "android")))]
        nix::unistd::getpeereid(&*self.socket).map(|(user, _)| user)
    }

    /// Whether bytes have arrived that nobody has read.
    pub(super) fn has_unread_bytes(&self) -> bool {
        matches!(self.socket.peek(&mut [MaybeUninit::uninit()]), Ok(1..))
    }

    /// Waits for the socket, the deadline or the waker, and returns `true` if the waker ended the wait.
    pub(super) fn wait(&self, events: PollFlags, until: Deadline, waker: Option<&Waker>) -> io::Result<bool> {
        let events = if self.has_unsent_bytes() { events | PollFlags::POLLOUT } else { events };
        let socket = self.socket.as_fd();
        let mut watched =
            [PollFd::new(socket, events), PollFd::new(waker.map_or(socket, Waker::fd), PollFlags::POLLIN)];
        let timeout = PollTimeout::try_from(until.left().as_micros().div_ceil(1000));
        match poll(&mut watched[..1 + usize::from(waker.is_some())], timeout.unwrap_or(PollTimeout::MAX)) {
            Ok(_) | Err(Errno::EINTR) => Ok(watched[1].any() == Some(true)),
            Err(errno) => Err(errno.into()),
        }
    }
}

impl Read for Transport {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else { return (&*self.socket).read(buffer) };
        read_without_sending(tls, &mut &*self.socket, buffer)
    }
}

impl Drop for Transport {
    fn drop(&mut self) {
        if let Some(tls) = &mut self.tls {
            tls.send_close_notify();
            let _ = self.send(&[]);
        }
    }
}
