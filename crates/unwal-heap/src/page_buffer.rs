//! A heap page in the server's own layout, so that an image is taken in by one copy.
//!
//! The page may lack tuples that the server's has, but it never has a wrong one. Any bytes are safe to read and to
//! change: a line pointer that leads outside the page has no tuple.

use std::ops::Range;

use bytemuck::TransparentWrapper;
use unwal_core::Xid;
use unwal_types::tuple::UNLOGGED_HEADER;
use unwal_wal::{BLOCK_SIZE, PageImage};

const PAGE_HEADER: usize = 24;
/// Where the header holds `pd_lower`, the end of the line pointers.
const LOWER: usize = 12;
/// Where the header holds `pd_upper`, the start of the tuples.
const UPPER: usize = 14;
/// Where the header holds `pd_special`. A heap page has no special space.
const SPECIAL: usize = 16;
const SIZE_AND_VERSION: usize = 18;
const LAYOUT_VERSION: usize = 4;
const LP_NORMAL: u32 = 1;
/// Here such a line pointer keeps the room of its tuple, until another tuple takes that.
const LP_DEAD: u32 = 3;

/// The bytes of one page.
#[derive(Debug, TransparentWrapper)]
#[repr(transparent)]
pub struct PageBuffer(pub(crate) [u8; BLOCK_SIZE]);

impl Default for PageBuffer {
    fn default() -> PageBuffer {
        let mut page = PageBuffer([0; BLOCK_SIZE]);
        page.clear();
        page
    }
}

/// The normal line pointers of `page`, each with the whole tuple that it leads to, or `None` if it leads nowhere.
pub fn whole_tuples(page: &[u8; BLOCK_SIZE]) -> impl Iterator<Item = (u16, Option<&[u8]>)> {
    let count = field(page, LOWER).min(BLOCK_SIZE).saturating_sub(PAGE_HEADER) / 4;
    (1..=count as u16).filter_map(move |offset| Some((offset, page.get(tuple_range(page, offset)?))))
}

/// Whether `page` is laid out as the server lays out a heap page, and every tuple has a header.
pub(crate) fn is_heap_page(page: &[u8; BLOCK_SIZE]) -> bool {
    let (lower, upper) = (field(page, LOWER), field(page, UPPER));
    let is_sound = |tuple: Range<usize>| {
        tuple.start >= upper
            && tuple.start.is_multiple_of(8)
            && tuple.end <= BLOCK_SIZE
            && tuple.len() > UNLOGGED_HEADER + 4
    };
    (PAGE_HEADER..=upper).contains(&lower)
        && upper <= BLOCK_SIZE
        && field(page, SPECIAL) == BLOCK_SIZE
        && field(page, SIZE_AND_VERSION) == BLOCK_SIZE | LAYOUT_VERSION
        && (1..=((lower - PAGE_HEADER) / 4) as u16)
            .filter_map(|offset| tuple_range(page, offset))
            .all(is_sound)
}

#[inline(always)]
fn field(page: &[u8; BLOCK_SIZE], at: usize) -> usize {
    u16::from_le_bytes([page[at], page[at + 1]]).into()
}

/// Where the line pointer with this number lies in a page. Line pointers count from 1.
#[inline(always)]
fn pointer_range(offset: u16) -> Option<Range<usize>> {
    let start = PAGE_HEADER + 4 * usize::from(offset.checked_sub(1)?);
    (start + 4 <= BLOCK_SIZE).then_some(start..start + 4)
}

#[inline(always)]
fn tuple_range(page: &[u8; BLOCK_SIZE], offset: u16) -> Option<Range<usize>> {
    let at = pointer_range(offset).filter(|at| at.end <= field(page, LOWER))?;
    range_if(LP_NORMAL, *page[at].first_chunk()?)
}

/// The bytes that a line pointer leads to, if it is in this state.
#[inline(always)]
fn range_if(state: u32, pointer: [u8; 4]) -> Option<Range<usize>> {
    let pointer = u32::from_le_bytes(pointer);
    let start = (pointer & 0x7FFF) as usize;
    (pointer >> 15 & 3 == state).then_some(start..start + (pointer >> 17) as usize)
}

#[inline(always)]
fn line_pointer(state: u32, range: &Range<usize>) -> [u8; 4] {
    (range.start as u32 | state << 15 | (range.len() as u32) << 17).to_le_bytes()
}

impl PageBuffer {
    /// Replaces the page with `image`. Returns `None`, and leaves the page empty, if the image is corrupt.
    pub fn restore(&mut self, image: PageImage<'_>) -> Option<()> {
        let outcome = image.restore_into(&mut self.0);
        if outcome.is_none() {
            self.clear();
        }
        outcome
    }

    /// The tuple with this line pointer, as the WAL would log it.
    #[inline(always)]
    pub fn tuple(&self, offset: u16) -> Option<&[u8]> {
        self.0.get(tuple_range(&self.0, offset)?)?.get(UNLOGGED_HEADER..)
    }

    /// The header and the first line pointers, which are all that a page has if its rows take 100 bytes or more.
    #[inline(always)]
    pub(crate) fn first_line_pointers(&self) -> &[u8; 320] {
        self.0.first_chunk().expect("a page is longer")
    }

    pub(crate) fn clear(&mut self) {
        self.set_field(LOWER, PAGE_HEADER);
        self.set_field(UPPER, BLOCK_SIZE);
    }

    #[inline]
    pub(crate) fn remove(&mut self, offset: u16) {
        if let Some((at, tuple)) = pointer_range(offset).zip(tuple_range(&self.0, offset)) {
            self.0[at].copy_from_slice(&line_pointer(LP_DEAD, &tuple));
        }
    }

    /// Puts a logged tuple under a line pointer. Returns `None` if not even an empty page could hold it.
    #[inline(always)]
    pub(crate) fn insert(&mut self, offset: u16, logged: &[u8]) -> Option<()> {
        self.try_insert(offset, logged).or_else(|| self.insert_into_full(offset, logged))
    }

    #[inline(never)]
    fn insert_into_full(&mut self, offset: u16, logged: &[u8]) -> Option<()> {
        self.make_room_and_insert(offset, logged).or_else(|| {
            // The server found room, so the page holds tuples that the server's no longer has.
            self.clear();
            self.try_insert(offset, logged)
        })
    }

    /// Inserts into the free space between the line pointers and the tuples.
    #[inline(always)]
    fn try_insert(&mut self, offset: u16, logged: &[u8]) -> Option<()> {
        let start = field(&self.0, UPPER).checked_sub(UNLOGGED_HEADER + logged.len())?;
        self.place(offset, logged, start, start)
    }

    /// Puts the tuple at `start`, and makes `upper` the start of all tuples, unless the line pointers reach past that.
    #[inline(always)]
    fn place(&mut self, offset: u16, logged: &[u8], start: usize, upper: usize) -> Option<()> {
        let pointer = pointer_range(offset)?;
        let lower = field(&self.0, LOWER);
        let tuple = start..start + UNLOGGED_HEADER + logged.len();
        if lower < PAGE_HEADER || upper < lower.max(pointer.end) || start < upper || tuple.end > BLOCK_SIZE {
            return None;
        }
        if lower < pointer.start {
            self.0[lower..pointer.start].fill(0);
        }
        self.set_field(LOWER, lower.max(pointer.end));
        self.set_field(UPPER, upper);
        self.0[pointer].copy_from_slice(&line_pointer(LP_NORMAL, &tuple));
        self.0[start + UNLOGGED_HEADER..tuple.end].copy_from_slice(logged);
        Some(())
    }

    /// Returns `None` unless the tuple fits beside all others.
    #[inline]
    fn make_room_and_insert(&mut self, offset: u16, logged: &[u8]) -> Option<()> {
        self.remove(offset);
        self.reuse_room(offset, logged).or_else(|| {
            self.compact();
            self.try_insert(offset, logged)
        })
    }

    /// Inserts into the room of a removed tuple, which spares a full page a compaction at every update.
    fn reuse_room(&mut self, offset: u16, logged: &[u8]) -> Option<()> {
        let pointers = self.0.get(PAGE_HEADER..field(&self.0, LOWER))?.as_chunks().0;
        let room_of = |index: usize| {
            let room = range_if(LP_DEAD, *pointers.get(index)?)?;
            (room.len() >= UNLOGGED_HEADER + logged.len()).then_some((index, room.start))
        };
        let own = usize::from(offset.checked_sub(1)?);
        let (index, start) = room_of(own).or_else(|| (0..pointers.len()).find_map(room_of))?;
        self.0[PAGE_HEADER + 4 * index..][..4].fill(0);
        self.place(offset, logged, start, field(&self.0, UPPER))
    }

    /// Adds a tuple that `xmin` has inserted, with a whole header. Returns `None` unless it fits beside all others.
    pub(crate) fn insert_with_xmin(&mut self, offset: u16, logged: &[u8], xmin: Xid) -> Option<()> {
        self.try_insert(offset, logged).or_else(|| self.make_room_and_insert(offset, logged))?;
        let header = self.header_mut(offset)?;
        header[..UNLOGGED_HEADER].fill(0);
        header[..4].copy_from_slice(&xmin.0.to_le_bytes());
        Some(())
    }

    /// The tuple's header, up to and including `t_infomask`.
    pub(crate) fn header_mut(&mut self, offset: u16) -> Option<&mut [u8; UNLOGGED_HEADER + 4]> {
        let range = tuple_range(&self.0, offset)?;
        self.0.get_mut(range)?.first_chunk_mut()
    }

    /// Moves the tuples together. Pruning only marks them dead, so this waits until room is needed.
    #[inline(never)]
    fn compact(&mut self) {
        let before: [u8; BLOCK_SIZE] = self.0;
        self.clear();
        for (kept, tuple) in whole_tuples(&before) {
            if let Some((unlogged, logged)) = tuple.and_then(|tuple| tuple.split_at_checked(UNLOGGED_HEADER))
                && self.try_insert(kept, logged).is_some()
            {
                let start = field(&self.0, UPPER);
                self.0[start..start + UNLOGGED_HEADER].copy_from_slice(unlogged);
            }
        }
    }

    #[inline(always)]
    fn set_field(&mut self, at: usize, value: usize) {
        self.0[at..at + 2].copy_from_slice(&(value as u16).to_le_bytes());
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn a_page_holds_what_a_map_does_through_any_inserts_and_removals_that_fit() {
        let mut page = PageBuffer::default();
        let mut expected = BTreeMap::new();
        for step in 0..20_000u64 {
            let random = (step.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 20) as usize;
            let offset = (random % 61 + 1) as u16;
            let tuple = vec![step as u8; [100, 100, 7, 140, 300][random / 61 % 5]];
            expected.remove(&offset);
            let used: usize = expected.values().map(|tuple: &Vec<u8>| UNLOGGED_HEADER + tuple.len()).sum();
            if random.is_multiple_of(7)
                || PAGE_HEADER + 4 * 61 + used + UNLOGGED_HEADER + tuple.len() > BLOCK_SIZE
            {
                page.remove(offset);
            } else {
                page.insert_with_xmin(offset, &tuple, Xid(step as u32)).unwrap();
                expected.insert(offset, tuple);
            }
            assert!((1..=62).all(|at| page.tuple(at) == expected.get(&at).map(Vec::as_slice)), "step {step}");
        }
    }

    #[test]
    fn the_room_of_removed_tuples_is_used_again_and_the_others_stay() {
        let mut page = PageBuffer::default();
        page.insert(3, &[3; 2000]).unwrap();
        for round in 0..50 {
            page.insert(1, &[round; 3000]).unwrap();
            page.insert(7, &[7; 1000]).unwrap();
            assert_eq!(page.tuple(1), Some(&[round; 3000][..]));
            page.remove(7);
        }
        assert_eq!(page.tuple(3), Some(&[3; 2000][..]));
        assert_eq!([0, 2, 7, 8, u16::MAX].map(|offset| page.tuple(offset)), [None; 5]);
        assert_eq!(page.insert(1, &[0; BLOCK_SIZE]), None);
    }

    #[test]
    fn a_page_of_any_bytes_takes_a_tuple_and_gives_it_back() {
        for byte in 0..=255 {
            let mut page = PageBuffer([byte; BLOCK_SIZE]);
            page.remove(9);
            page.insert(5, b"tuple").unwrap();
            assert_eq!(page.tuple(5), Some(&b"tuple"[..]));
        }
    }
}
