//! One shard: its store, who is interested in its keys, and its share of the memory.

use insight::{Cause, Census, Contents, KeySizes, Probe};
use parking_lot::{ArcMutexGuard, RawMutex};
use services::budget::Budget;
use services::{Env, Moment, ShardId};
use settings::Settings;
use store::types::Type;
use store::types::hash::Hash;
use store::{Access, Db, EvictionSettings, Found, KeyHash, Location, Record, Store};

use crate::effects::EffectLog;
use crate::events::Event;
use crate::gauges::{Extent, Gauges};
use crate::key::Key;
use crate::observers::Observers;
use crate::order::Cursor;
use crate::own_deadlines::OwnDeadlines;
use crate::sizes::Sizes;
use crate::slots::{self, is_arriving};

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
    /// Those of them that its own loop ran.
    pub own_commands: u64,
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

/// What a lookup does about a key or field whose time has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Due {
    #[default]
    Remove,
    /// It seems to be gone, but nothing changes.
    Hide,
    /// It is still there.
    Ignore,
}

/// Who has come upon a key that must go.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Finder {
    Command,
    Upkeep,
}

/// Which keys may be evicted.
#[derive(Clone, Copy)]
pub enum Victims<'a> {
    None,
    AnyBut(&'a [KeyHash]),
}

pub struct Shard {
    pub id: ShardId,
    pub store: Store,
    pub observers: Observers,
    pub stats: ShardStats,
    /// What it has claimed of `maxmemory`.
    pub slice: usize,
    /// It has run its parts of all batches up to here.
    pub cursor: Cursor,
    pub sizes: Sizes,
    pub gauges: Gauges,
    pub(crate) census: Option<Box<Census>>,
    pub(crate) own_deadlines: OwnDeadlines,
    due: Vec<Location>,
    /// Holds a copy of one hash without its hidden fields, made at that count of changes.
    stand_in: Option<Box<(Store, u64)>>,
}

pub fn eviction_settings(settings: &Settings) -> EvictionSettings {
    EvictionSettings {
        policy: settings.maxmemory_policy,
        samples: settings.maxmemory_samples as usize,
        lfu_log_factor: settings.lfu_log_factor,
        lfu_decay_minutes: settings.lfu_decay_time,
    }
}

impl Shard {
    pub fn new(id: ShardId, store: Store, probe: Probe, cursor: Cursor, settings: &Settings) -> Self {
        let (observers, stats, sizes, census, own_deadlines, due, stand_in) = Default::default();
        let gauges = Gauges { probe, key_sizes: KeySizes::default() };
        let mut shard =
            Self { id, store, observers, stats, slice: 0, cursor, sizes, gauges, census, own_deadlines, due, stand_in };
        shard.configure(settings);
        shard
    }

    pub fn configure(&mut self, settings: &Settings) {
        self.store.configure_eviction(eviction_settings(settings));
        self.report_samples();
        self.gauges.probe.turn(settings.insight);
    }

    pub fn report_samples(&mut self) {
        self.gauges.probe.report(self.stats.hits, self.stats.misses);
    }

    /// Adds a key that no client has written, as from a snapshot. It must be absent.
    #[inline]
    pub fn load(&mut self, db: Db, key: Key, record: Record) -> Location {
        let at = self.store.insert(db, key.hash, key.name, record);
        let (entry, now) = (self.store.entry(at), self.cursor.now());
        self.sizes.note_database(db);
        self.sizes.note_value(entry.kind, entry.value);
        self.gauges.note_resized(db, key, Extent::NONE, Extent::of(entry.kind, entry.value));
        self.gauges.probe.note_loaded(db, key.hash, || Contents::at(&self.store, at), now);
        at
    }

    #[inline(always)]
    fn count_read(&mut self, env: &Env, db: Db, key: Key, is_hit: bool) {
        *if is_hit { &mut self.stats.hits } else { &mut self.stats.misses } += 1;
        if self.gauges.probe.wants_read(key.hash, is_hit) {
            self.gauges.sample_read(&self.store, db, key, is_hit, env.now);
        }
    }

    /// Finds a key. Unless something of it is hidden, the store is the shard's own.
    #[inline(always)]
    pub fn find(&mut self, env: &Env, db: Db, key: Key, policy: Due) -> Option<(&mut Store, Found)> {
        let (found, due) = self.store.find_with_due(db, key.hash, key.name)?;
        if !due.has_passed(env.now) {
            return Some((&mut self.store, found));
        }
        let (store, at) = self.find_due(env, db, key, policy)?;
        let found = store.found_at(at);
        Some((store, found))
    }

    /// The same, as a hit or a miss.
    #[inline(always)]
    pub fn find_counted(&mut self, env: &Env, db: Db, key: Key, policy: Due) -> Option<(&mut Store, Found)> {
        match self.store.find_with_due(db, key.hash, key.name) {
            Some((found, due)) if !due.has_passed(env.now) => {
                self.count_read(env, db, key, true);
                return Some((&mut self.store, found));
            }
            Some(_) if self.find_due(env, db, key, policy).is_some() => self.count_read(env, db, key, true),
            _ => {
                self.count_read(env, db, key, false);
                Event::KEY_MISS.publish(env, db, key.name);
                return None;
            }
        }
        let (store, at) = self.find_due(env, db, key, policy)?;
        let found = store.found_at(at);
        Some((store, found))
    }

    /// It looks the key up again, so that the usual answer can stay in registers.
    #[cold]
    #[inline(never)]
    fn find_due(&mut self, env: &Env, db: Db, key: Key, policy: Due) -> Option<(&mut Store, Location)> {
        let at = self.store.find(db, key.hash, key.name)?;
        match policy {
            Due::Remove => self.expire(env, at, Finder::Command).map(|at| (&mut self.store, at)),
            Due::Hide if self.store.entry(at).deadline.has_passed(env.now) => None,
            Due::Hide => self.without_due_fields(env, at, key),
            Due::Ignore => Some((&mut self.store, at)),
        }
    }

    fn without_due_fields(&mut self, env: &Env, at: Location, key: Key) -> Option<(&mut Store, Location)> {
        let changes = self.observers.changes;
        let has_key =
            |copy: &Store| copy.databases().any(|db| db == at.db) && copy.find(at.db, key.hash, key.name).is_some();
        self.stand_in.take_if(|copy| copy.1 != changes || !has_key(&copy.0));
        let (store, _) = &mut **self.stand_in.get_or_insert_with(|| {
            let mut store = Store::new(at.db.index() + 1, env.services.hasher.clone(), 0, env.now);
            store.insert(at.db, key.hash, key.name, self.store.entry(at).duplicate());
            Box::new((store, changes))
        });
        let mut slot = store.slot(store.find(at.db, key.hash, key.name)?);
        Hash::expire(&mut slot, env.now, FIELDS_PER_ACCESS);
        let left = (!slot.is_empty()).then(|| slot.location());
        drop(slot);
        Some((store, left?))
    }

    /// Frees what was kept to hide fields.
    pub fn drop_stand_in(&mut self) {
        self.stand_in = None;
    }

    /// One step of active expiry. Returns false if nothing is due.
    pub fn expire_some(&mut self, env: &Env) -> bool {
        let mut due = std::mem::take(&mut self.due);
        let found = self.store.take_due(env.now, &mut due);
        for at in due.drain(..) {
            self.report_lapse(env, at, false);
            if let Some(at) = self.expire(env, at, Finder::Upkeep) {
                self.store.keep_scheduled(at);
            }
        }
        self.due = due;
        found
    }

    /// Removes a key that is due, or some of its fields. Returns where it is if it is left.
    #[inline(never)]
    fn expire(&mut self, env: &Env, at: Location, finder: Finder) -> Option<Location> {
        if !self.store.entry(at).deadline.has_passed(env.now) {
            return self.expire_fields(env, at, finder);
        }
        self.stats.expired_keys += 1;
        self.discard(env, at, env.services.hasher.hash(self.store.entry(at).key), Cause::Expired, finder);
        None
    }

    fn expire_fields(&mut self, env: &Env, at: Location, finder: Finder) -> Option<Location> {
        let mut slot = self.store.slot(at);
        let before = Extent::of(slot.kind(), slot.value());
        if let Some(log) = EffectLog::open(env, at.db) {
            let mut removal = log.command("HDEL", slot.entry().key);
            removal.loose(finder == Finder::Upkeep).needs_more();
            Hash::view(slot.value()).for_each_due(env.now, |field| _ = removal.word(field));
        }
        let max_fields = if finder == Finder::Command { FIELDS_PER_ACCESS } else { FIELDS_PER_STEP };
        let expired = Hash::expire(&mut slot, env.now, max_fields);
        let key = Key::new(slot.entry().key, &env.services.hasher);
        if expired > 0 {
            self.stats.expired_fields += expired as u64;
            self.observers.key_lapsed(env, at.db, slot.entry().key);
            Event::FIELDS_EXPIRED.publish(env, at.db, slot.entry().key);
        }
        if !slot.is_empty() {
            self.gauges.note_resized(at.db, key, before, Extent::of(slot.kind(), slot.value()));
            return Some(slot.location());
        }
        self.gauges.note_removed(at.db, key, before, Cause::Expired, env.now);
        Event::DEL.publish(env, at.db, slot.entry().key);
        slot.remove();
        None
    }

    /// Returns false if the policy lets nothing go.
    fn evict_one(&mut self, env: &Env, victims: Victims) -> bool {
        const ATTEMPTS: usize = 64;
        let Victims::AnyBut(spared) = victims else { return false };
        let mut candidates = (0..ATTEMPTS).map_while(|_| {
            let (at, hash) = self.store.victim_with_hash()?;
            let is_spared = spared.contains(&hash) || is_arriving(env, &self.store, at);
            if is_spared {
                self.store.touch(at, Access::Read);
            }
            Some((at, hash, is_spared))
        });
        let found = candidates.find(|(.., is_spared)| !is_spared).map(|(at, hash, _)| (at, hash));
        let Some((at, hash)) = found.or_else(|| slots::any_victim(env, &mut self.store, spared)) else { return false };
        self.stats.evicted_keys += 1;
        self.report_lapse(env, at, true);
        self.discard(env, at, hash, Cause::Evicted, Finder::Upkeep);
        true
    }

    #[inline(always)]
    fn report_lapse(&self, env: &Env, at: Location, is_evicted: bool) {
        env.services.observe(|| Moment::Lapse {
            db: at.db,
            key: self.store.entry(at).key,
            is_evicted,
            at: env.position(),
        });
    }

    /// Removes a key that no client asked to remove.
    #[inline]
    fn discard(&mut self, env: &Env, at: Location, hash: KeyHash, cause: Cause, finder: Finder) {
        let entry = self.store.entry(at);
        let (key, event) = (entry.key, if cause == Cause::Evicted { Event::EVICTED } else { Event::EXPIRED });
        self.gauges.note_removed(at.db, Key { name: key, hash }, Extent::of(entry.kind, entry.value), cause, env.now);
        if let Some(log) = EffectLog::open(env, at.db) {
            log.command("DEL", key).loose(finder == Finder::Upkeep);
        }
        self.observers.key_lapsed(env, at.db, key);
        event.publish(env, at.db, key);
        self.store.remove(at);
    }

    /// What it counts against `maxmemory`.
    #[inline]
    pub fn charged(&self) -> usize {
        self.store.usage().charged() + self.observers.readers.bytes() + self.own_deadlines.bytes
    }

    /// Makes its slice of `maxmemory` follow its use.
    #[inline]
    pub fn settle(&mut self, budget: &Budget) {
        let charged = self.charged();
        self.stats.budget_moves += u64::from(budget.settle(&mut self.slice, charged));
    }

    /// Frees up to `bytes`. Returns false if it could do nothing.
    pub fn reclaim(&mut self, env: &Env, bytes: usize, victims: Victims) -> bool {
        let before = self.store.usage().charged();
        let target = before.saturating_sub(bytes);
        self.store.free_sent_values(MAX_STEPS);
        let (has_shrunk, may_remove) = (self.store.shrink_tables(), !env.services.keeps_keys());
        let steps = (0..MAX_STEPS).take_while(|_| {
            let usage = self.store.usage();
            usage.charged() > target
                && (self.store.free_garbage()
                    || self.store.free_snapshot_garbage(env.settings.maxmemory_policy != store::Policy::NoEviction)
                    || (may_remove && !env.services.is_importing() && self.expire_some(env))
                    || (usage.holes > usage.tolerated_holes() && self.store.compact())
                    || (may_remove && self.evict_one(env, victims)))
        });
        steps.count() > 0 || has_shrunk || self.store.usage().charged() < before
    }
}
