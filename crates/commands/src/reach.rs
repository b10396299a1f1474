//! Which shards a call needs.

use keyspace::Lease;
use services::ShardId;
use services::spec::Flags;
use smallvec::SmallVec;
use store::KeyHash;

use crate::call::Call;
use crate::server::Server;
use crate::session::Session;

/// The shards that a call needs.
pub struct Reach<'e> {
    pub server: &'e Server,
    /// In ascending order.
    shards: SmallVec<[ShardId; 8]>,
    is_everything: bool,
}

impl<'e> Reach<'e> {
    pub fn nothing(server: &'e Server) -> Self {
        Self { server, shards: SmallVec::new(), is_everything: false }
    }

    pub fn add_everything(&mut self) {
        self.is_everything = true;
    }

    pub fn add_shard(&mut self, id: ShardId) {
        if let Err(place) = self.shards.binary_search(&id) {
            self.shards.insert(place, id);
        }
    }

    pub fn add_key(&mut self, hash: KeyHash) {
        self.add_shard(self.server.services.shard_of(hash));
    }

    pub fn add_call(&mut self, session: &Session, call: Call) {
        let server = self.server;
        let may_write = !call.command.is(Flags::READONLY);
        self.is_everything |= call.command.is(Flags::ALL_SHARDS);
        call.for_each_hash(&server.services.hasher, |hash| {
            self.add_key(hash);
            // A client that this wakes is served under the same leases, and may need any shard.
            self.is_everything |= may_write && server.blocked.awaited.may_span_shards(hash);
        });
        if let Some(add_more) = call.command.reach {
            add_more(self, session, call);
        }
    }

    /// In ascending order.
    pub fn shards(&self) -> impl Iterator<Item = ShardId> {
        let (all, some) = if self.is_everything { (usize::MAX, &[][..]) } else { (0, &self.shards[..]) };
        self.server.services.shard_ids().take(all).chain(some.iter().copied())
    }

    pub fn is_within(&self, leases: &[Lease]) -> bool {
        leases.len() == self.server.services.shard_count()
            || self.shards().all(|id| leases.binary_search_by_key(&id, |shard| shard.id).is_ok())
    }
}
