//! The part of a template that writes one column.

use std::sync::Arc;

use unwal_types::append::{write_quoted, write_sized};
use unwal_types::digits::{Label, write_sized_integer};
use unwal_types::shortcut::Shortcut;
use unwal_types::tuple::Layout;
use unwal_types::{Attribute, Context, Type, Value, ValueError};

/// How a value is written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Literal {
    /// Its text.
    #[default]
    Bare,
    /// Its text in single quotes, with those in it doubled.
    Quoted,
    /// `true` or `false`.
    Boolean,
    /// A big-endian `u32` length, and its text in the database's encoding.
    SizedText,
    /// The same with its binary form.
    SizedBinary,
}

/// What is written for one column.
#[derive(Debug, Clone, Default)]
pub struct ColumnTemplate {
    /// What comes before a value.
    pub label: Vec<u8>,
    /// The value.
    pub literal: Literal,
    /// All that is written for NULL.
    pub null: Vec<u8>,
    /// All that is written for an out-of-line value that the WAL does not hold.
    pub unchanged_toast: Vec<u8>,
}

#[derive(Debug)]
pub(super) struct Step {
    pub(super) action: Action,
    pub(super) layout: Layout,
    pub(super) literal: Literal,
    /// The label of a sized value, if that is one byte.
    tag: u8,
    /// `None` for a column that is dropped or left out.
    pub(super) ty: Option<Arc<Type>>,
    /// With the room for any length.
    pub(super) label: Label,
    pub(super) null: Label,
    pub(super) column: usize,
    pub(super) unchanged_toast: Vec<u8>,
    pub(super) missing_value: Option<Box<[u8]>>,
}

/// The quickest way to write a step's literal, for its type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    BareInt4,
    BareInt8,
    SizedInt4,
    SizedInt8,
    QuotedVerbatim,
    SizedVerbatim,
    Other,
}

impl Step {
    pub(super) fn new(
        attribute: &Attribute,
        index: usize,
        ty: Option<Arc<Type>>,
        template: ColumnTemplate,
    ) -> Step {
        let ColumnTemplate { mut label, literal, null, unchanged_toast } = template;
        let action = match (literal, ty.as_ref().and_then(|ty| ty.shortcut(attribute.layout)), label.len()) {
            (Literal::Bare, Some(Shortcut::Int4), _) => Action::BareInt4,
            (Literal::Bare, Some(Shortcut::Int8), _) => Action::BareInt8,
            (Literal::Quoted, Some(Shortcut::Verbatim), _) => Action::QuotedVerbatim,
            (Literal::SizedText, Some(Shortcut::Int4), 1) => Action::SizedInt4,
            (Literal::SizedText, Some(Shortcut::Int8), 1) => Action::SizedInt8,
            (Literal::SizedText, Some(Shortcut::Verbatim), 1) => Action::SizedVerbatim,
            _ => Action::Other,
        };
        let tag = label.first().copied().unwrap_or_default();
        if matches!(literal, Literal::SizedText | Literal::SizedBinary) {
            label.extend([0; 4]);
        }
        let (layout, missing_value) = (attribute.layout, attribute.missing_value.clone());
        let (label, null) = (label.into(), null.into());
        Step { action, layout, literal, tag, ty, label, null, column: index, unchanged_toast, missing_value }
    }

    /// Returns where the value ends, if it lies in the tuple as it is and can be printed.
    #[inline(always)]
    pub(super) fn write_plain(
        &self,
        data: &[u8],
        at: usize,
        context: &Context<'_>,
        out: &mut Vec<u8>,
    ) -> Option<usize> {
        let int4 = || aligned(data, at).map(|(bytes, end)| (i64::from(i32::from_le_bytes(bytes)), end));
        let int8 = || aligned(data, at).map(|(bytes, end)| (i64::from_le_bytes(bytes), end));
        let end;
        match self.action {
            Action::BareInt4 | Action::BareInt8 => {
                let number;
                (number, end) = if self.action == Action::BareInt4 { int4() } else { int8() }?;
                self.label.write_with_integer(number, out);
            }
            Action::SizedInt4 | Action::SizedInt8 => {
                let number;
                (number, end) = if self.action == Action::SizedInt4 { int4() } else { int8() }?;
                write_sized_integer(self.tag, number, out);
            }
            Action::QuotedVerbatim => {
                let range = Layout::VARLENA.find_plain(data, at)?;
                end = range.end;
                self.label.write(out);
                write_quoted(data.get(range)?, b'\'', out);
            }
            Action::SizedVerbatim => {
                let range = Layout::VARLENA.find_plain(data, at)?;
                end = range.end;
                write_sized(self.tag, data.get(range)?, out);
            }
            Action::Other => {
                let range = self.layout.find_plain(data, at)?;
                end = range.end;
                if let Some(ty) = &self.ty {
                    self.label.write(out);
                    self.literal.write(&Value::new(data.get(range)?, ty, context), out).ok()?;
                }
            }
        }
        Some(end)
    }
}

impl Literal {
    /// Appends `value`. The room for any length is at the end of `out` already.
    #[inline(always)]
    pub fn write(self, value: &Value<'_>, out: &mut Vec<u8>) -> Result<(), ValueError> {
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
