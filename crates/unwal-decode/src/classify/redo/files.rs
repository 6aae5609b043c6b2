//! Decides which files' pages are followed, and what is needed of each file's rows.
//!
//! The decision uses the catalog as it is at the record, uncommitted DDL included. That is right for the table's own
//! definition, since its locks keep other writers out. Where the catalog cannot tell yet, everything is kept. A file
//! that becomes wanted only later has a gap, which [`earlier_wal`](super::earlier_wal) closes.

use rustc_hash::FxHashMap;
use unwal_catalog::{FileKey, HeapFileUse, ReplicaIdentity, TableFile};
use unwal_core::Lsn;
use unwal_heap::FileId;

use super::TablePages;
use crate::classify::{Classifier, Level, NextStage};
use crate::decoder::KeptValues;

/// What a file's tuples are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Content {
    Rows,
    Toast,
    Catalog,
    Unknown,
}

/// What an update or a delete has to give of the old row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum OldRow {
    Nothing,
    /// The columns of the replica identity's index.
    Key,
    Whole,
    /// That is known only at the commit.
    Undecided,
}

/// How the records of one file are treated.
#[derive(Debug, Clone, Copy)]
pub(super) struct FileRole {
    pub(super) content: Content,
    /// Whether the file is the copy that a rewrite fills.
    pub(super) is_rewrite: bool,
    pub(super) old_row: OldRow,
    /// Whether the file is a TOAST table whose values are kept.
    pub(super) keeps_values: bool,
    /// The file's id in the cache, if its pages are followed.
    pub(super) pages: Option<FileId>,
}

/// Roles are worked out again whenever this changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct RoleInputs {
    catalog_generation: u64,
    is_settled: bool,
    level: Level,
}

#[derive(Debug)]
struct KnownRole {
    role: FileRole,
    inputs: RoleInputs,
    /// Whether some of the file's records have been passed over since its pages were last read from earlier WAL.
    has_gap: bool,
}

#[derive(Debug, Default)]
pub(super) struct FileRoles(FxHashMap<FileKey, KnownRole>);

impl FileRoles {
    pub(super) fn forget(&mut self, file: FileKey) {
        self.0.remove(&file);
    }

    /// The id that `file` had at its last record, if its pages were followed then.
    #[inline(always)]
    pub(super) fn last_id(&self, file: FileKey) -> Option<FileId> {
        self.0.get(&file)?.role.pages
    }

    pub(super) fn has_gap(&self, file: FileKey) -> bool {
        self.0.get(&file).is_some_and(|known| known.has_gap)
    }

    /// Notes that the records of all followed files are being read again.
    pub(super) fn close_gaps(&mut self) {
        self.0.values_mut().for_each(|known| known.has_gap = known.role.pages.is_none());
    }
}

impl Classifier {
    /// The role of `file`, when the last record that was read is at `lsn`.
    #[inline(always)]
    pub(super) fn role(
        &mut self,
        pages: &mut TablePages,
        file: FileKey,
        lsn: Lsn,
        next: &mut impl NextStage,
    ) -> FileRole {
        let catalog = &self.state.catalog;
        let inputs = RoleInputs {
            catalog_generation: catalog.generation(),
            is_settled: catalog.is_settled(lsn),
            level: self.state.level,
        };
        match pages.roles.0.get(&file) {
            Some(known) if known.inputs == inputs => known.role,
            _ => self.renew_role(pages, file, inputs, next),
        }
    }

    #[inline(never)]
    fn renew_role(
        &mut self,
        pages: &mut TablePages,
        file: FileKey,
        inputs: RoleInputs,
        next: &mut impl NextStage,
    ) -> FileRole {
        let (mut role, is_followed) = self.choose_role(file, inputs.is_settled, next);
        let earlier = pages.roles.0.get(&file);
        let has_gap = !is_followed || earlier.is_some_and(|earlier| earlier.has_gap);
        if is_followed {
            role.pages =
                earlier.and_then(|earlier| earlier.role.pages).or_else(|| Some(pages.cache.new_file()));
        }
        pages.roles.0.insert(file, KnownRole { role, inputs, has_gap });
        role
    }

    /// The file's role without its id, and whether its pages are followed.
    pub(super) fn choose_role(
        &mut self,
        file: FileKey,
        is_settled: bool,
        next: &mut impl NextStage,
    ) -> (FileRole, bool) {
        let is_logical = self.state.level == Level::Logical;
        let plain = |content, old_row| FileRole {
            content,
            is_rewrite: false,
            old_row,
            keeps_values: false,
            pages: None,
        };
        let (content, TableFile { table, is_rewrite, identity }) =
            match self.state.catalog.heap_file_use(file) {
                HeapFileUse::Rows(table) => (Content::Rows, table),
                HeapFileUse::Toast(table) => (Content::Toast, table),
                HeapFileUse::Catalog => return (plain(Content::Catalog, OldRow::Nothing), false),
                HeapFileUse::NoHeap => return (plain(Content::Unknown, OldRow::Undecided), false),
                HeapFileUse::Unknown => return (plain(Content::Unknown, OldRow::Undecided), true),
            };
        let [wants_inserts, wants_updates, wants_deletes] = if self.needs.filters_rows && is_settled {
            self.selection.wanted_operations(table, &self.state, next)
        } else {
            [true; 3]
        };
        let wants_old_rows = wants_updates || wants_deletes;
        let old_row = match identity {
            _ if !is_settled => OldRow::Undecided,
            ReplicaIdentity::Full => OldRow::Whole,
            _ if self.state.full_rows => OldRow::Whole,
            ReplicaIdentity::Nothing => OldRow::Nothing,
            ReplicaIdentity::Default | ReplicaIdentity::Index => OldRow::Key,
        };
        if content == Content::Rows {
            let is_old_row_logged = is_logical && is_settled && identity == ReplicaIdentity::Full;
            return (
                FileRole { is_rewrite, ..plain(content, old_row) },
                wants_old_rows && !is_old_row_logged,
            );
        }
        let are_values_needed = match identity {
            // At `logical` the server logs these values itself, but a slot has to outlast a change of identity or level.
            ReplicaIdentity::Full => !is_logical || (self.state.full_rows && !self.kept_toast.is_temporary),
            // A key is seldom out of line, and then its value is searched for.
            _ => self.state.full_rows,
        };
        let keeps_values = (are_values_needed
            && (wants_old_rows || self.kept_toast.choice == KeptValues::All))
            || (is_rewrite && self.needs.rewrites && wants_inserts && !is_logical);
        // Only its page tells which value a deleted chunk belongs to.
        (FileRole { is_rewrite, keeps_values, ..plain(content, OldRow::Nothing) }, keeps_values)
    }
}
