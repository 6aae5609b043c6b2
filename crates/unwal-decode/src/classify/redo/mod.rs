//! Applies records to the pages of users' tables, and reads from there what the records themselves lack.
//!
//! This loop takes the place of the quick one at `wal_level = replica`, and at any level for full rows. It passes on
//! the same kinds of change. A row that still needs its table's columns, or whose tuple could not be found, is marked
//! [`UNFINISHED`]. So nothing fails here for a row that turns out to be rolled back or unwanted.
//!
//! | Module | Its job |
//! |---|---|
//! | `files` | Which files are followed, and what is needed of their rows |
//! | `earlier_wal` | Reads the WAL since the last checkpoint again when a tuple is missing |
//! | `kept_toast` | Keeps out-of-line values while their rows live |
//! | `plain_inserts` | Takes a series of ordinary inserts in one quick loop |
//! | `prefetch` | Asks the processor for the tuples that the next records change |

mod earlier_wal;
mod files;
mod kept_toast;
mod plain_inserts;
mod prefetch;

use unwal_catalog::FileKey;
use unwal_core::{Lsn, OriginId, Xid};
use unwal_heap::{Chunk, FileId, PageBuffer, PageCache, ToastWrite, old_block};
use unwal_types::tuple::Tuple;
use unwal_wal::records::{Delete, HeapRecord, Insert, MultiInsert, Update, XlogRecord};
use unwal_wal::{Block, Body, Record, Rmgr, RowAction, Span, malformed_record, with_body};

use self::earlier_wal::Coverage;
use self::files::{Content, FileRole, FileRoles, OldRow};
pub(super) use self::kept_toast::KeptToast;
use self::plain_inserts::InsertSeries;
use super::rows::header_for;
use super::{AttributedRecord, Classifier, Level, NextStage, SimilarRows, WalChange};
use crate::decoder::Options;
use crate::error::Result;
use crate::group::{Entry, Header, KEEPS_TOAST, Kind, MAY_BE_CATALOG, TOAST_CHUNK, UNFINISHED};

/// The cache holds 56 MB of pages.
const CACHED_PAGES: usize = 7 << 10;

/// The pages of users' tables, and what goes with them.
#[derive(Debug)]
pub(super) struct TablePages {
    cache: PageCache,
    roles: FileRoles,
    coverage: Coverage,
    /// The image in a record whose file is not followed.
    image: PageBuffer,
    old_tuple: Vec<u8>,
    /// The last change, if the next can join its group.
    last_change: Option<(Xid, Header)>,
    /// Set by an ordinary insert that is its group's second row or a later one, since more are then likely to follow.
    series: Option<InsertSeries>,
    /// The end of the last span whose tuples have been prefetched.
    prefetched_to: Lsn,
}

impl TablePages {
    pub(super) fn new(options: &Options, first_record: Lsn) -> TablePages {
        TablePages {
            cache: PageCache::new(CACHED_PAGES, options.spill_folder()),
            roles: FileRoles::default(),
            coverage: Coverage::new(first_record, options.images_from),
            image: PageBuffer::default(),
            old_tuple: Vec::new(),
            last_change: None,
            series: None,
            prefetched_to: Lsn::ZERO,
        }
    }

    pub(super) fn forget_file(&mut self, file: FileKey) {
        self.roles.forget(file);
    }

    /// Applies a record to its pages, if they are followed.
    #[inline(always)]
    fn redo(&mut self, table: &TableRecord<'_>, body: &Body<'_>, heap: &HeapRecord<'_>) -> Result {
        let Some(file) = table.role.pages else { return Ok(()) };
        Ok(self.cache.redo(file, table.source.record, body, heap)?)
    }

    /// Applies a record that is being read for the second time.
    #[inline(never)]
    fn redo_again(&mut self, file: FileId, record: &Record<'_>) -> Result {
        let body = record.body()?;
        Ok(self.cache.redo(file, record, &body, &HeapRecord::parse(record.rmgr(), &body)?)?)
    }

    /// The page of `block` after its record, as far as that is known.
    #[inline(always)]
    fn page(&mut self, role: &FileRole, block: &Block<'_>, lsn: Lsn) -> Result<Option<&PageBuffer>> {
        if let Some(file) = role.pages {
            return Ok(Some(self.cache.page(file, block.number)?));
        }
        let Some(image) = block.applied_image() else { return Ok(None) };
        self.image.restore(image).ok_or(malformed_record(lsn, "page image"))?;
        Ok(Some(&self.image))
    }

    /// The tuple that an update has added, which is empty if it is not known.
    #[inline(always)]
    fn new_version<'a>(&'a mut self, role: &FileRole, update: &Update<'a>, lsn: Lsn) -> Result<&'a [u8]> {
        if !update.block.data.is_empty() && update.has_whole_tuple() {
            return Ok(update.block.data);
        }
        let page = self.page(role, &update.block, lsn)?;
        Ok(page.and_then(|page| page.tuple(update.new_offset)).unwrap_or_default())
    }
}

/// A record of a user's table, or of a file that may be one.
#[derive(Clone, Copy)]
struct TableRecord<'a> {
    source: AttributedRecord<'a>,
    file: FileKey,
    role: FileRole,
}

impl Classifier {
    pub(crate) fn last_checkpoint(&self) -> Option<Lsn> {
        self.pages.as_ref()?.coverage.last_checkpoint
    }

    #[cold]
    pub(super) fn set_level(&mut self, level: Level) {
        self.state.level = level;
        if !self.state.redoes_tables()
            && let Some(pages) = &mut self.pages
        {
            pages.cache.clear();
            pages.roles = FileRoles::default();
        }
    }

    pub(super) fn note_control_record(&mut self, control: &XlogRecord) {
        if let Some(pages) = &mut self.pages
            && pages.coverage.note(control)
        {
            pages.cache.note_checkpoint();
            pages.coverage.note_pages_forgotten();
        }
    }

    /// Takes the records at the start of `span` as far as they belong to users' tables and indexes.
    pub(super) fn redo_tables(&mut self, span: &mut Span<'_>, next: &mut impl NextStage) -> Result {
        let Some(mut pages) = self.pages.take() else { return Ok(()) };
        pages.last_change = None;
        if pages.prefetched_to < span.end() {
            pages.prefetch(*span, &self.state.catalog);
        }
        let outcome = self.redo_records(&mut pages, span, next);
        self.pages = Some(pages);
        if !self.state.redoes_tables() {
            self.set_level(Level::Logical);
        }
        outcome
    }

    #[inline(never)]
    fn redo_records(
        &mut self,
        pages: &mut TablePages,
        span: &mut Span<'_>,
        next: &mut impl NextStage,
    ) -> Result {
        while let Some(record) = span.peek() {
            let is_taken = match record.rmgr() {
                Rmgr::HEAP | Rmgr::HEAP2 | Rmgr::XLOG => with_body(
                    &record,
                    #[inline(always)]
                    |body| self.redo_record(pages, &record, body, next),
                )?,
                rmgr if rmgr.is_index() => self.state.xacts.observe(&record).map(|_| true)?,
                _ => false,
            };
            if !is_taken {
                break;
            }
            span.pass(&record);
            if let Some(series) = pages.series.take() {
                series.take_from(span, &mut pages.cache, next)?;
            }
        }
        Ok(())
    }

    /// Says whether it has taken the record.
    #[inline(always)]
    fn redo_record(
        &mut self,
        pages: &mut TablePages,
        record: &Record<'_>,
        body: &Body<'_>,
        next: &mut impl NextStage,
    ) -> Result<bool> {
        let Some(block) = body.blocks().next() else { return Ok(false) };
        let xact = self.state.xacts.observe(record)?;
        if self.state.level == Level::Unknown && is_logical(&HeapRecord::parse(record.rmgr(), body)?) {
            self.state.level = Level::Logical;
            if !self.state.redoes_tables() {
                return Ok(false);
            }
        }
        let Some(file) = self.state.catalog.file_key(block.file) else { return Ok(true) };
        let role = self.role(pages, file, record.lsn(), next);
        if role.content == Content::Catalog {
            return Ok(false);
        }
        let source = AttributedRecord { record, xact, origin: body.origin() };
        let table = TableRecord { source, file, role };
        // Each of the commonest kinds gets its own copy of redo, from which the others' code falls away.
        match HeapRecord::parse(record.rmgr(), body)? {
            heap @ HeapRecord::Insert(insert) => {
                pages.redo(&table, body, &heap)?;
                self.insert_from_page(pages, &table, &insert, next)?
            }
            heap @ HeapRecord::Update(update) => {
                pages.redo(&table, body, &heap)?;
                self.update_from_page(pages, &table, &update, old_block(&update, body).number, next)?
            }
            heap @ HeapRecord::Other => pages.redo(&table, body, &heap)?,
            // A call that is not inlined gets copies, so that the originals can stay in registers.
            _ => self.redo_rarer_record(pages, &{ table }, &{ *body }, next)?,
        }
        Ok(true)
    }

    #[inline(never)]
    fn redo_rarer_record(
        &mut self,
        pages: &mut TablePages,
        table: &TableRecord<'_>,
        body: &Body<'_>,
        next: &mut impl NextStage,
    ) -> Result {
        let heap = HeapRecord::parse(table.source.record.rmgr(), body)?;
        pages.redo(table, body, &heap)?;
        match heap {
            HeapRecord::MultiInsert(rows) => self.multi_insert_from_page(pages, table, &rows, next),
            HeapRecord::Delete(delete) => self.delete_from_page(pages, table, &delete, next),
            HeapRecord::Confirm(_) => {
                pages.last_change = None;
                self.change(
                    &table.source,
                    header_for(RowAction::SpeculativeConfirm, table.file),
                    &[],
                    &[],
                    next,
                )
            }
            _ => Ok(()),
        }
    }

    #[inline(always)]
    fn insert_from_page(
        &mut self,
        pages: &mut TablePages,
        table: &TableRecord<'_>,
        insert: &Insert<'_>,
        next: &mut impl NextStage,
    ) -> Result {
        let TableRecord { source, file, role } = table;
        let lsn = source.record.lsn();
        let mut last_change = pages.last_change;
        let new = if insert.block.data.is_empty() {
            let page = pages.page(role, &insert.block, lsn)?;
            page.and_then(|page| page.tuple(insert.offset)).ok_or(malformed_record(lsn, "page image"))?
        } else {
            insert.block.data
        };
        let action = if insert.is_speculative { RowAction::SpeculativeInsert } else { RowAction::Insert };
        let mut header = header_for(action, *file);
        match role.content {
            Content::Toast => {
                header.flags |= TOAST_CHUNK;
                if role.keeps_values {
                    self.kept_toast.keep(ToastWrite::Insert, source.record, *file, new)?;
                }
            }
            // The TOAST table of a mapped catalog is in no row of `pg_class`.
            Content::Unknown if Chunk::parse(new).is_some() => header.flags |= TOAST_CHUNK | MAY_BE_CATALOG,
            _ => {}
        }
        if role.is_rewrite && !insert.is_logical {
            // `VACUUM FULL` writes chunks that no row follows, so a copied row takes its values from the store.
            if role.content == Content::Toast || !(self.needs.rewrites || self.needs.schema_changes) {
                return Ok(self.note_writer(source).map(drop)?);
            }
            if self.needs.rewrites && Tuple::has_external(new) {
                header.flags |= UNFINISHED;
            }
        }
        let xid = source.record.xid();
        let is_ordinary = role.content == Content::Rows && !role.is_rewrite && !insert.is_speculative;
        let continues_group = last_change == Some((xid, header)) && source.origin == OriginId::LOCAL;
        self.pass_row(&mut last_change, source, header, [new, &[]], next)?;
        pages.last_change = last_change;
        if is_ordinary && continues_group && self.wants_origin(OriginId::LOCAL, next) {
            pages.series = Some(InsertSeries { xid, file: insert.block.file, pages: role.pages });
        }
        Ok(())
    }

    fn multi_insert_from_page(
        &mut self,
        pages: &mut TablePages,
        table: &TableRecord<'_>,
        rows: &MultiInsert<'_>,
        next: &mut impl NextStage,
    ) -> Result {
        let TableRecord { source, file, role } = table;
        let lsn = source.record.lsn();
        let mut last_change = pages.last_change;
        let page = if rows.block.data.is_empty() { pages.page(role, &rows.block, lsn)? } else { None };
        let mut remaining = rows.offsets().len();
        for (offset, logged) in rows.offsets().zip(rows.tuples()) {
            let new = logged.or_else(|| page?.tuple(offset)).ok_or(malformed_record(lsn, "multi-insert"))?;
            remaining -= 1;
            // The TOAST chunks of a whole batch come before its first row, so only its last row releases them.
            let flags = if rows.ends_batch && remaining == 0 { 0 } else { KEEPS_TOAST };
            self.pass_row(
                &mut last_change,
                source,
                Header { kind: Kind::Insert, flags, file: *file },
                [new, &[]],
                next,
            )?;
        }
        pages.last_change = last_change;
        Ok(())
    }

    #[inline(always)]
    fn update_from_page(
        &mut self,
        pages: &mut TablePages,
        table: &TableRecord<'_>,
        update: &Update<'_>,
        old_page: u32,
        next: &mut impl NextStage,
    ) -> Result {
        let TableRecord { source, file, role } = table;
        let lsn = source.record.lsn();
        let logged_old = update.whole_old_tuple();
        let new = pages.new_version(role, update, lsn)?;
        let needs_old = match role.old_row {
            OldRow::Nothing => false,
            // The server logs a key that is out of line even if it is unchanged.
            OldRow::Key => update.may_change_key || Tuple::has_external(new),
            OldRow::Whole | OldRow::Undecided => true,
        };
        let must_look = (needs_old && logged_old.is_none()) || new.is_empty();
        pages.old_tuple.clear();
        if must_look {
            self.find_old_tuple(pages, table, old_page, update.old_offset, next)?;
        }
        let old_tuple = std::mem::take(&mut pages.old_tuple);
        let mut last_change = pages.last_change;
        let new = pages.new_version(role, update, lsn)?;
        let old = if role.old_row == OldRow::Nothing { &[] } else { logged_old.unwrap_or(&old_tuple) };
        let is_finished = match role.old_row {
            _ if new.is_empty() => false,
            OldRow::Nothing => true,
            OldRow::Key => !must_look,
            OldRow::Whole => {
                let lacks_new_values = self.state.full_rows && Tuple::has_external(new);
                !(old.is_empty() || Tuple::has_external(old) || lacks_new_values)
            }
            OldRow::Undecided => false,
        };
        let header =
            Header { kind: Kind::Update, flags: if is_finished { 0 } else { UNFINISHED }, file: *file };
        self.pass_row(&mut last_change, source, header, [new, old], next)?;
        pages.last_change = last_change;
        pages.old_tuple = old_tuple;
        Ok(())
    }

    fn delete_from_page(
        &mut self,
        pages: &mut TablePages,
        table: &TableRecord<'_>,
        delete: &Delete<'_>,
        next: &mut impl NextStage,
    ) -> Result {
        let TableRecord { source, file, role } = table;
        let logged_old = delete.old_tuple.filter(|_| delete.is_old_tuple_whole);
        pages.old_tuple.clear();
        if role.keeps_values || (logged_old.is_none() && role.old_row != OldRow::Nothing && !delete.is_super)
        {
            self.find_old_tuple(pages, table, delete.block.number, delete.offset, next)?;
        }
        let old = logged_old.unwrap_or(&pages.old_tuple);
        if role.keeps_values && !old.is_empty() {
            self.kept_toast.keep(ToastWrite::Delete, source.record, *file, old)?;
        }
        if delete.is_super {
            pages.last_change = None;
            return self.change(source, header_for(RowAction::SpeculativeAbort, *file), &[], &[], next);
        }
        if role.content == Content::Toast {
            return Ok(self.note_writer(source).map(drop)?);
        }
        let mut header = header_for(
            if delete.is_partition_move { RowAction::DeleteMoved } else { RowAction::Delete },
            *file,
        );
        if role.content == Content::Unknown && Chunk::parse(old).is_some() {
            header.flags |= MAY_BE_CATALOG;
        }
        header.flags |= match role.old_row {
            OldRow::Nothing => 0,
            OldRow::Whole if !old.is_empty() && !Tuple::has_external(old) => 0,
            _ => UNFINISHED,
        };
        self.pass_row(&mut pages.last_change, source, header, [&[], old], next)?;
        // A delete without an old row has to be a group of its own.
        if old.is_empty() {
            pages.last_change = None;
        }
        Ok(())
    }

    /// Copies a tuple that the record has deleted or updated to `pages.old_tuple`, which is empty if it cannot be had.
    #[inline(always)]
    fn find_old_tuple(
        &mut self,
        pages: &mut TablePages,
        table: &TableRecord<'_>,
        block: u32,
        offset: u16,
        next: &mut impl NextStage,
    ) -> Result {
        pages.old_tuple.clear();
        let Some(file) = table.role.pages else { return Ok(()) };
        loop {
            if let Some(tuple) = pages.cache.page(file, block)?.tuple(offset) {
                pages.old_tuple.extend_from_slice(tuple);
                return Ok(());
            }
            if !self.read_earlier_wal(pages, table.source.record, table.file, next)? {
                return Ok(());
            }
            pages.redo_again(file, table.source.record)?;
        }
    }

    /// Passes a row on, in the group of the last one if it can be.
    #[inline(always)]
    fn pass_row(
        &mut self,
        last_change: &mut Option<(Xid, Header)>,
        source: &AttributedRecord<'_>,
        header: Header,
        [new, old]: [&[u8]; 2],
        next: &mut impl NextStage,
    ) -> Result {
        let AttributedRecord { record, origin, .. } = *source;
        let xid = record.xid();
        let entry = Entry { lsn: record.lsn(), new, old };
        let is_wanted = self.wants_origin(origin, next);
        if is_wanted && *last_change == Some((xid, header)) && next.similar_rows(&mut OneRow(entry)) {
            return Ok(());
        }
        let xact = self.note_writer(source)?;
        if !is_wanted {
            return Ok(());
        }
        *last_change = header.kind.operation().map(|_| (xid, header));
        self.pass_on(WalChange { xact, xid, origin, header, entry, is_wanted }, next)
    }
}

/// Whether the record has something that only `wal_level = logical` logs.
#[inline(always)]
fn is_logical(heap: &HeapRecord<'_>) -> bool {
    match heap {
        HeapRecord::Insert(insert) => insert.is_logical,
        HeapRecord::MultiInsert(rows) => rows.is_logical,
        HeapRecord::Update(update) => update.is_logical,
        HeapRecord::Delete(delete) => delete.old_tuple.is_some(),
        _ => false,
    }
}

struct OneRow<'a>(Entry<'a>);

impl SimilarRows for OneRow<'_> {
    #[inline(always)]
    fn offer(&mut self, mut accept: impl FnMut(Entry<'_>) -> bool) {
        accept(self.0);
    }
}
