//! One shard's table of who has read which key. As in Redis it goes by name alone, whatever the database.

use std::sync::atomic::Ordering::Relaxed;

use indexmap::map::RawEntryApiV1;
use indexmap::map::raw_entry_v1::RawEntryMut;
use services::clients::ClientId;
use services::tracking::Mode;
use services::{Env, Map};
use smallvec::SmallVec;
use store::pages::{prefetch, prefetch_start};
use store::{KeyHash, PREFETCHED};

use crate::key::Key;

/// The memory of a key besides its name, and of each of its readers, with the slack of their containers.
const PER_KEY: usize = 96;
const PER_READER: usize = 12;
/// The tables may take one part in this many of `maxmemory`.
const MEMORY_SHARE: usize = 10;

/// Most lie in the table itself, which spares a cache miss.
type Name = SmallVec<[u8; 24]>;
/// In ascending order.
type Ids = SmallVec<[ClientId; 2]>;

#[derive(Default)]
pub struct Readers {
    /// The client whose command is running, if it does not want to hear of its own changes.
    pub author: Option<ClientId>,
    /// By each key's [`KeyHash`], not by its own hasher.
    table: Map<Name, Ids>,
    items: usize,
    bytes: usize,
    /// The keys and bytes that the totals of all shards include.
    reported: (usize, usize),
    /// Where the choice of keys to give up goes on.
    trim_cursor: usize,
    sweep_cursor: usize,
}

impl Readers {
    /// The number of pairs of a key and a reader.
    pub fn items(&self) -> usize {
        self.items
    }

    /// The table counts as data. So an eviction of a tracked key frees memory, and never calls for another.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Brings the totals of all shards up to date.
    #[inline]
    pub fn report(&mut self, env: &Env) {
        if self.reported.1 != self.bytes {
            let (keys, bytes) = std::mem::replace(&mut self.reported, (self.table.len(), self.bytes));
            env.services.tracking.keys.fetch_add(self.table.len().wrapping_sub(keys), Relaxed);
            env.services.tracking.bytes.fetch_add(self.bytes.wrapping_sub(bytes), Relaxed);
        }
    }

    /// Overlaps the cache misses of looking up these keys.
    #[inline]
    pub fn prefetch(&self, hashes: impl Iterator<Item = KeyHash>) {
        if self.items > 0 {
            let likely = |hash: KeyHash| Some(self.table.raw_entry_v1().from_hash(hash.bits(), |_| true)?.1);
            let lists: SmallVec<[_; PREFETCHED]> = hashes.filter_map(likely).inspect(|&ids| prefetch(ids)).collect();
            lists.into_iter().for_each(|ids| prefetch_start(ids));
        }
    }

    pub fn remember(&mut self, env: &Env, key: Key, reader: ClientId) {
        let entry = self.table.raw_entry_mut_v1().from_hash(key.hash.bits(), |name| **name == *key.name);
        let index = entry.index();
        if let RawEntryMut::Vacant(entry) = entry {
            entry.insert_hashed_nocheck(key.hash.bits(), key.name.into(), Ids::new());
            self.account(1, key.name.len() as isize, 0);
        }
        let ids = &mut self.table[index];
        if let Err(place) = ids.binary_search(&reader) {
            ids.insert(place, reader);
            self.account(0, 0, 1);
            self.trim(env, 4);
        }
    }

    /// Tells all who track the key, except `author`.
    pub fn invalidate(&mut self, env: &Env, key: &[u8], author: Option<ClientId>) {
        if env.services.tracking.prefixes() > 0 {
            let pending = &mut *env.local.changed_keys.borrow_mut();
            env.services.tracking.registry().prefixes.note(env, pending, key, author);
        }
        let hash = env.services.hasher.hash(key).bits();
        if let Some(index) = self.table.raw_entry_v1().index_from_hash(hash, |name| **name == *key) {
            self.give_up(env, index, author);
        }
    }

    fn give_up(&mut self, env: &Env, index: usize, author: Option<ClientId>) {
        let (key, ids) = self.table.swap_remove_index(index).expect("the index is in the table");
        self.account(-1, -(key.len() as isize), -(ids.len() as isize));
        let trackers = &env.services.tracking.registry().trackers;
        let others = ids.iter().filter(|&&id| Some(id) != author).filter_map(|id| trackers.get(id));
        for tracker in others.filter(|tracker| tracker.mode != Mode::Broadcast) {
            tracker.invalidate(env.settings, Some(&[&key]));
        }
    }

    /// Invalidates up to `count` keys while the tables are over their limits.
    fn trim(&mut self, env: &Env, count: usize) {
        let (tracking, settings) = (&env.services.tracking, env.settings);
        let is_over = |own: &Self| {
            let keys = (tracking.keys() + own.table.len()).saturating_sub(own.reported.0);
            let bytes = (tracking.bytes.load(Relaxed) + own.bytes).saturating_sub(own.reported.1);
            (1..keys).contains(&settings.tracking_table_max_keys)
                || (1..bytes).contains(&(settings.maxmemory / MEMORY_SHARE))
        };
        for _ in 0..count.min(self.table.len()) {
            if !is_over(self) {
                break;
            }
            // The newest key takes the place of the one given up, so going round takes about the oldest.
            self.trim_cursor = (self.trim_cursor + 1) % self.table.len();
            self.give_up(env, self.trim_cursor, None);
        }
    }

    /// A slice of background work: follows a lowered limit, and forgets readers that have stopped tracking.
    pub fn sweep(&mut self, env: &Env) {
        const SLICE: usize = 2048;
        self.trim(env, SLICE);
        let trackers = &env.services.tracking.registry().trackers;
        let mut looked_at = 0;
        while looked_at < SLICE.min(self.items) {
            self.sweep_cursor = (self.sweep_cursor + 1) % self.table.len();
            let (key, ids) = self.table.get_index_mut(self.sweep_cursor).expect("the index is in the table");
            let (len, before) = (key.len() as isize, ids.len());
            ids.retain(|id| trackers.contains_key(id));
            ids.shrink_to_fit();
            let left = ids.len();
            looked_at += before;
            if left == 0 {
                self.table.swap_remove_index(self.sweep_cursor);
                self.account(-1, -len, -(before as isize));
            } else if left < before {
                self.account(0, 0, left as isize - before as isize);
            }
        }
        if self.table.capacity() > 64 + 4 * self.table.len() {
            self.table.shrink_to_fit();
        }
    }

    /// Forgets everything, once all clients have been told to.
    pub fn clear(&mut self) {
        (self.table, self.items, self.bytes) = Default::default();
    }

    fn account(&mut self, keys: isize, name_bytes: isize, items: isize) {
        let change = keys * PER_KEY as isize + name_bytes + items * PER_READER as isize;
        (self.bytes, self.items) = (self.bytes.wrapping_add_signed(change), self.items.wrapping_add_signed(items));
    }
}
