//! Where the tests' files are, and file operations that name the path when they fail.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

/// The repository's `testdata` folder.
pub fn testdata() -> PathBuf {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2);
    root.expect("the crate lies in crates/").join("testdata")
}

/// An empty folder that is removed when dropped.
pub fn scratch() -> TempDir {
    TempDir::with_prefix("unwal-test-").or_panic(&std::env::temp_dir())
}

/// `unwrap` with a path in the message.
pub(crate) trait OrPanic<T> {
    fn or_panic(self, path: &Path) -> T;
}

impl<T, E: Display> OrPanic<T> for Result<T, E> {
    #[track_caller]
    fn or_panic(self, path: &Path) -> T {
        match self {
            Ok(value) => value,
            Err(error) => panic!("{}: {error}", path.display()),
        }
    }
}

pub(crate) fn read(path: &Path) -> Vec<u8> {
    fs::read(path).or_panic(path)
}

pub(crate) fn read_text(path: &Path) -> String {
    String::from_utf8_lossy(&read(path)).into_owned()
}

pub(crate) fn write(path: &Path, contents: impl AsRef<[u8]>) {
    fs::write(path, contents).or_panic(path);
}

/// What a folder holds, sorted by name.
pub(crate) fn list(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).or_panic(folder);
    let mut paths: Vec<_> = entries.map(|entry| entry.or_panic(folder).path()).collect();
    paths.sort();
    paths
}

pub(crate) fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

pub(crate) fn remove(path: &Path) {
    if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }.or_panic(path);
}

/// Copies a folder with its permissions, and calls `made` with each new path.
pub(crate) fn copy_tree(from: &Path, to: &Path, made: &impl Fn(&Path)) {
    if from.is_dir() {
        fs::create_dir(to).or_panic(to);
        fs::set_permissions(to, from.metadata().or_panic(from).permissions()).or_panic(to);
        for child in list(from) {
            copy_tree(&child, &to.join(name(&child)), made);
        }
    } else {
        fs::copy(from, to).or_panic(from);
    }
    made(to);
}
