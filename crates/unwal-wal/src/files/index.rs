//! The segments and history files that a set of paths holds.
//!
//! Files with other names are ignored in folders. A segment may be there several times, as when a
//! backup's `pg_wal` is given beside the archive; every copy is remembered.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use unwal_core::Lsn;

use super::error::ReadError;
use super::segment::SegmentFile;
use super::timeline::Timeline;
use crate::format::{SegmentName, TimelineId, WalFormat};
use crate::framer::Fault;

/// WAL in folders and segment files. Cloning is cheap.
#[derive(Debug, Clone)]
pub struct WalFiles {
    listing: Arc<Listing>,
    format: WalFormat,
    /// The segment that `format` was read from.
    witness: PathBuf,
}

#[derive(Debug, Default)]
struct Listing {
    segments: BTreeMap<SegmentName, Vec<SegmentFile>>,
    histories: BTreeMap<TimelineId, PathBuf>,
}

impl WalFiles {
    /// Lists `paths`, each a folder or a file, and reads the format from a segment.
    ///
    /// A data directory stands for its `pg_wal`.
    pub fn open(paths: &[impl AsRef<Path>]) -> Result<WalFiles, ReadError> {
        let mut listing = Listing::default();
        for path in paths {
            listing.add(path.as_ref())?;
        }
        for copies in listing.segments.values_mut() {
            copies.sort_by_key(|copy| copy.is_partial);
        }
        let Some((format, witness)) = listing.format()? else {
            let names: Vec<String> = paths.iter().map(|path| path.as_ref().display().to_string()).collect();
            return Err(ReadError::NoSegments(names.join(", ")));
        };
        Ok(WalFiles { listing: Arc::new(listing), format, witness })
    }

    /// The version, cluster and segment size.
    pub fn format(&self) -> WalFormat {
        self.format
    }

    /// Refuses WAL that is not of the `expected` cluster.
    pub fn expect(&self, expected: WalFormat) -> Result<(), ReadError> {
        if self.format == expected {
            return Ok(());
        }
        let fault = Fault::OtherCluster { expected, found: self.format };
        Err(ReadError::Refused { path: self.witness.clone(), fault })
    }

    /// The timeline `id`, with its ancestors if its history file is there.
    pub fn timeline(&self, id: TimelineId) -> Result<Timeline, ReadError> {
        let history = self.listing.histories.get(&id);
        history.map_or(Ok(Timeline::without_history(id)), |path| Timeline::from_history(id, path))
    }

    /// The newest timeline whose past includes position `lsn` of timeline `known`.
    pub fn newest_timeline(&self, known: TimelineId, lsn: Lsn) -> Result<Timeline, ReadError> {
        let mut newest = None;
        for (&id, path) in self.listing.histories.range(known..).rev() {
            let timeline = Timeline::from_history(id, path)?;
            if timeline.includes(known, lsn) {
                newest = Some(timeline);
                break;
            }
        }
        let newest = newest.unwrap_or_else(|| Timeline::without_history(known));
        // Stopping at a promotion as if the WAL ended there would lose every later commit.
        let mut later = self.listing.segments.keys().map(|name| name.timeline).filter(|&id| id > newest.id());
        match later.find(|id| !self.listing.histories.contains_key(id)) {
            Some(id) => Err(ReadError::MissingHistory(id)),
            None => Ok(newest),
        }
    }

    /// The highest timeline that has a segment, whatever it descends from.
    pub fn last_timeline(&self) -> Option<TimelineId> {
        self.listing.segments.last_key_value().map(|(name, _)| name.timeline)
    }

    /// Whether there is a file for the segment that holds `lsn`.
    pub fn has_segment(&self, timeline: &Timeline, lsn: Lsn) -> bool {
        !self.copies(timeline, lsn).is_empty()
    }

    pub(super) fn copies(&self, timeline: &Timeline, lsn: Lsn) -> &[SegmentFile] {
        self.listing.segments.get(&timeline.segment_name(&self.format, lsn)).map_or(&[], Vec::as_slice)
    }

    /// The files of `timeline`'s segments after the one that holds `lsn`, with their positions.
    pub(super) fn after<'a>(
        &'a self,
        timeline: &'a Timeline,
        lsn: Lsn,
    ) -> impl Iterator<Item = (Lsn, &'a SegmentFile)> {
        self.listing.segments.iter().flat_map(move |(&name, copies)| {
            let start = self.format.position_of(name);
            let start =
                start.filter(|&start| start > lsn && timeline.segment_name(&self.format, start) == name);
            copies.iter().filter_map(move |copy| Some((start?, copy)))
        })
    }
}

impl Listing {
    fn add(&mut self, path: &Path) -> Result<(), ReadError> {
        if !fs::metadata(path).map_err(ReadError::io(path))?.is_dir() {
            let live = path.parent().is_some_and(is_pg_wal);
            return if self.add_file(path, live) {
                Ok(())
            } else {
                Err(ReadError::NotASegment(path.to_owned()))
            };
        }
        if path.join("PG_VERSION").is_file() && path.join("pg_wal").is_dir() {
            return self.add(&path.join("pg_wal"));
        }
        let live = is_pg_wal(path);
        for entry in fs::read_dir(path).map_err(ReadError::io(path))? {
            self.add_file(&entry.map_err(ReadError::io(path))?.path(), live);
        }
        Ok(())
    }

    /// Says whether the file is a part of the WAL, by its name.
    fn add_file(&mut self, path: &Path, in_pg_wal: bool) -> bool {
        let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        let (stem, suffix) = name.split_once('.').unwrap_or((name, ""));
        match (SegmentName::parse(stem), u32::from_str_radix(stem, 16), suffix) {
            (Some(name), _, "" | "partial") => {
                let file = SegmentFile { path: path.to_owned(), is_partial: !suffix.is_empty(), in_pg_wal };
                self.segments.entry(name).or_default().push(file);
            }
            (_, Ok(timeline), "history") if stem.len() == 8 => {
                self.histories.insert(timeline, path.to_owned());
            }
            // A backup's history file lies among the segments, so a shell pattern picks it up.
            (Some(_), _, _) => return suffix.ends_with(".backup"),
            _ => return false,
        }
        true
    }

    /// The format of the first segment that has one. Preallocated segments have none.
    fn format(&self) -> Result<Option<(WalFormat, PathBuf)>, ReadError> {
        let mut refusal = None;
        for file in self.segments.values().flatten() {
            match file.first_page()?.map(|header| header.format()) {
                Some(Ok(format)) => return Ok(Some((format, file.path.clone()))),
                None | Some(Err(Fault::ZeroPage)) => {}
                Some(Err(fault)) => {
                    refusal = refusal.or(Some(ReadError::Refused { path: file.path.clone(), fault }))
                }
            }
        }
        refusal.map_or(Ok(None), Err)
    }
}

fn is_pg_wal(folder: &Path) -> bool {
    folder.join("archive_status").is_dir()
}
