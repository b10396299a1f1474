//! Client-side caching: telling clients when what they have read is no longer true.
//!
//! Invalidations go through a client's mailbox. That is emptied only when the replies of all its commands that have run
//! are in its buffer, so an invalidation never overtakes the reply that it concerns.

mod broadcast;
mod tracker;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

pub use broadcast::{ChangedKeys, Prefixes};
use crossbeam_utils::sync::{ShardedLock, ShardedLockReadGuard};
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

#[derive(Default)]
pub struct Registry {
    pub trackers: Map<ClientId, Arc<Tracker>>,
    pub prefixes: Prefixes,
}

/// The clients that have tracking on.
#[derive(Default)]
pub struct Tracking {
    /// Reading it writes nothing that other cores read.
    registry: ShardedLock<Registry>,
    count: AtomicUsize,
    /// Of all shards' tables of readers together.
    pub keys: AtomicUsize,
    pub bytes: AtomicUsize,
    prefixes: AtomicUsize,
}

impl Tracking {
    #[inline]
    pub fn clients(&self) -> usize {
        self.count.load(Relaxed)
    }

    pub fn keys(&self) -> usize {
        self.keys.load(Relaxed)
    }

    /// The number of distinct prefixes.
    #[inline]
    pub fn prefixes(&self) -> usize {
        self.prefixes.load(Relaxed)
    }

    pub fn registry(&self) -> ShardedLockReadGuard<'_, Registry> {
        self.registry.read().expect("a panic ends the process")
    }

    pub fn tracker(&self, id: ClientId) -> Option<Arc<Tracker>> {
        self.registry().trackers.get(&id).cloned()
    }

    /// Turns a client's tracking on or off, or replaces its options. Its entries in the shards' tables are swept up later.
    pub fn set(&self, client: ClientId, tracker: Option<Tracker>) {
        let Registry { trackers, prefixes } = &mut *self.registry.write().expect("a panic ends the process");
        if let Some(earlier) = trackers.swap_remove(&client) {
            prefixes.remove(&earlier);
        }
        if let Some(tracker) = tracker.map(Arc::new) {
            prefixes.add(&tracker);
            trackers.insert(client, tracker);
        }
        self.count.store(trackers.len(), Relaxed);
        self.prefixes.store(prefixes.count(), Relaxed);
    }

    /// Tells every client to drop its whole cache.
    pub fn invalidate_all(&self, settings: &Settings) {
        self.registry().trackers.values().for_each(|tracker| tracker.invalidate(settings, None));
    }
}
