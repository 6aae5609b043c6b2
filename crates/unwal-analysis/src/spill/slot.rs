//! The open transactions of the modelled slot, and their snapshots: what no budget has a say in.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};
use unwal_core::{Lsn, Oid, Xid};
use unwal_decode::weight;
use unwal_wal::records::XidList;

use super::budgets::Budgets;
use super::buffer::Rules;
use super::change::{Change, Kind};
use super::files::{BOOKKEEPING, FileId, Files};
use super::forecast::{Cause, Culprit, Outcome};

#[derive(Debug, Default)]
pub(super) struct Transaction {
    xid: Xid,
    pub(super) top: usize,
    age: u64,
    first_lsn: Lsn,
    /// Their ages and ids.
    children: BTreeSet<(u64, usize)>,
    pub(super) has_snapshot: bool,
    has_ddl: bool,
    pub(super) invalidations: usize,
    /// Whether a two-phase slot has read its `PREPARE`, and whether it has delivered it.
    pub(super) is_prepared: bool,
    pub(super) is_delivered: bool,
    /// The values whose chunks wait for their row, and the files that hold them.
    pub(super) toast_values: FxHashSet<Oid>,
    pub(super) toast_file: Option<FileId>,
    pub(super) last_table: Option<FileId>,
    subtransactions: u64,
    changes: u64,
    by_file: FxHashMap<FileId, u64>,
}

#[derive(Debug)]
pub(super) struct Slot<'a> {
    pub(super) rules: Rules,
    pub(super) is_two_phase: bool,
    pub(super) files: Files,
    pub(super) budgets: Budgets,
    pub(super) txns: Vec<Transaction>,
    pub(super) ids: FxHashMap<Xid, usize>,
    free_ids: Vec<usize>,
    opened: u64,
    /// The top-level transactions that have a base snapshot, in the order that they got it.
    writers: Vec<usize>,
    /// The transactions with DDL that a snapshot lists.
    committed_ddl: Vec<Xid>,
    doomed: &'a FxHashSet<Xid>,
}

impl<'a> Slot<'a> {
    pub(super) fn new(
        rules: Rules,
        is_two_phase: bool,
        files: Files,
        budgets: Budgets,
        doomed: &'a FxHashSet<Xid>,
    ) -> Slot<'a> {
        let (txns, ids, free_ids, opened, writers, committed_ddl) = Default::default();
        Slot {
            rules,
            is_two_phase,
            files,
            budgets,
            txns,
            ids,
            free_ids,
            opened,
            writers,
            committed_ddl,
            doomed,
        }
    }

    /// The id of `xid`, which is opened if it is new.
    pub(super) fn open(&mut self, xid: Xid, lsn: Lsn) -> usize {
        if let Some(&id) = self.ids.get(&xid) {
            return id;
        }
        let id = self.free_ids.pop().unwrap_or_else(|| {
            self.txns.push(Transaction::default());
            self.txns.len() - 1
        });
        self.opened += 1;
        let (age, is_doomed) = (self.opened, self.doomed.contains(&xid));
        self.txns[id] = Transaction { xid, top: id, age, first_lsn: lsn, ..Transaction::default() };
        self.ids.insert(xid, id);
        self.budgets.each(|buffer| buffer.open(id, xid, age, is_doomed));
        id
    }

    /// `ReorderBufferAssignChild`.
    pub(super) fn adopt(&mut self, top: usize, id: usize) {
        let is_single = |id: usize| self.txns[id].top == id;
        if top == id || !is_single(top) || !is_single(id) || !self.txns[id].children.is_empty() {
            return;
        }
        let child = &mut self.txns[id];
        child.top = top;
        let (age, changes, by_file) = (child.age, child.changes, std::mem::take(&mut child.by_file));
        if std::mem::take(&mut child.has_snapshot) {
            self.writers.retain(|&writer| writer != id);
            self.take_snapshot(top);
        }
        let parent = &mut self.txns[top];
        parent.children.insert((age, id));
        parent.subtransactions += 1;
        parent.changes += changes;
        by_file.into_iter().for_each(|(file, bytes)| *parent.by_file.entry(file).or_default() += bytes);
        self.budgets.each(|buffer| buffer.adopt(top, id));
    }

    /// 13 names subtransactions only in batches, and at the end.
    pub(super) fn adopt_all(&mut self, top: usize, subxacts: XidList<'_>) {
        for xid in subxacts.iter() {
            if let Some(&id) = self.ids.get(&xid) {
                self.adopt(top, id);
            }
        }
    }

    /// `SnapBuildProcessChange`.
    #[inline]
    pub(super) fn take_snapshot(&mut self, id: usize) {
        let top = self.txns[id].top;
        if !std::mem::replace(&mut self.txns[top].has_snapshot, true) {
            self.writers.push(top);
        }
    }

    pub(super) fn mark_ddl(&mut self, id: usize) {
        let top = self.txns[id].top;
        (self.txns[id].has_ddl, self.txns[top].has_ddl) = (true, true);
        self.files.note_ddl();
    }

    #[inline]
    pub(super) fn queue(&mut self, id: usize, change: Change, now: Lsn) {
        let top = self.txns[id].top;
        self.txns[top].changes += 1;
        *self.txns[top].by_file.entry(change.file).or_default() += change.weight;
        self.budgets.queue(id, &change, now, &self.writers);
    }

    pub(super) fn queue_internal(&mut self, id: usize, extra: usize, lsn: Lsn) {
        let weight = (weight::CHANGE + extra) as u64;
        self.queue(id, Change { lsn, weight, file: BOOKKEEPING, kind: Kind::Internal }, lsn);
    }

    /// `SnapBuildCommitTxn`: after DDL, all writers get a snapshot, and the others its invalidations.
    pub(super) fn distribute_ddl(&mut self, top: usize, lsn: Lsn) {
        let txn = &self.txns[top];
        let children = txn.children.iter().map(|&(_, id)| &self.txns[id]);
        let known = self.committed_ddl.len();
        self.committed_ddl.extend(children.filter(|child| child.has_ddl).map(|child| child.xid));
        if !txn.has_ddl && self.committed_ddl.len() == known {
            return;
        }
        self.committed_ddl.push(txn.xid);
        let invalidations = txn.invalidations * weight::INVALIDATION;
        let snapshot = weight::snapshot(self.rules.version, self.committed_ddl.len());
        self.files.note_ddl();
        self.take_snapshot(top);
        let mut writers = self.writers.clone();
        writers.retain(|&id| !self.txns[id].is_prepared);
        writers.sort_by_key(|&id| self.txns[id].age);
        for id in writers {
            self.queue_internal(id, snapshot, lsn);
            if id != top && invalidations > 0 {
                self.queue_internal(id, invalidations, lsn);
            }
        }
    }

    /// Ends a (sub)transaction, with its subtransactions.
    pub(super) fn close(&mut self, id: usize, lsn: Lsn, outcome: Outcome) {
        for (_, child) in std::mem::take(&mut self.txns[id].children) {
            self.close(child, lsn, outcome);
        }
        let txn = std::mem::take(&mut self.txns[id]);
        self.txns[txn.top].children.remove(&(txn.age, id));
        if txn.has_snapshot {
            self.writers.retain(|&writer| writer != id);
        }
        if txn.has_ddl {
            self.files.note_ddl();
        }
        self.ids.remove(&txn.xid);
        self.free_ids.push(id);
        self.budgets.each(|buffer| buffer.close(id, lsn, || txn.describe(&self.files, lsn, outcome)));
    }

    /// Ends the top-level transactions that `is_over`, oldest first.
    pub(super) fn close_all(&mut self, lsn: Lsn, outcome: Outcome, is_over: impl Fn(Xid) -> bool) {
        let ended = self.ids.iter().filter(|&(&xid, &id)| self.txns[id].top == id && is_over(xid));
        let ended: BTreeSet<(u64, usize)> = ended.map(|(_, &id)| (self.txns[id].age, id)).collect();
        ended.into_iter().for_each(|(_, id)| self.close(id, lsn, outcome));
    }

    /// `SnapBuildProcessRunningXacts` and `ReorderBufferAbortOld`.
    pub(super) fn forget_before(&mut self, oldest_running: Xid, lsn: Lsn) {
        self.committed_ddl.retain(|xid| !xid.precedes(oldest_running));
        self.close_all(lsn, Outcome::Aborted, |xid| xid.precedes(oldest_running));
    }
}

impl Transaction {
    fn describe(&self, files: &Files, last_lsn: Lsn, outcome: Outcome) -> Culprit {
        let mut by_cause: BTreeMap<&Cause, u64> = BTreeMap::new();
        for (&file, bytes) in &self.by_file {
            *by_cause.entry(files.cause(file)).or_default() += bytes;
        }
        let main_cause = by_cause.into_iter().max_by_key(|&(_, bytes)| bytes);
        Culprit {
            xid: self.xid,
            first_lsn: self.first_lsn,
            last_lsn,
            outcome,
            subtransactions: self.subtransactions,
            changes: self.changes,
            bytes: self.by_file.values().sum(),
            spill_count: 0,
            spill_bytes: 0,
            stream_bytes: 0,
            main_cause: main_cause.map_or(Cause::Catalog, |(cause, _)| cause.clone()),
        }
    }
}
