//! Decompresses each segment on a thread of its own, some megabytes ahead of their reader.
//!
//! Unless they may run side by side, segments are decompressed in the order in which they were started. So a reader
//! has to drop each [`Decompressed`] that it will not finish before it waits for a later one.

use std::io;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use unwal_wal::WalFormat;

use crate::files::storage::{CHUNK, Contents, RawFile, SegmentError, check_is_wal};

const CHUNKS_AHEAD: usize = 32;
/// This is a whole segment of the usual size, so that its thread need not wait for the reader to finish the one before.
const CHUNKS_AHEAD_SIDE_BY_SIDE: usize = 128;

/// An empty chunk is the end of the stream.
type Chunk = Result<Vec<u8>, SegmentError>;

#[derive(Debug, Default)]
pub(super) struct Decompressor {
    /// Whether a segment is begun before the last one is done.
    pub(super) runs_side_by_side: bool,
    last_thread: Option<JoinHandle<()>>,
    spare: SpareChunks,
}

/// The memory of chunks that have been read, kept so that its pages are not faulted in again.
#[derive(Debug, Default, Clone)]
struct SpareChunks(Arc<Mutex<Vec<Vec<u8>>>>);

impl SpareChunks {
    fn lock(&self) -> MutexGuard<'_, Vec<Vec<u8>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A segment that is being decompressed. Dropping it stops the work.
#[derive(Debug)]
pub(super) struct Decompressed {
    chunks: Receiver<Chunk>,
    /// How many bytes have been taken.
    pub(super) taken: u64,
    has_ended: bool,
}

impl Decompressor {
    pub(super) fn start(&mut self, file: RawFile, format: WalFormat) -> io::Result<Decompressed> {
        let earlier = self.last_thread.take().filter(|_| !self.runs_side_by_side);
        let ahead = if self.runs_side_by_side { CHUNKS_AHEAD_SIDE_BY_SIDE } else { CHUNKS_AHEAD };
        let (sender, chunks) = mpsc::sync_channel(ahead);
        let spare = self.spare.clone();
        let work = move || {
            // A panic there has been printed, and has failed the read of that segment.
            let _ = earlier.map(JoinHandle::join);
            let _ = sender.send(send_chunks(file, format, &spare, &sender).map(|()| Vec::new()));
        };
        self.last_thread = Some(thread::Builder::new().name("unwal-decompress".to_owned()).spawn(work)?);
        Ok(Decompressed { chunks, taken: 0, has_ended: false })
    }

    /// Takes back the memory of a chunk.
    pub(super) fn recycle(&self, mut chunk: Vec<u8>) {
        if chunk.capacity() == CHUNK as usize {
            chunk.clear();
            self.spare.lock().push(chunk);
        }
    }
}

impl Decompressed {
    /// The next bytes: [`CHUNK`] of them unless the stream ends there, and none after its end.
    pub(super) fn next(&mut self) -> Chunk {
        if self.has_ended {
            return Ok(Vec::new());
        }
        let chunk =
            self.chunks.recv().unwrap_or_else(|_| Err(io::Error::other("the decompressor failed").into()));
        let length = chunk.as_ref().map_or(0, Vec::len);
        self.taken += length as u64;
        self.has_ended = length == 0;
        chunk
    }
}

fn send_chunks(
    file: RawFile,
    format: WalFormat,
    spare: &SpareChunks,
    chunks: &SyncSender<Chunk>,
) -> Result<(), SegmentError> {
    let mut contents = Contents::decompress(file)?;
    for index in 0..u64::from(format.segment_size()) / CHUNK {
        let mut chunk = spare.lock().pop().unwrap_or_else(|| Vec::with_capacity(CHUNK as usize));
        let read = contents.read_chunk(CHUNK, &mut chunk);
        if index == 0 {
            check_is_wal(&chunk)?;
        }
        let is_unwanted = !chunk.is_empty() && chunks.send(Ok(chunk)).is_err();
        if (read? as u64) < CHUNK || is_unwanted {
            return Ok(());
        }
    }
    // This verifies the stream's checksum, and is as far as a decompression bomb gets.
    match contents.read_chunk(1, &mut Vec::new())? {
        0 => Ok(()),
        _ => Err(SegmentError::Decompression(io::Error::other("it holds more than one segment's bytes"))),
    }
}
