//! The wal2json plugin, against the real one.

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use unwal_testkit::{Case, Cluster, Lsn, Profile, Wal2Json, assert_same, check_each, scratch, testdata};

use crate::support::{Run, catalog, decode};

type Options = &'static [(&'static str, &'static str)];

const FORMATS: [(&str, &str); 2] = [("format-version", "1"), ("format-version", "2")];

const EVERYTHING: Options = &[
    ("include-xids", "on"),
    ("include-timestamp", "on"),
    ("include-origin", "on"),
    ("include-lsn", "on"),
    ("include-type-oids", "on"),
    ("include-column-positions", "on"),
    ("include-not-null", "on"),
    ("include-pk", "on"),
];

/// A case that has run on a server with wal2json, whose slot can be asked again and again.
struct Bench {
    cluster: Cluster,
    catalog: PathBuf,
    start: Lsn,
    end: Lsn,
}

impl Bench {
    fn new(wal2json: &Wal2Json, case: &Case) -> Bench {
        let mut cluster = wal2json.cluster(case.config());
        case.run_setup(&mut cluster);
        let (home, file) = (scratch(), cluster.data().with_file_name("app.catalog"));
        cluster.base_backup(&home.path().join("backup"));
        catalog(&home.path().join("backup"), &file).run().succeeds();
        let start = cluster.create_slot("json", "wal2json");
        case.run_body(&mut cluster);
        let end = cluster.switch_wal();
        Bench { cluster, catalog: file, start, end }
    }

    fn decode(&self) -> Command {
        let mut command = decode(&self.cluster.wal(), &self.catalog);
        command.args(["--startpos", &self.start.to_string(), "--endpos", &self.end.to_string()]);
        command
    }

    fn expected(&self, profile: &Profile) -> Vec<u8> {
        self.cluster.peek("json", profile, self.end)
    }

    fn compare(&self, profile: &Profile) {
        self.decode().args(profile.arguments()).run().succeeds().prints(&self.expected(profile));
    }

    fn compare_both_formats(&self, options: &[Options]) {
        for format in FORMATS {
            self.compare(&Wal2Json::profile(&[&[format][..], &options.concat()].concat()));
        }
    }
}

fn own_case() -> Case {
    Case::load(&testdata().join("wal2json.sql"))
}

fn demo(options: &[&str]) -> Command {
    let demo = testdata().join("demo");
    let mut command = decode(&demo.join("wal"), &demo.join("app.catalog"));
    command.args(["--plugin", "wal2json"]).args(options.iter().flat_map(|option| ["-o", option]));
    command
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn values_that_pass_through_a_file_are_as_wal2json_writes_them() {
    let Some(wal2json) = Wal2Json::find() else { return };
    let bench = Bench::new(&wal2json, &Case::load(&testdata().join("long_values.sql")));
    bench.compare_both_formats(&[]);
    bench.compare_both_formats(&[&[("write-in-chunks", "on")]]);

    let text = bench.expected(&Wal2Json::profile(&[]));
    let data = text.splitn(3, |&byte| byte == b'|').last().unwrap().trim_ascii_end();
    let framed = bench.decode().args(["-P", "wal2json", "--framing", "length"]).run();
    assert_same(
        "the message",
        &[&(data.len() as u32).to_be_bytes(), data].concat(),
        &framed.succeeds().stdout[12..],
    );
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn every_option_writes_what_wal2json_writes() {
    let Some(wal2json) = Wal2Json::find() else { return };
    let bench = Bench::new(&wal2json, &own_case());
    let shapes: &[Options] = &[
        &[],
        &[("pretty-print", "on")],
        &[("write-in-chunks", "on")],
        &[("pretty-print", "on"), ("write-in-chunks", "on")],
        &[("include-schemas", "off"), ("include-transaction", "off")],
        &[("include-types", "off")],
        &[("include-typmod", "off")],
        &[("include-domain-data-type", "on")],
        &[("include-domain-data-type", "on"), ("include-typmod", "off")],
        &[("include-domain-data-type", "on"), ("include-types", "off")],
    ];
    for shape in shapes {
        bench.compare_both_formats(&[shape]);
        bench.compare_both_formats(&[shape, EVERYTHING]);
    }
    let filters: &[Options] = &[
        &[("actions", "insert, truncate")],
        &[("actions", "update,delete"), ("write-in-chunks", "on")],
        &[("actions", "")],
        &[("add-tables", r"odd\,\ schema.a\.b\ \\d , *.whole,\*.größe")],
        &[("add-tables", r#"*.a.b\ "c"\ \\d,*.\*"#)],
        &[("add-tables", "public.*"), ("filter-tables", "*.kinds"), ("filter-tables", "public.keyed")],
        &[("add-tables", "")],
        &[("filter-tables", r"\*.*,public.KINDS")],
        &[("filter-origins", "1")],
        &[("filter-origins", "0,2, 7")],
        &[("add-msg-prefixes", "audit, prüfen")],
        &[("add-msg-prefixes", "audit,ping"), ("filter-msg-prefixes", "audit")],
    ];
    for options in filters.iter().copied().chain(EVERYTHING.chunks(1)) {
        bench.compare_both_formats(&[options]);
    }
    let settings = [("bytea_output", "escape"), ("DateStyle", "German"), ("TimeZone", "Asia/Kolkata")];
    let settings = settings.map(|(name, value)| (name.to_owned(), value.to_owned())).to_vec();
    bench.compare(&Profile { settings, ..Wal2Json::profile(EVERYTHING) });
    let outcome = bench.decode().args(["--plugin", "wal2json"]).run();
    outcome.succeeds().says("deletes of public.keyless, which").says("deletes of public.nothing, which");
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn other_cases_decode_as_with_wal2json() {
    let Some(wal2json) = Wal2Json::find() else { return };
    let names = [
        "rows/replica_identity",
        "rows/toast",
        "rows/messages_and_origins",
        "ddl/partitions",
        "types/builtin",
    ];
    check_each(names.map(|name| (name.to_owned(), name)), |name| {
        let bench = Bench::new(&wal2json, &Case::load(&testdata().join(format!("cases/{name}.sql"))));
        bench.compare_both_formats(&[EVERYTHING]);
    });
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn defaults_are_written_as_by_wal2json() {
    let Some(wal2json) = Wal2Json::find() else { return };
    let script = r#"
CREATE TABLE t (id serial PRIMARY KEY, n int DEFAULT 7, note text DEFAULT 'a "b"', plain text,
    at timestamptz DEFAULT now(), twice int GENERATED ALWAYS AS (n * 2) STORED);
-- start
INSERT INTO t DEFAULT VALUES;
ALTER TABLE t ALTER n SET DEFAULT -1, ALTER note DROP DEFAULT;
UPDATE t SET n = 2;
DELETE FROM t;"#;
    Bench::new(&wal2json, &Case::new("defaults", script))
        .compare_both_formats(&[&[("include-default", "on")], EVERYTHING]);
}

/// The option is newer than the reference, so the numbers come from what that writes without it.
#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn numbers_as_strings_are_the_same_digits_in_quotes_and_keep_nan() {
    let Some(wal2json) = Wal2Json::find() else { return };
    let script = "
CREATE TABLE t (a int2, b int4, c int8, d oid, e real, f float8, g numeric, yes bool);
-- start
INSERT INTO t VALUES (-11111, 22222, 9223372036854775807, 44444, 1.5e-20, -1e300, 10.2500, true);
INSERT INTO t VALUES (-11111, 22222, 9223372036854775807, 44444, 'NaN', '-Infinity', 'Infinity', true);";
    let bench = Bench::new(&wal2json, &Case::new("numbers", script));
    for format in FORMATS {
        let plain = String::from_utf8(bench.expected(&Wal2Json::profile(&[format]))).unwrap();
        let numbers = ["-11111", "22222", "9223372036854775807", "44444", "1.5e-20", "-1e+300", "10.2500"];
        let quote = |text: String, number: &&str| text.replace(number, &format!("\"{number}\""));
        let name = |text: String, name: &&str| text.replacen("null", &format!("\"{name}\""), 1);
        let expected = ["NaN", "-Infinity", "Infinity"].iter().fold(numbers.iter().fold(plain, quote), name);
        let profile = Wal2Json::profile(&[format, ("numeric-data-types-as-string", "on")]);
        bench.decode().args(profile.arguments()).run().succeeds().prints(expected.as_bytes());
    }
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_long_transaction_is_one_message_in_every_framing() {
    let Some(wal2json) = Wal2Json::find() else { return };
    let script = "
CREATE TABLE t (id int, doc text);
-- start
INSERT INTO t VALUES (0, 'before');
INSERT INTO t SELECT i, repeat(i || ' and so on,', 700) FROM generate_series(1, 3000) i;
INSERT INTO t SELECT i, repeat('more', 2000) FROM generate_series(1, 1000) i;
INSERT INTO t VALUES (0, 'after');";
    let bench = Bench::new(&wal2json, &Case::new("long", script));
    let psql = String::from_utf8(bench.expected(&Wal2Json::profile(&[]))).unwrap();
    let (mut lines, mut frames) = (Vec::new(), Vec::new());
    for row in psql.lines() {
        let [lsn, xid, data] = row.splitn(3, '|').collect::<Vec<_>>()[..] else { panic!("not a row") };
        lines.extend_from_slice(&[data.as_bytes(), b"\n"].concat());
        frames.extend(Lsn::parse(lsn).0.to_be_bytes());
        frames.extend(xid.parse::<u32>().unwrap().to_be_bytes());
        frames.extend(u32::try_from(data.len()).unwrap().to_be_bytes());
        frames.extend_from_slice(data.as_bytes());
    }
    assert!(psql.lines().any(|row| row.len() > 30_000_000));
    for (framing, expected) in [("psql", psql.as_bytes()), ("line", &lines), ("length", &frames)] {
        let outcome = bench.decode().args(["--plugin", "wal2json", "--framing", framing]).run();
        assert_same(framing, expected, &outcome.succeeds().stdout);
    }
}

#[test]
fn both_formats_are_json_to_another_parser() {
    let objects = |options: &[&str]| -> Vec<Value> {
        let outcome = demo(options).run();
        serde_json::Deserializer::from_slice(&outcome.succeeds().stdout)
            .into_iter()
            .map(Result::unwrap)
            .collect()
    };
    let transactions = objects(&[]);
    assert_eq!(transactions[0]["change"][1]["columnvalues"], serde_json::json!([2, "teapot", false]));
    assert_eq!(objects(&["pretty-print", "write-in-chunks"]), transactions);
    let changes = objects(&["format-version=2"]);
    assert_eq!(changes.iter().filter_map(|change| change["action"].as_str()).collect::<String>(), "BIICBUDC");
}

#[test]
fn an_option_that_wal2json_refuses_is_refused_by_name() {
    let options = [
        "format-version=3",
        "actions=upsert",
        "add-tables=orders",
        "filter-tables=a.b c.d",
        "include-pk=maybe",
        "include-unchanged-toast=on",
    ];
    for option in options {
        demo(&[option]).run().fails(2).says(option.split_once('=').unwrap().0).prints(b"");
    }
}
