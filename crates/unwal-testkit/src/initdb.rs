//! Makes data directories. initdb takes longer than most tests, so its default result is cached.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use crate::files::{self, OrPanic};
use crate::process::{as_server, give_to_server, run};
use crate::{DATABASE, Server};

/// Small segments make tests quick, and put many records across a segment's edge.
const DEFAULTS: &[&str] =
    &["--no-sync", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--wal-segsize=1"];

/// Makes a data directory that holds the test database. Later `arguments` override the defaults.
pub(crate) fn create(server: &Server, data: &Path, arguments: &[String]) {
    if !arguments.is_empty() {
        return initialise(server, data, arguments);
    }
    let cached = cache_path(server);
    let lock_path = cached.with_extension("lock");
    let lock = File::create(&lock_path).or_panic(&lock_path);
    lock.lock().or_panic(&lock_path);
    if cached.exists() {
        drop(lock);
        return files::copy_tree(&cached, data, &give_to_server);
    }
    initialise(server, data, &[]);
    // An interrupted copy must never be taken for a whole one.
    let partial = cached.with_extension("partial");
    if partial.exists() {
        files::remove(&partial);
    }
    files::copy_tree(data, &partial, &|_| ());
    fs::rename(&partial, &cached).or_panic(&cached);
}

/// The cache lies beside the test's executable, where `cargo clean` removes it.
fn cache_path(server: &Server) -> PathBuf {
    let executable = std::env::current_exe().expect("the running program has a path");
    let folder = executable.with_file_name("unwal-initdb");
    fs::create_dir_all(&folder).or_panic(&folder);
    let postgres = server.bin().join("postgres");
    let mut key = DefaultHasher::new();
    (&postgres, postgres.metadata().or_panic(&postgres).modified().ok(), DEFAULTS).hash(&mut key);
    folder.join(format!("{}-{:016x}", server.version(), key.finish()))
}

fn initialise(server: &Server, data: &Path, arguments: &[String]) {
    run(as_server(server.command("initdb")).args(DEFAULTS).args(arguments).arg(data));
    // Each database is some 300 files to copy and to back up.
    single_user(server, data, "template1", &format!("CREATE DATABASE {DATABASE}\nDROP DATABASE postgres\n"));
}

/// Makes a stopped cluster hand out `xid` next.
pub(crate) fn set_next_xid(server: &Server, data: &Path, xid: u32) {
    const XIDS_PER_FILE: u32 = 1 << 20;
    // Rows that are not frozen could seem to come from the future after the jump.
    for database in ["template1", DATABASE] {
        single_user(server, data, database, "VACUUM FREEZE\n");
    }
    let xid_text = xid.to_string();
    run(as_server(server.command("pg_resetwal")).args(["-x", &xid_text, "-u", &xid_text]).arg(data));
    // The server expects the status file of that xid to exist: two bits for each transaction.
    let statuses = data.join(format!("pg_xact/{:04X}", xid / XIDS_PER_FILE));
    if !statuses.exists() {
        files::write(&statuses, vec![0; XIDS_PER_FILE as usize / 4]);
        give_to_server(&statuses);
    }
}

/// Turns the page checksums of a stopped cluster on or off.
pub(crate) fn set_checksums(server: &Server, data: &Path, wanted: bool) {
    let control = run(server.command("pg_controldata").arg(data));
    let are_off = control.lines().any(|line| line.starts_with("Data page checksum") && line.ends_with(" 0"));
    if wanted == are_off {
        let action = if wanted { "--enable" } else { "--disable" };
        run(as_server(server.command("pg_checksums")).args([action, "--no-sync"]).arg(data));
    }
}

/// Runs statements, one to a line, on a stopped cluster.
fn single_user(server: &Server, data: &Path, database: &str, statements: &str) {
    let mut command = as_server(server.command("postgres"));
    command.args(["--single", "-F", "-c", "exit_on_error=on", "-D"]).arg(data).arg(database);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut child = command.spawn().or_panic(server.bin());
    child.stdin.take().expect("stdin is piped").write_all(statements.as_bytes()).or_panic(data);
    let output = child.wait_with_output().or_panic(data);
    assert!(output.status.success(), "{statements}{}", String::from_utf8_lossy(&output.stderr));
}
