//! Compares the copies of a segment.
//!
//! A backup that is started without recovery writes other WAL under the same names. Each side is valid, so reading
//! alone would take one at random, or even join the two. [`WalFiles::compare_copies`] prevents that. Reading also
//! skips a damaged copy while another is good, so a check of the archive has to single out each copy.

use std::path::PathBuf;

use unwal_core::Lsn;
use unwal_wal::{Framer, Input, RECORD_HEADER, Timeline, WalFormat};

use super::{Candidate, WalFiles};
use crate::files::storage::{CHUNK, Contents, StoredFile};
use crate::files::{ReadError, Result, both_paths};

/// One copy of a segment whose copies are not all alike.
#[derive(Debug)]
#[non_exhaustive]
pub struct ConflictingCopy {
    /// Where the segment starts.
    pub start: Lsn,
    /// The file.
    pub path: PathBuf,
    /// Whether the file may rightly end early, being partial or in a `pg_wal`.
    pub may_be_unfinished: bool,
    /// All the WAL, with no other copy of this segment.
    pub files: WalFiles,
}

impl WalFiles {
    /// The listed copies of those segments along `timeline`, from `from` to `to`, whose bytes differ.
    pub fn conflicting_copies(&self, timeline: &Timeline, from: Lsn, to: Lsn) -> Vec<ConflictingCopy> {
        let format = self.format;
        let mut found = Vec::new();
        for (&name, copies) in &self.index().segments {
            let Some(start) = format.position_of(name) else { continue };
            let is_wanted = (format.segment_start(from)..to).contains(&start)
                && timeline.segment_name(&format, start) == name;
            let differ = |pair: &[StoredFile]| are_alike(&pair[0], &pair[1], format) != Some(true);
            if is_wanted && copies.windows(2).any(differ) {
                found.extend(copies.iter().map(|copy| ConflictingCopy {
                    start,
                    path: copy.path.to_path_buf(),
                    may_be_unfinished: copy.may_be_unfinished(),
                    files: WalFiles { pinned: Some((name, copy.clone())), ..self.clone() },
                }));
            }
        }
        found
    }

    /// Fails if two listed `copies` of the segment at `start`, which have one name, hold different valid records.
    ///
    /// A copy that is short or damaged is compared as far as it goes.
    pub(crate) fn compare_copies(&self, timeline: &Timeline, start: Lsn, copies: &[Candidate]) -> Result<()> {
        let listed = || copies.iter().filter_map(|copy| copy.listed.as_ref());
        if listed().count() < 2 {
            return Ok(());
        }
        let mut readers: Vec<_> =
            listed().filter_map(|file| RecordHeaders::open(self.format, timeline, start, file)).collect();
        while readers.len() > 1 {
            let mut first = None;
            let mut conflict = None;
            readers.retain_mut(|copy| {
                let Some(found) = copy.next().filter(|&(lsn, _)| lsn < copies[0].until) else { return false };
                let (expected, first_file) = *first.get_or_insert((found, copy.file));
                if found != expected {
                    let paths = both_paths(first_file, copy.file);
                    conflict = Some(ReadError::CopiesDiffer { paths, lsn: found.0.min(expected.0) });
                }
                true
            });
            conflict.map_or(Ok(()), Err)?;
        }
        Ok(())
    }
}

/// Returns `None` if either file cannot be read. One chunk past the segment is read, to verify checksums.
fn are_alike(one: &StoredFile, other: &StoredFile, format: WalFormat) -> Option<bool> {
    let mut sides = [one.contents(0).ok()??, other.contents(0).ok()??];
    let mut chunks = [Vec::new(), Vec::new()];
    for _ in 0..=u64::from(format.segment_size()) / CHUNK {
        for (side, chunk) in sides.iter_mut().zip(&mut chunks) {
            side.read_chunk(CHUNK, chunk).ok()?;
        }
        if chunks[0] != chunks[1] {
            return Some(false);
        }
    }
    Some(true)
}

/// The positions and headers, checksums included, of the valid records that lie wholly in one file.
struct RecordHeaders<'a> {
    file: &'a StoredFile,
    /// `None` after an error. The error is reported if this copy is needed.
    contents: Option<Contents>,
    framer: Framer,
    chunk: Vec<u8>,
    chunk_start: u64,
    segment_end: u64,
}

impl<'a> RecordHeaders<'a> {
    fn open(format: WalFormat, timeline: &Timeline, start: Lsn, file: &'a StoredFile) -> Option<Self> {
        let contents = file.contents(0).ok()?;
        let mut framer = Framer::new(format, start);
        framer.set_timeline(timeline);
        let segment_end = format.next_segment(start).0;
        Some(RecordHeaders { file, contents, framer, chunk: vec![], chunk_start: start.0, segment_end })
    }

    fn next(&mut self) -> Option<(Lsn, [u8; RECORD_HEADER])> {
        loop {
            let position = self.framer.position();
            // After a switch, as at the end of every backup, the rest of the segment is padding.
            if position.0 >= self.segment_end {
                return None;
            }
            let rest = self.chunk.get((position.0 - self.chunk_start) as usize..).unwrap_or_default();
            if let Some(record) = self.framer.next(&mut Input::new(position, rest)).ok()? {
                return Some((record.lsn(), *record.header().0));
            }
            self.chunk_start += self.chunk.len() as u64;
            let length = CHUNK.min(self.segment_end - self.chunk_start);
            match self.contents.as_mut()?.read_chunk(length, &mut self.chunk) {
                Ok(0) => return None,
                Ok(_) => {}
                Err(_) => self.contents = None,
            }
        }
    }
}
