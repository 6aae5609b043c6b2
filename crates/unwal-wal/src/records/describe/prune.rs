//! Describes pruning, vacuuming and freezing, whose three opcodes changed in 14, 16 and 17.

use std::fmt::{self, Write};

use unwal_core::PgVersion::{V13, V14, V15, V16};

use super::{Fields, Items, Read};
use crate::body::Body;

const IS_CATALOG_REL: u8 = 0x02;
const HAS_CONFLICT_HORIZON: u8 = 0x08;
const HAS_FREEZE_PLANS: u8 = 0x10;
const HAS_REDIRECTIONS: u8 = 0x20;
const HAS_DEAD_ITEMS: u8 = 0x40;
const HAS_NOW_UNUSED_ITEMS: u8 = 0x80;
const PLAN_SIZE: usize = 12;

/// The data of block 0, unless a page image stands in for it.
pub(super) fn block_data<'wal>(body: &Body<'wal>) -> Option<Fields<'wal>> {
    body.block(0).map(|block| Fields(block.data)).filter(|data| !data.0.is_empty())
}

pub(super) fn prune(body: &Body<'_>, main: &mut Fields<'_>, out: &mut String) -> fmt::Result {
    let data = block_data(body);
    match (body.version, body.info & 0x70) {
        (V13, 0x10) => write!(out, "remxid {}", main.u32()?),
        (V13, 0x30) => write!(out, "remxid {}", main.skip(12)?.u32()?),
        (V14 | V15, 0x10) => {
            write!(out, "latestRemovedXid {} nredirected {} ndead {}", main.u32()?, main.u16()?, main.u16()?)
        }
        (V14 | V15, 0x20) => write!(out, "nunused {}", main.u16()?),
        (V13 | V14 | V15, _) => write!(out, "cutoff xid {} ntuples {}", main.u32()?, main.u16()?),
        (V16, 0x10) => {
            let (horizon, redirected, dead) = (main.u32()?, main.u16()?, main.u16()?);
            write!(out, "snapshotConflictHorizon: {horizon}, nredirected: {redirected}, ndead: {dead}")?;
            let Some(mut data) = data else { return Ok(()) };
            let (redirected, dead) = (data.items(redirected, 4)?, data.items(dead, 2)?);
            let unused = Items { bytes: data.0, size: 2 };
            write!(out, ", nunused: {}", unused.len())?;
            write_redirections(redirected, out)?;
            dead.write_offsets("dead", out)?;
            unused.write_offsets("unused", out)
        }
        (V16, 0x20) => {
            let count = main.u16()?;
            write!(out, "nunused: {count}")?;
            data.map_or(Ok(()), |mut data| data.items(count, 2)?.write_offsets("unused", out))
        }
        (V16, _) => {
            let (horizon, count) = (main.u32()?, main.u16()?);
            write!(out, "snapshotConflictHorizon: {horizon}, nplans: {count}")?;
            data.map_or(Ok(()), |mut data| write_plans(data.items(count, PLAN_SIZE)?, data, out))
        }
        _ => prune_and_freeze(main, data, out),
    }
}

fn prune_and_freeze(main: &mut Fields<'_>, data: Option<Fields<'_>>, out: &mut String) -> fmt::Result {
    let flags = main.skip(1)?.u8()?;
    if flags & HAS_CONFLICT_HORIZON != 0 {
        write!(out, "snapshotConflictHorizon: {}", main.u32()?)?;
    }
    write!(out, ", isCatalogRel: {}", if flags & IS_CATALOG_REL != 0 { 'T' } else { 'F' })?;
    let Some(mut data) = data else { return Ok(()) };
    let mut part = |flag: u8, padding: usize, size: usize| -> Read<Items<'_>> {
        if flags & flag == 0 {
            return Ok(Items::NONE);
        }
        let count = data.u16()?;
        data.skip(padding)?.items(count, size)
    };
    let (plans, redirected) = (part(HAS_FREEZE_PLANS, 2, PLAN_SIZE)?, part(HAS_REDIRECTIONS, 0, 4)?);
    let (dead, unused) = (part(HAS_DEAD_ITEMS, 0, 2)?, part(HAS_NOW_UNUSED_ITEMS, 0, 2)?);
    write!(out, ", nplans: {}, nredirected: {}", plans.len(), redirected.len())?;
    write!(out, ", ndead: {}, nunused: {}", dead.len(), unused.len())?;
    if !plans.is_empty() {
        write_plans(plans, data, out)?;
    }
    if !redirected.is_empty() {
        write_redirections(redirected, out)?;
    }
    let mut lists = [("dead", dead), ("unused", unused)].into_iter().filter(|(_, list)| !list.is_empty());
    lists.try_for_each(|(label, list)| list.write_offsets(label, out))
}

fn write_redirections(redirections: Items<'_>, out: &mut String) -> fmt::Result {
    redirections.write_list("redirected", out, |item, out| write!(out, "{}->{}", item.u16()?, item.u16()?))
}

/// Each plan takes its share of `offsets` in turn.
fn write_plans(plans: Items<'_>, mut offsets: Fields<'_>, out: &mut String) -> fmt::Result {
    plans.write_list("plans", out, |plan, out| {
        let (xmax, infomask2, infomask, count) =
            (plan.u32()?, plan.u16()?, plan.u16()?, plan.skip(2)?.u16()?);
        write!(out, "{{ xmax: {xmax}, infomask: {infomask}, infomask2: {infomask2}, ntuples: {count}")?;
        offsets.items(count, 2)?.write_offsets("offsets", out)?;
        out.write_str(" }")
    })
}
