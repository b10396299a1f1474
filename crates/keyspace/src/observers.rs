//! Those who must learn that a key of one shard has changed.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use store::Db;

use crate::key::{KeyRef, OwnedKey};
use crate::readers::Readers;
use crate::waiters::Waiters;
use services::{Env, Map};

/// Tells whether a key has changed since WATCH. Dropping it ends the watch, so that needs no lease.
#[derive(Clone, Default)]
pub struct Watch(Arc<WatchState>);

#[derive(Default)]
struct WatchState {
    is_broken: AtomicBool,
    is_hidden: AtomicBool,
}

impl Watch {
    pub fn is_broken(&self) -> bool {
        self.0.is_broken.load(Acquire)
    }

    /// Whether the key had expired before WATCH, and has not been removed since. Its removal is then no change.
    pub fn is_hidden(&self) -> bool {
        self.0.is_hidden.load(Acquire)
    }
}

#[derive(Default)]
pub struct Observers {
    /// Changes since the start, which the snapshot schedule counts.
    pub changes: u64,
    pub waiters: Waiters,
    pub readers: Readers,
    watches: Map<OwnedKey, Watch>,
    /// Where the search for dropped watches goes on.
    sweep_cursor: usize,
}

impl Observers {
    #[inline]
    pub fn key_changed(&mut self, env: &Env, db: Db, key: &[u8]) {
        self.changes += 1;
        if !(self.watches.is_empty() && self.waiters.is_empty()) {
            self.tell(db, key);
        }
        if env.services.tracking.clients() > 0 {
            self.readers.invalidate(env, key, self.readers.author);
        }
    }

    /// For expiry and eviction, which are no client's doing even if its command comes upon them.
    #[inline]
    pub fn key_lapsed(&mut self, env: &Env, db: Db, key: &[u8]) {
        let author = self.readers.author.take();
        let spared = if self.watches.is_empty() { None } else { self.take_hidden_watch(db, key) };
        self.key_changed(env, db, key);
        self.watches.extend(spared);
        self.readers.author = author;
    }

    #[cold]
    fn take_hidden_watch(&mut self, db: Db, key: &[u8]) -> Option<(OwnedKey, Watch)> {
        let was_hidden = self.watches.get(&KeyRef(db, key))?.0.is_hidden.swap(false, Release);
        was_hidden.then(|| self.watches.swap_remove_entry(&KeyRef(db, key)))?
    }

    #[inline(never)]
    fn tell(&mut self, db: Db, key: &[u8]) {
        if let Some(watch) = self.watches.swap_remove(&KeyRef(db, key)) {
            watch.0.is_broken.store(true, Release);
        }
        self.waiters.mark_ready(db, key);
    }

    /// The keys of `db` that someone watches or waits for.
    pub fn keys_in(&self, db: Db) -> Vec<Box<[u8]>> {
        let keys = self.watches.keys().chain(self.waiters.keys());
        keys.filter(|key| key.0 == db).map(|key| key.1.clone()).collect()
    }

    pub fn watch(&mut self, key: OwnedKey, is_hidden: bool) -> Watch {
        self.sweep_watches(2);
        let watch = self.watches.entry(key).or_default();
        if watch.is_hidden() != is_hidden {
            // The key has expired since the others watched it.
            std::mem::take(watch).0.is_broken.store(true, Release);
            watch.0.is_hidden.store(is_hidden, Release);
        }
        watch.clone()
    }

    pub fn break_watches(&mut self, is_chosen: impl Fn(&[u8]) -> bool) {
        let chosen = self.watches.extract_if(.., |key, _| is_chosen(&key.1));
        chosen.for_each(|(_, watch)| watch.0.is_broken.store(true, Release));
    }

    pub fn watched_keys(&self) -> usize {
        self.watches.len()
    }

    /// Looks at up to `count` watches, and forgets those that nobody holds.
    pub fn sweep_watches(&mut self, count: usize) {
        for _ in 0..count.min(self.watches.len()) {
            self.sweep_cursor = (self.sweep_cursor + 1) % self.watches.len();
            if Arc::strong_count(&self.watches[self.sweep_cursor].0) == 1 {
                self.watches.swap_remove_index(self.sweep_cursor);
            }
        }
        if self.watches.capacity() > 64 + 4 * self.watches.len() {
            self.watches.shrink_to_fit();
        }
    }
}
