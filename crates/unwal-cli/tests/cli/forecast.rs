//! `unwal spill` against the counters and the files of real slots.

mod page;
mod workloads;

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;
use unwal_testkit::{Cluster, DATABASE, Lsn, Server, check_each, scratch};

use crate::support::{Fixture, NEWEST, Run, catalog, unwal};

const COUNTERS: [&str; 8] = [
    "spill_txns",
    "spill_count",
    "spill_bytes",
    "stream_txns",
    "stream_count",
    "stream_bytes",
    "total_txns",
    "total_bytes",
];
const BUDGETS: [u64; 3] = [64, 200, 1024];

/// A cluster, its catalog, and a stretch of its WAL.
struct Stage {
    cluster: Cluster,
    catalog: PathBuf,
    home: TempDir,
    start: Lsn,
    end: Lsn,
    is_two_phase: bool,
}

impl Stage {
    fn new(server: &Server) -> Stage {
        let (cluster, home) = (Cluster::new(server), scratch());
        let (backup, file) = (home.path().join("backup"), home.path().join("app.catalog"));
        cluster.psql(workloads::SCHEMA);
        cluster.base_backup(&backup);
        catalog(&backup, &file).run().succeeds();
        let start = cluster.create_slot("start", "test_decoding");
        Stage { cluster, catalog: file, home, start, end: start, is_two_phase: false }
    }

    /// Makes what `work` writes the stretch.
    fn play(&mut self, work: impl FnOnce(&Cluster)) {
        self.cluster.psql("SELECT pg_drop_replication_slot('start')");
        self.start = match self.is_two_phase {
            true => self.cluster.create_two_phase_slot("start", "test_decoding"),
            false => self.cluster.create_slot("start", "test_decoding"),
        };
        work(&self.cluster);
        self.end = self.cluster.switch_wal();
    }

    fn command(&self) -> Command {
        let mut command = unwal();
        command.arg("spill").arg(self.cluster.wal()).arg("--catalog").arg(&self.catalog);
        command.args(["-I", &self.start.to_string(), "-E", &self.end.to_string()]);
        command.args(self.is_two_phase.then_some("--two-phase"));
        command
    }

    fn forecast(&self, budgets: &[u64], is_streaming: bool) -> Value {
        let budgets: Vec<String> = budgets.iter().map(|kb| format!("{kb}kB")).collect();
        json(
            self.command()
                .args(["--work-mem", &budgets.join(",")])
                .args(is_streaming.then_some("--streaming")),
        )
    }

    /// The counters of a fresh slot that decodes the stretch, for each budget.
    fn real(&self, budgets: &[u64], is_streaming: bool) -> Vec<Vec<u64>> {
        // A copy of a two-phase slot is an ordinary one.
        if self.is_two_phase {
            return budgets
                .iter()
                .flat_map(|&kb| self.peek(&[("start".to_owned(), kb)], is_streaming))
                .collect();
        }
        let copies: Vec<_> = budgets.iter().map(|&kb| (format!("copy_{kb}"), kb)).collect();
        let copy = |(slot, _): &(String, u64)| {
            format!("SELECT pg_copy_logical_replication_slot('start', '{slot}');")
        };
        self.cluster.psql(&copies.iter().map(copy).collect::<String>());
        let counters = self.peek(&copies, is_streaming);
        self.cluster.psql(
            "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name <> 'start'",
        );
        counters
    }

    fn peek(&self, slots: &[(String, u64)], is_streaming: bool) -> Vec<Vec<u64>> {
        let (mut session, end) = (self.cluster.session(), self.end);
        for (slot, kb) in slots {
            session.run(&format!(
                "SET logical_decoding_work_mem = {kb};
                 SELECT pg_stat_reset_replication_slot('{slot}');
                 SELECT count(*) FROM pg_logical_slot_peek_binary_changes('{slot}', '{end}', NULL,
                     'stream-changes', '{is_streaming}')"
            ));
        }
        if self.cluster.server().version() == 14 {
            // Its collector takes messages in order, so it has had the counters once it has had a reset.
            let now = self.cluster.value("SELECT now()");
            self.cluster.wait_until(&format!(
                "SELECT stats_reset > '{now}' FROM pg_stat_reset_shared('archiver'), pg_stat_archiver"
            ));
        }
        let columns = COUNTERS.join(", ");
        let counters = |(slot, _): &(String, u64)| {
            let row = session
                .run(&format!("SELECT {columns} FROM pg_stat_replication_slots WHERE slot_name = '{slot}'"));
            String::from_utf8(row).unwrap().trim().split('|').map(|value| value.parse().unwrap()).collect()
        };
        slots.iter().map(counters).collect()
    }

    /// Says where the forecast is off by more than `tolerance`, with and without streaming.
    fn differences(&self, name: &str, tolerance: f64) -> Vec<String> {
        let compare = |is_streaming: bool| -> Vec<String> {
            let (forecast, real) = (self.forecast(&BUDGETS, is_streaming), self.real(&BUDGETS, is_streaming));
            assert!(real[0].iter().any(|&value| value > 0), "{name} does nothing");
            let difference = |(budget, real): (&Value, Vec<u64>)| {
                let ours = COUNTERS.map(|counter| budget[counter].as_u64().unwrap());
                let blamed = budget["tables"].as_array().unwrap().iter().map(|table| &table["spill_bytes"]);
                assert_eq!(blamed.map(|bytes| bytes.as_u64().unwrap()).sum::<u64>(), ours[2], "{name}");
                let is_close = |index: usize| {
                    ours[index].abs_diff(real[index]) as f64 <= tolerance * real[index] as f64
                        || (tolerance > 0.0 && !COUNTERS[index].ends_with("bytes"))
                };
                let work_mem = &budget["work_mem"];
                (!(0..COUNTERS.len()).all(is_close)).then(|| {
                    format!("{name}, {work_mem}, streaming {is_streaming}: {ours:?}, but really {real:?}")
                })
            };
            forecast["budgets"].as_array().unwrap().iter().zip(real).filter_map(difference).collect()
        };
        // 14 sends its statistics over UDP, and loses some on a loaded machine.
        let attempts = if self.cluster.server().version() == 14 { 5 } else { 1 };
        let best = |is_streaming| {
            let mut differences = compare(is_streaming);
            for _ in 1..attempts {
                if !differences.is_empty() {
                    differences = compare(is_streaming);
                }
            }
            differences
        };
        [false, true].into_iter().flat_map(best).collect()
    }
}

fn json(command: &mut Command) -> Value {
    serde_json::from_slice(&command.arg("--json").run().succeeds().stdout).unwrap()
}

fn each_server_with_counters(check: impl Fn(Stage) + Sync) {
    let servers = Server::all().iter().filter(|server| server.version() >= 14);
    let jobs: Vec<_> = servers.map(|server| (format!("PostgreSQL {}", server.version()), server)).collect();
    if !jobs.is_empty() {
        check_each(jobs, |server| check(Stage::new(server)));
    }
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn counters_are_the_servers() {
    let seeds = std::env::var("UNWAL_FORECAST_SEEDS").map_or(1, |count| count.parse().unwrap());
    each_server_with_counters(|mut stage| {
        let mut differences = Vec::new();
        for (name, script) in workloads::SCRIPTS {
            stage.play(|cluster| drop(cluster.psql(script)));
            differences.extend(stage.differences(name, 0.0));
        }
        stage.is_two_phase = true;
        stage.play(|cluster| drop(cluster.psql(workloads::ROLLBACK_PREPARED)));
        differences.extend(stage.differences("rollbacks of prepared transactions", 0.0));
        for round in 0..seeds {
            for (kind, has_ddl, is_two_phase) in [(0, false, false), (1, false, true), (2, true, false)] {
                let seed = u64::from(stage.cluster.server().version()) * 1000 + round * 3 + kind;
                stage.is_two_phase = is_two_phase;
                stage.play(|cluster| workloads::random(cluster, seed, has_ddl));
                differences
                    .extend(stage.differences(&format!("seed {seed}"), if has_ddl { 0.02 } else { 0.0 }));
            }
        }
        stage.play(|cluster| drop(cluster.psql(workloads::MIGRATION)));
        differences.extend(stage.differences("a migration", 0.02));
        assert!(differences.is_empty(), "{}", differences.join("\n"));
    });
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn nothing_spills_at_the_least_budget_and_something_just_below() {
    let mut stage = Stage::new(Server::newest());
    for script in [workloads::COPY_WITH_TOAST, workloads::ABORT_AND_COMMIT] {
        stage.play(|cluster| drop(cluster.psql(script)));
        for is_streaming in [false, true] {
            let least = stage.forecast(&[64], is_streaming)["least_work_mem"].as_u64().unwrap() / 1024;
            assert_eq!(stage.real(&[least], is_streaming)[0][1], 0);
            match least {
                64 => assert!(is_streaming && script == workloads::ABORT_AND_COMMIT),
                _ => assert!(stage.real(&[least - 1], is_streaming)[0][1] > 0),
            }
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn peaks_are_those_of_the_files_and_the_open_transaction_is_blamed() {
    let mut stage = Stage::new(Server::newest());
    let (mut open, mut xid) = (stage.cluster.session(), Vec::new());
    stage.play(|_| {
        xid = open.run("BEGIN; SELECT txid_current()");
        open.run("INSERT INTO narrow SELECT generate_series(1, 30000)");
        open.run(
            &"SAVEPOINT s; INSERT INTO plain SELECT 1, 1, noise(9000); SELECT add_one_by_one(9);".repeat(20),
        );
    });
    let mut client = stage.cluster.client("pg_recvlogical");
    client.args(["-d", DATABASE, "-S", "start", "--start", "--no-loop", "-f", "-"]);
    let mut client =
        client.env("PGOPTIONS", "-c logical_decoding_work_mem=64").stdout(Stdio::null()).spawn().unwrap();
    stage.cluster.wait_until(&format!(
        "SELECT count(*) = 1 FROM pg_stat_replication WHERE sent_lsn >= '{}'",
        stage.end
    ));
    let files = fs::read_dir(stage.cluster.data().join("pg_replslot/start")).unwrap().map(Result::unwrap);
    let files = files.filter(|file| file.file_name().to_string_lossy().ends_with(".spill"));
    let sizes: Vec<u64> = files.map(|file| file.metadata().unwrap().len()).collect();
    client.kill().unwrap();
    client.wait().unwrap();

    let forecast = json(stage.command().args(["--work-mem", "64kB", "--keeps-up"]));
    let budget = &forecast["budgets"][0];
    assert!(sizes.len() > 10);
    assert_eq!(budget["peak_spill_files"], sizes.len());
    assert_eq!(budget["peak_spill_bytes"], sizes.iter().sum::<u64>());
    let worst = &budget["transactions"][0];
    assert_eq!(format!("{}\n", worst["xid"]).as_bytes(), xid);
    assert_eq!((&worst["outcome"], &worst["table"]), (&"open".into(), &"public.narrow".into()));
    let tables: Vec<&Value> =
        budget["tables"].as_array().unwrap().iter().map(|table| &table["table"]).collect();
    assert_eq!(tables, ["public.narrow", "public.plain"]);

    let mut live = unwal();
    live.args(["spill", "-d", &stage.cluster.conninfo(), "--follow", "--catalog"]).arg(&stage.catalog);
    live.args(["-I", &stage.start.to_string(), "-E", &stage.end.to_string(), "--work-mem", "64kB"]);
    assert_eq!(json(&mut live), forecast);
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn the_wal_is_read_once_and_an_abort_after_the_end_counts() {
    let mut stage = Stage::new(Server::newest());
    let mut open = stage.cluster.session();
    stage.play(|cluster| {
        open.run("BEGIN; INSERT INTO narrow SELECT generate_series(1, 5000)");
        for _ in 0..6 {
            cluster.psql(workloads::ABORT_AND_COMMIT);
            cluster.switch_wal();
        }
        cluster.psql(workloads::COPY_WITH_TOAST);
    });
    open.run("ROLLBACK");
    stage.cluster.switch_wal();
    assert_eq!(stage.differences("a later abort", 0.0), [""; 0]);

    let log = stage.home.path().join("fetched");
    let restore = format!("cp {}/%f %p && echo %f >> {}", stage.cluster.wal().display(), log.display());
    let mut restored = unwal();
    restored.args(["spill", "--restore-command", &restore, "--catalog"]).arg(&stage.catalog);
    restored.args(["-I", &stage.start.to_string(), "-E", &stage.end.to_string()]);
    assert_eq!(json(restored.args(["--work-mem", "64kB", "--streaming"])), stage.forecast(&[64], true));
    let log = fs::read_to_string(log).unwrap();
    let fetched: Vec<&str> = log.lines().collect();
    assert!(fetched.len() > 6 && fetched.is_sorted_by(|one, next| one < next), "{log}");
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn what_is_open_at_a_start_before_the_catalog_counts_in_full() {
    let mut stage = Stage::new(Server::newest());
    let (mut open, mut middle) = (stage.cluster.session(), Lsn::parse("0/0"));
    stage.play(|cluster| {
        open.run("BEGIN; INSERT INTO narrow SELECT generate_series(1, 400)");
        middle = cluster.switch_wal();
        cluster.psql("CHECKPOINT");
        open.run("INSERT INTO narrow SELECT generate_series(1, 400); COMMIT");
    });
    let real = stage.real(&[64], false);
    stage.cluster.psql("CHECKPOINT");
    let later = stage.home.path().join("later.catalog");
    unwal().args(["catalog", "-d", &stage.cluster.conninfo(), "-f"]).arg(&later).run().succeeds();
    stage.catalog = later;
    // The second lies within a record.
    for start in [middle.0, middle.0 + 43] {
        stage.start = Lsn(start);
        let budget = &stage.forecast(&[64], false)["budgets"][0];
        assert_eq!(budget["total_bytes"], real[0][7]);
        assert_eq!(budget["spill_bytes"], real[0][2]);
    }
}

#[test]
fn wrong_requests_are_refused() {
    let spill = |fixture: &Fixture, arguments: &[&str]| {
        unwal()
            .arg("spill")
            .arg(fixture.recording.wal())
            .arg("--catalog")
            .arg(&fixture.catalog)
            .args(arguments)
            .run()
    };
    let (newest, oldest) = (Fixture::unpack(NEWEST), Fixture::unpack(13));
    spill(&newest, &["--work-mem", "1MB,63kB"]).fails(2).says("64kB");
    spill(&newest, &["--work-mem", "lots"]).fails(2).says("not a size");
    spill(&newest, &["-E", "FF/0"]).fails(1).names_an_lsn();
    spill(&newest, &["-I", "FF/0"]).fails(1).says("past its end");
    spill(&newest, &["--html", "/no/such/folder/page.html"]).fails(1).says("cannot write");
    spill(&oldest, &["--streaming"]).fails(2).says("13");
    spill(&oldest, &[]).succeeds().is_quiet();
}
