//! A type, with everything that printing its values needs.

use unwal_core::Oid;

use crate::identifier::Name;

/// A data type as it was at some position.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Type {
    /// Its OID.
    pub oid: Oid,
    /// Its name as `format_type` prints it without a modifier: quoted, and qualified if need be.
    pub sql_name: Name,
    /// How its values are stored and printed. A domain has its base type's.
    pub kind: Kind,
}

impl Type {
    /// A type with these fields.
    pub fn new(oid: Oid, sql_name: Name, kind: Kind) -> Type {
        Type { oid, sql_name, kind }
    }
}

/// The stored form that a type's output function reads.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Kind {
    /// `boolean`.
    Bool,
    /// `smallint`.
    Int2,
    /// `integer`.
    Int4,
    /// `bigint`.
    Int8,
    /// `oid`.
    Oid,
    /// `text`, `varchar` and `bpchar`.
    Text,
    /// `name`.
    Name,
    /// `bytea`.
    Bytea,
    /// `timestamp`.
    Timestamp,
    /// `timestamptz`.
    Timestamptz,
    /// An enum, with its labels in the order of their OIDs.
    Enum(Box<[(Oid, Name)]>),
    /// A type that cannot be printed.
    Unknown,
}

impl Kind {
    /// The kind that the C function `symbol` prints: the `prosrc` of a type's `typoutput`.
    pub fn of_output_function(symbol: &[u8]) -> Kind {
        match symbol {
            b"boolout" => Kind::Bool,
            b"int2out" => Kind::Int2,
            b"int4out" => Kind::Int4,
            b"int8out" => Kind::Int8,
            b"oidout" => Kind::Oid,
            b"textout" | b"varcharout" | b"bpcharout" => Kind::Text,
            b"nameout" => Kind::Name,
            b"byteaout" => Kind::Bytea,
            b"timestamp_out" => Kind::Timestamp,
            b"timestamptz_out" => Kind::Timestamptz,
            _ => Kind::Unknown,
        }
    }
}
