//! Reads pgoutput as a subscriber does: each change by the description that it was last given, and a
//! streamed transaction at its commit, without what was rolled back.

use std::collections::HashMap;

use crate::Row;

/// An OID or an xid, as it was sent.
type Id = [u8; 4];

/// What a subscriber remembers from one message to the next.
#[derive(Debug, Default)]
pub(crate) struct Subscriber {
    types: HashMap<Id, String>,
    relations: HashMap<Id, String>,
    /// The messages of each streamed transaction, with the subtransaction that each named.
    streams: HashMap<Id, Vec<(Id, Row)>>,
    /// The transaction whose block is open.
    streaming: Option<Id>,
    /// The changes since a Begin.
    open: Option<Vec<String>>,
}

impl Subscriber {
    /// A line for each change that is applied, and for each commit that had any.
    pub(crate) fn apply(&mut self, rows: &[Row]) -> Vec<String> {
        let mut applied = Vec::new();
        for row in rows {
            match (row.data[0], self.streaming) {
                (b'S', None) => {
                    let stream = self.streams.entry(*self.streaming.insert(id(row, 1))).or_default();
                    assert!(row.data[5] == 0 || stream.is_empty(), "a stream begins twice: {}", show(row));
                }
                (b'E', Some(_)) => self.streaming = None,
                // Whether a stream names its origin depends on where its first block ends.
                (b'O', _) => {}
                (b'R' | b'Y' | b'I' | b'U' | b'D' | b'T' | b'M', Some(xid)) => {
                    self.streams.entry(xid).or_default().push((id(row, 1), without_xid(row, row.data[0])));
                }
                (b'A', None) => {
                    let (xid, subxid) = (id(row, 1), id(row, 5));
                    let stream = self.streams.entry(xid).or_default();
                    let first = stream.iter().position(|(owner, _)| xid == subxid || *owner == subxid);
                    stream.truncate(first.unwrap_or(stream.len()));
                }
                (b'c', None) => {
                    let stream = self.streams.remove(&id(row, 1)).expect("a stream began before its commit");
                    let changes = stream.iter().filter_map(|(_, row)| self.read(row)).collect();
                    applied.extend(committed(changes, &without_xid(row, b'C')));
                }
                (b'B', None) => {
                    assert!(self.open.replace(Vec::new()).is_none(), "a Begin within a transaction")
                }
                (b'C', None) => {
                    applied.extend(committed(self.open.take().expect("a Commit has a Begin"), row))
                }
                (b'R' | b'Y' | b'I' | b'U' | b'D' | b'T' | b'M', None) => {
                    let line = self.read(row);
                    self.open.as_mut().unwrap_or(&mut applied).extend(line);
                }
                _ => panic!("a message is out of place: {}", show(row)),
            }
        }
        applied
    }

    /// Remembers a description. Any other message gives a line, which for a change has its relations.
    pub(crate) fn read(&mut self, row: &Row) -> Option<String> {
        let oids = match row.data[0] {
            b'Y' => {
                self.types.insert(id(row, 1), row.data.escape_ascii().to_string());
                return None;
            }
            b'R' => {
                let types = column_types(&row.data).into_iter().filter_map(|oid| self.types.get(&oid));
                let description = types.fold(row.data.escape_ascii().to_string(), |text, ty| text + " " + ty);
                self.relations.insert(id(row, 1), description);
                return None;
            }
            b'I' | b'U' | b'D' => &row.data[1..5],
            b'T' => &row.data[6..],
            _ => &[],
        };
        let relations =
            oids.chunks(4).map(|oid| self.relations.get(oid).map_or("an unknown relation", String::as_str));
        Some(relations.fold(show(row), |line, relation| line + " of " + relation) + "\n")
    }
}

/// A row with its data readable.
pub(crate) fn show(row: &Row) -> String {
    format!("{}|{}|{}", row.lsn, row.xid, row.data.escape_ascii())
}

fn id(row: &Row, at: usize) -> Id {
    *row.data[at..].first_chunk().expect("the message is whole")
}

/// A message of a stream, as it would be outside one.
fn without_xid(row: &Row, tag: u8) -> Row {
    Row { data: [&[tag], &row.data[5..]].concat(), ..*row }
}

/// A streamed transaction is sent even if it turns out empty, so no empty one counts.
fn committed(mut changes: Vec<String>, commit: &Row) -> Vec<String> {
    if !changes.is_empty() {
        changes.push(show(commit) + "\n");
    }
    changes
}

fn column_types(relation: &[u8]) -> Vec<Id> {
    fn after_string(bytes: &[u8]) -> &[u8] {
        &bytes[bytes.iter().position(|&byte| byte == 0).expect("a string ends") + 1..]
    }
    // The schema and the name, then the identity and the count of columns.
    let mut rest = &after_string(after_string(&relation[5..]))[3..];
    let mut types = Vec::new();
    while let [_flags, column @ ..] = rest {
        let (oid, modifier) = after_string(column).split_first_chunk().expect("a column has a type");
        types.push(*oid);
        rest = &modifier[4..];
    }
    types
}
