//! A session of HOTKEYS: which keys take the most time and the most bytes.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crossbeam_utils::CachePadded;
use insight::Ranking;
use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use store::UnixMillis;

use crate::{Map, ShardId};

/// The keys that each shard keeps for each metric, and the bytes of a name that count.
const CAPACITY: usize = 512;
const MAX_NAME: usize = 1024;

/// Nanoseconds and bytes.
pub type Costs = [u64; 2];

/// The server's totals at one moment.
#[derive(Clone, Copy)]
pub struct Readings {
    pub now: UnixMillis,
    pub user_time: Duration,
    pub system_time: Duration,
    pub net_bytes: u64,
}

#[derive(Clone, Copy)]
pub struct HotKeySession {
    /// Which of the [`Costs`] it ranks by.
    pub metrics: [bool; 2],
    pub count: usize,
    pub sample_ratio: u32,
    pub until: Option<UnixMillis>,
    pub start: Readings,
    pub end: Option<Readings>,
}

struct Tally {
    keys: [Option<Ranking<u64>>; 2],
    all_commands: Costs,
    rng: SmallRng,
}

pub struct HotKeys {
    /// 0 while no session is active.
    sample_ratio: AtomicU32,
    session: Mutex<Option<HotKeySession>>,
    /// One for each shard, so that loops seldom meet at one.
    tallies: Box<[CachePadded<Mutex<Option<Tally>>>]>,
}

impl HotKeys {
    pub fn new(shards: usize) -> Self {
        Self {
            sample_ratio: 0.into(),
            session: None.into(),
            tallies: (0..shards).map(|_| Default::default()).collect(),
        }
    }

    #[inline]
    pub fn is_active(&self) -> bool {
        self.sample_ratio.load(Relaxed) != 0
    }

    pub fn session(&self) -> Option<HotKeySession> {
        *self.session.lock()
    }

    /// Starts a session, or with `None` forgets the last. Returns false if one is active.
    pub fn replace(&self, new: Option<HotKeySession>) -> bool {
        let mut session = self.session.lock();
        if self.is_active() {
            return false;
        }
        for (tally, seed) in self.tallies.iter().zip(0..) {
            *tally.lock() = new.map(|it| Tally {
                keys: it.metrics.map(|is_on| is_on.then(|| Ranking::new(CAPACITY))),
                all_commands: [0; 2],
                rng: SmallRng::seed_from_u64(seed ^ it.start.now.0 as u64),
            });
        }
        *session = new;
        self.sample_ratio.store(new.map_or(0, |it| it.sample_ratio), Relaxed);
        true
    }

    /// Returns false if none was active.
    pub fn stop(&self, end: Readings) -> bool {
        let mut session = self.session.lock();
        self.sample_ratio.store(0, Relaxed);
        session.as_mut().filter(|it| it.end.is_none()).map(|it| it.end = Some(end)).is_some()
    }

    /// A call's costs are shared among its keys.
    pub fn note<'k>(&self, shard: ShardId, costs: Costs, keys: impl ExactSizeIterator<Item = &'k [u8]>) {
        let (ratio, mut tally) = (self.sample_ratio.load(Relaxed), self.tallies[shard.index()].lock());
        let Some(tally) = tally.as_mut().filter(|_| ratio != 0) else { return };
        tally.all_commands = [0, 1].map(|metric| tally.all_commands[metric] + costs[metric]);
        let shares = costs.map(|cost| cost / keys.len().max(1) as u64);
        for key in tally.rng.random_ratio(1, ratio).then_some(keys).into_iter().flatten() {
            for (ranking, share) in tally.keys.iter_mut().zip(shares) {
                let name = &key[..key.len().min(MAX_NAME)];
                ranking.iter_mut().for_each(|it| _ = it.add(name, share as f64, |total| *total += share));
            }
        }
    }

    /// Of all commands, sampled or not.
    pub fn total(&self, metric: usize) -> u64 {
        self.tallies.iter().filter_map(|tally| Some(tally.lock().as_ref()?.all_commands[metric])).sum()
    }

    /// The costliest first.
    pub fn top(&self, metric: usize, count: usize) -> Vec<(Box<[u8]>, u64)> {
        let mut all = Map::<Box<[u8]>, u64>::default();
        for tally in &self.tallies {
            for (key, cost) in tally.lock().iter().flat_map(|it| &it.keys[metric]).flat_map(Ranking::iter) {
                *all.entry(key.into()).or_default() += cost;
            }
        }
        all.sorted_by(|_, a, _, b| b.cmp(a)).take(count).collect()
    }
}
