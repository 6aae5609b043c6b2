//! Publications, and a relation's place in them, as the catalogs record it.

use std::sync::Arc;

use unwal_core::Oid;
use unwal_expr::{ExpressionError, RowFilter};
use unwal_types::Name;

use crate::data_types::TypeBuilder;
use crate::resolver::TableResolver;
use crate::snapshot::Snapshot;
use crate::tables::{ClassRow, PublicationRelRow, PublicationRow, PublicationSchemaRow, Table};

/// A row of `pg_publication`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Publication {
    /// Its OID.
    pub oid: Oid,
    /// Its name.
    pub name: Name,
    /// `FOR ALL TABLES`.
    pub all_tables: bool,
    /// Whether it publishes inserts.
    pub insert: bool,
    /// Whether it publishes updates.
    pub update: bool,
    /// Whether it publishes deletes.
    pub delete: bool,
    /// Whether it publishes truncations.
    pub truncate: bool,
    /// `publish_via_partition_root`.
    pub via_root: bool,
    /// `publish_generated_columns = stored`.
    pub stored_generated_columns: bool,
}

impl Publication {
    /// What `CREATE PUBLICATION ... FOR ALL TABLES` makes, without a name or an OID.
    pub fn for_all_tables() -> Publication {
        Publication {
            all_tables: true,
            insert: true,
            update: true,
            delete: true,
            truncate: true,
            ..Publication::default()
        }
    }
}

/// A publication names a relation: a row of `pg_publication_rel`.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Listing {
    /// The publication.
    pub publication: Oid,
    /// The numbers of the columns that it lists, if it does.
    pub columns: Option<Vec<i16>>,
    /// Its row filter, or why that cannot be evaluated.
    pub filter: Option<Result<Arc<RowFilter>, ExpressionError>>,
}

/// What decides whether and how a relation is published.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Publishing {
    /// Every publication of the database.
    pub publications: Arc<[Publication]>,
    /// Those that name the relation itself.
    pub listings: Vec<Listing>,
    /// Those that name its schema.
    pub by_schema: Vec<Oid>,
}

pub(crate) fn all(snapshot: &Snapshot<'_>) -> Arc<[Publication]> {
    let publication = |row: PublicationRow<'_>| Publication {
        oid: row.oid,
        name: row.pubname.0.into(),
        all_tables: row.puballtables,
        insert: row.pubinsert,
        update: row.pubupdate,
        delete: row.pubdelete,
        truncate: row.pubtruncate,
        via_root: row.pubviaroot,
        stored_generated_columns: row.pubgencols == b's',
    };
    snapshot.rows_from(Oid::INVALID).map(publication).collect()
}

pub(crate) fn of_relation(
    types: &mut TypeBuilder<'_>,
    class: &ClassRow<'_>,
    publications: Arc<[Publication]>,
) -> Publishing {
    let (snapshot, context) = (types.namer.snapshot, types.namer.context);
    let mut compile = |tree: Result<Vec<u8>, ExpressionError>| {
        RowFilter::compile(&tree?, &mut TableResolver { types, table: class.oid }, context).map(Arc::new)
    };
    let listing = |row: PublicationRelRow<'_>| Listing {
        publication: row.prpubid,
        columns: Some(row.prattrs.int2s().collect::<Vec<i16>>()).filter(|columns| !columns.is_empty()),
        filter: snapshot.detoast(row.prqual, Table::PublicationRelToast).map(&mut compile),
    };
    Publishing {
        publications,
        listings: snapshot.rows_of(class.oid).map(listing).collect(),
        by_schema: snapshot
            .rows_of(class.relnamespace)
            .map(|row: PublicationSchemaRow| row.pnpubid)
            .collect(),
    }
}
