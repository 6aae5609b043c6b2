//! From a commit to its event, beside `pg_recvlogical`: `cargo bench --bench latency`.
//!
//! One client commits single rows on an otherwise idle server, with one consumer at a time. The clock
//! starts at the commit's own timestamp, which the server takes before it writes the record, and stops
//! when the COMMIT line has come through a pipe. unwal runs as a library, on a thread.

use std::io::{self, BufRead, BufReader, Read};
use std::process::Stdio;
use std::thread;
use std::time::{Duration, SystemTime};

use unwal::plugins::TestDecoding;
use unwal::{Catalog, ConnInfo, Decoding, Slot, SlotOptions, WalSource};
use unwal_testkit::{Cluster, Config, DATABASE, Server, scratch};

const WARM_UP: usize = 20;
const COMMITS: usize = 1000;
const IDLE: Duration = Duration::from_millis(5);

fn main() -> io::Result<()> {
    let config = Config { settings: vec!["track_commit_timestamp=on".to_owned()], ..Config::default() };
    let cluster = Cluster::with_config(Server::newest(), &config);
    cluster.psql("CREATE TABLE t (a int)");
    println!("| Consumer | Median | 99th percentile |\n|---|---|---|");

    cluster.create_slot("slot", "test_decoding");
    let mut command = cluster.client("pg_recvlogical");
    command.args(["-d", DATABASE, "--slot=slot", "--start", "--no-loop", "--fsync-interval=0", "--file=-"]);
    let mut child = command.stdout(Stdio::piped()).spawn()?;
    measure("pg_recvlogical", &cluster, child.stdout.take().unwrap());
    child.kill()?;
    child.wait()?;
    cluster.wait_until("SELECT count(*) = 0 FROM pg_stat_replication");

    let server = ConnInfo::parse(&cluster.conninfo()).unwrap();
    let catalog = Catalog::from_server(&server, |_| std::ops::ControlFlow::Continue(())).unwrap();
    let source = WalSource::server(server.clone()).follow(true);
    measure_unwal("unwal", &cluster, Decoding::new(catalog), &source)?;

    let catalog = Catalog::from_server(&server, |_| std::ops::ControlFlow::Continue(())).unwrap();
    let home = scratch();
    let slot = Slot::create(home.path().join("slot"), &catalog, SlotOptions::default()).unwrap();
    measure_unwal(
        "unwal, with a slot and a server slot",
        &cluster,
        slot.get().unwrap(),
        &source.server_slot("kept"),
    )
}

fn measure_unwal(
    consumer: &str,
    cluster: &Cluster,
    decoding: Decoding,
    source: &WalSource,
) -> io::Result<()> {
    let ((output, mut sink), control) = (io::pipe()?, decoding.control());
    thread::scope(|scope| {
        scope.spawn(move || decoding.run(source, &mut TestDecoding::default(), &mut sink).unwrap());
        measure(consumer, cluster, &output);
        control.stop();
    });
    Ok(())
}

fn measure(consumer: &str, cluster: &Cluster, output: impl Read + Send) {
    let mut session = cluster.session();
    let arrivals = thread::scope(|scope| {
        let listener = scope.spawn(|| {
            let commits = BufReader::new(output).lines().filter_map(|line| {
                let now = SystemTime::UNIX_EPOCH.elapsed().unwrap();
                line.unwrap().strip_prefix("COMMIT ").map(|xid| (xid.to_owned(), now))
            });
            commits.skip(WARM_UP).take(COMMITS).collect::<Vec<_>>()
        });
        for _ in 0..WARM_UP + COMMITS {
            session.run("INSERT INTO t VALUES (1)");
            thread::sleep(IDLE);
        }
        listener.join().unwrap()
    });
    assert_eq!(arrivals.len(), COMMITS, "{consumer} stopped");
    let milliseconds = |(xid, arrived): &(String, Duration)| {
        let committed = session.run(&format!("SELECT extract(epoch FROM pg_xact_commit_timestamp('{xid}'))"));
        (arrived.as_secs_f64() - String::from_utf8_lossy(&committed).trim().parse::<f64>().unwrap()) * 1e3
    };
    let mut latencies: Vec<f64> = arrivals.iter().map(milliseconds).collect();
    latencies.sort_by(f64::total_cmp);
    println!("| {consumer} | {:.2} ms | {:.2} ms |", latencies[COMMITS / 2], latencies[COMMITS * 99 / 100]);
}
