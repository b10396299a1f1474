//! The thread that feeds the rules with time, heartbeats and the API server's replies.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Context;
use engine::Engine;
use failover::{Envelope, Member, Message, Node, Record, Reply, RunId};
use kubernetes::{Api, Error, Lease};
use tokio::net::{TcpListener, UdpSocket};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::lifeline::{self, Ports};
use super::steering::Steering;
use super::{Door, Relay, Standbys, View, adoption, kill_switch, routes, second_port};
use crate::process::Process;

const MAX_MESSAGE: usize = 4 << 10;
const MAX_WAITING_EVENTS: usize = 64;
/// After `failover-timeout`, for the last write to the Lease.
const LAST_WORDS: Duration = Duration::from_secs(2);

enum Event {
    Message(Box<Envelope>),
    Reply(Result<Reply, Error>),
    Ended(RunId),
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
    runtime.spawn(lifeline::hold(TcpListener::from_std(standbys.lifelines.try_clone()?)?, standbys.me.run));
    let drive = async move {
        let origin = adoption::find_origin(engine, standbys, &lease).await;
        let node = Node::new(standbys.me.clone(), origin, engine.uptime());
        let (events, inbox) = mpsc::channel(MAX_WAITING_EVENTS);
        tokio::spawn(listen(socket, events.clone()));
        tokio::spawn(watch_primaries(engine, standbys, events.clone()));
        let (complaints, leaves_by, is_disowned, ended, armed) = Default::default();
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
            ended,
            armed,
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

/// Keeps a lifeline to whichever other process is the primary.
async fn watch_primaries(engine: &Engine, standbys: &Standbys, events: mpsc::Sender<Event>) {
    let (mut views, me) = (standbys.subscribe(), &standbys.me);
    let primary_in = |view: &View| view.record.as_ref().map(|record| record.primary.clone()).filter(|it| it != me);
    loop {
        let primary = primary_in(&views.borrow());
        let report_end = async {
            if let Some(Member { pod, address, run }) = &primary {
                let (first, second) = (engine.settings().failover_port, second_port(&engine.settings()));
                let ports = Ports { heartbeats: (*address, first).into(), lifelines: (*address, second).into() };
                lifeline::await_end(*run, ports, me.address).await;
                log::warn!("The process of the primary, {pod}, has ended");
                _ = events.send(Event::Ended(*run)).await;
            }
            std::future::pending().await
        };
        futures_lite::future::or(async { _ = views.wait_for(|view| primary_in(view) != primary).await }, report_end)
            .await;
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
    /// The last primary whose lifeline has shown its end.
    ended: Option<RunId>,
    /// The epoch for which the kill switch is.
    armed: Option<u32>,
}

impl Driver {
    async fn run(&mut self, mut inbox: mpsc::Receiver<Event>) {
        while !self.standbys.view().has_left {
            let event = timeout(self.node.tick(), inbox.recv()).await;
            self.advance();
            match event {
                Ok(Some(Event::Message(envelope))) => self.node.receive(*envelope),
                Ok(Some(Event::Reply(reply))) => self.receive_reply(reply),
                Ok(Some(Event::Ended(run))) => self.ended = Some(run),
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
        self.node.advance(now, self.steering.facts(self.ended));
        let (orders, before) = (self.node.orders(), self.standbys.view().clone());
        if std::mem::replace(&mut self.armed, orders.dismissible) != self.armed
            && let Err(error) = self.standbys.kill_switch.arm(self.armed)
        {
            log::warn!("Cannot set the kill switch: {error}");
        }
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
            let (bytes, port) = match envelope.message {
                Message::Dismissal(epoch) => (kill_switch::trigger(envelope.to, epoch), second_port(&settings)),
                _ => (serde_json::to_vec(&envelope).expect("it has no map"), settings.failover_port),
            };
            // One that is not sent is like one that is lost.
            _ = self.standbys.heartbeats.send_to(&bytes, (envelope.address, port));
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
