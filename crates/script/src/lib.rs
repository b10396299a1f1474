//! The sandbox for Redis's Lua scripts. It knows nothing of the server: commands go to a [`Host`].
//!
//! One [`Cache`] holds the scripts for all threads, and each thread compiles and runs them in its own [`Interpreter`].
//! One [`Catalog`] holds the libraries of functions, each with interpreters of its own.

mod cache;
mod context;
mod convert;
mod error;
mod functions;
mod interpreter;
mod libraries;
mod limits;
mod recent;
mod sandbox;
mod source;
mod vm;

use resp::Reply;

pub use cache::{Cache, Digest, Retention, Script, Statistics};
pub use error::{Error, quote};
pub use functions::{Catalog, CatalogStatistics, Function, FunctionHandle, Library, Policy, RecentFunctions};
pub use interpreter::Interpreter;
pub use limits::FREE_BYTES;
pub use recent::{Handle, Recent};
pub use sandbox::{Invocation, Loading, Outcome};
pub use source::{Argument, Flags, Judge};

/// The stack that a thread needs for the deepest patterns, calls and replies that scripts may have.
pub const STACK_BYTES: usize = 16 << 20;

/// What a running script needs from the server.
pub trait Host {
    /// Runs a command and writes its one reply, in the protocol that `reply` is set to.
    fn call(&mut self, command: Command, reply: &mut Reply);

    /// Whether the script's user may run the command. The error is the text of an error reply.
    fn is_permitted(&mut self, command: Command) -> Result<bool, &'static str>;

    /// Whether replicas get the writes of its further commands. At first they do.
    fn set_replicated(&mut self, _: bool) {}

    fn log(&mut self, level: log::Level, message: &[u8]) {
        log::log!(level, "A script says: {}", String::from_utf8_lossy(message));
    }

    /// Asked when a script uses `math.random` without having seeded it.
    fn random_seed(&mut self) -> u32;

    /// Asked every so often while a script runs long. Once it says yes, the script cannot go on.
    fn must_stop(&mut self) -> bool;

    /// Asked before the run takes more memory than it has been granted, which at first is [`FREE_BYTES`]. `bytes` is
    /// its new total. After a refusal it may ask for less, collects its garbage, and fails only if that does not
    /// help. All that was granted has been given back when the run ends.
    fn reserve(&mut self, bytes: usize) -> bool;
}

/// A command's name and arguments, as the request parser would give them. There is at least one span.
#[derive(Clone, Copy)]
pub struct Command<'a> {
    pub bytes: &'a [u8],
    pub spans: &'a [resp::Span],
}
