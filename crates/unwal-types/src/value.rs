//! A stored value with its type, and the choice of its output function.

use unwal_core::{Oid, PgVersion};

use crate::bytea;
use crate::datetime::Timestamp;
use crate::error::ValueError;
use crate::identifier::{needs_quotes, write_quoted};
use crate::settings::Settings;
use crate::types::{Kind, Type};

/// What output depends on, beside the value.
#[derive(Debug, Clone, Copy)]
pub struct Context<'a> {
    settings: &'a Settings,
    version: PgVersion,
}

impl<'a> Context<'a> {
    /// Output as this version of the server gives it under these settings.
    pub fn new(settings: &'a Settings, version: PgVersion) -> Context<'a> {
        Context { settings, version }
    }

    /// The version of the server.
    pub fn version(&self) -> PgVersion {
        self.version
    }

    /// Writes a name as `quote_identifier` does.
    pub fn write_identifier(&self, name: &[u8], out: &mut Vec<u8>) {
        if needs_quotes(name, self.version) {
            write_quoted(name, b'"', out)
        } else {
            out.extend_from_slice(name)
        }
    }

    /// Writes a commit time as `timestamptz_to_str` does.
    pub fn write_timestamp(&self, time: Timestamp, out: &mut Vec<u8>) {
        if time.write_text(Some(&self.settings.time_zone), out).is_err() {
            out.extend_from_slice(b"(timestamp out of range)");
        }
    }
}

/// A value that is not NULL, borrowed from its row.
#[derive(Debug, Clone, Copy)]
pub struct Value<'a> {
    bytes: &'a [u8],
    ty: &'a Type,
    context: &'a Context<'a>,
}

impl<'a> Value<'a> {
    /// The value of type `ty` that is stored as `bytes`, decompressed and without a length header.
    #[inline]
    pub fn new(bytes: &'a [u8], ty: &'a Type, context: &'a Context<'a>) -> Value<'a> {
        Value { bytes, ty, context }
    }

    /// The stored form.
    #[inline]
    pub fn stored_bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// Appends what the type's output function returns.
    #[inline]
    pub fn write_text(&self, out: &mut Vec<u8>) -> Result<(), ValueError> {
        let bytes = self.bytes;
        match &self.ty.kind {
            Kind::Bool => out.push(if fixed(bytes)? == [0] { b'f' } else { b't' }),
            Kind::Int2 => write_integer(i16::from_le_bytes(fixed(bytes)?), out),
            Kind::Int4 => write_integer(i32::from_le_bytes(fixed(bytes)?), out),
            Kind::Int8 => write_integer(i64::from_le_bytes(fixed(bytes)?), out),
            Kind::Oid => write_integer(u32::from_le_bytes(fixed(bytes)?), out),
            Kind::Text => out.extend_from_slice(bytes),
            Kind::Name => out.extend_from_slice(&bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]),
            Kind::Bytea => bytea::write_text(bytes, out),
            Kind::Timestamp => Timestamp(i64::from_le_bytes(fixed(bytes)?)).write_text(None, out)?,
            Kind::Timestamptz => {
                Timestamp(i64::from_le_bytes(fixed(bytes)?))
                    .write_text(Some(&self.context.settings.time_zone), out)?;
            }
            Kind::Enum(labels) => {
                let oid = Oid(u32::from_le_bytes(fixed(bytes)?));
                let found = labels.binary_search_by_key(&oid, |(label, _)| *label);
                out.extend_from_slice(
                    labels[found.map_err(|_| ValueError::Malformed("enum value"))?].1.as_bytes(),
                );
            }
            Kind::Unknown => return Err(ValueError::UnknownType(self.ty.sql_name.to_string())),
        }
        Ok(())
    }

    /// Appends the text in single quotes, doubling any within it.
    #[inline]
    pub fn write_quoted_text(&self, out: &mut Vec<u8>) -> Result<(), ValueError> {
        if matches!(self.ty.kind, Kind::Text) {
            write_quoted(self.bytes, b'\'', out);
            return Ok(());
        }
        out.push(b'\'');
        let start = out.len();
        self.write_text(out)?;
        let quotes = memchr::memchr_iter(b'\'', &out[start..]).count();
        // Moving the pieces back to front needs no second buffer.
        let mut end = out.len();
        out.resize(end + quotes, 0);
        for shift in (1..=quotes).rev() {
            let at = memchr::memrchr(b'\'', &out[start..end]).map_or(start, |at| start + at);
            out.copy_within(at..end, at + shift);
            out[at + shift - 1] = b'\'';
            end = at;
        }
        out.push(b'\'');
        Ok(())
    }
}

#[inline]
fn fixed<const N: usize>(bytes: &[u8]) -> Result<[u8; N], ValueError> {
    bytes.try_into().map_err(|_| ValueError::Malformed("value of fixed length"))
}

#[inline]
fn write_integer(number: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}
