//! The last bytes that were delivered, which a new session has to repeat.
//!
//! A cluster that is started from a copy of its files keeps its identifier and its timeline, and so does
//! one that loses synced WAL. Under a regular load even its records start at the same positions, so
//! that they link up with those that have been read. Only their content tells the two histories apart.

use unwal_core::Lsn;
use unwal_wal::WalFormat;

/// Enough for many records, whose checksums and commit times no other history shares.
const LENGTH: usize = 1024;

#[derive(Debug, Default)]
pub(super) struct Witness {
    start: Lsn,
    bytes: Vec<u8>,
}

impl Witness {
    /// Keeps what precedes `delivered` in the piece of WAL at `start`, if that lies within the piece.
    pub(super) fn note(&mut self, start: Lsn, piece: &[u8], delivered: Lsn) {
        let length = delivered.0.saturating_sub(start.0) as usize;
        if let Some(bytes) = piece.get(..length).filter(|_| length > 0 && delivered > self.end()) {
            if start != self.end() {
                self.bytes.clear();
            }
            self.bytes.extend_from_slice(&bytes[length.saturating_sub(LENGTH)..]);
            self.bytes.drain(..self.bytes.len().saturating_sub(LENGTH));
            self.start = Lsn(delivered.0 - self.bytes.len() as u64);
        }
    }

    /// Where a session starts that has to pass on the WAL from `needed`. An earlier segment may be gone.
    pub(super) fn session_start(&self, format: &WalFormat, needed: Lsn) -> Lsn {
        if self.end() > format.segment_start(needed) {
            self.start.clamp(format.segment_start(needed), needed)
        } else {
            needed
        }
    }

    /// The first position at which the piece of WAL at `start` differs from what was delivered.
    pub(super) fn contradiction(&self, start: Lsn, piece: &[u8]) -> Option<Lsn> {
        let from = start.max(self.start);
        let known = self.bytes.get((from.0 - self.start.0) as usize..)?;
        let sent = piece.get((from.0 - start.0) as usize..)?;
        known
            .iter()
            .zip(sent)
            .position(|(known, sent)| known != sent)
            .map(|offset| Lsn(from.0 + offset as u64))
    }

    fn end(&self) -> Lsn {
        Lsn(self.start.0 + self.bytes.len() as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_delivered_bytes_are_compared_however_they_are_split() {
        let mut witness = Witness::default();
        witness.note(Lsn(100), b"abcd", Lsn(104));
        witness.note(Lsn(104), b"efgh", Lsn(106));
        witness.note(Lsn(108), b"ijkl", Lsn(106));
        assert_eq!(witness.contradiction(Lsn(98), b"..abcdef...."), None);
        assert_eq!(witness.contradiction(Lsn(98), b"..aX"), Some(Lsn(101)));
        assert_eq!(witness.contradiction(Lsn(104), b"eX"), Some(Lsn(105)));
        assert_eq!([Lsn(0), Lsn(106), Lsn(900)].map(|lsn| witness.contradiction(lsn, b"XX")), [None; 3]);
    }
}
