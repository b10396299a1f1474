//! The first line: `#!lua flags=no-writes,allow-oom` of a script, where it is optional, or `#!lua name=library`.

use crate::Error;
use crate::error::quote;

/// Its words take many times its length.
const LONGEST_LINE: usize = 64 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flags {
    pub no_writes: bool,
    pub allow_oom: bool,
    pub allow_stale: bool,
    pub no_cluster: bool,
    pub allow_cross_slot_keys: bool,
}

impl Flags {
    fn by_name(&mut self) -> [(&'static str, &mut bool); 5] {
        [
            ("no-writes", &mut self.no_writes),
            ("allow-oom", &mut self.allow_oom),
            ("allow-stale", &mut self.allow_stale),
            ("no-cluster", &mut self.no_cluster),
            ("allow-cross-slot-keys", &mut self.allow_cross_slot_keys),
        ]
    }

    /// Sets the flag whose name fits, if there is one.
    pub(crate) fn set(&mut self, fits: impl Fn(&[u8]) -> bool) -> Option<()> {
        self.by_name().into_iter().find(|(name, _)| fits(name.as_bytes())).map(|(_, flag)| *flag = true)
    }

    pub fn names(mut self) -> Vec<&'static str> {
        self.by_name().into_iter().filter_map(|(name, flag)| flag.then_some(name)).collect()
    }
}

/// The body keeps the shebang's line break, so that line numbers stay right.
fn split_line(source: &[u8]) -> Option<(&[u8], &[u8])> {
    memchr::memchr(b'\n', source).filter(|&len| len <= LONGEST_LINE).map(|len| source.split_at(len))
}

pub fn split_shebang(source: &[u8]) -> Result<(Option<Flags>, &[u8]), Error> {
    if !source.starts_with(b"#!") {
        return Ok((None, source));
    }
    let (line, body) = split_line(source).ok_or(Error::UnendedShebang)?;
    let words = resp::words::split(line).map_err(|_| Error::MalformedShebang)?;
    let (engine, options) = words.split_first().ok_or(Error::MalformedShebang)?;
    if engine != b"#!lua" {
        return Err(Error::UnknownEngine(quote(engine)));
    }
    let mut flags = Flags::default();
    for option in options {
        let names = option.strip_prefix(b"flags=").ok_or_else(|| Error::UnknownOption(quote(option)))?;
        for name in names.split(|&byte| byte == b',').filter(|_| !names.is_empty()) {
            flags.set(|known| known == name).ok_or_else(|| Error::UnknownFlag(quote(name)))?;
        }
    }
    Ok((Some(flags), body))
}

/// Returns the library's name and its body.
pub fn split_library_shebang(source: &[u8]) -> Result<(String, &[u8]), Error> {
    if !source.starts_with(b"#!") {
        return Err(Error::MissingMetadata);
    }
    let (line, body) = split_line(source).ok_or(Error::MalformedMetadata)?;
    let words = resp::words::split(line).map_err(|_| Error::MalformedMetadata)?;
    let (engine, options) = words.split_first().ok_or(Error::MalformedMetadata)?;
    let mut name = None;
    for option in options {
        let given = option.split_at_checked("name=".len()).filter(|(key, _)| key.eq_ignore_ascii_case(b"name="));
        if name.replace(given.ok_or_else(|| Error::UnknownMetadata(quote(option)))?.1).is_some() {
            return Err(Error::NamedTwice);
        }
    }
    let name = name.ok_or(Error::Unnamed)?;
    if !is_valid_name(name) {
        return Err(Error::InvalidName);
    } else if !engine.eq_ignore_ascii_case(b"#!lua") {
        return Err(Error::UnknownLibraryEngine(quote(&engine["#!".len()..])));
    }
    Ok((String::from_utf8_lossy(name).into_owned(), body))
}

/// Of a library or a function.
pub fn is_valid_name(name: &[u8]) -> bool {
    !name.is_empty() && name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_')
}
