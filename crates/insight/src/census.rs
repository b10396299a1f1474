//! Counts a shard's keys and bytes by prefix, in small steps. It costs nothing until someone asks.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use store::{Cursor, Db, Location, Store};

use crate::prefixes::{Figures, Prefixes};

/// The walk goes by hash, so in a larger shard the first keys are a fair sample.
const MOST_WALKED: usize = 1 << 20;
/// Of those, about this many have their names taken apart. The larger a key, the likelier it is to be one.
const MOST_PARSED: usize = 1 << 16;
const KEYS_PER_STEP: usize = 128;

pub struct Census {
    pub prefixes: Prefixes,
    db: usize,
    cursor: Cursor,
    walked_in_db: usize,
    /// The share of each database that is walked.
    coverage: f64,
    /// The odds of being parsed are a key's size, plus the mean, over this.
    certain_size: f64,
    mean_size: f64,
    rng: SmallRng,
}

impl Census {
    pub fn new(store: &mut Store, names: &[String]) -> Self {
        let (keys, usage) = (store.len().max(1), store.usage());
        let (walked, mean_size) = (keys.min(MOST_WALKED), (usage.resident() - usage.holes) as f64 / keys as f64);
        Self {
            prefixes: Prefixes::new(names),
            db: 0,
            cursor: Cursor::default(),
            walked_in_db: 0,
            coverage: walked as f64 / keys as f64,
            certain_size: mean_size * walked as f64 / MOST_PARSED as f64,
            mean_size,
            rng: SmallRng::from_rng(store.rng()),
        }
    }

    /// Takes a step of some microseconds. Returns false once it is done. The store may change between steps.
    pub fn advance(&mut self, store: &Store) -> bool {
        let Some(db) = store.databases().skip(self.db).find(|&db| store.db_stats(db).keys > 0) else { return false };
        if db.index() != self.db {
            self.begin(db.index());
        }
        let (mut found, mut next) = (Vec::with_capacity(2 * KEYS_PER_STEP), Some(self.cursor));
        for _ in 0..KEYS_PER_STEP {
            next = next.and_then(|cursor| store.scan(db, cursor, |at| found.push(at)));
            if next.is_none() || found.len() >= KEYS_PER_STEP {
                break;
            }
        }
        self.walked_in_db += found.len();
        found.into_iter().for_each(|at| self.count(store, at));
        match next.filter(|_| !self.has_enough_of(store, db)) {
            Some(cursor) => self.cursor = cursor,
            None => self.begin(self.db + 1),
        }
        true
    }

    fn begin(&mut self, db: usize) {
        (self.db, self.cursor, self.walked_in_db) = (db, Cursor::default(), 0);
    }

    /// A small database is walked whole, however large the others are.
    fn coverage_of(&self, store: &Store, db: Db) -> f64 {
        self.coverage.max((32 * KEYS_PER_STEP) as f64 / store.db_stats(db).keys as f64).min(1.0)
    }

    fn has_enough_of(&self, store: &Store, db: Db) -> bool {
        let coverage = self.coverage_of(store, db);
        coverage < 1.0 && self.walked_in_db as f64 >= coverage * store.db_stats(db).keys as f64
    }

    fn count(&mut self, store: &Store, at: Location) {
        let size = store.footprint(at) as f64;
        let odds = ((size + self.mean_size) / self.certain_size).min(1.0);
        if self.rng.random::<f64>() < odds {
            let (entry, keys) = (store.entry(at), 1.0 / odds / self.coverage_of(store, at.db));
            let (bytes, bytes_without_ttl) = (keys * size, if entry.deadline.is_set() { 0.0 } else { keys * size });
            let figures = Figures { keys, bytes, bytes_without_ttl, ..Figures::default() };
            self.prefixes.add(entry.key, keys * (size + self.mean_size), figures);
        }
    }
}
