//! Joins a transaction's buffered changes with the catalog and puts them into batches, as `ReorderBufferProcessTXN` does.
//!
//! Here a file becomes a relation, TOAST chunks join their row, a speculative insert waits for its confirmation, and
//! schema changes find their place among the rows. Whatever needs the catalog is settled here, so that a batch does not.

use std::sync::Arc;

use unwal_catalog::{CatalogTracker, OwnWrites, Relation, SchemaChanges};
use unwal_core::{Lsn, Oid, Xid};
use unwal_reorder::{Replay, SharedChunk, StoredChange};
use unwal_types::Context;
use unwal_wal::{MalformedRecord, malformed_record};

use super::old_rows::{OldRows, UnfinishedRow};
use super::truncations::Truncations;
use crate::batch::{BatchWriter, ItemKind, NewRows, OwnedItem};
use crate::classify::WalState;
use crate::consumer::{BatchConsumer, Needs, Subject};
use crate::error::{DecodeError, Result};
use crate::event::SequenceAdvance;
use crate::footprint::footprint;
use crate::group::{
    CASCADE, Entries, Entry, Group, Header, IS_CALLED, KEEPS_TOAST, Kind, MAY_BE_CATALOG, RESTART_IDENTITY,
    UNFINISHED,
};
use crate::owned_row::naming_values;
use crate::relation_cache::{FileContent, RelationCache};
use crate::row::{Datum, DeformedRow, RETAINED};
use crate::toast::ToastChunks;

/// What replay keeps from one transaction to the next, so that it need not allocate.
#[derive(Debug)]
pub(super) struct Replayer {
    pub(super) batches: BatchWriter,
    needs: Needs,
    relations: RelationCache,
    /// The chunks that wait for their row.
    toast: Arc<ToastChunks>,
    /// The speculative insert that waits for its confirmation. Its entry is in `speculative_entry`.
    speculative: Option<(Header, Lsn)>,
    speculative_entry: Vec<u8>,
    deformed: [DeformedRow; 2],
    old_rows: OldRows,
    /// The entry of the last row that `old_rows` has completed.
    finished_entry: Vec<u8>,
    truncations: Truncations,
}

/// The transaction that is being replayed.
struct Current<'a> {
    top_xid: Xid,
    state: &'a WalState,
    catalog: &'a CatalogTracker,
    own_writes: &'a OwnWrites,
    context: &'a Context<'a>,
    consumer: &'a mut dyn BatchConsumer,
    /// Its schema changes that are needed and have not been delivered.
    ddl: Option<Box<SchemaChanges<'a>>>,
    /// The position of the first of those, or the highest position.
    next_ddl: Lsn,
}

/// A group as it comes out of the buffer.
#[derive(Clone, Copy)]
struct Buffered<'a> {
    xid: Xid,
    group: Group<'a>,
    chunk: Option<&'a Arc<SharedChunk>>,
}

impl<'a> Buffered<'a> {
    #[inline(always)]
    fn decode(stored: StoredChange<'a>) -> Result<Buffered<'a>, MalformedRecord> {
        let group = Group::decode(stored.lsn, stored.payload).ok_or_else(|| malformed(stored.lsn))?;
        Ok(Buffered { xid: stored.xid, group, chunk: stored.chunk })
    }
}

impl Replayer {
    pub(super) fn new(needs: &Needs) -> Replayer {
        Replayer {
            batches: BatchWriter::default(),
            needs: needs.clone(),
            relations: RelationCache::new(needs),
            toast: Arc::default(),
            speculative: None,
            speculative_entry: Vec::new(),
            deformed: Default::default(),
            old_rows: OldRows::default(),
            finished_entry: Vec::new(),
            truncations: Truncations::default(),
        }
    }

    /// Adds the changes of the transaction `top_xid` to the batches. It skips those whose xid `counts` does not accept.
    #[inline(always)]
    pub(super) fn replay(
        &mut self,
        changes: &mut Replay<'_>,
        mut counts: impl FnMut(Xid) -> bool,
        top_xid: Xid,
        own_writes: &OwnWrites,
        state: &WalState,
        consumer: &mut dyn BatchConsumer,
    ) -> Result {
        self.relations.begin_transaction();
        self.speculative = None;
        self.release_toast();
        self.truncations.begin_transaction();

        let catalog = &state.catalog;
        let context = state.context.get();
        let mut current =
            Current { top_xid, state, catalog, own_writes, context, consumer, ddl: None, next_ddl: Lsn::MAX };
        if self.needs.schema_changes && !own_writes.is_empty() {
            let ddl =
                current.ddl.insert(Box::new(SchemaChanges::new(catalog, own_writes, self.needs.exact_text)));
            current.next_ddl = ddl.next_lsn();
        }
        while let Some(stored) = changes.next_change(&mut counts)? {
            if !self.try_whole_group(Buffered::decode(stored)?, &current) {
                self.any_group(stored, &mut current)?;
            }
            self.batches.flush_if_full(current.consumer)?;
        }
        self.deliver_truncations(&current);
        if current.ddl.is_some() {
            self.schema_changes(Lsn::MAX, &mut current)?;
        }
        Ok(())
    }

    /// Adds a group of rows as a whole, if its table is cached and is the same for all of them. Says whether it did.
    #[inline(always)]
    fn try_whole_group(
        &mut self,
        Buffered { xid, group, chunk }: Buffered<'_>,
        current: &Current<'_>,
    ) -> bool {
        let Some(operation) = group.header.kind.operation() else { return false };
        let lsn = group.entries.base;
        self.relations.advance(lsn, || current.catalog.snapshot(lsn, current.own_writes));
        if let Some(file) = self.relations.cached(group.header.file, group.last_lsn)
            && let Some(is_wanted) = file.wants_whole_groups[operation as usize]
            && let FileContent::Table { relation, .. } = &file.content
            && group.last_lsn <= current.next_ddl
            && !(is_wanted && group.header.has(UNFINISHED))
            && self.truncations.is_empty()
            && (self.toast.is_empty() || group.header.has(KEEPS_TOAST))
        {
            if is_wanted {
                let toast = &self.toast;
                self.batches.push_rows(NewRows {
                    relation,
                    operation,
                    xid,
                    group,
                    chunk,
                    toast,
                    names: None,
                });
            }
            return true;
        }
        false
    }

    /// Adds a group of any kind. It looks the file up, and takes the rows one by one if they cannot go as a whole.
    #[inline(never)]
    fn any_group(&mut self, stored: StoredChange<'_>, current: &mut Current<'_>) -> Result {
        let mut rest = Buffered::decode(stored)?;
        let header = rest.group.header;
        if !matches!(header.kind, Kind::Insert | Kind::Update | Kind::Delete | Kind::NoTuple) {
            return self.other_change(rest, current);
        }
        let snapshot = current.catalog.snapshot(stored.lsn, current.own_writes);
        let file = self.relations.file(&snapshot, current.context, header.file)?;
        self.batches.count(std::mem::take(&mut file.uncounted_bytes));
        if let FileContent::Table { relation, names_objects: false } = &file.content
            && let Some(operation) = header.kind.operation()
            && relation.rewrite_of.is_none()
        {
            let ask =
                || !self.needs.filters_rows || current.consumer.wants(Subject::Rows(relation, operation));
            file.wants_whole_groups[operation as usize].get_or_insert_with(ask);
        }
        if self.try_whole_group(rest, current) {
            return Ok(());
        }
        while rest.group.count > 0 {
            let group = rest.group.take_first().ok_or_else(|| malformed(rest.group.last_lsn))?;
            self.schema_changes_before(group, current)?;
            self.row(Buffered { group, ..rest }, current)?;
            self.batches.flush_if_full(current.consumer)?;
        }
        Ok(())
    }

    /// Adds a group of one row, which may be of any kind of file.
    fn row(&mut self, buffered: Buffered<'_>, current: &mut Current<'_>) -> Result {
        let Buffered { xid, mut group, mut chunk } = buffered;
        let header = group.header;
        let Entry { lsn, new, mut old } = only_entry(group)?;
        let snapshot = current.catalog.snapshot(lsn, current.own_writes);
        let context = &unwal_types::with_names(*current.context, &snapshot);
        let file = self.relations.file(&snapshot, context, header.file)?;
        let (relation, names_objects) = match &file.content {
            // Only a rewrite that copies into a TOAST table may leave its rows out of the WAL.
            FileContent::Table { .. } if header.kind == Kind::NoTuple => {
                return Err(DecodeError::NotLogical { lsn, xid: current.top_xid });
            }
            FileContent::Table { relation, names_objects } => (relation, *names_objects),
            FileContent::Toast if header.kind == Kind::Insert => {
                return Arc::make_mut(&mut self.toast).add(new).map_err(|error| DecodeError::Change {
                    lsn,
                    xid: current.top_xid,
                    table: format!("TOAST file {}", header.file.number),
                    error: error.into(),
                });
            }
            FileContent::Toast | FileContent::SystemCatalog => return Ok(()),
            FileContent::Unknown if header.has(MAY_BE_CATALOG) => return Ok(()),
            FileContent::Unknown => {
                return Err(DecodeError::UnknownFile { lsn, xid: current.top_xid, file: header.file });
            }
        };

        // The rows that a rewrite copies show which value a new column got. An undo cannot use that, since a row that
        // was deleted earlier might have got another.
        if relation.rewrite_of.is_some()
            && !self.needs.undo
            && let Some(ddl) = &mut current.ddl
            && ddl.wants_copied_rows(relation)
        {
            let row = self.deformed[0].read(relation, new, Some(&self.toast), context).ok();
            ddl.note_copied_row(relation, |index| match row?.get(index)? {
                Datum::Value(value) => Some(Some(value.stored_bytes())),
                Datum::Null => Some(None),
                Datum::UnchangedToast => None,
            });
        }
        if let Some(operation) = header.kind.operation()
            && (relation.rewrite_of.is_none() || self.needs.rewrites)
            && (!self.needs.filters_rows || current.consumer.wants(Subject::Rows(relation, operation)))
            && (!header.has(UNFINISHED)
                || self
                    .batches
                    .transaction()
                    .is_none_or(|txn| current.consumer.wants(Subject::Transaction(txn))))
        {
            self.truncations.deliver(current.catalog, current.own_writes, &mut self.batches);
            if header.has(UNFINISHED) {
                let Current { top_xid, state, .. } = *current;
                let entry = Entry { lsn, new, old };
                let may_be_incomplete = self.needs.undo;
                let row = UnfinishedRow {
                    entry,
                    operation,
                    relation,
                    top_xid,
                    snapshot,
                    context,
                    state,
                    may_be_incomplete,
                };
                old = self.old_rows.finish(&row, &mut self.toast)?;
                self.finished_entry.clear();
                self.finished_entry.shrink_to(RETAINED);
                group = Group::of_one(header, Entry { old, ..entry }, &mut self.finished_entry);
                chunk = None;
            }
            let names = names_objects.then(|| {
                // A tuple that cannot be read here fails again when it is encoded.
                let tuples = self.deformed.iter_mut().zip([new, old]);
                let rows = tuples.filter_map(|(deformed, tuple)| {
                    deformed.read(relation, tuple, Some(&self.toast), context).ok()
                });
                current.state.context.with_names_of(context, rows.flat_map(|row| naming_values(&row)))
            });
            self.batches.count(std::mem::take(&mut file.uncounted_bytes));
            self.batches.push_rows(NewRows {
                relation,
                operation,
                xid,
                group,
                chunk,
                toast: &self.toast,
                names,
            });
        }
        if !header.has(KEEPS_TOAST) && self.speculative.is_none() {
            self.release_toast();
        }
        Ok(())
    }

    #[inline(never)]
    fn other_change(&mut self, buffered: Buffered<'_>, current: &mut Current<'_>) -> Result {
        let Buffered { xid, group, chunk } = buffered;
        let header = group.header;
        let Entry { lsn, new: first, old: second } = only_entry(group)?;
        self.schema_changes_before(group, current)?;
        let snapshot = current.catalog.snapshot(lsn, current.own_writes);
        if matches!(header.kind, Kind::Truncate | Kind::Sequence | Kind::Message) {
            self.deliver_truncations(current);
        }
        match header.kind {
            Kind::ClassUpdate | Kind::FileEmptied => {
                let is_in_place = header.kind == Kind::FileEmptied;
                let table = if is_in_place {
                    snapshot.truncated_in_place(header.file)
                } else {
                    snapshot.truncated_by_write()
                };
                let Some(table) = table else { return Ok(()) };
                self.schema_changes(lsn, current)?;
                if self.truncations.has(table) {
                    self.deliver_truncations(current);
                }
                self.truncations.add(self.relations.relation(&snapshot, current.context, table)?, lsn, xid);
            }
            Kind::TableLock => self
                .truncations
                .note_lock(Oid(u32::from_le_bytes(first.try_into().map_err(|_| malformed(lsn))?))),
            Kind::SpeculativeInsert => {
                self.speculative = Some((header, lsn));
                group.entries.bytes.clone_into(&mut self.speculative_entry);
            }
            Kind::SpeculativeConfirm => {
                let (header, lsn) = self.speculative.take().ok_or_else(|| malformed(lsn))?;
                let bytes = std::mem::take(&mut self.speculative_entry);
                let header = Header { kind: Kind::Insert, ..header };
                let group =
                    Group { header, count: 1, last_lsn: lsn, entries: Entries { base: lsn, bytes: &bytes } };
                self.row(Buffered { xid, group, chunk: None }, current)?;
                self.speculative_entry = bytes;
            }
            Kind::SpeculativeAbort => {
                if self.speculative.take().is_some() {
                    self.release_toast();
                }
            }
            Kind::Truncate => {
                let oids = second.as_chunks().0.iter().map(|oid| Oid(u32::from_le_bytes(*oid)));
                let relations: Box<[Arc<Relation>]> = oids
                    .map(|oid| self.relations.relation(&snapshot, current.context, oid))
                    .collect::<Result<_, _>>()?;
                self.batches.count(relations.iter().map(|relation| footprint(relation)).sum());
                let cascade = header.has(CASCADE);
                let restart_identity = header.has(RESTART_IDENTITY);
                self.batches
                    .push_owned(lsn, OwnedItem::Truncate { xid, relations, cascade, restart_identity });
            }
            Kind::Sequence => {
                let last_value = i64::from_le_bytes(first.try_into().map_err(|_| malformed(lsn))?);
                let unknown = DecodeError::UnknownFile { lsn, xid: current.top_xid, file: header.file };
                let sequence = snapshot.sequence(header.file).ok_or(unknown)?;
                let advance = SequenceAdvance { lsn, sequence, last_value, is_called: header.has(IS_CALLED) };
                self.batches.push_owned(lsn, OwnedItem::Sequence { is_transactional: true, advance });
            }
            Kind::Message => {
                let &[end, prefix_length] = first.as_chunks().0 else { return Err(malformed(lsn).into()) };
                let prefix_length = u64::from_le_bytes(prefix_length) as u32;
                let bytes = self.batches.store(second, chunk);
                let message =
                    ItemKind::Message { is_transactional: true, record_lsn: lsn, xid, prefix_length, bytes };
                self.batches.push(Lsn(u64::from_le_bytes(end)), message);
            }
            Kind::Insert | Kind::Update | Kind::Delete | Kind::NoTuple => self.row(buffered, current)?,
        }
        Ok(())
    }

    /// Adds the schema changes before `group`, if that change shows that their statement is over.
    ///
    /// DDL itself writes the other kinds of change, and one statement must not be delivered in halves.
    #[inline(always)]
    fn schema_changes_before(&mut self, group: Group<'_>, current: &mut Current<'_>) -> Result {
        let lsn = group.last_lsn;
        if lsn <= current.next_ddl {
            return Ok(());
        }
        let follows_statement = match group.header.kind {
            Kind::Truncate | Kind::Message => true,
            Kind::Insert | Kind::Update | Kind::Delete | Kind::SpeculativeInsert => {
                let snapshot = current.catalog.snapshot(lsn, current.own_writes);
                let file = self.relations.file(&snapshot, current.context, group.header.file)?;
                matches!(&file.content, FileContent::Table { relation, .. } if relation.rewrite_of.is_none())
            }
            _ => false,
        };
        if follows_statement { self.schema_changes(lsn, current) } else { Ok(()) }
    }

    #[cold]
    fn schema_changes(&mut self, before: Lsn, current: &mut Current<'_>) -> Result {
        while current.next_ddl < before
            && let Some(ddl) = &mut current.ddl
        {
            for change in ddl.take_before(before, &mut self.relations.describer, current.context)? {
                self.truncations.deliver(current.catalog, current.own_writes, &mut self.batches);
                self.batches.count(size_of_val(&change) + change.relation.as_deref().map_or(0, footprint));
                self.batches.push_owned(change.lsn, OwnedItem::SchemaChange(Box::new(change)));
                self.batches.flush_if_full(current.consumer)?;
            }
            current.next_ddl = ddl.next_lsn();
        }
        Ok(())
    }

    #[inline(always)]
    fn deliver_truncations(&mut self, current: &Current<'_>) {
        self.truncations.deliver(current.catalog, current.own_writes, &mut self.batches);
    }

    /// Forgets the TOAST chunks, whose row has come. A batch that refers to them keeps them.
    #[inline(always)]
    fn release_toast(&mut self) {
        if !self.toast.is_empty() {
            match Arc::get_mut(&mut self.toast) {
                Some(toast) => toast.clear(),
                None => self.toast = self.batches.empty_toast(),
            }
        }
    }
}

fn only_entry(mut group: Group<'_>) -> Result<Entry<'_>, MalformedRecord> {
    group.entries.next().ok_or_else(|| malformed(group.last_lsn))
}

#[cold]
fn malformed(lsn: Lsn) -> MalformedRecord {
    malformed_record(lsn, "buffered change")
}
