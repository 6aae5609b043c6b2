//! Counts records and bytes by type, by file and over time, as `pg_waldump --stats` counts them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::{AddAssign, Range};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use unwal_core::{Feature, Lsn, Oid, PgVersion, RelFileLocator};
use unwal_source::WalSource;
use unwal_wal::records::RecordType;
use unwal_wal::{Body, Record, Rmgr, Span, with_body};

use super::filter::Filter;
use super::names::{RelationName, RelationNames, merge_by_key};
use super::parallel;
use super::scan::{Inspection, Purpose, Result, Scan};
use super::volumes::Volumes;
use crate::clock::Tick;
use crate::{break_if, sql};

const TYPES_PER_RMGR: usize = 16;
/// More threads than this only wait for memory or for the disk.
const MAX_JOBS: usize = 16;
const RECENT_FILES: usize = 64;
/// The index under which the records that refer to no page are counted.
const NO_FILE: usize = 0;

/// A count of records, and their size.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sizes {
    /// How many records.
    pub records: u64,
    /// Their bytes without page images.
    pub record_bytes: u64,
    /// The bytes of their page images, as stored.
    pub image_bytes: u64,
}

impl Sizes {
    /// All their bytes.
    pub fn bytes(&self) -> u64 {
        self.record_bytes + self.image_bytes
    }

    /// What is left without `part`, which must have been added before.
    pub(super) fn without(self, part: Sizes) -> Sizes {
        Sizes {
            records: self.records - part.records,
            record_bytes: self.record_bytes - part.record_bytes,
            image_bytes: self.image_bytes - part.image_bytes,
        }
    }
}

impl AddAssign for Sizes {
    #[inline]
    fn add_assign(&mut self, other: Sizes) {
        self.records += other.records;
        self.record_bytes += other.record_bytes;
        self.image_bytes += other.image_bytes;
    }
}

/// The WAL of one relation. A record counts for its first page's relation, and an image for its own.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct RelationSizes {
    /// Its name when it was last written, if the catalog knows it.
    pub name: Option<Arc<RelationName>>,
    /// Its files, oldest first. A relation without a name has just one.
    pub files: Vec<RelFileLocator>,
    /// Its records.
    pub sizes: Sizes,
}

#[derive(Debug, Clone)]
pub(super) struct CountedFile {
    /// `None` for [`NO_FILE`].
    pub(super) locator: Option<RelFileLocator>,
    pub(super) name: Option<Arc<RelationName>>,
}

/// What [`Inspection::stats`] has counted.
#[derive(Debug, Clone)]
pub struct Stats {
    /// Indexed by resource manager and code.
    types: Vec<Option<(RecordType, Sizes)>>,
    /// One entry for each file, in the order of their first records. `volumes` has their sizes.
    pub(super) files: Vec<CountedFile>,
    pub(super) volumes: Volumes,
    indexes: FxHashMap<RelFileLocator, usize>,
    /// A cache of `indexes` by file number, which saves hashing.
    recent: [Option<(RelFileLocator, usize)>; RECENT_FILES],
    /// The position and the version of the first record that was read.
    pub(super) start: Option<(Lsn, PgVersion)>,
    end: Option<Lsn>,
    /// The catalog's database, and the names of the others if a server has told them.
    pub(super) database: Option<Oid>,
    pub(super) database_names: FxHashMap<Oid, String>,
}

impl Default for Stats {
    fn default() -> Stats {
        Stats::new(false)
    }
}

impl Inspection {
    /// Adds the records that pass `filter` to `stats`. After an error, `stats` holds the records before it.
    pub fn stats(self, source: &WalSource, filter: &Filter, stats: &mut Stats) -> Result<()> {
        let is_divisible = self.jobs > 1
            && self.catalog.is_none()
            && filter.limit.is_none()
            && !source.has_server()
            && !source.is_followed();
        let jobs = self.jobs.min(MAX_JOBS) as u64;
        let (scan, mut names) = self.open(source, Purpose::Records)?;
        if is_divisible && let Some(end) = scan.likely_end() {
            return parallel::count(scan, end, jobs, filter, stats);
        }
        stats.database = names.database();
        let result = stats.count(&scan, filter, &mut names);
        // A system catalog that is rewritten is filled before the relation map names its new file.
        for file in stats.files.iter_mut().filter(|file| file.name.is_none()) {
            file.locator.into_iter().for_each(|locator| names.refresh(locator, &mut file.name));
        }
        if stats.database.is_some() {
            stats.database_names = database_names(source).unwrap_or_default();
        }
        result?;
        // A table may be created in the WAL that was not read.
        if filter.limit == Some(stats.total().records) { Ok(()) } else { names.check_patterns() }
    }
}

/// Asks the source's server, if it has one. Without an answer, other databases are shown by their OIDs.
fn database_names(source: &WalSource) -> Option<FxHashMap<Oid, String>> {
    let mut connection = sql::connect(source.conninfo()?).ok()?;
    let rows = sql::select(&mut connection, ["oid", "datname"], "FROM pg_database", &[]).ok()?;
    rows.into_iter().map(|[oid, name]| Some((Oid(oid.parse().ok()?), name))).collect()
}

impl Stats {
    /// `is_part` says that these counts will be [appended](Stats::append) to those of earlier WAL.
    pub(super) fn new(is_part: bool) -> Stats {
        let mut volumes = Volumes::new(is_part);
        volumes.add_file();
        Stats {
            types: vec![None; 256 * TYPES_PER_RMGR],
            files: vec![CountedFile { locator: None, name: None }],
            volumes,
            indexes: FxHashMap::default(),
            recent: [None; RECENT_FILES],
            start: None,
            end: None,
            database: None,
            database_names: FxHashMap::default(),
        }
    }

    /// Returns where the next part starts, as [`Scan::run`] does.
    pub(super) fn count(
        &mut self,
        scan: &Scan,
        filter: &Filter,
        names: &mut RelationNames,
    ) -> Result<Option<Lsn>> {
        let mut count = 0;
        let is_filtered = *filter != Filter::default() || names.is_selective();
        scan.run_with(
            names,
            self,
            |stats, span| {
                if !is_filtered && stats.start.is_some() {
                    stats.add_plain(span);
                }
            },
            #[inline(always)]
            |stats, record, names| {
                stats.start.get_or_insert((record.lsn(), record.version()));
                with_body(
                    record,
                    #[inline(always)]
                    |body| {
                        if !is_filtered
                            || (filter.passes(&{ *record }, &{ *body }) && names.chooses(&{ *body }))
                        {
                            stats.add(record, body, |file, name| names.refresh(file, name));
                            count += 1;
                        }
                        if let Some(tick) = Tick::of(record, body) {
                            stats.volumes.tick(tick);
                        }
                        Ok(break_if(filter.limit == Some(count)))
                    },
                )
            },
        )
    }

    /// Adds the records at the front of `span` as far as they have the simple layout, and are no transaction's end.
    #[inline(never)]
    fn add_plain(&mut self, span: &mut Span<'_>) {
        let mut rest = *span;
        while let Some(record) = rest.peek()
            && record.rmgr() != Rmgr::TRANSACTION
            && let Some(body) = Body::split_simple(&record)
        {
            self.add(&record, &body, |_, _| {});
            rest.pass(&record);
        }
        *span = rest;
    }

    /// Adds the counts of the next part of the WAL, which must have been taken without a catalog.
    pub(super) fn append(&mut self, later: Stats) {
        for (slot, counted) in self.types.iter_mut().zip(later.types) {
            if let Some((kind, sizes)) = counted {
                slot.get_or_insert((kind, Sizes::default())).1 += sizes;
            }
        }
        let index = |file: &CountedFile| file.locator.map_or(NO_FILE, |locator| self.look_up(locator));
        let indexes = Vec::from_iter(later.files.iter().map(index));
        self.volumes.append(later.volumes, &indexes);
        self.start = self.start.or(later.start);
        self.end = later.end.or(self.end);
    }

    /// `refresh` brings the name of a file up to date.
    #[inline(always)]
    fn add(
        &mut self,
        record: &Record<'_>,
        body: &Body<'_>,
        mut refresh: impl FnMut(RelFileLocator, &mut Option<Arc<RelationName>>),
    ) {
        let mut index_of = |stats: &mut Stats, file: RelFileLocator| {
            let index = stats.index_of(file);
            refresh(file, &mut stats.files[index].name);
            index
        };
        let first = match body.blocks().next() {
            Some(block) => index_of(self, block.file),
            None => NO_FILE,
        };
        let mut image_bytes = 0;
        for (file, image) in body.images() {
            let index = index_of(self, file);
            self.volumes.counter(index).image_bytes += image.size() as u64;
            image_bytes += image.size() as u64;
        }
        let sizes = Sizes { records: 1, record_bytes: record.size() as u64 - image_bytes, image_bytes };
        *self.volumes.counter(first) += Sizes { image_bytes: 0, ..sizes };
        let kind = record.record_type();
        let slot = &mut self.types[usize::from(kind.rmgr().0) * TYPES_PER_RMGR + usize::from(kind.code())];
        slot.get_or_insert((kind, Sizes::default())).1 += sizes;
        self.end = Some(record.end());
    }

    #[inline(always)]
    fn index_of(&mut self, file: RelFileLocator) -> usize {
        match self.recent[file.number as usize % RECENT_FILES] {
            Some((known, index)) if known == file => index,
            _ => self.look_up(file),
        }
    }

    #[inline(never)]
    fn look_up(&mut self, file: RelFileLocator) -> usize {
        let index = *self.indexes.entry(file).or_insert_with(|| {
            self.files.push(CountedFile { locator: Some(file), name: None });
            self.volumes.add_file();
            self.files.len() - 1
        });
        self.recent[file.number as usize % RECENT_FILES] = Some((file, index));
        index
    }

    /// From the first record that was read to the end of the last that was counted.
    pub fn range(&self) -> Option<Range<Lsn>> {
        Some(self.start?.0..self.end?)
    }

    /// The version that wrote the WAL, once a record has been read.
    pub fn version(&self) -> Option<PgVersion> {
        self.start.map(|(_, version)| version)
    }

    /// The line with the range that `pg_waldump --stats` starts with, unless the WAL's version prints none.
    pub fn heading(&self) -> Option<String> {
        let Range { start, end } = self.range()?;
        let has_heading = Feature::WALDUMP_DETAILS.is_in(self.version()?);
        has_heading.then(|| format!("WAL statistics between {start} and {end}:"))
    }

    /// The sum over all records.
    pub fn total(&self) -> Sizes {
        let mut total = Sizes::default();
        self.by_type().for_each(|(_, sizes)| total += sizes);
        total
    }

    /// The types that have records, in pg_waldump's order.
    pub fn by_type(&self) -> impl Iterator<Item = (RecordType, Sizes)> {
        self.types.iter().flatten().copied()
    }

    /// Every built-in resource manager, and those of extensions that have records.
    pub fn by_rmgr(&self) -> impl Iterator<Item = (Rmgr, Sizes)> {
        let mut rmgrs: BTreeMap<u8, Sizes> =
            Rmgr::built_in().map(|rmgr| (rmgr.0, Sizes::default())).collect();
        self.by_type().for_each(|(kind, sizes)| *rmgrs.entry(kind.rmgr().0).or_default() += sizes);
        rmgrs.into_iter().map(|(id, sizes)| (Rmgr(id), sizes))
    }

    /// The relations, with the most bytes first. Records that refer to no page are in none.
    pub fn by_relation(&self) -> Vec<RelationSizes> {
        let key = |file: &RelationSizes| file.name.as_ref().map(|name| (name.oid, name.is_toast));
        let files = self.files.iter().enumerate().filter_map(|(index, file)| {
            Some(RelationSizes {
                name: file.name.clone(),
                files: vec![file.locator?],
                sizes: self.volumes.total(index),
            })
        });
        let mut relations = merge_by_key(files.collect(), key, |relation, file| {
            relation.name.clone_from(&file.name);
            relation.files.extend(&file.files);
            relation.sizes += file.sizes;
        });
        relations.sort_by_key(|relation| Reverse(relation.sizes.bytes()));
        relations
    }
}
