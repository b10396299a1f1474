//! Cuts Lua 5.1 source into tokens. It finds their ends and leaves judging them to the compiler.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    /// A name or a keyword.
    Word(&'a [u8]),
    Symbol(&'a [u8]),
    /// What stands between the quotes, with its escapes as written.
    Quoted(&'a [u8]),
    LongString,
    Number,
    /// A string or comment that does not end. It takes the rest of the source.
    Unended,
}

#[derive(Clone)]
pub struct Lexer<'a> {
    source: &'a [u8],
    offset: usize,
}

impl<'a> Lexer<'a> {
    pub fn new(source: &'a [u8]) -> Self {
        Self { source, offset: 0 }
    }

    fn take(&mut self, len: usize) -> &'a [u8] {
        self.offset += len;
        &self.source[self.offset - len..self.offset]
    }

    fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> &'a [u8] {
        self.take(self.source[self.offset..].iter().take_while(|&&byte| wanted(byte)).count())
    }

    fn unended(&mut self) -> Token<'a> {
        self.offset = self.source.len();
        Token::Unended
    }

    fn quoted(&mut self, quote: u8) -> Token<'a> {
        let mut end = self.offset + 1;
        loop {
            match self.source.get(end) {
                None => return self.unended(),
                Some(&byte) if byte == quote => break,
                Some(b'\\') => end += 2,
                Some(_) => end += 1,
            }
        }
        let text = self.take(end + 1 - self.offset);
        Token::Quoted(&text[1..text.len() - 1])
    }

    /// Takes `[==[ ... ]==]` if one starts here.
    fn long_bracket(&mut self) -> Option<Token<'a>> {
        let rest = self.source[self.offset..].strip_prefix(b"[")?;
        let level = rest.iter().take_while(|&&byte| byte == b'=').count();
        let body = rest[level..].strip_prefix(b"[")?;
        let closer = [b"]", &rest[..level], b"]"].concat();
        let Some(len) = memchr::memmem::find(body, &closer) else { return Some(self.unended()) };
        self.take(len + 2 * closer.len());
        Some(Token::LongString)
    }

    fn number(&mut self) -> Token<'a> {
        self.take_while(|byte| byte.is_ascii_digit() || byte == b'.');
        if let [b'e' | b'E', b'+' | b'-', ..] = self.source[self.offset..] {
            self.take(2);
        }
        self.take_while(is_word_byte);
        Token::Number
    }
}

impl<'a> Iterator for Lexer<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        loop {
            self.take_while(|byte| matches!(byte, b' ' | b'\t'..=b'\r'));
            return Some(match self.source[self.offset..] {
                [] => return None,
                [b'-', b'-', ..] => {
                    self.take(2);
                    match self.long_bracket() {
                        Some(Token::Unended) => return Some(Token::Unended),
                        Some(_) => {}
                        None => drop(self.take_while(|byte| !matches!(byte, b'\r' | b'\n'))),
                    }
                    continue;
                }
                [quote @ (b'"' | b'\''), ..] => self.quoted(quote),
                [b'[', ..] => self.long_bracket().unwrap_or_else(|| Token::Symbol(self.take(1))),
                [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => self.number(),
                [first, ..] if is_word_byte(first) => Token::Word(self.take_while(is_word_byte)),
                [b'.', b'.', b'.', ..] => Token::Symbol(self.take(3)),
                [b'.', b'.', ..] | [b'=' | b'~' | b'<' | b'>', b'=', ..] => Token::Symbol(self.take(2)),
                _ => Token::Symbol(self.take(1)),
            });
        }
    }
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}
