//! Who can see a tuple of a data directory: from its header, the backup's WAL, `pg_xact` and
//! `pg_multixact`, in that order.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use unwal_core::Xid;
use unwal_wal::BLOCK_SIZE;
use unwal_wal::records::{Prepare, is_update_status};

use super::control::Control;
use super::directory::DataDirectory;
use super::error::BootstrapError;
use super::recovery::BackupWal;
use crate::heap::{HeapTuple, Remover, bytes_at};

const PAGES_PER_SEGMENT: u32 = 32;
const XIDS_PER_PAGE: u32 = BLOCK_SIZE as u32 * 4;
const OFFSETS_PER_PAGE: u32 = BLOCK_SIZE as u32 / 4;
/// Members come in groups of four: their status bytes, then their xids.
const MEMBER_GROUP_SIZE: u32 = 20;
const MEMBERS_PER_PAGE: u32 = BLOCK_SIZE as u32 / MEMBER_GROUP_SIZE * 4;
/// Each member is a backend or one of its subtransactions.
const MAX_MEMBERS: u32 = 1 << 24;

/// A transaction that made or removed a tuple, and did not abort.
#[derive(Debug, Clone, Copy)]
pub(super) struct Actor {
    pub(super) xid: Xid,
    pub(super) is_open: bool,
}

/// The two ends of a row version's life.
#[derive(Debug, Clone, Copy)]
pub(super) struct Life {
    pub(super) creator: Actor,
    pub(super) remover: Option<Actor>,
}

impl Life {
    pub(super) fn is_dead(&self) -> bool {
        self.remover.is_some_and(|remover| !remover.is_open)
    }

    pub(super) fn is_visible(&self) -> bool {
        !self.creator.is_open && !self.is_dead()
    }

    pub(super) fn open_actors(&self) -> usize {
        self.remover.iter().chain([&self.creator]).filter(|actor| actor.is_open).count()
    }
}

pub(super) struct Outcomes<'a> {
    directory: &'a DataDirectory,
    control: &'a Control,
    wal: &'a BackupWal,
    /// An undecided transaction before this one ended in a crash.
    oldest_running: Xid,
    /// The prepared transactions and their subtransactions, if nothing else can be open.
    only_open: Option<Vec<Xid>>,
    segments: FxHashMap<(&'static str, u32), Vec<u8>>,
}

impl<'a> Outcomes<'a> {
    pub(super) fn new(
        directory: &'a DataDirectory,
        control: &'a Control,
        wal: &'a BackupWal,
    ) -> Result<Outcomes<'a>, BootstrapError> {
        let checkpoint = &control.checkpoint;
        let running = wal.oldest_running.or(Some(checkpoint.oldest_active_xid).filter(|xid| xid.is_normal()));
        let mut prepared = Vec::new();
        // A shutdown checkpoint does not count prepared transactions as running.
        for name in if running.is_none() { directory.list("pg_twophase")? } else { Vec::new() } {
            prepared.extend(directory.parse(&format!("pg_twophase/{name}"), |contents| {
                let state = Prepare::from_state_file(contents, control.format.version())?;
                Some(state.subxacts.iter().chain([state.xid]).collect::<Vec<Xid>>())
            })?);
        }
        let older = |a: Xid, b: &Xid| if b.precedes(a) { *b } else { a };
        let oldest_running = running.unwrap_or_else(|| prepared.iter().fold(checkpoint.next_xid, older));
        let only_open = (wal.last_record == wal.end).then_some(prepared);
        Ok(Outcomes { directory, control, wal, oldest_running, only_open, segments: FxHashMap::default() })
    }

    /// The transactions that were open at the end, oldest first.
    pub(super) fn open_xids(&mut self) -> Result<Vec<Xid>, BootstrapError> {
        let (mut open, mut xid) = (Vec::new(), self.oldest_running);
        while xid.precedes(self.wal.next_xid) {
            if self.actor(xid)?.is_some_and(|actor| actor.is_open) {
                open.push(xid);
            }
            xid = xid.next();
        }
        Ok(open)
    }

    /// Returns `None` if the tuple's creator aborted.
    pub(super) fn life(&mut self, tuple: &HeapTuple) -> Result<Option<Life>, BootstrapError> {
        let creator = match tuple.creator_hint() {
            Some(committed) => committed.then_some(Actor { xid: tuple.xmin, is_open: false }),
            None => self.actor(tuple.xmin)?,
        };
        let Some(creator) = creator else { return Ok(None) };
        let remover = match tuple.remover() {
            Remover::Nobody => None,
            Remover::Transaction { xid, known_committed: true } => Some(Actor { xid, is_open: false }),
            Remover::Transaction { xid, .. } => self.actor(xid)?,
            Remover::Multixact(id) => self.updater(id)?.map(|xid| self.actor(xid)).transpose()?.flatten(),
        };
        Ok(Some(Life { creator, remover }))
    }

    /// Returns `None` if `xid` aborted.
    fn actor(&mut self, xid: Xid) -> Result<Option<Actor>, BootstrapError> {
        let ended = |committed: bool| committed.then_some(Actor { xid, is_open: false });
        if !xid.is_normal() {
            return Ok(ended(xid != Xid::INVALID));
        }
        if let Some(&committed) = self.wal.outcomes.get(&xid) {
            return Ok(ended(committed));
        }
        let may_be_open = !xid.precedes(self.oldest_running)
            && self.only_open.as_ref().is_none_or(|open| open.contains(&xid));
        let status = self.read::<1>("pg_xact", xid.0 / XIDS_PER_PAGE, xid.0 % XIDS_PER_PAGE / 4)?;
        match status.map(|[bits]| bits >> (xid.0 % 4 * 2) & 3) {
            Some(1) => Ok(ended(true)),
            Some(2) => Ok(None),
            _ if may_be_open => Ok(Some(Actor { xid, is_open: true })),
            Some(_) => Ok(None),
            None => {
                Err(self.directory.damaged("pg_xact", format!("the outcome of transaction {xid} is missing")))
            }
        }
    }

    /// The member of a multixact that updated or deleted the row.
    fn updater(&mut self, id: u32) -> Result<Option<Xid>, BootstrapError> {
        if let Some(created) = self.wal.multixacts.get(&id) {
            return Ok(created.updater);
        }
        let directory = self.directory;
        let missing = || directory.damaged("pg_multixact", format!("multixact {id} is missing"));
        let bounds = self.first_member(id)?.zip(self.first_member(id.wrapping_add(1).max(1))?);
        let (first, end) =
            bounds.filter(|(first, end)| end.wrapping_sub(*first) < MAX_MEMBERS).ok_or_else(missing)?;
        for member in (0..end.wrapping_sub(first)).map(|index| first.wrapping_add(index)) {
            let (page, group) =
                (member / MEMBERS_PER_PAGE, member % MEMBERS_PER_PAGE / 4 * MEMBER_GROUP_SIZE);
            let group: [u8; 20] = self.read("pg_multixact/members", page, group)?.ok_or_else(missing)?;
            let index = member as usize % 4;
            if is_update_status(group[index].into()) {
                return Ok(bytes_at(&group, 4 + 4 * index).map(|xid| Xid(u32::from_le_bytes(xid))));
            }
        }
        Ok(None)
    }

    fn first_member(&mut self, id: u32) -> Result<Option<u32>, BootstrapError> {
        let checkpoint = &self.control.checkpoint;
        let known = self.wal.multixacts.get(&id).map(|created| created.offset);
        let known = known.or((id == checkpoint.next_multi).then_some(checkpoint.next_multi_offset));
        let stored = self.read("pg_multixact/offsets", id / OFFSETS_PER_PAGE, id % OFFSETS_PER_PAGE * 4)?;
        Ok(known.or(stored.map(u32::from_le_bytes).filter(|&offset| offset != 0)))
    }

    /// Reads from a page of one of the server's small logs; `None` if it was never written.
    fn read<const N: usize>(
        &mut self,
        log: &'static str,
        page: u32,
        at: u32,
    ) -> Result<Option<[u8; N]>, BootstrapError> {
        let number = page / PAGES_PER_SEGMENT;
        let segment = match self.segments.entry((log, number)) {
            Entry::Occupied(loaded) => loaded.into_mut(),
            Entry::Vacant(slot) => {
                slot.insert(self.directory.read(&format!("{log}/{number:04X}"))?.unwrap_or_default())
            }
        };
        Ok(bytes_at(segment, (page % PAGES_PER_SEGMENT) as usize * BLOCK_SIZE + at as usize))
    }
}
