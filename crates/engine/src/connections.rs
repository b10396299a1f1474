//! One loop's connections, and the queue of those that have something to do.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use commands::Session;
use services::clients::{Client, ClientId};
use services::loops::Arrival;
use services::stats::Stat;
use services::{Env, Poller, Readiness, ShardId, Token};
use slab::Slab;

use crate::connection::{Connection, FIXED_COST, Pool};

const PROTECTED_MODE: &str = "DENIED ebbcache is in protected mode: no password is set, so it serves only loopback and \
    its Unix socket. Set one with 'requirepass', or set 'protected-mode no' if the network is trusted.";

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
    pub pool: Pool,
}

impl Connections {
    pub fn new(home: ShardId, poller: Box<dyn Poller>) -> Self {
        let (roster, timeouts, pool) = Default::default();
        Self { home, poller, roster, timeouts, sweep_cursor: 0, pool }
    }

    pub fn is_empty(&self) -> bool {
        self.roster.slots.is_empty()
    }

    pub fn has_work(&self) -> bool {
        !self.roster.queue.is_empty()
    }

    /// Returns whether there was any news, a wake-up included.
    pub fn poll(&mut self, wait: Duration) -> bool {
        let mut has_news = false;
        self.poller.poll(wait, &mut |token, news| {
            has_news = true;
            self.roster.schedule(token, news);
        });
        has_news
    }

    /// Takes in new connections, and queues those that have mail or whose wait has timed out.
    pub fn attend(&mut self, env: &Env, uptime: Duration) {
        if let Some(notes) = env.services.loops[self.home.index()].take_notices() {
            notes.arrivals.into_iter().for_each(|arrival| self.admit(env, arrival, uptime));
            notes.due.into_iter().for_each(|token| self.roster.schedule(token, Readiness::empty()));
        }
        for &(_, token) in self.timeouts.iter().take_while(|(until, _)| *until <= uptime) {
            self.roster.schedule(token, Readiness::empty());
        }
    }

    pub fn next_timeout(&self) -> Option<Duration> {
        self.timeouts.first().map(|(until, _)| *until)
    }

    fn admit(&mut self, env: &Env, Arrival { id, mut stream, peer }: Arrival, uptime: Duration) {
        // The loop's own copy could be older than a CONFIG SET that this client has seen finish.
        let settings = env.services.settings();
        let token = Token(self.roster.slots.insert(Slot::default()));
        let is_attached = stream.attach(self.home, token).is_ok();
        let user = env.services.access.default_user();
        let is_denied = settings.protected_mode && user.is_open() && !peer.is_local;
        let (home, mail) = (env.services.loops[self.home.index()].clone(), env.local.reservation());
        let client = Arc::new(Client::new(ClientId(id), home, token, peer, user, uptime, mail));
        let is_affordable = env.services.budget.can_afford(FIXED_COST + stream.heap_bytes());
        let refusal = match is_denied {
            true => Some(PROTECTED_MODE),
            false if is_affordable && env.services.clients.register(&client, settings.maxclients) => None,
            false => Some("ERR max number of clients reached"),
        };
        let mut connection = Box::new(Connection::new(stream, Session::new(client), env.local.reservation()));
        connection.account.lasting = connection.lasting_bytes();
        env.services.budget.recount_connection(0, connection.account.lasting);
        connection.is_dead = !is_attached;
        if let Some(refusal) = refusal {
            self.pool.lend_reply(&mut connection.reply, env.local, true);
            connection.reply.error(refusal);
            connection.session.is_closing = true;
        }
        let stat = if refusal.is_some() { Stat::ConnectionsRejected } else { Stat::ConnectionsReceived };
        env.counters.add(stat, 1);
        self.roster.slots[token.0].connection = Some(connection);
        self.roster.schedule(token, Readiness::READABLE);
    }

    /// Lends out the connection whose turn it is.
    #[inline]
    pub fn take_next(&mut self) -> Option<Box<Connection>> {
        loop {
            let token = self.roster.queue.pop_front()?;
            // It may have been taken out of turn.
            if self.roster.slots.get(token.0).is_some_and(|slot| slot.is_queued && slot.connection.is_some()) {
                return self.take(token);
            }
        }
    }

    #[inline]
    pub fn take(&mut self, token: Token) -> Option<Box<Connection>> {
        let slot = self.roster.slots.get_mut(token.0)?;
        let mut connection = slot.connection.take()?;
        connection.readiness |= std::mem::take(&mut slot.news);
        slot.is_queued = false;
        Some(connection)
    }

    /// Unless it is in a batch.
    pub fn get(&mut self, token: Token) -> Option<&mut Connection> {
        self.roster.slots.get_mut(token.0)?.connection.as_deref_mut()
    }

    pub fn schedule(&mut self, token: Token) {
        self.roster.schedule(token, Readiness::empty());
    }

    /// It gets a turn at the uptime `until` at the latest.
    pub fn put_back(&mut self, mut connection: Box<Connection>, needs_turn: bool, until: Option<Duration>) {
        let token = connection.session.client.token;
        self.set_timer(&mut connection, until);
        let slot = &mut self.roster.slots[token.0];
        slot.connection = Some(connection);
        slot.is_queued |= needs_turn;
        if slot.is_queued {
            self.roster.queue.push_back(token);
        }
    }

    pub fn close(&mut self, env: &Env, mut connection: Box<Connection>) {
        self.set_timer(&mut connection, None);
        connection.session.leave(env.services);
        connection.set_lagging(env, false);
        let (budget, account) = (&env.services.budget, &mut connection.account);
        budget.queue.leave(&mut account.standing);
        if account.standing.has_loan() {
            budget.queue.repay(&mut account.standing);
        }
        budget.recount_connection(account.lasting, 0);
        env.services.clients.unregister(&connection.session.client);
        env.services.loops[self.home.index()].connections.fetch_sub(1, Relaxed);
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

    /// Visits a share of the connections, so that `hz` calls cover all. Those that `visit` marks as dead are closed.
    pub fn sweep(&mut self, hz: u32, mut visit: impl FnMut(&mut Connection)) {
        let capacity = self.roster.slots.capacity();
        for _ in 0..capacity.div_ceil(hz as usize).max(capacity.min(64)) {
            self.sweep_cursor = (self.sweep_cursor + 1) % capacity;
            let token = Token(self.sweep_cursor);
            if self.get(token).is_some_and(|connection| (visit(connection), connection.is_dead).1) {
                self.schedule(token);
            }
        }
    }

    /// Gives every connection a turn in which to read what it has been sent.
    pub fn schedule_all(&mut self) {
        (0..self.roster.slots.capacity()).for_each(|index| self.roster.schedule(Token(index), Readiness::READABLE));
    }
}
