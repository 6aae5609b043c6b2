//! Pruning and freezing in one form for all versions. Their records changed in PostgreSQL 14, 16 and 17.

use nom::Parser;
use nom::multi::count;
use nom::number::complete::{le_u8, le_u16, le_u32};

use super::fields::{Parsed, bytes, items, main_data};
use super::heap::OPCODE_MASK;
use crate::body::{Body, MalformedRecord};
use crate::layout::PruneFormat::{Clean, Combined, FreezePlans, FreezeTuples};
use crate::layout::prune_format;

const HAS_FREEZE_PLANS: u8 = 0x10;
const HAS_REDIRECTIONS: u8 = 0x20;
const HAS_DEAD_ITEMS: u8 = 0x40;
const HAS_NOW_UNUSED_ITEMS: u8 = 0x80;

/// What pruning or freezing did to the page that is a record's block 0.
#[derive(Debug, Default)]
pub struct Prune<'wal> {
    lists: PruneLists<'wal>,
    /// The line pointers whose tuples got a new header.
    pub frozen: Vec<(u16, Freeze)>,
}

/// The header fields that freezing sets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Freeze {
    /// The new `t_xmax`.
    pub xmax: u32,
    /// The new `t_infomask`.
    pub infomask: u16,
}

impl<'wal> Prune<'wal> {
    /// Reads a record of [`Rmgr::HEAP2`](crate::Rmgr::HEAP2).
    ///
    /// Returns `None` for other kinds of record, and when a page image stands in for the details.
    pub fn parse(body: &Body<'wal>) -> Result<Option<Prune<'wal>>, MalformedRecord> {
        let Some(block) = body.block(0).filter(|block| block.applied_image().is_none()) else {
            return Ok(None);
        };
        let parser = match (prune_format(body.version), body.info & OPCODE_MASK) {
            (Clean, 0x20) | (FreezeTuples, 0x30) => freeze_each_tuple,
            (Clean | FreezeTuples | FreezePlans, 0x10) | (FreezePlans, 0x30) | (Combined, 0x10..=0x30) => {
                from_lists
            }
            // This includes the second pass of VACUUM, which frees line pointers that already have no tuple.
            (Clean | FreezeTuples | FreezePlans | Combined, _) => return Ok(None),
        };
        main_data(body, "prune or freeze", |_| parser(body, block.data)).map(Some)
    }

    /// The line pointers that no longer have a tuple.
    #[inline]
    pub fn removed(&self) -> impl Iterator<Item = u16> + use<'wal> {
        // A redirected line pointer loses its tuple. The line pointer that it leads to is unchanged.
        let redirected = self.lists.redirected.iter().map(|&[low, high, ..]| [low, high]);
        let freed = self.lists.dead.iter().chain(self.lists.unused).copied();
        redirected.chain(freed).map(u16::from_le_bytes)
    }
}

/// Up to PostgreSQL 15, a freeze record has the new header fields of each tuple.
fn freeze_each_tuple<'wal>(body: &Body<'wal>, data: &'wal [u8]) -> Parsed<'wal, Prune<'wal>> {
    let (_, (_cutoff, tuples)) = (le_u32, le_u16).parse(body.main)?;
    let entry = (le_u32, le_u16, le_u16, le_u16, le_u16)
        .map(|(xmax, offset, _infomask2, infomask, _flags)| (offset, Freeze { xmax, infomask }));
    count(entry, tuples.into()).map(|frozen| Prune { frozen, ..Prune::default() }).parse(data)
}

fn from_lists<'wal>(body: &Body<'wal>, data: &'wal [u8]) -> Parsed<'wal, Prune<'wal>> {
    let (mut offsets, lists) = PruneLists::parse(body, data)?;
    let mut frozen = Vec::new();
    for plan in lists.plans {
        let (_, (xmax, _infomask2, infomask, _flags, tuples)) =
            (le_u32, le_u16, le_u16, le_u16, le_u16).parse(&plan[..])?;
        let (rest, planned) = count(le_u16, tuples.into()).parse(offsets)?;
        frozen.extend(planned.into_iter().map(|offset| (offset, Freeze { xmax, infomask })));
        offsets = rest;
    }
    Ok((offsets, Prune { lists, frozen }))
}

/// The arrays in the block data of a record that prunes a page, or that freezes its tuples by plans.
#[derive(Debug, Default)]
pub(super) struct PruneLists<'wal> {
    /// Each plan has the new header fields of some tuples, and their count.
    pub(super) plans: &'wal [[u8; 12]],
    pub(super) redirected: &'wal [[u8; 4]],
    pub(super) dead: &'wal [[u8; 2]],
    pub(super) unused: &'wal [[u8; 2]],
}

impl<'wal> PruneLists<'wal> {
    /// Reads block 0's `data`. The input that remains is the line pointers of each plan in turn.
    pub(super) fn parse(body: &Body<'wal>, data: &'wal [u8]) -> Parsed<'wal, PruneLists<'wal>> {
        match (prune_format(body.version), body.info & OPCODE_MASK) {
            (Clean | FreezeTuples | FreezePlans, 0x10) => {
                let (_, (_horizon, redirected, dead)) = (le_u32, le_u16, le_u16).parse(body.main)?;
                let (data, redirected) = items(data, redirected.into())?;
                let (data, dead) = items(data, dead.into())?;
                Ok((&[], PruneLists { plans: &[], redirected, dead, unused: data.as_chunks().0 }))
            }
            (Clean | FreezeTuples | FreezePlans, _) => {
                let (_, (_horizon, plans)) = (le_u32, le_u16).parse(body.main)?;
                let (data, plans) = items(data, plans.into())?;
                Ok((data, PruneLists { plans, ..PruneLists::default() }))
            }
            (Combined, _) => {
                let (_, (_reason, flags)) = (le_u8, le_u8).parse(body.main)?;
                let (data, plans) = list_if(flags & HAS_FREEZE_PLANS != 0, 2, data)?;
                let (data, redirected) = list_if(flags & HAS_REDIRECTIONS != 0, 0, data)?;
                let (data, dead) = list_if(flags & HAS_DEAD_ITEMS != 0, 0, data)?;
                let (data, unused) = list_if(flags & HAS_NOW_UNUSED_ITEMS != 0, 0, data)?;
                Ok((data, PruneLists { plans, redirected, dead, unused }))
            }
        }
    }
}

/// Reads a count of 16 bits, `padding` bytes, and that many items.
fn list_if<const N: usize>(is_present: bool, padding: usize, input: &[u8]) -> Parsed<'_, &[[u8; N]]> {
    if !is_present {
        return Ok((input, &[]));
    }
    let (input, count) = le_u16(input)?;
    items(bytes(input, padding)?.0, count.into())
}
