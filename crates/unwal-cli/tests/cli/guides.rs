//! The manual stays true. Each test builds a guide's situation on real servers, runs the guide's own commands, and
//! then asks the servers whether the guide did what it promises.

mod links;
mod page;

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use serde_json::Value;
use tempfile::TempDir;
use unwal_testkit::{Cluster, Config, Server, scratch};

use self::page::{Reader, examples, repository, shell};
use crate::follow::wait_for;
use crate::support::NEWEST;

const ORDERS: &str = "CREATE TABLE orders (id int PRIMARY KEY, item text, status text)";

/// The README and every page under `docs`.
fn pages() -> Vec<PathBuf> {
    let entries = ["docs", "docs/guides"].map(|name| fs::read_dir(repository().join(name)).unwrap());
    let paths = entries.into_iter().flatten().map(|entry| entry.unwrap().path());
    let pages = paths.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    pages.chain([repository().join("README.md")]).collect()
}

/// Runs a check on the version whose output the pages show, if it is among those under test.
fn on_the_newest_version(check: impl FnOnce(&Server)) {
    if let Some(server) = Server::all().iter().find(|server| server.version() == NEWEST) {
        check(server);
    }
}

/// A cluster that archives its WAL, and removes the segments that it no longer needs.
struct ArchivingCluster {
    cluster: Cluster,
    home: TempDir,
}

impl ArchivingCluster {
    fn new(server: &Server) -> ArchivingCluster {
        let home = scratch();
        let archive = home.path().join("archive");
        fs::create_dir(&archive).unwrap();
        // The server may run under another account.
        fs::set_permissions(home.path(), Permissions::from_mode(0o755)).unwrap();
        fs::set_permissions(&archive, Permissions::from_mode(0o777)).unwrap();
        let settings = vec![
            "archive_mode=on".into(),
            format!("archive_command='cp %p {0}/.%f && mv {0}/.%f {0}/%f'", archive.display()),
            "wal_keep_size=0".into(),
            "wal_retrieve_retry_interval=50ms".into(),
        ];
        ArchivingCluster {
            cluster: Cluster::with_config(server, &Config { settings, ..Config::default() }),
            home,
        }
    }

    /// Leaves all WAL so far in the archive, and only there.
    fn remove_wal(&self) {
        let last = self.cluster.value("SELECT pg_walfile_name(pg_current_wal_insert_lsn())");
        wait_for("the server to remove its WAL", || {
            self.cluster.psql("SELECT pg_switch_wal(); CHECKPOINT");
            !self.cluster.wal().join(&last).exists()
        });
    }

    fn reader(&self, page: &str) -> Reader<'_> {
        let mut reader = Reader::new(page, &self.cluster);
        reader.substitute("/archive", self.home.path().join("archive").display());
        reader
    }
}

fn time_of_day(cluster: &Cluster) -> String {
    cluster.value("SELECT clock_timestamp()::time")
}

fn rows(cluster: &Cluster, table: &str) -> String {
    cluster.value(&format!("SELECT * FROM {table} ORDER BY 1"))
}

#[test]
fn the_examples_on_the_demo_print_exactly_what_their_pages_show() {
    let all = pages().into_iter().flat_map(|page| examples(&page));
    let on_demo: Vec<_> = all.filter(|example| example.command.contains("testdata/demo")).collect();
    assert!(!on_demo.is_empty());
    for example in on_demo {
        let outcome = shell(&example.command, &repository(), None).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&outcome.stdout), example.output, "{}", example.command);
        assert!(outcome.status.success(), "{}", example.command);
    }
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn the_readme_undoes_a_delete_and_goes_back_in_time() {
    on_the_newest_version(|server| {
        let mut shop = ArchivingCluster::new(server);
        shop.cluster.configure("wal_level=replica");
        shop.cluster.restart();
        let cluster = &shop.cluster;
        let mut reader = shop.reader("README.md");
        cluster.psql(ORDERS);
        cluster.base_backup(&reader.directory().join("backup"));
        cluster.psql(
            "INSERT INTO orders VALUES (1, 'kettle', 'paid'), (2, 'teapot', 'paid'), (3, 'mug', 'new')",
        );
        let before = rows(cluster, "orders");
        let copied = cluster.value("COPY orders TO STDOUT (FORMAT csv, HEADER)");
        reader.substitute("14:00", time_of_day(cluster));
        cluster.psql("DELETE FROM orders");
        reader.substitute("14:05", time_of_day(cluster));
        cluster.psql("INSERT INTO orders VALUES (4, 'tray', 'new')");
        let later = rows(cluster, "orders");
        shop.remove_wal();

        reader.run_rest();
        assert_eq!(rows(cluster, "orders"), format!("{before}\n{later}"));
        assert_eq!(reader.file("orders.csv").trim_end(), copied);
    });
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn get_a_history_or_a_table_back() {
    on_the_newest_version(|server| {
        let shop = ArchivingCluster::new(server);
        let cluster = &shop.cluster;
        let mut reader = shop.reader("docs/guides/restore.md");
        cluster.psql(&format!(
            "{ORDERS}; CREATE TABLE carts (id int PRIMARY KEY, item text);
             INSERT INTO orders VALUES (1, 'mug', 'paid'); INSERT INTO carts VALUES (1, 'tray')"
        ));
        cluster.base_backup(&reader.directory().join("backup"));
        cluster.psql(
            "INSERT INTO orders VALUES (7, 'kettle', 'new'); UPDATE orders SET status = 'paid' WHERE id = 7",
        );
        reader.substitute("14:02", time_of_day(cluster));
        cluster.psql(
            "UPDATE orders SET id = 70, item = 'teapot' WHERE id = 7; INSERT INTO carts VALUES (2, 'jug')",
        );
        let before = rows(cluster, "carts");
        reader.substitute("14:05", time_of_day(cluster));
        cluster.psql("DROP TABLE carts");
        shop.remove_wal();

        reader.run_rest();
        assert_eq!(rows(cluster, "carts"), before);
    });
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn undo_a_mistake() {
    on_the_newest_version(|server| {
        let mut shop = ArchivingCluster::new(server);
        shop.cluster.configure("wal_level=replica");
        shop.cluster.restart();
        let cluster = &shop.cluster;
        let mut reader = shop.reader("docs/guides/undo.md");
        cluster.psql(&format!(
            "{ORDERS};
             CREATE TABLE payments (id int PRIMARY KEY REFERENCES orders ON DELETE CASCADE, amount numeric);
             CREATE TABLE carts (id int PRIMARY KEY, item text);
             INSERT INTO orders VALUES (1, 'kettle', 'paid'), (2, 'teapot', 'paid'), (3, 'mug', 'cancelled');
             INSERT INTO payments VALUES (1, 39.90), (2, 24.50);
             INSERT INTO carts VALUES (1, 'tray');
             CHECKPOINT"
        ));
        let orders = rows(cluster, "orders");
        let payments = rows(cluster, "payments");
        reader.substitute("14:00", time_of_day(cluster));
        cluster.psql(
            "INSERT INTO orders VALUES (4, 'tray', 'new');
             DELETE FROM orders WHERE status <> 'new';
             TRUNCATE carts",
        );
        reader.substitute("14:05", time_of_day(cluster));
        shop.remove_wal();
        cluster.psql("UPDATE orders SET status = 'paid'; INSERT INTO orders VALUES (5, 'jug', 'new')");
        let good_work = rows(cluster, "orders");

        reader.run_until("4.");
        assert_eq!(rows(cluster, "orders"), good_work, "the trial run changes nothing");
        reader.run_rest();
        assert_eq!(rows(cluster, "orders"), format!("{orders}\n{good_work}"));
        assert_eq!(rows(cluster, "payments"), payments);
    });
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn find_the_writes_that_a_failover_stranded() {
    on_the_newest_version(|server| {
        let mut old = Cluster::new(server);
        old.psql(&format!("{ORDERS}; INSERT INTO orders VALUES (1, 'kettle', 'new')"));
        let new = old.standby();
        old.psql("INSERT INTO orders VALUES (2, 'teapot', 'new')");
        new.wait_until("SELECT count(*) = 2 FROM orders");
        new.promote();
        old.psql(
            "INSERT INTO orders VALUES (3, 'mug', 'new'); UPDATE orders SET status = 'paid' WHERE id = 1",
        );
        let acknowledged = rows(&old, "orders");
        old.crash();
        let new_work = new.value("INSERT INTO orders VALUES (40, 'jug', 'new') RETURNING *");

        let mut reader = Reader::new("docs/guides/failover.md", &new);
        reader.substitute("/old/pg_wal", old.wal().display());
        reader.run_rest();
        assert_eq!(rows(&new, "orders"), format!("{acknowledged}\n{new_work}"));
    });
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn bridge_a_lost_slot() {
    on_the_newest_version(|server| {
        let shop = ArchivingCluster::new(server);
        let cluster = &shop.cluster;
        let publisher = cluster.conninfo().replace('\'', "''");
        let reports = |script: &str| cluster.value(&format!("\\connect reports\n{script}"));
        let wait_for_subscriber = || {
            let published = rows(cluster, "orders");
            wait_for("the subscriber", || reports("SELECT * FROM orders ORDER BY 1") == published);
        };
        cluster
            .psql(&format!("{ORDERS}; CREATE PUBLICATION orders FOR TABLE orders; CREATE DATABASE reports"));
        cluster.create_slot("orders", "pgoutput");
        reports(&format!(
            "{ORDERS}; CREATE SUBSCRIPTION orders CONNECTION '{publisher}' PUBLICATION orders
             WITH (create_slot = false, copy_data = false)"
        ));

        // This transaction is open at the start of the gap.
        let mut open = cluster.session();
        open.run("BEGIN; INSERT INTO orders VALUES (2, 'teapot', 'new')");
        cluster.psql("INSERT INTO orders VALUES (1, 'kettle', 'new')");
        wait_for_subscriber();
        reports("ALTER SUBSCRIPTION orders DISABLE");
        cluster.wait_until("SELECT NOT active FROM pg_replication_slots");
        open.run("COMMIT");
        cluster.psql("ALTER SYSTEM SET max_slot_wal_keep_size = 0; SELECT pg_reload_conf()");
        shop.remove_wal();
        cluster.psql("ALTER SYSTEM RESET max_slot_wal_keep_size; SELECT pg_reload_conf()");
        cluster.psql("UPDATE orders SET status = 'paid' WHERE id = 1");

        let mut reader = shop.reader("docs/guides/lost-slot.md");
        reader.run_until("3.");
        cluster.psql("INSERT INTO orders VALUES (3, 'mug', 'new')");
        reader.run_rest();
        wait_for_subscriber();
        assert_eq!(cluster.value("SELECT slot_name FROM pg_replication_slots"), "orders_2");
    });
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn feed_a_pipeline() {
    on_the_newest_version(|server| {
        let cluster = Cluster::new(server);
        cluster.psql(ORDERS);
        let mut reader = Reader::new("docs/guides/pipeline.md", &cluster);
        reader.run_until("2.");
        cluster.psql("INSERT INTO orders VALUES (1, 'kettle', 'new')");
        reader.run_until("3.");
        reader.run_next_during(|reader| {
            cluster.psql(
                "BEGIN; ALTER TABLE orders ADD COLUMN note text; UPDATE orders SET note = 'gift'; COMMIT;
                 INSERT INTO orders VALUES (2, 'teapot', 'new')",
            );
            wait_for("the last insert", || reader.file("changes.jsonl").contains("teapot"));
        });
        reader.run_rest();

        let mut copy = BTreeMap::new();
        for line in reader.file("changes.jsonl").lines() {
            let event: Value = serde_json::from_str(line).unwrap();
            if let Some(row) = event.get("new") {
                let replaced = copy.insert(event["key"].to_string(), row.clone());
                assert_eq!(replaced.is_some(), event["kind"] == "update", "{line}");
            }
        }
        let table = cluster
            .value("SELECT json_agg(o ORDER BY id) FROM (SELECT id::text, item, status, note FROM orders) o");
        assert_eq!(Value::from_iter(copy.into_values()), serde_json::from_str::<Value>(&table).unwrap());
        assert_eq!(cluster.value("SELECT count(*) FROM pg_replication_slots"), "0");
    });
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn find_why_a_slot_spills() {
    on_the_newest_version(|server| {
        let settings = vec!["logical_decoding_work_mem=4MB".into()];
        let cluster = Cluster::with_config(server, &Config { settings, ..Config::default() });
        cluster.psql(&format!(
            "{ORDERS}; ALTER TABLE orders REPLICA IDENTITY FULL; CREATE TABLE events (id int, body text);
             INSERT INTO orders SELECT n, repeat('x', 100), 'new' FROM generate_series(1, 20000) n"
        ));
        // The server has a spill file for each segment, so the workload must always start at the same offset.
        cluster.switch_wal();
        cluster.create_slot("feed", "test_decoding");
        cluster.psql(
            "UPDATE orders SET status = 'archived';
             INSERT INTO events SELECT n, repeat('y', 100) FROM generate_series(1, 20000) n",
        );
        let spilled_by_a_read = || {
            cluster.psql("SELECT pg_stat_reset_replication_slot('feed')");
            cluster.psql("SELECT count(*) FROM pg_logical_slot_peek_changes('feed', NULL, NULL)");
            cluster.value("SELECT spill_bytes FROM pg_stat_replication_slots")
        };
        assert_ne!(spilled_by_a_read(), "0");

        let mut reader = Reader::new("docs/guides/spill.md", &cluster);
        reader.run_rest();
        assert!(reader.file("spill.html").contains("public.orders"));
        cluster.wait_until("SELECT current_setting('logical_decoding_work_mem') <> '4MB'");
        assert_eq!(spilled_by_a_read(), "0");
    });
}
