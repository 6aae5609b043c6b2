//! Waits for the transactions whose catalog writes neither a snapshot nor the WAL would show.

use std::fmt;
use std::ops::ControlFlow;
use std::time::Duration;

use unwal_core::Xid;
use unwal_wire::Connection;

use super::answer::Answer;
use super::error::CaptureError;

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// The transaction that a capture is waiting for. It prints as a sentence.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Waiting {
    /// The oldest transaction that has to end.
    pub xid: Xid,
    /// Its server process, unless it is prepared or runs on a primary.
    pub pid: Option<u32>,
    /// Its name, if it is prepared.
    pub gid: Option<String>,
    /// Its database, if that is known.
    pub database: Option<String>,
}

impl fmt::Display for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "waiting for transaction {}", self.xid)?;
        self.pid.iter().try_for_each(|pid| write!(f, " of process {pid}"))?;
        self.gid.iter().try_for_each(|gid| write!(f, ", prepared as {gid:?},"))?;
        self.database.iter().try_for_each(|database| write!(f, " in database {database:?}"))?;
        f.write_str(" to end: it may have run DDL that the catalog would otherwise miss")
    }
}

/// Returns once every transaction before `next_xid`, which includes its epoch, has ended.
pub(super) fn until_ended(
    connection: &mut Connection,
    next_xid: u64,
    on_wait: &mut dyn FnMut(&Waiting) -> ControlFlow<()>,
) -> Result<(), CaptureError> {
    let mut pause = FIRST_PAUSE;
    loop {
        let oldest: u64 =
            Answer::one(connection, "snapshots", &["pg_snapshot_xmin(pg_current_snapshot())"], "")?.take()?;
        if oldest >= next_xid {
            return Ok(());
        }
        let waiting = identify(connection, Xid(oldest as u32))?;
        if on_wait(&waiting).is_break() {
            return Err(CaptureError::Cancelled(waiting));
        }
        std::thread::sleep(pause);
        pause = LONGEST_PAUSE.min(2 * pause);
    }
}

fn identify(connection: &mut Connection, xid: Xid) -> Result<Waiting, CaptureError> {
    let owners = format!(
        "FROM (SELECT pid, NULL AS gid, datname FROM pg_stat_activity WHERE backend_xid = '{xid}'::xid \
         UNION ALL SELECT NULL, gid, database FROM pg_prepared_xacts WHERE transaction = '{xid}'::xid) owners"
    );
    let mut waiting = Waiting { xid, pid: None, gid: None, database: None };
    if let Some(mut owner) =
        Answer::all(connection, "transactions", &["pid", "gid", "datname"], &owners)?.pop()
    {
        waiting.pid = owner.take().ok();
        waiting.gid = owner.take().ok().filter(|_| waiting.pid.is_none());
        waiting.database = owner.take().ok().filter(|name: &String| !name.is_empty());
    }
    Ok(waiting)
}
