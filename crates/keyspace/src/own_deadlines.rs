//! The keys that have a TTL from the clients of a writable replica. No primary will say when those have expired.

use indexmap::IndexSet;
use services::Env;
use store::{Db, allocation_size};

use crate::key::{Key, KeyRef, OwnedKey};
use crate::shard::{Due, Shard};

#[derive(Default)]
pub(crate) struct OwnDeadlines {
    keys: IndexSet<OwnedKey>,
    /// Goes round them.
    hand: usize,
    pub bytes: usize,
}

fn cost(name: &[u8]) -> usize {
    // With its hash and its index, in collections that are half full.
    allocation_size(name.len()) + 2 * (size_of::<OwnedKey>() + 2 * size_of::<usize>())
}

impl Shard {
    /// A client of this replica has changed the key.
    pub fn note_own_write(&mut self, env: &Env, db: Db, key: Key) {
        if self.has_deadline(env, db, key, Due::Ignore) && !self.own_deadlines.keys.contains(&KeyRef(db, key.name)) {
            self.own_deadlines.keys.insert(OwnedKey(db, key.name.into()));
            self.own_deadlines.bytes += cost(key.name);
            // So they go as fast as they come, however fast that is.
            self.expire_own(env, 4);
        }
    }

    /// Looks at up to `count` of those keys, and removes what is due.
    pub fn expire_own(&mut self, env: &Env, count: usize) {
        let mut own = std::mem::take(&mut self.own_deadlines);
        for _ in 0..count.min(own.keys.len()) {
            own.hand %= own.keys.len();
            let OwnedKey(db, name) = &own.keys[own.hand];
            if self.has_deadline(env, *db, Key::new(name, &env.services.hasher), Due::Remove) {
                own.hand += 1;
            } else {
                own.bytes -= cost(name);
                own.keys.swap_remove_index(own.hand);
            }
        }
        if own.keys.len() < own.keys.capacity() / 4 {
            own.keys.shrink_to_fit();
        }
        if env.services.replicas.is_replica() {
            self.own_deadlines = own;
        }
    }

    fn has_deadline(&mut self, env: &Env, db: Db, key: Key, policy: Due) -> bool {
        let entry = self.find(env, db, key, policy).map(|(store, found)| store.entry(found.at));
        entry.is_some_and(|entry| entry.deadline.is_set() || entry.field_deadline.is_set())
    }
}
