//! A real store with a probe, driven as a shard drives them, in virtual time.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ebbcache_insight::{Cause, Conditions, Contents, Insight, Probe, SCALES, Subject};
use store::types::string::Str;
use store::{Access, Db, Deadline, EvictionSettings, KeyHasher, Location, Policy, Store, UnixMillis};

const DB: Db = Db(0);
const TICK_MILLIS: i64 = 100;
/// Values are stored this many times smaller than they count, which spares the tests the copying.
const SHRINK: usize = 16;

pub struct Cache {
    pub insight: Arc<Insight>,
    pub store: Store,
    pub hits: u64,
    /// By [`Cause`].
    pub misses: [u64; 4],
    probe: Probe,
    hasher: KeyHasher,
    conditions: Conditions,
    used: usize,
    gone: HashMap<Vec<u8>, Cause>,
    micros: i64,
    micros_per_access: i64,
    ticked: i64,
}

impl Cache {
    /// At a million accesses a second it has no idle time.
    pub fn new(limit: usize, policy: Policy, per_second: i64, seed: u64) -> Self {
        let (hasher, eviction) = (KeyHasher::new([seed, 1, 2, 3]), EvictionSettings { policy, ..Default::default() });
        let (limits, insight) = (SCALES.map(|it| (it * limit as f64) as usize), Insight::new(1, seed, UnixMillis(0)));
        let conditions = Conditions { eviction, limits, rooms: limits.map(|it| it / SHRINK), refuses_writes: false };
        insight.tick(UnixMillis(0), Duration::ZERO, &conditions, &[]);
        let (insight, mut store) = (Arc::new(insight), Store::new(1, hasher.clone(), seed, UnixMillis(0)));
        let mut probe = Probe::new(insight.clone(), seed);
        store.configure_eviction(eviction);
        probe.turn(true);
        let ((hits, misses, used, gone, micros, ticked), micros_per_access) =
            (Default::default(), 1_000_000 / per_second);
        Self { insight, store, hits, misses, probe, hasher, conditions, used, gone, micros, micros_per_access, ticked }
    }

    /// For the truth alone.
    pub fn unwatched(mut self) -> Self {
        self.probe.turn(false);
        self
    }

    fn now(&self) -> UnixMillis {
        UnixMillis(self.micros / 1000)
    }

    pub fn missed(&self) -> u64 {
        self.misses.iter().sum()
    }

    pub fn hit_ratio(&self) -> f64 {
        self.hits as f64 / (self.hits + self.missed()) as f64
    }

    pub fn curve(&self) -> [f64; SCALES.len()] {
        self.insight.curve().unwrap().map(|point| point.hit_ratio)
    }

    pub fn reset_counts(&mut self) {
        self.probe.report(self.hits, self.missed());
        (self.hits, self.misses) = Default::default();
        self.probe.reset_counts();
        self.insight.reset_counts(&[]);
    }

    /// Lets the time of one access pass, and finds the key.
    fn begin<'k>(&mut self, name: &'k [u8]) -> (Subject<'k>, Option<Location>) {
        self.micros += self.micros_per_access;
        let now = self.now();
        self.store.set_time(now);
        if self.probe.has_events() {
            self.probe.report(self.hits, self.missed());
        }
        if now.0 >= self.ticked + TICK_MILLIS {
            self.ticked = now.0;
            let idle = Duration::from_millis((TICK_MILLIS - TICK_MILLIS / self.micros_per_access) as u64);
            self.insight.tick(now, idle, &self.conditions, &[]);
        }
        let mut due = Vec::new();
        while self.store.take_due(now, &mut due) {
            due.drain(..).for_each(|at| self.remove(at, Cause::Expired));
        }
        let hash = self.hasher.hash(name);
        (Subject { db: DB, hash, name }, self.store.find(DB, hash, name))
    }

    fn remove(&mut self, at: Location, cause: Cause) {
        let (name, now) = (self.store.entry(at).key, self.now());
        self.probe.note_removed(Subject { db: DB, hash: self.hasher.hash(name), name }, cause, now);
        if self.probe.is_on() {
            self.gone.insert(name.into(), cause);
        }
        self.used -= self.store.footprint(at);
        self.store.remove(at);
    }

    pub fn get(&mut self, name: &[u8]) -> bool {
        let (key, found) = self.begin(name);
        if self.probe.wants_read(key.hash, found.is_some()) {
            self.probe.note_read(key, found.map(|at| Contents::at(&self.store, at)), self.now());
        }
        match found {
            Some(at) => self.store.touch(at, Access::Read),
            None => self.misses[*self.gone.get(name).unwrap_or(&Cause::NeverWritten) as usize] += 1,
        }
        self.hits += u64::from(found.is_some());
        found.is_some()
    }

    /// A TTL of 0 is none.
    pub fn set(&mut self, name: &[u8], size: usize, ttl_millis: i64) {
        let ((key, found), value, now) = (self.begin(name), vec![0; size / SHRINK], self.now());
        let deadline = if ttl_millis == 0 { Deadline::NEVER } else { Deadline::at(UnixMillis(now.0 + ttl_millis)) };
        let record = Str::record(&value).expiring(deadline);
        let at = if let Some(at) = found {
            self.used -= self.store.footprint(at);
            self.store.touch(at, Access::Write);
            let mut slot = self.store.slot(at);
            slot.overwrite(record);
            slot.location()
        } else {
            self.probe.note_created(DB, key.hash);
            self.store.insert(DB, key.hash, name, record)
        };
        self.used += self.store.footprint(at);
        if self.probe.wants(key.hash) {
            self.probe.note_write(key, Contents::at(&self.store, at), now);
        }
        while self.used > self.conditions.rooms[2] {
            let victim = self.store.victim().expect("the policy lets a key go");
            self.remove(victim, Cause::Evicted);
        }
    }

    pub fn get_or_set(&mut self, name: &[u8], size: usize, ttl_millis: i64) {
        if !self.get(name) {
            self.set(name, size, ttl_millis);
        }
    }

    pub fn delete(&mut self, name: &[u8]) {
        match self.begin(name) {
            (_, Some(at)) => self.remove(at, Cause::Deleted),
            (key, None) => self.probe.note_unwanted(DB, key.hash, self.now()),
        }
    }
}
