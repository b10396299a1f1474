//! Keeps this server in a cluster. One thread runs the map's rules and talks to the store; see the crate `cluster`.

mod mover;
mod news;
mod relay;
pub mod shrink;
mod store;

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cluster::{CacheId, Facts, Member, Node, Orders, Reign, Request};
use engine::{Engine, Export, Membership, View, announced};
use mover::{Done, Mover, Task};
use news::News;
use settings::{Address, Settings};
use store::{Outcome, Store};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use crate::process::{Process, thread_for_lua};
use crate::standbys::{Door, Standbys};

/// Between looks at the server: usually, while slots are about to move, and while their commands wait.
const TICK: Duration = Duration::from_millis(100);
const QUICK_TICK: Duration = Duration::from_millis(5);
const QUICKEST_TICK: Duration = Duration::from_millis(1);

enum Event {
    Version(String),
    /// With whether the request was a write.
    Outcome(Outcome, bool),
    Leave,
    Look,
}

/// The rest of the process's hold on it.
#[derive(Clone)]
pub struct Handle {
    events: UnboundedSender<Event>,
    may_stop: Arc<AtomicBool>,
}

impl Handle {
    /// The process is to end. A cache that is being removed gives its slots away first.
    pub fn leave(&self) {
        _ = self.events.send(Event::Leave);
    }

    pub fn may_stop(&self) -> bool {
        self.may_stop.load(Acquire)
    }
}

/// `None` unless `cluster-map` is set.
pub fn start(engine: &'static Engine, process: &'static Process) -> Result<Option<Handle>> {
    let settings = engine.settings();
    let Some(place) = &settings.cluster_map else { return Ok(None) };
    let membership = engine.membership().context("cluster-map needs `cluster-enabled yes`")?;
    ensure!(!member(&settings).ip.is_empty(), "cluster-map needs cluster-announce-ip, or one address to bind");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let store = runtime.block_on(async { Store::open(place) }).context("cannot use cluster-map")?;

    let ((events, mut inbox), mover) = (unbounded_channel(), Arc::<Mover>::default());
    let handle = Handle { events, may_stop: Arc::default() };
    let (events, keys) = (handle.events.clone(), mover.clone());
    thread_for_lua("mover").spawn(move || keys.run(engine, membership, || _ = events.send(Event::Look)))?;
    let events = handle.events.clone();
    runtime.spawn(store.clone().watch(move |version| _ = events.send(Event::Version(version))));
    runtime.spawn(relay::serve(engine, membership));
    let (standbys, events) = (process.standbys.as_ref(), handle.events.clone());
    if let Some(mut views) = standbys.map(Standbys::subscribe) {
        runtime.spawn(async move { while views.changed().await.is_ok() && events.send(Event::Look).is_ok() {} });
    }

    let cache = CacheId(settings.cluster_cache);
    let (node, orders, export, news) = (Node::new(cache), Orders::default(), None, News::new(cache));
    let (start, reign, own) = (Instant::now(), Reign(rand::random()), handle.clone());
    let mut driver = Driver { engine, standbys, membership, mover, cache, node, orders, export, news, start, reign };
    let run = async move {
        loop {
            let patience = driver.step();
            if let Some(request) = driver.node.take_request() {
                let (store, events) = (store.clone(), own.events.clone());
                let is_write = matches!(request, Request::Write { .. });
                tokio::spawn(async move { _ = events.send(Event::Outcome(store.serve(request).await, is_write)) });
            }
            if driver.orders.may_stop && !own.may_stop.swap(true, Release) {
                process.wake_main();
            }
            if let Ok(Some(event)) = tokio::time::timeout(patience, inbox.recv()).await {
                driver.hear(event);
            }
        }
    };
    std::thread::Builder::new().name("cluster".into()).spawn(move || runtime.block_on(run))?;
    Ok(Some(handle))
}

/// This server, as the others are to know it. On Kubernetes it goes by its pod's name, which outlasts the address.
fn member(settings: &Settings) -> Member {
    let mut member = announced(settings);
    if member.ip.is_empty() {
        let mut bound = settings.bind.iter().filter_map(|address| address.parse::<IpAddr>().ok());
        let bound = bound.find(|ip| !ip.is_unspecified()).map(|ip| ip.to_string());
        member.ip = settings.replica_announce_ip.clone().or(bound).unwrap_or_default();
    }
    member.name = match settings.cluster_map.as_deref().is_some_and(Store::is_directory) {
        true => format!("{}:{}", member.ip, member.port),
        false => rustix::system::uname().nodename().to_string_lossy().split('.').take(1).collect(),
    };
    if settings.failover_lease.is_some() {
        // On the usual port a standby would relay, where it must redirect.
        member.port = settings.failover_port;
    }
    member
}

/// A standby announces what its primary does, but for its own name and address.
fn sibling(primary: &Member, standby: &failover::Member) -> Member {
    let hostname = primary.hostname.as_ref().map(|name| name.replacen(&primary.name, &standby.pod, 1));
    Member { name: standby.pod.clone(), ip: standby.address.to_string(), port: primary.port, hostname }
}

struct Driver {
    engine: &'static Engine,
    standbys: Option<&'static Standbys>,
    membership: Membership<'static>,
    mover: Arc<Mover>,
    cache: CacheId,
    node: Node,
    /// In force.
    orders: Orders,
    export: Option<Export>,
    news: News,
    start: Instant,
    /// Drawn once. Each epoch of failover makes another of it.
    reign: Reign,
}

impl Driver {
    fn hear(&mut self, event: Event) {
        match event {
            Event::Version(version) => self.node.announce(version),
            Event::Outcome((reply, complaint), is_write) => {
                self.news.note_store(is_write, complaint);
                self.node.receive(self.start.elapsed(), reply);
            }
            Event::Leave => self.node.leave(self.start.elapsed()),
            Event::Look => {}
        }
    }

    fn facts(&mut self, done: &Done) -> Facts {
        let (is_loading, (bytes, capacity)) = (self.membership.is_loading(), self.membership.fill());
        let is_founding = !self.orders.map.is_founded() && !is_loading;
        let (member, record) = (member(&self.engine.settings()), self.standbys.and_then(Standbys::own_record));
        let epoch = if self.standbys.is_some() { record.as_ref().map(|record| record.epoch) } else { Some(0) };
        Facts {
            reign: epoch.map(|epoch| Reign(self.reign.0 ^ u64::from(epoch))),
            is_fenced: self.standbys.is_some_and(|it| it.view().door != Door::Open) || self.membership.is_fenced(),
            standbys: record.iter().flat_map(|it| &it.standbys).map(|standby| sibling(&member, standby)).collect(),
            member,
            is_loading,
            follows_outsider: self.engine.replication().primary().is_some(),
            occupied: if is_founding { self.membership.occupied() } else { Default::default() },
            tidy_for: done.tidy_for.clone(),
            bytes,
            capacity,
            keeps_every_key: self.engine.settings().maxmemory_policy == ::store::Policy::NoEviction,
            redirections: self.membership.shared.redirections.load(Acquire),
            link: self.export.as_mut().map(|export| (export.id, export.look(self.engine, self.orders.hold))),
            ended_import: done.ended.as_ref().map(|(id, _)| *id),
        }
    }

    /// Returns how long it may be until the next.
    fn step(&mut self) -> Duration {
        let done = self.mover.done();
        let facts = self.facts(&done);
        let orders = self.node.step(self.start.elapsed(), &facts);
        let view = self.view(&orders, facts.member.name, &done);
        self.membership.install(view);
        let import = orders.import.clone().map(|offer| {
            let source = &orders.map.caches[&offer.from].primary;
            (offer, Address { host: source.ip.clone(), port: source.port })
        });
        self.mover.assign(Task { kept: orders.kept.clone(), import });
        if self.export.as_ref().map(|export| export.id) != orders.export.as_ref().map(|offer| offer.id) {
            self.export = orders.export.as_ref().map(|offer| Export::new(offer.id));
        }
        self.news.tell(&self.orders, &orders, &done, &mut self.membership.shared.progress.lock());
        self.orders = orders;
        match &self.export {
            Some(export) if export.is_ending() => QUICKEST_TICK,
            Some(_) => QUICK_TICK,
            None if self.orders.is_joining => QUICK_TICK * 4,
            None => TICK,
        }
    }

    fn view(&self, orders: &Orders, name: String, done: &Done) -> View {
        let Orders { map, is_primary, is_joining, hold, export, import, .. } = orders;
        let is_named = map.caches.get(&self.cache).is_some_and(|cache| cache.primary.name == name);
        let unsettled = match (export, import) {
            // There is nobody to send its clients to yet.
            _ if *is_joining || (is_named && !is_primary) => map.slots_of(self.cache),
            (Some(offer), _) if hold.is_some() => offer.slots.clone(),
            // The source may send clients here before this server has seen the map that says so.
            (_, Some(offer)) if done.copied == Some(offer.id) => offer.slots.clone(),
            _ => Default::default(),
        };
        View { map: map.clone(), cache: self.cache, name, is_primary: *is_primary, unsettled }
    }
}
