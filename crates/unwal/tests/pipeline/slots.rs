//! Events from a slot: what confirming them means for the next run.

use unwal::error::SlotError;
use unwal::{Event, Slot, SlotOptions};

use crate::support::{Fixture, outline, outlines};

fn slot(fixture: &Fixture) -> Slot {
    let folder = fixture.recording.path().join("slot");
    match folder.exists() {
        true => Slot::open(folder).unwrap(),
        false => Slot::create(folder, &fixture.catalog, SlotOptions::default()).unwrap(),
    }
}

#[test]
fn confirmed_events_never_come_again_and_all_others_do() {
    let fixture = Fixture::newest();
    let (expected, mut confirmed) = (fixture.expected(), Vec::new());
    for run in 0.. {
        let mut events = slot(&fixture).stream().unwrap().events(&fixture.wal).unwrap();
        let count = [1, 2, 3, 5, expected.len() / 20][run % 5];
        let pulled: Vec<Event> = events
            .by_ref()
            .map(Result::unwrap)
            .filter(|event| outline(event).is_some())
            .take(count + 2)
            .collect();
        let kept = &pulled[..count.min(pulled.len())];
        let Some(last) = kept.last() else { break };
        events.confirm(last.position).unwrap();
        confirmed.extend(kept.iter().filter_map(outline));
        assert!(expected.starts_with(&confirmed), "in run {run}, up to {}", last.position);
    }
    assert_eq!(confirmed, expected);
}

#[test]
fn get_confirms_a_transaction_only_when_the_event_after_its_commit_is_asked_for() {
    let fixture = Fixture::newest();
    let (expected, half) = (fixture.expected(), fixture.expected().len() / 2);
    let events = slot(&fixture).get().unwrap().events(&fixture.wal).unwrap();
    assert_eq!(events.filter_map(|event| outline(&event.unwrap())).take(half).count(), half);
    let begin = expected[..half].iter().rposition(|line| line.starts_with("BEGIN")).unwrap();
    assert!(begin > 0 && begin + 2 < half);
    assert_eq!(outlines(slot(&fixture).get().unwrap().events(&fixture.wal).unwrap()), expected[begin..]);
    assert_eq!(outlines(slot(&fixture).get().unwrap().events(&fixture.wal).unwrap()), [""; 0]);
}

#[test]
fn a_peek_cannot_be_confirmed_nor_can_a_position_that_has_not_been_reached() {
    let fixture = Fixture::newest();
    let mut events = slot(&fixture).peek().unwrap().events(&fixture.wal).unwrap();
    let last = events.by_ref().last().unwrap().unwrap().position;
    assert!(matches!(events.confirm(last), Err(SlotError::NotMovable)));
    drop(events);

    let decoding = slot(&fixture).stream().unwrap();
    assert!(decoding.control().confirm(last).is_err());
    assert_eq!(outlines(decoding.events(&fixture.wal).unwrap()), fixture.expected());
}
