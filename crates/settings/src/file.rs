//! Reads the syntax of redis.conf.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use resp::words;

use crate::directive::Directive;
use crate::inert::REFUSED;
use crate::schema::Traits;
use crate::{Settings, UserLine};

const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_INCLUDE_DEPTH: usize = 16;

/// Why the server cannot start. It never holds a password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct LoadError {
    /// A file, a file and its line, or the command line.
    pub place: String,
    pub cause: String,
}

impl LoadError {
    pub(crate) fn new(place: impl ToString, cause: impl ToString) -> Self {
        Self { place: place.to_string(), cause: cause.to_string() }
    }
}

impl Settings {
    /// Reads a configuration held in memory. `name` stands for it in errors.
    pub fn parse(text: &[u8], name: &str) -> Result<Self, LoadError> {
        let mut loader = Loader::default();
        loader.text(text, name);
        loader.check().map(|()| loader.settings)
    }
}

/// The lines of a text file, whichever system saved it.
pub fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let unix_lines = text.split_inclusive(|&byte| byte == b'\n').map(|line| line.strip_suffix(b"\n").unwrap_or(line));
    unix_lines.flat_map(|line| line.strip_suffix(b"\r").unwrap_or(line).split(|&byte| byte == b'\r'))
}

/// A line's directive and arguments; nothing for a comment or a blank line.
pub(crate) fn words_of(line: &[u8]) -> Result<Vec<Vec<u8>>, words::UnbalancedQuotes> {
    if line.trim_ascii_start().starts_with(b"#") { Ok(Vec::new()) } else { words::split(line) }
}

/// Reads a file that a setting names. A pipe or a device could keep the server waiting, so only a regular file will do.
pub fn read_file(path: &Path) -> std::io::Result<Vec<u8>> {
    if !path.metadata()?.is_file() {
        return Err(std::io::Error::other("not a regular file"));
    }
    read_bounded(std::fs::File::open(path)?)
}

pub(crate) fn read_bounded(source: impl Read) -> std::io::Result<Vec<u8>> {
    let mut text = Vec::new();
    if source.take(MAX_FILE_BYTES + 1).read_to_end(&mut text)? as u64 > MAX_FILE_BYTES {
        return Err(std::io::Error::other(format!("larger than {} MB", MAX_FILE_BYTES >> 20)));
    }
    Ok(text)
}

#[derive(Default)]
pub(crate) struct Loader {
    pub settings: Settings,
    /// Where each directive was last given. Promises are checked at the end, since a later line may withdraw one.
    places: BTreeMap<&'static str, String>,
    /// Reading goes on after it, to learn which log should hear of it.
    pub first_error: Option<LoadError>,
    /// What `rename-command` names, and where.
    renamed: Vec<(String, String)>,
    depth: usize,
}

impl Loader {
    pub fn source(&mut self, text: std::io::Result<Vec<u8>>, name: &str) {
        match text {
            Ok(text) => self.text(&text, name),
            Err(error) => self.fail(LoadError::new(name, error)),
        }
    }

    pub fn text(&mut self, text: &[u8], name: &str) {
        if text.contains(&0) {
            return self.fail(LoadError::new(name, "holds NUL bytes, as UTF-16 does; save it as UTF-8"));
        }
        for (line, number) in lines(text).zip(1..) {
            let place = format!("{name}:{number}");
            match words_of(line).as_deref() {
                Ok([]) => {}
                Ok([directive, arguments @ ..]) => self.directive(directive, arguments, &place),
                Err(error) => self.fail(LoadError::new(&place, error)),
            }
        }
    }

    pub fn fail(&mut self, error: LoadError) {
        self.first_error.get_or_insert(error);
    }

    pub fn directive(&mut self, name: &[u8], arguments: &[Vec<u8>], place: &str) {
        self.apply(name, arguments, place).unwrap_or_else(|error| self.fail(error));
    }

    fn apply(&mut self, name: &[u8], arguments: &[Vec<u8>], place: &str) -> Result<(), LoadError> {
        let name = String::from_utf8_lossy(name).to_lowercase();
        let fail = |cause: &str| LoadError::new(place, format!("{name}: {cause}"));
        match (name.as_str(), arguments) {
            // A file that includes itself several times would take very long.
            ("include", _) if self.first_error.is_some() => return Ok(()),
            ("include", [pattern]) => return self.include(&String::from_utf8_lossy(pattern), place),
            ("include", _) => return Err(fail("takes one path")),
            ("rename-command", [command, _]) => {
                self.renamed.push((brief(&command.to_ascii_lowercase()).to_string(), place.into()));
                return Ok(());
            }
            ("user", []) => return Err(fail("needs a name")),
            ("user", _) => {
                self.settings.users.push(UserLine { place: place.into(), words: arguments.to_vec() });
                return Ok(());
            }
            _ => {}
        }
        let directive = Directive::find(name.as_bytes()).ok_or_else(|| LoadError::new(place, unknown(&name)))?;
        match arguments {
            [] if name != "save" => return Err(fail("needs a value")),
            [_, rest @ ..] if rest.iter().any(|word| word.starts_with(b"#")) => {
                return Err(fail("a comment must stand on a line of its own"));
            }
            [_, _, ..] if !directive.is_list() => return Err(fail("takes one value; quote it if it holds spaces")),
            _ => {}
        }
        let mut value = arguments.join(&b' ');
        let shown = if directive.has(Traits::SECRET) { String::new() } else { format!(" (found `{}`)", brief(&value)) };
        // Each `save` line adds to the schedule, and `save ""` clears it.
        if name == "save" && (arguments.is_empty() || !value.is_empty()) {
            value = [directive.get(&self.settings).into_bytes(), value].join(&b' ');
        }
        directive.set(&mut self.settings, &value).map_err(|cause| fail(&(cause + &shown)))?;
        self.places.insert(directive.name(), place.into());
        Ok(())
    }

    /// As in Redis, a relative path starts at `dir`, and a pattern may match nothing.
    fn include(&mut self, pattern: &str, place: &str) -> Result<(), LoadError> {
        let fail = |cause: String| LoadError::new(place, format!("include: {cause}"));
        if self.depth == MAX_INCLUDE_DEPTH {
            return Err(fail(format!("nested more than {MAX_INCLUDE_DEPTH} deep; does a file include itself?")));
        }
        let paths = if pattern.contains(['*', '?', '[']) {
            let anchored = Path::new(&glob::Pattern::escape(&self.settings.dir.to_string_lossy())).join(pattern);
            let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
            let matches =
                glob::glob_with(&anchored.to_string_lossy(), options).map_err(|error| fail(error.to_string()))?;
            matches.collect::<Result<_, _>>().map_err(|error| fail(error.to_string()))?
        } else {
            vec![self.settings.dir.join(pattern)]
        };
        self.depth += 1;
        for path in paths {
            let (name, text) = (path.display().to_string(), std::fs::File::open(&path).and_then(read_bounded));
            self.text(&text.map_err(|error| fail(format!("{name}: {error}")))?, &name);
        }
        self.depth -= 1;
        Ok(())
    }

    pub fn check(&mut self) -> Result<(), LoadError> {
        self.first_error.take().or_else(|| self.refuse_renaming()).map_or(Ok(()), Err)?;
        let blame = |name: &str, cause: &str| {
            LoadError::new(self.places.get(name).map_or("", String::as_str), format!("{name}: {cause}"))
        };
        for directive in Directive::all() {
            directive.check_promise(&self.settings).map_err(|cause| blame(directive.name(), &cause))?;
        }
        self.settings.check_together().map_err(|(name, cause)| blame(name, cause))
    }

    /// The hint works as it is pasted: a `user` line begins with no rights, and a user may have only one.
    fn refuse_renaming(&self) -> Option<LoadError> {
        let (_, place) = self.renamed.first()?;
        let rules = self.renamed.iter().map(|(command, _)| format!("-{command}")).collect::<Vec<_>>().join(" ");
        let hint = if self.settings.aclfile.is_some() || !self.settings.users.is_empty() {
            format!("end each user's rules with `{rules}`")
        } else {
            format!("write `user default on nopass ~* &* +@all {rules}`, under which requirepass still holds")
        };
        Some(LoadError::new(place, format!("rename-command: commands cannot be renamed; to deny them, {hint}")))
    }
}

fn brief(text: &[u8]) -> impl std::fmt::Display {
    text[..text.len().min(64)].escape_ascii()
}

fn unknown(name: &str) -> String {
    // What follows a separator may be a password, so it is not repeated.
    let end = name.find(|letter: char| !letter.is_ascii_alphanumeric() && !"-_".contains(letter));
    let (word, rest) = name.split_at(end.unwrap_or(name.len()));
    let dashed = word.replace('_', "-");
    if let Some((_, why)) = REFUSED.iter().find(|(refused, _)| *refused == name) {
        format!("{name}: not supported: {why}")
    } else if let Some(stray) = rest.chars().next() {
        format!(
            "unexpected `{}` after `{}`; write a directive, a space and its value",
            stray.escape_default(),
            brief(word.as_bytes())
        )
    } else if Directive::find(dashed.as_bytes()).is_some() {
        format!("unknown directive `{word}`; it is spelled `{dashed}`")
    } else {
        format!("unknown directive `{}`", brief(word.as_bytes()))
    }
}
