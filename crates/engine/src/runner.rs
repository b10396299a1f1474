//! One loop's hold on the shards. It never waits for one.

use std::sync::Arc;
use std::time::Duration;

use commands::waking::serve_ready;
use keyspace::order::{Barrier, Cursor, Group, Progress, Taken, Work};
use keyspace::{Caller, Keyspace, Lease, ShardSet};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use services::replicas::Role;
use services::stats::{Counters, Stat};
use services::{Env, Local, Moment, Position, Services, ShardId};
use settings::Settings;
use store::UnixMillis;

use crate::batch::{Lookahead, PartRef};
use crate::engine::Engine;

/// A system call takes about as long as moving this many bytes with it.
const CALL_BYTES: usize = 16 << 10;
/// A few parts gather in the inbox during this many calls. They cost much less together than one by one.
const CALLS_BETWEEN_LOOKS: usize = 8;

/// What an [`Env`] borrows from.
struct View<'e> {
    services: &'e Services,
    settings: Arc<Settings>,
    settings_version: u64,
    counters: &'e Counters,
    local: Local,
    now: UnixMillis,
}

impl View<'_> {
    #[inline]
    fn env(&self) -> Env<'_> {
        let Self { services, counters, now, .. } = *self;
        Env { services, settings: &self.settings, counters, local: &self.local, now }
    }

    #[inline]
    fn stand_at(&mut self, cursor: &Cursor) {
        self.move_to(cursor.ticket(), cursor.now());
    }

    #[inline]
    fn move_to(&mut self, ticket: u64, now: UnixMillis) {
        self.now = now;
        self.local.ticket.set(ticket);
        self.local.outbox.get_mut().rank = Position::AFTER;
    }
}

pub struct Runner<'e> {
    pub engine: &'e Engine,
    pub home: ShardId,
    /// Shards with blocked clients that it could not serve, since those need more than it held.
    pub unserved: ShardSet,
    pub rng: SmallRng,
    view: View<'e>,
    /// How far it has read the log.
    cursor: Cursor,
    /// In ascending order, and all at one point of the order.
    leases: Vec<Lease>,
    is_at_barrier: bool,
    has_run_parts: bool,
    /// About the bytes that it could have moved in the system calls since it last looked at its inbox.
    traffic: usize,
}

impl<'e> Runner<'e> {
    pub fn new(engine: &'e Engine, home: ShardId) -> Self {
        let (services, cursor) = (engine.services(), engine.server.journal.catch_up());
        let (settings_version, settings) = (services.settings_version(), services.settings());
        let (counters, local) = (&*services.counters[home.index()], Local::new(&services.budget));
        let view = View { services, settings, settings_version, counters, local, now: cursor.now() };
        let (rng, unserved) = (SmallRng::seed_from_u64(services.seed ^ u64::from(home.0)), ShardSet::default());
        let mut runner = Self {
            engine,
            home,
            unserved,
            rng,
            view,
            cursor,
            leases: Vec::new(),
            is_at_barrier: false,
            has_run_parts: false,
            traffic: 0,
        };
        runner.tick();
        runner
    }

    #[inline]
    pub fn services(&self) -> &'e Services {
        self.view.services
    }

    #[inline]
    pub fn env(&self) -> Env<'_> {
        self.view.env()
    }

    #[inline]
    pub fn settings(&self) -> &Settings {
        &self.view.settings
    }

    #[inline]
    pub fn leased(&mut self) -> (&mut [Lease], Env<'_>) {
        (&mut self.leases, self.view.env())
    }

    #[inline]
    pub fn keyspace(&mut self, caller: Caller) -> Keyspace<'_> {
        Keyspace::new(&mut self.leases, self.view.env(), caller)
    }

    /// Catches up with the clock and the settings. While it holds shards, time stands still.
    pub fn tick(&mut self) {
        if self.leases.is_empty() {
            self.cursor.tick(|| self.view.services.wall_millis());
            self.view.stand_at(&self.cursor);
        }
        self.refresh_settings();
    }

    #[inline]
    pub fn refresh_settings(&mut self) {
        let version = self.services().settings_version();
        if version != self.view.settings_version {
            (self.view.settings_version, self.view.settings) = (version, self.services().settings());
        }
    }

    /// Whoever publishes after this has seen all that this loop did before. Returns its ticket.
    pub fn fence(&mut self) -> u64 {
        self.cursor.fence();
        self.cursor.ticket()
    }

    /// Gives work for these shards the next ticket, unless it was `planned_as` another
    /// [standing](Services::standing), or a pause has begun since.
    pub fn publish(
        &mut self,
        shards: &[ShardId],
        work: impl Fn(usize) -> Work<PartRef>,
        is_journaled: bool,
        planned_as: Option<(Role, u64)>,
    ) -> bool {
        self.release();
        let services = self.services();
        services.observe(|| Moment::Pause);
        let may = || planned_as.is_none_or(|standing| standing == services.standing() && !services.is_paused());
        let is_published = self.engine.inboxes.publish((self.home, &mut self.cursor), shards, work, is_journaled, may);
        self.view.stand_at(&self.cursor);
        is_published
    }

    #[inline]
    pub fn holds(&self, shards: &[ShardId]) -> bool {
        shards.iter().all(|id| self.leases.binary_search_by_key(id, |shard| shard.id).is_ok())
    }

    #[inline]
    pub fn holds_everything(&self) -> bool {
        self.leases.len() == self.services().shard_count()
    }

    /// Whether its leases are those of a barrier, which it could not take again once it has let go.
    pub fn is_at_barrier(&self) -> bool {
        self.is_at_barrier
    }

    /// Whether running that shard's work here would take none from its owner.
    #[inline]
    pub fn is_unattended(&self, id: ShardId) -> bool {
        id == self.home || self.services().loops[id.index()].is_asleep()
    }

    /// Holds at least these shards, in ascending order, if all are free. They have then run all their parts.
    #[inline]
    pub fn try_lease(&mut self, shards: &[ShardId]) -> bool {
        self.holds(shards) || self.lease_anew(shards)
    }

    fn lease_anew(&mut self, shards: &[ShardId]) -> bool {
        let is_leased = self.try_lock(shards) && self.advance();
        if !is_leased {
            self.release();
        }
        is_leased
    }

    /// Holds the shards that stand at a barrier of this loop, and lifts it.
    pub fn lease_at(&mut self, barrier: &Barrier, shards: &[ShardId]) -> bool {
        // Others lift it only under one of these locks.
        if !self.try_lock(shards) || barrier.is_lifted() {
            self.release();
            return false;
        }
        barrier.lift();
        self.view.stand_at(&self.leases[0].cursor);
        self.leases.iter_mut().for_each(|shard| shard.store.set_time(self.view.now));
        self.is_at_barrier = true;
        true
    }

    /// For a thread that is no loop, and so may wait.
    pub fn wait_for_lease(&mut self, id: ShardId) {
        self.wait_for_leases(&[id]);
    }

    pub fn wait_for_leases(&mut self, shards: &[ShardId]) {
        while !self.insist_on(shards.iter().copied()) {}
    }

    pub fn insist_on_everything(&mut self) -> bool {
        self.insist_on(self.services().shard_ids())
    }

    /// For such a thread too. It keeps the shards that it has got while it waits for the next, since all are seldom free
    /// at once, but not for long. Returns false if it has given up.
    fn insist_on(&mut self, mut shards: impl Iterator<Item = ShardId>) -> bool {
        const SPINS: u32 = 64;
        const NAP: Duration = Duration::from_micros(20);
        const MOST_NAPS: u32 = 20;
        let (cells, services, mut naps) = (&self.engine.server.shards, self.services(), 0);
        self.release();
        self.tick();
        let mut lock = |id| {
            while naps < MOST_NAPS {
                services.observe(|| Moment::Pause);
                (0..SPINS).take_while(|_| cells.cell(id).is_locked()).for_each(|_| std::hint::spin_loop());
                if let Some(lease) = cells.cell(id).try_lock() {
                    return Some(lease);
                }
                naps += 1;
                services.host.sleep(NAP);
            }
            None
        };
        let is_leased = shards.all(|id| lock(id).map(|lease| self.leases.push(lease)).is_some()) && self.advance();
        if !is_leased {
            self.release();
            services.host.sleep(NAP);
        }
        is_leased
    }

    fn try_lock(&mut self, shards: &[ShardId]) -> bool {
        self.release();
        for &id in shards {
            self.services().observe(|| Moment::Pause);
            let Some(lease) = self.engine.server.shards.cell(id).try_lock() else { return false };
            self.leases.push(lease);
        }
        self.view.counters.add(Stat::Leases, shards.len());
        true
    }

    /// Brings the leased shards to the end of the log. Returns false if one stops at a barrier.
    fn advance(&mut self) -> bool {
        let (engine, services) = (self.engine, self.services());
        services.observe(|| Moment::Pause);
        self.cursor.catch_up();
        self.refresh_settings();
        let (end, mut has_arrived) = (self.cursor.ticket(), true);
        for shard in &mut self.leases {
            let (id, mut progress) = (shard.id, Progress::Partway);
            while progress == Progress::Partway {
                let (uptime, ring) = (|| services.host.uptime(), |publisher| services.ring(publisher));
                let mut group = Group::new();
                progress = engine.inboxes.take((id, &mut shard.cursor), end, &mut group, uptime, ring);
                self.has_run_parts |= !group.is_empty();
                let mut lookahead = Lookahead::new(&mut group, self.home);
                while let Some(Taken { part, ticket, now }) = lookahead.next_part() {
                    self.view.move_to(ticket, now);
                    part.run(&engine.server, shard, self.view.env(), &mut lookahead, &mut self.unserved);
                }
            }
            has_arrived &= progress == Progress::CaughtUp;
            if progress == Progress::CaughtUp && id == self.home {
                self.cursor.forget(id);
            }
            if has_arrived {
                shard.store.set_time(self.cursor.now());
            }
        }
        self.view.stand_at(&self.cursor);
        has_arrived
    }

    /// Runs the parts that are waiting for a shard, if it is free.
    pub fn run_parts(&mut self, id: ShardId) {
        if self.try_lock(&[id]) {
            self.advance();
            // Each part has shown its figures.
            self.unlock(|_| true);
        }
    }

    /// Runs the parts that other loops have published for this one's shard. Nothing may be leased.
    #[inline]
    pub fn run_inbox(&mut self) {
        self.traffic = 0;
        self.cursor.catch_up();
        if self.cursor.has_passed_part_for(self.home) {
            self.run_parts(self.home);
        }
    }

    /// Call it after reading or writing a connection, with nothing leased. It runs the inbox every few times.
    #[inline]
    pub fn note_traffic(&mut self, bytes: usize) {
        self.traffic += CALL_BYTES + bytes;
        if self.traffic >= CALLS_BETWEEN_LOOKS * CALL_BYTES {
            self.run_inbox();
        }
    }

    /// Whether it has run any part since it was last asked.
    pub fn take_has_run_parts(&mut self) -> bool {
        std::mem::take(&mut self.has_run_parts)
    }

    /// Ends a step: the budget follows the leased shards, the clients that it woke are served, and its messages go out.
    #[inline]
    pub fn finish_step(&mut self) {
        let (server, env, mut has_ready) = (&self.engine.server, self.view.env(), false);
        for shard in &mut self.leases {
            shard.settle(&env.services.budget);
            has_ready |= shard.observers.waiters.has_ready();
        }
        if has_ready {
            serve_ready(server, &mut self.leases, env, &mut self.unserved);
        }
        server.journal.flush(&env);
    }

    /// Serves the woken clients that need shards which the step that woke them did not hold, if those are free.
    pub fn serve_unserved(&mut self) {
        let shards = std::mem::take(&mut self.unserved);
        if self.try_lease(&shards) {
            self.finish_step();
        } else {
            self.unserved.extend(shards.iter().copied());
        }
    }

    /// Shows other loops the figures of the leased shards.
    pub fn show_figures(&mut self) {
        let env = self.view.env();
        for shard in &mut self.leases {
            if self.engine.server.shards.publish(shard, &env) && shard.id != self.home {
                env.services.ring(shard.id);
            }
        }
    }

    /// Lets go of all shards but these.
    pub fn keep_only(&mut self, shards: &[ShardId]) {
        if self.leases.len() > shards.len() {
            self.show_figures();
            self.unlock(|id| !shards.contains(&id));
        }
    }

    #[inline]
    pub fn release(&mut self) {
        if !self.leases.is_empty() {
            self.show_figures();
            self.unlock(|_| true);
            self.is_at_barrier = false;
            self.view.stand_at(&self.cursor);
        }
    }

    fn unlock(&mut self, is_unwanted: impl Fn(ShardId) -> bool) {
        let (server, env) = (&self.engine.server, self.view.env());
        server.journal.flush(&env);
        env.announce_changed_keys();
        for shard in self.leases.extract_if(.., |shard| is_unwanted(shard.id)) {
            let id = shard.id;
            // Parts may have gathered behind a barrier without anyone trying the lock.
            let is_behind = self.is_at_barrier && id != self.home && !env.services.loops[id.index()].is_asleep();
            if server.shards.cell(id).unlock(shard) || is_behind {
                env.services.ring(id);
            }
        }
        store::pages::release_dropped();
    }

    #[inline]
    pub fn uptime(&self) -> Duration {
        self.services().host.uptime()
    }
}
