//! CRC-32C, the checksum of WAL records and of the server's own small files.
//!
//! The processor's instruction is found at run time. Most records are under 100 bytes, where the
//! set-up of the `crc32c` crate costs more than the sum, so those take a plain loop here.

/// The checksum of `bytes`.
pub fn checksum(bytes: &[u8]) -> u32 {
    crc32c::crc32c(bytes)
}

/// The checksum of a WAL record: its body, then the header up to the checksum field.
#[inline]
pub fn record_checksum(header: &[u8; 20], body: &[u8]) -> u32 {
    // Beyond this, the crate's three interleaved streams win.
    #[cfg(target_arch = "x86_64")]
    if body.len() < 1024 && std::arch::is_x86_feature_detected!("sse4.2") {
        #[allow(unsafe_code)]
        // SAFETY: the function needs SSE4.2 and nothing else, and SSE4.2 was just detected.
        return unsafe { short_record_checksum(header, body) };
    }
    portable_record_checksum(header, body)
}

fn portable_record_checksum(header: &[u8; 20], body: &[u8]) -> u32 {
    crc32c::crc32c_append(crc32c::crc32c(body), header)
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "sse4.2")]
fn short_record_checksum(header: &[u8; 20], body: &[u8]) -> u32 {
    use std::arch::x86_64::{_mm_crc32_u8, _mm_crc32_u16, _mm_crc32_u32, _mm_crc32_u64};

    let append = |crc: u32, bytes: &[u8]| {
        let (words, mut rest) = bytes.as_chunks::<8>();
        let mut crc =
            words.iter().fold(u64::from(crc), |crc, word| _mm_crc32_u64(crc, u64::from_le_bytes(*word)))
                as u32;
        if let Some((half, tail)) = rest.split_first_chunk() {
            (crc, rest) = (_mm_crc32_u32(crc, u32::from_le_bytes(*half)), tail);
        }
        if let Some((quarter, tail)) = rest.split_first_chunk() {
            (crc, rest) = (_mm_crc32_u16(crc, u16::from_le_bytes(*quarter)), tail);
        }
        rest.first().map_or(crc, |&byte| _mm_crc32_u8(crc, byte))
    };
    !append(append(!0, body), header)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_polynomial_is_castagnolis() {
        assert_eq!(checksum(b"123456789"), 0xE306_9283);
    }

    #[test]
    fn the_short_path_equals_the_portable_one_at_every_length() {
        let bytes: Vec<u8> = (0..1200u32).map(|n| (n.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
        let (header, body) = bytes.split_first_chunk().unwrap();
        for length in 0..body.len() {
            let body = &body[..length];
            assert_eq!(record_checksum(header, body), portable_record_checksum(header, body));
        }
    }
}
