//! Counts stretches of WAL on several threads at once.
//!
//! A part counts only if it starts with the very record that the part before it stopped at. So the
//! numbers, and any error, are those of one reader that goes through it all.

use std::thread;

use unwal_core::Lsn;
use unwal_core::threads::beside;

use super::filter::Filter;
use super::names::Names;
use super::scan::{InspectError, Scan, page_of};
use super::stats::Stats;

const SHORTEST_PART: u64 = 1 << 20;
/// Bounds the work that is wasted after an error.
const LONGEST_PART: u64 = 256 << 20;

/// Adds `scan`'s records to `stats`. The WAL is thought to reach `end`.
pub(super) fn count(
    mut scan: Scan,
    end: Lsn,
    jobs: u64,
    filter: &Filter,
    stats: &mut Stats,
) -> Result<(), InspectError> {
    let count = |part: &Scan| {
        let mut stats = Stats::default();
        let stopped_at = stats.count(part, filter, &mut Names::new(None));
        (stats, stopped_at)
    };
    loop {
        let (from, left) = (scan.start(), end.0.saturating_sub(scan.start().0));
        let length = (left / jobs).clamp(SHORTEST_PART, LONGEST_PART);
        let bound = |index: u64| match index * length + SHORTEST_PART <= left {
            true => page_of(Lsn(from.0 + index * length)),
            false => Lsn::MAX,
        };
        let later = (1..jobs).map(|index| bound(index)..bound(index + 1)).filter(|part| !part.is_empty());
        let parts: Vec<_> = thread::scope(|scope| {
            let start = |range| {
                let part = scan.part(range);
                thread::Builder::new().spawn_scoped(scope, beside(move || count(&part))).ok()
            };
            let threads: Vec<_> = later.map_while(start).collect();
            let first = count(&scan.part(from..bound(1)));
            let join = |thread: thread::ScopedJoinHandle<'_, _>| {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            };
            [first].into_iter().chain(threads.into_iter().map(join)).collect()
        });
        for (index, (part, stopped_at)) in parts.into_iter().enumerate() {
            if index > 0 && part.first_lsn() != Some(scan.start()) {
                break;
            }
            stats.append(part);
            match stopped_at? {
                Some(next) => scan = scan.part(next..Lsn::MAX),
                None => return Ok(()),
            }
        }
    }
}
