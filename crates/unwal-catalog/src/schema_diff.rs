//! Works out a transaction's schema changes, by comparing the catalog before and after its writes.
//!
//! The WAL does not say where a statement ends, and within one the catalog need not be whole. So writes
//! are compared in *stretches*, which end only where it is: at a row, at the commit, and around a rename.

use std::collections::BTreeMap;
use std::sync::Arc;

use unwal_core::{Lsn, Oid};
use unwal_types::{Context, Name, OwnedContext, Value};

use crate::data_types::attribute;
use crate::describe::Describer;
use crate::error::CatalogError;
use crate::follower::{Follower, OwnWrites};
use crate::names::Namer;
use crate::relation::{Column, Relation, RelationKind, ReplicaIdentity};
use crate::schema_change::{
    ExistingValue, OwnedValue, QualifiedName, SchemaChange, SchemaChangeKind as Kind,
};
use crate::schema_rewrites::{Rewrites, Stored};
use crate::snapshot::Snapshot;
use crate::tables::{
    AttrDefRow, AttributeRow, CatalogRow, ClassRow, EnumRow, Key, NamespaceRow, Table, TypeRow,
};
use crate::type_name::format_type;

type Write = (Lsn, Key);

/// The schema changes of one transaction, taken in order.
#[derive(Debug)]
pub struct SchemaChanges<'a> {
    follower: &'a Follower,
    own: &'a OwnWrites,
    /// The writes that have not been looked at.
    rest: &'a [Write],
    rewrites: Rewrites,
}

impl<'a> SchemaChanges<'a> {
    /// Those that the writes `own` make.
    pub fn new(follower: &'a Follower, own: &'a OwnWrites) -> SchemaChanges<'a> {
        let mut changes = SchemaChanges { follower, own, rest: &own.keys, rewrites: Rewrites::default() };
        for &write in own.keys.iter().filter(|(_, key)| key.table() == Some(Table::Class)) {
            // `REFRESH ... CONCURRENTLY` fills a temporary copy, and then changes rows as anyone would.
            if let (None, Some(copy)) = changes.around::<ClassRow<'_>>(write)
                && copy.relrewrite.is_valid()
                && copy.relpersistence != b't'
            {
                changes.rewrites.add(copy.relrewrite, write.0, copy.oid);
            }
        }
        for &write @ (_, key) in own.keys.iter().filter(|(_, key)| key.table() == Some(Table::Attribute)) {
            if changes.rewrites.of(Oid(key.1)).next().is_some()
                && let (None, Some(column)) = changes.around::<AttributeRow<'_>>(write)
            {
                changes.rewrites.added.insert((Oid(key.1), column.attnum));
            }
        }
        changes
    }

    /// Whether [`SchemaChanges::note_copied_row`] is to be called for a row that a rewrite puts in `copy`.
    pub fn wants_copied_rows(&self, copy: &Relation) -> bool {
        self.rewrites.wants_rows(copy.oid)
    }

    /// Takes in such a row. `value` gives the stored bytes or the NULL at an index of the columns, if it can.
    pub fn note_copied_row<'r>(
        &mut self,
        copy: &Relation,
        value: impl Fn(usize) -> Option<Option<&'r [u8]>>,
    ) {
        self.rewrites.note_row(copy, value);
    }

    /// The position of the first write that has not been taken; [`Lsn::MAX`] if there is none.
    pub fn next_lsn(&self) -> Lsn {
        self.rest.first().map_or(Lsn::MAX, |(lsn, _)| *lsn)
    }

    /// Takes some of the changes before `lsn`. Call it until [`SchemaChanges::next_lsn`] has got there.
    pub fn take_before(
        &mut self,
        lsn: Lsn,
        describer: &mut Describer,
        context: &Context<'_>,
    ) -> Result<Vec<SchemaChange>, CatalogError> {
        let due = &self.rest[..self.rest.partition_point(|(at, _)| *at < lsn)];
        let rename = due.iter().position(|&write| self.is_rename(write));
        let (writes, rest) = self.rest.split_at(rename.map_or(due.len(), |at| at.max(1)));
        self.rest = rest;
        let (Some(&(first, _)), Some(&(last, _))) = (writes.first(), writes.last()) else {
            return Ok(Vec::new());
        };

        let after = self.after(last);
        let mut stretch =
            Stretch { txn: self, after, context, is_rename: rename == Some(0), found: Vec::new() };
        let mut tables: BTreeMap<Oid, Vec<Write>> = BTreeMap::new();
        for &write @ (lsn, key) in writes {
            match key.table() {
                Some(Table::Class) => {
                    let copy =
                        self.after(lsn).row::<ClassRow<'_>>(key).filter(|class| class.relrewrite.is_valid());
                    tables.entry(copy.map_or(Oid(key.1), |copy| copy.relrewrite)).or_default().push(write);
                }
                Some(Table::Attribute | Table::Index | Table::Inherits) => {
                    tables.entry(Oid(key.1)).or_default().push(write);
                }
                Some(Table::Namespace) if stretch.is_rename => {
                    let members = after.rows_from::<ClassRow<'_>>(Oid::FIRST_NORMAL);
                    tables.extend(
                        members
                            .filter(|class| class.relnamespace.0 == key.1)
                            .map(|class| (class.oid, vec![write])),
                    );
                }
                Some(Table::Enum) => stretch.label(write, self.before(first))?,
                _ => {}
            }
        }
        tables.iter().try_for_each(|(&oid, writes)| stretch.table(oid, writes, describer))?;
        let mut found = stretch.found;
        found.sort_by_key(|change| change.lsn);
        take_values_from_partitions(&mut found);
        Ok(found)
    }

    fn before(&self, lsn: Lsn) -> Snapshot<'a> {
        self.follower.snapshot(lsn, self.own)
    }

    fn after(&self, lsn: Lsn) -> Snapshot<'a> {
        self.before(Lsn(lsn.0.saturating_add(1)))
    }

    /// The row before and after a write.
    fn around<R: CatalogRow<'a>>(&self, (lsn, key): Write) -> (Option<R>, Option<R>) {
        (self.before(lsn).row(key), self.after(lsn).row(key))
    }

    fn is_rename(&self, write: Write) -> bool {
        match write.1.table() {
            Some(Table::Class) => matches!(self.around::<ClassRow<'_>>(write), (Some(old), Some(new))
                if is_table(&new) && (old.relname.0, old.relnamespace) != (new.relname.0, new.relnamespace)),
            Some(Table::Attribute) => matches!(self.around::<AttributeRow<'_>>(write), (Some(old), Some(new))
                if !new.attisdropped && old.attname.0 != new.attname.0),
            Some(Table::Namespace) => matches!(self.around::<NamespaceRow<'_>>(write), (Some(_), Some(_))),
            _ => false,
        }
    }
}

fn is_table(class: &ClassRow<'_>) -> bool {
    class.is_user_table() && !class.relrewrite.is_valid() && class.oid >= Oid::FIRST_NORMAL
}

/// Writes whose net effect is reported.
struct Stretch<'s, 'a> {
    txn: &'s SchemaChanges<'a>,
    after: Snapshot<'a>,
    context: &'s Context<'s>,
    /// Only then are names compared: over a longer stretch, others may have renamed a schema.
    is_rename: bool,
    found: Vec<SchemaChange>,
}

impl<'a> Stretch<'_, 'a> {
    fn label(&mut self, write @ (lsn, key): Write, start: Snapshot<'a>) -> Result<(), CatalogError> {
        // The labels of a type that is made or dropped here are no change to it.
        let ty = Oid(key.1);
        let (Some(_), Some(row)) = (start.find::<TypeRow<'_>>(ty), self.after.find::<TypeRow<'_>>(ty)) else {
            return Ok(());
        };
        let kind = match self.txn.around::<EnumRow<'_>>(write) {
            (None, Some(new)) => Kind::EnumLabelAdded { label: new.enumlabel.0.into() },
            (Some(old), Some(new)) => {
                Kind::EnumLabelRenamed { old: old.enumlabel.0.into(), new: new.enumlabel.0.into() }
            }
            (_, None) => return Ok(()),
        };
        let object = self.after.qualified(ty, row.typnamespace, row.typname.0)?;
        self.found.push(SchemaChange { lsn, object, relation: None, kind });
        Ok(())
    }

    fn table(&mut self, oid: Oid, writes: &[Write], describer: &mut Describer) -> Result<(), CatalogError> {
        let (first, last) = (writes[0].0, writes[writes.len() - 1].0);
        // Until its first write the table was not locked, and others may have altered it.
        let (before, after) = (self.txn.before(first), self.after);
        let (class, old) = match [before, after].map(|snapshot| snapshot.find(oid).filter(is_table)) {
            [None, None] => return Ok(()),
            [Some(old), None] => {
                let object = before.class_name(&old)?;
                self.found.push(SchemaChange { lsn: last, object, relation: None, kind: Kind::TableDropped });
                return Ok(());
            }
            [None, Some(new)] => (new, None),
            [Some(old), Some(new)] => (new, Some(old)),
        };
        let (object, relation) =
            (after.class_name(&class)?, Arc::new(describer.relation(&after, self.context, oid)?));
        let kinds = match old {
            None => vec![(first, Kind::TableCreated)],
            Some(old) => {
                let mut kinds = self.columns(before, &relation, writes)?;
                kinds.extend(self.whole_table((before, &old), (&object, &relation), writes)?);
                kinds
            }
        };
        let change = |(lsn, kind)| SchemaChange {
            lsn,
            object: object.clone(),
            relation: Some(relation.clone()),
            kind,
        };
        self.found.extend(kinds.into_iter().map(change));
        Ok(())
    }

    fn columns(
        &self,
        before: Snapshot<'a>,
        relation: &Relation,
        writes: &[Write],
    ) -> Result<Vec<(Lsn, Kind)>, CatalogError> {
        let mut by_column: BTreeMap<Key, Vec<Lsn>> = BTreeMap::new();
        for &(lsn, key) in writes.iter().filter(|(_, key)| key.table() == Some(Table::Attribute)) {
            by_column.entry(key).or_default().push(lsn);
        }
        let mut kinds = Vec::new();
        for (key, positions) in by_column {
            let old = before.row::<AttributeRow<'_>>(key).filter(|old| !old.attisdropped && old.attnum > 0);
            let new = relation.columns.iter().find(|column| column.number == key.2 as i16).cloned();
            let kind = match (old, new) {
                (None, Some(column)) => {
                    Kind::ColumnAdded { existing: self.existing(&column, key, &positions), column }
                }
                (Some(old), None) => Kind::ColumnDropped { name: old.attname.0.into(), number: old.attnum },
                (Some(old), Some(column)) if old.attname.0 != column.name.as_bytes() => {
                    Kind::ColumnRenamed { column, old_name: old.attname.0.into() }
                }
                (Some(old), Some(column))
                    if (old.atttypid, old.atttypmod) != (column.ty.oid, column.type_modifier) =>
                {
                    let (namer, mut name) = (Namer { snapshot: before, context: self.context }, Vec::new());
                    format_type(&namer, &before.get(old.atttypid)?, Some(old.atttypmod), &mut name)?;
                    Kind::ColumnRetyped { column, old_type: name[..].into() }
                }
                _ => continue,
            };
            kinds.push((positions[0], kind));
        }
        Ok(kinds)
    }

    /// The rows of the last rewrite are the best witness, and else the catalog.
    fn existing(&self, column: &Column, key: Key, positions: &[Lsn]) -> ExistingValue {
        let (table, rewrites) = (Oid(key.1), &self.txn.rewrites);
        let since = || rewrites.of(table).filter(|(lsn, _)| (positions[0]..self.after.lsn()).contains(lsn));
        // A default that writes rows ends a stretch while the copy is still being filled.
        let is_finished = |copy| self.after.find::<ClassRow<'_>>(copy).is_none();
        if let Some((_, copy)) = since().rfind(|&(_, copy)| rewrites.has_rows(copy) && is_finished(copy)) {
            let value = rewrites.uniform_value(copy, column);
            return value.map_or(ExistingValue::Computed, |value| self.same_in_all(column, value));
        }

        // A rewrite clears the stored value again, so every version of the new column is looked at.
        let versions =
            || positions.iter().filter_map(|&lsn| self.txn.after(lsn).row::<AttributeRow<'a>>(key));
        let stored = versions().filter_map(|row| Some((row, attribute(&row)?.missing_value?))).next_back();
        let fills_it = |(lsn, _)| {
            let mut defaults = self.txn.before(lsn).rows_of::<AttrDefRow<'_>>(table);
            column.domain_over.is_some() || defaults.any(|row| row.adnum == column.number)
        };
        let is_generated =
            || versions().next().is_some_and(|row| row.attidentity != 0 || row.attgenerated != 0);
        let is_retyped =
            |row: &AttributeRow<'_>| (row.atttypid, row.atttypmod) != (column.ty.oid, column.type_modifier);
        match stored {
            Some((row, _)) if is_retyped(&row) => ExistingValue::Computed,
            Some((_, bytes)) => self.same_in_all(column, Some(bytes)),
            None if is_generated() || since().any(fills_it) => ExistingValue::Computed,
            None => ExistingValue::Null,
        }
    }

    fn same_in_all(&self, column: &Column, value: Stored) -> ExistingValue {
        let Some(bytes) = value else { return ExistingValue::Null };
        let source = self.context.with_names(&self.after);
        let value = Value::new(&bytes, &column.ty, &source);
        let context = OwnedContext::new(&source).with_names_of(&source, [value].into_iter());
        ExistingValue::Constant(OwnedValue { bytes, ty: column.ty.clone(), context })
    }

    fn whole_table(
        &self,
        (before, old): (Snapshot<'a>, &ClassRow<'a>),
        (object, relation): (&QualifiedName, &Relation),
        writes: &[Write],
    ) -> Result<Vec<(Lsn, Kind)>, CatalogError> {
        let (after, oid, mut kinds) = (self.after, old.oid, Vec::new());
        let last = |tables: &[Table]| {
            let is_among = |(_, key): &&Write| key.table().is_some_and(|table| tables.contains(&table));
            writes.iter().rfind(is_among).unwrap_or(&writes[0]).0
        };
        let old_name = before.class_name(old)?;
        if self.is_rename && old_name != *object {
            kinds.push((writes[0].0, Kind::TableRenamed { old: old_name }));
        }
        let due = self.txn.rewrites.of(oid).filter(|(lsn, _)| (writes[0].0..after.lsn()).contains(lsn));
        kinds.extend(due.map(|(lsn, _)| (lsn, Kind::TableRewritten)));

        let names = |snapshot: Snapshot<'a>, numbers: &[i16]| -> Vec<Name> {
            let name =
                |&number: &i16| snapshot.rows_of::<AttributeRow<'_>>(oid).find(|row| row.attnum == number);
            numbers.iter().filter_map(name).map(|row| row.attname.0.into()).collect()
        };
        let [old_key, new_key] =
            [before, after].map(|snapshot| snapshot.key_columns(oid, ReplicaIdentity::Default));
        if old_key != new_key {
            let kind = Kind::KeyChanged { old: names(before, &old_key), new: names(after, &new_key) };
            kinds.push((last(&[Table::Index]), kind));
        }
        let (old_identity, new) = (old.replica_identity(), relation.replica_identity);
        if old_identity != new
            || (new == ReplicaIdentity::Index && before.key_columns(oid, new) != after.key_columns(oid, new))
        {
            let columns = relation.columns.iter().filter(|column| column.is_key);
            let columns = columns.map(|column| column.name.clone()).collect();
            kinds.push((
                last(&[Table::Index, Table::Class]),
                Kind::IdentityChanged { old: old_identity, new, columns },
            ));
        }

        let (old_parent, new_parent) =
            (before.parent_of(old), relation.partition_of.as_ref().map(|parent| parent.oid));
        if old_parent != new_parent {
            let lsn = last(&[Table::Inherits]);
            if let Some(parent) = old_parent {
                kinds.push((
                    lsn,
                    Kind::PartitionDetached { parent: before.class_name(&before.get(parent)?)? },
                ));
            }
            if let Some(parent) = new_parent {
                kinds.push((lsn, Kind::PartitionAttached { parent: after.class_name(&after.get(parent)?)? }));
            }
        }
        Ok(kinds)
    }
}

/// A partitioned table stores no value for its rows: its partitions do, whose changes follow its own.
fn take_values_from_partitions(changes: &mut [SchemaChange]) {
    let mut values: BTreeMap<(Oid, Name), ExistingValue> = BTreeMap::new();
    for SchemaChange { object, relation, kind, .. } in changes.iter_mut().rev() {
        let Kind::ColumnAdded { column, existing } = kind else { continue };
        let Some(relation) = relation else { continue };
        match values.remove(&(object.oid, column.name.clone())) {
            Some(value) => *existing = value,
            // Without partitions it has no rows either, and says NULL whatever the default.
            None if relation.kind == RelationKind::PartitionedTable => continue,
            None => {}
        }
        if let Some(parent) = &relation.partition_of {
            let shared = values.entry((parent.oid, column.name.clone())).or_insert_with(|| existing.clone());
            let agrees = match (&*shared, &*existing) {
                (ExistingValue::Constant(one), ExistingValue::Constant(other)) => one.bytes == other.bytes,
                (one, other) => matches!((one, other), (ExistingValue::Null, ExistingValue::Null)),
            };
            if !agrees {
                *shared = ExistingValue::Computed;
            }
        }
    }
}
