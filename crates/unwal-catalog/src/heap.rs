//! A catalog's page, as the tuples that it holds.
//!
//! A tuple never leaves its line pointer, so where on the page its bytes lie does not matter, and
//! nothing else of the page is kept.

use bytes::Bytes;
use unwal_core::{Lsn, PgVersion, Xid};
use unwal_types::tuple::UNLOGGED_HEADER;
use unwal_wal::BLOCK_SIZE;

use crate::commands::CommandId;
use crate::tables::Table;

const PAGE_HEADER: usize = 24;
const LP_NORMAL: u32 = 1;
/// Where the columns of fixed length end in a row of `pg_authid`.
const ROLE_PASSWORD_OFFSET: usize = 80;

/// Of `t_infomask2`; the rest are of `t_infomask`.
const NATTS_MASK: u16 = 0x07FF;
const LAYOUT_BITS: u16 = 0x000F;
const XMAX_KEYSHR_LOCK: u16 = 0x0010;
const COMBO_CID: u16 = 0x0020;
const XMAX_EXCL_LOCK: u16 = 0x0040;
const XMAX_LOCK_ONLY: u16 = 0x0080;
const XMIN_COMMITTED: u16 = 0x0100;
const XMIN_INVALID: u16 = 0x0200;
const XMAX_COMMITTED: u16 = 0x0400;
const XMAX_INVALID: u16 = 0x0800;
const XMAX_IS_MULTI: u16 = 0x1000;
const UPDATED: u16 = 0x2000;
const XMAX_BITS: u16 =
    XMAX_KEYSHR_LOCK | XMAX_EXCL_LOCK | XMAX_LOCK_ONLY | XMAX_COMMITTED | XMAX_INVALID | XMAX_IS_MULTI;

#[derive(Debug, Clone, Default)]
pub(crate) struct Page {
    /// The end of the last record that the page reflects.
    pub(crate) lsn: Lsn,
    pub(crate) tuples: Vec<HeapTuple>,
}

#[derive(Debug, Clone)]
pub(crate) struct HeapTuple {
    pub(crate) offset: u16,
    pub(crate) infomask: u16,
    pub(crate) xmin: Xid,
    /// A transaction or a multixact, by `infomask`.
    pub(crate) xmax: u32,
    pub(crate) command: CommandId,
    pub(crate) content: Content,
}

#[derive(Debug, Clone)]
pub(crate) enum Content {
    /// The tuple as the WAL logs it. Those of a loaded file share its memory.
    Logged(Bytes),
    /// The `pg_attribute` row of a system column of this relation. Only its place matters.
    SystemColumn { relation: u32 },
}

/// Who removed a tuple, by its header alone.
pub(crate) enum Remover {
    Nobody,
    Transaction { xid: Xid, known_committed: bool },
    Multixact(u32),
}

/// Where `attlen`, `attnum` and `attalign` lie in a row of `pg_attribute`.
///
/// This is the one layout that has to be known beforehand; it gives all the others.
pub(crate) fn attribute_offsets(version: PgVersion) -> (usize, usize, usize) {
    match version {
        PgVersion::V13 => (76, 78, 94),
        PgVersion::V14 | PgVersion::V15 => (76, 78, 93),
        PgVersion::V16 | PgVersion::V17 => (72, 74, 87),
        _ => (72, 74, 83),
    }
}

/// The columns of a logged tuple.
pub(crate) fn tuple_data(logged: &[u8]) -> Option<&[u8]> {
    logged.get(usize::from(*logged.get(4)?).checked_sub(UNLOGGED_HEADER)?..)
}

/// Whether a logged tuple was made by an update, so that its row existed before.
pub(crate) fn is_successor(logged: &[u8]) -> bool {
    bytes_at(logged, 2).is_some_and(|infomask| u16::from_le_bytes(infomask) & UPDATED != 0)
}

/// Clears the flags of a logged tuple that hints, locks and updates set later, and that only images bring.
pub(crate) fn clear_visibility_flags(logged: &mut [u8]) {
    for (flags, kept) in logged.as_chunks_mut().0.iter_mut().zip([NATTS_MASK, LAYOUT_BITS | UPDATED]) {
        *flags = (u16::from_le_bytes(*flags) & kept).to_le_bytes();
    }
}

pub(crate) fn bytes_at<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

impl Content {
    pub(crate) fn new(table: Table, version: PgVersion, logged: &[u8]) -> Content {
        let system_column = || {
            let data = tuple_data(logged).filter(|_| table == Table::Attribute)?;
            let number = i16::from_le_bytes(bytes_at(data, attribute_offsets(version).1)?);
            (number < 0).then_some(Content::SystemColumn { relation: u32::from_le_bytes(bytes_at(data, 0)?) })
        };
        system_column().unwrap_or_else(|| {
            let mut kept: Box<[u8]> = logged.into();
            // A password's hash must never reach a saved catalog. Its room stays, for updates to borrow from.
            if let Some(data) = tuple_data(logged).filter(|_| table == Table::Role) {
                kept[logged.len() - data.len().saturating_sub(ROLE_PASSWORD_OFFSET)..].fill(0);
            }
            Content::Logged(kept.into())
        })
    }

    pub(crate) fn logged(&self) -> Option<&[u8]> {
        match self {
            Content::Logged(logged) => Some(logged),
            Content::SystemColumn { .. } => None,
        }
    }
}

impl HeapTuple {
    /// A tuple that `xmin` has just made.
    pub(crate) fn new(offset: u16, xmin: Xid, content: Content) -> HeapTuple {
        HeapTuple { offset, infomask: 0, xmin, xmax: 0, command: CommandId::Unknown, content }
    }

    pub(crate) fn remove_by(&mut self, xid: Xid) {
        self.xmax = xid.0;
        self.infomask &= !XMAX_BITS;
    }

    /// Whether its creator committed, if a hint bit or freezing says so.
    pub(crate) fn creator_hint(&self) -> Option<bool> {
        (self.infomask & (XMIN_COMMITTED | XMIN_INVALID) != 0).then_some(self.infomask & XMIN_COMMITTED != 0)
    }

    pub(crate) fn remover(&self) -> Remover {
        let only_locked = self.infomask & XMAX_LOCK_ONLY != 0
            || self.infomask & (XMAX_IS_MULTI | XMAX_EXCL_LOCK | XMAX_KEYSHR_LOCK) == XMAX_EXCL_LOCK;
        if self.xmax == 0 || self.infomask & XMAX_INVALID != 0 || only_locked {
            Remover::Nobody
        } else if self.infomask & XMAX_IS_MULTI != 0 {
            Remover::Multixact(self.xmax)
        } else {
            Remover::Transaction { xid: Xid(self.xmax), known_committed: self.infomask & XMAX_COMMITTED != 0 }
        }
    }
}

impl Page {
    /// Returns `None` if `bytes` are not a heap page.
    pub(crate) fn parse(table: Table, version: PgVersion, bytes: &[u8; BLOCK_SIZE]) -> Option<Page> {
        let half = |at: usize| bytes_at(bytes, at).map(u16::from_le_bytes).map(usize::from);
        let lsn = Lsn(u64::from_le_bytes(bytes_at(bytes, 0)?).rotate_left(32));
        let (lower, upper) = (half(12)?, half(14)?);
        if upper == 0 {
            return bytes.iter().all(|&byte| byte == 0).then(Page::default);
        }
        let pointers = bytes.get(PAGE_HEADER..lower).filter(|_| lower <= upper && upper <= BLOCK_SIZE)?;
        let mut tuples = Vec::new();
        for (pointer, offset) in
            pointers.as_chunks().0.iter().map(|pointer| u32::from_le_bytes(*pointer)).zip(1..)
        {
            if pointer >> 15 & 3 != LP_NORMAL {
                continue;
            }
            let tuple = bytes.get((pointer & 0x7FFF) as usize..)?.get(..(pointer >> 17) as usize)?;
            let infomask = u16::from_le_bytes(bytes_at(tuple, 20)?);
            let command = u32::from_le_bytes(bytes_at(tuple, 8)?);
            tuples.push(HeapTuple {
                offset,
                infomask,
                command: if infomask & COMBO_CID == 0 {
                    CommandId::Plain(command)
                } else {
                    CommandId::Combo(command)
                },
                xmin: Xid(u32::from_le_bytes(bytes_at(tuple, 0)?)),
                xmax: u32::from_le_bytes(bytes_at(tuple, 4)?),
                content: Content::new(table, version, &tuple[UNLOGGED_HEADER..]),
            });
        }
        Some(Page { lsn, tuples })
    }

    pub(crate) fn tuple(&self, offset: u16) -> Option<&HeapTuple> {
        self.tuples.iter().find(|tuple| tuple.offset == offset)
    }

    pub(crate) fn tuple_mut(&mut self, offset: u16) -> Option<&mut HeapTuple> {
        self.tuples.iter_mut().find(|tuple| tuple.offset == offset)
    }

    /// Adds a tuple, in place of any that had its line pointer.
    pub(crate) fn put(&mut self, tuple: HeapTuple) {
        match self.tuple_mut(tuple.offset) {
            Some(old) => *old = tuple,
            None => self.tuples.push(tuple),
        }
    }
}
