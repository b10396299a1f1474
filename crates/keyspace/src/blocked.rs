//! All clients that wait for keys, across the shards.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use services::Map;
use services::clients::ClientId;
use store::KeyHash;

use crate::access::Keyspace;
use crate::key::{KeyRef, OwnedKey};
use crate::waiters::Waiter;

#[derive(Default)]
pub struct Blocked {
    pub awaited: AwaitedKeys,
    by_client: Mutex<Map<ClientId, Arc<Waiter>>>,
}

fn weight(waiter: &Waiter) -> u64 {
    1 + if waiter.shards.len() > 1 { AwaitedKeys::SPANNING } else { 0 }
}

impl Blocked {
    pub fn count(&self) -> usize {
        self.by_client.lock().len()
    }

    pub fn waiter_of(&self, client: ClientId) -> Option<Arc<Waiter>> {
        self.by_client.lock().get(&client).cloned()
    }

    /// Queues a waiter on its keys.
    pub fn enlist(&self, keys: &mut Keyspace, waiter: &Arc<Waiter>) {
        for (name, hash) in &waiter.wait.keys {
            keys.shard(*hash).observers.waiters.add(OwnedKey(waiter.caller.db, name.clone()), waiter);
            self.awaited.counter(*hash).fetch_add(weight(waiter), Relaxed);
        }
        self.by_client.lock().insert(waiter.client.id, waiter.clone());
    }

    /// Takes it out of its queues. Returns false if that was done already.
    pub fn withdraw(&self, keys: &mut Keyspace, waiter: &Waiter) -> bool {
        for (name, hash) in &waiter.wait.keys {
            if !keys.shard(*hash).observers.waiters.remove(KeyRef(waiter.caller.db, name), waiter) {
                return false;
            }
            self.awaited.counter(*hash).fetch_sub(weight(waiter), Relaxed);
        }
        self.by_client.lock().swap_remove(&waiter.client.id);
        true
    }
}

/// Tells without a lease whether a write may wake someone, and so should be a joint step. It may say so wrongly.
pub struct AwaitedKeys {
    /// By hash: the waiters in the low half, and in the high half those of them that need several shards.
    counters: Box<[AtomicU64; Self::LEN]>,
}

impl Default for AwaitedKeys {
    fn default() -> Self {
        Self { counters: Box::new([const { AtomicU64::new(0) }; Self::LEN]) }
    }
}

impl AwaitedKeys {
    const LEN: usize = 1024;
    const SPANNING: u64 = 1 << 32;

    #[inline]
    fn counter(&self, hash: KeyHash) -> &AtomicU64 {
        &self.counters[hash.bits() as usize % Self::LEN]
    }

    #[inline]
    pub fn may_include(&self, hash: KeyHash) -> bool {
        self.counter(hash).load(Relaxed) > 0
    }

    #[inline]
    pub fn may_span_shards(&self, hash: KeyHash) -> bool {
        self.counter(hash).load(Relaxed) >= Self::SPANNING
    }
}
