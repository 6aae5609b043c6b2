//! The history of the rows that meet some conditions: every change to a row that meets them at any time.
//!
//! The range is decoded twice. The first run only links the changes to each row, so that a row can be followed back
//! from the change that matches. The second delivers those changes, and follows each row forward. Memory grows with
//! the history, and not with the table.
//!
//! If a row may have moved to a partition that is not chosen, the first run is repeated with every partition's rows.
//! Otherwise the next insert into a chosen partition would pass for the row's arrival.

mod condition;
mod linker;
mod links;
mod time_value;

use std::io;
use std::sync::Arc;

use unwal_core::Oid;
use unwal_decode::{DecodeError, Decoded, PluginError};
use unwal_output::{Capabilities, ChangeKind, Encoder, Output, OutputPlugin};
use unwal_source::WalSource;
use unwal_types::Context;

pub use self::condition::{Condition, ParseConditionError};
use self::linker::Linker;
use self::links::{FollowedRows, LinkFile};
use super::FilterError;
use super::kinds::KindChoice;
use super::tables::TableChoice;
use crate::decoding::ConfirmMode;
use crate::{Decoding, Error, Report, Result, Tables};

impl Decoding {
    /// Gives `plugin` every change to the rows that meet all `conditions` at some time, with whole old rows.
    ///
    /// A row is followed through a change of its key or its partition, in both directions. A `TRUNCATE` is delivered if
    /// it may have removed such a row. An out-of-line value that cannot be had is no error, and comes as
    /// [`Datum::UnchangedToast`](unwal_decode::Datum::UnchangedToast). It refuses a stream that would move a slot.
    pub fn history(
        mut self,
        conditions: &[Condition],
        source: &WalSource,
        plugin: &mut dyn OutputPlugin,
        sink: &mut dyn io::Write,
    ) -> Result<Report> {
        if self.confirm_mode != ConfirmMode::Never {
            return Err(Error::SlotWouldMove);
        }
        self.options.full_rows = true;
        self.options.two_phase = false;
        let kinds = std::mem::take(&mut self.filter.kinds);
        let (mut first, mut outcome) = self.link_changes(conditions, source)?;
        if first.linker.may_lack_arrival {
            self.filter.passes_all_partitions = true;
            (first, outcome) = self.link_changes(conditions, source)?;
        }
        let FirstRun { mut linker, links } = first;
        match outcome {
            Ok(report) if report.is_stopped => return Ok(report),
            // A followed run waits for its end position.
            Err(Error::Decode(DecodeError::EndsEarly { .. })) if source.is_followed() => {}
            outcome => drop(outcome?),
        }
        if let Some(condition) = linker.unknown_column() {
            let known = linker.known_columns.into_iter().collect();
            return Err(FilterError::NoColumn { name: condition.column.clone(), known }.into());
        }
        linker.restart();
        let wanted = links.leading_to_matches().map_err(DecodeError::from)?;
        let has_matches = !wanted.is_empty();
        let followed = FollowedRows::default();
        let mut second =
            SecondRun { linker, plugin, kinds, wanted, has_matches, index: 0, followed, has_begun: false };
        self.run(source, &mut second, sink)
    }

    /// Makes the first run, and returns its outcome too.
    fn link_changes<'a>(
        &self,
        conditions: &'a [Condition],
        source: &WalSource,
    ) -> Result<(FirstRun<'a>, Result<Report>)> {
        let context = self.catalog.database().context(&self.options.settings).map_err(DecodeError::from)?;
        let tables = TableChoice::new(&self.filter, self.catalog.database(), &self.options.settings)?;
        let mut relations = Tables::of(self.catalog.clone())?.relations;
        relations.retain(|relation| tables.chooses(&tables.names(relation)));
        let mut linker = Linker::new(conditions, tables);
        for relation in relations {
            linker
                .check(&Arc::new(relation), &context)
                .map_err(|error| FilterError::Condition(error.to_string()))?;
        }

        let links = LinkFile::new(self.options.spill_folder()).map_err(DecodeError::from)?;
        let mut first = FirstRun { linker, links };
        let ahead = Decoding {
            filter: self.filter.clone(),
            backup: self.backup.clone(),
            control: self.control(),
            ..self.copy()
        };
        let outcome =
            ahead.run(&source.clone().without_server_slot().follow(false), &mut first, &mut io::sink());
        Ok((first, outcome))
    }
}

/// What both runs need: whole old rows, but no error for an out-of-line value that cannot be had.
fn capabilities() -> Capabilities {
    let mut capabilities = Capabilities::default();
    capabilities.allows_incomplete_rows = true;
    capabilities
}

struct FirstRun<'a> {
    linker: Linker<'a>,
    links: LinkFile,
}

impl Encoder for FirstRun<'_> {
    fn encode(&mut self, out: &mut Output<'_>, item: Decoded<'_>) -> Result<(), PluginError> {
        match item {
            Decoded::Rows(_, rows) => out.each_row(rows, |out, change| {
                Ok(self.links.push(self.linker.link(change, out.context())?)?)
            })?,
            Decoded::Commit(_) => self.linker.end_transaction(),
            _ => {}
        }
        Ok(())
    }

    fn start(&mut self, _: &Context<'_>) -> Result<Capabilities, PluginError> {
        Ok(capabilities())
    }
}

struct SecondRun<'a> {
    linker: Linker<'a>,
    plugin: &'a mut dyn OutputPlugin,
    kinds: KindChoice,
    /// The indexes of the changes that the first run has chosen and that are yet to come, the next one last.
    wanted: Vec<u64>,
    has_matches: bool,
    index: u64,
    followed: FollowedRows,
    /// Whether the plugin has had the beginning of the current transaction.
    has_begun: bool,
}

impl SecondRun<'_> {
    /// Whether a change of this kind is delivered. If so, the beginning of its transaction has been.
    fn admits(
        &mut self,
        out: &mut Output<'_>,
        txn: &unwal_decode::Transaction,
        kind: ChangeKind,
    ) -> Result<bool, PluginError> {
        if self.kinds.has(kind) && !std::mem::replace(&mut self.has_begun, true) {
            self.plugin.begin(out, txn)?;
        }
        Ok(self.kinds.has(kind))
    }
}

impl Encoder for SecondRun<'_> {
    fn encode(&mut self, out: &mut Output<'_>, item: Decoded<'_>) -> Result<(), PluginError> {
        match item {
            Decoded::Rows(txn, rows) => out.each_row(rows, |out, change| {
                let link = self.linker.link(change, out.context())?;
                if let Some(lsn) = self.linker.new_identity_at.take().filter(|_| self.has_matches) {
                    tracing::warn!(
                        "DDL before {lsn} has changed the key of the table, or the columns of one without a key; \
                         a row is followed past that only where it meets the conditions itself"
                    );
                }
                let is_wanted = self.wanted.pop_if(|next| *next == self.index).is_some() || link.matches;
                self.index += 1;
                if self.followed.follow(link.old, (link.new, change.relation.oid), is_wanted) && self.admits(out, txn, rows.operation().into())? {
                    self.plugin.change(out, txn, change)?;
                }
                Ok(())
            })?,
            Decoded::Truncate(txn, truncate) => {
                let is_truncated = |table: Oid| truncate.relations.iter().any(|relation| relation.oid == table);
                // Without any change to the row, a TRUNCATE is all that can have happened to it.
                let is_wanted = self.followed.remove_tables(is_truncated) || !self.has_matches;
                if is_wanted && self.admits(out, txn, ChangeKind::Truncate)? {
                    self.plugin.truncate(out, txn, &truncate)?;
                }
            }
            Decoded::Commit(txn) => {
                self.linker.end_transaction();
                if std::mem::take(&mut self.has_begun) {
                    self.plugin.commit(out, txn)?;
                }
            }
            Decoded::End { is_complete } => self.plugin.shutdown(out, is_complete)?,
            _ => {}
        }
        Ok(())
    }

    fn start(&mut self, context: &Context<'_>) -> Result<Capabilities, PluginError> {
        let own = self.plugin.startup(context)?;
        let mut capabilities = capabilities();
        capabilities.binary = own.binary;
        Ok(capabilities)
    }
}
