//! The reorder buffer against a naive model, for any interleaving and any budget.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use unwal_core::{ByteSize, Lsn, Xid};
use unwal_reorder::{Eviction, ReorderBuffer, Replay};

type Change = (Lsn, Xid, Vec<u8>);

#[derive(Debug, Clone, Copy)]
enum Step {
    Write {
        size: usize,
        rows: usize,
    },
    /// With `announce`, the parent is named at once, as 14 and later do.
    Savepoint {
        announce: bool,
    },
    Release,
    RollbackToSavepoint,
    /// Names the parent of every subtransaction that has not been announced, as 13 does.
    Assign,
    Commit,
    Abort,
    Crash,
}

/// One level of a session's open transaction: its xid, its released children and all their changes.
#[derive(Default)]
struct Level {
    xid: Xid,
    children: Vec<Xid>,
    changes: Vec<Change>,
}

#[derive(Default)]
struct Session {
    levels: Vec<Level>,
    unannounced: Vec<Xid>,
}

impl Session {
    fn release(&mut self) {
        let child = self.levels.pop().unwrap();
        let parent = self.levels.last_mut().unwrap();
        parent.children.extend([child.xid].into_iter().chain(child.children));
        parent.changes.extend(child.changes);
    }

    fn end(&mut self) -> Level {
        while self.levels.len() > 1 {
            self.release();
        }
        std::mem::take(self).levels.pop().unwrap()
    }
}

fn drain(mut replay: Replay<'_>) -> Vec<Change> {
    let mut changes = Vec::new();
    while let Some(change) = replay.next_change().unwrap() {
        changes.push((change.lsn, change.xid, change.payload.to_vec()));
    }
    changes
}

fn steps() -> impl Strategy<Value = Vec<(usize, Step)>> {
    let size = prop_oneof![20 => 0..100usize, 4 => 0..5000usize, 1 => 0..150_000usize];
    let step = prop_oneof![
        60 => (size, 1..4usize).prop_map(|(size, rows)| Step::Write { size, rows }),
        20 => any::<bool>().prop_map(|announce| Step::Savepoint { announce }),
        10 => Just(Step::Release),
        6 => Just(Step::RollbackToSavepoint),
        4 => Just(Step::Assign),
        5 => Just(Step::Commit),
        2 => Just(Step::Abort),
        1 => Just(Step::Crash),
    ];
    prop::collection::vec((0..4usize, step), 0..400)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(11), failure_persistence: None, ..Default::default() })]

    #[test]
    fn commits_replay_what_the_model_holds(
        steps in steps(),
        budget in prop_oneof![0..2000u64, 0..300_000u64, Just(1 << 30)],
        first_xid in prop_oneof![Just(700), u32::MAX - 40..u32::MAX],
    ) {
        let mut buffer = ReorderBuffer::new(ByteSize(budget), std::env::temp_dir());
        let mut sessions: [Session; 4] = Default::default();
        let mut next_xid = Xid(first_xid);
        let commit_all = (0..4).map(|session| (session, Step::Commit));

        for (position, (session, step)) in steps.into_iter().chain(commit_all).enumerate() {
            let (lsn, session) = (Lsn(8 + position as u64), &mut sessions[session]);
            let mut open_level = |session: &mut Session| {
                session.levels.push(Level { xid: next_xid, ..Level::default() });
                next_xid = next_xid.next();
                session.levels.last().unwrap().xid
            };
            if session.levels.is_empty() {
                buffer.observe(open_level(session), lsn);
            }
            let top = session.levels[0].xid;
            match step {
                Step::Write { size, rows } => {
                    let level = session.levels.last_mut().unwrap();
                    for row in 0..rows {
                        let (head, text) = ([row as u8; 24], vec![position as u8; size]);
                        let mut payload = [&head[..], &text].concat();
                        if row == 0 || !buffer.try_push((level.xid, lsn), head, [&text, &[]], None) {
                            buffer.push(level.xid, lsn, &[&head, &text]).unwrap();
                        } else {
                            let mut tail = buffer.tail(level.xid).unwrap();
                            while payload.len() < 300 && tail.try_add([7; 8], [b"more", &text]) {
                                payload.extend([&[7; 8][..], b"more", &text].concat());
                            }
                            tail.finish();
                        }
                        level.changes.push((lsn, level.xid, payload));
                    }
                }
                Step::Savepoint { announce: true } => buffer.assign(top, [open_level(session)], lsn).unwrap(),
                Step::Savepoint { announce: false } => {
                    let xid = open_level(session);
                    session.unannounced.push(xid);
                }
                Step::Release | Step::RollbackToSavepoint if session.levels.len() == 1 => {}
                Step::Release => session.release(),
                Step::RollbackToSavepoint => {
                    let level = session.levels.pop().unwrap();
                    buffer.abort(level.xid, level.children);
                }
                Step::Assign => buffer.assign(top, session.unannounced.drain(..), lsn).unwrap(),
                Step::Commit => {
                    let level = session.end();
                    prop_assert!(drain(buffer.commit(top, level.children)) == level.changes);
                }
                Step::Abort => buffer.abort(top, session.end().children),
                Step::Crash => {
                    sessions = Default::default();
                    buffer.abort_older_than(next_xid);
                }
            }
            prop_assert!(buffer.memory_used().0 < budget.max(1));
        }
        prop_assert_eq!((buffer.open_xids().count(), buffer.memory_used()), (0, ByteSize(0)));
    }
}

#[test]
fn streamed_blocks_hold_each_change_once_and_none_that_was_rolled_back() {
    let mut buffer = ReorderBuffer::new(ByteSize(300), std::env::temp_dir());
    let (top, child, mut blocks) = (Xid(10), Xid(11), Vec::new());
    buffer.assign(top, [child], Lsn(1)).unwrap();
    for lsn in 1..=9 {
        let xid = if lsn == 2 { child } else { top };
        buffer.hold(xid, Lsn(lsn), &[b"row"]);
        buffer.charge(xid, Lsn(lsn), 100);
        buffer.set_incomplete(xid, (5..=6).contains(&lsn));
        if lsn == 2 {
            buffer.abort(child, []);
        }
        while let Some(eviction) = buffer.next_eviction(top, |_| true) {
            match eviction {
                Eviction::Spill(xid) => buffer.spill(xid).unwrap(),
                Eviction::Stream(xid) => blocks.push(drain(buffer.stream(xid).unwrap().1)),
            }
        }
    }
    blocks.push(drain(buffer.commit(top, [])));
    let positions: Vec<Vec<u64>> =
        blocks.iter().map(|block| block.iter().map(|change| change.0.0).collect()).collect();
    assert_eq!(positions, [vec![1, 3], vec![4, 5, 6, 7], vec![8, 9]]);
    assert_eq!((buffer.counters().spill_count, buffer.counters().stream_count), (1, 2));
}

#[test]
fn the_largest_transaction_is_spilled_and_counted() {
    let mut buffer = ReorderBuffer::new(ByteSize(1000), std::env::temp_dir());
    // Each change takes 16 bytes beside its payload.
    for (position, xid) in [5, 5, 5, 5, 5, 5, 5, 6, 6, 6].into_iter().enumerate() {
        buffer.push(Xid(xid), Lsn(position as u64), &[&[0; 84]]).unwrap();
    }
    assert_eq!(buffer.memory_used(), ByteSize(300));
    assert_eq!(drain(buffer.commit(Xid(5), [])).len(), 7);
    buffer.abort(Xid(6), []);

    let counters = buffer.counters();
    assert_eq!((counters.spill_txns, counters.spill_count, counters.spill_bytes), (1, 1, 700));
    assert_eq!((counters.total_txns, counters.total_bytes), (1, 700));
}

#[test]
fn a_hundred_thousand_subtransactions_keep_their_order_however_late_they_are_named() {
    for batch in [1, 64, usize::MAX] {
        let mut buffer = ReorderBuffer::new(ByteSize(64 << 10), std::env::temp_dir());
        let (top, subxacts) = (Xid(1000), (1001..101_001).map(Xid).collect::<Vec<Xid>>());
        for (index, &xid) in subxacts.iter().enumerate() {
            let lsn = Lsn(3 * index as u64);
            if (index + 1) % batch == 0 {
                buffer.assign(top, subxacts[index + 1 - batch..=index].iter().copied(), lsn).unwrap();
            }
            buffer.push(xid, Lsn(lsn.0 + 1), &[b"child"]).unwrap();
            buffer.push(top, Lsn(lsn.0 + 2), &[b"parent"]).unwrap();
        }
        let changes = drain(buffer.commit(top, subxacts));
        assert_eq!(changes.len(), 200_000);
        assert!(changes.is_sorted_by_key(|change| change.0));
    }
}
