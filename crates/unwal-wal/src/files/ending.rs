//! Tells the end of the WAL from damage.
//!
//! The server takes the first bad record for the end. A decoder that did so would drop every commit
//! after a flipped bit in silence. So the WAL ends only where it looks unwritten (zeros, or the old
//! pages of a recycled segment), and where nothing valid follows.

use unwal_core::Lsn;

use super::error::ReadError;
use super::index::WalFiles;
use super::segment::{SegmentFile, Window};
use super::timeline::Timeline;
use crate::format::WalFormat;
use crate::framer::{Fault, FrameError};
use crate::page::{PAGE_SIZE, PageHeader};
use crate::record::{Header, RECORD_HEADER};

/// What a segment holds after a fault.
#[derive(Debug, Default)]
pub(super) struct Remainder {
    /// The first valid page or record.
    pub(super) resumes: Option<Lsn>,
    /// Whether the segment is, or may be, an old one that is being written over.
    is_recycled: bool,
}

/// Whether `error` is what unwritten WAL looks like. `unfinished` is what arrived of the record.
pub(super) fn looks_unwritten(error: &FrameError, unfinished: &[u8], remainder: &Remainder) -> bool {
    match error.fault {
        Fault::ZeroLength | Fault::ZeroPage => true,
        Fault::PageAddress(address) => address < error.page,
        // A standby writes only the bytes that it receives, so old ones follow them on the same page.
        Fault::Length(_) | Fault::PreviousLink(_) if remainder.is_recycled => true,
        // A write that stopped within the record.
        Fault::Checksum { .. } | Fault::PreviousLink(_) => unfinished.ends_with(&[0; 8]),
        _ => false,
    }
}

/// A position in a segment after the one that holds `lsn`, which shows that the WAL goes on.
pub(super) fn later_segment(
    files: &WalFiles,
    timeline: &Timeline,
    lsn: Lsn,
) -> Result<Option<Lsn>, ReadError> {
    for (start, file) in files.after(timeline, lsn) {
        if file.first_page()?.is_some_and(|header| header.address() >= start) {
            return Ok(Some(start));
        }
    }
    Ok(None)
}

/// Looks through `file`, the segment in which `error` was found, to its end.
pub(super) fn remainder(
    format: &WalFormat,
    file: &SegmentFile,
    error: &FrameError,
) -> Result<Remainder, ReadError> {
    let Some(mut segment) = file.open()? else { return Ok(Remainder::default()) };
    let (start, end) = (format.segment_start(error.page), format.next_segment(error.page));
    // After its last page nothing is left to show that a segment is recycled.
    let mut remainder =
        Remainder { resumes: None, is_recycled: file.in_pg_wal && end.0 - error.page.0 == PAGE_SIZE };
    // A length that has grown swallows the records after it, so the search starts within the record.
    let mut address = (error.record.0 - error.record.0 % PAGE_SIZE).max(start.0);
    let mut window = Window::default();
    while address < end.0 {
        segment.load(address - start.0, end.0 - address, &mut window)?;
        if window.bytes().is_empty() {
            break;
        }
        for page in window.bytes().chunks(PAGE_SIZE as usize) {
            match page.first_chunk().map(|header| PageHeader(*header).check(format, Lsn(address))) {
                _ if address <= error.page.0 => {
                    remainder.resumes = record_after(error.record, Lsn(address), page)
                }
                Some(Ok(())) => remainder.resumes = Some(Lsn(address)),
                Some(Err(Fault::PageAddress(_))) => remainder.is_recycled = true,
                _ => {}
            }
            if remainder.resumes.is_some() {
                return Ok(remainder);
            }
            address = address.saturating_add(PAGE_SIZE);
        }
    }
    Ok(remainder)
}

/// A whole record on `page` that follows `bad`, or follows another record which does.
fn record_after(bad: Lsn, address: Lsn, page: &[u8]) -> Option<Lsn> {
    (0..page.len()).step_by(8).find_map(|offset| {
        let lsn = Lsn(address.0 + offset as u64);
        let (header, rest) = page[offset..].split_first_chunk()?;
        let header = Header(header);
        let body = rest.get(..header.total_length().checked_sub(RECORD_HEADER)?)?;
        ((bad..lsn).contains(&header.previous()) && header.check_sum(body).is_ok()).then_some(lsn)
    })
}
