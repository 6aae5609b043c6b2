//! Strings of bytes and of bits, and `uuid`.

use crate::codec::{Codec, fixed, raw};
use crate::context::Context;
use crate::cursor::Cursor;
use crate::error::ValueError;
use crate::typed::Typed;

pub(super) const CODECS: &[Codec] = &[
    Codec::new("byteaout", bytea).send("byteasend", raw).typed(|bytes, _| Ok(Typed::Bytea(bytes))),
    Codec::new("pg_mcv_list_out", bytea).send("pg_mcv_list_send", raw),
    Codec::new("bit_out", bits).send("bit_send", send_bits),
    Codec::new("varbit_out", bits).send("varbit_send", send_bits),
    Codec::new("uuid_out", uuid)
        .without_quotes()
        .send("uuid_send", raw)
        .typed(|bytes, _| fixed(bytes).map(Typed::Uuid)),
];

/// Appends two lower-case hexadecimal digits for each byte.
pub fn write_hex(bytes: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + 2 * bytes.len(), 0);
    for (pair, byte) in out[start..].as_chunks_mut().0.iter_mut().zip(bytes) {
        *pair = hex_pair(*byte);
    }
}

fn bytea(bytes: &[u8], context: &Context<'_>, out: &mut Vec<u8>) -> Result<(), ValueError> {
    write_bytea(bytes, context, out);
    Ok(())
}

pub(crate) fn write_bytea(bytes: &[u8], context: &Context<'_>, out: &mut Vec<u8>) {
    if !context.settings.escapes_bytea {
        out.extend_from_slice(b"\\x");
        return write_hex(bytes, out);
    }
    for &byte in bytes {
        match byte {
            b'\\' => out.extend_from_slice(b"\\\\"),
            b' '..=b'~' => out.push(byte),
            _ => write_octal(byte, out),
        }
    }
}

pub(super) fn write_octal(byte: u8, out: &mut Vec<u8>) {
    out.extend_from_slice(&[b'\\', b'0' + (byte >> 6), b'0' + (byte >> 3 & 7), b'0' + (byte & 7)]);
}

fn parse_bits(bytes: &[u8]) -> Result<(usize, &[u8]), ValueError> {
    let mut cursor = Cursor::new(bytes, "bit string");
    let count = cursor.u32()? as usize;
    Ok((count, cursor.bytes(count.div_ceil(8))?))
}

fn bits(bytes: &[u8], _: &Context<'_>, out: &mut Vec<u8>) -> Result<(), ValueError> {
    let (count, bits) = parse_bits(bytes)?;
    out.extend((0..count).map(|bit| b'0' + (bits[bit / 8] >> (7 - bit % 8) & 1)));
    Ok(())
}

fn send_bits(bytes: &[u8], _: &Context<'_>, out: &mut Vec<u8>) -> Result<(), ValueError> {
    let (count, bits) = parse_bits(bytes)?;
    out.extend_from_slice(&(count as u32).to_be_bytes());
    out.extend_from_slice(bits);
    Ok(())
}

fn uuid(bytes: &[u8], _: &Context<'_>, out: &mut Vec<u8>) -> Result<(), ValueError> {
    let stored = fixed::<16>(bytes)?;
    let [first, second, third, fourth] = std::array::from_fn(|at| hex_digits(stored.as_chunks().0[at]));
    let start = out.len();
    out.extend_from_slice(&[b'-'; 36]);
    let text = &mut out[start..start + 36];
    text[..8].copy_from_slice(&first);
    text[9..13].copy_from_slice(&second[..4]);
    text[14..18].copy_from_slice(&second[4..]);
    text[19..23].copy_from_slice(&third[..4]);
    text[24..28].copy_from_slice(&third[4..]);
    text[28..].copy_from_slice(&fourth);
    Ok(())
}

/// [`hex_pair`] of four bytes, worked out side by side in one word.
#[inline(always)]
fn hex_digits(bytes: [u8; 4]) -> [u8; 8] {
    const EACH: u64 = 0x0101_0101_0101_0101;
    let word = u64::from(u32::from_le_bytes(bytes));
    let word = (word | word << 16) & 0x0000_FFFF_0000_FFFF;
    let word = (word | word << 8) & 0x00FF_00FF_00FF_00FF;
    let nibbles = (word >> 4 | word << 8) & (0x0F * EACH);
    let letters = (nibbles + 6 * EACH) >> 4 & EACH;
    (nibbles + u64::from(b'0') * EACH + u64::from(b'a' - b'0' - 10) * letters).to_le_bytes()
}

/// Arithmetic rather than a table, so that the compiler can use vector instructions.
#[inline]
pub(super) fn hex_pair(byte: u8) -> [u8; 2] {
    [byte >> 4, byte & 0x0F].map(|nibble| nibble + if nibble < 10 { b'0' } else { b'a' - 10 })
}
