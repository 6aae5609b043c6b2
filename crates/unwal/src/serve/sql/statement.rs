//! Sorts a client's SQL into the few kinds that are served. Whatever is not recognised is [`Statement::Other`].

use unwal_wire::server::Failure;

use super::calls::Calls;
use super::lookup::Lookup;
use super::token::Token::{self, Symbol, Word};
use super::token::{Unreadable, scan};

/// One statement of SQL.
#[derive(Debug, PartialEq, Eq)]
pub(in crate::serve) enum Statement {
    Empty,
    /// The start of a transaction that does not ask to write.
    Begin,
    Commit,
    Rollback,
    /// A query, `SHOW` or `COPY ... TO STDOUT`, and its meaning if the catalog can answer it.
    Read(Calls, Option<Lookup>),
    Other,
}

impl Statement {
    pub(in crate::serve) fn parse(sql: &[u8]) -> Result<Statement, Failure> {
        let tokens = scan(sql).map_err(|Unreadable { what, offset }| {
            Failure::error("0A000", format!("unwal does not read SQL with {what}, as at byte {}", offset + 1))
                .hint("Use plain quotes, or run this statement on the server itself.")
        })?;
        let mut statements = tokens.split(|token| *token == Symbol(b';')).filter(|tokens| !tokens.is_empty());
        match (statements.next(), statements.next()) {
            (None, _) => Ok(Statement::Empty),
            (Some(tokens), None) => Ok(Statement::of(tokens).unwrap_or(Statement::Other)),
            _ => Err(Failure::error("0A000", "unwal takes one statement in a message")
                .hint("Send each statement by itself.")),
        }
    }

    fn of(tokens: &[Token]) -> Option<Statement> {
        let [Word(first), rest @ ..] = tokens else {
            return Some(Statement::Read(Calls::of_read(tokens)?, None));
        };
        let only = |words: &[&str]| {
            rest.iter().all(|token| *token == Symbol(b',') || words.iter().any(|word| token.is(word)))
        };
        const NOISE: &[&str] = &["work", "transaction"];
        const MODES: &[&str] =
            &["work", "transaction", "isolation", "level", "repeatable", "read", "committed", "only"];
        match &first[..] {
            b"begin" | b"start" => only(MODES).then_some(Statement::Begin),
            b"commit" | b"end" => only(NOISE).then_some(Statement::Commit),
            b"rollback" | b"abort" => only(NOISE).then_some(Statement::Rollback),
            _ => Some(Statement::Read(Calls::of_read(tokens)?, Lookup::recognise(tokens))),
        }
    }
}
