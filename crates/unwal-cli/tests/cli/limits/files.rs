//! Small files that claim, or expand to, gigabytes.

use std::fs::{self, File};

use unwal_testkit::{Compression, Segment, tar_of};

use super::run_within;
use crate::support::{Fixture, NEWEST, catalog, decode, edit};

const CAP: u32 = 200;
const HUGE: u64 = 4 << 30;

/// A zstd frame of [`HUGE`] equal bytes, in 128 kB, with a window of `2^window_log` bytes.
fn bomb(byte: u8, window_log: u8) -> Vec<u8> {
    const BLOCK: u32 = 128 << 10;
    let run = |is_last: bool| (u32::from(byte) << 24 | BLOCK << 3 | 2 | u32::from(is_last)).to_le_bytes();
    let header = [0x28, 0xB5, 0x2F, 0xFD, 0, (window_log - 10) << 3];
    [&header[..], &run(false).repeat((HUGE / u64::from(BLOCK)) as usize - 1), &run(true)].concat()
}

/// A compressed tar file whose one member, of this name and type, has [`HUGE`] bytes.
fn tar_bomb(name: &str, kind: u8) -> Vec<u8> {
    let mut header = tar_of([(name.to_owned(), Vec::new())])[..512].to_vec();
    header[124..135].copy_from_slice(format!("{HUGE:011o}").as_bytes());
    header[156] = kind;
    header[148..156].fill(b' ');
    let sum: u32 = header.iter().copied().map(u32::from).sum();
    header[148..155].copy_from_slice(format!("{sum:06o}\0").as_bytes());
    [Compression::Zstd.apply(&header), bomb(b'a', 17)].concat()
}

fn last_segment(fixture: &Fixture) -> Segment {
    Segment::list(&fixture.recording.wal()).pop().unwrap()
}

#[test]
fn a_compressed_segment_is_read_no_further_than_a_segments_size() {
    let fixture = Fixture::unpack(NEWEST);
    let segment = last_segment(&fixture);
    edit(&segment.path, |bytes| *bytes = [Compression::Zstd.apply(bytes), bomb(0, 17)].concat());
    let outcome = run_within(CAP, &fixture.decode());
    outcome
        .fails(1)
        .says("more than one segment")
        .says(segment.name())
        .names_an_lsn()
        .prints(&fixture.expected());
}

#[test]
fn a_zstd_window_of_more_than_128_mb_is_refused() {
    let fixture = Fixture::unpack(NEWEST);
    let segment = last_segment(&fixture);
    fs::write(&segment.path, bomb(0, 28)).unwrap();
    let outcome = run_within(CAP, &fixture.decode());
    outcome.fails(1).says("window").says(segment.name()).prints_between(b"", &fixture.expected());
}

#[test]
fn a_long_history_file_is_refused_and_not_read_in_part() {
    let fixture = Fixture::unpack(NEWEST);
    let line = format!("1\t{}\tno recovery target specified\n", fixture.recording.end());
    let file = [Compression::Zstd.apply(line.as_bytes()), bomb(b'\n', 17)].concat();
    fs::write(fixture.recording.wal().join("00000002.history.zst"), file).unwrap();
    run_within(CAP, &fixture.decode()).fails(1).says("00000002.history").says("longer than 1 MB").prints(b"");
}

#[test]
fn a_tar_member_or_its_name_or_attributes_may_not_be_huge() {
    let fixture = Fixture::unpack(NEWEST);
    let (file, saved) =
        (fixture.recording.path().join("base.tar.zst"), fixture.recording.path().join("saved"));
    let name = format!("pg_wal/{}", last_segment(&fixture).name());
    // A file, GNU's long name and long link, and POSIX's attributes.
    for (kind, words) in [(b'0', "longer than any"), (b'L', "1 MB"), (b'K', "1 MB"), (b'x', "1 MB")] {
        fs::write(&file, tar_bomb(&name, kind)).unwrap();
        for command in [decode(&file, &fixture.catalog), catalog(&file, &saved)] {
            run_within(CAP, &command).fails(1).says("base.tar.zst").says(words).prints(b"");
        }
    }
}

#[test]
fn a_catalog_is_not_read_unless_its_size_is_what_it_claims() {
    let fixture = Fixture::unpack(NEWEST);
    let size = fixture.catalog.metadata().unwrap().len();
    let resize = |size| File::options().write(true).open(&fixture.catalog).unwrap().set_len(size).unwrap();
    resize(HUGE);
    run_within(CAP, &fixture.decode()).fails(1).says("app.catalog").says("has grown").prints(b"");
    resize(size);
    edit(&fixture.catalog, |bytes| bytes[12..20].copy_from_slice(&HUGE.to_le_bytes()));
    run_within(CAP, &fixture.decode()).fails(1).says("app.catalog").says("truncated").prints(b"");
}
