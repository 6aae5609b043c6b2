//! Reads a range of WAL as pg_waldump bounds it, and keeps a catalog in step with it.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use unwal_catalog::{Catalog, CatalogError};
use unwal_core::Lsn;
use unwal_pipeline::filter::{FilterError, TablePattern, TimeRange};
use unwal_source::{Pause, ReadError, SourceError, Wal, WalSearch, WalSource};
use unwal_types::{Settings, Timestamp};
use unwal_wal::{MalformedRecord, Record, Span};

use super::names::RelationNames;
use crate::break_if;
use crate::clock;
use crate::open::{beginning, open_search, open_wal, wind_back};
use crate::tables::TablePatterns;
use crate::wal_end::{LastCommit, WalEndHandle};

const WAL_PAGE: u64 = 8192;
/// How long a request to stop may go unnoticed while there is no new WAL.
const LONGEST_WAIT: Duration = Duration::from_millis(100);

pub(super) type Result<T, E = InspectError> = std::result::Result<T, E>;

/// Why an inspection stopped. What it found before that is correct.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum InspectError {
    /// There is no more WAL to be had.
    #[error(transparent)]
    Source(#[from] SourceError),
    /// A record does not have the layout of its kind.
    #[error(transparent)]
    Record(#[from] MalformedRecord),
    /// The catalog could not be carried through the WAL.
    #[error("{0}; without a catalog, the WAL can still be inspected")]
    Catalog(CatalogError),
    /// The source does not tell where its WAL starts.
    #[error("this source does not tell where its WAL starts; give a start position")]
    NoStart,
    /// Tables are chosen, but nothing gives files their names.
    #[error("tables can be chosen only with a catalog; give one, or a server to read it from")]
    NoCatalog,
    /// A table pattern matches nothing.
    #[error(transparent)]
    Filter(#[from] FilterError),
    /// A thread could not be started.
    #[error("cannot start a thread: {0}; ask for fewer jobs")]
    Thread(std::io::Error),
    /// The WAL does not reach a position that was asked for.
    #[error("the WAL ends at {end}, before {wanted}; add the later segments, or ask for an earlier position")]
    #[non_exhaustive]
    EndsEarly {
        /// Where the WAL ends.
        end: Lsn,
        /// The start or end that was asked for.
        wanted: Lsn,
    },
}

/// A range of WAL to look at. By default that is all that the source holds.
///
/// With a catalog, a server or a restore command is read from the catalog's position by default.
#[derive(Debug, Default)]
#[must_use]
pub struct Inspection {
    pub(super) start: Option<Lsn>,
    pub(super) end: Option<Lsn>,
    pub(super) catalog: Option<Catalog>,
    pub(super) jobs: usize,
    pub(super) wal_end: WalEndHandle,
    /// The time range, until it has been turned into positions.
    pub(super) times: Option<TimeRange>,
    /// A commit later than this ends the run.
    ends_after: Option<Timestamp>,
    tables: TablePatterns,
    is_from_beginning: bool,
    stop: Arc<AtomicBool>,
}

/// What a scan is opened for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Records,
    /// The transactions that end in a time range are read from their beginning.
    Transactions,
    /// No names are needed.
    Verification,
}

impl Inspection {
    /// An inspection of all the WAL, with no catalog.
    pub fn new() -> Inspection {
        Inspection::default()
    }

    /// Starts with the first record that begins at `lsn` or later.
    pub fn start(self, lsn: Lsn) -> Inspection {
        Inspection { start: Some(lsn), ..self }
    }

    /// Ends with the last record that lies wholly before `lsn`. The WAL must reach that far.
    pub fn end(self, lsn: Lsn) -> Inspection {
        Inspection { end: Some(lsn), ..self }
    }

    /// Unless a start is given, starts with the oldest WAL that there is, and not at the catalog's position.
    pub fn from_beginning(self) -> Inspection {
        Inspection { is_from_beginning: true, ..self }
    }

    /// Reads only the WAL of these times. A record has the time of the next commit, abort or checkpoint.
    pub fn time_range(self, range: TimeRange) -> Inspection {
        Inspection { times: Some(range).filter(|range| range.start().or(range.end()).is_some()), ..self }
    }

    /// Shows only the tables that `pattern`, or another given here, matches, with their partitions, indexes and TOAST.
    ///
    /// This needs a catalog. It is an error if the pattern matches no table at any time in the range.
    pub fn table(mut self, pattern: TablePattern) -> Inspection {
        self.tables.patterns.push(pattern);
        self
    }

    /// Sets the `search_path` in which a pattern without a schema matches.
    pub fn settings(mut self, settings: Settings) -> Inspection {
        self.tables.settings = settings;
        self
    }

    /// Names the files of this catalog's database, each as of its record. The catalog is wound back if need be.
    pub fn catalog(self, catalog: Catalog) -> Inspection {
        Inspection { catalog: Some(catalog), ..self }
    }

    /// Lets [`Inspection::stats`] read files with this many threads, unless it has a catalog or a limit.
    pub fn jobs(self, count: usize) -> Inspection {
        Inspection { jobs: count, ..self }
    }

    /// Stops, as if the range ended there, once `flag` is set.
    pub fn stop_on(self, flag: Arc<AtomicBool>) -> Inspection {
        Inspection { stop: flag, ..self }
    }

    /// A handle that tells afterwards whether the inspection reached the end of the WAL, and where that was.
    pub fn wal_end(&self) -> WalEndHandle {
        self.wal_end.clone()
    }

    /// Turns the time range, if there is one, into a start and an end.
    pub(super) fn narrow_to_times(&mut self, source: &WalSource) -> Result<()> {
        let Some(times) = self.times.take() else { return Ok(()) };
        let search = open_search(source, self.catalog.as_ref(), self.end)?.ok_or(InspectError::NoStart)?;
        let end = self.end;
        clock::narrow::<InspectError>(&search, &times, &mut self.start, &mut self.end)?;
        self.ends_after = times.end().filter(|_| self.end == end);
        Ok(())
    }

    pub(super) fn open(mut self, source: &WalSource, purpose: Purpose) -> Result<(Scan, RelationNames)> {
        if self.catalog.is_none() && !self.tables.patterns.is_empty() && purpose != Purpose::Verification {
            return Err(InspectError::NoCatalog);
        }
        let has_start_time = self.times.as_ref().is_some_and(|times| times.start().is_some());
        self.narrow_to_times(source)?;
        let Inspection { end, catalog, ends_after, tables, stop, wal_end, .. } = self;
        let wal = Arc::new(open_wal(source, catalog.as_ref(), end)?);
        let restart = catalog.as_ref().map(|catalog| catalog.position().restart_lsn);
        let default_start = || {
            let at_catalog = restart.filter(|_| !self.is_from_beginning);
            wal.first_lsn().or(at_catalog).or_else(|| beginning(&wal, catalog.as_ref()))
        };
        let wanted_from = self.start.or_else(default_start).ok_or(InspectError::NoStart)?;
        let mut start = wanted_from;
        if has_start_time && purpose == Purpose::Transactions {
            let search = WalSearch::new(&wal, start);
            start = start.min(search.before_xact(start, search.oldest_open_at(start)).lsn);
        }
        // Only the start of a page tells where its records are.
        let mut from = page_of(start);
        let mut names = RelationNames::default();
        if let Some(catalog) = catalog.filter(|_| purpose != Purpose::Verification) {
            let catalog = wind_back(catalog, &wal, start..end.unwrap_or(Lsn::MAX));
            from = from.min(catalog.position().restart_lsn);
            names = RelationNames::new(catalog, &wal, &tables)?;
        }
        Ok((Scan { wal, from, start, wanted_from, until: Lsn::MAX, end, ends_after, stop, wal_end }, names))
    }
}

pub(super) fn page_of(lsn: Lsn) -> Lsn {
    Lsn(lsn.0 - lsn.0 % WAL_PAGE)
}

#[derive(Clone)]
pub(super) struct Scan {
    wal: Arc<Wal>,
    /// Reading begins here, which may be before `start`.
    from: Lsn,
    pub(super) start: Lsn,
    /// The start that was asked for. It is later than `start` if transactions are read from their beginning.
    pub(super) wanted_from: Lsn,
    /// Records that start here or later are left to another part.
    until: Lsn,
    end: Option<Lsn>,
    ends_after: Option<Timestamp>,
    stop: Arc<AtomicBool>,
    wal_end: WalEndHandle,
}

impl Scan {
    /// About where the range ends, if that is known.
    pub(super) fn likely_end(&self) -> Option<Lsn> {
        Some(self.wal.browse(self.from).known_end()?.min(self.end.unwrap_or(Lsn::MAX)))
    }

    /// The records of this range that start within `range`.
    pub(super) fn part(&self, range: Range<Lsn>) -> Scan {
        Scan { from: page_of(range.start), start: range.start, until: range.end, ..self.clone() }
    }

    /// Gives `visit` each record in the range, with the names as they were just before it.
    ///
    /// Returns the start of the first record that is left to another part, if reading gets that far.
    #[inline]
    pub(super) fn run(
        &self,
        names: &mut RelationNames,
        mut visit: impl FnMut(&Record<'_>, &mut RelationNames) -> Result<ControlFlow<()>>,
    ) -> Result<Option<Lsn>> {
        self.run_with(names, &mut (), |(), _| {}, |(), record, names| visit(record, names))
    }

    /// Works as [`Scan::run`] does, but `take_plain` may first take records from the front of a span, which is quicker.
    ///
    /// It is only asked for a span within the range, and only without a catalog. It must not take a commit, whose time is noted here.
    #[inline]
    pub(super) fn run_with<S>(
        &self,
        names: &mut RelationNames,
        state: &mut S,
        take_plain: impl Fn(&mut S, &mut Span<'_>),
        mut visit: impl FnMut(&mut S, &Record<'_>, &mut RelationNames) -> Result<ControlFlow<()>>,
    ) -> Result<Option<Lsn>> {
        let Scan { start, until, from: mut reached, .. } = *self;
        let end = self.end.unwrap_or(Lsn::MAX);
        let mut records = self.wal.records(self.from);
        let mut next = None;
        let mut last_commit = LastCommit::default();
        loop {
            let pause = records.read_spans(
                end.min(until),
                #[inline(always)]
                |mut span| {
                    let may_take = reached >= start && span.end() < end.min(until) && !names.has_catalog();
                    loop {
                        if may_take {
                            take_plain(state, &mut span);
                        }
                        let Some(record) = span.next() else { break };
                        if record.lsn() >= until {
                            next = Some(record.lsn());
                            return Ok(ControlFlow::Break(()));
                        }
                        reached = record.end();
                        if last_commit.note(&record)
                            && self.ends_after.is_some()
                            && last_commit.time() > self.ends_after
                        {
                            return Ok(ControlFlow::Break(()));
                        }
                        let is_last = reached >= end;
                        if record.lsn() >= start && (!is_last || record.lies_before(end)) {
                            names.prepare(&record);
                            if visit(state, &record, names)?.is_break() {
                                return Ok(ControlFlow::Break(()));
                            }
                        }
                        if is_last {
                            return Ok(ControlFlow::Break(()));
                        }
                        names.advance(&record)?;
                    }
                    reached = span.end();
                    Ok(break_if(self.stop.load(Ordering::Relaxed)))
                },
            );
            self.wal_end.note(last_commit, None);
            match pause {
                Ok(Pause::CaughtUp) if !self.stop.load(Ordering::Relaxed) => records.wait(LONGEST_WAIT),
                Ok(Pause::Break | Pause::CaughtUp) => return Ok(next),
                // The record that crosses the end is not wanted, so the rest of it need not be there.
                Ok(Pause::End { within_record: true })
                | Err(InspectError::Source(SourceError::Read(ReadError::MissingSegment { .. })))
                    if end <= self.wal.format().next_segment(reached) && self.wal.has_segment(reached) =>
                {
                    return Ok(None);
                }
                Ok(Pause::End { within_record }) => {
                    let wanted = self.end.unwrap_or(start);
                    if wanted > reached {
                        return Err(InspectError::EndsEarly { end: reached, wanted });
                    }
                    self.wal_end.note(last_commit, Some((reached, within_record)));
                    return Ok(None);
                }
                Err(error) => return Err(error),
            }
        }
    }
}
