//! Turns file numbers into names, as of the record that is being read.

use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use unwal_catalog::{Catalog, CatalogError, CatalogTracker, FileOwner};
use unwal_core::{Lsn, Oid, RelFileLocator, Xid};
use unwal_pipeline::filter::FilterError;
use unwal_source::Wal;
use unwal_wal::records::{RelationMap, RelationMapUpdate};
use unwal_wal::{Body, Record, Rmgr};

use super::lookahead::FileOwnerLookahead;
use super::scan::InspectError;
use super::transaction::Ddl;
use crate::tables::{ChosenTables, TablePatterns};

/// `XLOG_FPI`, the record in which a file is copied.
const PAGE_IMAGES: u8 = 0xB0;

/// The table, index or sequence that a file belongs to. It is displayed as `schema.name`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct RelationName {
    /// Its OID, which stays the same when it gets a new name or a new file.
    pub oid: Oid,
    /// Its schema's name.
    pub schema: String,
    /// Its name.
    pub name: String,
    /// Whether the file holds the table's out-of-line values.
    pub is_toast: bool,
    /// For an index, its table. If that is a TOAST table, this names its owner and has `is_toast` set.
    pub table: Option<Arc<RelationName>>,
    /// Whether the table passes the inspection's patterns.
    pub(super) is_chosen: bool,
}

impl RelationName {
    /// The table that it is or belongs to.
    pub(super) fn owner(&self) -> &RelationName {
        self.table.as_deref().unwrap_or(self)
    }
}

impl fmt::Display for RelationName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}{}", self.schema, self.name, if self.is_toast { " (toast)" } else { "" })
    }
}

/// The default has no catalog, and names nothing.
#[derive(Debug, Default)]
pub(super) struct RelationNames {
    tracker: Option<Box<CatalogTracker>>,
    chosen: ChosenTables,
    /// The relation maps that the WAL has shown, by database.
    maps: FxHashMap<Oid, RelationMap>,
    lookahead: Option<Box<FileOwnerLookahead>>,
    /// What the lookahead has said of the files that were written before they had a name.
    lookaheaded: FxHashMap<RelFileLocator, Option<FileOwner>>,
    /// The names that have been looked up since the catalog last changed.
    cache: FxHashMap<RelFileLocator, Option<Arc<RelationName>>>,
}

impl RelationNames {
    pub(super) fn new(catalog: Catalog, wal: &Wal, tables: &TablePatterns) -> Result<Self, FilterError> {
        let lookahead = Some(Box::new(FileOwnerLookahead::new(catalog.clone(), wal)));
        let tracker = Box::new(CatalogTracker::new(catalog));
        let chosen = ChosenTables::new(tables, &tracker, wal.is_followed())?;
        Ok(RelationNames { tracker: Some(tracker), chosen, lookahead, ..RelationNames::default() })
    }

    #[inline]
    pub(super) fn has_catalog(&self) -> bool {
        self.tracker.is_some()
    }

    /// The database whose files are named.
    pub(super) fn database(&self) -> Option<Oid> {
        self.tracker.as_ref().map(|tracker| tracker.database().oid)
    }

    /// Whether only some tables are chosen.
    #[inline]
    pub(super) fn is_selective(&self) -> bool {
        self.chosen.0.is_some()
    }

    /// Whether all tables are chosen, or `body` refers to a page of a chosen table, of its indexes or of its TOAST.
    pub(super) fn chooses(&mut self, body: &Body<'_>) -> bool {
        !self.is_selective()
            || body.blocks().any(|block| self.of_file(block.file).is_some_and(|name| name.is_chosen))
    }

    /// Fails if a pattern has matched no table. Call it at the end of the range.
    pub(super) fn check_patterns(&mut self) -> Result<(), InspectError> {
        Ok(self.chosen.check_matched(self.tracker.as_deref())?)
    }

    /// Call this before the names of the files in `record` are asked for.
    #[inline(always)]
    pub(super) fn prepare(&mut self, record: &Record<'_>) {
        if self.lookahead.is_some() && record.rmgr() == Rmgr::XLOG && record.info() == PAGE_IMAGES {
            self.name_copy(&{ *record });
        }
    }

    fn name_copy(&mut self, record: &Record<'_>) -> Option<()> {
        let file = record.body().ok()?.blocks().next()?.file;
        let tracker = self.tracker.as_deref()?;
        let is_followed = tracker.file_key(file).is_some() && record.lsn() >= tracker.position().restart_lsn;
        if is_followed
            && record.xid().is_normal()
            && self.of_file(file).is_none()
            && !self.lookaheaded.contains_key(&file)
        {
            self.lookaheaded.insert(file, self.lookahead.as_mut()?.owner_of(file, record));
            self.cache.remove(&file);
        }
        Some(())
    }

    #[inline]
    pub(super) fn advance(&mut self, record: &Record<'_>) -> Result<(), InspectError> {
        if self.tracker.is_some() { self.advance_tracker(&{ *record }) } else { Ok(()) }
    }

    fn advance_tracker(&mut self, record: &Record<'_>) -> Result<(), InspectError> {
        let tracker = self.tracker.as_mut().filter(|tracker| record.lsn() >= tracker.position().restart_lsn);
        let Some(tracker) = tracker else { return Ok(()) };
        if record.rmgr() == Rmgr::RELMAP {
            let update = RelationMapUpdate::parse(&record.body()?)?;
            self.maps.insert(update.database, update.map);
        }
        let generation = tracker.generation();
        match tracker.advance(record) {
            Ok(()) if tracker.generation() == generation => {}
            // Clearing the map would take time in proportion to the largest size that it ever had.
            Ok(()) => self.cache = FxHashMap::default(),
            // The database's files are gone too, so there is nothing left to name.
            Err(CatalogError::DatabaseDropped { .. }) => self.tracker = None,
            Err(error) => return Err(InspectError::Catalog(error)),
        }
        Ok(())
    }

    #[inline]
    pub(super) fn of_file(&mut self, file: RelFileLocator) -> Option<&Arc<RelationName>> {
        let tracker = self.tracker.as_deref()?;
        let look_up = || {
            let mapped = self.maps.get(&file.database).and_then(|map| map.relation(file.number));
            let owner = tracker.file_owner(file, mapped).or_else(|| self.lookaheaded.get(&file)?.clone());
            owner.map(|owner| to_name(tracker, &mut self.chosen, owner))
        };
        self.cache.entry(file).or_insert_with(look_up).as_ref()
    }

    pub(super) fn of_relation(&mut self, database: Oid, oid: Oid) -> Option<Arc<RelationName>> {
        let tracker = self.tracker.as_deref().filter(|tracker| tracker.database().oid == database)?;
        tracker.relation_name(oid).map(|owner| to_name(tracker, &mut self.chosen, owner))
    }

    /// The DDL of the transaction with these `xids`, which is still open at `lsn`. Also says whether any of it is for a
    /// chosen table.
    pub(super) fn ddl_of(&mut self, xids: impl Iterator<Item = Xid>, lsn: Lsn) -> (Vec<Ddl>, bool) {
        // Before its position, a catalog that could not be wound back has the DDL's result already.
        let tracker = self.tracker.as_deref().filter(|tracker| lsn >= tracker.position().consistent_lsn);
        let mut is_chosen = false;
        let mut all = Vec::new();
        for effect in tracker.map(|tracker| tracker.ddl_of(xids)).unwrap_or_default() {
            is_chosen |= self.chosen.0.as_mut().is_some_and(|selection| selection.chooses(&effect.tables));
            all.push(Ddl {
                lsn: effect.lsn,
                command: effect.command,
                object: effect.object,
                detail: effect.detail,
            });
        }
        (all, is_chosen)
    }

    /// Brings `name` up to date. A file that has lost its relation keeps the last name.
    #[inline(always)]
    pub(super) fn refresh(&mut self, file: RelFileLocator, name: &mut Option<Arc<RelationName>>) {
        if self.tracker.is_some()
            && let Some(found) = self.of_file(file)
            && name.as_ref().is_none_or(|name| !Arc::ptr_eq(name, found))
        {
            *name = Some(found.clone());
        }
    }
}

fn to_name(tracker: &CatalogTracker, chosen: &mut ChosenTables, owner: FileOwner) -> Arc<RelationName> {
    let table = tracker.table_of_index(owner.oid);
    let is_chosen = chosen.has(tracker, table.as_ref().unwrap_or(&owner).oid);
    let encoding = tracker.database().encoding;
    let convert = |owner: FileOwner, table| {
        let [schema, name] =
            [&owner.schema, &owner.name].map(|name| encoding.to_string_lossy(name.as_bytes()));
        Arc::new(RelationName { oid: owner.oid, schema, name, is_toast: owner.is_toast, table, is_chosen })
    };
    convert(owner, table.map(|table| convert(table, None)))
}

/// Merges each item into the first item that has the same key. Items without a key stay apart.
pub(super) fn merge_by_key<T, K: Eq + Hash>(
    items: Vec<T>,
    key: impl Fn(&T) -> Option<K>,
    merge: impl Fn(&mut T, &T),
) -> Vec<T> {
    let mut merged = Vec::new();
    let mut indexes = FxHashMap::default();
    for item in items {
        let index = key(&item).map_or(merged.len(), |key| *indexes.entry(key).or_insert(merged.len()));
        match merged.get_mut(index) {
            Some(first) => merge(first, &item),
            None => merged.push(item),
        }
    }
    merged
}
