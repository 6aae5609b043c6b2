//! Classifies the records that write rows: a table's go to the next stage, and a catalog's to the catalog.
//!
//! Rows of other databases, and of origins that are not wanted, end here before they take any memory.

use unwal_catalog::FileKey;
use unwal_core::{Lsn, OriginId, Xid};
use unwal_wal::records::{FileAndAction, MultiInsert, NewCid, PlainRow, Truncate, upkeep_file};
use unwal_wal::{MalformedRecord, Record, RowAction, RowRecord, Span, XactIndex, malformed_record};

use super::{AttributedRecord, Classified, Classifier, NextStage, SimilarRows, WalChange};
use crate::error::Result;
use crate::group::{
    CASCADE, Entry, Header, KEEPS_TOAST, Kind, MAY_BE_CATALOG, PARTITION_MOVE, RESTART_IDENTITY, TOAST_CHUNK,
};

impl Classifier {
    /// The quick loop for most of the WAL. It takes the records at the start of `span` as far as they are plain rows
    /// or of no concern, with the same result as [`Classifier::take_record`].
    #[inline(never)]
    pub(super) fn take_plain_records(&mut self, span: &mut Span<'_>, next: &mut impl NextStage) -> Result {
        let mut xid = Xid::INVALID;
        let mut xact = None;
        while let Some(record) = span.peek() {
            if record.xid() != xid {
                xid = record.xid();
                xact = self.state.xacts.observe(&record)?;
            }
            match (PlainRow::parse(&record), xact) {
                (Some(row), Some(xact)) => {
                    if self.last_row == (xid, row.target)
                        && next.similar_rows(&mut PlainRows { span, xid, target: row.target })
                    {
                        continue;
                    }
                    if !self.try_plain_row(xact, xid, record.lsn(), &row, next) {
                        // With a copy, the row can stay in registers.
                        self.plain_row(xact, xid, record.lsn(), &{ row }, next)?;
                    }
                }
                (None, _) if record.rmgr().is_index() || self.only_locks_or_prunes_table(&record) => {}
                _ => break,
            }
            span.pass(&record);
        }
        Ok(())
    }

    #[inline(always)]
    fn only_locks_or_prunes_table(&self, record: &Record<'_>) -> bool {
        upkeep_file(record).is_some_and(|file| self.state.catalog.is_indifferent_to(file))
    }

    /// Deals with a plain row if it is of no concern or quick to buffer, and says whether it did.
    #[inline(always)]
    fn try_plain_row(
        &mut self,
        xact: XactIndex,
        xid: Xid,
        lsn: Lsn,
        row: &PlainRow<'_>,
        next: &mut impl NextStage,
    ) -> bool {
        let Some(change) = self.plain_change(xact, xid, lsn, row) else { return true };
        self.is_kept(&change) && next.try_change(change)
    }

    #[inline(never)]
    fn plain_row(
        &mut self,
        xact: XactIndex,
        xid: Xid,
        lsn: Lsn,
        row: &PlainRow<'_>,
        next: &mut impl NextStage,
    ) -> Result {
        self.plain_change(xact, xid, lsn, row).map_or(Ok(()), |change| self.pass_on(change, next))
    }

    /// Notes the row's writer, and returns its change unless that is another database's or its origin is not wanted.
    #[inline(always)]
    fn plain_change<'wal>(
        &mut self,
        xact: XactIndex,
        xid: Xid,
        lsn: Lsn,
        row: &PlainRow<'wal>,
    ) -> Option<WalChange<'wal>> {
        let file = self.state.catalog.file_key(row.target.file())?;
        self.state.xacts[xact].state.has_written = true;
        if !self.wants_local {
            return None;
        }
        self.last_row = (xid, row.target);
        let entry = Entry { lsn, new: row.new, old: row.old };
        let header = header_for(row.target.action(), file);
        Some(WalChange { xact, xid, origin: OriginId::LOCAL, header, entry, is_wanted: true })
    }

    pub(super) fn row(
        &mut self,
        source: &AttributedRecord<'_>,
        row: &RowRecord<'_>,
        next: &mut impl NextStage,
    ) -> Result {
        let Some(file) = self.state.catalog.file_key(row.file) else {
            return self.row_without_tuple(source, None, false, next);
        };
        let header = header_for(row.action, file);
        let is_logged = match header.kind {
            Kind::Delete => row.old.is_some(),
            Kind::SpeculativeConfirm | Kind::SpeculativeAbort => true,
            _ => row.new.is_some(),
        };
        if is_logged {
            return self.change(
                source,
                header,
                row.new.unwrap_or_default(),
                row.old.unwrap_or_default(),
                next,
            );
        }
        // A table without a replica identity logs no old row, and then nothing in the record tells it from a catalog.
        if header.kind == Kind::Delete && !self.state.catalog.follows(file) {
            let flags = if self.catalog_files.contains(&file) { MAY_BE_CATALOG } else { 0 };
            return self.change(source, Header { flags: header.flags | flags, ..header }, &[], &[], next);
        }
        self.row_without_tuple(source, Some(file), matches!(header.kind, Kind::Update | Kind::Delete), next)
    }

    pub(super) fn multi_insert(
        &mut self,
        source: &AttributedRecord<'_>,
        rows: &MultiInsert<'_>,
        next: &mut impl NextStage,
    ) -> Result {
        let file = self.state.catalog.file_key(rows.block.file);
        let (Some(file), true) = (file, rows.is_logical) else {
            return self.row_without_tuple(source, file, false, next);
        };
        let lsn = source.record.lsn();
        let is_wanted = self.wants_origin(source.origin, next);
        let mut rest = InsertedRows { lsn, tuples: rows.tuples().peekable(), keeps_last: rows.ends_batch };
        while let Some(tuple) = rest.tuples.next() {
            // The TOAST chunks of a whole batch come before its first row, so only its last row releases them.
            let flags = if rows.ends_batch && rest.tuples.len() == 0 { 0 } else { KEEPS_TOAST };
            let tuple = tuple.ok_or_else(|| malformed_record(lsn, "multi-insert"))?;
            self.change(source, Header { kind: Kind::Insert, flags, file }, tuple, &[], next)?;
            if is_wanted {
                next.similar_rows(&mut rest);
            }
        }
        Ok(())
    }

    /// Takes a write that has no tuple for decoding, which is how a system catalog's are logged. `file` is `None` if
    /// it is another database's.
    fn row_without_tuple(
        &mut self,
        source: &AttributedRecord<'_>,
        file: Option<FileKey>,
        is_update_or_delete: bool,
        next: &mut impl NextStage,
    ) -> Result {
        match file.zip(source.xact) {
            Some((file, xact)) if self.catalog_files.contains(&file) => {
                self.state.xacts[xact].state.has_written = true;
                if is_update_or_delete {
                    self.bookkeeping(source, 0, next)?;
                }
            }
            // If the file turns out to be a table's, its row is lost, and the commit has to fail.
            Some((file, _)) => self.change(
                source,
                Header { kind: Kind::NoTuple, flags: MAY_BE_CATALOG, file },
                &[],
                &[],
                next,
            )?,
            None => {}
        }
        self.apply_to_catalog(source, next)
    }

    pub(super) fn truncate(
        &mut self,
        source: &AttributedRecord<'_>,
        truncate: &Truncate<'_>,
        next: &mut impl NextStage,
    ) -> Result {
        if truncate.database != self.state.catalog.database().oid {
            return Ok(());
        }
        let flags =
            (u8::from(truncate.cascade) * CASCADE) | (u8::from(truncate.restart_identity) * RESTART_IDENTITY);
        let oids: Vec<u8> = truncate.relations().flat_map(|oid| oid.0.to_le_bytes()).collect();
        self.change(
            source,
            Header { kind: Kind::Truncate, flags, file: FileKey::default() },
            &[],
            &oids,
            next,
        )
    }

    /// Takes the record that the server writes before each change to a catalog.
    pub(super) fn command_ids(
        &mut self,
        source: &AttributedRecord<'_>,
        commands: &NewCid,
        next: &mut impl NextStage,
    ) -> Result {
        self.state.catalog.note_commands(commands, source.record.lsn());
        if self.needs.undo {
            self.catalogs_written.entry(commands.top_xid).or_default().insert(commands.file);
        }
        let Some(file) = self.state.catalog.file_key(commands.file) else { return Ok(()) };
        self.catalog_files.insert(file);
        self.bookkeeping(source, 0, next)
    }

    /// Tells a streaming stage of something that the server would queue, though nothing is buffered here.
    pub(super) fn bookkeeping(
        &mut self,
        source: &AttributedRecord<'_>,
        invalidations: usize,
        next: &mut impl NextStage,
    ) -> Result {
        match *source {
            AttributedRecord { record, xact: Some(xact), origin } if self.needs.streaming => next.take(
                Classified::Bookkeeping { xact, lsn: record.lsn(), origin, invalidations },
                &self.state,
            ),
            _ => Ok(()),
        }
    }

    /// Notes that the record's transaction has written something, and returns that transaction.
    pub(super) fn note_writer(
        &mut self,
        source: &AttributedRecord<'_>,
    ) -> Result<XactIndex, MalformedRecord> {
        let xact = source.xact.ok_or_else(|| malformed_record(source.record.lsn(), "transaction id"))?;
        self.state.xacts[xact].state.has_written = true;
        Ok(xact)
    }

    #[inline(never)]
    pub(super) fn change(
        &mut self,
        source: &AttributedRecord<'_>,
        header: Header,
        new: &[u8],
        old: &[u8],
        next: &mut impl NextStage,
    ) -> Result {
        let AttributedRecord { record, origin, .. } = *source;
        let xact = self.note_writer(source)?;
        if !self.wants_origin(origin, next) {
            return Ok(());
        }
        let entry = Entry { lsn: record.lsn(), new, old };
        self.pass_on(WalChange { xact, xid: record.xid(), origin, header, entry, is_wanted: true }, next)
    }

    #[inline(always)]
    fn is_kept(&self, change: &WalChange<'_>) -> bool {
        !self.needs.filters_rows || self.selection.is_kept(change.xid, change.header)
    }

    #[inline(always)]
    pub(super) fn pass_on(&mut self, mut change: WalChange<'_>, next: &mut impl NextStage) -> Result {
        if !self.is_kept(&change) {
            self.selection.ask(&mut change, &self.state, next);
        }
        next.change(change, &self.state)
    }
}

#[inline(always)]
pub(super) fn header_for(action: RowAction, file: FileKey) -> Header {
    let (kind, flags) = match action {
        RowAction::Insert => (Kind::Insert, 0),
        RowAction::InsertChunk => (Kind::Insert, TOAST_CHUNK),
        RowAction::Update => (Kind::Update, 0),
        RowAction::Delete => (Kind::Delete, 0),
        RowAction::DeleteMoved => (Kind::Delete, PARTITION_MOVE),
        RowAction::SpeculativeInsert => (Kind::SpeculativeInsert, 0),
        RowAction::SpeculativeConfirm => (Kind::SpeculativeConfirm, 0),
        RowAction::SpeculativeAbort => (Kind::SpeculativeAbort, 0),
    };
    Header { kind, flags, file }
}

/// The plain rows of one transaction, file and action at the start of a span. Index records may lie between them.
struct PlainRows<'a, 'wal> {
    span: &'a mut Span<'wal>,
    xid: Xid,
    target: FileAndAction,
}

impl SimilarRows for PlainRows<'_, '_> {
    #[inline(always)]
    fn offer(&mut self, mut accept: impl FnMut(Entry<'_>) -> bool) {
        // A local copy stays in registers.
        let mut rest = *self.span;
        while let Some(record) = rest.peek()
            && record.xid() == self.xid
        {
            match PlainRow::parse(&record) {
                Some(row)
                    if row.target == self.target
                        && accept(Entry { lsn: record.lsn(), new: row.new, old: row.old }) => {}
                None if record.rmgr().is_index() => {}
                _ => break,
            }
            rest.pass(&record);
        }
        *self.span = rest;
    }
}

/// The remaining rows of a multi-insert.
struct InsertedRows<I: Iterator> {
    lsn: Lsn,
    tuples: std::iter::Peekable<I>,
    /// Whether the last row is kept back, because it needs other flags.
    keeps_last: bool,
}

impl<'wal, I: ExactSizeIterator<Item = Option<&'wal [u8]>>> SimilarRows for InsertedRows<I> {
    #[inline(always)]
    fn offer(&mut self, mut accept: impl FnMut(Entry<'_>) -> bool) {
        let lsn = self.lsn;
        while self.tuples.len() > usize::from(self.keeps_last)
            && self
                .tuples
                .next_if(|tuple| tuple.is_some_and(|new| accept(Entry { lsn, new, old: &[] })))
                .is_some()
        {}
    }
}
