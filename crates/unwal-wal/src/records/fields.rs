//! Parsers for the fields that many records share. They never allocate.

use nom::bytes::complete::take;
use nom::number::complete::{le_u32, le_u64};
use nom::{IResult, Parser};
use unwal_core::{Lsn, Oid, RelFileLocator, Xid};

use crate::body::{Body, MalformedRecord};

/// A parser's result. Its error is empty, because the record's position says enough about where parsing failed.
pub(super) type Parsed<'wal, T> = IResult<&'wal [u8], T, ()>;

/// Runs `parser` over a record's main data.
#[inline(always)]
pub(super) fn main_data<'wal, T>(
    body: &Body<'wal>,
    part: &'static str,
    parser: impl FnOnce(&'wal [u8]) -> Parsed<'wal, T>,
) -> Result<T, MalformedRecord> {
    value(body, part, parser(body.main))
}

/// What a parser has found in a record's main data.
#[inline(always)]
pub(super) fn value<T>(
    body: &Body<'_>,
    part: &'static str,
    parsed: Parsed<'_, T>,
) -> Result<T, MalformedRecord> {
    match parsed {
        Ok((_, value)) => Ok(value),
        Err(_) => Err(body.malformed(part)),
    }
}

pub(super) fn malformed<'wal, T>() -> Parsed<'wal, T> {
    Err(nom::Err::Error(()))
}

#[inline]
pub(super) fn xid(input: &[u8]) -> Parsed<'_, Xid> {
    le_u32.map(Xid).parse(input)
}

#[inline]
pub(super) fn oid(input: &[u8]) -> Parsed<'_, Oid> {
    le_u32.map(Oid).parse(input)
}

#[inline]
pub(super) fn lsn(input: &[u8]) -> Parsed<'_, Lsn> {
    le_u64.map(Lsn).parse(input)
}

pub(super) fn locator(input: &[u8]) -> Parsed<'_, RelFileLocator> {
    let (input, (tablespace, database, number)) = (oid, oid, le_u32).parse(input)?;
    Ok((input, RelFileLocator { tablespace, database, number }))
}

#[inline]
pub(super) fn bytes(input: &[u8], count: usize) -> Parsed<'_, &[u8]> {
    take(count).parse(input)
}

/// An array of `count` items of `N` bytes.
#[inline]
pub(super) fn items<const N: usize>(input: &[u8], count: u32) -> Parsed<'_, &[[u8; N]]> {
    let (input, items) = bytes(input, (count as usize).saturating_mul(N))?;
    Ok((input, items.as_chunks().0))
}

/// An array of items of `N` bytes, after their count.
#[inline]
pub(super) fn counted<const N: usize>(input: &[u8]) -> Parsed<'_, &[[u8; N]]> {
    let (input, count) = le_u32(input)?;
    items(input, count)
}

/// Transaction ids, borrowed from a record.
#[derive(Debug, Clone, Copy, Default)]
pub struct XidList<'wal>(pub(super) &'wal [[u8; 4]]);

impl<'wal> XidList<'wal> {
    /// Whether there is no id.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The ids, in the record's order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Xid> + Clone + use<'wal> {
        self.0.iter().map(|xid| Xid(u32::from_le_bytes(*xid)))
    }
}

/// Relation files, borrowed from a record.
#[derive(Debug, Clone, Copy, Default)]
pub struct FileList<'wal>(pub(super) &'wal [[u8; 12]]);

impl<'wal> FileList<'wal> {
    /// The files, in the record's order.
    pub fn iter(&self) -> impl Iterator<Item = RelFileLocator> + use<'wal> {
        self.0.iter().filter_map(|file| locator(file).ok()).map(|(_, file)| file)
    }
}
