//! The classify stage: reads each record once, and sends it to the catalog, to the next stage, or nowhere.
//!
//! This stage owns the two things that follow the WAL in its own order: the open transactions and the catalog. It
//! makes every decision that the server makes in `decode.c` and `snapbuild.c`, and holds no row itself. What it
//! finds goes to a [`NextStage`], and [`output`] lists what that can be.

mod extensions;
mod invalidations;
mod minimal;
mod output;
mod redo;
mod replica;
mod rows;
mod selection;
mod sequences;
mod start;
mod transactions;

use std::cell::RefCell;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use unwal_catalog::{Catalog, CatalogTracker, FileKey};
use unwal_core::{Feature, Lsn, OriginId, RelFileLocator, Xid};
use unwal_source::StartPoint;
use unwal_types::{OwnedContext, Timestamp};
use unwal_wal::records::{FileAndAction, LogicalMessage, WalLevel, XactEnd, XlogRecord};
use unwal_wal::{LogicalRecord, Record, Rmgr, SegmentName, Span, XactIndex, XactTracker};

use self::extensions::Extensions;
use self::invalidations::RecentInvalidations;
use self::minimal::MinimalWal;
pub(crate) use self::output::{Classified, Delivery, NextStage, SimilarRows, WalChange};
use self::redo::{KeptToast, TablePages};
use self::selection::Selection;
pub use self::sequences::LoggedAdvance;
use self::sequences::{SequenceNames, UndeliveredAdvances};
use self::start::StreamStart;
use self::transactions::Prepared;
use crate::consumer::{Needs, Subject};
use crate::decoder::Options;
use crate::error::{DecodeError, Result};
use crate::event::Message;
use crate::toast_values::ToastValues;

/// What is known as of the last record. The next stage may read it.
#[derive(Debug)]
pub(crate) struct WalState {
    pub(crate) catalog: CatalogTracker,
    pub(crate) xacts: XactTracker<XactState>,
    pub(crate) start: StreamStart,
    /// How values are printed, which descriptions of tables depend on.
    pub(crate) context: OwnedContext,
    level: Level,
    /// Whether the stream has full rows, which take the tables' pages at any level.
    full_rows: bool,
    /// Both stages use these: one keeps values, and the other reads them.
    pub(crate) toast: RefCell<ToastValues>,
    /// The segment before the WAL that is there, if a search for a page's image has ended at it.
    pub(crate) lacking_images: Option<SegmentName>,
}

/// The `wal_level` of the records that are being read.
///
/// A change of the level is logged, but the level at the first record is not. Until a record shows it, the WAL is read
/// in the way that suits both levels, which is that of `replica`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Level {
    Unknown,
    Replica,
    Logical,
}

impl WalState {
    /// Whether records are applied to the pages of users' tables.
    #[inline(always)]
    pub(crate) fn redoes_tables(&self) -> bool {
        self.level != Level::Logical || self.full_rows
    }

    /// Whether the first record of each subtransaction names its top-level transaction.
    fn subxacts_name_parent(&self) -> bool {
        self.level == Level::Logical
            && Feature::SUBXACT_NAMES_PARENT.is_in(self.catalog.database().format.version())
    }
}

#[derive(Debug, Default)]
pub(crate) struct XactState {
    /// Whether it has changed a row, wanted or not. The server shows such a transaction, if only as an empty one.
    pub(crate) has_written: bool,
}

/// The state of the classify stage. The other files of this module each handle one kind of record.
#[derive(Debug)]
pub(crate) struct Classifier {
    state: WalState,
    needs: Needs,
    /// Whether the changes that have no replication origin are wanted.
    wants_local: bool,

    /// The files that the server has logged command ids for, as it does for catalogs.
    catalog_files: FxHashSet<FileKey>,
    /// The last plain row, if no record that matters has come since.
    last_row: (Xid, FileAndAction),
    selection: Selection,
    /// This is `None` only while the loop that uses it runs.
    pages: Option<Box<TablePages>>,
    kept_toast: KeptToast,

    /// The transactions between their two phases, in two-phase mode.
    prepared: FxHashMap<Xid, Prepared>,
    /// Where the `PREPARE`s lie that earlier runs have delivered.
    delivered_prepares: Range<Lsn>,
    /// For an undo, the catalog files that each open transaction has written to.
    catalogs_written: FxHashMap<Xid, FxHashSet<RelFileLocator>>,
    minimal: MinimalWal,
    extensions: Extensions,
    invalidations: RecentInvalidations,
    /// The transactions that the current record ends or assigns. It is a field to spare an allocation.
    parts: Vec<XactIndex>,
    last_commit_time: Option<Timestamp>,
    /// Whether a transaction has ended since old catalog versions were last dropped.
    has_ended_any: bool,

    /// `None` if no advance of a sequence is undelivered, or will be.
    undelivered: Option<UndeliveredAdvances>,
    sequence_names: SequenceNames,
}

impl Classifier {
    pub(crate) fn new(
        catalog: Catalog,
        read_from: StartPoint,
        options: &Options,
        needs: &Needs,
        context: OwnedContext,
        toast: ToastValues,
    ) -> Result<Classifier> {
        let start = StreamStart::new(catalog.position(), options, read_from);
        Ok(Classifier {
            kept_toast: KeptToast::new(toast.kept.clone(), options.kept_values)?,
            pages: Some(Box::new(TablePages::new(options, read_from.lsn))),
            state: WalState {
                catalog: CatalogTracker::new(catalog),
                xacts: XactTracker::default(),
                start,
                context,
                level: Level::Unknown,
                full_rows: needs.full_rows,
                toast: RefCell::new(toast),
                lacking_images: None,
            },
            needs: needs.clone(),
            wants_local: true,
            catalog_files: FxHashSet::default(),
            last_row: Default::default(),
            selection: Selection::new(needs),
            prepared: FxHashMap::default(),
            delivered_prepares: options.two_phase_at.unwrap_or(Lsn::MAX)
                ..options.startpos.unwrap_or(Lsn::ZERO),
            catalogs_written: FxHashMap::default(),
            minimal: MinimalWal::default(),
            extensions: Extensions::new(options),
            invalidations: RecentInvalidations::default(),
            parts: Vec::new(),
            last_commit_time: None,
            has_ended_any: false,
            undelivered: (needs.sequences || options.keeps_advances)
                .then(|| UndeliveredAdvances::new(options)),
            sequence_names: SequenceNames::default(),
        })
    }

    pub(crate) fn state(&self) -> &WalState {
        &self.state
    }

    pub(crate) fn last_commit_time(&self) -> Option<Timestamp> {
        self.last_commit_time
    }

    pub(crate) fn is_two_phase(&self) -> bool {
        self.needs.two_phase
    }

    pub(crate) fn needs_images(&self) -> Option<bool> {
        (self.state.full_rows || self.state.level != Level::Unknown).then(|| self.state.redoes_tables())
    }

    /// Classifies the records of `span`. `observer` is first shown each one that the quick loop does not take.
    pub(crate) fn feed(
        &mut self,
        mut span: Span<'_>,
        next: &mut impl NextStage,
        observer: &mut dyn FnMut(&Record<'_>),
    ) -> Result {
        self.wants_local = next.wants(Subject::Origin(OriginId::LOCAL));
        self.take_records(&mut span, next, observer).map_err(|error| match error {
            DecodeError::Spill { lsn: None, error } => {
                DecodeError::Spill { lsn: span.peek().map(|record| record.lsn()), error }
            }
            other => other,
        })?;
        self.remove_unneeded_values(span.end(), next)?;
        if std::mem::take(&mut self.has_ended_any) && self.state.catalog.has_old_versions() {
            let writers = self.state.xacts.iter().filter(|(_, xact)| xact.state.has_written);
            let horizon = writers.map(|(_, xact)| xact.earliest_lsn).min().unwrap_or(span.end());
            self.state.catalog.forget_before(horizon);
        }
        Ok(())
    }

    /// After an error, `span` starts with the record that failed.
    fn take_records(
        &mut self,
        span: &mut Span<'_>,
        next: &mut impl NextStage,
        observer: &mut dyn FnMut(&Record<'_>),
    ) -> Result {
        loop {
            if self.state.redoes_tables() {
                self.redo_tables(span, next)?;
            }
            if !self.state.redoes_tables() {
                self.take_plain_records(span, next)?;
            }
            let Some(record) = span.peek() else { return Ok(()) };
            self.last_row = Default::default();
            observer(&record);
            if XactEnd::is_in(&record) {
                self.take_end(&record, next)?;
            } else {
                self.take_record(&record, next)?;
            }
            span.pass(&record);
        }
    }

    /// Takes a record of any kind. Plain rows and the ends of transactions also have quicker ways.
    #[inline(never)]
    fn take_record(&mut self, record: &Record<'_>, next: &mut impl NextStage) -> Result {
        let lsn = record.lsn();
        // Where a transaction's first record lies is part of the output, whatever that record is.
        let xact = self.state.xacts.observe(record)?;
        let (meaning, origin) = LogicalRecord::with_origin(record)?;
        let source = &AttributedRecord { record, xact, origin };
        self.catch_up_sequences(lsn, next)?;
        if self.state.level == Level::Unknown && is_only_logged_at_logical(record, &meaning)? {
            self.set_level(Level::Logical);
        }
        if self.state.level != Level::Logical && self.take_replica_record(source, &meaning, next)? {
            return Ok(());
        }
        match meaning {
            LogicalRecord::Row(row) => self.row(source, &row, next),
            LogicalRecord::Rows(rows) => self.multi_insert(source, &rows, next),
            LogicalRecord::Truncate(truncate) => self.truncate(source, &truncate, next),
            LogicalRecord::CommandIds(commands) => self.command_ids(source, &commands, next),
            LogicalRecord::Message(message) => self.message(source, &message, next),
            LogicalRecord::Sequence(log) => self.sequence(record, &log, next),
            LogicalRecord::End(_) => self.take_end(record, next),
            // Where each subtransaction names its parent, this would only bring back those that have aborted.
            LogicalRecord::Assignment { .. } if self.state.subxacts_name_parent() => Ok(()),
            LogicalRecord::Assignment { top, subxacts } => self.assign(top, subxacts, lsn, next),
            LogicalRecord::Invalidations(messages) if xact.is_some() => {
                self.bookkeeping(source, messages.len(), next)
            }
            LogicalRecord::Invalidations(messages) => self.invalidate(messages, lsn, next),
            LogicalRecord::Running(running) => self.end_crashed(running.oldest_running_xid, record, next),
            LogicalRecord::Control(control) => {
                if self.minimal.note_control(&control) {
                    self.refuse_minimal(lsn)?;
                }
                if let XlogRecord::ParameterChange(level) = control {
                    self.set_level(if level.is_logical() { Level::Logical } else { Level::Replica });
                    return Ok(());
                }
                self.note_control_record(&control);
                self.apply_to_catalog(source, next)
            }
            LogicalRecord::Other if record.rmgr().is_extension() => self.extension_record(source, next),
            LogicalRecord::InplaceUpdate | LogicalRecord::Other => self.apply_to_catalog(source, next),
        }
    }

    /// Fails for WAL at `minimal`, unless the catalog is from after it.
    #[cold]
    fn refuse_minimal(&self, lsn: Lsn) -> Result {
        if lsn < self.state.catalog.position().consistent_lsn {
            return Ok(());
        }
        Err(DecodeError::WalLevel { lsn, level: WalLevel(0) })
    }

    /// Has the catalog redo a record that may change its pages or its files.
    fn apply_to_catalog(&mut self, source: &AttributedRecord<'_>, next: &mut impl NextStage) -> Result {
        let record = source.record;
        if !matches!(
            record.rmgr(),
            Rmgr::HEAP | Rmgr::HEAP2 | Rmgr::XLOG | Rmgr::STORAGE | Rmgr::DATABASE | Rmgr::RELMAP
        ) {
            return Ok(());
        }
        self.state.catalog.apply(record, &record.body()?)?;
        match source.xact {
            Some(xact) if self.needs.streaming => {
                next.take(Classified::CatalogWrite { xact, xid: record.xid() }, &self.state)
            }
            _ => Ok(()),
        }
    }

    fn message(
        &mut self,
        source: &AttributedRecord<'_>,
        logged: &LogicalMessage<'_>,
        next: &mut impl NextStage,
    ) -> Result {
        let AttributedRecord { record, origin, .. } = *source;
        if logged.database != self.state.catalog.database().oid || !self.wants_origin(origin, next) {
            return Ok(());
        }
        let LogicalMessage { prefix, content, .. } = *logged;
        let message =
            Message { lsn: record.end(), record_lsn: record.lsn(), xid: record.xid(), prefix, content };
        if logged.transactional {
            let xact = self.note_writer(source)?;
            next.take(Classified::TransactionalMessage { xact, origin, message }, &self.state)
        } else if self.state.start.covers(record.lsn()) {
            next.take(Classified::Message(message), &self.state)
        } else {
            Ok(())
        }
    }

    /// Tells the next stage that every commit before `lsn` has been classified.
    pub(crate) fn report_progress(&mut self, lsn: Lsn, next: &mut impl NextStage) -> Result {
        self.catch_up_sequences(lsn, next)?;
        next.take(Classified::Progress(lsn), &self.state)
    }

    #[inline(always)]
    fn wants_origin(&self, origin: OriginId, next: &mut impl NextStage) -> bool {
        if origin == OriginId::LOCAL { self.wants_local } else { next.wants(Subject::Origin(origin)) }
    }
}

/// Whether a record that is not the end of a transaction shows that the level is `logical`.
fn is_only_logged_at_logical(record: &Record<'_>, meaning: &LogicalRecord<'_>) -> Result<bool> {
    Ok(match meaning {
        LogicalRecord::Row(row) => row.new.or(row.old).is_some(),
        LogicalRecord::Rows(rows) => rows.is_logical,
        LogicalRecord::Truncate(_) | LogicalRecord::CommandIds(_) => true,
        LogicalRecord::Message(_) => record.body()?.top_xid().is_some(),
        _ => false,
    })
}

/// A record, with who wrote it.
#[derive(Clone, Copy)]
struct AttributedRecord<'a> {
    record: &'a Record<'a>,
    /// `None` if the record has no xid.
    xact: Option<XactIndex>,
    origin: OriginId,
}
