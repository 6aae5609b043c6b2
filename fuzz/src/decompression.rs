//! Compressed page images, stored values and files.

use std::io::{self, Read};

use unwal_core::compression::Method;
use unwal_core::stream::decompressed;
use unwal_testkit::Compression;
use unwal_types::varlena::Compressed;

use crate::choices::Choices;
use crate::told;

/// A file may well expand a millionfold. It is read in pieces, so that is no fault.
const LONGEST_STREAM: u64 = 1 << 20;

pub fn check(input: &[u8]) {
    let mut input = Choices(input);
    let (mode, size) = (input.u8() % 7, input.u16());
    match mode {
        0 => _ = pglz(input.0, size),
        1 | 2 => {
            _ = told(
                [Method::Lz4, Method::Zstd][usize::from(mode - 1)].decompress(input.0, &mut vec![0; size]),
            )
        }
        3 => _ = told(Compressed::new(input.0).decompress_into(&mut Vec::new())),
        4 => stream(input.0, size + 1),
        5 => {
            if let Some(packed) = pglz::compress(input.0, &pglz::Strategy::ALWAYS) {
                assert_eq!(pglz(&packed, input.0.len()).as_deref(), Some(input.0));
            }
        }
        _ => cut_short(Compression::ALL[size % 3], input.0, size / 3),
    }
}

fn pglz(source: &[u8], size: usize) -> Option<Vec<u8>> {
    let (mut ours, mut theirs) = (vec![0; size], vec![0; size]);
    let ours = told(Method::Pglz.decompress(source, &mut ours)).map(|()| ours);
    assert_eq!(ours, pglz::decompress_into(source, &mut theirs, true).map(|_| theirs));
    ours
}

/// Gives at most so many bytes at a time.
struct Trickle<'a>(&'a [u8], usize);

impl Read for Trickle<'_> {
    fn read(&mut self, target: &mut [u8]) -> io::Result<usize> {
        let count = target.len().min(self.1);
        self.0.read(&mut target[..count])
    }
}

/// The contents, and whether they ended well.
fn unpack(file: &[u8], piece: usize) -> (Vec<u8>, bool) {
    let mut contents = Vec::new();
    let read = decompressed(Trickle(file, piece))
        .and_then(|bytes| bytes.take(LONGEST_STREAM).read_to_end(&mut contents));
    (contents, told(read).is_some())
}

fn stream(file: &[u8], piece: usize) {
    let (whole, pieces) = (unpack(file, usize::MAX), unpack(file, piece));
    assert!(
        whole.0.starts_with(&pieces.0) || pieces.0.starts_with(&whole.0),
        "the split changed the contents"
    );
    // An error just past the limit may or may not have been met.
    if whole.0.len().max(pieces.0.len()) < LONGEST_STREAM as usize / 2 {
        assert!(whole.1 == pieces.1 && (!whole.1 || whole.0 == pieces.0), "the split changed the outcome");
    }
}

/// A whole file gives its contents, and a part of one gives their beginning and an error.
fn cut_short(compression: Compression, contents: &[u8], cut: usize) {
    let file = compression.apply(contents);
    let length = (4 + cut).min(file.len());
    let (found, is_whole) = unpack(&file[..length], usize::MAX);
    assert!(contents.starts_with(&found));
    assert_eq!(is_whole, length == file.len());
    assert!(!is_whole || found == contents);
}
