//! An opened source: one cluster's WAL, along one timeline.

use unwal_core::Lsn;
use unwal_wal::{SegmentName, TimelineId, WalFormat};

use crate::error::SourceError;
use crate::files::Files;
use crate::records::{Feed, Records};
use crate::source::WalSource;

/// What a reader has seen already, and so what the WAL has to continue.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Lineage {
    /// The cluster.
    pub format: WalFormat,
    /// A timeline.
    pub timeline: TimelineId,
    /// The last position that is known to lie on `timeline`.
    pub lsn: Lsn,
}

/// One cluster's WAL, along one timeline.
#[derive(Debug)]
pub struct Wal {
    files: Files,
    follow: bool,
}

impl Wal {
    /// Opens `source`, on the newest timeline that continues `lineage`. WAL of another cluster is refused.
    ///
    /// Without a lineage, it is whatever cluster's WAL is there.
    pub fn open(source: &WalSource, lineage: Option<Lineage>) -> Result<Wal, SourceError> {
        Ok(Wal { files: Files::open(source, lineage)?, follow: source.follow })
    }

    /// The version, cluster and segment size.
    pub fn format(&self) -> WalFormat {
        self.files.format()
    }

    /// The name of the segment that holds `lsn`.
    pub fn segment_name(&self, lsn: Lsn) -> SegmentName {
        self.files.segment_name(lsn)
    }

    /// Whether the segment that holds `lsn` can be had.
    pub fn has_segment(&self, lsn: Lsn) -> bool {
        self.files.has_segment(lsn)
    }

    /// A newer timeline that is there, but is not read because it does not continue the lineage.
    pub fn other_timeline(&self) -> Option<TimelineId> {
        self.files.other_timeline()
    }

    /// The records from `start` on, followed if the source says so. See [`unwal_wal::Framer::new`].
    pub fn records(&self, start: Lsn) -> Records {
        Records(Feed::Files(self.files.records(start, self.follow)))
    }

    /// The records from `start` on that are there now, for a look around. No slot on a server is touched.
    pub fn browse(&self, start: Lsn) -> Records {
        Records(Feed::Files(self.files.records(start, false)))
    }
}
