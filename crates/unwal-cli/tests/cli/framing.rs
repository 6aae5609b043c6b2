//! Where the rows go, and how they are told apart.

use std::fs;

use unwal_testkit::{Profile, Row, Server, assert_same};

use crate::scenario::Scenario;
use crate::support::{Fixture, NEWEST, Run};

fn length_frames(rows: &[Row]) -> Vec<u8> {
    let mut frames = Vec::new();
    for row in rows {
        frames.extend(row.lsn.0.to_be_bytes());
        frames.extend(row.xid.to_be_bytes());
        frames.extend(u32::try_from(row.data.len()).unwrap().to_be_bytes());
        frames.extend(&row.data);
    }
    frames
}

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
    let expected = length_frames(&fixture.recording.rows());
    fixture.decode().args(["--framing", "length"]).run().succeeds().prints(&expected);
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_message_that_passes_through_a_file_is_whole_in_every_framing() {
    let scenario = Scenario::new(
        Server::newest(),
        "CREATE TABLE t (id int, bytes bytea STORAGE EXTERNAL, words text, tail int);
         ALTER TABLE t REPLICA IDENTITY FULL;
         CREATE PUBLICATION pub FOR ALL TABLES",
    );
    scenario.cluster.psql(
        "INSERT INTO t VALUES (1, '', '', 1), (2, repeat('ab', 1200000)::bytea, repeat('it''s', 1100000), 2), (3, '', '', 3);
         UPDATE t SET tail = 0",
    );
    scenario.compare("test_decoding", &Profile::text(), &[]);
    for profile in [Profile::text_binary(), Profile::pgoutput(NEWEST)] {
        let rows = Row::parse_all(&scenario.compare(profile.plugin, &profile, &[]).stdout);
        let arguments: Vec<_> =
            profile.arguments().into_iter().filter(|word| !matches!(&**word, "--framing" | "psql")).collect();
        for (framing, expected) in [("line", Row::lines(&rows)), ("length", length_frames(&rows))] {
            scenario
                .command()
                .args(&arguments)
                .args(["--framing", framing])
                .run()
                .succeeds()
                .prints(&expected);
        }
    }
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
