//! The framer finds the same records however its input is split.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use unwal_core::Lsn;
use unwal_wal::{FrameError, Framer, Input};

use crate::writer::{Framed, PAGE, START, Writer, format, framed};

#[derive(Debug, Clone)]
enum Item {
    Record(usize),
    /// A record that leaves this many bytes of its page, so that the next header is split.
    UpToPageEnd(usize),
    Switch,
    Torn(usize),
}

fn wal() -> impl Strategy<Value = Vec<Item>> {
    let item = prop_oneof![
        40 => (0..200usize).prop_map(Item::Record),
        10 => (0..3 * PAGE).prop_map(Item::Record),
        10 => (0..40usize).prop_map(Item::UpToPageEnd),
        1 => (1_000_000..1_100_000usize).prop_map(Item::Record),
        1 => Just(Item::Switch),
        2 => (1..3usize).prop_map(Item::Torn),
    ];
    prop::collection::vec(item, 1..40)
}

fn write(items: &[Item]) -> Writer {
    let mut writer = Writer::default();
    for item in items {
        match *item {
            Item::Record(length) => writer.record(length),
            Item::UpToPageEnd(left) => {
                writer.record((2 * PAGE - writer.bytes.len() % PAGE - 24 - left) % PAGE)
            }
            Item::Switch => writer.switch(),
            Item::Torn(pages) => writer.torn_record(pages),
        }
    }
    writer
}

/// Feeds `bytes` in pieces whose sizes cycle through `sizes`.
fn frame(bytes: &[u8], start: Lsn, sizes: &[usize]) -> (Vec<Framed>, Option<FrameError>) {
    let (mut framer, mut found, mut at) = (Framer::new(format(), start), Vec::new(), 0);
    let mut sizes = sizes.iter().cycle();
    while at < bytes.len() {
        let piece = &bytes[at..bytes.len().min(at + sizes.next().unwrap())];
        let mut input = Input::new(Lsn(START.0 + at as u64), piece);
        loop {
            match framer.next(&mut input) {
                Ok(Some(record)) => found.push(framed(&record)),
                Ok(None) => break,
                Err(error) => return (found, Some(error)),
            }
        }
        at += piece.len();
    }
    (found, None)
}

fn sizes() -> impl Strategy<Value = Vec<usize>> {
    prop::collection::vec(prop_oneof![1..30usize, 1..3 * PAGE], 1..12)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_split_gives_the_records_that_were_written(items in wal(), sizes in sizes()) {
        let writer = write(&items);
        prop_assert_eq!(frame(&writer.bytes, START, &sizes), (writer.records, None));
    }

    #[test]
    fn reading_starts_at_any_record_or_page(items in wal(), sizes in sizes(), choice: prop::sample::Index) {
        let writer = write(&items);
        prop_assume!(!writer.records.is_empty());
        let record = choice.get(&writer.records).0;
        for start in [record, Lsn(record.0 - record.0 % PAGE as u64)] {
            let expected = writer.records.iter().copied().filter(|record| record.0 >= start).collect();
            prop_assert_eq!(frame(&writer.bytes, start, &sizes), (expected, None));
        }
    }

    #[test]
    fn a_flipped_bit_gives_a_prefix_and_the_same_fault_for_any_split(
        items in wal(), sizes in sizes(), at: prop::sample::Index, bit in 0..8,
    ) {
        let mut writer = write(&items);
        let at = at.index(writer.bytes.len().min(4 * PAGE));
        writer.bytes[at] ^= 1u8 << bit;
        let whole = frame(&writer.bytes, START, &[usize::MAX / 2]);
        prop_assert!(writer.records.starts_with(&whole.0));
        prop_assert_eq!(frame(&writer.bytes, START, &sizes), whole);
    }
}
