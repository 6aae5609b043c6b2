//! Past the budget, open transactions are streamed in the blocks that the server would cut.

use unwal_testkit::{Profile, Server};

use crate::scenario::{Scenario, pgoutput};
use crate::support::{Outcome, Run, each_server};

const SETUP: &str =
    "CREATE TABLE t (id int PRIMARY KEY, body text); ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
    CREATE TABLE one (id int); ALTER TABLE one REPLICA IDENTITY FULL; CREATE TABLE other (id int); CREATE PUBLICATION pub FOR TABLE t, one;
    SELECT pg_replication_origin_create('upstream');";

fn stream_changes(more: &[(&'static str, &'static str)]) -> Profile {
    Profile {
        work_mem: "64kB",
        ..Profile::test_decoding("stream", &[&[("stream-changes", "on")], more].concat())
    }
}

fn counter(outcome: &Outcome, name: &str) -> u64 {
    outcome.stderr.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")?.parse().ok()).unwrap()
}

fn each_streaming_server(check: impl Fn(&Server) + Sync) {
    each_server(|server| {
        if server.version() >= 14 {
            check(server);
        }
    });
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn test_decoding_streams_the_servers_lines() {
    each_streaming_server(|server| {
        let scenario = Scenario::new(server, SETUP);
        let (mut first, mut second) = (scenario.cluster.session(), scenario.cluster.session());
        first.run("BEGIN; INSERT INTO one SELECT generate_series(1, 700);");
        second.run("BEGIN; INSERT INTO t SELECT generate_series(1, 300); SELECT pg_logical_emit_message(true, 'p', 'hidden');");
        first.run("SELECT pg_logical_emit_message(false, 'p', 'at once'); DELETE FROM one; COMMIT;");
        second.run("SAVEPOINT s; UPDATE t SET id = -id; RELEASE s; COMMIT;");
        // In a transaction of its own: the server spills a subtransaction alone, and then cuts elsewhere.
        second.run("INSERT INTO t SELECT generate_series(1, 900) ON CONFLICT DO NOTHING;");
        first.run("COPY one FROM PROGRAM 'seq 1 1500'; INSERT INTO one VALUES (1);");
        first.run("BEGIN; INSERT INTO one SELECT generate_series(1, 600); PREPARE TRANSACTION 'back\\slash'; COMMIT PREPARED 'back\\slash';");
        scenario.compare("test_decoding", &stream_changes(&[("include-timestamp", "on")]), &[]);
        scenario.compare(
            "test_decoding_2pc",
            &stream_changes(&[("include-timestamp", "on")]),
            &["--two-phase"],
        );
        scenario.compare(
            "test_decoding_2pc",
            &stream_changes(&[("include-xids", "off"), ("skip-empty-xacts", "on")]),
            &["--two-phase"],
        );
    });
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn an_incomplete_toast_value_is_spilled_and_then_streamed() {
    each_streaming_server(|server| {
        let scenario = Scenario::new(server, SETUP);
        scenario.cluster.psql("INSERT INTO t VALUES (1, repeat('x', 200000)), (2, 'short')");
        let outcome = scenario.compare("test_decoding", &stream_changes(&[]), &["--stats"]);
        assert_eq!(
            ["spill_txns", "spill_count", "stream_txns", "stream_count"].map(|name| counter(&outcome, name)),
            [1, 3, 1, 2]
        );
        let options = [("proto_version", "2"), ("publication_names", "pub"), ("streaming", "on")];
        scenario.compare("pgoutput", &Profile { work_mem: "64kB", ..pgoutput(&options) }, &[]);
    });
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn the_counters_are_the_servers() {
    let scenario = Scenario::new(Server::newest(), SETUP);
    scenario.cluster.psql("INSERT INTO one SELECT generate_series(1, 1200)");
    let outcome = scenario.compare("test_decoding", &stream_changes(&[]), &["--stats"]);
    let ours = ["stream_txns", "stream_count", "stream_bytes", "spill_count"]
        .map(|name| counter(&outcome, name).to_string());
    let query = "SELECT stream_txns, stream_count, stream_bytes, spill_count FROM pg_stat_replication_slots WHERE slot_name = 'test_decoding'";
    assert_eq!(ours.join("|"), scenario.cluster.value(query));
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn pgoutput_streams_origins_aborted_subtransactions_and_prepares() {
    each_streaming_server(|server| {
        let scenario = Scenario::new(server, SETUP);
        // The first row fills the server's caches; reading a catalog for an aborted row would end its block.
        scenario.cluster.psql(
            "SELECT pg_replication_origin_session_setup('upstream');
             BEGIN; SELECT pg_replication_origin_xact_setup('A/B', '2024-01-01');
             INSERT INTO one VALUES (0); INSERT INTO other SELECT generate_series(1, 1100);
             SAVEPOINT s; INSERT INTO one SELECT generate_series(1, 900); ROLLBACK TO s; COMMIT;
             SELECT pg_replication_origin_session_reset();
             BEGIN; INSERT INTO t SELECT generate_series(1, 600); PREPARE TRANSACTION 'large'; COMMIT PREPARED 'large';",
        );
        let protocol = ["2", "3", "4"][(server.version() as usize - 14).min(2)];
        let options = [
            ("proto_version", protocol),
            ("publication_names", "pub"),
            ("streaming", if protocol == "4" { "parallel" } else { "on" }),
        ];
        let profile = Profile { work_mem: "64kB", ..pgoutput(&options) };
        // The server frees a rolled-back subtransaction's last changes, and so has no block left to send.
        let is_kept = |line: &&str| !line.ends_with("|\\x45") && !line.contains("|\\x53");
        let (mut command, end) = scenario.decode(&profile);
        let outputs = [
            scenario.cluster.peek("pgoutput_2pc", &profile, end),
            command.arg("--two-phase").run().succeeds().stdout.clone(),
        ];
        let [theirs, ours] = outputs.map(|bytes| {
            String::from_utf8(bytes).unwrap().lines().filter(is_kept).collect::<Vec<_>>().join("\n")
        });
        unwal_testkit::assert_same("pgoutput", theirs.as_bytes(), ours.as_bytes());
    });
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_stream_that_ends_in_a_rollback_or_a_crash_is_taken_back() {
    let mut scenario = Scenario::new(Server::newest(), SETUP);
    let mut session = scenario.cluster.session();
    let xids = session.run(
        "BEGIN; INSERT INTO one SELECT generate_series(1, 600); SELECT txid_current(); ROLLBACK;
         BEGIN; INSERT INTO one SELECT generate_series(1, 600); SELECT txid_current();",
    );
    scenario.cluster.switch_wal();
    scenario.cluster.crash();
    scenario.cluster.start();
    scenario.cluster.psql("CHECKPOINT");
    // The server knows today that both aborted, so it cannot be asked what it would have sent then.
    let text =
        String::from_utf8(scenario.decode(&stream_changes(&[])).0.run().succeeds().stdout.clone()).unwrap();
    let aborted: Vec<&str> = text
        .lines()
        .filter_map(|line| Some(line.split_once("aborting streamed (sub)transaction TXN ")?.1))
        .collect();
    assert_eq!(aborted, String::from_utf8(xids).unwrap().lines().collect::<Vec<_>>());
    assert!(!text.contains("committing"));
}
