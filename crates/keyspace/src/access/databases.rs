//! Operations on whole databases. Unless they say otherwise, they need every shard leased.

use cluster::HashSlot;
use rand::RngExt;
use services::Env;
use store::{Cursor, Db, Entry};

use super::Keyspace;
use crate::key::Key;
use crate::shard::Due;

/// Whether a key is of another cache's slot. Those that are arriving or have left are there, but not for clients.
fn is_stray(env: &Env, key: &[u8]) -> bool {
    env.services.cluster.as_ref().is_some_and(|cluster| !cluster.serves_all() && !cluster.owns(HashSlot::of(key)))
}

impl Keyspace<'_> {
    /// The number of keys on the leased shards, with those that are due but not yet removed.
    pub fn count(&self) -> usize {
        match self.env.services.cluster.as_ref().filter(|cluster| !cluster.serves_all()) {
            Some(cluster) => self.shards.iter().map(|shard| shard.count_in(&cluster.view().slots())).sum(),
            None => self.count_stored(),
        }
    }

    pub fn count_in(&self, slot: HashSlot) -> usize {
        let is_own = self.env.services.cluster.as_ref().is_some_and(|cluster| cluster.owns(slot));
        self.shards.iter().filter(|_| is_own).map(|shard| shard.slot_counts()[slot.index()] as usize).sum()
    }

    pub fn entries_in(&self, slot: HashSlot) -> impl Iterator<Item = Entry<'_>> {
        let is_own = self.count_in(slot) > 0;
        let entries = self.shards.iter().filter(move |_| is_own).flat_map(move |shard| {
            let entries = shard.store.entries(self.caller.db).filter(move |entry| HashSlot::of(entry.key) == slot);
            entries.take(shard.slot_counts()[slot.index()] as usize)
        });
        entries.filter(|entry| !entry.deadline.has_passed(self.env.now))
    }

    fn count_stored(&self) -> usize {
        self.shards.iter().map(|shard| shard.store.db_stats(self.caller.db).keys).sum()
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let entries = self.shards.iter().flat_map(|shard| shard.store.entries(self.caller.db));
        entries.filter(|entry| !entry.deadline.has_passed(self.env.now) && !is_stray(&self.env, entry.key))
    }

    /// Looks at about `count` keys and visits those that are `wanted`, or removes them if they have expired. It stops
    /// sooner once `visit` has returned false. It also stops at a shard that is not leased. Returns where to go on, or 0 at the end.
    pub fn scan(
        &mut self,
        cursor: u64,
        count: usize,
        wanted: impl Fn(&Entry) -> bool,
        mut visit: impl FnMut(Entry) -> bool,
    ) -> u64 {
        // A sparse table must not make one call long, but a small one should be done in one.
        let mut steps = count.saturating_mul(10).max(1024);
        let (mut index, mut cursor) = (Self::shard_of_cursor(cursor), Cursor::from_bits(cursor));
        let (mut seen, mut found, mut expired) = (0, Vec::new(), Vec::new());
        let (env, db, due) = (self.env, self.caller.db, self.due);
        while index < env.services.shard_count() {
            let shard = self.shards.iter_mut().find(|shard| shard.id.index() == index);
            let Some(shard) = shard.filter(|_| seen < count && steps > 0) else {
                return (index as u64) << Cursor::BITS | cursor.bits();
            };
            let next = shard.store.scan(db, cursor, |at| found.push(at));
            seen += found.len();
            steps -= 1;
            for entry in
                found.drain(..).map(|at| shard.store.entry(at)).filter(|it| wanted(it) && !is_stray(&env, it.key))
            {
                if entry.deadline.has_passed(env.now) {
                    expired.push(entry.key.to_vec());
                } else if !visit(entry) {
                    steps = 0;
                }
            }
            for name in expired.drain(..) {
                shard.find(&env, db, Key::new(&name, &env.services.hasher), due);
            }
            (index, cursor) = next.map_or((index + 1, Cursor::from_bits(0)), |next| (index, next));
        }
        0
    }

    /// The shard at which a cursor of [`Self::scan`] goes on.
    pub fn shard_of_cursor(cursor: u64) -> usize {
        (cursor >> Cursor::BITS) as usize
    }

    pub fn random_key(&mut self) -> Option<Vec<u8>> {
        let db = self.caller.db;
        /// Hidden keys stay, so drawing again might never end.
        const MOST_HIDDEN: usize = 100;
        let mut hidden = 0;
        while let total @ 1.. = self.count_stored() {
            if hidden == MOST_HIDDEN {
                return self.entries().next().map(|entry| entry.key.to_vec());
            }
            let mut rank = self.rng().random_range(0..total);
            let shard = self.shards.iter_mut().find(|shard| {
                let keys = shard.store.db_stats(db).keys;
                let is_here = rank < keys;
                rank = rank.saturating_sub(keys);
                is_here
            })?;
            let Some(at) = shard.store.random(db) else { continue };
            let name = shard.store.entry(at).key.to_vec();
            let is_stray = is_stray(&self.env, &name);
            if !is_stray && self.peek_any(self.key(&name)).is_some() {
                return Some(name);
            }
            hidden += usize::from(is_stray || self.due == Due::Hide);
        }
        None
    }

    /// Empties a database at once. Its memory is freed in slices afterwards.
    pub fn flush(&mut self, db: Db) {
        self.replicate();
        // What has arrived so far is no longer whole, so that import ends.
        self.env.services.cluster.iter().for_each(|cluster| cluster.set_arriving(&Default::default()));
        let had_keys = self.in_db(db).count() > 0;
        self.touch_observed(db);
        for shard in self.shards.iter_mut() {
            shard.observers.changes += shard.store.db_stats(db).keys as u64;
            shard.store.flush(db);
            shard.gauges.key_sizes.flush(db);
        }
        let is_all = self.shards.iter().all(|shard| shard.store.is_empty());
        if had_keys {
            self.shards.iter_mut().for_each(|shard| shard.gauges.probe.note_flushed(is_all));
            self.shards[0].gauges.probe.insight().flush((!is_all).then_some(db));
        }
    }

    pub fn swap(&mut self, a: Db, b: Db) {
        if a == b {
            return;
        }
        self.replicate();
        // A key that has expired must not arrive under a watched name, where its removal would count as a change.
        for (db, other) in [(a, b), (b, a)] {
            for name in self.observed(db) {
                let key = self.key(&name);
                self.in_db(other).peek_any(key);
            }
        }
        [a, b].into_iter().for_each(|db| self.touch_observed(db));
        for shard in self.shards.iter_mut() {
            shard.observers.changes += 1;
            shard.store.swap(a, b);
            shard.gauges.key_sizes.swap(a, b);
            shard.sizes.note_database(a.max(b));
        }
        self.shards[0].gauges.probe.insight().swap(a, b);
        self.invalidate_all();
        [a, b].into_iter().for_each(|db| self.touch_observed(db));
    }

    /// Has every tracking client drop its cache. Call it once after flushing.
    pub fn invalidate_all(&mut self) {
        self.env.services.tracking.invalidate_all(self.env.settings);
        self.shards.iter_mut().for_each(|shard| shard.observers.readers.clear());
    }

    fn observed(&self, db: Db) -> Vec<Box<[u8]>> {
        self.shards.iter().flat_map(|shard| shard.observers.keys_in(db)).collect()
    }

    /// Reports as changed each key of `db` that exists and is watched or waited for.
    fn touch_observed(&mut self, db: Db) {
        for name in self.observed(db) {
            let (key, env) = (self.key(&name), self.env);
            if self.in_db(db).peek_any(key).is_some() {
                self.shard(key.hash).observers.key_changed(&env, db, &name);
            }
        }
    }
}
