//! Stored expressions are compiled, evaluated and printed. Users' patterns, times and settings are parsed.

use std::hint::black_box;

use unwal::filter::{TablePattern, TimeRange};
use unwal::plugins::Publish;
use unwal_core::{ByteSize, Lsn, Oid};
use unwal_expr::{RowFilter, deparse};
use unwal_types::{Settings, Timestamp, Value};

use crate::builtins::{pick_context, pick_type, snapshot};
use crate::choices::Choices;
use crate::told;

/// Any table with many columns serves to name them.
const PG_CLASS: Oid = Oid(1259);

pub fn check(input: &[u8]) {
    let mut input = Choices(input);
    match input.u8() {
        1 => pattern(&input.text()),
        2 => times(input.text(), input.text(), input.text()),
        3 => setting(&input.text(), &input.text()),
        _ => expression(input),
    }
}

/// The tree, a NUL, and for each column its type, its length and its bytes. A length of 255 is NULL.
fn expression(mut input: Choices<'_>) {
    let (catalog, context, tree, mut row) =
        (snapshot(), pick_context(&mut input), input.terminated(), Vec::new());
    while !input.0.is_empty() {
        let (ty, length) = (pick_type(&mut input), input.u8());
        row.push((length != u8::MAX).then(|| Value::new(input.bytes(length.into()), ty, &context)));
    }
    let column = |number: i16| Ok(row.get(number as usize - 1).copied().flatten());
    catalog.with_resolver(&context, PG_CLASS, |resolver| {
        told(deparse(tree, resolver, &context));
        let mut outcome = |tree: &[u8]| {
            told(told(RowFilter::compile(tree, resolver, &context))?.matches(&context, &column))
        };
        if outcome(tree) == Some(true) {
            let negated = [b"{BOOLEXPR :boolop not :args (", tree, b")}"].concat();
            assert_ne!(outcome(&negated), Some(true), "a row passes a filter and its opposite");
        }
    });
}

fn pattern(text: &str) {
    if let Some(pattern) = told(text.parse::<TablePattern>()) {
        assert_eq!(pattern.to_string(), text);
    }
    black_box((told(text.parse::<Publish>()), told(text.parse::<ByteSize>())));
    if let Some(lsn) = told(text.parse::<Lsn>()) {
        assert_eq!(lsn.to_string().parse().ok(), Some(lsn));
    }
}

fn times(start: String, end: String, zone: String) {
    let [start, end] = [&start, &end].map(|text| Some(text.as_str()).filter(|text| !text.is_empty()));
    if let Some(range) = told(TimeRange::parse(start, end, Some(&zone))) {
        assert!(
            range.start().zip(range.end()).is_none_or(|(start, end)| start.0 <= end.0),
            "{range} is backwards"
        );
        black_box(range.to_string());
    }
}

fn setting(name: &str, value: &str) {
    let mut settings = Settings::default();
    if told(settings.set(name, value)).is_some() {
        let moments = [0, 1 << 50, -1 << 57, i64::MAX - 1, i64::MIN + 1];
        black_box(moments.map(|moment| settings.time_zone_at(Timestamp(moment))));
    }
}
