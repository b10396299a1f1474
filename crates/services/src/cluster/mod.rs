//! This server's place in a cluster, as all threads share it.

mod relay;

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use cluster::{Cache, CacheId, HashSlot, Map, Member, Move, Slots};
use crossbeam_utils::CachePadded;
use parking_lot::{Mutex, RwLock};
pub use relay::Relay;
use settings::Settings;

/// What the server goes by.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct View {
    pub map: Arc<Map>,
    pub cache: CacheId,
    /// This server's, among the map's members.
    pub name: String,
    pub is_primary: bool,
    /// Their owner may be changing, so their commands wait.
    pub unsettled: Slots,
}

impl View {
    /// For a server that is the whole cluster.
    pub fn alone(member: Member) -> Self {
        let (name, cache) = (member.name.clone(), Cache { slots: Slots::all(), primary: member, ..Cache::default() });
        let map = Arc::new(Map { caches: [(CacheId(0), cache)].into(), ..Map::default() });
        Self { map, name, is_primary: true, ..Self::default() }
    }

    pub fn slots(&self) -> Slots {
        self.map.slots_of(self.cache)
    }

    pub fn export(&self) -> Option<&Move> {
        self.map.move_of(self.cache).filter(|it| self.is_primary && it.from == self.cache)
    }

    pub fn import(&self) -> Option<&Move> {
        self.map.move_of(self.cache).filter(|it| self.is_primary && it.to == self.cache)
    }

    /// All other nodes.
    pub fn peers(&self) -> impl Iterator<Item = &Member> {
        self.map.caches.values().flat_map(Cache::members).filter(|member| member.name != self.name)
    }
}

/// This server as the settings describe it. The IP address is empty if they give none.
pub fn announced(settings: &Settings) -> Member {
    let plain = [settings.cluster_announce_port, settings.port].map(|port| (port, settings.port));
    let tls = [settings.cluster_announce_tls_port, settings.cluster_announce_port, settings.tls_port];
    let tls = tls.map(|port| (port, settings.tls_port));
    let ports = if settings.tls_cluster { [&tls[..], &plain] } else { [&plain[..], &tls] }.concat();
    let port = ports.into_iter().find(|&(port, listening)| port != 0 && listening != 0).unwrap_or_default().0;
    let ip = settings.cluster_announce_ip.clone().unwrap_or_default();
    Member { name: format!("{ip}:{port}"), ip, port, hostname: settings.cluster_announce_hostname.clone() }
}

/// For INFO and the metrics. The counts are since the start.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    /// In the whole cluster.
    pub slots_to_move: usize,
    pub slots_imported: u64,
    pub slots_exported: u64,
    pub moves_cancelled: u64,
    /// Keys of other caches' slots that it has yet to remove.
    pub stray_keys: usize,
    /// What last went wrong, until it has gone right.
    pub error: Option<String>,
}

struct SharedSlots([AtomicU64; HashSlot::COUNT / 64]);

impl Default for SharedSlots {
    fn default() -> Self {
        Self([const { AtomicU64::new(0) }; _])
    }
}

impl SharedSlots {
    #[inline]
    fn contains(&self, slot: HashSlot) -> bool {
        self.0[slot.index() / 64].load(Acquire) >> (slot.index() % 64) & 1 == 1
    }

    fn set(&self, slots: &Slots) {
        let mut words = [0; HashSlot::COUNT / 64];
        slots.iter().for_each(|slot| words[slot.index() / 64] |= 1 << (slot.index() % 64));
        self.0.iter().zip(words).for_each(|(shared, word)| shared.store(word, Release));
    }
}

/// The view, and what a loop must know of it for each command, in a form that needs no lock.
#[derive(Default)]
pub struct Cluster {
    pub relay: Relay,
    pub progress: Mutex<Progress>,
    /// Counts the commands that have been answered with MOVED.
    pub redirections: CachePadded<AtomicU64>,
    view: RwLock<Arc<View>>,
    version: AtomicU64,
    own: SharedSlots,
    open: SharedSlots,
    arriving: SharedSlots,
    is_all_open: AtomicBool,
    is_standby: AtomicBool,
    is_handing_over: AtomicBool,
    is_importing: AtomicBool,
    has_lost_slots: AtomicBool,
}

impl Cluster {
    /// `None` outside cluster mode. With `cluster-map` it has no slots until it is given a view.
    pub fn new(settings: &Settings) -> Option<Box<Self>> {
        let cluster = settings.cluster_enabled.then(Box::<Self>::default)?;
        if settings.cluster_map.is_none() {
            cluster.install(View::alone(announced(settings)));
        }
        Some(cluster)
    }

    pub fn view(&self) -> Arc<View> {
        self.view.read().clone()
    }

    /// Calls that were admitted under the old view may still be on their way.
    pub fn install(&self, view: View) {
        let (mut current, own) = (self.view.write(), view.slots());
        let open = if view.is_primary { &own - &view.unsettled } else { Slots::default() };
        self.is_handing_over.store(!(&own & &view.unsettled).is_empty(), Release);
        self.is_all_open.store(open == Slots::all(), Release);
        self.is_standby.store(!view.is_primary, Release);
        self.own.set(&own);
        self.open.set(&open);
        self.relay.set_has_peers(view.peers().next().is_some());
        let has_lost_slots = !(&current.slots() - &own).is_empty();
        *current = Arc::new(view);
        self.version.fetch_add(1, AcqRel);
        self.has_lost_slots.fetch_or(has_lost_slots, Release);
    }

    /// Whether slots have gone to another cache since this was last asked.
    pub fn take_has_lost_slots(&self) -> bool {
        self.has_lost_slots.swap(false, AcqRel)
    }

    /// Whoever has read it finds that view in force, or a later one.
    #[inline]
    pub fn version(&self) -> u64 {
        self.version.load(Acquire)
    }

    /// Whether the slot is its cache's.
    #[inline]
    pub fn owns(&self, slot: HashSlot) -> bool {
        self.own.contains(slot)
    }

    /// Whether a command for the slot may run now, given whether a standby would do for it.
    #[inline]
    pub fn serves(&self, slot: HashSlot, takes_standby: impl FnOnce() -> bool) -> bool {
        self.open.contains(slot) || (self.is_standby.load(Acquire) && takes_standby() && self.owns(slot))
    }

    #[inline]
    pub fn serves_all(&self) -> bool {
        self.is_all_open.load(Acquire)
    }

    /// Whether commands wait for some of its own slots.
    #[inline]
    pub fn is_handing_over(&self) -> bool {
        self.is_handing_over.load(Acquire)
    }

    /// Until these slots are its own, only their source says which of their keys expire or are evicted.
    pub fn set_arriving(&self, slots: &Slots) {
        self.arriving.set(slots);
        self.is_importing.store(!slots.is_empty(), Release);
    }

    #[inline]
    pub fn is_importing(&self) -> bool {
        self.is_importing.load(Relaxed)
    }

    #[inline]
    pub fn is_arriving(&self, key: &[u8]) -> bool {
        self.is_importing() && self.arriving.contains(HashSlot::of(key))
    }
}
