//! Where an encoder writes its messages.
//!
//! An encoder writes straight into one reused buffer, behind the frame's header. A message that fails
//! halfway is taken out again, so the output only ever holds whole messages.

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use unwal_core::{Lsn, Xid};
use unwal_decode::{Change, ChangeBatch, Entry, PluginError, RETAINED, RowGroup, RowReader, Rows};
use unwal_types::{Context, OwnedContext};

use crate::frames::{FLUSH_AT, Frames, Framing, LENGTH_HEADER};
use crate::overflow::Overflow;
use crate::parallel::{LARGEST_ROW, Pool, RowEncoder, RowHeader};
use crate::template::TemplateScratch;

/// Where an encoder writes its messages. Each gets the LSN and xid of the item that is being encoded.
pub struct Output<'a> {
    pub(crate) frames: &'a mut Frames,
    pub(crate) scratch: &'a mut Option<Box<Scratch>>,
    /// `None` if there are no other threads, or if this is one of them.
    pub(crate) pool: Option<&'a mut Pool>,
    pub(crate) sink: &'a mut dyn Write,
    pub(crate) context: &'a Context<'a>,
    /// The batch that is being encoded, and the index of the current item in it.
    pub(crate) item: Option<(&'a Arc<ChangeBatch>, usize)>,
    pub(crate) lsn: Lsn,
    pub(crate) xid: Xid,
}

/// The memory that one thread reads and encodes rows in.
#[derive(Debug, Default)]
pub(crate) struct Scratch {
    pub(crate) rows: RowReader,
    pub(crate) template: TemplateScratch,
}

impl<'a> Output<'a> {
    /// The server's version and the output settings, for printing names and times.
    #[inline]
    pub fn context(&self) -> &'a Context<'a> {
        self.context
    }

    /// The position that messages get now.
    pub fn lsn(&self) -> Lsn {
        self.lsn
    }

    /// Writes one message, whose data `fill` appends to the buffer that it is given.
    ///
    /// The buffer already holds earlier messages, which `fill` must leave alone. Unless the encoder is
    /// binary, the data is text in the database's encoding, and is converted to the client's here.
    #[inline(always)]
    pub fn write(
        &mut self,
        fill: impl FnOnce(&mut Vec<u8>) -> Result<(), PluginError>,
    ) -> Result<(), PluginError> {
        self.write_message(!self.frames.is_binary, true, fill)
    }

    /// Writes one message as [`Output::write`] does, or none if `fill` appends nothing.
    #[inline]
    pub(crate) fn write_unless_empty(
        &mut self,
        fill: impl FnOnce(&mut Vec<u8>) -> Result<(), PluginError>,
    ) -> Result<(), PluginError> {
        self.write_message(true, false, fill)
    }

    /// Writes one message of a format that has an encoding of its own, so that the data is never converted.
    #[inline]
    pub fn write_unconverted(
        &mut self,
        fill: impl FnOnce(&mut Vec<u8>) -> Result<(), PluginError>,
    ) -> Result<(), PluginError> {
        self.write_message(false, true, fill)
    }

    /// Reads one row of `rows` after another, and calls `encode` for each. Its messages get that row's position.
    #[inline]
    pub fn each_row(
        &mut self,
        rows: Rows<'_>,
        mut encode: impl FnMut(&mut Output<'_>, &Change<'_>) -> Result<(), PluginError>,
    ) -> Result<(), PluginError> {
        let rows = RowGroup::from(rows);
        let context = rows.names.map_or(self.context, OwnedContext::get);
        self.with_scratch(|out, scratch| {
            each_entry(out, &rows, |out, entry| encode(out, &scratch.rows.read(&rows, entry, context)?))
        })
    }

    /// Has `encoder` write all of `rows`, which must be the item that is being encoded, on this thread or another.
    #[inline]
    pub(crate) fn write_rows<E: RowEncoder + 'static>(
        &mut self,
        mut rows: RowGroup<'_>,
        mut header: RowHeader<'_>,
        encoder: &Arc<E>,
    ) -> Result<(), PluginError> {
        let remaining = rows.entries.bytes.len();
        if let (Some(pool), Some((batch, item))) = (&mut self.pool, self.item)
            && remaining + rows.toast.map_or(0, |toast| toast.expanded_size()) <= LARGEST_ROW
        {
            pool.leave_gap(self.frames.bytes.len(), batch, item, remaining, header, encoder);
            return Ok(());
        }
        while !rows.entries.bytes.is_empty() {
            self.with_scratch(|out, scratch| encoder.encode_some(&mut rows, &mut header, scratch, out))?;
        }
        Ok(())
    }

    /// Writes bytes that are no message, and so get no frame.
    #[cfg(feature = "parquet")]
    pub(crate) fn write_unframed(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.drain()?;
        self.sink.write_all(bytes)
    }

    /// Runs `write`, whose messages get `lsn`. This is for an encoder that holds an item back and writes it later.
    pub fn at(
        &mut self,
        lsn: Lsn,
        write: impl FnOnce(&mut Output<'a>) -> Result<(), PluginError>,
    ) -> Result<(), PluginError> {
        let current = std::mem::replace(&mut self.lsn, lsn);
        let written = write(self);
        self.lsn = current;
        written
    }

    /// Runs `write`. If `is_leading`, its messages only lead up to another for the same item, as a
    /// relation's description does. A walsender gives those no position, so that no client confirms one.
    #[inline]
    pub(crate) fn leading(
        &mut self,
        is_leading: bool,
        write: impl FnOnce(&mut Output<'a>) -> Result<(), PluginError>,
    ) -> Result<(), PluginError> {
        let lsn = if is_leading && self.frames.hides_leading_lsns { Lsn::ZERO } else { self.lsn };
        self.at(lsn, write)
    }

    /// The folder for a format's own temporary files.
    pub(crate) fn spill_folder(&self) -> &Path {
        &self.frames.overflow.folder
    }

    /// Lends out the scratch memory, which is taken out of `self` meanwhile so that both can be used.
    #[inline(always)]
    pub(crate) fn with_scratch<T>(&mut self, work: impl FnOnce(&mut Output<'a>, &mut Scratch) -> T) -> T {
        let mut scratch = self.scratch.take().unwrap_or_default();
        let result = work(self, &mut scratch);
        *self.scratch = Some(scratch);
        result
    }

    #[inline(always)]
    fn write_message(
        &mut self,
        is_text: bool,
        may_be_empty: bool,
        fill: impl FnOnce(&mut Vec<u8>) -> Result<(), PluginError>,
    ) -> Result<(), PluginError> {
        let start = self.frames.bytes.len();
        let data = self.frames.open(self.lsn, self.xid);
        let mut filled = fill(&mut self.frames.bytes);
        if !may_be_empty && self.frames.bytes.len() == data {
            self.frames.bytes.truncate(start);
            return filled;
        }
        if filled.is_ok() && is_text && self.context.converts_text() {
            filled = self.context.convert_tail(&mut self.frames.bytes, data).map_err(PluginError::from);
        }
        if filled.is_ok() {
            filled = self.frames.close(data, self.context);
        }
        if let Err(error) = filled {
            self.frames.bytes.truncate(start);
            return Err(error);
        }
        self.pass_on_if_full()
    }

    /// Writes one message whose data is ready.
    #[inline]
    pub(crate) fn write_data(&mut self, data: &[u8]) -> Result<(), PluginError> {
        self.write_ready(!self.frames.is_binary, data)
    }

    /// Writes one message whose data is ready. It is converted for the client only if it `is_text`.
    #[inline(never)]
    pub(crate) fn write_ready(&mut self, is_text: bool, data: &[u8]) -> Result<(), PluginError> {
        self.write_message(is_text, true, |out| {
            out.extend_from_slice(data);
            Ok(())
        })
    }

    /// Whether each message is just its data and a newline, so that [`Output::write_lines`] may be used.
    #[inline(always)]
    pub(crate) fn takes_lines(&self) -> bool {
        self.frames.framing == Framing::Line && (self.frames.is_binary || !self.context.converts_text())
    }

    /// Writes any number of messages that have their newlines.
    #[inline(always)]
    pub(crate) fn write_lines(&mut self, lines: &[u8]) -> Result<(), PluginError> {
        self.frames.bytes.extend_from_slice(lines);
        self.pass_on_if_full()
    }

    /// Writes one message that may be too long for memory. It is converted for the client only if it `is_text`.
    #[inline]
    pub(crate) fn write_long(
        &mut self,
        is_text: bool,
        fill: impl FnOnce(&mut Vec<u8>, &mut Overflow) -> Result<(), PluginError>,
    ) -> Result<(), PluginError> {
        let converts = is_text && !self.frames.is_binary && self.context.converts_text();
        let start = self.frames.bytes.len();
        let data = self.frames.open(self.lsn, self.xid);
        self.frames.allow_overflow(data, converts);
        let mut filled = fill(&mut self.frames.bytes, &mut self.frames.overflow);
        if filled.is_ok() && converts {
            filled = self.context.convert_tail(&mut self.frames.bytes, data).map_err(PluginError::from);
        }
        if let Err(error) = filled.and_then(|()| self.close_long(data)) {
            self.frames.overflow.discard();
            self.frames.bytes.truncate(start);
            return Err(error);
        }
        self.pass_on_if_full()
    }

    /// Adds to one long message of text, which need not fit in memory. The first part opens it at `lsn`.
    ///
    /// No other message may be written until [`Output::end_parts`]. If decoding fails before that, the
    /// output may end within this message.
    pub(crate) fn write_part(
        &mut self,
        lsn: Lsn,
        fill: impl FnOnce(&mut Vec<u8>, &mut Overflow) -> Result<(), PluginError>,
    ) -> Result<(), PluginError> {
        let frames = &mut *self.frames;
        let mut data = frames.open_data.unwrap_or_else(|| frames.open(lsn, self.xid));
        frames.open_data = Some(data);
        let start = frames.bytes.len();
        let overflowed = frames.overflow.length();
        frames.allow_overflow(data, self.context.converts_text());
        let filled = fill(&mut frames.bytes, &mut frames.overflow)
            .and_then(|()| Ok(self.context.convert_tail(&mut frames.bytes, start)?));
        let has_overflowed = frames.overflow.length() > overflowed;
        filled.inspect_err(|_| frames.bytes.truncate(if has_overflowed { data } else { start }))?;
        if frames.bytes.len() < FLUSH_AT && !has_overflowed {
            return Ok(());
        }
        if frames.framing == Framing::Length {
            // The length comes first in the frame, so the parts have to wait in the file until the last.
            frames.overflow.data = Some(data);
            frames.overflow.drain(&mut frames.bytes)?;
        } else {
            self.write_overflow(data)?;
            self.drain()?;
            data = 0;
        }
        self.frames.open_data = Some(data);
        Ok(())
    }

    /// Ends the message that [`Output::write_part`] opened, if it did.
    pub(crate) fn end_parts(&mut self) -> Result<(), PluginError> {
        if let Some(data) = self.frames.open_data.take() {
            self.close_long(data)?;
        }
        self.pass_on_if_full()
    }

    /// Ends a message whose front may be in the overflow file.
    #[inline(always)]
    fn close_long(&mut self, data: usize) -> Result<(), PluginError> {
        let frames = &mut *self.frames;
        match (frames.overflow.length(), frames.framing) {
            (0, _) => return frames.close(data, self.context),
            (overflowed, Framing::Length) => {
                // Should the length not fit, the frame counts as open, and is not written.
                frames.open_data = Some(data);
                frames.set_length(data, overflowed)?;
                frames.open_data = None;
            }
            _ => frames.bytes.push(b'\n'),
        }
        self.write_overflow(data)
    }

    /// Writes out what comes before `data`, and then what has been moved from there to the overflow file.
    fn write_overflow(&mut self, data: usize) -> Result<(), PluginError> {
        if self.frames.overflow.length() > 0 {
            let rest = self.frames.bytes.split_off(data);
            self.drain()?;
            self.frames.overflow.write_to(self.sink)?;
            self.frames.bytes.extend(rest);
        }
        Ok(())
    }

    #[inline(always)]
    fn pass_on_if_full(&mut self) -> Result<(), PluginError> {
        if self.frames.bytes.len() >= self.frames.flush_at {
            self.pass_on()?;
        }
        Ok(())
    }

    /// Hands the rows that wait for another thread over, if they are enough to be worth it.
    pub(crate) fn pass_on_full_task(&mut self) -> io::Result<()> {
        if self.pool.as_ref().is_some_and(|pool| pool.has_full_task()) { self.pass_on() } else { Ok(()) }
    }

    /// Empties the buffer, without waiting for the rows that other threads are encoding.
    #[inline(never)]
    fn pass_on(&mut self) -> io::Result<()> {
        match &mut self.pool {
            Some(pool) => pool.pass_on(&mut self.frames.bytes, self.sink),
            None => self.drain(),
        }
    }

    /// Writes every message so far to the sink.
    pub(crate) fn drain(&mut self) -> io::Result<()> {
        let frames = &mut *self.frames;
        // A frame that an error left open has no length.
        if let Some(data) = frames.open_data.take()
            && frames.framing == Framing::Length
        {
            frames.bytes.truncate(data - LENGTH_HEADER);
        }
        if let Some(pool) = &mut self.pool {
            return pool.drain(&mut frames.bytes, self.sink);
        }
        let written = self.sink.write_all(&frames.bytes);
        frames.bytes.clear();
        frames.bytes.shrink_to(RETAINED);
        written
    }
}

/// Calls `encode` for each of `rows` as it is stored. Its messages and its failure get that row's position.
#[inline(always)]
pub fn each_entry<'a, 'rows>(
    out: &mut Output<'a>,
    rows: &RowGroup<'rows>,
    mut encode: impl FnMut(&mut Output<'a>, Entry<'rows>) -> Result<(), PluginError>,
) -> Result<(), PluginError> {
    for entry in rows.entries {
        out.lsn = entry.lsn;
        encode(out, entry)?;
    }
    Ok(())
}

impl std::fmt::Debug for Output<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Output").field("lsn", &self.lsn).field("xid", &self.xid).finish_non_exhaustive()
    }
}
