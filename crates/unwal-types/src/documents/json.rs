//! Writes JSON text: `json`, which is stored as typed, and `jsonb`, as `JsonbToCString` spells it.

use super::jsonb::{Jsonb, JsonbContainer};
use super::{Stack, send_as_text};
use crate::append::append_checking;
use crate::codec::Codec;
use crate::context::Context;
use crate::error::ValueError;
use crate::scalars::{Numeric, write_hex};
use crate::typed::Typed;

pub(super) const CODECS: &[Codec] = &[
    Codec::verbatim("json_out", "json_send"),
    Codec::new("jsonb_out", jsonb)
        .send("jsonb_send", |bytes, context, out| send_as_text(jsonb, bytes, context, out))
        .typed(|bytes, _| Jsonb::parse(bytes).map(Typed::Jsonb)),
];

/// The server cannot make a longer text: `MaxAllocSize`.
const MAX_TEXT: usize = (1 << 30) - 1;

fn jsonb(bytes: &[u8], _: &Context<'_>, out: &mut Vec<u8>) -> Result<(), ValueError> {
    write_jsonb(Jsonb::parse(bytes)?, out)
}

#[inline(always)]
pub(super) fn write_jsonb(value: Jsonb<'_>, out: &mut Vec<u8>) -> Result<(), ValueError> {
    let start = out.len();
    let Some(mut container) = begin(value, start, out)? else { return Ok(()) };
    // Most documents are flat, and setting up a stack would take as long as writing one.
    let mut parents: Option<Stack<JsonbContainer<'_>>> = None;
    loop {
        if let Some(key) = container.next_key()? {
            write_string(key, out);
            out.extend_from_slice(b": ");
        }
        if let Some(value) = container.next_value()?
            && let Some(child) = begin(value, start, out)?
        {
            parents.get_or_insert_with(Stack::new).push(std::mem::replace(&mut container, child))?;
            continue;
        }
        while container.is_empty() {
            out.push(if container.is_object() { b'}' } else { b']' });
            let Some(parent) = parents.as_mut().and_then(Stack::pop) else { return Ok(()) };
            container = parent;
        }
        out.extend_from_slice(b", ");
    }
}

/// Writes a scalar, or opens a container and returns it.
#[inline(always)]
fn begin<'a>(
    value: Jsonb<'a>,
    start: usize,
    out: &mut Vec<u8>,
) -> Result<Option<JsonbContainer<'a>>, ValueError> {
    match value {
        Jsonb::Null => out.extend_from_slice(b"null"),
        Jsonb::Bool(true) => out.extend_from_slice(b"true"),
        Jsonb::Bool(false) => out.extend_from_slice(b"false"),
        Jsonb::Number(number) => write_number(number, start, out)?,
        Jsonb::String(text) => write_string(text, out),
        Jsonb::Container(container) => {
            out.push(if container.is_object() { b'{' } else { b'[' });
            return Ok(Some(container));
        }
    }
    Ok(None)
}

/// A few stored bytes can stand for 131,072 digits, so numbers are where a text that began at
/// `start` can get out of hand.
#[inline]
pub(super) fn write_number(number: Numeric<'_>, start: usize, out: &mut Vec<u8>) -> Result<(), ValueError> {
    number.write_text(out);
    if out.len() - start > MAX_TEXT { Err(ValueError::Limit("size")) } else { Ok(()) }
}

/// What `escape_json` gives.
#[inline(always)]
pub(super) fn write_string(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    let start = out.len();
    if append_checking(text, is_special, out) {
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

#[inline(always)]
const fn is_special(byte: u8) -> bool {
    (byte < b' ') | (byte == b'"') | (byte == b'\\')
}

/// How many bytes at the start need no escape.
#[inline]
fn plain_length(text: &[u8]) -> usize {
    const SPECIAL: [bool; 256] = {
        let (mut table, mut byte) = ([false; 256], 0);
        while byte < table.len() {
            table[byte] = is_special(byte as u8);
            byte += 1;
        }
        table
    };
    // With no early exit inside a block, the compiler checks it with vector instructions.
    let is_plain = |block: &&[u8; 16]| !block.iter().fold(false, |found, &byte| found | is_special(byte));
    let skipped = 16 * text.as_chunks().0.iter().take_while(is_plain).count();
    skipped + text[skipped..].iter().take_while(|&&byte| !SPECIAL[usize::from(byte)]).count()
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
