//! Groups changes by transaction, within one memory budget.
//!
//! This crate is internal to [`unwal`](https://docs.rs/unwal), and any release may change it.
//!
//! The WAL interleaves transactions, and says only at its end whether one counts. A
//! [`ReorderBuffer`] keeps each transaction's changes until then, and replays those that committed
//! in LSN order, subtransactions included. A change is opaque bytes here.
//!
//! When the changes in memory reach the budget, the largest transaction is spilled. All spill goes
//! to one nameless file, so nothing is left behind however the process ends. A caller that can
//! deliver open transactions counts and evicts them itself, and streams them instead.
//!
//! ```
//! use unwal_core::{ByteSize, Lsn, Xid};
//! use unwal_reorder::ReorderBuffer;
//!
//! let mut buffer = ReorderBuffer::new(ByteSize(64 << 20), std::env::temp_dir());
//! buffer.push(Xid(700), Lsn(10), &[b"kept"])?;
//! buffer.push(Xid(701), Lsn(20), &[b"rolled back"])?;
//! buffer.abort(Xid(701), []);
//!
//! let mut replay = buffer.commit(Xid(700), []);
//! assert_eq!(replay.next_change()?.map(|change| change.payload), Some(&b"kept"[..]));
//! assert!(replay.next_change()?.is_none());
//! # Ok::<(), unwal_reorder::SpillError>(())
//! ```

mod block;
mod buffer;
mod chunk;
mod counters;
mod largest;
mod merge;
mod replay;
mod run;
mod scribe;
mod slots;
mod spill;
mod storage;
mod tail;
mod transaction;

pub use buffer::{Block, Eviction, ReorderBuffer};
pub use counters::Counters;
pub use replay::Replay;
pub use run::Change;
pub use spill::SpillError;
pub use tail::Tail;
