//! The records of a source, in order.

use std::ops::ControlFlow;
use std::time::Duration;

use unwal_core::Lsn;
use unwal_wal::{Record, TimelineId};

use crate::error::SourceError;
use crate::files::FileRecords;

/// Why [`Records::read`] returned.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pause {
    /// The visitor broke.
    Break,
    /// The source is followed, and has nothing more for now.
    CaughtUp,
    /// The source is not followed, and its WAL ends here.
    End {
        /// Whether a record follows that was not written whole.
        within_record: bool,
    },
}

/// The records of a [`Wal`](crate::Wal), from some position on.
#[derive(Debug)]
pub struct Records(pub(crate) Feed);

#[derive(Debug)]
pub(crate) enum Feed {
    Files(FileRecords),
}

impl Records {
    /// Gives each record to `visit`, until it breaks or fails or there is no more. The next call goes on.
    ///
    /// When the source is followed, this does not wait for WAL or for a server; [`Records::wait`] does.
    #[inline]
    pub fn read<E: From<SourceError>>(
        &mut self,
        visit: impl FnMut(&Record<'_>) -> Result<ControlFlow<()>, E>,
    ) -> Result<Pause, E> {
        match &mut self.0 {
            Feed::Files(files) => files.read(visit),
        }
    }

    /// After [`Pause::CaughtUp`]: returns as soon as there may be more, and at the latest after `timeout`.
    pub fn wait(&mut self, timeout: Duration) {
        match &mut self.0 {
            Feed::Files(files) => files.wait(timeout),
        }
    }

    /// Says that the WAL before `lsn` will never be needed again. A slot on the server moves no further.
    pub fn release(&mut self, lsn: Lsn) {
        let _ = lsn;
    }

    /// The timeline that `lsn`, which has been read, lies on.
    pub fn timeline_at(&self, lsn: Lsn) -> TimelineId {
        match &self.0 {
            Feed::Files(files) => files.timeline_at(lsn),
        }
    }

    /// About where the source's WAL ends now, for showing progress and lag. It costs no I/O.
    pub fn known_end(&self) -> Option<Lsn> {
        match &self.0 {
            Feed::Files(files) => files.known_end(),
        }
    }
}
