//! What events and compressed archives cost in the library: `cargo bench --bench overheads [WORKLOAD]`.
//!
//! Events, with every value read, are timed beside `test_decoding`. So is a run that prints nothing, which shows the
//! most that a faster encoder could save. A compressed archive is timed beside decompressing its files on one thread.
//! Events have the library's one job, and an archive has a job for each core, as the command has. Each time is the
//! median of alternating runs. It needs `gzip` and `zstd`.

#[path = "support/recorded.rs"]
mod recorded;

use std::fs::{self, File};
use std::hint::black_box;
use std::io;
use std::path::{Path, PathBuf};

use unwal::error::PluginError;
use unwal::plugins::TestDecoding;
use unwal::{Catalog, Datum, Decoded, Decoding, Encoder, EventKind, Lsn, Output, WalSource};
use unwal_core::stream::decompressed;
use unwal_testkit::{Segment, scratch, tool};

use self::recorded::{RUNS, Recorded, median, seconds, workloads};

const SEGMENT_SIZE: u64 = 16 << 20;

fn main() {
    println!("| Workload | What | Time | Beside | Its time | Ratio |\n|---|---|---|---|---|---|");
    let cores = std::thread::available_parallelism().unwrap().get();
    for case in workloads() {
        let recorded = Recorded::new(&case, "logical", &[]);
        let catalog = Catalog::load(recorded.catalog()).unwrap();
        let decoding = || Decoding::new(catalog.clone()).endpos(Lsn(recorded.wal.end.0));
        let print = |wal: &Path, jobs: usize| {
            decoding()
                .jobs(jobs)
                .run(&WalSource::files([wal]), &mut TestDecoding::default(), &mut io::sink())
                .unwrap();
        };
        let compare = |what: &str, work: &dyn Fn(), beside: &str, other: &dyn Fn()| {
            let runs: [[f64; 2]; RUNS] = std::array::from_fn(|_| [seconds(work), seconds(other)]);
            let [time, other] = [0, 1].map(|side| median(runs.map(|run| run[side])));
            println!(
                "| {} | {what} | {time:.3} s | {beside} | {other:.3} s | {:.2} |",
                case.name(),
                time / other
            );
        };

        let wal = recorded.cluster.wal();
        compare("Events", &|| read_values(decoding(), &wal), "`test_decoding`", &|| print(&wal, 1));
        for jobs in [1, cores] {
            let discard = || {
                decoding().jobs(jobs).run(&WalSource::files([&wal]), &mut Discard, &mut io::sink()).unwrap();
            };
            compare(&format!("No output, {jobs} job(s)"), &discard, "`test_decoding`", &|| print(&wal, jobs));
        }
        for program in ["gzip", "zstd"] {
            let archive = scratch();
            let files = compress(&recorded, program, archive.path());
            let decompress = || {
                for path in &files {
                    io::copy(&mut decompressed(File::open(path).unwrap()).unwrap(), &mut io::sink()).unwrap();
                }
            };
            compare(program, &|| print(archive.path(), cores), "Decompressing", &decompress);
        }
    }
}

struct Discard;

impl Encoder for Discard {
    fn encode(&mut self, _: &mut Output<'_>, _: Decoded<'_>) -> Result<(), PluginError> {
        Ok(())
    }
}

fn read_values(decoding: Decoding, wal: &Path) {
    for event in decoding.events(&WalSource::files([wal])).unwrap() {
        let EventKind::Row(change) = event.unwrap().kind else { continue };
        for (_, datum) in change.old.iter().chain(&change.new).flat_map(|row| row.iter()) {
            if let Datum::Value(value) = datum {
                black_box(value.typed().unwrap());
            }
        }
    }
}

/// Puts the workload's segments into `archive`, compressed by `program` at its default level.
fn compress(recorded: &Recorded, program: &str, archive: &Path) -> Vec<PathBuf> {
    let wal = &recorded.wal;
    let mut segments = Segment::list(&recorded.cluster.wal());
    segments.retain(|segment| segment.start.0 + 2 * SEGMENT_SIZE > wal.start.0 && segment.start < wal.end);
    for segment in &segments {
        let copy = archive.join(segment.path.file_name().unwrap());
        fs::copy(&segment.path, &copy).unwrap();
        let options = if program == "zstd" { "--rm" } else { "--no-name" };
        assert!(tool(program, program).args(["--quiet", options]).arg(copy).status().unwrap().success());
    }
    archive.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
}
