//! The server's own answers, gathered from its slots piece by piece.
//!
//! A slot that stands still keeps every old catalog row from being pruned, which is not how a cluster
//! without slots behaves. So the slots can be moved on during a run, and the pieces are joined.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use crate::files::{self, OrPanic};
use crate::{Cluster, Lsn, Profile};

/// What a cluster decodes under some profiles. Its slots are named by [`Profile::slot`].
#[derive(Debug)]
pub struct Reference {
    profiles: Vec<Profile>,
    start: Lsn,
    end: Lsn,
    /// Where the slots stand.
    moved_to: Lsn,
    /// Positions after `end` at which a piece has to begin.
    marks: Vec<Lsn>,
    /// By profile, and by the position that the piece begins at.
    pieces: BTreeMap<(&'static str, Lsn), Vec<u8>>,
}

impl Reference {
    /// Makes the slots, for which no transaction may be open.
    pub fn new(cluster: &Cluster, profiles: &[Profile]) -> Reference {
        let starts = slots(profiles).into_iter().map(|(slot, profile)| match profile.two_phase {
            true => cluster.create_two_phase_slot(&slot, profile.plugin),
            false => cluster.create_slot(&slot, profile.plugin),
        });
        let start = starts.max().expect("there is a profile");
        Reference {
            profiles: profiles.to_vec(),
            start,
            end: start,
            moved_to: start,
            marks: Vec::new(),
            pieces: BTreeMap::new(),
        }
    }

    /// The position from which the slots delivered.
    pub fn start(&self) -> Lsn {
        self.start
    }

    /// The position up to which they have been read.
    pub fn end(&self) -> Lsn {
        self.end
    }

    /// Lets [`Reference::answer`] start at `lsn`, which has just come from a switch of segments.
    pub fn mark(&mut self, lsn: Lsn) {
        self.marks.push(lsn);
    }

    /// Finishes the current segment, and reads up to there.
    pub fn consume(&mut self, cluster: &Cluster) {
        self.marks.push(cluster.switch_wal());
        // The slots may have fallen back at a restart.
        self.move_slots(cluster);
        for mark in std::mem::take(&mut self.marks) {
            for profile in self.profiles.iter().filter(|_| mark > self.end) {
                let answer = cluster.peek(&profile.slot(), profile, mark);
                let piece = answer.strip_prefix(&self.answer(profile, self.moved_to)[..]);
                let piece = piece.expect("the server's answer begins with its last one");
                self.pieces.insert((profile.name, self.end), piece.to_vec());
            }
            self.end = self.end.max(mark);
        }
    }

    /// Reads on and moves the slots, until they hold back no catalog row.
    ///
    /// No transaction should be open: a slot that resumes within one may miss its DDL.
    pub fn release_catalogs(&mut self, cluster: &Cluster) {
        // A slot lets go at a list of running transactions, and of one such at a time.
        for _ in 0..2 {
            cluster.psql("CHECKPOINT");
            self.consume(cluster);
            self.moved_to = self.end;
        }
        self.move_slots(cluster);
    }

    fn move_slots(&self, cluster: &Cluster) {
        for (slot, profile) in slots(&self.profiles).into_iter().filter(|_| self.moved_to > self.start) {
            cluster.psql(&profile.peek_sql(&slot, self.moved_to).replace("slot_peek_", "slot_get_"));
        }
    }

    /// What was read under a profile from the start or a mark on, as `psql -At` printed it.
    pub fn answer(&self, profile: &Profile, from: Lsn) -> Vec<u8> {
        let pieces = self.pieces.range((profile.name, from)..=(profile.name, self.end));
        pieces.flat_map(|(_, piece)| piece).copied().collect()
    }

    /// Writes each profile's answer to a file of its name in a new folder.
    pub(crate) fn save(&self, folder: &Path, from: Lsn) {
        fs::create_dir(folder).or_panic(folder);
        for profile in &self.profiles {
            files::write(&folder.join(profile.name), self.answer(profile, from));
        }
    }
}

/// Each slot, and the first profile that reads it.
fn slots(profiles: &[Profile]) -> BTreeMap<String, &Profile> {
    profiles.iter().rev().map(|profile| (profile.slot(), profile)).collect()
}
