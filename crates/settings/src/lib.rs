//! The server's settings. One table feeds the file parser, the flags, `--help`, CONFIG and the reference page.
//!
//! [`Invocation::from_args`] reads the command line and its file. [`Settings::changed`], [`Settings::entries`] and
//! [`Settings::rewrite_file`] are CONFIG SET, GET and REWRITE.

mod directive;
mod file;
mod flags;
mod inert;
mod kinds;
mod live;
mod manual;
mod rewrite;
mod schema;
mod table;
mod values;

pub use directive::is_secret;
pub use file::{LoadError, lines, read_file};
pub use flags::Invocation;
pub use live::SetError;
pub use manual::{chart_directives, help, reference};
pub use rewrite::{RewriteError, write_file};
pub use table::Settings;
pub use values::*;
