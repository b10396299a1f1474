//! One shard: its store, who is interested in its keys, and its share of the memory.

use settings::Settings;
use store::types::hash::Hash;
use store::{Db, EvictionSettings, Found, Location, Store};

use crate::args::Key;
use crate::context::Env;
use crate::keyspace::{Event, Observers};
use crate::order::Ticket;
use crate::stats::ShardStats;
use crate::{Moment, Position};

/// Names a shard, and the loop that looks after it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ShardId(pub u16);

impl ShardId {
    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// The most fields of one hash that a step of active expiry removes.
const FIELDS_PER_STEP: usize = 256;
/// The most that a command frees on its way. The rest are hidden from it.
const FIELDS_PER_ACCESS: usize = 8;

pub struct Shard {
    pub id: ShardId,
    pub store: Store,
    pub observers: Observers,
    pub stats: ShardStats,
    /// What it has claimed of `maxmemory`.
    pub slice: usize,
    /// It has run its parts of all batches up to this one.
    pub applied: Ticket,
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
        let is_only_hidden = is_read && env.engine.is_paused() && self.store.entry(at).deadline.has_passed(env.now);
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
        env.engine.observe(|| Moment::Lapse { db: at.db, key: self.store.entry(at).key, is_evicted, at: position });
    }

    /// Removes a key that no client asked to remove.
    #[inline]
    fn discard(&mut self, env: &Env, at: Location, event: Event) {
        let key = self.store.entry(at).key;
        self.observers.key_lapsed(env, at.db, key);
        event.publish(env, at.db, key);
        self.store.remove(at);
    }

    /// Milliseconds that the most overdue key has been waiting for its removal.
    pub fn expiry_lag(&self, env: &Env) -> u64 {
        self.store.next_deadline().time().map_or(0, |deadline| (env.now.0 - deadline.0 - 1).max(0) as u64)
    }
}
