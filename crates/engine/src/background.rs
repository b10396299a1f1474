//! A shard's background work, in slices between batches.
//!
//! An idle loop gives it all the time that it needs. A busy one gives each kind a share of its time.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use commands::report::oversee_samples;
use keyspace::{Event, Shard};
use services::clients::Party;
use services::{Conditions, Env};
use settings::Settings;
use store::{UnixMillis, Usage};

use crate::connections::Connections;
use crate::dispatch::Dispatcher;
use crate::engine::Engine;
use crate::memory;
use crate::reclaim::{self, Progress};
use crate::runner::Runner;

const SLICE: Duration = Duration::from_micros(100);
/// The share of a busy loop's time for freeing, shrinking and paying off a lowered limit, in percent.
const CHORE_SHARE: u32 = 25;
/// The share of a busy loop's time for walking a snapshot, in percent.
const SNAPSHOT_SHARE: u32 = 25;
/// How soon work is tried again that could not be done, because its shard was held or others must catch up first.
const RETRY: Duration = Duration::from_millis(1);

/// After this long without a request, a loop gives back the memory that it kept for the next.
const TIDY_AFTER: Duration = Duration::from_millis(200);

/// Time that one kind of work has earned, or overdrawn.
#[derive(Default)]
struct TimeShare {
    nanos: i64,
}

impl TimeShare {
    /// How long the work may run now, after `passed` more time of which `percent` is its share.
    fn grant(&mut self, passed: Duration, percent: u32, slice: Duration, is_busy: bool) -> Option<Duration> {
        let slice_nanos = slice.as_nanos() as i64;
        let earned = passed.min(Duration::from_secs(1)).as_nanos() as i64 * i64::from(percent) / 100;
        self.nanos = if is_busy { (self.nanos + earned).min(4 * slice_nanos) } else { slice_nanos };
        (self.nanos >= slice_nanos).then(|| Duration::from_nanos(self.nanos as u64))
    }

    fn spend(&mut self, took: Duration) {
        self.nanos -= took.as_nanos() as i64;
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Defrag {
    #[default]
    Off,
    /// With this share of the time, in percent.
    Pages(u32),
    Heap(u32),
}

#[derive(Default)]
pub struct Background {
    last_run: Duration,
    next_cycle: Duration,
    expiry: TimeShare,
    chores: TimeShare,
    defragmentation: TimeShare,
    snapshot: TimeShare,
    census: TimeShare,
    /// How long the loop has slept since its last cycle.
    pub idle: Duration,
    has_chores: bool,
    defrag: Defrag,
    /// The allocator's waste that the last pass over the heap began with. Only more than that is worth another.
    heap_waste_seen: usize,
    purge_epoch: u64,
    tidy_at: Option<Duration>,
    /// In this turn, some work could not be done.
    is_held_up: bool,
}

impl Background {
    /// Does what is due, and returns the uptime at which there will be more.
    pub fn run(
        &mut self,
        runner: &mut Runner,
        dispatcher: &mut Dispatcher,
        connections: &mut Connections,
        uptime: Duration,
        is_busy: bool,
    ) -> Duration {
        let (engine, home) = (runner.engine, runner.home);
        let (summary, passed) =
            (&engine.server.shards.cell(home).summary, uptime - std::mem::replace(&mut self.last_run, uptime));
        if !is_busy {
            runner.tick();
        }
        if is_busy {
            self.tidy_at = Some(uptime + TIDY_AFTER);
        } else if self.tidy_at.take_if(|at| uptime >= *at).is_some() {
            connections.pool.clear();
            dispatcher.drop_spare();
            engine.services().host.purge();
        }
        if uptime >= self.next_cycle {
            self.next_cycle = uptime + Duration::from_secs(1) / runner.settings().hz;
            sweep(runner, connections, uptime);
            self.cycle(runner, uptime);
            dispatcher.wants_snapshot |= home.index() == 0 && oversee(runner, uptime, std::mem::take(&mut self.idle));
        }
        if self.purge_epoch != engine.services().budget.purge_epoch() {
            self.purge_epoch = engine.services().budget.purge_epoch();
            engine.services().host.purge();
        }
        let pause_ends = engine.services().is_paused().then(|| engine.services().end_pause_by(uptime)).flatten();
        let due_at = || if engine.services().expires_actively() { summary.due_at() } else { UnixMillis(i64::MAX) };
        // Removing keys would displace more for a snapshot that is behind already.
        let may_remove = !engine.server.snapshots.pipe.is_full();
        self.is_held_up = !may_remove;
        if due_at() <= runner.env().now && may_remove {
            self.expire(runner, passed, is_busy);
        }
        self.has_chores |= summary.has_garbage() || (engine.services().budget.room() < 0 && summary.evictable() > 0);
        if self.has_chores && may_remove {
            self.do_chores(runner, passed, is_busy);
        }
        if let Defrag::Pages(share) | Defrag::Heap(share) = self.defrag {
            self.defragment(runner, passed, share, is_busy);
        }
        if engine.server.snapshots.pipe.wants_step(home) {
            self.walk_snapshot(runner, passed, is_busy);
        }
        if engine.server.shards.censuses.wants_step(home) {
            self.count_prefixes(runner, passed, is_busy);
        }
        let has_more = self.has_chores
            || engine.server.shards.censuses.wants_step(home)
            || self.defrag != Defrag::Off
            || engine.server.snapshots.pipe.wants_step(home);
        let wait = if has_more { Duration::ZERO } else { time_until(due_at(), runner.env().now) };
        let next_look = pause_ends.map_or(self.next_cycle, |end| end.min(self.next_cycle));
        next_look.min(uptime.saturating_add(if self.is_held_up { wait.max(RETRY) } else { wait }))
    }

    /// What is looked at `hz` times a second.
    fn cycle(&mut self, runner: &mut Runner, uptime: Duration) {
        let engine = runner.engine;
        runner.env().counters.sample_rates(uptime);
        if runner.try_lease(&[runner.home]) {
            let (shards, env) = runner.leased();
            let shard = &mut shards[0];
            engine.server.shards.cell(shard.id).cycled_at.store(uptime.as_millis() as u64, Relaxed);
            shard.drop_stand_in();
            shard.report_samples();
            engine.server.shards.cell(shard.id).summary.is_at_capacity.store(shard.store.is_at_capacity(), Relaxed);
            let unsent = shard.store.free_sent_values(usize::MAX);
            engine.server.shards.cell(shard.id).summary.unsent_removed.store(unsent, Relaxed);
            shard.observers.sweep_watches(1024);
            shard.observers.readers.sweep(&env);
            if !env.services.is_paused() {
                shard.expire_own(&env, 1024);
            }
            self.has_chores |= may_shrink_tables(&env) && shard.store.shrink_tables();
            if !env.settings.activedefrag {
                self.defrag = Defrag::Off;
            } else if self.defrag == Defrag::Off {
                self.defrag = self.choose_defrag(&env, shard.store.usage());
            }
            runner.finish_step();
            runner.release();
        }
    }

    fn choose_defrag(&mut self, env: &Env, usage: Usage) -> Defrag {
        let heap_waste = env.services.budget.waste() / env.services.shard_count();
        self.heap_waste_seen = self.heap_waste_seen.min(heap_waste);
        if let Some(share) = defrag_share(env.settings, usage.holes, usage.pages - usage.holes) {
            Defrag::Pages(share)
        } else if usage.heap > 0
            && let Some(share) = defrag_share(env.settings, heap_waste - self.heap_waste_seen, usage.heap)
        {
            self.heap_waste_seen = heap_waste;
            Defrag::Heap(share)
        } else {
            Defrag::Off
        }
    }

    fn expire(&mut self, runner: &mut Runner, passed: Duration, is_busy: bool) {
        let services = runner.services();
        if Event::is_expiry_heard(&runner.env()) && (services.budget.slows_messages() || services.pubsub.has_lagging())
        {
            services.budget.note_slowed(runner.uptime());
            return self.is_held_up = true;
        }
        let effort = runner.settings().active_expire_effort - 1;
        let Some(limit) = self.expiry.grant(passed, 25 + 2 * effort, SLICE + SLICE / 4 * effort, is_busy) else {
            return;
        };
        let took = work(runner, &mut self.is_held_up, limit, Shard::expire_some, |shard, took, is_done| {
            shard.stats.expiry_nanos += took.as_nanos() as u64;
            shard.stats.expiry_cut_short += u64::from(!is_done);
        });
        self.expiry.spend(took);
        runner.env().note_latency("expire-cycle", took);
    }

    fn do_chores(&mut self, runner: &mut Runner, passed: Duration, is_busy: bool) {
        let Some(limit) = self.chores.grant(passed, CHORE_SHARE, SLICE, is_busy) else { return };
        let (engine, start) = (runner.engine, runner.services().host.uptime());
        let step = |shard: &mut Shard, env: &Env| {
            shard.store.free_garbage() || (may_shrink_tables(env) && shard.store.shrink_tables())
        };
        work(runner, &mut self.is_held_up, limit, step, |_, _, is_done| self.has_chores = !is_done);
        let (budget, mut progress) = (&engine.services().budget, Progress::Made);
        // A load makes its own room, and has a margin.
        while progress == Progress::Made && !engine.services().conditions().contains(Conditions::LOADING) {
            // A debt that is more than its owners' next parts will pay is anyone's to pay.
            progress = reclaim::step(runner, 0, &[], budget.room() < -(budget.tolerated_excess() as isize));
            self.has_chores |= progress == Progress::Made;
            self.is_held_up |= progress == Progress::Held;
            if budget.is_within_floor(0) && runner.uptime() - start >= limit {
                break;
            }
        }
        runner.release();
        self.chores.spend(engine.services().host.uptime() - start);
    }

    fn walk_snapshot(&mut self, runner: &mut Runner, passed: Duration, is_busy: bool) {
        let Some(limit) = self.snapshot.grant(passed, SNAPSHOT_SHARE, SLICE, is_busy) else { return };
        let engine = runner.engine;
        let took = work(
            runner,
            &mut self.is_held_up,
            limit,
            |shard, _| engine.server.snapshots.pipe.step(shard),
            |_, _, _| {},
        );
        self.snapshot.spend(took);
    }

    fn count_prefixes(&mut self, runner: &mut Runner, passed: Duration, is_busy: bool) {
        let Some(limit) = self.census.grant(passed, CHORE_SHARE, SLICE, is_busy) else { return };
        let censuses = &runner.engine.server.shards.censuses;
        let took = work(runner, &mut self.is_held_up, limit, |shard, env| censuses.step(shard, env), |_, _, _| {});
        self.census.spend(took);
    }

    fn defragment(&mut self, runner: &mut Runner, passed: Duration, share: u32, is_busy: bool) {
        let Some(limit) = self.defragmentation.grant(passed, share, SLICE, is_busy) else { return };
        let is_heap = matches!(self.defrag, Defrag::Heap(_));
        let step = |shard: &mut Shard, _: &Env| {
            let has_moved = if is_heap { shard.store.defragment_heap() } else { shard.store.compact() };
            shard.stats.defrag_steps += u64::from(has_moved);
            has_moved
        };
        let took = work(runner, &mut self.is_held_up, limit, step, |shard, took, is_done| {
            shard.stats.defrag_nanos += took.as_nanos() as u64;
            if is_done {
                self.defrag = Defrag::Off;
            }
        });
        self.defragmentation.spend(took);
        runner.env().note_latency("active-defrag-cycle", took);
        if is_heap && self.defrag == Defrag::Off {
            runner.services().request_purge();
        }
    }
}

/// A loader grows the tables ahead of their keys.
fn may_shrink_tables(env: &Env) -> bool {
    env.settings.activerehashing && !env.services.is_filling()
}

/// Takes steps on the loop's own shard until none is left or `limit` has passed, then reports. Returns the time taken.
fn work(
    runner: &mut Runner,
    is_held_up: &mut bool,
    limit: Duration,
    mut step: impl FnMut(&mut Shard, &Env) -> bool,
    report: impl FnOnce(&mut Shard, Duration, bool),
) -> Duration {
    /// A step can be much shorter than a look at the clock is worth.
    const STEPS_PER_LOOK: usize = 2;
    if !runner.try_lease(&[runner.home]) {
        *is_held_up = true;
        return Duration::ZERO;
    }
    let (shards, env) = runner.leased();
    let (shard, start) = (&mut *shards[0], env.services.host.uptime());
    let (mut took, mut is_done) = (Duration::ZERO, false);
    while !is_done && took < limit {
        is_done = !(0..STEPS_PER_LOOK).all(|_| step(shard, &env));
        took = env.services.host.uptime() - start;
    }
    report(shard, took, is_done);
    runner.finish_step();
    runner.release();
    took
}

/// Looks after a share of the connections: idle ones, and those whose clients have stopped.
fn sweep(runner: &Runner, connections: &mut Connections, uptime: Duration) {
    let env = runner.env();
    let removed = runner.engine.server.shards.iter().map(|cell| cell.summary.unsent_removed.load(Relaxed)).sum();
    connections.sweep(env.settings.hz, |connection| {
        let (session, idle) = (&connection.session, uptime.saturating_sub(connection.last_active));
        let may_idle = session.suspension.is_some()
            || session.is_listening()
            || connection.is_held
            || session.party == Party::Replica;
        connection.is_dead |= !may_idle && (1..=idle.as_secs()).contains(&env.settings.timeout);
        memory::close_if_stalled(&env, connection, removed, uptime);
        connection.input.shrink();
        connection.enforce_limits(&env, uptime);
        memory::settle(&env, connection, uptime);
    });
}

/// What one loop does for the whole server, `hz` times a second. Returns whether a snapshot is due.
fn oversee(runner: &Runner, uptime: Duration, idle: Duration) -> bool {
    let server = &runner.engine.server;
    let is_at_capacity = server.shards.iter().any(|cell| cell.summary.is_at_capacity.load(Relaxed));
    server.services.set_condition(Conditions::AT_CAPACITY, is_at_capacity);
    server.journal.catch_up();
    server.replication().cycle(&runner.env(), uptime);
    measure(runner.engine);
    oversee_samples(server, &runner.env(), idle);
    server.snapshots.is_due(&runner.env(), uptime, server.shards.changes())
}

pub fn measure(engine: &Engine) {
    // A loader's buffers are few and soon gone, and must not cost a full cache any of its keys.
    if engine.services().conditions().contains(Conditions::LOADING) {
        return;
    }
    let (services, epoch) = (engine.services(), engine.services().budget.purge_epoch());
    let resident_data = || engine.server.shards.sum(|report| report.usage.resident());
    services.budget.measure(&*services.host, resident_data);
    if services.budget.purge_epoch() != epoch {
        services.ring_all();
    }
}

fn time_until(time: UnixMillis, now: UnixMillis) -> Duration {
    Duration::from_millis(time.0.saturating_sub(now.0).max(0) as u64)
}

/// The share of the time for defragmentation, if `waste` beside `useful` bytes calls for any.
fn defrag_share(settings: &Settings, waste: usize, useful: usize) -> Option<u32> {
    let (lower, upper) =
        (settings.active_defrag_threshold_lower as usize, settings.active_defrag_threshold_upper as usize);
    let (min, max) = (settings.active_defrag_cycle_min, settings.active_defrag_cycle_max);
    let beyond = (waste * 100 / useful.max(1)).checked_sub(lower)?;
    let range = upper.saturating_sub(lower).max(1);
    let extra = max.saturating_sub(min) as usize * beyond.min(range) / range;
    (waste * settings.shards >= settings.active_defrag_ignore_bytes).then_some(min + extra as u32)
}
