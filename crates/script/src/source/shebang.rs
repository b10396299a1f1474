//! The optional first line: `#!lua flags=no-writes,allow-oom`.

use crate::Error;

/// Its words take many times its length.
const LONGEST_LINE: usize = 64 << 10;
const LONGEST_QUOTE: usize = 128;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flags {
    pub no_writes: bool,
    pub allow_oom: bool,
}

/// The body keeps the shebang's line break, so that line numbers stay right.
pub fn split_shebang(source: &[u8]) -> Result<(Option<Flags>, &[u8]), Error> {
    if !source.starts_with(b"#!") {
        return Ok((None, source));
    }
    let (line, body) = source.split_at(memchr::memchr(b'\n', source).ok_or(Error::UnendedShebang)?);
    if line.len() > LONGEST_LINE {
        return Err(Error::UnendedShebang);
    }
    let words = resp::words::split(line).map_err(|_| Error::MalformedShebang)?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(&bytes[..bytes.len().min(LONGEST_QUOTE)]).into_owned();
    let (engine, options) = words.split_first().ok_or(Error::MalformedShebang)?;
    if engine != b"#!lua" {
        return Err(Error::UnknownEngine(text(engine)));
    }
    let mut flags = Flags::default();
    for option in options {
        let names = option.strip_prefix(b"flags=").ok_or_else(|| Error::UnknownOption(text(option)))?;
        for name in names.split(|&byte| byte == b',').filter(|_| !names.is_empty()) {
            match name {
                b"no-writes" => flags.no_writes = true,
                b"allow-oom" => flags.allow_oom = true,
                // These concern replicas and clusters.
                b"allow-stale" | b"no-cluster" | b"allow-cross-slot-keys" => {}
                _ => return Err(Error::UnknownFlag(text(name))),
            }
        }
    }
    Ok((Some(flags), body))
}
