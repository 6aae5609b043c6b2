//! Finds the slot of an open transaction or subtransaction by its xid.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

use unwal_core::Xid;

const RECENT: usize = 64;

#[derive(Debug)]
pub(crate) struct Slots {
    by_xid: HashMap<Xid, u32, BuildHasherDefault<XidHasher>>,
    /// Some of those, to spare the hash.
    recent: [Option<(Xid, u32)>; RECENT],
    /// The highest that there has been. Until they wrap around, most new ones are higher.
    highest: u32,
}

impl Slots {
    pub(crate) fn new() -> Slots {
        Slots { by_xid: HashMap::default(), recent: [None; RECENT], highest: 0 }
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

/// Keeps eight xids that follow each other in one line of the cache, as a loop's subtransactions do.
#[derive(Debug, Default)]
struct XidHasher(u32);

impl Hasher for XidHasher {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.iter().fold(self.0, |sum, &byte| sum << 8 | u32::from(byte));
    }

    #[inline(always)]
    fn write_u32(&mut self, xid: u32) {
        self.0 = xid;
    }

    /// The map takes the place from the lowest bits, and tells neighbours apart by the highest.
    #[inline(always)]
    fn finish(&self) -> u64 {
        let mixed = |number: u32| u64::from(number).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        mixed(self.0) >> 32 << 32 | u64::from(((mixed(self.0 / 8) >> 32) as u32).wrapping_add(self.0 % 8))
    }
}
