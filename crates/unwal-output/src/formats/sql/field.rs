//! One column in statements: its name, and the conditions that find a value in it.
//!
//! Many types have no `=`. For many others, `=` holds between values that differ: `1.0` and `1.00`, `0` and `-0`,
//! boxes of equal area. Such values are compared by their text, which the target server prints for both sides.

use unwal_core::Oid;
use unwal_core::type_oids::{
    BPCHAR, BYTEA, DATE, NUMERIC, OID, TEXT, TIME, TIMESTAMP, TIMESTAMPTZ, UUID, VARCHAR,
};
use unwal_decode::{Column, Identity};
use unwal_types::{Context, Value, ValueError};

use super::quote::{BOOL, INTEGERS, identifier, qualified, write_literal};
use crate::formats::put;

const STRICT: [Oid; 7] = [BYTEA, OID, DATE, TIME, TIMESTAMP, TIMESTAMPTZ, UUID];
const TEXTS: [Oid; 2] = [TEXT, VARCHAR];
const LOOSE: [Oid; 2] = [BPCHAR, NUMERIC];
/// A longer value is not worth writing twice for the sake of an index.
const LONGEST_INDEXED: usize = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Equality {
    /// `=` holds for the same value only.
    Strict,
    /// `=` holds for the same value only, if the collation is deterministic.
    Collated,
    /// `=` exists, but may hold between different values.
    Loose,
    /// The type may have no `=`.
    Unknown,
}

/// How statements name and compare one column.
#[derive(Debug)]
pub(super) struct Field {
    pub(super) name: Vec<u8>,
    /// Whether the column is `GENERATED ALWAYS AS IDENTITY`, which no `UPDATE` can set.
    pub(super) is_always_identity: bool,
    equality: Equality,
    /// The column and its type's `=`, which is not on the script's `search_path`.
    equals: Vec<u8>,
    /// A cast to the base type, spelled so that it implies no length.
    cast: Vec<u8>,
}

impl Field {
    pub(super) fn new(column: &Column, context: &Context<'_>) -> Field {
        let base = column.ty.base();
        let name = identifier(&column.name, context);
        let equality = match &base.oid {
            oid if *oid == BOOL || INTEGERS.contains(oid) || STRICT.contains(oid) => Equality::Strict,
            oid if TEXTS.contains(oid) => Equality::Collated,
            oid if LOOSE.contains(oid) => Equality::Loose,
            _ => Equality::Unknown,
        };
        let is_built_in = base.schema == *"pg_catalog";
        let ty = if is_built_in {
            identifier(&base.name, context)
        } else {
            qualified(&base.schema, &base.name, context)
        };
        let cast = [&b"::"[..], &ty].concat();
        let mut equals = name.clone();
        // A domain over an enum has no operators.
        if equality == Equality::Unknown && column.domain_over.is_some() {
            equals.extend_from_slice(&cast);
        }
        if !is_built_in && base.is_base_type() {
            put(&mut equals, &[b" OPERATOR(", &identifier(&base.schema, context), b".=) "]);
        } else {
            equals.extend_from_slice(b" = ");
        }
        Field { name, is_always_identity: column.identity == Some(Identity::Always), equality, equals, cast }
    }

    /// Appends a test with the type's own `=`, which an index can serve. Every key's type has that operator.
    pub(super) fn write_equal(&self, value: &Value<'_>, out: &mut Vec<u8>) -> Result<(), ValueError> {
        out.extend_from_slice(&self.equals);
        write_literal(value, out)?;
        if self.equality == Equality::Unknown {
            out.extend_from_slice(&self.cast);
        }
        Ok(())
    }

    /// The texts that [`Field::write_equal`] puts before and after the value.
    pub(super) fn around_equal(&self) -> [Vec<u8>; 2] {
        [self.equals.clone(), if self.equality == Equality::Unknown { self.cast.clone() } else { Vec::new() }]
    }

    /// Appends a test that holds for exactly this value.
    pub(super) fn write_same(
        &self,
        value: &Value<'_>,
        is_key: bool,
        out: &mut Vec<u8>,
    ) -> Result<(), ValueError> {
        if self.equality == Equality::Strict {
            return self.write_equal(value, out);
        }
        if is_key || (self.equality != Equality::Unknown && value.stored_bytes().len() <= LONGEST_INDEXED) {
            self.write_equal(value, out)?;
            out.extend_from_slice(b" AND ");
        }
        if self.equality == Equality::Collated {
            put(out, &[&self.name, b" COLLATE \"C\" = "]);
            return write_literal(value, out);
        }
        // A cast to text would be wrong, since the cast from bpchar drops trailing spaces.
        put(out, &[b"format('%L', ", &self.name, b") COLLATE \"C\" = format('%L', "]);
        write_literal(value, out)?;
        put(out, &[&self.cast, b")"]);
        Ok(())
    }

    pub(super) fn write_null(&self, out: &mut Vec<u8>) {
        // IS NULL also holds for a composite value of NULLs.
        let may_be_composite = self.equality == Equality::Unknown;
        put(out, &[&self.name, if may_be_composite { b" IS NOT DISTINCT FROM NULL" } else { b" IS NULL" }]);
    }
}
