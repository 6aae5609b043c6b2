//! Why a source gives no more WAL.

use unwal_wal::ReadError;

/// Why a source gives no more WAL.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SourceError {
    /// Files could not be read, or their WAL is damaged.
    #[error(transparent)]
    Read(#[from] ReadError),
}
