//! Copies of records, for another thread to read.

use unwal_core::{Lsn, PgVersion};

use crate::record::{Header, Record};

/// Records of one version that have been checked once, and can be read any number of times.
#[derive(Debug, Default)]
pub struct RecordBatch {
    entries: Vec<Entry>,
    /// Each record's header and body.
    bytes: Vec<u8>,
    version: Option<PgVersion>,
}

#[derive(Debug)]
struct Entry {
    lsn: Lsn,
    end: Lsn,
    at: usize,
}

impl RecordBatch {
    /// Adds a copy of `record`, which must lie after those that are there.
    #[inline(always)]
    pub fn push(&mut self, record: &Record<'_>) {
        let Record { lsn, end, version, bytes, .. } = *record;
        self.entries.extend([Entry { lsn, end, at: self.bytes.len() }]);
        self.bytes.extend_from_slice(bytes);
        self.version = Some(version);
    }

    /// Removes the records, and keeps up to `retained` bytes of room for more.
    pub fn clear(&mut self, retained: usize) {
        self.entries.clear();
        self.bytes.clear();
        self.bytes.shrink_to(retained);
    }

    /// The records that start at `lsn` or later.
    #[inline(always)]
    pub fn starting_at(&self, lsn: Lsn) -> impl Iterator<Item = Record<'_>> {
        self.entries[self.entries.partition_point(|entry| entry.lsn < lsn)..].iter().map_while(
            #[inline(always)]
            |&Entry { lsn, end, at }| {
                let header = Header(self.bytes[at..].first_chunk()?);
                Some(Record {
                    lsn,
                    end,
                    version: self.version?,
                    header,
                    bytes: &self.bytes[at..at + header.total_length()],
                })
            },
        )
    }

    /// From the start of the first record to the end of the last; `None` if there is none.
    pub fn span(&self) -> Option<std::ops::Range<Lsn>> {
        Some(self.entries.first()?.lsn..self.entries.last()?.end)
    }

    /// The bytes of memory that it takes.
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.entries.capacity() * size_of::<Entry>() + self.bytes.capacity()
    }
}
