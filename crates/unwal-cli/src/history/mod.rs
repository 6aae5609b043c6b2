//! `unwal history`: prints what happened to some rows.

mod table;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use unwal::OutputPlugin;
use unwal::filter::Condition;
use unwal::plugins::Json;
use unwal::{BackupFor, Lsn};

use self::table::HistoryTable;
use crate::catalog::CatalogArguments;
use crate::messages::say;
use crate::run::RunArguments;
use crate::settings::UnknownTypeArguments;
use crate::source::SourceArguments;
use crate::{decode, output};

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  unwal history /archive -d 'host=db dbname=app' --table orders --where id=7
  unwal history /archive --catalog app.catalog --table users --where email=ann@example.com --json")]
pub(crate) struct Arguments {
    #[command(flatten)]
    catalog: CatalogArguments,

    /// The rows that have had this value at some time, such as id=7; give it again for a key of several columns
    #[arg(long = "where", short = 'w', value_name = "COLUMN=VALUE", required = true, requires = "tables")]
    conditions: Vec<Condition>,

    /// Print the json plugin's line for each change, instead of a table
    #[arg(long)]
    json: bool,

    /// Write to this file instead of standard output, replacing what it holds
    #[arg(long, short)]
    file: Option<PathBuf>,

    #[command(flatten)]
    run: RunArguments,

    #[command(flatten)]
    unknown_types: UnknownTypeArguments,

    #[command(flatten)]
    source: SourceArguments,
}

pub(crate) fn run(arguments: Arguments) -> Result<()> {
    let Arguments { mut catalog, conditions, json, file, run, unknown_types, mut source } = arguments;
    let settings = unknown_types.apply(run.settings()?);
    let mut plugin: Box<dyn OutputPlugin> = if json {
        Box::new(Json::default().without_transactions())
    } else {
        Box::new(HistoryTable::new(run.time_range()?))
    };
    let file = output::named_file(file);
    // A row's history is as long as the repository's, unless an option says where it starts.
    catalog.choose_backup(run.start_position()?.unwrap_or(BackupFor::Lsn(Lsn::ZERO)), &mut source)?;
    let (decoding, wal, context) = decode::open(&catalog, &source, file.as_deref())?;
    // A catalog from the server is of this moment, and nothing has happened since.
    let starts_early = catalog.is_captured_now() && run.startpos.is_none() && !run.filter.has_start();
    let mut is_empty = true;
    let report = run.run(decoding.settings(settings), context, "searching", |decoding| {
        let decoding = if starts_early { decoding.start_early(&wal)? } else { decoding };
        decode::write_to(file.as_deref(), context, |sink| {
            let sink = &mut Watched { sink, is_empty: &mut is_empty };
            decoding
                .history(&conditions, &wal, &mut *plugin, sink)
                .map_err(|error| catalog.name_catalog(error))
        })
    })?;
    context.finish(&report)?;
    if let Some(start) = report.start_lsn {
        if is_empty {
            say!("note: no such row was changed in the WAL from {start} on");
        } else {
            say!("note: this is the history in the WAL from {start} on");
        }
    }
    Ok(())
}

/// Notes whether anything is written.
struct Watched<'a> {
    sink: &'a mut dyn Write,
    is_empty: &'a mut bool,
}

impl Write for Watched<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        *self.is_empty &= bytes.is_empty();
        self.sink.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.sink.flush()
    }
}
