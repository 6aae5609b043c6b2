//! Applies a WAL record to the pages of one file, as `heapam_xlog.c` does. Every store of pages uses this.
//!
//! An image replaces its page, and shows it as the record left it. Without an image, the record's own data is applied.
//! A deleted tuple keeps its columns until it is pruned, so the caller can read the old row after a delete or an
//! update. Row locks are not applied, and neither are the extra images of `wal_consistency_checking`.

use unwal_core::Lsn;
use unwal_types::tuple::Tuple;
use unwal_wal::records::{HeapRecord, NewTuple, Prune, Update};
use unwal_wal::{Block, Body, MalformedRecord, PageImage, Record, Rmgr, malformed_record};

/// The pages of one file, as redo changes them for one record.
pub(crate) trait FilePages {
    type Error: From<MalformedRecord>;

    /// Whether the page is older than the record. A page from a backup may already have the change.
    fn needs_redo(&self, block: u32) -> bool;

    fn restore(&mut self, block: u32, image: PageImage<'_>) -> Result<(), Self::Error>;

    /// Empties the page.
    fn initialize(&mut self, block: u32) -> Result<(), Self::Error>;

    /// Adds a logged tuple, and replaces any dead tuple that still has its line pointer.
    fn insert(&mut self, block: u32, offset: u16, logged: &[u8]) -> Result<(), Self::Error>;

    /// Adds a row's new version, which may copy bytes from its old version in the same page.
    fn insert_version(
        &mut self,
        block: u32,
        update: &Update<'_>,
        new: NewTuple<'_>,
    ) -> Result<(), Self::Error>;

    /// Notes that the record's transaction has deleted or updated the tuple.
    fn delete(&mut self, block: u32, offset: u16) -> Result<(), Self::Error>;

    /// Replaces the columns of a tuple with others of the same length.
    fn overwrite(&mut self, block: u32, offset: u16, columns: &[u8]) -> Result<(), Self::Error>;

    fn prune(&mut self, block: u32, prune: Prune<'_>) -> Result<(), Self::Error>;
}

/// Applies `record`, which has been parsed into `body` and `heap`. All its blocks belong to the file of `pages`.
#[inline(always)]
pub(crate) fn redo<P: FilePages>(
    pages: &mut P,
    record: &Record<'_>,
    body: &Body<'_>,
    heap: &HeapRecord<'_>,
) -> Result<(), P::Error> {
    // A row lock or a hint bit may bring the only image of a page, so the kind of record does not matter here.
    for block in body.blocks() {
        if !block.is_main_fork() {
            continue;
        }
        match block.applied_image() {
            Some(image) => pages.restore(block.number, image)?,
            None if block.will_init => pages.initialize(block.number)?,
            None => {}
        }
    }
    let Some(block) = body.block(0).filter(Block::is_main_fork) else { return Ok(()) };
    let needs_redo =
        |pages: &P, block: &Block<'_>| block.applied_image().is_none() && pages.needs_redo(block.number);
    let removed = match heap {
        HeapRecord::Delete(delete) => Some((block, delete.offset)),
        HeapRecord::Update(update) => Some((old_block(update, body), update.old_offset)),
        _ => None,
    };
    if let Some((old, offset)) = removed
        && needs_redo(pages, &old)
    {
        pages.delete(old.number, offset)?;
    }
    if !needs_redo(pages, &block) {
        return Ok(());
    }
    let lsn = record.lsn();
    // A call that is not inlined gets a copy, so that the original can stay in registers.
    match heap {
        HeapRecord::Insert(row) => insert_checked(pages, lsn, block.number, row.offset, Some(block.data)),
        &HeapRecord::MultiInsert(rows) => (rows.offsets().zip(rows.tuples()))
            .try_for_each(|(offset, logged)| insert_checked(pages, lsn, block.number, offset, logged)),
        HeapRecord::Update(update) if update.has_whole_tuple() => {
            insert_checked(pages, lsn, block.number, update.new_offset, Some(block.data))
        }
        HeapRecord::Update(update) => {
            let new = update.new_tuple().ok_or_else(|| malformed_record(lsn, "tuple"))?;
            pages.insert_version(block.number, &{ *update }, new)
        }
        HeapRecord::Inplace { offset, .. } => pages.overwrite(block.number, *offset, block.data),
        HeapRecord::Other if record.rmgr() == Rmgr::HEAP2 => {
            Prune::parse(&{ *body })?.map_or(Ok(()), |prune| pages.prune(block.number, prune))
        }
        _ => Ok(()),
    }
}

/// Adds the tuple that the record at `lsn` logs, if it has a sound header.
#[inline(always)]
pub(crate) fn insert_checked<P: FilePages>(
    pages: &mut P,
    lsn: Lsn,
    block: u32,
    offset: u16,
    logged: Option<&[u8]>,
) -> Result<(), P::Error> {
    match logged {
        Some(logged) if Tuple::from_logged(logged).is_ok() => pages.insert(block, offset, logged),
        _ => Err(malformed_record(lsn, "tuple").into()),
    }
}

/// The page of an update's old version.
#[inline(always)]
pub fn old_block<'wal>(update: &Update<'wal>, body: &Body<'wal>) -> Block<'wal> {
    body.block(1).filter(Block::is_main_fork).unwrap_or(update.block)
}
