//! The committed recordings decode as their servers decoded them, however the input is named.

use unwal_testkit::{DATABASE, Profile, Recording, Segment};

use crate::support::{Fixture, NEWEST, Run, each_recording, unwal};

#[test]
fn every_version_decodes_as_its_server_did_under_the_basic_profiles() {
    each_recording(|fixture| fixture.compare(&Profile::basic()));
}

#[test]
fn a_publication_decodes_as_on_the_server_under_every_profile() {
    Fixture::new(Recording::open(&Recording::published_path())).compare(&Profile::all(NEWEST));
}

#[test]
fn without_positions_every_commit_after_the_backup_is_printed() {
    each_recording(|fixture| {
        fixture.decode().run().succeeds().is_quiet().prints(&fixture.expected());
    });
}

#[test]
fn a_backup_can_stand_in_for_a_saved_catalog() {
    let fixture = Fixture::unpack(NEWEST);
    let mut command = unwal();
    command.arg("decode").arg(fixture.recording.wal()).arg("--pgdata").arg(fixture.recording.backup());
    command.args(["-d", DATABASE]).run().succeeds().prints(&fixture.expected());
}

#[test]
fn segments_can_be_given_as_files_and_folders_in_any_order() {
    let fixture = Fixture::unpack(NEWEST);
    let segments = Segment::list(&fixture.recording.wal());
    let elsewhere = fixture.folder("elsewhere");
    let mut command = unwal();
    command.arg("decode");
    for segment in segments.iter().step_by(2).rev() {
        let moved = elsewhere.join(segment.name());
        std::fs::rename(&segment.path, &moved).unwrap();
        command.arg(moved);
    }
    command.arg(fixture.recording.wal()).arg("--catalog").arg(&fixture.catalog);
    command.run().succeeds().prints(&fixture.expected());
}
