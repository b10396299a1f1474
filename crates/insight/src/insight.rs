//! Where all shards' samples meet. Its lock is held for microseconds, and a probe that finds it taken does not wait.

use std::time::Duration;

use parking_lot::Mutex;
use store::{Db, UnixMillis};

use crate::allowance::Allowance;
use crate::causes::{MissTally, Tombstones};
use crate::curve::{Conditions, Curve, Point, SCALES, TooLittle};
use crate::event::{Event, Outcome};
use crate::prefixes::{Figures, Prefixes};
use crate::probe::{Batch, Density, MAX_NAME};
use crate::ranking::Ranking;

const HOT_KEYS: usize = 448;
/// An access counts for 1/e after this long.
const HOT_KEY_MEMORY: Duration = Duration::from_secs(10);
/// What a picked access costs, in nanoseconds.
const PICK_PRICE: f64 = 300.0;
const MAX_PERIOD: u32 = 1 << 16;
/// The bounds on the memory of all this, which is otherwise a hundredth of the limit.
const MIN_MEMORY: usize = 320 << 10;
const MAX_MEMORY: usize = 1 << 20;

pub struct HotKey {
    pub db: Db,
    pub name: Box<[u8]>,
    /// Its reads and writes in about the last ten seconds, and their share of all.
    pub accesses: u64,
    pub share: f64,
}

struct Findings {
    curve: Curve,
    misses: MissTally,
    traffic: Prefixes,
    hot_keys: Ranking<f64>,
    /// It fades as the hot keys' counts do.
    accesses: f64,
    faded_at: UnixMillis,
    period: u32,
    picking: Allowance,
}

pub struct Insight {
    pub(crate) shards: usize,
    seed: u64,
    findings: Mutex<Findings>,
}

impl Findings {
    fn new(seed: u64, now: UnixMillis) -> Self {
        Self {
            curve: Curve::new(seed, now),
            misses: MissTally::default(),
            traffic: Prefixes::new(&[]),
            hot_keys: Ranking::new(HOT_KEYS),
            accesses: 0.0,
            faded_at: now,
            period: 1,
            picking: Allowance::new(0.6),
        }
    }

    fn density(&self) -> Density {
        Density { ceiling: self.curve.ceiling(), period: self.period }
    }

    fn note_picked(&mut self, key: &[u8], outcome: Outcome, weight: u32) {
        let count = f64::from(weight);
        if outcome != Outcome::Eviction {
            self.hot_keys.add(key, count, |accesses| *accesses += count);
            self.accesses += count;
            self.picking.earn(weight, Duration::ZERO);
            self.curve.allowance.earn(weight, Duration::ZERO);
        }
        if outcome != Outcome::Write {
            let [hits, misses, evictions] =
                [Outcome::Hit, Outcome::Miss, Outcome::Eviction].map(|it| if it == outcome { count } else { 0.0 });
            let figures = Figures { hits, misses, evictions, ..Figures::default() };
            self.traffic.add(&key[size_of::<Db>()..], count, figures);
        }
        if !self.picking.spend(PICK_PRICE) {
            self.period = (2 * self.period).min(MAX_PERIOD);
        }
    }

    fn fade(&mut self, now: UnixMillis) {
        let passed = Duration::from_millis(now.0.abs_diff(self.faded_at.0));
        if passed >= Duration::from_secs(1) {
            let factor = (-passed.div_duration_f64(HOT_KEY_MEMORY)).exp();
            (self.faded_at, self.accesses) = (now, self.accesses * factor);
            self.hot_keys.fade(factor, |accesses| {
                *accesses *= factor;
                *accesses >= 0.5
            });
        }
    }
}

impl Insight {
    pub fn new(shards: usize, seed: u64, now: UnixMillis) -> Self {
        Self { shards, seed, findings: Findings::new(seed, now).into() }
    }

    pub(crate) fn density(&self) -> Density {
        self.findings.lock().density()
    }

    pub(crate) fn take_in(&self, batch: &Batch, may_wait: bool) -> Option<Density> {
        let mut findings = if may_wait { self.findings.lock() } else { self.findings.try_lock()? };
        findings.curve.note_reads(batch.hits, batch.misses);
        findings.misses.misses += batch.misses;
        for event in &batch.events {
            match *event {
                Event::Followed { db, hash, action, now } => findings.curve.follow(db, hash, action, now),
                Event::Picked { ref key, outcome, weight } => {
                    findings.note_picked(&batch.keys[key.clone()], outcome, weight);
                }
                Event::Explained { finding, weight } => findings.misses.add(finding, weight),
            }
        }
        Some(findings.density())
    }

    /// Call it before any access, and then some times a second. `idle` is how long a loop has had nothing to do since.
    pub fn tick(&self, now: UnixMillis, idle: Duration, conditions: &Conditions, named_prefixes: &[String]) {
        let findings = &mut *self.findings.lock();
        findings.fade(now);
        findings.traffic.rename(named_prefixes);
        findings.picking.earn(0, idle);
        if findings.picking.is_ample() {
            findings.period = findings.period.div_ceil(2);
        }
        let memory = (conditions.limits[crate::curve::PRESENT] / 100).clamp(MIN_MEMORY, MAX_MEMORY);
        let left = memory.saturating_sub(self.memory_beside_curve(findings)).max(memory / 2);
        findings.curve.tick(now, idle, conditions, left);
    }

    fn memory_beside_curve(&self, findings: &Findings) -> usize {
        Tombstones::memory(self.shards) + findings.hot_keys.memory() + findings.traffic.memory()
    }

    pub fn memory(&self) -> usize {
        let findings = self.findings.lock();
        self.memory_beside_curve(&findings) + findings.curve.memory()
    }

    /// Forgets everything, and gives its memory back.
    pub fn clear(&self, now: UnixMillis) {
        *self.findings.lock() = Findings::new(self.seed, now);
    }

    /// Forgets the counts. The simulated caches keep their keys.
    pub fn reset_counts(&self, named_prefixes: &[String]) {
        let findings = &mut *self.findings.lock();
        (findings.misses, findings.traffic) = (MissTally::default(), Prefixes::new(named_prefixes));
        (findings.hot_keys, findings.accesses) = (Ranking::new(HOT_KEYS), 0.0);
        findings.curve.reset_counts();
    }

    /// Empties a database, or all.
    pub fn flush(&self, db: Option<Db>) {
        self.findings.lock().curve.flush(db);
    }

    pub fn swap(&self, a: Db, b: Db) {
        self.findings.lock().curve.swap(a, b);
    }

    pub fn curve(&self) -> Result<[Point; SCALES.len()], TooLittle> {
        self.findings.lock().curve.points()
    }

    /// The share of the keys that the curve rests on, and the share of the accesses that is picked.
    pub fn sample_shares(&self) -> (f64, f64) {
        let findings = self.findings.lock();
        (findings.curve.share(), 1.0 / f64::from(findings.period))
    }

    pub fn misses(&self) -> MissTally {
        self.findings.lock().misses
    }

    /// Adds the hits, misses and evictions of each prefix.
    pub fn add_traffic_to(&self, prefixes: &mut Prefixes) {
        prefixes.merge(&self.findings.lock().traffic);
    }

    /// The hottest first. A key that has been picked only once may be any key, and is left out.
    pub fn hot_keys(&self, count: usize) -> Vec<HotKey> {
        let findings = self.findings.lock();
        let mut keys: Vec<_> = findings.hot_keys.iter().filter(|it| *it.1 > 1.5 * f64::from(findings.period)).collect();
        keys.sort_by(|a, b| b.1.total_cmp(a.1));
        let hot_key = |(key, &accesses): (&[u8], &f64)| {
            let (db, name) = key.split_first_chunk()?;
            let (db, share) = (Db(u16::from_be_bytes(*db)), accesses / findings.accesses);
            Some(HotKey { db, name: name.into(), accesses: accesses.round() as u64, share })
        };
        keys.into_iter().take(count).filter_map(hot_key).collect()
    }

    /// Those of about the last ten seconds, if it is one of the hot keys.
    pub fn accesses_of(&self, db: Db, name: &[u8]) -> u64 {
        let (key, findings) = ([&db.0.to_be_bytes(), &name[..name.len().min(MAX_NAME)]].concat(), self.findings.lock());
        // The first pick of a key says nothing of how hot it is.
        findings.hot_keys.get(&key).map_or(0.0, |accesses| accesses - f64::from(findings.period)) as u64
    }
}
