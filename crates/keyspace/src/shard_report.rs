//! One shard's figures.

use std::time::Duration;

use services::{Env, ShardId};
use store::{Db, DbStats, Usage};

use crate::shard::{Shard, ShardStats};

#[derive(Clone, Default)]
pub struct ShardReport {
    pub id: ShardId,
    pub keys: usize,
    pub usage: Usage,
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
    pub fn new(shard: &Shard, env: &Env) -> Self {
        let databases = shard.store.databases().map(|db| (db, shard.store.db_stats(db)));
        Self {
            id: shard.id,
            keys: shard.store.len(),
            usage: shard.store.usage(),
            slice: shard.slice,
            stats: shard.stats,
            expiry_lag: Duration::from_millis(shard.expiry_lag(env)),
            databases: databases.filter(|(_, stats)| stats.keys > 0).collect(),
            watched_keys: shard.observers.watched_keys(),
            blocking_keys: shard.observers.waiters.keys().len(),
            blocking_keys_minding_loss: shard.observers.waiters.keys_minding_loss(),
            garbage: shard.store.garbage_count(),
            tracked_reads: shard.observers.readers.items(),
            changes: shard.observers.changes,
        }
    }
}
