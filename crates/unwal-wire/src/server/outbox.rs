//! Messages that wait to be sent.

use std::io;

use super::link::Link;

/// What is kept of the buffer once a larger message has left it.
const KEPT_CAPACITY: usize = 4 << 20;

/// Text as the protocol has it. A NUL inside would let the rest pass for another field, so it is dropped.
pub(super) fn terminated(text: &str) -> impl Iterator<Item = u8> {
    text.bytes().filter(|&byte| byte != 0).chain([0])
}

#[derive(Default)]
pub(super) struct Outbox {
    bytes: Vec<u8>,
    sent: usize,
    /// A message was too long for its length field. Nothing may follow the gap.
    overflowed: bool,
}

impl Outbox {
    #[inline]
    pub(super) fn push(&mut self, tag: u8, parts: &[&[u8]]) {
        match i32::try_from(parts.iter().map(|part| part.len()).sum::<usize>() + 4) {
            Ok(length) if !self.overflowed => {
                self.bytes.push(tag);
                self.bytes.extend(length.to_be_bytes());
                parts.iter().for_each(|part| self.bytes.extend_from_slice(part));
            }
            _ => self.overflowed = true,
        }
    }

    /// The answer to a request for encryption, which has no length.
    pub(super) fn push_byte(&mut self, byte: u8) {
        self.bytes.push(byte);
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.bytes.len() - self.sent
    }

    /// Hands over as much as the link takes without waiting.
    pub(super) fn send(&mut self, link: &mut Link) -> io::Result<()> {
        self.sent += link.send(&self.bytes[self.sent..])?;
        // Moving no more than was sent keeps the cost linear.
        if self.sent >= self.len() {
            self.bytes.drain(..self.sent);
            self.bytes.shrink_to(KEPT_CAPACITY.max(2 * self.bytes.len()));
            self.sent = 0;
        }
        if self.overflowed && self.len() == 0 {
            return Err(io::Error::other("a message is longer than the protocol's 2 GiB"));
        }
        Ok(())
    }
}
