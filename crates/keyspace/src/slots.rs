//! A shard's keys by hash slot, in cluster mode.

use cluster::{HashSlot, Slots};
use insight::Cause;
use services::Env;
use store::{Cursor, Db, KeyHash, Location, Store};

use crate::effects::EffectLog;
use crate::key::Key;
use crate::shard::Shard;

/// The source's next commands may build on such a key, so it must not be evicted.
#[inline]
pub(crate) fn is_arriving(env: &Env, store: &Store, at: Location) -> bool {
    env.services
        .cluster
        .as_ref()
        .is_some_and(|cluster| cluster.is_importing() && cluster.is_arriving(store.entry(at).key))
}

/// For when the policy's choice keeps falling on keys that are arriving, as it may if it goes by TTL.
#[cold]
pub(crate) fn any_victim(env: &Env, store: &mut Store, spared: &[KeyHash]) -> Option<(Location, KeyHash)> {
    const ATTEMPTS: usize = 256;
    let attempts = if env.services.is_importing() && store.evictable() > 0 { ATTEMPTS } else { 0 };
    (0..attempts).find_map(|_| {
        let at = store.random(Db(0)).filter(|&at| !is_arriving(env, store, at))?;
        let (entry, policy) = (store.entry(at), env.settings.maxmemory_policy);
        let hash = env.services.hasher.hash(entry.key);
        ((entry.deadline.is_set() || !policy.is_volatile()) && !spared.contains(&hash)).then_some((at, hash))
    })
}

impl Shard {
    /// It is empty outside cluster mode.
    pub fn slot_counts(&self) -> &[u32] {
        self.store.tally.as_ref().map_or(&[], |tally| tally.counts())
    }

    pub fn count_in(&self, slots: &Slots) -> usize {
        let ranges = slots.ranges().map(|(first, last)| &self.slot_counts()[first.index()..=last.index()]);
        ranges.map(|counts| counts.iter().sum::<u32>() as usize).sum()
    }

    /// Scans so many groups of keys, and removes those outside the `kept` slots. They live on elsewhere, so only replicas
    /// are told. Returns their number, and where to go on.
    pub fn remove_strays(&mut self, env: &Env, kept: &Slots, from: Cursor, groups: usize) -> (usize, Option<Cursor>) {
        let (mut found, mut cursor) = (Vec::new(), Some(from));
        for _ in 0..groups {
            cursor = cursor.and_then(|cursor| self.store.scan(Db(0), cursor, |at| found.push(at)));
        }
        found.retain(|&at| !kept.contains(HashSlot::of(self.store.entry(at).key)));
        if let Some(log) = EffectLog::open(env, Db(0)) {
            let mut removal = log.begin();
            removal.loose(true).word("UNLINK").needs_more().words(found.iter().map(|&at| self.store.entry(at).key));
        }
        for &at in &found {
            let key = Key::new(self.store.entry(at).key, &env.services.hasher);
            self.gauges.note_removal(&self.store, at, key, Cause::Deleted, env.now);
            self.store.remove(at);
        }
        self.observers.changes += found.len() as u64;
        (found.len(), cursor)
    }
}
