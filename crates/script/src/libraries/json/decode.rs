use super::{ARRAY_MARK, MAX_NESTING, Values, expect_one_argument};
use crate::context::{Buffer, Context};
use crate::convert::{push_wrapped, until_nul};
use crate::vm::{Raised, Result, Stack};

pub fn decode(stack: &mut Stack, context: &mut Context) -> Result<usize> {
    expect_one_argument(stack)?;
    let text = stack.string_argument(1)?;
    if matches!(text, [0, _, ..] | [_, 0, ..]) {
        return Err(stack.fail("JSON parser does not support UTF-16 or UTF-32"));
    }
    let (text, settings) = (until_nul(text), &Values::of(stack, context));
    let mut decoder = Decoder { text, at: 0, token_start: 0, string: &mut context.scratch.bytes, settings };
    let first = decoder.token(stack);
    decoder.value(stack, first, 0)?;
    match decoder.token(stack) {
        Token::End => Ok(1),
        other => Err(decoder.unexpected(stack, other, "the end")),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Token {
    Punctuation(u8),
    /// Its text is in the decoder's buffer.
    String,
    Number(f64),
    Boolean(bool),
    Null,
    End,
    Invalid(&'static str),
}

impl Token {
    fn name(self) -> &'static str {
        match self {
            Self::Punctuation(b'{') => "T_OBJ_BEGIN",
            Self::Punctuation(b'}') => "T_OBJ_END",
            Self::Punctuation(b'[') => "T_ARR_BEGIN",
            Self::Punctuation(b']') => "T_ARR_END",
            Self::Punctuation(b':') => "T_COLON",
            Self::Punctuation(_) => "T_COMMA",
            Self::String => "T_STRING",
            Self::Number(_) => "T_NUMBER",
            Self::Boolean(_) => "T_BOOLEAN",
            Self::Null => "T_NULL",
            Self::End => "T_END",
            Self::Invalid(problem) => problem,
        }
    }
}

struct Decoder<'a> {
    text: &'a [u8],
    at: usize,
    token_start: usize,
    string: &'a mut Buffer<u8>,
    settings: &'a Values,
}

impl Decoder<'_> {
    fn value(&mut self, stack: &mut Stack, token: Token, depth: usize) -> Result<()> {
        match token {
            Token::String => stack.push_bytes(self.string),
            Token::Number(number) => stack.push_number(number),
            Token::Boolean(value) => stack.push_boolean(value),
            Token::Null => stack.push_null(),
            Token::Punctuation(b'{' | b'[') if depth >= self.settings.decode_depth.min(MAX_NESTING) => {
                let (depth, at) = (depth + 1, self.at);
                return Err(
                    stack.fail(format_args!("Found too many nested data structures ({depth}) at character {at}"))
                );
            }
            Token::Punctuation(b'{') => self.object(stack, depth + 1)?,
            Token::Punctuation(b'[') => self.array(stack, depth + 1)?,
            _ => return Err(self.unexpected(stack, token, "value")),
        }
        Ok(())
    }

    fn object(&mut self, stack: &mut Stack, depth: usize) -> Result<()> {
        let table = stack.push_table(0);
        let mut token = self.token(stack);
        if token == Token::Punctuation(b'}') {
            return Ok(());
        }
        loop {
            if token != Token::String {
                return Err(self.unexpected(stack, token, "object key string"));
            }
            stack.push_bytes(self.string);
            match self.token(stack) {
                Token::Punctuation(b':') => token = self.token(stack),
                other => return Err(self.unexpected(stack, other, "colon")),
            }
            self.value(stack, token, depth)?;
            stack.set_entry(table);
            match self.token(stack) {
                Token::Punctuation(b',') => token = self.token(stack),
                Token::Punctuation(b'}') => return Ok(()),
                other => return Err(self.unexpected(stack, other, "comma or object end")),
            }
        }
    }

    fn array(&mut self, stack: &mut Stack, depth: usize) -> Result<()> {
        let table = stack.push_table(0);
        if self.settings.mark_arrays {
            push_wrapped(stack, ARRAY_MARK, |stack| stack.push_boolean(true));
            stack.set_metatable(table);
        }
        let (mut token, mut len) = (self.token(stack), 0);
        if token == Token::Punctuation(b']') {
            return Ok(());
        }
        loop {
            self.value(stack, token, depth)?;
            len += 1;
            stack.set_element(table, len);
            match self.token(stack) {
                Token::Punctuation(b',') => token = self.token(stack),
                Token::Punctuation(b']') => return Ok(()),
                other => return Err(self.unexpected(stack, other, "comma or array end")),
            }
        }
    }

    fn unexpected(&self, stack: &mut Stack, found: Token, expected: &str) -> Raised {
        let (found, at) = (found.name(), self.token_start + 1);
        stack.fail(format_args!("Expected {expected} but found {found} at character {at}"))
    }

    fn token(&mut self, stack: &mut Stack) -> Token {
        stack.spend_steps(1);
        self.at += self.text[self.at..].iter().take_while(|byte| b" \t\n\r".contains(byte)).count();
        self.token_start = self.at;
        let rest = &self.text[self.at..];
        let (token, len) = match rest {
            [] => (Token::End, 0),
            [byte @ (b'{' | b'}' | b'[' | b']' | b':' | b','), ..] => (Token::Punctuation(*byte), 1),
            [b'"', ..] => return self.string(stack),
            _ if rest.starts_with(b"true") => (Token::Boolean(true), 4),
            _ if rest.starts_with(b"false") => (Token::Boolean(false), 5),
            _ if rest.starts_with(b"null") => (Token::Null, 4),
            _ => number(rest, self.settings.decode_invalid_numbers),
        };
        self.at += len;
        token
    }

    fn string(&mut self, stack: &mut Stack) -> Token {
        self.string.emptied();
        self.at += 1;
        let problem = loop {
            let rest = &self.text[self.at..];
            let plain = memchr::memchr2(b'"', b'\\', rest).unwrap_or(rest.len());
            self.string.extend(stack, &rest[..plain]);
            self.at += plain;
            let (character, len) = match rest[plain..] {
                [] => break "unexpected end of string",
                [b'"', ..] => {
                    self.at += 1;
                    return Token::String;
                }
                [_, same @ (b'"' | b'\\' | b'/'), ..] => (same.into(), 2),
                [_, b'b', ..] => ('\x08', 2),
                [_, b'f', ..] => ('\x0c', 2),
                [_, b'n', ..] => ('\n', 2),
                [_, b'r', ..] => ('\r', 2),
                [_, b't', ..] => ('\t', 2),
                [_, b'u', ..] => match unicode_escape(&rest[plain..]) {
                    Some(decoded) => decoded,
                    None => break "invalid unicode escape code",
                },
                _ => break "invalid escape code",
            };
            self.string.extend(stack, character.encode_utf8(&mut [0; 4]).as_bytes());
            self.at += len;
        };
        self.token_start = self.at;
        Token::Invalid(problem)
    }
}

/// Reads `\uXXXX`, or two of them that make a surrogate pair.
fn unicode_escape(text: &[u8]) -> Option<(char, usize)> {
    let unit = |at: usize| {
        let digits = text.get(at..at + 6)?.strip_prefix(b"\\u")?;
        digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
    };
    let character = char::decode_utf16([unit(0)?].into_iter().chain(unit(6))).next()?.ok()?;
    Some((character, 6 * character.len_utf16()))
}

/// Reads a number and gives its length. Beyond JSON there are `+1`, `01`, `0x1f`, `inf` and `nan`.
fn number(text: &[u8], allow_beyond_json: bool) -> (Token, usize) {
    let sign = usize::from(matches!(text[0], b'+' | b'-'));
    let unsigned = &text[sign..];
    let starts_with =
        |word: &&str| unsigned.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()));
    let word = ["infinity", "inf", "nan"].into_iter().find(starts_with);
    let is_beyond_json = text[0] == b'+' || word.is_some() || matches!(unsigned, [b'0', b'0'..=b'9' | b'x' | b'X', ..]);
    if !(matches!(text[0], b'-' | b'0'..=b'9') || is_beyond_json && allow_beyond_json) {
        return (Token::Invalid("invalid token"), 0);
    }
    let magnitude = match (unsigned, word) {
        _ if is_beyond_json && !allow_beyond_json => None,
        ([b'0', b'x' | b'X', first, ..], _) if first.is_ascii_hexdigit() => {
            let digits = unsigned[2..].iter().map_while(|&digit| char::from(digit).to_digit(16));
            Some(digits.fold((0.0, 2), |(value, len), digit| (value * 16.0 + f64::from(digit), len + 1)))
        }
        _ => {
            let len = word.map_or_else(|| decimal_len(unsigned), str::len);
            str::from_utf8(&unsigned[..len]).ok().and_then(|digits| digits.parse().ok()).map(|value| (value, len))
        }
    };
    match magnitude {
        Some((value, len)) => (Token::Number(if text[0] == b'-' { -value } else { value }), sign + len),
        None => (Token::Invalid("invalid number"), 0),
    }
}

fn decimal_len(text: &[u8]) -> usize {
    let past_digits = |from: usize| from + text[from..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    let mut len = past_digits(0);
    if text.get(len) == Some(&b'.') {
        len = past_digits(len + 1);
    }
    match text[len..] {
        [b'e' | b'E', b'0'..=b'9', ..] | [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => past_digits(len + 2),
        _ => len,
    }
}
