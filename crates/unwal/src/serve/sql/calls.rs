//! Whether a statement only reads, and which of its names could call a function.
//!
//! A read-only transaction does not stop `pg_drop_replication_slot` or `pg_terminate_backend`. The
//! server knows which names belong to such functions, so it is asked about all that are found here.

use super::token::Token::{self, Symbol};

/// Names that may stand for functions, in the client's encoding.
#[derive(Debug, Default, PartialEq, Eq)]
pub(in crate::serve) struct Calls {
    /// Those before a parenthesis.
    pub(in crate::serve) plain: Vec<Vec<u8>>,
    /// Those after a dot: `x.f` means `f(x)` if `x` has no such field.
    pub(in crate::serve) as_fields: Vec<Vec<u8>>,
}

impl Calls {
    /// `None` unless the tokens are a query, a `SHOW`, or a `COPY` to the client.
    pub(super) fn of_read(tokens: &[Token]) -> Option<Calls> {
        match tokens {
            [show, ..] if show.is("show") => Some(Calls::default()),
            [copy, rest @ ..] if copy.is("copy") => Calls::of_copy(rest),
            query => Calls::of_query(query),
        }
    }

    fn of_copy(tokens: &[Token]) -> Option<Calls> {
        let (calls, rest) = match parenthesized(tokens) {
            Some((query, rest)) => (Calls::of_query(query)?, rest),
            None => {
                let rest = after_table(tokens)?;
                (Calls::default(), parenthesized(rest).map_or(rest, |(_columns, rest)| rest))
            }
        };
        // Options follow, in which nothing is evaluated.
        matches!(rest, [to, stdout, ..] if to.is("to") && stdout.is("stdout")).then_some(calls)
    }

    fn of_query(tokens: &[Token]) -> Option<Calls> {
        let first = tokens.iter().find(|token| **token != Symbol(b'('))?;
        if !["select", "with", "values", "table"].iter().any(|keyword| first.is(keyword)) {
            return None;
        }
        let mut calls = Calls::default();
        for pair in after_plain_select(tokens).unwrap_or(tokens).windows(2) {
            let (list, name) = match pair {
                [name, Symbol(b'(')] => (&mut calls.plain, name),
                [Symbol(b'.'), name] => (&mut calls.as_fields, name),
                _ => continue,
            };
            // How the server folds such a name's case depends on its locale.
            if matches!(name, Token::Word(word) if !word.is_ascii()) {
                return None;
            }
            list.extend(name.name().map(<[u8]>::to_vec));
        }
        Some(calls)
    }
}

/// What follows `SELECT columns FROM [ONLY] table`, so that a table may share a function's name.
fn after_plain_select(tokens: &[Token]) -> Option<&[Token]> {
    let (select, rest) = tokens.split_first()?;
    let (columns, rest) = rest.split_at(rest.iter().position(|token| token.is("from"))?);
    // `a IS DISTINCT FROM b.f` is no list of columns.
    let is_column = |item: &[Token]| matches!(item, [] | [Token::Word(_) | Token::Quoted(_)]);
    let is_plain = select.is("select") && columns.split(|token| *token == Symbol(b',')).all(is_column);
    let table = &rest[if rest.get(1)?.is("only") { 2 } else { 1 }..];
    after_table(table).filter(|rest| is_plain && rest.first() != Some(&Symbol(b'(')))
}

fn after_table(tokens: &[Token]) -> Option<&[Token]> {
    match tokens {
        [schema, Symbol(b'.'), name, rest @ ..] => schema.name().and(name.name()).map(|_| rest),
        [name, rest @ ..] => name.name().map(|_| rest),
        [] => None,
    }
}

/// What stands within the parenthesis at the front, and what follows it.
fn parenthesized(tokens: &[Token]) -> Option<(&[Token], &[Token])> {
    let rest = tokens.strip_prefix(&[Symbol(b'(')])?;
    let mut depth = 1;
    let end = rest.iter().position(|token| {
        depth += i64::from(*token == Symbol(b'(')) - i64::from(*token == Symbol(b')'));
        depth == 0
    })?;
    Some((&rest[..end], &rest[end + 1..]))
}
