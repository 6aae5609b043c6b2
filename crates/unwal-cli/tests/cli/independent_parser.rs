//! A parser of pgoutput that others wrote, `pg_walstream`, reads the rows of `published.sql` from unwal.

use std::collections::{BTreeSet, HashMap};

use pg_walstream::{ColumnInfo, LogicalReplicationMessage as Message, LogicalReplicationParser, TupleData};
use unwal_testkit::{Profile, Recording, Row};

use crate::support::{Fixture, NEWEST, Run};

#[test]
fn another_parser_reads_whole_transactions() {
    assert_reads(&Profile::pgoutput(NEWEST), "BCDIMORTUY");
}

#[test]
fn another_parser_reads_streamed_transactions() {
    assert_reads(&Profile::pgoutput_stream(NEWEST), "ABCDEIMORSTUYc");
}

#[test]
fn another_parser_reads_prepared_transactions() {
    assert_reads(&Profile::pgoutput_two_phase(NEWEST), "BCDIKMOPRTUYbr");
}

#[test]
fn another_parser_reads_transactions_that_are_streamed_and_prepared() {
    let profile = Profile { two_phase: true, ..Profile::pgoutput_stream(NEWEST) };
    assert_reads(&profile, "ABCDEIKMOPRSTUYbcpr");
}

/// `tags` are the kinds of message that have to occur.
fn assert_reads(profile: &Profile, tags: &str) {
    let fixture = Fixture::new(Recording::open(&Recording::published_path()));
    let rows = Row::parse_all(&fixture.decode().args(profile.arguments()).run().succeeds().stdout);
    let seen: BTreeSet<_> = rows.iter().map(|row| char::from(row.data[0])).collect();
    assert_eq!(String::from_iter(seen), tags);

    let (_, protocol) = profile.options.iter().find(|(name, _)| *name == "proto_version").unwrap();
    let mut parser = LogicalReplicationParser::with_protocol_version(protocol.parse().unwrap());
    let mut reader = Reader::default();
    for row in &rows {
        let parsed = parser.parse_wal_message(&row.data).unwrap_or_else(|error| panic!("{row:?}: {error}"));
        reader.read(parsed.message, parsed.xid);
    }
    assert_eq!(reader.committed, expected());
}

fn expected() -> Vec<String> {
    let mut lines = vec![
        "insert people id=1 name=Zoë mood=calm".to_owned(),
        format!("insert people id=2 name={} mood=null", "x".repeat(3000)),
        "update people id=2 name=null mood=null to people id=3 name=unchanged mood=cross".to_owned(),
        "delete people id=1 name=null mood=null".to_owned(),
        "message audit gone".to_owned(),
    ];
    lines.extend((1..=1000).map(|n| format!("insert numbers n={n}")));
    lines.push("update numbers n=1 note=null to numbers n=1 note=first".to_owned());
    lines.extend((1001..=2000).map(|n| format!("insert numbers n={n} note=null")));
    lines.extend(
        ["insert people id=4 name=kept mood=null", "origin upstream", "truncate numbers"].map(String::from),
    );
    lines
}

/// Gathers what commits. No two transactions of the recording interleave before they are prepared.
#[derive(Default)]
struct Reader {
    relations: HashMap<u32, (String, Vec<ColumnInfo>)>,
    /// In a stream, each line has its subtransaction.
    open: Vec<(Option<u32>, String)>,
    prepared: HashMap<String, Vec<String>>,
    committed: Vec<String>,
}

impl Reader {
    fn read(&mut self, message: Message, xid: Option<u32>) {
        let line = match message {
            Message::Insert { relation_id, tuple } => format!("insert {}", self.row(relation_id, &tuple)),
            Message::Update { relation_id, old_tuple, new_tuple, .. } => {
                let [old, new] = [old_tuple.unwrap(), new_tuple].map(|tuple| self.row(relation_id, &tuple));
                format!("update {old} to {new}")
            }
            Message::Delete { relation_id, old_tuple, .. } => {
                format!("delete {}", self.row(relation_id, &old_tuple))
            }
            Message::Truncate { relation_ids, .. } => relation_ids
                .iter()
                .fold("truncate".to_owned(), |line, oid| line + " " + &self.relations[oid].0),
            Message::Message { prefix, content, .. } => {
                format!("message {prefix} {}", content.escape_ascii())
            }
            Message::Origin { origin_name, .. } => format!("origin {origin_name}"),
            other => return self.note(other),
        };
        self.open.push((xid, line));
    }

    fn note(&mut self, message: Message) {
        match message {
            Message::Relation { relation_id, relation_name, columns, .. } => {
                self.relations.insert(relation_id, (relation_name.to_string(), columns));
            }
            Message::Type { namespace, type_name, .. } => {
                assert_eq!([namespace, type_name], ["public", "mood"])
            }
            Message::StreamAbort { subtransaction_xid, .. } => {
                self.open.retain(|(xid, _)| *xid != Some(subtransaction_xid))
            }
            Message::Commit { .. } | Message::StreamCommit { .. } => {
                self.committed.extend(self.open.drain(..).map(|(_, line)| line));
            }
            Message::Prepare { gid, .. } | Message::StreamPrepare { gid, .. } => {
                self.prepared.insert(gid, self.open.drain(..).map(|(_, line)| line).collect());
            }
            Message::CommitPrepared { gid, .. } => self.committed.extend(self.prepared.remove(&gid).unwrap()),
            Message::RollbackPrepared { gid, .. } => assert!(self.prepared.remove(&gid).is_some()),
            _ => {}
        }
    }

    fn row(&self, relation: u32, tuple: &TupleData) -> String {
        let (name, columns) = &self.relations[&relation];
        assert_eq!(columns.len(), tuple.column_count());
        columns.iter().zip(&tuple.columns).fold(name.clone(), |line, (column, value)| {
            let text = match value {
                _ if value.is_null() => "null".into(),
                _ if value.is_unchanged() => "unchanged".into(),
                _ => value.as_str().unwrap(),
            };
            format!("{line} {}={text}", column.name)
        })
    }
}
