//! A quick parser for the most common records: ordinary inserts, updates and deletes.
//!
//! It declines any record with a page image, a replication origin or an unusual flag. Those go to
//! [`LogicalRecord`](crate::LogicalRecord), which gives the same answer for the records that are accepted here.

use unwal_core::{Oid, RelFileLocator};

use super::heap::{
    DELETE, DELETE_CONTAINS_OLD, DELETE_IS_PARTITION_MOVE, DELETE_IS_SUPER, HOT_UPDATE, INSERT,
    INSERT_CONTAINS_NEW_TUPLE, INSERT_IS_SPECULATIVE, INSERT_ON_TOAST_RELATION, OPCODE_MASK, UPDATE,
    UPDATE_CONTAINS_NEW_TUPLE, UPDATE_CONTAINS_OLD,
};
use crate::block::{FORK_MASK, WILL_INIT};
use crate::body::simple_parts;
use crate::logical::RowAction;
use crate::record::{Record, Rmgr};

const LOCK: u8 = 0x60;
/// In every version, the opcodes of `Rmgr::HEAP2` from here to `PRUNE_LAST` are those of pruning, freezing and `VACUUM`.
const PRUNE_FIRST: u8 = 0x10;
const PRUNE_LAST: u8 = 0x30;
const LOCK_UPDATED: u8 = 0x60;

/// An insert, update or delete that is logged for decoding, and is not speculative.
#[derive(Debug, Clone, Copy)]
pub struct PlainRow<'wal> {
    /// What was done, and where.
    pub target: FileAndAction,
    /// The new tuple as it is logged, which is from `t_infomask2` on. It is under 64 kB, and empty for a delete.
    pub new: &'wal [u8],
    /// The old logged tuple, which is empty if there is none. A delete has one.
    pub old: &'wal [u8],
}

/// A file and an action, in a form that is quick to compare.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct FileAndAction {
    tablespace_and_database: u64,
    number_and_action: u64,
}

impl FileAndAction {
    #[inline(always)]
    fn new(block_header: &[u8; 20], action: RowAction) -> FileAndAction {
        let [_id, _flags, _, _, file @ .., _, _, _, _] = block_header;
        let number = u32::from_le_bytes(file.as_chunks().0[2]);
        FileAndAction {
            tablespace_and_database: u64::from_le_bytes(file.as_chunks().0[0]),
            number_and_action: u64::from(number) | (action as u64) << 32,
        }
    }

    /// The row's file.
    #[inline(always)]
    pub fn file(self) -> RelFileLocator {
        RelFileLocator {
            tablespace: Oid(self.tablespace_and_database as u32),
            database: Oid((self.tablespace_and_database >> 32) as u32),
            number: self.number_and_action as u32,
        }
    }

    /// What was done.
    #[inline(always)]
    pub fn action(self) -> RowAction {
        const ACTIONS: [RowAction; 4] =
            [RowAction::Insert, RowAction::InsertChunk, RowAction::Update, RowAction::Delete];
        ACTIONS[(self.number_and_action >> 32) as usize % ACTIONS.len()]
    }
}

impl<'wal> PlainRow<'wal> {
    /// Reads `record` if it is such a row. Any record may be given.
    #[inline(always)]
    pub fn parse(record: &Record<'wal>) -> Option<PlainRow<'wal>> {
        if record.rmgr() != Rmgr::HEAP {
            return None;
        }
        let (block_header, new, main) = simple_parts(record)?;
        // The patterns pick `flags` out of `xl_heap_insert`, `xl_heap_delete` and `xl_heap_update`. The old tuple follows.
        let (action, new, old): (RowAction, &[u8], &[u8]) = match (record.info() & OPCODE_MASK, main) {
            (INSERT, &[_, _, flags, ..])
                if flags & (INSERT_CONTAINS_NEW_TUPLE | INSERT_IS_SPECULATIVE)
                    == INSERT_CONTAINS_NEW_TUPLE =>
            {
                let is_chunk = flags & INSERT_ON_TOAST_RELATION != 0;
                (if is_chunk { RowAction::InsertChunk } else { RowAction::Insert }, new, &[])
            }
            (DELETE, &[_, _, _, _, _, _, _, flags, ref old @ ..])
                if flags & DELETE_CONTAINS_OLD != 0
                    && flags & (DELETE_IS_SUPER | DELETE_IS_PARTITION_MOVE) == 0
                    && !old.is_empty() =>
            {
                (RowAction::Delete, &[], old)
            }
            (UPDATE | HOT_UPDATE, &[_, _, _, _, _, _, _, flags, _, _, _, _, _, _, ref old @ ..])
                if flags & UPDATE_CONTAINS_NEW_TUPLE != 0 =>
            {
                (RowAction::Update, new, if flags & UPDATE_CONTAINS_OLD == 0 { &[] } else { old })
            }
            _ => return None,
        };
        Some(PlainRow { target: FileAndAction::new(block_header, action), new, old })
    }
}

/// An insert at any `wal_level` that is not speculative, with what redo needs.
#[derive(Debug, Clone, Copy)]
pub struct PlainInsert<'wal> {
    /// The row's file.
    pub file: RelFileLocator,
    /// The row's page.
    pub block: u32,
    /// Whether redo starts from an empty page.
    pub will_init: bool,
    /// The row's line pointer.
    pub offset: u16,
    /// The logged tuple.
    pub tuple: &'wal [u8],
}

impl<'wal> PlainInsert<'wal> {
    /// Reads `record` if it is such an insert. Any record may be given.
    #[inline(always)]
    pub fn parse(record: &Record<'wal>) -> Option<PlainInsert<'wal>> {
        if (record.rmgr(), record.info() & OPCODE_MASK) != (Rmgr::HEAP, INSERT) {
            return None;
        }
        let (header, tuple, &[low, high, flags, ..]) = simple_parts(record)? else { return None };
        let is_plain = flags & INSERT_IS_SPECULATIVE == 0 && header[1] & FORK_MASK == 0 && !tuple.is_empty();
        is_plain.then_some(PlainInsert {
            file: FileAndAction::new(header, RowAction::Insert).file(),
            block: u32::from_le_bytes(*header.last_chunk()?),
            will_init: header[1] & WILL_INIT != 0,
            offset: u16::from_le_bytes([low, high]),
            tuple,
        })
    }
}

/// The file of a record that only locks, prunes or freezes rows.
#[inline(always)]
pub fn upkeep_file(record: &Record<'_>) -> Option<RelFileLocator> {
    match (record.rmgr(), record.info() & OPCODE_MASK) {
        (Rmgr::HEAP, LOCK) | (Rmgr::HEAP2, PRUNE_FIRST..=PRUNE_LAST | LOCK_UPDATED) => {
            Some(FileAndAction::new(simple_parts(record)?.0, RowAction::Update).file())
        }
        _ => None,
    }
}
