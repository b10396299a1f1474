//! All shards, and what can be known of them without their locks.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use cluster::HashSlot;
use crossbeam_utils::CachePadded;
use insight::{Insight, Probe, SizeCounts};
use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use services::{Env, Services, ShardId};
use store::{Store, Tally};

use crate::census::Censuses;
use crate::order::{Cursor, Wanted};
use crate::shard::{Lease, Shard, Victims};
use crate::shard_report::ShardReport;
use crate::summary::Summary;

pub struct ShardCell {
    shard: Arc<Mutex<Shard>>,
    wanted: CachePadded<Wanted>,
    pub summary: CachePadded<Summary>,
    /// It includes every command that has been answered.
    pub report: CachePadded<Mutex<ShardReport>>,
    /// The uptime in milliseconds of its loop's last cycle.
    pub cycled_at: AtomicU64,
    pub key_sizes: SizeCounts,
}

impl ShardCell {
    /// If it is taken, the shard's owner is rung when it comes free.
    #[inline]
    pub fn try_lock(&self) -> Option<Lease> {
        self.wanted.try_lock(|| self.shard.try_lock_arc())
    }

    pub fn is_locked(&self) -> bool {
        self.shard.is_locked()
    }

    /// Returns whether the shard's owner must be rung.
    #[inline]
    pub fn unlock(&self, lease: Lease) -> bool {
        drop(lease);
        self.wanted.after_unlock()
    }
}

pub struct Shards {
    pub insight: Arc<Insight>,
    pub censuses: Censuses,
    cells: Box<[ShardCell]>,
    /// How many have garbage to free.
    with_garbage: CachePadded<AtomicUsize>,
}

impl Shards {
    pub fn new(services: &Services, start: &Cursor) -> Self {
        let (settings, mut rng) = (services.settings(), SmallRng::seed_from_u64(!services.seed));
        let insight = Arc::new(Insight::new(settings.shards, services.seed, start.now()));
        let cell = |id| {
            let mut store = Store::new(settings.databases, services.hasher.clone(), rng.random(), start.now());
            store.tally =
                services.cluster.as_ref().map(|_| Tally::new(HashSlot::COUNT, |key| HashSlot::of(key).index()).into());
            let shard = Shard::new(id, store, Probe::new(insight.clone(), rng.random()), start.clone(), &settings);
            let (key_sizes, shard) = (shard.gauges.key_sizes.counts(), Arc::new(Mutex::new(shard)));
            let (wanted, summary, cycled_at) = Default::default();
            ShardCell {
                shard,
                wanted,
                summary,
                report: Mutex::new(ShardReport { id, ..ShardReport::default() }).into(),
                cycled_at,
                key_sizes,
            }
        };
        let (cells, censuses) =
            (services.shard_ids().map(cell).collect(), Censuses::new(settings.shards, insight.clone()));
        Self { insight, censuses, cells, with_garbage: CachePadded::default() }
    }

    #[inline]
    pub fn cell(&self, id: ShardId) -> &ShardCell {
        &self.cells[id.index()]
    }

    pub fn iter(&self) -> impl Iterator<Item = &ShardCell> {
        self.cells.iter()
    }

    pub fn sum<T: std::iter::Sum>(&self, figure: impl Fn(&ShardReport) -> T) -> T {
        self.iter().map(|cell| figure(&cell.report.lock())).sum()
    }

    /// The changes since the start.
    pub fn changes(&self) -> u64 {
        self.sum(|report| report.changes)
    }

    /// Brings the budget, the shard's summary and its report up to date. Returns whether it has gained work that cannot
    /// wait for its loop's next cycle.
    #[inline]
    pub fn publish(&self, shard: &mut Shard, env: &Env) -> bool {
        let (cell, usage) = (self.cell(shard.id), shard.store.usage());
        if shard.store.is_empty() {
            shard.sizes.largest = Default::default();
        }
        shard.settle(&env.services.budget);
        shard.observers.readers.report(env);
        if shard.gauges.probe.has_events() {
            shard.report_samples();
        }
        cell.report.lock().update(shard, usage);
        let had_garbage = cell.summary.has_garbage();
        let has_new_work = cell.summary.update(shard, usage, env);
        if had_garbage != cell.summary.has_garbage() {
            self.with_garbage.fetch_add(if had_garbage { usize::MAX } else { 1 }, Relaxed);
        }
        has_new_work
    }

    /// In a full cache, has a shard that has outgrown its slice evict its own keys. That touches nothing that other cores
    /// use, but is right only if no other shard has garbage, or clearly more keys and so older ones.
    #[inline]
    pub fn evict_within_slice(&self, shard: &mut Shard, env: &Env, victims: Victims) {
        let budget = &env.services.budget;
        let excess = shard.charged() as isize - shard.slice as isize;
        if excess <= 0 || budget.room() >= excess || env.services.keeps_keys() {
            return;
        }
        let other = shard.store.rng().random_range(0..self.cells.len());
        let (own, others) = (shard.store.evictable(), self.cells[other].summary.evictable());
        if own + own / 16 >= others && (shard.store.has_garbage() || self.with_garbage.load(Relaxed) == 0) {
            let target = shard.slice.saturating_sub(budget.grain());
            while shard.charged() > shard.slice && shard.reclaim(env, shard.charged() - target, victims) {}
            budget.note_turnover();
        }
    }
}
