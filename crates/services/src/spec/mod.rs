//! What can be said of a command without knowing how it runs: its name, flags, keys and ACL categories.

mod categories;
mod key_spec;

pub use categories::Categories;
pub use key_spec::{KeySpec, KeyUse, Place, Positions, key_use};

use crate::words::Words;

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
        /// Allowed on a replica that serves no stale data, though not `LOADING`.
        const STALE = 1 << 13;

        // The rest are not among the flags that Redis shows.
        /// In the ACL category `@dangerous`, though not `ADMIN`.
        const DANGEROUS = 1 << 16;
        /// Not `FAST`, but with few arguments as quick.
        const BRIEF = 1 << 17;
        /// Runs with every shard leased.
        const ALL_SHARDS = 1 << 18;
        /// May take far more memory than its request, which it reserves with `Env::reserve`.
        const RESERVES = 1 << 19;
        /// Waits for another server, and so runs on a thread that is no loop if it can.
        const OUTBOUND = 1 << 30;
        /// A script that may write. Room is made first, and the session notes whether there was none.
        const MAY_WRITE = 1 << 28;
        /// Changes no key, but as in Redis waits for `CLIENT PAUSE WRITE` and is denied to read-only scripts.
        const PAUSES = 1 << 26;
        /// Takes memory that counts as data. Room is made first, but it is not refused for lack of any.
        const GROWS = 1 << 27;
        /// Changes no key, but may come from a primary.
        const STREAMED = 1 << 29;
        /// Begins a transaction.
        const OPENS = 1 << 22;
        /// Runs a transaction.
        const COMMITS = 1 << 23;
        /// Runs at once inside MULTI.
        const UNQUEUED = 1 << 20;
        /// Allowed to a RESP2 subscriber.
        const SUBSCRIBER = 1 << 21;
        /// Stores its value through `Str::record_within`, and so needs no room for a copy of a very large one.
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
    Cluster,
}

/// The three kinds of name that a client can subscribe to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    Channel,
    Pattern,
    ShardChannel,
}

impl Topic {
    pub const ALL: [Self; 3] = [Self::Channel, Self::Pattern, Self::ShardChannel];

    /// What the names of its commands and messages begin with.
    pub fn prefix(self) -> &'static str {
        ["", "p", "s"][self as usize]
    }
}

/// What a call needs beyond what its key specifications say.
#[derive(Clone, Copy, Default)]
pub enum Needs {
    #[default]
    Nothing,
    /// Its options make this its use of its keys.
    KeyUse(KeyUse),
    /// Its first so many arguments are channels.
    Channels(Topic, usize),
    /// This option reads keys that the call does not name.
    AllKeys(&'static str),
    /// So many words from the one at `first` name databases.
    Databases {
        first: usize,
        count: usize,
    },
    AllDatabases,
}

#[derive(Clone, Copy)]
pub struct Spec {
    /// In lower case. A subcommand is `client|list`.
    pub name: &'static str,
    /// The number of words, the name included. Negative means at least that many.
    pub arity: i32,
    pub summary: &'static str,
    pub group: Group,
    pub flags: Flags,
    pub keys: &'static [KeySpec],
    /// Its ACL categories besides those that its flags imply, where they are not its group's.
    pub subject: Option<Categories>,
    /// The rights that a call needs beyond what `keys` says.
    pub needs: Option<fn(Words) -> Needs>,
    /// Whether the word at an index must stay out of MONITOR and SLOWLOG.
    pub is_secret: Option<fn(Words, usize) -> bool>,
    /// Its place in the command table.
    pub index: usize,
    pub has_subcommands: bool,
}

/// Every command's, in the order of the table.
pub type Specs = &'static [&'static Spec];

impl Spec {
    pub const fn new(name: &'static str, arity: i32, group: Group, flags: Flags, keys: &'static [KeySpec]) -> Self {
        let (subject, needs, is_secret) = (None, None, None);
        Self {
            name,
            arity,
            summary: "",
            group,
            flags,
            keys,
            subject,
            needs,
            is_secret,
            index: 0,
            has_subcommands: false,
        }
    }

    /// Whether it has any of `flags`.
    #[inline]
    pub fn is(&self, flags: Flags) -> bool {
        self.flags.intersects(flags)
    }

    #[inline]
    pub fn accepts(&self, words: usize) -> bool {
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

    /// Those that its flags imply, and those of its group unless its entry gives a `subject` instead.
    pub fn categories(&self) -> Categories {
        let speed = if self.is(Flags::FAST) { Categories::FAST } else { Categories::SLOW };
        if self.is_container() {
            return speed;
        }
        let implied = [
            (self.is(Flags::WRITE), Categories::WRITE),
            (self.is(Flags::READONLY) && self.group != Group::Scripting, Categories::READ),
            (self.is(Flags::ADMIN), Categories::ADMIN),
            (self.is(Flags::ADMIN | Flags::DANGEROUS), Categories::DANGEROUS),
            (self.is(Flags::PUBSUB), Categories::PUBSUB),
            (self.is(Flags::BLOCKING), Categories::BLOCKING),
        ];
        let subject = self.subject.unwrap_or(Categories::of_group(self.group));
        implied.into_iter().filter(|(holds, _)| *holds).fold(subject | speed, |all, (_, category)| all | category)
    }
}

/// Words that name `command` and fit its arity.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub command: &'static Spec,
    pub words: Words<'a>,
}

impl<'a> Request<'a> {
    /// Its words, without passwords.
    pub fn public_words(self) -> impl ExactSizeIterator<Item = &'a [u8]> {
        let is_secret = move |index| self.command.is_secret.is_some_and(|is_secret| is_secret(self.words, index));
        self.words.iter().enumerate().map(move |(index, word)| if is_secret(index) { b"(redacted)" } else { word })
    }
}
