//! What a catalog cannot be wound back past.

use unwal_core::{Lsn, Xid};

use crate::error::CatalogError;

/// What a catalog cannot be wound back past.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum Obstacle {
    /// A record changes a catalog row that no earlier record or page image holds.
    #[error(
        "the record at {lsn} changes a row of {catalog}, and the WAL has no image of its page: \
         full_page_writes was off, or the WAL since the checkpoint before it is not all there"
    )]
    #[non_exhaustive]
    NoPageImage { lsn: Lsn, catalog: &'static str },

    /// A system catalog got a new file, so that the writes to its former one cannot be recognised.
    #[error(
        "{catalog} was rewritten at {lsn}, by VACUUM FULL or CLUSTER, which hides the DDL before that for every table"
    )]
    #[non_exhaustive]
    CatalogRewritten { lsn: Lsn, catalog: &'static str },

    /// The database's files had other names before.
    #[error(
        "the database was moved to another tablespace at {lsn}, which hides the DDL before that for every table"
    )]
    #[non_exhaustive]
    DatabaseMoved { lsn: Lsn },

    /// A transaction may have run DDL before the origin, which then cannot be taken back.
    #[error(
        "transaction {xid}, which is open until {lsn} at least, ran DDL{} and may have begun before the WAL that can be used",
        if tables.is_empty() { String::new() } else { format!(" on {}", tables.join(", ")) }
    )]
    #[non_exhaustive]
    EarlierDdl { lsn: Lsn, xid: Xid, tables: Vec<String> },

    /// A record does not fit the catalog in some other way.
    #[error("{error}")]
    #[non_exhaustive]
    Unfit { lsn: Lsn, error: CatalogError },
}

impl Obstacle {
    /// Where it lies. Only an origin after that, or for DDL one before its transaction, gets round it.
    pub fn lsn(&self) -> Lsn {
        match *self {
            Obstacle::NoPageImage { lsn, .. }
            | Obstacle::CatalogRewritten { lsn, .. }
            | Obstacle::DatabaseMoved { lsn }
            | Obstacle::EarlierDdl { lsn, .. }
            | Obstacle::Unfit { lsn, .. } => lsn,
        }
    }
}
