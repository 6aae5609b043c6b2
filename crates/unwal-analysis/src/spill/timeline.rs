//! Memory and disk over any length of WAL, in a bounded number of steps that keep every peak.

use unwal_core::Lsn;

use super::forecast::Sample;

const MAX_STEPS: u64 = 512;

#[derive(Debug, Clone)]
pub(super) struct Timeline {
    start: Lsn,
    /// A step is two to the power of this many bytes of WAL.
    shift: u32,
    peaks: Vec<[u64; 2]>,
    level: [u64; 2],
}

impl Timeline {
    pub(super) fn new(start: Lsn) -> Timeline {
        Timeline { start, shift: 6, peaks: Vec::new(), level: [0; 2] }
    }

    /// Memory and disk stand at `level` from `lsn` on.
    #[inline]
    pub(super) fn note(&mut self, lsn: Lsn, level: [u64; 2]) {
        if let Some(offset) = lsn.0.checked_sub(self.start.0) {
            while offset >> self.shift >= MAX_STEPS {
                self.peaks = self.peaks.chunks(2).map(|pair| higher(pair[0], pair[pair.len() - 1])).collect();
                self.shift += 1;
            }
            let step = (offset >> self.shift) as usize;
            if step >= self.peaks.len() {
                self.peaks.resize(step + 1, self.level);
            }
            self.peaks[step] = higher(self.peaks[step], level);
        }
        self.level = level;
    }

    pub(super) fn samples(mut self, end: Lsn) -> Vec<Sample> {
        self.note(end, self.level);
        let lsn = |step: u64| Lsn(self.start.0 + (step << self.shift));
        (0..)
            .zip(&self.peaks)
            .map(|(step, &[memory, disk])| Sample { lsn: lsn(step), memory, disk })
            .collect()
    }
}

fn higher(a: [u64; 2], b: [u64; 2]) -> [u64; 2] {
    [a[0].max(b[0]), a[1].max(b[1])]
}
