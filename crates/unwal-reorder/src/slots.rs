//! Finds the slot of an open transaction or subtransaction by its xid.

use rustc_hash::FxHashMap;
use unwal_core::Xid;

const RECENT: usize = 64;

#[derive(Debug)]
pub(crate) struct Slots {
    by_xid: FxHashMap<Xid, u32>,
    /// Some of those, to spare the hash.
    recent: [Option<(Xid, u32)>; RECENT],
    /// The highest that there has been. Until they wrap around, most new ones are higher.
    highest: u32,
}

impl Slots {
    pub(crate) fn new() -> Slots {
        Slots { by_xid: FxHashMap::default(), recent: [None; RECENT], highest: 0 }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_xid.is_empty()
    }

    #[inline(never)]
    pub(crate) fn get(&self, xid: Xid) -> Option<usize> {
        self.by_xid.get(&xid).map(|&slot| slot as usize)
    }

    /// The same, and quicker the next time.
    #[inline(always)]
    pub(crate) fn find(&mut self, xid: Xid) -> Option<usize> {
        match self.recent[place(xid)] {
            Some((recent, slot)) if recent == xid => Some(slot as usize),
            _ if xid.0 > self.highest => None,
            _ => self.get(xid).inspect(|&slot| self.recent[place(xid)] = Some((xid, slot as u32))),
        }
    }

    #[inline]
    pub(crate) fn insert(&mut self, xid: Xid, slot: usize) {
        self.recent[place(xid)] = Some((xid, slot as u32));
        self.highest = self.highest.max(xid.0);
        self.by_xid.insert(xid, slot as u32);
    }

    #[inline]
    pub(crate) fn remove(&mut self, xid: Xid) -> Option<usize> {
        if xid.0 > self.highest {
            return None;
        }
        self.recent[place(xid)].take_if(|(recent, _)| *recent == xid);
        self.by_xid.remove(&xid).map(|slot| slot as usize)
    }
}

#[inline(always)]
fn place(xid: Xid) -> usize {
    xid.0 as usize % RECENT
}
