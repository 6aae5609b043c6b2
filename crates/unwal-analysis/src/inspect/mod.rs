//! Looks at WAL without decoding it: its records, their sizes, its transactions, and whether it is whole.
//!
//! No catalog is needed, and any `wal_level` will do. With a catalog, files get their relations' names.
//!
//! ```
//! # use {unwal_analysis::inspect::{Filter, Inspection, Stats}, unwal_source::WalSource};
//! # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../testdata/demo"))?;
//! let mut stats = Stats::default();
//! Inspection::new().stats(&WalSource::files(["wal"]), &Filter::default(), &mut stats)?;
//! for (kind, sizes) in stats.by_type() {
//!     println!("{}/{kind}: {} bytes", kind.rmgr(), sizes.bytes());
//! }
//! # assert!(stats.total().records > 0);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod copies;
mod filter;
mod ledger;
mod names;
mod parts;
mod ranking;
mod records;
mod scan;
mod stats;
mod transaction;
mod verify;

pub use filter::Filter;
pub use names::RelationName;
pub use ranking::{Order, Ranking};
pub use records::Entry;
pub use scan::{InspectError, Inspection};
pub use stats::{RelationSizes, Sizes, Stats};
pub use transaction::{Outcome, TableRows, Transaction};
pub use unwal_core::RelFileLocator;
pub use unwal_wal::records::RecordType;
pub use unwal_wal::{Block, PageImage, Rmgr};
pub use verify::{Problem, ProblemKind, Stretch, Verification};
