//! A range of commit times, and which day a time without a date falls on.

use std::fmt;

use unwal_types::Timestamp;

use super::error::TimeError;
use super::time_parts::{Day, TimeParts, parse_age};
use super::zone::{DAY, SECOND, UNIX_SECONDS_AT_2000, Zone};

/// A range of commit times, which includes both its ends. It is displayed in the zone that it was parsed in.
#[derive(Debug, Clone)]
pub struct TimeRange {
    start: Option<Timestamp>,
    end: Option<Timestamp>,
    zone: Zone,
    zone_name: String,
}

/// One end of a range, as the user has typed it.
enum TypedTime {
    Now,
    Instant(i64),
    /// A time of day, whose date depends on the other end.
    Clock(i64, Zone),
}

impl TimeRange {
    /// The commits from `start` to `end`.
    pub fn new(start: Option<Timestamp>, end: Option<Timestamp>) -> TimeRange {
        TimeRange { start, end, zone: Zone::Fixed(0), zone_name: "UTC".to_owned() }
    }

    /// Reads times such as `14:00`, `1 hour ago`, `yesterday 2:00 pm`, `2024-03-01T14:00+01:00` or
    /// `Fri Mar 01 14:00:00 2024 CET`.
    ///
    /// A time without a zone is in `zone`, which is a value of the setting `TimeZone`, or else in the host's zone.
    /// A start without a date is the most recent such time. An end without a date is the first such time after
    /// the start.
    pub fn parse(start: Option<&str>, end: Option<&str>, zone: Option<&str>) -> Result<TimeRange, TimeError> {
        let now = jiff::Timestamp::now().as_microsecond() - UNIX_SECONDS_AT_2000 * SECOND;
        TimeRange::parse_at(now, [start, end], zone).map_err(TimeError)
    }

    fn parse_at(now: i64, texts: [Option<&str>; 2], zone: Option<&str>) -> Result<TimeRange, String> {
        let (zone, zone_name) = match zone {
            Some(name) => (Zone::of_setting(name)?, name.to_owned()),
            None => Zone::of_host().map(|(zone, name)| (zone, name + ", the host's"))?,
        };
        let [start, end] = texts.map(|text| {
            let read =
                |text| TypedTime::read(text, &zone, now).map_err(|why| format!("cannot use {text:?}: {why}"));
            text.map(read).transpose()
        });
        let (start, end) = add_dates(start?, end?, now)?;
        if let Some((start, end)) = start.zip(end).filter(|(start, end)| start > end) {
            let [start, end] = [start, end].map(|instant| zone.show(instant));
            return Err(format!("the range starts at {start}, after its end at {end}"));
        }
        Ok(TimeRange { start: start.map(Timestamp), end: end.map(Timestamp), zone, zone_name })
    }

    /// The earliest time, if the range has a start.
    pub fn start(&self) -> Option<Timestamp> {
        self.start
    }

    /// The latest time, if the range has an end.
    pub fn end(&self) -> Option<Timestamp> {
        self.end
    }

    /// Whether `time` lies in the range.
    pub fn contains(&self, time: Timestamp) -> bool {
        self.start.is_none_or(|start| start <= time) && self.end.is_none_or(|end| time <= end)
    }

    /// Prints any time in the zone that the range was parsed in.
    pub fn show(&self, time: Timestamp) -> String {
        self.zone.show(time.0)
    }
}

impl TypedTime {
    fn read(text: &str, default: &Zone, now: i64) -> Result<TypedTime, String> {
        if text.trim().eq_ignore_ascii_case("now") {
            return Ok(TypedTime::Now);
        }
        if let Some(age) = parse_age(text.trim())? {
            return Ok(TypedTime::Instant(now - age));
        }
        let parts @ TimeParts { day, clock, .. } = TimeParts::parse(text.trim())?;
        let zone = parts.zone_or(default, now)?;
        let days = match day {
            Some(Day::Date(days)) => days,
            Some(Day::Relative(days)) => zone.local(now).div_euclid(DAY) + days,
            None => return Ok(TypedTime::Clock(clock.unwrap_or(0), zone)),
        };
        zone.instant(days * DAY + clock.unwrap_or(0)).map(TypedTime::Instant)
    }

    /// The instant that was typed. For a time of day, that is the last such time up to `limit`.
    fn at_or_before(&self, limit: i64, now: i64) -> Result<i64, String> {
        match self {
            TypedTime::Now => Ok(now),
            TypedTime::Instant(instant) => Ok(*instant),
            TypedTime::Clock(clock, zone) => {
                zone.instant(zone.local(limit) - (zone.local(limit) - clock).rem_euclid(DAY))
            }
        }
    }
}

/// Gives each time of day its date.
fn add_dates(
    start: Option<TypedTime>,
    end: Option<TypedTime>,
    now: i64,
) -> Result<(Option<i64>, Option<i64>), String> {
    let (zone, start, end) = match (&start, &end) {
        (Some(start), Some(TypedTime::Clock(clock, zone))) => {
            let start = start.at_or_before(now, now)?;
            (zone, start, zone.instant(zone.local(start) + (clock - zone.local(start)).rem_euclid(DAY))?)
        }
        (Some(start @ TypedTime::Clock(_, zone)), Some(TypedTime::Instant(end))) => {
            (zone, start.at_or_before(*end, now)?, *end)
        }
        _ => {
            let instant = |time: Option<TypedTime>| time.map(|time| time.at_or_before(now, now)).transpose();
            return Ok((instant(start)?, instant(end)?));
        }
    };
    // Times in the wrong order would otherwise mean nearly a whole day. A range may still end at 24:00.
    let day = |instant: i64| zone.local(instant).div_euclid(DAY);
    if day(start) != day(end - 1) && end - start > DAY / 2 {
        let [start, end] = [start, end].map(|instant| zone.show(instant));
        return Err(format!(
            "the range would run from {start} to {end}; swap the times, or give both their dates"
        ));
    }
    Ok((Some(start), Some(end)))
}

impl fmt::Display for TimeRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match [self.start, self.end].map(|time| time.map(|time| self.show(time))) {
            [Some(start), Some(end)] => write!(f, "from {start} to {end}"),
            [Some(start), None] => write!(f, "from {start} on"),
            [None, Some(end)] => write!(f, "up to {end}"),
            [None, None] => f.write_str("at any time"),
        }?;
        write!(f, " (time zone {})", self.zone_name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The range as it displays in Berlin at the time `now`, or the error.
    fn range(now: &str, start: &str, end: &str) -> String {
        let berlin = Some("Europe/Berlin");
        let now = TimeRange::parse(Some(now), None, berlin).unwrap().start.unwrap().0;
        let texts = [start, end].map(|text| Some(text).filter(|text| !text.is_empty()));
        TimeRange::parse_at(now, texts, berlin).map_or_else(|error| error, |range| range.to_string())
    }

    #[test]
    fn a_time_of_day_falls_on_the_day_that_is_meant() {
        for (now, start, end, expected) in [
            ("2024-03-02 14:30", "14:00", "14:05", "from 2024-03-02 14:00:00+01 to 2024-03-02 14:05:00+01"),
            ("2024-03-02 14:02", "14:00", "14:05", "from 2024-03-02 14:00:00+01 to 2024-03-02 14:05:00+01"),
            ("2024-03-02 09:00", "14:00", "14:05", "from 2024-03-01 14:00:00+01 to 2024-03-01 14:05:00+01"),
            ("2024-03-02 00:30", "23:50", "00:10", "from 2024-03-01 23:50:00+01 to 2024-03-02 00:10:00+01"),
            ("2024-03-02 09:00", "01:00", "24:00", "from 2024-03-02 01:00:00+01 to 2024-03-03 00:00:00+01"),
            ("2024-03-02 09:00", "2024-02-01 14:00", "14:05", "to 2024-02-01 14:05:00+01"),
            ("2024-03-02 09:00", "14:00", "2024-02-01 14:05", "from 2024-02-01 14:00:00+01"),
            ("2024-03-02 09:00", "10:00", "now", "from 2024-03-01 10:00:00+01 to 2024-03-02 09:00:00+01"),
            ("2024-03-02 09:00", "", "14:05", "up to 2024-03-01 14:05:00+01"),
            ("2024-03-02 00:30", "23:00 UTC", "", "from 2024-03-02 00:00:00+01 on"),
            (
                "2024-03-02 00:30",
                "yesterday 2:00 pm",
                "today",
                "from 2024-03-01 14:00:00+01 to 2024-03-02 00:00:00+01",
            ),
            ("2024-03-31 09:00", "01:30", "03:30", "from 2024-03-31 01:30:00+01 to 2024-03-31 03:30:00+02"),
            ("2024-03-02 09:00", "1 hour ago", "", "from 2024-03-02 08:00:00+01 on"),
            ("2024-03-02 09:00", "2h 30m AGO", "a minute ago", "06:30:00+01 to 2024-03-02 08:59:00+01"),
            (
                "2024-03-02 09:00",
                "1 week 2 days ago",
                "1.5 hours ago",
                "02-22 09:00:00+01 to 2024-03-02 07:30",
            ),
            ("2024-03-02 09:00", "08:30", "an hour ago", "swap the times"),
            ("2024-03-31 09:00", "1 day ago", "now", "from 2024-03-30 08:00:00+01 to 2024-03-31 09:00:00+02"),
            (
                "2024-03-02 09:00",
                "9999-12-31",
                "9999-12-31 24:00",
                "9999-12-31 00:00:00+01 to 10000-01-01 00:00",
            ),
            ("2024-03-02 09:00", "1999-12-31 23:59:59.5", "", "from 1999-12-31 23:59:59.5+01 on"),
            ("2024-03-02 14:30", "14:05", "14:00", "swap the times"),
            ("2024-03-02 14:30", "2024-03-02", "2024-03-01", "after its end"),
        ] {
            let found = range(now, start, end);
            assert!(found.contains(expected), "{start} to {end} at {now}: {found}");
        }
    }

    #[test]
    fn a_time_may_be_pasted_from_a_log_or_typed_by_hand() {
        for (text, expected) in [
            ("2024-03-01 13:00:05.123 UTC", "14:00:05.123"),
            ("2024-03-01 14:00:05,123", "14:00:05.123"),
            ("2024-03-01T13:00:05.1234565Z", "14:00:05.123457"),
            ("2024-03-01t18:30+530", "14:00:00"),
            ("2024-03-01 15:00+2", "14:00:00"),
            ("2024-03-01 T140005", "14:00:05"),
            ("14:00,2024-03-01", "14:00:00"),
            ("20240301T0905", "09:05:00"),
            ("Fri, 01 Mar 2024 08:00:00 -0500", "14:00:00"),
            ("Fri Mar  1 02:00:00 PM CET 2024", "14:00:00"),
            ("Fri 01 Mar 14:00:00 2024 CET", "14:00:00"),
            ("Friday, MARCH 1, 2024, 9:05am", "09:05:00"),
            ("2024-Mar-01 00:30 am", "00:30:00"),
            ("2024/3/1 12:30 pm", "12:30:00"),
            ("29.02.2024 24:00", "00:00:00"),
            ("02/29/2024 23:59:60", "00:00:00"),
            ("\t14:00, yesterday ", "14:00:00"),
        ] {
            let found = range("2024-03-02 09:00", text, "");
            assert!(found.contains(&format!("from 2024-03-01 {expected}+01 on")), "{text}: {found}");
        }
    }

    #[test]
    fn what_is_ambiguous_or_malformed_is_refused_with_its_fix() {
        for (text, expected) in [
            ("2024-10-27 02:30", "comes twice, since the clocks go back; add the offset +02 or +01"),
            ("02:30", "does not exist, since the clocks go forward; add the offset +01 or +02"),
            ("01/02/2024 14:00", "write 2024-01-02 or 2024-02-01"),
            ("01.02.24", "four digits"),
            ("2023-02-29", "no such date"),
            ("25:00", "no such time"),
            ("14:005", "no such time"),
            ("14:5", "no such time"),
            ("24:01", "no such time"),
            ("2024-03-01T14005", "no such time"),
            ("2024-13-01", "no such date"),
            ("Mar 1 14:00", "four digits"),
            ("1709298000", "four digits"),
            ("14:00 +01:60", "not a time"),
            ("13:00 pm", "no such time"),
            ("14:00 IST", "write an offset"),
            ("14:00 UTC+2", "write an offset"),
            ("14:00 +01 CET", "not a time"),
            ("14:00 +99", "not a time"),
            ("monday 14:00", "not a time"),
            ("1 hour", "write \"1 hour ago\""),
            ("2 months ago", "weeks or days"),
            ("-1 hour ago", "90 minutes ago"),
            ("long ago", "90 minutes ago"),
            ("noon", "not a time"),
            (" ", "not a time"),
            ("1ééé2", "four digits"),
        ] {
            let found = range("2024-03-31 09:00", text, "");
            assert!(found.contains(expected), "{text}: {found}");
        }
    }
}
