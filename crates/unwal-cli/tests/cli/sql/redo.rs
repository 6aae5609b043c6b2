//! What redo has beside rows: `TRUNCATE`, sequences, encodings, DDL, and its refusals.

use unwal_testkit::{Cluster, Config, Server};

use super::{Source, oldest_and_newest};
use crate::support::{Run, unwal};

#[test]
fn truncations_are_redone_and_sequences_are_never_behind() {
    let setup = r#"
        CREATE TABLE base (id serial PRIMARY KEY); CREATE TABLE heir () INHERITS (base);
        CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE part PARTITION OF parted DEFAULT;
        CREATE TABLE child (id int REFERENCES parted);
        CREATE SEQUENCE U&"it's\000A\\q" INCREMENT -3; CREATE SEQUENCE cached CACHE 50; CREATE SEQUENCE early;
        INSERT INTO base SELECT FROM generate_series(1, 100); INSERT INTO heir VALUES (0);
        INSERT INTO parted VALUES (1); INSERT INTO child VALUES (1); SELECT nextval('early')"#;
    let changes = r#"
        BEGIN; TRUNCATE ONLY base RESTART IDENTITY; INSERT INTO base SELECT FROM generate_series(1, 40); COMMIT;
        TRUNCATE parted CASCADE; INSERT INTO base DEFAULT VALUES;
        BEGIN; SELECT nextval(E'"it''s\n\\q"') FROM generate_series(1, 70); ROLLBACK;
        SELECT nextval('cached'), nextval('early') FROM generate_series(1, 5)"#;
    let steps = "SELECT nextval(seqrelid) * sign(seqincrement)::int FROM pg_sequence ORDER BY seqrelid";
    oldest_and_newest(|server| {
        let source = Source::new(server, setup);
        source.cluster.psql(changes);
        let script = source.assert_redone(&mut source.command(&["sequences=on"]));
        assert!(script.contains("TRUNCATE ONLY public.base RESTART IDENTITY;"), "{script}");
        let [publisher, copy] = ["app", "copy"].map(|database| -> Vec<i64> {
            String::from_utf8(source.query(database, steps))
                .unwrap()
                .lines()
                .map(|n| n.parse().unwrap())
                .collect()
        });
        assert_eq!(copy.len(), 4);
        assert!(
            copy.iter().zip(&publisher).all(|(copy, publisher)| copy >= publisher),
            "{copy:?} {publisher:?}"
        );
    });
}

#[test]
fn a_truncation_empties_nothing_that_the_source_kept() {
    let setup = "CREATE TABLE parted (id int) PARTITION BY LIST (id); CREATE TABLE part PARTITION OF parted DEFAULT;
        CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE child (id int CONSTRAINT link REFERENCES parent);
        INSERT INTO parted VALUES (1); INSERT INTO parent VALUES (1); INSERT INTO child VALUES (1)";
    let mut source = Source::new(Server::newest(), setup);
    source.next("ALTER TABLE child DROP CONSTRAINT link; TRUNCATE parent CASCADE");
    source.replay(&source.command(&[]).run(), "copy").fails(3).says("foreign key");
    assert_eq!(source.query("copy", "TABLE child"), source.query("app", "TABLE child"));

    let (detach, attach) =
        ("ALTER TABLE parted DETACH PARTITION part", "ALTER TABLE parted ATTACH PARTITION part DEFAULT");
    source.next(&format!("{detach}; TRUNCATE parted; {attach}"));
    source.command(&[]).run().fails(1).says("lacks a partition").says("ignore-ddl");
    source.next(&format!("{detach}; {attach}; TRUNCATE parted, parent, child"));
    source.assert_redone(&mut source.command(&[]));
}

#[test]
fn a_script_names_its_encoding() {
    let config = Config { initdb: vec!["--encoding=WIN1251".into()], ..Config::default() };
    let cluster = Cluster::with_config(Server::newest(), &config);
    cluster.psql("SET client_encoding = 'UTF8'; CREATE TABLE т (я text)");
    let mut source = Source::of(cluster);
    for setting in ["client_encoding=UTF8", "client_encoding=SQL_ASCII", "quote_all_identifiers=on"] {
        source.next("SET client_encoding = 'UTF8'; INSERT INTO т VALUES ('жук\\')");
        source.assert_redone(source.command(&[]).args(["-c", setting]));
    }
}

#[test]
fn what_would_give_wrong_rows_is_an_error() {
    let setup =
        "CREATE TABLE t (id int PRIMARY KEY, a text, b text, n numeric(5, 1), g int GENERATED ALWAYS AS (id) STORED);
        CREATE TABLE bare (a int); CREATE TYPE pair AS (a int, b int);
        CREATE TYPE e AS ENUM ('x', 'y'); CREATE TABLE moods (v e);
        CREATE TABLE numbered (code int PRIMARY KEY, id int GENERATED ALWAYS AS IDENTITY, n int);
        CREATE TABLE spans (v opaque4);
        CREATE ROLE plain; GRANT ALL ON numbered TO plain";
    let mut source = Source::new(Server::newest(), &crate::support::with_unknown_type(setup));

    source.next("INSERT INTO numbered (code) VALUES (1); UPDATE numbered SET n = 1");
    let mut decoded = source.command(&["triggers"]).run();
    decoded.stdout.splice(0..0, *b"SET ROLE plain;\n");
    source.replay(&decoded, "copy").succeeds();
    assert_eq!(source.rows("copy"), source.rows("app"));
    source.next("UPDATE numbered SET id = DEFAULT");
    source.replay(&source.command(&["triggers"]).run(), "copy").fails(3).says("no rows");

    source.next("INSERT INTO spans VALUES ('1')");
    source
        .command(&[])
        .args(["--unknown-types", "hex"])
        .run()
        .fails(1)
        .prints(b"")
        .says("type public.opaque4");

    for change in ["UPDATE bare SET a = 2", "DELETE FROM bare"] {
        source.next(&format!("INSERT INTO bare VALUES (1); {change}"));
        source.command(&[]).run().fails(1).says("public.bare").says("no replica identity").names_an_lsn();
    }

    source.next(
        r#"ALTER TABLE bare ADD U&"c\000A\\q" text DEFAULT E'\n\\q'; INSERT INTO t VALUES (1, 'a', 'b')"#,
    );
    let decoded = source.command(&[]).run();
    assert!(String::from_utf8_lossy(&decoded.stdout).contains(r#"column U&"c\000a\\q" added"#));
    source.replay(&decoded, "copy").succeeds();
    assert_eq!(source.query("copy", "TABLE t"), b"1|a|b||1\n");

    for (ddl, reason) in [
        (
            "ALTER TABLE t RENAME a TO c; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME c TO b",
            "another column",
        ),
        ("ALTER TABLE t DROP b; ALTER TABLE t ADD b text", "another column"),
        ("ALTER TABLE t ALTER n TYPE numeric(9, 4)", "another type"),
        ("ALTER TABLE t ALTER a TYPE text USING a || '!'", "other values"),
        ("ALTER TABLE t ALTER g DROP EXPRESSION", "no longer generated"),
        (
            "ALTER TABLE t ADD p pair[]; ALTER TYPE pair DROP ATTRIBUTE a, ADD ATTRIBUTE c int",
            "other attributes",
        ),
        ("ALTER TABLE t RENAME TO was; CREATE TABLE t (LIKE was INCLUDING ALL)", "another table"),
        ("ALTER TYPE e RENAME VALUE 'x' TO 'z'; ALTER TYPE e RENAME VALUE 'y' TO 'x'", "another value"),
    ] {
        source.next(&format!("BEGIN; {ddl}; INSERT INTO t SELECT count(*) + 1, 'a' FROM t; COMMIT"));
        let refused = source.command(&[]).run();
        refused.fails(1).says(reason).says("ignore-ddl");
        assert!(!String::from_utf8_lossy(&refused.stdout).contains("INSERT"));
        assert!(
            String::from_utf8_lossy(&source.command(&["ignore-ddl"]).run().succeeds().stdout)
                .contains("INSERT")
        );
    }
}

#[test]
fn options_that_contradict_each_other_are_wrong_usage() {
    for [first, second] in
        [["undo", "sequences"], ["psql=off", "check-rows"], ["undo", "redo"], ["psql", "undo=maybe"]]
    {
        let arguments = ["decode", "wal", "--catalog", "catalog", "-P", "sql", "-o", first, "-o", second];
        unwal().args(arguments).run().fails(2).says(second.split('=').next().unwrap());
    }
}

#[test]
fn an_unknown_option_is_called_that_whatever_its_value() {
    let arguments = ["decode", "wal", "--catalog", "catalog", "-P", "sql", "-o", "publication_names=orders"];
    unwal().args(arguments).run().fails(2).says("sql has no option \"publication_names\"");
}
