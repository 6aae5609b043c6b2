//! Prints rows on other threads, and writes the messages out in their order.
//!
//! The decoder's thread makes every call that depends on a plugin's state, and leaves a gap in the output
//! for each row. A *batch* is a stretch of that output with the rows for its gaps. The result is the same
//! as on one thread: after a row that fails, nothing more is written.

use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use unwal_catalog::Relation;
use unwal_core::{Lsn, Xid};
use unwal_types::OwnedContext;

use crate::error::DecodeError;
use crate::event::{Change, Operation};
use crate::output::{Frames, Output};
use crate::plugin::RowWriter;
use crate::row::RowPair;
use crate::toast::ToastChunks;

/// The stored bytes in a batch: enough to make handing it over cheap, and few enough to stay in a cache.
const BATCH_BYTES: usize = 192 << 10;
/// Compressed values can swell a batch. Past this it comes back unfinished, and the rest is written as it is printed.
const MOST_PRINTED: usize = 4 << 20;
/// A larger row is printed at once, so that it is not copied.
pub(crate) const LARGEST_ROW: usize = 1 << 20;
const BATCHES_PER_THREAD: usize = 2;
const RECENT_RELATIONS: usize = 8;

/// A row that is to be printed.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Job {
    pub(crate) lsn: Lsn,
    pub(crate) xid: Xid,
    pub(crate) top_xid: Xid,
    pub(crate) operation: Operation,
    pub(crate) writer: RowWriter,
}

#[derive(Debug)]
struct Gap {
    job: Job,
    /// Where it lies in the batch's `around`.
    at: u32,
    relation: u32,
    /// Where its new tuple starts, its old one starts, and that ends.
    tuples: [u32; 3],
    toast: Option<Box<ToastChunks>>,
}

#[derive(Debug, Default)]
struct Batch {
    /// The messages around the gaps.
    around: Vec<u8>,
    gaps: Vec<Gap>,
    relations: Vec<Arc<Relation>>,
    tuples: Vec<u8>,
    size: usize,
    /// The gaps that have been filled, the part of `around` before them, and the result.
    filled: (usize, usize),
    printed: Vec<u8>,
    failure: Option<DecodeError>,
}

/// What a thread needs to fill gaps.
#[derive(Debug)]
struct Printer {
    frames: Frames,
    context: OwnedContext,
    rows: RowPair,
}

#[derive(Debug)]
struct Worker {
    batches: Option<Sender<Batch>>,
    results: Receiver<Batch>,
    thread: Option<JoinHandle<()>>,
}

/// The rows that are being printed elsewhere.
#[derive(Debug)]
pub(crate) struct Printers {
    open: Batch,
    spare: Vec<Batch>,
    own: Printer,
    /// They start with the first full batch, and take batches in turn.
    workers: Vec<Worker>,
    threads: usize,
    /// The numbers of the batches that have been handed over and not written.
    handed_over: Range<usize>,
    has_failed: bool,
    /// Why, until somebody asks.
    pub(crate) failure: Option<DecodeError>,
}

impl Printers {
    pub(crate) fn new(threads: usize, frames: &Frames, context: OwnedContext) -> Printers {
        Printers {
            open: Batch::default(),
            spare: Vec::new(),
            own: Printer { frames: frames.for_thread(), context, rows: RowPair::default() },
            workers: Vec::new(),
            threads,
            handed_over: 0..0,
            has_failed: false,
            failure: None,
        }
    }

    /// Whether rows of `relation` can be printed without the catalog, which stays here.
    #[inline(always)]
    pub(crate) fn admits(&self, relation: &Arc<Relation>) -> bool {
        self.open.recent(relation).is_some()
            || !relation.columns.iter().any(|column| column.ty.names_objects())
    }

    /// Leaves a gap at the end of `around`, and says whether the batch is full.
    #[inline(always)]
    pub(crate) fn defer(
        &mut self,
        job: Job,
        relation: &Arc<Relation>,
        [new, old]: [&[u8]; 2],
        toast: &mut ToastChunks,
        around: &[u8],
    ) -> bool {
        let batch = &mut self.open;
        let relation = batch.recent(relation).unwrap_or_else(|| {
            batch.relations.push(relation.clone());
            batch.relations.len() - 1
        }) as u32;
        let start = batch.tuples.len();
        batch.tuples.extend_from_slice(new);
        if !old.is_empty() {
            batch.tuples.extend_from_slice(old);
        }
        batch.size += size_of::<Gap>() + new.len() + old.len() + toast.bytes.len();
        let tuples = [start, start + new.len(), batch.tuples.len()].map(|at| at as u32);
        let toast = (!toast.is_empty()).then(|| Box::new(std::mem::take(toast)));
        batch.gaps.push(Gap { job, at: around.len() as u32, relation, tuples, toast });
        batch.size >= BATCH_BYTES
    }

    /// Hands `around` and the rows for its gaps over, and writes what has to make room for them.
    pub(crate) fn pass_on(&mut self, around: &mut Vec<u8>, sink: &mut dyn Write) -> io::Result<()> {
        // Nothing is gained on messages that are whole, and a long one would stay in memory.
        if self.open.gaps.is_empty() || around.len() > LARGEST_ROW || !self.has_workers() {
            return self.drain(around, sink);
        }
        if self.handed_over.len() == BATCHES_PER_THREAD * self.workers.len() {
            self.write_oldest(sink)?;
        }
        let (batch, worker) = (self.close(around), self.handed_over.end % self.workers.len());
        self.handed_over.end += 1;
        // A thread that has gone is noticed when its result is due.
        if let Some(batches) = &self.workers[worker].batches {
            let _ = batches.send(batch);
        }
        Ok(())
    }

    /// Writes everything.
    pub(crate) fn drain(&mut self, around: &mut Vec<u8>, sink: &mut dyn Write) -> io::Result<()> {
        while !self.handed_over.is_empty() {
            self.write_oldest(sink)?;
        }
        let batch = self.close(around);
        self.write(batch, sink)
    }

    fn close(&mut self, around: &mut Vec<u8>) -> Batch {
        std::mem::swap(&mut self.open.around, around);
        std::mem::replace(&mut self.open, self.spare.pop().unwrap_or_default())
    }

    /// If no thread can be had, this one does the work.
    fn has_workers(&mut self) -> bool {
        for _ in 0..std::mem::take(&mut self.threads) {
            let Printer { frames, context, .. } = &self.own;
            let printer =
                Printer { frames: frames.for_thread(), context: context.clone(), rows: RowPair::default() };
            self.workers.extend(Worker::start(printer));
        }
        !self.workers.is_empty()
    }

    fn write_oldest(&mut self, sink: &mut dyn Write) -> io::Result<()> {
        let Some(number) = self.handed_over.next() else { return Ok(()) };
        let batch = self.workers[number % self.workers.len()].results.recv();
        self.has_failed |= batch.is_err();
        self.write(batch.map_err(|_| io::Error::other("a thread that prints rows has panicked"))?, sink)
    }

    fn write(&mut self, mut batch: Batch, sink: &mut dyn Write) -> io::Result<()> {
        // Whatever follows a failure would leave a hole in the output.
        if std::mem::replace(&mut self.has_failed, true) {
            return Err(io::Error::other("an earlier row or write has failed"));
        }
        loop {
            sink.write_all(&batch.printed)?;
            batch.printed.clear();
            if let Some(failure) = batch.failure.take() {
                self.failure = Some(failure);
                return Err(io::Error::other("a row could not be printed"));
            }
            if batch.filled.0 == batch.gaps.len() {
                break;
            }
            self.own.fill(&mut batch);
        }
        sink.write_all(&batch.around[batch.filled.1..])?;
        self.has_failed = false;
        self.spare.push(batch.emptied());
        Ok(())
    }
}

impl Batch {
    #[inline(always)]
    fn recent(&self, relation: &Arc<Relation>) -> Option<usize> {
        let mut recent = self.relations.iter().enumerate().rev().take(RECENT_RELATIONS);
        recent.find(|(_, known)| Arc::ptr_eq(known, relation)).map(|(index, _)| index)
    }

    fn emptied(mut self) -> Batch {
        for bytes in [&mut self.around, &mut self.tuples, &mut self.printed] {
            bytes.clear();
            bytes.shrink_to(LARGEST_ROW);
        }
        self.gaps.clear();
        self.relations.clear();
        Batch { size: 0, filled: (0, 0), ..self }
    }
}

impl Printer {
    /// Fills gaps, until the last or until much has been printed.
    fn fill(&mut self, batch: &mut Batch) {
        let (context, no_toast) = (self.context.get(), ToastChunks::default());
        std::mem::swap(&mut self.frames.bytes, &mut batch.printed);
        let (lsn, xid) = (Lsn::ZERO, Xid::INVALID);
        let mut out = Output { frames: &mut self.frames, sink: &mut io::sink(), context, lsn, xid };
        for gap in &batch.gaps[batch.filled.0..] {
            let Job { lsn, xid, top_xid, operation, writer } = gap.job;
            if batch.filled.1 < gap.at as usize {
                out.frames.bytes.extend_from_slice(&batch.around[batch.filled.1..gap.at as usize]);
            }
            batch.filled = (batch.filled.0 + 1, gap.at as usize);
            let (relation, [start, middle, end]) =
                (&batch.relations[gap.relation as usize], gap.tuples.map(|at| at as usize));
            let (tuples, toast) =
                ([&batch.tuples[start..middle], &batch.tuples[middle..end]], gap.toast.as_deref());
            (out.lsn, out.xid) = (lsn, top_xid);
            let action = self.rows.read(relation, operation, tuples, toast.unwrap_or(&no_toast), context);
            if let Err(error) =
                action.and_then(|action| writer(&mut out, &Change { lsn, xid, relation, action }))
            {
                batch.failure = Some(DecodeError::in_row((lsn, top_xid), relation, context, error));
                break;
            }
            if out.frames.bytes.len() >= MOST_PRINTED {
                break;
            }
        }
        std::mem::swap(&mut self.frames.bytes, &mut batch.printed);
    }
}

impl Worker {
    fn start(mut printer: Printer) -> Option<Worker> {
        let ((batches, inbox), (outbox, results)) = (mpsc::channel::<Batch>(), mpsc::channel());
        let work = move || {
            for mut batch in inbox {
                printer.fill(&mut batch);
                let _ = outbox.send(batch);
            }
        };
        let thread = thread::Builder::new().name("unwal-print".to_owned()).spawn(work).ok();
        thread.is_some().then(|| Worker { batches: Some(batches), results, thread })
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.batches = None;
        // A panic there has been printed, and has ended the stream with an error.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
