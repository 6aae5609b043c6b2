//! A session whose messages pass unparsed in both directions at once, for a proxy. No call blocks.
//!
//! A server may be unable to read until its own output has been read, so receiving never waits for sending.

use std::io::ErrorKind::{Interrupted, InvalidData, WouldBlock};
use std::io::{self, Read, Write};
use std::os::fd::BorrowedFd;

use bytes::{Buf, BufMut};

use super::{Connection, State};
use crate::tls::read_without_sending;
use crate::transport::Transport;

/// PostgreSQL's limit for any message.
const LONGEST_MESSAGE: usize = 1 << 30;

/// A [`Connection`] that has been handed over to a proxy. Dropping it closes the socket.
#[derive(Debug)]
pub struct Duplex(Connection);

impl Connection {
    /// Every setting that the server has reported.
    pub fn parameters(&self) -> impl Iterator<Item = (&str, &str)> {
        self.parameters.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// Hands the session over. From here on the caller has to follow the protocol itself.
    pub fn into_duplex(mut self) -> io::Result<Duplex> {
        self.state = State::Busy;
        self.outgoing.clear();
        self.transport.socket().set_nonblocking()?;
        Ok(Duplex(self))
    }
}

impl Duplex {
    /// Queues a message whose body is `parts`, joined. The queue has no limit.
    pub fn queue(&mut self, tag: u8, parts: &[&[u8]]) {
        let out = &mut self.0.outgoing;
        out.put_u8(tag);
        out.put_u32(parts.iter().map(|part| part.len() as u32).sum::<u32>() + 4);
        parts.iter().for_each(|part| out.put_slice(part));
    }

    /// How many bytes wait to be sent.
    pub fn queued(&self) -> usize {
        let is_in_tls = matches!(&self.0.transport, Transport::Tls(stream) if stream.io.conn.wants_write());
        self.0.outgoing.len() + usize::from(is_in_tls)
    }

    /// Sends as much of the queue as the socket takes.
    pub fn send(&mut self) -> io::Result<()> {
        while self.queued() > 0 {
            let out = &mut self.0.outgoing;
            let written = match &mut self.0.transport {
                Transport::Plain(socket) => socket.write(out),
                Transport::Tls(stream) if stream.io.conn.wants_write() => {
                    stream.io.conn.write_tls(&mut stream.io.sock).map(|_| 0)
                }
                Transport::Tls(stream) => stream.io.conn.writer().write(out),
            };
            match written {
                Ok(count) => out.advance(count),
                Err(error) if error.kind() == WouldBlock => break,
                Err(error) if error.kind() == Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// The type and body of the next message, or `None` if it has not arrived whole.
    pub fn receive(&mut self) -> io::Result<Option<(u8, &[u8])>> {
        let Connection { framer, transport, .. } = &mut self.0;
        loop {
            match framer.advance(|_| LONGEST_MESSAGE).map_err(|error| io::Error::new(InvalidData, error))? {
                Some(tag) => return Ok(Some((tag, framer.body()))),
                None => match framer.fill(&mut ReadOnly(transport)) {
                    Err(error) if error.kind() == WouldBlock => return Ok(None),
                    filled => filled?,
                },
            }
        }
    }

    /// The socket, to wait for once [`Duplex::receive`] has returned `None`.
    pub fn fd(&mut self) -> BorrowedFd<'_> {
        self.0.transport.socket().fd()
    }

    /// Asks the server to cancel what the session is running. This blocks for a moment.
    pub fn cancel(&mut self) -> io::Result<()> {
        self.0.cancel()
    }
}

/// Reads without sending first, which rustls's own stream would do.
struct ReadOnly<'a>(&'a mut Transport);

impl Read for ReadOnly<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Transport::Tls(stream) = self.0 else { return self.0.read(buffer) };
        read_without_sending(&mut stream.io.conn, &mut stream.io.sock, buffer)
    }
}
