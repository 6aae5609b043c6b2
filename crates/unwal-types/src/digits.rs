//! Appends numbers in decimal, and the labels that stand before them, without a call or a loop.

use crate::append::{append, append_edited, append_front, append_long, put, write_sized};

/// A text that is written again and again, such as a column's name. That is quick if it is short.
#[derive(Debug, Clone)]
pub struct Label {
    /// The text if it is at most [`LABEL`] long, and then minus signs.
    front: [u8; LABEL + 17],
    /// More than [`LABEL`] if the text is.
    length: u8,
    text: Box<[u8]>,
}

const LABEL: usize = 47;

impl Label {
    /// Appends it.
    #[inline(always)]
    pub fn write(&self, out: &mut Vec<u8>) {
        match (self.front.first_chunk::<{ LABEL + 1 }>(), usize::from(self.length)) {
            (Some(front), length @ ..=LABEL) => append_front(front, length, out),
            _ => append_long(&self.text, out),
        }
    }

    /// Appends it, and a number in decimal.
    #[inline(always)]
    pub fn write_with_integer(&self, number: i64, out: &mut Vec<u8>) {
        match usize::from(self.length) {
            at @ ..=LABEL if number.unsigned_abs() < EIGHT_DIGITS => append_edited(
                &self.front,
                out,
                #[inline(always)]
                |room| at + put_integer(number, &mut room[at..]),
            ),
            _ => self.write_slowly(number, out),
        }
    }

    #[inline(never)]
    fn write_slowly(&self, number: i64, out: &mut Vec<u8>) {
        self.write(out);
        write_integer(number, out);
    }
}

impl From<Vec<u8>> for Label {
    fn from(text: Vec<u8>) -> Label {
        let front = std::array::from_fn(|at| text.get(at).copied().unwrap_or(b'-'));
        Label { front, length: text.len().min(LABEL + 1) as u8, text: text.into() }
    }
}

/// The numbers under 10,000, with zeros in front.
static FOURS: [[u8; 4]; 10_000] = {
    let (mut fours, mut n) = ([[0; 4]; 10_000], 0);
    while n < fours.len() {
        let digits = (n / 1000) | (n / 100 % 10) << 8 | (n / 10 % 10) << 16 | (n % 10) << 24;
        fours[n] = (digits as u32 | ZEROS as u32).to_le_bytes();
        n += 1;
    }
    fours
};

pub(crate) const ZEROS: u64 = u64::from_le_bytes([b'0'; 8]);
const EIGHT_DIGITS: u64 = 100_000_000;

/// The last two digits of a number.
#[inline(always)]
pub(crate) fn pair(number: u32) -> [u8; 2] {
    let [_, _, tens, ones] = four_digits(number);
    [tens, ones]
}

/// The last four digits of a number.
#[inline(always)]
pub(crate) fn four_digits(number: u32) -> [u8; 4] {
    FOURS.get(number as usize).copied().unwrap_or_else(|| last_four_digits(number))
}

#[cold]
fn last_four_digits(number: u32) -> [u8; 4] {
    FOURS[number as usize % FOURS.len()]
}

/// The last eight digits of a number, the first in the lowest byte.
#[inline(always)]
pub(crate) fn eight_digits(number: u32) -> u64 {
    let [high, low] = [number / 10_000, number % 10_000].map(|half| u32::from_le_bytes(four_digits(half)));
    u64::from(high) | u64::from(low) << 32
}

/// Puts a number of up to eight digits into `room`, which starts with a minus sign, and returns its length.
///
/// Signs and lengths come in any order, so there is no branch on them.
#[inline(always)]
pub(crate) fn put_digits(is_negative: bool, magnitude: u32, room: &mut [u8]) -> usize {
    let (digits, sign) = (eight_digits(magnitude), usize::from(is_negative));
    let zero_bits = (digits ^ ZEROS | 1 << 56).trailing_zeros() & !7;
    put(room, sign, (digits >> zero_bits).to_le_bytes());
    sign + 8 - zero_bits as usize / 8
}

#[inline(always)]
fn put_integer(number: i64, room: &mut [u8]) -> usize {
    put_digits(number < 0, number.unsigned_abs() as u32, room)
}

/// Appends a number in decimal.
#[inline(always)]
pub fn write_integer(number: impl itoa::Integer + TryInto<i32>, out: &mut Vec<u8>) {
    match number.try_into().map(i64::from) {
        Ok(small) if small.unsigned_abs() < EIGHT_DIGITS => append_edited(
            &[b'-'; 16],
            out,
            #[inline(always)]
            |room| put_integer(small, room),
        ),
        _ => write_other_integer(number, out),
    }
}

/// Appends `tag`, a big-endian `u32` length, and a number in decimal.
#[inline(always)]
pub fn write_sized_integer(tag: u8, number: i64, out: &mut Vec<u8>) {
    if number.unsigned_abs() >= EIGHT_DIGITS {
        return write_sized(tag, itoa::Buffer::new().format(number).as_bytes(), out);
    }
    append_edited(
        b"\0\0\0\0\0-----------",
        out,
        #[inline(always)]
        |room| {
            let length = put_integer(number, &mut room[5..]);
            (room[0], room[4]) = (tag, length as u8);
            5 + length
        },
    );
}

#[inline(never)]
fn write_other_integer(number: impl itoa::Integer, out: &mut Vec<u8>) {
    append(itoa::Buffer::new().format(number).as_bytes(), out);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digits_equal_the_standard_librarys() {
        let groups = (0..10_000).flat_map(|group| [group, group * 10_000, group * 10_001]);
        for number in groups.chain([100_000_000, -99_999_999, -100_000_000, -1, i64::MIN, i64::MAX]) {
            let mut out = Vec::new();
            write_integer(number, &mut out);
            Label::from(b" ".to_vec()).write_with_integer(number, &mut out);
            write_sized_integer(b't', number, &mut out);
            let length = char::from(number.to_string().len() as u8);
            assert_eq!(out, format!("{number} {number}t\0\0\0{length}{number}").as_bytes());
        }
        assert!((0..10_000).all(|number| four_digits(number) == format!("{number:04}").as_bytes()));
    }
}
