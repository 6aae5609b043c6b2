//! `unwal catalog`: saves the catalog that decoding starts from.

use std::path::PathBuf;

use unwal::Catalog;

use crate::say;

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  unwal catalog --pgdata backup -d app -f app.catalog")]
pub(crate) struct Arguments {
    /// A base backup, or the data directory of a cleanly stopped cluster
    #[arg(long, short = 'D', value_name = "PATH")]
    pgdata: PathBuf,

    /// The database
    #[arg(long, short, value_name = "DBNAME")]
    dbname: String,

    /// The file to write
    #[arg(long, short)]
    file: PathBuf,

    /// Folders or segments with the WAL written during the backup, if the backup lacks it
    wal: Vec<PathBuf>,
}

pub(crate) fn run(arguments: Arguments) -> anyhow::Result<()> {
    let catalog = Catalog::from_data_directory(&arguments.pgdata, &arguments.dbname, &arguments.wal)?;
    catalog.save(&arguments.file)?;

    let (database, position) = (catalog.database(), catalog.position());
    let segment = database.format.segment_name(position.timeline, position.restart_lsn);
    say(format_args!(
        "saved the catalog of {} at {}; keep the WAL from segment {segment} on",
        database.name, position.consistent_lsn
    ));
    if let Some(oldest) = position.open_xids.first() {
        say(format_args!(
            "transaction {oldest} was open then; to decode it, keep the WAL from before it began"
        ));
    }
    Ok(())
}
