//! The bytes of the WAL at a position, a window at a time, from whichever copy of the segment is chosen.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use unwal_core::Lsn;
use unwal_wal::{Input, Timeline};

use super::decompress::{Decompressed, Decompressor};
use super::end_of_wal::ReadFailure;
use super::sync::{LiveSegment, Synced};
use crate::files::storage::{CHUNK, RawFile, SegmentError, StoredFile};
use crate::files::{Result, WalFiles};

const MEMORY_PAGE: usize = 4096;

#[derive(Debug)]
pub(super) struct Cursor {
    pub(super) files: WalFiles,
    pub(super) timeline: Timeline,
    /// Which candidate is read, by the segment's start. For other segments it is the first.
    choices: BTreeMap<Lsn, Choice>,
    /// The last segment whose copies have been compared, and how many there were.
    compared: (Lsn, usize),
    current: Option<CurrentSegment>,
    /// The next segment, if it is being decompressed already.
    next: Option<(Arc<Path>, Decompressed)>,
    pub(super) decompressor: Decompressor,
    synced: Synced,
    pub(super) window: Window,
}

/// The WAL from `start` on, which lies at `offset` in `buffer`.
#[derive(Debug, Default)]
pub(super) struct Window {
    pub(super) buffer: Vec<u8>,
    /// How much of a plain file is read at once.
    pub(super) capacity: usize,
    start: Lsn,
    offset: usize,
    length: usize,
}

#[derive(Debug, Default, Clone, Copy)]
struct Choice {
    index: usize,
    /// How many other candidates have been tried for the present record.
    tried: usize,
}

#[derive(Debug)]
struct CurrentSegment {
    start: Lsn,
    /// Where this copy's WAL stops belonging to the timeline that is read.
    until: Lsn,
    file: StoredFile,
    /// `None` until the file has been opened.
    bytes: Option<SegmentBytes>,
}

#[derive(Debug)]
enum SegmentBytes {
    Plain(RawFile),
    Compressed(Decompressed),
}

impl Window {
    #[inline]
    pub(super) fn input(&self) -> Input<'_> {
        Input::new(self.start, &self.buffer[self.offset..][..self.length])
    }

    /// Gives the buffer away for `other`, once nothing in the window is needed any more.
    pub(super) fn exchange_buffer(&mut self, other: &mut Vec<u8>) {
        std::mem::swap(&mut self.buffer, other);
        self.offset = 0;
        self.length = 0;
    }
}

impl Cursor {
    pub(super) fn new(files: WalFiles, timeline: Timeline) -> Cursor {
        Cursor {
            files,
            timeline,
            choices: BTreeMap::new(),
            compared: (Lsn::ZERO, 0),
            current: None,
            next: None,
            decompressor: Decompressor::default(),
            synced: Synced::default(),
            window: Window { capacity: CHUNK as usize, ..Window::default() },
        }
    }

    /// Makes the window hold the byte at `position`, which belongs to the record at `record`.
    pub(super) fn fill(&mut self, position: Lsn, record: Lsn) -> Result<Option<ReadFailure>> {
        if position.0.checked_sub(self.window.start.0).is_some_and(|at| at < self.window.length as u64) {
            return Ok(None);
        }
        self.window.length = 0;
        let start = self.files.format().segment_start(position);
        if self.current.as_ref().is_none_or(|current| current.start != start) {
            self.finish_segment(record)?;
            self.choose_file(start, record)?;
        }
        Ok(self.load(position).unwrap_or_else(|error| Some(ReadFailure::Unreadable(error))))
    }

    /// Closes all files, to read them anew. Returns the current file, and whether it is an ancestor timeline's.
    pub(super) fn close(&mut self) -> Option<(StoredFile, bool)> {
        self.window.length = 0;
        self.next = None;
        self.current.take().map(|current| (current.file, current.until != Lsn::MAX))
    }

    /// Chooses a copy of the segment that holds `lsn` which has not been tried for `record`, if there is one.
    pub(super) fn choose_another(&mut self, lsn: Lsn, record: Lsn) -> bool {
        let start = self.files.format().segment_start(lsn);
        let count = self.files.candidates(&self.timeline, start, record).len();
        let choice = self.choices.entry(start).or_default();
        let is_left = choice.tried + 1 < count;
        choice.index = (choice.index + 1) % count.max(1);
        choice.tried = if is_left { choice.tried + 1 } else { 0 };
        is_left
    }

    /// Starts a round of attempts at `record`, with the copies that got this far.
    pub(super) fn begin_attempts(&mut self, record: Lsn) {
        self.choices = self.choices.split_off(&self.files.format().segment_start(record));
        self.choices.values_mut().for_each(|choice| choice.tried = 0);
    }

    /// Reads a compressed segment to its end, where its checksum is.
    fn finish_segment(&mut self, record: Lsn) -> Result<()> {
        let Some(CurrentSegment { start, file, bytes, .. }) = self.current.take() else { return Ok(()) };
        let Some(SegmentBytes::Compressed(mut rest)) = bytes else { return Ok(()) };
        // A file that is still being written has no checksum yet.
        if self.files.is_followed || file.is_partial {
            return Ok(());
        }
        let has_other_copy = || {
            let candidates = self.files.candidates(&self.timeline, start, start);
            candidates.into_iter().filter_map(|copy| copy.listed).any(|other| other.path != file.path)
        };
        loop {
            match rest.next() {
                Ok(chunk) if !chunk.is_empty() => {}
                Err(error) if !has_other_copy() => return Err(error.into_error(&file, record)),
                _ => return Ok(()),
            }
        }
    }

    fn choose_file(&mut self, start: Lsn, record: Lsn) -> Result<()> {
        let candidates = self.files.candidates(&self.timeline, start, record);
        if self.compared < (start, candidates.len()) {
            for same_name in candidates.chunk_by(|one, next| one.until == next.until) {
                self.files.compare_copies(&self.timeline, start, same_name)?;
            }
            self.compared = (start, candidates.len());
        }
        let index = self.choices.get(&start).map_or(0, |choice| choice.index) % candidates.len().max(1);
        if let Some(candidate) = candidates.get(index) {
            let file = self.files.fetch(candidate)?;
            self.current =
                file.map(|file| CurrentSegment { start, until: candidate.until, file, bytes: None });
        }
        Ok(())
    }

    /// Opens the current file unless it is open. If it is compressed, the next segment is started as well.
    fn open_file(&mut self) -> Result<(), SegmentError> {
        let Some(CurrentSegment { start, file, bytes: bytes @ None, .. }) = &mut self.current else {
            return Ok(());
        };
        let format = self.files.format();
        if let Some((_, started)) = self.next.take().filter(|(path, _)| *path == file.path) {
            *bytes = Some(SegmentBytes::Compressed(started));
        } else if let Some((raw, is_compressed)) = file.open()? {
            if !is_compressed {
                *bytes = Some(SegmentBytes::Plain(raw));
                return Ok(());
            }
            *bytes = Some(SegmentBytes::Compressed(self.decompressor.start(raw, format)?));
        }
        // Whatever is wrong with the next segment is found when it is needed.
        let next = format.next_segment(*start);
        if bytes.is_some()
            && let Some(first) = self.files.candidates(&self.timeline, next, next).into_iter().next()
            && let Some(file) = first.listed
            && let Ok(Some((raw, is_compressed))) = file.open()
            && is_compressed
        {
            self.next = Some((file.path.clone(), self.decompressor.start(raw, format)?));
        }
        Ok(())
    }

    fn load(&mut self, position: Lsn) -> Result<Option<ReadFailure>, SegmentError> {
        self.open_file()?;
        let Some(current) = self.current.as_mut().filter(|current| position < current.until) else {
            return Ok(Some(ReadFailure::NoFile));
        };
        let format = self.files.format();
        let window = &mut self.window;
        let offset = position.0 - current.start.0;
        let length = match &mut current.bytes {
            None => return Ok(Some(ReadFailure::Vanished)),
            Some(SegmentBytes::Plain(raw)) => {
                window.buffer.resize(window.capacity + MEMORY_PAGE, 0);
                // The kernel copies several times faster between addresses that are aligned alike.
                window.offset = (offset as usize).wrapping_sub(window.buffer.as_ptr().addr()) % MEMORY_PAGE;
                window.start = position;
                let target = &mut window.buffer[window.offset..][..window.capacity];
                raw.seek(offset);
                let length = raw.read(target)?;
                if length == 0 {
                    return Ok(Some(ReadFailure::FileEnds { size: raw.size()? }));
                }
                if current.file.in_pg_wal
                    && let RawFile::Local(range) = raw
                {
                    let path = &current.file.path;
                    let segment = LiveSegment { path, file: &range.file, format, timeline: &self.timeline };
                    self.synced.ensure(&segment, position, &target[..length])?;
                }
                length
            }
            Some(SegmentBytes::Compressed(chunks)) => loop {
                window.start = Lsn(current.start.0 + chunks.taken);
                window.offset = 0;
                self.decompressor.recycle(std::mem::take(&mut window.buffer));
                window.buffer = match chunks.next() {
                    Err(error) if error.is_cut_short() => Vec::new(),
                    chunk => chunk?,
                };
                if window.buffer.is_empty() {
                    return Ok(Some(ReadFailure::FileEnds { size: chunks.taken }));
                }
                if chunks.taken > offset {
                    break window.buffer.len();
                }
            },
        };
        let end = format.next_segment(position).min(current.until);
        window.length = (length as u64).min(end.0 - window.start.0) as usize;
        Ok(None)
    }
}
