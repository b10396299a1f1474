//! What a shard measures of its keys as they come, change and go.

use insight::{Cause, Contents, KeySizes, Probe, Subject};
use store::types::length;
use store::{Db, Kind, Location, Store, UnixMillis, Value};

use crate::key::Key;

/// A value's kind and length, in one word.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Extent(usize);

impl Extent {
    /// For a key that is not counted yet.
    pub const NONE: Self = Self(usize::MAX);
    const KIND_SHIFT: u32 = usize::BITS - 8;

    #[inline(always)]
    pub fn new(kind: Kind, len: usize) -> Self {
        Self((kind as usize) << Self::KIND_SHIFT | len)
    }

    #[inline(always)]
    pub fn of(kind: Kind, value: Value) -> Self {
        Self::new(kind, length(kind, value))
    }

    #[inline(always)]
    fn kind(self) -> Kind {
        Kind::ALL[self.0 >> Self::KIND_SHIFT]
    }

    #[inline(always)]
    pub fn length(self) -> usize {
        self.0 << 8 >> 8
    }
}

pub struct Gauges {
    pub probe: Probe,
    pub key_sizes: KeySizes,
}

impl<'a> Key<'a> {
    #[inline(always)]
    pub(crate) fn in_db(self, db: Db) -> Subject<'a> {
        Subject { db, hash: self.hash, name: self.name }
    }
}

impl Gauges {
    /// `before` may be [`Extent::NONE`].
    #[inline(always)]
    pub fn note_resized(&mut self, db: Db, key: Key, before: Extent, after: Extent) {
        if before == Extent::NONE {
            self.probe.note_created(db, key.hash);
            self.key_sizes.add(db, after.kind(), after.length());
        } else if (before.0 ^ after.0) >> Extent::KIND_SHIFT != 0
            || KeySizes::are_apart(before.length(), after.length())
        {
            self.move_between_bins(db, before, after);
        }
    }

    #[inline(never)]
    fn move_between_bins(&mut self, db: Db, before: Extent, after: Extent) {
        self.key_sizes.remove(db, before.kind(), before.length());
        self.key_sizes.add(db, after.kind(), after.length());
    }

    /// `before` may be [`Extent::NONE`].
    #[inline]
    pub fn note_removed(&mut self, db: Db, key: Key, before: Extent, cause: Cause, now: UnixMillis) {
        if before != Extent::NONE {
            self.key_sizes.remove(db, before.kind(), before.length());
        }
        self.probe.note_removed(key.in_db(db), cause, now);
    }

    /// Of a key that is still in the store.
    #[inline]
    pub fn note_removal(&mut self, store: &Store, at: Location, key: Key, cause: Cause, now: UnixMillis) {
        let entry = store.entry(at);
        self.note_removed(at.db, key, Extent::of(entry.kind, entry.value), cause, now);
    }

    #[cold]
    #[inline(never)]
    pub fn sample_read(&mut self, store: &Store, db: Db, key: Key, is_hit: bool, now: UnixMillis) {
        let found = is_hit.then(|| store.find(db, key.hash, key.name)).flatten();
        self.probe.note_read(key.in_db(db), found.map(|at| Contents::at(store, at)), now);
    }

    #[cold]
    #[inline(never)]
    pub fn sample_write(&mut self, store: &Store, at: Location, key: Key, now: UnixMillis) {
        self.probe.note_write(key.in_db(at.db), Contents::at(store, at), now);
    }
}
