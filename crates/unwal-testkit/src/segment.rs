//! The segment files of a folder, for tests that remove or damage them.

use std::path::{Path, PathBuf};

use crate::Lsn;
use crate::files::{self, OrPanic};

/// A whole WAL segment file, and the positions that it covers.
#[derive(Debug, Clone)]
pub struct Segment {
    /// Where the file is.
    pub path: PathBuf,
    /// The position of its first byte.
    pub start: Lsn,
    /// The position after its last byte.
    pub end: Lsn,
}

impl Segment {
    /// The segments in a folder, in order. Each file's length is taken as the segment size.
    pub fn list(folder: &Path) -> Vec<Segment> {
        files::list(folder).into_iter().filter_map(Self::at).collect()
    }

    fn at(path: PathBuf) -> Option<Segment> {
        let name = Some(files::name(&path)).filter(|name| name.len() == 24)?;
        let number = u128::from_str_radix(name, 16).ok()?;
        let size = path.metadata().or_panic(&path).len();
        let start = (u64::from((number >> 32) as u32) << 32) + u64::from(number as u32) * size;
        Some(Segment { path, start: Lsn(start), end: Lsn(start + size) })
    }

    /// The file's name.
    pub fn name(&self) -> &str {
        files::name(&self.path)
    }

    /// Whether the byte at `lsn` is in this file.
    pub fn contains(&self, lsn: Lsn) -> bool {
        (self.start..self.end).contains(&lsn)
    }

    /// Where the file for the segment that lies `count` after this one would be.
    pub fn later_path(&self, count: u64) -> PathBuf {
        let size = self.end.0 - self.start.0;
        let start = self.start.0 + count * size;
        let timeline = &self.name()[..8];
        self.path.with_file_name(format!(
            "{timeline}{:08X}{:08X}",
            start >> 32,
            u64::from(start as u32) / size
        ))
    }
}
