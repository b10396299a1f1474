//! Client-side caching: telling clients when what they have read is no longer true.
//!
//! A tracking client runs under leases, so a reply is in its buffer before anyone can change the key. Invalidations go
//! through its mailbox, which is emptied only between replies, and so never overtake the reply that they concern.

mod broadcast;
mod tracker;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use broadcast::Broadcast;
use parking_lot::RwLock;
use settings::Settings;
pub use tracker::{Mode, Redirect, Tracker};

use crate::Map;
use crate::clients::ClientId;

bitflags::bitflags! {
    /// What tracking asks of a connection's next command.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct TrackingFlags: u8 {
        const ON = 1;
        const REMEMBER_READS = 1 << 1;
        const NOLOOP = 1 << 2;
        /// CLIENT CACHING has reversed `REMEMBER_READS` for one command or transaction.
        const EXCEPTION = 1 << 3;
    }
}

impl TrackingFlags {
    pub fn set_exception(&mut self, holds: bool) {
        if self.contains(Self::EXCEPTION) != holds {
            self.toggle(Self::EXCEPTION | Self::REMEMBER_READS);
        }
    }
}

/// The clients that have tracking on.
#[derive(Default)]
pub struct Tracking {
    pub trackers: RwLock<Map<ClientId, Arc<Tracker>>>,
    count: AtomicUsize,
    /// Of all shards' tables of readers together.
    pub keys: AtomicUsize,
    pub bytes: AtomicUsize,
    pub broadcast: Broadcast,
}

impl Tracking {
    #[inline]
    pub fn clients(&self) -> usize {
        self.count.load(Relaxed)
    }

    pub fn keys(&self) -> usize {
        self.keys.load(Relaxed)
    }

    pub fn tracker(&self, id: ClientId) -> Option<Arc<Tracker>> {
        self.trackers.read().get(&id).cloned()
    }

    /// Turns tracking on, or replaces its options.
    pub fn start(&self, tracker: Tracker) {
        let (tracker, mut trackers) = (Arc::new(tracker), self.trackers.write());
        if let Some(earlier) = trackers.insert(tracker.client.id, tracker.clone()) {
            self.broadcast.remove(&earlier);
        }
        self.broadcast.add(&tracker);
        self.count.store(trackers.len(), Relaxed);
    }

    /// Its entries in the shards' tables are swept up later.
    pub fn stop(&self, client: ClientId) {
        let mut trackers = self.trackers.write();
        trackers.swap_remove(&client).inspect(|tracker| self.broadcast.remove(tracker));
        self.count.store(trackers.len(), Relaxed);
    }

    /// Tells every client to drop its whole cache.
    pub fn invalidate_all(&self, settings: &Settings) {
        self.trackers.read().values().for_each(|tracker| tracker.invalidate(settings, None));
    }
}
