//! The general way for a template to write a row, which takes values that are compressed, out of line or very long.

use std::ops::Range;

use unwal_decode::{
    Column, PluginError, RETAINED, RowGroup, StoredValue, StoredValues, lacking_chunks, misfit,
};
use unwal_types::{Context, OwnedContext, Value, ValueError};

use super::column::{ColumnWriter, Literal, set_length, sized};
use super::{RowTemplate, TemplateScratch, TupleTemplate};
use crate::Result;
use crate::output::Output;
use crate::overflow::Overflow;

/// What writing a row takes, beside its tuples.
struct GeneralRow<'a> {
    rows: &'a RowGroup<'a>,
    is_insert: bool,
    context: &'a Context<'a>,
    decompressed: &'a mut Vec<u8>,
    /// With this, long values go on to that file.
    overflow: Option<&'a mut Overflow>,
    /// The large values of the old tuple, by rising column. With full rows, the new tuple mostly points to them too.
    written: Vec<WrittenValue>,
}

struct WrittenValue {
    column: usize,
    /// The address of its stored bytes.
    stored: usize,
    /// Where its label and its text are in the output.
    output: Range<usize>,
}

impl RowTemplate {
    /// Writes the first of `rows`, whatever it holds. If it `is_long`, its message may overflow to a file.
    #[inline(never)]
    pub(super) fn write_general(
        &self,
        rows: &mut RowGroup<'_>,
        is_long: bool,
        scratch: &mut TemplateScratch,
        out: &mut Output<'_>,
    ) -> Result {
        let entry = rows.entries.next().ok_or_else(misfit)?;
        out.lsn = entry.lsn;
        let context = rows.names.map_or(out.context, OwnedContext::get);
        out.write_long(true, |out, overflow| {
            let mut row = GeneralRow {
                rows,
                is_insert: self.with_old.is_none(),
                context,
                decompressed: &mut scratch.decompressed,
                overflow: is_long.then_some(overflow),
                written: Vec::new(),
            };
            match (&self.new_only, &self.with_old) {
                (Some(new), _) if entry.old.is_empty() => row.write_tuple(new, entry.new, false, out),
                (_, Some((old, None))) => row.write_tuple(old, entry.old, false, out),
                (_, Some((old, Some(new)))) => {
                    // What overflows is no longer there to be copied.
                    row.write_tuple(old, entry.old, !is_long, out)?;
                    row.write_tuple(new, entry.new, false, out)
                }
                _ => Err(misfit()),
            }
        })
    }
}

impl GeneralRow<'_> {
    /// Appends a tuple. If it `may_recur`, its large values are noted, so that the next tuple can copy their text.
    #[inline(never)]
    fn write_tuple(
        &mut self,
        template: &TupleTemplate,
        logged: &[u8],
        may_recur: bool,
        out: &mut Vec<u8>,
    ) -> Result {
        let relation = self.rows.relation;
        let mut values = StoredValues::new(relation, logged, self.rows.toast)?;
        template.prefix.write(out);
        while let Some((index, value)) = values.next_column()? {
            let column = &relation.columns[index];
            let writer = &template.columns[column.number as usize - 1];
            let stored = match &value {
                StoredValue::InToast(range) => Some(values.toast()[range.clone()].as_ptr().addr()),
                StoredValue::Compressed(compressed) => Some(compressed.stored().as_ptr().addr()),
                _ => None,
            };
            if let Ok(found) = self.written.binary_search_by_key(&index, |written| written.column)
                && Some(self.written[found].stored) == stored
            {
                out.extend_from_within(self.written[found].output.clone());
                continue;
            }
            let start = out.len();
            self.write_value(writer, column, &values, value, out)?;
            if may_recur && let Some(stored) = stored {
                self.written.push(WrittenValue { column: index, stored, output: start..out.len() });
            }
        }
        self.decompressed.truncate(RETAINED);
        self.decompressed.shrink_to(RETAINED);
        Ok(())
    }

    #[inline(always)]
    fn write_value(
        &mut self,
        writer: &ColumnWriter,
        column: &Column,
        values: &StoredValues<'_>,
        stored: StoredValue<'_>,
        out: &mut Vec<u8>,
    ) -> Result {
        let Some(ty) = &writer.ty else { return Ok(()) };
        let failed = |error: ValueError| PluginError::in_column(column, error);
        let bytes = match stored {
            StoredValue::InTuple(range) => &values.data()[range],
            StoredValue::InToast(range) => &values.toast()[range],
            StoredValue::Other(bytes) => bytes,
            StoredValue::Null => {
                writer.null.write(out);
                return Ok(());
            }
            // Text that is sent as it is stored can be decompressed straight into the message.
            StoredValue::Compressed(compressed) if writer.is_sized_verbatim() => {
                writer.write_label(out);
                return sized(out, |out| compressed.decompress_into(out)).map_err(failed);
            }
            StoredValue::Compressed(compressed) => {
                compressed.decompress_over(self.decompressed).map_err(failed)?
            }
            StoredValue::UnchangedToast if self.is_insert => return Err(lacking_chunks()),
            StoredValue::UnchangedToast => {
                out.extend_from_slice(&writer.unchanged_toast);
                return Ok(());
            }
        };
        let value = Value::new(bytes, ty, self.context);
        writer.write_label(out);
        let long = self.overflow.as_mut().and_then(|overflow| Some((overflow.pieces(&value)?, overflow)));
        match (writer.literal, long) {
            (Literal::Quoted, Some((pieces, overflow))) => {
                out.push(b'\'');
                pieces.write(Some(b'\''), out, |out, _| overflow.drain(out))?;
                out.push(b'\'');
            }
            (Literal::SizedText, Some((pieces, overflow))) => {
                set_length(out.len(), pieces.length(), out).map_err(failed)?;
                pieces.write(None, out, |out, _| overflow.drain(out))?;
            }
            (literal, _) => literal.write(&value, out).map_err(failed)?,
        }
        Ok(())
    }
}
