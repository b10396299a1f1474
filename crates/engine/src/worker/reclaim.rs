//! Makes room: first from what is dead or wasted on any shard, and only then by evicting.

use rand::RngExt;
use store::Policy;

use crate::worker::Runner;
use commands::Reach;
use services::ShardId;
use services::error::{Error, Result};

impl Runner<'_> {
    /// Makes sure that a write may go ahead and take `wanted` bytes. It may let go of the leases.
    #[inline]
    pub fn make_room(&mut self, wanted: usize) -> Result<()> {
        let room = self.engine().services().budget.room();
        if room >= 0 && room as usize >= wanted { Ok(()) } else { self.make_room_slowly(wanted) }
    }

    fn make_room_slowly(&mut self, wanted: usize) -> Result<()> {
        let budget = &self.engine().services().budget;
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
        let Ok(missing @ 1..) = usize::try_from(wanted as isize - engine.services().budget.room()) else {
            return Ok(false);
        };
        let bytes = missing.min(4 * engine.services().budget.grain()) + engine.services().budget.grain();
        for id in engine.shard_ids() {
            if engine.server.shards.cell(id).summary.has_waste(self.now()) && self.reclaim_in(id, bytes, false)? {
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
        let evictable = |id: &ShardId| engine.server.shards.cell(*id).summary.evictable();
        let other = ShardId(self.rng.random_range(0..engine.services().shard_count() as u16));
        let fuller = std::cmp::max_by_key(other, self.home(), evictable);
        std::iter::once(fuller).chain(engine.shard_ids()).find(|id| evictable(id) > 0)
    }

    fn reclaim_in(&mut self, id: ShardId, bytes: usize, may_evict: bool) -> Result<bool> {
        let mut reach = Reach::nothing(&self.engine().server);
        reach.add_shard(id);
        self.lease(&reach)?;
        let (shards, env) = self.leased();
        let has_reclaimed = shards[0].reclaim(&env, bytes, may_evict);
        self.release();
        Ok(has_reclaimed)
    }
}
