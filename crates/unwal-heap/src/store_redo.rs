//! Keeps a [`PageStore`] current, and says which tuples each record adds and removes.

use unwal_core::Lsn;
use unwal_types::tuple::Tuple;
use unwal_wal::records::{HeapRecord, NewTuple, Prune, StorageRecord, Update};
use unwal_wal::{Block, Body, MalformedRecord, PageImage, Record, Rmgr, malformed_record};

use crate::redo::{FilePages, old_block, redo};
use crate::{Content, FileKey, HeapFile, HeapTable, HeapTuple, Page, PageStore, Tid};

/// What a record does to one row. An insert adds a tuple, a delete removes one, and an update does both.
#[derive(Debug, Clone, Copy)]
pub struct TupleChange<T> {
    /// The row's table.
    pub table: T,
    /// The old version, whose `xmax` the record sets.
    pub removed: Option<Tid>,
    /// The new version.
    pub added: Option<Tid>,
}

/// Why a record could not be applied.
#[derive(Debug, Clone, Copy)]
pub enum RedoError<T> {
    /// The record, or an image or a tuple in it, could not be read.
    Malformed(MalformedRecord),
    /// The record at this LSN changes a tuple that the store does not have.
    UnknownTuple(Lsn, T, Tid),
}

impl<T> From<MalformedRecord> for RedoError<T> {
    fn from(error: MalformedRecord) -> Self {
        RedoError::Malformed(error)
    }
}

impl<T: HeapTable> PageStore<T> {
    /// The tuples that a record adds to and removes from a followed file, without applying the record.
    pub fn changes(&self, heap: &HeapRecord<'_>, body: &Body<'_>) -> Vec<TupleChange<T>> {
        let Some(block) = body.block(0) else { return Vec::new() };
        let Some((table, file)) = self.followed(&block) else { return Vec::new() };
        let tid = |block: Block<'_>, offset| Some(Tid { file, block: block.number, offset });
        let insert_at = |offset| TupleChange { table, removed: None, added: tid(block, offset) };
        match heap {
            HeapRecord::Insert(insert) => vec![insert_at(insert.offset)],
            HeapRecord::MultiInsert(rows) => rows.offsets().map(insert_at).collect(),
            HeapRecord::Delete(old) => {
                vec![TupleChange { table, removed: tid(block, old.offset), added: None }]
            }
            HeapRecord::Update(update) => {
                let removed = tid(old_block(update, body), update.old_offset);
                vec![TupleChange { removed, ..insert_at(update.new_offset) }]
            }
            _ => Vec::new(),
        }
    }

    /// Applies any record to the followed files, and returns its [changes](PageStore::changes).
    pub fn redo(&mut self, record: &Record<'_>) -> Result<Vec<TupleChange<T>>, RedoError<T>> {
        if !matches!(record.rmgr(), Rmgr::XLOG | Rmgr::STORAGE | Rmgr::HEAP | Rmgr::HEAP2) {
            return Ok(Vec::new());
        }
        let body = record.body()?;
        if record.rmgr() == Rmgr::STORAGE
            && let StorageRecord::Truncate { file, blocks } = StorageRecord::parse(&body)?
            && let Some(file) = self.key(file).and_then(|key| self.files.get_mut(&key))
        {
            file.pages.split_off(&blocks);
        }
        let Some((table, key)) = body.blocks().find_map(|block| self.followed(&block)) else {
            return Ok(Vec::new());
        };
        let heap = HeapRecord::parse(record.rmgr(), &body)?;
        redo(&mut FileRedo { file: self.follow(table, key), key, record }, record, &body, &heap)?;
        Ok(self.changes(&heap, &body))
    }
}

/// One file of the store, while one record is applied to it.
struct FileRedo<'a, T> {
    file: &'a mut HeapFile<T>,
    key: FileKey,
    record: &'a Record<'a>,
}

impl<T: HeapTable> FileRedo<'_, T> {
    fn put(&mut self, block: u32, offset: u16, content: Content) {
        let page = self.file.pages.entry(block).or_default();
        let tuple = HeapTuple::new(offset, self.record.xid(), content);
        match page.tuple_mut(offset) {
            Some(dead) => *dead = tuple,
            None => page.tuples_mut().push(tuple),
        }
    }

    fn tuple_mut(&mut self, block: u32, offset: u16) -> Option<&mut HeapTuple> {
        self.file.pages.get_mut(&block)?.tuple_mut(offset)
    }

    fn unknown(&self, block: u32, offset: u16) -> RedoError<T> {
        RedoError::UnknownTuple(self.record.lsn(), self.file.table, Tid { file: self.key, block, offset })
    }

    fn malformed(&self) -> MalformedRecord {
        malformed_record(self.record.lsn(), "tuple")
    }
}

impl<T: HeapTable> FilePages for FileRedo<'_, T> {
    type Error = RedoError<T>;

    fn needs_redo(&self, block: u32) -> bool {
        self.file.pages.get(&block).is_none_or(|page| page.lsn < self.record.end())
    }

    fn restore(&mut self, block: u32, image: PageImage<'_>) -> Result<(), RedoError<T>> {
        let page =
            image.restore().and_then(|bytes| Page::parse(self.file.table, self.record.version(), &bytes));
        let page = page.ok_or(malformed_record(self.record.lsn(), "page image"))?;
        self.file.pages.insert(block, Page { lsn: self.record.end(), ..page });
        Ok(())
    }

    fn initialize(&mut self, block: u32) -> Result<(), RedoError<T>> {
        self.file.pages.remove(&block);
        Ok(())
    }

    fn insert(&mut self, block: u32, offset: u16, logged: &[u8]) -> Result<(), RedoError<T>> {
        self.put(block, offset, self.file.table.content(self.record.version(), logged));
        Ok(())
    }

    fn insert_version(
        &mut self,
        block: u32,
        update: &Update<'_>,
        new: NewTuple<'_>,
    ) -> Result<(), RedoError<T>> {
        let unknown = self.unknown(block, update.old_offset);
        match self.tuple_mut(block, update.old_offset).ok_or(unknown)?.content.clone() {
            Content::Logged(old) => {
                let logged = new.parts(&old).ok_or(self.malformed())?.concat();
                self.insert(block, update.new_offset, &logged)?
            }
            omitted => self.put(block, update.new_offset, omitted),
        }
        Ok(())
    }

    fn delete(&mut self, block: u32, offset: u16) -> Result<(), RedoError<T>> {
        // The xmax that the record logs may be a multixact, but the record's own xid is always the deleting member.
        let xid = self.record.xid();
        let table = self.file.table;
        match self.tuple_mut(block, offset) {
            Some(tuple) => tuple.set_xmax(xid),
            None if table.may_lack_tuples() => {}
            None => return Err(self.unknown(block, offset)),
        }
        Ok(())
    }

    /// An unknown tuple is skipped, since any later image will include the update.
    fn overwrite(&mut self, block: u32, offset: u16, columns: &[u8]) -> Result<(), RedoError<T>> {
        let malformed = self.malformed();
        if let Some(HeapTuple { content: Content::Logged(logged), .. }) = self.tuple_mut(block, offset) {
            if !Tuple::from_logged(logged).is_ok_and(|tuple| tuple.data().len() == columns.len()) {
                return Err(malformed.into());
            }
            *logged = [&logged[..logged.len() - columns.len()], columns].concat().into();
        }
        Ok(())
    }

    fn prune(&mut self, block: u32, prune: Prune<'_>) -> Result<(), RedoError<T>> {
        let Some(page) = self.file.pages.get_mut(&block) else { return Ok(()) };
        page.tuples_mut().retain(|tuple| prune.removed().all(|offset| offset != tuple.offset));
        for (offset, freeze) in prune.frozen {
            if let Some(tuple) = page.tuple_mut(offset) {
                tuple.xmax = freeze.xmax;
                tuple.infomask = freeze.infomask;
            }
        }
        Ok(())
    }
}
