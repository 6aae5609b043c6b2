//! unwal beside the server's own decoder, on the same WAL: `cargo bench --bench server [WORKLOAD]`.
//!
//! The server counts its rows in place, so nothing is sent to a client. unwal loads its catalog and
//! writes to a sink that drops everything. Each time is the median of alternating runs, and is taken
//! only after the two outputs have been found equal.

use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;
use std::time::Instant;

use unwal::plugins::{PluginOption, by_name};
use unwal::{Catalog, Decoding, Framing, Lsn, WalSource};
use unwal_testkit::{Case, Cluster, Profile, Server, scratch};

const RUNS: usize = 3;

fn main() -> io::Result<()> {
    let wanted: Vec<String> =
        std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("workloads");
    let mut cases: Vec<Case> = folder.read_dir()?.map(|entry| Case::load(&entry.unwrap().path())).collect();
    cases.retain(|case| wanted.is_empty() || wanted.iter().any(|name| name == case.name()));
    cases.sort_by_key(|case| case.name().to_owned());

    println!("| Workload | Plugin | WAL | Server | unwal | Ratio |\n|---|---|---|---|---|---|");
    cases.iter().for_each(measure);
    Ok(())
}

fn measure(case: &Case) {
    let (home, profiles) = (scratch(), [Profile::text(), Profile::pgoutput(Server::newest().version())]);
    let (backup, catalog) = (home.path().join("backup"), home.path().join("app.catalog"));
    let mut cluster = Cluster::with_config(Server::newest(), &case.config());
    case.run_setup(&mut cluster);
    cluster.psql("CREATE PUBLICATION pub FOR ALL TABLES");
    cluster.base_backup(&backup);
    Catalog::from_data_directory(&backup, "app", &[]).unwrap().save(&catalog).unwrap();
    let starts = profiles.each_ref().map(|profile| cluster.create_slot(profile.plugin, profile.plugin));
    case.run_body(&mut cluster);
    let end = cluster.switch_wal();
    for (profile, start) in profiles.iter().zip(starts) {
        time_both(case, &cluster, &catalog, profile, start..end);
    }
}

fn time_both(
    case: &Case,
    cluster: &Cluster,
    catalog: &Path,
    profile: &Profile,
    wal: Range<unwal_testkit::Lsn>,
) {
    let (slot, start, end) = (profile.plugin, wal.start, wal.end);
    let decode = |framing: Framing, sink: &mut dyn Write| {
        let options: Vec<_> =
            profile.options.iter().map(|(name, value)| PluginOption::new(*name, *value)).collect();
        Decoding::new(Catalog::load(catalog).unwrap())
            .startpos(Lsn(start.0))
            .endpos(Lsn(end.0))
            .framing(framing)
            .run(&WalSource::files([cluster.wal()]), &mut *by_name(profile.plugin, &options).unwrap(), sink)
            .unwrap();
    };
    let mut decoded = Vec::new();
    decode(Framing::Psql, &mut decoded);
    assert_eq!(profile.difference(&cluster.peek(slot, profile, end), &decoded), None);

    let count = profile.peek_sql(slot, end).replace("lsn, xid, data", "count(*)");
    let runs: [[f64; 2]; RUNS] = std::array::from_fn(|_| {
        [seconds(|| drop(cluster.psql(&count))), seconds(|| decode(Framing::Line, &mut io::sink()))]
    });
    let [server, unwal] = [0, 1].map(|side| median(runs.map(|run| run[side])));
    let (name, plugin, megabytes) = (case.name(), profile.plugin, (end.0 - start.0) >> 20);
    println!("| {name} | {plugin} | {megabytes} MB | {server:.2} s | {unwal:.3} s | {:.1} |", server / unwal);
}

fn seconds(work: impl FnOnce()) -> f64 {
    let begun = Instant::now();
    work();
    begun.elapsed().as_secs_f64()
}

fn median(mut times: [f64; RUNS]) -> f64 {
    times.sort_by(f64::total_cmp);
    times[RUNS / 2]
}
