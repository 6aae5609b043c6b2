//! The name of a replication slot, checked as `ReplicationSlotValidateName` does.

use std::fmt;
use std::str::FromStr;

/// A name that PostgreSQL accepts for a slot. None of its characters means anything in a command.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SlotName(String);

/// A text is not the name of a slot.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} cannot name a slot on a server; use 1 to 63 lower-case letters, digits and underscores")]
pub struct SlotNameError(String);

impl FromStr for SlotName {
    type Err = SlotNameError;

    fn from_str(name: &str) -> Result<SlotName, SlotNameError> {
        let allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
        if (1..=63).contains(&name.len()) && name.bytes().all(allowed) {
            Ok(SlotName(name.to_owned()))
        } else {
            Err(SlotNameError(name.to_owned()))
        }
    }
}

impl fmt::Display for SlotName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_server_accepts_is_a_name() {
        for name in ["a", "1_b", "physical", &"x".repeat(63)] {
            assert!(name.parse::<SlotName>().is_ok(), "{name}");
        }
        for name in ["", "A", "a b", "a\"", "a-b", "é", "a\0", &"x".repeat(64)] {
            assert!(name.parse::<SlotName>().is_err(), "{name}");
        }
    }
}
