//! `unwal history`, on a server at `wal_level = replica` where nothing was prepared.

use std::process::Command;

use unwal_testkit::{Cluster, Config, Server};

use crate::support::{Run, each_server, unwal};

fn cluster(server: &Server) -> Cluster {
    let settings = vec!["wal_level=replica".to_owned(), "track_commit_timestamp=on".to_owned()];
    Cluster::with_config(server, &Config { settings, ..Config::default() })
}

fn history(cluster: &Cluster, table: &str, condition: &str) -> Command {
    let mut command = unwal();
    command.args(["history", "-d", &cluster.conninfo(), "--table", table, "--where", condition]);
    command
}

/// Each change as its kind, and the values of `v` before and after it.
#[track_caller]
fn changes(command: &mut Command) -> Vec<String> {
    let outcome = command.arg("--json").run();
    let change = |line: &str| {
        let line: serde_json::Value = serde_json::from_str(line).unwrap();
        let words = [&line["kind"], &line["old"]["v"], &line["new"]["v"]];
        Vec::from_iter(words.into_iter().filter_map(|word| word.as_str())).join(" ")
    };
    String::from_utf8_lossy(&outcome.succeeds().stdout).lines().map(change).collect()
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_row_is_followed_through_changes_of_key_and_partition_in_both_directions() {
    each_server(|server| {
        let cluster = cluster(server);
        cluster.psql(
            "CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
             CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (100); CREATE TABLE high PARTITION OF t DEFAULT;
             INSERT INTO t VALUES (3, 'a'), (4, 'other'); UPDATE t SET id = 7, v = 'b' WHERE id = 3;
             INSERT INTO t VALUES (3, 'reuses the old key'); BEGIN; DELETE FROM t; ROLLBACK; CHECKPOINT;
             UPDATE t SET id = id + 100, v = v || 'c'; ALTER TABLE t RENAME id TO number;
             INSERT INTO t VALUES (7, 'second'); UPDATE t SET v = 'd' WHERE number = 107; DELETE FROM t WHERE number > 100;
             TRUNCATE high; TRUNCATE t; INSERT INTO t VALUES (107, 'unrelated')",
        );
        let first = ["insert a", "update a b", "delete b", "insert bc", "update bc d", "delete d"];
        let both = [&first[..4], &["insert second"], &first[4..], &["truncate"]].concat();
        assert_eq!(changes(&mut history(&cluster, "t", "id=7")), both);
        assert_eq!(changes(&mut history(&cluster, "t", "NUMBER = '007'")), both);
        assert_eq!(changes(&mut history(&cluster, "t", "v=d")), first);
        assert_eq!(changes(history(&cluster, "t", "v=d").args(["--op", "update"])), [first[1], first[4]]);
    });
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_row_that_leaves_the_chosen_partitions_is_not_taken_for_the_next_insert() {
    let cluster = cluster(Server::newest());
    cluster.psql(
        "CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id); CREATE TABLE high PARTITION OF t DEFAULT;
         CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (100);
         CREATE TABLE lower PARTITION OF t FOR VALUES FROM (-100) TO (0);
         INSERT INTO t VALUES (7, 'a');
         BEGIN; UPDATE t SET id = 107; INSERT INTO t VALUES (8, 'b'); COMMIT; UPDATE t SET id = -8 WHERE id = 8",
    );
    assert_eq!(changes(&mut history(&cluster, "low*", "id=7")), ["insert a", "delete a"]);
    assert_eq!(
        changes(history(&cluster, "t", "id=7").args(["--exclude-table", "high"])),
        ["insert a", "delete a"]
    );
    assert_eq!(changes(&mut history(&cluster, "low*", "id=8")), ["insert b", "delete b", "insert b"]);
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_value_matches_the_rows_that_it_does_in_the_server_or_is_refused() {
    let cluster = cluster(Server::newest());
    cluster.psql(
        "CREATE DOMAIN moment AS timestamptz; CREATE TYPE mood AS ENUM ('calm', 'cross');
         CREATE TABLE t (v text, day date, clock time, local timestamp, at moment, span interval, list int[]);
         INSERT INTO t SELECT v, at::date, at::time, at::timestamp, at::timestamptz, span::interval, list::int[]
         FROM (VALUES ('a', '2024-03-01 14:05+01', '1 hour', '{1,2}'), ('b', '2024-03-01 13:05+00', '2 days', '{3}'),
                      ('c', '0044-03-15 00:00+00 BC', NULL, NULL), ('d', '0044-03-15 00:00+00', NULL, NULL))
              AS given (v, at, span, list);
         INSERT INTO t (v, day, at) VALUES ('e', '-infinity', 'infinity'), ('f', NULL, '2012-06-01 08:00+00'),
                                           ('g', NULL, '2005-06-01 09:00+00'), ('h', NULL, '1975-06-01 04:30+00');
         ALTER TABLE t ADD mood mood; INSERT INTO t (v, mood) VALUES ('i', 'calm')",
    );
    for (column, value) in [
        ("day", "1 March 2024"),
        ("day", "2024-03-01 23:00"),
        ("day", "2024-03-02"),
        ("day::text", "0044-03-15 BC"),
        ("day", "-Infinity"),
        ("clock", "2:05 pm"),
        ("local", "2024-03-01T14:05"),
        ("local", "2024-03-01 13:05:00.000+09"),
        ("at", "2024-03-01 14:05 Europe/Berlin"),
        ("at", "2024-03-01T13:05Z"),
        ("at", "Fri Mar 01 08:05:00 2024 EST"),
        ("at", "2024-03-01 13:05+01"),
        ("at", "2012-06-01 12:00 MSK"),
        ("at", "2005-06-01 12:00 MSK"),
        ("at", "1975-06-01 12:00 SGT"),
        ("at", "infinity"),
        ("span::text", "01:00:00"),
        ("mood", "calm"),
        ("v", "z"),
    ] {
        let expected =
            cluster.value(&format!("SELECT 'insert ' || v FROM t WHERE {column} = '{value}' ORDER BY v"));
        let found = changes(&mut history(&cluster, "t", &format!("{column}={value}")));
        assert_eq!(found.join("\n"), expected, "{value}");
    }
    for (condition, remedy) in [
        ("span=1 hour", "span::text=VALUE"),
        ("list={1, 2}", "list::text=VALUE"),
        ("day=0044-03-15 BC", "day::text=VALUE"),
        ("day=01/03/2024", "2024-01-03 or 2024-03-01"),
        ("day=today", "write the day as"),
        ("at=2024-03-01 14:05", "add an offset"),
    ] {
        history(&cluster, "t", condition).run().fails(1).prints(b"").says(remedy);
    }
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn the_table_shows_what_changed_and_a_wrong_condition_is_an_error() {
    let cluster = cluster(Server::newest());
    cluster.psql(
        "CREATE TABLE t (id int PRIMARY KEY, v text, paid bool); INSERT INTO t VALUES (7, NULL, false), (8, '', false);
         CREATE TABLE bare (n int, v text); INSERT INTO bare VALUES (1, 'a'), (1, 'a'), (2, 'a');
         UPDATE bare SET n = 3 WHERE ctid = '(0,1)'; UPDATE bare SET v = 'b'",
    );
    let start = cluster.value("SELECT pg_current_wal_insert_lsn()");
    let xid = cluster.value("BEGIN; UPDATE t SET v = E'two\\nlines'; SELECT pg_current_xact_id(); COMMIT");
    let time = cluster.value(&format!("SELECT pg_xact_commit_timestamp('{xid}')"));
    let shown = history(&cluster, "t", "id=7").args(["-I", &start, "-c", "TimeZone=UTC"]).run();
    let lines = String::from_utf8_lossy(&shown.succeeds().stdout).into_owned();
    let lines = Vec::from_iter(lines.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")));
    let update = format!("{time} {xid} update public.t id 7 7");
    assert_eq!(lines, ["commit time xid operation table column old new", &update, "v NULL two\\nlines"]);

    assert_eq!(changes(&mut history(&cluster, "bare", "n=3")), ["insert a", "update a a", "update a b"]);
    assert_eq!(changes(history(&cluster, "t", "paid=no").args(["--where", "v=null"])).len(), 2);
    history(&cluster, "t", "id=9").run().succeeds().prints(b"").says("no such row was changed");
    history(&cluster, "t", "idd=7").run().fails(1).says("the columns are id, paid, v");
    history(&cluster, "t", "id=seven")
        .run()
        .fails(1)
        .says("error: id=seven has no value of the column's type integer");
    history(&cluster, "t", "id>=7").run().fails(2).says("COLUMN=VALUE");
    history(&cluster, "tt", "id=7").run().fails(1).says("matches no table");
}
