//! What a shard shows of itself when its lock is let go.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize};

use store::UnixMillis;

use crate::shard::Shard;
use services::Env;

#[derive(Default)]
pub struct Summary {
    /// The first millisecond at which something may be due.
    due_at: AtomicI64,
    has_garbage: AtomicBool,
    /// It has sparse pages, or garbage that a snapshot or a reply may still need.
    has_other_waste: AtomicBool,
    evictable: AtomicUsize,
    resident: AtomicUsize,
    changes: AtomicU64,
    /// The bytes of removed values that replies still held at the last cycle.
    pub unsent_removed: AtomicUsize,
    /// As of its loop's last cycle.
    pub is_at_capacity: AtomicBool,
}

impl Summary {
    /// Returns whether the shard has gained work that cannot wait for its loop's next cycle.
    #[inline]
    pub fn update(&self, shard: &Shard, env: &Env) -> bool {
        let (store, usage) = (&shard.store, shard.store.usage());
        let due_at = store.next_deadline().time().map_or(i64::MAX, |deadline| deadline.0.saturating_add(1));
        let is_sooner = due_at < self.due_at.load(Relaxed) && due_at <= env.now.0 + 1000 / i64::from(env.settings.hz);
        let gained_garbage = store.has_garbage() && !self.has_garbage();
        self.due_at.store(due_at, Relaxed);
        self.has_garbage.store(store.has_garbage(), Relaxed);
        self.has_other_waste.store(
            usage.holes > usage.tolerated_holes() || store.snapshot_holds_garbage() || store.has_unsent_values(),
            Relaxed,
        );
        self.resident.store(usage.resident(), Relaxed);
        self.changes.store(shard.observers.changes, Relaxed);
        // A stale count would keep a loop that was making room as the limit was lifted looking for victims for ever.
        self.evictable.store(if env.settings.maxmemory > 0 { store.evictable() } else { 0 }, Relaxed);
        is_sooner || gained_garbage
    }

    pub fn due_at(&self) -> UnixMillis {
        UnixMillis(self.due_at.load(Relaxed))
    }

    pub fn has_garbage(&self) -> bool {
        self.has_garbage.load(Relaxed)
    }

    /// Whether it may be able to free memory without evicting.
    pub fn has_waste(&self, now: UnixMillis) -> bool {
        self.has_garbage() || self.due_at() <= now || self.has_other_waste.load(Relaxed)
    }

    pub fn evictable(&self) -> usize {
        self.evictable.load(Relaxed)
    }

    pub fn changes(&self) -> u64 {
        self.changes.load(Relaxed)
    }

    pub fn resident(&self) -> usize {
        self.resident.load(Relaxed)
    }
}
