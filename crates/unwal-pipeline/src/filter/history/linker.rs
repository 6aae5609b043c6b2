//! Turns each change of the chosen tables into a [`Link`].

use std::collections::BTreeSet;
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use unwal_core::{Lsn, Oid};
use unwal_decode::{Action, Change, Column, Datum, PluginError, Relation, ReplicaIdentity, Row};
use unwal_types::Context;

use super::condition::{ColumnTest, Condition};
use super::links::{Link, NO_ROW};
use crate::filter::tables::TableChoice;

#[derive(Debug)]
pub(super) struct Linker<'a> {
    conditions: &'a [Condition],
    chosen: TableChoice,
    seed: RandomState,
    tables: FxHashMap<Oid, Table>,
    /// For each table and condition, the number of the column that has had its name. It stays when that is renamed.
    columns: FxHashMap<(Oid, usize), i16>,
    /// The names of all columns that have been seen.
    pub(super) known_columns: BTreeSet<String>,
    /// For each row that has left its partition and not yet arrived: its partitioned table and its identity meanwhile.
    moving: Vec<(Option<Oid>, u64)>,
    moves: u64,
    /// Whether a row has left its partition while others of its table may not be chosen.
    pub(super) may_lack_arrival: bool,
    /// Where DDL has changed what a table's rows are known by, since this was last taken.
    pub(super) new_identity_at: Option<Lsn>,
    text: Vec<u8>,
}

/// One version of a table.
#[derive(Debug)]
struct Table {
    relation: Arc<Relation>,
    /// `None` if the table lacks a column that a condition names.
    tests: Option<Vec<ColumnTest>>,
    /// The indexes of the columns that its rows are known by.
    identity: Vec<usize>,
}

impl Table {
    fn identity_numbers(&self) -> Vec<i16> {
        self.identity.iter().map(|&index| self.relation.columns[index].number).collect()
    }
}

impl<'a> Linker<'a> {
    pub(super) fn new(conditions: &'a [Condition], chosen: TableChoice) -> Linker<'a> {
        Linker {
            conditions,
            chosen,
            seed: RandomState::new(),
            tables: FxHashMap::default(),
            columns: FxHashMap::default(),
            known_columns: BTreeSet::new(),
            moving: Vec::new(),
            moves: 0,
            may_lack_arrival: false,
            new_identity_at: None,
            text: Vec::new(),
        }
    }

    /// Starts again with the first change. It keeps the columns that it has found by their names.
    pub(super) fn restart(&mut self) {
        self.tables.clear();
        self.new_identity_at = None;
    }

    /// Fails if a condition's value does not suit its column in `relation`.
    pub(super) fn check(
        &mut self,
        relation: &Arc<Relation>,
        context: &Context<'_>,
    ) -> Result<(), PluginError> {
        self.describe(relation, context).map(drop)
    }

    /// Looks the conditions' columns up in one version of a table.
    fn note_columns(&mut self, relation: &Relation, context: &Context<'_>) {
        let names =
            relation.columns.iter().map(|column| context.encoding().to_string_lossy(column.name.as_bytes()));
        self.known_columns.extend(names);
        for (index, condition) in self.conditions.iter().enumerate() {
            if let Some(column) = condition.column_of(relation, context) {
                self.columns.insert((relation.oid, index), column.number);
            }
        }
    }

    /// A condition whose column no table has had, if any table has been seen.
    pub(super) fn unknown_column(&self) -> Option<&'a Condition> {
        let is_found = |index: usize| self.columns.keys().any(|&(_, found)| found == index);
        let unknown = self.conditions.iter().enumerate().find(|&(index, _)| !is_found(index));
        unknown.map(|(_, condition)| condition).filter(|_| !self.known_columns.is_empty())
    }

    pub(super) fn end_transaction(&mut self) {
        self.moving.clear();
    }

    pub(super) fn link(&mut self, change: &Change<'_>, context: &Context<'_>) -> Result<Link, PluginError> {
        let relation = change.relation;
        let is_chosen = self.chosen.has(relation);
        let unlinked = Link { old: NO_ROW, new: NO_ROW, matches: false };
        let mut link = if is_chosen { self.link_within_table(change, context)? } else { unlinked };
        let root = relation.partition_root();
        let root_oid = root.map(|root| root.oid);
        if change.is_partition_move {
            if is_chosen {
                self.moves += 1;
                link.new = self.seed.hash_one(self.moves) | 1;
            }
            self.moving.push((root_oid, link.new));
            self.may_lack_arrival |= !root.is_some_and(|root| self.chosen.has_every_partition(root));
        } else if matches!(change.action, Action::Insert { .. })
            && let Some((_, identity)) = self.moving.pop_if(|(from, _)| *from == root_oid)
            && is_chosen
        {
            link.old = identity;
        }
        Ok(link)
    }

    /// The link of a change, as if no row ever moved between partitions.
    fn link_within_table(&mut self, change: &Change<'_>, context: &Context<'_>) -> Result<Link, PluginError> {
        let relation = change.relation;
        if !self.tables.get(&relation.oid).is_some_and(|table| Arc::ptr_eq(&table.relation, relation)) {
            let table = self.describe(relation, context)?;
            let numbers = table.identity_numbers();
            if self
                .tables
                .insert(relation.oid, table)
                .is_some_and(|before| before.identity_numbers() != numbers)
            {
                self.new_identity_at = Some(change.lsn);
            }
        }
        let (old, new) = match change.action {
            Action::Insert { new } => (None, Some(new)),
            Action::Update { old: Some(old), new } => (Some(old), Some(new)),
            Action::Delete { old: Some(old) } => (Some(old), None),
            Action::Update { old: None, .. } | Action::Delete { old: None } => {
                return Err(PluginError::other(
                    "the WAL has no image of the page that held the row; add the WAL back to the checkpoint before \
                     the change, or start after it; full_page_writes must have been on",
                ));
            }
        };
        let mut link = Link { old: NO_ROW, new: NO_ROW, matches: false };
        for (row, identity) in [(old, &mut link.old), (new, &mut link.new)] {
            if let Some(row) = row {
                *identity = self.identity(relation.oid, &row)?;
                link.matches = link.matches || self.matches(relation.oid, &row)?;
            }
        }
        Ok(link)
    }

    fn describe(&mut self, relation: &Arc<Relation>, context: &Context<'_>) -> Result<Table, PluginError> {
        self.note_columns(relation, context);
        let mut tests = Some(Vec::new());
        for (index, condition) in self.conditions.iter().enumerate() {
            let number = self.columns.get(&(relation.oid, index));
            match (relation.columns.iter().position(|column| Some(&column.number) == number), &mut tests) {
                (Some(column), Some(tests)) => tests.push(condition.test(relation, column)?),
                _ => tests = None,
            }
        }
        let has_index = relation.replica_identity == ReplicaIdentity::Index;
        let keys: [&dyn Fn(&Column) -> bool; 3] =
            [&|column| column.is_primary_key, &|column| has_index && column.is_key, &|_| true];
        let indexes = |is_in_key: &dyn Fn(&Column) -> bool| {
            Vec::from_iter((0..relation.columns.len()).filter(|&index| is_in_key(&relation.columns[index])))
        };
        let identity = keys.into_iter().map(indexes).find(|key| !key.is_empty()).unwrap_or_default();
        Ok(Table { relation: relation.clone(), tests, identity })
    }

    fn matches(&self, table: Oid, row: &Row<'_>) -> Result<bool, PluginError> {
        let Some(tests) = &self.tables[&table].tests else { return Ok(false) };
        tests.iter().try_fold(true, |all, test| Ok(all && test.matches(row.get(test.index))?))
    }

    /// Values count by their text, which stays when a key goes from `integer` to `bigint`.
    fn identity(&mut self, table: Oid, row: &Row<'_>) -> Result<u64, PluginError> {
        let mut hasher = self.seed.build_hasher();
        table.hash(&mut hasher);
        for &index in &self.tables[&table].identity {
            self.text.clear();
            match row.get(index) {
                Some(Datum::Value(value)) if value.ty().has_output() => value.write_text(&mut self.text)?,
                Some(Datum::Value(value)) => self.text.extend_from_slice(value.stored_bytes()),
                _ => self.text.push(0),
            }
            self.text.hash(&mut hasher);
        }
        Ok(hasher.finish() | 1)
    }
}
