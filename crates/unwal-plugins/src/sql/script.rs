//! Puts statements in their transactions, behind the settings that they depend on.
//!
//! For redo they are written at once. For undo they are spooled, and nothing is written before `finish`.

use std::io;

use unwal_decode::{Output, PluginError, Transaction};
use unwal_types::{Context, Encoding};

use super::options::Options;
use super::quote::put;
use super::spool::Spool;

/// Whatever changes how a constant or a name is read, or which rows a statement sees.
const SETTINGS: [&str; 9] = [
    "SET standard_conforming_strings = on;",
    "SET search_path = '';",
    "SET DateStyle = 'ISO, MDY';",
    "SET IntervalStyle = postgres;",
    "SET extra_float_digits = 3;",
    "SET lc_monetary = 'C';",
    "SET xmloption = content;",
    "SET array_nulls = on;",
    "SET row_security = off;",
];

#[derive(Debug)]
pub(super) struct Script {
    options: Options,
    has_preamble: bool,
    /// Whether the current transaction has a line yet. One that gets none is left out.
    is_open: bool,
    spool: Option<Spool>,
    converted: Vec<u8>,
}

impl Script {
    pub(super) fn new(options: Options) -> Script {
        Script { options, has_preamble: false, is_open: false, spool: None, converted: Vec::new() }
    }

    /// Adds a statement or a comment, within `txn` if there is one.
    pub(super) fn add(
        &mut self,
        out: &mut Output<'_>,
        txn: Option<&Transaction>,
        line: &[u8],
    ) -> Result<(), PluginError> {
        if let Some(txn) = txn.filter(|_| !self.is_open) {
            self.is_open = true;
            let first = if self.options.undo { b"COMMIT;".to_vec() } else { self.begin(txn, out.context()) };
            self.line(out, &first)?;
        }
        self.line(out, line)
    }

    pub(super) fn commit(&mut self, out: &mut Output<'_>, txn: &Transaction) -> Result<(), PluginError> {
        match (std::mem::take(&mut self.is_open), self.options.undo) {
            (false, _) => Ok(()),
            (true, false) => self.line(out, b"COMMIT;"),
            (true, true) => self.line(out, &self.begin(txn, out.context())),
        }
    }

    /// Writes what was spooled, backwards.
    pub(super) fn finish(&mut self, out: &mut Output<'_>) -> Result<(), PluginError> {
        let Some(spool) = self.spool.take() else { return write(out, b"-- There is nothing to undo.") };
        let mut lines = spool.reverse().map_err(spool_failed)?;
        self.write_preamble(out)?;
        while let Some(line) = lines.pop().map_err(spool_failed)? {
            write(out, line)?;
        }
        Ok(())
    }

    fn line(&mut self, out: &mut Output<'_>, line: &[u8]) -> Result<(), PluginError> {
        if !self.options.undo {
            if !std::mem::replace(&mut self.has_preamble, true) {
                self.write_preamble(out)?;
            }
            return write(out, line);
        }
        // A character that the client's encoding lacks must fail now, and not halfway through the script.
        if out.context().converts_text() {
            self.converted.clear();
            out.context().write_client_text(line, &mut self.converted)?;
        }
        let spool = match &mut self.spool {
            Some(spool) => spool,
            none => none.insert(Spool::new(out.spill_file().map_err(spool_failed)?)),
        };
        spool.push(line).map_err(spool_failed)
    }

    fn begin(&self, txn: &Transaction, context: &Context<'_>) -> Vec<u8> {
        let defer = if self.options.triggers { " SET CONSTRAINTS ALL DEFERRED;" } else { "" };
        let undo = if self.options.undo { "undo of " } else { "" };
        let (xid, lsn) = (txn.xid, txn.commit_lsn);
        let mut line =
            format!("BEGIN;{defer} -- {undo}transaction {xid}, committed at {lsn} on ").into_bytes();
        context.write_timestamp(txn.commit_time, &mut line);
        line
    }

    fn write_preamble(&self, out: &mut Output<'_>) -> Result<(), PluginError> {
        let context = out.context();
        let client = context.settings().client_encoding().filter(|&client| client != Encoding::SQL_ASCII);
        let encoding = format!("SET client_encoding = '{}';", client.unwrap_or(context.encoding()));
        // What triggers and foreign keys did at the source is in the WAL, and must not happen twice.
        let role = (!self.options.triggers).then_some("SET session_replication_role = replica;");
        let stop = self.options.psql.then_some("\\set ON_ERROR_STOP on");
        let mut lines = stop.into_iter().chain([&encoding[..]]).chain(SETTINGS).chain(role);
        out.leading(true, |out| lines.try_for_each(|line| write(out, line.as_bytes())))
    }
}

fn write(out: &mut Output<'_>, line: &[u8]) -> Result<(), PluginError> {
    out.write(|out| {
        put(out, &[line]);
        Ok(())
    })
}

fn spool_failed(error: io::Error) -> PluginError {
    PluginError::other(format!(
        "cannot keep the undo statements in the spill folder: {error}; name one with room as --spill-dir"
    ))
}
