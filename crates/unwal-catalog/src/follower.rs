//! Carries a catalog forward through the WAL.
//!
//! Memory follows the number of live catalog rows: a dead tuple leaves the pages when its remover
//! commits, and an old version leaves the history when no open transaction can see it.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use unwal_core::{Lsn, Oid, RelFileLocator, Xid};
use unwal_wal::records::{
    Completion, DatabaseRecord, HeapRecord, NewCid, Prepare, RunningXacts, XactRecord, XlogRecord,
};
use unwal_wal::{Body, MalformedRecord, Record, Rmgr};

use crate::catalog::{Catalog, Database, Position};
use crate::earlier::EarlierWrites;
use crate::error::CatalogError;
use crate::heap::Content;
use crate::history::{History, OpenWrite, Viewpoint};
use crate::pages::{FileKey, Pages, Place, Step, catalog_file, unknown_row};
use crate::projection::{Projection, Schema};
use crate::row::Row;
use crate::serialized::{RestartPoint, SerializedCatalog, Unfinished};
use crate::shared::NewSharedFiles;
use crate::snapshot::Snapshot;
use crate::tables::{CatalogRow, ClassRow, Key, Space, Table};

/// A catalog in motion. Give it the records of its WAL in order.
#[derive(Debug)]
pub struct Follower {
    database: Database,
    position: Position,
    /// By [`Table`].
    projections: Vec<Projection>,
    pages: Pages,
    /// A backup's pages, after it was wound back, and where they take over. From there no page images are needed.
    later_pages: Option<(Lsn, Pages)>,
    new_shared_files: NewSharedFiles,
    history: History,
    earlier: EarlierWrites,
    has_reached_redo: bool,
    /// The tuples that each open transaction added and removed.
    steps: FxHashMap<Xid, Vec<Step>>,
    /// The tablespace that the database was last copied to, by a move that may yet fail.
    relocation: Option<Oid>,
    schemas: BTreeMap<Table, Schema>,
    generation: u64,
}

/// The catalog writes of the transaction whose changes are being read.
#[derive(Debug, Default)]
pub struct OwnWrites {
    pub(crate) commit: Option<Lsn>,
    /// While it has not committed, those of its xids that have written.
    pub(crate) xids: FxHashSet<Xid>,
    pub(crate) positions: Vec<Lsn>,
    /// What it wrote at each, once it has committed or is prepared.
    pub(crate) keys: Vec<(Lsn, Key)>,
    is_unordered: bool,
}

impl OwnWrites {
    /// Whether there are none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.positions.is_empty()
    }

    /// Whether some are known from a data directory alone, and so cannot be placed among the
    /// transaction's changes.
    pub fn is_unordered(&self) -> bool {
        self.is_unordered
    }
}

impl Follower {
    /// Starts from `catalog`.
    pub fn new(catalog: Catalog) -> Follower {
        let Catalog { database, position, schemas, pages, rows, earlier, unfinished } = catalog;
        let mut history = History::new(rows, position.consistent_lsn);
        for OpenWrite { xid, lsn, table, old, new } in unfinished.writes {
            history.write(table, xid, lsn, old, new);
        }
        let projection = |table: &Table| Projection::new(*table, schemas.get(table).unwrap_or(&Vec::new()));
        Follower {
            projections: Table::ALL.iter().map(projection).collect(),
            history,
            // Forgetting the earlier writes is a change, though no record makes it. So is winding back.
            generation: u64::from(!earlier.is_empty() || unfinished.is_rewound),
            later_pages: unfinished.later_pages,
            earlier: EarlierWrites::new(earlier),
            new_shared_files: NewSharedFiles::default(),
            has_reached_redo: false,
            steps: FxHashMap::default(),
            relocation: unfinished.relocation,

            schemas,
            database,
            position,
            pages,
        }
    }

    /// The database that is followed.
    pub fn database(&self) -> &Database {
        &self.database
    }

    /// Where the catalog stood at first.
    pub fn position(&self) -> &Position {
        &self.position
    }

    /// A count that stays the same for as long as [`Follower::serialize`] would give the same contents.
    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// Whether the state after the record that ends at `end` can be serialized.
    ///
    /// It cannot while the catalog's start is still at work, nor during a rewrite of a shared catalog.
    pub fn is_serializable(&self, end: Lsn) -> bool {
        self.is_settled(end)
            && self.later_pages.is_none()
            && self.new_shared_files.is_empty()
            && !self.position.open_xids.iter().any(|&xid| self.history.is_writer(xid))
    }

    /// The present state, which is that at `point` and must be [serializable](Follower::is_serializable).
    pub fn serialize(&self, point: &RestartPoint) -> SerializedCatalog {
        SerializedCatalog::new(&self.catalog_at(point))
    }

    /// A copy of what has committed by `point`, the present place, to be asked while this one goes on.
    pub fn frozen(&self, point: &RestartPoint) -> Follower {
        Follower::new(Catalog { unfinished: Unfinished::default(), ..self.catalog_at(point) })
    }

    fn catalog_at(&self, point: &RestartPoint) -> Catalog {
        Catalog {
            database: self.database.clone(),
            position: Position::at(point),
            schemas: self.schemas.clone(),
            pages: self.pages.clone(),
            rows: self.history.committed_rows(),
            earlier: Vec::new(),
            unfinished: Unfinished {
                writes: self.history.open_writes(),
                relocation: self.relocation,
                ..Unfinished::default()
            },
        }
    }

    /// The key of `file`; `None` unless it belongs to the followed database or is shared.
    #[inline]
    pub fn file_key(&self, file: RelFileLocator) -> Option<FileKey> {
        self.pages.key(file)
    }

    /// Whether `file` holds one of the catalogs that are followed.
    #[inline]
    pub fn follows(&self, file: FileKey) -> bool {
        self.pages.files.contains_key(&file)
    }

    /// Takes in any record, for a caller that only ever asks about the latest position.
    pub fn advance(&mut self, record: &Record<'_>) -> Result<(), CatalogError> {
        let (lsn, xid) = (record.lsn(), record.xid());
        match record.rmgr() {
            Rmgr::HEAP | Rmgr::HEAP2 | Rmgr::XLOG | Rmgr::STORAGE | Rmgr::DATABASE | Rmgr::RELMAP => {
                self.apply(record, &record.body()?)?
            }
            Rmgr::TRANSACTION => match XactRecord::parse(&record.body()?)? {
                XactRecord::Commit(commit) => {
                    drop(self.commit(commit.prepared_xid.unwrap_or(xid), &commit, lsn))
                }
                XactRecord::Abort(abort) => self.abort(abort.prepared_xid.unwrap_or(xid), &abort, lsn),
                _ => {}
            },
            Rmgr::STANDBY => {
                if let Some(running) = RunningXacts::parse(&record.body()?)? {
                    self.abort_older_than(running.oldest_running_xid, lsn);
                }
            }
            _ => {}
        }
        self.forget_before(record.end());
        Ok(())
    }

    /// Takes in a record of the heap or of [`Rmgr::XLOG`], [`Rmgr::STORAGE`], [`Rmgr::DATABASE`]
    /// or [`Rmgr::RELMAP`].
    ///
    /// Records that are logged for logical decoding never touch a catalog, and may be left out.
    pub fn apply(&mut self, record: &Record<'_>, body: &Body<'_>) -> Result<(), CatalogError> {
        let (lsn, rmgr) = (record.lsn(), record.rmgr());
        self.take_later_pages(lsn);
        let is_due = lsn >= self.position.redo_lsn;
        if is_due {
            self.new_shared_files.note(&self.pages, record, body)?;
        }
        self.generation += u64::from(matches!(rmgr, Rmgr::RELMAP | Rmgr::DATABASE | Rmgr::STORAGE));
        match rmgr {
            Rmgr::RELMAP if is_due => {
                return Ok(self.new_shared_files.adopt(&mut self.pages, record, body)?);
            }
            Rmgr::DATABASE if is_due => return self.database_record(record, body),
            Rmgr::STORAGE if is_due => return self.pages.redo(record, body),
            Rmgr::XLOG if !is_due && XlogRecord::parse(body)?.may_end_recovery() => {
                self.earlier.note_restart();
                return Ok(());
            }
            _ if !body.blocks().any(|block| self.pages.followed(&block).is_some()) => return Ok(()),
            _ => {}
        }
        let steps = self.pages.steps(&HeapRecord::parse(rmgr, body)?, body);
        if !is_due {
            steps
                .into_iter()
                .flat_map(|(_, steps)| steps)
                .for_each(|step| self.earlier.stamp(record.xid(), step, lsn));
            return Ok(());
        }
        self.reach(lsn);
        self.generation += 1;
        self.pages.redo(record, body)?;
        if let Some((table, steps)) = steps {
            steps.iter().try_for_each(|step| self.record_step(table, *step, record))?;
            self.steps.entry(record.xid()).or_default().extend(steps);
        }
        for block in body.blocks().filter(|block| block.image.is_some()) {
            if let Some((table, file)) = self.pages.followed(&block) {
                self.sweep(table, file, block.number, lsn);
            }
        }
        Ok(())
    }

    /// Takes in a record of command ids, which matter only before the catalog's position.
    #[inline]
    pub fn note_commands(&mut self, logged: &NewCid, lsn: Lsn) {
        if lsn < self.position.redo_lsn
            && self.position.open_xids.contains(&logged.top_xid)
            && let Some(file) = self.pages.key(logged.file)
        {
            self.earlier.note_commands(
                logged,
                Place { file, block: logged.block, offset: logged.offset },
                lsn,
            );
        }
    }

    /// Takes in the commit of `xid`, whose record is at `lsn`.
    pub fn commit(&mut self, xid: Xid, commit: &Completion<'_>, lsn: Lsn) -> OwnWrites {
        self.reach(lsn);
        let xids = || commit.subxacts.iter().chain([xid]);
        let latest = lsn.min(self.position.restart_lsn);
        let is_unordered =
            !self.earlier.is_empty() && !self.earlier.hand_over(xids(), &mut self.history, latest);
        let keys = self.history.commit(xids(), lsn);
        let mut positions: Vec<Lsn> = keys.iter().map(|(lsn, _)| *lsn).collect();
        positions.dedup();
        self.generation += u64::from(!positions.is_empty());
        if !self.steps.is_empty() {
            xids().for_each(|xid| self.drop_tuples(xid, true));
        }
        self.drop_files(commit, lsn);
        OwnWrites { commit: Some(lsn), xids: FxHashSet::default(), positions, keys, is_unordered }
    }

    /// Takes in the `PREPARE` of a transaction that is about to be read.
    pub fn prepare(&mut self, prepare: &Prepare<'_>, lsn: Lsn) -> OwnWrites {
        self.reach(lsn);
        let xids = || prepare.subxacts.iter().chain([prepare.xid]);
        let is_unordered = !self.earlier.hand_over(xids(), &mut self.history, self.position.restart_lsn);
        let mut keys: Vec<(Lsn, Key)> = xids().flat_map(|xid| self.history.keys_of(xid)).collect();
        keys.sort_by_key(|(lsn, _)| *lsn);
        OwnWrites { is_unordered, keys, ..self.uncommitted_writes(xids(), Lsn::ZERO) }
    }

    /// The open transaction or subtransaction that has given `file` to a relation.
    pub fn maker_of(&self, file: FileKey) -> Option<Xid> {
        self.history.adder_of(Space::ByFile, file.number)
    }

    /// The open transactions and subtransactions that have changed the catalog.
    pub fn writers(&self) -> impl Iterator<Item = Xid> {
        self.history.writers()
    }

    /// The writes of the open transaction that `xids` make up, for reading its changes from `since` on.
    pub fn uncommitted_writes(&self, xids: impl Iterator<Item = Xid>, since: Lsn) -> OwnWrites {
        let mut own = OwnWrites::default();
        for xid in xids {
            let known = own.positions.len();
            own.positions.extend(self.history.positions_of(xid, since));
            if own.positions.len() > known {
                own.xids.insert(xid);
            }
        }
        own.positions.sort_unstable();
        own
    }

    /// Whether the history is final up to `lsn`, and holds every write of every open transaction.
    #[inline]
    pub fn is_settled(&self, lsn: Lsn) -> bool {
        lsn >= self.position.consistent_lsn && self.earlier.is_empty()
    }

    /// Takes in the abort of `xid`, whose record is at `lsn`.
    pub fn abort(&mut self, xid: Xid, abort: &Completion<'_>, lsn: Lsn) {
        self.take_later_pages(lsn);
        abort.subxacts.iter().chain([xid]).for_each(|xid| self.undo(xid));
        self.drop_files(abort, lsn);
    }

    /// Aborts every transaction before `oldest_running`; a crash leaves no abort records.
    pub fn abort_older_than(&mut self, oldest_running: Xid, lsn: Lsn) {
        let open = self.history.writers().chain(self.steps.keys().copied());
        open.filter(|xid| xid.precedes(oldest_running))
            .collect::<Vec<Xid>>()
            .into_iter()
            .for_each(|xid| self.undo(xid));
        if lsn >= self.position.redo_lsn {
            self.earlier.retain(|xid| !xid.precedes(oldest_running));
        }
    }

    /// Whether [`Follower::forget_before`] has anything to do.
    #[inline]
    pub fn has_old_versions(&self) -> bool {
        self.history.has_unfolded_commits()
    }

    /// Drops the versions that only a snapshot before `horizon` could see.
    pub fn forget_before(&mut self, horizon: Lsn) {
        self.history.fold(horizon);
    }

    /// The catalog as a change at `lsn` saw it: what had committed, and its own transaction's writes.
    #[inline]
    pub fn snapshot<'a>(&'a self, lsn: Lsn, own: &'a OwnWrites) -> Snapshot<'a> {
        Snapshot { history: &self.history, viewpoint: Viewpoint { lsn, own }, database: self.database.oid }
    }

    /// Once the catalog's own position is passed, only open transactions' earlier writes matter.
    fn reach(&mut self, lsn: Lsn) {
        self.take_later_pages(lsn);
        if !self.has_reached_redo && lsn >= self.position.redo_lsn {
            self.has_reached_redo = true;
            let open: FxHashSet<Xid> = self.position.open_xids.iter().copied().collect();
            self.earlier.retain(|xid| open.contains(&xid));
        }
    }

    #[inline]
    fn take_later_pages(&mut self, lsn: Lsn) {
        if let Some((_, pages)) = self.later_pages.take_if(|(from, _)| lsn >= *from) {
            self.pages = pages;
            self.generation += 1;
        }
    }

    pub(crate) fn history(&self) -> &History {
        &self.history
    }

    fn record_step(&mut self, table: Table, step: Step, record: &Record<'_>) -> Result<(), CatalogError> {
        let lsn = record.lsn();
        let row_at = |place: Option<Place>| -> Result<Option<Row>, CatalogError> {
            let Some(place) = place.filter(|&place| !table.is_toast() || self.pages.tuple(place).is_some())
            else {
                return Ok(None);
            };
            let tuple = self.pages.tuple(place).ok_or(unknown_row(lsn, table, place.block, place.offset))?;
            let row = tuple.content.logged().map(|logged| self.projections[table as usize].row(logged));
            Ok(row.transpose().map_err(|_| MalformedRecord::new(lsn, "catalog tuple"))?)
        };
        let (old, new) = (row_at(step.removed)?, row_at(step.added)?);
        if table == Table::Class
            && let Some((catalog, file)) = new.as_ref().and_then(|row| catalog_file(&ClassRow::read(row)))
        {
            self.pages.follow(catalog, file);
        }
        if lsn >= self.position.history_lsn {
            self.history.write(table, record.xid(), lsn, old, new);
        }
        Ok(())
    }

    /// An image brings back tuples that were dropped here as dead. Those of objects that are gone go again.
    fn sweep(&mut self, table: Table, file: FileKey, block: u32, lsn: Lsn) {
        if lsn < self.position.consistent_lsn || !self.earlier.is_empty() {
            return;
        }
        let (history, projection) = (&self.history, &self.projections[table as usize]);
        self.pages.retain(file, block, |tuple| match &tuple.content {
            Content::Logged(logged) => {
                projection.row(logged).map_or(true, |row| history.knows(table.key(&row)))
            }
            Content::SystemColumn { relation } => history.knows(Key(Space::Rows(Table::Class), *relation, 0)),
        });
    }

    fn undo(&mut self, xid: Xid) {
        self.generation += u64::from(self.history.is_writer(xid));
        self.history.abort(xid);
        self.earlier.abort(xid);
        self.drop_tuples(xid, false);
    }

    /// Drops the tuples that the end of `xid` leaves dead.
    fn drop_tuples(&mut self, xid: Xid, committed: bool) {
        let Some(steps) = self.steps.remove(&xid) else { return };
        self.generation += 1;
        for place in steps.into_iter().filter_map(|step| if committed { step.removed } else { step.added }) {
            // After a crash the line pointer may have been given to another tuple already.
            self.pages.retain(place.file, place.block, |tuple| {
                tuple.offset != place.offset || !(committed || tuple.xmin == xid)
            });
        }
    }

    fn drop_files(&mut self, completion: &Completion<'_>, lsn: Lsn) {
        for file in completion.dropped_files.iter().filter(|_| lsn >= self.position.redo_lsn) {
            if let Some(key) = self.pages.key(file) {
                self.generation += u64::from(self.pages.files.remove(&key).is_some());
                self.new_shared_files.forget(key);
            }
        }
    }

    fn database_record(&mut self, record: &Record<'_>, body: &Body<'_>) -> Result<(), CatalogError> {
        let ours = self.database.oid;
        match DatabaseRecord::parse(body)? {
            DatabaseRecord::Copy { database, tablespace, source_database }
                if [database, source_database] == [ours; 2] =>
            {
                self.relocation = Some(tablespace);
            }
            DatabaseRecord::Drop { database, tablespaces }
                if database == ours && tablespaces.contains(&self.pages.default_tablespace) =>
            {
                // A move removes the old folder once it has committed, and so without an xid.
                let moved_to = self.relocation.take().filter(|_| !record.xid().is_normal());
                // A database of the same name may follow, and its rows would be passed over in silence.
                self.pages.default_tablespace =
                    moved_to.ok_or(CatalogError::DatabaseDropped { lsn: record.lsn() })?;
            }
            _ => {}
        }
        Ok(())
    }
}
