//! `unwal decode` beside the server's own decoder, on the same WAL: `cargo bench --bench server [WORKLOAD]`.
//!
//! The server counts its rows in place, so nothing is sent to a client. unwal is the whole process, writing to
//! the null device. Each time is the median of alternating runs, and is taken only after the two outputs have
//! been found equal. It needs the release build, or another in `UNWAL_BINARY`, and `taskset` and GNU `time`.

#[path = "support/binary.rs"]
mod binary;

use std::io;
use std::ops::Range;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use unwal::Catalog;
use unwal_testkit::{Case, Cluster, Lsn, Profile, Server, scratch};

const RUNS: usize = 3;

fn main() -> io::Result<()> {
    let wanted: Vec<String> =
        std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("workloads");
    let mut cases: Vec<Case> = folder.read_dir()?.map(|entry| Case::load(&entry.unwrap().path())).collect();
    cases.retain(|case| wanted.is_empty() || wanted.iter().any(|name| name == case.name()));
    cases.sort_by_key(|case| case.name().to_owned());

    println!(
        "| Workload | Plugin | WAL | Server | One core | All cores | Ratio, one | Ratio, all | Peak memory |"
    );
    println!("|---|---|---|---|---|---|---|---|---|");
    let ratios: Vec<[f64; 2]> = cases.iter().flat_map(measure).collect();
    let mean =
        |side: usize| ratios.iter().map(|ratio| ratio[side]).product::<f64>().powf(1.0 / ratios.len() as f64);
    println!("\nThe geometric mean is {:.1} on one core and {:.1} on all.", mean(0), mean(1));
    Ok(())
}

fn measure(case: &Case) -> [[f64; 2]; 2] {
    let (home, profiles) = (scratch(), [Profile::text(), Profile::pgoutput(Server::newest().version())]);
    let (backup, catalog) = (home.path().join("backup"), home.path().join("app.catalog"));
    let mut config = case.config();
    config.initdb.push("--wal-segsize=16".to_owned());
    let mut cluster = Cluster::with_config(Server::newest(), &config);
    case.run_setup(&mut cluster);
    cluster.psql("CREATE PUBLICATION pub FOR ALL TABLES");
    cluster.base_backup(&backup);
    Catalog::from_data_directory(&backup, "app", &[]).unwrap().save(&catalog).unwrap();
    let starts = profiles.each_ref().map(|profile| cluster.create_slot(profile.plugin, profile.plugin));
    case.run_body(&mut cluster);
    let end = cluster.switch_wal();
    [0, 1].map(|index| time_both(case, &cluster, &catalog, &profiles[index], starts[index]..end))
}

/// Prints a row of the table, and returns its ratios.
fn time_both(case: &Case, cluster: &Cluster, catalog: &Path, profile: &Profile, wal: Range<Lsn>) -> [f64; 2] {
    let decode = |before: &[&str], framing: &str| {
        let mut command = Command::new("env");
        command
            .args(before)
            .arg(binary::path())
            .arg("decode")
            .arg(cluster.wal())
            .arg("--catalog")
            .arg(catalog);
        command.args(["-I", &wal.start.to_string(), "-E", &wal.end.to_string()]);
        command.args(profile.arguments().iter().map(|word| if word == "psql" { framing } else { word }));
        command
    };
    let decoded = decode(&[], "psql").output().unwrap().stdout;
    assert_eq!(profile.difference(&cluster.peek(profile.plugin, profile, wal.end), &decoded), None);
    drop(decoded);

    let run = |before: &[&str]| {
        let output = decode(before, "line").stdout(Stdio::null()).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr).into_owned();
        assert!(output.status.success(), "{said}");
        said
    };
    let count = profile.peek_sql(profile.plugin, wal.end).replace("lsn, xid, data", "count(*)");
    let runs: [[f64; 3]; RUNS] = std::array::from_fn(|_| {
        [seconds(|| cluster.psql(&count)), seconds(|| run(&["taskset", "-c", "0"])), seconds(|| run(&[]))]
    });
    let [server, one, all] = [0, 1, 2].map(|side| median(runs.map(|run| run[side])));
    let kilobytes: u64 = run(&["time", "-f", "%M"]).lines().last().unwrap().parse().unwrap();
    println!(
        "| {} | {} | {} MB | {server:.2} s | {one:.3} s | {all:.3} s | {:.1} | {:.1} | {} MB |",
        case.name(),
        profile.plugin,
        (wal.end.0 - wal.start.0) >> 20,
        server / one,
        server / all,
        kilobytes >> 10
    );
    [server / one, server / all]
}

fn seconds<T>(work: impl FnOnce() -> T) -> f64 {
    let begun = Instant::now();
    work();
    begun.elapsed().as_secs_f64()
}

fn median(mut times: [f64; RUNS]) -> f64 {
    times.sort_by(f64::total_cmp);
    times[RUNS / 2]
}
