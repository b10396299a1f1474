//! One shard's figures.

use std::time::Duration;

use services::ShardId;
use store::{Db, DbStats, Usage};

use crate::shard::{Shard, ShardStats};

#[derive(Clone, Default)]
pub struct ShardReport {
    pub id: ShardId,
    pub keys: usize,
    pub usage: Usage,
    pub tracking_bytes: usize,
    /// What it has claimed of `maxmemory`.
    pub slice: usize,
    pub stats: ShardStats,
    pub expiry_lag: Duration,
    /// Those that have keys.
    pub databases: Vec<(Db, DbStats)>,
    pub watched_keys: usize,
    pub blocking_keys: usize,
    pub blocking_keys_minding_loss: usize,
    /// Values that are deleted but not yet freed.
    pub garbage: usize,
    pub tracked_reads: usize,
    pub changes: u64,
}

impl ShardReport {
    /// All but the lag of expiry, which grows while nobody looks.
    #[inline]
    pub fn update(&mut self, shard: &Shard, usage: Usage) {
        let (store, observers, mut databases) = (&shard.store, &shard.observers, std::mem::take(&mut self.databases));
        let used = store.databases().take(shard.sizes.databases).map(|db| (db, store.db_stats(db)));
        databases.clear();
        databases.extend(used.filter(|(_, stats)| stats.keys > 0));
        *self = Self {
            id: shard.id,
            keys: store.len(),
            usage,
            tracking_bytes: observers.readers.bytes(),
            slice: shard.slice,
            stats: shard.stats,
            expiry_lag: Duration::ZERO,
            databases,
            watched_keys: observers.watched_keys(),
            blocking_keys: observers.waiters.keys().len(),
            blocking_keys_minding_loss: observers.waiters.keys_minding_loss(),
            garbage: store.garbage_count(),
            tracked_reads: observers.readers.items(),
            changes: observers.changes,
        };
    }

    /// The bytes of its keys and values.
    pub fn dataset(&self) -> usize {
        self.usage.pages - self.usage.holes + self.usage.heap
    }
}
