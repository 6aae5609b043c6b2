//! A row that owns its values, so that it can be kept, or sent to another thread.

use std::fmt;
use std::sync::Arc;

use unwal_catalog::{Column, Relation};
use unwal_types::{OwnedContext, Value};

use crate::row::{Datum, Row};

/// The places that stand for no value.
const NULL: [usize; 2] = [usize::MAX, 0];
const UNCHANGED_TOAST: [usize; 2] = [usize::MAX, 1];

/// A row that owns its values.
#[derive(Clone)]
pub struct OwnedRow {
    relation: Arc<Relation>,
    context: OwnedContext,
    /// Where each column's value starts and ends in `bytes`.
    places: Box<[[usize; 2]]>,
    bytes: Box<[u8]>,
}

/// The columns of a relation whose values are printed with the catalog's help.
struct NamingColumns(Vec<usize>);

/// Copies `row` of `relation`. `context` is a copy of the row's.
pub fn own_row(row: &Row<'_>, relation: &Arc<Relation>, context: &OwnedContext) -> OwnedRow {
    let value = |datum| if let Datum::Value(value) = datum { Some(value) } else { None };
    let size = row.iter().filter_map(|(_, datum)| value(datum)).map(|value| value.stored_bytes().len());
    let mut bytes = Vec::with_capacity(size.sum());
    let places = row.iter().map(|(_, datum)| match datum {
        Datum::Null => NULL,
        Datum::UnchangedToast => UNCHANGED_TOAST,
        Datum::Value(value) => {
            bytes.extend_from_slice(value.stored_bytes());
            [bytes.len() - value.stored_bytes().len(), bytes.len()]
        }
    });
    let places = places.collect();
    let NamingColumns(naming) = relation.memo(|| {
        let columns = relation.columns.iter().enumerate();
        NamingColumns(
            columns.filter(|(_, column)| column.ty.names_objects()).map(|(index, _)| index).collect(),
        )
    });
    let context = match naming.is_empty() {
        true => context.clone(),
        false => {
            context.with_names_of(row.context(), naming.iter().filter_map(|&index| value(row.get(index)?)))
        }
    };
    OwnedRow { relation: relation.clone(), context, places, bytes: bytes.into() }
}

impl OwnedRow {
    /// Each column of the relation, with what the row holds in it.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Column, Datum<'_>)> {
        self.relation
            .columns
            .iter()
            .zip(&self.places)
            .map(|(column, place)| (column, self.datum(column, *place)))
    }

    /// What the row holds in the column at `index` of [`Relation::columns`].
    pub fn get(&self, index: usize) -> Option<Datum<'_>> {
        Some(self.datum(self.relation.columns.get(index)?, *self.places.get(index)?))
    }

    /// What the row holds in the column called `name`.
    pub fn column(&self, name: &str) -> Option<Datum<'_>> {
        self.get(self.relation.columns.iter().position(|column| column.name == *name)?)
    }

    /// About how many bytes of memory it takes.
    #[doc(hidden)]
    pub fn size(&self) -> usize {
        self.bytes.len() + size_of_val(&*self.places)
    }

    fn datum<'a>(&'a self, column: &'a Column, place: [usize; 2]) -> Datum<'a> {
        match place {
            NULL => Datum::Null,
            UNCHANGED_TOAST => Datum::UnchangedToast,
            [start, end] => Datum::Value(Value::new(&self.bytes[start..end], &column.ty, self.context.get())),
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
