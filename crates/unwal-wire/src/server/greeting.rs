//! Takes a connection from its first byte to AuthenticationOk, under one deadline.
//!
//! Exactly the bytes of each packet are read and none ahead, so nothing that was sent in the clear
//! can be taken for part of an encrypted session.

use std::io::{self, ErrorKind, Read};
use std::net::SocketAddr;

use nix::poll::PollFlags;

use super::link::{Deadline, Link};
use super::outbox::Outbox;
use super::roster::{Roster, Seat, Ticket};
use super::startup::{Opening, Startup, unsupported};
use super::{Access, Client, DoorError, Failure};

/// An [`Access`] that is consistent, with its files read.
#[derive(Debug)]
pub(super) struct Rules {
    access: Access,
}

impl Rules {
    pub(super) fn load(access: &Access) -> Result<Rules, DoorError> {
        if !access.listen.is_empty()
            || access.credentials.is_some()
            || access.tls.is_some()
            || access.require_tls
        {
            return Err(DoorError::Settings("TCP is not supported"));
        }
        Ok(Rules { access: access.clone() })
    }
}

/// Why a connection did not become a client.
enum Turned {
    /// It is told why.
    Refused(Failure),
    Lost(io::Error),
    /// It came only to cancel a query.
    Done,
}

impl From<Failure> for Turned {
    fn from(failure: Failure) -> Turned {
        Turned::Refused(failure)
    }
}

impl From<io::Error> for Turned {
    fn from(error: io::Error) -> Turned {
        Turned::Lost(error)
    }
}

struct Greeting<'a> {
    rules: &'a Rules,
    roster: &'a Roster,
    link: Link,
    outbox: Outbox,
    deadline: Deadline,
}

/// The client, if the connection gets in. `peer` is `None` on the Unix socket.
pub(super) fn greet(
    rules: &Rules,
    roster: &Roster,
    ticket: Ticket,
    peer: Option<SocketAddr>,
) -> Option<Client> {
    let (link, deadline) =
        (Link::new(ticket.socket.clone()), Deadline::after(rules.access.authentication_timeout));
    let mut greeting = Greeting { rules, roster, link, outbox: Outbox::default(), deadline };
    let peer = peer.map_or("the Unix socket".to_owned(), |peer| peer.to_string());
    match greeting.admit() {
        Ok((seat, startup)) => {
            return Some(Client::new(
                seat,
                greeting.link,
                greeting.outbox,
                startup,
                rules.access.max_message_size,
            ));
        }
        Err(Turned::Refused(failure)) => {
            // The text may hold a stranger's line breaks and escape sequences.
            let text = failure.to_string().replace(char::is_control, "?");
            tracing::warn!("refused a connection from {peer}: {text}");
            let (tag, body) = failure.encode();
            greeting.outbox.push(tag, &[&body]);
            let _ = greeting.flush();
        }
        Err(Turned::Lost(error)) if matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::TimedOut) => {
            tracing::warn!("dropped a connection from {peer}: {error}");
        }
        // psql hangs up to ask for a password, and monitors just knock.
        Err(Turned::Lost(_) | Turned::Done) => {}
    }
    None
}

impl Greeting<'_> {
    fn admit(&mut self) -> Result<(Seat, Startup), Turned> {
        let startup = self.startup()?;
        if let Some(body) = startup.negotiation() {
            self.outbox.push(b'v', &[&body]);
        }
        self.outbox.push(b'R', &[&[0; 4]]);
        let seat =
            self.roster.seat(self.rules.access.max_connections, &random::<32>()?[..startup.key_length()])?;
        self.outbox.push(b'K', &[&seat.key_data]);
        Ok((seat, startup))
    }

    /// Answers requests for encryption, each at most once, until the startup packet comes.
    fn startup(&mut self) -> Result<Startup, Turned> {
        let (mut tls_settled, mut gss_settled) = (false, false);
        loop {
            let mut header = [0; 4];
            self.read(&mut header)?;
            // Whoever sent this speaks another protocol, and would not understand an answer.
            let nonsense = || io::Error::new(ErrorKind::InvalidData, "invalid length of startup packet");
            let mut packet = vec![0; Opening::length(header).ok_or_else(nonsense)?];
            self.read(&mut packet)?;
            match Opening::parse(&packet)? {
                Opening::Startup(startup) => return Ok(startup),
                Opening::Cancel(key_data) => {
                    self.roster.cancel(&key_data);
                    return Err(Turned::Done);
                }
                Opening::Tls if tls_settled => return Err(unsupported(1234, 5679).into()),
                Opening::Gss if gss_settled => return Err(unsupported(1234, 5680).into()),
                _ if self.link.has_unread_bytes() => {
                    return Err(Failure::violation("received unencrypted data after SSL request").into());
                }
                Opening::Tls => tls_settled = true,
                Opening::Gss => gss_settled = true,
            }
            self.outbox.push_byte(b'N');
        }
    }

    fn check_deadline(&self) -> io::Result<()> {
        if self.deadline.has_passed() {
            return Err(io::Error::new(ErrorKind::TimedOut, "it did not authenticate in time"));
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        loop {
            self.outbox.send(&mut self.link)?;
            if self.outbox.len() == 0 && !self.link.holds_unsent() {
                return Ok(());
            }
            self.check_deadline()?;
            self.link.wait(PollFlags::POLLOUT, self.deadline, None)?;
        }
    }

    /// Sends what is due, and fills the buffer.
    fn read(&mut self, mut buffer: &mut [u8]) -> io::Result<()> {
        while !buffer.is_empty() {
            self.check_deadline()?;
            self.flush()?;
            match self.link.read(buffer) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(count) => buffer = &mut buffer[count..],
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.link.wait(PollFlags::POLLIN, self.deadline, None)?;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

fn random<const N: usize>() -> Result<[u8; N], Failure> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)
        .map_err(|error| Failure::fatal("XX000", format_args!("could not generate random bytes: {error}")))?;
    Ok(bytes)
}
