//! Splits the requests that separate by key among their shards, and puts the replies back in order.

use std::sync::Arc;
use std::time::Duration;

use resp::number::parse_integer;
use resp::{Mark, Reply};
use store::{Db, KeyHash};

use super::batch::{Batch, Part, Step};
use super::dispatch::{Lane, own};
use super::{Connections, Runner};
use crate::order::Ticket;
use crate::{Engine, Moment, Position, ShardId};
use commands::Call;
use commands::Merge;
use keyspace::Event;
use services::Conditions;
use services::spec::{Flags, Place};
use services::stats::Stat;

const NO_PART: u16 = u16::MAX;
/// A command with more words than this runs under leases, where the size of its reply is checked.
const MAX_WORDS: usize = 256;
/// What a part keeps of its buffers between batches.
const KEPT_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Splitter {
    /// The shard of each part in use.
    shards: Vec<ShardId>,
    /// The reverse of that.
    part_of_shard: Vec<u16>,
    /// The steps planned for each part, before they are moved into it.
    steps: Vec<Vec<Step>>,
    /// The part of each step, in request order.
    routes: Vec<u16>,
    /// For each lane, the end of its requests that were split.
    ends: Vec<usize>,
    /// The parts, out of their locks while their replies are taken.
    finished: Vec<Part>,
    /// For each part, how many of its replies have been taken.
    taken: Vec<usize>,
}

/// The number of words that go with each key of a call that is to run once for each.
fn words_per_key(call: Call) -> Option<usize> {
    let (Some(_), Place::Range { step, .. }) = (call.command.merge, call.command.keys.first()?.place) else {
        return None;
    };
    (call.words.len() > 1 + step).then_some(step)
}

impl Splitter {
    /// Runs each lane's leading requests that separate. Returns false if no splitting is allowed at present.
    pub fn run(
        &mut self,
        runner: &mut Runner,
        batch: &mut Arc<Batch>,
        lanes: &mut [Lane],
        others: &mut Connections,
    ) -> bool {
        if !runner.engine().services().conditions().is_empty() || Event::reveals_order(&runner.env()) {
            return false;
        }
        self.plan(runner, own(batch), lanes);
        if !self.shards.is_empty() {
            runner.release();
            let engine = runner.engine();
            engine.services().observe(|| Moment::Pause);
            let start = engine.services().host.uptime();
            let ticket =
                engine.order.publish(batch, self.shards.iter().map(|&id| &*engine.inboxes[id.index()]), || {
                    !engine.services().is_paused()
                });
            let Some(ticket) = ticket else {
                self.forget_plan(own(batch));
                return false;
            };
            runner.env().counters.add(Stat::OrderNanos, (engine.services().host.uptime() - start).as_nanos() as usize);
            runner.env().counters.add(Stat::SplitParts, self.shards.len());
            self.report_runs(engine, lanes);
            self.complete(runner, ticket, others);
            self.gather_replies(runner, own(batch), lanes);
        }
        true
    }

    #[inline(always)]
    fn report_runs(&self, engine: &Engine, lanes: &[Lane]) {
        for (lane, &end) in lanes.iter().zip(&self.ends).filter(|_| cfg!(debug_assertions)) {
            let client = lane.connection.session.client.id.0;
            for _ in lane.next..end {
                engine.services().observe(|| Moment::Request { client });
                engine.services().observe(|| Moment::Run {
                    client,
                    at: Position::within(engine.order.position().0.0, engine.order.position().1),
                });
            }
        }
    }

    fn plan(&mut self, runner: &mut Runner, batch: &mut Batch, lanes: &[Lane]) {
        let engine = runner.engine();
        runner.share_settings(batch);
        self.part_of_shard.resize(engine.services().shard_count(), NO_PART);
        self.ends.clear();
        *batch.excess.get_mut() = 0;
        let mut allowance = None;
        for (index, lane) in lanes.iter().enumerate() {
            let session = &lane.connection.session;
            batch.sources[index].caller = session.caller();
            let mut next = lane.next;
            while next < lane.end && lane.has_next() && session.is_plain() {
                let Some(call) =
                    batch.call(&batch.requests[next]).filter(|call| call.command.splits(engine.services()))
                else {
                    break;
                };
                if !session.may_run(call) {
                    break;
                }
                if call.command.is(Flags::DENYOOM) {
                    let allowance = allowance.get_or_insert_with(|| write_allowance(runner));
                    *allowance -= call.words.size() as isize;
                    if *allowance < 0 {
                        break;
                    }
                }
                if !self.plan_call(engine, next as u32, session.db, call) {
                    break;
                }
                next += 1;
            }
            self.ends.push(next);
        }
        if batch.parts.len() < self.shards.len() {
            batch.parts.resize_with(self.shards.len(), Default::default);
        }
        for (part, steps) in batch.parts.iter_mut().zip(&mut self.steps).take(self.shards.len()) {
            std::mem::swap(&mut part.get_mut().steps, steps);
        }
    }

    /// Returns false if the call must run under leases after all.
    #[inline]
    fn plan_call(&mut self, engine: &Engine, request: u32, db: Db, call: Call) -> bool {
        let may_wake = |hash: KeyHash| call.command.is(Flags::WRITE) && engine.server.blocked.awaited.may_include(hash);
        let Some(step) = words_per_key(call) else {
            let is_plain = !may_wake(call.hash);
            if is_plain {
                self.add_step(engine, Step { request, words: (0, 0), db, hash: call.hash });
            }
            return is_plain;
        };
        let len = call.words.len();
        let mut wakes_anyone = false;
        if call.command.is(Flags::WRITE) {
            call.for_each_hash(&engine.services().hasher, |hash| wakes_anyone |= may_wake(hash));
        }
        if wakes_anyone || len > MAX_WORDS || !(len - 1).is_multiple_of(step) {
            return false;
        }
        for first in (1..len).step_by(step) {
            let hash = engine.services().hasher.hash(call.words.spans[first].of(call.words.buffer));
            self.add_step(engine, Step { request, words: (first as u16, (first + step) as u16), db, hash });
        }
        true
    }

    #[inline]
    fn add_step(&mut self, engine: &Engine, step: Step) {
        let id = engine.services().shard_of(step.hash);
        let part = &mut self.part_of_shard[id.index()];
        if *part == NO_PART {
            *part = self.shards.len() as u16;
            self.shards.push(id);
            self.steps.resize_with(self.steps.len().max(self.shards.len()), Vec::new);
        }
        self.steps[usize::from(*part)].push(step);
        self.routes.push(*part);
    }

    /// Waits for every part, running itself those whose shards are free: first without waiting, then with.
    fn complete(&self, runner: &mut Runner, ticket: Ticket, others: &mut Connections) {
        const PATIENCE: Duration = Duration::from_millis(10);
        let (engine, home) = (runner.engine(), runner.home());
        let is_pending = |id: &ShardId| !engine.inboxes[id.index()].has_finished(ticket);
        let own_first = self.shards.iter().filter(|&&id| id == home).chain(&self.shards).copied();
        for id in own_first.filter(is_pending) {
            runner.try_lease(id, Duration::ZERO);
        }
        for id in &self.shards {
            while is_pending(id) && !runner.try_lease(*id, PATIENCE) {
                if engine.services().conditions().contains(Conditions::BUSY) {
                    others.serve_while_busy(engine, Duration::ZERO);
                }
            }
        }
        runner.finish();
    }

    fn gather_replies(&mut self, runner: &Runner, batch: &mut Batch, lanes: &mut [Lane]) {
        self.finished.extend(batch.parts[..self.shards.len()].iter_mut().map(|part| std::mem::take(part.get_mut())));
        self.taken.clear();
        self.taken.resize(self.finished.len(), 0);
        let mut answers = Answers { parts: &self.finished, routes: self.routes.iter(), taken: &mut self.taken };
        for (lane, &end) in lanes.iter_mut().zip(&self.ends) {
            for request in &batch.requests[lane.next..end] {
                let call = batch.call(request).expect("only calls are split");
                match call.command.merge.zip(words_per_key(call)) {
                    None => answers.copy_next(&mut lane.connection.reply, 0),
                    Some((merge, step)) => {
                        runner.env().counters.commands[call.command.index].calls.add(1);
                        answers.merge_next(&mut lane.connection.reply, merge, (call.words.len() - 1) / step);
                    }
                }
            }
            if end > lane.next {
                lane.connection.session.last_command = batch.requests[end - 1].command;
                lane.next = end;
            }
        }
        for (mut part, place) in self.finished.drain(..).zip(&mut batch.parts) {
            for lane in part.overflowed.drain(..) {
                lanes[usize::from(lane)].connection.kill(&runner.env(), Stat::EvictedClients, "maxmemory-clients");
            }
            part.ends.clear();
            if part.replies.heap_bytes() > KEPT_BYTES {
                part.replies = Reply::default()
            } else {
                part.replies.clear()
            }
            *place.get_mut() = part;
        }
        self.forget_plan(batch);
    }

    fn forget_plan(&mut self, batch: &mut Batch) {
        batch.parts[..self.shards.len()].iter_mut().for_each(|part| part.get_mut().steps.clear());
        self.routes.clear();
        self.shards.drain(..).for_each(|id| self.part_of_shard[id.index()] = NO_PART);
    }
}

/// The bytes of writes that one split may admit: the room there is, and a small excess that the next will make good.
fn write_allowance(runner: &mut Runner) -> isize {
    let engine = runner.engine();
    let excess = engine.services().budget.limit() / 256 / engine.services().shard_count();
    runner.make_room(0).map_or(0, |()| engine.services().budget.room().max(0) + excess as isize)
}

/// The parts' replies, in request order.
struct Answers<'a> {
    parts: &'a [Part],
    routes: std::slice::Iter<'a, u16>,
    taken: &'a mut [usize],
}

impl<'a> Answers<'a> {
    #[inline]
    fn next(&mut self) -> (&'a Reply, Mark, Mark) {
        let index = usize::from(*self.routes.next().expect("each step has a route"));
        let (part, taken) = (&self.parts[index], self.taken[index]);
        self.taken[index] += 1;
        (&part.replies, taken.checked_sub(1).map_or_else(Mark::default, |last| part.ends[last]), part.ends[taken])
    }

    #[inline]
    fn copy_next(&mut self, reply: &mut Reply, skip: usize) {
        let (replies, from, to) = self.next();
        reply.copy_from(replies, from, to, skip);
    }

    fn merge_next(&mut self, reply: &mut Reply, merge: Merge, keys: usize) {
        match merge {
            Merge::Array => {
                reply.array(keys);
                (0..keys).for_each(|_| self.copy_next(reply, b"*1\r\n".len()));
            }
            Merge::Sum => {
                let integers = (0..keys).map(|_| self.next()).map(|(replies, from, to)| replies.between(from, to));
                reply.integer(integers.filter_map(|line| parse_integer(line[1..].trim_ascii_end())).sum());
            }
            Merge::Ok => {
                (0..keys).for_each(|_| _ = self.next());
                reply.ok();
            }
        }
    }
}
