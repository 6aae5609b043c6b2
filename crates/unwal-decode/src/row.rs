//! A row's values, ready to be read: found in the tuple, reassembled and decompressed.
//!
//! A tuple must fit its relation to the last byte. One that does not is being read with the wrong
//! columns, which is an error rather than a row.

use std::ops::Range;

use unwal_catalog::{Column, Relation};
use unwal_types::tuple::{Field, Tuple};
use unwal_types::varlena::Compressed;
use unwal_types::{Context, Value, ValueError};

use crate::event::{Action, Operation};
use crate::plugin::PluginError;
use crate::toast::{RETAINED, ToastChunks};

/// What a row holds in one column.
#[derive(Debug, Clone, Copy)]
pub enum Datum<'a> {
    /// SQL's NULL.
    Null,
    /// An out-of-line value that the update left alone, so that the WAL does not hold it.
    UnchangedToast,
    /// A value.
    Value(Value<'a>),
}

/// A row, borrowed from the decoder.
#[derive(Debug, Clone, Copy)]
pub struct Row<'a> {
    relation: &'a Relation,
    buffer: &'a RowBuffer,
    data: &'a [u8],
    toast: &'a ToastChunks,
    context: &'a Context<'a>,
}

impl<'a> Row<'a> {
    /// Each column of the relation, with what the row holds in it.
    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&'a Column, Datum<'a>)> + use<'a> {
        let row = *self;
        let columns = row.relation.columns.iter().zip(&row.buffer.slots);
        columns.map(
            #[inline(always)]
            move |(column, slot)| (column, row.datum(column, slot)),
        )
    }

    /// What the row holds in the column at `index` of [`Relation::columns`].
    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<Datum<'a>> {
        Some(self.datum(self.relation.columns.get(index)?, self.buffer.slots.get(index)?))
    }

    /// What the row's values are printed with.
    pub fn context(&self) -> &'a Context<'a> {
        self.context
    }

    #[inline(always)]
    fn datum(&self, column: &'a Column, slot: &Slot) -> Datum<'a> {
        let bytes = match slot {
            Slot::InTuple(range) => &self.data[range.clone()],
            Slot::Null => return Datum::Null,
            Slot::UnchangedToast => return Datum::UnchangedToast,
            Slot::InToast(range) => &self.toast.bytes[range.clone()],
            Slot::Expanded(range) => &self.buffer.expanded[range.clone()],
        };
        Datum::Value(Value::new(bytes, &column.ty, self.context))
    }
}

/// Where a column's value is.
#[derive(Debug)]
enum Slot {
    Null,
    UnchangedToast,
    InTuple(Range<usize>),
    InToast(Range<usize>),
    Expanded(Range<usize>),
}

/// The memory that one change after another is read into.
#[derive(Debug, Default)]
pub(crate) struct RowPair {
    pub(crate) new: RowBuffer,
    old: RowBuffer,
}

impl RowPair {
    /// `old` is empty if there is no old row.
    #[inline(always)]
    pub(crate) fn read<'a>(
        &'a mut self,
        relation: &'a Relation,
        operation: Operation,
        [new, old]: [&'a [u8]; 2],
        toast: &'a ToastChunks,
        context: &'a Context<'a>,
    ) -> Result<Action<'a>, PluginError> {
        // An old row's values are never out of line, or else they are the new row's too.
        let old = if old.is_empty() { None } else { Some(self.old.read(relation, old, toast, context)?) };
        if operation == Operation::Delete {
            return Ok(Action::Delete { old });
        }
        let new = self.new.read(relation, new, toast, context)?;
        match operation {
            Operation::Update => Ok(Action::Update { old, new }),
            _ if new.buffer.lacks_toast => Err(lacking_chunks()),
            _ => Ok(Action::Insert { new }),
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct RowBuffer {
    slots: Vec<Slot>,
    expanded: Vec<u8>,
    lacks_toast: bool,
}

impl RowBuffer {
    #[inline(always)]
    pub(crate) fn read<'a>(
        &'a mut self,
        relation: &'a Relation,
        logged: &'a [u8],
        toast: &'a ToastChunks,
        context: &'a Context<'a>,
    ) -> Result<Row<'a>, PluginError> {
        let data = self.fill(relation, logged, toast)?;
        Ok(Row { relation, buffer: self, data, toast, context })
    }

    /// Returns the tuple's data.
    fn fill<'a>(
        &mut self,
        relation: &Relation,
        logged: &'a [u8],
        toast: &ToastChunks,
    ) -> Result<&'a [u8], PluginError> {
        self.slots.clear();
        self.expanded.clear();
        self.expanded.shrink_to(RETAINED);
        self.lacks_toast = false;
        let mut tuple = Tuple::from_logged(logged)?;
        for attribute in relation.attributes() {
            match tuple.next_plain(attribute.layout) {
                Some(_) if attribute.is_dropped => {}
                Some(range) => self.slots.push(Slot::InTuple(range)),
                None => match tuple.next_field(attribute.layout)? {
                    _ if attribute.is_dropped => {}
                    Field::Null => self.slots.push(Slot::Null),
                    other => {
                        let slot = self.expand(other, attribute.missing_value.as_deref(), toast);
                        let failed =
                            |error| PluginError::in_column(&relation.columns[self.slots.len()], error);
                        self.slots.push(slot.map_err(failed)?);
                    }
                },
            }
        }
        if tuple.is_exhausted() {
            return Ok(tuple.data());
        }
        Err(misfit())
    }

    #[inline(never)]
    fn expand(
        &mut self,
        field: Field<'_>,
        missing: Option<&[u8]>,
        toast: &ToastChunks,
    ) -> Result<Slot, ValueError> {
        let start = self.expanded.len();
        match (field, missing) {
            (Field::Compressed(compressed), _) => compressed.decompress_into(&mut self.expanded)?,
            (Field::External(pointer), _) => match toast.find(pointer)? {
                Some(range) if pointer.is_compressed => {
                    Compressed::new(&toast.bytes[range]).decompress_into(&mut self.expanded)?;
                }
                Some(range) => return Ok(Slot::InToast(range)),
                None => {
                    self.lacks_toast = true;
                    return Ok(Slot::UnchangedToast);
                }
            },
            (Field::Plain(bytes), _) | (_, Some(bytes)) => self.expanded.extend_from_slice(bytes),
            (_, None) => return Ok(Slot::Null),
        }
        Ok(Slot::Expanded(start..self.expanded.len()))
    }
}

#[cold]
pub(crate) fn misfit() -> PluginError {
    PluginError::other("the stored row does not fit the table's columns; the catalog may be of another WAL")
}

/// Only an update may leave an out-of-line value out.
#[cold]
pub(crate) fn lacking_chunks() -> PluginError {
    PluginError::other("the chunks of an out-of-line value are not in the WAL")
}
