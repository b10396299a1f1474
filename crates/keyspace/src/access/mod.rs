//! The access path. Lazy expiry, type checks, recency, statistics, WATCH, events and waking blocked clients all
//! happen here, so a handler knows nothing of them, nor of shards.

mod databases;
mod writer;

use insight::Cause;
use rand::rngs::SmallRng;
use services::Env;
use services::error::{Error, Result};
use smallvec::SmallVec;
use store::types::Type;
use store::{Access, Db, Entry, Found, KeyHash, Kind, Location, PREFETCHED, Payload, Record, Store, UnixMillis, Value};
pub use writer::Writer;

use crate::caller::Caller;
use crate::effects::EffectLog;
use crate::events::Event;
use crate::key::{Key, OwnedKey};
use crate::observers::Watch;
use crate::shard::{Due, Lease, Shard};

/// The keys on the leased shards, in the caller's database.
pub struct Keyspace<'a> {
    /// In ascending order.
    pub shards: &'a mut [Lease],
    pub env: Env<'a>,
    pub caller: Caller,
    /// What the running command does about what is due. Opening a key to write it never leaves it hidden.
    pub due: Due,
}

#[inline(always)]
fn position(shards: &[Lease], env: &Env, hash: KeyHash) -> usize {
    let id = env.services.shard_of(hash);
    match shards {
        [only] if only.id == id => 0,
        _ if shards.len() == env.services.shard_count() => id.index(),
        _ => shards.binary_search_by_key(&id, |shard| shard.id).expect("a command declares every key that it uses"),
    }
}

#[inline(always)]
fn checked<T: Type>(kind: Kind, value: Value<'_>) -> Result<T::Ref<'_>> {
    if kind == T::KIND { Ok(T::view(value)) } else { Err(Error::WrongType) }
}

#[inline(never)]
fn insert(shard: &mut Shard, db: Db, key: Key, record: Record) -> Found {
    shard.sizes.note_database(db);
    let at = shard.store.insert(db, key.hash, key.name, record);
    shard.store.found_at(at)
}

impl<'a> Keyspace<'a> {
    #[inline]
    pub fn new(shards: &'a mut [Lease], env: Env<'a>, caller: Caller) -> Self {
        let for_clients = if env.services.keeps_keys() { Due::Hide } else { Due::Remove };
        Self { shards, env, caller, due: if caller.is_primary { Due::Ignore } else { for_clients } }
    }

    /// A new deadline at or before this time removes its key or field at once. For a primary's commands none does.
    #[inline]
    pub fn horizon(&self) -> UnixMillis {
        if self.caller.is_primary { UnixMillis(0) } else { self.env.now }
    }

    /// For a command whose effect is not its words, as where it depends on the clock or on chance. Replicas then get only
    /// what it writes to this log.
    #[inline(always)]
    pub fn rewrite(&self) -> Option<EffectLog<'a>> {
        let log = EffectLog::open(&self.env, self.caller.db).filter(|_| !self.caller.skips_replicas);
        log.inspect(|_| self.env.local.is_rewritten.set(true))
    }

    /// For a command that changes no key, but must reach the replicas.
    #[inline]
    pub fn replicate(&self) {
        self.env.local.has_changed.set(true);
    }

    /// Has a snapshot under way record the key now, if it has not yet.
    pub fn preserve(&mut self, key: Key) {
        let db = self.caller.db;
        let store = &mut self.shard(key.hash).store;
        if let Some(at) = store.find(db, key.hash, key.name) {
            store.preserve(at);
        }
    }

    /// A key that the command did not name. Its shard must be leased.
    pub fn key<'n>(&self, name: &'n [u8]) -> Key<'n> {
        Key::new(name, &self.env.services.hasher)
    }

    /// Whether the key's shard is leased.
    pub fn reaches(&self, hash: KeyHash) -> bool {
        self.shards.binary_search_by_key(&self.env.services.shard_of(hash), |shard| shard.id).is_ok()
    }

    /// The same shards, in another database.
    pub fn in_db(&mut self, db: Db) -> Keyspace<'_> {
        Keyspace { shards: self.shards, env: self.env, caller: Caller { db, ..self.caller }, due: self.due }
    }

    /// Random numbers. The command must have a key.
    pub fn rng(&mut self) -> &mut SmallRng {
        self.shards[0].store.rng()
    }

    #[inline(always)]
    pub fn shard(&mut self, hash: KeyHash) -> &mut Shard {
        &mut self.shards[position(self.shards, &self.env, hash)]
    }

    /// Overlaps the cache misses of looking up several keys.
    pub fn prefetch(&self, hashes: impl Iterator<Item = KeyHash> + Clone) {
        if hashes.clone().nth(1).is_some() {
            let store = |hash| &self.shards[position(self.shards, &self.env, hash)].store;
            Store::prefetch(hashes.take(PREFETCHED).map(|hash| (store(hash), self.caller.db, hash)));
        }
    }

    /// Visits many keys in turn, prefetching ahead.
    #[inline]
    pub fn for_each<'k>(&mut self, keys: &[Key<'k>], mut visit: impl FnMut(&mut Self, Key<'k>)) {
        for group in keys.chunks(PREFETCHED) {
            self.prefetch(group.iter().map(|key| key.hash));
            group.iter().for_each(|&key| visit(self, key));
        }
    }

    /// Looks a key up for a client: it counts as a hit or a miss, but not as a use.
    #[inline(always)]
    pub fn inspect(&mut self, key: Key) -> Option<(&mut Store, Location)> {
        self.find_counted(key).map(|(store, found)| (store, found.at))
    }

    #[inline(always)]
    fn find_counted(&mut self, key: Key) -> Option<(&mut Store, Found)> {
        let (env, db) = (&self.env, self.caller.db);
        let shard = &mut *self.shards[position(self.shards, env, key.hash)];
        shard.find_counted(env, db, key, self.due)
    }

    #[inline(always)]
    fn look_up(&mut self, key: Key) -> Option<(&Store, Found)> {
        let no_touch = self.caller.no_touch;
        let (store, found) = self.find_counted(key)?;
        if !no_touch {
            store.touch(found.at, Access::Read);
        }
        Some((store, found))
    }

    /// Reads a key of any type.
    #[inline(always)]
    pub fn read_any(&mut self, key: Key) -> Option<Entry<'_>> {
        self.look_up(key).map(|(store, found)| store.entry(found.at))
    }

    #[inline(always)]
    pub fn read<T: Type>(&mut self, key: Key) -> Result<Option<T::Ref<'_>>> {
        let Some((store, found)) = self.look_up(key) else { return Ok(None) };
        checked::<T>(found.kind(), store.value(found)).map(Some)
    }

    /// Reads several keys at once, and stops at the first that is of none of these kinds.
    pub fn read_all_of(&mut self, keys: &[Key], kinds: &[Kind]) -> Result<SmallVec<[Option<Entry<'_>>; 4]>> {
        let mut all_fit = true;
        self.for_each(keys, |keyspace, key| {
            all_fit = all_fit && keyspace.read_any(key).is_none_or(|entry| kinds.contains(&entry.kind));
        });
        if all_fit { Ok(keys.iter().map(|&key| self.settled(key)).collect()) } else { Err(Error::WrongType) }
    }

    pub fn read_all<T: Type>(&mut self, keys: &[Key]) -> Result<SmallVec<[Option<T::Ref<'_>>; 4]>> {
        Ok(self.read_all_of(keys, &[T::KIND])?.into_iter().map(|entry| entry.map(|it| T::view(it.value))).collect())
    }

    /// A key that this command has looked up already, so that it is due only if it is hidden or ignored.
    pub fn settled(&self, key: Key) -> Option<Entry<'_>> {
        let store = &self.shards[position(self.shards, &self.env, key.hash)].store;
        let entry = store.find(self.caller.db, key.hash, key.name).map(|at| store.entry(at));
        entry.filter(|entry| self.due == Due::Ignore || !entry.deadline.has_passed(self.env.now))
    }

    /// Looks at a key, leaving no trace.
    #[inline]
    pub fn peek_any(&mut self, key: Key) -> Option<Entry<'_>> {
        self.locate(key).map(|(store, at)| store.entry(at))
    }

    #[inline]
    pub fn locate(&mut self, key: Key) -> Option<(&Store, Location)> {
        let shard = &mut *self.shards[position(self.shards, &self.env, key.hash)];
        shard.find(&self.env, self.caller.db, key, self.due).map(|(store, found)| (&*store, found.at))
    }

    /// Whether the key has expired, but is still there.
    pub fn is_hidden(&mut self, key: Key) -> bool {
        let db = self.caller.db;
        self.locate(key).is_none() && self.shard(key.hash).store.find(db, key.hash, key.name).is_some()
    }

    #[inline]
    pub fn peek<T: Type>(&mut self, key: Key) -> Result<Option<T::Ref<'_>>> {
        self.peek_any(key).map(|entry| checked::<T>(entry.kind, entry.value)).transpose()
    }

    #[inline(always)]
    fn open(&mut self, key: Key) -> (&mut Shard, &Env<'a>, Option<Found>) {
        let shard = &mut *self.shards[position(self.shards, &self.env, key.hash)];
        let policy = if self.due == Due::Ignore { Due::Ignore } else { Due::Remove };
        let found = shard.find(&self.env, self.caller.db, key, policy).map(|(_, found)| found);
        if let Some(found) = found {
            shard.store.touch(found.at, Access::Write);
        }
        (shard, &self.env, found)
    }

    /// Opens a key of any type for writing, if it exists.
    #[inline]
    pub fn write_any<'k>(&'k mut self, key: Key<'k>) -> Option<Writer<'k>> {
        let (shard, env, found) = self.open(key);
        Some(Writer::new(shard, env, key, found?, false))
    }

    #[inline(always)]
    pub fn write<'k, T: Type>(&'k mut self, key: Key<'k>) -> Result<Option<Writer<'k, T>>> {
        let (shard, env, found) = self.open(key);
        found.map(|found| Self::existing(shard, env, key, found)).transpose()
    }

    #[inline(always)]
    pub fn write_or_create<'k, T: Type>(&'k mut self, key: Key<'k>) -> Result<Writer<'k, T>> {
        let db = self.caller.db;
        let (shard, env, found) = self.open(key);
        if let Some(found) = found {
            return Self::existing(shard, env, key, found);
        }
        let found = insert(shard, db, key, Record::new(T::KIND, Payload::EMPTY));
        let mut writer = Writer::new(shard, env, key, found, true);
        T::initialize(&mut writer);
        Ok(writer)
    }

    #[inline(always)]
    fn existing<'k, T: Type>(shard: &'k mut Shard, env: &'k Env, key: Key<'k>, found: Found) -> Result<Writer<'k, T>> {
        if found.kind() != T::KIND {
            return Err(Error::WrongType);
        }
        Ok(Writer::new(shard, env, key, found, false))
    }

    /// Replaces whatever the key holds with `record`, which is not empty. The caller announces the event.
    #[inline(always)]
    pub fn put<'k>(&'k mut self, key: Key<'k>, record: Record) -> Writer<'k> {
        let (db, kind) = (self.caller.db, record.kind);
        let (shard, env, found) = self.open(key);
        let Some(found) = found else {
            let found = insert(shard, db, key, record);
            let mut writer = Writer::new(shard, env, key, found, true);
            writer.changed_quietly();
            return writer;
        };
        let mut writer = Writer::new(shard, env, key, found, false);
        if !env.settings.notify_keyspace_events.is_empty() {
            writer.announce(Event::OVERWRITTEN);
            if writer.kind() != kind {
                writer.announce(Event::TYPE_CHANGED);
            }
        }
        writer.overwrite(record);
        writer.changed_quietly();
        writer
    }

    /// Removes a key, with the event `del`. Returns whether it existed.
    #[inline]
    pub fn delete(&mut self, key: Key) -> bool {
        let (db, now, existed) = (self.caller.db, self.env.now, self.write_any(key).map(Writer::delete).is_some());
        if !existed {
            self.shard(key.hash).gauges.probe.note_unwanted(db, key.hash, now);
        }
        existed
    }

    /// Removes a key and returns what it held. The caller announces the event.
    pub fn take(&mut self, key: Key) -> Option<Record<'static>> {
        let db = self.caller.db;
        let (shard, env, found) = self.open(key);
        shard.gauges.note_removal(&shard.store, found?.at, key, Cause::Deleted, env.now);
        let record = shard.store.take(found?.at);
        shard.observers.key_changed(env, db, key.name);
        self.replicate();
        Some(record)
    }

    /// Leaves the change just made to `key` out of the snapshot schedule's count, as the second half of a move.
    pub fn uncount_change(&mut self, key: Key) {
        self.shard(key.hash).observers.changes -= 1;
    }

    /// Publishes an event about a key that is not open.
    pub fn announce(&self, key: Key, event: Event) {
        event.publish(&self.env, self.caller.db, key.name);
    }

    pub fn watch(&mut self, key: Key) -> Watch {
        let owned = OwnedKey(self.caller.db, key.name.into());
        // A key that has expired already must not count as changed when it is removed.
        let is_hidden = self.is_hidden(key);
        self.shard(key.hash).observers.watch(owned, is_hidden)
    }

    /// The room in the budget, after all that has been written under these leases.
    pub fn room(&mut self) -> isize {
        let budget = &self.env.services.budget;
        self.shards.iter_mut().for_each(|shard| shard.settle(budget));
        budget.room()
    }
}
