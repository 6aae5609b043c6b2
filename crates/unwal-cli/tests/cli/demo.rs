//! The demo that the README shows.

use std::fs;

use unwal_testkit::{Recording, testdata};

use crate::support::{Fixture, Run, decode};

#[test]
fn the_demo_prints_what_its_server_printed() {
    let demo = testdata().join("demo");
    let expected = fs::read(demo.join("expected.txt")).unwrap();
    // After a change to the catalog's format, `scripts/record catalogs` remakes the file.
    decode(&demo.join("wal"), &demo.join("app.catalog")).run().succeeds().is_quiet().prints(&expected);
}

#[test]
fn the_demo_catalog_can_be_remade_from_its_backup() {
    let demo = testdata().join("demo");
    let fixture = Fixture::new(Recording::open(&demo.join("recording.tar.zst")));
    decode(&demo.join("wal"), &fixture.catalog).run().succeeds().prints(&fixture.expected());
}
