//! Builds relations from the rows that a snapshot sees.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use unwal_core::Oid;
use unwal_types::{Context, Type};

use crate::data_types::TypeBuilder;
use crate::error::CatalogError;
use crate::names::Namer;
use crate::pages::FileKey;
use crate::relation::{Column, Generated, Memo, Relation, RelationKind, ReplicaIdentity};
use crate::snapshot::{Epoch, Snapshot};
use crate::tables::{AttributeRow, ClassRow, IndexRow, InheritsRow, NamespaceRow};

/// System catalogs and their TOAST tables have OIDs below this.
const FIRST_UNPINNED_OID: Oid = Oid(12_000);

/// What a relation file is used for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum FileUse {
    /// The rows of the relation with this OID.
    Rows(Oid),
    /// The out-of-line values of some table.
    Toast,
    /// A system catalog, whose changes are not decoded.
    SystemCatalog,
}

impl Snapshot<'_> {
    /// The tables, partitions and materialized views that users made, other than temporary ones.
    pub fn user_tables(&self) -> impl Iterator<Item = Oid> {
        let is_table = |class: &ClassRow<'_>| b"rpm".contains(&class.relkind) && class.relpersistence != b't';
        self.rows_from(Oid::FIRST_NORMAL).filter(is_table).map(|class| class.oid)
    }

    /// What `file` is used for; `None` if no relation has it, or a mapped catalog does.
    pub fn file_use(&self, file: FileKey) -> Option<FileUse> {
        let class = self.class_of_file(file)?;
        let is_system = |oid: Oid| oid.is_valid() && oid < FIRST_UNPINNED_OID;
        Some(match class.relkind {
            _ if is_system(class.oid) || is_system(class.relrewrite) => FileUse::SystemCatalog,
            b't' => FileUse::Toast,
            _ => FileUse::Rows(class.oid),
        })
    }
}

/// Describes relations. Within one epoch they share their types.
#[derive(Debug, Default)]
pub struct Describer {
    epoch: Epoch,
    types: FxHashMap<Oid, Arc<Type>>,
}

impl Describer {
    /// The relation `oid` as `snapshot` sees it, with names spelled for `context`.
    pub fn relation(
        &mut self,
        snapshot: &Snapshot<'_>,
        context: &Context<'_>,
        oid: Oid,
    ) -> Result<Relation, CatalogError> {
        let (epoch, _) = snapshot.epoch();
        if std::mem::replace(&mut self.epoch, epoch) != epoch {
            self.types.clear();
        }
        let types =
            TypeBuilder { namer: Namer { snapshot: *snapshot, context }, known: &mut self.types, depth: 0 };
        Description { snapshot: *snapshot, types }.relation(oid)
    }
}

struct Description<'a> {
    snapshot: Snapshot<'a>,
    types: TypeBuilder<'a>,
}

impl Description<'_> {
    fn relation(&mut self, oid: Oid) -> Result<Relation, CatalogError> {
        let snapshot = self.snapshot;
        let class: ClassRow<'_> = snapshot.get(oid)?;
        let kind = match class.relkind {
            b'r' => RelationKind::Table,
            b'p' => RelationKind::PartitionedTable,
            b'm' => RelationKind::MaterializedView,
            _ => return Err(snapshot.missing::<ClassRow<'_>>(oid)),
        };
        let replica_identity = match class.relreplident {
            b'd' => ReplicaIdentity::Default,
            b'f' => ReplicaIdentity::Full,
            b'i' => ReplicaIdentity::Index,
            _ => ReplicaIdentity::Nothing,
        };
        let key = self.key_columns(oid, replica_identity);

        let (mut attributes, mut columns) = (Vec::new(), Vec::new());
        for (attribute, row) in self.types.attributes(oid)? {
            attributes.push(attribute);
            if !row.attisdropped {
                let is_key = replica_identity == ReplicaIdentity::Full || key.contains(&row.attnum);
                columns.push(self.column(&row, is_key)?);
            }
        }
        let rewritten = class.relrewrite.is_valid().then(|| snapshot.get::<ClassRow<'_>>(class.relrewrite));
        let parent = snapshot.rows_of::<InheritsRow>(oid).next().filter(|_| class.relispartition);
        Ok(Relation {
            oid,
            schema: snapshot.get::<NamespaceRow<'_>>(class.relnamespace)?.nspname.0.into(),
            name: class.relname.0.into(),
            kind,
            is_logged: class.relpersistence == b'p',
            replica_identity,
            columns,
            partition_of: parent.map(|row| row.inhparent),
            rewrite_of: rewritten.transpose()?.map(|table| table.relname.0.into()),
            attributes,
            memo: Memo::default(),
        })
    }

    fn column(&mut self, row: &AttributeRow<'_>, is_key: bool) -> Result<Column, CatalogError> {
        Ok(Column {
            name: row.attname.0.into(),
            number: row.attnum,
            ty: self.types.data_type(row.atttypid)?,
            type_modifier: row.atttypmod,
            declared_type: self.types.name(row.atttypid, Some(row.atttypmod))?,
            is_not_null: row.attnotnull,
            is_key,
            generated: match row.attgenerated {
                b's' => Some(Generated::Stored),
                b'v' => Some(Generated::Virtual),
                _ => None,
            },
        })
    }

    /// The columns of the identity index, as `RelationGetIndexList` chooses it.
    fn key_columns(&self, relation: Oid, identity: ReplicaIdentity) -> Vec<i16> {
        let index = self.snapshot.rows_of::<IndexRow<'_>>(relation).find(|index| {
            let is_chosen = match identity {
                ReplicaIdentity::Default => index.indisprimary,
                ReplicaIdentity::Index => index.indisreplident,
                ReplicaIdentity::Nothing | ReplicaIdentity::Full => false,
            };
            is_chosen && index.indisvalid && index.indimmediate
        });
        index.map_or_else(Vec::new, |index| index.indkey.int2s().take(index.indnkeyatts as usize).collect())
    }
}
