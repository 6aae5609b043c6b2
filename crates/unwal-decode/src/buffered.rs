//! The form in which a change waits in the reorder buffer.
//!
//! It is a 16-byte head and up to two byte strings, copied straight from the record. Nothing is
//! looked up or parsed until the transaction commits.

use unwal_catalog::FileKey;
use unwal_core::{Oid, OriginId};

use crate::event::Operation;

const HEAD: usize = 16;

/// What a buffered change is, and so what its two strings are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// The new tuple.
    Insert,
    /// The new tuple and the old one, if any.
    Update,
    /// Nothing, and the old tuple, if any.
    Delete,
    /// The new tuple, which counts only if a confirmation follows.
    SpeculativeInsert,
    SpeculativeConfirm,
    SpeculativeAbort,
    /// Nothing: a row was written without being logged for decoding, though not to a catalog.
    Unlogged,
    /// The tables' OIDs.
    Truncate,
    /// The end of the record and the prefix, and the content.
    Message,
    /// The sequence's value. The flags say whether it has been called.
    Sequence,
}

impl Kind {
    #[inline]
    pub(crate) fn operation(self) -> Option<Operation> {
        match self {
            Kind::Insert => Some(Operation::Insert),
            Kind::Update => Some(Operation::Update),
            Kind::Delete => Some(Operation::Delete),
            _ => None,
        }
    }
}

const KINDS: [Kind; 10] = [
    Kind::Insert,
    Kind::Update,
    Kind::Delete,
    Kind::SpeculativeInsert,
    Kind::SpeculativeConfirm,
    Kind::SpeculativeAbort,
    Kind::Unlogged,
    Kind::Truncate,
    Kind::Message,
    Kind::Sequence,
];

/// More rows of the batch follow, and their TOAST values have already arrived.
pub(crate) const KEEPS_TOAST: u8 = 0x01;
/// The server treats the file as a catalog, so it may be one that `pg_class` does not list.
pub(crate) const MAY_BE_CATALOG: u8 = 0x02;
/// The row is a chunk of a TOAST value, so its owner is yet to come.
pub(crate) const TOAST_CHUNK: u8 = 0x10;
pub(crate) const CASCADE: u8 = 0x04;
pub(crate) const RESTART_IDENTITY: u8 = 0x08;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Head {
    pub(crate) kind: Kind,
    pub(crate) flags: u8,
    pub(crate) origin: OriginId,
    pub(crate) file: FileKey,
}

impl Head {
    /// The head of a change whose first string has `first_length` bytes.
    #[inline]
    pub(crate) fn encode(self, first_length: usize) -> [u8; HEAD] {
        let low = u64::from(self.kind as u8) | u64::from(self.flags) << 8 | u64::from(self.origin.0) << 16;
        let file = u64::from(self.file.tablespace.0) | u64::from(self.file.number) << 32;
        (u128::from(low | (first_length as u64) << 32) | u128::from(file) << 64).to_le_bytes()
    }

    /// Splits a change into its head and its strings.
    #[inline(always)]
    pub(crate) fn decode(payload: &[u8]) -> Option<(Head, &[u8], &[u8])> {
        let (head, strings) = payload.split_first_chunk::<HEAD>()?;
        let head = u128::from_le_bytes(*head);
        let (first, second) = strings.split_at_checked((head >> 32) as u32 as usize)?;
        let file = FileKey { tablespace: Oid((head >> 64) as u32), number: (head >> 96) as u32 };
        let kind = *KINDS.get(usize::from(head as u8))?;
        Some((
            Head { kind, flags: (head >> 8) as u8, origin: OriginId((head >> 16) as u16), file },
            first,
            second,
        ))
    }

    /// The strings of a change, if it has the same head as `other`.
    #[inline(always)]
    pub(crate) fn strings_if_like<'a>(payload: &'a [u8], other: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
        let ((head, strings), other) = (payload.split_first_chunk::<HEAD>()?, other.first_chunk::<HEAD>()?);
        let first_length = u32::from_le_bytes(head.as_chunks().0[1]) as usize;
        strings.split_at_checked(first_length).filter(|_| head[8..] == other[8..] && head[..4] == other[..4])
    }

    /// Whether the transaction then waits for a change that completes this one, if this one has a say.
    #[inline(always)]
    pub(crate) fn leaves_incomplete(self) -> Option<bool> {
        match self.kind {
            Kind::SpeculativeInsert => Some(true),
            Kind::Insert if self.has(TOAST_CHUNK) => Some(true),
            Kind::Insert if self.has(KEEPS_TOAST) => None,
            Kind::Insert | Kind::Update | Kind::SpeculativeConfirm | Kind::SpeculativeAbort => Some(false),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn has(self, flag: u8) -> bool {
        self.flags & flag != 0
    }
}
