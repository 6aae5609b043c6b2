//! Compares two answers under a profile. Text has to match byte for byte.
//!
//! Two things in pgoutput depend on the server's caches and memory rather than on the WAL: how often
//! a relation or type is described again, and where a streamed transaction is cut into blocks. So
//! both answers are put in one form first.

use std::collections::HashMap;

use crate::subscriber::{Subscriber, show};
use crate::{Profile, Row, first_difference};

impl Profile {
    /// A report of the first difference that counts between the server's answer and unwal's.
    pub fn difference(&self, expected: &[u8], actual: &[u8]) -> Option<String> {
        if !self.is_pgoutput() || expected == actual {
            return first_difference(expected, actual);
        }
        let (expected, actual) = (Row::parse_all(expected), Row::parse_all(actual));
        if !self.streams() {
            return first_difference(&without_repeats(&expected), &without_repeats(&actual));
        }
        let applied = |rows| Subscriber::default().apply(rows).concat().into_bytes();
        first_difference(&applied(&expected), &applied(&actual)).or_else(|| unstreamed(&expected, &actual))
    }
}

/// A report if the server streamed a transaction that committed, and unwal streamed none.
pub(crate) fn unstreamed(expected: &[Row], actual: &[Row]) -> Option<String> {
    let streamed = |rows: &[Row]| rows.iter().find(|row| row.data[0] == b'c').map(|row| row.xid);
    let xid = streamed(expected).filter(|_| streamed(actual).is_none())?;
    Some(format!("the server streamed transaction {xid}, and unwal streamed none"))
}

/// The rows as lines, but for each Relation or Type that says what the last one of its OID said.
fn without_repeats(rows: &[Row]) -> Vec<u8> {
    let mut last = HashMap::new();
    let is_news = |row: &&Row| {
        !matches!(row.data[0], b'R' | b'Y')
            || last.insert(row.data[..5].to_vec(), row.data.clone()).as_ref() != Some(&row.data)
    };
    rows.iter().filter(is_news).map(|row| show(row) + "\n").collect::<String>().into_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    const RELATION: &[u8] = b"R0001s\0t\0d\0\0";
    const RENAMED: &[u8] = b"R0001s\0u\0d\0\0";

    fn answer(messages: &[&[u8]]) -> Vec<u8> {
        let hex = |data: &[u8]| data.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
        messages.iter().flat_map(|data| format!("0/1|7|\\x{}\n", hex(data)).into_bytes()).collect()
    }

    #[test]
    fn a_description_counts_unless_it_repeats_the_last() {
        let differs =
            |a: &[&[u8]], b: &[&[u8]]| Profile::pgoutput(18).difference(&answer(a), &answer(b)).is_some();
        assert!(!differs(&[RELATION, b"I0001a", RELATION], &[RELATION, b"I0001a"]));
        assert!(differs(&[RELATION, RENAMED, RELATION], &[RELATION, RENAMED]));
        assert!(differs(&[RELATION, b"I0001a", b"I0001a"], &[RELATION, b"I0001a"]));
    }

    #[test]
    fn a_stream_counts_by_what_is_applied_and_has_to_be_streamed() {
        let differs = |a: &[&[u8]], b: &[&[u8]]| {
            Profile::pgoutput_stream(18).difference(&answer(a), &answer(b)).is_some()
        };
        let whole: &[&[u8]] = &[b"B", RELATION, b"I0001a", b"Cend"];
        let mut streamed: Vec<&[u8]> = vec![
            b"Stop_\x01",
            b"Rtop_0001s\0t\0d\0\0",
            b"Itop_0001a",
            b"Isub_0001b",
            b"E",
            b"Atop_sub_",
            b"ctop_end",
        ];
        assert!(!differs(whole, &streamed));
        assert!(differs(&streamed, whole));
        streamed.remove(5);
        assert!(differs(whole, &streamed));
    }
}
