//! The built-in types that get special treatment, by their names in `pg_type`. Their OIDs never change.

#![expect(missing_docs, reason = "each name is the type's own")]

use crate::Oid;

pub const BOOL: Oid = Oid(16);
pub const BYTEA: Oid = Oid(17);
pub const CHAR: Oid = Oid(18);
pub const NAME: Oid = Oid(19);
pub const INT8: Oid = Oid(20);
pub const INT2: Oid = Oid(21);
pub const INT2VECTOR: Oid = Oid(22);
pub const INT4: Oid = Oid(23);
pub const TEXT: Oid = Oid(25);
pub const OID: Oid = Oid(26);
pub const JSON: Oid = Oid(114);
pub const XML: Oid = Oid(142);
pub const FLOAT4: Oid = Oid(700);
pub const FLOAT8: Oid = Oid(701);
pub const UNKNOWN: Oid = Oid(705);
pub const NAME_ARRAY: Oid = Oid(1003);
pub const BPCHAR_ARRAY: Oid = Oid(1014);
pub const BPCHAR: Oid = Oid(1042);
pub const VARCHAR: Oid = Oid(1043);
pub const DATE: Oid = Oid(1082);
pub const TIME: Oid = Oid(1083);
pub const TIMESTAMP: Oid = Oid(1114);
pub const TIMESTAMPTZ: Oid = Oid(1184);
pub const NUMERIC: Oid = Oid(1700);
pub const REGCLASS: Oid = Oid(2205);
pub const UUID: Oid = Oid(2950);
pub const JSONB: Oid = Oid(3802);
