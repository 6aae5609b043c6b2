//! Turns a [`Kind`] into a statement, by filling its placeholders from the objects that exist.
//!
//! | Placeholder | Stands for |
//! |---|---|
//! | `{a,b,c}` | One of these |
//! | `{table}`, `{schema}`, `{column}`, `{new}`, `{catalog}` | The same choice throughout the statement |
//! | `{kind}`, `{oid}`, `{parent}`, `{index}`, `{row}`, ... | Something of `{table}` |
//! | `{value}`, `{label}` | A value of the column or type that was named last |
//! | `{fresh}`, `{id}` | A name or a number that was never used |
//! | `{pub}` | The publication, which the statement changes |
//! | `{tables}`, `{narrowed_tables}` | Most tables; the second with column lists and row filters |
//! | `{n}` | A small number |
//!
//! A kind does not apply while one of its placeholders has nothing to stand for.

use std::collections::BTreeSet;

use super::rng::Rng;
use super::schema::{Column, Index, Schema, Table, TypeId, UserType};
use super::statements::{CATALOGS, FILTERS, Kind, publishable};
use super::types::BUILT_IN;

/// The name of the cluster's second tablespace.
pub(super) const TABLESPACE: &str = "elsewhere";
/// How many of the ids that come next a new partition takes.
const PARTITION_WIDTH: u32 = 25;

/// Stands for the publication in a [`Footprint`], and every statement uses it. Whether a change to it
/// reaches a transaction that is open already depends on the server's caches too. And a transaction
/// that changes it and is streamed loses rows if another is decoded between its blocks.
const PUBLICATION: u32 = 0;

/// The schemas and types that a statement or a transaction uses, and those that it renames.
///
/// No lock keeps one transaction from renaming a schema, type or enum label that another has used in
/// a row. Which name the server then prints depends on its caches, so that shape is never generated.
#[derive(Debug, Clone, Default)]
pub(super) struct Footprint {
    used: BTreeSet<u32>,
    renamed: BTreeSet<u32>,
}

impl Footprint {
    pub(super) fn renames_what_is_used_by(&self, other: &Footprint) -> bool {
        !self.renamed.is_disjoint(&other.used)
    }

    pub(super) fn changes_publication(&self) -> bool {
        self.renamed.contains(&PUBLICATION)
    }

    pub(super) fn add(&mut self, other: Footprint) {
        self.used.extend(other.used);
        self.renamed.extend(other.renamed);
    }
}

#[derive(Debug)]
pub(super) struct Statement {
    pub(super) sql: String,
    pub(super) footprint: Footprint,
    /// The OID of its `{table}`.
    pub(super) table: Option<u32>,
}

/// The choices made so far for one statement.
pub(super) struct Filler<'a> {
    kind: &'a Kind,
    schema: &'a Schema,
    rng: &'a mut Rng,
    /// The last number that went into a name or an `id`.
    counter: &'a mut u32,
    footprint: Footprint,
    table: Option<&'a Table>,
    column: Option<&'a Column>,
    ty: Option<TypeId>,
    namespace: Option<&'a str>,
    new: Option<String>,
    catalog: Option<(&'static str, &'static str)>,
}

impl<'a> Filler<'a> {
    pub(super) fn new(kind: &'a Kind, schema: &'a Schema, rng: &'a mut Rng, counter: &'a mut u32) -> Self {
        let (footprint, table, column, ty, namespace, new, catalog) = Default::default();
        Filler { kind, schema, rng, counter, footprint, table, column, ty, namespace, new, catalog }
    }

    /// Makes the statement, on the table `wanted` if one is given.
    pub(super) fn statement(mut self, wanted: Option<u32>) -> Option<Statement> {
        if let Some(oid) = wanted {
            self.table = Some(self.schema.table(oid).filter(|table| (self.kind.suits)(table))?);
        }
        let sql = self.fill(self.kind.template)?;
        self.footprint.used.insert(PUBLICATION);
        if let Some(table) = self.table {
            self.schema.names_in_table(table, &mut self.footprint.used);
        }
        Some(Statement { sql, footprint: self.footprint, table: self.table.map(|table| table.oid) })
    }

    fn fill(&mut self, template: &str) -> Option<String> {
        let (mut text, mut rest) = (String::new(), template);
        while let Some((before, after)) = rest.split_once('{') {
            let (placeholder, after) = after.split_once('}').expect("a placeholder is closed");
            text += before;
            text += &self.placeholder(placeholder)?;
            rest = after;
        }
        Some(text + rest)
    }

    fn placeholder(&mut self, name: &str) -> Option<String> {
        let schema = self.schema;
        Some(match name {
            _ if name.contains(',') => self.rng.pick(name.split(','))?.to_owned(),
            "n" => self.rng.below(1000).to_string(),
            "id" => self.next_number().to_string(),
            "noise" => (0..400).map(|_| format!("{:x}", self.rng.next_u64())).collect(),
            "fresh" => self.fresh_name(),
            "new" => {
                self.new = self.new.take().or_else(|| Some(self.fresh_name()));
                self.new.clone()?
            }
            "tablespace" => self.rng.pick([TABLESPACE, TABLESPACE, "pg_default"])?.to_owned(),
            "catalog" => self.catalog()?.0.to_owned(),
            "catalog_index" => self.catalog()?.1.to_owned(),

            "schema" => self.namespace(|_| true)?,
            "own_schema" => self.namespace(|name| name != "public")?,
            "user_type" => self.user_type(|_| true)?,
            "enum" => self.user_type(|ty| ty.base.oid == ty.oid)?,
            "type" => self.any_type()?,
            "value" | "label" => self.value(&self.ty.clone()?)?,
            "value_of_type" => {
                let ty = self.any_type()?;
                format!("({})::{ty}", self.fill("{value}")?)
            }
            "columns" => {
                let count = 1 + self.rng.below(3);
                self.fill(&vec!["{fresh} {type}"; count].join(", "))?
            }

            "pub" => {
                self.footprint.renamed.insert(PUBLICATION);
                "pub".to_owned()
            }
            "actions" => {
                let actions =
                    ["insert", "update", "delete", "truncate"].into_iter().filter(|_| self.rng.percent(80));
                format!("'{}'", actions.collect::<Vec<_>>().join(", "))
            }
            "publishing" => self.fill("publish = {actions}, publish_via_partition_root = {true,false}")?,
            "tables" => self.published_tables(false)?,
            "narrowed_tables" => self.published_tables(true)?,

            "table" => self.table()?.name.clone(),
            "oid" => self.table()?.oid.to_string(),
            "kind" => if self.table()?.kind == b'm' { "MATERIALIZED VIEW" } else { "TABLE" }.to_owned(),
            "parent" => schema.table(self.table()?.parent)?.name.clone(),
            "column" => self.column(|column| !column.is_inherited)?,
            "any_column" => self.column(|_| true)?,
            "text_column" => self.column(|column| !column.is_inherited && column.ty.name == "text")?,
            "index" => self.index(|index| !index.is_primary)?.name.clone(),
            "any_index" => self.index(|_| true)?.bare_name.clone(),
            "primary_key" => self.index(|index| index.is_primary)?.bare_name.clone(),
            "bounds" => format!("FROM ({}) TO ({})", *self.counter, *self.counter + PARTITION_WIDTH),
            "some" => format!("id % 3 = {}", self.rng.below(3)),
            "row" => self.rows(1)?,
            "rows" => self.rows(6)?,
            _ => panic!("unknown placeholder {name}"),
        })
    }

    fn next_number(&mut self) -> u32 {
        *self.counter += 1;
        *self.counter
    }

    fn fresh_name(&mut self) -> String {
        let number = self.next_number();
        if self.rng.percent(15) { format!("\"Odd é {number}\"") } else { format!("x{number}") }
    }

    fn catalog(&mut self) -> Option<(&'static str, &'static str)> {
        self.catalog = self.catalog.or_else(|| self.rng.pick(CATALOGS).copied());
        self.catalog
    }

    /// The first schema or type in a renaming statement is the one that it renames.
    fn note_named(&mut self, oid: u32) {
        if self.kind.renames && self.footprint.renamed.is_empty() {
            self.footprint.renamed.insert(oid);
        }
        self.footprint.used.insert(oid);
        self.schema.names_in_type(oid, &mut self.footprint.used);
    }

    fn namespace(&mut self, suits: fn(&str) -> bool) -> Option<String> {
        if self.namespace.is_none() {
            let (oid, name) = self.rng.pick(self.schema.namespaces.iter().filter(|(_, name)| suits(name)))?;
            self.note_named(*oid);
            self.namespace = Some(name);
        }
        self.namespace.map(String::from)
    }

    fn user_type(&mut self, suits: fn(&UserType) -> bool) -> Option<String> {
        let ty = self.rng.pick(self.schema.types.iter().filter(|ty| suits(ty)))?;
        self.note_named(ty.oid);
        self.ty = Some(TypeId { oid: ty.oid, name: ty.name.clone() });
        Some(ty.name.clone())
    }

    fn any_type(&mut self) -> Option<String> {
        if !self.schema.types.is_empty() && self.rng.percent(25) {
            return self.user_type(|_| true);
        }
        let ty = self.rng.pick(BUILT_IN)?;
        self.ty = Some(TypeId { oid: 0, name: ty.name.to_owned() });
        Some(format!("{}{}", ty.name, ty.modifier))
    }

    fn value(&mut self, ty: &TypeId) -> Option<String> {
        match self.schema.user_type(ty.oid) {
            Some(user) if user.base.oid == user.oid => self.rng.pick(&user.labels).cloned(),
            Some(domain) => self.value(&domain.base),
            None => {
                let built_in = BUILT_IN.iter().find(|built_in| built_in.name == ty.name)?;
                let template = self.rng.pick(built_in.values)?;
                self.fill(template)
            }
        }
    }

    fn table(&mut self) -> Option<&'a Table> {
        if self.table.is_none() {
            let (schema, kind) = (self.schema, self.kind);
            let would_wait = |table: &Table| if kind.shares { table.is_barred } else { table.is_in_use };
            let suitable = schema.tables.iter().filter(|table| (kind.suits)(table));
            self.table = self.rng.pick(suitable.filter(|table| !schema.family(table).any(would_wait)));
        }
        self.table
    }

    fn published_tables(&mut self, narrows: bool) -> Option<String> {
        let schema = self.schema;
        let mut list = "tools.ballast".to_owned();
        for table in schema.tables.iter().filter(|table| publishable(table)) {
            if self.rng.percent(25) {
                continue;
            }
            list += &format!(", ONLY {}", table.name);
            if narrows && self.rng.percent(40) {
                let columns =
                    table.columns.iter().filter(|column| !column.is_generated && self.rng.percent(60));
                list += &format!(
                    " (id{})",
                    columns.map(|column| format!(", {}", column.name)).collect::<String>()
                );
            }
            if narrows && self.rng.percent(60) {
                let filter = self.rng.pick(FILTERS)?;
                list += &format!(" WHERE ({})", self.fill(filter)?);
            }
        }
        Some(list)
    }

    fn column(&mut self, suits: fn(&Column) -> bool) -> Option<String> {
        if self.column.is_none() {
            let columns = self.table()?.columns.iter().filter(|column| !column.is_generated && suits(column));
            self.column = self.rng.pick(columns);
            self.ty = Some(self.column?.ty.clone());
        }
        Some(self.column?.name.clone())
    }

    fn index(&mut self, suits: fn(&Index) -> bool) -> Option<&'a Index> {
        let indexes = &self.table()?.indexes;
        self.rng.pick(indexes.iter().filter(|index| suits(index)))
    }

    /// A column list and its `VALUES`. The columns that are left out take their default, or NULL.
    fn rows(&mut self, count: usize) -> Option<String> {
        let columns = self.table()?.columns.iter();
        let given: Vec<_> = columns.filter(|column| !column.is_generated && self.rng.percent(85)).collect();
        let mut rows = Vec::new();
        for _ in 0..count {
            let mut values = vec![self.next_number().to_string()];
            for column in &given {
                values.push(self.value(&column.ty)?);
            }
            rows.push(format!("({})", values.join(", ")));
        }
        let names: Vec<_> = ["id"].into_iter().chain(given.iter().map(|column| &*column.name)).collect();
        Some(format!("({}) VALUES {}", names.join(", "), rows.join(", ")))
    }
}
