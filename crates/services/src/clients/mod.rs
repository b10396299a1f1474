//! Connections as other threads see them: the list of all, and their mailboxes.

mod client;
mod mailbox;
mod pause;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

pub use client::{Activity, Client, ClientId, Party, Signal};
use parking_lot::Mutex;
pub use pause::{Held, Pause};

#[derive(Default)]
pub struct Clients {
    all: Mutex<BTreeMap<ClientId, Arc<Client>>>,
    last_id: AtomicU64,
    memory: AtomicUsize,
}

impl Clients {
    pub fn next_id(&self) -> ClientId {
        ClientId(self.last_id.fetch_add(1, Relaxed) + 1)
    }

    /// Returns false if there are `limit` already.
    pub fn register(&self, client: &Arc<Client>, limit: usize) -> bool {
        let mut all = self.all.lock();
        all.len() < limit && all.insert(client.id, client.clone()).is_none()
    }

    pub fn unregister(&self, client: &Client) {
        self.charge(client, 0);
        self.all.lock().remove(&client.id);
    }

    pub fn count(&self) -> usize {
        self.all.lock().len()
    }

    pub fn get(&self, id: ClientId) -> Option<Arc<Client>> {
        self.all.lock().get(&id).filter(|client| !client.is_doomed()).cloned()
    }

    /// Oldest first.
    pub fn list(&self) -> Vec<Arc<Client>> {
        self.all.lock().values().filter(|client| !client.is_doomed()).cloned().collect()
    }

    /// The memory of all connections.
    pub fn memory(&self) -> usize {
        self.memory.load(Relaxed)
    }

    /// Records what a connection holds now, and returns whether that has grown. Only its own loop calls this.
    #[inline]
    pub fn charge(&self, client: &Client, bytes: usize) -> bool {
        let before = client.memory.load(Relaxed);
        if before != bytes {
            client.memory.store(bytes, Relaxed);
            self.memory.fetch_add(bytes.wrapping_sub(before), Relaxed);
        }
        bytes > before
    }

    /// Closes connections until the rest fit in `maxmemory-clients`: the largest first, and those that are behind with
    /// reading before any that keep up.
    /// Returns how many.
    pub fn enforce_limit(&self, limit: usize) -> usize {
        let mut closed = 0;
        if self.memory() <= limit {
            return closed;
        }
        let mut clients: Vec<_> = self.list().into_iter().map(|client| (client.memory.load(Relaxed), client)).collect();
        let mut total: usize = clients.iter().map(|(memory, _)| memory).sum();
        clients.retain(|(_, client)| !client.no_evict.load(Relaxed));
        clients.sort_by_cached_key(|(memory, client)| (client.activity.lock().output_bytes > 0, *memory));
        while total > limit
            && let Some((memory, client)) = clients.pop()
        {
            log::warn!(
                "Closing client {} ({memory} bytes): clients have passed maxmemory-clients",
                client.peer.address
            );
            closed += 1;
            client.signal(Signal::Close);
            total -= memory;
        }
        closed
    }
}
