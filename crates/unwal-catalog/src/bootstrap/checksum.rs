//! The checksum that a cluster with `data_checksums` keeps in each page.

use unwal_wal::BLOCK_SIZE;

const FNV_PRIME: u32 = 16_777_619;
/// The page is summed in 32 interleaved lanes, which start from these.
const SEEDS: [u32; 32] = [
    0x5B1F_36E9,
    0xB852_5960,
    0x02AB_50AA,
    0x1DE6_6D2A,
    0x79FF_467A,
    0x9BB9_F8A3,
    0x217E_7CD2,
    0x83E1_3D2C,
    0xF8D4_474F,
    0xE39E_B970,
    0x42C6_AE16,
    0x9932_16FA,
    0x7B09_3B5D,
    0x98DA_FF3C,
    0xF718_902A,
    0x0B1C_9CDB,
    0xE58F_764B,
    0x1876_36BC,
    0x5D7B_3BB1,
    0xE73D_E7DE,
    0x92BE_C979,
    0xCCA6_C0B2,
    0x304A_0979,
    0x85AA_43D4,
    0x7831_25BB,
    0x6CA8_EAA2,
    0xE407_EAC6,
    0x4B5C_FC3E,
    0x9FBF_8C76,
    0x15CA_20BE,
    0xF2CA_9FD3,
    0x959B_D756,
];

/// Whether `page`, the file's block number `block`, is as the server wrote it.
pub(super) fn holds(page: &[u8; BLOCK_SIZE], block: u32) -> bool {
    let stored = u16::from_le_bytes([page[8], page[9]]);
    let words = page.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word));
    let mut lanes = SEEDS;
    // The checksum field counts as zero, and two rounds of zeros follow the page.
    for (index, word) in words.chain([0; 64]).enumerate() {
        let mixed = lanes[index % 32] ^ if index == 2 { word & 0xFFFF_0000 } else { word };
        lanes[index % 32] = mixed.wrapping_mul(FNV_PRIME) ^ (mixed >> 17);
    }
    let sum = lanes.iter().fold(block, |sum, lane| sum ^ lane);
    // A page that was never used is all zeros, and has no checksum.
    u32::from(stored) == sum % 65_535 + 1 || page.iter().all(|&byte| byte == 0)
}
