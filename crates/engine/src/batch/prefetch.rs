//! Loads what the next requests will need, many at a time, so that their cache misses overlap.
//!
//! A part from another loop lies in that core's cache, at the end of a chain of pointers, and each link takes as long as
//! a read from memory. So a shard follows the chains of several parts side by side, one link at a time.

use keyspace::Shard;
use keyspace::order::{Group, Taken};
use resp::Mark;
use services::ShardId;
use smallvec::SmallVec;
use store::pages::{prefetch, prefetch_start, prefetch_to_write};
use store::{Db, KeyHash, PREFETCHED, Store};

use super::part::{Part, PartRef, Step};
use super::{Batch, Request};

/// About the bytes of a short reply.
const USUAL_REPLY: usize = 48;

impl Batch {
    /// Where one shard holds all keys, call it before running each request in turn.
    #[inline(always)]
    pub fn prefetch(&self, shard: &Shard, index: usize) {
        if index.is_multiple_of(PREFETCHED) && self.requests.len() > index + 1 {
            self.prefetch_requests(shard, &self.requests[index..self.requests.len().min(index + PREFETCHED)]);
        }
    }

    #[inline(never)]
    fn prefetch_requests(&self, shard: &Shard, requests: &[Request]) {
        prefetch_keys(shard, requests.iter().map(|request| (request.db, request.hash)));
        prefetch_elements(shard, requests.iter().map(|request| (request.db, request.hash, self, request)));
    }
}

#[inline(always)]
fn prefetch_keys(shard: &Shard, keys: impl Iterator<Item = (Db, KeyHash)> + Clone) {
    Store::prefetch(keys.clone().map(|(db, hash)| (&shard.store, db, hash)));
    shard.observers.readers.prefetch(keys.map(|(_, hash)| hash));
}

#[inline(always)]
fn prefetch_elements<'a>(shard: &'a Shard, targets: impl Iterator<Item = (Db, KeyHash, &'a Batch, &'a Request)>) {
    shard.store.prefetch_elements(targets.filter_map(|(db, hash, batch, request)| {
        Some((db, hash, batch.words(request).get(request.command?.element?.into())?))
    }));
}

/// The parts that a shard has taken but not begun.
pub struct Lookahead<'g> {
    /// The loop that runs them.
    pub runner: ShardId,
    /// The next is the last.
    parts: &'g mut Group<PartRef>,
    /// How many of the next steps have been prefetched for.
    covered: usize,
}

impl<'g> Lookahead<'g> {
    #[inline]
    pub fn new(parts: &'g mut Group<PartRef>, runner: ShardId) -> Self {
        parts.reverse();
        let each = || parts.iter().rev().map(|taken| &taken.part);
        for PartRef { batch, .. } in each() {
            [
                (&raw const batch.parts).cast(),
                (&raw const batch.requests).cast::<u8>(),
                (&raw const batch.spans).cast(),
            ]
            .into_iter()
            .for_each(prefetch);
        }
        each().for_each(|part| prefetch_to_write(part.part(), size_of::<Part>()));
        each().for_each(|part| prefetch_start(&part.part().steps));
        for Part { steps, output, .. } in each().map(PartRef::part) {
            let (output, count) = (output.lock(), steps.len().min(16));
            prefetch_to_write(output.ends.as_ptr(), count * size_of::<Mark>());
            prefetch_to_write(output.replies.between(Mark::default(), Mark::default()).as_ptr(), count * USUAL_REPLY);
        }
        Self { runner, parts, covered: 0 }
    }

    #[inline]
    pub fn next_part(&mut self) -> Option<Taken<PartRef>> {
        self.parts.pop()
    }

    /// Call it before each step of a part, with those that are left of it.
    #[inline(always)]
    pub(super) fn before_step(&mut self, shard: &Shard, batch: &Batch, steps: &[Step]) {
        if self.covered == 0 {
            self.covered = self.prefetch_steps(shard, batch, steps);
        }
        self.covered -= 1;
    }

    /// Returns for how many.
    #[inline(never)]
    fn prefetch_steps(&self, shard: &Shard, batch: &Batch, steps: &[Step]) -> usize {
        let later = self.parts.iter().rev().map(|taken| (&*taken.part.batch, &taken.part.part().steps[..]));
        let mut targets = SmallVec::<[(&Batch, &Step); PREFETCHED]>::new();
        for (batch, steps) in std::iter::once((batch, steps)).chain(later) {
            targets.extend(steps.iter().take(PREFETCHED - targets.len()).map(|step| (batch, step)));
        }
        let foreign = || targets.iter().filter(|(batch, _)| batch.publisher != self.runner);
        for (batch, step) in foreign() {
            prefetch(&batch.requests[step.request as usize]);
            let source = &batch.sources[usize::from(step.source)];
            prefetch(&source.input);
            prefetch(&source.caller);
        }
        prefetch_keys(shard, targets.iter().map(|(_, step)| (step.db, step.hash)));
        for (batch, step) in foreign() {
            let request = &batch.requests[step.request as usize];
            prefetch(&batch.spans[request.spans.start as usize]);
            let end = batch.source(request).input.unread().as_ptr().wrapping_add(request.end as usize);
            prefetch(end.wrapping_sub(1));
            prefetch(end.wrapping_sub(64));
        }
        let requests =
            targets.iter().map(|&(batch, step)| (step.db, step.hash, batch, &batch.requests[step.request as usize]));
        prefetch_elements(shard, requests);
        targets.len()
    }
}
