//! The objects that one connection sees.
//!
//! They are asked of the server, so the generator needs no model of what a statement does, or of
//! what a rollback undoes.

use std::collections::BTreeSet;

/// Prepares the query `objects` on a connection.
pub(super) const PREPARE: &str = include_str!("schema.sql");

/// Names are quoted, and qualified where they need it.
#[derive(Debug, Default)]
pub(super) struct Schema {
    pub(super) namespaces: Vec<(u32, String)>,
    pub(super) types: Vec<UserType>,
    pub(super) tables: Vec<Table>,
}

/// An enum or a domain.
#[derive(Debug)]
pub(super) struct UserType {
    pub(super) oid: u32,
    pub(super) name: String,
    pub(super) namespace: u32,
    /// What a domain is over. An enum is its own base.
    pub(super) base: TypeId,
    pub(super) labels: Vec<String>,
}

/// A type's OID, and the `typname` that finds it among the built-in ones.
#[derive(Debug, Clone)]
pub(super) struct TypeId {
    pub(super) oid: u32,
    pub(super) name: String,
}

#[derive(Debug)]
pub(super) struct Table {
    pub(super) oid: u32,
    pub(super) name: String,
    pub(super) namespace: u32,
    /// `relkind`.
    pub(super) kind: u8,
    /// `relpersistence`.
    pub(super) persistence: u8,
    pub(super) is_partition: bool,
    /// Zero if it has none.
    pub(super) parent: u32,
    pub(super) is_default_partition: bool,
    /// Whether another transaction has any lock on it.
    pub(super) is_in_use: bool,
    /// Whether another transaction has a lock that keeps writers out.
    pub(super) is_barred: bool,
    /// Whether it has been a `user_catalog_table`, or is one.
    pub(super) was_user_catalog: bool,
    /// All but `id`, which every table has and keeps.
    pub(super) columns: Vec<Column>,
    pub(super) indexes: Vec<Index>,
}

#[derive(Debug)]
pub(super) struct Column {
    pub(super) name: String,
    pub(super) ty: TypeId,
    pub(super) is_generated: bool,
    pub(super) is_inherited: bool,
}

/// An index. All are unique, and lead with `id`.
#[derive(Debug)]
pub(super) struct Index {
    pub(super) name: String,
    pub(super) bare_name: String,
    pub(super) is_primary: bool,
}

impl Schema {
    /// Reads the answer to `EXECUTE objects`.
    pub(super) fn parse(answer: &str) -> Schema {
        let mut schema = Schema::default();
        for line in answer.lines() {
            let fields: Vec<&str> = line.split('|').collect();
            let number = |at: usize| fields[at].parse::<u32>().expect("an OID is a number");
            let flag = |at: usize| fields[at] == "t";
            let type_id = |at: usize| TypeId { oid: number(at), name: fields[at + 1].to_owned() };
            let (oid, name) = (number(1), fields[2].to_owned());
            let table = schema.tables.iter_mut().filter(|table| table.oid == oid);
            match fields[0] {
                "schema" => schema.namespaces.push((oid, name)),
                "type" => {
                    let (namespace, base) = (number(3), type_id(4));
                    schema.types.push(UserType { oid, name, namespace, base, labels: Vec::new() });
                }
                "label" => {
                    let owner = schema.types.iter_mut().filter(|ty| ty.oid == oid);
                    owner.for_each(|ty| ty.labels.push(name.clone()));
                }
                "table" => schema.tables.push(Table {
                    oid,
                    name,
                    namespace: number(3),
                    kind: fields[4].as_bytes()[0],
                    persistence: fields[5].as_bytes()[0],
                    is_partition: flag(6),
                    parent: number(7),
                    is_default_partition: flag(8),
                    is_in_use: flag(9),
                    is_barred: flag(10),
                    was_user_catalog: flag(11),
                    columns: Vec::new(),
                    indexes: Vec::new(),
                }),
                "column" => table.for_each(|table| {
                    let (name, ty) = (name.clone(), type_id(3));
                    table.columns.push(Column { name, ty, is_generated: flag(5), is_inherited: flag(6) });
                }),
                "index" => table.for_each(|table| {
                    let (name, bare_name) = (name.clone(), fields[3].to_owned());
                    table.indexes.push(Index { name, bare_name, is_primary: flag(4) });
                }),
                _ => panic!("unexpected line: {line}"),
            }
        }
        schema
    }

    pub(super) fn table(&self, oid: u32) -> Option<&Table> {
        self.tables.iter().find(|table| table.oid == oid)
    }

    pub(super) fn user_type(&self, oid: u32) -> Option<&UserType> {
        self.types.iter().find(|ty| ty.oid == oid)
    }

    /// The tables that share a root with `table`, any of which a statement on it may reach.
    pub(super) fn family(&self, table: &Table) -> impl Iterator<Item = &Table> {
        let root = self.root(table);
        self.tables.iter().filter(move |other| self.root(other) == root)
    }

    fn root(&self, table: &Table) -> u32 {
        self.table(table.parent).map_or(table.oid, |parent| self.root(parent))
    }

    /// Adds the schemas and types whose names or labels show in a change to `table`.
    pub(super) fn names_in_table(&self, table: &Table, oids: &mut BTreeSet<u32>) {
        for member in self.family(table) {
            oids.insert(member.namespace);
            member.columns.iter().for_each(|column| self.names_in_type(column.ty.oid, oids));
        }
    }

    /// Adds the schemas and types whose names or labels show in a column of the type `oid`.
    pub(super) fn names_in_type(&self, oid: u32, oids: &mut BTreeSet<u32>) {
        if let Some(ty) = self.user_type(oid) {
            oids.extend([ty.oid, ty.namespace]);
            if ty.base.oid != oid {
                self.names_in_type(ty.base.oid, oids);
            }
        }
    }
}
