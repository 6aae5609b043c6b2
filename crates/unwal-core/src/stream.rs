//! Reads a file that may be compressed with gzip, LZ4 or zstd.
//!
//! The method is told by the first bytes, not by the name. Frames that follow one another are read
//! as one stream, and their checksums are verified.

use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::MultiGzDecoder;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

const BUFFER_SIZE: usize = 128 << 10;

/// The bytes of `source`, decompressed if they start as a compressed file does.
pub fn decompressed<'a>(mut source: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut magic = Vec::new();
    source.by_ref().take(4).read_to_end(&mut magic)?;
    let source = BufReader::with_capacity(BUFFER_SIZE, io::Cursor::new(magic.clone()).chain(source));
    Ok(match magic[..] {
        [0x1F, 0x8B, ..] => Box::new(MultiGzDecoder::new(source)),
        [0x04, 0x22, 0x4D, 0x18] => Box::new(Lz4Frames(lz4_flex::frame::FrameDecoder::new(source))),
        [0x28, 0xB5, 0x2F, 0xFD] | [0x50..=0x5F, 0x2A, 0x4D, 0x18] => {
            Box::new(ZstdFrames { source, frame: FrameDecoder::new(), is_in_frame: false })
        }
        _ => Box::new(source),
    })
}

struct Lz4Frames<R: BufRead>(lz4_flex::frame::FrameDecoder<R>);

impl<R: BufRead> Read for Lz4Frames<R> {
    fn read(&mut self, target: &mut [u8]) -> io::Result<usize> {
        loop {
            // The decoder reports the end of each frame as the end of the stream.
            let count = self.0.read(target)?;
            if count > 0 || target.is_empty() || self.0.get_mut().fill_buf()?.is_empty() {
                return Ok(count);
            }
        }
    }
}

struct ZstdFrames<R> {
    source: R,
    frame: FrameDecoder,
    is_in_frame: bool,
}

impl<R: BufRead> ZstdFrames<R> {
    fn start_frame(&mut self) -> io::Result<()> {
        match self.frame.reset(&mut self.source) {
            Ok(()) => self.is_in_frame = true,
            Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                length, ..
            })) => {
                io::copy(&mut self.source.by_ref().take(length.into()), &mut io::sink())?;
            }
            Err(error) => return Err(io::Error::other(error)),
        }
        Ok(())
    }

    fn end_frame(&mut self) -> io::Result<()> {
        self.is_in_frame = false;
        match self.frame.get_checksum_from_data() {
            Some(stored) if Some(stored) != self.frame.get_calculated_checksum() => {
                Err(io::Error::new(io::ErrorKind::InvalidData, "a zstd frame has a wrong checksum"))
            }
            _ => Ok(()),
        }
    }
}

impl<R: BufRead> Read for ZstdFrames<R> {
    fn read(&mut self, target: &mut [u8]) -> io::Result<usize> {
        loop {
            if !self.is_in_frame {
                if self.source.fill_buf()?.is_empty() {
                    return Ok(0);
                }
                self.start_frame()?;
            } else if self.frame.can_collect() > 0 {
                return self.frame.read(target);
            } else if self.frame.is_finished() {
                self.end_frame()?;
            } else {
                let strategy = BlockDecodingStrategy::UptoBytes(BUFFER_SIZE);
                self.frame.decode_blocks(&mut self.source, strategy).map_err(io::Error::other)?;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn compressed_forms(bytes: &[u8]) -> [Vec<u8>; 3] {
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(bytes).unwrap();
        let checked = lz4_flex::frame::FrameInfo::new().content_checksum(true);
        let mut lz4 = lz4_flex::frame::FrameEncoder::with_frame_info(checked, Vec::new());
        lz4.write_all(bytes).unwrap();
        let zstd = ruzstd::encoding::compress_to_vec(bytes, ruzstd::encoding::CompressionLevel::Fastest);
        [gzip.finish().unwrap(), lz4.finish().unwrap(), zstd]
    }

    fn read(file: &[u8]) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        decompressed(file)?.read_to_end(&mut bytes).map(|_| bytes)
    }

    #[test]
    fn frames_in_a_row_are_one_stream() {
        let bytes: Vec<u8> = (0..300_000u32).map(|n| (n % 251) as u8).collect();
        for form in compressed_forms(&bytes).iter().chain([&bytes]) {
            assert!(read(&form.repeat(2)).unwrap() == bytes.repeat(2));
        }
        assert_eq!(read(b"ab").unwrap(), b"ab");
    }

    #[test]
    fn a_wrong_checksum_is_an_error() {
        for mut form in compressed_forms(b"some bytes") {
            *form.last_mut().unwrap() ^= 1;
            assert!(read(&form).is_err());
        }
    }
}
