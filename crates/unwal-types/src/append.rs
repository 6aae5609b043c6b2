//! Appends the short texts and numbers that most of the output is made of.
//!
//! A copy of unknown length is a call of `memcpy`, which costs more than moving a few bytes. Here
//! every move has a fixed size: two of them overlap, or the surplus is cut off again.

/// The longest text that is moved without a call.
pub(crate) const SHORT: usize = 32;

/// How much of a longer text is searched at once.
pub(crate) const BLOCK: usize = 32;

/// Appends `text`.
#[inline(always)]
pub(crate) fn append(text: &[u8], out: &mut Vec<u8>) {
    append_checking(text, |_| false, out);
}

/// Appends `text`, and says whether a byte of it `is_special`. That test should have no branch, so
/// that it is made with vector instructions.
#[inline(always)]
pub(crate) fn append_checking(text: &[u8], is_special: impl Fn(u8) -> bool, out: &mut Vec<u8>) -> bool {
    let has_special = |block: &[u8]| block.iter().fold(false, |found, &byte| found | is_special(byte));
    let (start, length) = (out.len(), text.len());
    if length > SHORT {
        out.extend_from_slice(text);
        return text.as_chunks::<32>().0.iter().chain(text.last_chunk()).any(|block| has_special(block));
    }
    out.extend_from_slice(&[0; SHORT]);
    let room = &mut out[start..start + length];
    let is_found = match length {
        16.. => has_special(copy_ends::<16>(text, room).as_flattened()),
        8.. => has_special(copy_ends::<8>(text, room).as_flattened()),
        4.. => has_special([copy_ends::<4>(text, room); 2].as_flattened().as_flattened()),
        2.. => has_special(copy_ends::<2>(text, room).as_flattened()),
        1 => has_special(&copy_ends::<1>(text, room)[0]),
        0 => false,
    };
    out.truncate(start + length);
    is_found
}

/// Copies a text of `N` to `2 * N` bytes as its first and last `N`, and returns those.
#[inline(always)]
fn copy_ends<const N: usize>(text: &[u8], room: &mut [u8]) -> [[u8; N]; 2] {
    let (mut first, mut last, rest) = ([0; N], [0; N], text.len() - N);
    first.copy_from_slice(&text[..N]);
    last.copy_from_slice(&text[rest..]);
    room[..N].copy_from_slice(&first);
    room[rest..rest + N].copy_from_slice(&last);
    [first, last]
}

/// Whether `text` holds `wanted`.
#[inline(always)]
pub(crate) fn contains(text: &[u8], wanted: u8) -> bool {
    let holds = |block: &[u8; 16]| block.iter().fold(false, |found, &byte| found | (byte == wanted));
    match (text.last_chunk(), text.len()) {
        (Some(last), ..128) => text.as_chunks().0.iter().any(holds) || holds(last),
        (Some(_), _) => memchr::memchr(wanted, text).is_some(),
        (None, _) => text.iter().fold(false, |found, &byte| found | (byte == wanted)),
    }
}

/// Where `wanted` first stands in `block`. Most blocks lack it, which vector instructions find out.
#[inline(always)]
pub(crate) fn find(block: &[u8; BLOCK], wanted: u8) -> Option<usize> {
    const EACH: u128 = u128::MAX / 255;
    if !block.iter().fold(false, |found, &byte| found | (byte == wanted)) {
        return None;
    }
    // The lowest mark is that of the first byte which the `xor` has made zero.
    let [low, high] = [0, 1].map(|half| {
        let word = u128::from_le_bytes(block.as_chunks().0[half]) ^ u128::from_le_bytes([wanted; 16]);
        word.wrapping_sub(EACH) & !word & EACH << 7
    });
    Some(if low != 0 { low.trailing_zeros() } else { 128 + high.trailing_zeros() } as usize / 8)
}

/// Appends the first `length` bytes of `block`.
#[inline(always)]
pub(crate) fn append_front<const N: usize>(block: &[u8; N], length: usize, out: &mut Vec<u8>) {
    let end = out.len() + length;
    out.extend_from_slice(block);
    out.truncate(end);
}

/// A text that is written again and again, such as a column's name, kept so that this is quick.
#[derive(Debug, Clone)]
pub struct Label {
    front: [u8; SHORT],
    text: Box<[u8]>,
}

impl Label {
    /// Appends it.
    #[inline(always)]
    pub fn write(&self, out: &mut Vec<u8>) {
        match self.text.len() {
            length @ ..=SHORT => append_front(&self.front, length, out),
            _ => out.extend_from_slice(&self.text),
        }
    }
}

impl From<Vec<u8>> for Label {
    fn from(text: Vec<u8>) -> Label {
        Label { front: std::array::from_fn(|at| text.get(at).copied().unwrap_or(0)), text: text.into() }
    }
}

static PAIRS: [[u8; 2]; 100] = {
    let mut pairs = [[0; 2]; 100];
    let mut number = 0;
    while number < 100 {
        pairs[number as usize] = [b'0' + number / 10, b'0' + number % 10];
        number += 1;
    }
    pairs
};

/// The last two digits of a number.
#[inline(always)]
pub(crate) fn pair(number: u32) -> [u8; 2] {
    PAIRS[(number % 100) as usize]
}

/// The last four digits of a number.
#[inline(always)]
pub(crate) fn four_digits(number: u32) -> [u8; 4] {
    let ([a, b], [c, d]) = (pair(number / 100), pair(number));
    [a, b, c, d]
}

/// The eight digits of a number under 100,000,000, as values, the first in the lowest byte.
///
/// Each step halves all groups of digits at once, by multiplying with a divisor's reciprocal.
#[inline(always)]
fn eight_digits(number: u64) -> u64 {
    let fours = (number / 10_000) | (number % 10_000) << 32;
    let hundreds = (fours * 10_486) >> 20 & 0x0000_007F_0000_007F;
    let pairs = hundreds | (fours - 100 * hundreds) << 16;
    let tens = (pairs * 103) >> 10 & 0x000F_000F_000F_000F;
    tens | (pairs - 10 * tens) << 8
}

/// Appends a number in decimal.
#[inline(always)]
pub fn write_integer(number: impl itoa::Integer + TryInto<u32>, out: &mut Vec<u8>) {
    match number.try_into() {
        Ok(small @ ..10_000) => {
            let zeros = usize::from(small < 10) + usize::from(small < 100) + usize::from(small < 1000);
            let text = u32::from_le_bytes(four_digits(small)) >> (8 * zeros);
            append_front(&text.to_le_bytes(), 4 - zeros, out);
        }
        Ok(small @ ..100_000_000) => {
            let digits = eight_digits(small.into());
            let zeros = (digits | 1 << 56).trailing_zeros() / 8;
            let text = (digits | 0x3030_3030_3030_3030) >> (8 * zeros);
            append_front(&text.to_le_bytes(), 8 - zeros as usize, out);
        }
        _ => write_other_integer(number, out),
    }
}

#[inline(never)]
fn write_other_integer(number: impl itoa::Integer, out: &mut Vec<u8>) {
    append(itoa::Buffer::new().format(number).as_bytes(), out);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_of_any_length_is_copied_and_a_special_byte_is_found_anywhere() {
        for length in 0..200 {
            for special in 0..=length {
                let text: Vec<u8> = (0..length).map(|at| if at == special { 255 } else { at }).collect();
                let mut out = b"x".to_vec();
                assert_eq!(append_checking(&text, |byte| byte == 255, &mut out), special < length);
                assert_eq!(contains(&text, 255), special < length);
                Label::from(text.clone()).write(&mut out);
                assert_eq!(out, [b"x", &text[..], &text].concat());
            }
        }
    }

    #[test]
    fn digits_equal_the_standard_librarys() {
        let groups = (0..10_000).flat_map(|group| [group, group * 10_000, group * 10_001]);
        for number in groups.chain([100_000_000, -1, i64::MIN, i64::MAX]) {
            let mut out = Vec::new();
            write_integer(number, &mut out);
            assert_eq!(out, number.to_string().as_bytes());
        }
        assert!((0..10_000).all(|number| four_digits(number) == format!("{number:04}").as_bytes()));
    }
}
