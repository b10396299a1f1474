//! One entry of the command table.

use std::ops::Deref;

use services::error::Result;
use services::spec::{Categories, Needs, Spec};
use services::words::Words;

use crate::args::Args;
use crate::call::Call;
use crate::context::Context;
use crate::reach::Reach;
use crate::server::Server;
use crate::session::Session;

#[derive(Clone, Copy)]
pub enum Handler {
    /// Needs nothing of its connection, so it can run on any thread.
    Data(fn(&mut Context, Args) -> Result<()>),
    Session(fn(&mut Context, &mut Session, Args) -> Result<()>),
}

/// How a command that can run once for each of its keys, or without keys on each shard, joins their replies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Merge {
    Array,
    Sum,
    Ok,
}

#[derive(Clone, Copy)]
pub struct Command {
    pub spec: Spec,
    pub handler: Handler,
    pub merge: Option<Merge>,
    /// The position of the first field or member that it looks up, for prefetching.
    pub element: Option<u8>,
    /// A call of at most this many words is quick, so only a sample of such calls is timed. `FAST` and `BRIEF` set
    /// it where the entry does not.
    pub quick_words: u8,
    /// Adds the shards that a call needs beyond those of its keys.
    pub reach: Option<fn(&mut Reach, &Session, Call)>,
    /// Whether a call is known not to write, though the command is `MAY_WRITE`.
    pub only_reads: Option<fn(&Server, Call) -> bool>,

    // The table derives the rest.
    /// The number of words in the name.
    pub depth: usize,
    /// The position of the first key where that is fixed, or else 0.
    pub first_key: usize,
    pub has_one_key: bool,
    /// Whether each of its keys needs nothing but its own shard.
    pub separates: bool,
    /// Whether a single shard may run it with no joint step: it needs no session, and changes nothing but its keys.
    pub is_simple: bool,
    /// Whether its reply holds stored data, and so may be long.
    pub returns_data: bool,
    /// Whether it can be run again, if there was no memory for its reply.
    pub is_repeatable: bool,
}

impl Deref for Command {
    type Target = Spec;

    #[inline(always)]
    fn deref(&self) -> &Spec {
        &self.spec
    }
}

/// What an entry may say after its handler.
macro_rules! setters {
    ($($name:ident($type:ty) => $($field:ident).+;)+) => {$(
        pub const fn $name(mut self, value: $type) -> Self {
            self.$($field).+ = value;
            self
        }
    )+};
}

impl Command {
    pub const fn new(spec: Spec, summary: &'static str, handler: Handler) -> Self {
        Self {
            spec: Spec { summary, ..spec },
            handler,
            merge: None,
            element: None,
            quick_words: 0,
            reach: None,
            only_reads: None,
            depth: 1,
            first_key: 0,
            has_one_key: false,
            separates: false,
            is_simple: false,
            returns_data: false,
            is_repeatable: false,
        }
    }

    setters! {
        merge(Option<Merge>) => merge;
        element(Option<u8>) => element;
        quick_words(u8) => quick_words;
        reach(Option<fn(&mut Reach, &Session, Call)>) => reach;
        only_reads(Option<fn(&Server, Call) -> bool>) => only_reads;
        subject(Option<Categories>) => spec.subject;
        needs(Option<fn(Words) -> Needs>) => spec.needs;
        is_secret(Option<fn(Words, usize) -> bool>) => spec.is_secret;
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
            use services::spec::{Categories, Flags, Group, Spec, key_use::*};
            #[allow(unused_imports)]
            use $crate::table::{Command, Handler, Merge};
            &[$(Command::new(
                Spec::new($name, $arity, Group::$group, Flags::empty()$(.union(Flags::$flag))*, const { &[$($key),*] }),
                concat!($($summary),+).trim_ascii(),
                Handler::$kind($handler),
            )$(.$field($value))*),+]
        };
    };
}
pub(crate) use declare;
