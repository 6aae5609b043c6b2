//! Feeds segment files to a framer, in order.
//!
//! Every record from the start position on is delivered once, or an error says where that failed.
//!
//! The [`cursor`] supplies bytes until a record cannot be read. The reader is then stalled, and makes a round of
//! attempts: one for each copy of the segment. If they all fail, [`end_of_wal`] decides whether the WAL ends there
//! or is damaged. If the files are still arriving, the reader waits and tries again instead; see [`follow`].

mod cursor;
mod decompress;
mod end_of_wal;
mod follow;
mod poller;
mod sync;

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use unwal_core::Lsn;
use unwal_wal::{Fault, FrameError, Framer, Record, RecordBatch, Span, Timeline, TimelineId};

use self::cursor::{Cursor, Window};
use self::end_of_wal::{Attempt, Diagnosis, EndCheck, ReadFailure};
use self::follow::Promotions;
use self::poller::Poller;
use super::end::EndFinder;
use super::index::{WalFiles, history_name};
use crate::files::{ReadError, Result};
use crate::{Pause, SourceWatch};

/// The WAL in one batch: enough to make handing it over cheap, and little enough to stay in a cache.
const BATCH_SIZE: usize = 256 << 10;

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
    cursor: Cursor,
    framer: Framer,
    stall: Stall,
    known_end: Option<Lsn>,
    /// Set if the files are followed.
    poller: Option<Poller>,
    promotions: Option<Promotions>,
    /// Set if followed files are watched. The watch can use the finder for as long as the reader lives.
    watch: Option<(SourceWatch, Arc<EndFinder>)>,
    /// Why the files could not be listed anew for this reader. The first read reports it.
    pub(super) listing_error: Option<ReadError>,
}

/// The attempts made at a record that could not be read.
#[derive(Debug, Default)]
struct Stall {
    record: Lsn,
    /// The furthest position that an attempt reached.
    reached: Lsn,
    has_begun_record: bool,
    /// The attempts of the present round.
    attempts: Vec<Attempt>,
    has_listed_again: bool,
    /// Whether an earlier round has ended with a diagnosis.
    has_found_problem: bool,
    /// Whether a following reader has caught up, and has not read since.
    is_waiting: bool,
    /// When a following reader's round began, if it is to end in a diagnosis.
    diagnosis_began: Option<Instant>,
}

impl Reader {
    /// A reader whose first record is the one at `start`; see [`Framer::new`].
    ///
    /// That record must be there: WAL that ends before it is an error.
    pub fn new(files: &WalFiles, timeline: &Timeline, start: Lsn) -> Reader {
        let mut framer = Framer::new(files.format(), start);
        framer.set_timeline(timeline);
        Reader {
            cursor: Cursor::new(files.clone(), timeline.clone()),
            framer,
            stall: Stall::default(),
            known_end: files.last_lsn(timeline),
            poller: None,
            promotions: None,
            watch: None,
            listing_error: None,
        }
    }

    /// Follows files that are still arriving. The end of the WAL is then only where it ends for now, and the
    /// next read looks for more. A gap or a short file is an error once it has lasted for `gap_timeout`.
    #[must_use]
    pub fn follow(mut self, gap_timeout: Duration) -> Reader {
        self.cursor.files.is_followed = true;
        Reader { poller: Some(Poller::new(gap_timeout)), ..self }
    }

    /// Moves to each timeline that is found while reading. It is an error if a timeline branched off before
    /// position `lsn` of timeline `known`, or before a record that has been delivered.
    #[must_use]
    pub fn across_promotions(self, known: TimelineId, lsn: Lsn) -> Reader {
        // Only the timelines that do not continue `known` are skipped. Any other has arrived since the timeline
        // was chosen. If a history file cannot be read, the next look for new timelines reports that.
        let later = self.cursor.files.timelines_after(self.timeline().id()).unwrap_or_default();
        let unrelated = later.iter().take_while(|timeline| !timeline.includes(known, lsn));
        let considered = unrelated.last().unwrap_or(self.timeline()).id();
        let promotions = Promotions { known: (known, lsn), considered, looked_before: Lsn::ZERO };
        Reader { promotions: Some(promotions), ..self }
    }

    /// The timeline that is being read.
    pub fn timeline(&self) -> &Timeline {
        &self.cursor.timeline
    }

    /// The end of the last segment that has been listed, or as far as reading has got. It costs no I/O.
    pub fn known_end(&self) -> Option<Lsn> {
        self.known_end.map(|end| end.max(self.framer.next_record()))
    }

    /// How long a following reader that has caught up should wait before it reads again.
    pub fn poll_delay(&self) -> Duration {
        self.poller.as_ref().map_or(Duration::ZERO, |poller| poller.delay(self.cursor.files.has_pg_wal()))
    }

    /// Gives each record to `visit`, until it breaks or fails or the WAL ends.
    ///
    /// Returns `None` after a break; the next call goes on with the following record.
    pub fn read<E: From<ReadError>>(
        &mut self,
        mut visit: impl FnMut(&Record<'_>) -> Result<ControlFlow<()>, E>,
    ) -> Result<Option<EndOfWal>, E> {
        self.read_spans(
            Lsn::ZERO,
            E::from,
            #[inline(always)]
            |span| span.peek().map_or(Ok(ControlFlow::Continue(())), |record| visit(&record)),
        )
    }

    /// Gives `visit` spans of adjacent records, until it breaks or fails or the WAL ends. See [`Framer::next_span`].
    #[inline(always)]
    pub(crate) fn read_spans<E>(
        &mut self,
        until: Lsn,
        convert: impl Fn(ReadError) -> E,
        mut visit: impl FnMut(Span<'_>) -> Result<ControlFlow<()>, E>,
    ) -> Result<Option<EndOfWal>, E> {
        self.read_windows(
            convert,
            #[inline(always)]
            |framer, window| {
                let mut input = window.input();
                loop {
                    match framer.next_span(&mut input, until) {
                        Ok(Some(span)) if visit(span)?.is_break() => {
                            return Ok((ControlFlow::Break(()), None));
                        }
                        Ok(Some(_)) => {}
                        last => return Ok((ControlFlow::Continue(()), last.err())),
                    }
                }
            },
        )
    }

    /// Replaces the records of `batch` with the next ones. Any end or error comes after those records.
    pub(super) fn read_batch(&mut self, batch: &mut RecordBatch) -> Result<Option<EndOfWal>> {
        batch.clear(BATCH_SIZE);
        self.cursor.window.capacity = BATCH_SIZE;
        self.cursor.decompressor.runs_side_by_side = true;
        self.read_windows(ReadError::from, |framer, window| {
            let mut input = window.input();
            let error = loop {
                match framer.next_span(&mut input, Lsn::MAX) {
                    Ok(Some(span)) => batch.add(span, &window.buffer),
                    last => break last.err(),
                }
            };
            if batch.range().is_none() {
                return Ok((ControlFlow::Continue(()), error));
            }
            window.exchange_buffer(batch.window_mut());
            Ok((ControlFlow::Break(()), error))
        })
    }

    /// Loads one window after another. `frame` takes records from each window, and returns whether to go on and any fault that it met.
    #[inline(always)]
    fn read_windows<E>(
        &mut self,
        convert: impl Fn(ReadError) -> E,
        mut frame: impl FnMut(&mut Framer, &mut Window) -> Result<(ControlFlow<()>, Option<FrameError>), E>,
    ) -> Result<Option<EndOfWal>, E> {
        if let Some(error) = self.listing_error.take() {
            return Err(convert(error));
        }
        if self.stall.is_waiting && !self.may_have_more().map_err(&convert)? {
            return Ok(Some(self.end()));
        }
        loop {
            if self.poller.is_some() {
                self.look_for_promotions().map_err(&convert)?;
            }
            let filled = self.cursor.fill(self.framer.position(), self.framer.next_record());
            let (flow, failure) = match filled.map_err(&convert)? {
                None => frame(&mut self.framer, &mut self.cursor.window)
                    .map(|(flow, error)| (flow, error.map(ReadFailure::Invalid)))?,
                failure => (ControlFlow::Continue(()), failure),
            };
            if let Some(failure) = failure
                && !self.try_another_copy(failure)
                && self.is_the_end().map_err(&convert)?
            {
                return Ok(Some(self.end()));
            }
            if flow.is_break() {
                return Ok(None);
            }
        }
    }

    /// What the result of a read means for a [`Records`](crate::Records).
    pub(crate) fn to_pause(&self, end: Option<EndOfWal>) -> Pause {
        self.update_watch(end);
        match end {
            None => Pause::Break,
            Some(_) if self.poller.is_some() => Pause::CaughtUp,
            Some(end) => Pause::End { within_record: end.incomplete_record },
        }
    }

    fn end(&self) -> EndOfWal {
        EndOfWal { lsn: self.stall.record, incomplete_record: self.stall.has_begun_record }
    }

    /// Goes back to the record that failed, and returns whether there is a copy left to read it from.
    fn try_another_copy(&mut self, failure: ReadFailure) -> bool {
        let record = self.framer.next_record();
        if record > self.stall.record {
            self.stall = Stall { record, ..Stall::default() };
            self.cursor.begin_attempts(record);
            self.poller.iter_mut().for_each(Poller::reset);
        }
        let (at, may_lie_earlier) = match failure {
            ReadFailure::Invalid(FrameError { page, fault, .. }) => {
                (page, matches!(fault, Fault::Checksum { .. } | Fault::Continuation | Fault::PreviousLink(_)))
            }
            _ => (self.framer.position(), false),
        };
        let ends_in_zeros = self.framer.unfinished().ends_with(&[0; 8]);
        let has_begun_record = self.framer.has_begun_record();
        let file = self.cursor.close();
        self.stall.attempts.push(Attempt { failure, at, file, ends_in_zeros, has_begun_record });
        self.stall.reached = self.stall.reached.max(at);
        self.stall.has_begun_record |= has_begun_record;
        self.framer.rewind();

        let began_earlier = record < self.cursor.files.format().segment_start(at);
        self.cursor.choose_another(at, record)
            || (may_lie_earlier && began_earlier && self.cursor.choose_another(record, record))
    }

    /// Concludes a round of attempts. Returns `true` if the WAL ends here, and `false` for another round.
    ///
    /// Before damage is reported, the files are listed and read once more, since a running server may have written
    /// both the record and what follows it meanwhile. A restore command is always asked twice.
    fn is_the_end(&mut self) -> Result<bool> {
        let attempts = std::mem::take(&mut self.stall.attempts);
        self.cursor.begin_attempts(self.stall.record);
        if self.poller.is_some() {
            return self.end_following_round(attempts).map(|()| true);
        }
        let files = &self.cursor.files;
        let end = self.stall.record;
        let has_vanished = attempts.iter().any(|attempt| matches!(attempt.failure, ReadFailure::Vanished));
        if files.has_restore_command() && !self.stall.has_listed_again {
            // The second round comes before the search for later WAL, which takes so long that a busy
            // server would always have archived another segment meanwhile.
            files.check_reaches_archive(&self.cursor.timeline, end)?;
        } else {
            match self.diagnose(attempts)? {
                Some(diagnosis) if self.stall.has_found_problem => return Err(diagnosis.error),
                Some(_) => self.stall.has_found_problem = true,
                None if has_vanished && !self.stall.has_listed_again => {}
                None => {
                    if self.promotions.is_some() {
                        files.check_no_later_timeline(&self.cursor.timeline, end)?;
                    }
                    files.check_reaches_archive(&self.cursor.timeline, end)?;
                    return Ok(true);
                }
            }
        }
        self.stall.has_listed_again = true;
        files.list_again()?;
        self.forget_stalled_segment();
        if let Some(promotions) = &self.promotions {
            files.forget_restored(history_name(promotions.considered.saturating_add(1)));
        }
        self.switch_to_new_timeline().map(|()| false)
    }

    fn diagnose(&self, attempts: Vec<Attempt>) -> Result<Option<Diagnosis>> {
        let is_required = self.framer.last_record().is_none() && self.poller.is_none();
        let Cursor { files, timeline, .. } = &self.cursor;
        EndCheck { files, timeline, record: self.stall.record, is_required }.diagnose(attempts)
    }

    /// Makes the restore command fetch the segment in which reading stalled anew.
    fn forget_stalled_segment(&self) {
        let files = &self.cursor.files;
        files.forget_restored(self.timeline().segment_name(&files.format(), self.stall.reached));
    }
}
