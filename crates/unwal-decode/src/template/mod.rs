//! A plugin's message for the rows of one relation, worked out beforehand.
//!
//! A template goes from a stored tuple to the output in one walk, with no [`Row`](crate::Row) between. It
//! needs nothing of its plugin, so any thread can use it. It refuses the same tuples that a `Row` does.

mod column;

use unwal_catalog::Relation;
use unwal_core::prefetch;
use unwal_types::tuple::{Field, Tuple};
use unwal_types::{Context, Label, Value, ValueError};

pub use self::column::{ColumnTemplate, Literal};
use self::column::{Step, set_length, sized};
use crate::buffered::Entries;
use crate::output::Output;
use crate::overflow::Overflow;
use crate::plugin::PluginError;
use crate::row::{lacking_chunks, misfit};
use crate::toast::{RETAINED, ToastChunks};

const SHEET: usize = 64 << 10;
/// A sheet takes no more rows once it has this much, so that it stays in the nearest cache.
const FULL_SHEET: usize = 8 << 10;

/// From this many stored bytes for each column on, copying them is most of the work.
const BULKY_COLUMN: usize = 128;

/// The memory that short rows are put together in.
type Sheet = [u8; SHEET];

/// What is written for a row: a head, and then its columns in order.
#[derive(Debug)]
pub struct TupleTemplate {
    head: Label,
    /// One for each attribute.
    steps: Box<[Step]>,
    /// The size from which a row is little more than copied, if there is one.
    bulky_from: Option<usize>,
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
    pub(crate) scratch: &'a mut Scratch,
    pub(crate) context: &'a Context<'a>,
}

/// The memory that one thread's templates work in.
#[derive(Debug)]
pub(crate) struct Scratch {
    sheet: Box<Sheet>,
    text: Vec<u8>,
    decompressed: Vec<u8>,
}

impl Default for Scratch {
    fn default() -> Scratch {
        Scratch { sheet: Box::new([0; SHEET]), text: Vec::new(), decompressed: Vec::new() }
    }
}

/// What a column is put on a sheet with.
struct Aids<'a> {
    context: &'a Context<'a>,
    /// Room for a text that has no quick way there.
    text: &'a mut Vec<u8>,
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
        let steps: Box<[Step]> = steps.collect();
        let bulky_from = steps.iter().all(Step::is_cheap_by_the_byte).then_some(BULKY_COLUMN * steps.len());
        TupleTemplate { head: head.into(), steps, bulky_from }
    }

    /// Returns where the row ends on the sheet. It declines unless the tuple has every column, and each step takes its own.
    #[inline(never)]
    fn put(&self, logged: &[u8], sheet: &mut Sheet, at: usize, aids: &mut Aids<'_>) -> Option<usize> {
        let Some(data) = Tuple::whole_data(logged, self.steps.len()) else {
            return self.put_with_nulls(logged, sheet, at, aids);
        };
        let (mut from, mut at) = (0, self.head.put(sheet, at)?);
        for step in &self.steps {
            (from, at) = step.put((data, from), (sheet, at), aids)?;
        }
        (from == data.len()).then_some(at)
    }

    #[inline(never)]
    fn put_with_nulls(
        &self,
        logged: &[u8],
        sheet: &mut Sheet,
        at: usize,
        aids: &mut Aids<'_>,
    ) -> Option<usize> {
        let tuple =
            Tuple::from_logged(logged).ok().filter(|tuple| tuple.column_count() == self.steps.len())?;
        let (data, mut from, mut at) = (tuple.data(), 0, self.head.put(sheet, at)?);
        for (number, step) in self.steps.iter().enumerate() {
            match tuple.is_null(number) {
                true => at = step.null.put(sheet, at)?,
                false => (from, at) = step.put((data, from), (sheet, at), aids)?,
            }
        }
        (from == data.len()).then_some(at)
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
        let (mut tuple, scratch) = (Tuple::from_logged(logged)?, &mut scratch.decompressed);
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
                (Field::Compressed(compressed), _) if step.is_sized_verbatim() => {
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

    /// Whether `count` rows of `size` bytes in all are quicker to print than to pass to another core.
    #[inline(always)]
    pub(crate) fn is_mostly_copying(&self, count: usize, size: usize) -> bool {
        self.alone.as_ref().and_then(|alone| alone.bulky_from).is_some_and(|bulky| size >= count * bulky)
    }

    /// Writes one or more of `rows`, each a new tuple and an old one, which is empty if there is none.
    ///
    /// With out-of-line values in `sources` it is one. After an error, `out` has the position of the row that failed.
    #[inline(always)]
    pub(crate) fn write_some(
        &self,
        rows: &mut Entries<'_>,
        sources: &mut Sources<'_>,
        out: &mut Output<'_>,
    ) -> Result<(), PluginError> {
        if self.write_plain(rows, sources, out)? { Ok(()) } else { self.write_any(rows, sources, out) }
    }

    /// The same, and says whether it has, for rows that go on a sheet.
    #[inline(always)]
    pub(crate) fn write_plain(
        &self,
        rows: &mut Entries<'_>,
        Sources { toast, scratch, context, .. }: &mut Sources<'_>,
        out: &mut Output<'_>,
    ) -> Result<bool, PluginError> {
        let Scratch { sheet, text, .. } = scratch;
        let (aids, mut rest) = (&mut Aids { context, text }, *rows);
        let Some((lsn, tuples)) = rest.next().filter(|_| toast.is_empty()) else { return Ok(false) };
        let Some(end @ ..SHEET) = self.put(tuples, sheet, 0, aids) else { return Ok(false) };
        (rows.bytes, out.lsn, sheet[end]) = (rest.bytes, lsn, b'\n');
        if !out.takes_lines() {
            return out.write_data(&sheet[..end]).map(|()| true);
        }
        let length = if rest.bytes.is_empty() { end + 1 } else { self.put_lines(rows, sheet, end + 1, aids) };
        out.write_lines(&sheet[..length]).map(|()| true)
    }

    /// Takes rows until the sheet is full or one is declined, and returns where the last line ends.
    #[inline(never)]
    fn put_lines(
        &self,
        rows: &mut Entries<'_>,
        sheet: &mut Sheet,
        mut at: usize,
        aids: &mut Aids<'_>,
    ) -> usize {
        let mut rest = *rows;
        while at < FULL_SHEET
            && let Some((_, tuples)) = rest.next()
            && let Some(end @ ..SHEET) = self.put(tuples, sheet, at, aids)
        {
            (rows.bytes, sheet[end], at) = (rest.bytes, b'\n', end + 1);
            prefetch::read_on(rest.bytes, tuples[0].len());
        }
        at
    }

    #[inline(never)]
    fn write_any(
        &self,
        rows: &mut Entries<'_>,
        sources: &mut Sources<'_>,
        out: &mut Output<'_>,
    ) -> Result<(), PluginError> {
        let tuples;
        (out.lsn, tuples) = rows.next().ok_or_else(misfit)?;
        out.write(|out| {
            self.each(tuples, |template, tuple| template.write_any(tuple, self.is_insert, sources, None, out))
        })
    }

    /// Returns where the row ends on the sheet, unless it is declined.
    #[inline(always)]
    fn put(
        &self,
        [new, old]: [&[u8]; 2],
        sheet: &mut Sheet,
        at: usize,
        aids: &mut Aids<'_>,
    ) -> Option<usize> {
        match (&self.alone, &self.with_old) {
            (Some(alone), _) if old.is_empty() => alone.put(new, sheet, at, aids),
            (_, Some((before, after))) => {
                let end = before.put(old, sheet, at, aids)?;
                after.as_ref().map_or(Some(end), |after| after.put(new, sheet, end, aids))
            }
            _ => None,
        }
    }

    /// Writes the first of `rows`, whose message may be too long to keep in memory beside it.
    #[cold]
    pub(crate) fn write_long(
        &self,
        rows: &mut Entries<'_>,
        sources: &mut Sources<'_>,
        out: &mut Output<'_>,
    ) -> Result<(), PluginError> {
        let tuples;
        (out.lsn, tuples) = rows.next().ok_or_else(misfit)?;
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
