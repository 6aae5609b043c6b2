//! Each stage by itself, and the two together, on the recording of the demo.

use std::ops::ControlFlow;
use std::sync::Arc;

use unwal_catalog::{Catalog, FileKey, OwnWrites, Wanted, find_start};
use unwal_core::{ByteSize, Lsn, OriginId, Xid};
use unwal_reorder::ReorderBuffer;
use unwal_source::{SourceError, StartPoint, Wal, WalSource};
use unwal_types::{OwnedContext, Settings};
use unwal_wal::records::XidList;
use unwal_wal::{Span, XactIndex};

use crate::classify::{Classified, Classifier, Delivery, NextStage, SimilarRows, WalChange, WalState};
use crate::group::{Header, Kind};
use crate::reorder::Reorderer;
use crate::*;

const DEMO: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../testdata/demo");

/// The demo's catalog and WAL, which a real server wrote for `source.sql`.
fn demo() -> (Catalog, Wal, StartPoint) {
    let wal = Wal::open(&WalSource::files([format!("{DEMO}/wal")]), None).unwrap();
    let catalog = Catalog::load(format!("{DEMO}/app.catalog")).unwrap();
    let (catalog, start) = find_start(catalog, &wal, Wanted::FromCatalog).unwrap();
    (catalog, wal, start)
}

fn each_span(wal: &Wal, start: StartPoint, mut visit: impl FnMut(Span<'_>) -> ControlFlow<()>) {
    wal.records(start.lsn).read_spans(Lsn::MAX, |span| Ok::<_, SourceError>(visit(span))).unwrap();
}

/// Stands in for the reorder stage, and lists what the classify stage tells it.
#[derive(Default)]
struct Listing {
    lines: Vec<String>,
    unwanted: Option<Operation>,
}

impl NextStage for Listing {
    fn wants(&mut self, subject: Subject<'_>) -> bool {
        !matches!(subject, Subject::Rows(_, operation) if Some(operation) == self.unwanted)
    }

    fn change(&mut self, change: WalChange<'_>, _: &WalState) -> Result<(), DecodeError> {
        let remark = if change.is_wanted { "" } else { ", unwanted" };
        self.lines.push(format!("{} {:?}{remark}", change.xid, change.header.kind));
        Ok(())
    }

    fn similar_rows(&mut self, _: &mut impl SimilarRows) -> bool {
        false
    }

    fn deliver(&mut self, delivery: Delivery<'_>, _: &WalState) -> Result<(), DecodeError> {
        let remark = if delivery.own_writes.is_empty() { "" } else { " with DDL" };
        self.lines.push(format!("{} commits{remark}", delivery.txn.xid));
        Ok(())
    }

    fn take(&mut self, item: Classified<'_>, _: &WalState) -> Result<(), DecodeError> {
        if matches!(item, Classified::Discard([_, ..])) {
            self.lines.push("discard".to_owned());
        }
        Ok(())
    }
}

fn classify(needs: &Needs, listing: &mut Listing) -> Classifier {
    let (catalog, wal, start) = demo();
    let toast = crate::ToastValues::new(None, Vec::new(), std::env::temp_dir());
    let context = OwnedContext::new(&catalog.database().context(&Settings::default()).unwrap());
    let mut classifier = Classifier::new(catalog, start, &Options::default(), needs, context, toast).unwrap();
    each_span(&wal, start, |span| {
        classifier.feed(span, listing, &mut |_| ()).unwrap();
        ControlFlow::Continue(())
    });
    classifier
}

#[test]
fn classify_passes_on_a_tables_rows_in_wal_order_and_keeps_the_catalogs_to_itself() {
    let mut listing = Listing::default();
    let classifier = classify(&Needs::default(), &mut listing);
    let expected = "755 Insert|755 Insert|755 commits|756 Delete|756 Delete|discard|757 Update|757 Delete|757 commits with DDL";
    assert_eq!(listing.lines.join("|"), expected);
    assert_eq!(classifier.open_transactions(), OpenTransactions::default());
}

#[test]
fn classify_gives_up_unwanted_rows_early_unless_their_transaction_has_run_ddl() {
    let mut listing = Listing { unwanted: Some(Operation::Delete), ..Listing::default() };
    classify(&Needs { filters_rows: true, ..Needs::default() }, &mut listing);
    listing.lines.retain(|line| line.contains("Delete"));
    assert_eq!(listing.lines, ["756 Delete, unwanted", "756 Delete, unwanted", "757 Delete"]);
}

/// Stands in for the encode stage, and keeps every batch.
#[derive(Default)]
struct Batches(Vec<Arc<ChangeBatch>>);

impl BatchConsumer for Batches {
    fn wants(&mut self, _: Subject<'_>) -> bool {
        true
    }

    fn consume(&mut self, batch: &Arc<ChangeBatch>) -> Result<(), DecodeError> {
        self.0.push(batch.clone());
        Ok(())
    }
}

/// The reorder stage with a budget of 100 kB, and a state of the classify stage for it to read.
fn reorderer() -> (Reorderer, Classifier) {
    let classifier = classify(&Needs::default(), &mut Listing::default());
    let buffer = ReorderBuffer::new(ByteSize(100 << 10), std::env::temp_dir());
    (Reorderer::new(buffer, &Needs::default()), classifier)
}

fn commit(
    stage: &mut impl NextStage,
    xact: XactIndex,
    xid: Xid,
    state: &WalState,
) -> Result<(), DecodeError> {
    let delivery = Delivery {
        txn: &Transaction { xid, ..Transaction::default() },
        parts: &[xact],
        subxacts: XidList::default(),
        own_writes: &OwnWrites::default(),
        has_written: true,
        ran_ddl: false,
        catalogs_written: Vec::new(),
    };
    stage.deliver(delivery, state)
}

#[test]
fn reorder_gives_whole_transactions_in_commit_order_across_spill_and_batches() {
    let (mut reorderer, classifier) = reorderer();
    let mut batches = Batches::default();
    let stage = &mut reorderer.feeding(&mut batches);
    // Transactions 900 and 901 take turns, and 902 is a subtransaction of 900 that its commit does not list.
    for number in 0..900u64 {
        let (xact, xid) = [(0, 900), (1, 901), (0, 902)][number as usize % 3];
        let lsn = Lsn(number + 1);
        let message =
            Message { lsn, record_lsn: lsn, xid: Xid(xid), prefix: b"p", content: &[number as u8; 1000] };
        let item =
            Classified::TransactionalMessage { xact: XactIndex(xact), origin: OriginId::LOCAL, message };
        stage.take(item, classifier.state()).unwrap();
    }
    commit(stage, XactIndex(1), Xid(901), classifier.state()).unwrap();
    commit(stage, XactIndex(0), Xid(900), classifier.state()).unwrap();
    reorderer.flush(&mut batches).unwrap();
    assert!(reorderer.counters().spill_count > 0 && batches.0.len() > 4);

    let seen = batches.0.iter().flat_map(|batch| (0..).map_while(|index| batch.get(index))).map(|item| {
        match item.decoded {
            Decoded::Begin(txn) => format!("begin {}", txn.xid),
            Decoded::Commit(txn) => format!("commit {}", txn.xid),
            Decoded::Message(Some(txn), message) => {
                assert_eq!(
                    (message.prefix, message.content),
                    (&b"p"[..], &[(message.lsn.0 - 1) as u8; 1000][..])
                );
                format!("{} in {}", message.lsn.0, txn.xid)
            }
            other => panic!("{other:?}"),
        }
    });
    let whole = |xid: u32, first: u64| {
        let messages = (first..=900).step_by(3).map(move |lsn| format!("{lsn} in {xid}"));
        [format!("begin {xid}")].into_iter().chain(messages).chain([format!("commit {xid}")])
    };
    assert!(seen.eq(whole(901, 2).chain(whole(900, 1))));
}

#[test]
fn reorder_refuses_a_row_of_a_file_that_no_table_has() {
    let (mut reorderer, classifier) = reorderer();
    let mut batches = Batches::default();
    let stage = &mut reorderer.feeding(&mut batches);
    let change = WalChange {
        xact: XactIndex(0),
        xid: Xid(900),
        origin: OriginId::LOCAL,
        header: Header {
            kind: Kind::Insert,
            flags: 0,
            file: FileKey { number: 999_999, ..FileKey::default() },
        },
        entry: Entry { lsn: Lsn(u64::MAX - 1), new: b"tuple", old: &[] },
        is_wanted: true,
    };
    stage.change(change, classifier.state()).unwrap();
    let error = commit(stage, change.xact, change.xid, classifier.state()).unwrap_err();
    assert!(matches!(error, DecodeError::UnknownFile { xid: Xid(900), .. }), "{error}");
}

#[test]
fn batches_are_read_on_another_thread_after_their_decoder_has_gone() {
    let (catalog, wal, start) = demo();
    let mut decoder = Decoder::new(catalog, start, &Options::default(), &Needs::default()).unwrap();
    let mut batches = Batches::default();
    each_span(&wal, start, |span| {
        decoder.feed(span, &mut batches, &mut |_| ()).unwrap();
        ControlFlow::Continue(())
    });
    decoder.flush(&mut batches).unwrap();
    let context = decoder.context().clone();
    drop(decoder);

    let read = move || {
        let mut reader = RowReader::default();
        let mut lines = Vec::new();
        for item in batches.0.iter().flat_map(|batch| (0..).map_while(|index| batch.get(index))) {
            let Decoded::Rows(_, rows) = item.decoded else { continue };
            let rows = RowGroup::from(rows);
            for entry in rows.entries {
                let row = match reader.read(&rows, entry, context.get()).unwrap().action {
                    Action::Insert { new } | Action::Update { new, .. } => new,
                    Action::Delete { old } => old.unwrap(),
                };
                let text = |(_, datum): (_, Datum<'_>)| {
                    if let Datum::Value(value) = datum { value.to_text().unwrap() } else { "-".into() }
                };
                lines.push(row.iter().map(text).collect::<Vec<String>>().join(" "));
            }
        }
        lines
    };
    // The inserts have the three columns of their time, though the table has four by now.
    assert_eq!(
        std::thread::spawn(read).join().unwrap(),
        ["1 kettle f", "2 teapot f", "1 kettle t gift", "2 - - -"]
    );
}
