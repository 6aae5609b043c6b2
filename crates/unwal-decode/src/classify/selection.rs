//! Finds the rows that the consumer is sure not to want, so that they need not be buffered.
//!
//! Whether a row is wanted depends on its table as the row's transaction saw it. That is known before the commit
//! only if the transaction has not changed the catalog itself. In any doubt the row is kept, and the reorder
//! stage asks again at the commit.

use unwal_catalog::{FileKey, Relation};
use unwal_core::{Feature, Oid, Xid};

use super::{NextStage, WalChange, WalState};
use crate::consumer::{Needs, Subject};
use crate::event::Operation;
use crate::group::{Header, Kind, TOAST_CHUNK};
use crate::relation_cache::{FileContent, RECENT_FILES, RelationCache, recent_index};

/// With more open catalog writers than this, telling whose they are costs more than buffering a row.
const MOST_WRITERS: usize = 16;

#[derive(Debug)]
pub(super) struct Selection {
    /// What files mean as of the latest commit.
    relations: RelationCache,
    /// Some of the files whose rows were found wanted since the last DDL, each with a bit for every such [`Kind`].
    wanted: [(FileKey, u16); RECENT_FILES],
    /// The last transaction that was found to have run DDL, so that all its rows are kept.
    ddl_writer: Xid,
}

impl Selection {
    pub(super) fn new(needs: &Needs) -> Selection {
        Selection {
            relations: RelationCache::new(needs),
            wanted: Default::default(),
            ddl_writer: Xid::INVALID,
        }
    }

    /// Forgets its answers, because DDL has committed.
    pub(super) fn reset(&mut self) {
        self.wanted = Default::default();
    }

    /// Whether a change of `xid` is known to be kept, so that there is no need to [ask](Selection::ask).
    ///
    /// TOAST chunks are always kept, since a publication may gain their table before their row comes.
    #[inline(always)]
    pub(super) fn is_kept(&self, xid: Xid, header: Header) -> bool {
        let (file, kinds) = self.wanted[recent_index(header.file)];
        let is_known_wanted = file == header.file && kinds & bit(header) != 0;
        is_known_wanted || header.has(TOAST_CHUNK) || xid == self.ddl_writer
    }

    /// Clears `change.is_wanted` if the consumer is sure not to want it.
    #[inline(never)]
    pub(super) fn ask(&mut self, change: &mut WalChange<'_>, state: &WalState, next: &mut impl NextStage) {
        let WalChange { header, entry, .. } = *change;
        let Some(operation) = header.kind.operation() else { return };
        let database = state.catalog.database();
        let mut content = None;
        if !self.may_have_run_ddl(change, state) && state.catalog.is_settled(entry.lsn) {
            // Other transactions may have committed since the last row.
            self.relations.begin_transaction();
            let snapshot = state.catalog.committed_at(entry.lsn);
            content = self
                .relations
                .file(&snapshot, state.context.get(), header.file)
                .ok()
                .map(|file| &file.content);
        }
        match content {
            Some(FileContent::Table { relation, .. }) if next.wants(Subject::Rows(relation, operation)) => {
                let known = &mut self.wanted[recent_index(header.file)];
                if known.0 != header.file {
                    *known = (header.file, 0);
                }
                known.1 |= bit(header);
            }
            Some(FileContent::Table { .. }) => change.is_wanted = false,
            // Where inserts have no TOAST flag, this one may be a chunk, and the row that releases it has to be kept.
            _ if header.kind == Kind::Insert && !Feature::TOAST_FLAG.is_in(database.format.version()) => {
                change.header.flags |= TOAST_CHUNK
            }
            _ => {}
        }
    }

    /// Whether the consumer may want inserts, updates and deletes of `table`, by the committed DDL or the uncommitted.
    pub(super) fn wanted_operations(
        &mut self,
        table: Oid,
        state: &WalState,
        next: &mut impl NextStage,
    ) -> [bool; 3] {
        let context = state.context.get();
        let mut wanted = [false; 3];
        let mut ask = |relation: &Relation, wanted: &mut [bool; 3]| {
            for operation in [Operation::Insert, Operation::Update, Operation::Delete] {
                wanted[operation as usize] |= next.wants(Subject::Rows(relation, operation));
            }
        };
        self.relations.begin_transaction();
        let committed = self.relations.relation(&state.catalog.committed(), context, table);
        if let Ok(relation) = &committed {
            ask(relation, &mut wanted);
        }
        if committed.is_err() || (wanted != [true; 3] && state.catalog.writers().next().is_some()) {
            // What is uncommitted has no version, so nothing of this description may be cached.
            match self.relations.describer.without_cache().relation(&state.catalog.latest(), context, table) {
                Ok(relation) => ask(&relation, &mut wanted),
                Err(_) => return [true; 3],
            }
        }
        wanted
    }

    fn may_have_run_ddl(&mut self, change: &WalChange<'_>, state: &WalState) -> bool {
        // Unless subtransactions name their parent, any open writer may be a part of this transaction.
        if !state.subxacts_name_parent() {
            return state.catalog.writers().next().is_some();
        }
        let mut writers = state.catalog.writers().enumerate();
        let found = writers
            .any(|(index, writer)| index == MOST_WRITERS || state.xacts.get(writer) == Some(change.xact));
        if found {
            self.ddl_writer = change.xid;
        }
        found
    }
}

#[inline(always)]
fn bit(header: Header) -> u16 {
    1 << header.kind as u8
}
