//! Feeds segment files to a framer, in order.
//!
//! Every record from the start position on is delivered once, or an error says where that failed.

use std::ops::ControlFlow;

use unwal_core::Lsn;

use super::ending;
use super::error::ReadError;
use super::index::WalFiles;
use super::segment::{Segment, SegmentFile, Window};
use super::timeline::Timeline;
use crate::framer::{Fault, FrameError, Framer, Input};
use crate::record::Record;

/// Where the WAL ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct EndOfWal {
    /// Where the next record would start.
    pub lsn: Lsn,
    /// Whether a record starts there that was not written to its end, as after a crash.
    pub incomplete_record: bool,
}

/// Reads the records of [`WalFiles`] along one timeline.
#[derive(Debug)]
pub struct Reader {
    files: WalFiles,
    timeline: Timeline,
    framer: Framer,
    /// The open file, and where its segment starts.
    segment: Option<(Lsn, Segment)>,
    window: Window,
    window_start: Lsn,
    retry: Retry,
}

/// The attempts made at a record that could not be read.
#[derive(Debug, Default)]
struct Retry {
    record: Lsn,
    attempts: usize,
    damage: Option<ReadError>,
    /// A segment's start, and which of its copies is read. For other segments it is the first.
    copy: (Lsn, usize),
}

/// What keeps the framer from going on.
enum Obstacle {
    NoFile,
    FileEnds { size: u64 },
    Invalid(FrameError),
}

impl Reader {
    /// A reader whose first record is the one at `start`; see [`Framer::new`].
    ///
    /// That record must be there: WAL that ends before it is an error.
    pub fn new(files: &WalFiles, timeline: &Timeline, start: Lsn) -> Reader {
        Reader {
            files: files.clone(),
            timeline: timeline.clone(),
            framer: Framer::new(files.format(), start),
            segment: None,
            window: Window::default(),
            window_start: Lsn::ZERO,
            retry: Retry::default(),
        }
    }

    /// Gives each record to `visit`, until it breaks or fails or the WAL ends.
    ///
    /// Returns `None` after a break; the next call goes on with the following record.
    pub fn read<E: From<ReadError>>(
        &mut self,
        mut visit: impl FnMut(&Record<'_>) -> Result<ControlFlow<()>, E>,
    ) -> Result<Option<EndOfWal>, E> {
        loop {
            let mut obstacle = self.fill_window()?;
            let mut input = Input::new(self.window_start, self.window.bytes());
            while obstacle.is_none() {
                match self.framer.next(&mut input) {
                    Ok(Some(record)) if visit(&record)?.is_break() => return Ok(None),
                    Ok(Some(_)) => {}
                    Ok(None) => break,
                    Err(error) => obstacle = Some(Obstacle::Invalid(error)),
                }
            }
            if let Some(obstacle) = obstacle
                && let Some(end) = self.retry_or_end(&obstacle)?
            {
                return Ok(Some(end));
            }
        }
    }

    /// Makes the window hold the framer's next byte.
    fn fill_window(&mut self) -> Result<Option<Obstacle>, ReadError> {
        let (format, position) = (self.files.format(), self.framer.position());
        if position.0.checked_sub(self.window_start.0).is_some_and(|at| at < self.window.bytes().len() as u64)
        {
            return Ok(None);
        }
        let start = format.segment_start(position);
        if self.segment.as_ref().is_none_or(|(open, _)| *open != start) {
            let opened = self.copy(position).map(SegmentFile::open).transpose()?.flatten();
            self.segment = opened.map(|segment| (start, segment));
        }
        let Some((_, segment)) = &mut self.segment else { return Ok(Some(Obstacle::NoFile)) };
        segment.load(position.0 - start.0, format.next_segment(position).0 - position.0, &mut self.window)?;
        self.window_start = position;
        Ok(if self.window.bytes().is_empty() {
            Some(Obstacle::FileEnds { size: segment.size()? })
        } else {
            None
        })
    }

    fn copy(&self, lsn: Lsn) -> Option<&SegmentFile> {
        let (chosen_for, index) = self.retry.copy;
        let index = if chosen_for == self.files.format().segment_start(lsn) { index } else { 0 };
        self.files.copies(&self.timeline, lsn).get(index)
    }

    /// Prepares another attempt and returns `None`, or concludes that the WAL ends or is damaged.
    ///
    /// Each other copy of the segment gets an attempt. Before damage is reported the first is read
    /// once more: a running server may have written both the record and what follows it meanwhile.
    fn retry_or_end(&mut self, obstacle: &Obstacle) -> Result<Option<EndOfWal>, ReadError> {
        let record = self.framer.next_record();
        let at = match obstacle {
            Obstacle::Invalid(error) => error.page,
            Obstacle::NoFile | Obstacle::FileEnds { .. } => self.framer.position(),
        };
        if record > self.retry.record {
            self.retry = Retry { record, attempts: 0, damage: None, copy: self.retry.copy };
        }
        if self.retry.damage.is_none() {
            self.retry.damage = self.diagnose(obstacle, at)?;
        }
        let end = EndOfWal { lsn: record, incomplete_record: self.framer.has_begun_record() };
        self.framer.rewind();
        self.window.clear();
        self.segment = None;

        let copies = self.files.copies(&self.timeline, at).len().max(1);
        self.retry.attempts += 1;
        if self.retry.attempts < copies + usize::from(self.retry.damage.is_some()) {
            let (segment, (chosen_for, index)) = (self.files.format().segment_start(at), self.retry.copy);
            self.retry.copy = (segment, (if chosen_for == segment { index + 1 } else { 1 }) % copies);
            return Ok(None);
        }
        self.retry.attempts = 0;
        self.retry.damage.take().map_or(Ok(Some(end)), Err)
    }

    /// The error that `obstacle`, met at `at`, amounts to; `None` if the WAL ends there.
    fn diagnose(&self, obstacle: &Obstacle, at: Lsn) -> Result<Option<ReadError>, ReadError> {
        let (format, lsn) = (self.files.format(), self.framer.next_record());
        let promotion = Some(self.timeline.start()).filter(|&promotion| promotion > lsn);
        let later = ending::later_segment(&self.files, &self.timeline, at)?.or(promotion);
        let must_go_on = later.is_some() || self.framer.last_record().is_none();
        Ok(match (obstacle, self.copy(at)) {
            (Obstacle::NoFile, _) | (_, None) => must_go_on
                .then(|| ReadError::MissingSegment { name: self.timeline.segment_name(&format, at), lsn }),
            (&Obstacle::FileEnds { size }, Some(file)) => (must_go_on || !file.is_partial).then(|| {
                ReadError::Truncated { path: file.path.clone(), size, expected: format.segment_size(), lsn }
            }),
            (
                &Obstacle::Invalid(FrameError { fault: fault @ Fault::OtherCluster { .. }, .. }),
                Some(file),
            ) => Some(ReadError::Refused { path: file.path.clone(), fault }),
            (Obstacle::Invalid(error), Some(file)) => {
                let remainder = ending::remainder(&format, file, error)?;
                let resumes = remainder.resumes.or(later);
                let ends = !must_go_on
                    && resumes.is_none()
                    && ending::looks_unwritten(error, self.framer.unfinished(), &remainder);
                (!ends).then(|| ReadError::Damaged {
                    path: file.path.clone(),
                    lsn,
                    fault: error.fault,
                    resumes,
                })
            }
        })
    }
}
