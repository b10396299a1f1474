//! One loop's hold on the shards.

use std::sync::Arc;
use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::SmallRng;
use resp::Reply;
use settings::Settings;
use store::UnixMillis;

use crate::{Engine, Moment, Position};
use commands::Reach;
use commands::{Call, Context, commands};
use keyspace::Caller;
use keyspace::Lease;
use keyspace::{Keyspace, OwnedKey};
use keyspace::{Waiter, Waiters};
use services::Conditions;
use services::Env;
use services::ShardId;
use services::clients::{ClientId, Signal};
use services::error::{Error, Result};
use services::stats::{Counters, Stat};

/// How often a loop that waits for a shard checks whether a script has hung there.
const PATIENCE: Duration = Duration::from_millis(10);

/// What an [`Env`] borrows from.
struct View<'e> {
    engine: &'e Engine,
    settings: Arc<Settings>,
    settings_version: u64,
    counters: &'e Counters,
    now: UnixMillis,
}

impl View<'_> {
    #[inline]
    fn env(&self) -> Env<'_> {
        Env { services: self.engine.services(), settings: &self.settings, counters: self.counters, now: self.now }
    }
}

pub struct Runner<'e> {
    view: View<'e>,
    home: ShardId,
    /// In ascending order.
    leases: Vec<Lease>,
    /// Shards that it let go of while clients blocked on them still had to be served.
    unserved: Vec<ShardId>,
    /// It serves clients from inside a command that is stuck, and so can lease nothing.
    pub is_nested: bool,
    /// Whether CLIENT PAUSE was in force when the running call was admitted.
    pub(super) was_paused: bool,
    pub rng: SmallRng,
}

impl<'e> Runner<'e> {
    pub fn new(engine: &'e Engine, home: ShardId) -> Self {
        let (settings_version, settings) = (engine.services().settings_version(), engine.settings());
        let (counters, now) = (&*engine.services().counters[home.index()], engine.order.tick(&*engine.services().host));
        let view = View { engine, settings, settings_version, counters, now };
        let rng = SmallRng::seed_from_u64(engine.services().seed ^ u64::from(home.0));
        Self { view, home, leases: Vec::new(), unserved: Vec::new(), is_nested: false, was_paused: false, rng }
    }

    #[inline]
    pub fn engine(&self) -> &'e Engine {
        self.view.engine
    }

    pub fn home(&self) -> ShardId {
        self.home
    }

    #[inline]
    pub fn now(&self) -> UnixMillis {
        self.view.now
    }

    #[inline]
    pub fn env(&self) -> Env<'_> {
        self.view.env()
    }

    #[inline]
    pub fn settings(&self) -> &Arc<Settings> {
        &self.view.settings
    }

    #[inline]
    pub fn leased(&mut self) -> (&mut [Lease], Env<'_>) {
        (&mut self.leases, self.view.env())
    }

    #[inline]
    pub fn keyspace(&mut self, caller: Caller) -> Keyspace<'_> {
        Keyspace { shards: &mut self.leases, env: self.view.env(), caller }
    }

    /// Catches up with the clock and the settings. Nothing may be leased.
    pub fn tick(&mut self) {
        self.view.now = self.engine().order.tick(&*self.engine().services().host);
        self.refresh_settings();
    }

    #[inline]
    pub fn refresh_settings(&mut self) {
        let version = self.engine().services().settings_version();
        if version != self.view.settings_version {
            (self.view.settings_version, self.view.settings) = (version, self.engine().settings());
        }
    }

    #[inline]
    pub fn holds_everything(&self) -> bool {
        self.leases.len() == self.engine().services().shard_count()
    }

    /// Holds at least these shards, all at one point of the order. Fails only if a script has hung on one.
    pub fn lease(&mut self, reach: &Reach) -> Result<()> {
        if reach.is_within(&self.leases) {
            return Ok(());
        }
        self.release();
        for id in reach.shards() {
            let lease = self.lock(id).inspect_err(|_| self.leases.clear())?;
            self.leases.push(lease);
        }
        self.advance_leases();
        Ok(())
    }

    pub fn lease_everything(&mut self) -> Result<()> {
        let mut reach = Reach::nothing(&self.engine().server);
        reach.add_everything();
        self.lease(&reach)
    }

    /// Holds this one shard, if it comes free within `patience`.
    pub fn try_lease(&mut self, id: ShardId, patience: Duration) -> bool {
        self.release();
        let shard = &self.engine().server.shards.cell(id).shard;
        let is_taken = || !patience.is_zero() && shard.is_locked();
        self.engine().services().observe(|| Moment::Wait { is_taken: &is_taken });
        self.leases.extend(if patience.is_zero() { shard.try_lock_arc() } else { shard.try_lock_arc_for(patience) });
        self.advance_leases();
        !self.leases.is_empty()
    }

    fn lock(&self, id: ShardId) -> Result<Lease> {
        if self.is_nested {
            return Err(self.engine().server.scripts.supervisor.busy());
        }
        loop {
            let is_taken = || self.engine().server.shards.cell(id).shard.is_locked();
            self.engine().services().observe(|| Moment::Wait { is_taken: &is_taken });
            if let Some(lease) = self.engine().server.shards.cell(id).shard.try_lock_arc_for(PATIENCE) {
                return Ok(lease);
            } else if self.engine().services().conditions().contains(Conditions::BUSY) {
                return Err(self.engine().server.scripts.supervisor.busy());
            }
        }
    }

    fn advance_leases(&mut self) {
        let engine = self.engine();
        engine.services().observe(|| Moment::Pause);
        let (head, now) = engine.order.position();
        self.view.now = now;
        self.view.counters.add(Stat::Leases, self.leases.len());
        self.refresh_settings();
        for shard in &mut self.leases {
            engine.services().observe(|| Moment::Pause);
            engine.inboxes[shard.id.index()].advance(shard, head, engine, self.view.counters);
            shard.store.set_time(now);
        }
    }

    /// The client's latest request runs here, under the leases.
    #[inline(always)]
    pub(super) fn report_run(&self, client: ClientId) {
        let ticket = || self.leases.first().map_or_else(|| self.engine().order.position().0.0, |shard| shard.applied);
        self.engine()
            .services()
            .observe(|| Moment::Run { client: client.0, at: Position::after(ticket(), self.now()) });
    }

    pub fn release(&mut self) {
        self.release_with(drop);
    }

    /// After a long hold: whoever waits for a shard gets it before this loop can take it back.
    pub fn yield_leases(&mut self) {
        self.release_with(Lease::unlock_fair);
    }

    #[inline]
    fn release_with(&mut self, unlock: fn(Lease)) {
        let env = self.view.env();
        for mut shard in self.leases.drain(..) {
            let id = shard.id;
            shard.settle(&env.services.budget);
            let has_new_work = self.view.engine.server.shards.cell(id).summary.update(&shard, &env);
            if shard.observers.waiters.has_ready() && !self.unserved.contains(&id) {
                self.unserved.push(id);
            }
            unlock(shard);
            if has_new_work && id != self.home {
                env.services.ring(id);
            }
        }
        store::pages::release_dropped();
    }

    /// Brings the budget up to date with the leased shards, and serves the clients that were woken there.
    #[inline]
    pub fn finish_write(&mut self) {
        let mut has_ready = false;
        for shard in &mut self.leases {
            shard.settle(&self.view.engine.services().budget);
            has_ready |= shard.observers.waiters.has_ready();
        }
        if has_ready {
            self.serve_leased_waiters();
        }
    }

    /// Lets go of everything, leaving no woken client unserved and no invalidation unsent.
    pub fn finish(&mut self) {
        self.release();
        while let Some(&id) = self.unserved.last() {
            let mut reach = Reach::nothing(&self.engine().server);
            reach.add_shard(id);
            if self.lease(&reach).is_err() {
                return;
            }
            self.unserved.pop();
            self.serve_leased_waiters();
            self.release();
        }
        self.engine().services().tracking.broadcast.flush(self.settings());
    }

    #[inline(never)]
    fn serve_leased_waiters(&mut self) {
        while let Some(ready) = Waiters::take_ready(self.leases.iter_mut().map(|shard| &mut shard.observers.waiters)) {
            if !self.serve_queue(&ready.key) {
                let hash = self.engine().services().hasher.hash(&ready.key.1);
                self.keyspace(Caller::default()).shard(hash).observers.waiters.put_back(ready);
                if self.lease_everything().is_err() {
                    return;
                }
            }
        }
    }

    /// Runs the calls that wait for a key again. Returns false if the next needs a shard that is not leased.
    fn serve_queue(&mut self, awaited: &OwnedKey) -> bool {
        let mut place = 0;
        loop {
            let mut keys = self.keyspace(Caller { db: awaited.0, ..Caller::default() });
            let key = keys.key(&awaited.1);
            let kind = keys.peek_any(key).map(|entry| entry.kind);
            let Some(waiter) = keys.shard(key.hash).observers.waiters.get(awaited, place, kind.is_some()) else {
                return true;
            };
            if !Self::reach_of(self.engine(), &waiter).is_within(&self.leases) {
                return false;
            }
            place += usize::from(!(waiter.cares_for(kind) && self.retry(&waiter)));
        }
    }

    /// Returns whether its wait is over.
    fn retry(&mut self, waiter: &Waiter) -> bool {
        let (engine, call, client) = (
            self.engine(),
            Call::new(&commands()[waiter.command], waiter.words.all(), &self.engine().services().hasher),
            &waiter.client,
        );
        let mut reply = Reply::new(waiter.caller.protocol);
        let mut cx = Context::new(&self.engine().server, self.keyspace(waiter.caller), &mut reply, call.command);
        // Its own loop may not have seen it hang up yet, and an element sent to it would be lost.
        if client.is_doomed() || !engine.services().host.is_connected(&client.peer) {
            client.signal(Signal::Close);
            return engine.server.blocked.withdraw(&mut cx.keys, waiter);
        }
        // What its own command invalidates comes after its reply, as it would have without the wait.
        let is_tracking = !waiter.caller.tracking.is_empty();
        if is_tracking {
            client.hold_messages();
        }
        let start = engine.services().host.uptime();
        if let Err(error) = engine.services().access.successor(&client.user()).ok_or(Error::NoAuth).and_then(|user| {
            commands::permit(&cx.keys.env, &user, client, cx.keys.caller.db, call, services::users::Scene::Toplevel)
        }) {
            cx.refuse(call.command, &error);
        } else if let Err(error) = cx.handle(None, call) {
            cx.fail(call.command, &error);
        }
        if cx.wait.is_some() {
            if is_tracking {
                client.release_messages();
            }
            return false;
        }
        cx.record(call, engine.services().host.uptime() - start, 1);
        engine.server.blocked.withdraw(&mut cx.keys, waiter);
        self.report_run(client.id);
        waiter.resume(|mailbox| mailbox.append(&reply));
        true
    }

    /// Ends a wait from the client's side. Returns false if it was served first.
    pub fn withdraw(&mut self, waiter: &Waiter) -> Result<bool> {
        self.lease(&Self::reach_of(self.engine(), waiter))?;
        let was_waiting = self.engine().server.blocked.withdraw(&mut self.keyspace(waiter.caller), waiter);
        self.release();
        Ok(was_waiting)
    }

    fn reach_of(engine: &'e Engine, waiter: &Waiter) -> Reach<'e> {
        let mut reach = Reach::nothing(&engine.server);
        waiter.shards.iter().for_each(|&id| reach.add_shard(id));
        reach
    }
}
