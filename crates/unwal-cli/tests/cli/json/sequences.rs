//! A copy that follows the advances of sequences is never behind the rows, or the server.

use std::collections::HashMap;

use serde_json::Value;
use unwal::Settings;
use unwal_testkit::Server;

use super::{Bench, assert_same_as_events, lines, text};
use crate::support::{Run, decode, each_server, unwal};

const SETUP: &str = "
    CREATE TABLE used (name text, value bigint);
    CREATE PROCEDURE take(name text, count int) LANGUAGE sql
        AS 'INSERT INTO used SELECT name, nextval(name) FROM generate_series(1, count)';
    CREATE SEQUENCE plain;
    CREATE SEQUENCE down INCREMENT -3;
    CREATE SEQUENCE cached CACHE 50;
    CREATE SEQUENCE large START 9007199254740993;
    CREATE SEQUENCE undone;
    CREATE SEQUENCE restarted;
    CREATE SEQUENCE spared;
    CREATE SEQUENCE placed;
    CREATE SEQUENCE former;
    CREATE TABLE owner (id serial);
    CALL take('plain', 1)";

const WORK: &str = "
    CALL take('plain', 2); CALL take('down', 35); CALL take('cached', 2); CALL take('large', 1);
    BEGIN; CALL take('undone', 40); ROLLBACK;
    CALL take('undone', 1);
    SELECT setval('placed', 500, false);
    SELECT setval('former', 5); ALTER SEQUENCE former RENAME TO renamed; SELECT setval('renamed', 6);
    BEGIN;
        CREATE SEQUENCE made;
        SAVEPOINT s; CALL take('made', 40); ROLLBACK TO s;
        CALL take('made', 1);
    COMMIT;
    BEGIN; CREATE SEQUENCE never; CALL take('never', 1); ROLLBACK;
    BEGIN; SELECT nextval('restarted'); ALTER SEQUENCE restarted RESTART 1000; CALL take('restarted', 1); COMMIT;
    BEGIN;
        SAVEPOINT s; ALTER SEQUENCE spared RESTART 1000; SELECT nextval('spared'); ROLLBACK TO s;
        CALL take('spared', 1);
    COMMIT;
    BEGIN; CREATE SEQUENCE prepared; CALL take('prepared', 2); PREPARE TRANSACTION 'p';
    COMMIT PREPARED 'p';
    SELECT setval('owner_id_seq', 700);
    TRUNCATE owner RESTART IDENTITY;
    CREATE TEMPORARY SEQUENCE temporary; SELECT nextval('temporary');
    BEGIN; CREATE SEQUENCE brief; SELECT nextval('brief'); DROP SEQUENCE brief; COMMIT;
    CREATE UNLOGGED TABLE unlogged (id serial); DROP TABLE unlogged;
    CHECKPOINT;
    CALL take('plain', 2); CALL take('made', 1)";

/// The last value that each sequence's copy counts as used, after a check of each row against that.
fn follow(lines: &[Value]) -> HashMap<&str, i64> {
    let (mut copies, mut rows) = (HashMap::new(), 0);
    for line in lines {
        if line["kind"] == "sequence" {
            let value: i64 = text(&line["last_value"]).parse().unwrap();
            copies
                .insert(text(&line["sequence"]["name"]), value.abs() - i64::from(line["is_called"] == false));
        } else if line["kind"] == "insert" {
            let value: i64 = text(&line["new"]["value"]).parse().unwrap();
            assert!(
                copies.get(text(&line["new"]["name"])) >= Some(&value.abs()),
                "{line} is ahead of {copies:?}"
            );
            rows += 1;
        }
    }
    assert!(rows > 0);
    copies
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn advances_are_never_behind_the_server() {
    each_server(|server| {
        let bench = Bench::new(server, SETUP);
        let cluster = &bench.cluster;
        cluster.psql(WORK);

        let lines = lines(&mut bench.decode());
        assert_same_as_events(&lines, &cluster.wal(), &bench.catalog, Settings::default());
        let copies = follow(&lines);
        assert!(!copies.contains_key("never") && !copies.contains_key("temporary"), "{copies:?}");
        let names = cluster.value("SELECT string_agg(relname, ' ') FROM pg_class WHERE relkind = 'S'");
        let queries = names
            .split(' ')
            .map(|name| format!("SELECT abs(last_value) - (NOT is_called)::int FROM {name};"));
        let states = String::from_utf8(cluster.psql(&queries.collect::<String>())).unwrap();
        for (name, used) in names.split(' ').zip(states.lines()) {
            let lead = copies[name] - used.parse::<i64>().unwrap();
            let most = if name == "down" { 3 * 32 } else { 32 };
            assert!((0..=most).contains(&lead), "{name} is {lead} ahead of the server");
        }
    });
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_stream_opens_with_the_advance_that_its_first_rows_use() {
    let bench = Bench::new(Server::newest(), SETUP);
    let cluster = &bench.cluster;
    // This logs the values that are taken after the start position, and after the later catalog.
    cluster.psql("CALL take('plain', 1)");
    let (start, later) = (cluster.switch_wal().to_string(), bench.catalog.with_extension("later"));
    unwal().args(["catalog", "-d", &cluster.conninfo(), "-f"]).arg(&later).run().succeeds();
    cluster.psql("CALL take('plain', 1)");
    follow(&lines(bench.decode().args(["--startpos", &start])));
    follow(&lines(&mut decode(&cluster.wal(), &later)));

    let slot = bench.catalog.with_extension("slot");
    unwal()
        .args(["slot", "create", "--startpos", &start, "--catalog"])
        .args([&bench.catalog, &slot])
        .run()
        .succeeds();
    let get = || lines(unwal().args(["slot", "get"]).arg(&slot).arg(cluster.wal()));
    follow(&get());
    assert!(get().iter().all(|line| line["kind"] != "sequence"));
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_slot_opens_with_the_advances_that_it_passed_without_delivering_them() {
    let bench = Bench::new(Server::newest(), SETUP);
    let (cluster, folder) = (&bench.cluster, bench.catalog.with_extension("slot"));
    unwal().args(["slot", "create", "--catalog"]).args([&bench.catalog, &folder]).run().succeeds();
    let slot = |verb: &str| {
        let mut command = unwal();
        command.args(["slot", verb]).arg(&folder).arg(cluster.wal());
        command
    };
    let advance = || _ = slot("advance").args(["--to", &cluster.switch_wal().to_string()]).run().succeeds();
    cluster.psql("CALL take('down', 1); CREATE SEQUENCE gone; CALL take('gone', 1)");
    advance();
    cluster.psql("CREATE SEQUENCE made; CALL take('made', 1); DROP SEQUENCE gone");
    advance();
    cluster.psql("CALL take('large', 1)");
    slot("get").run().succeeds();

    // These values were logged before, so no record of a sequence follows.
    cluster.psql("CALL take('down', 1); CALL take('made', 1); CALL take('large', 1)");
    let events =
        unwal::Slot::open(&folder).unwrap().peek().unwrap().events(&unwal::WalSource::files([cluster.wal()]));
    let is_advance = |event: &unwal::Event| matches!(event.kind, unwal::EventKind::Sequence(_));
    let advances = events.unwrap().map(Result::unwrap).take_while(is_advance).count();
    let opening = lines(&mut slot("get"));
    assert!(!follow(&opening).contains_key("gone"));
    assert_eq!(advances, opening.iter().filter(|line| line["kind"] == "sequence").count());
    assert!(lines(&mut slot("get")).is_empty());
}
