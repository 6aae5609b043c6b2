//! The SQL that replication clients send: what kind each statement is, and answers from the catalog.
//!
//! There is no SQL engine here. A subscriber's few queries are recognised whole, and answered with the
//! types and rows that the publisher would give. Any other query needs an upstream server.

mod calls;
mod lookup;
mod published;
mod statement;
mod token;

use std::sync::Arc;

use unwal_catalog::Follower;
use unwal_types::Settings;
use unwal_wire::server::{Client, Failure};

pub(super) use calls::Calls;
pub(super) use statement::Statement;

/// Answers from the catalog at the end of the WAL, which `follower` is asked for only if it is needed.
pub(super) fn answer(
    statement: &Statement,
    settings: &Settings,
    follower: impl FnOnce() -> Result<Arc<Follower>, Failure>,
    client: &mut Client,
) -> Result<(), Failure> {
    let Statement::Read(_, Some(lookup)) = statement else {
        let message = "without an upstream server, unwal runs no SQL and cannot copy tables";
        return Err(Failure::error("0A000", message).hint(
            "Start unwal serve with --upstream, or create and refresh the subscription WITH (copy_data = false).",
        ));
    };
    let rows = lookup.rows(&*follower()?, settings)?;
    client.queue_row_description(lookup.columns());
    for row in &rows {
        client.queue_data_row(&Vec::from_iter(row.iter().map(Option::as_deref)));
    }
    client.queue_command_complete(&format!("SELECT {}", rows.len()));
    Ok(())
}

/// Names as `array_out` prints them, and `array_in` reads them.
pub(super) fn name_array<'a>(names: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let element = |name: &[u8]| {
        let is_special = |byte: &u8| b"\"\\{}, \t\n\r\x0b\x0c".contains(byte);
        if !(name.is_empty() || name.eq_ignore_ascii_case(b"null") || name.iter().any(is_special)) {
            return name.to_vec();
        }
        let mut quoted = vec![b'"'];
        for &byte in name {
            quoted.extend(matches!(byte, b'"' | b'\\').then_some(b'\\'));
            quoted.push(byte);
        }
        quoted.push(b'"');
        quoted
    };
    [&b"{"[..], &Vec::from_iter(names.map(element)).join(&b','), b"}"].concat()
}
