//! Files in the forms that archivers give them.

use std::io::Write;

use flate2::write::GzEncoder;
use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};
use ruzstd::encoding::{CompressionLevel, compress_to_vec};

/// A way to compress a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Compression {
    /// gzip.
    Gzip,
    /// An LZ4 frame with a checksum.
    Lz4,
    /// zstd.
    Zstd,
}

impl Compression {
    /// Each of them.
    pub const ALL: [Compression; 3] = [Compression::Gzip, Compression::Lz4, Compression::Zstd];

    /// The suffix that its program adds, with the dot.
    pub fn suffix(self) -> &'static str {
        match self {
            Compression::Gzip => ".gz",
            Compression::Lz4 => ".lz4",
            Compression::Zstd => ".zst",
        }
    }

    /// The compressed file.
    pub fn apply(self, bytes: &[u8]) -> Vec<u8> {
        let compressed = match self {
            Compression::Gzip => {
                let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
                encoder.write_all(bytes).and_then(|()| encoder.finish())
            }
            Compression::Lz4 => {
                let frame = FrameInfo::new().block_size(BlockSize::Max64KB).content_checksum(true);
                let mut encoder = FrameEncoder::with_frame_info(frame, Vec::new());
                encoder.write_all(bytes).and_then(|()| Ok(encoder.finish()?))
            }
            Compression::Zstd => Ok(compress_to_vec(bytes, CompressionLevel::Fastest)),
        };
        compressed.expect("memory takes every write")
    }
}

/// A tar file of these paths and contents, in this order.
pub fn tar_of(members: impl IntoIterator<Item = (String, Vec<u8>)>) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (path, bytes) in members {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        header.set_mode(0o600);
        builder.append_data(&mut header, path, bytes.as_slice()).expect("the path is relative");
    }
    builder.into_inner().expect("memory takes every write")
}
