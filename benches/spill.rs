//! unwal's own spill, over a range of budgets: `cargo bench --bench spill [WORKLOAD]`.

mod support;

use std::io;

use unwal::plugins::TestDecoding;
use unwal::{Catalog, Decoding, WalSource};
use unwal_testkit::{Cluster, DATABASE, scratch};

use crate::support::{cluster, measure, own_figure, run_if_child, text};

const BUDGETS: [&str; 4] = ["64kB", "4MB", "64MB", "1GB"];

/// Each writes 200 to 300 MB of changes, and has them all open at once.
type Workload = (&'static str, fn(&Cluster));
const WORKLOADS: [Workload; 4] = [
    ("huge", one_huge),
    ("concurrent", many_concurrent),
    ("subxacts", many_subtransactions),
    ("wide", wide_rows),
];

fn main() {
    if run_if_child(decode) {
        return;
    }
    let wanted: Vec<String> =
        std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    println!("| Workload | Budget | Time | Peak memory | Written |\n|---|---|---|---|---|");
    for (name, write) in
        WORKLOADS.iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|one| one == name))
    {
        let (home, mut cluster) = (scratch(), cluster());
        cluster.configure("max_connections = 250");
        cluster.restart();
        cluster.psql("CREATE TABLE t (id int, note text); ALTER TABLE t ALTER note SET STORAGE EXTERNAL");
        let (backup, file) = (home.path().join("backup"), home.path().join("app.catalog"));
        cluster.base_backup(&backup);
        Catalog::from_data_directory(&backup, DATABASE, &[]).unwrap().save(&file).unwrap();
        write(&cluster);
        let end = cluster.switch_wal().to_string();
        for budget in BUDGETS {
            measure(&format!("{name} | {budget}"), &[text(&file), text(&cluster.wal()), &end, budget]);
        }
    }
}

fn insert(rows: u32, width: u32) -> String {
    format!("INSERT INTO t SELECT i, repeat('x', {width}) FROM generate_series(1, {rows}) i")
}

fn one_huge(cluster: &Cluster) {
    cluster.psql(&insert(2_000_000, 80));
}

fn many_concurrent(cluster: &Cluster) {
    let mut sessions: Vec<_> = (0..200).map(|_| cluster.session()).collect();
    let rounds = std::iter::repeat_n(insert(500, 80), 20);
    for statement in ["BEGIN".to_owned()].into_iter().chain(rounds).chain(["COMMIT".to_owned()]) {
        sessions.iter_mut().for_each(|session| drop(session.run(&statement)));
    }
}

fn many_subtransactions(cluster: &Cluster) {
    cluster.psql(
        "DO $$ BEGIN FOR i IN 1..500000 LOOP
             BEGIN INSERT INTO t VALUES (i, repeat('x', 400)); EXCEPTION WHEN division_by_zero THEN NULL; END;
         END LOOP; END $$",
    );
}

fn wide_rows(cluster: &Cluster) {
    cluster.psql(&insert(250, 1 << 20));
}

fn decode(step: &[&str]) -> Vec<String> {
    let [file, wal, end, budget] = step else { panic!("unknown step {step:?}") };
    Decoding::new(Catalog::load(file).unwrap())
        .endpos(end.parse().unwrap())
        .work_mem(budget.parse().unwrap())
        .run(&WalSource::files([wal]), &mut TestDecoding::default(), &mut io::sink())
        .unwrap();
    // Nothing but spill has been written so far.
    vec![format!("{} MB", own_figure("io", "wchar:") >> 20)]
}
