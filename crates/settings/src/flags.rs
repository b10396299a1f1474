//! Reads the command line as redis-server does.

use std::ffi::OsString;

use crate::file::{Loader, read_bounded};
use crate::{LoadError, Settings};

const PLACE: &str = "command line";

/// What `ebbcache [FILE] [--directive value ...]` asks for.
#[derive(Debug)]
pub enum Invocation {
    Help,
    Version,
    Serve(Box<Settings>),
    /// A mistake, and the settings that could be read, which say where the log is.
    Refuse(LoadError, Box<Settings>),
}

impl Invocation {
    /// `args` leaves out the program's name. Flags override the file.
    pub fn from_args(args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        let mut args = args.into_iter().map(Into::into).peekable();
        let mut loader = Loader::default();
        if let Some(path) = args.next_if(|arg| !arg.as_encoded_bytes().starts_with(b"-")) {
            loader.source(std::fs::File::open(&path).and_then(read_bounded), &path.to_string_lossy());
            loader.settings.config_file = std::path::absolute(path).ok();
        }
        let mut args = args.map(OsString::into_encoded_bytes).peekable();
        while let Some(arg) = args.next() {
            let flag = match &arg[..] {
                b"-h" | b"--help" => return Self::Help,
                b"-v" | b"--version" => return Self::Version,
                b"-" => {
                    loader.source(read_bounded(std::io::stdin()), "stdin");
                    continue;
                }
                [b'-', b'-', flag @ ..] => split_flag(flag),
                _ => Err(LoadError::new(PLACE, "expected [FILE] [--directive value ...]; see --help")),
            };
            let Ok((name, mut values)) = flag.map_err(|error| loader.fail(error)) else { continue };
            // The first value may look like a flag, as a password can. Only `--save` may stand alone.
            if values.is_empty() && name.eq_ignore_ascii_case(b"save") {
                values.push(args.next_if(|next| !next.starts_with(b"--")).unwrap_or_default());
            } else if values.is_empty() {
                values.extend(args.next());
            }
            values.extend(std::iter::from_fn(|| args.next_if(|next| !next.starts_with(b"--") && next != b"-")));
            loader.directive(name, &values, PLACE);
        }
        match loader.check() {
            Ok(()) => Self::Serve(Box::new(loader.settings)),
            Err(error) => Self::Refuse(error, Box::new(loader.settings)),
        }
    }
}

/// One argument may hold the values too: `--port=7000`, or `--port 7000` as container manifests often have it.
fn split_flag(flag: &[u8]) -> Result<(&[u8], Vec<Vec<u8>>), LoadError> {
    let (name, rest) = flag.split_at(flag.iter().position(|byte| b"= ".contains(byte)).unwrap_or(flag.len()));
    match rest {
        [b'=', value @ ..] => Ok((name, vec![value.to_vec()])),
        _ => Ok((name, resp::words::split(rest).map_err(|error| LoadError::new(PLACE, error))?)),
    }
}
