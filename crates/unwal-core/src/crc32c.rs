//! CRC-32C, the checksum of WAL records and of the server's own small files.
//!
//! The processor's instructions are found at run time. Most records are under 100 bytes, where the
//! set-up of vector code costs more than the sum, so those take a plain loop here.

use crc_fast::{CrcAlgorithm, Digest};

/// A record's header, and the part of it that is summed: all but the checksum itself.
const HEADER: usize = 24;
const SUMMED_HEADER: usize = 20;

/// The checksum of `bytes`.
pub fn checksum(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// Sums WAL records in the quickest way that the processor has.
#[derive(Debug, Clone, Copy)]
pub struct RecordSummer {
    #[cfg(target_arch = "x86_64")]
    has_sse42: bool,
}

impl RecordSummer {
    /// Asks what the processor has, which a loop need do only once.
    #[inline(always)]
    pub fn detect() -> RecordSummer {
        RecordSummer {
            #[cfg(target_arch = "x86_64")]
            has_sse42: std::arch::is_x86_feature_detected!("sse4.2"),
        }
    }

    /// The checksum of a record: its body, then its header up to the checksum field.
    ///
    /// # Panics
    ///
    /// If `record` is shorter than a header.
    #[inline(always)]
    pub fn checksum(self, record: &[u8]) -> u32 {
        #[cfg(target_arch = "x86_64")]
        if self.has_sse42 {
            #[allow(unsafe_code)]
            // SAFETY: the function needs SSE4.2 and nothing else, and the field is set only if that was detected.
            return unsafe { x86::record_checksum(record) };
        }
        portable_record_checksum(record)
    }
}

#[inline(never)]
fn portable_record_checksum(record: &[u8]) -> u32 {
    let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
    digest.update(&record[HEADER..]);
    digest.update(&record[..SUMMED_HEADER]);
    digest.finalize() as u32
}

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
mod x86 {
    use super::HEADER;

    const POLYNOMIAL: u32 = 0x82F6_3B78;
    const BLOCK: usize = 16;
    /// From here on, vector code wins.
    const LONG_BODY: usize = 320;

    /// Any 16 of these bytes keep the end of a block, and clear the rest.
    static MASKS: [[u8; BLOCK]; 2] = [[0; BLOCK], [0xFF; BLOCK]];

    /// By the bytes that are kept, the state that the cleared ones turn into the usual first state.
    static FIRST_STATES: [u32; BLOCK] = {
        let (mut states, mut state, mut bit) = ([0; BLOCK], u32::MAX, 8 * BLOCK);
        while bit > 0 {
            state = if state >> 31 == 1 { (state ^ POLYNOMIAL) << 1 | 1 } else { state << 1 };
            bit -= 1;
            states[bit / 8] = state;
        }
        states
    };

    /// Zeros in front make the body whole blocks, since a branch for each odd piece is mostly mispredicted.
    /// The instruction is written out, because a function with a target feature cannot be inlined.
    ///
    /// # Safety
    ///
    /// The processor must have SSE4.2.
    #[inline(always)]
    pub(super) unsafe fn record_checksum(record: &[u8]) -> u32 {
        let (header, body) = record.split_at(HEADER);
        let mut crc;
        macro_rules! add {
            ($instruction:literal, $value:expr) => {
                // SAFETY: the caller has detected the instruction, which touches these two registers only.
                unsafe {
                    std::arch::asm!($instruction, inout(reg) crc, in(reg) u64::from($value), options(pure, nomem, nostack, preserves_flags))
                }
            };
        }
        let word = |bytes: &[u8], at: usize| u64::from_le_bytes(bytes[at..].as_chunks().0[0]);
        if let (odd, [first, blocks @ ..]) = record[HEADER - BLOCK..].as_rchunks::<BLOCK>()
            && body.len() < LONG_BODY
        {
            crc = u64::from(FIRST_STATES[odd.len()]);
            for at in [0, 8] {
                add!("crc32 {0:r}, {1:r}", word(first, at) & word(MASKS.as_flattened(), odd.len() + at));
            }
            for block in blocks {
                // SAFETY: as above, and the instructions read the 16 bytes of `block`.
                unsafe {
                    std::arch::asm!(
                        "crc32 {0:r}, qword ptr [{1}]",
                        "crc32 {0:r}, qword ptr [{1} + 8]",
                        inout(reg) crc,
                        in(reg) block,
                        options(pure, readonly, nostack, preserves_flags)
                    );
                }
            }
        } else {
            crc = u64::from(!super::checksum(body));
        }
        add!("crc32 {0:r}, {1:r}", word(header, 0));
        add!("crc32 {0:r}, {1:r}", word(header, 8));
        add!("crc32 {0:e}, {1:e}", word(header, 16));
        !(crc as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_polynomial_is_castagnolis() {
        assert_eq!(checksum(b"123456789"), 0xE306_9283);
    }

    #[test]
    fn every_path_equals_another_implementation_at_every_length_and_alignment() {
        let bytes: Vec<u8> = (0..2400u32).map(|n| (n.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
        for length in HEADER..2300 {
            let record = &bytes[length % 67..][..length];
            let expected = crc32c::crc32c(&[&record[HEADER..], &record[..SUMMED_HEADER]].concat());
            assert_eq!(
                [RecordSummer::detect().checksum(record), portable_record_checksum(record)],
                [expected; 2]
            );
        }
    }
}
