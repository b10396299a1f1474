//! A command with its words.

use keyspace::{Key, ShardCell};
use services::spec::{Group, Positions, Request};
use services::words::{OwnedWords, Words};
use store::{KeyHash, KeyHasher, Kind, MAX_PACKED};

use crate::args::Args;
use crate::table::Command;

/// Words that name `command` and fit its arity.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub command: &'static Command,
    pub words: Words<'a>,
    /// The hash of the word at [`Command::first_key`], if there is one.
    pub hash: KeyHash,
}

impl<'a> Call<'a> {
    #[inline]
    pub fn new(command: &'static Command, words: Words<'a>, hasher: &KeyHasher) -> Self {
        let first_key = words.get(command.first_key).filter(|_| command.first_key > 0);
        Self { command, words, hash: first_key.map_or_else(KeyHash::default, |key| hasher.hash(key)) }
    }

    /// What follows the name of the command or subcommand.
    #[inline]
    pub fn args(self, hasher: &'a KeyHasher) -> Args<'a> {
        let Words { buffer, spans } = self.words;
        // Without a first key this is the name, which is never read as one.
        let routed = spans.get(self.command.first_key).copied().unwrap_or(spans[0]);
        Args::new(buffer, &spans[self.command.depth..], hasher, (routed, self.hash))
    }

    #[inline]
    pub fn request(self) -> Request<'a> {
        Request { command: self.command, words: self.words }
    }

    /// About the most memory that its reply could take for what it reads on that shard.
    #[inline]
    pub fn reply_bound(self, shard: &ShardCell) -> usize {
        /// On the wire, short elements take several times their memory.
        const EXPANSION: usize = 4;
        const FRAMING: usize = 64;
        let kind = match self.command.group {
            _ if !self.command.returns_data => return 0,
            // Longer strings are shared, not copied.
            Group::String | Group::Bitmap | Group::HyperLogLog => {
                return FRAMING + shard.summary.largest(Some(Kind::String)).min(MAX_PACKED);
            }
            Group::Hash => Some(Kind::Hash),
            Group::List => Some(Kind::List),
            Group::Set => Some(Kind::Set),
            Group::SortedSet | Group::Geo => Some(Kind::SortedSet),
            Group::Stream => Some(Kind::Stream),
            _ => None,
        };
        FRAMING + EXPANSION * shard.summary.largest(kind)
    }

    /// The indexes of the words that are keys.
    pub fn key_positions(self) -> Positions {
        self.command.keys.iter().flat_map(|spec| spec.positions(self.words)).collect()
    }

    #[inline]
    pub fn for_each_key(self, hasher: &KeyHasher, mut visit: impl FnMut(Key<'a>)) {
        if self.command.has_one_key {
            return self
                .words
                .get(self.command.first_key)
                .into_iter()
                .for_each(|name| visit(Key { name, hash: self.hash }));
        }
        for name in self.key_positions().into_iter().filter_map(|position| self.words.get(position)) {
            visit(Key::new(name, hasher));
        }
    }

    #[inline]
    pub fn for_each_hash(self, hasher: &KeyHasher, mut visit: impl FnMut(KeyHash)) {
        self.for_each_key(hasher, |key| visit(key.hash));
    }
}

/// Calls that own their words, for running later.
#[derive(Default)]
pub struct Calls {
    words: OwnedWords,
    /// Each call's command and hash, and where its spans end.
    calls: Vec<(&'static Command, KeyHash, usize)>,
}

impl Calls {
    /// The most bytes of words that spans can address, less the largest request.
    pub const MAX_BYTES: usize = 1 << 30;

    pub fn push(&mut self, call: Call) {
        self.words.extend(call.words.iter());
        self.calls.push((call.command, call.hash, self.words.all().len()));
    }

    /// The bytes of their words.
    pub fn text_len(&self) -> usize {
        self.words.all().buffer.len()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Call<'_>> + Clone {
        let mut start = 0;
        self.calls.iter().map(move |&(command, hash, end)| {
            let Words { buffer, spans } = self.words.all();
            let spans = &spans[std::mem::replace(&mut start, end)..end];
            Call { command, words: Words { buffer, spans }, hash }
        })
    }

    /// Its memory, in bytes.
    pub fn size(&self) -> usize {
        self.words.size() + self.calls.capacity() * size_of::<(&Command, KeyHash, usize)>()
    }
}
