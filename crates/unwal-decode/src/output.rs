//! Frames a plugin's messages and writes them out.
//!
//! A plugin writes straight into one reused buffer, behind the frame's header. A message that fails
//! halfway is taken out again, so the output only ever holds whole messages.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use unwal_catalog::Relation;
use unwal_core::{Lsn, Xid};
use unwal_types::Context;

use crate::overflow::Overflow;
use crate::parallel::Printers;
use crate::plugin::PluginError;
use crate::template::RowTemplate;
use crate::toast::ToastChunks;

/// Large enough to make system calls rare, and small enough to stay in the processor's cache.
const FLUSH_AT: usize = 64 << 10;
/// The most that the buffer keeps after an unusually long message.
const RETAINED: usize = 4 << 20;
const LENGTH_FRAME: usize = 16;

/// How messages are set apart in the output.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Framing {
    /// The data and a newline, as `pg_recvlogical` writes.
    #[default]
    Line,
    /// `lsn|xid|data` and a newline, as `psql -At` shows a peek. Binary data is shown as `bytea`,
    /// and text ends at a zero byte.
    Psql,
    /// A big-endian `u64` LSN, `u32` xid and `u32` length, and then the data.
    Length,
    /// The same, with the LSNs that a walsender gives: zero for a message that [leads up](Output::leading) to another.
    Walsender,
}

/// The messages that have not been written out yet.
#[derive(Debug)]
pub(crate) struct Frames {
    pub(crate) bytes: Vec<u8>,
    flush_at: usize,
    /// Set if rows are printed on other threads.
    pub(crate) printers: Option<Box<Printers>>,
    framing: Framing,
    is_binary: bool,
    hides_leading_lsns: bool,
    /// Where the data of the message that is being written in parts goes on in `bytes`.
    open_data: Option<usize>,
    overflow: Overflow,
}

impl Frames {
    pub(crate) fn new(framing: Framing, is_binary: bool, spill_dir: PathBuf) -> Frames {
        Frames {
            bytes: Vec::with_capacity(2 * FLUSH_AT),
            flush_at: FLUSH_AT,
            printers: None,
            framing: if framing == Framing::Walsender { Framing::Length } else { framing },
            is_binary,
            hides_leading_lsns: framing == Framing::Walsender,
            open_data: None,
            overflow: Overflow::new(spill_dir),
        }
    }

    /// Frames of the same kind that are never written out.
    pub(crate) fn for_thread(&self) -> Frames {
        let frames = Frames::new(self.framing, self.is_binary, self.overflow.folder.clone());
        Frames { flush_at: usize::MAX, hides_leading_lsns: self.hides_leading_lsns, ..frames }
    }

    /// Makes room, without waiting for the rows that other threads are printing.
    #[inline(never)]
    fn pass_on(&mut self, sink: &mut dyn Write) -> io::Result<()> {
        match &mut self.printers {
            Some(printers) => printers.pass_on(&mut self.bytes, sink),
            None => self.drain_to(sink),
        }
    }

    pub(crate) fn drain_to(&mut self, sink: &mut dyn Write) -> io::Result<()> {
        // A frame that an error left open has no length.
        if let Some(data) = self.open_data.take().filter(|_| self.framing == Framing::Length) {
            self.bytes.truncate(data - LENGTH_FRAME);
        }
        if let Some(printers) = &mut self.printers {
            return printers.drain(&mut self.bytes, sink);
        }
        let written = sink.write_all(&self.bytes);
        self.bytes.clear();
        self.bytes.shrink_to(RETAINED);
        written
    }

    #[inline(always)]
    fn open(&mut self, lsn: Lsn, xid: Xid) {
        match self.framing {
            Framing::Line => {}
            Framing::Psql => self.open_psql(lsn, xid),
            Framing::Length | Framing::Walsender => {
                let frame = u128::from(lsn.0) << 64 | u128::from(xid.0) << 32;
                self.bytes.extend_from_slice(&frame.to_be_bytes());
            }
        }
    }

    #[inline(never)]
    fn open_psql(&mut self, lsn: Lsn, xid: Xid) {
        for (half, separator) in [((lsn.0 >> 32) as u32, b'/'), (lsn.0 as u32, b'|')] {
            let digits = (0..=half.checked_ilog2().unwrap_or(0) / 4).rev();
            self.bytes.extend(digits.map(|digit| b"0123456789ABCDEF"[(half >> (4 * digit) & 0xF) as usize]));
            self.bytes.push(separator);
        }
        self.bytes.extend_from_slice(itoa::Buffer::new().format(xid.0).as_bytes());
        self.bytes.push(b'|');
    }

    /// Ends the message whose data starts at `data`.
    #[inline(always)]
    fn close(&mut self, data: usize, context: &Context<'_>) -> Result<(), PluginError> {
        match self.framing {
            Framing::Line => self.bytes.push(b'\n'),
            Framing::Psql => self.close_psql(data, context),
            Framing::Length | Framing::Walsender => {
                self.set_length(data, 0)?;
            }
        }
        Ok(())
    }

    /// `earlier` bytes of the message are not in the buffer.
    #[inline]
    fn set_length(&mut self, data: usize, earlier: u64) -> Result<(), PluginError> {
        let length = u32::try_from(earlier + (self.bytes.len() - data) as u64);
        let length = length
            .map_err(|_| PluginError::other("a message of 4 GB has no length frame; use another framing"))?;
        self.bytes[data - 4..data].copy_from_slice(&length.to_be_bytes());
        Ok(())
    }

    /// Gets the parts of the open message out of memory, and returns where its data goes on.
    fn pass_on_parts(&mut self, data: usize, sink: &mut dyn Write) -> io::Result<usize> {
        if self.framing != Framing::Length {
            self.pour_overflow(data, sink)?;
            return self.drain_to(sink).map(|()| 0);
        }
        self.overflow.data = Some(data);
        self.overflow.drain(&mut self.bytes).map(|()| data)
    }

    /// Writes out what comes before `data`, and then what has been moved from there to the file.
    fn pour_overflow(&mut self, data: usize, sink: &mut dyn Write) -> io::Result<()> {
        if self.overflow.length() > 0 {
            let rest = self.bytes.split_off(data);
            self.drain_to(sink)?;
            self.overflow.pour(sink)?;
            self.bytes.extend(rest);
        }
        Ok(())
    }

    /// Ends a message whose front may be in the file.
    #[inline(always)]
    fn close_long(
        &mut self,
        data: usize,
        context: &Context<'_>,
        sink: &mut dyn Write,
    ) -> Result<(), PluginError> {
        match (self.overflow.length(), self.framing) {
            (0, _) => return self.close(data, context),
            (length, Framing::Length) => {
                self.open_data = Some(data);
                self.set_length(data, length)?;
                self.open_data = None;
            }
            _ => self.bytes.push(b'\n'),
        }
        Ok(self.pour_overflow(data, sink)?)
    }

    /// Lets the message whose data goes on at `data` overflow, unless it has to be converted as a whole.
    #[inline(always)]
    fn allow_overflow(&mut self, data: usize, is_converted: bool) {
        let stays_whole = is_converted || (self.is_binary && self.framing == Framing::Psql);
        self.overflow.data = (!stays_whole).then_some(data);
    }

    #[inline(never)]
    fn close_psql(&mut self, data: usize, context: &Context<'_>) {
        if self.is_binary {
            let binary = self.bytes.split_off(data);
            context.write_bytea(&binary, &mut self.bytes);
        } else if let Some(zero) = memchr::memchr(0, &self.bytes[data..]) {
            self.bytes.truncate(data + zero);
        }
        self.bytes.push(b'\n');
    }
}

/// Where a plugin writes its messages. Each gets the LSN and xid of the event that it is called for.
pub struct Output<'a> {
    pub(crate) frames: &'a mut Frames,
    pub(crate) sink: &'a mut dyn Write,
    pub(crate) context: &'a Context<'a>,
    pub(crate) lsn: Lsn,
    pub(crate) xid: Xid,
}

impl<'a> Output<'a> {
    /// The server's version and the output settings, for printing names and times.
    #[inline]
    pub fn context(&self) -> &'a Context<'a> {
        self.context
    }

    /// A new file in the spill folder that has no name and that only this user can read.
    #[doc(hidden)]
    pub fn spill_file(&self) -> io::Result<File> {
        self.frames.overflow.private_file()
    }

    /// The position that messages get now.
    pub fn lsn(&self) -> Lsn {
        self.lsn
    }

    /// Runs `write`, whose messages get `lsn`. It is for a plugin that passes an earlier call on late.
    #[doc(hidden)]
    pub fn at(
        &mut self,
        lsn: Lsn,
        write: impl FnOnce(&mut Output<'a>) -> Result<(), PluginError>,
    ) -> Result<(), PluginError> {
        let present = std::mem::replace(&mut self.lsn, lsn);
        let written = write(self);
        self.lsn = present;
        written
    }

    /// Writes one message, whose data `fill` appends to the buffer that it is given.
    ///
    /// The buffer already holds earlier messages, which `fill` must leave alone. Unless the plugin is
    /// binary, the data is text in the database's encoding, and is converted to the client's here.
    #[inline(always)]
    pub fn write(
        &mut self,
        fill: impl FnOnce(&mut Vec<u8>) -> Result<(), PluginError>,
    ) -> Result<(), PluginError> {
        self.write_message(!self.frames.is_binary, fill)
    }

    /// The same for a format with an encoding of its own: the data is left as it is, whatever the client's.
    #[inline]
    pub fn write_unconverted(
        &mut self,
        fill: impl FnOnce(&mut Vec<u8>) -> Result<(), PluginError>,
    ) -> Result<(), PluginError> {
        self.write_message(false, fill)
    }

    #[inline(always)]
    fn write_message(
        &mut self,
        converts: bool,
        fill: impl FnOnce(&mut Vec<u8>) -> Result<(), PluginError>,
    ) -> Result<(), PluginError> {
        let start = self.frames.bytes.len();
        self.frames.open(self.lsn, self.xid);
        let data = self.frames.bytes.len();
        let mut filled = fill(&mut self.frames.bytes);
        if filled.is_ok() && converts && self.context.converts_text() {
            filled = self.context.convert_tail(&mut self.frames.bytes, data).map_err(PluginError::from);
        }
        if filled.is_ok() {
            filled = self.frames.close(data, self.context);
        }
        if let Err(error) = filled {
            self.frames.bytes.truncate(start);
            return Err(error);
        }
        if self.frames.bytes.len() >= self.frames.flush_at {
            self.frames.pass_on(self.sink)?;
        }
        Ok(())
    }

    /// Writes one message that may be too long for memory. It `is_text` in the database's encoding, or is left as it is.
    #[doc(hidden)]
    #[inline]
    pub fn write_long(
        &mut self,
        is_text: bool,
        fill: impl FnOnce(&mut Vec<u8>, &mut Overflow) -> Result<(), PluginError>,
    ) -> Result<(), PluginError> {
        let (frames, converts) = (&mut *self.frames, is_text && self.context.converts_text());
        let (start, converts) = (frames.bytes.len(), converts && !frames.is_binary);
        frames.open(self.lsn, self.xid);
        let data = frames.bytes.len();
        frames.allow_overflow(data, converts);
        let filled = fill(&mut frames.bytes, &mut frames.overflow).and_then(|()| match converts {
            true => Ok(self.context.convert_tail(&mut frames.bytes, data)?),
            false => Ok(()),
        });
        if let Err(error) = filled.and_then(|()| frames.close_long(data, self.context, self.sink)) {
            frames.overflow.discard();
            frames.bytes.truncate(start);
            return Err(error);
        }
        if frames.bytes.len() >= frames.flush_at {
            frames.pass_on(self.sink)?;
        }
        Ok(())
    }

    /// Has a row printed here by another thread, which takes `toast` with it.
    #[inline(always)]
    pub(crate) fn defer(
        &mut self,
        format: (&Arc<Relation>, &Arc<RowTemplate>),
        tuples: [&[u8]; 2],
        toast: &mut ToastChunks,
    ) -> io::Result<()> {
        let Frames { printers, bytes, .. } = &mut *self.frames;
        match printers
            .as_mut()
            .map(|printers| printers.defer((self.lsn, self.xid), format, tuples, toast, bytes))
        {
            Some(true) => self.frames.pass_on(self.sink),
            Some(false) => Ok(()),
            None => Err(io::Error::other("no thread prints rows")),
        }
    }

    /// Runs `write`. If `is_leading`, its messages only lead up to another for the same event, as a
    /// relation's description does. A walsender gives those no position, so that no client confirms one.
    #[inline]
    #[doc(hidden)]
    pub fn leading(
        &mut self,
        is_leading: bool,
        write: impl FnOnce(&mut Output<'a>) -> Result<(), PluginError>,
    ) -> Result<(), PluginError> {
        let lsn = self.lsn;
        if is_leading && self.frames.hides_leading_lsns {
            self.lsn = Lsn::ZERO;
        }
        let written = write(self);
        self.lsn = lsn;
        written
    }

    /// Adds to one long message of text, which need not fit in memory. The first part opens it at `lsn`.
    ///
    /// No other message may be written until [`Output::end_parts`]. If decoding fails before that, the
    /// output may end within this message.
    #[doc(hidden)]
    pub fn write_part(
        &mut self,
        lsn: Lsn,
        fill: impl FnOnce(&mut Vec<u8>, &mut Overflow) -> Result<(), PluginError>,
    ) -> Result<(), PluginError> {
        let data = self.frames.open_data.unwrap_or_else(|| {
            self.frames.open(lsn, self.xid);
            self.frames.bytes.len()
        });
        self.frames.open_data = Some(data);
        let (start, moved) = (self.frames.bytes.len(), self.frames.overflow.length());
        self.frames.allow_overflow(data, self.context.converts_text());
        let filled = fill(&mut self.frames.bytes, &mut self.frames.overflow)
            .and_then(|()| Ok(self.context.convert_tail(&mut self.frames.bytes, start)?));
        let has_moved = self.frames.overflow.length() > moved;
        filled.inspect_err(|_| self.frames.bytes.truncate(if has_moved { data } else { start }))?;
        if self.frames.bytes.len() >= FLUSH_AT || has_moved {
            self.frames.open_data = Some(self.frames.pass_on_parts(data, self.sink)?);
        }
        Ok(())
    }

    /// Ends the message that [`Output::write_part`] opened, if it did.
    #[doc(hidden)]
    pub fn end_parts(&mut self) -> Result<(), PluginError> {
        if let Some(data) = self.frames.open_data.take() {
            self.frames.close_long(data, self.context, self.sink)?;
        }
        if self.frames.bytes.len() >= FLUSH_AT {
            self.frames.drain_to(self.sink)?;
        }
        Ok(())
    }
}

impl std::fmt::Debug for Output<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Output").field("lsn", &self.lsn).field("xid", &self.xid).finish_non_exhaustive()
    }
}
