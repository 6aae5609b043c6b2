//! Pruning and freezing, whose records changed in 14, 16 and 17, in one form for all versions.

use nom::Parser;
use nom::combinator::cond;
use nom::multi::{count, length_count, many0};
use nom::number::complete::{le_u8, le_u16, le_u32};
use unwal_core::PgVersion::{V13, V14, V15, V16};

use super::fields::{Parsed, main_data};
use crate::body::{Body, MalformedRecord};

const HAS_FREEZE_PLANS: u8 = 0x10;
const HAS_REDIRECTIONS: u8 = 0x20;
const HAS_DEAD_ITEMS: u8 = 0x40;
const HAS_NOW_UNUSED_ITEMS: u8 = 0x80;

/// What pruning or freezing did to the page that is a record's block 0.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Prune {
    /// The line pointers that no longer have a tuple.
    pub removed: Vec<u16>,
    /// The line pointers whose tuples got a new header.
    pub frozen: Vec<(u16, Freeze)>,
}

/// The header fields that freezing sets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Freeze {
    /// The new `t_xmax`.
    pub xmax: u32,
    /// The new `t_infomask`.
    pub infomask: u16,
}

impl Prune {
    /// Reads a record of [`Rmgr::HEAP2`](crate::Rmgr::HEAP2).
    ///
    /// Returns `None` for other kinds of record, and when a page image stands in for the details.
    pub fn parse(body: &Body<'_>) -> Result<Option<Prune>, MalformedRecord> {
        let Some(block) = body.block(0).filter(|block| block.image.is_none()) else { return Ok(None) };
        let parser: for<'wal> fn(&'wal [u8], &'wal [u8]) -> Parsed<'wal, Prune> =
            match (body.version, body.info & 0x70) {
                (V13 | V14 | V15 | V16, 0x10) => prune_until_16,
                (V13, 0x20) | (V14 | V15, 0x30) => freeze_until_15,
                (V16, 0x30) => freeze_in_16,
                // The second pass of VACUUM frees line pointers that already have no tuple.
                (V13 | V14 | V15 | V16, _) => return Ok(None),
                (_, 0x10 | 0x20 | 0x30) => prune_and_freeze,
                _ => return Ok(None),
            };
        main_data(body, "prune or freeze", |main| parser(main, block.data)).map(Some)
    }
}

fn prune_until_16<'wal>(main: &'wal [u8], data: &'wal [u8]) -> Parsed<'wal, Prune> {
    let (_, (_horizon, redirections)) = (le_u32, le_u16).parse(main)?;
    let (data, (mut removed, dead_or_unused)) =
        (count(redirection, redirections.into()), many0(le_u16)).parse(data)?;
    removed.extend(dead_or_unused);
    Ok((data, Prune { removed, frozen: Vec::new() }))
}

fn freeze_until_15<'wal>(main: &'wal [u8], data: &'wal [u8]) -> Parsed<'wal, Prune> {
    let (_, (_cutoff, tuples)) = (le_u32, le_u16).parse(main)?;
    let entry = (le_u32, le_u16, le_u16, le_u16, le_u16)
        .map(|(xmax, offset, _infomask2, infomask, _flags)| (offset, Freeze { xmax, infomask }));
    count(entry, tuples.into()).map(|frozen| Prune { removed: Vec::new(), frozen }).parse(data)
}

fn freeze_in_16<'wal>(main: &'wal [u8], data: &'wal [u8]) -> Parsed<'wal, Prune> {
    let (_, (_horizon, plans)) = (le_u32, le_u16).parse(main)?;
    let (data, plans) = count(plan, plans.into()).parse(data)?;
    let (data, frozen) = planned_offsets(data, &plans)?;
    Ok((data, Prune { removed: Vec::new(), frozen }))
}

fn prune_and_freeze<'wal>(main: &'wal [u8], data: &'wal [u8]) -> Parsed<'wal, Prune> {
    let (_, (_reason, flags)) = (le_u8, le_u8).parse(main)?;
    let padded_count = (le_u16, le_u16).map(|(plans, _padding)| plans);
    let (data, (plans, redirected, dead, unused)) = (
        cond(flags & HAS_FREEZE_PLANS != 0, length_count(padded_count, plan)),
        cond(flags & HAS_REDIRECTIONS != 0, length_count(le_u16, redirection)),
        cond(flags & HAS_DEAD_ITEMS != 0, length_count(le_u16, le_u16)),
        cond(flags & HAS_NOW_UNUSED_ITEMS != 0, length_count(le_u16, le_u16)),
    )
        .parse(data)?;
    let (data, frozen) = planned_offsets(data, &plans.unwrap_or_default())?;
    let removed = [redirected, dead, unused].into_iter().flatten().flatten().collect();
    Ok((data, Prune { removed, frozen }))
}

/// A redirected line pointer loses its tuple; the one that it points to stays where it is.
fn redirection(input: &[u8]) -> Parsed<'_, u16> {
    (le_u16, le_u16).map(|(from, _to)| from).parse(input)
}

fn plan(input: &[u8]) -> Parsed<'_, (Freeze, u16)> {
    let (input, (xmax, _infomask2, infomask, _flags, tuples)) =
        (le_u32, le_u16, le_u16, le_u16, le_u16).parse(input)?;
    Ok((input, (Freeze { xmax, infomask }, tuples)))
}

fn planned_offsets<'wal>(mut input: &'wal [u8], plans: &[(Freeze, u16)]) -> Parsed<'wal, Vec<(u16, Freeze)>> {
    let mut frozen = Vec::new();
    for &(freeze, tuples) in plans {
        let (rest, entries) = count(le_u16.map(|offset| (offset, freeze)), tuples.into()).parse(input)?;
        frozen.extend(entries);
        input = rest;
    }
    Ok((input, frozen))
}
