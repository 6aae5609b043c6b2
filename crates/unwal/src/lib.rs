//! PostgreSQL's logical decoding, outside the server.
//!
//! unwal reads the WAL of PostgreSQL 13 to 18 and gives the row changes that a logical slot would,
//! with no slot, extension or second server. It needs the WAL, written with `wal_level = logical`,
//! and a [`Catalog`] from before it.
//!
//! ```
//! use unwal::plugins::TestDecoding;
//! use unwal::{Catalog, Decoding, WalSource};
//!
//! # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../testdata/demo"))?;
//! let catalog = Catalog::load("app.catalog")?;
//! let wal = WalSource::files(["wal"]);
//!
//! let mut text = Vec::new();
//! Decoding::new(catalog).run(&wal, &mut TestDecoding::default(), &mut text)?;
//! assert!(String::from_utf8(text)?.contains("table public.orders: INSERT:"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! For a format of your own, implement [`OutputPlugin`].

mod decoding;
pub mod error;
mod lookback;
mod tables;

pub use decoding::{Decoding, Report};
pub use error::Error;
pub use tables::Tables;
pub use unwal_catalog::{Catalog, Database, Position, Waiting};
pub use unwal_core::{ByteSize, Lsn, Oid, OriginId, PgVersion, Xid};
pub use unwal_decode::{
    Action, Capabilities, Change, Column, Datum, Framing, Generated, Listing, Message, Operation, Output,
    OutputPlugin, Publication, Publishing, Relation, RelationKind, ReplicaIdentity, Row, StreamAbort,
    Transaction, Truncate, TwoPhase,
};
pub use unwal_plugins as plugins;
pub use unwal_reorder::Counters;
pub use unwal_source::WalSource;
pub use unwal_types::{Context, Encoding, Name, Settings, Timestamp, Type, TypeOutput, Typed, Value};
pub use unwal_wal::{SegmentName, WalFormat};
pub use unwal_wire::ConnInfo;

/// What the variants of [`Typed`] hold.
pub mod values {
    pub use unwal_types::{
        Array, Composite, Date, Dimension, Interval, Jsonb, JsonbContainer, Numeric, Range, Time, TimeTz,
        Timestamp,
    };
}
