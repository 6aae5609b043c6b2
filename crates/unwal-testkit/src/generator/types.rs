//! The built-in types that columns are given. A new line here is all that another type needs.

/// A built-in type, and expressions of it.
#[derive(Debug)]
pub(super) struct BuiltIn {
    /// Its `typname`.
    pub(super) name: &'static str,
    /// What follows the name where a column is declared.
    pub(super) modifier: &'static str,
    /// Templates, which must suit a `DEFAULT` clause too.
    pub(super) values: &'static [&'static str],
}

const fn of(name: &'static str, modifier: &'static str, values: &'static [&'static str]) -> BuiltIn {
    BuiltIn { name, modifier, values }
}

pub(super) const BUILT_IN: &[BuiltIn] = &[
    of("bool", "", &["true", "false"]),
    of("int2", "", &["{n}", "-{n}", "32767"]),
    of("int4", "", &["{n}", "-{n} * 1000", "2147483647"]),
    of("int8", "", &["{n}", "{n} * -100000000000", "9223372036854775807"]),
    of("oid", "", &["'{n}'", "'4294967295'"]),
    // Short, with a long header, compressed, and out of line.
    of(
        "text",
        "",
        &["''", "'it''s {n} é'", "repeat('{n}', 60)", "repeat('{n} ', 900)", "tools.noise({n}, 80)"],
    ),
    of("varchar", "(300)", &["'v{n}'", "tools.noise({n}, 5)"]),
    of("bpchar", "(7)", &["'c{n}'", "''"]),
    of("name", "", &["'name {n}'"]),
    of("bytea", "", &["'\\x00ff'", "int4send({n})", "decode(tools.noise({n}, 150), 'hex')"]),
    of("timestamp", "", &["'2001-02-03 04:05:06.{n}'", "'0044-03-15 BC'", "'infinity'"]),
    of("timestamptz", "", &["'1999-12-31 23:59:59.{n}+05:30'", "'-infinity'"]),
    of("date", "", &["date '2000-01-01' + {n}", "'infinity'"]),
    of("interval", "", &["'{n} days -{n} seconds'", "'-1 year'"]),
    of("numeric", "(20, 3)", &["{n} / -7.0", "'NaN'"]),
    of("float8", "", &["{n} / 13.0", "1e23"]),
    of("uuid", "", &["md5('{n}')::uuid"]),
    of("jsonb", "", &["jsonb_build_object('a', ARRAY[{n}, NULL], 'b', tools.noise({n}, 80))", "'null'"]),
    of("_text", "", &["ARRAY['a {n}', NULL]", "array_fill('{n}'::text, ARRAY[30, 30])"]),
    of("numrange", "", &["numrange({n}, NULL)", "'empty'"]),
];
