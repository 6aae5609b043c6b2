//! The fuzz targets, one module each. `docs/fuzzing.md` says what they assert.
//!
//! Each module's `check` takes one input. Its first bytes make choices, and past its end it reads as zeros,
//! so every input means something.

pub mod decompression;
pub mod files;
pub mod filters;
pub mod framer;
pub mod records;
pub mod redo;
pub mod values;
pub mod wire_client;
pub mod wire_server;

mod builtins;
mod choices;
pub mod streams;
pub mod wal;

use std::alloc::System;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

#[global_allocator]
static ALLOCATOR: cap::Cap<System> = cap::Cap::new(System, usize::MAX);

/// What a whole run may take. No input of a few kilobytes justifies more.
const MEMORY: usize = 160 << 20;

/// Checks one input, and aborts if that takes too much memory, even untouched.
pub fn run(check: fn(&[u8]), input: &[u8]) {
    let _ = ALLOCATOR.set_limit(ALLOCATOR.allocated() + MEMORY);
    check(input);
}

/// The folder of the seeds, and of the recordings that some targets change.
pub fn corpus() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus")
}

/// A folder of this process's own. `scripts/fuzz` removes it.
fn scratch() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = std::env::temp_dir().join(format!("unwal-fuzz-{}", std::process::id()));
        std::fs::create_dir(&folder).expect("the temporary folder is writable");
        folder
    });
    &FOLDER
}

/// The value, or else `None` once the error has been put into words, as it would be for a user.
fn told<T, E: Display>(result: Result<T, E>) -> Option<T> {
    result.map_err(|error| assert!(!error.to_string().is_empty())).ok()
}
