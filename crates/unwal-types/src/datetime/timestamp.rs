//! Timestamps in the ISO style, over PostgreSQL's whole range.

use jiff::tz::TimeZone;

use crate::error::ValueError;

const MICROSECONDS_PER_SECOND: i64 = 1_000_000;
const SECONDS_PER_DAY: i64 = 86_400;
/// The Gregorian calendar repeats after 400 years.
const DAYS_PER_ERA: i64 = 146_097;
const UNIX_SECONDS_AT_2000: i64 = 946_684_800;
/// From 4714-11-24 BC to the end of 294276.
const RANGE: std::ops::Range<i64> = -211_813_488_000_000_000..9_223_371_331_200_000_000;

/// A moment, in microseconds since 2000-01-01 00:00 UTC.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(pub i64);

impl Timestamp {
    /// Writes the moment as a `timestamptz` in `zone`, or without one as a `timestamp`.
    pub(crate) fn write_text(self, zone: Option<&TimeZone>, out: &mut Vec<u8>) -> Result<(), ValueError> {
        match self.0 {
            i64::MIN => out.extend_from_slice(b"-infinity"),
            i64::MAX => out.extend_from_slice(b"infinity"),
            finite if RANGE.contains(&finite) => self.write_finite(zone, out),
            _ => return Err(ValueError::Malformed("timestamp")),
        }
        Ok(())
    }

    fn write_finite(self, zone: Option<&TimeZone>, out: &mut Vec<u8>) {
        let utc = self.0.div_euclid(MICROSECONDS_PER_SECOND);
        let offset = zone.map(|zone| utc_offset(zone, utc));
        let local = utc + i64::from(offset.unwrap_or(0));
        let (year, month, day) = civil_date(local.div_euclid(SECONDS_PER_DAY));
        let second = local.rem_euclid(SECONDS_PER_DAY) as u32;

        write_padded(if year > 0 { year } else { 1 - year } as u32, 4, out);
        for (separator, field) in
            [(b'-', month), (b'-', day), (b' ', second / 3600), (b':', second / 60 % 60), (b':', second % 60)]
        {
            out.extend_from_slice(&[separator, b'0' + (field / 10) as u8, b'0' + (field % 10) as u8]);
        }
        let fraction = self.0.rem_euclid(MICROSECONDS_PER_SECOND) as u32;
        if fraction != 0 {
            out.push(b'.');
            write_padded(fraction, 6, out);
            while out.pop_if(|digit| *digit == b'0').is_some() {}
        }
        if let Some(offset) = offset {
            write_offset(offset, out);
        }
        if year <= 0 {
            out.extend_from_slice(b" BC");
        }
    }
}

/// The seconds east of Greenwich in `zone`, `seconds` after 2000 began.
fn utc_offset(zone: &TimeZone, seconds: i64) -> i32 {
    // The zone library stops at the year 9999. By then the rules repeat with the calendar.
    let era = DAYS_PER_ERA * SECONDS_PER_DAY;
    let seconds = if seconds > 2 * era { era + seconds % era } else { seconds };
    jiff::Timestamp::from_second(seconds + UNIX_SECONDS_AT_2000).map_or(0, |at| zone.to_offset(at).seconds())
}

fn write_offset(offset: i32, out: &mut Vec<u8>) {
    let seconds = offset.unsigned_abs();
    out.push(if offset < 0 { b'-' } else { b'+' });
    write_padded(seconds / 3600, 2, out);
    for (rest, field) in [(seconds % 3600, seconds / 60 % 60), (seconds % 60, seconds % 60)] {
        if rest != 0 {
            out.push(b':');
            write_padded(field, 2, out);
        }
    }
}

/// The year (0 is 1 BC), month and day that lie `days` after 2000-01-01.
fn civil_date(days: i64) -> (i64, u32, u32) {
    // Counting from 2000-03-01 puts each leap day at the end of its year.
    let (era, day) = ((days - 60).div_euclid(DAYS_PER_ERA), (days - 60).rem_euclid(DAYS_PER_ERA) as u32);
    let year = (day - day / 1460 + day / 36_524 - day / 146_096) / 365;
    let day = day - (365 * year + year / 4 - year / 100);
    let month = (5 * day + 2) / 153;
    let year = 2000 + era * 400 + i64::from(year + month / 10);
    (year, (month + 2) % 12 + 1, day - (153 * month + 2) / 5 + 1)
}

fn write_padded(number: u32, width: usize, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(number).as_bytes();
    out.resize(out.len() + width.saturating_sub(digits.len()), b'0');
    out.extend_from_slice(digits);
}
