//! Wrong usage is explained, and exits with 2.

use unwal_testkit::testdata;

use crate::support::{Run, decode, unwal};

#[test]
fn help_and_version_go_to_standard_output() {
    for arguments in ["--help", "--version", "decode --help", "catalog --help"] {
        assert!(!unwal().args(arguments.split(' ')).run().succeeds().is_quiet().stdout.is_empty());
    }
}

#[test]
fn missing_and_conflicting_arguments_are_wrong_usage() {
    for arguments in [
        "",
        "frobnicate",
        "catalog",
        "catalog --pgdata backup -d app",
        "decode",
        "decode wal",
        "decode --catalog app.catalog",
        "decode wal --pgdata backup",
        "decode wal --catalog app.catalog --pgdata backup -d app",
    ] {
        unwal().args(arguments.split_whitespace()).run().fails(2).prints(b"");
    }
}

#[test]
fn a_bad_value_is_wrong_usage_and_is_named() {
    let demo = testdata().join("demo");
    for (flag, value, named) in [
        ("--framing", "morse", "morse"),
        ("--startpos", "yesterday", "yesterday"),
        ("--endpos", "0/G", "0/G"),
        ("--work-mem", "plenty", "plenty"),
        ("--plugin", "nonesuch", "nonesuch"),
        ("-o", "nonesuch=on", "nonesuch"),
        ("-o", "include-xids=perhaps", "perhaps"),
        ("-c", "nonesuch=1", "nonesuch"),
        ("-c", "TimeZone=Mars/Olympus", "Mars/Olympus"),
    ] {
        decode(&demo.join("wal"), &demo.join("app.catalog"))
            .args([flag, value])
            .run()
            .fails(2)
            .says(named)
            .prints(b"");
    }
}

#[test]
fn completions_and_manual_pages_know_the_options() {
    let folder = unwal_testkit::scratch();
    unwal().arg("manual").arg(folder.path()).run().succeeds().is_quiet();
    let page = std::fs::read_to_string(folder.path().join("unwal-slot-get.1")).unwrap();
    assert!(page.contains(r"\-\-work\-mem") && folder.path().join("unwal.1").exists());
    assert!(page.contains(".SH EXAMPLES\n  unwal slot get "));
    for shell in ["bash", "zsh", "fish"] {
        let script = unwal().args(["completions", shell]).run();
        assert!(String::from_utf8_lossy(&script.succeeds().stdout).contains("work-mem"), "{shell}");
    }
}

#[test]
fn the_help_of_every_command_has_an_example_of_it() {
    let folder = unwal_testkit::scratch();
    unwal().arg("manual").arg(folder.path()).run().succeeds();
    for page in std::fs::read_dir(folder.path()).unwrap() {
        let command = page.unwrap().path().file_stem().unwrap().to_string_lossy().replace('-', " ");
        let help = unwal().args(command.split(' ').skip(1)).arg("--help").run();
        let help = String::from_utf8_lossy(&help.succeeds().stdout).into_owned();
        let examples = help.split_once("\nExample").map_or("", |(_, examples)| examples);
        assert!(examples.contains(&format!("\n  {command} ")), "{command} has no example");
    }
}
