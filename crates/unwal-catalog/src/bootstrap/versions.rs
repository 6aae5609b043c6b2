//! Sorts the row versions of a data directory into committed rows and earlier writes.

use rustc_hash::FxHashSet;
use unwal_core::Xid;

use super::outcomes::Life;
use super::{Bootstrap, BootstrapError};
use crate::earlier::EarlierWrite;
use crate::pages::{FileKey, Place};
use crate::projection::Projection;
use crate::row::Row;
use crate::tables::{Key, Table};

/// A row version whose creator did not abort.
pub(super) struct Version {
    pub(super) row: Row,
    pub(super) life: Life,
    place: Place,
}

/// The versions in one file.
pub(super) type Versions = Vec<Version>;

impl Bootstrap<'_> {
    pub(super) fn versions(
        &mut self,
        file: FileKey,
        projection: &Projection,
    ) -> Result<Versions, BootstrapError> {
        let mut versions = Vec::new();
        for (&block, page) in &self.pages.files[&file].pages {
            for tuple in &page.tuples {
                let Some(logged) = tuple.content.logged() else { continue };
                let Some(life) = self.outcomes.life(tuple)? else { continue };
                let damaged = |error| self.damaged(file, format!("page {block} holds a {error}"));
                let row = projection.row(logged).map_err(damaged)?;
                versions.push(Version { row, life, place: Place { file, block, offset: tuple.offset } });
            }
        }
        Ok(versions)
    }
}

/// `files` is the catalog's current file, and then any that it is being rewritten into.
pub(super) fn sort_out(
    table: Table,
    mut files: Vec<Versions>,
    open_xids: &[Xid],
    rows: &mut Vec<(Table, Row)>,
    earlier: &mut Vec<EarlierWrite>,
) {
    if let Some(&oldest_open) = open_xids.first() {
        // A finished copy has every open write of the original, and its rewriter's later ones too.
        let open_writes =
            |versions: &&Versions| versions.iter().map(|version| version.life.open_actors()).sum::<usize>();
        let fullest = files.iter().rev().max_by_key(open_writes);
        earlier.extend(fullest.into_iter().flat_map(|versions| recent_writes(table, versions, oldest_open)));
    }
    let start = rows.len();
    let visible = files.swap_remove(0).into_iter().filter(|version| version.life.is_visible());
    rows.extend(visible.map(|version| (table, version.row)));
    rows[start..].sort_by_cached_key(|(_, row)| table.key(row));
}

/// The writes to each row that may have changed since the oldest open transaction began.
fn recent_writes(table: Table, versions: &Versions, oldest_open: Xid) -> impl Iterator<Item = EarlierWrite> {
    let is_recent = |life: &Life| life.remover.is_some() || !life.creator.xid.precedes(oldest_open);
    let recent: FxHashSet<Key> = versions
        .iter()
        .filter(|version| is_recent(&version.life))
        .map(|version| table.key(&version.row))
        .collect();
    versions.iter().filter(move |version| recent.contains(&table.key(&version.row))).flat_map(
        move |version| {
            let Version { row, life, place } = version;
            let ends = [(Some(life.creator), true), (life.remover, false)];
            ends.into_iter().filter_map(move |(actor, adds)| {
                Some(EarlierWrite { xid: actor?.xid, table, row: row.clone(), place: *place, adds })
            })
        },
    )
}
