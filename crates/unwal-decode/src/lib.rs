//! Turns WAL records into batches of committed changes: the classify and reorder stages.
//!
//! This crate is internal to [`unwal`](https://docs.rs/unwal), and any release may change it.
//!
//! Start with [`Decoder`], whose documentation follows a change through both stages. Its output is the
//! [`ChangeBatch`], which the crate `unwal-output` encodes.

mod batch;
pub mod change_size;
mod classify;
mod consumer;
mod decoded;
mod decoder;
mod error;
mod event;
mod footprint;
mod group;
mod owned_row;
mod relation_cache;
mod reorder;
mod row;
mod row_writer;
#[cfg(test)]
mod tests;
mod toast;
mod toast_values;

pub use batch::{BatchItem, ChangeBatch};
pub use classify::LoggedAdvance;
pub use consumer::{BatchConsumer, Needs, Subject};
pub use decoded::{Decoded, Internal, RowGroup, Rows};
pub use decoder::{Decoder, KeptValues, OpenTransactions, Options, Summary};
pub use error::{DecodeError, PluginError, row_error, table_name};
pub use event::{Action, Change, Message, Operation, SequenceAdvance, StreamAbort, Transaction, Truncate};
pub use footprint::size_if_new;
pub use group::{Entries, Entry};
pub use owned_row::{BlockEntry, OwnedRow, RowBlock};
pub use row::{Datum, RETAINED, Row, RowReader, StoredValue, StoredValues, lacking_chunks, misfit};
pub use row_writer::RowWriter;
pub use toast::ToastChunks;
pub use toast_values::{KEPT_VALUES_MEMORY, MissingValue, SharedToastStore, ToastSource, ToastValues};
pub use unwal_catalog::{
    Column, ExistingValue, Generated, Identity, Listing, OwnedValue, Publication, Publishing, QualifiedName,
    Relation, RelationKind, ReplicaIdentity, SchemaChange, SchemaChangeKind,
};
