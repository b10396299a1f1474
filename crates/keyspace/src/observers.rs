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
pub struct Watch(Arc<AtomicBool>);

impl Watch {
    pub fn is_broken(&self) -> bool {
        self.0.load(Acquire)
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
        self.key_changed(env, db, key);
        self.readers.author = author;
    }

    #[inline(never)]
    fn tell(&mut self, db: Db, key: &[u8]) {
        if let Some(watch) = self.watches.swap_remove(&KeyRef(db, key)) {
            watch.0.store(true, Release);
        }
        self.waiters.mark_ready(db, key);
    }

    /// The keys of `db` that someone watches or waits for.
    pub fn keys_in(&self, db: Db) -> Vec<Box<[u8]>> {
        let keys = self.watches.keys().chain(self.waiters.keys());
        keys.filter(|key| key.0 == db).map(|key| key.1.clone()).collect()
    }

    pub fn watch(&mut self, key: OwnedKey) -> Watch {
        self.sweep_watches(2);
        self.watches.entry(key).or_default().clone()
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
