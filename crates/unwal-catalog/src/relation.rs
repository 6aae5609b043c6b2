//! A table as it was at some position: everything that reading and printing its rows needs.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use unwal_core::Oid;
use unwal_expr::ExpressionError;
use unwal_types::{Attribute, Name, Type};

use crate::publications::Publishing;

/// A table, partition or materialized view.
///
/// The decoder hands out the same value for as long as nothing in it changes.
#[derive(Debug, PartialEq)]
#[non_exhaustive]
pub struct Relation {
    /// Its OID.
    pub oid: Oid,
    /// Its schema's name.
    pub schema: Name,
    /// Its name.
    pub name: Name,
    /// What kind of relation it is.
    pub kind: RelationKind,
    /// Whether its changes are in the WAL at all; an unlogged table's are not.
    pub is_logged: bool,
    /// What updates and deletes log of the old row.
    pub replica_identity: ReplicaIdentity,
    /// Its columns in order, without dropped ones.
    pub columns: Vec<Column>,
    /// The partitioned table that it is a partition of, unless it is being detached from that.
    pub partition_of: Option<Arc<Relation>>,
    /// Its place in publications. Empty unless the plugin asked for that.
    pub publishing: Publishing,
    /// If it is the transient copy that a rewrite fills, the name of the table being rewritten.
    pub rewrite_of: Option<Name>,
    pub(crate) attributes: Vec<Attribute>,
    pub(crate) memo: Memo,
}

/// `relkind`, for the relations that have row changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum RelationKind {
    /// An ordinary table or a partition.
    Table,
    /// A table whose rows are all in its partitions.
    PartitionedTable,
    /// A materialized view.
    MaterializedView,
}

/// `relreplident`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReplicaIdentity {
    /// The primary key, if there is one and it is not deferrable.
    Default,
    /// Nothing.
    Nothing,
    /// The whole row.
    Full,
    /// The columns of a chosen index, if that still exists.
    Index,
}

/// How a generated column gets its value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Generated {
    /// When the row is written.
    Stored,
    /// When the row is read, so the WAL holds NULL.
    Virtual,
}

/// A column of a [`Relation`].
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Column {
    /// Its name.
    pub name: Name,
    /// `attnum`: its position from 1, counting dropped columns.
    pub number: i16,
    /// Its type.
    pub ty: Arc<Type>,
    /// `atttypmod`, such as a length limit; -1 for none.
    pub type_modifier: i32,
    /// Its type with the modifier, as SQL declares it: `character varying(20)`.
    pub declared_type: Name,
    /// If its type is a domain, the type directly beneath, and how the domain declares that.
    pub domain_over: Option<(Arc<Type>, Name)>,
    /// Whether it is declared `NOT NULL`.
    pub is_not_null: bool,
    /// Whether it is part of the replica identity.
    pub is_key: bool,
    /// Whether it is part of a primary key that is not deferrable.
    pub is_primary_key: bool,
    /// Its default as `pg_get_expr` prints it, or why it cannot be printed. `None` unless it has one
    /// and the plugin asked for defaults.
    pub default: Option<Result<Name, ExpressionError>>,
    /// Whether and how it is generated.
    pub generated: Option<Generated>,
}

impl Relation {
    /// The layout of its stored rows.
    #[inline]
    pub fn attributes(&self) -> &[Attribute] {
        &self.attributes
    }

    /// A value of type `T` that is made on first use and kept with this version of the relation.
    ///
    /// A plugin keeps here what it would otherwise work out for every row, such as quoted names.
    #[inline]
    pub fn memo<T: Any + Send + Sync>(&self, make: impl FnOnce() -> T) -> &T {
        let mut memo = &self.memo;
        while let Some(entry) = memo.0.get() {
            match entry.0.downcast_ref() {
                Some(value) => return value,
                None => memo = &entry.1,
            }
        }
        memo.insert(make())
    }
}

/// A list of values of different types that only grows.
#[derive(Debug, Default)]
pub(crate) struct Memo(OnceLock<Box<(Box<dyn Any + Send + Sync>, Memo)>>);

impl Memo {
    #[cold]
    fn insert<T: Any + Send + Sync>(&self, value: T) -> &T {
        let (mut memo, mut entry) =
            (self, Some(Box::new((Box::new(value) as Box<dyn Any + Send + Sync>, Memo::default()))));
        // Another thread may get to the end of the list first.
        loop {
            entry = entry.and_then(|entry| memo.0.set(entry).err());
            if let Some(last) = memo.0.get() {
                match last.0.downcast_ref() {
                    Some(value) => return value,
                    None => memo = &last.1,
                }
            }
        }
    }
}

/// What plugins remember is no part of a description.
impl PartialEq for Memo {
    fn eq(&self, _: &Memo) -> bool {
        true
    }
}
