//! One loop's connections, and the queue of those that have something to do.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use slab::Slab;

use super::buffers::Pool;
use super::connection::Connection;
use super::dispatch::Dispatcher;
use crate::{Engine, Poller, Readiness, ShardId, Token};
use commands::Session;
use services::Env;
use services::clients::{Client, ClientId};
use services::loops::Arrival;
use services::stats::Stat;

const PROTECTED_MODE: &str = "DENIED ebbcache is in protected mode: no password is set, so it serves only loopback and \
    its Unix socket. Set one with 'requirepass', or set 'protected-mode no' if the network is trusted.";

/// A client that has read nothing for this long may be closed to free the removed values that its replies hold.
const STALL: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Slot {
    /// Absent while it is in a batch.
    connection: Option<Box<Connection>>,
    /// Reported since its last turn.
    news: Readiness,
    is_queued: bool,
}

#[derive(Default)]
struct Roster {
    slots: Slab<Slot>,
    queue: VecDeque<Token>,
}

impl Roster {
    /// A token may have outlived its connection. At worst another then gets a turn that it did not need.
    fn schedule(&mut self, token: Token, news: Readiness) {
        if let Some(slot) = self.slots.get_mut(token.0) {
            slot.news |= news;
            if !std::mem::replace(&mut slot.is_queued, true) && slot.connection.is_some() {
                self.queue.push_back(token);
            }
        }
    }
}

pub struct Connections {
    home: ShardId,
    poller: Box<dyn Poller>,
    roster: Roster,
    timeouts: BTreeSet<(Duration, Token)>,
    /// The next slot for [`Self::sweep`].
    sweep_cursor: usize,
    pub(super) pool: Pool,
}

impl Connections {
    pub(super) fn new(home: ShardId, poller: Box<dyn Poller>) -> Self {
        let (roster, timeouts, pool) = Default::default();
        Self { home, poller, roster, timeouts, sweep_cursor: 0, pool }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.roster.slots.is_empty()
    }

    pub(super) fn has_work(&self) -> bool {
        !self.roster.queue.is_empty()
    }

    /// Returns whether there was any news, a wake-up included.
    pub(super) fn poll(&mut self, wait: Duration) -> bool {
        let mut has_news = false;
        self.poller.poll(wait, &mut |token, news| {
            has_news = true;
            self.roster.schedule(token, news);
        });
        has_news
    }

    /// Takes in new connections, and queues those that have mail or whose wait has timed out.
    pub(super) fn attend(&mut self, engine: &Engine, uptime: Duration) {
        if let Some(notes) = engine.services().loops[self.home.index()].take_notices() {
            notes.arrivals.into_iter().for_each(|arrival| self.admit(engine, arrival, uptime));
            notes.due.into_iter().for_each(|token| self.roster.schedule(token, Readiness::empty()));
        }
        for &(_, token) in self.timeouts.iter().take_while(|(until, _)| *until <= uptime) {
            self.roster.schedule(token, Readiness::empty());
        }
    }

    pub(super) fn next_timeout(&self) -> Option<Duration> {
        self.timeouts.first().map(|(until, _)| *until)
    }

    fn admit(&mut self, engine: &Engine, Arrival { id, mut stream, peer }: Arrival, uptime: Duration) {
        // The loop's own copy could be older than a CONFIG SET that this client has seen finish.
        let settings = engine.settings();
        let token = Token(self.roster.slots.insert(Slot::default()));
        let is_attached = stream.attach(self.home, token).is_ok();
        let user = engine.services().access.default_user();
        let is_denied = settings.protected_mode && user.is_open() && !peer.is_local;
        let client = Arc::new(Client::new(
            ClientId(id),
            engine.services().loops[self.home.index()].clone(),
            token,
            peer,
            user,
            uptime,
        ));
        let refusal = match is_denied {
            true => Some(PROTECTED_MODE),
            false => (!engine.services().clients.register(&client, settings.maxclients))
                .then_some("ERR max number of clients reached"),
        };
        let mut connection = Box::new(Connection::new(stream, Session::new(client)));
        connection.is_dead = !is_attached;
        if let Some(refusal) = refusal {
            connection.reply.error(refusal);
            connection.session.is_closing = true;
        }
        let stat = if refusal.is_some() { Stat::ConnectionsRejected } else { Stat::ConnectionsReceived };
        engine.services().counters[self.home.index()].add(stat, 1);
        self.roster.slots[token.0].connection = Some(connection);
        self.roster.schedule(token, Readiness::READABLE);
    }

    /// Lends out the connection whose turn it is.
    pub(super) fn take_next(&mut self) -> Option<Box<Connection>> {
        let slot = &mut self.roster.slots[self.roster.queue.pop_front()?.0];
        let mut connection = slot.connection.take().expect("a queued connection is in its slot");
        connection.readiness |= std::mem::take(&mut slot.news);
        slot.is_queued = false;
        Some(connection)
    }

    pub(super) fn put_back(&mut self, mut connection: Box<Connection>, needs_turn: bool) {
        let token = connection.session.client.token;
        let until = connection.session.suspension.as_ref().and_then(|suspension| suspension.until);
        self.set_timer(&mut connection, until);
        let slot = &mut self.roster.slots[token.0];
        slot.connection = Some(connection);
        slot.is_queued |= needs_turn;
        if slot.is_queued {
            self.roster.queue.push_back(token);
        }
    }

    pub(super) fn close(&mut self, engine: &Engine, mut connection: Box<Connection>) {
        self.set_timer(&mut connection, None);
        connection.session.leave(engine.services());
        connection.borrow(&engine.services().budget, 0);
        engine.services().clients.unregister(&connection.session.client);
        engine.services().loops[self.home.index()].connections.fetch_sub(1, Relaxed);
        self.roster.slots.remove(connection.session.client.token.0);
    }

    fn set_timer(&mut self, connection: &mut Connection, until: Option<Duration>) {
        if connection.timer != until {
            let token = connection.session.client.token;
            if let Some(earlier) = std::mem::replace(&mut connection.timer, until) {
                self.timeouts.remove(&(earlier, token));
            }
            self.timeouts.extend(until.map(|until| (until, token)));
        }
    }

    /// Looks after a share of the connections, so that `hz` calls cover all: idle ones, and those with slow readers.
    pub(super) fn sweep(&mut self, engine: &Engine, env: &Env, uptime: Duration) {
        let capacity = self.roster.slots.capacity();
        let removed: usize = engine.server.shards.iter().map(|cell| cell.summary.unsent_removed.load(Relaxed)).sum();
        for _ in 0..capacity.div_ceil(env.settings.hz as usize).max(capacity.min(64)) {
            self.sweep_cursor = (self.sweep_cursor + 1) % capacity;
            let slot = self.roster.slots.get_mut(self.sweep_cursor);
            let Some(connection) = slot.and_then(|slot| slot.connection.as_mut()) else { continue };
            let (session, idle) = (&connection.session, uptime.saturating_sub(connection.last_active));
            let may_idle = session.suspension.is_some() || session.is_listening();
            connection.is_dead |= !may_idle && (1..=idle.as_secs()).contains(&env.settings.timeout);
            if removed > env.services.budget.client_limit() && idle >= STALL && connection.holds_stored_values() {
                connection.kill(env, Stat::EvictedClients, "maxmemory-clients");
            }
            connection.input.shrink();
            connection.enforce_limits(env, uptime);
            env.services
                .clients
                .charge(&connection.session.client, connection.heap_bytes().saturating_sub(connection.lent));
            if connection.is_dead {
                self.roster.schedule(Token(self.sweep_cursor), Readiness::empty());
            }
        }
    }

    /// Gives every connection a turn in which to read what it has been sent.
    pub(super) fn schedule_all(&mut self) {
        (0..self.roster.slots.capacity()).for_each(|index| self.roster.schedule(Token(index), Readiness::READABLE));
    }

    /// Answers these connections from inside a command that is stuck, waiting up to `wait` for their requests. Only
    /// commands with the flag `ALLOW_BUSY` that need no shard are run; the rest get BUSY.
    pub fn serve_while_busy(&mut self, engine: &Engine, wait: Duration) {
        let mut dispatcher = Dispatcher::new(engine, self.home);
        dispatcher.runner.is_nested = true;
        self.poll(wait);
        let uptime = engine.services().host.uptime();
        self.attend(engine, uptime);
        dispatcher.serve(self, uptime);
    }
}
