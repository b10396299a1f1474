//! One entry of the command table.

use super::{Categories, KeySpec};
use crate::Engine;
use crate::access::Needs;
use crate::args::Args;
use crate::call::{Call, Words};
use crate::context::Context;
use crate::error::Result;
use crate::order::Reach;
use crate::session::Session;

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Flags: u32 {
        const WRITE = 1;
        const READONLY = 1 << 1;
        /// May need memory, so room is made first and it is refused if there is none.
        const DENYOOM = 1 << 2;
        const ADMIN = 1 << 3;
        const PUBSUB = 1 << 4;
        const NOSCRIPT = 1 << 5;
        const BLOCKING = 1 << 6;
        /// Allowed while a snapshot loads.
        const LOADING = 1 << 7;
        const FAST = 1 << 8;
        const NO_AUTH = 1 << 9;
        const NO_MULTI = 1 << 10;
        /// Allowed while a script has run too long.
        const ALLOW_BUSY = 1 << 11;
        const SKIP_SLOWLOG = 1 << 12;

        // The rest are not among the flags that Redis shows.
        /// In the ACL category `@dangerous`, though not `ADMIN`.
        const DANGEROUS = 1 << 16;
        /// Not `FAST`, but with few arguments as quick.
        const BRIEF = 1 << 17;
        /// Runs with every shard leased.
        const ALL_SHARDS = 1 << 18;
        /// Calls `Keyspace::reserve`, and so may have to run again once there is room.
        const RESERVES = 1 << 19;
        /// A script that may write. Room is made first, and the session notes whether there was none.
        const MAY_WRITE = 1 << 28;
        /// Changes no key, but as in Redis waits for `CLIENT PAUSE WRITE` and is denied to read-only scripts.
        const PAUSES = 1 << 26;
        /// Runs at once inside MULTI.
        const UNQUEUED = 1 << 20;
        /// Allowed to a RESP2 subscriber.
        const SUBSCRIBER = 1 << 21;
        /// Stores its value through `Context::string`, and so needs no room for a copy of a very large one.
        const ADOPTS = 1 << 31;
    }
}

/// A chapter of the command reference.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    Connection,
    Generic,
    String,
    Bitmap,
    HyperLogLog,
    Hash,
    List,
    Set,
    SortedSet,
    Geo,
    Stream,
    PubSub,
    Transactions,
    Scripting,
    Server,
}

#[derive(Clone, Copy)]
pub enum Handler {
    /// Needs nothing of its connection, so it can run on any thread.
    Data(fn(&mut Context, Args) -> Result<()>),
    Session(fn(&mut Context, &mut Session, Args) -> Result<()>),
}

/// How a command that can run once for each of its keys joins their replies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Merge {
    Array,
    Sum,
    Ok,
}

#[derive(Clone, Copy)]
pub struct Command {
    /// In lower case. A subcommand is `client|list`.
    pub name: &'static str,
    /// The number of words, the name included. Negative means at least that many.
    pub arity: i32,
    pub summary: &'static str,
    pub(crate) group: Group,
    pub(crate) flags: Flags,
    pub(crate) keys: &'static [KeySpec],
    pub(crate) handler: Handler,
    pub(crate) merge: Option<Merge>,
    /// The position of the first field or member that it looks up, for prefetching.
    pub(crate) element: Option<u8>,
    /// A call of at most this many words is quick, so only a sample of such calls is timed. `FAST` and `BRIEF` set it.
    pub(crate) quick_words: u8,
    /// Adds the shards that a call needs beyond those of its keys.
    pub(crate) reach: Option<fn(&mut Reach, &Session, Call)>,
    /// Its ACL categories besides those that its flags imply, where they are not its group's.
    pub(crate) subject: Option<Categories>,
    /// The rights that a call needs beyond what `keys` says.
    pub(crate) needs: Option<fn(Words) -> Needs>,
    /// Whether the word at an index must stay out of MONITOR and SLOWLOG.
    pub(crate) is_secret: Option<fn(Words, usize) -> bool>,
    /// Whether a call is known not to write, though the command is `MAY_WRITE`.
    pub(crate) only_reads: Option<fn(&Engine, Call) -> bool>,

    // The table derives the rest.
    pub(crate) index: usize,
    /// The number of words in the name.
    pub(crate) depth: usize,
    /// The position of the first key where that is fixed, or else 0.
    pub(crate) first_key: usize,
    pub(crate) has_one_key: bool,
    /// Whether each of its keys needs nothing but its own shard.
    pub(crate) separates: bool,
    pub(crate) has_subcommands: bool,
}

impl Command {
    pub(crate) const fn new(name: &'static str, arity: i32, group: Group, handler: Handler) -> Self {
        Self {
            name,
            arity,
            summary: "",
            group,
            flags: Flags::empty(),
            keys: &[],
            handler,
            merge: None,
            element: None,
            quick_words: 0,
            reach: None,
            needs: None,
            subject: None,
            only_reads: None,
            is_secret: None,
            index: 0,
            depth: 1,
            first_key: 0,
            has_one_key: false,
            separates: false,
            has_subcommands: false,
        }
    }

    /// Whether it has any of `flags`.
    #[inline]
    pub(crate) fn is(&self, flags: Flags) -> bool {
        self.flags.intersects(flags)
    }

    /// Whether it can run as part of a split batch, where no room can be made for it.
    #[inline]
    pub(crate) fn splits(&self, engine: &Engine) -> bool {
        self.separates && (!self.is(Flags::RESERVES) || engine.budget.limit() == 0)
    }

    #[inline]
    pub(crate) fn accepts(&self, words: usize) -> bool {
        if self.arity < 0 { words >= self.arity.unsigned_abs() as usize } else { words == self.arity as usize }
    }

    /// The name of the command that this is a subcommand of.
    pub fn parent(&self) -> Option<&'static str> {
        self.name.split_once('|').map(|(parent, _)| parent)
    }

    /// Whether it is only a name for its subcommands.
    pub fn is_container(&self) -> bool {
        self.has_subcommands && self.arity == -2
    }
}

/// Declares a family's `COMMANDS`: summary, name, arity, flags, keys, handler, and any other field.
///
/// ```text
/// declare! { String:
///     /// Returns the values of several keys.
///     "mget" -2 [READONLY FAST] [READ.from(1)] => Data(mget), merge: Some(Merge::Array);
/// }
/// ```
macro_rules! declare {
    ($group:ident: $(
        $(#[doc = $summary:literal])+
        $name:literal $arity:literal [$($flag:ident)*] [$($key:expr),*] => $kind:ident($handler:expr)
        $(, $field:ident: $value:expr)*;
    )+) => {
        pub const COMMANDS: &[$crate::table::Command] = {
            #[allow(unused_imports)]
            use $crate::table::{Categories, Command, Flags, Group, Handler, Merge, key_use::*};
            &[$(Command {
                summary: concat!($($summary),+).trim_ascii(),
                flags: Flags::empty()$(.union(Flags::$flag))*,
                keys: &[$($key),*],
                $($field: $value,)*
                ..Command::new($name, $arity, Group::$group, Handler::$kind($handler))
            }),+]
        };
    };
}
pub(crate) use declare;
