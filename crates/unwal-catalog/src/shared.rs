//! Follows shared catalogs, such as `pg_authid`, through a rewrite that another database runs.
//!
//! The `pg_class` row that names the new file is then out of sight. So the pages of every new shared
//! file are put aside until the relation map says what each file is. Only `VACUUM FULL` can rewrite a
//! shared catalog, so no row changes in between.

use rustc_hash::FxHashMap;
use unwal_core::Oid;
use unwal_wal::records::{RelationMapUpdate, StorageRecord, XlogRecord};
use unwal_wal::{BLOCK_SIZE, Body, MalformedRecord, Record, Rmgr};

use crate::heap::Page;
use crate::pages::{CatalogFile, FileKey, Pages};
use crate::tables::Table;

/// Room for some 150,000 roles. Larger files are of catalogs that are not followed.
const MAX_PAGES: usize = 4096;

type Images = Vec<(u32, Box<[u8; BLOCK_SIZE]>)>;

#[derive(Debug, Default)]
pub(crate) struct NewSharedFiles(FxHashMap<FileKey, Images>);

impl NewSharedFiles {
    /// Takes in a record of [`Rmgr::XLOG`], [`Rmgr::STORAGE`] or the heap.
    #[inline]
    pub(crate) fn note(
        &mut self,
        pages: &Pages,
        record: &Record<'_>,
        body: &Body<'_>,
    ) -> Result<(), MalformedRecord> {
        if record.rmgr() == Rmgr::STORAGE
            && let StorageRecord::Create(file) = StorageRecord::parse(body)?
            && file.tablespace == Oid::GLOBAL_TABLESPACE
        {
            self.0.extend(pages.key(file).map(|key| (key, Images::new())));
        }
        if self.0.is_empty() {
            return Ok(());
        }
        // No rewrite outlives its server.
        if record.rmgr() == Rmgr::XLOG && XlogRecord::parse(body)?.may_end_recovery() {
            self.0.clear();
        }
        for block in body.blocks().filter(|block| block.is_main_fork()) {
            let Some(file) = pages.key(block.file).and_then(|key| self.0.get_mut(&key)) else { continue };
            let image = block.image.filter(|_| file.len() < MAX_PAGES).and_then(|image| image.restore());
            file.extend(image.map(|image| (block.number, image)));
        }
        Ok(())
    }

    /// Follows the files that a new relation map names.
    pub(crate) fn adopt(
        &mut self,
        pages: &mut Pages,
        record: &Record<'_>,
        body: &Body<'_>,
    ) -> Result<(), MalformedRecord> {
        let update = RelationMapUpdate::parse(body)?;
        if update.database.is_valid() {
            return Ok(());
        }
        for &table in Table::ALL {
            let Some(number) = update.map.file_number(table.oid()) else { continue };
            let key = FileKey { tablespace: Oid::GLOBAL_TABLESPACE, number };
            pages.files.entry(key).or_insert_with(|| {
                let images = self.0.remove(&key).unwrap_or_default();
                let parse = |(block, image): (u32, Box<_>)| {
                    Some((block, Page::parse(table, record.version(), &image)?))
                };
                CatalogFile { table, pages: images.into_iter().filter_map(parse).collect() }
            });
        }
        for number in update.map.file_numbers() {
            self.forget(FileKey { tablespace: Oid::GLOBAL_TABLESPACE, number });
        }
        Ok(())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn forget(&mut self, file: FileKey) {
        self.0.remove(&file);
    }
}
