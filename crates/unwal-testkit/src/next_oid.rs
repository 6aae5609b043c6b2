//! Sets a stopped cluster's counter of OIDs back, so that file numbers are used again.
//!
//! The server takes the counter from its shutdown checkpoint: from the record, or since 15 from the
//! copy in `pg_control`. pg_resetwal leaves a gap in the WAL that no decoder can cross, so both are
//! changed where they lie.

use std::path::Path;

use crate::{Lsn, Segment, files};

const PAGE_SIZE: usize = 8192;
const PAGE_HEADER: usize = 24;
const RECORD_HEADER: usize = 24;
const CHECKSUM_AT: usize = 20;
const DATA_HEADER: usize = 2;
/// In a checkpoint, after the redo position, two timelines, flags and an xid.
const NEXT_OID_AT: usize = 32;
/// Where `pg_control` has the position of the last checkpoint. The copy follows.
const CHECKPOINT_AT: usize = 32;

pub(crate) fn set(data: &Path, oid: u32) {
    let path = data.join("global/pg_control");
    let mut control = files::read(&path);
    // The checksum ends the file's contents, whose length differs between versions.
    let is_checksum = |&at: &usize| control[at..][..4] == crc32c(control[..at].iter()).to_le_bytes();
    let end = (CHECKPOINT_AT..512).step_by(4).find(is_checksum).expect("pg_control has a checksum");
    control[CHECKPOINT_AT + 8 + NEXT_OID_AT..][..4].copy_from_slice(&oid.to_le_bytes());
    let checksum = crc32c(control[..end].iter());
    control[end..][..4].copy_from_slice(&checksum.to_le_bytes());
    files::write(&path, &control);

    let lsn = Lsn(u64::from_le_bytes(*control[CHECKPOINT_AT..].first_chunk().expect("pg_control is whole")));
    set_in_record(&data.join("pg_wal"), lsn, oid);
}

fn set_in_record(wal: &Path, lsn: Lsn, oid: u32) {
    let segments = Segment::list(wal);
    let segment = segments.iter().find(|segment| segment.contains(lsn)).expect("the checkpoint is there");
    let mut bytes = files::read(&segment.path);

    // The record may go on after the header of the next page.
    let start = (lsn.0 - segment.start.0) as usize;
    let length = usize::from(bytes[start]);
    let places: Vec<usize> = (start..).filter(|at| at % PAGE_SIZE >= PAGE_HEADER).take(length).collect();
    let mut record: Vec<u8> = places.iter().map(|&at| bytes[at]).collect();
    record[RECORD_HEADER + DATA_HEADER + NEXT_OID_AT..][..4].copy_from_slice(&oid.to_le_bytes());
    let checksum = crc32c(record[RECORD_HEADER..].iter().chain(&record[..CHECKSUM_AT]));
    record[CHECKSUM_AT..RECORD_HEADER].copy_from_slice(&checksum.to_le_bytes());
    places.into_iter().zip(record).for_each(|(at, byte)| bytes[at] = byte);
    files::write(&segment.path, bytes);
}

fn crc32c<'a>(bytes: impl Iterator<Item = &'a u8>) -> u32 {
    let shift = |crc: u32, _| (crc >> 1) ^ ((crc & 1) * 0x82F6_3B78);
    !bytes.fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), shift))
}
