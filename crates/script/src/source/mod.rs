//! From a script's text to its flags, its bytecode and what is known of its keys.

mod confinement;
mod lexer;
mod shebang;

use std::borrow::Cow;

use mlua::chunk::Compiler;

pub use confinement::{Argument, is_confined};
use lexer::{Lexer, Token};
pub use shebang::{Flags, split_shebang};

const MAX_SOURCE_BYTES: usize = 4 << 20;
/// The compiler's memory is outside any script's limit, and it takes about 100 bytes for each token.
const MAX_TOKENS: usize = 200_000;
/// When it optimises, it takes up to 13 KB for each concatenation of constants.
const MAX_OPTIMISED_CONCATENATIONS: usize = 600;

/// Why a script was not accepted, as the text of an error reply.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Holds "line: message".
    #[error("ERR Error compiling script (new function): user_script:{0}")]
    Syntax(String),
    #[error("ERR Script is larger than the limit of {MAX_SOURCE_BYTES} bytes or {MAX_TOKENS} tokens")]
    TooLarge,
    #[error("ERR The script cache is full; empty it with SCRIPT FLUSH")]
    CacheFull,
    #[error("ERR Invalid script shebang")]
    UnendedShebang,
    #[error("ERR Invalid engine in script shebang")]
    MalformedShebang,
    #[error("ERR Unexpected engine in script shebang: {0}")]
    UnknownEngine(String),
    #[error("ERR Unknown lua shebang option: {0}")]
    UnknownOption(String),
    #[error("ERR Unexpected flag in script shebang: {0}")]
    UnknownFlag(String),
}

/// Luau trusts bytecode blindly, so the only way to make this is [`compile`].
pub struct Bytecode(Box<[u8]>);

impl Bytecode {
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

pub fn compile(source: &[u8]) -> Result<Bytecode, Error> {
    let level = optimisation_level(source)?;
    // Fields of other globals are looked up once, on loading. The prelude replaces `math.log`.
    let compiler = Compiler::new().set_mutable_globals(["KEYS", "ARGV"]).add_disabled_builtin("math.log");
    match compiler.set_optimization_level(level).compile(with_luau_escapes(source)) {
        Ok(bytecode) => Ok(Bytecode(bytecode.into())),
        Err(mlua::Error::SyntaxError { message, .. }) => Err(Error::Syntax(message)),
        Err(other) => Err(Error::Syntax(other.to_string())),
    }
}

/// Keeps the compiler's memory in bounds.
fn optimisation_level(source: &[u8]) -> Result<u8, Error> {
    if source.len() > MAX_SOURCE_BYTES {
        return Err(Error::TooLarge);
    }
    let (mut tokens, mut concatenations) = (0, 0);
    for token in Lexer::new(source) {
        tokens += 1;
        concatenations += usize::from(token == Token::Symbol(b".."));
        // The lexer cannot follow Luau's interpolated strings, so it assumes the worst.
        if token == Token::Symbol(b"`") {
            (tokens, concatenations) = (source.len(), source.len());
            break;
        }
    }
    if tokens > MAX_TOKENS {
        Err(Error::TooLarge)
    } else {
        Ok(u8::from(concatenations <= MAX_OPTIMISED_CONCATENATIONS))
    }
}

/// Respells quoted strings that Luau would read differently: to Lua 5.1, `\x`, `\u` and `\z` are plain letters, and a
/// NUL byte does not end the source.
fn with_luau_escapes(source: &[u8]) -> Cow<'_, [u8]> {
    if memchr::memchr2(b'\\', 0, source).is_none() {
        return source.into();
    }
    let mut respelled = Vec::with_capacity(source.len());
    let (mut lexer, mut copied) = (Lexer::new(source), 0);
    while let Some(token) = lexer.next() {
        let Token::Quoted(text) = token else { continue };
        let end = lexer.offset() - 1;
        respelled.extend_from_slice(&source[copied..end - text.len()]);
        let mut rest = text;
        while !rest.is_empty() {
            let (spelling, len) = match rest {
                [0, ..] => (&b"\\000"[..], 1),
                [b'\\', 0, ..] => (&b"\\000"[..], 2),
                [b'\\', b'x' | b'u' | b'z', ..] => (&b""[..], 1),
                [b'\\', _, ..] => (&rest[..2], 2),
                _ => (&rest[..1], 1),
            };
            respelled.extend_from_slice(spelling);
            rest = &rest[len..];
        }
        copied = end;
    }
    respelled.extend_from_slice(&source[copied..]);
    respelled.into()
}
