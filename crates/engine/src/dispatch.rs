//! Batches from end to end: read, parse, run, write. One that has to wait for other loops is parked meanwhile.

use std::time::Duration;

use commands::Reach;
use keyspace::ShardSet;
use services::{Conditions, Token};

use crate::batch::Batch;
use crate::connections::Connections;
use crate::direct::{self, TURN, is_for_planner};
use crate::exchange::{Errands, after_requests, before_requests, equip};
use crate::job::{Job, own};
use crate::lane::Lane;
use crate::runner::Runner;

/// A batch is closed at these sizes, so that it stays in the processor's caches and its first replies are not late.
const LANES: usize = 64;
const REQUESTS_PER_SHARD: usize = 1024;
const MAX_REQUESTS: usize = 2048;
const BYTES: usize = 512 << 10;
/// After this long a parked batch no longer leaves its parts to their owners, and lets go of the lanes that it can.
pub const OVERDUE: Duration = Duration::from_millis(1);
/// How many turns without other work a loop gives the owners of the shards that it waits for. It then runs what it can
/// itself, and sleeps until it is rung.
const IDLE_TURNS: u32 = 16;
/// How many finished batches are kept for their buffers.
const MAX_SPARE: usize = 4;

#[derive(Default)]
pub struct Dispatcher {
    /// The bytes of all requests so far.
    pub bytes_served: usize,
    /// A snapshot is due, and needs all shards for an instant.
    pub wants_snapshot: bool,
    /// So do this many changes in replication, at this ticket or later.
    unsettled: Option<(u64, u64)>,
    pub has_lone_client: bool,
    /// The connection whose request was alone in the last batch.
    lone: Option<Token>,
    parked: Vec<Job>,
    spare: Vec<Job>,
    errands: Errands,
    idle_turns: u32,
    /// Several connections had requests in this turn, so more are likely to have some by now.
    is_crowded: bool,
    /// The uptime at which the overdue batches were last looked after.
    looked_at: Duration,
}

impl Dispatcher {
    /// Does what can be done for those who wait, and serves one new batch if it `takes_requests`. Returns whether any
    /// requests were run.
    pub fn turn(
        &mut self,
        runner: &mut Runner,
        connections: &mut Connections,
        takes_requests: bool,
        uptime: Duration,
    ) -> bool {
        if let Some(changes) = runner.engine.replication().unsettled().filter(|_| runner.home.index() == 0)
            && self.unsettled.is_none_or(|(known, _)| known != changes)
        {
            self.unsettled = Some((changes, runner.fence()));
        }
        let has_news = takes_requests && connections.has_work();
        connections.pool.follow(&runner.services().budget, runner.services().shard_count());
        runner.run_inbox();
        let mut is_busy = self.is_waiting(runner) && self.attend(runner, connections, !has_news, uptime);
        self.is_crowded = false;
        if has_news {
            let job = self.take_in(runner, connections, uptime);
            is_busy |= !job.batch.requests.is_empty();
            let lone = (job.batch.requests.len() == 1).then(|| job.lanes[0].connection.session.client.token);
            self.has_lone_client = std::mem::replace(&mut self.lone, lone) == lone && lone.is_some();
            self.is_crowded = job.lanes.len() > 1 && runner.services().shard_count() > 1;
            self.advance(job, runner, connections, uptime);
        }
        if self.has_joint_steps(runner) {
            self.set_barrier(runner, connections, uptime);
        }
        self.idle_turns = if is_busy { 0 } else { self.idle_turns.saturating_add(1) };
        is_busy
    }

    #[inline]
    fn has_joint_steps(&self, runner: &Runner) -> bool {
        !self.errands.barrier.is_empty() || self.wants_everything() || !runner.unserved.is_empty()
    }

    #[inline]
    fn wants_everything(&self) -> bool {
        self.wants_snapshot || self.unsettled.is_some()
    }

    #[inline]
    fn is_waiting(&self, runner: &Runner) -> bool {
        !self.parked.is_empty() || self.errands.has_cancelled() || self.has_joint_steps(runner)
    }

    /// The longest that the loop may sleep for the sake of those who wait.
    pub fn patience(&self, runner: &Runner) -> Duration {
        let expects_news = !self.parked.is_empty() || self.errands.barrier.is_standing();
        match self.is_waiting(runner) {
            // Others would take it for asleep, and run its shard.
            _ if self.is_crowded => Duration::ZERO,
            false => Duration::MAX,
            true if expects_news && self.idle_turns < IDLE_TURNS => Duration::ZERO,
            true if self.parked.iter().any(|job| !job.is_waiting()) => Duration::ZERO,
            true => OVERDUE,
        }
    }

    pub fn drop_spare(&mut self) {
        self.spare.clear();
    }

    /// Returns whether any batch went on.
    fn attend(&mut self, runner: &mut Runner, connections: &mut Connections, is_idle: bool, uptime: Duration) -> bool {
        let is_look_due = uptime >= self.looked_at + OVERDUE;
        if is_look_due {
            self.looked_at = uptime;
            self.errands.dequeue_cancelled(runner);
        }
        let mut has_moved = self.run_at_barrier(runner, connections, is_idle || is_look_due, uptime);
        let mut index = 0;
        while let Some(job) = self.parked.get_mut(index) {
            let is_overdue = uptime >= job.split_at + OVERDUE;
            if !is_overdue || is_look_due {
                job.help(runner, is_overdue || (is_idle && self.idle_turns >= IDLE_TURNS - 1));
            }
            if !job.is_waiting() {
                let job = self.parked.remove(index);
                self.advance(job, runner, connections, uptime);
                has_moved = true;
                continue;
            } else if is_overdue && is_look_due {
                let gives_up = runner.services().conditions().contains(Conditions::BUSY);
                for lane in job.take_answered(runner, gives_up) {
                    after_requests(runner, connections, &mut self.errands, lane.leave_early(&job.batch), uptime);
                }
            }
            index += 1;
        }
        has_moved
    }

    /// Does the joint steps that belong to no connection, if their shards are free, and else sets a barrier for them
    /// and for the connections that wait.
    fn set_barrier(&mut self, runner: &mut Runner, connections: &mut Connections, uptime: Duration) {
        self.run_own_steps(runner);
        runner.release();
        let shards =
            if self.wants_everything() { runner.services().shard_ids().collect() } else { runner.unserved.clone() };
        self.errands.barrier.set(runner, connections, shards);
        self.run_at_barrier(runner, connections, false, uptime);
    }

    fn run_own_steps(&mut self, runner: &mut Runner) {
        if !runner.unserved.is_empty() {
            runner.serve_unserved();
        }
        if self.wants_everything() && runner.try_lease(&runner.services().shard_ids().collect::<ShardSet>()) {
            let server = &runner.engine.server;
            let (shards, env) = runner.leased();
            server.journal.flush(&env);
            if let Some((changes, _)) = self.unsettled.take_if(|(_, ticket)| *ticket <= env.local.ticket.get()) {
                server.replication().settle(changes, shards, env);
            }
            if std::mem::take(&mut self.wants_snapshot) {
                server.snapshots.begin_due(shards, &env);
            }
        }
    }

    fn run_at_barrier(
        &mut self,
        runner: &mut Runner,
        connections: &mut Connections,
        insists: bool,
        uptime: Duration,
    ) -> bool {
        let Some(tokens) = self.errands.barrier.attend(runner, connections, insists) else { return false };
        self.run_own_steps(runner);
        let mut job = self.spare.pop().unwrap_or_default();
        for token in tokens {
            if job.batch.requests.len() >= MAX_REQUESTS || connections.get(token).is_none_or(|it| it.deferral.is_none())
            {
                connections.schedule(token);
            } else if let Some(mut connection) = connections.take(token) {
                equip(runner, connections, &mut connection);
                job.lanes.push(Lane::enter(own(&mut job.batch), connection, &runner.env()));
            }
        }
        job.lanes.iter_mut().for_each(|lane| lane.must_run_directly = true);
        self.advance(job, runner, connections, uptime);
        true
    }

    /// Reads and parses what some of the connections have sent.
    fn take_in(&mut self, runner: &mut Runner, connections: &mut Connections, uptime: Duration) -> Job {
        let mut job = self.spare.pop().unwrap_or_default();
        let (batch, max_requests) =
            (own(&mut job.batch), (REQUESTS_PER_SHARD * runner.services().shard_count()).min(MAX_REQUESTS));
        let mut bytes = 0;
        while job.lanes.len() < LANES && batch.requests.len() < max_requests && bytes < BYTES {
            let Some(mut connection) = connections.take_next() else { break };
            before_requests(runner, connections, &mut self.errands, &mut connection, uptime);
            let lane = Lane::enter(batch, connection, &runner.env());
            bytes += lane.parsed_bytes();
            runner.note_traffic(lane.parsed_bytes());
            job.lanes.push(lane);
        }
        self.bytes_served += bytes;
        job
    }

    /// Alternates between running requests directly and splitting them, until the batch is done or has to wait.
    fn advance(&mut self, mut job: Job, runner: &mut Runner, connections: &mut Connections, uptime: Duration) {
        loop {
            job.gather(runner);
            runner.tick();
            self.run_directly(&mut job, runner, connections);
            runner.release();
            let batch = own(&mut job.batch);
            for lane in job.lanes.extract_if(.., |lane| !lane.has_next()) {
                let unsent = lane.connection.unsent();
                after_requests(runner, connections, &mut self.errands, lane.leave(batch), uptime);
                runner.note_traffic(unsent);
            }
            if job.lanes.is_empty() {
                batch.sources.iter_mut().for_each(|source| source.give_back(&mut connections.pool));
                batch.clear(connections.pool.capacity / 2);
                return self.spare.extend((self.spare.len() < MAX_SPARE).then_some(job));
            }
            runner.tick();
            job.split(runner);
            runner.release();
            if job.is_waiting() {
                job.split_at = runner.uptime();
                return self.parked.push(job);
            }
        }
    }

    /// Runs each lane's next requests, as far as they are not for the planner.
    fn run_directly(&mut self, job: &mut Job, runner: &mut Runner, connections: &mut Connections) {
        let (Job { batch, lanes, .. }, services) = (job, runner.services());
        let may_split = services.shard_count() > 1 && services.conditions().is_empty();
        let (engine, home, mut held) = (runner.engine, runner.home, Duration::ZERO);
        for index in 0..lanes.len() {
            let Some(lane) = lanes.get(index).filter(|lane| lane.has_next()) else { continue };
            if may_split && is_for_planner(batch, lane) && !is_quicker_alone(runner, batch, lane) {
                continue;
            }
            let (mut lane, last) = (lanes.swap_remove(index), lanes.len());
            let mut hook = |is_busy: bool| {
                services.loops[home.index()].step_away();
                if is_busy {
                    self.answer_while_busy(&mut Runner::new(engine, home), connections, batch, lanes);
                }
            };
            held += direct::run(runner, batch, &mut lane, &mut hook, may_split);
            lanes.push(lane);
            if lanes.len() == last + 1 {
                lanes.swap(index, last);
            }
            if held > TURN {
                runner.release();
                runner.tick();
                held = Duration::ZERO;
            }
        }
    }

    /// Takes a turn from inside a script that is stuck. Nearly every command is then answered with BUSY.
    #[cold]
    fn answer_while_busy(
        &mut self,
        runner: &mut Runner,
        connections: &mut Connections,
        batch: &Batch,
        others: &mut Vec<Lane>,
    ) {
        let uptime = runner.uptime();
        for lane in others.extract_if(.., |lane| lane.may_leave_early(batch)) {
            after_requests(runner, connections, &mut self.errands, lane.leave_early(batch), uptime);
        }
        connections.poll(Duration::ZERO);
        connections.attend(&runner.env(), uptime);
        self.turn(runner, connections, true, uptime);
    }
}

/// A request that is alone in its batch need not go through inboxes that nobody else is emptying.
#[inline]
fn is_quicker_alone(runner: &Runner, batch: &Batch, lane: &Lane) -> bool {
    let is_unattended = |call| {
        let shards = Reach::of(&runner.engine.server, &lane.connection.session, call);
        shards.iter().all(|&id| runner.is_unattended(id))
    };
    batch.requests.len() == 1 && batch.call(&batch.requests[0]).is_some_and(is_unattended)
}
