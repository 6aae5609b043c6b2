//! Changes to rows: the records of `access/heapam_xlog.h`.
//!
//! These records carry a row as a *logged tuple*: a heap tuple from `t_infomask2` on, that is, without the 18 bytes
//! that say which transactions can see it.

use nom::Parser;
use nom::number::complete::{le_u8, le_u16, le_u32};
use unwal_core::{Oid, RelFileLocator, Xid};

use super::fields::{Parsed, bytes, items, locator, main_data, oid, value};
use crate::block::Block;
use crate::body::{Body, MalformedRecord};
use crate::record::Rmgr;

pub(super) const OPCODE_MASK: u8 = 0x70;
pub(super) const INSERT: u8 = 0x00;
pub(super) const DELETE: u8 = 0x10;
pub(super) const UPDATE: u8 = 0x20;
pub(super) const HOT_UPDATE: u8 = 0x40;
const INSERT_LAST_IN_MULTI: u8 = 0x02;
pub(super) const INSERT_IS_SPECULATIVE: u8 = 0x04;
pub(super) const INSERT_CONTAINS_NEW_TUPLE: u8 = 0x08;
pub(super) const INSERT_ON_TOAST_RELATION: u8 = 0x10;
const UPDATE_CONTAINS_OLD_TUPLE: u8 = 0x04;
pub(super) const UPDATE_CONTAINS_OLD: u8 = UPDATE_CONTAINS_OLD_TUPLE | 0x08;
pub(super) const UPDATE_CONTAINS_NEW_TUPLE: u8 = 0x10;
const UPDATE_PREFIX_FROM_OLD: u8 = 0x20;
const UPDATE_SUFFIX_FROM_OLD: u8 = 0x40;
const KEYS_UPDATED: u8 = 0x10;
const DELETE_CONTAINS_OLD_TUPLE: u8 = 0x02;
pub(super) const DELETE_CONTAINS_OLD: u8 = DELETE_CONTAINS_OLD_TUPLE | 0x04;
pub(super) const DELETE_IS_SUPER: u8 = 0x08;
pub(super) const DELETE_IS_PARTITION_MOVE: u8 = 0x10;

/// `t_infomask2`, `t_infomask` and `t_hoff`.
const LOGGED_HEADER: usize = 5;
/// The bytes of a heap tuple that a logged tuple leaves out.
const UNLOGGED_HEADER: usize = 18;

/// A record of the heap's two resource managers.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum HeapRecord<'wal> {
    /// One new row.
    Insert(Insert<'wal>),
    /// Several new rows on one page.
    MultiInsert(MultiInsert<'wal>),
    /// A new version of a row.
    Update(Update<'wal>),
    /// A removed row.
    Delete(Delete<'wal>),
    /// `TRUNCATE`.
    Truncate(Truncate<'wal>),
    /// A speculative insert found no conflict.
    Confirm(Block<'wal>),
    /// A catalog row was overwritten in place, which no rollback undoes. The block's data is the row's columns.
    Inplace {
        /// The row's page.
        block: Block<'wal>,
        /// The row's line pointer.
        offset: u16,
    },
    /// The transaction's next record changes a system catalog or a `user_catalog_table`.
    NewCid(NewCid),
    /// A row lock, pruning or freezing; see [`Prune`](super::Prune).
    Other,
}

/// `XLOG_HEAP2_NEW_CID`: the commands of one transaction that made and removed a tuple.
#[derive(Debug, Clone, Copy)]
pub struct NewCid {
    /// The top-level transaction.
    pub top_xid: Xid,
    /// The command that made the tuple, if this transaction did.
    pub cmin: Option<u32>,
    /// The command that removes the tuple.
    pub cmax: Option<u32>,
    /// The combo command id in the tuple's header, if the tuple has both a `cmin` and a `cmax`.
    pub combo: Option<u32>,
    /// The tuple's file.
    pub file: RelFileLocator,
    /// The tuple's page.
    pub block: u32,
    /// The tuple's line pointer.
    pub offset: u16,
}

/// `XLOG_HEAP_INSERT`.
#[derive(Debug, Clone, Copy)]
pub struct Insert<'wal> {
    /// The row's page. Its data is the logged tuple.
    pub block: Block<'wal>,
    /// The row's line pointer.
    pub offset: u16,
    /// Whether the row is logged for logical decoding; a system catalog's is not.
    pub is_logical: bool,
    /// Whether `ON CONFLICT` may still take the row back.
    pub is_speculative: bool,
    /// Whether the row is a chunk of a TOAST value. PostgreSQL 13 never sets this flag.
    pub is_toast: bool,
}

/// `XLOG_HEAP2_MULTI_INSERT`.
#[derive(Debug, Clone, Copy)]
pub struct MultiInsert<'wal> {
    /// The rows' page.
    pub block: Block<'wal>,
    /// Whether the rows are logged for logical decoding.
    pub is_logical: bool,
    /// Whether this is the last record of a batch, whose TOAST values all preceded the first.
    pub ends_batch: bool,
    count: u16,
    /// The line pointers. There are none if the record initializes the page, whose rows are then numbered from 1.
    offsets: &'wal [[u8; 2]],
}

impl<'wal> MultiInsert<'wal> {
    /// The rows' line pointers.
    pub fn offsets(&self) -> impl ExactSizeIterator<Item = u16> + use<'wal> {
        let offsets = self.offsets;
        (0..self.count).map(|row| offsets.get(usize::from(row)).map_or(row + 1, |at| u16::from_le_bytes(*at)))
    }

    /// The rows' logged tuples; `None` for each that the block's data lacks.
    pub fn tuples(&self) -> impl ExactSizeIterator<Item = Option<&'wal [u8]>> + use<'wal> {
        let data = self.block.data;
        let mut at = 0;
        (0..self.count).map(move |_| {
            let (length, rest) = data.get(at..)?.split_first_chunk()?;
            let tuple = rest.get(..LOGGED_HEADER + usize::from(u16::from_le_bytes(*length)))?;
            at += (2 + tuple.len()).next_multiple_of(2);
            Some(tuple)
        })
    }
}

/// `XLOG_HEAP_UPDATE` or `XLOG_HEAP_HOT_UPDATE`.
#[derive(Debug, Clone, Copy)]
pub struct Update<'wal> {
    /// The new version's page. If the row is logical, its data is the logged tuple. The old
    /// version's page, if it is another, is the record's block 1.
    pub block: Block<'wal>,
    /// The new version's line pointer.
    pub new_offset: u16,
    /// The old version's line pointer.
    pub old_offset: u16,
    /// Whether the row is logged for logical decoding.
    pub is_logical: bool,
    /// The old version's replica identity, as a logged tuple, if the server logged it.
    pub old_tuple: Option<&'wal [u8]>,
    /// If this is false, the update has left the columns of every unique index alone.
    pub may_change_key: bool,
    flags: u8,
}

impl<'wal> Update<'wal> {
    /// The old version, if the server logged all of it because that is the replica identity.
    #[inline]
    pub fn whole_old_tuple(&self) -> Option<&'wal [u8]> {
        self.old_tuple.filter(|_| self.flags & UPDATE_CONTAINS_OLD_TUPLE != 0)
    }

    /// Whether the block's data is the whole logged tuple. If not, it copies bytes from the old version in the same page.
    #[inline]
    pub fn has_whole_tuple(&self) -> bool {
        self.flags & (UPDATE_PREFIX_FROM_OLD | UPDATE_SUFFIX_FROM_OLD) == 0
    }

    /// The new version as the block's data gives it; `None` if that is absent or malformed.
    #[inline(always)]
    pub fn new_tuple(&self) -> Option<NewTuple<'wal>> {
        let mut data = self.block.data;
        let mut length = |flag: u8| match self.flags & flag {
            0 => Some(0),
            _ => crate::block::take(&mut data).map(|length| usize::from(u16::from_le_bytes(length))),
        };
        let prefix = length(UPDATE_PREFIX_FROM_OLD)?;
        let suffix = length(UPDATE_SUFFIX_FROM_OLD)?;
        let (header, middle) = split_logged(data)?;
        Some(NewTuple { header, prefix, middle, suffix })
    }
}

/// An updated row, without the bytes at its start and end that equal the old version's.
#[derive(Debug, Clone, Copy)]
pub struct NewTuple<'wal> {
    header: &'wal [u8],
    prefix: usize,
    middle: &'wal [u8],
    suffix: usize,
}

impl<'wal> NewTuple<'wal> {
    /// The parts of the whole logged tuple, with the missing bytes taken from `old`; `None` if that is too short.
    #[inline]
    pub fn parts(&self, old: &'wal [u8]) -> Option<[&'wal [u8]; 4]> {
        let (_, old) = split_logged(old)?;
        let suffix = &old[old.len().checked_sub(self.suffix)?..];
        Some([self.header, old.get(..self.prefix)?, self.middle, suffix])
    }
}

/// Splits a logged tuple where its columns start.
fn split_logged(tuple: &[u8]) -> Option<(&[u8], &[u8])> {
    tuple.split_at_checked(usize::from(*tuple.get(LOGGED_HEADER - 1)?).checked_sub(UNLOGGED_HEADER)?)
}

/// `XLOG_HEAP_DELETE`.
#[derive(Debug, Clone, Copy)]
pub struct Delete<'wal> {
    /// The row's page.
    pub block: Block<'wal>,
    /// The row's line pointer.
    pub offset: u16,
    /// Whether this takes back a speculative insert.
    pub is_super: bool,
    /// Whether an `UPDATE` moves the row to another partition, so that an insert follows.
    pub is_partition_move: bool,
    /// The row's replica identity, as a logged tuple, if the table has one.
    pub old_tuple: Option<&'wal [u8]>,
    /// Whether that identity is the whole row.
    pub is_old_tuple_whole: bool,
}

/// `XLOG_HEAP_TRUNCATE`.
#[derive(Debug, Clone, Copy)]
pub struct Truncate<'wal> {
    /// The tables' database.
    pub database: Oid,
    /// `CASCADE`.
    pub cascade: bool,
    /// `RESTART IDENTITY`.
    pub restart_identity: bool,
    relations: &'wal [[u8; 4]],
}

impl<'wal> Truncate<'wal> {
    /// The truncated tables.
    pub fn relations(&self) -> impl Iterator<Item = Oid> + use<'wal> {
        self.relations.iter().map(|oid| Oid(u32::from_le_bytes(*oid)))
    }
}

impl<'wal> HeapRecord<'wal> {
    /// Reads a record of [`Rmgr::HEAP`] or [`Rmgr::HEAP2`]. Any other record is [`HeapRecord::Other`].
    #[inline(always)]
    pub fn parse(rmgr: Rmgr, body: &Body<'wal>) -> Result<HeapRecord<'wal>, MalformedRecord> {
        match (rmgr, body.info & OPCODE_MASK) {
            (Rmgr::HEAP, INSERT) => value(body, "insert", insert(body.main, first_block(body, "insert")?)),
            (Rmgr::HEAP, DELETE) => value(body, "delete", delete(body.main, first_block(body, "delete")?)),
            (Rmgr::HEAP, UPDATE | HOT_UPDATE) => {
                value(body, "update", update(body.main, first_block(body, "update")?))
            }
            (Rmgr::HEAP, 0x30) => main_data(body, "truncate", truncate),
            (Rmgr::HEAP, 0x50) => first_block(body, "confirmation").map(Self::Confirm),
            (Rmgr::HEAP, 0x70) => {
                let block = first_block(body, "in-place update")?;
                main_data(body, "in-place update", le_u16).map(|offset| Self::Inplace { block, offset })
            }
            (Rmgr::HEAP2, 0x50) => {
                value(body, "multi-insert", multi_insert(body.main, first_block(body, "multi-insert")?))
            }
            (Rmgr::HEAP2, 0x70) => main_data(body, "command id", |input| {
                let command = || le_u32.map(|id| Some(id).filter(|&id| id != u32::MAX));
                let (input, (top_xid, cmin, cmax, combo, file, high, low, offset)) =
                    (le_u32.map(Xid), command(), command(), command(), locator, le_u16, le_u16, le_u16)
                        .parse(input)?;
                let block = u32::from(high) << 16 | u32::from(low);
                Ok((input, Self::NewCid(NewCid { top_xid, cmin, cmax, combo, file, block, offset })))
            }),
            _ => Ok(HeapRecord::Other),
        }
    }
}

#[inline(always)]
fn first_block<'wal>(body: &Body<'wal>, part: &'static str) -> Result<Block<'wal>, MalformedRecord> {
    match body.blocks().next() {
        Some(block) if block.id == 0 => Ok(block),
        _ => Err(body.malformed(part)),
    }
}

#[inline(always)]
fn insert<'wal>(input: &'wal [u8], block: Block<'wal>) -> Parsed<'wal, HeapRecord<'wal>> {
    let (input, (offset, flags)) = (le_u16, le_u8).parse(input)?;
    let is_logical = flags & INSERT_CONTAINS_NEW_TUPLE != 0;
    let is_speculative = flags & INSERT_IS_SPECULATIVE != 0;
    let is_toast = flags & INSERT_ON_TOAST_RELATION != 0;
    Ok((input, HeapRecord::Insert(Insert { block, offset, is_logical, is_speculative, is_toast })))
}

#[inline(always)]
fn multi_insert<'wal>(input: &'wal [u8], block: Block<'wal>) -> Parsed<'wal, HeapRecord<'wal>> {
    let (input, (flags, _padding, count)) = (le_u8, le_u8, le_u16).parse(input)?;
    let (input, offsets) = items(input, if block.will_init { 0 } else { count.into() })?;
    let is_logical = flags & INSERT_CONTAINS_NEW_TUPLE != 0;
    let ends_batch = flags & INSERT_LAST_IN_MULTI != 0;
    Ok((input, HeapRecord::MultiInsert(MultiInsert { block, is_logical, ends_batch, count, offsets })))
}

#[inline(always)]
fn update<'wal>(input: &'wal [u8], block: Block<'wal>) -> Parsed<'wal, HeapRecord<'wal>> {
    let (input, _old_xmax) = bytes(input, 4)?;
    let (input, (old_offset, infobits, flags)) = (le_u16, le_u8, le_u8).parse(input)?;
    let (input, _new_xmax) = bytes(input, 4)?;
    let (input, new_offset) = le_u16(input)?;
    let is_logical = flags & UPDATE_CONTAINS_NEW_TUPLE != 0;
    let old_tuple = (flags & UPDATE_CONTAINS_OLD != 0).then_some(input);
    let may_change_key = infobits & KEYS_UPDATED != 0;
    let update = Update { block, new_offset, old_offset, is_logical, old_tuple, may_change_key, flags };
    Ok((input, HeapRecord::Update(update)))
}

#[inline(always)]
fn delete<'wal>(input: &'wal [u8], block: Block<'wal>) -> Parsed<'wal, HeapRecord<'wal>> {
    let (input, (_xmax, offset, _infobits, flags)) = (le_u32, le_u16, le_u8, le_u8).parse(input)?;
    let old_tuple = (flags & DELETE_CONTAINS_OLD != 0).then_some(input);
    let is_super = flags & DELETE_IS_SUPER != 0;
    let is_partition_move = flags & DELETE_IS_PARTITION_MOVE != 0;
    let is_old_tuple_whole = flags & DELETE_CONTAINS_OLD_TUPLE != 0;
    let delete = Delete { block, offset, is_super, is_partition_move, old_tuple, is_old_tuple_whole };
    Ok((input, HeapRecord::Delete(delete)))
}

fn truncate(input: &[u8]) -> Parsed<'_, HeapRecord<'_>> {
    let (input, (database, count, flags)) = (oid, le_u32, le_u8).parse(input)?;
    let (input, _padding) = bytes(input, 3)?;
    let (input, relations) = items(input, count)?;
    let cascade = flags & 0x01 != 0;
    let restart_identity = flags & 0x02 != 0;
    Ok((input, HeapRecord::Truncate(Truncate { database, cascade, restart_identity, relations })))
}
