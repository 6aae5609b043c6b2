//! Positions in the WAL.

use std::fmt;

/// A position in the WAL, written as the server writes it: `16/B374D848`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lsn(pub u64);

impl Lsn {
    /// Reads a position that has to be well formed.
    pub fn parse(text: &str) -> Lsn {
        Self::try_parse(text).unwrap_or_else(|| panic!("{text:?} is not an LSN"))
    }

    /// Reads a position, if the text is one.
    pub fn try_parse(text: &str) -> Option<Lsn> {
        let (high, low) = text.split_once('/')?;
        let half = |digits| u32::from_str_radix(digits, 16).ok().map(u64::from);
        Some(Lsn(half(high)? << 32 | half(low)?))
    }
}

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}
