//! A plugin's message for the rows of one relation, worked out beforehand.
//!
//! A template goes from a stored tuple to the output in one walk, with no [`Row`](crate::Row) between. It
//! needs nothing of its plugin, so any thread can use it. It refuses the same tuples that a `Row` does.

mod column;

use unwal_catalog::Relation;
use unwal_types::tuple::{Field, Tuple};
use unwal_types::{Context, Label, Value, ValueError};

use self::column::{Action, Step, set_length, sized};
pub use self::column::{ColumnTemplate, Literal};
use crate::output::Output;
use crate::overflow::Overflow;
use crate::plugin::PluginError;
use crate::row::{lacking_chunks, misfit};
use crate::toast::{RETAINED, ToastChunks};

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
            Step::new(attribute, index, ty, template)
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
