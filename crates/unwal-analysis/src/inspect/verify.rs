//! Checks an archive: every record's checksum and link, gaps, and the joints between timelines.
//!
//! After a problem, reading takes up again at the next valid WAL, so that one run finds them all.

use std::ops::{ControlFlow, Range};

use unwal_core::Lsn;
use unwal_source::{SourceError, WalSource, list_files};
use unwal_wal::records::{RecordType, XlogRecord};
use unwal_wal::{MalformedRecord, ReadError, Reader, Record, Rmgr, Timeline, TimelineId, WalFiles};

use super::scan::{InspectError, Inspection, page_of};

/// `FPW_CHANGE` and `OVERWRITE_CONTRECORD`, which a promotion may log before its own record.
const BEFORE_PROMOTION: [u8; 2] = [8, 13];

/// What [`Inspection::verify`] found.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Verification {
    /// The WAL that is sound.
    pub stretches: Vec<Stretch>,
    /// What is wrong; nothing, if the WAL is whole.
    pub problems: Vec<Problem>,
}

/// Valid records of one timeline, with none missing between them.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Stretch {
    /// The timeline; `None` when a server is read.
    pub timeline: Option<TimelineId>,
    /// From the first record to the end of the last.
    pub range: Range<Lsn>,
    /// How many records.
    pub records: u64,
}

/// Something that could stop recovery or decoding.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Problem {
    /// Its kind.
    pub kind: ProblemKind,
    /// Where it is met, if it has a position.
    pub lsn: Option<Lsn>,
    /// What is wrong, and what to do.
    pub message: String,
}

/// The kinds of [`Problem`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ProblemKind {
    /// Segments are missing.
    Gap,
    /// A record or a page fails its checks.
    Damaged,
    /// A segment is cut short.
    Truncated,
    /// A file cannot be read or unpacked.
    Unreadable,
    /// One copy of a segment is bad, where another is good.
    BadCopy,
    /// A segment is of another cluster, or its copies differ.
    Foreign,
    /// A history file is missing or bad, or does not fit the WAL.
    Timeline,
}

impl Inspection {
    /// Checks the files on every timeline, or along the one that `source` names. A server's WAL is
    /// checked up to its first problem. The source is not followed.
    pub fn verify(self, source: &WalSource) -> Result<Verification, InspectError> {
        let mut found = Verification::default();
        let cluster = self.catalog.as_ref().map(|catalog| catalog.database().format);
        let Some((files, chosen)) = list_files(source, cluster)? else { return self.verify_server(source) };
        let listed = files.timelines();
        // Behind a restore command alone, only the catalog tells where to begin.
        let origin = self.catalog.as_ref().map(|catalog| catalog.position()).filter(|_| listed.is_empty());
        let first = self.start.or(origin.map(|origin| origin.restart_lsn));
        let wanted: Vec<TimelineId> = match chosen {
            Some(id) => vec![files.chosen_timeline(id, None).map_err(SourceError::from)?.id()],
            // A restore command may know of timelines that are not listed.
            None => {
                let newest = listed.last().copied().or(origin.map(|origin| origin.timeline));
                let newest = newest.and_then(|last| {
                    files.newest_timeline(last, Lsn::ZERO).inspect_err(|error| found.note(error)).ok()
                });
                let unlisted = newest.map(|timeline| timeline.id()).filter(|id| !listed.contains(id));
                unlisted.into_iter().chain(listed.iter().rev().copied()).collect()
            }
        };
        let (mut checked, end) = (Vec::<Timeline>::new(), self.end.unwrap_or(Lsn::MAX));
        for id in wanted {
            let timeline = match files.timeline(id) {
                Ok(timeline)
                    if timeline.start() == Lsn::ZERO && listed.first().is_some_and(|&first| first < id) =>
                {
                    found.note(&ReadError::MissingHistory(id));
                    timeline
                }
                Ok(timeline) => timeline,
                Err(error) => {
                    found.note(&error);
                    Timeline::without_history(id)
                }
            };
            let partings = checked
                .iter()
                .flat_map(|other| listed.iter().filter_map(|&id| parting(&timeline, other, id)));
            let start = partings.max().max(first).unwrap_or_default();
            let walk = Walk { files: &files, timeline: &timeline, start, end };
            // Only the newest timeline has to cover the whole range that was asked for.
            let from = first.filter(|_| checked.is_empty()).map(page_of);
            let reached = walk.run(from, &mut found);
            if let (Some(end), Some(wanted)) = (reached.filter(|_| checked.is_empty()), self.end)
                && end < wanted
            {
                found.add(ProblemKind::Gap, Some(end), InspectError::EndsEarly { end, wanted }.to_string());
            }
            for copy in files.suspect_copies(&timeline, start, end) {
                found.problems.extend(super::copies::check(&copy, &files, &timeline, end));
            }
            checked.push(timeline);
        }
        if found.stretches.is_empty() && found.problems.is_empty() {
            found.add(
                ProblemKind::Gap,
                first,
                "there is no record to check; look at the paths and the range".into(),
            );
        }
        found.stretches.sort_by_key(|stretch| (stretch.timeline, stretch.range.start));
        Ok(found)
    }

    fn verify_server(self, source: &WalSource) -> Result<Verification, InspectError> {
        let (mut found, (scan, mut names)) =
            (Verification::default(), self.open(&source.clone().follow(false))?);
        let result = scan.run(&mut names, |record, _| {
            record.body()?;
            found.count(record, None, true);
            Ok(ControlFlow::Continue(()))
        });
        let Err(error) = result else { return Ok(found) };
        let kind = match error {
            InspectError::Source(SourceError::Invalid { .. }) | InspectError::Record(_) => {
                ProblemKind::Damaged
            }
            InspectError::Source(SourceError::Removed { .. }) | InspectError::EndsEarly { .. } => {
                ProblemKind::Gap
            }
            _ => return Err(error),
        };
        found.add(kind, found.stretches.last().map(|stretch| stretch.range.end), error.to_string());
        Ok(found)
    }
}

/// Up to where two timelines share the WAL of `id`, if both descend from it.
fn parting(one: &Timeline, other: &Timeline, id: TimelineId) -> Option<Lsn> {
    let end = |timeline: &Timeline| if timeline.id() == id { Some(Lsn::MAX) } else { timeline.end_of(id) };
    Some(end(one)?.min(end(other)?))
}

impl Verification {
    fn count(&mut self, record: &Record<'_>, timeline: Option<TimelineId>, follows: bool) {
        match self.stretches.last_mut().filter(|last| follows && last.timeline == timeline) {
            Some(last) => (last.range.end, last.records) = (record.end(), last.records + 1),
            None => self.stretches.push(Stretch { timeline, range: record.lsn()..record.end(), records: 1 }),
        }
    }

    fn add(&mut self, kind: ProblemKind, lsn: Option<Lsn>, message: String) {
        let problem = Problem { kind, lsn, message };
        if !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }

    fn note(&mut self, error: &ReadError) {
        let (kind, lsn) = match *error {
            ReadError::MissingSegment { lsn, .. } | ReadError::NotRestored { lsn, .. } => {
                (ProblemKind::Gap, Some(lsn))
            }
            ReadError::Damaged { lsn, .. } => (ProblemKind::Damaged, Some(lsn)),
            ReadError::Truncated { lsn, .. } => (ProblemKind::Truncated, Some(lsn)),
            ReadError::Decompression { lsn, .. } => (ProblemKind::Unreadable, Some(lsn)),
            ReadError::CopiesDiffer { lsn, .. } => (ProblemKind::Foreign, Some(lsn)),
            ReadError::Refused { .. } => (ProblemKind::Foreign, None),
            ReadError::MissingHistory(_) | ReadError::History { .. } | ReadError::HistoriesDiffer(_) => {
                (ProblemKind::Timeline, None)
            }
            _ => (ProblemKind::Unreadable, None),
        };
        self.add(kind, lsn, error.to_string());
    }
}

/// The check of one timeline.
struct Walk<'a> {
    files: &'a WalFiles,
    timeline: &'a Timeline,
    start: Lsn,
    end: Lsn,
}

impl Walk<'_> {
    /// Reads from `from`, or else from the first segment there is. Returns where the WAL ends, if it
    /// does so soundly before the range.
    fn run(&self, from: Option<Lsn>, found: &mut Verification) -> Option<Lsn> {
        let format = self.files.format();
        let mut from = from.or_else(|| match format.segment_start(self.start).0.checked_sub(1) {
            Some(before) => self.segment_after(Lsn(before), found),
            None => self.files.first_lsn(self.timeline),
        })?;
        let mut blamed = None;
        while from < self.end {
            let mut reached = from;
            let error = match self.read(&mut reached, found) {
                Ok(end) => return end,
                Err(error) => error,
            };
            let file = match &error {
                ReadError::Damaged { path, .. }
                | ReadError::Truncated { path, .. }
                | ReadError::Decompression { path, .. } => Some(path.clone()),
                _ => None,
            };
            let (later, is_absent) =
                (self.segment_after(reached, found), !self.files.has_segment(self.timeline, reached));
            let hole = if is_absent { format.segment_start(reached) } else { format.next_segment(reached) };
            // A file that has been blamed is not missing too, though it holds nothing.
            let name = self.timeline.segment_name(&format, hole).to_string();
            let is_blamed = file.as_ref().is_some_and(|path| path.to_string_lossy().contains(&name));
            let hole = if is_blamed { format.next_segment(hole) } else { hole };
            let resumes = match error {
                ReadError::Damaged { resumes: Some(lsn), .. } if lsn > reached => Some(lsn),
                _ => later,
            };
            let gap = later.filter(|&later| hole < later.min(self.end) && resumes >= Some(later));
            let is_missing = matches!(error, ReadError::MissingSegment { .. });
            // A file that fails where a record enters it fails again when it is read from its start.
            let is_repeated = reached == from && file.is_some() && file == blamed;
            if !(is_repeated || (is_missing && (gap.is_some() || hole >= self.end))) {
                found.note(&error);
            }
            if let Some(later) = gap {
                found.add(ProblemKind::Gap, Some(hole), self.describe_gap(hole..later));
            }
            (from, blamed) = (resumes?, file);
        }
        None
    }

    fn segment_after(&self, lsn: Lsn, found: &mut Verification) -> Option<Lsn> {
        self.files.later_segment(self.timeline, lsn).inspect_err(|error| found.note(error)).ok()?
    }

    fn describe_gap(&self, gap: Range<Lsn>) -> String {
        let format = self.files.format();
        let [first, last] =
            [gap.start, Lsn(gap.end.0 - 1)].map(|lsn| self.timeline.segment_name(&format, lsn));
        match (gap.end.0 - gap.start.0) / u64::from(format.segment_size()) {
            1 => format!("segment {first} is missing; restore it from another copy"),
            count => format!(
                "the {count} segments from {first} to {last} are missing; restore them from another copy"
            ),
        }
    }

    /// Reads from `reached` on, and moves that past each valid record.
    fn read(&self, reached: &mut Lsn, found: &mut Verification) -> Result<Option<Lsn>, ReadError> {
        let mut previous = None;
        let end = Reader::new(self.files, self.timeline, *reached).read(|record| {
            *reached = record.end();
            if record.lsn() >= self.start && record.lies_before(self.end) {
                let id = self.timeline.id_at(record.end());
                if let Err(error) = self.check(record, id, previous, found) {
                    found.add(ProblemKind::Damaged, Some(record.lsn()), error.to_string());
                }
                found.count(record, Some(id), previous.replace(id).is_some());
            }
            Ok::<_, ReadError>(if *reached >= self.end {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            })
        })?;
        Ok(end.map(|end| end.lsn))
    }

    /// Checks a record that the history puts on timeline `id`, after one that it puts on `previous`.
    fn check(
        &self,
        record: &Record<'_>,
        id: TimelineId,
        previous: Option<TimelineId>,
        found: &mut Verification,
    ) -> Result<(), MalformedRecord> {
        let (lsn, body) = (record.lsn(), record.body()?);
        let xlog = (record.rmgr() == Rmgr::XLOG).then(|| XlogRecord::parse(&body)).transpose()?;
        let logged = match xlog {
            Some(XlogRecord::OnlineCheckpoint(checkpoint) | XlogRecord::ShutdownCheckpoint(checkpoint)) => {
                Some(checkpoint.timeline)
            }
            Some(XlogRecord::EndOfRecovery(timeline)) => Some(timeline),
            _ => None,
        };
        let may_begin = xlog.is_some_and(|xlog| {
            xlog.may_end_recovery() || BEFORE_PROMOTION.contains(&RecordType::of(record).code())
        });
        let mismatch = match logged {
            _ if previous.is_some_and(|previous| previous != id) && !may_begin => {
                format!("timeline {id} should begin at {lsn}, but no promotion is logged there")
            }
            Some(logged) if logged != id && self.timeline.start() > Lsn::ZERO => {
                format!("the record at {lsn} should be on timeline {id}, but is on {logged}")
            }
            _ => return Ok(()),
        };
        let message =
            format!("{mismatch}; check that {:08X}.history belongs to this WAL", self.timeline.id());
        found.add(ProblemKind::Timeline, Some(lsn), message);
        Ok(())
    }
}
