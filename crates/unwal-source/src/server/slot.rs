//! The physical slot that keeps a server's WAL: making it, dropping it, and how far it may move.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use unwal_core::Lsn;
use unwal_wire::{ClientError, ReplicationConnection, SlotName};

use super::link;
use crate::error::SourceError;
use crate::source::WalSource;

pub(super) fn name(source: &WalSource) -> Result<Option<SlotName>, SourceError> {
    Ok(source.server_slot.as_deref().map(str::parse).transpose()?)
}

pub(crate) fn create(source: &WalSource) -> Result<bool, SourceError> {
    with_slot(source, |connection, name| {
        warn_if_idle(connection, name)?;
        connection.create_slot(name)
    })
}

pub(crate) fn remove(source: &WalSource) -> Result<bool, SourceError> {
    with_slot(source, |connection, name| {
        // This refuses a logical slot, which is somebody else's.
        connection.slot_keeps_nothing(name)?;
        connection.drop_slot(name)
    })
}

fn with_slot(
    source: &WalSource,
    act: impl FnOnce(&mut ReplicationConnection, &SlotName) -> Result<bool, ClientError>,
) -> Result<bool, SourceError> {
    let Some((info, name)) = source.server.as_ref().zip(name(source)?) else { return Ok(false) };
    act(&mut link::connect(info)?, &name).map_err(|cause| SourceError::slot(&name, cause))
}

pub(super) fn warn_if_idle(
    connection: &mut ReplicationConnection,
    name: &SlotName,
) -> Result<(), ClientError> {
    if connection.slot_keeps_nothing(name)? {
        tracing::warn!(
            "the server's slot {name} keeps no WAL; if it has been invalidated, drop it, and it is made again"
        );
    }
    Ok(())
}

/// What the reader has released, and what the server has been told of it. It outlasts sessions.
#[derive(Debug, Default)]
pub(super) struct Feedback {
    released: AtomicU64,
    reported: AtomicU64,
    held: AtomicBool,
}

impl Feedback {
    pub(super) fn release(&self, lsn: Lsn) {
        self.released.fetch_max(lsn.0, Relaxed);
    }

    pub(super) fn released(&self) -> Option<Lsn> {
        Some(Lsn(self.released.load(Relaxed))).filter(|&lsn| lsn != Lsn::ZERO)
    }

    /// A stream has begun that holds the slot, and told it of `lsn`.
    pub(super) fn note_report(&self, lsn: Option<Lsn>) {
        self.held.store(true, Relaxed);
        self.reported.store(lsn.unwrap_or_default().0, Relaxed);
    }

    /// The server may not have heard the last report.
    pub(super) fn forget_report(&self) {
        self.reported.store(0, Relaxed);
    }

    pub(super) fn is_pending(&self) -> bool {
        self.released.load(Relaxed) > self.reported.load(Relaxed)
    }

    /// Whether any session has held the slot.
    pub(super) fn was_held(&self) -> bool {
        self.held.load(Relaxed)
    }
}
