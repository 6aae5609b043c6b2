//! Transactions past the memory budget go to files that nobody else sees and that never stay behind.

use std::fs;
use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};

use unwal_testkit::{Case, Recording, Server};

use crate::support::{Fixture, NEWEST, Outcome, Run, limited};

fn spilling(fixture: &Fixture, folder: &Path) -> Command {
    let mut command = fixture.decode();
    command.args(["--work-mem", "64kB", "--spill-dir"]).arg(folder);
    command
}

fn counter(outcome: &Outcome, name: &str) -> usize {
    let value =
        outcome.stderr.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")?.parse().ok());
    value.unwrap_or_else(|| panic!("no {name} in:\n{}", outcome.stderr))
}

#[track_caller]
fn assert_empty(folder: &Path) {
    let left: Vec<_> = fs::read_dir(folder).unwrap().collect();
    assert!(left.is_empty(), "left behind: {left:?}");
}

#[test]
fn spilling_changes_the_counters_but_not_the_output_and_leaves_no_file() {
    let fixture = Fixture::unpack(NEWEST);
    let folder = fixture.folder("spill");
    let in_memory = fixture.decode().arg("--stats").run();
    let spilled = spilling(&fixture, &folder).arg("--stats").run();
    let commits = fixture.recording.rows().iter().filter(|row| row.data.starts_with(b"COMMIT")).count();
    for outcome in [&in_memory, &spilled] {
        outcome.succeeds().prints(&fixture.expected());
        assert_eq!(counter(outcome, "total_txns"), commits);
        assert!(counter(outcome, "total_bytes") > 0);
    }
    for name in ["spill_txns", "spill_count", "spill_bytes"] {
        assert_eq!(counter(&in_memory, name), 0, "{name}");
        assert!(counter(&spilled, name) > 0, "{name}");
    }
    assert_empty(&folder);
}

#[test]
fn a_spill_folder_that_cannot_be_used_is_an_error_that_names_it() {
    let fixture = Fixture::unpack(NEWEST);
    // Permissions would not stop root, but nobody can make a file inside another.
    let folder = fixture.catalog.join("spill");
    let outcome = spilling(&fixture, &folder).run();
    outcome.fails(1).says(&folder.to_string_lossy()).prints_between(b"", &fixture.expected());
}

#[test]
fn a_full_disk_is_an_error_that_names_the_spill_folder_and_leaves_no_file() {
    let fixture = Fixture::unpack(NEWEST);
    let folder = fixture.folder("spill");
    // With the signal ignored, a write past the size limit fails as it would on a full disk.
    let outcome = limited("trap '' XFSZ && ulimit -f 8", &spilling(&fixture, &folder)).run();
    outcome.fails(1).says(&folder.to_string_lossy()).prints_between(b"", &fixture.expected());
    assert_empty(&folder);
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn spill_files_are_private_and_vanish_when_the_process_is_killed() {
    let script = "-- skip: text text-spill text-local\nCREATE TABLE events (note text);\n-- start\n\
                  INSERT INTO events SELECT repeat('x', 1000) FROM generate_series(1, 10000)";
    let fixture = Fixture::new(Recording::make(Server::newest(), &Case::new("large", script)));
    let folder = fixture.folder("spill");
    let mut child = spilling(&fixture, &folder).stdout(Stdio::piped()).spawn().unwrap();
    // Output has begun and the rest does not fit the pipe, so it waits with the transaction on disk.
    child.stdout.as_mut().unwrap().read_exact(&mut [0; 100]).unwrap();
    let modes = cfg!(target_os = "linux").then(|| modes_of_open_files(child.id(), &folder));
    child.kill().unwrap();
    assert_eq!(child.wait().unwrap().code(), None, "it ended before it was killed");
    assert_empty(&folder);
    if let Some(modes) = modes {
        assert!(!modes.is_empty(), "no spill file was open");
        assert!(modes.iter().all(|mode| mode & 0o077 == 0), "others may open a spill file: {:o}", modes[0]);
    }
}

fn modes_of_open_files(process: u32, folder: &Path) -> Vec<u32> {
    use std::os::unix::fs::MetadataExt;

    let links = fs::read_dir(format!("/proc/{process}/fd")).unwrap().map(|entry| entry.unwrap().path());
    let inside = links.filter(|link| fs::read_link(link).is_ok_and(|target| target.starts_with(folder)));
    inside.filter_map(|link| Some(link.metadata().ok()?.mode())).collect()
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_hundred_thousand_subtransactions_spill_with_a_few_open_files() {
    let script = "-- skip: text text-spill text-local\nCREATE TABLE events (id int);\n-- start\n\
                  DO $$ BEGIN FOR i IN 1..100000 LOOP \
                      BEGIN INSERT INTO events VALUES (i); EXCEPTION WHEN division_by_zero THEN NULL; END; \
                  END LOOP; END $$";
    let fixture = Fixture::new(Recording::make(Server::newest(), &Case::new("many", script)));
    let command = spilling(&fixture, &fixture.folder("spill"));
    limited("ulimit -n 32", &command).run().succeeds().prints(&fixture.expected());
}
