//! `timestamp` and `timestamptz`.

use super::calendar::{
    FIRST_DAY, MICROSECONDS_PER_DAY, MICROSECONDS_PER_SECOND, SECONDS_PER_DAY, UNIX_SECONDS_AT_2000,
    civil_date, weekday,
};
use super::date::{Date, write_fields};
use super::digits::{write_clock, write_era, write_offset, write_year};
use super::settings::{DateFormat, DateOrder, DateStyle, DateTimeSettings};
use super::time::Time;
use super::zone::Zone;
use crate::append::pair;
use crate::codec::{Codec, big_endian, fixed};
use crate::error::ValueError;
use crate::typed::Typed;

pub(super) const CODECS: &[Codec] = &[
    Codec::new("timestamp_out", |bytes, context, out| {
        Timestamp::read(bytes).map(|time| time.write_text(context.settings.datetime.date_style, None, out))
    })
    .without_quotes()
    .send("timestamp_send", big_endian::<8, 1>)
    .typed(|bytes, _| Timestamp::read(bytes).map(Typed::Timestamp)),
    Codec::new("timestamptz_out", |bytes, context, out| {
        let settings = &context.settings.datetime;
        Timestamp::read(bytes).map(|time| time.write_text(settings.date_style, Some(&settings.zone), out))
    })
    .send("timestamptz_send", big_endian::<8, 1>)
    .typed(|bytes, _| Timestamp::read(bytes).map(Typed::Timestamptz)),
];

const EARLIEST: i64 = FIRST_DAY as i64 * MICROSECONDS_PER_DAY;
const WEEKDAYS: [&str; 7] = ["Sun", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat"];
const MONTHS: [&str; 12] =
    ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];

/// A moment, in microseconds since 2000-01-01 00:00 UTC.
///
/// ```
/// use unwal_types::{Date, Time, Timestamp};
///
/// assert_eq!(Timestamp(-1).date_and_time(), Some((Date(-1), Time(86_399_999_999))));
/// assert_eq!(Timestamp(0).unix_microseconds(), Some(946_684_800_000_000));
/// ```
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(pub i64);

impl Timestamp {
    /// `infinity`, which is after every moment.
    pub const INFINITY: Timestamp = Timestamp(i64::MAX);
    /// `-infinity`, which is before every moment.
    pub const NEG_INFINITY: Timestamp = Timestamp(i64::MIN);

    /// Whether this is neither of the infinities.
    pub fn is_finite(self) -> bool {
        self != Timestamp::INFINITY && self != Timestamp::NEG_INFINITY
    }

    /// The day and the time of day in UTC, if the moment is finite.
    pub fn date_and_time(self) -> Option<(Date, Time)> {
        let (days, time) = (self.0.div_euclid(MICROSECONDS_PER_DAY), self.0.rem_euclid(MICROSECONDS_PER_DAY));
        self.is_finite().then_some((Date(days as i32), Time(time)))
    }

    /// The microseconds since 1970 began. `None` for the infinities, and from the year 294247, where they overflow.
    pub fn unix_microseconds(self) -> Option<i64> {
        self.0.checked_add(UNIX_SECONDS_AT_2000 * MICROSECONDS_PER_SECOND).filter(|_| self.is_finite())
    }

    #[inline]
    fn read(bytes: &[u8]) -> Result<Timestamp, ValueError> {
        Timestamp(i64::from_le_bytes(fixed(bytes)?)).checked()
    }

    /// There is no upper limit: rounding to a column's precision can store the first moment of 294277.
    #[inline]
    fn checked(self) -> Result<Timestamp, ValueError> {
        match self.0 {
            i64::MIN | EARLIEST.. => Ok(self),
            _ => Err(ValueError::Malformed("timestamp")),
        }
    }

    /// Writes the moment as a `timestamptz` in `zone`, or without one as a `timestamp`.
    #[inline]
    fn write_text(self, style: DateStyle, zone: Option<&Zone>, out: &mut Vec<u8>) {
        match self {
            Timestamp::INFINITY => out.extend_from_slice(b"infinity"),
            Timestamp::NEG_INFINITY => out.extend_from_slice(b"-infinity"),
            _ => self.write_finite(style, zone, out),
        }
    }

    /// Follows `EncodeDateTime`.
    fn write_finite(self, style: DateStyle, zone: Option<&Zone>, out: &mut Vec<u8>) {
        let utc = self.0.div_euclid(MICROSECONDS_PER_SECOND);
        let offset = zone.map_or(0, |zone| zone.offset(utc));
        let local = utc + i64::from(offset);
        let days = local.div_euclid(SECONDS_PER_DAY);
        let date @ (year, month, day) = civil_date(days as i32);

        if style.format == DateFormat::Postgres {
            let (month, day) = (MONTHS[month as usize - 1].as_bytes(), &pair(day)[..]);
            let (first, second) = if style.order == DateOrder::Dmy { (day, month) } else { (month, day) };
            for word in [WEEKDAYS[weekday(days) as usize].as_bytes(), b" ", first, b" ", second] {
                out.extend_from_slice(word);
            }
        } else {
            write_fields(date, style, out);
        }
        out.push(b' ');
        write_clock(
            local.rem_euclid(SECONDS_PER_DAY) as u32,
            self.0.rem_euclid(MICROSECONDS_PER_SECOND) as u32,
            out,
        );
        if style.format == DateFormat::Postgres {
            out.push(b' ');
            write_year(year, out);
        }
        match zone {
            Some(_) if style.format == DateFormat::Iso => write_offset(offset, out),
            Some(zone) => {
                out.push(b' ');
                zone.write_abbreviation(utc, out);
            }
            None => {}
        }
        write_era(year, out);
    }
}

/// Writes a moment in the ISO style, whatever `DateStyle` is.
pub(crate) fn write_iso_timestamptz(
    time: Timestamp,
    settings: &DateTimeSettings,
    out: &mut Vec<u8>,
) -> Result<(), ValueError> {
    time.checked().map(|time| time.write_text(DateStyle::default(), Some(&settings.zone), out))
}
