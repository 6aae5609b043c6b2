//! Dates, times and intervals.

mod timestamp;

use jiff::tz::TimeZone;

pub use self::timestamp::Timestamp;
use crate::codec::{Codec, big_endian, fixed};
use crate::error::ValueError;

pub(crate) const CODECS: &[&[Codec]] = &[&[
    Codec::new("timestamp_out", |bytes, _, out| {
        Timestamp(i64::from_le_bytes(fixed(bytes)?)).write_text(None, out)
    })
    .send("timestamp_send", big_endian::<8, 1>),
    Codec::new("timestamptz_out", |bytes, context, out| {
        write_iso_timestamptz(Timestamp(i64::from_le_bytes(fixed(bytes)?)), &context.settings.datetime, out)
    })
    .send("timestamptz_send", big_endian::<8, 1>),
]];

/// A day, counted from 2000-01-01.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Date(pub i32);

/// A time of day, in microseconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(pub i64);

/// A time of day with an offset.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TimeTz;

/// A span of time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Interval;

#[derive(Debug, Clone)]
pub(crate) struct DateTimeSettings {
    zone: TimeZone,
}

impl Default for DateTimeSettings {
    fn default() -> DateTimeSettings {
        DateTimeSettings { zone: TimeZone::UTC }
    }
}

/// Each fails with a description of the values that it takes.
impl DateTimeSettings {
    pub(crate) fn set_time_zone(&mut self, value: &str) -> Result<(), String> {
        self.zone = jiff::tz::TimeZoneDatabase::bundled()
            .get(value)
            .map_err(|_| "use a name such as UTC or Europe/Berlin")?;
        Ok(())
    }

    pub(crate) fn set_date_style(&mut self, _: &str) -> Result<(), String> {
        Err("only the default is supported".to_owned())
    }

    pub(crate) fn set_interval_style(&mut self, _: &str) -> Result<(), String> {
        Err("only the default is supported".to_owned())
    }
}

pub(crate) fn write_iso_timestamptz(
    time: Timestamp,
    settings: &DateTimeSettings,
    out: &mut Vec<u8>,
) -> Result<(), ValueError> {
    time.write_text(Some(&settings.zone), out)
}
