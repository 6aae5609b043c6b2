//! Gets the stored bytes of `attmissingval`, the value that rows from before an added column have.
//!
//! SQL gives values as text or in their wire form, never as they are stored, and turning those back
//! would take an input function for every type. But a plan holds its constants as stored, and any
//! role may have its plans printed. So each value is sent back as a parameter, and read off the plan.

use std::collections::{BTreeMap, BTreeSet};

use unwal_core::Oid;
use unwal_wire::Connection;

use super::error::CaptureError;
use crate::tables::{Key, Space, Table};

const VALUES_PER_PLAN: usize = 50;
/// A longer value gets a plan of its own, so that no notice grows too long.
const SHORT_VALUE: usize = 1000;
const UNEXPECTED: CaptureError = CaptureError::Unexpected("the values of added columns");

/// A domain's constraints may have changed since, so the value is taken as of its base type.
const VALUES: &str = "\
    WITH RECURSIVE added AS (
        SELECT attrelid, attnum, atttypid AS type, array_to_string(attmissingval, '') AS value
        FROM pg_attribute WHERE atthasmissing AND NOT attisdropped AND attmissingval IS NOT NULL
      UNION ALL
        SELECT attrelid, attnum, typbasetype, value FROM added JOIN pg_type ON oid = type WHERE typtype = 'd'
    )
    SELECT attrelid, attnum::int4, type, value FROM added JOIN pg_type ON oid = type WHERE typtype <> 'd'";

/// The stored value of each attribute that has one, by the key of its row.
pub(super) fn stored_values(connection: &mut Connection) -> Result<BTreeMap<Key, Vec<u8>>, CaptureError> {
    let mut columns: Vec<(Key, Oid, Vec<u8>)> = Vec::new();
    connection.query(VALUES, &[], |row| {
        let mut fields = row.fields().flatten();
        let mut number = || {
            fields
                .next()
                .and_then(<[u8]>::first_chunk)
                .map(|bytes| u32::from_be_bytes(*bytes))
                .ok_or(UNEXPECTED)
        };
        let (key, ty) = (Key(Space::Rows(Table::Attribute), number()?, number()?), Oid(number()?));
        columns.push((key, ty, fields.next().ok_or(UNEXPECTED)?.to_vec()));
        Ok::<(), CaptureError>(())
    })?;
    let distinct: BTreeSet<(Oid, &[u8])> = columns.iter().map(|(_, ty, text)| (*ty, &text[..])).collect();
    let mut stored = BTreeMap::new();
    let (short, long): (Vec<_>, Vec<_>) =
        distinct.into_iter().partition(|(_, text)| text.len() <= SHORT_VALUE);
    for values in short.chunks(VALUES_PER_PLAN).chain(long.chunks(1)) {
        stored.extend(values.iter().copied().zip(planned_constants(connection, values)?));
    }
    Ok(columns.iter().map(|(key, ty, text)| (*key, stored[&(*ty, &text[..])].clone())).collect())
}

fn planned_constants(
    connection: &mut Connection,
    values: &[(Oid, &[u8])],
) -> Result<Vec<Vec<u8>>, CaptureError> {
    // Not every type has a wire form. The planner does not fold `concat`, so the constants stay apart.
    let list: Vec<String> = (1..=values.len()).map(|number| format!("${number}")).collect();
    let select = format!("SELECT concat({})", list.join(", "));
    connection.execute(
        "SAVEPOINT plan; SET LOCAL plan_cache_mode = force_custom_plan; SET LOCAL debug_pretty_print = off; \
         SET LOCAL client_min_messages = log; SET LOCAL debug_print_plan = on",
    )?;
    connection.take_notices();
    connection.query(&select, values, |_| Ok::<(), CaptureError>(()))?;
    let notices = connection.take_notices();
    connection.execute("ROLLBACK TO plan")?;

    let plans = notices
        .iter()
        .filter_map(|notice| notice.detail())
        .filter(|detail| detail.starts_with("{PLANNEDSTMT"));
    plans.filter_map(constants).next_back().filter(|found| found.len() == values.len()).ok_or(UNEXPECTED)
}

/// Reads each `:constvalue LENGTH [ BYTE ... ]` of a plan.
fn constants(plan: &str) -> Option<Vec<Vec<u8>>> {
    let constant = |text: &str| {
        let (length, rest) = text.split_once('[')?;
        // Bytes are signed on some platforms, and a value that is passed by value is padded to eight.
        let bytes = rest
            .split_once(']')?
            .0
            .split_whitespace()
            .map(|byte| byte.parse::<i16>().ok().map(|byte| byte as u8));
        bytes.take(length.trim().parse().ok()?).collect()
    };
    plan.split(":constvalue").skip(1).map(constant).collect()
}
