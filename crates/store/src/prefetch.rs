//! Loads what the next commands will need into the processor's cache, many at a time, so that their misses overlap.

use std::hint::black_box;

use arrayvec::ArrayVec;

use crate::pages::{CACHE_LINE, prefetch_start};
use crate::types::MapTable;
use crate::{Db, KeyHash, Store};

/// The most keys that are prefetched at once.
pub const PREFETCHED: usize = 64;
/// With less than this in large values, they stay in the processor's cache by themselves.
const CACHED_HEAP: usize = 1 << 20;

impl Store {
    /// Loads the buckets and then the entries of up to [`PREFETCHED`] keys.
    ///
    /// Each step is a loop of its own, and as short as can be. They are real loads: the processor drops prefetch
    /// instructions that come this fast.
    #[inline(always)]
    pub fn prefetch<'a>(keys: impl Iterator<Item = (&'a Self, Db, KeyHash)>) {
        let mut homes = ArrayVec::<_, PREFETCHED>::new();
        for (store, db, hash) in keys.take(PREFETCHED) {
            if let Some(home) = store.tables[db.index()].home_of(hash) {
                homes.push((store, home, hash));
            }
        }
        black_box(homes.iter().fold(0, |seen, (_, home, _)| seen ^ home.load()));
        let mut entries = ArrayVec::<_, PREFETCHED>::new();
        for &(store, home, hash) in &homes {
            match home.likely_entry(hash) {
                Some((_, handle)) => entries.push(store.entries.arena.get(handle)),
                None => {
                    store.evictor.prefetch(hash);
                    home.prefetch_bound(hash);
                }
            }
        }
        let mut seen = 0;
        for entry in entries {
            seen ^= entry[0] ^ entry[(entry.len() - 1).min(CACHE_LINE)];
            if entry.len() > 2 * CACHE_LINE {
                prefetch_start(&entry[2 * CACHE_LINE..]);
            }
        }
        black_box(seen);
    }

    /// After [`Self::prefetch`], loads the blocks in which large hashes, sets and sorted sets keep these elements.
    #[inline]
    pub fn prefetch_elements<'a>(&'a self, elements: impl Iterator<Item = (Db, KeyHash, &'a [u8])>) {
        if self.entries.heap_bytes() > CACHED_HEAP {
            let in_table = |(db, hash, element): (Db, KeyHash, &'a [u8])| {
                let handle = self.tables[db.index()].find_likely(hash)?.handle;
                Some((self.entries.value(handle, self.entries.shape(handle)).object()?, element))
            };
            MapTable::prefetch(elements.take(PREFETCHED).filter_map(in_table));
        }
    }
}
