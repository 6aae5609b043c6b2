//! Splits a time that a user has typed into its day, time of day and zone. `jiff` parses each of these.
//!
//! The forms are ISO 8601 and those that PostgreSQL prints in any `DateStyle`. Nothing is guessed: where the
//! server would go by `DateStyle` or fill in a century, parsing fails.

use jiff::SpanRelativeTo;
use jiff::civil::{Date, Time};
use jiff::fmt::friendly::SpanParser;

use super::zone::{DAY, SECOND, Zone};

const MONTHS: &str = "january february march april may june july august september october november december";
const WEEKDAYS: &str = "monday tuesday wednesday thursday friday saturday sunday";
const EXAMPLES: &str = "write it as 14:05, 2024-03-01 14:05:30, 2024-03-01T14:05+01:00 or 1 hour ago";
const NO_SUCH_TIME: &str = "there is no such time of day";
const WORD_SEPARATORS: [char; 3] = [' ', '\t', ','];
const DATE_SEPARATORS: [char; 3] = ['-', '/', '.'];
const HOUR: i64 = 3600 * SECOND;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct TimeParts<'a> {
    pub(super) day: Option<Day>,
    /// Microseconds since midnight.
    pub(super) clock: Option<i64>,
    /// Seconds east of Greenwich.
    offset: Option<i32>,
    zone: Option<&'a str>,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Day {
    /// Days since 2000 began.
    Date(i64),
    /// Days after today.
    Relative(i64),
}

impl<'a> TimeParts<'a> {
    pub(super) fn parse(text: &'a str) -> Result<TimeParts<'a>, String> {
        let malformed = || format!("it is not a time; {EXAMPLES}");
        let mut parts = TimeParts::default();
        let (before, clock, after) = split_at_clock(text).unwrap_or((text, "", ""));
        if !clock.is_empty() {
            parts.clock = Some(parse_clock(clock).ok_or(NO_SUCH_TIME)?);
        }
        let mut date = Vec::new();
        let mut has_weekday = false;
        let mut after = after.split(WORD_SEPARATORS).filter(|word| !word.is_empty()).peekable();
        if let Some(clock) = &mut parts.clock
            && let Some(half) = after.next_if(|word| ["am", "pm"].contains(&&*word.to_ascii_lowercase()))
        {
            if *clock >= 13 * HOUR {
                return Err(NO_SUCH_TIME.into());
            }
            *clock = *clock % (12 * HOUR) + if half.eq_ignore_ascii_case("pm") { 12 * HOUR } else { 0 };
        }
        for word in before.split(WORD_SEPARATORS).filter(|word| !word.is_empty()).chain(after) {
            let relative =
                ["yesterday", "today", "tomorrow"].iter().position(|day| day.eq_ignore_ascii_case(word));
            let first_field = word.split(DATE_SEPARATORS).next().unwrap_or(word);
            match relative {
                Some(index) if parts.day.is_none() => parts.day = Some(Day::Relative(index as i64 - 1)),
                _ if is_among(WEEKDAYS, word) => has_weekday = true,
                _ if word.starts_with(|c: char| c.is_ascii_digit()) || is_among(MONTHS, first_field) => {
                    date.extend(word.split(DATE_SEPARATORS));
                }
                _ if parts.offset.is_some() || parts.zone.is_some() => return Err(malformed()),
                _ if word.starts_with(['+', '-']) => {
                    parts.offset = Some(parse_offset(word).ok_or_else(malformed)?)
                }
                _ => parts.zone = Some(word),
            }
        }
        match parts.day {
            None if !date.is_empty() => {
                let since_2000 = parse_date(&date)?.duration_since(Date::constant(2000, 1, 1));
                parts.day = Some(Day::Date(since_2000.as_hours() / 24));
            }
            // A weekday only decorates a date, and does not stand for one.
            day if date.is_empty() && !has_weekday && (day.is_some() || parts.clock.is_some()) => {}
            _ => return Err(malformed()),
        }
        Ok(parts)
    }

    pub(super) fn has_zone(&self) -> bool {
        self.offset.is_some() || self.zone.is_some()
    }

    /// The zone that was typed, or else `default`. Without a date, an abbreviation has its meaning at the instant `now`.
    pub(super) fn zone_or(&self, default: &Zone, now: i64) -> Result<Zone, String> {
        let near = if let Some(Day::Date(days)) = self.day { days * DAY } else { now };
        match (self.offset, self.zone) {
            (Some(offset), _) => Ok(Zone::Fixed(offset)),
            (None, Some(word)) => default.named(word, near),
            (None, None) => Ok(default.clone()),
        }
    }
}

/// The microseconds of a time such as `1 hour ago`, or `None` if `text` is of another form. A day has 24 hours.
pub(super) fn parse_age(text: &str) -> Result<Option<i64>, String> {
    let lower = text.to_ascii_lowercase();
    let counted = match lower.split_once(' ') {
        Some(("a" | "an", rest)) => format!("1 {rest}"),
        _ => lower,
    };
    let span = SpanParser::new().parse_span(&counted);
    if !counted.ends_with(" ago") {
        // A time of day is a span too, but has no unit.
        let has_unit = span.is_ok() && !text.contains(':');
        let fix = || format!("it is a length of time; write \"{} ago\"", text.trim_start_matches(['+', '-']));
        return if has_unit { Err(fix()) } else { Ok(None) };
    }
    let span = span.map_err(|_| "it is not a time; write it as 90 minutes ago, or 1 day 2 hours ago")?;
    let length = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok();
    let age = length.and_then(|length| i64::try_from(-length.as_micros()).ok());
    age.map(Some)
        .ok_or_else(|| "months and years differ in length; count weeks or days, or give a date".to_owned())
}

/// The text before the time of day, the time of day, and the text after it.
fn split_at_clock(text: &str) -> Option<(&str, &str, &str)> {
    text.match_indices(|c: char| c.is_ascii_digit()).find_map(|(start, _)| {
        let (before, rest) = text.split_at(start);
        // A comma begins a fraction only after the seconds.
        let is_clock =
            |at, c: char| c.is_ascii_digit() || ":.".contains(c) || (c == ',' && at > "HH:MM".len());
        let length = rest.char_indices().take_while(|&(at, c)| is_clock(at, c)).count();
        let (clock, after) = rest.split_at(rest[..length].trim_end_matches(',').len());
        let has_colon = clock.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with(':');
        match before.strip_suffix(['T', 't']) {
            Some(date) if !date.ends_with(char::is_alphabetic) => Some((date, clock, after)),
            _ if has_colon && (before.is_empty() || before.ends_with(WORD_SEPARATORS)) => {
                Some((before, clock, after))
            }
            _ => None,
        }
    })
}

/// Whether `word` is one of `names`, which may be cut to three letters or more.
fn is_among(names: &str, word: &str) -> bool {
    word.len() >= 3 && names.split(' ').any(|name| name.starts_with(&word.to_ascii_lowercase()))
}

/// The microseconds since midnight of a time in ISO 8601, whose hour may also have only one digit.
fn parse_clock(text: &str) -> Option<i64> {
    // The server takes 24:00 and a leap second as the start of the next day or minute, and `jiff` does not.
    let next_day = if text.starts_with("24") { DAY } else { 0 };
    let leap_second = if text.split(['.', ',']).next()?.ends_with("60") { SECOND } else { 0 };
    let iso = match text.strip_prefix("24") {
        Some(rest) => format!("T00{rest}"),
        None if text.split(':').next()?.len() == 1 => format!("T0{text}"),
        None => format!("T{text}"),
    };
    let time: Time = iso.parse().ok()?;
    let nanoseconds = i64::try_from(time.duration_since(Time::midnight()).as_nanos()).ok()?;
    Some((nanoseconds + 500) / 1000 + next_day + leap_second).filter(|&clock| clock <= DAY)
}

/// The seconds east of Greenwich of `+2`, `+530`, `-0330` or `+05:45`.
fn parse_offset(word: &str) -> Option<i32> {
    let (sign, digits) = word.split_at(1);
    if !digits.bytes().all(|byte| byte.is_ascii_digit() || byte == b':') || digits.ends_with("60") {
        return None;
    }
    let padding = if digits.len() == 3 { "0" } else { "" };
    let seconds = parse_clock(&format!("{padding}{digits}")).filter(|&clock| clock < 16 * HOUR)? / SECOND;
    i32::try_from(if sign == "-" { -seconds } else { seconds }).ok()
}

/// The only date that `fields` can mean.
fn parse_date(fields: &[&str]) -> Result<Date, String> {
    let is_digits =
        |field: &str, count| field.len() == count && field.bytes().all(|byte| byte.is_ascii_digit());
    let formats: &[&str] = match *fields {
        [basic] if is_digits(basic, 8) => &["%Y%m%d"],
        [year, _, _] if is_digits(year, 4) => &["%Y-%m-%d", "%Y-%b-%d", "%Y-%d-%b"],
        [_, _, year] if is_digits(year, 4) => &["%m-%d-%Y", "%d-%m-%Y", "%b-%d-%Y", "%d-%b-%Y"],
        _ => return Err(format!("its date is not a day, a month and a year of four digits; {EXAMPLES}")),
    };
    let shortened = fields.iter().map(|&field| if is_among(MONTHS, field) { &field[..3] } else { field });
    let text = shortened.collect::<Vec<_>>().join("-");
    let mut dates = formats.iter().filter_map(|format| Date::strptime(format, &text).ok());
    match (dates.next(), dates.next()) {
        (Some(first), Some(second)) if first != second => {
            Err(format!("its date is ambiguous; write {first} or {second}"))
        }
        (Some(date), _) => Ok(date),
        (None, _) => Err(format!("there is no such date; {EXAMPLES}")),
    }
}
