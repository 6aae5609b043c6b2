//! Runs each measurement in a process of its own, so that its peak memory can be read from Linux.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use unwal_testkit::{Cluster, Config, Server};

const CHILD: &str = "--measure";

/// In such a process, runs the step and prints the end of a table's row: time, memory and the cells
/// that `run` returns. Says whether this is one.
pub(crate) fn run_if_child(run: impl FnOnce(&[&str]) -> Vec<String>) -> bool {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [CHILD, step @ ..] = &arguments.iter().map(String::as_str).collect::<Vec<&str>>()[..] else {
        return false;
    };
    let begun = Instant::now();
    let cells: String = run(step).iter().map(|cell| format!(" {cell} |")).collect();
    println!("{:.2} s | {} MB |{cells}", begun.elapsed().as_secs_f64(), own_figure("status", "VmHWM:") >> 10);
    true
}

/// Prints a table's row for `step`.
pub(crate) fn measure(label: &str, step: &[&str]) {
    let output = Command::new(std::env::current_exe().unwrap()).arg(CHILD).args(step).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    print!("| {label} | {}", String::from_utf8_lossy(&output.stdout));
}

/// The number after `name` in a file of `/proc/self`.
pub(crate) fn own_figure(file: &str, name: &str) -> u64 {
    let text = std::fs::read_to_string(Path::new("/proc/self").join(file)).unwrap();
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok()).unwrap()
}

/// A cluster of the newest version, with segments of the usual size.
pub(crate) fn cluster() -> Cluster {
    let config = Config { initdb: vec!["--wal-segsize=16".to_owned()], ..Config::default() };
    Cluster::with_config(Server::newest(), &config)
}

pub(crate) fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}
