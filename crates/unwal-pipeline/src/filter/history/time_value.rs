//! Reads the value of a condition on a date or a time.
//!
//! As in the server, a type ignores the parts of the text that it does not store. Nothing is guessed: the server would
//! take a missing zone or day from its session, and here that is an error.

use unwal_core::Oid;
use unwal_core::type_oids::{DATE, TIME, TIMESTAMP};

use crate::filter::time_parts::{Day, TimeParts};
use crate::filter::zone::{DAY, Zone};

/// The bytes that a `date`, `time`, `timestamp` or `timestamptz` stores for `text`, or else what to write instead.
pub(super) fn stored_time(text: &str, ty: Oid) -> Result<Vec<u8>, String> {
    let number = match text.to_ascii_lowercase().as_str() {
        "infinity" | "+infinity" if ty != TIME => i64::MAX,
        "-infinity" if ty != TIME => i64::MIN,
        _ => finite_time(text, ty)?,
    };
    let days = number.clamp(i32::MIN.into(), i32::MAX.into()) as i32;
    Ok(if ty == DATE { days.to_le_bytes().into() } else { number.to_le_bytes().into() })
}

/// The days or microseconds since 2000 began, or for a `time` those since midnight.
fn finite_time(text: &str, ty: Oid) -> Result<i64, String> {
    let parts = TimeParts::parse(text)?;
    // Even a type without a zone must not ignore a word that names none, such as BC.
    let zone = parts.zone_or(&Zone::Fixed(0), 0)?;
    let local = |days: i64| days * DAY + parts.clock.unwrap_or(0);
    match (ty, parts.day) {
        (TIME, _) => parts.clock.ok_or_else(|| "it has no time of day; write it as 14:05:30".to_owned()),
        (_, None | Some(Day::Relative(_))) => Err("it has no date; write the day as 2024-03-01".to_owned()),
        (DATE, Some(Day::Date(days))) => Ok(days),
        (TIMESTAMP, Some(Day::Date(days))) => Ok(local(days)),
        (_, Some(Day::Date(days))) if parts.has_zone() => zone.instant(local(days)),
        _ => {
            Err("it has no time zone; add an offset such as +02, or a name such as Europe/Berlin".to_owned())
        }
    }
}
