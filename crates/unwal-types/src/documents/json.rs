//! Writes JSON text: `json`, which is stored as typed, and `jsonb`, as `JsonbToCString` spells it.

use super::jsonb::{Jsonb, JsonbContainer};
use super::short_jsonb::put_jsonb;
use super::{Stack, send_as_text};
use crate::append::{SHORT, append_checking, append_edited, append_front, copy_short, put};
use crate::codec::Codec;
use crate::context::Context;
use crate::error::ValueError;
use crate::scalars::{Numeric, write_hex};
use crate::typed::Typed;
use crate::vector::Special;

pub(super) const CODECS: &[Codec] = &[
    Codec::verbatim("json_out", "json_send"),
    Codec::new("jsonb_out", jsonb)
        .put(put_jsonb)
        .send("jsonb_send", |bytes, context, out| send_as_text(jsonb, bytes, context, out))
        .typed(|bytes, _| Jsonb::parse(bytes).map(Typed::Jsonb)),
];

/// The server cannot make a longer text: `MaxAllocSize`.
const MAX_TEXT: usize = (1 << 30) - 1;

const SPECIAL: Special<2> = Special { bytes: *b"\"\\", below: b' ' };

/// It follows every value, and is taken back after the last.
const COMMA: [u8; 2] = *b", ";

fn jsonb(bytes: &[u8], _: &Context<'_>, out: &mut Vec<u8>) -> Result<(), ValueError> {
    write_jsonb(Jsonb::parse(bytes)?, out)
}

#[inline(always)]
pub(super) fn write_jsonb(value: Jsonb<'_>, out: &mut Vec<u8>) -> Result<(), ValueError> {
    let start = out.len();
    let Some(mut container) = begin(value, start, out)? else {
        out.truncate(out.len() - COMMA.len());
        return Ok(());
    };
    // Most documents are flat, and setting up a stack would take as long as writing one.
    let mut parents: Option<Stack<JsonbContainer<'_>>> = None;
    loop {
        if let Some(key) = container.next_key()? {
            write_string_and(key, *b": ", out);
        }
        match container.next_value()? {
            Some(value) => {
                if let Some(child) = begin(value, start, out)? {
                    parents.get_or_insert_with(Stack::new).push(std::mem::replace(&mut container, child))?;
                    continue;
                }
            }
            None => out.extend_from_slice(&COMMA),
        }
        while container.is_empty() {
            out.truncate(out.len() - COMMA.len());
            out.push(if container.is_object() { b'}' } else { b']' });
            let Some(parent) = parents.as_mut().and_then(Stack::pop) else { return Ok(()) };
            container = parent;
            out.extend_from_slice(&COMMA);
        }
    }
}

/// Writes a scalar and a [`COMMA`], or opens a container and returns it.
#[inline(always)]
fn begin<'a>(
    value: Jsonb<'a>,
    start: usize,
    out: &mut Vec<u8>,
) -> Result<Option<JsonbContainer<'a>>, ValueError> {
    match value {
        Jsonb::Null => write_word(b"null, __", 6, out),
        Jsonb::Bool(value) => {
            write_word(if value { b"true, __" } else { b"false, _" }, 7 - usize::from(value), out)
        }
        Jsonb::Number(number) => {
            write_number(number, start, out)?;
            write_word(b", ______", COMMA.len(), out);
        }
        Jsonb::String(text) => write_string_and(text, COMMA, out),
        Jsonb::Container(container) => {
            out.push(if container.is_object() { b'{' } else { b'[' });
            return Ok(Some(container));
        }
    }
    Ok(None)
}

#[inline(never)]
fn write_word(padded: &[u8; 8], length: usize, out: &mut Vec<u8>) {
    append_front(padded, length, out);
}

#[inline(never)]
fn write_string_and(text: &[u8], [first, second]: [u8; 2], out: &mut Vec<u8>) {
    let mut is_done = false;
    if text.len() <= SHORT {
        append_edited(
            &[b'"'; SHORT + 16],
            out,
            #[inline(always)]
            |room| {
                is_done = !copy_short(text, &mut room[1..], SPECIAL);
                put(room, text.len() + 2, [first, second]);
                if is_done { text.len() + 4 } else { 0 }
            },
        );
    }
    if !is_done {
        write_string(text, out);
        out.extend_from_slice(&[first, second]);
    }
}

/// A few stored bytes can stand for 131,072 digits, so numbers are where a text that began at
/// `start` can get out of hand.
#[inline(always)]
pub(super) fn write_number(number: Numeric<'_>, start: usize, out: &mut Vec<u8>) -> Result<(), ValueError> {
    number.write_text(out);
    if out.len() - start > MAX_TEXT { Err(ValueError::Limit("size")) } else { Ok(()) }
}

/// What `escape_json` gives.
#[inline(never)]
pub(super) fn write_string(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    let start = out.len();
    if append_checking(text, SPECIAL, out) {
        out.truncate(start);
        write_escaped(text, out);
    }
    out.push(b'"');
}

#[inline(never)]
fn write_escaped(mut rest: &[u8], out: &mut Vec<u8>) {
    loop {
        let (plain, special) = rest.split_at(plain_length(rest));
        out.extend_from_slice(plain);
        let Some((&byte, after)) = special.split_first() else { return };
        write_escape(byte, out);
        rest = after;
    }
}

/// How many bytes at the start need no escape.
#[inline]
fn plain_length(text: &[u8]) -> usize {
    let (blocks, rest) = text.as_chunks::<16>();
    let found = blocks.iter().map(|block| SPECIAL.positions(block)).enumerate().find(|(_, bits)| *bits != 0);
    match found {
        Some((index, bits)) => 16 * index + bits.trailing_zeros() as usize,
        None => 16 * blocks.len() + rest.iter().take_while(|&&byte| !SPECIAL.has(byte)).count(),
    }
}

fn write_escape(byte: u8, out: &mut Vec<u8>) {
    let letter = match byte {
        0x08 => b'b',
        0x0C => b'f',
        b'\n' => b'n',
        b'\r' => b'r',
        b'\t' => b't',
        b'"' | b'\\' => byte,
        _ => {
            out.extend_from_slice(b"\\u00");
            return write_hex(&[byte], out);
        }
    };
    out.extend_from_slice(&[b'\\', letter]);
}
