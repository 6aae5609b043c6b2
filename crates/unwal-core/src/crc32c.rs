//! CRC-32C, the checksum of WAL records and of the server's own small files.
//!
//! The processor's instruction is found at run time. Most records are under 100 bytes, where the
//! set-up of the `crc32c` crate costs more than the sum, so those take a plain loop here.

/// The checksum of `bytes`.
pub fn checksum(bytes: &[u8]) -> u32 {
    crc32c::crc32c(bytes)
}

/// The checksum of a WAL record: its body, then the header up to the checksum field.
#[inline(always)]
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

#[inline(never)]
fn portable_record_checksum(header: &[u8; 20], body: &[u8]) -> u32 {
    crc32c::crc32c_append(crc32c::crc32c(body), header)
}

/// The instruction is written out, because a function with a target feature cannot be inlined.
///
/// # Safety
///
/// The processor must have SSE4.2.
#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
#[inline(always)]
unsafe fn short_record_checksum(header: &[u8; 20], body: &[u8]) -> u32 {
    let mut crc = u64::from(u32::MAX);
    macro_rules! add {
        ($instruction:literal, $value:expr) => {
            // SAFETY: the caller has detected the instruction, which touches these two registers only.
            unsafe {
                std::arch::asm!($instruction, inout(reg) crc, in(reg) u64::from($value), options(pure, nomem, nostack, preserves_flags))
            }
        };
    }
    let (pairs, mut rest) = body.as_chunks::<16>();
    for pair in pairs {
        for word in pair.as_chunks().0 {
            add!("crc32 {0:r}, {1:r}", u64::from_le_bytes(*word));
        }
    }
    if let Some((word, tail)) = rest.split_first_chunk() {
        add!("crc32 {0:r}, {1:r}", u64::from_le_bytes(*word));
        rest = tail;
    }
    if let Some((half, tail)) = rest.split_first_chunk() {
        add!("crc32 {0:e}, {1:e}", u32::from_le_bytes(*half));
        rest = tail;
    }
    if let Some((quarter, tail)) = rest.split_first_chunk() {
        add!("crc32 {0:e}, {1:x}", u16::from_le_bytes(*quarter));
        rest = tail;
    }
    if let Some(&byte) = rest.first() {
        add!("crc32 {0:e}, {1:l}", byte);
    }
    for word in header.as_chunks().0 {
        add!("crc32 {0:r}, {1:r}", u64::from_le_bytes(*word));
    }
    add!("crc32 {0:e}, {1:e}", u32::from_le_bytes(header.as_chunks().0[4]));
    !(crc as u32)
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
