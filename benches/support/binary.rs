//! The program that is measured: the one in `UNWAL_BINARY`, or else the release build.

use std::path::{Path, PathBuf};

pub(crate) fn path() -> PathBuf {
    let release = || Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("target/release/unwal");
    std::env::var_os("UNWAL_BINARY").map_or_else(release, PathBuf::from)
}
