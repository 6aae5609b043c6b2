//! The summary of a transaction, and how the summaries of its subtransactions join it.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use unwal_core::{Lsn, Oid, RelFileLocator, Xid};
use unwal_types::Timestamp;

use super::names::RelationName;

/// How a transaction stands at the end of the range.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// It committed.
    Committed,
    /// It was rolled back.
    Aborted,
    /// It is prepared, and waits for its second phase.
    Prepared,
    /// It ended without a record, as in a crash, and so was rolled back.
    Crashed,
    /// It has not ended.
    #[default]
    Open,
}

/// What a transaction, with its subtransactions, wrote within the range.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Transaction {
    /// Its id.
    pub xid: Xid,
    /// Its database, if a record tells.
    pub database: Option<Oid>,
    /// How it stands.
    pub outcome: Outcome,
    /// Where its first record starts.
    pub first_lsn: Lsn,
    /// Where its commit or abort record starts, or its prepare record while that is the last.
    pub commit_lsn: Option<Lsn>,
    /// The time in that record.
    pub time: Option<Timestamp>,
    /// Its name, if it was prepared.
    pub gid: Option<Vec<u8>>,
    /// How many records it wrote.
    pub records: u64,
    /// Their size, with indexes, page images and what was rolled back.
    pub bytes: u64,
    /// How many subtransactions it had, rolled back or not.
    pub subtransactions: u64,
    /// The rows of subtransactions that were rolled back. They are not in `tables`.
    pub rolled_back_rows: u64,
    /// Whether it changed a system catalog, as DDL and `ANALYZE` do.
    pub has_ddl: bool,
    /// Its rows by table, in the order of their first change. System catalogs are left out.
    pub tables: Vec<TableRows>,
    /// The tables that it truncated, with their names if the catalog knows them.
    pub truncated: Vec<(Oid, Option<Arc<RelationName>>)>,
}

impl Transaction {
    /// The rows that it inserted, updated and deleted.
    pub fn rows(&self) -> u64 {
        self.tables.iter().map(TableRows::rows).sum()
    }
}

/// A transaction's changes to one table.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct TableRows {
    /// The table's file; the first, if it had several.
    pub file: RelFileLocator,
    /// Its name, if the catalog knows it.
    pub name: Option<Arc<RelationName>>,
    /// Rows inserted.
    pub inserts: u64,
    /// Rows updated.
    pub updates: u64,
    /// Rows deleted.
    pub deletes: u64,
    /// Chunks of out-of-line values written and deleted. Without names, they stand under their own file.
    pub toast_chunks: u64,
    pub(super) first_lsn: Lsn,
}

impl TableRows {
    /// Its inserts, updates and deletes.
    pub fn rows(&self) -> u64 {
        self.inserts + self.updates + self.deletes
    }

    fn add(&mut self, other: &TableRows) {
        self.inserts += other.inserts;
        self.updates += other.updates;
        self.deletes += other.deletes;
        self.toast_chunks += other.toast_chunks;
        self.first_lsn = self.first_lsn.min(other.first_lsn);
    }
}

/// An xid that has not ended.
#[derive(Debug)]
pub(super) struct Tally {
    pub(super) summary: Transaction,
    /// The top-level transaction, once a record has said that this is not one.
    pub(super) top: Option<Xid>,
    pub(super) files: FxHashMap<RelFileLocator, TableRows>,
}

impl Tally {
    pub(super) fn new(xid: Xid, first_lsn: Lsn) -> Tally {
        let summary = Transaction { xid, first_lsn, ..Transaction::default() };
        Tally { summary, top: None, files: FxHashMap::default() }
    }

    /// Takes in a subtransaction. One that was rolled back leaves its bytes, but not its effects.
    pub(super) fn adopt(&mut self, child: Tally, is_rolled_back: bool) {
        let (summary, Tally { summary: sub, files, .. }) = (&mut self.summary, child);
        summary.first_lsn = summary.first_lsn.min(sub.first_lsn);
        summary.database = summary.database.or(sub.database);
        summary.records += sub.records;
        summary.bytes += sub.bytes;
        summary.subtransactions += sub.subtransactions + 1;
        summary.rolled_back_rows += sub.rolled_back_rows;
        if is_rolled_back {
            summary.rolled_back_rows += files.values().map(TableRows::rows).sum::<u64>();
            return;
        }
        summary.has_ddl |= sub.has_ddl;
        summary.truncated.extend(sub.truncated);
        for (file, rows) in files {
            self.files.entry(file).and_modify(|known| known.add(&rows)).or_insert(rows);
        }
    }

    /// Joins the files of each table that has a name: those of rewrites, and those of its TOAST table.
    pub(super) fn finish(self) -> Transaction {
        let (mut summary, mut files) = (self.summary, Vec::from_iter(self.files.into_values()));
        let is_toast = |rows: &TableRows| rows.name.as_ref().is_some_and(|name| name.is_toast);
        files.sort_by_key(|rows| (is_toast(rows), rows.first_lsn));
        let (tables, mut places) = (&mut summary.tables, FxHashMap::default());
        for rows in files {
            let place = rows
                .name
                .as_ref()
                .map_or(tables.len(), |name| *places.entry(name.oid).or_insert(tables.len()));
            match tables.get_mut(place) {
                Some(table) => table.add(&rows),
                None => tables.push(rows),
            }
        }
        tables.retain(|table| table.rows() + table.toast_chunks > 0);
        tables.sort_by_key(|table| table.first_lsn);
        summary
    }
}
