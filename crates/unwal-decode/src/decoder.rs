//! The decoder: takes records in order, and acts on the ends of transactions.

use std::io::Write;
use std::path::PathBuf;

use rustc_hash::FxHashSet;
use unwal_catalog::{Catalog, FileKey, Follower, OwnWrites};
use unwal_core::{ByteSize, Lsn, Oid, OriginId, PgVersion, Xid};
use unwal_reorder::{Counters, ReorderBuffer};
use unwal_types::{Settings, Timestamp};
use unwal_wal::records::{Completion, LogicalMessage, RunningXacts, XactRecord, XlogRecord};
use unwal_wal::{Body, Record, Rmgr};

use crate::buffered::{Head, Kind};
use crate::emit::{Emitter, Workspace};
use crate::error::DecodeError;
use crate::event::{Message, Transaction};
use crate::output::{Frames, Framing, Output};
use crate::plugin::{Capabilities, OutputPlugin};
use crate::start::{EarlierWal, Start};

/// How a [`Decoder`] works.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    /// Commits that start here or later are delivered. By default, all that can be.
    pub startpos: Option<Lsn>,
    /// The memory for the changes of all open transactions; 64 MB by default.
    pub work_mem: ByteSize,
    /// Where changes go beyond that; by default the system's temporary folder.
    pub spill_dir: Option<PathBuf>,
    /// How messages are set apart.
    pub framing: Framing,
    /// How values are printed.
    pub settings: Settings,
}

impl Default for Options {
    fn default() -> Options {
        let (framing, settings) = Default::default();
        Options { startpos: None, work_mem: ByteSize(64 << 20), spill_dir: None, framing, settings }
    }
}

/// What a [`Decoder`] has done so far.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// Every commit from here on was delivered. `None` if no start position was given and a
    /// transaction whose first records are lacking is still open.
    pub start_lsn: Option<Lsn>,
    /// The commits after the catalog's position that were left out for the sake of such transactions.
    pub skipped_commits: u64,
    /// The reorder buffer's counters.
    pub counters: Counters,
}

/// A state machine from WAL records to a plugin's output.
pub struct Decoder<'a> {
    pub(crate) follower: Follower,
    pub(crate) buffer: ReorderBuffer,
    /// The files that the server has logged command ids for, as it does for catalogs.
    pub(crate) catalog_files: FxHashSet<FileKey>,
    start: Start,
    workspace: Workspace,
    settings: Settings,
    plugin: &'a mut dyn OutputPlugin,
    capabilities: Capabilities,
    wants_local: bool,
    frames: Frames,
    sink: &'a mut dyn Write,
}

impl<'a> Decoder<'a> {
    /// A decoder that must be fed every record from the catalog's `restart_lsn` on, or from earlier
    /// as `earlier` promises.
    pub fn new(
        catalog: Catalog,
        earlier: EarlierWal,
        options: Options,
        plugin: &'a mut dyn OutputPlugin,
        sink: &'a mut dyn Write,
    ) -> Result<Decoder<'a>, DecodeError> {
        let Options { startpos, work_mem, spill_dir, framing, settings } = options;
        let capabilities = plugin.startup(&catalog.database().context(&settings)?)?;
        let mut buffer = ReorderBuffer::new(work_mem, spill_dir.clone().unwrap_or_else(std::env::temp_dir));
        if spill_dir.is_some() {
            buffer.check_spill_dir()?;
        }
        Ok(Decoder {
            start: Start::new(catalog.position(), startpos, earlier),
            follower: Follower::new(catalog),
            buffer,
            catalog_files: FxHashSet::default(),
            workspace: Workspace::default(),
            settings,
            wants_local: plugin.wants_origin(OriginId::LOCAL),
            plugin,
            capabilities,
            frames: Frames::new(framing, capabilities.binary),
            sink,
        })
    }

    /// Takes in the next record. After an error, only [`Decoder::flush`] is of use.
    #[inline(always)]
    pub fn feed(&mut self, record: &Record<'_>) -> Result<(), DecodeError> {
        let xid = record.xid();
        // Where a transaction's first record lies is part of the output, whatever that record is.
        if xid.is_normal() && !self.buffer.is_open(xid) {
            self.first_record(record)?;
        }
        match record.rmgr() {
            Rmgr::HEAP | Rmgr::HEAP2 => self.heap_record(record, &record.body()?),
            Rmgr::TRANSACTION => self.transaction_record(record),
            Rmgr::XLOG
            | Rmgr::STORAGE
            | Rmgr::DATABASE
            | Rmgr::RELMAP
            | Rmgr::STANDBY
            | Rmgr::LOGICAL_MESSAGE => self.rare_record(record),
            _ => Ok(()),
        }
    }

    /// Writes out the messages that are still buffered.
    pub fn flush(&mut self) -> Result<(), DecodeError> {
        self.frames.drain_to(self.sink).and_then(|()| self.sink.flush()).map_err(DecodeError::Output)
    }

    /// What has been done so far.
    pub fn summary(&self) -> Summary {
        Summary {
            start_lsn: self.start.lsn(),
            skipped_commits: self.start.skipped_commits,
            counters: self.buffer.counters(),
        }
    }

    #[inline]
    pub(crate) fn wants_origin(&self, origin: OriginId) -> bool {
        if origin == OriginId::LOCAL { self.wants_local } else { self.plugin.wants_origin(origin) }
    }

    #[inline(never)]
    fn first_record(&mut self, record: &Record<'_>) -> Result<(), DecodeError> {
        match record.body()?.top_xid() {
            Some(top) => self.buffer.assign(top, [record.xid()], record.lsn())?,
            None => self.buffer.observe(record.xid(), record.lsn()),
        }
        Ok(())
    }

    #[inline(never)]
    fn transaction_record(&mut self, record: &Record<'_>) -> Result<(), DecodeError> {
        let body = record.body()?;
        let (xid, completion) = match XactRecord::parse(&body)? {
            XactRecord::Commit(commit) => {
                let xid = commit.prepared_xid.unwrap_or(record.xid());
                self.commit(xid, &commit, record, &body)?;
                (xid, commit)
            }
            XactRecord::Abort(abort) => {
                let xid = abort.prepared_xid.unwrap_or(record.xid());
                self.follower.abort(xid, &abort, record.lsn());
                self.buffer.abort(xid, abort.subxacts.iter());
                (xid, abort)
            }
            // Later versions name the parent in each subtransaction's first record instead.
            XactRecord::Assignment { top, subxacts } if record.version() == PgVersion::V13 => {
                return Ok(self.buffer.assign(top, subxacts.iter(), record.lsn())?);
            }
            _ => return Ok(()),
        };
        self.start.ended(completion.subxacts.iter().chain([xid]), record.end());
        for file in completion.dropped_files.iter().filter_map(|file| self.follower.file_key(file)) {
            self.catalog_files.remove(&file);
        }
        if self.follower.has_old_versions() {
            self.follower.forget_before(self.buffer.oldest_lsn().unwrap_or(record.end()));
        }
        Ok(())
    }

    fn commit(
        &mut self,
        xid: Xid,
        commit: &Completion<'_>,
        record: &Record<'_>,
        body: &Body<'_>,
    ) -> Result<(), DecodeError> {
        let lsn = record.lsn();
        let own_writes: OwnWrites = self.follower.commit(xid, commit, lsn);
        let is_ours = commit
            .database
            .is_none_or(|database| [Oid::INVALID, self.follower.database().oid].contains(&database));
        if !(is_ours && self.wants_origin(body.origin()) && self.start.admits(xid, lsn)?) {
            self.buffer.abort(xid, commit.subxacts.iter());
            return Ok(());
        }
        if commit.database.is_none() {
            return Err(DecodeError::NotLogical { lsn, xid });
        }
        if own_writes.is_unordered() {
            return Err(DecodeError::UnorderedDdl { xid, lsn });
        }
        let mut replay = self.buffer.commit(xid, commit.subxacts.iter());
        if !replay.has_written() && !commit.has_invalidations {
            return Ok(());
        }
        let (origin_lsn, time) = commit.origin.unwrap_or((Lsn::ZERO, commit.time));
        let txn = Transaction {
            xid,
            first_lsn: replay.first_lsn().unwrap_or(lsn),
            commit_lsn: lsn,
            end_lsn: record.end(),
            commit_time: Timestamp(time),
            origin: body.origin(),
            origin_lsn,
        };
        let context = self.follower.database().context(&self.settings)?;
        Emitter {
            plugin: self.plugin,
            out: Output { frames: &mut self.frames, sink: self.sink, context: &context, lsn, xid },
            workspace: &mut self.workspace,
            follower: &self.follower,
            own_writes: &own_writes,
            txn: &txn,
            wants_rewrites: self.capabilities.rewrites,
        }
        .transaction(&mut replay)
    }

    #[inline(never)]
    fn rare_record(&mut self, record: &Record<'_>) -> Result<(), DecodeError> {
        let (body, lsn) = (record.body()?, record.lsn());
        match record.rmgr() {
            Rmgr::LOGICAL_MESSAGE => return self.message(record, &body),
            Rmgr::STANDBY => {
                if let Some(running) = RunningXacts::parse(&body)? {
                    self.buffer.abort_older_than(running.oldest_running_xid);
                    self.follower.abort_older_than(running.oldest_running_xid, lsn);
                    self.start.ended_before(running.oldest_running_xid, record.end());
                }
                return Ok(());
            }
            Rmgr::XLOG => {
                if let XlogRecord::ParameterChange(level) = XlogRecord::parse(&body)?
                    && !level.is_logical()
                    && lsn >= self.follower.position().consistent_lsn
                {
                    return Err(DecodeError::WalLevel { lsn, level });
                }
            }
            _ => {}
        }
        Ok(self.follower.apply(record, &body)?)
    }

    fn message(&mut self, record: &Record<'_>, body: &Body<'_>) -> Result<(), DecodeError> {
        let LogicalMessage { database, transactional, prefix, content, .. } = LogicalMessage::parse(body)?;
        if database != self.follower.database().oid || !self.wants_origin(body.origin()) {
            return Ok(());
        }
        let (lsn, xid) = (record.end(), record.xid());
        if transactional {
            let head =
                Head { kind: Kind::Message, flags: 0, origin: body.origin(), file: FileKey::default() };
            return self.buffer_change(record, head, &[&lsn.0.to_le_bytes(), prefix].concat(), Some(content));
        }
        if self.start.covers(record.lsn()) {
            let context = self.follower.database().context(&self.settings)?;
            let mut out = Output { frames: &mut self.frames, sink: self.sink, context: &context, lsn, xid };
            self.plugin.message(&mut out, None, &Message { lsn, xid, prefix, content })?;
        }
        Ok(())
    }
}

impl std::fmt::Debug for Decoder<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Decoder").field("summary", &self.summary()).finish_non_exhaustive()
    }
}
