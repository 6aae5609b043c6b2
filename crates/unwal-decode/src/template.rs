//! A plugin's message for the rows of one relation, worked out beforehand.
//!
//! A template goes from a stored tuple to the output in one walk, with no [`Row`](crate::Row) between. It
//! needs nothing of its plugin, so any thread can use it. It refuses the same tuples that a `Row` does.

use std::sync::Arc;

use unwal_catalog::Relation;
use unwal_types::append::{Label, write_quoted, write_sized, write_sized_integer};
use unwal_types::shortcut::Shortcut;
use unwal_types::tuple::{Field, Layout, Tuple};
use unwal_types::{Context, Type, Value, ValueError};

use crate::output::Output;
use crate::overflow::Overflow;
use crate::plugin::PluginError;
use crate::row::{lacking_chunks, misfit};
use crate::toast::{RETAINED, ToastChunks};

/// How a value is written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Literal {
    /// Its text.
    #[default]
    Bare,
    /// Its text in single quotes, with those in it doubled.
    Quoted,
    /// `true` or `false`.
    Boolean,
    /// A big-endian `u32` length, and its text in the database's encoding.
    SizedText,
    /// The same with its binary form.
    SizedBinary,
}

/// What is written for one column.
#[derive(Debug, Clone, Default)]
pub struct ColumnTemplate {
    /// What comes before a value.
    pub label: Vec<u8>,
    /// The value.
    pub literal: Literal,
    /// All that is written for NULL.
    pub null: Vec<u8>,
    /// All that is written for an out-of-line value that the WAL does not hold.
    pub unchanged_toast: Vec<u8>,
}

/// What is written for a row: a head, and then its columns in order.
#[derive(Debug)]
pub struct TupleTemplate {
    head: Label,
    /// One for each attribute.
    steps: Box<[Step]>,
}

/// The message for one kind of change to one relation.
#[derive(Debug)]
pub struct RowTemplate {
    /// For a change without an old row.
    alone: Option<TupleTemplate>,
    /// For the old row, and for the new one after it.
    with_old: Option<(TupleTemplate, Option<TupleTemplate>)>,
    is_insert: bool,
}

#[derive(Debug)]
struct Step {
    action: Action,
    layout: Layout,
    literal: Literal,
    /// The label of a sized value, if that is one byte.
    tag: u8,
    /// `None` for a column that is dropped or left out.
    ty: Option<Arc<Type>>,
    /// With the room for any length.
    label: Label,
    null: Label,
    column: usize,
    unchanged_toast: Vec<u8>,
    missing_value: Option<Box<[u8]>>,
}

/// The quickest way to write a step's literal, for its type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Action {
    BareInt4,
    BareInt8,
    SizedInt4,
    SizedInt8,
    QuotedVerbatim,
    SizedVerbatim,
    Other,
}

/// What rows are written with, beside their tuples.
pub(crate) struct Sources<'a> {
    pub(crate) relation: &'a Relation,
    pub(crate) toast: &'a ToastChunks,
    /// Room for one decompressed value.
    pub(crate) scratch: &'a mut Vec<u8>,
    pub(crate) context: &'a Context<'a>,
}

impl TupleTemplate {
    /// `column` is asked for each index of [`Relation::columns`], and leaves one out with `None`.
    pub fn new(
        relation: &Relation,
        head: Vec<u8>,
        mut column: impl FnMut(usize) -> Option<ColumnTemplate>,
    ) -> TupleTemplate {
        let mut columns = relation.columns.iter().enumerate();
        let steps = relation.attributes().iter().map(|attribute| {
            let live = (!attribute.is_dropped).then(|| columns.next()).flatten();
            let (index, ty, template) =
                match live.and_then(|(index, live)| Some((index, live, column(index)?))) {
                    Some((index, live, template)) => (index, Some(live.ty.clone()), template),
                    None => (0, None, ColumnTemplate::default()),
                };
            let ColumnTemplate { mut label, literal, null, unchanged_toast } = template;
            let action =
                match (literal, ty.as_ref().and_then(|ty| ty.shortcut(attribute.layout)), label.len()) {
                    (Literal::Bare, Some(Shortcut::Int4), _) => Action::BareInt4,
                    (Literal::Bare, Some(Shortcut::Int8), _) => Action::BareInt8,
                    (Literal::Quoted, Some(Shortcut::Verbatim), _) => Action::QuotedVerbatim,
                    (Literal::SizedText, Some(Shortcut::Int4), 1) => Action::SizedInt4,
                    (Literal::SizedText, Some(Shortcut::Int8), 1) => Action::SizedInt8,
                    (Literal::SizedText, Some(Shortcut::Verbatim), 1) => Action::SizedVerbatim,
                    _ => Action::Other,
                };
            let tag = label.first().copied().unwrap_or_default();
            if matches!(literal, Literal::SizedText | Literal::SizedBinary) {
                label.extend([0; 4]);
            }
            let (layout, missing_value) = (attribute.layout, attribute.missing_value.clone());
            let (label, null) = (label.into(), null.into());
            Step {
                action,
                layout,
                literal,
                tag,
                ty,
                label,
                null,
                column: index,
                unchanged_toast,
                missing_value,
            }
        });
        TupleTemplate { head: head.into(), steps: steps.collect() }
    }

    #[inline(always)]
    fn write(
        &self,
        logged: &[u8],
        is_insert: bool,
        sources: &mut Sources<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), PluginError> {
        let start = out.len();
        if self.write_plain(logged, sources.context, out).is_some() {
            return Ok(());
        }
        out.truncate(start);
        self.write_any(logged, is_insert, sources, None, out)
    }

    /// Gives up unless the tuple has every column, each lies in it as it is, and nothing is wrong.
    #[inline(never)]
    fn write_plain(&self, logged: &[u8], context: &Context<'_>, out: &mut Vec<u8>) -> Option<()> {
        let tuple =
            Tuple::from_logged(logged).ok().filter(|tuple| tuple.column_count() == self.steps.len())?;
        let (data, mut at) = (tuple.data(), 0);
        self.head.write(out);
        if tuple.has_nulls() {
            for (number, step) in self.steps.iter().enumerate() {
                match tuple.is_null(number) {
                    true => step.null.write(out),
                    false => at = step.write_plain(data, at, context, out)?,
                }
            }
        } else {
            for step in &self.steps {
                at = step.write_plain(data, at, context, out)?;
            }
        }
        (at == data.len()).then_some(())
    }

    #[inline(never)]
    fn write_any(
        &self,
        logged: &[u8],
        is_insert: bool,
        Sources { relation, toast, scratch, context }: &mut Sources<'_>,
        mut overflow: Option<&mut Overflow>,
        out: &mut Vec<u8>,
    ) -> Result<(), PluginError> {
        let mut tuple = Tuple::from_logged(logged)?;
        self.head.write(out);
        for step in &self.steps {
            let field = tuple.next_field(step.layout)?;
            let Some(ty) = &step.ty else { continue };
            let failed = |error: ValueError| PluginError::in_column(&relation.columns[step.column], error);
            let bytes = match (toast.resolve(field).map_err(failed)?, &step.missing_value) {
                (Field::Plain(bytes), _) => bytes,
                (Field::Absent, Some(bytes)) => bytes,
                (Field::Null | Field::Absent, _) => {
                    step.null.write(out);
                    continue;
                }
                (Field::Compressed(compressed), _) if step.action == Action::SizedVerbatim => {
                    step.label.write(out);
                    sized(out, |out| compressed.decompress_into(out)).map_err(failed)?;
                    continue;
                }
                (Field::Compressed(compressed), _) => compressed.decompress_over(scratch).map_err(failed)?,
                (Field::External(_), _) if is_insert => return Err(lacking_chunks()),
                (Field::External(_), _) => {
                    out.extend_from_slice(&step.unchanged_toast);
                    continue;
                }
            };
            let value = Value::new(bytes, ty, context);
            step.label.write(out);
            match (
                step.literal,
                overflow.as_mut().and_then(|overflow| Some((overflow.pieces(&value)?, overflow))),
            ) {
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
        }
        scratch.truncate(RETAINED);
        scratch.shrink_to(RETAINED);
        if tuple.is_exhausted() { Ok(()) } else { Err(misfit()) }
    }
}

impl Step {
    /// Returns where the value ends, if it lies in the tuple as it is and can be printed.
    #[inline(always)]
    fn write_plain(&self, data: &[u8], at: usize, context: &Context<'_>, out: &mut Vec<u8>) -> Option<usize> {
        let int4 = || aligned(data, at).map(|(bytes, end)| (i64::from(i32::from_le_bytes(bytes)), end));
        let int8 = || aligned(data, at).map(|(bytes, end)| (i64::from_le_bytes(bytes), end));
        let end;
        match self.action {
            Action::BareInt4 | Action::BareInt8 => {
                let number;
                (number, end) = if self.action == Action::BareInt4 { int4() } else { int8() }?;
                self.label.write_with_integer(number, out);
            }
            Action::SizedInt4 | Action::SizedInt8 => {
                let number;
                (number, end) = if self.action == Action::SizedInt4 { int4() } else { int8() }?;
                write_sized_integer(self.tag, number, out);
            }
            Action::QuotedVerbatim => {
                let range = Layout::VARLENA.find_plain(data, at)?;
                end = range.end;
                self.label.write(out);
                write_quoted(data.get(range)?, b'\'', out);
            }
            Action::SizedVerbatim => {
                let range = Layout::VARLENA.find_plain(data, at)?;
                end = range.end;
                write_sized(self.tag, data.get(range)?, out);
            }
            Action::Other => {
                let range = self.layout.find_plain(data, at)?;
                end = range.end;
                if let Some(ty) = &self.ty {
                    self.label.write(out);
                    self.literal.write(&Value::new(data.get(range)?, ty, context), out).ok()?;
                }
            }
        }
        Some(end)
    }
}

impl Literal {
    /// Appends `value`. The room for any length is at the end of `out` already.
    #[inline(always)]
    pub fn write(self, value: &Value<'_>, out: &mut Vec<u8>) -> Result<(), ValueError> {
        match self {
            Literal::Bare => value.write_text(out),
            Literal::Quoted => value.write_quoted_text(out),
            Literal::Boolean => {
                match value.stored_bytes() {
                    [0] => out.extend_from_slice(b"false"),
                    _ => out.extend_from_slice(b"true"),
                }
                Ok(())
            }
            Literal::SizedText => sized(
                out,
                #[inline(always)]
                |out| value.write_text(out),
            ),
            Literal::SizedBinary => sized(out, |out| value.write_binary(out)),
        }
    }
}

impl RowTemplate {
    /// Whether `relation` can have templates. Names in values take the catalog as of each row.
    pub fn suits(relation: &Relation) -> bool {
        !relation.columns.iter().any(|column| column.ty.names_objects())
    }

    /// The message for an insert.
    pub fn insert(new: TupleTemplate) -> RowTemplate {
        RowTemplate { alone: Some(new), with_old: None, is_insert: true }
    }

    /// The message for an update: `alone`, or `old` and then `new`.
    pub fn update(alone: TupleTemplate, [old, new]: [TupleTemplate; 2]) -> RowTemplate {
        RowTemplate { alone: Some(alone), with_old: Some((old, Some(new))), is_insert: false }
    }

    /// The message for a delete. One without an old row is not written by a template.
    pub fn delete(old: TupleTemplate) -> RowTemplate {
        RowTemplate { alone: None, with_old: Some((old, None)), is_insert: false }
    }

    /// Takes the new tuple and the old one, which is empty if there is none.
    #[inline(always)]
    pub(crate) fn write(
        &self,
        tuples: [&[u8]; 2],
        sources: &mut Sources<'_>,
        out: &mut Output<'_>,
    ) -> Result<(), PluginError> {
        out.write(
            #[inline(always)]
            |out| {
                self.each(
                    tuples,
                    #[inline(always)]
                    |template, tuple| template.write(tuple, self.is_insert, sources, out),
                )
            },
        )
    }

    /// The same for a row whose message may be too long to keep in memory beside it.
    #[cold]
    pub(crate) fn write_long(
        &self,
        tuples: [&[u8]; 2],
        sources: &mut Sources<'_>,
        out: &mut Output<'_>,
    ) -> Result<(), PluginError> {
        out.write_long(true, |out, overflow| {
            self.each(tuples, |template, tuple| {
                template.write_any(tuple, self.is_insert, sources, Some(overflow), out)
            })
        })
    }

    #[inline(always)]
    fn each(
        &self,
        [new, old]: [&[u8]; 2],
        mut write: impl FnMut(&TupleTemplate, &[u8]) -> Result<(), PluginError>,
    ) -> Result<(), PluginError> {
        match (&self.alone, &self.with_old) {
            (Some(alone), _) if old.is_empty() => write(alone, new),
            (_, Some((before, Some(after)))) => write(before, old).and_then(|()| write(after, new)),
            (_, Some((before, None))) => write(before, old),
            _ => Err(misfit()),
        }
    }
}

/// The `N` bytes at the next multiple of `N`, and where they end.
#[inline(always)]
fn aligned<const N: usize>(data: &[u8], at: usize) -> Option<([u8; N], usize)> {
    let end = ((at + N - 1) & !(N - 1)) + N;
    Some((*data.get(..end)?.last_chunk()?, end))
}

/// Fills the last four bytes of `out` with the length of what `write` then appends.
#[inline(always)]
fn sized(
    out: &mut Vec<u8>,
    write: impl FnOnce(&mut Vec<u8>) -> Result<(), ValueError>,
) -> Result<(), ValueError> {
    let start = out.len();
    write(out)?;
    set_length(start, out.len() - start, out)
}

#[inline(always)]
fn set_length(before: usize, length: usize, out: &mut [u8]) -> Result<(), ValueError> {
    let Ok(length) = i32::try_from(length) else { return Err(ValueError::Limit("size")) };
    out[before - 4..before].copy_from_slice(&length.to_be_bytes());
    Ok(())
}
