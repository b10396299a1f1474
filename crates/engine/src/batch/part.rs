//! What one shard has to do for a batch.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use commands::admission::{Origin, admit};
use commands::waking::serve_ready;
use commands::{Call, Context, Server, commands};
use keyspace::{Caller, Keyspace, Lease, ShardSet, Victims};
use parking_lot::Mutex;
use replication::STEP_BITS;
use resp::{Mark, Reply, Urgency};
use services::budget::SMALL;
use services::error::{Error, Result};
use services::spec::Flags;
use services::words::Words;
use services::{Env, Position};
use store::pages::prefetch_to_write;
use store::{Db, KeyHash};

use super::{Batch, Lookahead};

/// A connection with this many bytes of replies in one part has to read them first.
const MAX_REPLIES: usize = 1 << 20;

/// A step's place in its batch. A *unit* is what must not be seen half done: a request, or a whole transaction.
#[derive(Clone, Copy)]
pub struct Rank(pub u32);

impl Rank {
    /// That of the first step of the unit that begins with this request.
    #[inline]
    pub fn first_of(request: usize) -> Self {
        Self((request as u32) << STEP_BITS | 1)
    }

    #[inline]
    fn unit(self) -> u32 {
        self.0 >> STEP_BITS
    }

    fn before_unit(self) -> u32 {
        self.0 & !0xffff
    }

    fn after_unit(self) -> u32 {
        self.0 | 0xffff
    }
}

/// A request, or a piece of it, for one shard.
#[derive(Clone, Copy)]
pub struct Step {
    pub request: u32,
    pub rank: Rank,
    /// For a piece: its words, after one that stands for the command's name.
    pub piece: Option<(u8, std::num::NonZeroU16)>,
    pub db: Db,
    pub source: u16,
    pub hash: KeyHash,
}

/// From this request on, a connection's steps have not run and will not.
#[derive(Clone, Copy)]
pub struct Cut {
    pub source: u16,
    pub request: u32,
}

#[derive(Default)]
pub struct Output {
    pub replies: Reply,
    /// Where each step's reply ends.
    pub ends: Vec<Mark>,
    pub cuts: Vec<Cut>,
}

/// Its neighbours are written by other cores, so it shares no cache line with them.
#[derive(Default)]
#[repr(align(64))]
pub struct Part {
    pub steps: Vec<Step>,
    pub output: Mutex<Output>,
    pub is_done: AtomicBool,
}

impl Part {
    #[inline]
    pub fn is_done(&self) -> bool {
        self.is_done.load(Acquire)
    }

    pub fn trim(&mut self, kept: usize) {
        let replies = &mut self.output.get_mut().replies;
        if replies.heap_bytes() > kept { *replies = Reply::default() } else { replies.clear() }
    }
}

/// What a shard finds in its inbox.
pub struct PartRef {
    pub batch: Arc<Batch>,
    pub index: usize,
}

impl PartRef {
    #[inline]
    pub(super) fn part(&self) -> &Part {
        &self.batch.parts[self.index]
    }

    /// `env` stands at the batch's ticket.
    pub fn run(self, server: &Server, shard: &mut Lease, env: Env, lookahead: &mut Lookahead, unserved: &mut ShardSet) {
        let (batch, services, runner) = (&*self.batch, env.services, lookahead.runner);
        shard.store.set_time(env.now);
        prefetch_to_write(&batch.remaining, 1);
        let count = run_steps(server, &self, shard, env, lookahead, unserved) as u64;
        shard.stats.commands += count;
        shard.stats.own_commands += if runner == shard.id { count } else { 0 };
        env.local.outbox.borrow_mut().rank = Position::AFTER;
        server.shards.evict_within_slice(shard, &env, Victims::AnyBut(&[]));
        // Whoever has seen a reply must find its effects in INFO, and be behind its invalidations.
        if server.shards.publish(shard, &env) && runner != shard.id {
            services.ring(shard.id);
        }
        env.announce_changed_keys();
        match &batch.messages {
            Some(_) if env.local.outbox.borrow().is_empty() => {}
            Some(messages) => messages.lock().merge(env.local.outbox.borrow_mut().take()),
            None => server.journal.flush(&env),
        }
        self.part().is_done.store(true, Release);
        if batch.remaining.fetch_sub(1, AcqRel) == 1 {
            if let Some(messages) = &batch.messages {
                server.journal.finish_batch(&env, std::mem::take(&mut messages.lock()));
            }
            let publisher = batch.publisher;
            drop(self);
            if publisher != runner {
                services.ring(publisher);
            }
        }
    }
}

/// Returns how many it ran.
#[inline(never)]
fn run_steps(
    server: &Server,
    part: &PartRef,
    shard: &mut Lease,
    env: Env,
    lookahead: &mut Lookahead,
    unserved: &mut ShardSet,
) -> usize {
    let (batch, steps, mut output) = (&*part.batch, &part.part().steps, part.part().output.lock());
    let Output { replies, ends, cuts } = &mut *output;
    let keys = Keyspace::new(std::slice::from_mut(shard), env, Caller::default());
    let mut cx = Context::new(server, keys, replies, &commands()[0]);
    let (mut source, mut source_start, mut cut_at, mut count) = (None, 0, u32::MAX, 0);
    for (index, step) in steps.iter().enumerate() {
        lookahead.before_step(&cx.keys.shards[0], batch, &steps[index..]);
        let request = &batch.requests[step.request as usize];
        if source != Some(request.source) {
            (source, source_start, cx.keys.caller) =
                (Some(request.source), cx.reply.len(), batch.source(request).caller);
            cx.reply.protocol = cx.keys.caller.protocol;
            cut_at = cuts.iter().find(|cut| cut.source == request.source).map_or(u32::MAX, |cut| cut.request);
        }
        let (start, may_cut) = (cx.reply.mark(), step.request >= batch.source(request).cuttable_from);
        if step.request < cut_at {
            let (call, held) = (batch.call(request).expect("only calls are split"), cx.reply.len() - source_start);
            if (may_cut && held > MAX_REPLIES) || !run_step(&mut cx, call, step, may_cut.then_some(held)) {
                cut_at = step.request;
                cuts.push(Cut { source: request.source, request: cut_at });
            } else {
                count += 1;
                cx.reply.share_if_large(start);
            }
        }
        ends.push(cx.reply.mark());
        let ends_unit = || steps.get(index + 1).is_none_or(|next| next.rank.unit() != step.rank.unit());
        if cx.keys.shards[0].observers.waiters.has_ready() && ends_unit() {
            env.local.outbox.borrow_mut().rank = step.rank.after_unit();
            serve_ready(server, cx.keys.shards, env, unserved);
        }
    }
    cx.set_urgency(Urgency::CanWait);
    count
}

/// Returns false if the step lacked memory and has had no effect. That can be only if it may be cut, in which case
/// `held` gives the bytes of its connection's replies in this part.
#[inline(always)]
fn run_step(cx: &mut Context, whole: Call, step: &Step, held: Option<usize>) -> bool {
    let call = step.piece.map_or(whole, |(len, end)| {
        let spans = &whole.words.spans[usize::from(end.get()) - usize::from(len)..end.get().into()];
        Call { words: Words { spans, ..whole.words }, hash: step.hash, ..whole }
    });
    if call.command.is(Flags::RESERVES)
        && let Err(error) = prepare_growth(cx, call, step, held.is_some())
    {
        return held.is_none() && (cx.refuse(call.command, &error), true).1;
    }
    cx.is_atomic = step.rank.unit() != step.request;
    cx.keys.env.local.outbox.borrow_mut().rank = step.rank.0;
    cx.set_urgency(if held.is_some() { Urgency::CanWait } else { Urgency::Committed });
    match attempt(cx, call, step) {
        Ok(()) => true,
        Err(error) => recover(cx, call, step, held, error),
    }
}

#[inline(always)]
fn attempt(cx: &mut Context, call: Call, step: &Step) -> Result<()> {
    if step.piece.is_none() { cx.try_run(None, call) } else { cx.try_run_piece(call) }
}

#[cold]
fn recover(cx: &mut Context, call: Call, step: &Step, held: Option<usize>, error: Error) -> bool {
    let (Error::NeedsMemory(wanted), Some(held)) = (&error, held) else {
        cx.fail(call.command, &error);
        return true;
    };
    let uncount = |cx: &mut Context| step.piece.is_none().then(|| cx.uncount(call));
    uncount(cx);
    // It is the replies of all connections together that are large, and one that holds little need not wait.
    let shared = cx.reply.own_len() + cx.reply.own_len() / 8;
    if held + wanted.saturating_sub(shared) > SMALL || cx.services().budget.is_exhausted() {
        return false;
    }
    cx.set_urgency(Urgency::Committed);
    attempt(cx, call, step).map_or_else(|error| recover(cx, call, step, None, error), |()| true)
}

/// For a call that may take far more than its request: what the steps before it have taken is made good first.
#[inline(never)]
fn prepare_growth(cx: &mut Context, call: Call, step: &Step, may_cut: bool) -> Result<()> {
    let (server, env) = (cx.server, cx.keys.env);
    if call.command.has_one_key {
        env.local.outbox.borrow_mut().rank = step.rank.before_unit();
        server.shards.evict_within_slice(&mut cx.keys.shards[0], &env, Victims::AnyBut(&[step.hash]));
    }
    if may_cut && cx.keys.room() < -(env.services.budget.tolerated_excess() as isize) {
        return Err(Error::OutOfMemory);
    }
    admit(server, &mut cx.keys, Origin::Part, call).map(drop)
}
