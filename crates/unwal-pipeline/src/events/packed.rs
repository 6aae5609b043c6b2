//! Events in the form in which they cross from the decoding thread to their consumer.
//!
//! Rows, begins and commits become events only on the consumer's thread, as they are asked for. If one thread counted
//! their references up while another counted them down, the two would fight over those counts for every row.

use std::sync::Arc;
use std::vec::IntoIter;

use unwal_core::{Lsn, Xid};
use unwal_decode::{BlockEntry, Entry, Operation, PluginError, RowBlock, RowGroup, Transaction};
use unwal_types::OwnedContext;

use super::event::{Event, EventKind, EventPosition, RowEvent};

const IN_STEP: &str = "each item was added together with what it refers to";

/// An event, and about how many bytes of memory it takes.
pub(super) type SizedEvent = (Event, usize);

#[derive(Debug, Default)]
pub(super) struct PackedEvents {
    items: Vec<Item>,
    /// What `items` refers to, each in the order of its use.
    others: Vec<SizedEvent>,
    transactions: Vec<Transaction>,
    blocks: Vec<RowBlock>,
    /// Whether the last block may take more rows. One that has the names of its own row may not.
    is_block_shared: bool,
    /// How many of the items are events.
    count: usize,
    size: usize,
}

#[derive(Debug, Clone, Copy)]
enum Item {
    /// The events from here on are of the next transaction.
    NextTransaction,
    /// The rows from here on are in the next block.
    NextBlock,
    Begin,
    Row {
        ordinal: u64,
        lsn: Lsn,
        xid: Xid,
        operation: Operation,
        entry: BlockEntry,
    },
    Commit,
    Other,
}

impl PackedEvents {
    pub(super) fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// About how many bytes of memory the events take.
    pub(super) fn size(&self) -> usize {
        self.size
    }

    /// Takes the events, and leaves room for as many again.
    pub(super) fn take(&mut self) -> PackedEvents {
        let items = Vec::with_capacity(self.items.len());
        std::mem::replace(self, PackedEvents { items, ..PackedEvents::default() })
    }

    /// Makes `txn` the transaction of the events that follow, also of those in later batches.
    pub(super) fn set_transaction(&mut self, txn: &Transaction) {
        // Nothing is sent while events are skipped, so their transactions must not add up.
        if let Some(Item::NextTransaction) = self.items.last() {
            self.transactions.pop();
        } else {
            self.items.push(Item::NextTransaction);
        }
        self.transactions.push(txn.clone());
    }

    pub(super) fn push_begin(&mut self) {
        self.push_item(Item::Begin, size_of::<Transaction>());
    }

    pub(super) fn push_commit(&mut self) {
        self.push_item(Item::Commit, 0);
    }

    /// Adds an event that holds `size` bytes beside itself.
    pub(super) fn push(&mut self, event: Event, size: usize) {
        self.others.push((event, size_of::<Event>() + size));
        self.push_item(Item::Other, size);
    }

    /// Adds the change `entry` of `rows`.
    #[inline]
    pub(super) fn push_row(
        &mut self,
        ordinal: u64,
        rows: &RowGroup<'_>,
        entry: Entry<'_>,
        context: &OwnedContext,
    ) -> Result<(), PluginError> {
        let RowGroup { xid, operation, names, .. } = *rows;
        let mut is_open = self.is_block_shared && names.is_none();
        let mut unused = 0;
        let mut added = loop {
            if is_open && let Some(added) = self.blocks.last_mut().expect(IN_STEP).try_add(rows, entry)? {
                break added;
            }
            unused = self.blocks.last().map_or(0, RowBlock::unused_size);
            self.begin_block(names, context);
            is_open = true;
        };
        added.size += unused;
        self.push_item(Item::Row { ordinal, lsn: entry.lsn, xid, operation, entry: added }, added.size);
        Ok(())
    }

    #[inline(never)]
    fn begin_block(&mut self, names: Option<&OwnedContext>, context: &OwnedContext) {
        self.is_block_shared = names.is_none();
        self.items.push(Item::NextBlock);
        self.blocks.push(match names {
            Some(names) => RowBlock::private(names.clone()),
            None => RowBlock::shared(context.clone()),
        });
    }

    #[inline(always)]
    fn push_item(&mut self, item: Item, size: usize) {
        self.items.push(item);
        self.count += 1;
        self.size += size_of::<Event>() + size;
    }
}

/// Makes the events of one batch after another.
#[derive(Debug, Default)]
pub(super) struct Unpacker {
    items: IntoIter<Item>,
    others: IntoIter<SizedEvent>,
    transactions: IntoIter<Transaction>,
    blocks: IntoIter<RowBlock>,
    /// How many events are left.
    count: usize,
    context: Option<OwnedContext>,
    transaction: Option<Arc<Transaction>>,
    block: Option<Arc<RowBlock>>,
}

impl Unpacker {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Goes on with `batch`, whose names and values are printed with `context`. The last batch must be used up.
    pub(super) fn load(&mut self, batch: PackedEvents, context: OwnedContext) {
        // A transaction may have been set after the last event.
        let transaction = self.transactions.next_back().map(Arc::new).or(self.transaction.take());
        *self = Unpacker {
            items: batch.items.into_iter(),
            others: batch.others.into_iter(),
            transactions: batch.transactions.into_iter(),
            blocks: batch.blocks.into_iter(),
            count: batch.count,
            context: Some(context),
            transaction,
            block: None,
        };
    }
}

impl Iterator for Unpacker {
    type Item = SizedEvent;

    #[inline(always)]
    fn next(&mut self) -> Option<SizedEvent> {
        self.count = self.count.checked_sub(1)?;
        let (commit_lsn, ordinal, kind, size) = loop {
            let transaction = || self.transaction.clone().expect(IN_STEP);
            match self.items.next().expect(IN_STEP) {
                Item::NextTransaction => self.transaction = self.transactions.next().map(Arc::new),
                Item::NextBlock => self.block = self.blocks.next().map(Arc::new),
                Item::Other => return self.others.next(),
                Item::Begin => {
                    let transaction = transaction();
                    break (
                        transaction.commit_lsn,
                        EventPosition::BEGIN,
                        EventKind::Begin(transaction),
                        size_of::<Transaction>(),
                    );
                }
                Item::Commit => {
                    let transaction = self.transaction.take().expect(IN_STEP);
                    break (transaction.commit_lsn, EventPosition::COMMIT, EventKind::Commit(transaction), 0);
                }
                Item::Row { ordinal, lsn, xid, operation, entry } => {
                    let (relation, old, new) = self.block.as_ref().expect(IN_STEP).change(entry);
                    let row =
                        RowEvent { transaction: transaction(), lsn, xid, relation, operation, old, new };
                    break (row.transaction.commit_lsn, ordinal, EventKind::Row(row), entry.size);
                }
            }
        };
        if self.count == 0 {
            // A large row ends its batch, and the next batch may be long in coming.
            self.block = None;
        }
        let position = EventPosition { lsn: commit_lsn, ordinal };
        Some((Event::new(position, kind, self.context.as_ref().expect(IN_STEP)), size_of::<Event>() + size))
    }
}
