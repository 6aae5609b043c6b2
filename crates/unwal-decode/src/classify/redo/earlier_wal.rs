//! Reads earlier WAL again when a record changes a tuple that the cache does not have.
//!
//! The first change to a page after a checkpoint's redo position logs the page whole. So a missing tuple can be rebuilt
//! from the WAL since the last checkpoint. That is needed once when a stream starts between checkpoints, and when a table
//! becomes wanted.
//!
//! A promoted standby counts from its last restartpoint instead, until its own first checkpoint. The WAL does not say
//! where that was, so the search then goes back twice as far each time.

use unwal_catalog::FileKey;
use unwal_core::Lsn;
use unwal_source::WalSearch;
use unwal_wal::records::XlogRecord;
use unwal_wal::{LogicalRecord, Record, Rmgr};

use super::TablePages;
use crate::classify::{Classifier, NextStage};
use crate::error::{DecodeError, Result};

/// From where the cache has seen every record, and from where it has to.
#[derive(Debug)]
pub(super) struct Coverage {
    /// The cache has every page that was logged whole from here on, in the followed files that have no gap.
    complete_from: Lsn,
    /// The redo position of the last checkpoint, once one has been read.
    pub(super) last_checkpoint: Option<Lsn>,
    /// The redo position of the checkpoint before that.
    previous_checkpoint: Option<Lsn>,
    /// A position that is said to lie at or before the last checkpoint, and spares a search for it.
    hint: Option<Lsn>,
    /// Whether a standby has been promoted since the last checkpoint.
    is_promoted: bool,
    /// Where the WAL that is there begins, once a search has come so far.
    wal_start: Option<Lsn>,
}

impl Coverage {
    pub(super) fn new(first_record: Lsn, hint: Option<Lsn>) -> Coverage {
        Coverage {
            complete_from: first_record,
            last_checkpoint: None,
            previous_checkpoint: None,
            hint,
            is_promoted: false,
            wal_start: None,
        }
    }

    /// Takes in a record of [`Rmgr::XLOG`], and says whether it is a checkpoint.
    pub(super) fn note(&mut self, control: &XlogRecord) -> bool {
        match control {
            XlogRecord::OnlineCheckpoint(checkpoint) | XlogRecord::ShutdownCheckpoint(checkpoint) => {
                self.previous_checkpoint = self.last_checkpoint.replace(checkpoint.redo);
                self.is_promoted = false;
                true
            }
            XlogRecord::EndOfRecovery(_) => {
                self.is_promoted = true;
                false
            }
            _ => false,
        }
    }

    /// Notes that the cache has let its oldest pages go, at the checkpoint that was noted last.
    pub(super) fn note_pages_forgotten(&mut self) {
        self.complete_from = self.complete_from.max(self.previous_checkpoint.unwrap_or_default());
    }

    /// Whether the WAL before `complete_from` may hold an image that the record now being read relies on.
    fn may_lack_images(&self) -> bool {
        self.is_promoted || self.last_checkpoint.is_none_or(|redo| redo < self.complete_from)
    }

    /// Where to read from for the record at `lsn`, or `None` if reading again would find nothing more.
    fn earlier_start(&mut self, search: &WalSearch, lsn: Lsn, has_gap: bool) -> Option<Lsn> {
        let format = search.wal().format();
        let checkpoint = self.last_checkpoint.or(self.hint.take());
        let start = match checkpoint {
            Some(redo) if has_gap || redo < self.complete_from => {
                redo.max(self.wal_start.unwrap_or_default())
            }
            _ if self.wal_start.is_some() && has_gap => self.complete_from,
            _ if self.wal_start == Some(self.complete_from) || !self.may_lack_images() => return None,
            Some(_) if self.is_promoted => {
                let segments = (lsn.0 - self.complete_from.0).div_ceil(format.segment_size().into());
                search.go_back(format.segment_start(self.complete_from), segments.max(1))
            }
            _ => match search.checkpoint_before(lsn, None, lsn) {
                Some(checkpoint) => checkpoint.lsn,
                None => search.unbroken_from(self.complete_from),
            },
        };
        let start = if search.wal().has_segment(start) { start } else { search.unbroken_from(lsn) };
        if start >= self.complete_from && !has_gap {
            self.wal_start = Some(self.complete_from);
            return None;
        }
        Some(start)
    }
}

impl Classifier {
    /// Rebuilds the followed pages as they were before `record`, from further back. Returns false if that cannot help.
    #[cold]
    pub(super) fn read_earlier_wal(
        &mut self,
        pages: &mut TablePages,
        record: &Record<'_>,
        file: FileKey,
        next: &mut impl NextStage,
    ) -> Result<bool> {
        let lsn = record.lsn();
        let has_gap = pages.roles.has_gap(file);
        let coverage = &mut pages.coverage;
        let is_hopeless = !coverage.may_lack_images() || coverage.wal_start == Some(coverage.complete_from);
        let Some(wal) = self.state.catalog.wal().filter(|_| has_gap || !is_hopeless) else {
            return Ok(false);
        };
        let search = WalSearch::new(wal, lsn);
        let _turn = search.take_turn();
        let Some(start) = coverage.earlier_start(&search, lsn, has_gap) else {
            self.state.lacking_images =
                Some(search.segment_before(search.unbroken_from(coverage.complete_from)));
            return Ok(false);
        };
        tracing::debug!(
            "reading the WAL from {start} for the image of a page that the record at {lsn} changes"
        );
        coverage.complete_from = start;
        pages.cache.clear();
        pages.roles.close_gaps();
        let outcome = search
            .read_up_to(start, record, |earlier| Ok(self.redo_earlier_record(pages, earlier, lsn, next)?));
        outcome.map_err(|cause| match cause.downcast() {
            Ok(error) => *error,
            Err(cause) => DecodeError::EarlierWalUnreadable {
                lsn,
                is_transient: unwal_source::is_transient_read(&*cause),
                cause: cause.to_string(),
            },
        })?;
        Ok(true)
    }

    /// Applies a record to the pages only. The catalog stays as it is at `now`.
    fn redo_earlier_record(
        &mut self,
        pages: &mut TablePages,
        record: &Record<'_>,
        now: Lsn,
        next: &mut impl NextStage,
    ) -> Result {
        if !matches!(record.rmgr(), Rmgr::HEAP | Rmgr::HEAP2 | Rmgr::XLOG) {
            return Ok(());
        }
        let body = record.body()?;
        let Some(block) = body.blocks().next() else {
            if let LogicalRecord::Control(control) = LogicalRecord::of(record)? {
                pages.coverage.note(&control);
            }
            return Ok(());
        };
        if let Some(file) = self.state.catalog.file_key(block.file)
            && let Some(id) = self.role(pages, file, now, next).pages
        {
            pages.redo_again(id, record)?;
        }
        Ok(())
    }
}
