//! The part of a template that writes one column.

use std::sync::Arc;

use unwal_types::digits::{PaddedText, format_integer};
use unwal_types::shortcut::InlineType;
use unwal_types::tuple::Layout;
use unwal_types::value_buffer::{
    FastTextFn, StringSyntax, VALUE_BUFFER, ValueBuffer, chunk_at, copy_bytes, copy_escaped_json,
    copy_unless_quote, fast_text_of,
};
use unwal_types::{Context, Type, Value, ValueError};

use super::{FormatContext, ROW_BUFFER, RowBuffer};

/// The size of a sized value's tag and length.
const SIZED: usize = 5;
/// The part of the row buffer that a short label, a short value and two quotes can take. Writes within it need no check.
const WINDOW: usize = 64 + VALUE_BUFFER + 2;

/// Appends a value as a format writes it.
pub(crate) type WriteValue = fn(&Value<'_>, &mut Vec<u8>) -> Result<(), ValueError>;

/// How a value is written.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) enum Literal {
    /// Its text.
    #[default]
    Bare,
    /// Its text in single quotes, with those in it doubled.
    Quoted,
    /// `true` or `false`.
    Boolean,
    /// A big-endian `u32` length, and its text in the database's encoding.
    SizedText,
    /// A big-endian `u32` length, and its binary form.
    SizedBinary,
    /// What the function writes, which for a text that needs no escape is that text in quotes.
    String(StringSyntax, WriteValue),
    /// What the function writes, which for a text that ends with a digit is that text.
    Number(WriteValue),
    /// What the function writes.
    Other(WriteValue),
}

/// What is written for one column.
#[derive(Debug, Clone, Default)]
pub(crate) struct ColumnTemplate {
    /// What comes before a value.
    pub(crate) label: Vec<u8>,
    /// The value.
    pub(crate) literal: Literal,
    /// All that is written for NULL.
    pub(crate) null: Vec<u8>,
    /// All that is written for an out-of-line value that the WAL does not hold.
    pub(crate) unchanged_toast: Vec<u8>,
}

/// A [`ColumnTemplate`] together with the way that its column is stored.
#[derive(Debug)]
pub(super) struct ColumnWriter {
    method: Method,
    /// The first byte of the label, which is all of it for a sized value but the length.
    tag: u8,
    layout: Layout,
    pub(super) literal: Literal,
    /// `None` for a column that is dropped or left out.
    pub(super) ty: Option<Arc<Type>>,
    /// The part of a long label that does not fit `label`.
    pub(super) label_start: Box<[u8]>,
    /// The end of the label. For a sized value, this includes the space for the length.
    label: PaddedText,
    pub(super) null: PaddedText,
    pub(super) unchanged_toast: Vec<u8>,
}

/// The quickest way to put a column's value into the row buffer.
#[derive(Debug, Clone, Copy)]
enum Method {
    BareInt4,
    BareInt8,
    SizedInt4,
    SizedInt8,
    QuotedVerbatim,
    SizedVerbatim,
    Bare(FastTextFn),
    Quoted(FastTextFn),
    Sized(FastTextFn),
    JsonInt4,
    JsonInt8,
    VerbatimString(StringSyntax),
    String(StringSyntax, FastTextFn),
    Number(FastTextFn),
    LeftOut,
    Other,
}

impl ColumnWriter {
    pub(super) fn new(layout: Layout, ty: Option<Arc<Type>>, template: ColumnTemplate) -> ColumnWriter {
        let ColumnTemplate { mut label, literal, null, unchanged_toast } = template;
        if matches!(literal, Literal::SizedText | Literal::SizedBinary) {
            label.extend([0; 4]);
        }
        let has_tag_only = label.len() == SIZED;
        let tag = label.first().copied().unwrap_or_default();
        let label_start = label.drain(..label.len().saturating_sub(PaddedText::MAX_SHORT)).collect();
        let label = PaddedText::from(label);
        let quick = ty.as_ref().filter(|_| has_tag_only || !matches!(literal, Literal::SizedText));
        let inline = quick.and_then(|ty| InlineType::of(ty, layout));
        let method = match (literal, inline, quick.and_then(|ty| fast_text_of(ty))) {
            (Literal::Bare, Some(InlineType::Int4), _) => Method::BareInt4,
            (Literal::Bare, Some(InlineType::Int8), _) => Method::BareInt8,
            (Literal::Quoted, Some(InlineType::Verbatim), _) => Method::QuotedVerbatim,
            (Literal::SizedText, Some(InlineType::Int4), _) => Method::SizedInt4,
            (Literal::SizedText, Some(InlineType::Int8), _) => Method::SizedInt8,
            (Literal::SizedText, Some(InlineType::Verbatim), _) => Method::SizedVerbatim,
            (Literal::Bare, _, Some(put)) => Method::Bare(put),
            (Literal::Quoted, _, Some(put)) => Method::Quoted(put),
            (Literal::SizedText, _, Some(put)) => Method::Sized(put),
            (Literal::Boolean, ..) if quick.is_some() => Method::Bare(put_boolean),
            (Literal::String(StringSyntax::Json, _), Some(InlineType::Int4), _) => Method::JsonInt4,
            (Literal::String(StringSyntax::Json, _), Some(InlineType::Int8), _) => Method::JsonInt8,
            (Literal::String(syntax, _), Some(InlineType::Verbatim), _) => Method::VerbatimString(syntax),
            (Literal::String(syntax, _), _, Some(put)) => Method::String(syntax, put),
            (Literal::Number(_), _, Some(put)) => Method::Number(put),
            _ if ty.is_none() => Method::LeftOut,
            _ => Method::Other,
        };
        ColumnWriter {
            method,
            tag,
            layout,
            literal,
            ty,
            label_start,
            label,
            null: null.into(),
            unchanged_toast,
        }
    }

    /// Appends what comes before a value.
    #[inline(always)]
    pub(super) fn write_label(&self, out: &mut Vec<u8>) {
        if !self.label_start.is_empty() {
            out.extend_from_slice(&self.label_start);
        }
        self.label.write(out);
    }

    /// Whether the work for a value grows with its length by no more than a copy.
    pub(super) fn is_cheap_by_the_byte(&self) -> bool {
        matches!(self.method, Method::QuotedVerbatim | Method::SizedVerbatim | Method::VerbatimString(_))
            || self.layout.is_fixed_length()
    }

    /// Whether what it writes is a length, and then the stored bytes.
    pub(super) fn is_sized_verbatim(&self) -> bool {
        matches!(self.method, Method::SizedVerbatim)
    }

    /// Puts the column that lies at `from` in `data` at `at` in `buffer`, and returns where it ends in each.
    ///
    /// The start of a long label is left to the caller. It declines unless the value is stored plain, can be printed, and fits.
    #[inline(always)]
    pub(super) fn put(
        &self,
        data: &[u8],
        from: usize,
        buffer: &mut RowBuffer,
        at: usize,
        format: &mut FormatContext<'_>,
    ) -> Option<(usize, usize)> {
        let window = chunk_at::<WINDOW, ROW_BUFFER>(buffer, at)?;
        let sized = |length: usize, window: &mut [u8; WINDOW]| {
            window[0] = self.tag;
            window[1..SIZED].copy_from_slice(&(length as u32).to_be_bytes());
            at + SIZED + length
        };
        let (bytes, end) = match self.method {
            Method::BareInt4 => {
                let (bytes, end) = aligned(data, from)?;
                return Some((end, at + self.put_integer(i32::from_le_bytes(bytes).into(), window)?));
            }
            Method::BareInt8 => {
                let (bytes, end) = aligned(data, from)?;
                return Some((end, at + self.put_integer(i64::from_le_bytes(bytes), window)?));
            }
            Method::SizedInt4 => {
                let (bytes, end) = aligned(data, from)?;
                return Some((
                    end,
                    sized(format_integer(i32::from_le_bytes(bytes).into(), chunk_at(window, SIZED)?), window),
                ));
            }
            Method::SizedInt8 => {
                let (bytes, end) = aligned(data, from)?;
                return Some((
                    end,
                    sized(format_integer(i64::from_le_bytes(bytes), chunk_at(window, SIZED)?), window),
                ));
            }
            Method::QuotedVerbatim => {
                let (bytes, end) = Layout::VARLENA.plain(data, from)?;
                let start = self.label.copy_short_to(window);
                window[start] = b'\'';
                if let Some(close @ ..ROW_BUFFER) = copy_unless_quote(bytes, buffer, at + start + 1) {
                    buffer[close] = b'\'';
                    return Some((end, close + 1));
                }
                (bytes, end)
            }
            Method::SizedVerbatim => {
                let (bytes, end) = Layout::VARLENA.plain(data, from)?;
                sized(bytes.len(), window);
                return Some((end, copy_bytes(bytes, buffer, at + SIZED)?));
            }
            Method::Bare(put) => {
                let (bytes, end) = self.layout.plain(data, from)?;
                let start = self.label.copy_short_to(window);
                match put(bytes, self.ty.as_deref()?, format.context, chunk_at(window, start)?) {
                    Some(length) => return Some((end, at + start + length)),
                    None => (bytes, end),
                }
            }
            Method::Quoted(put) => {
                let (bytes, end) = self.layout.plain(data, from)?;
                let start = self.label.copy_short_to(window);
                window[start] = b'\'';
                if let Some(length @ ..=VALUE_BUFFER) =
                    put(bytes, self.ty.as_deref()?, format.context, chunk_at(window, start + 1)?)
                {
                    window[start + 1 + length] = b'\'';
                    return Some((end, at + start + length + 2));
                }
                (bytes, end)
            }
            Method::Sized(put) => {
                let (bytes, end) = self.layout.plain(data, from)?;
                match put(bytes, self.ty.as_deref()?, format.context, chunk_at(window, SIZED)?) {
                    Some(length) => return Some((end, sized(length, window))),
                    None => (bytes, end),
                }
            }
            Method::JsonInt4 => {
                let (bytes, end) = aligned(data, from)?;
                return Some((end, at + self.put_json_integer(i32::from_le_bytes(bytes).into(), window)?));
            }
            Method::JsonInt8 => {
                let (bytes, end) = aligned(data, from)?;
                return Some((end, at + self.put_json_integer(i64::from_le_bytes(bytes), window)?));
            }
            Method::VerbatimString(syntax) => {
                let (bytes, end) = Layout::VARLENA.plain(data, from)?;
                let start = self.label.copy_short_to(window);
                window[start] = syntax.quote();
                if let Some(close @ ..ROW_BUFFER) = syntax.copy_if_plain(bytes, buffer, at + start + 1) {
                    buffer[close] = syntax.quote();
                    return Some((end, close + 1));
                }
                (bytes, end)
            }
            Method::String(syntax, put) => {
                let (bytes, end) = self.layout.plain(data, from)?;
                let start = self.label.copy_short_to(window);
                window[start] = syntax.quote();
                let text = chunk_at(window, start + 1)?;
                let close = match put(bytes, self.ty.as_deref()?, format.context, text) {
                    Some(length) if syntax.is_plain(text, length) => Some(at + start + 1 + length),
                    Some(length) if syntax == StringSyntax::Json => {
                        escape_in_place(buffer, at + start + 1, length, format)
                    }
                    _ => None,
                };
                if let Some(close @ ..ROW_BUFFER) = close {
                    buffer[close] = syntax.quote();
                    return Some((end, close + 1));
                }
                (bytes, end)
            }
            Method::Number(put) => {
                let (bytes, end) = self.layout.plain(data, from)?;
                let start = self.label.copy_short_to(window);
                let text = chunk_at(window, start)?;
                match put(bytes, self.ty.as_deref()?, format.context, text) {
                    Some(length) if text.get(..length)?.last().is_some_and(u8::is_ascii_digit) => {
                        return Some((end, at + start + length));
                    }
                    _ => (bytes, end),
                }
            }
            Method::LeftOut => return Some((self.layout.plain(data, from)?.1, at)),
            Method::Other => self.layout.plain(data, from)?,
        };
        Some((end, self.put_by_copy(bytes, buffer, at, format)?))
    }

    /// Puts the label and `number` at the start of `window`, and returns their length.
    #[inline(always)]
    fn put_integer(&self, number: i64, window: &mut [u8; WINDOW]) -> Option<usize> {
        let start = self.label.copy_short_to(window);
        Some(start + format_integer(number, chunk_at(window, start)?))
    }

    /// Puts the label and `number` in double quotes at the start of `window`, and returns their length.
    #[inline(always)]
    fn put_json_integer(&self, number: i64, window: &mut [u8; WINDOW]) -> Option<usize> {
        let start = self.label.copy_short_to(window);
        window[start] = b'"';
        let close = start + 1 + format_integer(number, chunk_at(window, start + 1)?);
        *window.get_mut(close)? = b'"';
        Some(close + 1)
    }

    #[inline(never)]
    fn put_by_copy(
        &self,
        bytes: &[u8],
        buffer: &mut RowBuffer,
        at: usize,
        format: &mut FormatContext<'_>,
    ) -> Option<usize> {
        let FormatContext { context, text, .. } = format;
        text.clear();
        self.label.write(text);
        let written = self.literal.write(&Value::new(bytes, self.ty.as_deref()?, context), text).ok();
        let end = written.and_then(|()| copy_bytes(text, buffer, at));
        if end.is_none() {
            **text = Vec::new();
        }
        end
    }
}

/// Gives the `length` bytes at `at` JSON's escapes if they are ASCII, and returns where they end.
#[inline(never)]
fn escape_in_place(
    buffer: &mut RowBuffer,
    at: usize,
    length: usize,
    format: &mut FormatContext<'_>,
) -> Option<usize> {
    let text = chunk_at::<VALUE_BUFFER, ROW_BUFFER>(buffer, at)?;
    // Copying whole blocks is quicker than copying exactly the text.
    let blocks = text.as_chunks::<64>().0.iter().zip(format.value.as_chunks_mut().0);
    blocks.take(length / 64 + 1).for_each(|(block, copy)| *copy = *block);
    copy_escaped_json(format.value, length, buffer, at)
}

fn put_boolean(stored: &[u8], _: &Type, _: &Context<'_>, window: &mut ValueBuffer) -> Option<usize> {
    let (word, length) = if matches!(stored, [0]) { (b"false___", 5) } else { (b"true____", 4) };
    window[..8].copy_from_slice(word);
    Some(length)
}

impl Literal {
    /// Appends `value`. For a sized literal, `out` must end with the space for the length.
    #[inline(always)]
    pub(crate) fn write(self, value: &Value<'_>, out: &mut Vec<u8>) -> Result<(), ValueError> {
        match self {
            Literal::Bare => value.write_text(out),
            Literal::Quoted => value.write_quoted_text(out),
            Literal::Boolean => {
                match value.stored_bytes() {
                    [0] => out.extend_from_slice(b"false"),
                    _ => out.extend_from_slice(b"true"),
                }
                Ok(())
            }
            Literal::SizedText => sized(
                out,
                #[inline(always)]
                |out| value.write_text(out),
            ),
            Literal::SizedBinary => sized(out, |out| value.write_binary(out)),
            Literal::String(_, write) | Literal::Number(write) | Literal::Other(write) => write(value, out),
        }
    }
}

/// The `N` bytes at the next multiple of `N`, and where they end.
#[inline(always)]
fn aligned<const N: usize>(data: &[u8], at: usize) -> Option<([u8; N], usize)> {
    let end = ((at + N - 1) & !(N - 1)) + N;
    Some((*data.get(..end)?.last_chunk()?, end))
}

/// Fills the last four bytes of `out` with the length of what `write` then appends.
#[inline(always)]
pub(super) fn sized(
    out: &mut Vec<u8>,
    write: impl FnOnce(&mut Vec<u8>) -> Result<(), ValueError>,
) -> Result<(), ValueError> {
    let start = out.len();
    write(out)?;
    set_length(start, out.len() - start, out)
}

#[inline(always)]
pub(super) fn set_length(before: usize, length: usize, out: &mut [u8]) -> Result<(), ValueError> {
    let Ok(length) = i32::try_from(length) else { return Err(ValueError::Limit("size")) };
    out[before - 4..before].copy_from_slice(&length.to_be_bytes());
    Ok(())
}
