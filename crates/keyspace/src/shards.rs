//! All shards, and the router.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use services::{Services, ShardId};
use store::Store;

use crate::shard::Shard;
use crate::shard_report::ShardReport;
use crate::summary::Summary;

/// A shard, and what can be known of it without its lock.
pub struct ShardCell {
    pub shard: Arc<Mutex<Shard>>,
    pub summary: Summary,
    /// As of its loop's last cycle, with the uptime of that.
    pub report: Mutex<(Duration, ShardReport)>,
}

pub struct Shards(Box<[CachePadded<ShardCell>]>);

impl Shards {
    pub fn new(services: &Services) -> Self {
        let (settings, mut rng) = (services.settings(), SmallRng::seed_from_u64(!services.seed));
        let cell = |id| {
            let store = Store::new(settings.databases, services.hasher.clone(), rng.random(), services.wall_millis());
            let shard = Arc::new(Mutex::new(Shard::new(id, store, &settings)));
            ShardCell { shard, summary: Summary::default(), report: Mutex::default() }.into()
        };
        Self(services.shard_ids().map(cell).collect())
    }

    #[inline]
    pub fn cell(&self, id: ShardId) -> &ShardCell {
        &self.0[id.index()]
    }

    pub fn iter(&self) -> impl Iterator<Item = &ShardCell> {
        self.0.iter().map(|cell| &**cell)
    }

    /// The changes since the start that the shards have shown.
    pub fn changes(&self) -> u64 {
        self.iter().map(|cell| cell.summary.changes()).sum()
    }
}
