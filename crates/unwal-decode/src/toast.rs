//! Collects the chunks of out-of-line values, which are logged just before the row that points to them.

use std::ops::Range;

use rustc_hash::FxHashMap;
use unwal_core::Oid;
use unwal_types::ValueError;
use unwal_types::tuple::{Field, Layout, Tuple};
use unwal_types::varlena::{Compressed, ToastPointer};

const MALFORMED: ValueError = ValueError::Malformed("TOAST chunk");
/// The most that a buffer keeps after an unusually long value.
pub(crate) const RETAINED: usize = 4 << 20;

#[derive(Debug, Default)]
pub(crate) struct ToastChunks {
    pub(crate) bytes: Vec<u8>,
    /// Where each value lies in `bytes`, and the number of its next chunk.
    values: FxHashMap<Oid, (Range<usize>, u32)>,
}

impl ToastChunks {
    /// Adds a row of a TOAST table: `chunk_id`, `chunk_seq` and `chunk_data`.
    pub(crate) fn add(&mut self, logged: &[u8]) -> Result<(), ValueError> {
        let mut tuple = Tuple::from_logged(logged)?;
        let mut column = |layout: Layout| match tuple.next_field(layout)? {
            Field::Plain(bytes) => Ok(bytes),
            _ => Err(MALFORMED),
        };
        let mut number = || column(Layout::INT4)?.try_into().map(u32::from_le_bytes).map_err(|_| MALFORMED);
        let (value, sequence) = (Oid(number()?), number()?);
        let data = column(Layout::VARLENA)?;

        let end = self.bytes.len();
        let (range, expected) = self.values.entry(value).or_default();
        if sequence == 0 {
            (*range, *expected) = (end..end, 0);
        }
        if sequence != *expected || range.end != end {
            return Err(ValueError::Malformed("sequence of TOAST chunks"));
        }
        self.bytes.extend_from_slice(data);
        (range.end, *expected) = (self.bytes.len(), sequence.wrapping_add(1));
        Ok(())
    }

    /// Where the value lies; `None` if it was not logged, because it did not change.
    pub(crate) fn find(&self, pointer: ToastPointer) -> Result<Option<Range<usize>>, ValueError> {
        match self.values.get(&pointer.value) {
            Some((range, _)) if range.len() != pointer.stored_size => {
                Err(ValueError::Malformed("TOAST value"))
            }
            found => Ok(found.map(|(range, _)| range.clone())),
        }
    }

    /// Puts the value in the place of a pointer to it, if it was logged.
    pub(crate) fn resolve<'a>(&'a self, field: Field<'a>) -> Result<Field<'a>, ValueError> {
        let Field::External(pointer) = field else { return Ok(field) };
        Ok(match self.find(pointer)? {
            Some(range) if pointer.is_compressed => Field::Compressed(Compressed::new(&self.bytes[range])),
            Some(range) => Field::Plain(&self.bytes[range]),
            None => field,
        })
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    #[inline(always)]
    pub(crate) fn clear(&mut self) {
        if !self.values.is_empty() {
            self.clear_now();
        }
    }

    #[inline(never)]
    fn clear_now(&mut self) {
        self.values.clear();
        self.bytes.clear();
        self.bytes.shrink_to(RETAINED);
    }
}
