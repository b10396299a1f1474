//! Some of the shards.

use std::ops::Deref;

use services::ShardId;
use smallvec::SmallVec;

use crate::shard::Lease;

/// In ascending order.
#[derive(Clone, Default)]
pub struct ShardSet(SmallVec<[ShardId; 8]>);

impl ShardSet {
    #[inline]
    pub fn insert(&mut self, id: ShardId) {
        if let Err(place) = self.0.binary_search(&id) {
            self.0.insert(place, id);
        }
    }

    #[inline]
    pub fn is_within(&self, leases: &[Lease]) -> bool {
        self.0.iter().all(|id| leases.binary_search_by_key(id, |shard| shard.id).is_ok())
    }
}

impl Deref for ShardSet {
    type Target = [ShardId];

    #[inline]
    fn deref(&self) -> &[ShardId] {
        &self.0
    }
}

impl Extend<ShardId> for ShardSet {
    fn extend<I: IntoIterator<Item = ShardId>>(&mut self, ids: I) {
        ids.into_iter().for_each(|id| self.insert(id));
    }
}

impl FromIterator<ShardId> for ShardSet {
    fn from_iter<I: IntoIterator<Item = ShardId>>(ids: I) -> Self {
        let mut set = Self::default();
        set.extend(ids);
        set
    }
}
