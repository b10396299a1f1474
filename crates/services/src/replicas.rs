//! The server's role, and the feed that its replicas read, as all threads share them.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use replication::{Feed, Memory, Next, Piece, ReplicationId};
use resp::Reply;
use settings::Settings;

use crate::budget::Budget;
use crate::clients::{Client, ClientId};

bitflags::bitflags! {
    /// A primary without replicas has none.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Role: u8 {
        /// Commands log their effects.
        const LOGS = 1;
        const REPLICA = 1 << 1;
        /// Its link to its primary is down.
        const STALE = 1 << 2;
    }
}

/// A client in WAIT.
pub struct AckWait {
    pub client: Arc<Client>,
    pub offset: u64,
    pub replicas: usize,
    pub is_muted: bool,
}

struct State {
    feed: Feed,
    /// What the budget knows of.
    counted: Memory,
    waits: Vec<AckWait>,
    /// The hosts that must all have acknowledged a write before any replica counts for WAIT.
    required: Option<Vec<String>>,
}

pub struct Replicas {
    role: AtomicU8,
    /// How many count for `min-replicas-to-write`.
    in_touch: AtomicUsize,
    /// The uptime in nanoseconds from which a primary holds its clients' commands, if not the maximum.
    gate: AtomicU64,
    state: Mutex<State>,
    /// A replica has taken some of what it was queued.
    has_moved: Condvar,
}

fn count_acked(feed: &Feed, required: Option<&[String]>, offset: u64) -> usize {
    let has_acked = |host: &String| feed.acked(offset).any(|address| address.host == *host);
    let counts = required.is_none_or(|hosts| !hosts.is_empty() && hosts.iter().all(has_acked));
    if counts { feed.acked(offset).count() } else { 0 }
}

impl State {
    fn serve_waits(&mut self) {
        self.waits.retain(|wait| {
            let count = count_acked(&self.feed, self.required.as_deref(), wait.offset);
            if count >= wait.replicas {
                wait.resume(|reply| reply.count(count));
            }
            count < wait.replicas
        });
    }
}

impl AckWait {
    pub fn resume(&self, write: impl FnOnce(&mut Reply)) {
        self.client.resume(|reply| {
            if !self.is_muted {
                write(reply);
            }
        });
    }
}

impl Replicas {
    pub fn new(id: ReplicationId, settings: &Settings) -> Self {
        let state = State { feed: Feed::new(id), counted: Memory::default(), waits: Vec::new(), required: None };
        let (role, in_touch, has_moved) = Default::default();
        let replicas = Self { role, in_touch, gate: u64::MAX.into(), state: Mutex::new(state), has_moved };
        replicas.configure(settings, Duration::ZERO);
        replicas
    }

    pub fn configure(&self, settings: &Settings, uptime: Duration) {
        let share = if settings.is_given("repl-backlog-size") { 2 } else { 16 };
        let most = if settings.maxmemory == 0 { usize::MAX / 2 } else { settings.maxmemory / share };
        let feed = &mut self.state.lock().feed;
        feed.limits.backlog = settings.repl_backlog_size.min(most);
        feed.limits.output = settings.client_output_buffer_limit.replica;
        feed.limits.timeout = Duration::from_secs(settings.repl_timeout);
        self.in_touch.store(feed.count_recent(settings.min_replicas_max_lag, uptime), Relaxed);
    }

    #[inline]
    pub fn role(&self) -> Role {
        Role::from_bits_retain(self.role.load(Acquire))
    }

    #[inline]
    pub fn is_logging(&self) -> bool {
        self.role().contains(Role::LOGS)
    }

    #[inline]
    pub fn is_replica(&self) -> bool {
        self.role().contains(Role::REPLICA)
    }

    pub fn change_role(&self, added: Role, removed: Role) {
        _ = self.role.fetch_update(AcqRel, Acquire, |bits| Some(bits & !removed.bits() | added.bits()));
    }

    pub fn set_gate(&self, until: Option<Duration>) {
        self.gate.store(until.and_then(|until| until.as_nanos().try_into().ok()).unwrap_or(u64::MAX), Release);
    }

    #[inline]
    pub fn is_gate_shut(&self, uptime: impl FnOnce() -> Duration) -> bool {
        let until = self.gate.load(Acquire);
        until != u64::MAX && uptime() >= Duration::from_nanos(until) && !self.is_replica()
    }

    pub fn in_touch(&self) -> usize {
        self.in_touch.load(Relaxed)
    }

    /// Whether `min-replicas-to-write` stands against writes.
    #[inline]
    pub fn are_too_few(&self, settings: &Settings) -> bool {
        settings.min_replicas_to_write > 0
            && settings.min_replicas_max_lag > 0
            && self.in_touch() < settings.min_replicas_to_write
            && !self.is_replica()
    }

    /// Follows a change among the replicas, or the passing of time.
    pub fn review(&self, settings: &Settings, uptime: Duration) {
        let mut state = self.state.lock();
        self.in_touch.store(state.feed.count_recent(settings.min_replicas_max_lag, uptime), Relaxed);
        state.serve_waits();
    }

    pub fn look<T>(&self, read: impl FnOnce(&Feed) -> T) -> T {
        read(&self.state.lock().feed)
    }

    /// The budget follows whatever `change` does.
    #[inline]
    pub fn with_feed<T>(&self, budget: &Budget, change: impl FnOnce(&mut Feed) -> T) -> T {
        let state = &mut *self.state.lock();
        state.feed.limits.lag = budget.most_lag();
        let (outcome, memory) = (change(&mut state.feed), state.feed.memory());
        if memory != state.counted {
            budget.relend(state.counted.backlog, memory.backlog);
            budget.set_lag(memory.lag);
            state.counted = memory;
        }
        outcome
    }

    /// Adds about `room` bytes of what a replica is due to its connection's replies.
    pub fn fill(&self, budget: &Budget, client: ClientId, reply: &mut Reply, room: usize, uptime: Duration) -> Next {
        let give = |piece: Piece| match piece {
            Piece::Shared(bytes) => reply.raw_shared(bytes),
            Piece::Borrowed(bytes) => reply.raw(bytes),
        };
        let next = self.with_feed(budget, |feed| feed.take(client.0, room, uptime, give));
        self.has_moved.notify_one();
        next
    }

    /// Waits up to `patience` for the slowest replica to have no more than `most` bytes of its snapshot left to take.
    pub fn await_progress(&self, most: usize, patience: Duration) {
        let is_behind = |state: &mut State| state.feed.untaken().is_some_and(|untaken| untaken > most);
        self.has_moved.wait_while_for(&mut self.state.lock(), is_behind, patience);
    }

    /// Whether every replica that could take over has the stream up to `offset`.
    pub fn have_all(&self, offset: u64) -> bool {
        let State { feed, required, .. } = &*self.state.lock();
        match required {
            Some(hosts) => hosts.is_empty() || count_acked(feed, Some(hosts), offset) > 0,
            None => feed.acked(offset).count() == feed.acked(0).count(),
        }
    }

    /// How many replicas have the stream up to `offset`, as WAIT counts them.
    pub fn count_acked(&self, offset: u64) -> usize {
        let state = self.state.lock();
        count_acked(&state.feed, state.required.as_deref(), offset)
    }

    /// Its client is resumed once enough replicas have acknowledged, which may be at once.
    pub fn add_wait(&self, wait: AckWait) {
        let mut state = self.state.lock();
        state.waits.push(wait);
        state.serve_waits();
    }

    /// `None` if its reply is on the way already.
    pub fn withdraw_wait(&self, client: ClientId) -> Option<AckWait> {
        self.state.lock().waits.extract_if(.., |wait| wait.client.id == client).next()
    }

    /// Ends a wait with the count so far. Returns whether the client was waiting.
    pub fn give_up_wait(&self, client: ClientId) -> bool {
        let Some(wait) = self.withdraw_wait(client) else { return false };
        let count = self.count_acked(wait.offset);
        wait.resume(|reply| reply.count(count));
        true
    }

    pub fn waiting(&self) -> usize {
        self.state.lock().waits.len()
    }

    pub fn require_acks_of(&self, hosts: Option<Vec<String>>) {
        let mut state = self.state.lock();
        state.required = hosts;
        state.serve_waits();
    }
}
