//! Recordings and servers to pull from, and events in a form that a server's answer can be put in too.

use std::ops::ControlFlow;

use unwal::{Catalog, ConnInfo, Decoding, Event, EventKind, EventPosition, Lsn, Operation, WalSource};
use unwal_testkit::{Cluster, DATABASE, Recording, Row, VERSIONS};

pub(crate) struct Fixture {
    pub(crate) recording: Recording,
    pub(crate) catalog: Catalog,
    pub(crate) wal: WalSource,
}

impl Fixture {
    pub(crate) fn newest() -> Fixture {
        Fixture::unpack(VERSIONS[VERSIONS.len() - 1])
    }

    pub(crate) fn unpack(version: u32) -> Fixture {
        let recording = Recording::unpack(version);
        let catalog = Catalog::from_data_directory(recording.backup(), DATABASE, &[]).unwrap();
        Fixture { wal: WalSource::files([recording.wal()]), recording, catalog }
    }

    pub(crate) fn decoding(&self) -> Decoding {
        Decoding::new(self.catalog.clone())
    }

    /// The events of a plain run, which are the server's stream but for schema changes and sequences.
    pub(crate) fn expected(&self) -> Vec<String> {
        let events = outlines(self.decoding().events(&self.wal).unwrap());
        let replicated = events.iter().filter(|line| !line.starts_with("extra")).cloned();
        assert_eq!(
            without_empty(replicated),
            without_empty(self.recording.rows().iter().map(outline_of_row))
        );
        events
    }
}

fn outline_of_row(Row { lsn, xid, data }: &Row) -> String {
    let text = String::from_utf8_lossy(data);
    let words = ["BEGIN", "COMMIT", "message", ": INSERT", ": UPDATE", ": DELETE", ": TRUNCATE"];
    let (_, word) = words.iter().filter_map(|word| Some((text.find(word)?, word))).min().unwrap();
    match word.trim_start_matches(": ") {
        "message" => format!("message {lsn}"),
        word => format!("{word} {xid} {lsn}"),
    }
}

fn without_empty(lines: impl Iterator<Item = String>) -> Vec<String> {
    let mut kept: Vec<String> = Vec::new();
    for line in lines {
        if kept.pop_if(|last| last.starts_with("BEGIN") && line.starts_with("COMMIT")).is_none() {
            kept.push(line);
        }
    }
    kept
}

/// `None` for progress, of which a server says nothing.
pub(crate) fn outline(event: &Event) -> Option<String> {
    let (word, transaction, lsn) = match &event.kind {
        EventKind::Begin(transaction) => ("BEGIN", transaction, transaction.first_lsn),
        EventKind::Commit(transaction) => ("COMMIT", transaction, transaction.end_lsn),
        EventKind::Truncate(truncate) => ("TRUNCATE", &truncate.transaction, truncate.lsn),
        EventKind::Message(message) => return Some(format!("message {}", message.lsn)),
        EventKind::Row(row) => match row.operation {
            Operation::Insert => ("INSERT", &row.transaction, row.lsn),
            Operation::Update => ("UPDATE", &row.transaction, row.lsn),
            Operation::Delete => ("DELETE", &row.transaction, row.lsn),
        },
        EventKind::Schema(_) | EventKind::Sequence(_) => return Some(format!("extra {}", event.position)),
        _ => return None,
    };
    Some(format!("{word} {} {lsn}", transaction.xid))
}

pub(crate) fn outlines(events: impl Iterator<Item = Result<Event, unwal::Error>>) -> Vec<String> {
    events.filter_map(|event| outline(&event.unwrap())).collect()
}

/// The positions of everything but progress.
pub(crate) fn positions(events: impl Iterator<Item = Result<Event, unwal::Error>>) -> Vec<EventPosition> {
    events.map(Result::unwrap).filter(|event| outline(event).is_some()).map(|event| event.position).collect()
}

pub(crate) fn capture(conninfo: &str) -> Catalog {
    Catalog::from_server(&ConnInfo::parse(conninfo).unwrap(), |_| ControlFlow::Continue(())).unwrap()
}

pub(crate) fn flushed(cluster: &Cluster) -> Lsn {
    cluster.value("SELECT pg_current_wal_flush_lsn()").parse().unwrap()
}
