//! Fills `fuzz/corpus` with seeds, from the recordings and cases in `testdata` and from real servers.

mod recorded;
mod stored;
mod written;

use std::fs;

// The instrumented crates call into it.
use libfuzzer_sys as _;

fn main() {
    written::seed();
    stored::seed();
    recorded::seed();
}

/// Adds the input that `parts` make up to a target's corpus.
fn add(target: &str, parts: &[&[u8]]) {
    let (folder, input) = (unwal_fuzz::corpus().join(target), parts.concat());
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join(format!("seed-{:08x}", crc32fast::hash(&input))), input).unwrap();
}
