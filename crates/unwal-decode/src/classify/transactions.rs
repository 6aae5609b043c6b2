//! Classifies the ends of transactions: commits, aborts, crashes and the two phases of prepared transactions.
//!
//! In two-phase mode a transaction is delivered at its `PREPARE`. If that lies before the start of the stream, its
//! changes are kept and delivered just before its commit, as the server does, unless an earlier run delivered them.

use rustc_hash::FxHashSet;
use unwal_catalog::OwnWrites;
use unwal_core::{Feature, Lsn, Oid, OriginId, Xid};
use unwal_types::{Name, Timestamp};
use unwal_wal::Record;
use unwal_wal::records::{XactEnd, XactOutcome, XidList};

use super::{AttributedRecord, Classified, Classifier, Delivery, Level, NextStage};
use crate::consumer::Subject;
use crate::decoder::OpenTransactions;
use crate::error::{DecodeError, Result};
use crate::event::{StreamAbort, Transaction};

/// A transaction between its two phases.
#[derive(Debug)]
pub(super) struct Prepared {
    /// The transaction as of its `PREPARE`.
    txn: Transaction,
    changes: PreparedChanges,
    /// A position that none of its records lies before.
    needs_from: Lsn,
}

/// What became of a transaction's changes at its `PREPARE`.
#[derive(Debug, Clone, Copy)]
enum PreparedChanges {
    Delivered,
    /// They go out just before the commit.
    Deferred,
    /// An earlier run delivered them, or their origin is not wanted.
    Skipped,
}

impl Classifier {
    /// Takes a commit, an abort or a `PREPARE`.
    #[inline(never)]
    pub(super) fn take_end(&mut self, record: &Record<'_>, next: &mut impl NextStage) -> Result {
        let xact = self.state.xacts.observe(record)?;
        let body = record.body()?;
        self.catch_up_sequences(record.lsn(), next)?;
        match &XactEnd::parse(&body) {
            Ok(end) => self.end(&AttributedRecord { record, xact, origin: body.origin() }, end, next),
            Err(error) => Err((*error).into()),
        }
    }

    #[inline(always)]
    fn end(&mut self, source: &AttributedRecord<'_>, end: &XactEnd<'_>, next: &mut impl NextStage) -> Result {
        let lsn = source.record.lsn();
        if self.minimal.note_end(end) {
            self.refuse_minimal(lsn)?;
        }
        match end.outcome {
            XactOutcome::Prepare => return self.prepare(source, end, next),
            XactOutcome::Abort => self.abort(source, end, next)?,
            XactOutcome::Commit => {
                // At `logical` every commit names its database, and otherwise only one that invalidates caches does.
                if self.state.level == Level::Unknown && end.invalidations.is_empty() {
                    self.set_level(if end.database.is_some() { Level::Logical } else { Level::Replica });
                }
                let first_lsn =
                    self.state.xacts.find(end.xid).map_or(Lsn::MAX, |xact| self.state.xacts[xact].first_lsn);
                let invalidations = end.invalidations.len();
                if invalidations > 0 {
                    self.invalidate(end.invalidations, lsn, next)?;
                    self.selection.reset();
                    self.extensions.has_checked_tables = false;
                }
                self.commit(source, end, next)?;
                if !self.invalidations.is_empty() {
                    self.repeat_invalidations(first_lsn, next)?;
                }
                if invalidations > 0 && self.needs.streaming {
                    next.take(Classified::DdlCommit { lsn, invalidations }, &self.state)?;
                }
            }
        }
        self.has_ended_any = true;
        self.extensions.note_end(end);
        self.state.start.note_ended(end.xids(), source.record.end());
        if self.needs.undo {
            end.xids().for_each(|xid| _ = self.catalogs_written.remove(&xid));
        }
        if self.kept_toast.may_have_values(&self.state) {
            self.kept_toast.note_end(end, lsn, &self.state.catalog)?;
        }
        for file in end.dropped_files.iter().filter_map(|file| self.state.catalog.file_key(file)) {
            self.catalog_files.remove(&file);
            self.pages.iter_mut().for_each(|pages| pages.forget_file(file));
        }
        Ok(())
    }

    #[inline(always)]
    fn commit(
        &mut self,
        source: &AttributedRecord<'_>,
        commit: &XactEnd<'_>,
        next: &mut impl NextStage,
    ) -> Result {
        let lsn = source.record.lsn();
        self.last_commit_time = Some(Timestamp(commit.time));
        let own_writes = self.state.catalog.commit(commit, lsn);
        let prepared = if commit.is_second_phase { self.prepared.remove(&commit.xid) } else { None };
        if !(self.is_wanted(source, commit, next) && self.state.start.admits_commit(commit.xid, lsn)?) {
            return self.discard(source, commit, next);
        }
        if commit.database.is_none() && self.state.level == Level::Logical {
            return Err(DecodeError::NotLogical { lsn, xid: commit.xid });
        }
        let mut txn = self.transaction(source, commit);
        txn.local_commit_time = Timestamp(commit.time);
        let Some(Prepared { txn: mut first_phase, changes, .. }) = prepared else {
            return self.deliver(&mut txn, commit, &own_writes, next);
        };
        match changes {
            PreparedChanges::Delivered => {}
            PreparedChanges::Deferred => self.deliver(&mut first_phase, commit, &own_writes, next)?,
            PreparedChanges::Skipped => self.discard(source, commit, next)?,
        }
        txn.gid = first_phase.gid;
        txn.first_lsn = first_phase.first_lsn;
        next.take(Classified::CommitPrepared(txn), &self.state)
    }

    #[inline(never)]
    fn abort(
        &mut self,
        source: &AttributedRecord<'_>,
        abort: &XactEnd<'_>,
        next: &mut impl NextStage,
    ) -> Result {
        let lsn = source.record.lsn();
        self.state.catalog.abort(abort, lsn);
        self.discard(source, abort, next)?;
        let prepared = self.prepared.remove(&abort.xid);
        if !(self.needs.two_phase
            && abort.is_second_phase
            && self.is_wanted(source, abort, next)
            && self.state.start.covers(lsn))
        {
            return Ok(());
        }
        // The consumer may have had the first phase from an earlier run, and would hold it for ever.
        let Some(Prepared { txn: prepared, .. }) = prepared else {
            return self.state.start.require_whole(abort.xid, lsn);
        };
        let txn = Transaction {
            first_lsn: prepared.first_lsn,
            gid: prepared.gid.clone(),
            ..self.transaction(source, abort)
        };
        next.take(Classified::RollbackPrepared { txn, prepared }, &self.state)
    }

    #[inline(never)]
    fn prepare(
        &mut self,
        source: &AttributedRecord<'_>,
        prepare: &XactEnd<'_>,
        next: &mut impl NextStage,
    ) -> Result {
        let lsn = source.record.lsn();
        let gid = prepare.gid.unwrap_or_default();
        let xacts = &self.state.xacts;
        // The server passes over a transaction that has written no other record, and from 18 one that has only locked rows.
        // Below `logical`, its subtransactions still count as transactions of their own.
        let has_records = prepare.xids().filter_map(|xid| xacts.get(xid)).any(|xact| {
            if Feature::SKIPS_PREPARE_WITHOUT_CHANGES.is_in(source.record.version()) {
                xacts[xact].state.has_written
            } else {
                xacts[xact].first_lsn < lsn
            }
        });
        let is_ours = prepare.database == Some(self.state.catalog.database().oid);
        if !(self.needs.two_phase && is_ours && has_records && next.wants(Subject::Prepare(gid))) {
            return Ok(());
        }
        let needs_from = xacts.iter().map(|(_, xact)| xact.earliest_lsn).min().unwrap_or(lsn);
        let mut txn = Transaction { gid: Some(Name::from(gid)), ..self.transaction(source, prepare) };
        let is_in_stream = self.state.start.admits_open(prepare.xid, lsn);
        let changes = if is_in_stream && self.wants_origin(source.origin, next) {
            let own_writes = self.state.catalog.prepare(prepare, lsn);
            self.deliver(&mut txn, prepare, &own_writes, next)?;
            PreparedChanges::Delivered
        } else if !is_in_stream && !self.delivered_prepares.contains(&lsn) {
            PreparedChanges::Deferred
        } else {
            PreparedChanges::Skipped
        };
        self.prepared.insert(prepare.xid, Prepared { txn, changes, needs_from });
        Ok(())
    }

    /// Closes the transaction, fills in the position of its first record, and has the next stage deliver it.
    #[inline(always)]
    fn deliver(
        &mut self,
        txn: &mut Transaction,
        end: &XactEnd<'_>,
        own_writes: &OwnWrites,
        next: &mut impl NextStage,
    ) -> Result {
        if own_writes.is_unordered() {
            return Err(DecodeError::UnorderedDdl { xid: txn.xid, lsn: txn.commit_lsn });
        }
        self.refuse_extensions(end, txn.commit_lsn, next)?;
        self.parts.clear();
        let mut first_lsn = txn.commit_lsn;
        let mut has_written = false;
        if let Some((index, xact)) = self.state.xacts.remove(end.xid) {
            self.parts.push(index);
            first_lsn = xact.first_lsn;
            has_written = xact.state.has_written;
        }
        // The transaction has taken its assigned subtransactions with it, which mostly leaves none to look for.
        if !end.subxacts.is_empty() && !self.state.xacts.is_empty() {
            for (index, subxact) in end.subxacts.iter().filter_map(|xid| self.state.xacts.remove(xid)) {
                self.parts.push(index);
                has_written |= subxact.state.has_written;
            }
        }
        txn.first_lsn = first_lsn;
        let delivery = Delivery {
            txn,
            parts: &self.parts,
            subxacts: end.subxacts,
            own_writes,
            has_written,
            ran_ddl: !end.invalidations.is_empty(),
            catalogs_written: if self.needs.undo { self.catalogs_written_by(end) } else { Vec::new() },
        };
        next.deliver(delivery, &self.state)
    }

    /// Closes a transaction that is not delivered.
    #[inline(never)]
    fn discard(
        &mut self,
        source: &AttributedRecord<'_>,
        end: &XactEnd<'_>,
        next: &mut impl NextStage,
    ) -> Result {
        let time = Timestamp(end.origin.map_or(end.time, |(_, time)| time));
        self.discard_xids(end.xids(), source.record.end(), time, next)
    }

    fn discard_xids(
        &mut self,
        xids: impl Iterator<Item = Xid>,
        lsn: Lsn,
        time: Timestamp,
        next: &mut impl NextStage,
    ) -> Result {
        self.parts.clear();
        for subxid in xids {
            if self.needs.streaming
                && let Some(top) = self.state.xacts.get(subxid)
            {
                let abort = StreamAbort { xid: self.state.xacts[top].xid, subxid, lsn, time };
                next.take(Classified::Rollback(abort), &self.state)?;
            }
            self.parts.extend(self.state.xacts.remove(subxid).map(|(index, _)| index));
        }
        next.take(Classified::Discard(&self.parts), &self.state)
    }

    /// Ends the transactions before `oldest_running`, of which a crash has left no abort record.
    pub(super) fn end_crashed(
        &mut self,
        oldest_running: Xid,
        record: &Record<'_>,
        next: &mut impl NextStage,
    ) -> Result {
        self.discard_xids(
            self.state.xacts.crashed(oldest_running).into_iter(),
            Lsn::ZERO,
            Timestamp(0),
            next,
        )?;
        self.minimal.note_crashed(oldest_running);
        self.extensions.note_crashed(oldest_running);
        self.catalogs_written.retain(|xid, _| !xid.precedes(oldest_running));
        self.kept_toast.note_crashed(oldest_running, record.lsn())?;
        self.state.catalog.abort_older_than(oldest_running, record.lsn());
        self.state.start.note_ended_before(oldest_running, record.end());
        Ok(())
    }

    /// Takes the record that names the parent of subtransactions, where their own records do not.
    pub(super) fn assign(
        &mut self,
        top: Xid,
        subxacts: XidList<'_>,
        lsn: Lsn,
        next: &mut impl NextStage,
    ) -> Result {
        let xacts = &mut self.state.xacts;
        let top = xacts.open(top, lsn);
        self.parts.clear();
        for subxact in subxacts.iter() {
            if let Some((index, separate)) = xacts.assign(top, subxact) {
                xacts[top].state.has_written |= separate.state.has_written;
                self.parts.push(index);
            }
        }
        next.take(Classified::Assignment { top, subxacts: &self.parts }, &self.state)
    }

    pub(crate) fn open_transactions(&self) -> OpenTransactions {
        let tracked = self.state.xacts.iter().map(|(_, xact)| (xact.xid, xact.earliest_lsn));
        let prepared = self.prepared.iter().map(|(&xid, prepared)| (xid, prepared.needs_from));
        let partial = self.state.start.partial_xids().map(|xid| (xid, Lsn::ZERO));
        let (mut xids, starts): (Vec<Xid>, Vec<Lsn>) = tracked.chain(prepared).chain(partial).unzip();
        xids.sort_by_key(|xid| xid.0);
        xids.dedup();
        OpenTransactions { xids, since: starts.into_iter().min() }
    }

    /// Whether the transaction belongs to this database, or to none, and has an origin that is wanted.
    #[inline(always)]
    fn is_wanted(&self, source: &AttributedRecord<'_>, end: &XactEnd<'_>, next: &mut impl NextStage) -> bool {
        end.database
            .is_none_or(|database| database == self.state.catalog.database().oid || database == Oid::INVALID)
            && self.wants_origin(source.origin, next)
    }

    #[inline(always)]
    fn transaction(&self, source: &AttributedRecord<'_>, end: &XactEnd<'_>) -> Transaction {
        let AttributedRecord { record, origin, .. } = *source;
        let (origin_lsn, time) = end.origin.unwrap_or((Lsn::ZERO, end.time));
        let name = || self.state.catalog.snapshot(record.lsn(), &OwnWrites::default()).origin_name(origin);
        Transaction {
            xid: end.xid,
            commit_lsn: record.lsn(),
            end_lsn: record.end(),
            commit_time: Timestamp(time),
            origin,
            origin_name: if origin == OriginId::LOCAL { None } else { name() },
            origin_lsn,
            ..Transaction::default()
        }
    }

    #[cold]
    fn catalogs_written_by(&self, end: &XactEnd<'_>) -> Vec<Name> {
        let files: FxHashSet<_> =
            end.xids().filter_map(|xid| self.catalogs_written.get(&xid)).flatten().collect();
        let owners = files.into_iter().filter_map(|&file| self.state.catalog.file_owner(file, None));
        // A user's table can be declared a catalog too. Its rows are delivered like any others.
        owners.filter(|owner| owner.oid < Oid::FIRST_NORMAL).map(|owner| owner.name).collect()
    }
}
