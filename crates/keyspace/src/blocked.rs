//! All clients that wait for keys, across the shards.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use services::clients::ClientId;
use services::{Map, ShardId};
use store::KeyHash;

use crate::access::Keyspace;
use crate::key::{KeyRef, OwnedKey};
use crate::waiters::Waiter;

const FILTER_LEN: usize = 4096;

pub struct Blocked {
    by_client: Mutex<Map<ClientId, Arc<Waiter>>>,
    /// By the hash of a key, the shards that its waiters need where they need several, and how many need each.
    spans: Mutex<Map<u64, Map<ShardId, usize>>>,
    /// How many of those waiters there are for each group of hashes, so that most writes need not look.
    filter: Box<[AtomicU32; FILTER_LEN]>,
}

impl Default for Blocked {
    fn default() -> Self {
        let filter = Box::new([const { AtomicU32::new(0) }; FILTER_LEN]);
        Self { by_client: Mutex::default(), spans: Mutex::default(), filter }
    }
}

impl Blocked {
    pub fn count(&self) -> usize {
        self.by_client.lock().len()
    }

    pub fn waiter_of(&self, client: ClientId) -> Option<Arc<Waiter>> {
        self.by_client.lock().get(&client).cloned()
    }

    /// Visits the shards that a write to the key should hold, because a client that it may wake needs them.
    #[inline]
    pub fn for_each_spanned(&self, hash: KeyHash, visit: impl FnMut(ShardId)) {
        if self.filter[hash.bits() as usize % FILTER_LEN].load(Relaxed) > 0 {
            self.spans.lock().get(&hash.bits()).into_iter().flat_map(Map::keys).copied().for_each(visit);
        }
    }

    /// Queues a waiter on its keys.
    pub fn enlist(&self, keys: &mut Keyspace, waiter: &Arc<Waiter>) {
        for (name, hash) in &waiter.wait.keys {
            keys.shard(*hash).observers.waiters.add(OwnedKey(waiter.caller.db, name.clone()), waiter);
        }
        self.count_spans(waiter, 1);
        self.by_client.lock().insert(waiter.client.id, waiter.clone());
    }

    /// Ends the wait of one that the caller has claimed. It must still be [dequeued](Self::dequeue).
    pub fn end(&self, waiter: &Waiter) {
        self.count_spans(waiter, -1);
        self.by_client.lock().swap_remove(&waiter.client.id);
        waiter.state.release(true);
    }

    /// Takes it out of its queues on the leased shards.
    pub fn dequeue(keys: &mut Keyspace, waiter: &Waiter) {
        for (name, hash) in &waiter.wait.keys {
            if keys.reaches(*hash) {
                keys.shard(*hash).observers.waiters.remove(KeyRef(waiter.caller.db, name), waiter);
            }
        }
    }

    fn count_spans(&self, waiter: &Waiter, change: isize) {
        if waiter.shards.len() == 1 {
            return;
        }
        let mut spans = self.spans.lock();
        for (_, hash) in &waiter.wait.keys {
            self.filter[hash.bits() as usize % FILTER_LEN].fetch_add(change as u32, Relaxed);
            let needed = spans.entry(hash.bits()).or_default();
            for &id in waiter.shards.iter() {
                let count = needed.entry(id).or_default();
                *count = count.wrapping_add_signed(change);
            }
            needed.retain(|_, count| *count > 0);
            if needed.is_empty() {
                spans.swap_remove(&hash.bits());
            }
        }
    }
}
