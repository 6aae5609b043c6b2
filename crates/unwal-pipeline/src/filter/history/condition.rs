//! `COLUMN=VALUE`, and which stored values it matches.
//!
//! A condition matches the values that `=` would in the server, in any of their usual spellings. Where unwal cannot
//! read the value or compare its type, that is an error rather than an empty history. `COLUMN::text=VALUE` compares
//! the column's text, which any type has.

use std::fmt;
use std::str::FromStr;

use unwal_core::type_oids::{
    BOOL, BPCHAR, CHAR, DATE, FLOAT4, FLOAT8, INT2, INT4, INT8, NAME, NUMERIC, OID, TEXT, TIME, TIMESTAMP,
    TIMESTAMPTZ, UUID, VARCHAR,
};
use unwal_decode::{Column, Datum, PluginError, Relation};
use unwal_types::{Context, parse_bool};

use super::time_value::stored_time;

/// A test of one column for one value. It parses from `COLUMN=VALUE`, where both may be quoted as in SQL.
///
/// `COLUMN::text=VALUE` compares the column as it is printed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Condition {
    pub(super) column: String,
    is_quoted: bool,
    compares_text: bool,
    /// `None` stands for NULL.
    value: Option<String>,
}

/// A text is not a [`Condition`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("write COLUMN=VALUE, as in id=7; no other comparison is possible")]
#[non_exhaustive]
pub struct ParseConditionError;

/// A condition as it applies to one column.
#[derive(Debug)]
pub(super) struct ColumnTest {
    /// The column's index in the relation.
    pub(super) index: usize,
    wanted: Wanted,
}

#[derive(Debug)]
enum Wanted {
    Null,
    /// The bytes of a date or a time, as they are stored.
    Stored(Vec<u8>),
    /// A text that this spelling has normalized.
    Text(Spelling, String),
}

#[derive(Debug, Clone, Copy)]
enum Spelling {
    Exact,
    Boolean,
    Number,
    Uuid,
    Padded,
    Caseless,
}

impl FromStr for Condition {
    type Err = ParseConditionError;

    fn from_str(text: &str) -> Result<Condition, ParseConditionError> {
        let mut is_in_quotes = false;
        let (column, value) = text
            .split_once(|character| {
                is_in_quotes ^= character == '"';
                character == '=' && !is_in_quotes
            })
            .ok_or(ParseConditionError)?;
        let (column, value) = (column.trim(), value.trim());
        let cast = column.rsplit_once("::").filter(|(_, ty)| ty.trim().eq_ignore_ascii_case("text"));
        let column = cast.map_or(column, |(name, _)| name.trim_end());
        if column.is_empty() || column.ends_with(['<', '>', '!']) {
            return Err(ParseConditionError);
        }
        let unquoted = |text: &str, quote: &str| {
            Some(text.strip_prefix(quote)?.strip_suffix(quote)?.replace(&quote.repeat(2), quote))
        };
        let plain = (!value.eq_ignore_ascii_case("null")).then(|| value.to_owned());
        let name = unquoted(column, "\"");
        Ok(Condition {
            is_quoted: name.is_some(),
            compares_text: cast.is_some(),
            column: name.unwrap_or_else(|| column.to_owned()),
            value: unquoted(value, "'").or(plain),
        })
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cast = if self.compares_text { "::text" } else { "" };
        write!(f, "{}{cast}={}", self.column, self.value.as_deref().unwrap_or("NULL"))
    }
}

impl Condition {
    /// The column with this name. A shell removes quotes, so the name as it is typed counts before its lower case.
    pub(super) fn column_of<'a>(&self, relation: &'a Relation, context: &Context<'_>) -> Option<&'a Column> {
        let named = |name: &str| {
            relation
                .columns
                .iter()
                .find(|column| context.encoding().to_string_lossy(column.name.as_bytes()) == name)
        };
        named(&self.column).or_else(|| named(&self.column.to_ascii_lowercase()).filter(|_| !self.is_quoted))
    }

    /// The test of the column at `index`.
    pub(super) fn test(&self, relation: &Relation, index: usize) -> Result<ColumnTest, PluginError> {
        let ty = relation.columns[index].ty.base();
        let Some(text) = &self.value else { return Ok(ColumnTest { index, wanted: Wanted::Null }) };
        let as_text = || format!("or compare the column as it is printed, with {}::text=VALUE", self.column);
        let spelling = match ty.oid {
            BPCHAR => Spelling::Padded,
            _ if self.compares_text => Spelling::Exact,
            BOOL => Spelling::Boolean,
            INT8 | INT2 | INT4 | OID | FLOAT4 | FLOAT8 | NUMERIC => Spelling::Number,
            UUID => Spelling::Uuid,
            DATE | TIME | TIMESTAMP | TIMESTAMPTZ => {
                let unusable = |why| PluginError::other(format!("cannot use {self}: {why}, {}", as_text()));
                let stored = stored_time(text, ty.oid).map_err(unusable)?;
                return Ok(ColumnTest { index, wanted: Wanted::Stored(stored) });
            }
            TEXT | VARCHAR | NAME | CHAR => Spelling::Exact,
            _ if ty.name == *"citext" => Spelling::Caseless,
            // This is an enum.
            _ if !ty.is_base_type() && ty.inner_types().is_empty() => Spelling::Exact,
            _ => {
                return Err(PluginError::other(format!(
                    "cannot use {self}: unwal cannot compare values of the type {}; choose the row by another \
                     column, {}",
                    ty.sql_name,
                    as_text()
                )));
            }
        };
        let invalid =
            || PluginError::other(format!("{self} has no value of the column's type {}", ty.sql_name));
        let wanted = spelling.normalize(text).ok_or_else(invalid)?;
        Ok(ColumnTest { index, wanted: Wanted::Text(spelling, wanted) })
    }
}

impl ColumnTest {
    pub(super) fn matches(&self, datum: Option<Datum<'_>>) -> Result<bool, PluginError> {
        match (datum, &self.wanted) {
            (Some(Datum::Null) | None, wanted) => Ok(matches!(wanted, Wanted::Null)),
            (_, Wanted::Null) => Ok(false),
            (Some(Datum::Value(value)), Wanted::Stored(wanted)) => Ok(value.stored_bytes() == wanted),
            (Some(Datum::Value(value)), Wanted::Text(spelling, wanted)) => {
                Ok(spelling.normalize(&value.to_text()?).as_ref() == Some(wanted))
            }
            (Some(Datum::UnchangedToast), _) => Err(PluginError::other(
                "the value to compare is stored out of line, and is not in the WAL; choose the row by its key, or \
                 give a base backup with --pgdata",
            )),
        }
    }
}

impl Spelling {
    /// One spelling for all texts that stand for the same value, or `None` if `text` stands for none.
    fn normalize(self, text: &str) -> Option<String> {
        match self {
            Spelling::Exact => Some(text.to_owned()),
            Spelling::Boolean => parse_bool(text).map(|value| value.to_string()),
            Spelling::Padded => Some(text.trim_end_matches(' ').to_owned()),
            Spelling::Caseless => Some(text.to_lowercase()),
            Spelling::Uuid => Some(text.replace(['-', '{', '}'], "").to_ascii_lowercase())
                .filter(|digits| digits.len() == 32 && digits.bytes().all(|digit| digit.is_ascii_hexdigit())),
            Spelling::Number => normalize_number(&text.to_ascii_lowercase()),
        }
    }
}

/// The significant digits and the power of ten, with no rounding.
fn normalize_number(text: &str) -> Option<String> {
    let (sign, text) = text.strip_prefix('-').map_or(("", text.trim_start_matches('+')), |rest| ("-", rest));
    if matches!(text, "nan" | "inf" | "infinity") {
        return Some(format!("{sign}{}", &text[..3]));
    }
    let (mantissa, exponent) = text.split_once('e').unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = [whole, fraction].concat();
    if digits.is_empty() || !digits.bytes().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    let significant = digits.trim_end_matches('0');
    let power = i64::from(exponent.parse::<i32>().ok()?) + whole.len() as i64 - significant.len() as i64;
    Some(match significant.trim_start_matches('0') {
        "" => "0".to_owned(),
        significant => format!("{sign}{significant}e{power}"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_match_by_value() {
        let groups =
            [&["7", "+007", "7.00", "0.7e1"][..], &["70", "7e+1"], &["-7"], &["0", "-0.0"], &[".07", "7e-2"]];
        let forms =
            groups.map(|group| Vec::from_iter(group.iter().map(|text| normalize_number(text).unwrap())));
        assert!(forms.iter().all(|group| group.iter().all(|form| *form == group[0])));
        assert_eq!(
            std::collections::BTreeSet::from_iter(&forms.map(|group| group[0].clone())).len(),
            groups.len()
        );
        assert_eq!(["", "seven", "7 or 8", "1e", "."].map(normalize_number), [const { None }; 5]);
    }

    #[test]
    fn a_condition_may_be_quoted_as_in_sql() {
        let parts = |text: &str| text.parse().map(|Condition { column, value, .. }| (column, value));
        assert_eq!(parts(" id = 7 "), Ok(("id".into(), Some("7".into()))));
        assert_eq!(parts(r#""a=""b"='it''s = '"#), Ok(("a=\"b".into(), Some("it's = ".into()))));
        assert_eq!(parts("span :: TEXT = 1 day"), Ok(("span".into(), Some("1 day".into()))));
        assert_eq!(parts(r#""a::text"=1"#), Ok(("a::text".into(), Some("1".into()))));
        assert_eq!(parts("note=null"), Ok(("note".into(), None)));
        assert_eq!(parts("note='null'"), Ok(("note".into(), Some("null".into()))));
        assert!(["id", "=7", "id>=7", "id != 7"].iter().all(|text| parts(text).is_err()));
    }
}
