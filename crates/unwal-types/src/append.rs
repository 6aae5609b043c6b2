//! Appends the short texts that most of the output is made of.
//!
//! A copy of unknown length is a call of `memcpy`, which costs more than moving a few bytes. So every move here has a
//! fixed size. Either two moves overlap, or too much is copied and the excess is cut off.

use crate::byte_set::ByteSet;

/// The longest text that is moved without a call.
pub(crate) const SHORT: usize = 32;

/// How much of a longer text is searched at once.
const BLOCK: usize = 64;

/// Reserves `count` more bytes, in a way that lets the compiler drop the later checks of capacity.
#[inline(always)]
fn reserve(count: usize, out: &mut Vec<u8>) {
    while out.capacity() - out.len() < count {
        grow(count, out);
    }
}

#[cold]
#[inline(never)]
fn grow(count: usize, out: &mut Vec<u8>) {
    out.reserve(count);
}

/// Appends `block`, lets `edit` change it, and keeps as many of its bytes as `edit` returns. If `edit` returns `None`,
/// nothing is appended and the result is false.
#[inline(always)]
pub(crate) fn append_edited<const N: usize>(
    block: &[u8; N],
    out: &mut Vec<u8>,
    edit: impl FnOnce(&mut [u8; N]) -> Option<usize>,
) -> bool {
    reserve(N, out);
    let start = out.len();
    out.extend_from_slice(block);
    let Some(buffer) = out[start..].first_chunk_mut() else { return false };
    let length = edit(buffer);
    out.truncate(start + length.unwrap_or(0).min(N));
    length.is_some()
}

/// Appends the first `length` bytes of `block`.
#[inline(always)]
pub(crate) fn append_front<const N: usize>(block: &[u8; N], length: usize, out: &mut Vec<u8>) {
    reserve(N, out);
    let end = out.len() + length.min(N);
    out.extend_from_slice(block);
    out.truncate(end);
}

/// Overwrites `buffer` with `bytes` from `at` on.
#[inline(always)]
pub(crate) fn write_at<const N: usize>(buffer: &mut [u8], at: usize, bytes: [u8; N]) {
    buffer[at..at + N].copy_from_slice(&bytes);
}

/// Appends `text`.
#[inline(always)]
pub fn append(text: &[u8], out: &mut Vec<u8>) {
    append_checking(text, ByteSet::only(0), out);
}

/// Appends `separator` before each item of a list but the first, whose `index` is 0.
#[inline(always)]
pub(crate) fn separate(index: usize, separator: &str, out: &mut Vec<u8>) {
    if index > 0 {
        out.extend_from_slice(separator.as_bytes());
    }
}

/// Appends `text`, and says whether any of its bytes is `special`.
#[inline(always)]
pub(crate) fn append_checking<const N: usize>(text: &[u8], special: ByteSet<N>, out: &mut Vec<u8>) -> bool {
    let mut found = 0;
    if let Some(last) = text.last_chunk::<SHORT>() {
        out.extend_from_slice(text);
        found = special.positions(last);
        for block in text.as_chunks::<SHORT>().0 {
            found |= special.positions(block);
        }
    } else {
        append_edited(
            &[0; SHORT],
            out,
            #[inline(always)]
            |buffer| {
                found = copy_short(text, buffer, special).into();
                Some(text.len())
            },
        );
    }
    found != 0
}

/// Copies at most [`SHORT`] bytes to the start of `buffer`, and says whether any of them is `special`.
#[inline(always)]
pub(crate) fn copy_short<const N: usize>(text: &[u8], buffer: &mut [u8], special: ByteSet<N>) -> bool {
    let (low, high) = match *text {
        _ if text.len() > 16 => {
            let [first, last] = copy_ends::<16>(text, buffer);
            return special.positions(&first) | special.positions(&last) != 0;
        }
        _ if text.len() >= 8 => {
            let [first, last] = copy_ends::<8>(text, buffer);
            (u64::from_le_bytes(first), u64::from_le_bytes(last))
        }
        _ if text.len() >= 4 => {
            let [first, last] = copy_ends::<4>(text, buffer);
            let both = u64::from(u32::from_le_bytes(first)) << 32 | u64::from(u32::from_le_bytes(last));
            (both, both)
        }
        [] => return false,
        [first, ..] => {
            let (middle, last) = (text.len() / 2, text.len() - 1);
            buffer[0] = first;
            buffer[middle] = text[middle];
            buffer[last] = text[last];
            return special.has(first) | special.has(text[middle]) | special.has(text[last]);
        }
    };
    special.positions(&(u128::from(high) << 64 | u128::from(low)).to_le_bytes()) != 0
}

/// Copies a text of `N` to `2 * N` bytes as its first and last `N`, and returns those.
#[inline(always)]
fn copy_ends<const N: usize>(text: &[u8], buffer: &mut [u8]) -> [[u8; N]; 2] {
    let (mut first, mut last) = ([0; N], [0; N]);
    let rest = text.len() - N;
    first.copy_from_slice(&text[..N]);
    last.copy_from_slice(&text[rest..]);
    write_at(buffer, 0, first);
    write_at(buffer, rest, last);
    [first, last]
}

/// Whether `text` holds `wanted`.
#[inline(always)]
pub(crate) fn contains(text: &[u8], wanted: u8) -> bool {
    if text.len() < 128 {
        ByteSet::only(wanted).occurs_in(text)
    } else {
        memchr::memchr(wanted, text).is_some()
    }
}

/// Appends `text` between two `quote`s, doubling any within it.
#[inline]
pub fn write_quoted(text: &[u8], quote: u8, out: &mut Vec<u8>) {
    let is_done = text.len() <= SHORT
        && append_edited(
            &[quote; SHORT + 16],
            out,
            #[inline(always)]
            |buffer| (!copy_short(text, &mut buffer[1..], ByteSet::only(quote))).then_some(text.len() + 2),
        );
    if !is_done {
        write_long_quoted(text, quote, out);
    }
}

#[inline(never)]
fn write_long_quoted(text: &[u8], quote: u8, out: &mut Vec<u8>) {
    out.push(quote);
    let start = out.len();
    if text.len() > 4 * BLOCK || append_checking(text, ByteSet::only(quote), out) {
        out.truncate(start);
        write_doubling(text, quote, out);
    }
    out.push(quote);
}

/// Appends `text` with each `quote` doubled.
#[inline(never)]
pub(crate) fn write_doubling(text: &[u8], quote: u8, out: &mut Vec<u8>) {
    append_escaping(text, ByteSet::only(quote), |quote| ([quote; 8], 2), out);
}

/// Appends `text` in one pass. For each `special` byte, `escape` gives the bytes that replace it, and how many count.
#[inline(always)]
pub(crate) fn append_escaping<const N: usize>(
    text: &[u8],
    special: ByteSet<N>,
    escape: impl Fn(u8) -> ([u8; 8], usize),
    out: &mut Vec<u8>,
) {
    // Reserving the size now keeps a long text from doubling the buffer's capacity.
    out.reserve(text.len() + 2 * BLOCK);
    let mut from = 0;
    let (blocks, rest) = text.as_chunks::<BLOCK>();
    let mut last = [0; BLOCK];
    last[..rest.len()].copy_from_slice(rest);
    let in_last = special.positions(&last) & !(u64::MAX << rest.len());
    for index in 0..blocks.len() + 1 {
        let mut found = blocks.get(index).map_or(in_last, |block| special.positions(block));
        while found != 0 {
            let at = index * BLOCK + found.trailing_zeros() as usize;
            match (text[from..].first_chunk::<BLOCK>(), at - from) {
                (Some(piece), length @ ..=BLOCK) => append_front(piece, length, out),
                _ => append_long(&text[from..at], out),
            }
            let (bytes, length) = escape(text[at]);
            append_front(&bytes, length, out);
            from = at + 1;
            found &= found - 1;
        }
    }
    out.extend_from_slice(&text[from..]);
}

#[inline(never)]
pub(crate) fn append_long(text: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(text);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::digits::PaddedText;
    use crate::value_buffer::copy_unless;

    #[test]
    fn a_text_of_any_length_is_copied_and_a_special_byte_is_found_anywhere() {
        for length in 0..200 {
            for special in 0..=length {
                let text: Vec<u8> = (0..length).map(|at| if at == special { 255 } else { at }).collect();
                let mut out = b"x".to_vec();
                assert_eq!(append_checking(&text, ByteSet::only(255), &mut out), special < length);
                assert_eq!(contains(&text, 255), special < length);
                let label = PaddedText::from(text.clone());
                label.write(&mut out);
                assert_eq!(out, [b"x", &text[..], &text].concat());

                let mut memory = [0; 256];
                let end = 3 + text.len();
                assert_eq!((label.copy_to(&mut memory, 3), &memory[3..end]), (Some(end), &text[..]));
                let end = copy_unless(&text, ByteSet::only(255), &mut memory, 0);
                assert_eq!(end.map(|end| &memory[..end]), (special == length).then_some(&text[..]));
            }
        }
    }

    #[test]
    fn quotes_are_doubled_wherever_they_stand() {
        for length in (0..70).chain([127, 128, 129, 255, 256, 257, 320, 401]) {
            for (first, step) in
                (0..=length).flat_map(|first| [1, 7, 33, 79, 80, 200].map(|step| (first, step)))
            {
                let is_quote = |at: usize| at >= first && (at - first).is_multiple_of(step);
                let text: String = (0..length).map(|at| if is_quote(at) { '\'' } else { '&' }).collect();
                let mut out = Vec::new();
                write_quoted(text.as_bytes(), b'\'', &mut out);
                assert_eq!(out, format!("'{}'", text.replace('\'', "''")).as_bytes());
            }
        }
    }
}
