//! Reads from a TLS session whose socket does not block, on either side of it.

use std::io::ErrorKind::{Interrupted, InvalidData, UnexpectedEof, WouldBlock};
use std::io::{self, Read};

use rustls::ConnectionCommon;

/// Reads plaintext, with at most one read of `socket`. Unlike rustls's own stream, it does not send first.
///
/// [`Interrupted`] means that a record is not whole yet, and that the socket may hold the rest.
pub fn read_without_sending<Side>(
    tls: &mut ConnectionCommon<Side>,
    socket: &mut dyn Read,
    buffer: &mut [u8],
) -> io::Result<usize> {
    if tls.wants_read() {
        tls.read_tls(socket)?;
        tls.process_new_packets().map_err(|error| io::Error::new(InvalidData, error))?;
    }
    match tls.reader().read(buffer) {
        // Messages carry their length, so a missing close_notify is just the end of the stream.
        Err(error) if error.kind() == UnexpectedEof => Ok(0),
        Err(error) if error.kind() == WouldBlock => Err(Interrupted.into()),
        result => result,
    }
}
