//! The thread that feeds the rules with time, heartbeats and the API server's replies.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Context;
use engine::Engine;
use failover::{Envelope, Node, Record, Reply};
use kubernetes::{Api, Error, Lease};
use tokio::net::UdpSocket;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::steering::Steering;
use super::{Door, Relay, Standbys, View, adoption, routes};
use crate::process::Process;

const MAX_MESSAGE: usize = 4 << 10;
const MAX_WAITING_EVENTS: usize = 64;
/// After `failover-timeout`, for the last write to the Lease.
const LAST_WORDS: Duration = Duration::from_secs(2);

enum Event {
    Message(Box<Envelope>),
    Reply(Result<Reply, Error>),
}

/// Logs a failure that repeats only once.
#[derive(Default)]
pub struct Complaints(Option<String>);

impl Complaints {
    pub fn note(&mut self, failure: Option<String>) {
        if let Some(text) = failure.as_ref().filter(|_| failure != self.0) {
            log::warn!("{text}");
        }
        self.0 = failure;
    }
}

/// Call it before any client is accepted. The thread runs until the server may stop, or the process ends.
pub fn start(engine: &'static Engine, process: &'static Process) -> anyhow::Result<()> {
    let Some(standbys) = &process.standbys else { return Ok(()) };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (_entered, settings) = (runtime.enter(), engine.settings());
    let api = Api::in_cluster().context("failover-lease needs the API server")?;
    let lease = Lease { api: api.clone(), name: standbys.lease.clone(), owner: format!("{}-read", standbys.lease) };
    let socket = Arc::new(UdpSocket::from_std(standbys.heartbeats.try_clone()?)?);
    let relay = standbys.relay.get_or_init(|| Relay::new(runtime.handle().clone(), settings.maxclients));
    let steering = Steering::new(engine, process);
    runtime.spawn(routes::keep_routed(standbys, api, settings.failover_services.clone()));
    let drive = async move {
        let origin = adoption::find_origin(engine, standbys, &lease).await;
        let node = Node::new(standbys.me.clone(), origin, engine.uptime());
        let (events, inbox) = mpsc::channel(MAX_WAITING_EVENTS);
        tokio::spawn(listen(socket, events.clone()));
        let (complaints, leaves_by, is_disowned) = Default::default();
        let mut driver = Driver {
            engine,
            process,
            standbys,
            relay,
            lease,
            node,
            steering,
            events,
            complaints,
            leaves_by,
            is_disowned,
        };
        driver.run(inbox).await;
    };
    std::thread::Builder::new().name("failover".into()).spawn(move || runtime.block_on(drive))?;
    Ok(())
}

async fn listen(socket: Arc<UdpSocket>, events: mpsc::Sender<Event>) {
    let mut buffer = vec![0; MAX_MESSAGE];
    while !events.is_closed() {
        let Ok(len) = socket.recv(&mut buffer).await else { continue };
        if let Ok(envelope) = serde_json::from_slice(&buffer[..len]) {
            _ = events.send(Event::Message(envelope)).await;
        }
    }
}

struct Driver {
    engine: &'static Engine,
    process: &'static Process,
    standbys: &'static Standbys,
    relay: &'static Relay,
    lease: Lease,
    node: Node,
    steering: Steering,
    events: mpsc::Sender<Event>,
    complaints: Complaints,
    leaves_by: Option<Duration>,
    /// Its rights or its Service are gone, as after `helm uninstall`, so no other copy is going to take over.
    is_disowned: bool,
}

impl Driver {
    async fn run(&mut self, mut inbox: mpsc::Receiver<Event>) {
        while !self.standbys.view().has_left {
            let event = timeout(self.node.tick(), inbox.recv()).await;
            self.advance();
            match event {
                Ok(Some(Event::Message(envelope))) => self.node.receive(*envelope),
                Ok(Some(Event::Reply(reply))) => self.receive_reply(reply),
                _ => continue,
            }
            self.advance();
        }
    }

    fn receive_reply(&mut self, reply: Result<Reply, Error>) {
        self.is_disowned = matches!(reply, Err(Error::Denied(_) | Error::Missing(_)));
        let failure = reply.as_ref().err();
        self.complaints.note(failure.map(|error| format!("Cannot use the Lease {}: {error}", self.lease.name)));
        self.node.receive_reply(reply.unwrap_or(Reply::Failed));
    }

    fn advance(&mut self) {
        let (now, settings) = (self.engine.uptime(), self.engine.settings());
        if self.standbys.is_leaving.load(Relaxed) {
            self.node.leave();
            if now >= *self.leaves_by.get_or_insert(now + Duration::from_secs(settings.failover_timeout)) {
                self.node.give_up();
            }
        }
        self.node.advance(now, self.steering.facts());
        let (orders, before) = (self.node.orders(), self.standbys.view().clone());
        if before.door == Door::Open {
            self.relay.note_need();
        }
        let is_released = self.node.record().is_some_and(|record| record.is_released);
        let is_done = orders.may_stop && (is_released || self.relay.is_needless());
        let has_left = self.leaves_by.is_some_and(|end| is_done || self.is_disowned || now >= end + LAST_WORDS);
        let view = View { record: self.node.record().cloned(), has_left, ..self.steering.obey(now, orders, &before) };
        if view != before {
            report(&before, &view);
            self.standbys.view.send_replace(view);
            self.process.wake_main();
        }
        for envelope in self.node.take_messages() {
            let bytes = serde_json::to_vec(&envelope).expect("it has no map");
            // One that is not sent is like one that is lost.
            _ = self.standbys.heartbeats.send_to(&bytes, (envelope.address, settings.failover_port));
        }
        if let Some(request) = self.node.take_request() {
            let (lease, events) = (self.lease.clone(), self.events.clone());
            tokio::spawn(async move { _ = events.send(Event::Reply(lease.serve(request).await)).await });
        }
    }
}

fn report(before: &View, after: &View) {
    let summary = |record: &Record| {
        let standbys = Vec::from_iter(record.standbys.iter().map(|member| member.pod.as_str())).join(", ");
        let standbys = if standbys.is_empty() { "none" } else { &standbys };
        format!("The primary is {} (epoch {}); standbys in sync: {standbys}", record.primary.pod, record.epoch)
    };
    if let Some(news) = after.record.as_ref().map(summary)
        && before.record.as_ref().map(summary).as_ref() != Some(&news)
    {
        log::info!("{news}");
    }
    match (before.door == Door::Open, after.door == Door::Open) {
        (false, true) => log::info!("Serving as the primary"),
        (true, false) => log::info!("Not serving as the primary"),
        _ => {}
    }
}
