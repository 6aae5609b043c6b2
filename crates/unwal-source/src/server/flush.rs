//! Waits until a server has flushed its WAL up to a position, so that it can be read that far.
//!
//! A quiet server may keep its last records in memory for many seconds. Any commit has them written.

use std::time::{Duration, Instant};

use unwal_core::Lsn;
use unwal_wire::{ClientError, ConnInfo, Connection};

const PATIENCE: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(10);

pub(crate) fn wait(server: &ConnInfo, lsn: Lsn) -> Result<(), ClientError> {
    let connection = &mut Connection::connect(server)?;
    connection.execute("SET search_path = pg_catalog, pg_temp")?;
    // A standby has flushed whatever it has replayed, and a position that is not written yet is another server's.
    let question = format!(
        "SELECT CASE WHEN pg_is_in_recovery() THEN false \
         ELSE pg_current_wal_flush_lsn() < '{lsn}' AND pg_current_wal_insert_lsn() >= '{lsn}' END"
    );
    let is_unflushed = |connection: &mut Connection| {
        let mut answer = false;
        connection.query(&question, &[], |row| {
            answer = row.fields().flatten().any(|field| field == [1]);
            Ok::<(), ClientError>(())
        })?;
        Ok::<bool, ClientError>(answer)
    };
    if is_unflushed(connection)? {
        connection.execute("SELECT pg_current_xact_id()")?;
        let deadline = Instant::now() + PATIENCE;
        while is_unflushed(connection)? && Instant::now() < deadline {
            std::thread::sleep(PAUSE);
        }
    }
    Ok(())
}
