//! A backup in tar format gives the catalog that its plain form does.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use unwal_testkit::{Cluster, Profile, Server, scratch};

use crate::support::{Run, catalog, decode, edit};

fn tar_backup(cluster: &Cluster, target: &str) -> Command {
    let mut command = cluster.client("pg_basebackup");
    command.args(["--no-sync", "--checkpoint=fast", "--format=tar", "-D", target]);
    command
}

/// Takes a backup in each form that the server's build offers, and returns where they are.
fn take_backups(cluster: &Cluster, home: &Path) -> Vec<PathBuf> {
    let take = |(index, option): (usize, &str)| {
        let folder = home.join(index.to_string());
        let outcome = tar_backup(cluster, folder.to_str().unwrap()).arg(option).run();
        let is_unsupported =
            ["not support", "compression level"].iter().any(|words| outcome.stderr.contains(words));
        (!is_unsupported).then(|| outcome.succeeds()).map(|_| folder)
    };
    ["--no-password", "--gzip", "--compress=lz4", "--compress=zstd"]
        .into_iter()
        .enumerate()
        .filter_map(take)
        .collect()
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn every_compression_works_with_rewritten_catalogs_in_a_tablespace() {
    let home = scratch();
    let mut cluster = Cluster::new(Server::newest());
    let space = cluster.data().with_file_name("space");
    cluster.psql(&format!(
        "COPY (SELECT WHERE false) TO PROGRAM 'mkdir {0}'; CREATE TABLESPACE space LOCATION '{0}';
         CREATE TYPE mood AS ENUM ('calm'); CREATE TABLE notes (mood mood) TABLESPACE pg_default;
         VACUUM FULL pg_class, pg_enum, pg_database;
         \\connect template1
         ALTER DATABASE app SET TABLESPACE space;",
        space.display()
    ));
    let backups = take_backups(&cluster, home.path());
    cluster.create_slot("slot", "test_decoding");
    cluster.psql("ALTER TABLE notes ADD n int; INSERT INTO notes VALUES ('calm', 1)");
    let expected = cluster.peek("slot", &Profile::text(), cluster.switch_wal());
    cluster.stop();

    let file = home.path().join("app.catalog");
    for pgdata in backups.iter().chain([&backups[0].join("base.tar")]) {
        catalog(pgdata, &file).run().succeeds();
        decode(&cluster.wal(), &file).args(Profile::text().arguments()).run().succeeds().prints(&expected);
    }

    // Cut between two entries, within one, and within a compressed stream.
    for (backup, kept) in
        [(&backups[0], 1024), (&backups[0], 1_000_000), (&backups[backups.len() - 1], 500_000)]
    {
        let mut names = fs::read_dir(backup).unwrap().map(|entry| entry.unwrap().path());
        let base = names.find(|path| path.to_string_lossy().contains("base.tar")).unwrap();
        let whole = fs::read(&base).unwrap();
        edit(&base, |bytes| bytes.truncate(kept));
        catalog(backup, &file).run().fails(1).says("base.tar");
        fs::write(base, whole).unwrap();
    }
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_backup_can_come_through_a_pipe_and_leaves_no_files() {
    let home = scratch();
    let temporary = scratch();
    let file = home.path().join("app.catalog");
    let mut cluster = Cluster::new(Server::newest());
    cluster.psql("CREATE TABLE notes (n int); VACUUM FULL pg_attribute");
    let mut backup = tar_backup(&cluster, "-").args(["-X", "fetch"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut reader = catalog(Path::new("-"), &file);
    reader.env("TMPDIR", temporary.path()).stdin(backup.stdout.take().unwrap()).run().succeeds();
    assert!(backup.wait().unwrap().success());
    assert_eq!(fs::read_dir(temporary.path()).unwrap().count(), 0);

    cluster.create_slot("slot", "test_decoding");
    cluster.psql("INSERT INTO notes VALUES (1)");
    let expected = cluster.peek("slot", &Profile::text(), cluster.switch_wal());
    cluster.stop();
    decode(&cluster.wal(), &file).args(Profile::text().arguments()).run().succeeds().prints(&expected);
}
