//! A snapshot that matches a position in the WAL, which only a logical slot can give.
//!
//! The slot is temporary, and lasts only until the snapshot has been imported. From then on the
//! importing transaction alone keeps the rows that it needs, and nothing keeps WAL.

use std::sync::atomic::AtomicBool;

use unwal_core::Lsn;
use unwal_wire::server::{Client, Failure};
use unwal_wire::{ConnInfo, Connection};

use super::link::Link;
use super::{failure, relay};

/// Gives `link` a snapshot that sees exactly the commits before the position that is returned.
pub(super) fn take(
    server: &ConnInfo,
    link: &mut Link,
    client: &mut Client,
    stop: &AtomicBool,
) -> Result<Lsn, Failure> {
    let mut walsender = Connection::connect(&server.logical()).map_err(failure)?;
    let slot = format!("unwal_snapshot_{}", link.backend_pid);
    // Every version takes this older syntax. The reply waits for the transactions that are writing now.
    let create = format!("CREATE_REPLICATION_SLOT {slot} TEMPORARY LOGICAL pgoutput EXPORT_SNAPSHOT");
    let fields = relay::fields(walsender.send_command(&create).map_err(failure)?, client, stop)?;
    let text = |index: usize| str::from_utf8(fields.get(index)?).ok();
    let (Some(consistent_point), Some(name)) = (text(1).and_then(|lsn| lsn.parse().ok()), text(2)) else {
        return Err(Failure::error(
            "08P01",
            "the upstream server made a slot without a position or snapshot",
        ));
    };
    link.import_snapshot(name)?;
    walsender.execute(&format!("DROP_REPLICATION_SLOT {slot}")).map_err(failure)?;
    Ok(consistent_point)
}
