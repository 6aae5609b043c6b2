//! Facts about keys and types that decoding does not need, for comparing one database with another.

use unwal_core::Oid;
use unwal_types::Name;

use crate::error::CatalogError;
use crate::snapshot::Snapshot;
use crate::tables::{AttributeRow, ClassRow, EnumRow, IndexRow, NamespaceRow, RangeRow, TypeRow};

/// A valid unique index on plain columns, over all of a table's rows.
#[derive(Debug, Clone)]
pub struct UniqueIndex {
    /// Its name.
    pub name: Name,
    /// The numbers of its key columns.
    pub columns: Vec<i16>,
    /// Whether it is the primary key.
    pub is_primary: bool,
    /// Whether it is not deferrable.
    pub is_immediate: bool,
}

/// A type's name, and what it is made of.
#[derive(Debug, Clone)]
pub struct TypeOutline {
    /// Its schema's name.
    pub schema: Name,
    /// Its name in `pg_type`.
    pub name: Name,
    /// Its parts.
    pub parts: TypeParts,
}

/// The types within a type. A number beside one is its modifier.
#[derive(Debug, Clone)]
pub enum TypeParts {
    /// It has none.
    Base,
    /// The type directly beneath.
    Domain(Oid, i32),
    /// The element.
    Array(Oid),
    /// The labels.
    Enum(Vec<Name>),
    /// The fields.
    Composite(Vec<(Oid, i32)>),
    /// The subtype.
    Range(Oid),
    /// The range type.
    Multirange(Oid),
}

impl Snapshot<'_> {
    /// The unique indexes of `table`, the primary key first.
    pub fn unique_indexes(&self, table: Oid) -> Result<Vec<UniqueIndex>, CatalogError> {
        let mut indexes = Vec::new();
        for row in self.rows_of::<IndexRow<'_>>(table) {
            let columns: Vec<i16> = row.indkey.int2s().take(row.indnkeyatts as usize).collect();
            if row.indisunique && row.indisvalid && row.indpred.0.is_empty() && !columns.contains(&0) {
                let name = self.get::<ClassRow<'_>>(row.indexrelid)?.relname.0.into();
                let (is_primary, is_immediate) = (row.indisprimary, row.indimmediate);
                indexes.push(UniqueIndex { name, columns, is_primary, is_immediate });
            }
        }
        indexes.sort_by_key(|index| !index.is_primary);
        Ok(indexes)
    }

    /// Every type of the database.
    pub fn type_outlines(&self) -> impl Iterator<Item = Result<(Oid, TypeOutline), CatalogError>> {
        self.rows_from(Oid::INVALID).map(|row: TypeRow<'_>| {
            let schema = self.get::<NamespaceRow<'_>>(row.typnamespace)?.nspname.0.into();
            Ok((row.oid, TypeOutline { schema, name: row.typname.0.into(), parts: self.type_parts(&row)? }))
        })
    }

    fn type_parts(&self, row: &TypeRow<'_>) -> Result<TypeParts, CatalogError> {
        Ok(match row.typtype {
            b'd' => TypeParts::Domain(row.typbasetype, row.typtypmod),
            b'e' => TypeParts::Enum(
                self.rows_of(row.oid).map(|label: EnumRow<'_>| label.enumlabel.0.into()).collect(),
            ),
            b'r' => TypeParts::Range(self.get::<RangeRow>(row.oid)?.rngsubtype),
            b'm' => {
                let range =
                    self.rows_from(Oid::INVALID).find(|range: &RangeRow| range.rngmultitypid == row.oid);
                TypeParts::Multirange(range.ok_or_else(|| self.missing::<RangeRow>(row.oid))?.rngtypid)
            }
            b'c' => {
                let fields =
                    self.rows_of(row.typrelid).filter(|field: &AttributeRow<'_>| !field.attisdropped);
                TypeParts::Composite(fields.map(|field| (field.atttypid, field.atttypmod)).collect())
            }
            _ if row.typelem.is_valid() && row.typlen == -1 && row.typstorage != b'p' => {
                TypeParts::Array(row.typelem)
            }
            _ => TypeParts::Base,
        })
    }
}
