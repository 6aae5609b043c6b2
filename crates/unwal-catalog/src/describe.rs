//! Builds relations and types from the rows that a snapshot sees.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use unwal_core::Oid;
use unwal_types::tuple::Layout;
use unwal_types::{Context, Kind, Type};

use crate::error::CatalogError;
use crate::pages::FileKey;
use crate::relation::{Attribute, Column, Generated, Memo, Relation, RelationKind, ReplicaIdentity};
use crate::snapshot::{Epoch, Snapshot};
use crate::tables::{AttributeRow, ClassRow, EnumRow, IndexRow, InheritsRow, NamespaceRow, ProcRow, TypeRow};
use crate::type_name::format_type;

/// System catalogs and their TOAST tables have OIDs below this.
const FIRST_UNPINNED_OID: Oid = Oid(12_000);
/// Far deeper than real types nest; a damaged catalog could hold a cycle.
const MAX_TYPE_DEPTH: usize = 100;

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
        Description { snapshot: *snapshot, context, types: &mut self.types }.relation(oid)
    }
}

struct Description<'a> {
    snapshot: Snapshot<'a>,
    context: &'a Context<'a>,
    types: &'a mut FxHashMap<Oid, Arc<Type>>,
}

impl<'a> Description<'a> {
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
        for row in self.attribute_rows(&class)? {
            attributes.push(attribute(&row).ok_or_else(|| snapshot.missing::<AttributeRow<'_>>(oid))?);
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
            ty: self.data_type(row.atttypid, 0)?,
            type_modifier: row.atttypmod,
            declared_type: format_type(
                &self.snapshot,
                self.context,
                &self.snapshot.get(row.atttypid)?,
                Some(row.atttypmod),
            )?,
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

    fn data_type(&mut self, oid: Oid, depth: usize) -> Result<Arc<Type>, CatalogError> {
        if let Some(known) = self.types.get(&oid) {
            return Ok(known.clone());
        }
        let snapshot = self.snapshot;
        let row: TypeRow<'_> = snapshot.get(oid)?;
        let kind = match row.typtype {
            _ if depth > MAX_TYPE_DEPTH => return Err(snapshot.missing::<TypeRow<'_>>(oid)),
            b'd' => self.data_type(row.typbasetype, depth + 1)?.kind.clone(),
            b'e' => Kind::Enum(
                snapshot.rows_of(oid).map(|row: EnumRow<'_>| (row.oid, row.enumlabel.0.into())).collect(),
            ),
            _ => Kind::of_output_function(snapshot.get::<ProcRow<'_>>(row.typoutput)?.prosrc.0),
        };
        let described = Arc::new(Type::new(oid, format_type(&snapshot, self.context, &row, None)?, kind));
        self.types.insert(oid, described.clone());
        Ok(described)
    }

    /// Exactly the attributes that `pg_class` counts; with one missing, later columns would shift.
    fn attribute_rows(&self, class: &ClassRow<'_>) -> Result<Vec<AttributeRow<'a>>, CatalogError> {
        let rows: Vec<AttributeRow<'_>> = self.snapshot.rows_of(class.oid).collect();
        let is_complete = rows.iter().map(|row| row.attnum).eq(1..=class.relnatts);
        if is_complete { Ok(rows) } else { Err(self.snapshot.missing::<AttributeRow<'_>>(class.oid)) }
    }
}

fn attribute(row: &AttributeRow<'_>) -> Option<Attribute> {
    let layout = Layout::new(row.attlen, row.attalign)?;
    let missing_value = match row.atthasmissing && !row.attisdropped && !row.attmissingval.0.is_empty() {
        true => layout.read(row.attmissingval.0, &mut 0).ok()?.inline_value().ok()?.map(Box::from),
        false => None,
    };
    Some(Attribute { layout, is_dropped: row.attisdropped, missing_value })
}
