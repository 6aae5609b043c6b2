//! The vocabulary that every unwal crate shares.
//!
//! This crate is internal to [`unwal`](https://docs.rs/unwal), and any release may change it.
//!
//! Positions and identifiers are newtypes, so that an OID is never taken for a transaction id. The crate also lists
//! what differs between PostgreSQL's versions, and has the checksum and the compression methods that both WAL and
//! tuples use, the format of the files that unwal saves, and temporary files.

pub mod compression;
pub mod crc32c;
mod feature;
mod lsn;
mod oid;
mod pglz;
pub mod prefetch;
pub mod saved_file;
pub mod scratch;
mod size;
pub mod slabs;
pub mod spill;
pub mod stack;
pub mod stream;
pub mod transient;
pub mod type_oids;
mod version;
mod xid;

pub use feature::Feature;
pub use lsn::{Lsn, ParseLsnError, WAL_LIMIT};
pub use oid::{Oid, OriginId, RelFileLocator};
pub use size::{ByteSize, ParseSizeError};
pub use version::{Major, PgVersion};
pub use xid::Xid;
