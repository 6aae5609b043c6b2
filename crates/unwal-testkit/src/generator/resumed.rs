//! Compares unwal's answer from a starting point with the rest of one that the server began earlier.
//!
//! The server's slot has described relations and sent prepared transactions by then, which a reader
//! that starts there has to be sent again.

use std::collections::HashSet;

use crate::comparison::unstreamed;
use crate::subscriber::Subscriber;
use crate::{Profile, Row, first_difference};

/// A report of the first difference between `later`, which followed `earlier`, and `actual`.
pub(super) fn difference(profile: &Profile, earlier: &[u8], later: &[u8], actual: &[u8]) -> Option<String> {
    if profile.streams() {
        let [earlier, later, actual] = [earlier, later, actual].map(Row::parse_all);
        let mut subscriber = Subscriber::default();
        subscriber.apply(&earlier);
        let [wanted, got] =
            [subscriber.apply(&later), Subscriber::default().apply(&actual)].map(|lines| lines.concat());
        // A stream that the server opened before the starting point is none that a later reader has.
        let opened: HashSet<u32> = earlier.iter().map(|row| row.xid).collect();
        let fresh: Vec<Row> = later.into_iter().filter(|row| !opened.contains(&row.xid)).collect();
        return first_difference(wanted.as_bytes(), got.as_bytes()).or_else(|| unstreamed(&fresh, &actual));
    }
    if !profile.is_pgoutput() && !profile.two_phase {
        return first_difference(later, actual);
    }
    let mut subscriber = Subscriber::default();
    let [earlier, later] = [earlier, later].map(|answer| lines(profile, answer, &mut subscriber));
    let actual = lines(profile, actual, &mut Subscriber::default());

    let mut expected = Vec::new();
    for line in &later {
        if line.kind == Kind::CommitPrepared {
            expected.extend(earlier.iter().filter(|prepared| prepared.xid == line.xid));
        }
        expected.push(line);
    }
    // The server drops rows of a prepared transaction that has been rolled back by the time it is asked.
    let undone: HashSet<_> =
        later.iter().filter(|line| line.kind == Kind::RollbackPrepared).map(|line| line.xid).collect();
    let text = |lines: Vec<&Line>| -> Vec<u8> {
        let certain =
            lines.into_iter().filter(|line| line.kind != Kind::Change || !undone.contains(&line.xid));
        certain.flat_map(|line| line.text.bytes()).collect()
    };
    first_difference(&text(expected), &text(actual.iter().collect()))
}

#[derive(Debug, PartialEq, Eq)]
enum Kind {
    Change,
    CommitPrepared,
    RollbackPrepared,
    Other,
}

struct Line {
    xid: u32,
    kind: Kind,
    text: String,
}

fn lines(profile: &Profile, answer: &[u8], subscriber: &mut Subscriber) -> Vec<Line> {
    if !profile.is_pgoutput() {
        // No generated value holds a newline.
        return String::from_utf8_lossy(answer).split_inclusive('\n').map(text_line).collect();
    }
    let line = |row: &Row| {
        let kind = match row.data[0] {
            b'I' | b'U' | b'D' | b'T' => Kind::Change,
            b'K' => Kind::CommitPrepared,
            b'r' => Kind::RollbackPrepared,
            _ => Kind::Other,
        };
        Some(Line { xid: row.xid, kind, text: subscriber.read(row)? })
    };
    Row::parse_all(answer).iter().filter_map(line).collect()
}

fn text_line(text: &str) -> Line {
    let [_, xid, data] = text.splitn(3, '|').collect::<Vec<_>>()[..] else { panic!("not a row: {text}") };
    let kind = match data {
        _ if data.starts_with("table ") => Kind::Change,
        _ if data.starts_with("COMMIT PREPARED") => Kind::CommitPrepared,
        _ if data.starts_with("ROLLBACK PREPARED") => Kind::RollbackPrepared,
        _ => Kind::Other,
    };
    Line { xid: xid.parse().expect("an xid is a number"), kind, text: text.to_owned() }
}
