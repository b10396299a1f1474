//! Chooses which key to evict.
//!
//! Keys are met a bucket at a time, so that their cache misses overlap. The worst of those that a round meets become
//! candidates; each is evicted when its turn comes, unless it has been used meanwhile.

mod adaptive;
mod evictor;
mod frequency;
mod ghost;
mod miniature;
mod recency;
mod worth;

pub(crate) use evictor::Evictor;
use evictor::{Candidate, Population, Traits};
pub use frequency::frequency_gain;
pub use miniature::{Miniature, Row, push_frugally};
use rand::RngExt;

use crate::arena::Handle;
use crate::layout::{Header, Stamp};
use crate::store::TABLE_SHARE;
use crate::table::{Position, Table};
use crate::{Db, History, KeyHash, Location, Policy, Store, UnixMillis};

/// Where fewer than one key in this many may be evicted, the sweep would cross too many buckets without any.
const SPARSEST_SWEEP: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EvictionSettings {
    pub policy: Policy,
    pub samples: usize,
    pub lfu_log_factor: u32,
    pub lfu_decay_minutes: u32,
}

impl Default for EvictionSettings {
    fn default() -> Self {
        Self { policy: Policy::default(), samples: 5, lfu_log_factor: 10, lfu_decay_minutes: 1 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

impl Store {
    pub fn configure_eviction(&mut self, settings: EvictionSettings) {
        self.evictor.configure(settings);
    }

    /// Sets the time that accesses are stamped with.
    #[inline]
    pub fn set_time(&mut self, now: UnixMillis) {
        self.entries.eras.now = now;
        self.evictor.set_time(now);
    }

    /// Tells the eviction policy that a key was used.
    #[inline(always)]
    pub fn touch(&mut self, at: Location, access: Access) {
        let keys = self.len();
        let entry = self.entries.arena.get_mut(at.position.handle);
        let has_deadline = || Header::read(entry, &self.entries.eras).0.deadline.is_set();
        self.evictor.next_stamp(Stamp::read(entry), has_deadline, access, keys, &mut self.rng).write(entry);
    }

    #[inline]
    fn stamp(&self, at: Location) -> Stamp {
        Stamp::read(self.entries.arena.get(at.position.handle))
    }

    /// Meaningful under any policy but LFU.
    pub fn idle_seconds(&self, at: Location) -> u64 {
        self.evictor.idle_seconds(self.stamp(at))
    }

    /// On the scale of Redis's LFU counter. Meaningful under LFU and the adaptive policies.
    pub fn frequency(&self, at: Location) -> u8 {
        self.evictor.frequency(self.stamp(at))
    }

    /// What `policy` needs to go on where it left off.
    #[inline]
    pub(crate) fn history(&self, handle: Handle, policy: Policy) -> History {
        let stamp = || Stamp::read(self.entries.arena.get(handle));
        History {
            idle_seconds: policy.uses_idle_time().then(|| self.evictor.idle_seconds(stamp())),
            frequency: policy.uses_frequency().then(|| self.evictor.frequency(stamp())),
        }
    }

    /// Restores a key's history from whichever figures the policy uses.
    pub fn set_history(&mut self, at: Location, idle_seconds: Option<u64>, frequency: Option<u8>) {
        let stamp = self.evictor.restored(self.stamp(at), History { idle_seconds, frequency });
        stamp.write(self.entries.arena.get_mut(at.position.handle));
    }

    /// How many keys the policy may evict.
    pub fn evictable(&self) -> usize {
        match self.evictor.settings.policy {
            Policy::NoEviction => 0,
            policy if policy.is_volatile() => self.tables.iter().map(|table| table.expiring).sum(),
            _ => self.len(),
        }
    }

    fn evictable_in(&self, table: &Table) -> usize {
        if self.evictor.settings.policy.is_volatile() { table.expiring } else { table.len }
    }

    /// The key that should go next, for the caller to remove.
    pub fn victim(&mut self) -> Option<Location> {
        self.victim_with_hash().map(|(at, _)| at)
    }

    pub fn victim_with_hash(&mut self) -> Option<(Location, KeyHash)> {
        loop {
            while let Some(candidate @ Candidate { at, stamp, .. }) = self.evictor.candidates.pop() {
                if self.tables[at.db.index()].holds(at.position) {
                    let header = self.entries.header(at.position.handle);
                    if header.stamp == stamp && self.evictor.may_evict(header.deadline) {
                        let hash = self.entries.hash(at.position.handle);
                        self.evictor.note_evicted(&candidate, hash);
                        return Some((at, hash));
                    }
                }
            }
            match self.evictable() {
                0 => return None,
                evictable => self.find_candidates(evictable),
            }
        }
    }

    fn find_candidates(&mut self, evictable: usize) {
        let among = Population { keys: self.len(), evictable, bytes: self.usage().resident() };
        let (wanted, policy) = (self.evictor.begin_round(among), self.evictor.settings.policy);
        while self.evictor.candidates.len() < wanted {
            let db = self.random_database(evictable);
            let table = &mut self.tables[db.index()];
            let meet = |position: Position| {
                self.entries.arena.prefetch(position.handle);
                self.evictor.candidates.push(Candidate::unscored(Location { db, position }));
            };
            if policy.is_adaptive() && (!policy.is_volatile() || table.expiring >= table.len / SPARSEST_SWEEP) {
                table.sweep(policy.is_volatile(), meet);
            } else {
                table.sample(policy.is_volatile(), &mut self.rng, meet);
            }
        }
        self.evictor.end_round(among, &mut self.rng, |at| {
            let Header { stamp, deadline, .. } = self.entries.header(at.position.handle);
            let size = if policy.is_adaptive() { self.entries.footprint(at.position.handle) + TABLE_SHARE } else { 0 };
            Traits { stamp, deadline, size }
        });
    }

    /// A database, with odds in proportion to its evictable keys.
    fn random_database(&mut self, evictable: usize) -> Db {
        let mut rank = self.rng.random_range(0..evictable);
        let found = self.databases().find(|db| {
            let keys = self.evictable_in(&self.tables[db.index()]);
            let is_here = rank < keys;
            rank = rank.saturating_sub(keys);
            is_here
        });
        found.expect("the rank is below the total")
    }
}
