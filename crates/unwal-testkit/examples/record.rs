//! Makes the recordings in `testdata/`, or keeps one case's files to debug with. See `scripts/record`.

use std::error::Error;
use std::fs;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

use unwal_testkit::{Case, DATABASE, Profile, Recording, Row, Segment, Server, VERSIONS, testdata};

const USAGE: &str = "\
usage: scripts/record recordings                 remake testdata/recordings, on every version
       scripts/record published                  remake only the recording of pgoutput
       scripts/record demo                       remake testdata/demo, on the newest version
       scripts/record catalogs                   remake only the demo's catalog and slot; needs no server
       scripts/record case FILE VERSION FOLDER   keep a case's backup, WAL and answers in a new folder";

const NEWEST: u32 = VERSIONS[VERSIONS.len() - 1];

type Outcome = Result<(), Box<dyn Error>>;

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let outcome = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["recordings"] => recordings().and_then(|()| published()),
        ["published"] => published(),
        ["demo"] => demo().and_then(|()| catalogs()).and_then(|()| json_sample()),
        ["catalogs"] => catalogs(),
        ["case", file, version, folder] => keep(Path::new(file), version, Path::new(folder)),
        _ => Err(USAGE.into()),
    };
    if let Err(error) = outcome {
        eprintln!("{error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn record(case: &Path, version: u32, profiles: Vec<Profile>) -> Result<Recording, String> {
    let server = Server::find(version)
        .ok_or(format!("PostgreSQL {version} is missing: run scripts/install-postgres"))?;
    let case = Case::load(case);
    let recording = Recording::make_under(&server, &case, &case.profiles(profiles));
    recording.trim();
    Ok(recording)
}

fn recordings() -> Outcome {
    for version in VERSIONS {
        record(&testdata().join("recordings/source.sql"), version, Profile::basic())?
            .pack(&Recording::committed_path(version));
    }
    Ok(())
}

fn published() -> Outcome {
    record(&testdata().join("recordings/published.sql"), NEWEST, Profile::all(NEWEST))?
        .pack(&Recording::published_path());
    Ok(())
}

fn demo() -> Outcome {
    let demo = testdata().join("demo");
    let recording = record(&demo.join("source.sql"), NEWEST, Profile::basic())?;
    recording.pack(&demo.join("recording.tar.zst"));
    fs::write(demo.join("expected.txt"), Row::lines(&recording.rows()))?;

    let wal = demo.join("wal");
    if wal.exists() {
        fs::remove_dir_all(&wal)?;
    }
    fs::create_dir(&wal)?;
    let backup_end =
        Segment::list(&recording.backup().join("pg_wal")).pop().ok_or("the backup has no WAL")?;
    for segment in Segment::list(&recording.wal()).iter().filter(|segment| segment.start >= backup_end.start)
    {
        fs::write(wal.join(segment.name()), fs::read(&segment.path)?)?;
    }
    Ok(())
}

fn catalogs() -> Outcome {
    let demo = testdata().join("demo");
    let recording = Recording::open(&demo.join("recording.tar.zst"));
    let backup = recording.backup();
    unwal(&demo, &["catalog", "-d", DATABASE, "--pgdata", &backup.to_string_lossy(), "-f", "app.catalog"])?;

    // The sample slot stands after the first transaction.
    let slot = demo.join("slot");
    if slot.exists() {
        fs::remove_dir_all(&slot)?;
    }
    let rows = recording.rows();
    let commit = rows.iter().find(|row| row.data.starts_with(b"COMMIT")).ok_or("the demo has no commit")?;
    unwal(&demo, &["slot", "create", "slot", "--catalog", "app.catalog"])?;
    unwal(&demo, &["slot", "advance", "slot", "wal", "--to", &commit.lsn.to_string()])?;
    Ok(fs::remove_file(slot.join("lock"))?)
}

/// Unlike the other answers this is unwal's own: it holds the format still.
fn json_sample() -> Outcome {
    let demo = testdata().join("demo");
    let lines = unwal(&demo, &["decode", "wal", "--catalog", "app.catalog", "-P", "json"])?;
    Ok(fs::write(demo.join("sample.jsonl"), lines)?)
}

fn unwal(folder: &Path, arguments: &[&str]) -> Result<Vec<u8>, Box<dyn Error>> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["run", "--quiet", "--package", "unwal-cli", "--"]).args(arguments).current_dir(folder);
    let output = cargo.stderr(Stdio::inherit()).output()?;
    if output.status.success() {
        Ok(output.stdout)
    } else {
        Err(format!("unwal {} failed", arguments[0]).into())
    }
}

fn keep(case: &Path, version: &str, folder: &Path) -> Outcome {
    let version = version.parse()?;
    let recording = record(case, version, Profile::all(version))?;
    if folder.exists() {
        return Err(format!("{} exists already", folder.display()).into());
    }
    // Unlike a rename, cp can leave the temporary folder's file system.
    if Command::new("cp").arg("-R").arg(recording.path()).arg(folder).status()?.success() {
        Ok(())
    } else {
        Err("cp failed".into())
    }
}
