//! Each write, sync, truncation and rename fails in turn, and the slot loses nothing.
#![cfg(all(target_os = "linux", target_env = "gnu"))]

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use unwal_testkit::{assert_same, check_each, testdata};

use super::Slot;
use super::commands::demo;
use crate::support::{Outcome, Run};

fn shim() -> &'static Path {
    static SHIM: OnceLock<PathBuf> = OnceLock::new();
    SHIM.get_or_init(|| {
        let library = Path::new(env!("CARGO_TARGET_TMPDIR")).join("libshim.so");
        let mut rustc = Command::new(std::env::var_os("RUSTC").unwrap_or("rustc".into()));
        rustc.args(["--edition=2024", "--crate-type=cdylib", "-o"]).arg(&library);
        rustc.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/slots/shim.rs")).run().succeeds();
        library
    })
}

/// Runs a command with a fault at each call in turn, and `check` after each. Returns the kinds of call.
fn at_each_call(
    fault: &str,
    prepare: impl Fn() -> (Slot, Command),
    check: impl Fn(&Slot, &Outcome),
) -> BTreeSet<String> {
    let mut calls = BTreeSet::new();
    for at in 0.. {
        let (slot, mut command) = prepare();
        let outcome =
            command.env("LD_PRELOAD", shim()).env("FAULT", fault).env("FAULT_AT", at.to_string()).run();
        let Some(call) = outcome.stderr.lines().find_map(|line| line.strip_prefix("injected into ")) else {
            outcome.succeeds();
            break;
        };
        // Only the process id in the lock file may fail to be written without a word.
        if fault != "kill" && (at >= 2 || !outcome.status.success()) {
            outcome.fails(1).says("error: ");
        }
        calls.insert(call.to_owned());
        check(&slot, &outcome);
    }
    calls
}

#[test]
fn the_file_gets_each_row_once_whichever_call_of_get_fails() {
    let (wal, fresh, expected) = demo();
    check_each(["once", "from", "kill"].map(|fault| (fault.to_owned(), fault)), |fault| {
        let prepare = || {
            let slot = Slot::copy_of(&fresh.folder());
            let command = slot.get_to_file(&wal);
            (slot, command)
        };
        let calls = at_each_call(fault, prepare, |slot, outcome| {
            slot.get_to_file(&wal).run().succeeds().is_quiet();
            assert_same(&outcome.stderr, &expected, &slot.written());
            slot.snapshot();
        });
        assert!(calls.iter().eq(["fdatasync", "fsync", "ftruncate", "rename", "write"]), "{calls:?}");
    });
}

#[test]
fn redirected_output_is_synced_before_the_slot_moves() {
    let (wal, fresh, expected) = demo();
    let prepare = || {
        let slot = Slot::copy_of(&fresh.folder());
        let mut command = slot.read("get", &wal);
        command.stdout(File::create(slot.output()).unwrap());
        (slot, command)
    };
    let calls = at_each_call("once", prepare, |slot, outcome| {
        let again = slot.read("peek", &wal).run();
        if again.succeeds().stdout != expected {
            assert!(!outcome.stderr.contains("fdatasync") && again.stdout.is_empty(), "{}", outcome.stderr);
            assert_same(&outcome.stderr, &expected, &slot.written());
        }
    });
    assert!(calls.contains("fdatasync"), "{calls:?}");
}

#[test]
fn a_creation_that_fails_leaves_a_whole_slot_or_can_be_repeated() {
    let demo = testdata().join("demo");
    let expected = fs::read(demo.join("expected.txt")).unwrap();
    let create = |slot: &Slot| {
        let mut command = slot.command("create");
        command.arg("--catalog").arg(demo.join("app.catalog"));
        command
    };
    let prepare = || {
        let slot = Slot::unmade();
        let command = create(&slot);
        (slot, command)
    };
    let calls = at_each_call("kill", prepare, |slot, _| {
        if !slot.command("status").run().status.success() {
            create(slot).run().succeeds();
        }
        slot.read("peek", &demo.join("wal")).run().succeeds().prints(&expected);
        slot.snapshot();
    });
    assert!(calls.contains("rename"), "{calls:?}");
}
