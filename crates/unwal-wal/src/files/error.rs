//! Why WAL could not be read from files.

use std::io;
use std::path::{Path, PathBuf};

use unwal_core::Lsn;

use crate::format::{SegmentName, TimelineId};
use crate::framer::Fault;

/// Why reading WAL stopped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// The operating system refused.
    #[error("cannot read {}: {error}", path.display())]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// The refusal.
        error: io::Error,
    },

    /// A file that was named outright is no part of a WAL.
    #[error("{} is not a WAL segment; segments have names like 000000010000000000000001", .0.display())]
    NotASegment(PathBuf),

    /// The paths hold no segment that has been written to.
    #[error("there is no WAL in {0}; name a pg_wal folder, an archive folder or segment files")]
    NoSegments(String),

    /// A segment is of another cluster, or of a kind of server that is not supported.
    #[error("cannot use {}: {fault}", path.display())]
    Refused {
        /// The segment.
        path: PathBuf,
        /// Why.
        fault: Fault,
    },

    /// A segment that is needed is absent.
    #[error("segment {name} is missing; restore it from the archive to read the WAL at {lsn}")]
    MissingSegment {
        /// The segment.
        name: SegmentName,
        /// The first position that could not be read.
        lsn: Lsn,
    },

    /// A segment file ends while its WAL goes on.
    #[error(
        "segment {} is truncated: it has {size} of {expected} bytes; \
         restore it from another copy to read the WAL at {lsn}", path.display()
    )]
    Truncated {
        /// The segment.
        path: PathBuf,
        /// Its size.
        size: u64,
        /// The size of a whole segment.
        expected: u32,
        /// The first position that could not be read.
        lsn: Lsn,
    },

    /// A record is bad, and the WAL does not simply end there.
    #[error(
        "WAL is damaged at {lsn} in {}: {fault}{}; restore the segment from another copy, \
         or set the end position to {lsn} to stop before it",
        path.display(),
        resumes.map(|lsn| format!(", and valid WAL follows at {lsn}")).unwrap_or_default()
    )]
    Damaged {
        /// The segment.
        path: PathBuf,
        /// The first record that could not be read.
        lsn: Lsn,
        /// What is wrong with it.
        fault: Fault,
        /// A later position that holds valid WAL.
        resumes: Option<Lsn>,
    },

    /// A timeline's segments are there without the file that says where it branched.
    #[error("there are segments of timeline {0} but no file {0:08X}.history; restore it from the archive")]
    MissingHistory(TimelineId),

    /// A line of a history file cannot be read.
    #[error("line {line} of {} is not a timeline and a switch position, in rising order", path.display())]
    History {
        /// The history file.
        path: PathBuf,
        /// The line, from 1.
        line: usize,
    },
}

impl ReadError {
    pub(super) fn io(path: &Path) -> impl FnOnce(io::Error) -> ReadError {
        |error| ReadError::Io { path: path.to_owned(), error }
    }
}
