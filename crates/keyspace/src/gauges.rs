//! What a shard measures of its keys as they come, change and go.

use insight::{Cause, Contents, KeySizes, Probe, Subject};
use store::types::length;
use store::{Db, Kind, Location, Store, UnixMillis, Value};

use crate::key::Key;

/// A value's kind and length.
#[derive(Clone, Copy)]
pub struct Extent(Kind, usize);

impl Extent {
    /// For a key that is not counted yet.
    pub const NONE: Self = Self(Kind::String, usize::MAX);

    #[inline(always)]
    pub fn of(kind: Kind, value: Value) -> Self {
        Self(kind, length(kind, value))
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
        if before.1 == Extent::NONE.1 {
            self.probe.note_created(db, key.hash);
            self.key_sizes.add(db, after.0, after.1);
        } else if before.0 != after.0 || KeySizes::are_apart(before.1, after.1) {
            self.move_between_bins(db, before, after);
        }
    }

    #[inline(never)]
    fn move_between_bins(&mut self, db: Db, before: Extent, after: Extent) {
        self.key_sizes.remove(db, before.0, before.1);
        self.key_sizes.add(db, after.0, after.1);
    }

    /// `before` may be [`Extent::NONE`].
    #[inline]
    pub fn note_removed(&mut self, db: Db, key: Key, before: Extent, cause: Cause, now: UnixMillis) {
        if before.1 != Extent::NONE.1 {
            self.key_sizes.remove(db, before.0, before.1);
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
