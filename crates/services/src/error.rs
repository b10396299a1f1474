//! Error replies.

use crate::spec::Spec;

pub type Result<T> = std::result::Result<T, Error>;

/// Why a command has to wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// CLIENT PAUSE holds it.
    Paused,
    /// It waits in the queue for memory.
    Memory,
    /// The server cannot be sure that it is still the primary.
    Gate,
    /// Its slot is changing hands.
    Handover,
    /// Subscribers have to catch up first.
    Subscribers,
    /// Messages that belong before its reply are still on their way.
    Journal,
    /// Another loop holds a shard that it needs.
    Shards,
    /// The shards that could make room for it are busy.
    Eviction,
    /// A snapshot's file has to catch up first.
    Snapshot,
}

/// Why a command failed. A text that several commands share is a variant; one of a kind is a [`Self::Message`].
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("ERR syntax error")]
    Syntax,
    #[error("WRONGTYPE Operation against a key holding the wrong kind of value")]
    WrongType,
    #[error("ERR value is not an integer or out of range")]
    NotInteger,
    #[error("ERR value is not a valid float")]
    NotFloat,
    #[error("ERR increment or decrement would overflow")]
    Overflow,
    #[error("ERR increment would produce NaN or Infinity")]
    NotFinite,
    #[error("ERR no such key")]
    NoSuchKey,
    #[error("ERR DB index is out of range")]
    NoSuchDatabase,
    #[error("ERR source and destination objects are the same")]
    SameObject,
    #[error("ERR string exceeds maximum allowed size (proto-max-bulk-len)")]
    StringTooLong,
    #[error("ERR the reply would be larger than 2 GiB")]
    ReplyTooLarge,
    #[error("ERR timeout is negative")]
    NegativeTimeout,
    #[error("ERR timeout is out of range")]
    TimeoutOutOfRange,
    #[error("NOAUTH Authentication required.")]
    NoAuth,
    #[error("WRONGPASS invalid username-password pair or user is disabled.")]
    WrongPassword,
    #[error("BUSY Redis is busy running a script. You can only call SCRIPT KILL or SHUTDOWN NOSAVE.")]
    Busy,
    #[error("BUSY Redis is busy running a script. You can only call FUNCTION KILL or SHUTDOWN NOSAVE.")]
    BusyWithFunction,
    #[error("LOADING Redis is loading the dataset in memory")]
    Loading,
    #[error("READONLY You can't write against a read only replica.")]
    ReadOnly,
    #[error("NOREPLICAS Not enough good replicas to write.")]
    NoReplicas,
    #[error("MASTERDOWN Link with MASTER is down and replica-serve-stale-data is set to 'no'.")]
    PrimaryDown,
    /// The command has changed nothing, and can run once its client has waited.
    #[error("ERR the command cannot run yet")]
    Deferred(Cause),
    /// The command has changed nothing, and could succeed with this much transient memory.
    #[error("OOM command not allowed when used memory > 'maxmemory'.")]
    NeedsMemory(usize),
    #[error("OOM command not allowed when used memory > 'maxmemory'.")]
    OutOfMemory,
    #[error("ERR wrong number of arguments for")]
    WrongArity,
    #[error("ERR invalid expire time in")]
    InvalidExpireTime,
    /// The command is not for this node of a cluster. Clients act on the text, so EXEC passes it on as it is.
    #[error("{0}")]
    Routing(Box<str>),
    #[error("ERR {0}")]
    Message(&'static str),
    /// A whole text, beginning with its code.
    #[error("{0}")]
    Text(Box<str>),
}

impl Error {
    /// `text` begins with the error's code, such as `ERR`.
    pub fn text(text: impl Into<Box<str>>) -> Self {
        Self::Text(text.into())
    }

    /// The text on the wire, as an error of `command`.
    pub fn describe(&self, command: &Spec) -> String {
        match self {
            Self::WrongArity | Self::InvalidExpireTime => format!("{self} '{}' command", command.name),
            _ => self.to_string(),
        }
    }
}

/// The most of a client's word that an error repeats.
pub const MAX_QUOTED: usize = 128;

/// A client's word, for an error text.
pub fn quoted(word: &[u8]) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(&word[..word.len().min(MAX_QUOTED)])
}
