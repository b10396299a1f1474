//! A shard's background work, in slices between batches.
//!
//! An idle loop gives it all the time that it needs. A busy one gives each kind a share of its time.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use settings::Settings;
use store::{UnixMillis, Usage};

use super::{Connections, Runner};
use keyspace::Shard;
use keyspace::ShardReport;
use services::Conditions;
use services::Env;

const SLICE: Duration = Duration::from_micros(100);
/// The share of a busy loop's time for freeing, shrinking and paying off a lowered limit, in percent.
const CHORE_SHARE: u32 = 25;
/// The share of a busy loop's time for walking a snapshot, in percent.
const SNAPSHOT_SHARE: u32 = 25;
/// How long upkeep waits for its shard before the loop looks at its sockets again.
const PATIENCE: Duration = Duration::from_millis(1);

/// After this long without a request, a loop gives back the memory that it kept for the next.
const TIDY_AFTER: Duration = Duration::from_millis(200);

/// Time that one kind of work has earned, or overdrawn.
#[derive(Default)]
struct Allowance {
    nanos: i64,
}

impl Allowance {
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
pub struct Upkeep {
    last_run: Duration,
    next_cycle: Duration,
    expiry: Allowance,
    chores: Allowance,
    defragmentation: Allowance,
    snapshot: Allowance,
    has_chores: bool,
    defrag: Defrag,
    /// The allocator's waste that the last pass over the heap began with. Only more than that is worth another.
    heap_waste_seen: usize,
    purge_epoch: u64,
    tidy_at: Option<Duration>,
}

impl Upkeep {
    /// Does what is due, and returns the uptime at which there will be more.
    pub fn run(
        &mut self,
        runner: &mut Runner,
        connections: &mut Connections,
        uptime: Duration,
        is_busy: bool,
    ) -> Duration {
        let (engine, home) = (runner.engine(), runner.home());
        let (summary, passed) =
            (&engine.server.shards.cell(home).summary, uptime - std::mem::replace(&mut self.last_run, uptime));
        if !is_busy {
            runner.tick();
        }
        if is_busy {
            self.tidy_at = Some(uptime + TIDY_AFTER);
        } else if self.tidy_at.take_if(|at| uptime >= *at).is_some() {
            connections.pool = Default::default();
            engine.services().host.purge();
        }
        if uptime >= self.next_cycle {
            self.next_cycle = uptime + Duration::from_secs(1) / runner.settings().hz;
            self.cycle(runner, connections, uptime);
        }
        if self.purge_epoch != engine.services().budget.purge_epoch() {
            self.purge_epoch = engine.services().budget.purge_epoch();
            engine.services().host.purge();
        }
        let pause_ends = engine.services().is_paused().then(|| engine.services().end_pause_by(uptime)).flatten();
        let due_at = || if engine.services().expires_actively() { summary.due_at() } else { UnixMillis(i64::MAX) };
        if due_at() <= runner.now() {
            self.expire(runner, passed, is_busy);
        }
        self.has_chores |= summary.has_garbage() || (engine.services().budget.room() < 0 && summary.evictable() > 0);
        if self.has_chores {
            self.do_chores(runner, passed, is_busy);
        }
        if let Defrag::Pages(share) | Defrag::Heap(share) = self.defrag {
            self.defragment(runner, passed, share, is_busy);
        }
        if engine.server.snapshots.pipe.wants_step(home) {
            self.walk_snapshot(runner, passed, is_busy);
        }
        if self.has_chores || self.defrag != Defrag::Off || engine.server.snapshots.pipe.wants_step(home) {
            return uptime;
        }
        let next_look = pause_ends.map_or(self.next_cycle, |end| end.min(self.next_cycle));
        next_look.min(uptime.saturating_add(time_until(due_at(), runner.now())))
    }

    /// What is looked at `hz` times a second.
    fn cycle(&mut self, runner: &mut Runner, connections: &mut Connections, uptime: Duration) {
        let engine = runner.engine();
        connections.sweep(engine, &runner.env(), uptime);
        if runner.try_lease(runner.home(), PATIENCE) {
            let (shards, env) = runner.leased();
            let shard = &mut shards[0];
            env.counters.sample_rates(uptime);
            *engine.server.shards.cell(shard.id).report.lock() = (uptime, ShardReport::new(shard, &env));
            engine.server.shards.cell(shard.id).summary.is_at_capacity.store(shard.store.is_at_capacity(), Relaxed);
            let unsent = shard.store.free_sent_values(usize::MAX);
            engine.server.shards.cell(shard.id).summary.unsent_removed.store(unsent, Relaxed);
            shard.observers.sweep_watches(1024);
            shard.observers.readers.sweep(&env);
            self.has_chores |= env.settings.activerehashing && shard.store.shrink_tables();
            if !env.settings.activedefrag {
                self.defrag = Defrag::Off;
            } else if self.defrag == Defrag::Off {
                self.defrag = self.choose_defrag(&env, shard.store.usage());
            }
            runner.finish();
        }
        if runner.home().index() == 0 {
            let is_at_capacity = engine.server.shards.iter().any(|cell| cell.summary.is_at_capacity.load(Relaxed));
            engine.services().set_condition(Conditions::AT_CAPACITY, is_at_capacity);
            measure(engine);
            if engine.server.snapshots.is_due(&runner.env(), uptime, engine.server.shards.changes()) {
                begin_snapshot(runner);
            }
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
        let effort = runner.settings().active_expire_effort - 1;
        let Some(limit) = self.expiry.grant(passed, 25 + 2 * effort, SLICE + SLICE / 4 * effort, is_busy) else {
            return;
        };
        let took = work(runner, limit, Shard::expire_some, |shard, took, is_done| {
            shard.stats.expiry_nanos += took.as_nanos() as u64;
            shard.stats.expiry_cut_short += u64::from(!is_done);
        });
        self.expiry.spend(took);
        runner.env().note_latency("expire-cycle", took);
    }

    fn do_chores(&mut self, runner: &mut Runner, passed: Duration, is_busy: bool) {
        let Some(limit) = self.chores.grant(passed, CHORE_SHARE, SLICE, is_busy) else { return };
        let (engine, start) = (runner.engine(), runner.engine().services().host.uptime());
        let step = |shard: &mut Shard, env: &Env| {
            shard.store.free_garbage() || (env.settings.activerehashing && shard.store.shrink_tables())
        };
        work(runner, limit, step, |_, _, is_done| self.has_chores = !is_done);
        // A load makes its own room, and has a margin.
        let is_loading = engine.services().conditions().contains(Conditions::LOADING);
        while !is_loading && !engine.services().is_paused() && matches!(runner.reclaim_somewhere(0), Ok(true)) {
            self.has_chores = true;
            if engine.services().budget.is_within_floor(0) && engine.services().host.uptime() - start >= limit {
                break;
            }
        }
        runner.finish();
        self.chores.spend(engine.services().host.uptime() - start);
    }

    fn walk_snapshot(&mut self, runner: &mut Runner, passed: Duration, is_busy: bool) {
        let Some(limit) = self.snapshot.grant(passed, SNAPSHOT_SHARE, SLICE, is_busy) else { return };
        let engine = runner.engine();
        let took = work(runner, limit, |shard, _| engine.server.snapshots.pipe.step(shard), |_, _, _| {});
        self.snapshot.spend(took);
    }

    fn defragment(&mut self, runner: &mut Runner, passed: Duration, share: u32, is_busy: bool) {
        let Some(limit) = self.defragmentation.grant(passed, share, SLICE, is_busy) else { return };
        let is_heap = matches!(self.defrag, Defrag::Heap(_));
        let step = |shard: &mut Shard, _: &Env| {
            let has_moved = if is_heap { shard.store.defragment_heap() } else { shard.store.compact() };
            shard.stats.defrag_steps += u64::from(has_moved);
            has_moved
        };
        let took = work(runner, limit, step, |shard, took, is_done| {
            shard.stats.defrag_nanos += took.as_nanos() as u64;
            if is_done {
                self.defrag = Defrag::Off;
            }
        });
        self.defragmentation.spend(took);
        runner.env().note_latency("active-defrag-cycle", took);
        if is_heap && self.defrag == Defrag::Off {
            runner.engine().services().request_purge();
        }
    }
}

/// Takes steps on the loop's own shard until none is left or `limit` has passed, then reports. Returns the time taken.
fn work(
    runner: &mut Runner,
    limit: Duration,
    mut step: impl FnMut(&mut Shard, &Env) -> bool,
    report: impl FnOnce(&mut Shard, Duration, bool),
) -> Duration {
    /// A step can be much shorter than a look at the clock is worth.
    const STEPS_PER_LOOK: usize = 2;
    if !runner.try_lease(runner.home(), PATIENCE) {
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
    runner.yield_leases();
    runner.finish();
    took
}

pub fn begin_snapshot(runner: &mut Runner) {
    if runner.lease_everything().is_ok() {
        let snapshots = &runner.engine().server.snapshots;
        let (shards, env) = runner.leased();
        snapshots.begin_due(shards, &env);
    }
    runner.finish();
}

pub fn measure(engine: &crate::Engine) {
    // A loader's buffers are few and soon gone, and must not cost a full cache any of its keys.
    if engine.services().conditions().contains(Conditions::LOADING) {
        return;
    }
    let (services, epoch) = (engine.services(), engine.services().budget.purge_epoch());
    let resident_data = || engine.server.shards.iter().map(|cell| cell.summary.resident()).sum();
    services.budget.measure(&*services.host, resident_data, services.clients.memory());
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
