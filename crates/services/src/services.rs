//! All services together.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use replication::ReplicationId;
use settings::Settings;
use store::{KeyHash, KeyHasher, UnixMillis};

use crate::budget::Budget;
use crate::clients::{Clients, Pause};
use crate::cluster::Cluster;
use crate::diagnostics::{HotKeys, LatencyEvents, Monitors, SlowLog};
use crate::loops::LoopHandle;
use crate::pubsub::PubSub;
use crate::replicas::{Replicas, Role};
use crate::spec::Specs;
use crate::stats::Counters;
use crate::tracking::Tracking;
use crate::users::Access;
use crate::{Host, Moment, ShardId};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Clients choose features by this.
pub const REDIS_VERSION: &str = "7.4.0";

bitflags::bitflags! {
    /// States of the whole server. Normally there is none, which one load can tell.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Conditions: u8 {
        const LOADING = 1;
        /// A script has run past `busy-reply-threshold`.
        const BUSY = 1 << 1;
        const STOPPING = 1 << 2;
        /// A shard is running out of handles for its entries.
        const AT_CAPACITY = 1 << 3;
        const PAUSED = 1 << 6;
        const MONITORED = 1 << 7;
    }
}

pub struct Services {
    pub host: Arc<dyn Host>,
    pub hasher: KeyHasher,
    pub seed: u64,
    pub loops: Box<[Arc<LoopHandle>]>,
    /// One for each loop, and the last for the link to a primary.
    pub counters: Box<[CachePadded<Counters>]>,
    pub budget: Budget,
    pub clients: Clients,
    /// `None` outside cluster mode.
    pub cluster: Option<Box<Cluster>>,
    pub pubsub: PubSub,
    pub tracking: Tracking,
    pub access: Access,
    pub pause: Pause,
    pub replicas: Replicas,
    pub monitors: Monitors,
    pub slowlog: SlowLog,
    pub latency: LatencyEvents,
    pub hot_keys: HotKeys,
    pub is_active_expiry_off: AtomicBool,
    settings: Mutex<Arc<Settings>>,
    settings_version: AtomicU64,
    conditions: AtomicU8,
}

impl Services {
    /// `settings.shards` must be at least 1. All randomness comes from `seed`.
    pub fn new(specs: Specs, settings: Settings, host: Arc<dyn Host>, seed: u64) -> Self {
        let mut rng = SmallRng::seed_from_u64(seed);
        let hasher = KeyHasher::new(rng.random());
        Self {
            loops: (0..settings.shards)
                .map(|index| LoopHandle::new(ShardId(index as u16), host.clone()).into())
                .collect(),
            counters: (0..=settings.shards).map(|_| Counters::new(specs.len()).into()).collect(),
            budget: Budget::new(&settings, host.memory().anonymous),
            clients: Clients::default(),
            cluster: Cluster::new(&settings),
            pubsub: PubSub::default(),
            tracking: Tracking::default(),
            access: Access::new(specs, &settings),
            pause: Pause::default(),
            replicas: Replicas::new(ReplicationId::new(SmallRng::seed_from_u64(!seed).random()), &settings),
            monitors: Monitors::default(),
            slowlog: SlowLog::default(),
            hot_keys: HotKeys::new(settings.shards),
            latency: LatencyEvents::default(),
            is_active_expiry_off: AtomicBool::new(false),
            settings: Mutex::new(Arc::new(settings)),
            settings_version: AtomicU64::new(0),
            conditions: AtomicU8::new(0),
            host,
            hasher,
            seed: rng.random(),
        }
    }

    pub fn shard_ids(&self) -> impl ExactSizeIterator<Item = ShardId> + Clone + use<> {
        (0..self.loops.len() as u16).map(ShardId)
    }

    #[inline]
    pub fn shard_count(&self) -> usize {
        self.loops.len()
    }

    /// The router.
    #[inline]
    pub fn shard_of(&self, hash: KeyHash) -> ShardId {
        ShardId(hash.part(self.loops.len()) as u16)
    }

    /// Its role, and the version of its view of the cluster. While these stay, so does what it may serve.
    #[inline]
    pub fn standing(&self) -> (Role, u64) {
        (self.replicas.role(), self.cluster.as_ref().map_or(0, |cluster| cluster.version()))
    }

    /// Has a loop take a turn soon.
    pub fn ring(&self, home: ShardId) {
        self.loops[home.index()].ring();
    }

    /// Has every loop return its free memory to the system.
    pub fn request_purge(&self) {
        self.budget.request_purge();
        self.ring_all();
    }

    pub fn wall_millis(&self) -> UnixMillis {
        UnixMillis(self.host.wall_time().as_millis() as i64)
    }

    #[inline(always)]
    pub fn observe<'a>(&self, moment: impl FnOnce() -> Moment<'a>) {
        if cfg!(debug_assertions) {
            self.host.observe(moment());
        }
    }

    /// Ends CLIENT PAUSE if it is over at `uptime`, or else returns when it will be.
    pub fn end_pause_by(&self, uptime: Duration) -> Option<Duration> {
        self.pause.end_by(uptime, |is_paused| self.announce_pause(is_paused))
    }

    pub fn ring_all(&self) {
        self.shard_ids().for_each(|id| self.ring(id));
    }

    #[inline]
    pub fn conditions(&self) -> Conditions {
        Conditions::from_bits_retain(self.conditions.load(Acquire))
    }

    pub fn set_condition(&self, condition: Conditions, holds: bool) {
        if holds {
            self.conditions.fetch_or(condition.bits(), Release);
        } else {
            self.conditions.fetch_and(!condition.bits(), Release);
        }
    }

    #[inline]
    pub fn expires_actively(&self) -> bool {
        !self.is_active_expiry_off.load(Relaxed)
            && !self.is_importing()
            && !self.keeps_keys()
            && !self.conditions().intersects(Conditions::LOADING | Conditions::STOPPING)
    }

    /// Whether slots are arriving from another cache, which alone says when their keys expire.
    #[inline]
    pub fn is_importing(&self) -> bool {
        self.cluster.as_ref().is_some_and(|cluster| cluster.is_importing())
    }

    /// Whether keys are arriving in bulk: from a file, a primary or another cache.
    pub fn is_filling(&self) -> bool {
        self.conditions().contains(Conditions::LOADING) || self.is_importing()
    }

    /// Whether no key may expire or be evicted. On a replica only its primary decides that.
    #[inline]
    pub fn keeps_keys(&self) -> bool {
        self.is_paused() || self.replicas.is_replica()
    }

    /// Holds back writes, expiry and eviction for a failover, whatever CLIENT PAUSE does.
    pub fn hold_writes(&self, holds: bool) {
        self.pause.set_handover(holds, |is_paused| self.announce_pause(is_paused));
    }

    fn announce_pause(&self, is_paused: bool) {
        self.set_condition(Conditions::PAUSED, is_paused);
        self.ring_all();
    }

    #[inline]
    pub fn is_paused(&self) -> bool {
        self.conditions().contains(Conditions::PAUSED)
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.settings.lock().clone()
    }

    /// Changes with the settings, so that a loop can keep a copy of its own.
    #[inline]
    pub fn settings_version(&self) -> u64 {
        self.settings_version.load(Acquire)
    }

    pub fn replace_settings(&self, settings: Settings) {
        self.install_settings(&mut self.settings.lock(), settings);
    }

    /// Has the host derive its part of the settings again.
    pub fn rederive_settings(&self) {
        let mut current = self.settings.lock();
        let settings = Settings::clone(&current);
        self.install_settings(&mut current, settings);
    }

    fn install_settings(&self, current: &mut Arc<Settings>, mut settings: Settings) {
        self.host.derive(&mut settings);
        self.budget.configure(&settings);
        self.replicas.configure(&settings, self.host.uptime());
        *current = Arc::new(settings);
        self.settings_version.fetch_add(1, Release);
        self.ring_all();
    }
}
