//! Reads the write-ahead log of PostgreSQL 13 to 18.
//!
//! This crate is internal to [`unwal`](https://docs.rs/unwal), and any release may change it.
//!
//! A [`Framer`] turns bytes into checksummed [`Record`]s and does no I/O. A [`Reader`] feeds one
//! from [`WalFiles`], and tells the end of the WAL from damage. [`records`] gives each kind of
//! record its fields, for every version.
//!
//! Records are borrowed from the read buffer, and no input makes a parser panic. The server must be
//! little-endian and 64-bit, with the default page size of 8 kB.

mod batch;
mod block;
mod body;
mod files;
mod format;
mod framer;
mod page;
mod record;
pub mod records;
mod span;

pub use batch::RecordBatch;
pub use block::{BLOCK_SIZE, Block, PageImage};
pub use body::{Body, MalformedRecord};
pub use files::{EndOfWal, ReadError, Reader, Search, SuspectCopy, Timeline, WalFiles};
pub use format::{SegmentName, TimelineId, WalFormat};
pub use framer::{Fault, FrameError, Framer, Input};
pub use record::{Record, Rmgr};
pub use span::Span;
