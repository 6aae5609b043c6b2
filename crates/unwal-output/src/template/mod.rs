//! A format's message for the rows of one relation, worked out beforehand.
//!
//! A template knows the label and the output function of each column. So it goes from a stored tuple to the output in
//! one pass, with no [`Row`](unwal_decode::Row) between. It needs nothing of its format, so any thread can use it.
//!
//! It has two ways to write a row, with the same result. The quick one (`put`) assembles ordinary rows in a buffer of
//! fixed size, where few writes need a bounds check. It declines anything unusual, such as a compressed value, and the
//! [`general`] one then takes that row.

mod column;
mod general;
mod message;

use std::sync::Arc;

use unwal_core::prefetch;
use unwal_decode::{Entries, Entry, Relation, RowGroup};
use unwal_types::tuple::Tuple;
use unwal_types::value_buffer::{VALUE_BUFFER, ValueBuffer, copy_bytes};
use unwal_types::{Context, OwnedContext, PaddedText};

use self::column::ColumnWriter;
pub(crate) use self::column::{ColumnTemplate, Literal};
pub(crate) use self::message::{ChangeWriter, Image, MessageBuilder, MessageEncoder, MessageTemplate};
use crate::Result;
use crate::output::{Output, Scratch};
use crate::parallel::{LARGEST_ROW, RowEncoder, RowHeader};

const ROW_BUFFER: usize = 64 << 10;
/// The row buffer takes no more rows once it has this much, so that it stays in the nearest cache.
const FULL_ROW_BUFFER: usize = 8 << 10;

/// From this many stored bytes for each column on, copying them is most of the work for a row.
const WIDE_COLUMN: usize = 128;

/// The memory that ordinary rows are assembled in.
type RowBuffer = [u8; ROW_BUFFER];

/// The memory that one thread's templates work in.
#[derive(Debug)]
pub(crate) struct TemplateScratch {
    buffer: Box<RowBuffer>,
    value: Box<ValueBuffer>,
    text: Vec<u8>,
    decompressed: Vec<u8>,
}

impl Default for TemplateScratch {
    fn default() -> TemplateScratch {
        TemplateScratch {
            buffer: Box::new([0; ROW_BUFFER]),
            value: Box::new([0; VALUE_BUFFER]),
            text: Vec::new(),
            decompressed: Vec::new(),
        }
    }
}

/// What formatting a value takes, beside the value.
struct FormatContext<'a> {
    context: &'a Context<'a>,
    /// Space for a text that has no quick way into the row buffer.
    text: &'a mut Vec<u8>,
    /// Space for a short text while it is escaped.
    value: &'a mut ValueBuffer,
}

/// What is written for a tuple: a prefix, and then its columns in order.
#[derive(Debug)]
pub(crate) struct TupleTemplate {
    prefix: PaddedText,
    /// One for each attribute that is read, dropped ones included.
    columns: Vec<ColumnWriter>,
    /// How many attributes there are. Unless all are read, another template has to check that the tuple fits.
    attributes: usize,
    /// The stored size from which a row is little more than copied, if there is such a size.
    wide_from: Option<usize>,
}

impl TupleTemplate {
    /// `column` is asked for each index of [`Relation::columns`], and leaves that column out with `None`.
    pub(crate) fn new(
        relation: &Relation,
        prefix: Vec<u8>,
        mut column: impl FnMut(usize) -> Option<ColumnTemplate>,
    ) -> TupleTemplate {
        let mut live = relation.columns.iter().enumerate();
        let columns = relation.attributes().iter().map(|attribute| {
            if !attribute.is_dropped
                && let Some((index, live)) = live.next()
                && let Some(template) = column(index)
            {
                return ColumnWriter::new(attribute.layout, Some(live.ty.clone()), template);
            }
            ColumnWriter::new(attribute.layout, None, ColumnTemplate::default())
        });
        let columns: Vec<ColumnWriter> = columns.collect();
        let wide_from =
            columns.iter().all(ColumnWriter::is_cheap_by_the_byte).then_some(WIDE_COLUMN * columns.len());
        TupleTemplate { prefix: prefix.into(), attributes: columns.len(), columns, wide_from }
    }

    /// Reads no further than the last column that is written.
    fn stopping_early(mut self) -> TupleTemplate {
        let read = self.columns.iter().rposition(|column| column.ty.is_some()).map_or(0, |last| last + 1);
        self.columns.truncate(read);
        self
    }

    /// Puts the tuple into `buffer` at `at`, and returns where it ends. It declines unless every column can be put.
    #[inline(always)]
    fn put(
        &self,
        logged: &[u8],
        buffer: &mut RowBuffer,
        at: usize,
        format: &mut FormatContext<'_>,
    ) -> Option<usize> {
        match Tuple::whole_data(logged, self.attributes) {
            Some(data) => self.put_without_nulls(data, buffer, at, format),
            None => self.put_with_nulls(logged, buffer, at, format),
        }
    }

    #[inline(never)]
    fn put_without_nulls(
        &self,
        data: &[u8],
        buffer: &mut RowBuffer,
        at: usize,
        format: &mut FormatContext<'_>,
    ) -> Option<usize> {
        self.put_columns(data, |_| false, buffer, at, format)
    }

    #[inline(never)]
    fn put_with_nulls(
        &self,
        logged: &[u8],
        buffer: &mut RowBuffer,
        at: usize,
        format: &mut FormatContext<'_>,
    ) -> Option<usize> {
        let tuple =
            Tuple::from_logged(logged).ok().filter(|tuple| tuple.column_count() == self.attributes)?;
        self.put_columns(tuple.data(), |index| tuple.is_null(index), buffer, at, format)
    }

    #[inline(always)]
    fn put_columns(
        &self,
        data: &[u8],
        is_null: impl Fn(usize) -> bool,
        buffer: &mut RowBuffer,
        at: usize,
        format: &mut FormatContext<'_>,
    ) -> Option<usize> {
        let mut from = 0;
        let mut at = self.prefix.copy_to(buffer, at)?;
        for (index, column) in self.columns.iter().enumerate() {
            if is_null(index) {
                at = column.null.copy_to(buffer, at)?;
            } else {
                if !column.label_start.is_empty() {
                    at = copy_bytes(&column.label_start, buffer, at)?;
                }
                (from, at) = column.put(data, from, buffer, at, format)?;
            }
        }
        (from == data.len() || self.columns.len() < self.attributes).then_some(at)
    }
}

/// The message for one kind of change to one relation.
#[derive(Debug)]
pub(crate) struct RowTemplate {
    /// The message for a change without an old row.
    new_only: Option<TupleTemplate>,
    /// The message for a change with an old row: that row, and for an update the new one after it.
    with_old: Option<(TupleTemplate, Option<TupleTemplate>)>,
}

impl RowTemplate {
    pub(crate) fn insert(new: TupleTemplate) -> RowTemplate {
        RowTemplate { new_only: Some(new), with_old: None }
    }

    /// The message for an update is `new_only`, or `old` and then `new`. Those two must write a value alike.
    pub(crate) fn update(new_only: TupleTemplate, [old, new]: [TupleTemplate; 2]) -> RowTemplate {
        RowTemplate { new_only: Some(new_only), with_old: Some((old, Some(new))) }
    }

    /// The message for a delete that has an old row.
    pub(crate) fn delete(old: TupleTemplate) -> RowTemplate {
        RowTemplate { new_only: None, with_old: Some((old, None)) }
    }

    /// Writes all of `rows`, which must be the item that is being encoded, or leaves a gap for another thread to fill.
    #[inline(always)]
    pub(crate) fn write(self: &Arc<Self>, mut rows: RowGroup<'_>, out: &mut Output<'_>) -> Result {
        while !rows.entries.bytes.is_empty() {
            let remaining = rows.entries.bytes.len();
            if remaining + rows.toast.map_or(0, |toast| toast.expanded_size()) > LARGEST_ROW {
                out.with_scratch(|out, scratch| {
                    self.write_general(&mut rows, true, &mut scratch.template, out)
                })?;
            } else if out.pool.is_none() {
                out.with_scratch(|out, scratch| {
                    self.encode_some(&mut rows, &mut RowHeader::default(), scratch, out)
                })?;
            } else if !(self.is_wide(&rows) && self.write_wide(&mut rows, out)?)
                && let (Some(pool), Some((batch, item))) = (&mut out.pool, out.item)
            {
                pool.leave_gap(out.frames.bytes.len(), batch, item, remaining, RowHeader::default(), self);
                break;
            }
        }
        Ok(())
    }

    /// Whether the rows are quicker to copy here than to pass to another core.
    #[inline(always)]
    fn is_wide(&self, rows: &RowGroup<'_>) -> bool {
        let wide_from = self.new_only.as_ref().and_then(|template| template.wide_from);
        wide_from.is_some_and(|wide| rows.entries.bytes.len() >= usize::from(rows.count) * wide)
    }

    #[inline(never)]
    fn write_wide(&self, rows: &mut RowGroup<'_>, out: &mut Output<'_>) -> Result<bool> {
        out.with_scratch(|out, scratch| self.write_ordinary(rows, &mut scratch.template, out))
    }

    /// Writes the ordinary rows at the front of `rows` the quick way, and says whether there were any.
    #[inline(always)]
    fn write_ordinary(
        &self,
        rows: &mut RowGroup<'_>,
        scratch: &mut TemplateScratch,
        out: &mut Output<'_>,
    ) -> Result<bool> {
        let TemplateScratch { buffer, text, value, .. } = scratch;
        let format =
            &mut FormatContext { context: rows.names.map_or(out.context, OwnedContext::get), text, value };
        let mut rest = rows.entries;
        let (None, Some(entry)) = (rows.toast, rest.next()) else { return Ok(false) };
        let Some(end @ ..ROW_BUFFER) = self.put(entry, buffer, 0, format) else { return Ok(false) };
        rows.entries = rest;
        out.lsn = entry.lsn;
        if !out.takes_lines() {
            return out.write_data(&buffer[..end]).map(|()| true);
        }
        buffer[end] = b'\n';
        let length = if rest.bytes.is_empty() {
            end + 1
        } else {
            self.put_lines(&mut rows.entries, buffer, end + 1, format)
        };
        out.write_lines(&buffer[..length]).map(|()| true)
    }

    /// Puts rows into `buffer` until it is full or one is declined, and returns where the last line ends.
    #[inline(never)]
    fn put_lines(
        &self,
        entries: &mut Entries<'_>,
        buffer: &mut RowBuffer,
        mut at: usize,
        format: &mut FormatContext<'_>,
    ) -> usize {
        let mut rest = *entries;
        while at < FULL_ROW_BUFFER
            && let Some(entry) = rest.next()
            && let Some(end @ ..ROW_BUFFER) = self.put(entry, buffer, at, format)
        {
            prefetch::beyond(entry.new);
            entries.bytes = rest.bytes;
            buffer[end] = b'\n';
            at = end + 1;
        }
        at
    }

    /// Puts one row into `buffer` at `at`, and returns where it ends, unless it is declined.
    #[inline(always)]
    fn put(
        &self,
        entry: Entry<'_>,
        buffer: &mut RowBuffer,
        at: usize,
        format: &mut FormatContext<'_>,
    ) -> Option<usize> {
        match (&self.new_only, &self.with_old) {
            (Some(new), _) if entry.old.is_empty() => new.put(entry.new, buffer, at, format),
            (_, Some((old, new))) => {
                let end = old.put(entry.old, buffer, at, format)?;
                new.as_ref().map_or(Some(end), |new| new.put(entry.new, buffer, end, format))
            }
            _ => None,
        }
    }
}

impl RowEncoder for RowTemplate {
    #[inline(always)]
    fn encode_some(
        &self,
        rows: &mut RowGroup<'_>,
        _: &mut RowHeader<'_>,
        scratch: &mut Scratch,
        out: &mut Output<'_>,
    ) -> Result {
        if self.write_ordinary(rows, &mut scratch.template, out)? {
            return Ok(());
        }
        self.write_general(rows, false, &mut scratch.template, out)
    }
}
