//! A replica's connection. It is read like any other, and sent what the feed has for it in place of replies.
//!
//! Its loop does the sending, and so may the thread that writes a snapshot. That one cannot rely on the loop, which may be
//! in a long script, or in a write that waits for this very snapshot to advance.

use std::io::{self, IoSlice};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use replication::{Feed, Next};
use resp::Reply;
use services::clients::ClientId;
use services::{Conditions, Env, Flow, Services, ShardId, Stream, Token};

use crate::connection::{Connection, Unsent};
use crate::engine::Engine;

const PORTION: usize = 128 << 10;
const PORTIONS_PER_TURN: usize = 32;
/// How often a server that is stopping looks whether a replica has caught up.
const STOPPING_RECHECK: Duration = Duration::from_millis(5);

/// A replica's stream, with what it has been given of the feed and has not taken yet.
pub struct Outlet {
    client: ClientId,
    stream: Box<dyn Stream>,
    unsent: Unsent,
    is_broken: bool,
    /// The bytes that have gone since its loop last counted them.
    sent: usize,
}

impl Outlet {
    /// Sends as much as the stream takes. While that is full, its loop is told when it no longer is.
    fn send(&mut self, services: &Services, uptime: Duration) -> Next {
        for _ in 0..PORTIONS_PER_TURN {
            let (mut portion, room) = (Reply::default(), if self.unsent.is_empty() { PORTION } else { 0 });
            let next = services.replicas.fill(&services.budget, self.client, &mut portion, room, uptime);
            self.unsent.append(&mut portion, 0);
            if next == Next::Abort || self.is_broken {
                return Next::Abort;
            }
            match self.unsent.send(&mut *self.stream, usize::MAX).inspect(|(sent, _)| self.sent += sent) {
                Ok((_, true)) => return Next::Wait,
                Ok(_) if next != Next::AskAgain => return next,
                Ok(_) => {}
                Err(_) => self.is_broken = true,
            }
        }
        Next::AskAgain
    }
}

/// What the connection has left of its stream.
struct Incoming(Weak<Mutex<Outlet>>);

impl Incoming {
    fn with<T>(&self, work: impl FnOnce(&mut Outlet) -> T) -> T {
        work(&mut self.0.upgrade().expect("the connection keeps its outlet").lock())
    }
}

impl Stream for Incoming {
    fn attach(&mut self, home: ShardId, token: Token) -> io::Result<()> {
        self.with(|outlet| outlet.stream.attach(home, token))
    }

    fn receive(&mut self, buffer: &mut Vec<u8>) -> io::Result<Flow> {
        self.with(|outlet| outlet.stream.receive(buffer))
    }

    /// A message or an error would land in the midst of the feed's bytes, so it is dropped.
    fn send(&mut self, pieces: &[IoSlice]) -> io::Result<usize> {
        Ok(pieces.iter().map(|piece| piece.len()).sum())
    }

    fn heap_bytes(&self) -> usize {
        self.with(|outlet| outlet.stream.heap_bytes())
    }

    fn kernel_bytes(&self) -> usize {
        self.with(|outlet| outlet.stream.kernel_bytes() + outlet.unsent.len())
    }
}

/// Those of all replicas.
#[derive(Default)]
pub struct Outlets(Mutex<Vec<Weak<Mutex<Outlet>>>>);

impl Outlets {
    fn open(&self, connection: &mut Connection) -> Arc<Mutex<Outlet>> {
        let outlet = Arc::new_cyclic(|outlet| {
            let (client, unsent) = (connection.session.client.id, Unsent::default());
            let stream = connection.replace_stream(Box::new(Incoming(outlet.clone())));
            Mutex::new(Outlet { client, stream, unsent, is_broken: false, sent: 0 })
        });
        let mut all = self.0.lock();
        all.retain(|outlet| outlet.strong_count() > 0);
        all.push(Arc::downgrade(&outlet));
        outlet
    }

    /// Sends in the place of the loops.
    pub fn send(&self, services: &Services) {
        let open: Vec<_> = self.0.lock().iter().filter_map(Weak::upgrade).collect();
        for mut outlet in open.iter().filter_map(|outlet| outlet.try_lock()) {
            if !matches!(outlet.send(services, services.host.uptime()), Next::Wait) {
                services.replicas.with_feed(&services.budget, |feed| feed.wake(outlet.client.0));
            }
        }
    }
}

/// Sends as much as the socket takes. Returns the uptime at which the connection needs another turn, unless it is woken.
#[inline(never)]
pub fn feed(engine: &Engine, env: &Env, connection: &mut Connection, uptime: Duration) -> Option<Duration> {
    let (services, id) = (env.services, connection.session.client.id);
    if connection.outlet.is_none() {
        // The replies to its earlier requests go first.
        if connection.unsent() > 0 {
            let next = services.replicas.fill(&services.budget, id, &mut connection.reply, 0, uptime);
            connection.is_dead |= next == Next::Abort;
            return None;
        }
        connection.outlet = Some(engine.outlets.open(connection));
    }
    let mut outlet = connection.outlet.as_ref()?.lock();
    let (next, sent, is_drained) =
        (outlet.send(services, uptime), std::mem::take(&mut outlet.sent), outlet.unsent.is_empty());
    drop(outlet);
    connection.note_sent(env, sent, uptime);
    connection.is_dead |= next == Next::Abort;
    let is_stopping = services.conditions().contains(Conditions::STOPPING);
    connection.session.is_closing |=
        next == Next::Finish || (is_stopping && has_all_it_will_get(engine, id.0, is_drained, uptime));
    if next == Next::AskAgain { Some(uptime) } else { is_stopping.then(|| uptime + STOPPING_RECHECK) }
}

/// A server that is stopping keeps a replica until no client is left to write, and it has acknowledged the last write.
fn has_all_it_will_get(engine: &Engine, client: u64, is_drained: bool, uptime: Duration) -> bool {
    let (services, may_ask) = (engine.services(), !engine.server.snapshots.is_stream_final());
    let connections = || services.loops.iter().map(|home| home.connections.load(Relaxed)).sum::<usize>();
    services.replicas.with_feed(&services.budget, |feed: &mut Feed| {
        let replicas = feed.replicas(uptime);
        let Some(replica) = replicas.iter().find(|it| it.client == client && it.is_online) else { return true };
        if connections() > replicas.len() {
            return false;
        }
        // Unasked, it acknowledges within a second.
        if may_ask {
            feed.request_acks();
        }
        is_drained && feed.has_sent_all(client) && (replica.is_mute || replica.acked >= feed.offset_to_await())
    })
}
