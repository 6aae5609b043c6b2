//! `pg_recvlogical` and psycopg2 get the server's bytes and positions.

use std::process::Command;

use unwal_testkit::{Cluster, Server};

use super::Served;
use crate::support::{Run, each_server};

const WORK: &str = "
    INSERT INTO t VALUES (1, 'ä', '2024-02-03 04:05:06+00', 'calm');
    BEGIN; UPDATE t SET b = 'x'; ALTER TABLE t ADD e int; INSERT INTO t VALUES (2, 'ö', NULL, 'calm', 7); COMMIT;
    SELECT pg_logical_emit_message(false, 'p', 'alone');
    SELECT pg_replication_origin_session_setup('elsewhere');
    DELETE FROM t WHERE a = 1;
    SELECT pg_replication_origin_session_reset();
    TRUNCATE t;
    CREATE TABLE of_no_interest ();";

pub(super) fn publisher(server: &Server) -> Cluster {
    let cluster = Cluster::new(server);
    cluster.psql(
        "CREATE TYPE mood AS ENUM ('calm'); CREATE TABLE t (a int PRIMARY KEY, b text, c timestamptz, d mood);
         CREATE PUBLICATION p FOR TABLE t; SELECT pg_replication_origin_create('elsewhere')",
    );
    cluster
}

pub(super) fn recvlogical(cluster: &Cluster, conninfo: &str, slot: &str) -> Command {
    let mut command = Command::new("timeout");
    command.arg("90").arg(cluster.server().bin().join("pg_recvlogical")).args([
        "--no-loop",
        "-d",
        conninfo,
        "-S",
        slot,
    ]);
    command
}

pub(super) fn end(cluster: &Cluster) -> String {
    cluster.value("SELECT pg_current_wal_flush_lsn()")
}

#[test]
#[ignore = "needs PostgreSQL"]
fn pg_recvlogical_gets_the_servers_bytes() {
    each_server(|server| {
        let cluster = publisher(server);
        let served =
            if server.version() % 2 == 0 { Served::upstream(&cluster) } else { Served::files(&cluster) };
        let mut open = cluster.session();
        cluster.psql("INSERT INTO t VALUES (0, 'before the slots')");
        recvlogical(&cluster, &cluster.conninfo(), "s").arg("--create-slot").run().succeeds();
        open.run("BEGIN; INSERT INTO t VALUES (-1, 'open when the slot is made')");
        recvlogical(&cluster, &served.conninfo(), "s").arg("--create-slot").run().succeeds();
        open.run("COMMIT");
        for work in [WORK, "INSERT INTO t VALUES (3); CREATE TABLE later (); SELECT pg_switch_wal()"] {
            cluster.psql(work);
            let end = end(&cluster);
            let [real, ours] = [cluster.conninfo(), served.conninfo()].map(|conninfo| {
                let mut command = recvlogical(&cluster, &conninfo, "s");
                command
                    .env("PGOPTIONS", "-c TimeZone=Asia/Tokyo --datestyle=German")
                    .env("PGCLIENTENCODING", "LATIN1");
                command.args(["--start", "-f", "-", "-E", &end]).run()
            });
            assert!(real.succeeds().stdout.starts_with(b"BEGIN"));
            ours.succeeds().prints(&real.stdout);
        }
        recvlogical(&cluster, &served.conninfo(), "s").arg("--drop-slot").run().succeeds();
        assert!(!served.path("slots/s").exists());
    });
}
