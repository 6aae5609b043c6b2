//! The tables of a database at some position, for looking at rather than decoding.

use std::ops::ControlFlow;

use unwal_catalog::{Catalog, Describer, Follower, OwnWrites, Relation};
use unwal_core::Lsn;
use unwal_decode::DecodeError;
use unwal_types::Settings;
use unwal_wal::{Reader, WalFiles};

use crate::decoding::check_reached;

/// The user's tables, partitions and materialized views at one position, by schema and name.
#[derive(Debug)]
#[non_exhaustive]
pub struct Tables {
    /// The position. DDL that committed before it counts.
    pub lsn: Lsn,
    /// The relations.
    pub relations: Vec<Relation>,
}

impl Tables {
    /// The tables as `catalog` holds them.
    pub fn of(catalog: Catalog) -> Result<Tables, DecodeError> {
        let lsn = catalog.position().consistent_lsn;
        Tables::list(&Follower::new(catalog), lsn)
    }

    /// The tables at `lsn`, or at the end of `wal`, found by following `catalog` there.
    pub fn at(catalog: Catalog, wal: &WalFiles, lsn: Option<Lsn>) -> Result<Tables, DecodeError> {
        let position = catalog.position().clone();
        if let Some(lsn) = lsn.filter(|&lsn| lsn < position.consistent_lsn) {
            return Err(DecodeError::PositionBeforeCatalog { lsn, position: position.consistent_lsn });
        }
        let timeline = catalog.timeline_in(wal)?;
        let (mut follower, mut end, stop) =
            (Follower::new(catalog), position.restart_lsn, lsn.unwrap_or(Lsn::MAX));
        Reader::new(wal, &timeline, position.restart_lsn).read(|record| {
            if record.lsn() < stop {
                follower.advance(record)?;
            }
            end = record.end();
            Ok::<_, DecodeError>(if end >= stop { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        check_reached(end, lsn.unwrap_or(position.consistent_lsn))?;
        Tables::list(&follower, lsn.unwrap_or(end))
    }

    fn list(follower: &Follower, lsn: Lsn) -> Result<Tables, DecodeError> {
        let (settings, nobody, mut describer) =
            (Settings::default(), OwnWrites::default(), Describer::default());
        let context = follower.database().context(&settings)?;
        let snapshot = follower.snapshot(Lsn::MAX, &nobody);
        let described = snapshot.user_tables().map(|oid| describer.relation(&snapshot, &context, oid));
        let mut relations: Vec<Relation> = described.collect::<Result<_, _>>()?;
        relations.sort_by(|a, b| (&a.schema, &a.name).cmp(&(&b.schema, &b.name)));
        Ok(Tables { lsn, relations })
    }
}
