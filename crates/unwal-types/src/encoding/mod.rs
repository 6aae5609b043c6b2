//! Character encodings, and conversion from the database's to the client's.

use std::fmt;

use crate::error::ValueError;

/// A character encoding, by PostgreSQL's number for it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Encoding(pub u32);

impl Encoding {
    /// `UTF8`.
    pub const UTF8: Encoding = Encoding(6);

    /// Fails with a description of the names that it takes.
    pub(crate) fn from_name(_: &str) -> Result<Encoding, String> {
        Err("only the default is supported".to_owned())
    }

    /// Whether bytes that are valid UTF-8 are meant as that.
    pub(crate) fn may_be_utf8(self) -> bool {
        self == Encoding::UTF8 || self.0 == 0
    }

    /// A text of this encoding for people to read, with U+FFFD for whatever cannot be converted.
    pub fn to_string_lossy(self, text: &[u8]) -> String {
        String::from_utf8_lossy(text).into_owned()
    }
}

impl fmt::Display for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Conversion;

impl Conversion {
    /// `None` if the bytes pass as they are. Fails with the client encodings that would work.
    ///
    /// It is called for every transaction, so it must be cheap.
    pub(crate) fn new(_database: Encoding, _client: Encoding) -> Result<Option<Conversion>, String> {
        Ok(None)
    }

    pub(crate) fn convert(self, text: &[u8], out: &mut Vec<u8>) -> Result<(), ValueError> {
        out.extend_from_slice(text);
        Ok(())
    }
}
