//! Sends each heap record to the reorder buffer, to the catalog, or nowhere, as `decode.c` does.
//!
//! Rows of other databases and of unwanted origins are dropped here, before they take any memory.

use unwal_catalog::FileKey;
use unwal_wal::records::{HeapRecord, MultiInsert};
use unwal_wal::{Block, Body, MalformedRecord, Record};

use crate::buffered::{CASCADE, Head, KEEPS_TOAST, Kind, MAY_BE_CATALOG, RESTART_IDENTITY};
use crate::decoder::Decoder;
use crate::error::DecodeError;

impl Decoder<'_> {
    #[inline(always)]
    pub(crate) fn heap_record(&mut self, record: &Record<'_>, body: &Body<'_>) -> Result<(), DecodeError> {
        let (kind, block, new, old) = match HeapRecord::parse(record.rmgr(), body)? {
            HeapRecord::Insert(insert) if insert.is_logical => {
                let kind = if insert.is_speculative { Kind::SpeculativeInsert } else { Kind::Insert };
                (kind, insert.block, insert.block.data, None)
            }
            HeapRecord::Update(update) if update.is_logical => {
                (Kind::Update, update.block, update.block.data, update.old_tuple)
            }
            HeapRecord::Delete(delete) if delete.is_super => {
                (Kind::SpeculativeAbort, delete.block, &[][..], None)
            }
            HeapRecord::Delete(delete) if delete.old_tuple.is_some() => {
                (Kind::Delete, delete.block, &[][..], delete.old_tuple)
            }
            HeapRecord::Confirm(block) => (Kind::SpeculativeConfirm, block, &[][..], None),
            other => return self.other_heap_record(record, body, &other),
        };
        match self.follower.file_key(block.file) {
            Some(file) => {
                self.buffer_change(record, Head { kind, flags: 0, origin: body.origin(), file }, new, old)
            }
            None => Ok(()),
        }
    }

    #[inline(never)]
    fn other_heap_record(
        &mut self,
        record: &Record<'_>,
        body: &Body<'_>,
        heap: &HeapRecord<'_>,
    ) -> Result<(), DecodeError> {
        let head = |kind: Kind, flags: u8, file: FileKey| Head { kind, flags, origin: body.origin(), file };
        let file_of = |block: &Block<'_>| self.follower.file_key(block.file);
        let written = match heap {
            HeapRecord::MultiInsert(rows) if rows.is_logical => {
                let head = file_of(&rows.block).map(|file| head(Kind::Insert, KEEPS_TOAST, file));
                return head.map_or(Ok(()), |head| self.multi_insert(record, head, rows));
            }
            // Without an old row, nothing in the record tells a table from a catalog.
            HeapRecord::Delete(delete) => match file_of(&delete.block) {
                Some(file) if !self.follower.follows(file) => {
                    let flags = if self.catalog_files.contains(&file) { MAY_BE_CATALOG } else { 0 };
                    return self.buffer_change(record, head(Kind::Delete, flags, file), &[], None);
                }
                file => file,
            },
            HeapRecord::Truncate(truncate) if truncate.database == self.follower.database().oid => {
                let flags = (u8::from(truncate.cascade) * CASCADE)
                    | (u8::from(truncate.restart_identity) * RESTART_IDENTITY);
                let oids: Vec<u8> = truncate.relations().flat_map(|oid| oid.0.to_le_bytes()).collect();
                return self.buffer_change(
                    record,
                    head(Kind::Truncate, flags, FileKey::default()),
                    &oids,
                    None,
                );
            }
            HeapRecord::NewCid(commands) => {
                self.catalog_files.extend(self.follower.file_key(commands.file));
                self.follower.note_commands(commands, record.lsn());
                return Ok(());
            }
            HeapRecord::Insert(insert) => file_of(&insert.block),
            HeapRecord::MultiInsert(rows) => file_of(&rows.block),
            HeapRecord::Update(update) => file_of(&update.block),
            _ => None,
        };
        match written.filter(|_| record.xid().is_normal()) {
            // The server shows such a transaction, as an empty one if it has nothing else.
            Some(file) if self.catalog_files.contains(&file) => {
                self.buffer.mark_written(record.xid(), record.lsn())
            }
            Some(file) => {
                self.buffer_change(record, head(Kind::Unlogged, MAY_BE_CATALOG, file), &[], None)?
            }
            None => {}
        }
        Ok(self.follower.apply(record, body)?)
    }

    fn multi_insert(
        &mut self,
        record: &Record<'_>,
        mut head: Head,
        rows: &MultiInsert<'_>,
    ) -> Result<(), DecodeError> {
        let mut tuples = rows.tuples();
        while let Some(tuple) = tuples.next() {
            if rows.ends_batch && tuples.len() == 0 {
                head.flags &= !KEEPS_TOAST;
            }
            let tuple = tuple.ok_or_else(|| MalformedRecord::new(record.lsn(), "multi-insert"))?;
            self.buffer_change(record, head, tuple, None)?;
        }
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn buffer_change(
        &mut self,
        record: &Record<'_>,
        head: Head,
        first: &[u8],
        second: Option<&[u8]>,
    ) -> Result<(), DecodeError> {
        let (xid, lsn) = (record.xid(), record.lsn());
        if !xid.is_normal() {
            return Err(MalformedRecord::new(lsn, "transaction id").into());
        }
        if !self.wants_origin(head.origin) {
            self.buffer.mark_written(xid, lsn);
            return Ok(());
        }
        Ok(self.buffer.push(xid, lsn, &[&head.encode(first.len()), first, second.unwrap_or_default()])?)
    }
}
