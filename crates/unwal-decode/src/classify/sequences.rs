//! Classifies the advances of sequences, so that a copy is never behind the values that rows hold.
//!
//! An advance counts whatever becomes of its transaction, so it goes out at once. Only a sequence's new
//! file is the property of the transaction that made it, and its advances wait for that commit.
//!
//! The server logs 32 values ahead, and again at the first use after a checkpoint. Rows at the start of
//! a stream may thus use values from before it, so the last earlier advance is delivered first. A slot
//! that is advanced, or read by an encoder without sequences, stores those advances for its next reader.

use rustc_hash::FxHashMap;
use unwal_catalog::{CatalogTracker, CatalogVersion, FileKey, QualifiedName};
use unwal_core::{Lsn, OriginId};
use unwal_wal::Record;
use unwal_wal::records::SequenceLog;

use super::{Classified, Classifier, NextStage, WalChange};
use crate::decoder::Options;
use crate::error::{DecodeError, Result};
use crate::event::SequenceAdvance;
use crate::group::{Entry, Header, IS_CALLED, Kind};

/// An advance of a sequence as the WAL has it, which names the sequence only by its file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LoggedAdvance {
    /// The sequence's file.
    pub file: FileKey,
    /// The record.
    pub lsn: Lsn,
    /// The value that the sequence would have after a crash.
    pub last_value: i64,
    /// Whether that value counts as used.
    pub is_called: bool,
}

/// The last advance of each sequence that has not been delivered.
#[derive(Debug)]
pub(super) struct UndeliveredAdvances {
    by_file: FxHashMap<FileKey, LoggedAdvance>,
    /// Records before this position were dealt with by an earlier run.
    from: Lsn,
}

impl UndeliveredAdvances {
    pub(super) fn new(options: &Options) -> UndeliveredAdvances {
        UndeliveredAdvances {
            by_file: options.undelivered_advances.iter().map(|&advance| (advance.file, advance)).collect(),
            from: options.advances_from,
        }
    }

    fn in_order(&self) -> Vec<LoggedAdvance> {
        let mut advances: Vec<LoggedAdvance> = self.by_file.values().copied().collect();
        advances.sort_by_key(|advance| advance.lsn);
        advances
    }
}

/// The sequences that have been looked up since the catalog last changed, by their files.
#[derive(Debug, Default)]
pub(super) struct SequenceNames {
    version: CatalogVersion,
    by_file: FxHashMap<FileKey, Option<QualifiedName>>,
}

impl SequenceNames {
    /// The committed sequence that has `file` at `lsn`.
    fn at(&mut self, lsn: Lsn, file: FileKey, catalog: &CatalogTracker) -> Option<&QualifiedName> {
        let snapshot = catalog.committed_at(lsn);
        let (version, _) = snapshot.version();
        if version != self.version {
            *self = SequenceNames { version, by_file: FxHashMap::default() };
        }
        self.by_file.entry(file).or_insert_with(|| snapshot.sequence(file)).as_ref()
    }
}

impl Classifier {
    pub(super) fn sequence(
        &mut self,
        record: &Record<'_>,
        log: &SequenceLog,
        next: &mut impl NextStage,
    ) -> Result {
        let Some(file) = self.state.catalog.file_key(log.file) else { return Ok(()) };
        let lsn = record.lsn();
        let advance = LoggedAdvance { file, lsn, last_value: log.last_value, is_called: log.is_called };
        // If the consumer needs sequences, this is `None` from the start of the stream on.
        if let Some(undelivered) = &mut self.undelivered
            && lsn >= undelivered.from
        {
            undelivered.by_file.insert(file, advance);
        }
        if !self.needs.sequences {
            return Ok(());
        }
        let is_known = self.sequence_names.at(lsn, file, &self.state.catalog).is_some();
        let mut maker = self.state.catalog.maker_of(file);
        // The DDL of a transaction that was open at the catalog's position is known only at its end.
        if maker.is_none() && !is_known && record.xid().is_normal() {
            maker = Some(record.xid());
        }
        match maker {
            Some(xid) => {
                let xact = self.state.xacts.open(xid, lsn);
                self.state.xacts[xact].state.has_written = true;
                let header =
                    Header { kind: Kind::Sequence, flags: u8::from(log.is_called) * IS_CALLED, file };
                let entry = Entry { lsn, new: &log.last_value.to_le_bytes(), old: &[] };
                next.change(
                    WalChange { xact, xid, origin: OriginId::LOCAL, header, entry, is_wanted: true },
                    &self.state,
                )
            }
            None if !self.state.start.covers(lsn) => Ok(()),
            None if is_known => self.deliver_advance(advance, lsn, next),
            None => Err(DecodeError::UnknownFile { lsn, xid: record.xid(), file }),
        }
    }

    /// Delivers the last advance of each sequence before the start, once `lsn` is past that.
    #[inline]
    pub(super) fn catch_up_sequences(&mut self, lsn: Lsn, next: &mut impl NextStage) -> Result {
        if !self.needs.sequences || !self.state.start.covers(lsn) {
            return Ok(());
        }
        let Some(undelivered) = self.undelivered.take() else { return Ok(()) };
        for advance in undelivered.in_order() {
            // An advance that an earlier run read ahead of its confirmed position is read again, and comes then.
            if !self.state.start.covers(advance.lsn) {
                self.deliver_advance(advance, lsn, next)?;
            }
        }
        Ok(())
    }

    pub(crate) fn undelivered_advances(&mut self, now: Lsn) -> Vec<LoggedAdvance> {
        let open_since = self.open_transactions().since.unwrap_or(Lsn::MAX);
        let Some(undelivered) = &mut self.undelivered else { return Vec::new() };
        let snapshot = self.state.catalog.committed_at(now);
        // A sequence that the catalog lacks was dropped, unless the transaction that makes it is still open.
        undelivered
            .by_file
            .retain(|&file, advance| advance.lsn >= open_since.min(now) || snapshot.sequence(file).is_some());
        undelivered.in_order()
    }

    /// Does nothing unless a sequence has the advance's file at `now`.
    fn deliver_advance(&mut self, advance: LoggedAdvance, now: Lsn, next: &mut impl NextStage) -> Result {
        let LoggedAdvance { file, lsn, last_value, is_called } = advance;
        let Some(sequence) = self.sequence_names.at(now, file, &self.state.catalog).cloned() else {
            return Ok(());
        };
        next.take(Classified::Sequence(SequenceAdvance { lsn, sequence, last_value, is_called }), &self.state)
    }
}
