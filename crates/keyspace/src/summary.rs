//! What other loops need to know of a shard to plan their work. It changes rarely, so reading it is cheap.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize};

use services::Env;
use store::{Kind, UnixMillis, Usage};

use crate::shard::Shard;

#[derive(Default)]
pub struct Summary {
    /// The first millisecond at which something may be due.
    due_at: AtomicI64,
    has_garbage: AtomicBool,
    /// It has sparse pages, or garbage that a snapshot or a reply may still need.
    has_other_waste: AtomicBool,
    /// To within a sixty-fourth.
    evictable: AtomicUsize,
    largest: [AtomicUsize; Kind::ALL.len()],
    /// The bytes of removed values that replies still held at the last cycle.
    pub unsent_removed: AtomicUsize,
    /// As of its loop's last cycle.
    pub is_at_capacity: AtomicBool,
}

/// A store would take the cache line from its readers even if the value is the same.
macro_rules! update {
    ($figure:expr, $value:expr) => {{
        let value = $value;
        if $figure.load(Relaxed) != value {
            $figure.store(value, Relaxed);
        }
    }};
}

impl Summary {
    /// Returns whether the shard has gained work that cannot wait for its loop's next cycle.
    #[inline]
    pub(crate) fn update(&self, shard: &Shard, usage: Usage, env: &Env) -> bool {
        let store = &shard.store;
        let due_at = store.next_deadline().time().map_or(i64::MAX, |deadline| deadline.0.saturating_add(1));
        let is_sooner = due_at < self.due_at.load(Relaxed) && due_at <= env.now.0 + 1000 / i64::from(env.settings.hz);
        let gained_garbage = store.has_garbage() && !self.has_garbage();
        update!(self.due_at, due_at);
        update!(self.has_garbage, store.has_garbage());
        let has_other_waste =
            usage.holes > usage.tolerated_holes() || store.snapshot_holds_garbage() || store.has_unsent_values();
        update!(self.has_other_waste, has_other_waste);
        // A stale count would keep a loop that was making room as the limit was lifted looking for victims for ever.
        let evictable =
            if env.settings.maxmemory > 0 && !env.services.replicas.is_replica() { store.evictable() } else { 0 };
        let dropped_bits = evictable.checked_ilog2().unwrap_or(0).saturating_sub(6);
        update!(self.evictable, evictable >> dropped_bits << dropped_bits);
        self.largest.iter().zip(shard.sizes.largest).for_each(|(shown, size)| update!(shown, size));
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

    /// No value of that kind, or of any, takes more memory than this.
    #[inline]
    pub fn largest(&self, kind: Option<Kind>) -> usize {
        let largest = |kind: Kind| self.largest[kind as usize].load(Relaxed);
        kind.map_or_else(|| Kind::ALL.map(largest).into_iter().fold(0, usize::max), largest)
    }
}
