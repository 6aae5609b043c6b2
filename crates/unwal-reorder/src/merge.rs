//! Merges runs by LSN.
//!
//! A run is opened only when its first change is due, so that runs which follow one another cost
//! one chunk between them. A single run, the usual case, costs one comparison per change.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use unwal_core::{Lsn, Xid};

use crate::run::{Change, Cursor, Run};
use crate::spill::SpillError;
use crate::storage::Storage;

#[derive(Debug, Default)]
pub(crate) struct Merge {
    current: Cursor,
    others: Vec<Cursor>,
    /// The next LSN of each of `others` that has changes left.
    waiting: BinaryHeap<Reverse<(Lsn, usize)>>,
}

impl Merge {
    pub(crate) fn add(&mut self, run: Run) {
        if let Some((first, _)) = run.span {
            self.waiting.push(Reverse((first, self.others.len())));
            self.others.push(Cursor::new(run));
        }
    }

    /// Starts with a run that is one chunk in memory, and leaves an empty one in its place.
    #[inline(always)]
    pub(crate) fn start_with(&mut self, run: &mut Run) {
        self.current.exchange(run);
    }

    /// Moves on to the next change whose xid is `wanted`, and says whether there is one.
    #[inline(always)]
    fn seek(
        &mut self,
        storage: &mut Storage,
        mut wanted: impl FnMut(Xid) -> bool,
    ) -> Result<bool, SpillError> {
        loop {
            match (self.current.peek(storage)?, self.waiting.peek()) {
                (None, None) => return Ok(false),
                (Some((lsn, xid)), rival) if rival.is_none_or(|Reverse((other, _))| lsn <= *other) => {
                    if wanted(xid) {
                        return Ok(true);
                    }
                    self.current.take();
                }
                (next, _) => self.switch(next.map(|(lsn, _)| lsn)),
            }
        }
    }

    #[inline(always)]
    pub(crate) fn next(
        &mut self,
        storage: &mut Storage,
        wanted: impl FnMut(Xid) -> bool,
    ) -> Result<Option<Change<'_>>, SpillError> {
        Ok(if self.seek(storage, wanted)? { self.current.take() } else { None })
    }

    /// Makes the run that is due the current one. The one that was current goes on at `resumes`.
    #[inline(never)]
    fn switch(&mut self, resumes: Option<Lsn>) {
        if let Some(Reverse((_, index))) = self.waiting.pop() {
            std::mem::swap(&mut self.current, &mut self.others[index]);
            self.waiting.extend(resumes.map(|lsn| Reverse((lsn, index))));
        }
    }

    /// Frees every run, and leaves the merge empty for reuse.
    #[inline(always)]
    pub(crate) fn release(&mut self, storage: &mut Storage) {
        if !(self.others.is_empty() && self.current.keep_if_small()) {
            self.release_all(storage);
        }
    }

    #[inline(never)]
    fn release_all(&mut self, storage: &mut Storage) {
        self.waiting.clear();
        for cursor in self.others.drain(..).chain([std::mem::take(&mut self.current)]) {
            cursor.release(storage);
        }
    }
}
