//! What one budget comes to: the counters, the peaks, and who is to blame.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use unwal_core::{ByteSize, Lsn};

use super::files::{FileId, Files};
use super::forecast::{Budget, Culprit, Share, SlotCounters};
use super::timeline::Timeline;

const MAX_CULPRITS: usize = 10;

/// Spill files.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Disk {
    pub(super) bytes: u64,
    pub(super) files: u64,
}

/// What a top-level transaction has added to the counters.
#[derive(Debug, Clone, Default)]
pub(super) struct Tally {
    pub(super) counters: SlotCounters,
    /// Bytes spilled, and bytes streamed.
    pub(super) by_file: FxHashMap<FileId, [u64; 2]>,
}

impl Tally {
    pub(super) fn add(&mut self, other: &Tally) {
        self.counters.add(&other.counters);
        for (&file, [spilled, streamed]) in &other.by_file {
            let sums = self.by_file.entry(file).or_default();
            *sums = [sums[0] + spilled, sums[1] + streamed];
        }
    }
}

#[derive(Debug, Clone)]
pub(super) struct Ledger {
    reported: SlotCounters,
    pub(super) pending: SlotCounters,
    pub(super) peak_disk: Disk,
    pub(super) timeline: Timeline,
    ended: Tally,
    culprits: Vec<Culprit>,
}

impl Ledger {
    pub(super) fn new(start: Lsn) -> Ledger {
        let (reported, pending, peak_disk, ended, culprits) = Default::default();
        Ledger { reported, pending, peak_disk, timeline: Timeline::new(start), ended, culprits }
    }

    /// `UpdateDecodingStats`: counts without bytes wait until some bytes come.
    pub(super) fn report(&mut self) {
        if self.pending.spill_bytes + self.pending.stream_bytes + self.pending.total_bytes > 0 {
            self.reported.add(&std::mem::take(&mut self.pending));
        }
    }

    pub(super) fn blame(&mut self, tally: &Tally, describe: impl FnOnce() -> Culprit) {
        let SlotCounters { spill_count, spill_bytes, stream_bytes, .. } = tally.counters;
        if spill_bytes + stream_bytes == 0 {
            return;
        }
        self.ended.add(tally);
        let is_worse =
            |other: &Culprit| (other.spill_bytes, other.stream_bytes) >= (spill_bytes, stream_bytes);
        let place = self.culprits.partition_point(is_worse);
        if place < MAX_CULPRITS {
            self.culprits.insert(place, Culprit { spill_count, spill_bytes, stream_bytes, ..describe() });
            self.culprits.truncate(MAX_CULPRITS);
        }
    }

    pub(super) fn into_budget(self, work_mem: ByteSize, files: &Files, end: Lsn) -> Budget {
        let mut by_cause = BTreeMap::new();
        for (file, [spilled, streamed]) in self.ended.by_file {
            let cause = files.cause(file);
            let empty = || Share { cause: cause.clone(), spill_bytes: 0, stream_bytes: 0 };
            let share = by_cause.entry(cause).or_insert_with(empty);
            share.spill_bytes += spilled;
            share.stream_bytes += streamed;
        }
        let mut tables: Vec<Share> =
            by_cause.into_values().filter(|share| share.spill_bytes + share.stream_bytes > 0).collect();
        tables.sort_by_key(|share| Reverse((share.spill_bytes, share.stream_bytes)));
        Budget {
            work_mem,
            counters: self.reported,
            peak_spill_bytes: self.peak_disk.bytes,
            peak_spill_files: self.peak_disk.files,
            transactions: self.culprits,
            tables,
            timeline: self.timeline.samples(end),
        }
    }
}
