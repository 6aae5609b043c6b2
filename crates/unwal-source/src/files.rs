//! Files as a source.

use std::ops::ControlFlow;
use std::time::Duration;

use unwal_core::Lsn;
use unwal_wal::{ReadError, Reader, Record, SegmentName, Timeline, TimelineId, WalFiles, WalFormat};

use crate::error::SourceError;
use crate::records::Pause;
use crate::source::WalSource;
use crate::wal::Lineage;

#[derive(Debug)]
pub(crate) struct Files {
    files: WalFiles,
    timeline: Timeline,
}

impl Files {
    pub(crate) fn open(source: &WalSource, lineage: Option<Lineage>) -> Result<Files, SourceError> {
        let files = WalFiles::open(&source.paths)?;
        let timeline = match lineage {
            Some(Lineage { format, timeline, lsn }) => {
                files.expect(format)?;
                files.newest_timeline(timeline, lsn)?
            }
            None => files.timeline(files.last_timeline().unwrap_or(1))?,
        };
        Ok(Files { files, timeline })
    }

    pub(crate) fn format(&self) -> WalFormat {
        self.files.format()
    }

    pub(crate) fn segment_name(&self, lsn: Lsn) -> SegmentName {
        self.timeline.segment_name(&self.format(), lsn)
    }

    pub(crate) fn has_segment(&self, lsn: Lsn) -> bool {
        self.files.has_segment(&self.timeline, lsn)
    }

    pub(crate) fn other_timeline(&self) -> Option<TimelineId> {
        self.files.last_timeline().filter(|&last| last > self.timeline.id())
    }

    pub(crate) fn records(&self, start: Lsn, _follow: bool) -> FileRecords {
        FileRecords {
            reader: Reader::new(&self.files, &self.timeline, start),
            timeline: self.timeline.clone(),
        }
    }
}

#[derive(Debug)]
pub(crate) struct FileRecords {
    reader: Reader,
    timeline: Timeline,
}

/// Keeps the reader's errors apart from the visitor's.
enum Failure<E> {
    Read(ReadError),
    Visit(E),
}

impl<E> From<ReadError> for Failure<E> {
    fn from(error: ReadError) -> Failure<E> {
        Failure::Read(error)
    }
}

impl FileRecords {
    #[inline]
    pub(crate) fn read<E: From<SourceError>>(
        &mut self,
        mut visit: impl FnMut(&Record<'_>) -> Result<ControlFlow<()>, E>,
    ) -> Result<Pause, E> {
        match self.reader.read(
            #[inline(always)]
            |record| visit(record).map_err(Failure::Visit),
        ) {
            Ok(None) => Ok(Pause::Break),
            Ok(Some(end)) => Ok(Pause::End { within_record: end.incomplete_record }),
            Err(Failure::Read(error)) => Err(SourceError::from(error).into()),
            Err(Failure::Visit(error)) => Err(error),
        }
    }

    pub(crate) fn wait(&mut self, timeout: Duration) {
        std::thread::sleep(timeout);
    }

    pub(crate) fn timeline_at(&self, lsn: Lsn) -> TimelineId {
        self.timeline.id_at(lsn)
    }

    pub(crate) fn known_end(&self) -> Option<Lsn> {
        None
    }
}
