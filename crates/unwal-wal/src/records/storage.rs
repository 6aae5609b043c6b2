//! Records about whole files: truncations, copied databases and the relation map.

use nom::Parser;
use nom::multi::length_count;
use nom::number::complete::le_u32;
use unwal_core::{Oid, RelFileLocator, crc32c};

use super::fields::{Parsed, bytes, locator, main_data, oid, refuse};
use crate::body::{Body, MalformedRecord};

const TRUNCATE_HEAP: u32 = 0x1;
const RELMAP_MAGIC: u32 = 0x0059_2717;

/// The main fork of a file was cut short: `xl_smgr_truncate`.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct StorageTruncate {
    /// The file.
    pub file: RelFileLocator,
    /// How many pages remain.
    pub blocks: u32,
}

impl StorageTruncate {
    /// Reads a record of [`Rmgr::STORAGE`](crate::Rmgr::STORAGE); `None` if it is of another kind.
    pub fn parse(body: &Body<'_>) -> Result<Option<StorageTruncate>, MalformedRecord> {
        if body.info != 0x20 {
            return Ok(None);
        }
        main_data(body, "file truncation", |input| {
            let (input, (blocks, file, forks)) = (le_u32, locator, le_u32).parse(input)?;
            Ok((input, (forks & TRUNCATE_HEAP != 0).then_some(StorageTruncate { file, blocks })))
        })
    }
}

/// A database's folder was copied, to make a database or to move one. No pages are logged.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct DatabaseCopy {
    /// The database that the copy belongs to.
    pub database: Oid,
    /// The tablespace of the copy.
    pub tablespace: Oid,
    /// The database that was copied; the same one in a move.
    pub source_database: Oid,
}

impl DatabaseCopy {
    /// Reads a record of [`Rmgr::DATABASE`](crate::Rmgr::DATABASE); `None` if it is of another kind.
    pub fn parse(body: &Body<'_>) -> Result<Option<DatabaseCopy>, MalformedRecord> {
        if body.info != 0x00 {
            return Ok(None);
        }
        main_data(body, "database copy", |input| {
            let (input, (database, tablespace, source_database)) = (oid, oid, oid).parse(input)?;
            Ok((input, Some(DatabaseCopy { database, tablespace, source_database })))
        })
    }
}

/// The file numbers of the catalogs that `pg_class` cannot describe: `pg_filenode.map`.
#[derive(Debug, Clone, Default)]
pub struct RelationMap(Vec<(Oid, u32)>);

impl RelationMap {
    /// Reads a map file; `None` if it is damaged.
    pub fn from_file(contents: &[u8]) -> Option<RelationMap> {
        relation_map(contents).ok().map(|(_, map)| map)
    }

    /// The file number of a mapped relation.
    pub fn file_number(&self, relation: Oid) -> Option<u32> {
        self.0.iter().find(|(oid, _)| *oid == relation).map(|(_, number)| *number)
    }

    /// The file numbers of all mapped relations.
    pub fn file_numbers(&self) -> impl Iterator<Item = u32> {
        self.0.iter().map(|(_, number)| *number)
    }
}

/// A new relation map, in force at once: `xl_relmap_update`.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct RelationMapUpdate {
    /// The map's database, or [`Oid::INVALID`] for the map of the shared catalogs.
    pub database: Oid,
    /// The tablespace whose folder holds the map.
    pub tablespace: Oid,
    /// The whole map.
    pub map: RelationMap,
}

impl RelationMapUpdate {
    /// Reads a record of [`Rmgr::RELMAP`](crate::Rmgr::RELMAP).
    pub fn parse(body: &Body<'_>) -> Result<RelationMapUpdate, MalformedRecord> {
        main_data(body, "relation map", |input| {
            let (input, (database, tablespace, _size, map)) =
                (oid, oid, le_u32, relation_map).parse(input)?;
            Ok((input, RelationMapUpdate { database, tablespace, map }))
        })
    }
}

fn relation_map(file: &[u8]) -> Parsed<'_, RelationMap> {
    // Until 15 the file was padded to 512 bytes, after its checksum.
    let summed = if file.len() == 512 { 504 } else { 520 };
    let (rest, contents) = bytes(file, summed)?;
    let (rest, stored) = le_u32(rest)?;
    let (_, (magic, entries)) = (le_u32, length_count(le_u32, (oid, le_u32))).parse(contents)?;
    if magic == RELMAP_MAGIC && stored == crc32c::checksum(contents) {
        Ok((rest, RelationMap(entries)))
    } else {
        refuse()
    }
}
