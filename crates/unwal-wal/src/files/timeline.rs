//! A timeline and its ancestors, from its `.history` file.

use std::fs;
use std::path::Path;

use unwal_core::Lsn;

use super::error::ReadError;
use crate::format::{SegmentName, TimelineId, WalFormat};

/// One line of descent through a cluster's promotions.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Timeline {
    id: TimelineId,
    /// Each ancestor, oldest first, with the position at which it was left.
    ancestors: Vec<(TimelineId, Lsn)>,
}

impl Timeline {
    /// A timeline with no known ancestors.
    pub fn without_history(id: TimelineId) -> Timeline {
        Timeline { id, ancestors: Vec::new() }
    }

    pub(super) fn from_history(id: TimelineId, path: &Path) -> Result<Timeline, ReadError> {
        let bytes = fs::read(path).map_err(ReadError::io(path))?;
        Timeline::parse(id, &String::from_utf8_lossy(&bytes))
            .map_err(|line| ReadError::History { path: path.to_owned(), line })
    }

    /// Reads the text of a history file. Fails with the number of the first bad line.
    pub fn parse(id: TimelineId, history: &str) -> Result<Timeline, usize> {
        let mut ancestors: Vec<(TimelineId, Lsn)> = Vec::new();
        for (index, line) in history.lines().enumerate() {
            let mut fields = line.split_whitespace();
            let Some(first) = fields.next().filter(|field| !field.starts_with('#')) else { continue };
            let entry = first.parse().ok().zip(fields.next().and_then(|lsn| lsn.parse().ok()));
            let rises = |(parent, _): &(TimelineId, Lsn)| {
                *parent < id && ancestors.last().is_none_or(|(before, _)| before < parent)
            };
            ancestors.push(entry.filter(rises).ok_or(index + 1)?);
        }
        Ok(Timeline { id, ancestors })
    }

    /// The timeline's number.
    pub fn id(&self) -> TimelineId {
        self.id
    }

    /// The timeline, this one or an ancestor, that wrote the WAL which ends at `lsn`.
    pub fn id_at(&self, lsn: Lsn) -> TimelineId {
        self.ancestors.iter().find(|(_, left_at)| lsn <= *left_at).map_or(self.id, |(id, _)| *id)
    }

    /// Where the ancestor `id` was left, if it is one.
    pub fn end_of(&self, id: TimelineId) -> Option<Lsn> {
        self.ancestors.iter().find(|(ancestor, _)| *ancestor == id).map(|(_, left_at)| *left_at)
    }

    /// Where it branched from its parent.
    pub(super) fn start(&self) -> Lsn {
        self.ancestors.last().map_or(Lsn::ZERO, |(_, left_at)| *left_at)
    }

    /// Whether the WAL of timeline `id` up to `lsn` is part of this one's.
    pub fn includes(&self, id: TimelineId, lsn: Lsn) -> bool {
        id == self.id || self.ancestors.iter().any(|&(ancestor, left_at)| ancestor == id && lsn <= left_at)
    }

    /// The segment that holds `lsn`. A new timeline's first segment repeats its parent's last WAL.
    pub fn segment_name(&self, format: &WalFormat, lsn: Lsn) -> SegmentName {
        let (mut owner, segment_end) = (self.id, format.next_segment(lsn));
        for &(ancestor, _) in self.ancestors.iter().rev().take_while(|(_, left_at)| *left_at >= segment_end) {
            owner = ancestor;
        }
        format.segment_name(owner, lsn)
    }
}

#[cfg(test)]
mod tests {
    use unwal_core::PgVersion;

    use super::*;

    #[test]
    fn the_segment_of_a_switch_belongs_to_the_new_timeline() {
        let format = WalFormat::new(PgVersion::V18, 1, 16 << 20).unwrap();
        let timeline =
            Timeline::parse(4, "1\t0/3000158\tno target\n\n# note\n3\t0/5000000\tno target\n").unwrap();
        let owners = [2, 3, 4, 5].map(|segment| timeline.segment_name(&format, Lsn(segment << 24)).timeline);
        assert_eq!(owners, [1, 3, 3, 4]);
        assert!(timeline.includes(1, Lsn(0x300_0158)));
        assert!(!timeline.includes(1, Lsn(0x300_0160)) && !timeline.includes(2, Lsn::ZERO));
    }

    #[test]
    fn a_bad_line_is_named() {
        assert_eq!(Timeline::parse(3, "1\t0/1\n1\t0/2\n"), Err(2));
        assert_eq!(Timeline::parse(3, "1\tsoon\n"), Err(1));
    }
}
