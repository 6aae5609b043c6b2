//! The server settings that change how values are printed.
//!
//! The WAL records none of them. The defaults are fixed, and never come from the host.

use jiff::tz::TimeZone;

/// Output settings, under their names in `postgresql.conf`.
#[derive(Debug, Clone)]
pub struct Settings {
    pub(crate) time_zone: TimeZone,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings { time_zone: TimeZone::UTC }
    }
}

/// A setting was refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SettingError {
    /// No output setting has this name.
    #[error("there is no output setting {0:?}; the only one is TimeZone")]
    UnknownName(String),
    /// The setting does not take this value.
    #[error("{value:?} is not a value for {name}; {expected}")]
    InvalidValue {
        /// The setting.
        name: &'static str,
        /// The value that was given.
        value: String,
        /// What it takes.
        expected: String,
    },
}

impl Settings {
    /// Changes one setting. Names and values are case-insensitive.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), SettingError> {
        if !name.eq_ignore_ascii_case("TimeZone") {
            return Err(SettingError::UnknownName(name.to_owned()));
        }
        self.time_zone =
            jiff::tz::TimeZoneDatabase::bundled().get(value).map_err(|_| SettingError::InvalidValue {
                name: "TimeZone",
                value: value.to_owned(),
                expected: "use a name such as UTC or Europe/Berlin".to_owned(),
            })?;
        Ok(())
    }
}

/// Reads a boolean as the server does: `on`, `off`, `1`, `0`, or any start of `true`, `false`, `yes` or `no`.
pub fn parse_bool(text: &str) -> Option<bool> {
    let text = text.to_ascii_lowercase();
    let words = [
        ("true", true),
        ("yes", true),
        ("on", true),
        ("1", true),
        ("false", false),
        ("no", false),
        ("off", false),
        ("0", false),
    ];
    let mut matches = words.iter().filter(|(word, _)| word.starts_with(&text));
    matches.next().filter(|_| matches.next().is_none()).map(|(_, value)| *value)
}
