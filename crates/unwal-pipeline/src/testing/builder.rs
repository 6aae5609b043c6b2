//! Makes events from a test's description, with the positions and the old rows that a stream would give them.

use std::sync::Arc;

use unwal_catalog::{QualifiedName, Relation, ReplicaIdentity, SchemaChangeKind, made_up};
use unwal_core::{Lsn, Oid, PgVersion, Xid};
use unwal_decode::{Datum, Operation, OwnedRow, RowBlock, SequenceAdvance, Transaction};
use unwal_types::{Context, Encoding, OwnedContext, Settings, Timestamp, Value};

use super::values::stored_value;
use super::{BuildError, NULL, Table, UNCHANGED_TOAST};
use crate::{
    Event, EventKind, EventPosition, MessageEvent, RowEvent, SchemaEvent, SequenceEvent, TruncateEvent,
};

/// The room between a made-up transaction's first record and its commit record, and the length of any record.
const TRANSACTION_SIZE: u64 = 1 << 32;
const RECORD_SIZE: u64 = 64;
const FIRST_XID: u32 = 1000;

type Outcome<T = ()> = Result<T, String>;

/// Builds the events of a made-up stream.
///
/// A row is a text for each column, exactly as PostgreSQL prints it in UTC, or [`NULL`]. Positions, xids, times and
/// OIDs are the same in every run. A mistake is reported by [`EventBuilder::build`].
#[derive(Debug)]
pub struct EventBuilder {
    events: Vec<Event>,
    error: Option<BuildError>,
    context: OwnedContext,
    /// The start of the next record.
    lsn: Lsn,
    transaction_count: u32,
    /// The open transaction, and its last ordinal.
    open: Option<(Arc<Transaction>, u64)>,
    /// The tables and sequences so far, in the order of their OIDs.
    names: Vec<QualifiedName>,
    relations: Vec<(Table, Arc<Relation>)>,
}

impl Default for EventBuilder {
    fn default() -> EventBuilder {
        let settings = Settings::default();
        let newest = PgVersion::ALL[PgVersion::ALL.len() - 1];
        let context = Context::new(&settings, newest, Encoding::UTF8).expect("the defaults convert no text");
        EventBuilder {
            events: Vec::new(),
            error: None,
            context: OwnedContext::new(&context),
            lsn: Lsn(TRANSACTION_SIZE),
            transaction_count: 0,
            open: None,
            names: Vec::new(),
            relations: Vec::new(),
        }
    }
}

impl EventBuilder {
    /// A builder without events.
    pub fn new() -> EventBuilder {
        EventBuilder::default()
    }

    /// Returns the events since the last call, or the first mistake. They may end within a transaction, as a batch may.
    pub fn build(&mut self) -> Result<Vec<Event>, BuildError> {
        self.error.clone().map_or_else(|| Ok(std::mem::take(&mut self.events)), Err)
    }

    /// Begins a transaction.
    pub fn begin(&mut self) -> &mut EventBuilder {
        self.step(|builder| builder.begin_as(Xid(FIRST_XID + builder.transaction_count)))
    }

    /// Begins the transaction of a [snapshot](crate::Decoding::snapshot), whose inserts are the rows that were there.
    pub fn begin_snapshot(&mut self) -> &mut EventBuilder {
        self.step(|builder| builder.begin_as(Xid::INVALID))
    }

    /// Ends the transaction.
    pub fn commit(&mut self) -> &mut EventBuilder {
        self.step(|builder| {
            let transaction = builder.transaction()?;
            if builder.open.take().is_some_and(|(_, ordinal)| ordinal == 1) {
                return Err("a stream has no empty transactions; add an event before the commit".into());
            }
            builder.lsn = transaction.end_lsn;
            builder.push(transaction.commit_lsn, EventPosition::COMMIT, EventKind::Commit(transaction));
            Ok(())
        })
    }

    /// Inserts a row.
    pub fn insert(&mut self, table: &Table, new: &[&str]) -> &mut EventBuilder {
        self.step(|builder| builder.change(table, Operation::Insert, None, Some(new)))
    }

    /// Updates a row. Give both rows whole: the event keeps only as much of `old` as a server would log.
    ///
    /// `new` may hold [`UNCHANGED_TOAST`].
    pub fn update(&mut self, table: &Table, old: &[&str], new: &[&str]) -> &mut EventBuilder {
        self.step(|builder| builder.change(table, Operation::Update, Some(old), Some(new)))
    }

    /// Deletes a row. Give it whole: the event keeps only its replica identity.
    pub fn delete(&mut self, table: &Table, old: &[&str]) -> &mut EventBuilder {
        self.step(|builder| builder.change(table, Operation::Delete, Some(old), None))
    }

    /// Truncates tables.
    pub fn truncate(&mut self, tables: &[&Table]) -> &mut EventBuilder {
        self.step(|builder| {
            let transaction = builder.transaction()?;
            let relations = tables.iter().map(|table| builder.relation(table)).collect::<Outcome<_>>()?;
            let lsn = builder.lsn;
            let event =
                TruncateEvent { transaction, lsn, relations, cascade: false, restart_identity: false };
            builder.add(EventKind::Truncate(event));
            Ok(())
        })
    }

    /// Sends a message, which is transactional if a transaction is open.
    pub fn message(&mut self, prefix: &str, content: &[u8]) -> &mut EventBuilder {
        self.add(EventKind::Message(MessageEvent {
            transaction: self.transaction().ok(),
            lsn: Lsn(self.lsn.0 + RECORD_SIZE),
            record_lsn: self.lsn,
            prefix: prefix.into(),
            content: content.into(),
        }));
        self
    }

    /// Advances a sequence, within the open transaction or between two.
    pub fn sequence(&mut self, schema: &str, name: &str, last_value: i64) -> &mut EventBuilder {
        let advance = SequenceAdvance::made_up(self.lsn, self.name(schema, name), last_value);
        self.add(EventKind::Sequence(SequenceEvent { transaction: self.transaction().ok(), advance }));
        self
    }

    /// Reports that `table` was created. Rows do not need this.
    pub fn create_table(&mut self, table: &Table) -> &mut EventBuilder {
        self.step(|builder| builder.change_schema(table, SchemaChangeKind::TableCreated))
    }

    /// Reports that `table` was dropped.
    pub fn drop_table(&mut self, table: &Table) -> &mut EventBuilder {
        self.step(|builder| builder.change_schema(table, SchemaChangeKind::TableDropped))
    }

    /// Adds a column without a default to `table`, and reports that.
    pub fn add_column(&mut self, table: &mut Table, name: &str, type_name: &str) -> &mut EventBuilder {
        self.step(|builder| {
            table.add_column(name, type_name, false);
            let column = builder.relation(table)?.columns.last().cloned().expect("a column has been added");
            builder.change_schema(table, made_up::column_added(column))
        })
    }

    /// Drops a column of `table`, and reports that.
    pub fn drop_column(&mut self, table: &mut Table, name: &str) -> &mut EventBuilder {
        self.step(|builder| {
            let number = table.drop_column(name)?;
            builder.change_schema(table, made_up::column_dropped(name, number))
        })
    }

    /// Reports progress, between two transactions.
    pub fn progress(&mut self) -> &mut EventBuilder {
        self.step(|builder| {
            builder.check_closed()?;
            builder.lsn.0 += RECORD_SIZE;
            builder.push(builder.lsn, 0, EventKind::Progress);
            Ok(())
        })
    }

    /// Runs `work`, and keeps the first mistake.
    fn step(&mut self, work: impl FnOnce(&mut EventBuilder) -> Outcome) -> &mut EventBuilder {
        if let Err(problem) = work(self) {
            self.error.get_or_insert(BuildError { index: self.events.len(), problem });
        }
        self
    }

    fn transaction(&self) -> Outcome<Arc<Transaction>> {
        let (transaction, _) = self.open.as_ref().ok_or("no transaction is open; call begin first")?;
        Ok(transaction.clone())
    }

    fn check_closed(&self) -> Outcome {
        if self.open.is_some() { Err("a transaction is open; call commit first".into()) } else { Ok(()) }
    }

    fn begin_as(&mut self, xid: Xid) -> Outcome {
        self.check_closed()?;
        self.transaction_count += 1;
        let mut transaction = Transaction::default();
        transaction.xid = xid;
        transaction.first_lsn = self.lsn;
        transaction.commit_lsn = Lsn(self.lsn.0 + TRANSACTION_SIZE);
        transaction.end_lsn = Lsn(transaction.commit_lsn.0 + RECORD_SIZE);
        transaction.commit_time = Timestamp(i64::from(self.transaction_count) * 1_000_000);
        transaction.local_commit_time = transaction.commit_time;
        let transaction = Arc::new(transaction);
        self.open = Some((transaction.clone(), 1));
        self.push(transaction.commit_lsn, 1, EventKind::Begin(transaction));
        Ok(())
    }

    fn change(
        &mut self,
        table: &Table,
        operation: Operation,
        old: Option<&[&str]>,
        new: Option<&[&str]>,
    ) -> Outcome {
        let transaction = self.transaction()?;
        let relation = self.relation(table)?;
        if let Some(row) = old.iter().chain(&new).find(|row| row.len() != relation.columns.len()) {
            return Err(format!(
                "{} has {} columns, and a row has {}",
                table.name,
                relation.columns.len(),
                row.len()
            ));
        }
        if transaction.is_snapshot() && operation != Operation::Insert {
            return Err("a snapshot's rows are inserts; commit it first".into());
        }
        // The row before an update or a delete has every value, as has an inserted row.
        if old.or(new).is_some_and(|row| row.contains(&UNCHANGED_TOAST)) {
            return Err("only the new row of an update can hold UNCHANGED_TOAST".into());
        }
        let old = old.and_then(|old| logged_identity(&relation, old, new));
        let old = old.map(|old| self.row(&relation, &old)).transpose()?;
        let new = new.map(|new| self.row(&relation, new)).transpose()?;
        let xid = transaction.xid;
        self.add(EventKind::Row(RowEvent { transaction, lsn: self.lsn, xid, relation, operation, old, new }));
        Ok(())
    }

    fn row(&self, relation: &Arc<Relation>, texts: &[&str]) -> Outcome<OwnedRow> {
        let context = self.context.get();
        let mut stored = Vec::new();
        for (column, &text) in relation.columns.iter().zip(texts) {
            stored.push(match text {
                NULL | UNCHANGED_TOAST => Vec::new(),
                _ => stored_value(&column.ty, text, context)
                    .map_err(|problem| format!("column {} of {}: {problem}", column.name, relation.name))?,
            });
        }
        let data =
            relation.columns.iter().zip(texts).zip(&stored).map(|((column, &text), stored)| match text {
                NULL => Datum::Null,
                UNCHANGED_TOAST => Datum::UnchangedToast,
                _ => Datum::Value(Value::new(stored, &column.ty, context)),
            });
        Ok(RowBlock::only_row(self.context.clone(), relation.clone(), data))
    }

    fn change_schema(&mut self, table: &Table, kind: SchemaChangeKind) -> Outcome {
        let transaction = self.transaction()?;
        let relation =
            if matches!(kind, SchemaChangeKind::TableDropped) { None } else { Some(self.relation(table)?) };
        let change = made_up::schema_change(self.lsn, self.name(&table.schema, &table.name), relation, kind);
        self.add(EventKind::Schema(SchemaEvent { transaction, change: Box::new(change) }));
        Ok(())
    }

    /// As in a stream, a table has the same relation for as long as it does not change.
    fn relation(&mut self, table: &Table) -> Outcome<Arc<Relation>> {
        if let Some((_, relation)) = self.relations.iter().find(|(known, _)| known == table) {
            return Ok(relation.clone());
        }
        let relation = table.describe(self.name(&table.schema, &table.name).oid)?;
        self.relations.push((table.clone(), relation.clone()));
        Ok(relation)
    }

    fn name(&mut self, schema: &str, name: &str) -> QualifiedName {
        let known = self.names.iter().position(|known| known.schema == schema && known.name == name);
        let index = known.unwrap_or(self.names.len());
        if known.is_none() {
            self.names.push(made_up::name(Oid(Oid::FIRST_NORMAL.0 + index as u32), schema, name));
        }
        self.names[index].clone()
    }

    /// Adds the event of the next record.
    fn add(&mut self, kind: EventKind) {
        let (lsn, ordinal) = match &mut self.open {
            Some((transaction, ordinal)) => {
                *ordinal += 1;
                (transaction.commit_lsn, *ordinal)
            }
            None => (self.lsn, 1),
        };
        self.lsn.0 += RECORD_SIZE;
        self.push(lsn, ordinal, kind);
    }

    fn push(&mut self, lsn: Lsn, ordinal: u64, kind: EventKind) {
        self.events.push(Event::new(EventPosition { lsn, ordinal }, kind, &self.context));
    }
}

/// What a server logs of `old`: its replica identity, unless that is a key which an update to `new` keeps in line.
fn logged_identity<'a>(relation: &Relation, old: &[&'a str], new: Option<&[&str]>) -> Option<Vec<&'a str>> {
    let columns = relation.columns.iter().zip(old);
    let is_kept = |index: usize| new.is_some_and(|new| new[index] == old[index]);
    let has_changed =
        columns.clone().enumerate().any(|(index, (column, _))| column.is_key && !is_kept(index));
    let is_logged = has_changed || relation.replica_identity == ReplicaIdentity::Full;
    is_logged.then(|| columns.map(|(column, &text)| if column.is_key { text } else { NULL }).collect())
}
