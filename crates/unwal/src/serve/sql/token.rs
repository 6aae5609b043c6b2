//! Cuts SQL into tokens where a server with `standard_conforming_strings = on` would.
//!
//! What may go upstream is decided from these tokens, so text must never be a string or comment here
//! and code there. Spellings that no subscriber uses, or that versions read differently, are refused.

/// A piece of SQL, in the client's encoding.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Token {
    /// A keyword or a name without quotes, in lower case.
    Word(Vec<u8>),
    /// A name that stood in double quotes.
    Quoted(Vec<u8>),
    /// The value of a string constant.
    Text(Vec<u8>),
    Number(Vec<u8>),
    /// Punctuation, or one character of an operator.
    Symbol(u8),
}

impl Token {
    pub(super) fn is(&self, keyword: &str) -> bool {
        matches!(self, Token::Word(word) if word == keyword.as_bytes())
    }

    pub(super) fn name(&self) -> Option<&[u8]> {
        match self {
            Token::Word(name) | Token::Quoted(name) => Some(name),
            _ => None,
        }
    }
}

/// What stopped the scan, and at which byte.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Unreadable {
    pub(super) what: &'static str,
    pub(super) offset: usize,
}

pub(super) fn scan(sql: &[u8]) -> Result<Vec<Token>, Unreadable> {
    let (mut rest, mut tokens) = (sql, Vec::new());
    while !rest.is_empty() {
        let offset = sql.len() - rest.len();
        match next(&mut rest).map_err(|what| Unreadable { what, offset })? {
            // The server would join them, and read the second by the first one's rules.
            Some(Token::Text(_)) if matches!(tokens.last(), Some(Token::Text(_))) => {
                return Err(Unreadable { what: "a string in several pieces", offset });
            }
            token => tokens.extend(token),
        }
    }
    Ok(tokens)
}

/// Takes a token, a space or a comment from the front of `rest`.
fn next(rest: &mut &[u8]) -> Result<Option<Token>, &'static str> {
    let (token, after) = match *rest {
        [b' ' | b'\t'..=b'\r', after @ ..] => (None, after),
        [b'-', b'-', after @ ..] => (None, span(after, |byte| !matches!(byte, b'\n' | b'\r')).1),
        [b'/', b'*', after @ ..] => (None, after_comment(after)?),
        [b'u' | b'U', b'&', b'\'' | b'"', ..] => return Err("a Unicode escape"),
        [b'$', ..] => return Err("a dollar quote or parameter"),
        [b'e' | b'E', b'\'', after @ ..] => quoted(after, b'\'', true, Token::Text)?,
        [b'\'', after @ ..] => quoted(after, b'\'', false, Token::Text)?,
        [b'"', after @ ..] => quoted(after, b'"', false, Token::Quoted)?,
        [b'0'..=b'9', ..] => number(rest)?,
        [first, ..] if starts_name(*first) => {
            let (word, after) = span(rest, |byte| starts_name(byte) || byte.is_ascii_digit() || byte == b'$');
            (Some(Token::Word(word.to_ascii_lowercase())), after)
        }
        [symbol, after @ ..] => (Some(Token::Symbol(*symbol)), after),
        [] => (None, *rest),
    };
    *rest = after;
    Ok(token)
}

type Scanned<'a> = Result<(Option<Token>, &'a [u8]), &'static str>;

fn starts_name(byte: u8) -> bool {
    byte.is_ascii_alphabetic() || byte == b'_' || !byte.is_ascii()
}

fn span(text: &[u8], belongs: impl Fn(u8) -> bool) -> (&[u8], &[u8]) {
    text.split_at(text.iter().position(|&byte| !belongs(byte)).unwrap_or(text.len()))
}

fn after_comment(mut rest: &[u8]) -> Result<&[u8], &'static str> {
    let mut depth = 1;
    while depth > 0 {
        (depth, rest) = match rest {
            [b'/', b'*', after @ ..] => (depth + 1, after),
            [b'*', b'/', after @ ..] => (depth - 1, after),
            [_, after @ ..] => (depth, after),
            [] => return Err("a comment without an end"),
        };
    }
    Ok(rest)
}

fn quoted(mut rest: &[u8], quote: u8, has_escapes: bool, token: fn(Vec<u8>) -> Token) -> Scanned<'_> {
    let mut value = Vec::new();
    loop {
        let (byte, after) = match rest {
            [first, second, after @ ..] if *first == quote && *second == quote => (quote, after),
            [first, after @ ..] if *first == quote => return Ok((Some(token(value)), after)),
            [b'\\', byte @ (b'\\' | b'\''), after @ ..] if has_escapes => (*byte, after),
            [b'\\', ..] if has_escapes => return Err("an escape other than \\\\ and \\'"),
            [byte, after @ ..] => (*byte, after),
            [] => return Err("a quote without an end"),
        };
        value.push(byte);
        rest = after;
    }
}

fn number(text: &[u8]) -> Scanned<'_> {
    fn after_digits(text: &[u8]) -> &[u8] {
        span(text, |byte| byte.is_ascii_digit()).1
    }
    let rest = after_digits(text);
    let rest = rest.strip_prefix(b".").map_or(rest, after_digits);
    let rest = match rest {
        [b'e' | b'E', b'+' | b'-', b'0'..=b'9', after @ ..] | [b'e' | b'E', b'0'..=b'9', after @ ..] => {
            after_digits(after)
        }
        _ => rest,
    };
    match rest.first() {
        Some(&byte) if starts_name(byte) => Err("a number with a letter behind it"),
        _ => Ok((Some(Token::Number(text[..text.len() - rest.len()].to_vec())), rest)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_and_comments_end_where_the_server_ends_them() {
        let tokens = scan(br#"Sel$1/* a /* b */ ' */"A""b",'c''\',E'\\\''-- '"#).unwrap();
        let expected = [
            Token::Word(b"sel$1".into()),
            Token::Quoted(b"A\"b".into()),
            Token::Symbol(b','),
            Token::Text(b"c'\\".into()),
            Token::Symbol(b','),
            Token::Text(b"\\'".into()),
        ];
        assert_eq!(tokens, expected);
        assert_eq!(scan(b"--\r1.5e-3").unwrap(), [Token::Number(b"1.5e-3".into())]);
    }

    #[test]
    fn what_a_server_might_read_otherwise_is_refused_with_its_position() {
        for sql in ["  $$'$$", "  U&\"a\"", "  1e1e'a'", "  E'\\x27'", "  'a", "  \"a", "  /*/"] {
            assert_eq!(scan(sql.as_bytes()).map_err(|error| error.offset), Err(2), "{sql}");
        }
        assert_eq!(scan(b"E'a'\n'b'").unwrap_err().offset, 5);
    }
}
