//! Prepared transactions are delivered in two phases as a two-phase slot delivers them.

use std::fs;

use unwal_testkit::{Cluster, Profile, Server, scratch};

use crate::scenario::{Scenario, pgoutput};
use crate::support::{Run, catalog, decode, each_server};

const SETUP: &str = "CREATE TABLE t (id int PRIMARY KEY); CREATE PUBLICATION pub FOR ALL TABLES;
    SELECT pg_replication_origin_create('upstream');";
const TWO_PHASE: [(&str, &str); 3] =
    [("proto_version", "3"), ("publication_names", "pub"), ("two_phase", "on")];

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn empty_deferred_and_replayed_transactions_are_the_servers() {
    each_server(|server| {
        if server.version() < 14 {
            return;
        }
        let scenario = Scenario::new(server, SETUP);
        scenario.cluster.psql(
            "INSERT INTO t VALUES (0);
             BEGIN; PREPARE TRANSACTION 'nothing'; COMMIT PREPARED 'nothing';
             BEGIN; PREPARE TRANSACTION 'nothing'; ROLLBACK PREPARED 'nothing';
             BEGIN; SELECT * FROM t FOR UPDATE; PREPARE TRANSACTION 'a lock'; COMMIT PREPARED 'a lock';
             BEGIN; SELECT * FROM t FOR UPDATE; PREPARE TRANSACTION 'a lock'; ROLLBACK PREPARED 'a lock';
             BEGIN; INSERT INTO t VALUES (1); PREPARE TRANSACTION 'later_nodecode'; COMMIT PREPARED 'later_nodecode';
             BEGIN; INSERT INTO t VALUES (2); PREPARE TRANSACTION 'gone_nodecode'; ROLLBACK PREPARED 'gone_nodecode';
             BEGIN; CREATE TABLE u (a int); PREPARE TRANSACTION 'ddl'; COMMIT PREPARED 'ddl';
             BEGIN; SAVEPOINT s; ALTER TABLE u ADD b int; RELEASE s; INSERT INTO u VALUES (1, 2); PREPARE TRANSACTION '';
             COMMIT PREPARED '';
             SELECT pg_replication_origin_session_setup('upstream');
             BEGIN; SELECT pg_replication_origin_xact_setup('A/1', '2024-01-01'); INSERT INTO t VALUES (3); PREPARE TRANSACTION 'kept';
             SELECT pg_replication_origin_xact_setup('A/2', '2024-01-02'); COMMIT PREPARED 'kept';
             BEGIN; SELECT pg_replication_origin_xact_setup('A/3', '2024-01-03'); INSERT INTO t VALUES (4); PREPARE TRANSACTION 'undone';
             SELECT pg_replication_origin_xact_setup('A/4', '2024-01-04'); ROLLBACK PREPARED 'undone';
             BEGIN; SELECT pg_replication_origin_xact_setup('A/5', '2024-01-05'); INSERT INTO t VALUES (5); PREPARE TRANSACTION 'mixed';
             SELECT pg_replication_origin_session_reset(); COMMIT PREPARED 'mixed';",
        );
        for profile in [Profile::text(), Profile::text_spill(), Profile::text_local()] {
            scenario.compare("test_decoding_2pc", &profile, &["--two-phase"]);
        }
        if server.version() >= 15 {
            scenario.compare("pgoutput_2pc", &pgoutput(&TWO_PHASE), &[]);
        }
    });
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_prepare_before_the_start_is_delivered_with_its_commit() {
    each_server(|server| {
        if server.version() < 15 {
            return;
        }
        let scenario = Scenario::new(server, SETUP);
        scenario.cluster.psql(
            "BEGIN; INSERT INTO t VALUES (1); PREPARE TRANSACTION 'kept'; BEGIN; INSERT INTO t VALUES (2); PREPARE TRANSACTION 'undone';
             INSERT INTO t VALUES (3)",
        );
        // The option turns two-phase mode on for a slot that has already passed both.
        let start = scenario
            .cluster
            .value("SELECT end_lsn FROM pg_replication_slot_advance('pgoutput', pg_current_wal_lsn())");
        scenario
            .cluster
            .psql("INSERT INTO t VALUES (4); ROLLBACK PREPARED 'undone'; COMMIT PREPARED 'kept';");
        scenario.compare("pgoutput", &pgoutput(&TWO_PHASE), &["--startpos", &start]);
    });
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_resumed_stream_does_not_repeat_a_prepare() {
    each_server(|server| {
        if server.version() < 14 {
            return;
        }
        let (scenario, slot) = (Scenario::new(server, SETUP), "test_decoding_2pc");
        let cluster = &scenario.cluster;
        let confirmed = || {
            cluster.value(&format!(
                "SELECT confirmed_flush_lsn FROM pg_replication_slots WHERE slot_name = '{slot}'"
            ))
        };
        let first = confirmed();
        cluster.psql(
            "BEGIN; INSERT INTO t VALUES (1); PREPARE TRANSACTION 'kept'; BEGIN; INSERT INTO t VALUES (2); PREPARE TRANSACTION 'undone'",
        );
        cluster.psql(&format!("SELECT count(*) FROM pg_logical_slot_get_changes('{slot}', NULL, NULL)"));
        let start = confirmed();
        cluster.psql("INSERT INTO t VALUES (3); ROLLBACK PREPARED 'undone'; COMMIT PREPARED 'kept';");
        scenario.compare(
            slot,
            &Profile::text(),
            &["--two-phase", "--two-phase-at", &first, "--startpos", &start],
        );
    });
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_rollback_whose_prepare_is_lacking_is_an_error() {
    let (cluster, home) = (Cluster::new(Server::newest()), scratch());
    let (backup, file) = (home.path().join("backup"), home.path().join("app.catalog"));
    cluster.psql("CREATE TABLE t (id int); BEGIN; INSERT INTO t VALUES (1); PREPARE TRANSACTION 'undone'");
    cluster.switch_wal();
    cluster.base_backup(&backup);
    catalog(&backup, &file).run().succeeds();
    let start = cluster.switch_wal().to_string();
    cluster.psql("ROLLBACK PREPARED 'undone'");
    cluster.switch_wal();

    let later = backup.join("pg_wal");
    let segments = |folder: &std::path::Path| {
        folder.read_dir().unwrap().map(|entry| entry.unwrap().file_name()).filter(|name| name.len() == 24)
    };
    let first = segments(&later).min().unwrap();
    for name in segments(&cluster.wal()).filter(|name| *name >= first) {
        fs::copy(cluster.wal().join(&name), later.join(&name)).unwrap();
    }
    let run = |arguments: &[&str]| decode(&later, &file).args(["--startpos", &start]).args(arguments).run();
    run(&[]).succeeds().prints(b"");
    run(&["--two-phase"]).fails(1).names_an_lsn().names_a_segment();
}
