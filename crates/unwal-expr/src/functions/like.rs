//! `LIKE`, `ILIKE` and `ESCAPE`.

use unwal_types::Encoding;

use super::text::{BYTES, characters, check_case};
use super::{Arguments, Body, Call};
use crate::datum::Datum;
use crate::error::{Result, failed};

pub(super) fn find(symbol: &str) -> Option<Body> {
    Some(match symbol {
        "textlike" | "namelike" => |arguments, call| Ok(like(arguments, call.encoding, false)?.into()),
        "textnlike" | "namenlike" => |arguments, call| Ok((!like(arguments, call.encoding, false)?).into()),
        "texticlike" | "nameiclike" => |arguments, call| Ok(ilike(arguments, call)?.into()),
        "texticnlike" | "nameicnlike" => |arguments, call| Ok((!ilike(arguments, call)?).into()),
        "bytealike" => |arguments, _| Ok(like(arguments, BYTES, false)?.into()),
        "byteanlike" => |arguments, _| Ok((!like(arguments, BYTES, false)?).into()),
        "like_escape" => |arguments, call| with_backslashes(arguments, call.encoding),
        "like_escape_bytea" => |arguments, _| with_backslashes(arguments, BYTES),
        _ => return None,
    })
}

fn ilike(arguments: &Arguments<'_>, call: &Call) -> Result<bool> {
    arguments[..2].iter().try_for_each(|text| check_case(text.bytes()?, call))?;
    like(arguments, call.encoding, true)
}

/// Only the latest `%` is ever tried again, so this needs no recursion.
fn like([text, pattern, _]: &Arguments<'_>, encoding: Encoding, ignores_case: bool) -> Result<bool> {
    let (mut text, mut pattern) = (text.bytes()?, pattern.bytes()?);
    let after_character =
        |text: &[u8]| text.first().map(|&first| encoding.character_length(first).min(text.len()));
    let mut retry: Option<(&[u8], &[u8])> = None;
    while let Some(length) = after_character(text) {
        match pattern {
            [b'%', ..] => {
                while let [wildcard @ (b'%' | b'_'), rest @ ..] = pattern {
                    if *wildcard == b'_' {
                        let Some(length) = after_character(text) else { return Ok(false) };
                        text = &text[length..];
                    }
                    pattern = rest;
                }
                match pattern {
                    [] => return Ok(true),
                    [b'\\'] => return Err(dangling_escape()),
                    _ => retry = Some((text, pattern)),
                }
            }
            [b'_', rest @ ..] => (text, pattern) = (&text[length..], rest),
            [b'\\'] => return Err(dangling_escape()),
            [b'\\', wanted, rest @ ..] | [wanted, rest @ ..] => {
                if *wanted == text[0] || ignores_case && wanted.eq_ignore_ascii_case(&text[0]) {
                    (text, pattern) = (&text[1..], rest);
                } else if !back_up(&mut retry, (&mut text, &mut pattern), encoding) {
                    return Ok(false);
                }
            }
            [] => {
                if !back_up(&mut retry, (&mut text, &mut pattern), encoding) {
                    return Ok(false);
                }
            }
        }
    }
    Ok(pattern.iter().all(|&byte| byte == b'%'))
}

/// Lets the latest `%` take one more character, if there is one.
fn back_up<'a>(
    retry: &mut Option<(&'a [u8], &'a [u8])>,
    (text, pattern): (&mut &'a [u8], &mut &'a [u8]),
    encoding: Encoding,
) -> bool {
    let Some((start, rest)) = retry else { return false };
    let Some((_, character)) = characters(start, encoding).next() else { return false };
    *start = &start[character.len()..];
    (*text, *pattern) = (*start, *rest);
    true
}

fn dangling_escape() -> crate::ExpressionError {
    failed("LIKE pattern must not end with escape character")
}

/// Rewrites a pattern so that its escape character is the backslash.
fn with_backslashes([pattern, escape, _]: &Arguments<'_>, encoding: Encoding) -> Result<Datum<'static>> {
    let (escape, mut out, mut is_escaped) = (escape.bytes()?, Vec::new(), false);
    if characters(escape, encoding).count() > 1 {
        return Err(failed("invalid escape string"));
    }
    for (_, character) in characters(pattern.bytes()?, encoding) {
        let escapes = character == escape && !is_escaped;
        out.extend_from_slice(match character {
            _ if escapes => b"\\",
            b"\\" if !is_escaped => b"\\\\",
            _ => character,
        });
        is_escaped = escapes;
    }
    Ok(out.into())
}
