//! The fast path for a small array of one dimension that has no NULL and needs no escapes.

use super::array::QUOTED_BYTES;
use crate::Context;
use crate::tuple::Layout;
use crate::types::{Kind, Type};
use crate::value_buffer::{VALUE_BUFFER, ValueBuffer, chunk_at, copy_bytes};

const QUOTED: u8 = 1;
const NEEDS_ESCAPE: u8 = 2;

/// For each byte, whether an element that contains it needs quotes, or needs an escape and so the general path.
static CLASSES: [u8; 256] = {
    let mut classes = [0; 256];
    let mut byte = 0;
    while byte < classes.len() {
        classes[byte] = match byte as u8 {
            b'"' | b'\\' | b'\'' => NEEDS_ESCAPE,
            other if other == b',' || QUOTED_BYTES.has(other) => QUOTED,
            _ => 0,
        };
        byte += 1;
    }
    classes
};

pub(crate) fn format_array(
    bytes: &[u8],
    ty: &Type,
    context: &Context<'_>,
    buffer: &mut ValueBuffer,
) -> Option<usize> {
    let Kind::Array(element) = &ty.kind else { return None };
    let Kind::Base { text: codec, .. } = element.kind else { return None };
    let (header, data) = bytes.split_first_chunk::<20>()?;
    let [1, 0, oid, count @ 1..=u32::MAX, 1] =
        std::array::from_fn(|index| u32::from_le_bytes(header.as_chunks().0[index]))
    else {
        return None;
    };
    if oid != element.oid.0 || element.delimiter != b',' {
        return None;
    }
    let end = if codec.is_verbatim && element.layout == Layout::VARLENA {
        format_texts(data, count, buffer)?
    } else {
        format_others(data, count, element, context, buffer)?
    };
    buffer[0] = b'{';
    *buffer.get_mut(end)? = b'}';
    Some(end + 1)
}

/// Writes elements that are stored as they are printed, and returns where they end.
#[inline(always)]
fn format_texts(mut data: &[u8], count: u32, buffer: &mut ValueBuffer) -> Option<usize> {
    let mut at = 0;
    for _ in 0..count {
        // The server gives every element the header of four bytes.
        let header = Some(u32::from_le_bytes(*data.first_chunk()?)).filter(|header| header & 3 == 0)?;
        let size = (header >> 2) as usize;
        at = format_element(data.get(4..size)?, buffer, at)?;
        data = data.get(size.next_multiple_of(4)..).unwrap_or_default();
    }
    Some(at)
}

/// Writes elements by the fast path of their type, and returns where they end.
#[inline(never)]
fn format_others(
    data: &[u8],
    count: u32,
    element: &Type,
    context: &Context<'_>,
    buffer: &mut ValueBuffer,
) -> Option<usize> {
    let Kind::Base { text: codec, .. } = element.kind else { return None };
    let mut text = [0; VALUE_BUFFER];
    let (mut from, mut at) = (0, 0);
    for _ in 0..count {
        let stored;
        (stored, from) = element.layout.plain(data, element.layout.align(from))?;
        let length = codec.fast_text?(stored, element, context, &mut text)?;
        at = format_element(text.get(..length)?, buffer, at)?;
    }
    Some(at)
}

/// Writes a comma and an element's text at `at`, and returns where they end.
#[inline(always)]
fn format_element(text: &[u8], buffer: &mut ValueBuffer, at: usize) -> Option<usize> {
    let class = text.iter().fold(0, |class, &byte| class | CLASSES[usize::from(byte)]);
    if class & NEEDS_ESCAPE != 0 {
        return None;
    }
    let quotes = usize::from(class == QUOTED || text.is_empty() || text.eq_ignore_ascii_case(b"NULL"));
    *chunk_at(buffer, at)? = *b",\"";
    let end = copy_bytes(text, buffer, at + 1 + quotes)?;
    *buffer.get_mut(end)? = b'"';
    Some(end + quotes)
}
