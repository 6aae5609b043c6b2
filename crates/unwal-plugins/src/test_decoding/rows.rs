//! The line that `test_decoding` writes for a row change.

use unwal_decode::{Action, Datum, PluginError, Relation, Row};
use unwal_types::{Context, Label, Value, ValueError};

/// The parts of a line that are the same for every row of a relation.
pub(super) struct Labels {
    /// `table schema.name`
    table: Label,
    /// For each column, ` name[type]:` and how its values are written.
    columns: Vec<(Label, Literal)>,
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
    pub(super) fn of<'a>(relation: &'a Relation, context: &Context<'_>) -> &'a Labels {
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
            (label.into(), literal)
        });
        Labels { table: table.into(), columns: columns.collect() }
    }

    #[inline]
    pub(super) fn write_change(&self, action: &Action<'_>, line: &mut Vec<u8>) -> Result<(), PluginError> {
        self.table.write(line);
        match action {
            Action::Insert { new } => {
                line.extend_from_slice(b": INSERT:");
                self.write_row(new, true, line)
            }
            Action::Update { old: None, new } => {
                line.extend_from_slice(b": UPDATE:");
                self.write_row(new, true, line)
            }
            Action::Update { old: Some(old), new } => {
                line.extend_from_slice(b": UPDATE: old-key:");
                self.write_row(old, false, line)?;
                line.extend_from_slice(b" new-tuple:");
                self.write_row(new, true, line)
            }
            Action::Delete { old: Some(old) } => {
                line.extend_from_slice(b": DELETE:");
                self.write_row(old, false, line)
            }
            Action::Delete { old: None } => {
                line.extend_from_slice(b": DELETE: (no-tuple-data)");
                Ok(())
            }
        }
    }

    fn write_row(&self, row: &Row<'_>, with_nulls: bool, line: &mut Vec<u8>) -> Result<(), PluginError> {
        for ((column, datum), (label, literal)) in row.iter().zip(&self.columns) {
            if with_nulls || !matches!(datum, Datum::Null) {
                label.write(line);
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
                match value.stored_bytes() {
                    [0] => line.extend_from_slice(b"false"),
                    _ => line.extend_from_slice(b"true"),
                }
                Ok(())
            }
            Literal::Bits => {
                line.push(b'B');
                value.write_quoted_text(line)
            }
        }
    }
}

pub(super) fn write_table_name(relation: &Relation, context: &Context<'_>, line: &mut Vec<u8>) {
    context.write_identifier(relation.schema.as_bytes(), line);
    line.push(b'.');
    context.write_identifier(relation.rewrite_of.as_ref().unwrap_or(&relation.name).as_bytes(), line);
}
