//! One shard: its store, who is interested in its keys, and its share of the memory.

use parking_lot::{ArcMutexGuard, RawMutex};
use services::budget::Budget;
use services::{Env, Moment, Position, ShardId};
use settings::Settings;
use store::types::hash::Hash;
use store::{Db, EvictionSettings, Found, Location, Store};

use crate::events::Event;
use crate::key::Key;
use crate::observers::Observers;

/// The most fields of one hash that a step of active expiry removes.
const FIELDS_PER_STEP: usize = 256;
/// The most that a command frees on its way. The rest are hidden from it.
const FIELDS_PER_ACCESS: usize = 8;
/// The most evictions or other steps under one lease.
const MAX_STEPS: usize = 256;

/// A shard, locked.
pub type Lease = ArcMutexGuard<RawMutex, Shard>;

/// What has happened to one shard's keys.
#[derive(Clone, Copy, Debug, Default)]
pub struct ShardStats {
    pub commands: u64,
    pub hits: u64,
    pub misses: u64,
    pub expired_keys: u64,
    pub expired_fields: u64,
    pub evicted_keys: u64,
    /// Changes to its slice of `maxmemory`.
    pub budget_moves: u64,
    /// Slices of expiry that ended with keys still due.
    pub expiry_cut_short: u64,
    pub expiry_nanos: u64,
    /// Pages released and values moved by defragmentation.
    pub defrag_steps: u64,
    pub defrag_nanos: u64,
}

pub struct Shard {
    pub id: ShardId,
    pub store: Store,
    pub observers: Observers,
    pub stats: ShardStats,
    /// What it has claimed of `maxmemory`.
    pub slice: usize,
    /// It has run its parts of all batches up to this one.
    pub applied: u64,
    due: Vec<Location>,
}

impl Shard {
    pub fn new(id: ShardId, store: Store, settings: &Settings) -> Self {
        let (observers, stats, applied, due) = Default::default();
        let mut shard = Self { id, store, observers, stats, slice: 0, applied, due };
        shard.configure(settings);
        shard
    }

    pub fn configure(&mut self, settings: &Settings) {
        self.store.configure_eviction(EvictionSettings {
            policy: settings.maxmemory_policy,
            samples: settings.maxmemory_samples as usize,
            lfu_log_factor: settings.lfu_log_factor,
            lfu_decay_minutes: settings.lfu_decay_time,
        });
    }

    /// Finds a key, first removing whatever of it has expired.
    #[inline(always)]
    pub fn find(&mut self, env: &Env, db: Db, key: Key) -> Option<Found> {
        self.find_live(env, db, key, false)
    }

    /// The same, but during CLIENT PAUSE an expired key is only hidden.
    #[inline(always)]
    pub fn find_to_read(&mut self, env: &Env, db: Db, key: Key) -> Option<Found> {
        self.find_live(env, db, key, true)
    }

    #[inline(always)]
    fn find_live(&mut self, env: &Env, db: Db, key: Key, is_read: bool) -> Option<Found> {
        let (found, due) = self.store.find_with_due(db, key.hash, key.name)?;
        if !due.has_passed(env.now) {
            return Some(found);
        }
        let at = self.expire_on_access(env, db, key, is_read)?;
        Some(self.store.found_at(at))
    }

    /// It looks the key up again, so that the usual answer can stay in registers.
    #[cold]
    #[inline(never)]
    fn expire_on_access(&mut self, env: &Env, db: Db, key: Key, is_read: bool) -> Option<Location> {
        let at = self.store.find(db, key.hash, key.name)?;
        let is_only_hidden = is_read && env.services.is_paused() && self.store.entry(at).deadline.has_passed(env.now);
        if is_only_hidden { None } else { self.expire(env, at, FIELDS_PER_ACCESS) }
    }

    /// One step of active expiry. Returns false if nothing is due.
    pub fn expire_some(&mut self, env: &Env) -> bool {
        let mut due = std::mem::take(&mut self.due);
        let found = self.store.take_due(env.now, &mut due);
        for at in due.drain(..) {
            self.report_lapse(env, at, false);
            if let Some(at) = self.expire(env, at, FIELDS_PER_STEP) {
                self.store.keep_scheduled(at);
            }
        }
        self.due = due;
        found
    }

    /// Removes a key that is due, or up to `max_fields` of its fields. Returns where it is if it is left.
    #[inline(never)]
    fn expire(&mut self, env: &Env, at: Location, max_fields: usize) -> Option<Location> {
        if !self.store.entry(at).deadline.has_passed(env.now) {
            return self.expire_fields(env, at, max_fields);
        }
        self.stats.expired_keys += 1;
        self.discard(env, at, Event::EXPIRED);
        None
    }

    fn expire_fields(&mut self, env: &Env, at: Location, max_fields: usize) -> Option<Location> {
        let mut slot = self.store.slot(at);
        let expired = Hash::expire(&mut slot, env.now, max_fields);
        if expired > 0 {
            self.stats.expired_fields += expired as u64;
            self.observers.key_lapsed(env, at.db, slot.entry().key);
            Event::FIELDS_EXPIRED.publish(env, at.db, slot.entry().key);
        }
        if !slot.is_empty() {
            return Some(slot.location());
        }
        Event::DEL.publish(env, at.db, slot.entry().key);
        slot.remove();
        None
    }

    /// Returns false if the policy lets nothing go.
    pub fn evict_one(&mut self, env: &Env) -> bool {
        let Some(at) = self.store.victim() else { return false };
        self.stats.evicted_keys += 1;
        self.report_lapse(env, at, true);
        self.discard(env, at, Event::EVICTED);
        true
    }

    #[inline(always)]
    fn report_lapse(&self, env: &Env, at: Location, is_evicted: bool) {
        let position = Position::after(self.applied, env.now);
        env.services.observe(|| Moment::Lapse { db: at.db, key: self.store.entry(at).key, is_evicted, at: position });
    }

    /// Removes a key that no client asked to remove.
    #[inline]
    fn discard(&mut self, env: &Env, at: Location, event: Event) {
        let key = self.store.entry(at).key;
        self.observers.key_lapsed(env, at.db, key);
        event.publish(env, at.db, key);
        self.store.remove(at);
    }

    /// Makes its slice of `maxmemory` follow its use.
    #[inline]
    pub fn settle(&mut self, budget: &Budget) {
        self.stats.budget_moves += u64::from(budget.settle(&mut self.slice, self.store.usage().charged()));
    }

    /// Frees up to `bytes`. Returns false if it could do nothing.
    pub fn reclaim(&mut self, env: &Env, bytes: usize, may_evict: bool) -> bool {
        let before = self.store.usage().charged();
        let target = before.saturating_sub(bytes);
        self.store.free_sent_values(MAX_STEPS);
        let has_shrunk = self.store.shrink_tables();
        let steps = (0..MAX_STEPS).take_while(|_| {
            let usage = self.store.usage();
            usage.charged() > target
                && (self.store.free_garbage()
                    || self.store.free_snapshot_garbage(env.settings.maxmemory_policy != store::Policy::NoEviction)
                    || self.expire_some(env)
                    || (usage.holes > usage.tolerated_holes() && self.store.compact())
                    || (may_evict && self.evict_one(env)))
        });
        steps.count() > 0 || has_shrunk || self.store.usage().charged() < before
    }

    /// Milliseconds that the most overdue key has been waiting for its removal.
    pub fn expiry_lag(&self, env: &Env) -> u64 {
        self.store.next_deadline().time().map_or(0, |deadline| (env.now.0 - deadline.0 - 1).max(0) as u64)
    }
}
