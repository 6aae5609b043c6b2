//! Turns batches of changes into bytes: the encode stage, the output formats and the sink.
//!
//! This crate is internal to [`unwal`](https://docs.rs/unwal), and any release may change it.
//!
//! An [`EncodeStage`] takes each [`ChangeBatch`](unwal_decode::ChangeBatch) from the decoder and gives its items to an
//! [`Encoder`], which is one format and does no I/O. The encoder writes messages to an [`Output`], which frames them.
//! They reach the [`Sink`] in the order of the stream, also when other threads have encoded their rows.
//!
//! `test_decoding` and `pgoutput` print most rows through a *template*, which is worked out once for each table. The
//! module `template` has that hot path, and `parallel` runs it on other threads.

mod capabilities;
pub mod dump;
mod encoder;
mod formats;
mod frames;
mod output;
mod overflow;
mod parallel;
mod plugin;
mod sink;
mod stage;
mod summary;
mod template;
#[cfg(test)]
mod tests;
pub mod undo;

pub use capabilities::{Capabilities, TwoPhase};
pub use encoder::{BuiltIn, Encoder, start};
pub use formats::{
    Json, NAMES, OptionError, PgOutput, PluginOption, Publish, Sql, TestDecoding, Wal2Json, by_name,
    json_rules, sqlstate,
};
pub use frames::Framing;
pub use output::{Output, each_entry};
pub use plugin::OutputPlugin;
pub use sink::Sink;
pub use stage::EncodeStage;
pub use summary::{
    ChangeCount, ChangeCounter, ChangeKind, ParseChangeKindError, TransactionSummary, UndoSummary,
};

type Result<T = (), E = unwal_decode::PluginError> = std::result::Result<T, E>;
