//! Asks the processor for the tuples that a span's records are about to change. It is a hint, and changes no result.
//!
//! The pages in memory are more than the processor's caches hold. An update of a row at random would wait for its
//! page's line pointers and then for its tuple. Asked for together, those of a whole span arrive in about that time.

use unwal_catalog::CatalogTracker;
use unwal_core::RelFileLocator;
use unwal_heap::old_block;
use unwal_wal::records::HeapRecord;
use unwal_wal::{Body, Record, Rmgr, Span};

use super::TablePages;

impl TablePages {
    #[inline(never)]
    pub(super) fn prefetch(&mut self, span: Span<'_>, catalog: &CatalogTracker) {
        self.prefetched_to = span.end();
        let has_several = span.peek().is_some_and(|first| first.lsn() < span.last_record());
        if !(has_several && self.cache.take_has_jumped()) {
            return;
        }
        self.cache.prefetch(span.filter_map(|record| {
            let (file, block, offset) = old_tuple_of(&record)?;
            Some((self.roles.last_id(catalog.file_key(file)?)?, block, offset))
        }));
    }
}

/// The file, page and line pointer of the tuple that `record` updates or deletes.
#[inline(always)]
fn old_tuple_of(record: &Record<'_>) -> Option<(RelFileLocator, u32, u16)> {
    if record.rmgr() != Rmgr::HEAP {
        return None;
    }
    let body = Body::split_simple(record)?;
    let (block, offset) = match HeapRecord::parse(Rmgr::HEAP, &body).ok()? {
        HeapRecord::Update(update) => (old_block(&update, &body), update.old_offset),
        HeapRecord::Delete(delete) => (delete.block, delete.offset),
        _ => return None,
    };
    Some((block.file, block.number, offset))
}
