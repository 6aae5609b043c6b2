//! The bytes of one segment file, a window at a time.
//!
//! A segment is mapped only if it is finished: write-protected, and outside a server's `pg_wal`.
//! Any other may be written, truncated or recycled at any moment, so it is copied into a buffer.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;

use memmap2::{Mmap, MmapOptions};

use super::error::ReadError;
use crate::page::{LONG_HEADER, PageHeader};

/// Small enough to stay in the processor's cache between the copy and the decoding.
const READ_WINDOW: u64 = 128 << 10;
/// Mapped pages count as resident, so a large segment is not mapped whole.
const MAP_WINDOW: u64 = 4 << 20;

/// One copy of a segment.
#[derive(Debug)]
pub(super) struct SegmentFile {
    pub(super) path: PathBuf,
    /// Whether its name says that it was still being written.
    pub(super) is_partial: bool,
    pub(super) in_pg_wal: bool,
}

impl SegmentFile {
    /// Returns `None` if the file has gone since it was listed, as a recycled segment does.
    pub(super) fn open(&self) -> Result<Option<Segment>, ReadError> {
        let file = match File::open(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened.map_err(ReadError::io(&self.path))?,
        };
        let metadata = file.metadata().map_err(ReadError::io(&self.path))?;
        let is_finished = !self.in_pg_wal && !self.is_partial && metadata.permissions().readonly();
        Ok(Some(Segment { file, path: self.path.clone(), is_finished }))
    }

    /// Returns `None` if the file has gone or is too short for a header.
    pub(super) fn first_page(&self) -> Result<Option<PageHeader>, ReadError> {
        let Some(mut segment) = self.open()? else { return Ok(None) };
        let mut header = [0; LONG_HEADER];
        match segment.file.read_exact(&mut header) {
            Ok(()) => Ok(Some(PageHeader(header))),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
            Err(error) => Err(ReadError::io(&self.path)(error)),
        }
    }
}

/// An open segment file.
#[derive(Debug)]
pub(super) struct Segment {
    file: File,
    path: PathBuf,
    is_finished: bool,
}

/// Some bytes of a segment. The buffer is reused from one segment to the next.
#[derive(Debug, Default)]
pub(super) struct Window {
    buffer: Vec<u8>,
    filled: usize,
    mapping: Option<Mmap>,
}

impl Window {
    #[inline]
    pub(super) fn bytes(&self) -> &[u8] {
        self.mapping.as_deref().unwrap_or(&self.buffer[..self.filled])
    }

    pub(super) fn clear(&mut self) {
        (self.filled, self.mapping) = (0, None);
    }
}

impl Segment {
    /// Fills `window` from `offset`, with at most `limit` bytes, and with none at the file's end.
    ///
    /// The window holds whole pages unless the file ends in it.
    pub(super) fn load(&mut self, offset: u64, limit: u64, window: &mut Window) -> Result<(), ReadError> {
        window.clear();
        let loaded = match self.is_finished {
            true => self.map(offset, limit.min(MAP_WINDOW), window),
            false => self.read(offset, limit.min(READ_WINDOW), window),
        };
        loaded.map_err(ReadError::io(&self.path))
    }

    pub(super) fn size(&self) -> Result<u64, ReadError> {
        Ok(self.file.metadata().map_err(ReadError::io(&self.path))?.len())
    }

    fn read(&mut self, offset: u64, length: u64, window: &mut Window) -> io::Result<()> {
        window.buffer.resize(READ_WINDOW as usize, 0);
        self.file.seek(SeekFrom::Start(offset))?;
        while window.filled < length as usize {
            match self.file.read(&mut window.buffer[window.filled..length as usize]) {
                Ok(0) => break,
                Ok(count) => window.filled += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    #[allow(unsafe_code)]
    fn map(&mut self, offset: u64, length: u64, window: &mut Window) -> io::Result<()> {
        let present = length.min(self.file.metadata()?.len().saturating_sub(offset));
        if present > 0 {
            // SAFETY: a mapping is sound while its file does not change. This one is write-protected
            // and outside any server's pg_wal, which is how an archive says that a segment is final.
            window.mapping =
                unsafe { MmapOptions::new().offset(offset).len(present as usize).populate().map(&self.file) }
                    .ok();
        }
        // Some file systems cannot map.
        if window.mapping.is_some() { Ok(()) } else { self.read(offset, length.min(READ_WINDOW), window) }
    }
}
