//! Turns a catalog's stored tuple into a [`Row`], by the layout that its cluster gives the catalog.

use std::borrow::Cow;

use unwal_types::tuple::{Field, Layout, Tuple};
use unwal_types::{Name, ValueError};

use crate::row::{ColumnType, Form, INLINE, OUT_OF_LINE, Row};
use crate::tables::{COMPILED_LANGUAGES, Table};

/// The header of an array of one dimension without NULLs, after its length word.
pub(crate) const ARRAY_HEADER: usize = 20;

/// A catalog's columns, as `pg_attribute` lists them.
pub(crate) type Schema = Vec<(Name, Layout)>;

#[derive(Debug, Clone)]
pub(crate) struct Projection {
    table: Table,
    /// Each stored column up to the last that is kept, with its index in the row if it is.
    columns: Vec<(Layout, Option<usize>)>,
}

impl Projection {
    pub(crate) fn new(table: Table, schema: &Schema) -> Projection {
        let kept = |name: &Name| table.columns().iter().position(|(wanted, _)| name == *wanted);
        let mut columns: Vec<_> = schema.iter().map(|(name, layout)| (*layout, kept(name))).collect();
        while columns.pop_if(|(_, index)| index.is_none()).is_some() {}
        Projection { table, columns }
    }

    /// The row of a logged tuple.
    pub(crate) fn row(&self, logged: &[u8]) -> Result<Row, ValueError> {
        let forms = self.table.columns();
        let mut fields: Vec<Option<Cow<'_, [u8]>>> = vec![None; forms.len()];
        let mut tuple = Tuple::from_logged(logged)?;
        for &(layout, index) in &self.columns {
            let field = tuple.next_field(layout)?;
            if let Some(index) = index.filter(|&index| self.keeps(forms[index].0, &fields)) {
                fields[index] = trimmed(field, forms[index].1)?;
            }
        }
        Ok(Row::from_fields(fields.iter().map(Option::as_deref)))
    }

    fn keeps(&self, column: &str, earlier: &[Option<Cow<'_, [u8]>>]) -> bool {
        let language = || self.table.columns().iter().position(|(name, _)| *name == "prolang");
        column != "prosrc"
            || language()
                .is_some_and(|at| COMPILED_LANGUAGES.contains(&ColumnType::read(earlier[at].as_deref())))
    }
}

fn trimmed(field: Field<'_>, form: Form) -> Result<Option<Cow<'_, [u8]>>, ValueError> {
    if let (Field::External(pointer), Form::Toastable) = (field, form) {
        return Ok(Some(
            [&[OUT_OF_LINE][..], &pointer.value.0.to_le_bytes(), &[pointer.is_compressed.into()]]
                .concat()
                .into(),
        ));
    }
    let Some(value) = field.inline_value()? else { return Ok(None) };
    let kept = match form {
        Form::Scalar | Form::Text => 0..value.len(),
        Form::Toastable => return Ok(Some([&[INLINE], &value[..]].concat().into())),
        Form::Name => 0..value.iter().position(|&byte| byte == 0).unwrap_or(value.len()),
        Form::Elements => ARRAY_HEADER.min(value.len())..value.len(),
    };
    Ok(Some(match value {
        Cow::Borrowed(bytes) => Cow::Borrowed(&bytes[kept]),
        Cow::Owned(bytes) => Cow::Owned(bytes[kept].to_vec()),
    }))
}
