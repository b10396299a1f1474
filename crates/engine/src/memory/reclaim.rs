//! Makes room: first from what is dead or wasted on any shard, and only then by evicting.

use rand::RngExt;
use store::Policy;

use crate::context::Env;
use crate::error::{Error, Result};
use crate::keyspace::Keyspace;
use crate::order::Reach;
use crate::shard::{Shard, ShardId};
use crate::worker::Runner;

/// The most evictions or other steps under one lease.
const MAX_STEPS: usize = 256;

impl Shard {
    /// Frees up to `bytes`. Returns false if it could do nothing.
    fn reclaim(&mut self, env: &Env, bytes: usize, may_evict: bool) -> bool {
        let before = self.store.usage().charged();
        let target = before.saturating_sub(bytes);
        self.store.free_sent_values(MAX_STEPS);
        let has_shrunk = self.store.shrink_tables();
        let steps = (0..MAX_STEPS).take_while(|_| {
            let usage = self.store.usage();
            usage.charged() > target
                && (self.store.free_garbage()
                    || (self.store.snapshot_holds_garbage() && self.store.advance_snapshot())
                    || self.expire_some(env)
                    || (usage.holes > usage.tolerated_holes() && self.store.compact())
                    || (may_evict && self.evict_one(env)))
        });
        steps.count() > 0 || has_shrunk || self.store.usage().charged() < before
    }
}

impl Keyspace<'_> {
    /// The room in the budget, after all that has been written under these leases.
    pub fn room(&mut self) -> isize {
        let budget = &self.env.engine.budget;
        self.shards.iter_mut().for_each(|shard| budget.settle(shard));
        budget.room()
    }
}

impl Runner<'_> {
    /// Makes sure that a write may go ahead and take `wanted` bytes. It may let go of the leases.
    #[inline]
    pub fn make_room(&mut self, wanted: usize) -> Result<()> {
        let room = self.engine().budget.room();
        if room >= 0 && room as usize >= wanted { Ok(()) } else { self.make_room_slowly(wanted) }
    }

    fn make_room_slowly(&mut self, wanted: usize) -> Result<()> {
        let budget = &self.engine().budget;
        // What can never fit must not empty the cache on its way to being refused.
        let is_hopeless = wanted > 0 && !budget.could_ever_hold(wanted);
        // Without eviction, nothing says that the debt of a lowered limit will ever be paid.
        let may_owe = self.settings().maxmemory_policy != Policy::NoEviction;
        while !is_hopeless && self.reclaim_somewhere(wanted)? {
            if budget.is_within_floor(wanted) && ((wanted == 0 && may_owe) || budget.room() >= wanted as isize) {
                return Ok(());
            }
        }
        if !is_hopeless && budget.room() >= wanted as isize { Ok(()) } else { Err(Error::OUT_OF_MEMORY) }
    }

    /// One step towards `wanted` bytes of room. Returns false if there is that much, or no shard can give any.
    pub fn reclaim_somewhere(&mut self, wanted: usize) -> Result<bool> {
        self.release();
        let engine = self.engine();
        let Ok(missing @ 1..) = usize::try_from(wanted as isize - engine.budget.room()) else { return Ok(false) };
        let bytes = missing.min(4 * engine.budget.grain()) + engine.budget.grain();
        for id in engine.shard_ids() {
            if engine.cell(id).summary.has_waste(self.now()) && self.reclaim_in(id, bytes, false)? {
                return Ok(true);
            }
        }
        while let Some(id) = self.shard_to_evict_from() {
            if self.reclaim_in(id, bytes, true)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Keys are spread evenly, so the shard with more of them has the older ones. Comparing bytes instead would empty
    /// a shard that holds one large value.
    fn shard_to_evict_from(&mut self) -> Option<ShardId> {
        let engine = self.engine();
        let evictable = |id: &ShardId| engine.cell(*id).summary.evictable();
        let other = ShardId(self.rng.random_range(0..engine.shards.len() as u16));
        let fuller = std::cmp::max_by_key(other, self.home(), evictable);
        std::iter::once(fuller).chain(engine.shard_ids()).find(|id| evictable(id) > 0)
    }

    fn reclaim_in(&mut self, id: ShardId, bytes: usize, may_evict: bool) -> Result<bool> {
        let mut reach = Reach::nothing(self.engine());
        reach.add_shard(id);
        self.lease(&reach)?;
        let (shards, env) = self.leased();
        let has_reclaimed = shards[0].reclaim(&env, bytes, may_evict);
        self.release();
        Ok(has_reclaimed)
    }
}
