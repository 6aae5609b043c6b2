//! Records are laid out as WAL, which is then damaged and fed to the framer in pieces.

use unwal_core::{Lsn, PgVersion, WAL_LIMIT};
use unwal_wal::{FrameError, Framer, Input, WalFormat};

use crate::choices::Choices;
use crate::wal::{Draft, PAGE, Wal};

const SEGMENT: u64 = 1 << 20;
const LONGEST_WAL: usize = 16 * PAGE;

/// A segment's start, a carry into the high half, and the last pages that a source gives.
const STARTS: [u64; 3] = [SEGMENT, (1 << 32) - 2 * PAGE as u64, WAL_LIMIT.0 - 2 * PAGE as u64];

pub fn check(input: &[u8]) {
    let mut input = Choices(input);
    let format = WalFormat::new(*input.pick(PgVersion::ALL), 42, SEGMENT as u32).unwrap();
    let (base, first, skipped) = (*input.pick(&STARTS), input.u8(), input.u16());
    let sizes = [input.u8().into(), input.u8().into(), input.u16()].map(|size: usize| size + 1);
    let edit_count = input.u8() % 8;
    let mut edits = Choices(input.bytes(8 * usize::from(edit_count)));

    let mut wal = Wal::new(format, Lsn(base));
    while !input.0.is_empty() && wal.bytes.len() < LONGEST_WAL {
        let draft = Draft::read(&mut input);
        if !draft.is_switch() || (draft.body.is_empty() && (64..LONGEST_WAL).contains(&wal.rest_of_segment()))
        {
            wal.push(&draft);
        }
    }
    let room = usize::try_from(WAL_LIMIT.0 - base).unwrap();
    let is_cut = wal.bytes.len() >= room;
    wal.bytes.truncate(room);
    for _ in 0..edit_count {
        // Half of the edits go to page headers.
        let (choice, length) = (usize::from(edits.u8()), wal.bytes.len());
        let page = (choice / 2 % length.div_ceil(PAGE).max(1)) * PAGE;
        let end = if choice % 2 == 0 { length.min(page + 40) } else { length };
        edits.overwrite(&mut wal.bytes[page..end]);
    }

    let record = wal.records.get(skipped % wal.records.len().max(1)).filter(|lsn| lsn.0 >= base);
    let record = record.map_or(base, |lsn| lsn.0);
    let start = [base, record, record & !(PAGE as u64 - 1), base.saturating_add(skipped as u64)];
    let (start, is_boundary) = (Lsn(start[usize::from(first % 4)]), first % 4 < 3);

    let whole = frame(format, base, &wal.bytes, start, &[usize::MAX], Lsn::ZERO);
    for (sizes, until) in [(&sizes[..], Lsn::ZERO), (&sizes, Lsn::MAX), (&[usize::MAX], Lsn::MAX)] {
        assert_eq!(
            frame(format, base, &wal.bytes, start, sizes, until),
            whole,
            "the split changed the result"
        );
    }
    if is_boundary {
        let written = Vec::from_iter(wal.records.iter().copied().filter(|&lsn| lsn >= start));
        let found = Vec::from_iter(whole.0.iter().map(|record| record.0));
        if edit_count == 0 && !is_cut {
            assert_eq!((found, whole.1), (written, None));
        } else if let Some(first) = found.first() {
            let from = written.iter().position(|lsn| lsn == first).expect("a record was made up");
            assert!(written[from..].starts_with(&found), "a record was made up or left out");
        }
    }
}

/// Each record's start, end and size, and the fault that ended them.
type Framed = (Vec<(Lsn, Lsn, usize)>, Option<FrameError>);

fn frame(format: WalFormat, base: u64, bytes: &[u8], start: Lsn, sizes: &[usize], until: Lsn) -> Framed {
    let (mut framer, mut records, mut rest) = (Framer::new(format, start), Vec::new(), Choices(bytes));
    for &size in sizes.iter().cycle() {
        if rest.0.is_empty() {
            break;
        }
        let mut input = Input::new(Lsn(base + (bytes.len() - rest.0.len()) as u64), rest.bytes(size));
        loop {
            match framer.next_span(&mut input, until) {
                Ok(Some(span)) => {
                    records.extend(span.map(|record| (record.lsn(), record.end(), record.size())))
                }
                Ok(None) => break,
                Err(error) => return (records, Some(error)),
            }
        }
    }
    (records, None)
}
