//! The text format of PostgreSQL's `test_decoding`.

use unwal_core::{OriginId, PgVersion, Xid};
use unwal_decode::{
    Action, Capabilities, Change, Datum, Message, Output, OutputPlugin, PluginError, Relation, Row,
    Transaction, Truncate,
};
use unwal_types::{Context, Value, ValueError};

use crate::options::{OptionError, PluginOption};

const OPTIONS: &[&str] = &[
    "include-xids",
    "include-timestamp",
    "skip-empty-xacts",
    "only-local",
    "include-rewrites",
    "force-binary",
];

/// Writes one line of text for each change, as `test_decoding` does.
#[derive(Debug, Clone)]
pub struct TestDecoding {
    include_xids: bool,
    include_timestamp: bool,
    skip_empty_xacts: bool,
    only_local: bool,
    capabilities: Capabilities,
    /// Whether the current transaction's `BEGIN` has been written.
    has_begun: bool,
}

impl Default for TestDecoding {
    fn default() -> TestDecoding {
        TestDecoding {
            include_xids: true,
            include_timestamp: false,
            skip_empty_xacts: false,
            only_local: false,
            capabilities: Capabilities::default(),
            has_begun: false,
        }
    }
}

impl TestDecoding {
    /// Takes the server plugin's options.
    pub fn new(options: &[PluginOption]) -> Result<TestDecoding, OptionError> {
        let mut plugin = TestDecoding::default();
        for option in options {
            // As in the server, the last two do nothing without a value.
            let (flag, bare) = match option.name.as_str() {
                "include-xids" => (&mut plugin.include_xids, true),
                "include-timestamp" => (&mut plugin.include_timestamp, true),
                "skip-empty-xacts" => (&mut plugin.skip_empty_xacts, true),
                "only-local" => (&mut plugin.only_local, true),
                "include-rewrites" => (&mut plugin.capabilities.rewrites, false),
                "force-binary" => (&mut plugin.capabilities.binary, false),
                _ => return Err(option.unknown("test_decoding", OPTIONS)),
            };
            *flag = option.flag()?.unwrap_or(*flag || bare);
        }
        Ok(plugin)
    }

    #[inline]
    fn ensure_begun(&mut self, out: &mut Output<'_>, txn: &Transaction) -> Result<(), PluginError> {
        if std::mem::replace(&mut self.has_begun, true) {
            return Ok(());
        }
        out.write(|line| {
            line.extend_from_slice(b"BEGIN");
            self.write_xid(txn.xid, line);
            Ok(())
        })
    }

    fn write_xid(&self, xid: Xid, line: &mut Vec<u8>) {
        if self.include_xids {
            line.push(b' ');
            line.extend_from_slice(itoa::Buffer::new().format(xid.0).as_bytes());
        }
    }
}

impl OutputPlugin for TestDecoding {
    fn startup(&mut self, _: &Context<'_>) -> Result<Capabilities, PluginError> {
        Ok(self.capabilities)
    }

    fn wants_origin(&self, origin: OriginId) -> bool {
        !self.only_local || origin == OriginId::LOCAL
    }

    fn begin(&mut self, out: &mut Output<'_>, txn: &Transaction) -> Result<(), PluginError> {
        self.has_begun = false;
        if self.skip_empty_xacts { Ok(()) } else { self.ensure_begun(out, txn) }
    }

    fn change(
        &mut self,
        out: &mut Output<'_>,
        txn: &Transaction,
        change: &Change<'_>,
    ) -> Result<(), PluginError> {
        self.ensure_begun(out, txn)?;
        let labels = Labels::of(change.relation, out.context());
        out.write(|line| {
            line.extend_from_slice(&labels.table);
            match &change.action {
                Action::Insert { new } => {
                    line.extend_from_slice(b": INSERT:");
                    labels.write_row(new, true, line)
                }
                Action::Update { old: None, new } => {
                    line.extend_from_slice(b": UPDATE:");
                    labels.write_row(new, true, line)
                }
                Action::Update { old: Some(old), new } => {
                    line.extend_from_slice(b": UPDATE: old-key:");
                    labels.write_row(old, false, line)?;
                    line.extend_from_slice(b" new-tuple:");
                    labels.write_row(new, true, line)
                }
                Action::Delete { old: Some(old) } => {
                    line.extend_from_slice(b": DELETE:");
                    labels.write_row(old, false, line)
                }
                Action::Delete { old: None } => {
                    line.extend_from_slice(b": DELETE: (no-tuple-data)");
                    Ok(())
                }
            }
        })
    }

    fn truncate(
        &mut self,
        out: &mut Output<'_>,
        txn: &Transaction,
        truncate: &Truncate<'_>,
    ) -> Result<(), PluginError> {
        self.ensure_begun(out, txn)?;
        let context = out.context();
        out.write(|line| {
            for (index, relation) in truncate.relations.iter().enumerate() {
                line.extend_from_slice(if index == 0 { b"table " } else { b", " });
                write_table_name(relation, context, line);
            }
            line.extend_from_slice(b": TRUNCATE:");
            line.extend_from_slice(match (truncate.restart_identity, truncate.cascade) {
                (false, false) => b" (no-flags)",
                (true, false) => b" restart_seqs",
                (false, true) => b" cascade",
                (true, true) => b" restart_seqs cascade",
            });
            Ok(())
        })
    }

    fn message(
        &mut self,
        out: &mut Output<'_>,
        txn: Option<&Transaction>,
        message: &Message<'_>,
    ) -> Result<(), PluginError> {
        // Before 17, a message does not make a transaction count as non-empty.
        if let Some(txn) = txn.filter(|_| out.context().version() >= PgVersion::V17) {
            self.ensure_begun(out, txn)?;
        }
        out.write(|line| {
            line.extend_from_slice(b"message: transactional: ");
            line.push(if txn.is_some() { b'1' } else { b'0' });
            line.extend_from_slice(b" prefix: ");
            line.extend_from_slice(message.prefix);
            line.extend_from_slice(b", sz: ");
            line.extend_from_slice(itoa::Buffer::new().format(message.content.len()).as_bytes());
            line.extend_from_slice(b" content:");
            line.extend_from_slice(message.content);
            Ok(())
        })
    }

    fn commit(&mut self, out: &mut Output<'_>, txn: &Transaction) -> Result<(), PluginError> {
        if !self.has_begun {
            return Ok(());
        }
        let context = out.context();
        out.write(|line| {
            line.extend_from_slice(b"COMMIT");
            self.write_xid(txn.xid, line);
            if self.include_timestamp {
                line.extend_from_slice(b" (at ");
                context.write_timestamp(txn.commit_time, line);
                line.push(b')');
            }
            Ok(())
        })
    }
}

/// The parts of a line that are the same for every row of a relation.
struct Labels {
    /// `table schema.name`
    table: Vec<u8>,
    /// For each column, ` name[type]:` and how its values are written.
    columns: Vec<(Vec<u8>, Literal)>,
}

/// How a value is written. It goes by the type's own OID, so a domain is always quoted.
#[derive(Clone, Copy)]
enum Literal {
    Number,
    Boolean,
    Bits,
    Quoted,
}

impl Labels {
    #[inline]
    fn of<'a>(relation: &'a Relation, context: &Context<'_>) -> &'a Labels {
        relation.memo(|| Labels::new(relation, context))
    }

    #[cold]
    fn new(relation: &Relation, context: &Context<'_>) -> Labels {
        let mut table = b"table ".to_vec();
        write_table_name(relation, context, &mut table);
        let columns = relation.columns.iter().map(|column| {
            let mut label = b" ".to_vec();
            context.write_identifier(column.name.as_bytes(), &mut label);
            label.extend_from_slice(&[b"[", column.ty.sql_name.as_bytes(), b"]:"].concat());
            let literal = match column.ty.oid.0 {
                // bigint, smallint, integer, oid, real, double precision and numeric
                20 | 21 | 23 | 26 | 700 | 701 | 1700 => Literal::Number,
                16 => Literal::Boolean,
                1560 | 1562 => Literal::Bits,
                _ => Literal::Quoted,
            };
            (label, literal)
        });
        Labels { table, columns: columns.collect() }
    }

    fn write_row(&self, row: &Row<'_>, with_nulls: bool, line: &mut Vec<u8>) -> Result<(), PluginError> {
        for ((column, datum), (label, literal)) in row.iter().zip(&self.columns) {
            if with_nulls || !matches!(datum, Datum::Null) {
                line.extend_from_slice(label);
            }
            match datum {
                Datum::Value(value) => {
                    literal.write(&value, line).map_err(|error| PluginError::in_column(column, error))?
                }
                Datum::UnchangedToast => line.extend_from_slice(b"unchanged-toast-datum"),
                Datum::Null if with_nulls => line.extend_from_slice(b"null"),
                Datum::Null => {}
            }
        }
        Ok(())
    }
}

impl Literal {
    #[inline(always)]
    fn write(self, value: &Value<'_>, line: &mut Vec<u8>) -> Result<(), ValueError> {
        match self {
            Literal::Number => value.write_text(line),
            Literal::Quoted => value.write_quoted_text(line),
            Literal::Boolean => {
                line.extend_from_slice(if value.stored_bytes() == [0] { b"false" } else { b"true" });
                Ok(())
            }
            Literal::Bits => {
                line.push(b'B');
                value.write_quoted_text(line)
            }
        }
    }
}

fn write_table_name(relation: &Relation, context: &Context<'_>, line: &mut Vec<u8>) {
    context.write_identifier(relation.schema.as_bytes(), line);
    line.push(b'.');
    context.write_identifier(relation.rewrite_of.as_ref().unwrap_or(&relation.name).as_bytes(), line);
}
