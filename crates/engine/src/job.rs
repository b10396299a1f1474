//! A batch with its connections, and the split that it may be waiting for.

use std::sync::Arc;
use std::time::Duration;

use commands::admission::exceptions;
use keyspace::Event;
use services::budget::{Budget, SMALL};
use services::replicas::Role;
use services::stats::Stat;
use services::{Moment, Position};
use store::Policy;

use crate::batch::{Allowance, Answers, Batch, Plan, Share};
use crate::direct::is_for_planner;
use crate::lane::Lane;
use crate::reclaim;
use crate::runner::Runner;

/// The most that a split commits to in replies, however much memory is free.
const MAX_COMMITTED: usize = 256 << 20;

#[derive(Default)]
pub struct Job {
    pub batch: Arc<Batch>,
    pub lanes: Vec<Lane>,
    plan: Plan,
    /// What the budget has promised to its replies.
    promised: usize,
    /// The uptime at which its split was published.
    pub split_at: Duration,
}

/// The batch, between the times that shards share it.
#[inline]
pub fn own(batch: &mut Arc<Batch>) -> &mut Batch {
    Arc::get_mut(batch).expect("every part has finished")
}

impl Job {
    #[inline]
    pub fn is_waiting(&self) -> bool {
        Arc::strong_count(&self.batch) > 1
    }

    /// Publishes what can be split of each lane's next requests. A lane that has none must run its next directly.
    pub fn split(&mut self, runner: &mut Runner) {
        let (server, batch) = (&runner.engine.server, own(&mut self.batch));
        let standing @ (role, _) = server.services.standing();
        let mut allowance = allowance(runner);
        let allowed = allowance.as_ref().map_or(0, |it| it.replies);
        for lane in &mut self.lanes {
            if let Some(allowance) = allowance.as_mut().filter(|_| lane.has_next() && is_for_planner(batch, lane)) {
                lane.share = self.plan.add(server, batch, &lane.connection.session, lane.rest(), allowance);
            }
            lane.must_run_directly |= lane.share.requests.is_empty();
        }
        if self.plan.shards.is_empty() {
            return;
        }
        let is_journaled = role.contains(Role::LOGS) || Event::reveals_order(&runner.env());
        self.plan.install(batch, &runner.env(), runner.home, is_journaled);
        let committed = allowed - allowance.map_or(0, |it| it.replies);
        if !self.promise(&server.services.budget, committed)
            || !runner.publish(&self.plan.shards, |index| Plan::work(&self.batch, index), is_journaled, Some(standing))
        {
            self.lanes.iter_mut().for_each(|lane| (lane.share, lane.must_run_directly) = (Share::default(), true));
            return self.end_split(runner);
        }
        runner.env().counters.add(Stat::SplitParts, self.plan.shards.len());
        if cfg!(debug_assertions) {
            self.report_runs(runner);
        }
        runner.run_inbox();
        self.help(runner, false);
    }

    /// Other splits, of this loop or another, must not count on the same memory while this one waits for its shards.
    #[inline]
    fn promise(&mut self, budget: &Budget, committed: usize) -> bool {
        self.promised = if committed > SMALL && budget.limit() > 0 { committed } else { 0 };
        self.promised == 0 || budget.promise(committed)
    }

    #[inline]
    fn end_split(&mut self, runner: &Runner) {
        self.plan.clear();
        if self.promised > 0 {
            runner.services().budget.settle_promise(std::mem::take(&mut self.promised));
        }
    }

    fn report_runs(&self, runner: &Runner) {
        for lane in &self.lanes {
            let (client, mut request) = (lane.connection.session.client.id.0, lane.connection.session.requests);
            self.plan.for_each_rank(&lane.share, |rank| {
                runner.services().observe(|| Moment::Run {
                    client,
                    request,
                    at: Position { rank, ..runner.env().position() },
                });
                request += 1;
            });
        }
    }

    /// Runs its parts on the shards whose owners are asleep, or if it `insists` on all that are free.
    pub fn help(&self, runner: &mut Runner, insists: bool) {
        for (index, &id) in self.plan.shards.iter().enumerate() {
            // A look at a part takes a cache line from its owner.
            if (insists || runner.is_unattended(id)) && !self.batch.has_run(index) {
                runner.run_parts(id);
            }
        }
    }

    /// Gives the lanes their replies, once all parts have run.
    pub fn gather(&mut self, runner: &Runner) {
        if !self.plan.shards.is_empty() {
            let answers = Answers::new(&self.batch, &self.plan, runner.env().counters);
            self.lanes.iter_mut().for_each(|lane| answer(runner, &self.batch, &answers, lane));
            drop(answers);
            self.end_split(runner);
        }
    }

    /// Takes out the lanes that need none of the parts that have yet to run. If it `gives_up`, also those whose steps
    /// there can be cut.
    pub fn take_answered(&mut self, runner: &Runner, gives_up: bool) -> Vec<Lane> {
        let (batch, answers) = (&*self.batch, Answers::new(&self.batch, &self.plan, runner.env().counters));
        let is_answered = |lane: &mut Lane| {
            lane.may_leave_early(batch)
                && (answers.has_all_of(&lane.share) || (gives_up && answers.withdraw(&mut lane.share)))
        };
        let mut lanes: Vec<_> = self.lanes.extract_if(.., is_answered).collect();
        lanes.iter_mut().for_each(|lane| answer(runner, batch, &answers, lane));
        lanes
    }
}

#[inline]
fn answer(runner: &Runner, batch: &Batch, answers: &Answers, lane: &mut Lane) {
    let share = std::mem::take(&mut lane.share);
    if !share.is_empty() {
        let next = answers.write(&share, &mut lane.connection.reply);
        lane.advance_to(next, batch);
        lane.must_run_directly = lane.next < share.requests.end;
        let session = &lane.connection.session;
        runner.services().observe(|| Moment::Undo { client: session.client.id.0, request: session.requests });
        lane.connection.collect_messages();
    }
}

/// `None` if nothing may be split at present.
fn allowance(runner: &mut Runner) -> Option<Allowance> {
    let (server, budget) = (&runner.engine.server, &runner.services().budget);
    let exceptions = exceptions(server, &runner.env())?;
    // Shards make good a small excess by themselves, as they run their parts.
    let may_owe = runner.settings().maxmemory_policy != Policy::NoEviction
        && server.shards.cell(runner.home).summary.evictable() > 0;
    let excess = budget.tolerated_excess() as isize;
    let has_room = (may_owe && budget.room() >= -excess) || reclaim::make_room(runner, 0, &[]).is_ok();
    let beyond = if may_owe { budget.leeway() } else { budget.tolerated_excess() } / server.services.shard_count();
    let writes = if has_room { budget.room().max(0) + beyond as isize } else { 0 };
    let replies = (budget.unpromised().max(0) as usize).min(MAX_COMMITTED);
    Some(Allowance { exceptions, writes, replies })
}
