//! The time zones that typed times are read in, and the conversion between local times and instants.
//!
//! An instant is given as the microseconds since 2000 began in UTC, and a local time as those on the zone's clocks.

use std::path::Path;
use std::{env, fs};

use jiff::SignedDuration;
use jiff::civil::date;
use jiff::tz::TimeZone;
use unwal_types::{Settings, Timestamp};

pub(super) const SECOND: i64 = 1_000_000;
pub(super) const DAY: i64 = 86_400 * SECOND;
pub(super) const UNIX_SECONDS_AT_2000: i64 = 946_684_800;
/// The calendar repeats after 400 years. `jiff` stops within the year 9999, so later times are moved back by these.
const ERA: i64 = 146_097 * DAY;

/// Abbreviations that mean one offset wherever they are common, with that offset in minutes east of Greenwich.
#[rustfmt::skip]
const ABBREVIATIONS: [(&str, i32); 41] = [
    ("Z", 0), ("ZULU", 0), ("UT", 0), ("UTC", 0), ("GMT", 0), ("WET", 0), ("WEST", 60), ("BST", 60), ("CET", 60),
    ("MET", 60), ("MEZ", 60), ("WAT", 60), ("CEST", 120), ("MEST", 120), ("MESZ", 120), ("EET", 120), ("SAST", 120),
    ("EEST", 180), ("EAT", 180), ("PKT", 300), ("HKT", 480), ("AWST", 480), ("JST", 540),
    ("KST", 540), ("ACST", 570), ("AEST", 600), ("ACDT", 630), ("AEDT", 660), ("NZST", 720), ("NZDT", 780),
    ("BRT", -180), ("EDT", -240), ("EST", -300), ("CDT", -300), ("MDT", -360), ("MST", -420), ("PDT", -420),
    ("PST", -480), ("AKDT", -480), ("AKST", -540), ("HST", -600),
];

/// Abbreviations whose offset has changed over the years. As in the server, they follow their zone.
const CHANGING_ABBREVIATIONS: [(&str, &str); 2] = [("MSK", "Europe/Moscow"), ("SGT", "Asia/Singapore")];

#[derive(Debug, Clone)]
pub(super) enum Zone {
    /// Seconds east of Greenwich.
    Fixed(i32),
    /// A value of `TimeZone`, which is read by the server's rules.
    Setting(Box<Settings>),
    /// A zone file of the host.
    File(TimeZone),
}

impl Zone {
    /// The zone that `TimeZone = name` gives.
    pub(super) fn of_setting(name: &str) -> Result<Zone, String> {
        let mut settings = Settings::default();
        settings.set("TimeZone", name).map_err(|error| error.to_string())?;
        Ok(Zone::Setting(Box::new(settings)))
    }

    /// The host's zone and its name, found as the C library does.
    pub(super) fn of_host() -> Result<(Zone, String), String> {
        let variable = env::var("TZ").ok();
        let name = variable.as_deref().map_or("/etc/localtime", |name| name.trim_start_matches(':'));
        let path = Path::new(name);
        if name.is_empty() || (variable.is_none() && !path.exists()) {
            return Ok((Zone::Fixed(0), "UTC".to_owned()));
        }
        let unreadable = || format!("the host's time zone {name:?} cannot be read; set TimeZone");
        if !path.is_absolute() {
            return Ok((Zone::of_setting(name).map_err(|_| unreadable())?, name.to_owned()));
        }
        let zone =
            fs::read(path).ok().and_then(|rules| TimeZone::tzif(name, &rules).ok()).ok_or_else(unreadable)?;
        let target = fs::read_link(path).unwrap_or_else(|_| path.into());
        let target = target.to_string_lossy();
        Ok((Zone::File(zone), target.rsplit("zoneinfo/").next().unwrap_or_default().to_owned()))
    }

    /// The zone that `word` means around the instant `near`. This zone's own abbreviations come first.
    pub(super) fn named(&self, word: &str, near: i64) -> Result<Zone, String> {
        if let Some(offset) = self.own_offset(word, near) {
            return Ok(Zone::Fixed(offset));
        }
        if let Some((_, name)) =
            CHANGING_ABBREVIATIONS.iter().find(|(known, _)| known.eq_ignore_ascii_case(word))
        {
            let zone = Zone::of_setting(name)?;
            return Ok(zone.own_offset(word, near).map_or(zone, Zone::Fixed));
        }
        if let Some((_, minutes)) = ABBREVIATIONS.iter().find(|(known, _)| known.eq_ignore_ascii_case(word)) {
            return Ok(Zone::Fixed(minutes * 60));
        }
        // In a POSIX zone such as UTC+2 the sign is the opposite of what most people mean.
        let is_name = word.contains('/') || !word.contains(['+', '-']);
        let is_known = jiff::tz::TimeZoneDatabase::bundled().get(word).is_ok();
        match Zone::of_setting(word) {
            Ok(zone) if is_name && is_known => Ok(zone),
            _ => Err(format!(
                "{word:?} is not the name of one zone; write an offset such as +02, or a name such as Europe/Berlin"
            )),
        }
    }

    /// The offset that this zone calls `abbreviation` around the instant `near`.
    fn own_offset(&self, abbreviation: &str, near: i64) -> Option<i32> {
        let mut own = [0, -1, 1, -182, 182].into_iter().map(|days| self.at(near + days * DAY));
        own.find(|(_, known)| known.eq_ignore_ascii_case(abbreviation)).map(|(offset, _)| offset)
    }

    /// The offset in seconds and the abbreviation at an instant.
    fn at(&self, instant: i64) -> (i32, String) {
        match self {
            Zone::Fixed(offset) => (*offset, String::new()),
            Zone::Setting(settings) => settings.time_zone_at(Timestamp(instant)),
            Zone::File(zone) => {
                let instant = if instant > 2 * ERA { ERA + instant % ERA } else { instant };
                let seconds = instant.div_euclid(SECOND) + UNIX_SECONDS_AT_2000;
                let info = zone.to_offset_info(jiff::Timestamp::from_second(seconds).unwrap_or_default());
                (info.offset().seconds(), info.abbreviation().to_owned())
            }
        }
    }

    pub(super) fn local(&self, instant: i64) -> i64 {
        instant.saturating_add(i64::from(self.at(instant).0) * SECOND)
    }

    /// The one instant at which the zone's clocks show `local`.
    pub(super) fn instant(&self, local: i64) -> Result<i64, String> {
        let [before, after] = [local - DAY, local + DAY].map(|instant| self.at(instant).0);
        let instant = |offset: i32| local - i64::from(offset) * SECOND;
        let fits = |offset: i32| self.at(instant(offset)).0 == offset;
        let what = match (fits(before), before != after && fits(after)) {
            (true, false) => return Ok(instant(before)),
            (false, true) => return Ok(instant(after)),
            (true, true) => "comes twice, since the clocks go back",
            (false, false) => "does not exist, since the clocks go forward",
        };
        let [before, after] = [before, after].map(show_offset);
        Err(format!("{} {what}; add the offset {before} or {after}", show_local(local)))
    }

    /// An instant as the server prints it.
    pub(super) fn show(&self, instant: i64) -> String {
        match instant {
            i64::MIN => "-infinity".to_owned(),
            i64::MAX => "infinity".to_owned(),
            _ => show_local(self.local(instant)) + &show_offset(self.at(instant).0),
        }
    }
}

fn show_local(local: i64) -> String {
    let time = date(2000, 1, 1).at(0, 0, 0, 0) + SignedDuration::from_micros(local.rem_euclid(ERA));
    let year = i64::from(time.year()) + 400 * local.div_euclid(ERA);
    format!("{year:04}{}", time.strftime("-%m-%d %H:%M:%S%.f"))
}

fn show_offset(offset: i32) -> String {
    let sign = if offset < 0 { '-' } else { '+' };
    let seconds = offset.abs();
    let whole = format!("{sign}{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    whole.trim_end_matches(":00").to_owned()
}
