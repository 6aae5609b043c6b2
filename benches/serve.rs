//! Consumers through `unwal serve`, and straight from the primary: `cargo bench --bench serve`.
//!
//! It times a subscriber that catches up on pgbench's transactions, then measures the primary's CPU
//! while eight `pg_recvlogical` follow a steady load. unwal runs as a library, on threads.

use std::fs::{self, Permissions};
use std::ops::ControlFlow;
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use unwal::serve::{self, Access, ServerOptions};
use unwal::{Catalog, ConnInfo, WalSource};
use unwal_testkit::{Background, Cluster, Config, DATABASE, Server, scratch};

const BACKLOG: usize = 20_000;
const CONSUMERS: usize = 8;
const LOAD: [&str; 2] = ["--rate=500", "--transactions=4000"];
/// Linux reports CPU time in hundredths of a second.
const TICKS: f64 = 100.;

fn main() {
    let config = Config { initdb: vec!["--wal-segsize=16".to_owned()], ..Config::default() };
    let primary = Cluster::with_config(Server::newest(), &config);
    pgbench(&primary, &["--initialize"]);
    primary.psql("CREATE TABLE marks (mark text); CREATE PUBLICATION p FOR ALL TABLES");
    let direct = primary.conninfo();

    println!("| Subscriber of | Catch-up on {BACKLOG} transactions |\n|---|---|");
    through_unwal(&primary, |unwal| catch_up(&primary, &[("the primary", &direct), ("unwal", unwal)]));

    println!("\n| Consumers | Walsenders' CPU | The primary's CPU |\n|---|---|---|");
    follow(&primary, "None", &direct, 0);
    follow(&primary, "Direct", &direct, CONSUMERS);
    through_unwal(&primary, |unwal| follow(&primary, "Through unwal", unwal, CONSUMERS));
}

fn pgbench(cluster: &Cluster, arguments: &[&str]) {
    let output = cluster.client("pgbench").arg("--no-vacuum").args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// Calls `measure` with the connection string of an unwal that has `primary` upstream.
fn through_unwal(primary: &Cluster, measure: impl FnOnce(&str)) {
    let (home, upstream) = (scratch(), ConnInfo::parse(&primary.conninfo()).unwrap());
    // The subscriber may run under another account.
    fs::set_permissions(home.path(), Permissions::from_mode(0o755)).unwrap();
    let catalog = Catalog::from_server(&upstream, |_| ControlFlow::Continue(())).unwrap();
    let options = ServerOptions::default().access(Access::default().socket_dir(home.path()).port(5432));
    let server =
        serve::Server::open(&catalog, WalSource::server(upstream), home.path().join("slots"), options);
    let (server, stop) = (server.unwrap(), AtomicBool::new(false));
    thread::scope(|scope| {
        let _stop = StopOnDrop(&stop);
        scope.spawn(|| server.run(&stop).unwrap());
        measure(&format!("host='{}' port=5432 user=postgres dbname={DATABASE}", home.path().display()));
    });
    primary.wait_until("SELECT count(*) = 0 FROM pg_stat_replication");
}

struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Each publisher gets a subscriber of its own, and all apply the same transactions, one after the other.
fn catch_up(primary: &Cluster, publishers: &[(&str, &str)]) {
    let subscribe = |&(label, publisher): &(&'_ str, &str)| {
        let config =
            Config { settings: vec!["wal_retrieve_retry_interval=10ms".to_owned()], ..Config::default() };
        let subscriber = Cluster::with_config(primary.server(), &config);
        pgbench(&subscriber, &["--initialize"]);
        subscriber.psql(&format!(
            "CREATE TABLE marks (mark text);
            CREATE SUBSCRIPTION s CONNECTION $${publisher}$$ PUBLICATION p WITH (copy_data = false, enabled = false)"
        ));
        (label.to_owned(), subscriber)
    };
    let subscribers = Vec::from_iter(publishers.iter().map(subscribe));
    pgbench(primary, &["--protocol=prepared", &format!("--transactions={BACKLOG}")]);
    primary.psql("INSERT INTO marks VALUES ('caught up')");
    for (label, subscriber) in subscribers {
        let begun = Instant::now();
        subscriber.psql("ALTER SUBSCRIPTION s ENABLE");
        subscriber.wait_until("SELECT count(*) = 1 FROM marks");
        println!("| {label} | {:.2} s |", begun.elapsed().as_secs_f64());
        let totals = "SELECT count(*), (SELECT sum(abalance) FROM pgbench_accounts) FROM pgbench_history";
        assert_eq!(subscriber.value(totals), primary.value(totals));
        subscriber.psql("DROP SUBSCRIPTION s");
    }
}

fn follow(primary: &Cluster, label: &str, publisher: &str, consumers: usize) {
    let home = scratch();
    let start = |index: usize| {
        let (file, mut command) = (home.path().join(index.to_string()), primary.client("pg_recvlogical"));
        command.args([
            "-d",
            publisher,
            &format!("--slot=s{index}"),
            "--create-slot",
            "--plugin=pgoutput",
            "--start",
        ]);
        command
            .args(["-o", "proto_version=1", "-o", "publication_names=p", "--fsync-interval=0", "-f"])
            .arg(&file);
        (file, Background::spawn(command))
    };
    let mut consumers = Vec::from_iter((0..consumers).map(start));
    // A mark is sent again and again, since a slot that is still being made would miss it.
    let mut session = primary.session();
    let mut wait_for_all = |mark: &str| {
        for (file, consumer) in &mut consumers {
            while !String::from_utf8_lossy(&fs::read(&file).unwrap_or_default()).contains(mark) {
                assert!(!consumer.has_succeeded());
                session.run(&format!("INSERT INTO marks VALUES ('{mark}')"));
                thread::sleep(Duration::from_millis(50));
            }
        }
    };
    wait_for_all("the first mark");
    let before = cpu_seconds(primary);
    pgbench(primary, &LOAD);
    wait_for_all("the last mark");
    let after = cpu_seconds(primary);
    println!("| {label} | {:.2} s | {:.2} s |", after.0 - before.0, after.1 - before.1);
    drop(consumers);
}

/// Of the walsenders, and of all the cluster's processes, those that have ended included.
fn cpu_seconds(cluster: &Cluster) -> (f64, f64) {
    let of = |pids: &str| {
        let ticks = |pid| {
            let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
            // User and system time: its own, and that of the children that it has waited for.
            let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(4);
            Some(times.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>())
        };
        pids.lines().filter_map(ticks).sum::<f64>() / TICKS
    };
    cluster.wait_until("SELECT count(*) = 0 FROM pg_stat_activity WHERE application_name = 'pgbench'");
    let pid_file = fs::read_to_string(cluster.data().join("postmaster.pid")).unwrap();
    let all = format!(
        "{}\n{}",
        cluster.value("SELECT pid FROM pg_stat_activity"),
        pid_file.lines().next().unwrap()
    );
    (of(&cluster.value("SELECT pid FROM pg_stat_replication")), of(&all))
}
