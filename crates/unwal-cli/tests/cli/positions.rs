//! `--startpos` and `--endpos` cut the stream where a slot's position and `upto_lsn` do.

use std::path::Path;

use unwal_testkit::{Cluster, Lsn, Profile, Server, scratch};

use crate::support::{Fixture, NEWEST, Run, catalog, decode, each_server};

/// Writes a few interleaved transactions and saves the catalog before them as `file`.
///
/// Returns the cluster, the end of its WAL, and the positions at and next to each record's start.
fn short_history(server: &Server, file: &Path) -> (Cluster, Lsn, Vec<Lsn>) {
    let cluster = Cluster::new(server);
    cluster.psql("CREATE TABLE events (id int)");
    let backup = file.with_file_name("backup");
    cluster.base_backup(&backup);
    catalog(&backup, file).run().succeeds();
    let start = cluster.create_slot("slot", "test_decoding");
    let mut open = cluster.session();
    open.run("BEGIN; INSERT INTO events VALUES (1)");
    cluster.psql("INSERT INTO events VALUES (2); SELECT pg_logical_emit_message(false, 'prefix', 'at once')");
    cluster.switch_wal();
    open.run("COMMIT");
    cluster.psql("INSERT INTO events VALUES (3)");
    let end = cluster.switch_wal();

    let starts = cluster.record_starts(start, end);
    assert!(starts.len() >= 8, "{starts:?}");
    let nearby = starts.iter().flat_map(|lsn| [lsn.0 - 1, lsn.0, lsn.0 + 1]).map(Lsn);
    let positions = nearby.filter(|lsn| (start..=end).contains(lsn)).collect();
    (cluster, end, positions)
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn endpos_stops_where_upto_lsn_does() {
    each_server(|server| {
        let (home, profile) = (scratch(), Profile::text());
        let file = home.path().join("app.catalog");
        let (cluster, _, positions) = short_history(server, &file);
        for end in positions {
            let mut command = decode(&cluster.wal(), &file);
            command.args(profile.arguments()).args(["--endpos", &end.to_string()]);
            command.run().succeeds().prints(&cluster.peek("slot", &profile, end));
        }
    });
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn startpos_starts_where_a_slot_advanced_to_it_does() {
    each_server(|server| {
        let (home, profile) = (scratch(), Profile::text());
        let file = home.path().join("app.catalog");
        let (cluster, end, positions) = short_history(server, &file);
        for start in positions {
            let reached =
                cluster.value(&format!("SELECT end_lsn FROM pg_replication_slot_advance('slot', '{start}')"));
            assert_eq!(Lsn::parse(&reached), start);
            let mut command = decode(&cluster.wal(), &file);
            command.args(profile.arguments()).args(["-I", &start.to_string(), "-E", &end.to_string()]);
            command.run().succeeds().prints(&cluster.peek("slot", &profile, end));
        }
    });
}

#[test]
fn an_endpos_past_the_wal_is_an_error_after_the_output() {
    let fixture = Fixture::unpack(NEWEST);
    fixture.decode().args(["--endpos", "1/0"]).run().fails(1).names_an_lsn().prints(&fixture.expected());
}

#[test]
fn a_startpos_whose_catalog_cannot_be_wound_back_is_an_error() {
    let fixture = Fixture::unpack(NEWEST);
    fixture
        .decode()
        .args(["--startpos", "0/100028"])
        .run()
        .fails(1)
        .says("is lacking")
        .names_a_segment()
        .prints(b"");
}
