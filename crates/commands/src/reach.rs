//! Which shards a call needs.

use keyspace::ShardSet;
use services::spec::Flags;
use store::KeyHash;

use crate::call::Call;
use crate::server::Server;
use crate::session::Session;

pub struct Reach<'e> {
    pub server: &'e Server,
    pub shards: ShardSet,
}

impl<'e> Reach<'e> {
    #[inline]
    pub fn of(server: &'e Server, session: &Session, call: Call) -> ShardSet {
        let mut reach = Self { server, shards: ShardSet::default() };
        reach.add_call(session, call);
        reach.shards
    }

    pub fn add_everything(&mut self) {
        if self.shards.len() < self.server.services.shard_count() {
            self.shards = self.server.services.shard_ids().collect();
        }
    }

    #[inline]
    pub fn add_key(&mut self, hash: KeyHash) {
        self.shards.insert(self.server.services.shard_of(hash));
    }

    pub fn add_call(&mut self, session: &Session, call: Call) {
        let (server, may_write) = (self.server, !call.command.is(Flags::READONLY));
        if call.command.is(Flags::ALL_SHARDS) {
            return self.add_everything();
        }
        call.for_each_hash(&server.services.hasher, |hash| {
            self.add_key(hash);
            if may_write {
                // A client that this wakes is served under the same leases.
                server.blocked.for_each_spanned(hash, |id| self.shards.insert(id));
            }
        });
        if let Some(add_more) = call.command.reach {
            add_more(self, session, call);
        }
    }
}
