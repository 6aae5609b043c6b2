//! The bytes of one segment, for a reader that takes the WAL around it from elsewhere.

use unwal_core::Lsn;

use super::error::ReadError;
use super::index::WalFiles;
use super::segment::Window;
use super::timeline::Timeline;

impl WalFiles {
    /// Gives `take` the bytes from `lsn` to the end of its segment, for as long as it returns `true`.
    ///
    /// Returns `false` if there is no such segment. The bytes have not been checked.
    pub fn read_segment(
        &self,
        timeline: &Timeline,
        mut lsn: Lsn,
        mut take: impl FnMut(&[u8]) -> bool,
    ) -> Result<bool, ReadError> {
        let format = self.format();
        let (start, end) = (format.segment_start(lsn), format.next_segment(lsn));
        let (mut window, mut truncated) = (Window::default(), None);
        // Where one copy is cut short, the next goes on.
        for file in self.copies(timeline, lsn) {
            let Some(mut segment) = file.open()? else { continue };
            loop {
                segment.load(lsn.0 - start.0, end.0 - lsn.0, &mut window)?;
                if window.bytes().is_empty() {
                    break;
                }
                lsn.0 += window.bytes().len() as u64;
                if !take(window.bytes()) || lsn >= end {
                    return Ok(true);
                }
            }
            let (path, size, expected) = (file.path.clone(), segment.size()?, format.segment_size());
            truncated = Some(ReadError::Truncated { path, size, expected, lsn });
        }
        truncated.map_or(Ok(false), Err)
    }
}
