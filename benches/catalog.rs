//! The catalog at scale: `cargo bench --bench catalog`.

mod support;

use std::io;
use std::ops::ControlFlow;

use unwal::plugins::TestDecoding;
use unwal::{Catalog, ConnInfo, Decoding, WalSource};
use unwal_testkit::{Cluster, scratch};

use crate::support::{cluster, measure, run_if_child, text};

const TABLES: u32 = 20_000;
const CHURN: [u32; 2] = [5_000, 50_000];

fn main() {
    if run_if_child(run_step) {
        return;
    }
    println!("| Step | Time | Peak memory |\n|---|---|---|");
    many_tables();
    for kind in ["temporary", "ordinary"] {
        churn(kind);
    }
}

/// Runs `statements`, where `%1$s` is a number, in one transaction for each number.
fn repeat(cluster: &Cluster, numbers: std::ops::Range<u32>, statements: &str) {
    let (first, last) = (numbers.start, numbers.end - 1);
    cluster.psql(&format!(
        "DO $$ BEGIN FOR i IN {first}..{last} LOOP EXECUTE format('{statements}', i); COMMIT; END LOOP; END $$"
    ));
}

fn many_tables() {
    let (home, cluster) = (scratch(), cluster());
    let (backup, file) = (home.path().join("backup"), home.path().join("app.catalog"));
    let columns = "id bigint PRIMARY KEY, a int, b int, c text, d text, e bool, f timestamptz, g bytea";
    repeat(&cluster, 0..TABLES, &format!("CREATE TABLE t%1$s ({columns})"));
    cluster.psql("CHECKPOINT");
    measure(&format!("Capture {TABLES} tables over SQL"), &["capture", &cluster.conninfo(), text(&file)]);
    cluster.base_backup(&backup);
    measure(&format!("Read {TABLES} tables from a backup"), &["read", text(&backup), text(&file)]);
    let label = format!("Load those ({} MB) and start decoding", file.metadata().unwrap().len() >> 20);
    measure(&label, &["decode", text(&file), text(&cluster.wal()), &cluster.switch_wal().to_string()]);
}

fn churn(kind: &str) {
    let (home, cluster) = (scratch(), cluster());
    let (backup, file) = (home.path().join("backup"), home.path().join("app.catalog"));
    cluster.base_backup(&backup);
    Catalog::from_data_directory(&backup, "app", &[]).unwrap().save(&file).unwrap();
    let persistence = if kind == "temporary" { kind } else { "" };
    // Each table is dropped by the next transaction, and nothing vacuums the catalogs.
    let statements = format!(
        "DROP TABLE IF EXISTS t; CREATE {persistence} TABLE t (id int PRIMARY KEY, a text); INSERT INTO t VALUES (%1$s)"
    );
    let mut made = 0;
    for count in CHURN {
        repeat(&cluster, made..count, &format!("SET LOCAL client_min_messages = warning; {statements}"));
        made = count;
        let (label, end) =
            (format!("{count} {kind} tables made and dropped"), cluster.switch_wal().to_string());
        measure(&label, &["decode", text(&file), text(&cluster.wal()), &end]);
    }
}

fn run_step(step: &[&str]) -> Vec<String> {
    match step {
        ["capture", conninfo, file] => {
            let server = ConnInfo::parse(conninfo).unwrap();
            Catalog::from_server(&server, |_| ControlFlow::Continue(())).unwrap().save(file).unwrap();
        }
        ["read", backup, file] => {
            Catalog::from_data_directory(backup, "app", &[]).unwrap().save(file).unwrap()
        }
        ["decode", file, wal, end] => {
            let decoding = Decoding::new(Catalog::load(file).unwrap());
            decoding
                .endpos(end.parse().unwrap())
                .run(&WalSource::files([wal]), &mut TestDecoding::default(), &mut io::sink())
                .unwrap();
        }
        _ => panic!("unknown step {step:?}"),
    }
    Vec::new()
}
