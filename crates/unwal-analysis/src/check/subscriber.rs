//! What the subscriber has, and which of its tables takes a feed.

use rustc_hash::{FxHashMap, FxHashSet};
use unwal_catalog::{Column, Relation, RelationKind, TypeParts};
use unwal_core::Oid;

use super::conversion::Conversion;
use super::definitions::Definitions;
use super::feed::Feed;
use super::server::Server;
use super::{CheckError, FindingKind, Report, sql};

/// Whatever could stand in a table's place, and for a foreign partition the tables above it.
const RELATIONS: &str = "\
    SELECT nspname::text, relname::text, c.oid::text, CASE relkind WHEN 'v' THEN 'view' \
        WHEN 'm' THEN 'materialized view' WHEN 'f' THEN 'foreign table' WHEN 'S' THEN 'sequence' \
        WHEN 'c' THEN 'type' WHEN 'i' THEN 'index' WHEN 'I' THEN 'index' ELSE 'table' END \
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace";
const FOREIGN_PARTITIONS: &str = "\
    SELECT above::oid::text, c.oid::regclass::text, inhparent::regclass::text, \
        relnamespace::regnamespace || '.partition_' || c.oid, pg_get_expr(relpartbound, c.oid) \
    FROM pg_class c JOIN pg_inherits ON inhrelid = c.oid, pg_partition_ancestors(c.oid) above \
    WHERE relkind = 'f' AND relispartition";
const DEFAULTS: &str = "\
    SELECT attrelid::text, attnum::text FROM pg_attribute JOIN pg_type t ON t.oid = atttypid \
    WHERE atthasdef OR attidentity <> '' OR typdefaultbin IS NOT NULL OR typdefault IS NOT NULL";
/// Base types have an equality if a default operator class takes them, as they are or relabelled.
const TYPES: &str = "\
    WITH classes AS (SELECT opcintype FROM pg_opclass WHERE opcdefault AND opcmethod IN (403, 405)) \
    SELECT oid::text, typnotnull::text, \
        (oid IN (SELECT contypid FROM pg_constraint WHERE contype = 'c'))::text, \
        (oid IN (TABLE classes UNION ALL SELECT castsource FROM pg_cast \
            WHERE castmethod = 'b' AND castcontext = 'i' AND casttarget IN (TABLE classes)))::text \
    FROM pg_type WHERE typtype IN ('b', 'd')";

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct TypeFacts {
    pub(super) is_not_null: bool,
    pub(super) has_check: bool,
    pub(super) has_equality: bool,
}

pub(super) struct Subscriber {
    pub(super) definitions: Definitions,
    /// By schema and name, the OID and what SQL calls such a relation.
    relations: FxHashMap<(String, String), (Oid, String)>,
    /// For a table, the indexes in `definitions` of itself and of its partitions at every depth.
    trees: FxHashMap<Oid, Vec<usize>>,
    /// A table, a foreign partition somewhere beneath it, and the SQL that puts an ordinary one in its place.
    foreign_partitions: Vec<(Oid, String, String)>,
    defaults: FxHashSet<(Oid, i16)>,
    types: FxHashMap<Oid, TypeFacts>,
    type_names: FxHashMap<(String, String), Oid>,
}

/// A feed and the subscriber's table for it.
pub(super) struct Pair<'a> {
    pub(super) feed: &'a Feed<'a>,
    pub(super) subscriber: &'a Subscriber,
    pub(super) table: &'a Relation,
    /// The tables that hold its rows: itself, or its partitions.
    pub(super) leaves: Vec<&'a Relation>,
}

impl Pair<'_> {
    pub(super) fn report(&self, report: &mut Report, kind: FindingKind, message: String, fix: String) {
        report.add(self.feed.source.path(self.feed.table), kind, message, fix);
    }
}

impl Subscriber {
    pub(super) fn read(server: &mut Server) -> Result<Subscriber, CheckError> {
        let definitions = server.definitions()?;
        let mut trees: FxHashMap<Oid, Vec<usize>> = FxHashMap::default();
        for (index, table) in definitions.tables.iter().enumerate() {
            for oid in table.ancestors().map(|above| above.oid).chain([table.oid]) {
                trees.entry(oid).or_default().push(index);
            }
        }
        let type_names = (definitions.types.iter())
            .map(|(oid, outline)| {
                ((definitions.text(&outline.schema), definitions.text(&outline.name)), *oid)
            })
            .collect();
        Ok(Subscriber {
            relations: (server.rows(RELATIONS)?.iter())
                .map(|row| ((row.text(0).into(), row.text(1).into()), (row.oid(2), row.text(3).into())))
                .collect(),
            foreign_partitions: (server.rows(FOREIGN_PARTITIONS)?.iter())
                .map(|row| {
                    let [partition, parent, new, bound] =
                        [1, 2, 3, 4].map(|index| sql::respelled(row.text(index)));
                    let fix = format!(
                        "ALTER TABLE {parent} DETACH PARTITION {partition};\n\
                        CREATE TABLE {new} PARTITION OF {parent} {bound};"
                    );
                    (row.oid(0), partition, fix)
                })
                .collect(),
            defaults: server
                .rows(DEFAULTS)?
                .iter()
                .map(|row| (row.oid(0), row.get(1).unwrap_or(0)))
                .collect(),
            types: (server.rows(TYPES)?.iter())
                .map(|row| {
                    (
                        row.oid(0),
                        TypeFacts { is_not_null: row.is(1), has_check: row.is(2), has_equality: row.is(3) },
                    )
                })
                .collect(),
            definitions,
            trees,
            type_names,
        })
    }

    /// The table that takes `feed`. If there is none, that is reported.
    pub(super) fn counterpart<'a>(&'a self, feed: &'a Feed<'a>, report: &mut Report) -> Option<Pair<'a>> {
        let (source, path) = (feed.source, feed.source.path(feed.table));
        let name = source.qualified(feed.table);
        let Some((oid, kind)) = self.relations.get(&path) else {
            let message = "the subscriber has no such table, so a subscription cannot be made or refreshed, \
                and one that runs stops at the table's first change";
            report.add(path, FindingKind::MissingTable, message.to_owned(), self.create_table(feed));
            return None;
        };
        let tree = self.trees.get(oid).into_iter().flatten().map(|&index| &self.definitions.tables[index]);
        let Some(table) = tree.clone().find(|table| table.oid == *oid) else {
            let message = format!("the subscriber's {kind} has this name, and only a table can take changes");
            let aside = sql::identifier(&format!("{}_{oid}", String::from_iter(path.1.chars().take(12))));
            let fix = format!(
                "ALTER {} {name} RENAME TO {aside};\n{}",
                kind.to_uppercase(),
                self.create_table(feed)
            );
            report.add(path, FindingKind::NotATable, message, fix);
            return None;
        };
        for (_, partition, fix) in self.foreign_partitions.iter().filter(|(above, ..)| above == oid) {
            let message =
                format!("the subscriber's partition {partition} is a foreign table, and cannot take changes");
            report.add(path.clone(), FindingKind::NotATable, message, fix.clone());
        }
        let leaves = tree.filter(|table| table.kind == RelationKind::Table).collect();
        Some(Pair { feed, subscriber: self, table, leaves })
    }

    fn create_table(&self, feed: &Feed<'_>) -> String {
        let source = feed.source;
        let mut parts = Vec::from_iter(feed.columns.iter().map(|column| {
            let not_null = if column.is_not_null { " NOT NULL" } else { "" };
            format!("{} {}{not_null}", source.quoted(&column.name), self.type_for(source, column))
        }));
        parts.extend(feed.unique_key().map(|key| format!("PRIMARY KEY ({})", sql::list(&key))));
        let schema = match feed.table.schema == *"public" {
            true => String::new(),
            false => format!("CREATE SCHEMA IF NOT EXISTS {};\n", source.quoted(&feed.table.schema)),
        };
        format!(
            "{schema}CREATE TABLE {} ({});\n\
            -- If the subscription exists, copy the rows with ALTER SUBSCRIPTION ... REFRESH PUBLICATION.",
            source.qualified(feed.table),
            parts.join(", ")
        )
    }

    /// A type that the subscriber has and that takes every value of the publisher's `column`: its own, if possible.
    pub(super) fn type_for(&self, source: &Definitions, column: &Column) -> String {
        let fits = |oid: Oid| {
            let outline = source.types.get(&oid)?;
            let namesake =
                self.type_names.get(&(source.text(&outline.schema), source.text(&outline.name)))?;
            Conversion { source, subscriber: self }.risk((oid, -1), (*namesake, -1)).is_none().then_some(())
        };
        let beneath = column.domain_over.as_ref().map(|(ty, name)| (ty.oid, name));
        let mut choices = [(column.ty.oid, &column.declared_type)].into_iter().chain(beneath);
        choices
            .find(|(oid, _)| fits(*oid).is_some())
            .map_or_else(|| "text".to_owned(), |(_, name)| source.sql(name))
    }

    pub(super) fn has_default(&self, table: &Relation, column: &Column) -> bool {
        self.defaults.contains(&(table.oid, column.number))
    }

    pub(super) fn facts(&self, ty: Oid) -> TypeFacts {
        self.types.get(&ty).copied().unwrap_or_default()
    }

    /// The domain that keeps NULL out of `ty`, which is `ty` itself or one beneath it.
    pub(super) fn not_null_domain(&self, ty: Oid) -> Option<Oid> {
        let types = &self.definitions.types;
        let beneath = |ty: &Oid| match types.get(ty)?.parts {
            TypeParts::Domain(beneath, _) => Some(beneath),
            _ => None,
        };
        let chain = std::iter::successors(Some(ty), beneath).take_while(|ty| types.contains_key(ty));
        chain.take(types.len()).find(|&ty| self.facts(ty).is_not_null)
    }

    pub(super) fn has_equality(&self, ty: Oid) -> bool {
        let (mut parts, mut seen) = (vec![ty], std::collections::HashSet::new());
        while let Some(ty) = parts.pop() {
            match self.definitions.types.get(&ty).filter(|_| seen.insert(ty)).map(|outline| &outline.parts) {
                Some(TypeParts::Base) if !self.facts(ty).has_equality => return false,
                Some(TypeParts::Domain(inner, _) | TypeParts::Array(inner)) => parts.push(*inner),
                Some(TypeParts::Composite(fields)) => parts.extend(fields.iter().map(|(field, _)| field)),
                _ => {}
            }
        }
        true
    }
}
