//! WAL in files: finding the segments, reading them in order, and knowing where they end.

mod ending;
mod error;
mod index;
mod raw;
mod reader;
mod segment;
mod timeline;

pub use error::ReadError;
pub use index::WalFiles;
pub use reader::{EndOfWal, Reader};
pub use timeline::Timeline;
