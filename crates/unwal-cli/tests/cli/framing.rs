//! Where the rows go, and how they are told apart.

use std::fs;

use unwal_testkit::{Profile, assert_same};

use crate::support::{Fixture, NEWEST, Run};

#[test]
fn line_framing_prints_the_data_and_a_newline_even_when_it_is_binary() {
    let fixture = Fixture::unpack(NEWEST);
    fixture.decode().args(["--framing", "line"]).run().succeeds().prints(&fixture.expected());
    fixture.decode().args(["-o", "force-binary"]).run().succeeds().prints(&fixture.expected());
}

#[test]
fn psql_framing_prints_text_as_it_is_and_binary_data_in_hex() {
    Fixture::unpack(NEWEST).compare(&[Profile::text(), Profile::text_binary()]);
}

#[test]
fn length_framing_puts_the_lsn_xid_and_length_before_the_data() {
    let fixture = Fixture::unpack(NEWEST);
    let mut expected = Vec::new();
    for row in fixture.recording.rows() {
        expected.extend(row.lsn.0.to_be_bytes());
        expected.extend(row.xid.to_be_bytes());
        expected.extend(u32::try_from(row.data.len()).unwrap().to_be_bytes());
        expected.extend(row.data);
    }
    fixture.decode().args(["--framing", "length"]).run().succeeds().prints(&expected);
}

#[test]
fn output_can_go_to_a_file() {
    let fixture = Fixture::unpack(NEWEST);
    let file = fixture.recording.path().join("changes");
    fixture.decode().arg("-f").arg(&file).run().succeeds().prints(b"");
    assert_same("the file", &fixture.expected(), &fs::read(file).unwrap());
}

#[test]
fn a_closed_pipe_ends_the_run_quietly() {
    let fixture = Fixture::unpack(NEWEST);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    fixture.decode().stdout(writer).run().succeeds().is_quiet();
}

#[test]
#[cfg(target_os = "linux")]
fn output_that_cannot_be_written_is_an_error() {
    let fixture = Fixture::unpack(NEWEST);
    let full = fs::File::options().write(true).open("/dev/full").unwrap();
    fixture.decode().stdout(full).run().fails(1).says("no space");
}
