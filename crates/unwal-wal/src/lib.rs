//! Reads the write-ahead log of PostgreSQL 13 to 18.
//!
//! This crate is internal to [`unwal`](https://docs.rs/unwal), and any release may change it.
//!
//! A [`Framer`] turns bytes into [`Record`]s whose checksums match. [`LogicalRecord`] says what a record means for
//! logical decoding, and [`records`] has the fields of each kind of record, for every version. Nothing here does I/O.
//!
//! Records are borrowed from the read buffer, and no input makes a parser panic. The server must be
//! little-endian and 64-bit, with the default page size of 8 kB.

mod batch;
mod block;
mod body;
mod format;
mod framer;
mod layout;
mod logical;
mod page;
mod record;
pub mod records;
mod span;
mod timeline;
mod xact_tracker;
mod xid_map;

pub use batch::RecordBatch;
pub use block::{BLOCK_SIZE, Block, PageImage};
pub use body::{Body, MalformedRecord, malformed_record, with_body};
pub use format::{SegmentName, TimelineId, WalFormat};
pub use framer::{Fault, FrameError, Framer, Input};
pub use layout::page_magic;
pub use logical::{LogicalRecord, RowAction, RowRecord};
pub use page::{LONG_HEADER, PAGE_SIZE, PageHeader, SHORT_HEADER};
pub use record::{RECORD_HEADER, Record, RecordHeader, Rmgr};
pub use span::Span;
pub use timeline::Timeline;
pub use xact_tracker::{OpenXact, XactIndex, XactTracker};
