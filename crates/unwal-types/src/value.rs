//! A stored value with its type, and the choice of its output function.

use unwal_core::Oid;
use unwal_core::stack::deeper;

use crate::append::{contains, write_quoted};
use crate::codec::{Codec, fixed};
use crate::containers::{self, Array, Composite, Range};
use crate::types::{Kind, SendFunction, Type};
use crate::{Context, Encoding, Labels, Result, Typed, ValueError};

/// A value that is not NULL, borrowed from its row.
#[derive(Debug, Clone, Copy)]
pub struct Value<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) ty: &'a Type,
    pub(crate) context: &'a Context<'a>,
}

impl<'a> Value<'a> {
    /// The value of type `ty` that is stored as `bytes`, decompressed and without a length header.
    #[inline]
    pub fn new(bytes: &'a [u8], ty: &'a Type, context: &'a Context<'a>) -> Value<'a> {
        Value { bytes, ty, context }
    }

    /// The value's type.
    #[inline]
    pub fn ty(&self) -> &'a Type {
        self.ty
    }

    /// The stored bytes, decompressed and without a length header.
    #[inline]
    pub fn stored_bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The database's encoding, which [`Value::write_text`] writes in.
    #[inline]
    pub fn encoding(&self) -> Encoding {
        self.context.encoding()
    }

    /// The value in Rust's terms.
    #[inline]
    pub fn typed(&self) -> Result<Typed<'a>> {
        // The result is large, and is not copied if it is returned as it comes.
        match &self.ty.kind {
            Kind::Base { text, .. } => (text.typed)(self.bytes, self.context),
            _ => self.other_typed(),
        }
    }

    fn other_typed(self) -> Result<Typed<'a>> {
        Ok(match &self.ty.kind {
            Kind::Enum(labels) => Typed::text(self.label(labels)?, self.context),
            Kind::Array(element) => Typed::Array(Array::parse(&self, element)?),
            Kind::Composite(attributes) => Typed::Composite(Composite::new(&self, attributes)),
            Kind::Range(subtype) => Typed::Range(Range::parse(&self, subtype)?),
            Kind::Base { .. } | Kind::Multirange(_) | Kind::Custom(_) | Kind::Unknown => Typed::Other,
        })
    }

    /// Appends what the type's output function returns, in the database's encoding.
    #[inline(always)]
    pub fn write_text(&self, out: &mut Vec<u8>) -> Result<()> {
        match &self.ty.kind {
            Kind::Base { text, .. } => (text.text)(self.bytes, self.context, out),
            _ => deeper(|| self.write_other_text(out)),
        }
    }

    /// What the type's output function returns, in UTF-8. It is an error if that would change a character.
    pub fn to_text(&self) -> Result<String> {
        let mut text = Vec::new();
        self.write_text(&mut text)?;
        self.context.encoding().to_utf8(text)
    }

    fn write_other_text(&self, out: &mut Vec<u8>) -> Result<()> {
        match &self.ty.kind {
            Kind::Enum(labels) => self.label(labels).map(|label| out.extend_from_slice(label)),
            Kind::Array(element) => Array::parse(self, element)?.write_text(out),
            Kind::Composite(attributes) => Composite::new(self, attributes).write_text(out),
            Kind::Range(subtype) => Range::parse(self, subtype)?.write_text(out),
            Kind::Multirange(subtype) => containers::write_multirange_text(self, subtype, out),
            Kind::Custom(custom) => custom.write_text(self.bytes, self.context, out),
            Kind::Base { .. } | Kind::Unknown => {
                Err(ValueError::UnknownType(self.ty.base().sql_name.to_string().into()))
            }
        }
    }

    /// Appends the text in single quotes, doubling any within it.
    #[inline(always)]
    pub fn write_quoted_text(&self, out: &mut Vec<u8>) -> Result<()> {
        if let Some(text) = self.verbatim_text() {
            write_quoted(text, b'\'', out);
            return Ok(());
        }
        out.push(b'\'');
        let start = out.len();
        self.write_text(out)?;
        let is_plain = matches!(self.ty.kind, Kind::Base { text, .. } if !text.has_quotes);
        if !is_plain && contains(&out[start..], b'\'') {
            double_quotes(out, start);
        }
        out.push(b'\'');
        Ok(())
    }

    /// Appends what the type's send function returns, in the client's encoding.
    #[inline]
    pub fn write_binary(&self, out: &mut Vec<u8>) -> Result<()> {
        match &self.ty.kind {
            Kind::Base { binary: SendFunction::Known(Codec { binary: Some(send), .. }), .. } => {
                send(self.bytes, self.context, out)
            }
            _ => deeper(|| self.write_other_binary(out)),
        }
    }

    fn write_other_binary(&self, out: &mut Vec<u8>) -> Result<()> {
        let name = || self.ty.base().sql_name.to_string().into();
        match &self.ty.kind {
            Kind::Base { .. } => Err(ValueError::NoBinaryForm(name())),
            Kind::Enum(labels) => self.context.write_client_text(self.label(labels)?, out),
            Kind::Array(element) => Array::parse(self, element)?.write_binary(out),
            Kind::Composite(attributes) => Composite::new(self, attributes).write_binary(out),
            Kind::Range(subtype) => Range::parse(self, subtype)?.write_binary(out),
            Kind::Multirange(subtype) => containers::write_multirange_binary(self, subtype, out),
            Kind::Custom(custom) => custom.write_binary(self.bytes, self.context, out),
            Kind::Unknown => Err(ValueError::UnknownType(name())),
        }
    }

    /// The text, if it is the stored bytes themselves.
    #[doc(hidden)]
    #[inline(always)]
    pub fn verbatim_text(&self) -> Option<&'a [u8]> {
        matches!(self.ty.kind, Kind::Base { text, .. } if text.is_verbatim).then_some(self.bytes)
    }

    fn label(&self, labels: &'a Labels) -> Result<&'a [u8]> {
        let oid = Oid(u32::from_le_bytes(fixed(self.bytes)?));
        labels.get(oid).map(|label| label.as_bytes()).ok_or(ValueError::Malformed("enum value"))
    }
}

/// Doubles the single quotes from `start` on, moving the text between them from the back.
#[inline(never)]
fn double_quotes(out: &mut Vec<u8>, start: usize) {
    let mut end = out.len();
    let mut shift = memchr::memchr_iter(b'\'', &out[start..]).count();
    let mut unsearched = end;
    out.resize(end + shift, 0);
    while let Some(quote) = memchr::memrchr(b'\'', &out[start..unsearched]).map(|at| start + at) {
        out.copy_within(quote..end, quote + shift);
        end = quote + 1;
        unsearched = quote;
        shift -= 1;
    }
}
