//! `sql`: a script with which psql makes the same row changes, or takes them back.
//!
//! The script sets every setting that it depends on, and holds one statement a line. A change that
//! cannot be put as a statement is an error; for undo, that leaves the output empty.

mod comparison;
mod obstacles;
mod options;
mod quote;
mod schema;
mod script;
mod spool;
mod statements;
mod table;

use rustc_hash::FxHashSet;
use unwal_core::Oid;
use unwal_decode::{
    Action, Capabilities, Change, Output, OutputPlugin, PluginError, RelationKind, SchemaChange,
    SequenceAdvance, Transaction, Truncate,
};
use unwal_types::Context;

use self::obstacles::{Obstacle, Obstacles};
use self::options::Options;
use self::quote::{put, qualified, string};
use self::schema::Drift;
use self::script::Script;
use self::statements::Statements;
use self::table::Table;
use crate::options::{OptionError, PluginOption};

/// The most that the line's buffer keeps after an unusually long statement.
const RETAINED: usize = 4 << 20;

/// `INSERT`, `UPDATE`, `DELETE` and `TRUNCATE` statements in their transactions.
///
/// With the option `undo` it writes the inverse statements in reverse order, once the stream is complete.
#[derive(Debug)]
pub struct Sql {
    options: Options,
    script: Script,
    drift: Drift,
    obstacles: Obstacles,
    /// The materialized views that the current transaction has a comment on.
    views: FxHashSet<Oid>,
    line: Vec<u8>,
}

impl Sql {
    /// Takes `undo`, `sequences`, `triggers`, `check-rows`, `ignore-ddl` and `psql`, each on or off.
    pub fn new(options: &[PluginOption]) -> Result<Sql, OptionError> {
        let options = Options::parse(options)?;
        let (drift, obstacles, views, line) = Default::default();
        Ok(Sql { options, script: Script::new(options), drift, obstacles, views, line })
    }

    /// Says whether `change` gets an undo statement. After an obstacle none is needed any more.
    fn admit_to_undo(&mut self, table: &Table, change: &Change<'_>) -> bool {
        let obstacle = match change.action {
            Action::Update { .. } if !table.logs_old_rows => Some(Obstacle::Update),
            Action::Delete { .. } if !table.logs_old_rows => Some(Obstacle::Delete),
            _ => (self.drift.note_spooled(change.relation) && !self.options.ignore_ddl)
                .then_some(Obstacle::Renamed),
        };
        if let Some(obstacle) = obstacle {
            self.obstacles.add(&table.name, obstacle, change.lsn);
        }
        self.obstacles.is_empty()
    }
}

impl OutputPlugin for Sql {
    fn startup(&mut self, _: &Context<'_>) -> Result<Capabilities, PluginError> {
        let mut capabilities = Capabilities::default();
        capabilities.exact_text = true;
        capabilities.schema_changes = true;
        capabilities.sequences = self.options.sequences;
        capabilities.writes_at_shutdown = self.options.undo;
        Ok(capabilities)
    }

    fn begin(&mut self, _: &mut Output<'_>, _: &Transaction) -> Result<(), PluginError> {
        self.views.clear();
        Ok(())
    }

    fn change(
        &mut self,
        out: &mut Output<'_>,
        txn: &Transaction,
        change: &Change<'_>,
    ) -> Result<(), PluginError> {
        let relation = change.relation;
        let table = Table::of(relation, out.context());
        if relation.kind == RelationKind::MaterializedView {
            if !self.views.insert(relation.oid) {
                return Ok(());
            }
            let comment = [b"-- The materialized view ", &table.name[..], b" changed; refresh it afterwards"];
            return self.script.add(out, Some(txn), &comment.concat());
        }
        if self.options.undo {
            if !self.admit_to_undo(table, change) {
                return Ok(());
            }
        } else if !table.logs_identity && !matches!(change.action, Action::Insert { .. }) {
            return Err(PluginError::other(
                "the table has no replica identity, so the WAL does not say which row was changed; leave it out \
                 with --exclude-table, and for the future give it a primary key or REPLICA IDENTITY FULL",
            ));
        } else {
            self.drift.check_redo(relation)?;
        }
        self.line.clear();
        self.line.shrink_to(RETAINED);
        Statements { table, columns: &relation.columns, options: self.options, out: &mut self.line }
            .write(change.action)?;
        if self.line.is_empty() { Ok(()) } else { self.script.add(out, Some(txn), &self.line) }
    }

    fn truncate(
        &mut self,
        out: &mut Output<'_>,
        txn: &Transaction,
        truncate: &Truncate<'_>,
    ) -> Result<(), PluginError> {
        let mut tables = Vec::new();
        for relation in truncate.relations {
            let name = &Table::of(relation, out.context()).name;
            if self.options.undo {
                self.obstacles.add(name, Obstacle::Truncate, truncate.lsn);
                continue;
            }
            self.drift.check_truncate(relation)?;
            // The children that were emptied are listed too, and a partitioned table refuses ONLY.
            let only: &[u8] = if relation.kind == RelationKind::PartitionedTable { b"" } else { b"ONLY " };
            tables.push([only, name].concat());
        }
        if tables.is_empty() {
            return Ok(());
        }
        let restart: &[u8] = if truncate.restart_identity { b" RESTART IDENTITY" } else { b"" };
        // What CASCADE reached is listed. On a target with other foreign keys it would empty more.
        let line = [b"TRUNCATE ", &tables.join(&b", "[..])[..], restart, b";"].concat();
        self.script.add(out, Some(txn), &line)
    }

    fn schema_change(
        &mut self,
        out: &mut Output<'_>,
        txn: &Transaction,
        change: &SchemaChange,
    ) -> Result<(), PluginError> {
        if !self.options.ignore_ddl
            && let Some(obstacle) = self.drift.note(change)
            && self.options.undo
        {
            let name = qualified(&change.object.schema, &change.object.name, out.context());
            self.obstacles.add(&name, obstacle, change.lsn);
        }
        self.script.add(out, Some(txn), &schema::comment(change, out.context()))
    }

    fn sequence(
        &mut self,
        out: &mut Output<'_>,
        txn: Option<&Transaction>,
        advance: &SequenceAdvance,
    ) -> Result<(), PluginError> {
        // This name is read by `regclass`, which knows no `U&"…"`.
        let mut name = Vec::new();
        out.context().write_identifier(advance.sequence.schema.as_bytes(), &mut name);
        name.push(b'.');
        out.context().write_identifier(advance.sequence.name.as_bytes(), &mut name);
        let rest = format!(", {}, {});", advance.last_value, advance.is_called);
        self.line.clear();
        put(&mut self.line, &[b"SELECT pg_catalog.setval(", &string(&name), rest.as_bytes()]);
        self.script.add(out, txn, &self.line)
    }

    fn commit(&mut self, out: &mut Output<'_>, txn: &Transaction) -> Result<(), PluginError> {
        self.script.commit(out, txn)
    }

    fn shutdown(&mut self, out: &mut Output<'_>, is_complete: bool) -> Result<(), PluginError> {
        if !self.options.undo {
            return Ok(());
        }
        self.obstacles.check(out.context())?;
        if !is_complete {
            return Err(PluginError::other(
                "the stream was stopped before its end, so no undo script was written; \
                 with --follow, give it an end with --endpos or --to-time",
            ));
        }
        self.script.finish(out)
    }
}
