//! A stack of lines in a file, so that undo can reverse more than fits in memory.
//!
//! Each line is followed by its length, by which the file is read from its end.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;

const BLOCK: usize = 256 << 10;
const LENGTH: usize = size_of::<usize>();

#[derive(Debug)]
pub(super) struct Spool {
    file: BufWriter<File>,
    length: u64,
}

/// The lines of a [`Spool`], the last first.
#[derive(Debug)]
pub(super) struct Reversed {
    file: File,
    /// The bytes from `start` on that have not been given out.
    window: Vec<u8>,
    start: u64,
    /// Where the line that was given out last begins in the window.
    end: usize,
}

impl Spool {
    pub(super) fn new(file: File) -> Spool {
        Spool { file: BufWriter::with_capacity(BLOCK, file), length: 0 }
    }

    pub(super) fn push(&mut self, line: &[u8]) -> io::Result<()> {
        self.length += (line.len() + LENGTH) as u64;
        self.file.write_all(line)?;
        self.file.write_all(&line.len().to_ne_bytes())
    }

    pub(super) fn reverse(self) -> io::Result<Reversed> {
        Ok(Reversed { file: self.file.into_inner()?, window: Vec::new(), start: self.length, end: 0 })
    }
}

impl Reversed {
    pub(super) fn pop(&mut self) -> io::Result<Option<&[u8]>> {
        if self.start == 0 && self.end == 0 {
            return Ok(None);
        }
        let mut length = [0; LENGTH];
        length.copy_from_slice(self.take(LENGTH)?);
        self.take(usize::from_ne_bytes(length)).map(Some)
    }

    /// The `count` bytes before those that were taken last.
    fn take(&mut self, count: usize) -> io::Result<&[u8]> {
        if count > self.end {
            let left = self.start + self.end as u64;
            if count as u64 > left {
                return Err(io::Error::new(io::ErrorKind::InvalidData, "the file is damaged"));
            }
            self.end = left.min(count.max(BLOCK) as u64) as usize;
            self.start = left - self.end as u64;
            self.window.resize(self.end, 0);
            self.file.read_exact_at(&mut self.window, self.start)?;
        }
        self.end -= count;
        Ok(&self.window[self.end..self.end + count])
    }
}
