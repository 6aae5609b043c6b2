//! The interface between the decoder and an output format.

use std::error::Error;
use std::io;

use unwal_catalog::Column;
use unwal_core::OriginId;
use unwal_types::{Context, Name, ValueError};

use crate::event::{Change, Message, Transaction, Truncate};
use crate::output::Output;

/// An output format: PostgreSQL's `OutputPluginCallbacks`.
///
/// Transactions arrive in commit order, each as one call of `begin`, its changes in LSN order, and
/// one call of `commit`. A transaction that changed only catalogs or filtered rows arrives empty.
/// An error stops the stream.
pub trait OutputPlugin {
    /// Called once, before anything else.
    fn startup(&mut self, context: &Context<'_>) -> Result<Capabilities, PluginError> {
        let _ = context;
        Ok(Capabilities::default())
    }

    /// Whether changes and commits that were replayed from `origin` are wanted.
    fn wants_origin(&self, origin: OriginId) -> bool {
        let _ = origin;
        true
    }

    /// A committed transaction begins.
    fn begin(&mut self, out: &mut Output<'_>, txn: &Transaction) -> Result<(), PluginError>;

    /// A row was inserted, updated or deleted.
    fn change(
        &mut self,
        out: &mut Output<'_>,
        txn: &Transaction,
        change: &Change<'_>,
    ) -> Result<(), PluginError>;

    /// Tables were truncated. A plugin that ignores this loses the removal of their rows.
    fn truncate(
        &mut self,
        out: &mut Output<'_>,
        txn: &Transaction,
        truncate: &Truncate<'_>,
    ) -> Result<(), PluginError>;

    /// A message was sent: as part of `txn`, or without one at once, between transactions.
    fn message(
        &mut self,
        out: &mut Output<'_>,
        txn: Option<&Transaction>,
        message: &Message<'_>,
    ) -> Result<(), PluginError> {
        let _ = (out, txn, message);
        Ok(())
    }

    /// The transaction ends.
    fn commit(&mut self, out: &mut Output<'_>, txn: &Transaction) -> Result<(), PluginError>;
}

/// What a plugin writes, and what it wants to be given.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capabilities {
    /// Its data is not text.
    pub binary: bool,
    /// It wants the rows that a table rewrite copies, too.
    pub rewrites: bool,
}

/// Why a plugin's call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PluginError {
    /// A column's value could not be read or printed.
    #[error("column {column:?}: {error}")]
    Column {
        /// The column.
        column: Name,
        /// Why.
        error: ValueError,
    },
    /// A value could not be read or printed.
    #[error(transparent)]
    Value(#[from] ValueError),
    /// The output could not be written.
    #[error(transparent)]
    Output(#[from] io::Error),
    /// A reason of the plugin's own.
    #[error("{0}")]
    Other(Box<dyn Error + Send + Sync>),
}

impl PluginError {
    /// An error that names the column whose value failed.
    #[cold]
    pub fn in_column(column: &Column, error: ValueError) -> PluginError {
        PluginError::Column { column: column.name.clone(), error }
    }

    /// An error of the plugin's own.
    pub fn other(error: impl Into<Box<dyn Error + Send + Sync>>) -> PluginError {
        PluginError::Other(error.into())
    }
}
