//! The ends of transactions: the records of `access/xact.h`.

use nom::Parser;
use nom::bytes::complete::take_until;
use nom::number::complete::{le_i64, le_u8, le_u16, le_u32};
use unwal_core::{Lsn, Oid, PgVersion, Xid};

use super::fields::{FileList, Parsed, XidList, bytes, counted, items, lsn, main_data, malformed, oid, xid};
use super::invalidations::Invalidations;
use crate::body::{Body, MalformedRecord};
use crate::layout::dropped_stats_size;
use crate::logical::LogicalRecord;
use crate::record::{Record, Rmgr};

pub(super) const OPCODE_MASK: u8 = 0x70;
pub(super) const HAS_INFO: u8 = 0x80;

pub(super) const HAS_DBINFO: u32 = 1 << 0;
pub(super) const HAS_SUBXACTS: u32 = 1 << 1;
pub(super) const HAS_RELFILELOCATORS: u32 = 1 << 2;
pub(super) const HAS_INVALS: u32 = 1 << 3;
const HAS_TWOPHASE: u32 = 1 << 4;
const HAS_ORIGIN: u32 = 1 << 5;
const HAS_GID: u32 = 1 << 7;
pub(super) const HAS_DROPPED_STATS: u32 = 1 << 8;

const TWOPHASE_MAGIC: u32 = 0x57F9_4534;

/// How a transaction ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum XactOutcome {
    /// `COMMIT` or `COMMIT PREPARED`.
    Commit,
    /// `ROLLBACK`, of a transaction, a subtransaction or a prepared transaction.
    Abort,
    /// `PREPARE TRANSACTION`. The transaction stays open until a commit or an abort follows.
    Prepare,
}

/// A commit, an abort or a `PREPARE`.
#[derive(Debug, Clone, Copy)]
pub struct XactEnd<'wal> {
    /// How the transaction ends.
    pub outcome: XactOutcome,
    /// The transaction that ends. For a prepared transaction, this differs from the record's own xid.
    pub xid: Xid,
    /// Microseconds since 2000-01-01 00:00 UTC.
    pub time: i64,
    /// The transaction's database; invalid for a process that has none. With `wal_level = logical`
    /// every commit has this.
    pub database: Option<Oid>,
    /// The subtransactions that end too. Those that were rolled back earlier are not listed.
    pub subxacts: XidList<'wal>,
    /// The files that are deleted now.
    pub dropped_files: FileList<'wal>,
    /// What a commit invalidates in caches.
    pub invalidations: Invalidations<'wal>,
    /// Whether this is `COMMIT PREPARED` or `ROLLBACK PREPARED`.
    pub is_second_phase: bool,
    /// The prepared transaction's name.
    pub gid: Option<&'wal [u8]>,
    /// The commit's position and time at its replication origin.
    pub origin: Option<(Lsn, i64)>,
}

/// Reads a record of [`Rmgr::TRANSACTION`].
#[inline]
pub(crate) fn transaction<'wal>(body: &Body<'wal>) -> Result<LogicalRecord<'wal>, MalformedRecord> {
    let version = body.version;
    match body.info & OPCODE_MASK {
        ..=0x40 => XactEnd::parse(body).map(LogicalRecord::End),
        0x50 => main_data(body, "assignment", |input| {
            let (input, (top, subxacts)) = (xid, counted.map(XidList)).parse(input)?;
            Ok((input, LogicalRecord::Assignment { top, subxacts }))
        }),
        0x60 => main_data(body, "invalidations", counted)
            .map(|messages| LogicalRecord::Invalidations(Invalidations { messages, version })),
        _ => Err(body.malformed("transaction opcode")),
    }
}

impl<'wal> XactEnd<'wal> {
    /// Reads `record` if it ends a transaction. Any other record costs only a look at its header.
    #[inline]
    pub fn of(record: &Record<'wal>) -> Result<Option<XactEnd<'wal>>, MalformedRecord> {
        if !XactEnd::is_in(record) {
            return Ok(None);
        }
        XactEnd::parse(&record.body()?).map(Some)
    }

    /// Reads a record for which [`XactEnd::is_in`] holds.
    #[inline(always)]
    pub fn parse(body: &Body<'wal>) -> Result<XactEnd<'wal>, MalformedRecord> {
        if body.info & OPCODE_MASK == 0x10 {
            return main_data(body, "prepare", |input| prepare(input, body.version));
        }
        match commit_or_abort(body.main, body) {
            Ok((_, end)) => Ok(end),
            Err(_) => Err(body.malformed(if is_commit(body.info) { "commit" } else { "abort" })),
        }
    }

    /// Reads the `PREPARE` that a file in `pg_twophase` holds.
    pub fn from_state_file(contents: &'wal [u8], version: PgVersion) -> Option<XactEnd<'wal>> {
        prepare(contents, version).ok().map(|(_, end)| end)
    }

    /// Whether `record` is a commit, an abort or a `PREPARE`.
    #[inline]
    pub fn is_in(record: &Record<'_>) -> bool {
        record.rmgr() == Rmgr::TRANSACTION && record.info() & OPCODE_MASK <= 0x40
    }

    /// The subtransactions that end here, and then the transaction itself.
    #[inline]
    pub fn xids(&self) -> impl Iterator<Item = Xid> + use<'wal> {
        self.subxacts.iter().chain([self.xid])
    }

    /// Reads only [`XactEnd::time`], if `record` is a commit. Any record may be given.
    #[inline(always)]
    pub fn commit_time(record: &Record<'_>) -> Option<i64> {
        if record.rmgr() != Rmgr::TRANSACTION || !is_commit(record.info()) {
            return None;
        }
        Some(i64::from_le_bytes(*record.body().ok()?.main.first_chunk()?))
    }

    /// The time of a commit, an abort or a `PREPARE`, without reading the rest of `body`.
    ///
    /// The record must be of [`Rmgr::TRANSACTION`].
    #[inline]
    pub fn time_in(body: &Body<'_>) -> Option<i64> {
        let offset = match body.info & OPCODE_MASK {
            // The time of a `PREPARE` follows its magic number, length, xid and database.
            0x10 => 16,
            ..=0x40 => 0,
            _ => return None,
        };
        Some(i64::from_le_bytes(*body.main.get(offset..)?.first_chunk()?))
    }
}

#[inline]
fn is_commit(info: u8) -> bool {
    matches!(info & OPCODE_MASK, 0x00 | 0x30)
}

#[inline(always)]
fn commit_or_abort<'wal>(input: &'wal [u8], body: &Body<'wal>) -> Parsed<'wal, XactEnd<'wal>> {
    let (input, time) = le_i64(input)?;
    let (input, xinfo) = part_if(body.info & HAS_INFO != 0, le_u32, input)?;
    let has = |part: u32| xinfo.unwrap_or(0) & part != 0;
    let statistics = |input| {
        let (input, count) = le_u32(input)?;
        let Some(size) = dropped_stats_size(body.version) else { return malformed() };
        bytes(input, (count as usize).saturating_mul(size))
    };
    // The parts do not come in the order of their flags.
    let (input, database) = part_if(has(HAS_DBINFO), (oid, oid), input)?;
    let (input, subxacts) = part_if(has(HAS_SUBXACTS), counted, input)?;
    let (input, files) = part_if(has(HAS_RELFILELOCATORS), counted, input)?;
    let (input, _) = part_if(has(HAS_DROPPED_STATS), statistics, input)?;
    let (input, invalidations) = part_if(has(HAS_INVALS), counted::<16>, input)?;
    let (input, prepared_xid) = part_if(has(HAS_TWOPHASE), xid, input)?;
    let (input, gid) = part_if(has(HAS_GID), (take_until(&b"\0"[..]), le_u8), input)?;
    let (input, origin) = part_if(has(HAS_ORIGIN), (lsn, le_i64), input)?;
    let end = XactEnd {
        outcome: if is_commit(body.info) { XactOutcome::Commit } else { XactOutcome::Abort },
        xid: prepared_xid.unwrap_or(body.xid),
        time,
        database: database.map(|(database, _tablespace)| database),
        subxacts: XidList(subxacts.unwrap_or_default()),
        dropped_files: FileList(files.unwrap_or_default()),
        invalidations: Invalidations { messages: invalidations.unwrap_or_default(), version: body.version },
        is_second_phase: prepared_xid.is_some(),
        gid: gid.map(|(gid, _terminator)| gid),
        origin,
    };
    Ok((input, end))
}

/// Does what `nom`'s `cond` does, but an absent part costs no call. Most commits lack nearly all parts.
#[inline(always)]
fn part_if<'wal, T>(
    is_present: bool,
    mut parser: impl Parser<&'wal [u8], Output = T, Error = ()>,
    input: &'wal [u8],
) -> Parsed<'wal, Option<T>> {
    if is_present { parser.parse(input).map(|(input, part)| (input, Some(part))) } else { Ok((input, None)) }
}

fn prepare(input: &[u8], version: PgVersion) -> Parsed<'_, XactEnd<'_>> {
    let (input, (magic, _length, xid, database, time, _owner, subxacts)) =
        (le_u32, le_u32, xid, oid, le_i64, oid, le_u32).parse(input)?;
    if magic != TWOPHASE_MAGIC {
        return malformed();
    }
    // Skip the counts of the files, and of any statistics, to drop on commit and on abort.
    let (input, _) = bytes(input, if dropped_stats_size(version).is_some() { 16 } else { 8 })?;
    let (input, (_invalidations, _init_file, gid_size, origin_lsn, origin_time)) =
        (le_u32, le_u16, le_u16, lsn, le_i64).parse(input)?;
    let (input, gid) = bytes(input, usize::from(gid_size).next_multiple_of(8))?;
    let gid = &gid[..usize::from(gid_size).saturating_sub(1)];
    let (input, subxacts) = items(input, subxacts)?;

    let end = XactEnd {
        outcome: XactOutcome::Prepare,
        xid,
        time,
        database: Some(database),
        subxacts: XidList(subxacts),
        dropped_files: FileList(&[]),
        invalidations: Invalidations { messages: &[], version },
        is_second_phase: false,
        gid: Some(gid),
        origin: Some((origin_lsn, if origin_time == 0 { time } else { origin_time })),
    };
    Ok((input, end))
}
