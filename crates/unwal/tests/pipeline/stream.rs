//! Events as a `Stream`, on Tokio.

use tokio_stream::StreamExt;

use crate::support::{Fixture, outlines};

#[test]
fn a_task_gets_the_same_events() {
    let fixture = Fixture::newest();
    let stream = fixture.decoding().events(&fixture.wal).unwrap().into_stream();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let events: Vec<_> = runtime.block_on(runtime.spawn(stream.collect::<Vec<_>>())).unwrap();
    assert_eq!(outlines(events.into_iter()), fixture.expected());
}
