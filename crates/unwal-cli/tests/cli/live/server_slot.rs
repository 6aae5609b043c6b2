//! The physical slot on the server.

use super::*;
use crate::support::each_server;

fn restart_lsn(cluster: &Cluster) -> Lsn {
    Lsn::parse(&cluster.value("SELECT restart_lsn FROM pg_replication_slots"))
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_slot_moves_only_as_released_and_acknowledges_no_commit() {
    each_server(|server| {
        let mut cluster = cluster(server, &["synchronous_standby_names='*'", "synchronous_commit=local"]);
        let source = source(&cluster.conninfo()).server_slot("1kept");
        assert!(source.create_server_slot().unwrap() && !source.create_server_slot().unwrap());
        let reserved = restart_lsn(&cluster);
        let mut reader = Reader::new(source.clone(), position(&cluster, "pg_current_wal_insert_lsn"));

        let mut writer = cluster.client("psql");
        writer.args(["-c", "SET synchronous_commit = remote_write", "-c", "INSERT INTO t VALUES (1)"]);
        let writer = unwal_testkit::Background::spawn(writer);
        let waits = "SELECT count(*) = 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
        cluster.wait_until(waits);
        reader.catch_up(&cluster);
        assert_eq!(restart_lsn(&cluster), reserved);
        assert!(source.drop_server_slot().unwrap_err().to_string().contains("in use"));

        reader.records.release(unwal::Lsn(reader.end.0));
        cluster.wait_until(&format!("SELECT restart_lsn = '{}' FROM pg_replication_slots", reader.end));
        reader.catch_up(&cluster);
        assert_eq!(cluster.value(waits), "t");
        drop(writer);

        // The slot is behind what has been sent, which a walsender would wait for.
        cluster.restart();
        reader.catch_up(&cluster);
        let end = reader.end;
        reader.records.release(unwal::Lsn(end.0));
        drop(reader);
        cluster.wait_until(&format!("SELECT restart_lsn = '{end}' AND NOT active FROM pg_replication_slots"));
        assert!(source.drop_server_slot().unwrap() && !source.drop_server_slot().unwrap());
    });
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_stream_that_is_not_followed_ends_where_the_wal_did_and_can_release_after_that() {
    let cluster = cluster(Server::newest(), &[]);
    let start = position(&cluster, "pg_current_wal_insert_lsn");
    fill(&cluster, 1);
    let wal = Wal::open(&source(&cluster.conninfo()).server_slot("kept"), None).unwrap();
    let opened = position(&cluster, "pg_current_wal_flush_lsn");
    fill(&cluster, 1);
    let mut reader =
        Reader { records: wal.records(unwal::Lsn(start.0)), start, seen: Vec::new(), end: start };
    let pause = reader.records.read(|record| {
        reader.seen.push(Lsn(record.lsn().0));
        reader.end = Lsn(record.end().0);
        Ok::<_, SourceError>(ControlFlow::Continue(()))
    });
    assert_eq!(pause.unwrap(), Pause::End { within_record: false });
    assert!(reader.end.0 > start.0 + (1 << 20) && reader.end <= opened);
    assert_eq!(reader.seen, cluster.record_starts(start, reader.end));
    reader.records.release(unwal::Lsn(reader.end.0));
    cluster.wait_until(&format!("SELECT restart_lsn = '{}' FROM pg_replication_slots", reader.end));
}
