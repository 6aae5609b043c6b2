//! `unwal decode`: prints the committed changes in WAL.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;

use anyhow::Context;
use clap::ValueEnum;
use unwal::plugins::{PgOutput, PluginOption, Publish, Wal2Json, by_name};
use unwal::{
    ByteSize, Catalog, ConnInfo, Counters, Decoding, Framing, Lsn, OutputPlugin, Relation, Report, Settings,
    Tables, WalSource,
};

use crate::source::SourceArguments;
use crate::{WrongUsage, catalog, say};

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  unwal decode /archive --catalog app.catalog
  unwal decode /archive --pgdata backup -d app -o skip-empty-xacts -I 0/3000060 --framing psql")]
pub(crate) struct Arguments {
    /// A catalog that `unwal catalog` saved
    #[arg(long, value_name = "FILE", required_unless_present = "dbname", conflicts_with = "pgdata")]
    catalog: Option<PathBuf>,

    /// Read the catalog from this base backup or stopped cluster instead
    #[arg(long, short = 'D', value_name = "PATH", requires = "dbname")]
    pgdata: Option<PathBuf>,

    /// With --pgdata, the database. Without, a server to stream from and, unless --catalog is given, to capture the catalog of
    #[arg(long, short, value_name = "DBNAME|CONNINFO")]
    dbname: Option<String>,

    /// The output format: test_decoding, pgoutput or wal2json
    #[arg(long, short = 'P', value_name = "NAME", default_value = "test_decoding")]
    plugin: String,

    /// An option of the plugin
    #[arg(long = "option", short = 'o', value_name = "NAME[=VALUE]")]
    options: Vec<PluginOption>,

    /// With pgoutput, publish these tables, or all, whatever publications the WAL has
    #[arg(long, value_name = "TABLE,...|all")]
    publish: Option<Publish>,

    /// Print a prepared transaction at its PREPARE, as a two-phase slot does
    #[arg(long)]
    two_phase: bool,

    /// Do not print again the PREPAREs between this position and --startpos
    #[arg(long, value_name = "LSN", requires = "startpos")]
    two_phase_at: Option<Lsn>,

    /// An output setting, such as TimeZone=Europe/Berlin
    #[arg(short = 'c', value_name = "NAME=VALUE")]
    settings: Vec<String>,

    /// What to do with a value of a type that unwal cannot print
    #[arg(long, value_enum, value_name = "ACTION", default_value_t = UnknownTypes::Error)]
    unknown_types: UnknownTypes,

    /// Print the commits that start here or later
    #[arg(long, short = 'I', value_name = "LSN")]
    startpos: Option<Lsn>,

    /// Stop after the record that reaches this position
    #[arg(long, short = 'E', value_name = "LSN")]
    endpos: Option<Lsn>,

    /// The memory for the changes of all open transactions; the rest is spilled
    #[arg(long, value_name = "SIZE", default_value = "64MB")]
    work_mem: ByteSize,

    /// Where to spill [default: the system's temporary folder]
    #[arg(long, value_name = "DIR")]
    spill_dir: Option<PathBuf>,

    /// Write to this file instead of standard output, replacing what it holds
    #[arg(long, short)]
    file: Option<PathBuf>,

    /// How messages are set apart
    #[arg(long, value_enum, default_value_t = FramingName::Line)]
    framing: FramingName,

    /// Print the transaction, spill and stream counters to standard error at the end
    #[arg(long)]
    stats: bool,

    #[command(flatten)]
    source: SourceArguments,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum FramingName {
    /// The data and a newline, as pg_recvlogical writes
    Line,
    /// lsn|xid|data, as psql -At shows a peek
    Psql,
    /// Big-endian u64 LSN, u32 xid and u32 length, then the data
    Length,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
enum UnknownTypes {
    /// Stop, naming the table, column and type
    Error,
    /// Print the stored bytes in hexadecimal, and warn once for each type
    Hex,
}

pub(crate) fn run(arguments: Arguments) -> anyhow::Result<()> {
    let mut plugin = arguments.plugin()?;
    let settings = arguments.settings()?;
    if let Some((start, end)) = arguments.startpos.zip(arguments.endpos).filter(|(start, end)| start > end) {
        return Err(WrongUsage::error(format!("--startpos {start} lies after --endpos {end}")));
    }
    let server = arguments
        .dbname
        .as_deref()
        .filter(|_| arguments.pgdata.is_none())
        .map(catalog::conninfo)
        .transpose()?;
    let wal = arguments.source.source(server.as_ref())?;
    let catalog = arguments.catalog(server.as_ref())?;
    let position = catalog.position().consistent_lsn;
    arguments.check_published(&catalog, &wal)?;

    let mut decoding = Decoding::new(catalog)
        .settings(settings)
        .two_phase(arguments.two_phase)
        .work_mem(arguments.work_mem)
        .framing(match arguments.framing {
            FramingName::Line => Framing::Line,
            FramingName::Psql => Framing::Psql,
            FramingName::Length => Framing::Length,
        });
    if let Some(lsn) = arguments.startpos {
        decoding = decoding.startpos(lsn);
    }
    if let Some(lsn) = arguments.two_phase_at {
        decoding = decoding.two_phase_at(lsn);
    }
    if let Some(lsn) = arguments.endpos {
        decoding = decoding.endpos(lsn);
    }
    if let Some(folder) = &arguments.spill_dir {
        decoding = decoding.spill_dir(folder);
    }
    let report =
        decoding.run(&wal, &mut *plugin, &mut arguments.output()?).map_err(|error| {
            match &arguments.catalog {
                Some(file) => catalog::blame(file, error),
                None => error.into(),
            }
        })?;
    explain(&report, position);
    if arguments.stats {
        print_counters(report.counters)?;
    }
    Ok(())
}

impl Arguments {
    fn plugin(&self) -> anyhow::Result<Box<dyn OutputPlugin>> {
        match &self.publish {
            None if self.plugin == "wal2json" => {
                let plugin = Wal2Json::new(&self.options).map_err(WrongUsage::error)?;
                Ok(Box::new(plugin.on_dropped_changes(warn_of_dropped_changes)))
            }
            None => Ok(by_name(&self.plugin, &self.options).map_err(WrongUsage::error)?),
            Some(_) if self.plugin != "pgoutput" => {
                Err(WrongUsage::error("--publish goes with --plugin pgoutput"))
            }
            Some(tables) => {
                Ok(Box::new(PgOutput::publishing(tables.clone(), &self.options).map_err(WrongUsage::error)?))
            }
        }
    }

    /// A misspelled table would otherwise look like one without changes.
    fn check_published(&self, catalog: &Catalog, wal: &WalSource) -> anyhow::Result<()> {
        let Some(publish) = self.publish.as_ref().filter(|publish| !publish.unknown_among(&[]).is_empty())
        else {
            return Ok(());
        };
        let mut relations = Tables::of(catalog.clone())?.relations;
        if !publish.unknown_among(&relations).is_empty() {
            // Whatever keeps the WAL from being followed is reported by the decoding itself.
            relations.extend(
                Tables::at(catalog.clone(), wal, self.endpos).into_iter().flat_map(|tables| tables.relations),
            );
        }
        for table in publish.unknown_among(&relations) {
            say(format_args!(
                "warning: --publish names {table}, but there is no such table at the start or the end of the WAL"
            ));
        }
        Ok(())
    }

    fn settings(&self) -> anyhow::Result<Settings> {
        let mut settings = Settings::default();
        for setting in &self.settings {
            let malformed = || WrongUsage::error(format!("-c {setting} lacks a value; write -c NAME=VALUE"));
            let (name, value) = setting.split_once('=').ok_or_else(malformed)?;
            settings.set(name.trim(), value.trim()).map_err(WrongUsage::error)?;
        }
        if self.unknown_types == UnknownTypes::Hex {
            settings.print_unknown_types_as_hex(|name| {
                say(format_args!("warning: values of type {name} are printed as their stored bytes"))
            });
        }
        Ok(settings)
    }

    fn catalog(&self, server: Option<&ConnInfo>) -> anyhow::Result<Catalog> {
        match (&self.catalog, &self.pgdata, &self.dbname) {
            (Some(file), ..) => Ok(Catalog::load(file)?),
            (_, Some(pgdata), Some(dbname)) => catalog::from_files(pgdata, dbname, &self.source.wal),
            _ => server.map_or(Err(WrongUsage::error("give --catalog or -d")), catalog::from_server),
        }
    }

    /// A plain file in either case: Rust's own standard output would search each write for newlines.
    fn output(&self) -> anyhow::Result<File> {
        match self.file.as_ref().filter(|path| path.as_os_str() != "-") {
            Some(path) => File::create(path).with_context(|| format!("cannot write {}", path.display())),
            None => Ok(io::stdout().as_fd().try_clone_to_owned().context("cannot write the output")?.into()),
        }
    }
}

fn warn_of_dropped_changes(Relation { schema, name, .. }: &Relation) {
    say(format_args!(
        "warning: wal2json leaves out the updates and deletes of {schema}.{name}, which has no replica identity; \
         test_decoding prints them"
    ));
}

/// Says what was left out, and why.
fn explain(report: &Report, catalog_position: Lsn) {
    let skipped = report.skipped_commits;
    let why = "a transaction that was open when the catalog was made began before the WAL that is there";
    let remedy = format!("add the earlier WAL, or pass --startpos {catalog_position}");
    match report.start_lsn {
        Some(start) if skipped > 0 => {
            say(format_args!(
                "note: output starts at {start}, after {skipped} commit(s), because {why}; {remedy}"
            ));
        }
        None => {
            say(format_args!("note: {skipped} commit(s) left out, because {why} and has not ended; {remedy}"))
        }
        Some(start) if start > report.end_lsn => {
            say(format_args!(
                "note: reading stopped at {}, before the start position {start}",
                report.end_lsn
            ));
        }
        Some(_) => {}
    }
    if let Some(timeline) = report.other_timeline {
        say(format_args!(
            "note: timeline {timeline} was not read, because it does not continue from this catalog"
        ));
    }
    if report.ends_within_record {
        say(format_args!(
            "note: the WAL ends at {} with a record that was not written whole",
            report.end_lsn
        ));
    }
}

fn print_counters(counters: Counters) -> io::Result<()> {
    let named = [
        ("total_txns", counters.total_txns),
        ("total_bytes", counters.total_bytes),
        ("spill_txns", counters.spill_txns),
        ("spill_count", counters.spill_count),
        ("spill_bytes", counters.spill_bytes),
        ("stream_txns", counters.stream_txns),
        ("stream_count", counters.stream_count),
        ("stream_bytes", counters.stream_bytes),
    ];
    named.iter().try_for_each(|(name, value)| writeln!(io::stderr(), "{name}: {value}"))
}
