//! The hit ratio that the cache would have at other sizes.
//!
//! A cache of a hundredth of the size, which sees a hundredth of the keys, misses about as often as the real one
//! (Waldspurger et al., "Cache Modeling and Optimization using Miniature Simulations", ATC 2017). The keys are chosen
//! by hash, and the share shrinks whenever they outgrow their memory or their time (as in SHARDS, FAST 2015).
//!
//! Whether a few hot keys happen to be in the sample would swing its hit ratio, but hardly its misses. And the real
//! cache's misses are known. So the miniatures supply only the *difference* in misses from the present size.

mod simulation;
mod window;

use std::time::Duration;

use simulation::Simulation;
use store::{Db, EvictionSettings, KeyHash, UnixMillis};
pub use window::TooLittle;
use window::Window;

use crate::allowance::Allowance;
use crate::event::{Action, rank};

/// The sizes that are tried, as multiples of the present one.
pub const SCALES: [f64; 5] = [0.25, 0.5, 1.0, 2.0, 4.0];
pub(crate) const PRESENT: usize = 2;

/// With room for fewer keys than this, errors reach some points, so the sample may take more time, above all idle time.
/// That happens only to a cache of large values, whose accesses are costly anyway.
const SCANT_KEYS: usize = 2048;
const SCANT_DISCOUNT: f64 = 0.33;
const SCANT_IDLE_FACTOR: u32 = 25;
/// With fewer than this in all, it is of no use, and had better start afresh than grow gently.
const USELESS_KEYS: usize = 64;
/// Expiry goes through all the keys, so it must not follow a high `hz`.
const EXPIRY_MILLIS: u64 = 90;
const LOWEST_CEILING: u64 = u64::MAX >> 24;

/// What the real cache is like now.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Conditions {
    pub eviction: EvictionSettings,
    /// `maxmemory` at each of [`SCALES`].
    pub limits: [usize; SCALES.len()],
    /// How much of that keys may take, by their footprints.
    pub rooms: [usize; SCALES.len()],
    /// It is full and can evict nothing.
    pub refuses_writes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub maxmemory: usize,
    pub hit_ratio: f64,
}

pub(crate) struct Curve {
    pub allowance: Allowance,
    ceiling: u64,
    conditions: Conditions,
    simulation: Simulation,
    /// What the simulation calls each of the first databases, so that a swap need not go through its keys.
    labels: Vec<Db>,
    window: Window,
    memory_limit: usize,
    /// The events since the last look at its memory.
    unchecked: usize,
    resized_at: UnixMillis,
    expired_at: UnixMillis,
}

impl Curve {
    pub fn new(seed: u64, now: UnixMillis) -> Self {
        Self {
            allowance: Allowance::new(1.2),
            ceiling: u64::MAX,
            conditions: Conditions::default(),
            simulation: Simulation::new(seed, now),
            labels: Vec::new(),
            window: Window::default(),
            memory_limit: usize::MAX,
            unchecked: 0,
            resized_at: now,
            expired_at: now,
        }
    }

    pub fn ceiling(&self) -> u64 {
        self.ceiling
    }

    /// Of the keys.
    pub fn share(&self) -> f64 {
        self.ceiling as f64 / u64::MAX as f64
    }

    pub fn memory(&self) -> usize {
        self.simulation.memory() + self.window.memory()
    }

    pub fn note_reads(&mut self, hits: u64, misses: u64) {
        self.window.note_reads(hits, misses);
    }

    pub fn follow(&mut self, db: Db, hash: KeyHash, action: Action, now: UnixMillis) {
        if rank(hash) >= self.ceiling {
            return;
        }
        if let Some(missed) = self.simulation.play(self.label(db), hash, action, now) {
            self.window.note_simulated(missed, 1.0 / self.share());
        }
        let price = self.simulation.take_price() * if self.is_scant() { SCANT_DISCOUNT } else { 1.0 };
        self.unchecked += 1;
        if !self.allowance.spend(price) {
            self.resample(self.ceiling / 4 * 3, now);
        } else if self.unchecked >= 32 {
            self.unchecked = 0;
            if self.memory() > self.memory_limit || self.simulation.is_near_last_row() {
                self.resample(self.ceiling / 8 * 7, now);
            }
        }
    }

    fn is_scant(&self) -> bool {
        self.simulation.capacity() < SCANT_KEYS
    }

    fn resample(&mut self, ceiling: u64, now: UnixMillis) {
        let ceiling = ceiling.max(LOWEST_CEILING);
        if ceiling < self.ceiling {
            self.simulation.retain(|_, hash| rank(hash) < ceiling);
        }
        (self.ceiling, self.resized_at) = (ceiling, now);
        self.simulation.configure(&self.conditions, self.share());
    }

    pub fn tick(&mut self, now: UnixMillis, idle: Duration, conditions: &Conditions, memory_limit: usize) {
        if (conditions.limits, conditions.eviction) != (self.conditions.limits, self.conditions.eviction) {
            self.reset_counts();
        }
        (self.conditions, self.memory_limit) = (*conditions, memory_limit);
        self.allowance.earn(0, if self.is_scant() { idle * SCANT_IDLE_FACTOR } else { idle });
        self.window.tick(now);
        self.simulation.configure(conditions, self.share());
        if now.0.abs_diff(self.expired_at.0) >= EXPIRY_MILLIS {
            self.expired_at = now;
            self.simulation.expire(now);
        }
        let may_grow = self.allowance.is_ample() && self.memory() < memory_limit / 4 * 3;
        if may_grow && now.0.abs_diff(self.resized_at.0) >= 1000 {
            // The keys that join are cold, so only a few may join at a time.
            let step = if self.simulation.keys() < USELESS_KEYS { self.ceiling } else { self.ceiling / 128 };
            self.resample(self.ceiling.saturating_add(step), now);
        }
    }

    pub fn reset_counts(&mut self) {
        self.window = Window::default();
    }

    pub fn flush(&mut self, db: Option<Db>) {
        let db = db.map(|db| self.label(db));
        self.simulation.retain(|own, _| db.is_some_and(|db| db != own));
        if db.is_none() {
            self.reset_counts();
            self.resample(u64::MAX, self.resized_at);
        }
    }

    pub fn swap(&mut self, a: Db, b: Db) {
        self.labels.extend((self.labels.len() as u16..=a.max(b).0).map(Db));
        self.labels.swap(a.index(), b.index());
    }

    fn label(&self, db: Db) -> Db {
        self.labels.get(db.index()).copied().unwrap_or(db)
    }

    pub fn points(&self) -> Result<[Point; SCALES.len()], TooLittle> {
        let (keys, share) = (self.simulation.keys_at(PRESENT), self.share());
        if keys < USELESS_KEYS && share < 1.0 && self.simulation.is_tight() {
            return Err(TooLittle::Keys);
        }
        let ratios = self.window.hit_ratios(keys, share)?;
        Ok(std::array::from_fn(|index| Point { maxmemory: self.conditions.limits[index], hit_ratio: ratios[index] }))
    }
}
