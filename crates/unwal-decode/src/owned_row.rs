//! A row that owns its values, so that it can be kept, or sent to another thread.
//!
//! Small rows that follow each other share a [`RowBlock`], since allocating for each would cost more than decoding it.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use unwal_catalog::{Column, Relation};
use unwal_types::{OwnedContext, Value};

use crate::decoded::RowGroup;
use crate::error::PluginError;
use crate::event::Operation;
use crate::footprint::size_if_new;
use crate::group::Entry;
use crate::row::{Datum, Row, StoredValue, StoredValues, lacking_chunks};

/// Where a value lies in [`RowBlock::bytes`], or one of two ranges that lie nowhere.
type Bounds = Range<usize>;
const NULL: Bounds = usize::MAX..usize::MAX;
const UNCHANGED_TOAST: Bounds = usize::MAX - 1..usize::MAX;

/// The room in a block that rows share. A row that is kept keeps its whole block.
const SHARED_BYTES: usize = 3 << 10;
const SHARED_VALUES: usize = 128;
const SHARED_RELATIONS: usize = 8;

/// A row that owns its values.
///
/// It may share a few kilobytes of memory with the rows around it, which are freed with the last of them.
#[derive(Clone)]
pub struct OwnedRow {
    block: Arc<RowBlock>,
    /// An index in [`RowBlock::relations`].
    relation: u16,
    /// The index of the row's first column in [`RowBlock::values`].
    start: u16,
}

/// The values of some rows, one after another.
#[derive(Debug)]
pub struct RowBlock {
    context: OwnedContext,
    relations: Vec<Arc<Relation>>,
    values: Vec<Bounds>,
    /// Each tuple's data as it is stored, and then those of its values that lay elsewhere or were compressed.
    bytes: Vec<u8>,
}

/// Where the rows of one change are in their block.
///
/// A block has at most two rows' values or `SHARED_VALUES`, and a table has at most 1600 columns, so the indexes are small.
#[derive(Debug, Clone, Copy)]
pub struct BlockEntry {
    relation: u16,
    /// Where the old row and the new row start.
    starts: [Option<u16>; 2],
    /// About how many bytes of memory the change has added.
    pub size: usize,
}

impl RowBlock {
    /// An empty block with room for several rows, which are printed with `context`.
    pub fn shared(context: OwnedContext) -> RowBlock {
        RowBlock::with_capacity(context, SHARED_VALUES, SHARED_BYTES)
    }

    /// An empty block that takes no more memory than its rows need.
    pub fn private(context: OwnedContext) -> RowBlock {
        RowBlock::with_capacity(context, 0, 0)
    }

    fn with_capacity(context: OwnedContext, values: usize, size: usize) -> RowBlock {
        RowBlock {
            context,
            relations: Vec::new(),
            values: Vec::with_capacity(values),
            bytes: Vec::with_capacity(size),
        }
    }

    /// The memory that the block has taken and does not use.
    pub fn unused_size(&self) -> usize {
        let values = (self.values.capacity() - self.values.len()) * size_of::<Bounds>();
        values + self.bytes.capacity() - self.bytes.len()
    }

    /// Adds the change `entry` of `rows`. An empty block takes any change, and another returns `None` if it is too full.
    #[inline]
    pub fn try_add(
        &mut self,
        rows: &RowGroup<'_>,
        entry: Entry<'_>,
    ) -> Result<Option<BlockEntry>, PluginError> {
        let has_old = rows.operation != Operation::Insert && !entry.old.is_empty();
        let has_new = rows.operation != Operation::Delete;
        let values = (usize::from(has_old) + usize::from(has_new)) * rows.relation.columns.len();
        let known = self.relations.iter().rposition(|known| Arc::ptr_eq(known, rows.relation));
        let bytes_before = self.bytes.len();
        // This is the room for the values that are longer than their tuples have them.
        let mut spare = usize::MAX;
        if !self.relations.is_empty() {
            let Some(left) = SHARED_BYTES.checked_sub(bytes_before + entry.old.len() + entry.new.len())
            else {
                return Ok(None);
            };
            if self.values.len() + values > SHARED_VALUES
                || known.unwrap_or(self.relations.len()) == SHARED_RELATIONS
            {
                return Ok(None);
            }
            spare = left;
        }
        let old = has_old.then_some(self.values.len() as u16);
        if has_old && !self.try_add_tuple(rows, entry.old, &mut spare)? {
            return Ok(None);
        }
        let new = has_new.then_some(self.values.len() as u16);
        if has_new && !self.try_add_tuple(rows, entry.new, &mut spare)? {
            return Ok(None);
        }
        let mut size = values * size_of::<Bounds>() + self.bytes.len() - bytes_before;
        let relation = known.unwrap_or_else(|| {
            size += size_if_new(rows.relation);
            self.relations.push(rows.relation.clone());
            self.relations.len() - 1
        });
        Ok(Some(BlockEntry { relation: relation as u16, starts: [old, new], size }))
    }

    /// Adds the values of a tuple, and says whether those that lie elsewhere or are compressed had room in `spare`.
    #[inline(always)]
    fn try_add_tuple(
        &mut self,
        rows: &RowGroup<'_>,
        logged: &[u8],
        spare: &mut usize,
    ) -> Result<bool, PluginError> {
        let mut values = StoredValues::new(rows.relation, logged, rows.toast)?;
        let mut take = |size: usize| spare.checked_sub(size).map(|left| *spare = left).is_some();
        let data = self.bytes.len();
        self.bytes.extend_from_slice(values.data());
        while let Some((index, value)) = values.next_column()? {
            let end = self.bytes.len();
            let bounds = match value {
                StoredValue::InTuple(range) => data + range.start..data + range.end,
                StoredValue::Null => NULL,
                StoredValue::UnchangedToast if rows.operation == Operation::Insert => {
                    return Err(lacking_chunks());
                }
                StoredValue::UnchangedToast => UNCHANGED_TOAST,
                StoredValue::InToast(range) if take(range.len()) => self.append(&values.toast()[range]),
                StoredValue::Other(bytes) if take(bytes.len()) => self.append(bytes),
                StoredValue::Compressed(compressed) if take(compressed.claimed_size().unwrap_or(0)) => {
                    let failed = |error| PluginError::in_column(&rows.relation.columns[index], error);
                    compressed.decompress_into(&mut self.bytes).map_err(failed)?;
                    end..self.bytes.len()
                }
                _ => return Ok(false),
            };
            self.values.push(bounds);
        }
        Ok(true)
    }

    fn append(&mut self, value: &[u8]) -> Bounds {
        self.bytes.extend_from_slice(value);
        self.bytes.len() - value.len()..self.bytes.len()
    }

    /// The table of a change that was added, and its old and its new row.
    #[inline(always)]
    pub fn change(
        self: &Arc<Self>,
        entry: BlockEntry,
    ) -> (Arc<Relation>, Option<OwnedRow>, Option<OwnedRow>) {
        let BlockEntry { relation, starts: [old, new], .. } = entry;
        let row = |start: u16| OwnedRow { block: self.clone(), relation, start };
        (self.relations[usize::from(relation)].clone(), old.map(row), new.map(row))
    }

    /// A row of `relation` that holds `data`, in a block of its own.
    pub fn only_row<'a>(
        context: OwnedContext,
        relation: Arc<Relation>,
        data: impl Iterator<Item = Datum<'a>>,
    ) -> OwnedRow {
        let mut block = RowBlock { relations: vec![relation], ..RowBlock::private(context) };
        for datum in data {
            let bounds = match datum {
                Datum::Null => NULL,
                Datum::UnchangedToast => UNCHANGED_TOAST,
                Datum::Value(value) => block.append(value.stored_bytes()),
            };
            block.values.push(bounds);
        }
        OwnedRow { block: Arc::new(block), relation: 0, start: 0 }
    }
}

/// Whether printing a row of `relation` takes names from the catalog, as a `regclass` does.
pub(crate) fn names_objects(relation: &Relation) -> bool {
    relation.columns.iter().any(|column| column.ty.names_objects())
}

/// The values of `row` that are printed with names from the catalog.
pub(crate) fn naming_values<'a>(row: &Row<'a>) -> impl Iterator<Item = Value<'a>> + use<'a> {
    row.iter().filter_map(|(column, datum)| match datum {
        Datum::Value(value) if column.ty.names_objects() => Some(value),
        _ => None,
    })
}

impl OwnedRow {
    /// Each column of the relation, with what the row holds in it.
    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Column, Datum<'_>)> {
        let values = self.columns().iter().zip(&self.block.values[self.start.into()..]);
        values.map(|(column, bounds)| (column, self.datum(column, bounds)))
    }

    /// What the row holds in the column at `index` of [`Relation::columns`].
    #[inline]
    pub fn get(&self, index: usize) -> Option<Datum<'_>> {
        let column = self.columns().get(index)?;
        Some(self.datum(column, self.block.values.get(usize::from(self.start) + index)?))
    }

    /// What the row holds in the column called `name`.
    pub fn column(&self, name: &str) -> Option<Datum<'_>> {
        self.get(self.columns().iter().position(|column| column.name == *name)?)
    }

    #[inline]
    fn columns(&self) -> &[Column] {
        &self.block.relations[usize::from(self.relation)].columns
    }

    #[inline]
    fn datum<'a>(&'a self, column: &'a Column, bounds: &Bounds) -> Datum<'a> {
        match self.block.bytes.get(bounds.clone()) {
            Some(bytes) => Datum::Value(Value::new(bytes, &column.ty, self.block.context.get())),
            None if *bounds == NULL => Datum::Null,
            None => Datum::UnchangedToast,
        }
    }
}

/// Shows each value's text.
impl fmt::Debug for OwnedRow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut map = f.debug_map();
        for (column, datum) in self.iter() {
            match datum {
                Datum::Value(value) => match value.to_text() {
                    Ok(text) => map.entry(&column.name, &text),
                    Err(error) => map.entry(&column.name, &error),
                },
                other => map.entry(&column.name, &other),
            };
        }
        map.finish()
    }
}
