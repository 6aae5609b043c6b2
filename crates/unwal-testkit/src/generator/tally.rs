//! Counts how each kind of statement fared, so that a generator which has gone stale is noticed.

use std::collections::BTreeMap;
use std::fmt;

use super::statements::{DDL, ROWS};

/// How often each kind of statement, and each event, succeeded and failed.
#[derive(Debug, Clone, Default)]
pub struct Tally {
    counts: BTreeMap<&'static str, (usize, usize)>,
}

impl Tally {
    pub(super) fn note(&mut self, kind: &'static str, has_succeeded: bool) {
        let (succeeded, failed) = self.counts.entry(kind).or_default();
        *if has_succeeded { succeeded } else { failed } += 1;
    }

    /// Adds the counts of another run.
    pub fn add(&mut self, other: &Tally) {
        for (kind, (succeeded, failed)) in &other.counts {
            let sum = self.counts.entry(kind).or_default();
            *sum = (sum.0 + succeeded, sum.1 + failed);
        }
    }

    /// The share of DDL and row changes that succeeded.
    pub fn success_rate(&self) -> f64 {
        let counts = DDL.iter().chain(ROWS).filter_map(|kind| self.counts.get(kind.template));
        let (succeeded, failed) = counts.fold((0, 0), |sum, count| (sum.0 + count.0, sum.1 + count.1));
        succeeded as f64 / (succeeded + failed) as f64
    }

    /// The kinds of statement that every version has, and that never succeeded.
    pub fn missed(&self) -> Vec<&'static str> {
        let common = DDL.iter().chain(ROWS).filter(|kind| kind.since == 0).map(|kind| kind.template);
        common.filter(|kind| self.counts.get(kind).is_none_or(|(succeeded, _)| *succeeded == 0)).collect()
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "succeeded failed")?;
        self.counts.iter().try_for_each(|(kind, (succeeded, failed))| {
            writeln!(f, "{succeeded:9} {failed:6}  {}", kind.lines().next().unwrap_or_default())
        })
    }
}
