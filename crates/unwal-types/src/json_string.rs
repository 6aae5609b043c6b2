//! Writes JSON strings, escaped as PostgreSQL's `escape_json` does.

use crate::append::{append_checking, append_escaping, write_at};
use crate::byte_set::ByteSet;

/// The bytes that need an escape.
pub(crate) const ESCAPED: ByteSet<2> = ByteSet::of(*b"\"\\").and_controls();

/// The control characters, most of which take six bytes.
const CONTROL: ByteSet<0> = ByteSet::of([]).and_controls();

/// A longer text is likely to need an escape, so it is not copied on trial.
const LONG: usize = 256;

/// How many bytes are searched and moved at once.
const BLOCK: usize = 16;

/// For each byte of [`ESCAPED`], the letter that follows the backslash.
static LETTERS: [u8; 256] = {
    let mut letters = [b'u'; 256];
    letters[0x08] = b'b';
    letters[0x0C] = b'f';
    letters[b'\n' as usize] = b'n';
    letters[b'\r' as usize] = b'r';
    letters[b'\t' as usize] = b't';
    letters[b'"' as usize] = b'"';
    letters[b'\\' as usize] = b'\\';
    letters
};

/// Appends `text` as a string, with its quotes.
#[inline(never)]
pub fn write_string(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    let start = out.len();
    if text.len() > LONG || append_checking(text, ESCAPED, out) {
        out.truncate(start);
        append_escaping(text, ESCAPED, escape, out);
    }
    out.push(b'"');
}

/// The escape for a byte of [`ESCAPED`], and its length.
#[inline(always)]
pub(crate) fn escape(byte: u8) -> ([u8; 8], usize) {
    match LETTERS[usize::from(byte)] {
        b'u' => {
            let [high, low] = crate::scalars::hex_pair(byte);
            ([b'\\', b'u', b'0', b'0', high, low, 0, 0], 6)
        }
        letter => ([b'\\', letter, 0, 0, 0, 0, 0, 0], 2),
    }
}

/// Escapes the text that `out` holds from `start` on.
#[inline]
pub fn escape_tail(start: usize, out: &mut Vec<u8>) {
    if ESCAPED.occurs_in(&out[start..]) {
        insert_escapes(start, out);
    }
}

/// Moves the text up by more than it will grow, and then copies it back down with its escapes. A whole block can
/// then be copied at each step without overwriting bytes that are still to be read.
#[inline(never)]
fn insert_escapes(start: usize, out: &mut Vec<u8>) {
    let end = out.len();
    out.extend_from_slice(&[b' '; BLOCK]);
    let (blocks, rest) = out[start..].as_chunks::<64>();
    let max_growth =
        |block| ESCAPED.positions(block).count_ones() + 4 * CONTROL.positions(block).count_ones();
    let shift = BLOCK + 5 * rest.len() + blocks.iter().map(|block| max_growth(block) as usize).sum::<usize>();
    out.resize(end + BLOCK + shift, 0);
    out.copy_within(start..end + BLOCK, start + shift);

    let text = &mut out[..];
    let (mut from, mut to) = (start + shift, start);
    while let Some(&block) = text[from..].first_chunk::<BLOCK>() {
        write_at(text, to, block);
        let found = ESCAPED.positions(&block);
        if found == 0 {
            from += BLOCK;
            to += BLOCK;
            continue;
        }
        let plain = found.trailing_zeros() as usize;
        let byte = text[from + plain];
        let letter = LETTERS[usize::from(byte)];
        write_at(text, to + plain, [b'\\', letter]);
        from += plain + 1;
        to += plain + 2;
        if letter == b'u' {
            let [high, low] = crate::scalars::hex_pair(byte);
            write_at(text, to, [b'0', b'0', high, low]);
            to += 4;
        }
    }
    let copied_padding = from - (end + shift);
    out.truncate(to - copied_padding);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_text_is_whole_however_much_its_escapes_make_it_grow() {
        for plain in [0, 1, 63, 64, 5000] {
            for count in [1, 127, 128, 129, 4096, 10_001] {
                let text = |special: &str| ("a".repeat(plain) + &special.repeat(count)).repeat(3);
                let mut written = Vec::new();
                write_string(text("\x01").as_bytes(), &mut written);
                assert!(written == format!("\"{}\"", text("\\u0001")).as_bytes());
            }
        }
    }

    #[test]
    fn escapes_are_found_at_every_offset_in_a_text_of_every_length() {
        let escapes =
            [("\"", "\\\""), ("\\", "\\\\"), ("\n", "\\n"), ("\x1F", "\\u001f"), ("\x7Fé", "\x7Fé")];
        for (raw, escaped) in escapes {
            for (before, after) in (0..40).flat_map(|before| (0..40).map(move |after| (before, after))) {
                for count in [1, 3, 20] {
                    let text =
                        |middle| format!("{}{middle}", "a".repeat(before)).repeat(count) + &"z".repeat(after);
                    let mut written = b"\n".to_vec();
                    write_string(text(raw).as_bytes(), &mut written);
                    assert_eq!(written, format!("\n\"{}\"", text(escaped)).as_bytes());

                    let mut in_place = format!("\n{}", text(raw)).into_bytes();
                    escape_tail(1, &mut in_place);
                    assert_eq!(in_place, format!("\n{}", text(escaped)).as_bytes());
                }
            }
        }
    }
}
