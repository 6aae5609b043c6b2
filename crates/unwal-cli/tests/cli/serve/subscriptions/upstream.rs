//! SQL that is passed upstream: what it sees, and what it cannot do.

use std::time::Duration;

use unwal_testkit::{Cluster, Server};

use super::TABLE;
use super::lab::{Source, Walsender, serve};
use crate::serve::Served;
use crate::support::Run;

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn passed_sql_changes_nothing_even_for_a_superuser() {
    let (publisher, served) = serve(Server::newest(), Source::Upstream);
    let file = publisher.data().join("written");
    publisher.create_slot("kept", "pgoutput");
    publisher.psql(&format!(
        "{TABLE}; INSERT INTO t VALUES (1, 'a'); CREATE SEQUENCE n; CREATE TABLE pg_sleep AS SELECT 1 AS a;
        ALTER DATABASE app SET standard_conforming_strings = off"
    ));
    let writes = [
        "INSERT INTO t VALUES (2)",
        "WITH gone AS (DELETE FROM t RETURNING *) SELECT * FROM gone",
        "COPY (DELETE FROM t RETURNING *) TO STDOUT",
        "COPY (WITH gone AS (DELETE FROM t RETURNING *) TABLE gone) TO STDOUT",
        "SELECT * INTO u FROM t",
        "SELECT * FROM t FOR UPDATE",
        "EXPLAIN ANALYZE DELETE FROM t",
        "DO 'BEGIN DELETE FROM t; END'",
        "BEGIN READ WRITE",
        "SET TRANSACTION READ WRITE",
        "COMMIT PREPARED 'x'",
        "CHECKPOINT",
        "COPY t FROM STDIN",
        &format!("COPY t TO '{}'", file.display()),
        &format!("COPY (TABLE t) TO PROGRAM 'cat > {}'", file.display()),
        "SELECT nextval('n')",
        "SELECT set_config('transaction_read_only', 'off', true)",
        "SELECT pg_drop_replication_slot('kept')",
        "SELECT pg_catalog . \"pg_drop_replication_slot\" /* */ ('kept')",
        "SELECT ('kept'::name).pg_drop_replication_slot",
        "SELECT k.PG_DROP_REPLICATION_SLOT FROM unnest('{kept}'::name[]) k",
        "SELECT k IS DISTINCT FROM k.pg_drop_replication_slot FROM unnest('{kept}'::name[]) k",
        "SELECT a FROM pg_catalog.pg_drop_replication_slot('kept') a",
        "COPY (SELECT id FROM t WHERE pg_drop_replication_slot('kept') IS NULL) TO STDOUT",
        "SELECT query_to_xml('SELECT pg_drop_replication_slot(''kept'')', true, true, '')",
        "SELECT pg_logical_emit_message(false, 'a', 'b')",
    ];
    let unread = [
        "COMMIT; DELETE FROM t",
        "SELECT 1; DELETE FROM t",
        "SELECT U&\"pg_drop_replication_slo\\0074\"('kept')",
    ];
    let mut client = Walsender::connect(&served.conninfo());
    for (statements, sqlstate) in [(&writes[..], "25006"), (&unread, "0A000")] {
        for sql in statements {
            assert_eq!(client.result(sql).expect_err(sql).sqlstate(), Some(sqlstate), "{sql}");
            client.result("BEGIN").unwrap();
            assert_eq!(client.result(sql).expect_err(sql).sqlstate(), Some(sqlstate), "{sql}");
            assert_eq!(client.result("SELECT 1").unwrap_err().sqlstate(), Some("25P02"));
            client.result("COMMIT").unwrap();
        }
    }
    // No setting of the client's makes a difference, whether it is refused or merely not passed on.
    let options = "options='-c default_transaction_read_only=off -c standard_conforming_strings=off'";
    let mut client = Walsender::connect(&format!("{} {options}", served.conninfo()));
    let _ = client.result("SET default_transaction_read_only = off");
    let _ = client.result("SELECT set_config('transaction_read_only', 'off', false)");
    assert_eq!(client.rows("SELECT current_setting('transaction_read_only'), 'a\\'"), ["on|a\\\\"]);

    assert_eq!(client.rows("COPY (SELECT a FROM ONLY public.pg_sleep) TO STDOUT"), ["1\\n"]);
    assert_eq!(client.rows("SELECT count(*), max(slot_name::text) FROM t, pg_replication_slots"), ["1|kept"]);
    assert!(!file.exists());
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_slots_snapshot_outlives_the_slot_upstream() {
    let (publisher, served) = serve(Server::newest(), Source::Upstream);
    publisher.psql(&format!("{TABLE}; INSERT INTO t VALUES (1)"));
    let (mut user, mut exporter) =
        (Walsender::connect(&served.conninfo()), Walsender::connect(&served.conninfo()));
    let create = "CREATE_REPLICATION_SLOT used LOGICAL pgoutput (SNAPSHOT 'use')";
    assert!(user.result(create).unwrap_err().to_string().contains("inside a transaction"));
    user.rows("BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ");
    user.rows(create);
    let slot = exporter.rows("CREATE_REPLICATION_SLOT exported LOGICAL pgoutput EXPORT_SNAPSHOT").remove(0);
    assert_eq!(publisher.value("SELECT count(*) FROM pg_replication_slots"), "0");

    publisher.psql("DELETE FROM t; INSERT INTO t VALUES (2); VACUUM t");
    assert_eq!(user.rows("SELECT id FROM t"), ["1"]);
    let name = slot.split('|').nth(2).unwrap();
    let import =
        format!("BEGIN ISOLATION LEVEL REPEATABLE READ; SET TRANSACTION SNAPSHOT '{name}'; SELECT id FROM t");
    assert_eq!(publisher.value(&import), "1");

    user.rows("COMMIT");
    assert_eq!(user.rows("SELECT id FROM t"), ["2"]);
    exporter.rows("IDENTIFY_SYSTEM");
    publisher.wait_until("SELECT count(*) = 0 FROM pg_stat_activity WHERE state = 'idle in transaction'");
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_copy_waits_for_a_stalled_client_and_ends_when_it_leaves() {
    let (publisher, served) = serve(Server::newest(), Source::Upstream);
    let mut client = Walsender::connect(&served.conninfo());
    let endless = "COPY (SELECT repeat('x', 1000), generate_series(1, 1e12)) TO STDOUT";
    let mut reply = client.0.send_command(endless).unwrap();
    reply.read(Duration::from_secs(120), |_, _| std::ops::ControlFlow::Break(())).unwrap();

    // The server stays blocked at one row only if unwal has stopped reading.
    let mut session = publisher.session();
    let progress = "SELECT bytes_processed FROM pg_stat_progress_copy JOIN pg_stat_activity USING (pid), \
        pg_sleep(0.2) WHERE wait_event = 'ClientWrite'";
    let mut sent = || String::from_utf8(session.run(progress)).unwrap().trim().parse::<u64>().ok();
    let settled = (0..600).find_map(|_| sent().filter(|&bytes| sent() == Some(bytes)));
    assert!(settled.is_some_and(|bytes| bytes < 8 << 20), "{settled:?} bytes were taken");
    assert_eq!(Walsender::connect(&served.conninfo()).rows("SELECT 1"), ["1"]);

    drop(client);
    publisher.wait_until("SELECT count(*) = 0 FROM pg_stat_progress_copy");
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_slot_starts_exactly_where_its_snapshot_ends() {
    let (publisher, served) = serve(Server::newest(), Source::Upstream);
    let (mut writer, mut client) = (publisher.session(), Walsender::connect(&served.conninfo()));
    writer.run(&format!("{TABLE}; BEGIN; INSERT INTO t VALUES (1, 'copied')"));
    client.rows("BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ");
    std::thread::scope(|scope| {
        scope.spawn(|| client.rows("CREATE_REPLICATION_SLOT s LOGICAL test_decoding USE_SNAPSHOT"));
        // This commit comes after the command, but before the snapshot.
        publisher.wait_until("SELECT count(*) = 1 FROM pg_stat_activity WHERE wait_event = 'transactionid'");
        writer.run("COMMIT");
    });
    writer.run("INSERT INTO t VALUES (2, 'sent')");
    assert_eq!(client.rows("SELECT v FROM t"), ["copied"]);

    let (mut receive, end) =
        (publisher.client("pg_recvlogical"), publisher.value("SELECT pg_current_wal_lsn()"));
    receive.args([
        "-d",
        &served.conninfo(),
        "--slot=s",
        "--start",
        "--no-loop",
        "--file=-",
        "--endpos",
        &end,
    ]);
    let stream = String::from_utf8(receive.run().succeeds().stdout.clone()).unwrap();
    assert!(stream.contains("sent") && !stream.contains("copied"), "{stream}");
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn nothing_is_copied_from_another_database() {
    let publisher = Cluster::new(Server::newest());
    let elsewhere = format!("{} dbname=template1", publisher.conninfo());
    let served = Served::with(&publisher, |command| command.args(["--upstream", &elsewhere]));
    let error = Walsender::connect(&served.conninfo()).result("SELECT 1").unwrap_err();
    assert!(error.to_string().contains("is not the one that is decoded"), "{error}");
}
