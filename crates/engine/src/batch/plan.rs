//! Decides which of a batch's requests go to which shard.
//!
//! A part cannot wait for memory. Where it has none for a reply, it *cuts* that connection's steps: they are left out
//! from there on, and run again on their own later. The other shards cannot know, and run theirs. That is harmless for
//! reads, whose replies are dropped, but a write must not overtake what was cut. So a write that follows requests for
//! another shard *commits* them: they can no longer be cut, and may use the overdraft. The planner commits only as much
//! as the largest values of their shards could not make too much. Where that is passed, the connection's share ends.

use std::num::NonZeroU16;
use std::ops::Range;
use std::sync::Arc;

use commands::routing::{CommonSlot, is_served};
use commands::{Call, Command, Handler, Merge, Reach, Server, Session};
use keyspace::order::Work;
use resp::Reply;
use services::spec::{Flags, Place};
use services::{Env, ShardId};

use super::part::{PartRef, Rank, Step};
use super::{Batch, Request};

const NO_PART: u16 = u16::MAX;
/// A command with more words than this runs as a joint step, which can wait for memory.
const MAX_WORDS: usize = 256;

/// The bytes that one split may still commit to.
pub struct Allowance {
    /// Calls with any of these flags need admission, and so are not split.
    pub exceptions: Flags,
    /// Of requests that may add data.
    pub writes: isize,
    pub replies: usize,
}

/// Where the reply to a request comes from.
#[derive(Clone, Copy)]
pub(super) enum Route {
    Step {
        part: u16,
        index: u32,
    },
    /// So many steps follow, one for each key or shard.
    Pieces {
        merge: Merge,
        count: u16,
    },
    /// MULTI, so many requests, and EXEC.
    Transaction {
        count: u16,
    },
}

/// One connection's requests in a split.
#[derive(Clone, Default)]
pub struct Share {
    pub requests: Range<usize>,
    pub(super) routes: Range<usize>,
}

impl Share {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.routes.is_empty()
    }
}

#[derive(Default)]
pub struct Plan {
    /// The shard of each part.
    pub shards: Vec<ShardId>,
    /// The reverse of that.
    part_of_shard: Vec<u16>,
    /// The steps of each part, before they are moved into it.
    steps: Vec<Vec<Step>>,
    /// In request order.
    pub(super) routes: Vec<Route>,
}

/// Whether a request of this command is worth showing to the planner.
#[inline]
pub fn may_split(request: &Request) -> bool {
    request.command.is_some_and(|command| command.separates || command.is(Flags::OPENS) || may_need_one_shard(command))
}

fn may_need_one_shard(command: &Command) -> bool {
    let has_shards = !command.keys.is_empty() || command.reach.is_some() || command.merge.is_some();
    has_shards && matches!(command.handler, Handler::Data(_)) && !command.is(Flags::BLOCKING)
}

/// How a call is spread over the shards.
#[derive(Clone, Copy)]
enum Shape {
    Whole(ShardId),
    /// Once for each key, which has this many words.
    EachKey(usize),
    EachShard,
}

/// A connection's requests that can still be cut.
struct Uncommitted {
    from: usize,
    /// The one shard that all of them are for.
    shard: Option<ShardId>,
    reply_bound: usize,
}

impl Uncommitted {
    fn none(from: usize) -> Self {
        Self { from, shard: None, reply_bound: 0 }
    }
}

/// What planning one connection's requests looks at.
struct Scope<'a> {
    server: &'a Server,
    batch: &'a Batch,
    session: &'a Session,
    allowance: &'a mut Allowance,
    uncommitted: Uncommitted,
    /// An invalidation that its own write causes must come before the replies of its later reads.
    only_writes: bool,
}

impl Scope<'_> {
    /// `None` if the call cannot be split.
    #[inline(always)]
    fn shape(&mut self, call: Call) -> Option<Shape> {
        let (command, services) = (call.command, &self.server.services);
        let is_write = !command.is(Flags::READONLY);
        if command.is(self.allowance.exceptions) || !self.session.may_run(call) || (self.only_writes && !is_write) {
            return None;
        }
        is_served(services, self.session, call).then_some(())?;
        self.only_writes = is_write && !self.session.tracking.is_empty();
        let shape = if command.separates && (command.has_one_key || call.words.len() == 2) {
            let mut wakes_more = false;
            if is_write {
                self.server.blocked.for_each_spanned(call.hash, |_| wakes_more = true);
            }
            (!wakes_more).then(|| Shape::Whole(services.shard_of(call.hash)))?
        } else {
            self.shape_by_reach(call)?
        };
        if command.is(Flags::DENYOOM) {
            self.allowance.writes -= call.words.size() as isize;
            return (self.allowance.writes >= 0).then_some(shape);
        }
        Some(shape)
    }

    #[inline(never)]
    fn shape_by_reach(&self, call: Call) -> Option<Shape> {
        let (command, len) = (call.command, call.words.len());
        if !may_need_one_shard(command) || len > MAX_WORDS {
            return None;
        }
        match (command.merge, command.keys.first().map(|spec| spec.place)) {
            (Some(_), None) => Some(Shape::EachShard),
            (Some(_), Some(Place::Range { step, .. })) if len > 1 + step => {
                let mut wakes_more = false;
                if command.is(Flags::WRITE) {
                    let spanned = |hash| self.server.blocked.for_each_spanned(hash, |_| wakes_more = true);
                    call.for_each_hash(&self.server.services.hasher, spanned);
                }
                (!wakes_more && (len - 1).is_multiple_of(step)).then_some(Shape::EachKey(step))
            }
            _ => match *Reach::of(self.server, self.session, call) {
                [only] => Some(Shape::Whole(only)),
                _ => None,
            },
        }
    }

    /// About the most memory that the call could need on its way.
    #[inline(always)]
    fn bound(&self, call: Call, shape: Shape) -> usize {
        let shards = &self.server.shards;
        match shape {
            _ if call.command.is(Flags::RESERVES) && call.command.quick_words == 0 => usize::MAX,
            _ if !call.command.returns_data => 0,
            Shape::Whole(id) => call.reply_bound(shards.cell(id)),
            _ => call.words.len() * shards.iter().map(|cell| call.reply_bound(cell)).fold(0, usize::max),
        }
    }

    /// Commits the requests before `request`, and `more` bytes of replies besides, if that can be afforded.
    #[inline(always)]
    fn commit(&mut self, request: usize, more: usize) -> Option<()> {
        let bound = self.uncommitted.reply_bound.saturating_add(more);
        self.allowance.replies = self.allowance.replies.checked_sub(bound)?;
        self.uncommitted = Uncommitted::none(request);
        Some(())
    }

    /// Keeps the rule that no write overtakes a cut.
    #[inline(always)]
    fn follow(&mut self, request: usize, call: Call, shape: Shape) -> Option<()> {
        let shard = if let Shape::Whole(id) = shape { Some(id) } else { None };
        let (is_write, bound) = (!call.command.is(Flags::READONLY), self.bound(call, shape));
        if is_write && shard.is_none() {
            return self.commit(request + 1, bound);
        } else if is_write && shard != self.uncommitted.shard {
            self.commit(request, 0)?;
        }
        let uncommitted = &mut self.uncommitted;
        uncommitted.shard = shard.filter(|_| uncommitted.from == request || uncommitted.shard == shard);
        uncommitted.reply_bound = uncommitted.reply_bound.saturating_add(bound);
        Some(())
    }
}

impl Plan {
    pub fn clear(&mut self) {
        self.routes.clear();
        self.steps.iter_mut().take(self.shards.len()).for_each(Vec::clear);
        self.shards.drain(..).for_each(|id| self.part_of_shard[id.index()] = NO_PART);
    }

    /// Adds as many of a connection's next requests as can be split.
    pub fn add(
        &mut self,
        server: &Server,
        batch: &mut Batch,
        session: &Session,
        requests: Range<usize>,
        allowance: &mut Allowance,
    ) -> Share {
        self.part_of_shard.resize(server.services.shard_count(), NO_PART);
        let (first_route, mut next) = (self.routes.len(), requests.start);
        let uncommitted = Uncommitted::none(next);
        let mut scope = Scope { server, batch, session, allowance, uncommitted, only_writes: false };
        while next < requests.end
            && let Some(after) = self.add_unit(&mut scope, next..requests.end)
        {
            next = after;
        }
        let (cuttable_from, source) = (scope.uncommitted.from as u32, batch.requests[requests.start].source);
        let source = &mut batch.sources[usize::from(source)];
        (source.caller, source.cuttable_from) = (session.caller(), cuttable_from);
        Share { requests: requests.start..next, routes: first_route..self.routes.len() }
    }

    /// Returns the index of the request after it.
    #[inline(always)]
    fn add_unit(&mut self, scope: &mut Scope, requests: Range<usize>) -> Option<usize> {
        let (batch, request) = (scope.batch, requests.start);
        let call = batch.call(&batch.requests[request])?;
        if call.command.is(Flags::OPENS) {
            return self.add_transaction(scope, requests);
        }
        let shape = scope.shape(call)?;
        scope.follow(request, call, shape)?;
        self.add_call(scope, request, call, shape, &mut Rank::first_of(request));
        Some(request + 1)
    }

    /// One that has arrived whole, and watches nothing, is no more than its steps under one ticket.
    #[inline(never)]
    fn add_transaction(&mut self, scope: &mut Scope, requests: Range<usize>) -> Option<usize> {
        let (batch, first) = (scope.batch, requests.start);
        let call_at = |index: usize| batch.call(batch.requests[..requests.end].get(index)?);
        let (mut shapes, mut bound) = (smallvec::SmallVec::<[Shape; 32]>::new(), 0_usize);
        let mut slot = scope.server.services.cluster.as_ref().map(|_| CommonSlot::default());
        let commit = loop {
            let call = call_at(first + 1 + shapes.len()).filter(|call| !call.command.is(Flags::RESERVES))?;
            if call.command.is(Flags::COMMITS) {
                break call;
            }
            let shape =
                scope.shape(call).filter(|_| call.command.separates && slot.as_mut().is_none_or(|it| it.add(call)))?;
            bound = bound.saturating_add(scope.bound(call, shape));
            shapes.push(shape);
        };
        let (session, end) = (scope.session, first + shapes.len() + 2);
        if shapes.is_empty()
            || !session.watches.is_empty()
            || !session.may_run(call_at(first)?)
            || !session.may_run(commit)
        {
            return None;
        }
        scope.commit(end, bound)?;
        self.routes.push(Route::Transaction { count: shapes.len() as u16 });
        let mut rank = Rank::first_of(first);
        for (request, shape) in (first + 1..).zip(shapes) {
            self.add_call(scope, request, call_at(request)?, shape, &mut rank);
        }
        Some(end)
    }

    #[inline(always)]
    fn add_call(&mut self, scope: &Scope, request: usize, call: Call, shape: Shape, rank: &mut Rank) {
        let (services, db, source) = (&scope.server.services, scope.session.db, scope.batch.requests[request].source);
        let mut add = |plan: &mut Self, id, hash, words: Option<Range<usize>>| {
            let piece = words.and_then(|words| Some((words.len() as u8, NonZeroU16::new(words.end as u16)?)));
            plan.add_step(id, Step { request: request as u32, rank: *rank, piece, db, source, hash });
            rank.0 += 1;
        };
        let merge = || call.command.merge.expect("only what merges has pieces");
        match shape {
            Shape::Whole(id) => add(self, id, call.hash, None),
            Shape::EachKey(step) => {
                self.routes.push(Route::Pieces { merge: merge(), count: ((call.words.len() - 1) / step) as u16 });
                for first in (1..call.words.len()).step_by(step) {
                    let hash = services.hasher.hash(call.words.spans[first].of(call.words.buffer));
                    add(self, services.shard_of(hash), hash, Some(first - 1..first + step));
                }
            }
            Shape::EachShard => {
                self.routes.push(Route::Pieces { merge: merge(), count: services.shard_count() as u16 });
                services.shard_ids().for_each(|id| add(self, id, call.hash, Some(0..call.words.len())));
            }
        }
    }

    #[inline(always)]
    fn add_step(&mut self, id: ShardId, step: Step) {
        let part = &mut self.part_of_shard[id.index()];
        if *part == NO_PART {
            *part = self.shards.len() as u16;
            self.shards.push(id);
            self.steps.resize_with(self.steps.len().max(self.shards.len()), Vec::new);
        }
        let steps = &mut self.steps[usize::from(*part)];
        self.routes.push(Route::Step { part: *part, index: steps.len() as u32 });
        steps.push(step);
    }

    /// Moves the steps into the batch's parts.
    pub fn install(&mut self, batch: &mut Batch, env: &Env, publisher: ShardId, is_journaled: bool) {
        batch.parts.resize_with(batch.parts.len().max(self.shards.len()), Default::default);
        for (part, steps) in batch.parts.iter_mut().zip(&mut self.steps).take(self.shards.len()) {
            std::mem::swap(&mut part.steps, steps);
            let output = part.output.get_mut();
            output.ends.clear();
            output.cuts.clear();
            output.replies.clear();
            if !output.replies.is_metered() {
                output.replies = Reply::metered(output.replies.protocol, env.local.reservation());
            }
            *part.is_done.get_mut() = false;
        }
        (batch.publisher, *batch.remaining.get_mut()) = (publisher, self.shards.len());
        batch.messages = is_journaled.then(Default::default);
    }

    /// What goes into the inbox of the shard at `index`.
    pub fn work(batch: &Arc<Batch>, index: usize) -> Work<PartRef> {
        Work::Part(PartRef { batch: batch.clone(), index })
    }

    /// Visits the rank of each request of a share, for a simulator.
    pub fn for_each_rank(&self, share: &Share, mut visit: impl FnMut(u32)) {
        let (mut request, mut pieces, mut queued) = (share.requests.start, 0, 0);
        for route in &self.routes[share.routes.clone()] {
            let mut requests = 0;
            match *route {
                Route::Transaction { count } => (queued, requests) = (count, usize::from(count) + 2),
                Route::Step { .. } if pieces > 0 => pieces -= 1,
                _ if queued > 0 => queued -= 1,
                _ => requests = 1,
            }
            if let Route::Pieces { count, .. } = *route {
                pieces = count;
            }
            (0..requests).for_each(|_| visit(Rank::first_of(request).0));
            request += requests;
        }
    }
}
