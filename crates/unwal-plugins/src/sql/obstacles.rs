//! Why there can be no undo script. They are collected to the end, so that one run names every table.

use std::collections::BTreeMap;
use std::fmt::Write;

use unwal_core::Lsn;
use unwal_decode::PluginError;
use unwal_types::Context;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Obstacle {
    Update,
    Delete,
    Truncate,
    /// DDL discarded values.
    Discarded,
    /// DDL changed what the earlier statements' names mean.
    Renamed,
}

/// Where each table first met each obstacle.
#[derive(Debug, Default)]
pub(super) struct Obstacles(BTreeMap<Vec<u8>, BTreeMap<Obstacle, Lsn>>);

impl Obstacles {
    pub(super) fn add(&mut self, table: &[u8], obstacle: Obstacle, lsn: Lsn) {
        match self.0.get_mut(table) {
            Some(known) => drop(known.entry(obstacle).or_insert(lsn)),
            None => drop(self.0.insert(table.to_vec(), BTreeMap::from([(obstacle, lsn)]))),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn check(&self, context: &Context<'_>) -> Result<(), PluginError> {
        if self.is_empty() {
            return Ok(());
        }
        let mut message = "cannot undo these changes, so nothing was written:".to_owned();
        for (table, obstacles) in &self.0 {
            let table = context.encoding().to_string_lossy(table);
            for (obstacle, lsn) in obstacles {
                let lacking = |action| {
                    format!(
                        "the WAL lacks the old values of the {action} at {lsn}; take them from a backup, and \
                         for the future run ALTER TABLE {table} REPLICA IDENTITY FULL"
                    )
                };
                let reason = match obstacle {
                    Obstacle::Update => lacking("UPDATE"),
                    Obstacle::Delete => lacking("DELETE"),
                    Obstacle::Truncate => {
                        format!(
                            "the WAL lacks the rows that the TRUNCATE at {lsn} removed; take them from a backup"
                        )
                    }
                    Obstacle::Discarded => format!(
                        "the WAL lacks the values that the DDL at {lsn} dropped or converted; take them from a \
                         backup, and pass -o ignore-ddl=on"
                    ),
                    Obstacle::Renamed => format!(
                        "the DDL at {lsn} changed names that earlier statements use; pass -o ignore-ddl=on, and \
                         take it back at its comment in the script"
                    ),
                };
                let _ = write!(message, "\n  {table}: {reason}");
            }
        }
        message += "\nto undo the rest, narrow the range, or leave these out with --table or --exclude-table";
        Err(PluginError::other(message))
    }
}
