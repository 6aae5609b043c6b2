//! The reorder stage: buffers classified changes, and turns those of each committed transaction into batches.
//!
//! The memory, the budget and the spill file are the [`ReorderBuffer`]'s. This stage decides what goes in and when it
//! comes out. [`replay`] joins the changes that come out with the catalog, and [`streaming`] lets them out early.

mod members;
mod old_rows;
mod replay;
mod streaming;
mod truncations;

use rustc_hash::FxHashMap;
use unwal_catalog::FileKey;
use unwal_core::{Lsn, OriginId, Xid};
use unwal_reorder::{Counters, ReorderBuffer};
use unwal_wal::XactIndex;

use self::members::Members;
use self::replay::Replayer;
use self::streaming::StreamedXact;
use crate::batch::{ItemKind, OwnedItem};
use crate::change_size;
use crate::classify::{Classified, Delivery, NextStage, SimilarRows, WalChange, WalState};
use crate::consumer::{BatchConsumer, Needs, Subject};
use crate::error::Result;
use crate::event::{Message, Transaction};
use crate::group::{GroupWriter, Header, Kind};

/// The state of the reorder stage.
#[derive(Debug)]
pub(crate) struct Reorderer {
    buffer: ReorderBuffer,
    replayer: Replayer,
    members: Members,
    /// The transaction and the position of the last group, while similar rows may still be added to it.
    open_group: Option<(XactIndex, Lsn)>,
    may_stream: bool,
    /// The open transactions of which something was streamed.
    streamed: FxHashMap<Xid, StreamedXact>,
    /// About how many xids a snapshot of the server's would list, for counting its size.
    snapshot_xids: usize,
}

impl Reorderer {
    pub(crate) fn new(buffer: ReorderBuffer, needs: &Needs) -> Reorderer {
        Reorderer {
            buffer,
            replayer: Replayer::new(needs),
            members: Members::default(),
            open_group: None,
            may_stream: needs.streaming,
            streamed: FxHashMap::default(),
            snapshot_xids: 0,
        }
    }

    /// The stage as the classify stage sees it, with `consumer` to take its batches.
    pub(crate) fn feeding<'a>(&'a mut self, consumer: &'a mut dyn BatchConsumer) -> Feeding<'a> {
        Feeding { stage: self, consumer }
    }

    pub(crate) fn flush(&mut self, consumer: &mut dyn BatchConsumer) -> Result {
        self.replayer.batches.flush(consumer)
    }

    pub(crate) fn counters(&self) -> Counters {
        self.buffer.counters()
    }

    pub(crate) fn rows(&self) -> u64 {
        self.replayer.batches.row_count
    }

    pub(crate) fn is_streaming(&self) -> bool {
        !self.streamed.is_empty()
    }

    /// Buffers a change if that takes one copy into space that is there, as most rows do. Says whether it did.
    #[inline(always)]
    fn try_change(&mut self, WalChange { xact, xid, header, entry, is_wanted, .. }: WalChange<'_>) -> bool {
        let front = header.encode([entry.new.len(), entry.old.len()]);
        if !is_wanted
            || self.may_stream
            || !self.buffer.try_push(xact, xid, entry.lsn, front, [entry.new, entry.old])
        {
            return false;
        }
        self.open_group = Some((xact, entry.lsn));
        if let Some(is_incomplete) = header.leaves_incomplete() {
            self.buffer.set_incomplete(xact, is_incomplete);
        }
        true
    }

    #[inline(never)]
    fn any_change(
        &mut self,
        change: WalChange<'_>,
        state: &WalState,
        consumer: &mut dyn BatchConsumer,
    ) -> Result {
        let WalChange { xact, xid, origin, header, entry, is_wanted } = change;
        self.open_group = None;
        // A row that is not wanted still has to release the TOAST chunks before it.
        if is_wanted || self.buffer.is_incomplete(xact) {
            self.push(
                xact,
                xid,
                entry.lsn,
                &[&header.encode([entry.new.len(), entry.old.len()]), entry.new, entry.old],
            )?;
        }
        if let Some(is_incomplete) = header.leaves_incomplete() {
            self.buffer.set_incomplete(xact, is_incomplete);
        }
        if !self.may_stream {
            return Ok(());
        }
        let mut size = entry.new.len() + entry.old.len();
        if header.kind != Kind::Truncate {
            size += change_size::TUPLE
                * (usize::from(!entry.new.is_empty()) + usize::from(!entry.old.is_empty()));
        }
        self.buffer.charge(xact, entry.lsn, change_size::CHANGE + size, origin);
        self.evict(xact, entry.lsn, state, consumer)
    }

    fn buffer_message(
        &mut self,
        xact: XactIndex,
        origin: OriginId,
        message: Message<'_>,
        state: &WalState,
        consumer: &mut dyn BatchConsumer,
    ) -> Result {
        let Message { lsn: end, record_lsn, xid, prefix, content } = message;
        let numbers = [end.0, prefix.len() as u64].map(u64::to_le_bytes);
        let size = prefix.len() + content.len();
        let header = Header { kind: Kind::Message, flags: 0, file: FileKey::default() };
        self.push(
            xact,
            xid,
            record_lsn,
            &[&header.encode([size_of_val(&numbers), size]), numbers.as_flattened(), prefix, content],
        )?;
        if !self.may_stream {
            return Ok(());
        }
        self.buffer.charge(xact, end, change_size::CHANGE + change_size::MESSAGE + size, origin);
        self.evict(xact, record_lsn, state, consumer)
    }

    /// With streaming, the caller charges for the change at the server's size, and the buffer does not count it.
    fn push(&mut self, xact: XactIndex, xid: Xid, lsn: Lsn, parts: &[&[u8]]) -> Result {
        if self.may_stream {
            self.buffer.push_uncounted(xact, xid, lsn, parts);
            return Ok(());
        }
        Ok(self.buffer.push(xact, xid, lsn, parts)?)
    }

    /// Puts a transaction into the batches: its beginning, its changes, and its commit or `PREPARE`.
    ///
    /// A small transaction waits there until the batch is full, or until the reader pauses and flushes the decoder.
    #[inline(always)]
    fn deliver(
        &mut self,
        delivery: Delivery<'_>,
        state: &WalState,
        consumer: &mut dyn BatchConsumer,
    ) -> Result {
        self.members.reset(delivery.txn.xid, delivery.subxacts);
        if !self.streamed.is_empty() && self.streamed.contains_key(&delivery.txn.xid) {
            return self.finish_stream(delivery, state, consumer);
        }
        let Delivery { txn, parts, own_writes, has_written, ran_ddl, catalogs_written, .. } = delivery;
        let mut changes = self.buffer.commit(parts, has_written);
        if !has_written && !ran_ddl {
            return Ok(());
        }
        let Transaction { xid, first_lsn, end_lsn, .. } = *txn;
        let is_prepare = txn.gid.is_some();
        let batches = &mut self.replayer.batches;
        batches.set_transaction(txn);
        batches.push(first_lsn, if is_prepare { ItemKind::BeginPrepare } else { ItemKind::Begin });
        if !catalogs_written.is_empty() {
            batches.push_owned(first_lsn, OwnedItem::CatalogsWritten(catalogs_written));
        }
        self.replayer.replay(
            &mut changes,
            |xid| self.members.includes(xid),
            xid,
            own_writes,
            state,
            consumer,
        )?;
        self.replayer.batches.push(end_lsn, if is_prepare { ItemKind::Prepare } else { ItemKind::Commit });
        self.replayer.batches.flush_after_commit(consumer)
    }

    #[inline(never)]
    fn take(&mut self, item: Classified<'_>, state: &WalState, consumer: &mut dyn BatchConsumer) -> Result {
        let batches = &mut self.replayer.batches;
        match item {
            Classified::Assignment { top, subxacts } => self.buffer.adopt(top, subxacts)?,
            Classified::Discard(parts) => self.buffer.abort(parts),
            Classified::TransactionalMessage { xact, origin, message } => {
                self.buffer_message(xact, origin, message, state, consumer)?
            }
            Classified::Message(Message { lsn, record_lsn, xid, prefix, content }) => {
                let bytes = batches.store_message(prefix, content);
                let prefix_length = prefix.len() as u32;
                batches.push_alone(
                    lsn,
                    xid,
                    ItemKind::Message { is_transactional: false, record_lsn, xid, prefix_length, bytes },
                );
            }
            Classified::Sequence(advance) => {
                let lsn = advance.lsn;
                let kind = batches.store_owned(OwnedItem::Sequence { is_transactional: false, advance });
                batches.push_alone(lsn, Xid::INVALID, kind);
            }
            Classified::CommitPrepared(txn) => batches.push_end(&txn, ItemKind::CommitPrepared),
            Classified::RollbackPrepared { txn, prepared } => {
                let kind = batches.store_owned(OwnedItem::RollbackPrepared(prepared));
                batches.push_end(&txn, kind);
            }
            Classified::Invalidation(relation) => {
                batches.push_alone(Lsn::ZERO, Xid::INVALID, ItemKind::Invalidation(relation))
            }
            Classified::Progress(lsn) => batches.push_alone(lsn, Xid::INVALID, ItemKind::Progress),
            Classified::Rollback(abort) => self.abort_streamed(abort),
            Classified::CatalogWrite { xact, xid } => self.note_catalog_write(state.xacts[xact].xid, xid),
            Classified::Bookkeeping { xact, lsn, origin, invalidations } => {
                self.buffer.charge(
                    xact,
                    lsn,
                    change_size::CHANGE + invalidations * change_size::INVALIDATION,
                    origin,
                );
                self.evict(xact, lsn, state, consumer)?;
            }
            Classified::DdlCommit { lsn, invalidations } => {
                self.charge_for_ddl(lsn, invalidations, state, consumer)?
            }
        }
        self.replayer.batches.flush_if_full(consumer)
    }
}

/// A [`Reorderer`] together with the consumer of its batches, for the length of one call.
pub(crate) struct Feeding<'a> {
    stage: &'a mut Reorderer,
    consumer: &'a mut dyn BatchConsumer,
}

impl NextStage for Feeding<'_> {
    #[inline]
    fn wants(&mut self, subject: Subject<'_>) -> bool {
        self.consumer.wants(subject)
    }

    #[inline(always)]
    fn change(&mut self, change: WalChange<'_>, state: &WalState) -> Result {
        if self.stage.try_change(change) {
            Ok(())
        } else {
            self.stage.any_change(change, state, self.consumer)
        }
    }

    #[inline(always)]
    fn try_change(&mut self, change: WalChange<'_>) -> bool {
        self.stage.try_change(change)
    }

    #[inline(never)]
    fn similar_rows(&mut self, rows: &mut impl SimilarRows) -> bool {
        let Some((xact, lsn)) = self.stage.open_group else { return false };
        let Some(tail) = self.stage.buffer.tail(xact) else { return false };
        let mut group = GroupWriter::new(tail, lsn);
        rows.offer(
            #[inline(always)]
            |entry| group.try_add(entry),
        );
        group.finish()
    }

    #[inline(always)]
    fn deliver(&mut self, delivery: Delivery<'_>, state: &WalState) -> Result {
        self.stage.deliver(delivery, state, self.consumer)
    }

    #[inline]
    fn take(&mut self, item: Classified<'_>, state: &WalState) -> Result {
        self.stage.take(item, state, self.consumer)
    }
}
