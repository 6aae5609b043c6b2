//! The WAL of a script and the catalog before it, in a folder that a later run can use again.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use unwal_testkit::{Case, Cluster, DATABASE, Lsn, Server, scratch};

use crate::binary;

/// The folder holds `wal/`, `backup/` and, written last, `range`.
pub(crate) struct Recording {
    pub(crate) wal: PathBuf,
    /// Made anew for each run, since the program that is measured may have another format.
    pub(crate) catalog: PathBuf,
    pub(crate) start: Lsn,
    pub(crate) end: Lsn,
}

impl Recording {
    pub(crate) fn made_once(folder: &Path, script: &str) -> Recording {
        if !folder.join("range").exists() {
            record(folder, &Case::new("growth", script));
        }
        let range = fs::read_to_string(folder.join("range")).unwrap();
        let (start, end) = range.split_once(' ').unwrap();
        let catalog = folder.join("app.catalog");
        let mut save = Command::new(binary::path());
        succeed(
            save.args(["catalog", "-d", DATABASE, "-D"]).arg(folder.join("backup")).arg("-f").arg(&catalog),
        );
        Recording { wal: folder.join("wal"), catalog, start: Lsn::parse(start), end: Lsn::parse(end) }
    }

    pub(crate) fn wal_bytes(&self) -> u64 {
        self.end.0 - self.start.0
    }
}

fn record(folder: &Path, case: &Case) {
    let mut config = case.config();
    config.initdb.push("--wal-segsize=16".to_owned());
    // After a checkpoint every page is logged whole again, and ten times the work would be 28 times the WAL.
    config.settings.extend(["shared_buffers=512MB", "checkpoint_timeout=1d"].map(String::from));
    let (home, mut cluster) = (scratch(), Cluster::with_config(Server::newest(), &config));
    case.run_setup(&mut cluster);
    cluster.psql("CREATE PUBLICATION pub FOR ALL TABLES");
    cluster.base_backup(&home.path().join("backup"));
    let start = cluster.value("SELECT pg_current_wal_insert_lsn()");
    case.run_body(&mut cluster);
    let end = cluster.switch_wal();
    cluster.crash();
    fs::create_dir_all(folder).unwrap();
    // The folder may be on another file system.
    succeed(Command::new("mv").arg(home.path().join("backup")).arg(folder));
    succeed(Command::new("mv").arg(cluster.wal()).arg(folder.join("wal")));
    fs::write(folder.join("range"), format!("{start} {end}")).unwrap();
}

fn succeed(command: &mut Command) {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}
