//! Whom the server follows, and how its role changes.
//!
//! A change takes effect at once for whatever is admitted next. Work that was under way ends in its own time, so what must
//! come after all of it is left to [`Replication::settle`], which a loop calls with every shard leased.

pub mod effects;
mod failover;
mod follower;
mod link;
mod receivers;
mod status;
mod transfer;
mod upkeep;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Release;
use std::task::Waker;
use std::time::Duration;

use failover::Handover;
pub use failover::{Failover, FailoverState};
pub use follower::{Follower, Halt};
pub use link::Assignment;
use parking_lot::{Condvar, Mutex};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
pub use receivers::{Carrier, Spool};
use replication::{Feed, ReplicationId, Request, Wishes};
use services::clients::{Activity, ClientId, Party};
use services::replicas::Role;
use services::{Env, Peer, Services, ShardId};
use settings::Address;
pub use status::{LinkState, LinkStatus, Status};
pub use transfer::Transfer;

use crate::server::Server;

struct State {
    link: Option<LinkStatus>,
    /// Counts the changes of primary. A link of an earlier term does nothing more.
    term: u64,
    /// The data is to be dropped at the next settling.
    must_discard: bool,
    /// Clients that wait were admitted under the other role.
    must_unblock: bool,
    holds_writes: bool,
    handover: Option<Handover>,
    /// The uptimes at which the feed last had a replica, was last looked after, and last got a PING.
    needed_at: Duration,
    ticked_at: Duration,
    pinged_at: Duration,
    rng: SmallRng,
}

pub struct Roles {
    /// Held while a primary's commands are applied, and taken before `state` to change the primary.
    applying: Mutex<()>,
    state: Mutex<State>,
    has_changed: Condvar,
    /// How many changes have asked to be settled, and how many of them have been.
    changes: AtomicU64,
    settled: AtomicU64,
}

impl Roles {
    pub(crate) fn new(services: &Services) -> Self {
        let link = services.settings().replicaof.clone().map(LinkStatus::new);
        if link.is_some() {
            services.replicas.change_role(Role::REPLICA | Role::STALE, Role::empty());
        }
        let (must_discard, must_unblock, holds_writes, handover, needed_at, ticked_at, pinged_at) = Default::default();
        let rng = SmallRng::seed_from_u64(services.seed.rotate_left(32));
        let state = State {
            link,
            term: 0,
            must_discard,
            must_unblock,
            holds_writes,
            handover,
            needed_at,
            ticked_at,
            pinged_at,
            rng,
        };
        let (applying, has_changed, changes, settled) = Default::default();
        Self { applying, state: Mutex::new(state), has_changed, changes, settled }
    }
}

impl State {
    fn new_id(&mut self) -> ReplicationId {
        ReplicationId::new(self.rng.random())
    }
}

/// The controls. Any thread may use them, and none waits for I/O.
#[derive(Clone, Copy)]
pub struct Replication<'s> {
    server: &'s Server,
    services: &'s Services,
    roles: &'s Roles,
}

impl<'s> Replication<'s> {
    pub(crate) fn new(server: &'s Server) -> Self {
        Self { server, services: &server.services, roles: &server.roles }
    }

    pub fn with_feed<T>(self, change: impl FnOnce(&mut Feed) -> T) -> T {
        self.services.replicas.with_feed(&self.services.budget, change)
    }

    /// Has a loop [settle](Self::settle) soon.
    pub fn request_settling(self) {
        self.roles.changes.fetch_add(1, Release);
        self.services.ring(ShardId(0));
    }

    pub fn primary(self) -> Option<Address> {
        self.roles.state.lock().link.as_ref().map(|link| link.primary.clone())
    }

    /// Returns false if it follows that server already.
    pub fn follow(self, primary: Address) -> bool {
        let (_applying, state) = (self.roles.applying.lock(), &mut *self.roles.state.lock());
        let is_new = state.link.as_ref().is_none_or(|link| !link.primary.is(&primary));
        if is_new {
            self.follow_locked(state, primary);
        }
        is_new
    }

    fn follow_locked(self, state: &mut State, primary: Address) {
        log::info!("Following {primary}");
        let before = state.link.take();
        // What a primary holds is whole, and so is what a replica has from an earlier one.
        let has_synced = before.as_ref().map_or_else(|| self.services.replicas.is_logging(), |link| link.has_synced);
        state.link = Some(LinkStatus { has_synced, ..LinkStatus::new(primary) });
        state.term += 1;
        self.services.replicas.change_role(Role::REPLICA | Role::STALE, Role::empty());
        if before.is_none() {
            state.must_unblock = true;
            self.tell_of_new_role();
        }
        self.request_settling();
    }

    /// REPLICAOF NO ONE.
    pub fn promote(self) {
        let (_applying, state) = (self.roles.applying.lock(), &mut *self.roles.state.lock());
        self.promote_locked(state);
    }

    fn promote_locked(self, state: &mut State) {
        let Some(link) = state.link.take() else { return };
        log::info!("No longer following {}: this server is a primary now", link.primary);
        state.term += 1;
        self.lead(state);
        self.services.replicas.change_role(Role::empty(), Role::REPLICA | Role::STALE);
        self.tell_of_new_role();
        self.services.ring_all();
    }

    /// Goes on with the stream that the data came from, if any, so that the other replicas of it can resume here.
    fn lead(self, state: &mut State) {
        state.needed_at = self.services.host.uptime();
        if self.with_feed(|feed| feed.position().inspect(|_| feed.lead(state.new_id()))).is_some() {
            self.services.replicas.change_role(Role::LOGS, Role::empty());
        }
    }

    /// Subscribers and tracking clients may have missed something, and would not know.
    fn tell_of_new_role(self) {
        self.services.tracking.invalidate_all(&self.services.settings());
        self.dismiss(|_, activity| activity.is_subscriber());
    }

    /// Closes the chosen ones of the ordinary clients between replies: what has run is answered, and nothing else of it will run.
    pub fn close_clients(self, is_chosen: impl Fn(&Peer) -> bool) {
        self.dismiss(|peer, activity| activity.party == Party::Client && is_chosen(peer));
    }

    fn dismiss(self, is_chosen: impl Fn(&Peer, &Activity) -> bool) {
        let clients = self.services.clients.list().into_iter();
        clients.filter(|client| is_chosen(&client.peer, &client.activity.lock())).for_each(|client| client.dismiss());
    }

    /// From that uptime on, a primary holds all commands that touch data, until it is given a later one or `None`.
    pub fn serve_until(self, uptime: Option<Duration>) {
        self.services.replicas.set_gate(uptime);
    }

    /// Drops all keys and the history, by the time that [`Status::is_settled`] holds. A replica then syncs anew.
    pub fn discard_data(self) {
        let (_applying, mut state) = (self.roles.applying.lock(), self.roles.state.lock());
        (state.must_discard, state.term) = (true, state.term + 1);
        if let Some(link) = &mut state.link {
            *link = LinkStatus::new(link.primary.clone());
            self.services.replicas.change_role(Role::STALE, Role::empty());
        }
        self.request_settling();
    }

    /// Has writes wait, and keys neither expire nor be evicted. The offset is final once [`Status::is_quiet`] holds.
    pub fn hold_writes(self, holds: bool) {
        let mut state = self.roles.state.lock();
        state.holds_writes = holds;
        self.update_hold(&state);
    }

    fn update_hold(self, state: &State) {
        self.services.hold_writes(state.holds_writes || state.handover.is_some());
        self.request_settling();
    }

    /// Has the replicas say now how far they are. Otherwise they do once a second.
    pub fn request_acks(self) {
        self.with_feed(Feed::request_acks);
    }

    /// With a list, WAIT counts no replica until there is at least one on it, and all on it have the writes.
    pub fn require_acks_of(self, hosts: Option<Vec<String>>) {
        self.services.replicas.require_acks_of(hosts);
    }

    pub(crate) fn acknowledge(self, env: &Env, replica: ClientId, offset: u64) {
        let uptime = self.services.host.uptime();
        self.with_feed(|feed| feed.acknowledge(replica.0, offset, uptime));
        self.services.replicas.review(env.settings, uptime);
        if self.services.is_paused() {
            self.advance_failover(uptime);
        }
    }

    /// Makes a connection a replica, or returns the error for it.
    pub(crate) fn attach(
        self,
        connection: (u64, Waker),
        address: Address,
        wishes: Wishes,
        request: Request,
    ) -> Result<(), &'static str> {
        let (state, uptime) = (self.roles.state.lock(), self.services.host.uptime());
        if state.handover.is_some() {
            return Err("NOMASTERLINK Can't SYNC while failing over");
        } else if state.link.as_ref().is_some_and(|link| link.state != LinkState::Connected) {
            return Err("NOMASTERLINK Can't SYNC while not connected with my master");
        }
        if state.link.is_none() && !wishes.is_backup {
            self.services.replicas.change_role(Role::LOGS, Role::empty());
        }
        if !self.with_feed(|feed| feed.attach(connection, address, wishes, request, uptime)) {
            self.request_settling();
        }
        self.services.replicas.review(&self.services.settings(), uptime);
        Ok(())
    }
}
