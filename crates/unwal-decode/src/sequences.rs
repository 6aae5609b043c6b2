//! Delivers the advances of sequences, so that a copy is never behind the values that rows hold.
//!
//! An advance counts whatever becomes of its transaction, so it goes out at once. Only a sequence's new
//! file is the property of the transaction that made it, and its advances wait for that commit.
//!
//! The server logs 32 values ahead, and again at the first use after a checkpoint. Rows at the start of
//! a stream may thus use values from before it, so the last earlier advance is delivered first.

use unwal_catalog::{FileKey, OwnWrites};
use unwal_core::{Lsn, OriginId, Xid};
use unwal_wal::records::SequenceLog;
use unwal_wal::{Body, Record};

use crate::buffered::{Head, Kind};
use crate::decoder::Decoder;
use crate::error::DecodeError;
use crate::event::SequenceAdvance;

impl Decoder<'_> {
    pub(crate) fn sequence_record(
        &mut self,
        record: &Record<'_>,
        body: &Body<'_>,
    ) -> Result<(), DecodeError> {
        let Some(log) = SequenceLog::parse(body)? else { return Ok(()) };
        let Some(file) = self.follower.file_key(log.file) else { return Ok(()) };
        let (lsn, is_covered) = (record.lsn(), self.start.covers(record.lsn()));
        if let Some(earlier) = self.earlier_advances.as_mut().filter(|_| !is_covered) {
            earlier.insert(file, (lsn, log));
        }
        // The DDL of a transaction that was open at the catalog's position is known only at its end.
        let is_known = || self.follower.snapshot(lsn, &OwnWrites::default()).sequence(file).is_some();
        let owner = self
            .follower
            .maker_of(file)
            .or_else(|| Some(record.xid()).filter(|xid| xid.is_normal() && !is_known()));
        match owner {
            Some(xid) => {
                let head =
                    Head { kind: Kind::Sequence, flags: log.is_called.into(), origin: OriginId::LOCAL, file };
                Ok(self.buffer.push(xid, lsn, &[&head.encode([8, 0]), &log.last_value.to_le_bytes()])?)
            }
            None if !is_covered => Ok(()),
            None if is_known() => self.deliver_advance(file, (lsn, log), lsn),
            None => Err(DecodeError::UnknownFile { lsn, xid: record.xid(), file }),
        }
    }

    /// Delivers the last advance of each sequence before the start, once `lsn` is past that.
    #[inline]
    pub(crate) fn catch_up_sequences(&mut self, lsn: Lsn) -> Result<(), DecodeError> {
        let Some(earlier) = self.earlier_advances.take_if(|_| self.start.covers(lsn)) else { return Ok(()) };
        let mut earlier: Vec<(FileKey, (Lsn, SequenceLog))> = earlier.into_iter().collect();
        earlier.sort_by_key(|(_, (lsn, _))| *lsn);
        earlier.into_iter().try_for_each(|(file, advance)| self.deliver_advance(file, advance, lsn))
    }

    /// Does nothing unless a sequence has `file` at `now`.
    fn deliver_advance(
        &mut self,
        file: FileKey,
        (lsn, log): (Lsn, SequenceLog),
        now: Lsn,
    ) -> Result<(), DecodeError> {
        let Some(sequence) = self.follower.snapshot(now, &OwnWrites::default()).sequence(file) else {
            return Ok(());
        };
        let advance = SequenceAdvance { lsn, sequence, last_value: log.last_value, is_called: log.is_called };
        self.delivery
            .call(&self.follower, (lsn, Xid::INVALID), |plugin, out| plugin.sequence(out, None, &advance))
    }
}
