//! Copies of records, for another thread to read.

use unwal_core::{Lsn, PgVersion};

use crate::record::{Header, RECORD_HEADER, Record};

/// Records that have been checked once, and can be read any number of times.
#[derive(Debug, Default)]
pub struct RecordBatch {
    entries: Vec<Entry>,
    bodies: Vec<u8>,
}

#[derive(Debug)]
struct Entry {
    lsn: Lsn,
    end: Lsn,
    version: PgVersion,
    header: [u8; RECORD_HEADER],
    body: std::ops::Range<usize>,
}

impl RecordBatch {
    /// Adds a copy of `record`, which must lie after those that are there.
    #[inline]
    pub fn push(&mut self, record: &Record<'_>) {
        let Record { lsn, end, version, header, body } = *record;
        let start = self.bodies.len();
        self.bodies.extend_from_slice(body);
        self.entries.push(Entry { lsn, end, version, header: *header.0, body: start..self.bodies.len() });
    }

    /// The records that start at `lsn` or later.
    pub fn starting_at(&self, lsn: Lsn) -> impl Iterator<Item = Record<'_>> {
        self.entries[self.entries.partition_point(|entry| entry.lsn < lsn)..].iter().map(|entry| Record {
            lsn: entry.lsn,
            end: entry.end,
            version: entry.version,
            header: Header(&entry.header),
            body: &self.bodies[entry.body.clone()],
        })
    }

    /// From the start of the first record to the end of the last; `None` if there is none.
    pub fn span(&self) -> Option<std::ops::Range<Lsn>> {
        Some(self.entries.first()?.lsn..self.entries.last()?.end)
    }

    /// The bytes of memory that it takes.
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.entries.capacity() * size_of::<Entry>() + self.bodies.capacity()
    }
}
