//! A shard's end of the sampling. All but a few accesses cost it one multiplication and one countdown.

use std::sync::Arc;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use store::{Db, KeyHash, UnixMillis};

use crate::causes::{Cause, Tombstones};
use crate::event::{Action, Contents, Event, Outcome, Subject, rank};
use crate::insight::Insight;

/// A hot key is known by this much of its name.
pub(crate) const MAX_NAME: usize = 256;
/// A long command hands its events in as it goes, if nobody else is doing so. From the second figure on, it waits.
const MANY_EVENTS: usize = 64;
const MAX_EVENTS: usize = 1024;

/// Every miss of a key up to this rank is explained. Few keys are remembered for long, and chance would pick too few of them.
const ALWAYS_EXPLAINED: u64 = u64::MAX / 64;

/// Picks one in so many events, at random intervals so that no rhythm in the traffic can hide from it.
struct Countdown {
    left: u64,
    /// The period that the running interval was drawn for.
    weight: u32,
}

impl Countdown {
    const OFF: Self = Self { left: u64::MAX, weight: 0 };
    const NEXT: Self = Self { left: 1, weight: 1 };

    #[inline(always)]
    fn is_up(&mut self) -> bool {
        self.left -= 1;
        self.left == 0
    }

    /// If it is up, starts it again and returns how many events this one stands for.
    fn restart(&mut self, period: u32, rng: &mut SmallRng) -> Option<u32> {
        let draw = || Self { left: rng.random_range(1..2 * period).into(), weight: period };
        (self.left == 0).then(draw).map(|next| std::mem::replace(self, next).weight)
    }
}

/// How dense the samples are.
#[derive(Clone, Copy)]
pub(crate) struct Density {
    /// Keys of a lower rank are followed.
    pub ceiling: u64,
    /// One access in this many is picked.
    pub period: u32,
}

#[derive(Default)]
pub(crate) struct Batch {
    pub events: Vec<Event>,
    pub keys: Vec<u8>,
    /// All of them, sampled or not.
    pub hits: u64,
    pub misses: u64,
}

pub struct Probe {
    density: Density,
    accesses: Countdown,
    evictions: Countdown,
    tombstones: Tombstones,
    batch: Batch,
    /// The shard's hits and misses, as of the last batch.
    counted: [u64; 2],
    rng: SmallRng,
    insight: Arc<Insight>,
}

impl Probe {
    /// It is off.
    pub fn new(insight: Arc<Insight>, seed: u64) -> Self {
        let (density, rng) = (Density { ceiling: 0, period: 1 }, SmallRng::seed_from_u64(seed));
        let (tombstones, batch, counted) = Default::default();
        Self { density, accesses: Countdown::OFF, evictions: Countdown::OFF, tombstones, batch, counted, rng, insight }
    }

    #[inline(always)]
    pub fn is_on(&self) -> bool {
        self.tombstones.are_kept()
    }

    pub fn insight(&self) -> &Insight {
        &self.insight
    }

    pub fn turn(&mut self, is_on: bool) {
        if is_on == self.is_on() {
            return;
        }
        *self = Self { counted: self.counted, ..Self::new(self.insight.clone(), self.rng.random()) };
        if is_on {
            (self.density, self.tombstones) = (self.insight.density(), Tombstones::new(self.insight.shards));
            (self.accesses, self.evictions) = (Countdown::NEXT, Countdown::NEXT);
        }
    }

    #[inline(always)]
    fn follows(&self, hash: KeyHash) -> bool {
        rank(hash) < self.density.ceiling
    }

    /// Call it for each access. If it returns true, [`Self::note_read`] or [`Self::note_write`] must follow.
    #[inline(always)]
    pub fn wants(&mut self, hash: KeyHash) -> bool {
        self.accesses.is_up() || self.follows(hash)
    }

    /// The same, for a read.
    #[inline(always)]
    pub fn wants_read(&mut self, hash: KeyHash, is_hit: bool) -> bool {
        self.wants(hash) || (!is_hit && rank(hash) <= ALWAYS_EXPLAINED && self.is_on())
    }

    pub fn note_read(&mut self, key: Subject, found: Option<Contents>, now: UnixMillis) {
        let picked = self.accesses.restart(self.density.period, &mut self.rng);
        let is_certain = self.follows(key.hash) || rank(key.hash) <= ALWAYS_EXPLAINED;
        if let Some(weight) = if is_certain { Some(1) } else { picked }.filter(|_| found.is_none()) {
            self.push(Event::Explained { finding: self.tombstones.explain(key.db, key.hash), weight });
        }
        self.pick(key, if found.is_some() { Outcome::Hit } else { Outcome::Miss }, picked);
        self.follow(key.db, key.hash, found.map_or(Action::Miss, Action::Hit), now);
    }

    pub fn note_write(&mut self, key: Subject, contents: Contents, now: UnixMillis) {
        let picked = self.accesses.restart(self.density.period, &mut self.rng);
        self.pick(key, Outcome::Write, picked);
        self.follow(key.db, key.hash, Action::Write(contents), now);
    }

    #[inline(always)]
    pub fn note_created(&mut self, db: Db, hash: KeyHash) {
        self.tombstones.note_created(db, hash);
    }

    /// A key that no client has written, as from a snapshot.
    #[inline]
    pub fn note_loaded(&mut self, db: Db, hash: KeyHash, contents: impl FnOnce() -> Contents, now: UnixMillis) {
        if self.follows(hash) {
            self.follow(db, hash, Action::Write(contents()), now);
        }
    }

    #[inline(always)]
    pub fn note_removed(&mut self, key: Subject, cause: Cause, now: UnixMillis) {
        self.tombstones.bury(key.db, key.hash, cause);
        if cause == Cause::Deleted {
            self.note_unwanted(key.db, key.hash, now);
        } else if cause == Cause::Evicted && self.evictions.is_up() {
            let picked = self.evictions.restart(self.density.period, &mut self.rng);
            self.pick(key, Outcome::Eviction, picked);
        }
    }

    /// A client deletes the key. Even if it is not here, a larger cache might have had it.
    #[inline(always)]
    pub fn note_unwanted(&mut self, db: Db, hash: KeyHash, now: UnixMillis) {
        if self.follows(hash) {
            self.follow(db, hash, Action::Delete, now);
        }
    }

    /// Call it on every shard before [`Insight::flush`]. `is_all` if no key is left in any database.
    pub fn note_flushed(&mut self, is_all: bool) {
        self.hand_in(true);
        if is_all {
            self.tombstones.note_all_flushed();
        }
    }

    #[inline(never)]
    fn pick(&mut self, key: Subject, outcome: Outcome, weight: Option<u32>) {
        if let Some(weight) = weight {
            let (start, keys) = (self.batch.keys.len(), &mut self.batch.keys);
            keys.extend_from_slice(&key.db.0.to_be_bytes());
            keys.extend_from_slice(&key.name[..key.name.len().min(MAX_NAME)]);
            self.push(Event::Picked { key: start..self.batch.keys.len(), outcome, weight });
        }
    }

    #[inline(never)]
    fn follow(&mut self, db: Db, hash: KeyHash, action: Action, now: UnixMillis) {
        if self.follows(hash) {
            self.push(Event::Followed { db, hash, action, now });
        }
    }

    fn push(&mut self, event: Event) {
        self.batch.events.push(event);
        if self.batch.events.len() >= MANY_EVENTS {
            self.hand_in(self.batch.events.len() >= MAX_EVENTS);
        }
    }

    #[inline(always)]
    pub fn has_events(&self) -> bool {
        !self.batch.events.is_empty()
    }

    /// Hands in its events, with the shard's counts of hits and misses. If another probe is doing so, they are kept for
    /// the next time.
    pub fn report(&mut self, hits: u64, misses: u64) {
        let since = |count: u64, before: u64| count.saturating_sub(before);
        let [hits_before, misses_before] = std::mem::replace(&mut self.counted, [hits, misses]);
        if self.is_on() {
            self.batch.hits += since(hits, hits_before);
            self.batch.misses += since(misses, misses_before);
            self.hand_in(false);
        }
    }

    /// The shard's counts start again from zero. Call it before [`Insight::reset_counts`].
    pub fn reset_counts(&mut self) {
        self.hand_in(true);
        self.counted = [0; 2];
    }

    fn hand_in(&mut self, may_wait: bool) {
        if let Some(density) = self.is_on().then(|| self.insight.take_in(&self.batch, may_wait)).flatten() {
            self.density = density;
            self.batch.events.clear();
            self.batch.keys.clear();
            self.batch.events.shrink_to(MANY_EVENTS);
            self.batch.keys.shrink_to(MANY_EVENTS * 64);
            (self.batch.hits, self.batch.misses) = (0, 0);
        }
    }
}
