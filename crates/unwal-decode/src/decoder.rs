//! The decoder: the classify stage and the reorder stage, joined.

use std::path::PathBuf;

use unwal_catalog::{Catalog, CatalogTracker};
use unwal_core::{ByteSize, Lsn, Xid};
use unwal_reorder::{Counters, ReorderBuffer};
use unwal_source::StartPoint;
use unwal_types::{OwnedContext, Settings, Timestamp};
use unwal_wal::{Record, Span};

use crate::classify::{Classifier, LoggedAdvance};
use crate::consumer::{BatchConsumer, Needs};
use crate::error::Result;
use crate::reorder::Reorderer;
use crate::toast_values::ToastValues;

/// How a [`Decoder`] works.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    /// Commits that start here or later are delivered. By default, all that can be.
    pub startpos: Option<Lsn>,
    /// The transactions that are delivered too, though they commit before `startpos`. None does so before the catalog.
    pub earlier_commits: Vec<Xid>,
    /// The memory for the changes of all open transactions; 64 MB by default.
    pub work_mem: ByteSize,
    /// Where changes go beyond that; by default `TMPDIR`, or else `/var/tmp`.
    pub spill_dir: Option<PathBuf>,
    /// How values are printed.
    pub settings: Settings,
    /// Whether an encoder that supports it gets prepared transactions before they commit.
    pub two_phase: bool,
    /// Earlier runs have delivered the `PREPARE`s from here up to `startpos`.
    pub two_phase_at: Option<Lsn>,
    /// Earlier runs have dealt with the advances of sequences before this position.
    pub advances_from: Lsn,
    /// The advances that earlier runs passed without delivering them.
    pub undelivered_advances: Vec<LoggedAdvance>,
    /// Whether advances that the consumer does not need are kept for [`Decoder::undelivered_advances`].
    pub keeps_advances: bool,
    /// Whether every update and delete comes with its whole old row, and no unchanged TOAST value is left out.
    pub full_rows: bool,
    /// A position at or before the last checkpoint ahead of the first record, if an earlier run has seen one.
    pub images_from: Option<Lsn>,
    /// The extensions' resource managers whose records are known to hold no changes.
    pub ignored_rmgrs: Vec<u8>,
    /// Whether a wanted table that is outside the heap is an error. It is not for a run that only looks for names.
    pub refuses_other_access_methods: bool,
    /// Which TOAST values are kept from one run to the next.
    pub kept_values: KeptValues,
    /// How many cores to use. With more than one, files are read ahead on one more thread, another writes to the spill
    /// file, and up to `jobs - 1` encode rows.
    pub jobs: usize,
}

/// Whose out-of-line values a decoder keeps, among the tables whose rows may need them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeptValues {
    /// Those of the tables that the consumer wants. What earlier runs have kept of other tables stays.
    Wanted,
    /// Those of the tables that the consumer wants, and no others.
    OnlyWanted,
    /// Those of every table, because a later run may want any.
    All,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            startpos: None,
            earlier_commits: Vec::new(),
            work_mem: ByteSize(64 << 20),
            spill_dir: None,
            settings: Settings::default(),
            two_phase: false,
            two_phase_at: None,
            advances_from: Lsn::ZERO,
            undelivered_advances: Vec::new(),
            keeps_advances: false,
            full_rows: false,
            images_from: None,
            ignored_rmgrs: Vec::new(),
            refuses_other_access_methods: true,
            kept_values: KeptValues::Wanted,
            jobs: 1,
        }
    }
}

impl Options {
    /// How values are printed for a consumer that has these `needs`.
    pub fn settings_for(&self, needs: &Needs) -> Settings {
        let settings = self.settings.clone();
        if needs.exact_text { settings.for_reading_back() } else { settings }
    }

    /// The folder for temporary files.
    pub fn spill_folder(&self) -> PathBuf {
        self.spill_dir.clone().unwrap_or_else(unwal_core::spill::default_folder)
    }
}

/// What a [`Decoder`] has done so far.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// Every commit from here on was delivered. `None` if no start position was given and a
    /// transaction whose first records are lacking is still open.
    pub start_lsn: Option<Lsn>,
    /// The commits after the catalog's position that were left out for the sake of such transactions.
    pub skipped_commits: u64,
    /// The reorder buffer's counters.
    pub counters: Counters,
    /// The row changes that were put into batches.
    pub rows: u64,
    /// When the last commit that was read happened, on this server and in any database.
    pub last_commit_time: Option<Timestamp>,
    /// Whether prepared transactions are delivered before they commit.
    pub is_two_phase: bool,
    /// Whether blocks of a transaction that is still open have been delivered.
    pub is_streaming: bool,
    /// Whether rows are read from page images; `None` until the WAL has shown its `wal_level`.
    pub needs_images: Option<bool>,
    /// The redo position of the last checkpoint that was read.
    pub last_checkpoint: Option<Lsn>,
}

/// The transactions whose end has not been read.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct OpenTransactions {
    /// Their ids.
    pub xids: Vec<Xid>,
    /// A position that none of their records lies before; `None` if there are none.
    pub since: Option<Lsn>,
}

/// A state machine from WAL records to [`ChangeBatch`](crate::ChangeBatch)es of one database's committed changes.
///
/// # The problem
///
/// The WAL is written for crash recovery, and three things keep it from being a list of row changes. A record
/// names a file and carries a tuple's bytes, but not the table's name or columns; those are in the system
/// catalogs, which the same WAL changes. The records of concurrent transactions are interleaved, and only a
/// transaction's last record says whether it counts. And one change may be spread over several records, as a long
/// value is over its TOAST chunks.
///
/// The server solves this with its own catalogs, read under historic snapshots. A decoder has no server, so it
/// keeps a copy of the catalogs and applies the WAL to that.
///
/// # The design
///
/// The *classify* stage reads each record once, in WAL order, and does what the server's `decode.c` does. It
/// tracks the open transactions. It applies writes to the system catalogs to its [`CatalogTracker`], which keeps
/// every version that an open transaction may need. It passes writes to tables on, with their tuples unparsed.
/// At a transaction's end it decides whether that transaction belongs in the stream.
///
/// The *reorder* stage copies each tuple into the reorder buffer, which spills to disk past the memory budget. At
/// a commit it reads the transaction's changes back in LSN order, and only now do they meet the catalog. A file
/// becomes the [`Relation`](crate::Relation) that it was at the change's own position, and TOAST chunks join their
/// row. The results go into a batch, which is handed to the [`BatchConsumer`] when it is full.
///
/// Take one `UPDATE`:
///
/// 1. `Classifier::take_plain_records` finds the new tuple, and the old key if the record has one. A record with a
///    page image or another rarity goes through `Classifier::take_record` to `Classifier::row` instead.
/// 2. `Reorderer::try_change` buffers the tuples under their transaction.
/// 3. The commit record reaches `Classifier::commit`, which calls for `Reorderer::deliver`.
/// 4. `Replayer::replay` looks up the table and adds the row to the batch.
/// 5. The batch goes to the consumer when it is full, or at the reader's next pause. The tuple is first taken apart
///    when an encoder prints it.
///
/// # Rows from pages
///
/// At `wal_level = replica` a record has no old row, and often only a part of the new one. Even at `logical` it has no
/// more of the old row than the replica identity. But after each checkpoint the server logs a page whole before it
/// changes it. So the classify stage also applies such WAL to a cache of the tables' pages, and reads the tuples from
/// there (`classify/redo`). The reorder stage then cuts the old row down to what the server would have logged, or for
/// full rows adds the out-of-line values that it points to (`reorder/old_rows.rs`). The batches are of the same kind.
///
/// # The guarantees
///
/// - Transactions come in commit order, and each is whole. One whose first records were not read is never
///   delivered in part: it is an error, or the stream starts after it.
/// - A row is read with the table as its own transaction saw it at that moment, whatever DDL came later.
/// - Whatever cannot be decoded is an error that says where. Everything before that place is still delivered.
/// - A batch refers to nothing in the decoder, so it can be encoded later and on any thread.
/// - The decoder does no I/O but spilling and searching for older pages and values, and its memory is the budget plus the catalog plus a constant.
#[derive(Debug)]
pub struct Decoder {
    classifier: Classifier,
    reorderer: Reorderer,
}

impl Decoder {
    /// A decoder that must be fed every record from `read_from` on, which is the catalog's `restart_lsn` or earlier.
    pub fn new(catalog: Catalog, read_from: StartPoint, options: &Options, needs: &Needs) -> Result<Decoder> {
        let toast = ToastValues::new(None, Vec::new(), options.spill_folder());
        Decoder::with_toast(catalog, read_from, options, needs, toast)
    }

    /// A decoder that also has `toast` for the out-of-line values that are older than its first record.
    pub fn with_toast(
        catalog: Catalog,
        read_from: StartPoint,
        options: &Options,
        needs: &Needs,
        toast: ToastValues,
    ) -> Result<Decoder> {
        let needs = &Needs { full_rows: needs.full_rows || options.full_rows, ..needs.clone() };
        let settings = options.settings_for(needs);
        let context = OwnedContext::new(&catalog.database().context(&settings)?);
        let mut buffer = ReorderBuffer::new(options.work_mem, options.spill_folder());
        if options.jobs > 1 {
            buffer.spill_on_thread();
        }
        if options.spill_dir.is_some() {
            buffer.check_spill_dir()?;
        }
        Ok(Decoder {
            classifier: Classifier::new(catalog, read_from, options, needs, context, toast)?,
            reorderer: Reorderer::new(buffer, needs),
        })
    }

    /// What the values in its batches are printed with.
    pub fn context(&self) -> &OwnedContext {
        &self.classifier.state().context
    }

    /// Takes in the next records, and gives `consumer` the batches that they fill.
    ///
    /// Every record that can be delivered by itself or ends a transaction is first shown to `observer`. After an
    /// error, `consumer` has had everything before the failure, and the decoder is of no further use.
    pub fn feed(
        &mut self,
        span: Span<'_>,
        consumer: &mut dyn BatchConsumer,
        observer: &mut dyn FnMut(&Record<'_>),
    ) -> Result {
        let outcome = self.classifier.feed(span, &mut self.reorderer.feeding(consumer), observer);
        if outcome.is_err() {
            // If one of the earlier changes fails too, that is the first failure in the stream.
            self.flush(consumer)?;
        }
        outcome
    }

    /// Tells `consumer` that every commit before `lsn` has been delivered, and hands it the batch so far.
    pub fn flush_with_progress(&mut self, lsn: Lsn, consumer: &mut dyn BatchConsumer) -> Result {
        self.classifier.report_progress(lsn, &mut self.reorderer.feeding(consumer))?;
        self.flush(consumer)
    }

    /// Hands `consumer` the batch so far, though it is not full.
    pub fn flush(&mut self, consumer: &mut dyn BatchConsumer) -> Result {
        self.reorderer.flush(consumer)
    }

    /// What has been done so far.
    pub fn summary(&self) -> Summary {
        let start = &self.classifier.state().start;
        Summary {
            start_lsn: start.lsn(),
            skipped_commits: start.skipped_commits,
            counters: self.reorderer.counters(),
            rows: self.reorderer.rows(),
            last_commit_time: self.classifier.last_commit_time(),
            is_two_phase: self.classifier.is_two_phase(),
            is_streaming: self.reorderer.is_streaming(),
            needs_images: self.classifier.needs_images(),
            last_checkpoint: self.classifier.last_checkpoint(),
        }
    }

    /// The catalog, as of the last record.
    pub fn catalog(&self) -> &CatalogTracker {
        &self.classifier.state().catalog
    }

    /// What a later decoder would have to read again. A prepared transaction is open until its second phase.
    pub fn open_transactions(&self) -> OpenTransactions {
        self.classifier.open_transactions()
    }

    /// The last advance of each sequence that has not been delivered, once the WAL is read up to `now`.
    pub fn undelivered_advances(&mut self, now: Lsn) -> Vec<LoggedAdvance> {
        self.classifier.undelivered_advances(now)
    }
}
