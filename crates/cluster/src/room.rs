//! Whether the caches that stay have room for the keys of those that are being removed.

use serde::{Deserialize, Serialize};

use crate::{Cache, CacheId, Goal, Map};

/// What a cache says of its memory, while others or itself have slots to give up for good.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Load {
    /// The bytes in an average slot, if it is being removed.
    pub per_slot: u64,
    /// How many more bytes it can take, if it stays and cannot evict.
    pub room: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the keys of the caches that are to be removed do not fit in maxmemory: cache {} would get about {:.1} MiB, has room \
     for {:.1} MiB, and does not evict", .cache.0, mib(*.needed), mib(*.room)
)]
pub struct Shortfall {
    pub cache: CacheId,
    pub needed: u64,
    pub room: u64,
}

fn mib(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

impl Goal {
    /// The caches that it leaves out, and that still have slots.
    pub fn givers<'m>(&self, map: &'m Map) -> impl Iterator<Item = &'m Cache> {
        map.caches.iter().filter(|(id, cache)| !self.includes(**id) && !cache.slots.is_empty()).map(|(_, cache)| cache)
    }

    /// `None` until every cache has told its load.
    pub fn fit(&self, map: &Map) -> Option<Result<(), Shortfall>> {
        let (mut bytes, mut slots) = (0_u64, 0);
        for giver in self.givers(map) {
            bytes = bytes.saturating_add(giver.load?.per_slot.saturating_mul(giver.slots.len() as u64));
            slots += giver.slots.len() as u64;
        }
        let mut shortfall = None;
        for (cache, due) in self.ids().zip(self.due(map)).filter(|_| slots > 0) {
            let taker = map.caches.get(&cache)?;
            let needed = bytes.div_ceil(slots).saturating_mul(due.saturating_sub(taker.slots.len()) as u64);
            let lack = taker.load?.room.filter(|&room| room < needed).map(|room| Shortfall { cache, needed, room });
            shortfall = shortfall.or(lack);
        }
        Some(shortfall.map_or(Ok(()), Err))
    }
}
