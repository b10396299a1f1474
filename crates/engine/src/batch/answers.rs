//! Puts the replies of a split's parts back in request order.

use commands::Merge;
use parking_lot::MutexGuard;
use resp::number::parse_integer;
use resp::{Mark, Reply};
use services::stats::Counters;
use smallvec::SmallVec;
use store::pages::{prefetch_start, prefetch_to_write};

use super::Batch;
use super::part::{Cut, Output};
use super::plan::{Plan, Route, Share};

type Routes<'a> = std::slice::Iter<'a, Route>;

/// The parts that have run.
pub struct Answers<'a> {
    batch: &'a Batch,
    routes: &'a [Route],
    parts: SmallVec<[Option<MutexGuard<'a, Output>>; 32]>,
    counters: &'a Counters,
    has_cuts: bool,
}

impl<'a> Answers<'a> {
    pub fn new(batch: &'a Batch, plan: &'a Plan, counters: &'a Counters) -> Self {
        let parts = &batch.parts[..plan.shards.len()];
        prefetch_to_write(parts.as_ptr(), size_of_val(parts));
        let parts: SmallVec<[_; 32]> = parts.iter().map(|it| it.is_done().then(|| it.output.lock())).collect();
        for Output { replies, ends, .. } in parts.iter().flatten().map(|output| &**output) {
            prefetch_start(ends);
            prefetch_start(replies.between(Mark::default(), replies.mark()));
        }
        let has_cuts = parts.iter().flatten().any(|part| !part.cuts.is_empty());
        Self { batch, routes: &plan.routes, parts, counters, has_cuts }
    }

    /// A share's steps in parts that have not run.
    fn pending(&self, share: &Share) -> impl Iterator<Item = (usize, usize)> {
        self.routes[share.routes.clone()].iter().filter_map(|route| match *route {
            Route::Step { part, index } if self.parts[usize::from(part)].is_none() => {
                Some((part.into(), index as usize))
            }
            _ => None,
        })
    }

    pub fn has_all_of(&self, share: &Share) -> bool {
        self.pending(share).next().is_none()
    }

    /// Cuts a share's steps that have not run, if all of them can be. The share then ends before those.
    pub fn withdraw(&self, share: &mut Share) -> bool {
        let mut waiting: Vec<_> = self.pending(share).collect();
        waiting.sort_unstable();
        waiting.dedup_by_key(|(part, _)| *part);
        let lock = |&(part, index): &(usize, usize)| {
            let part = &self.batch.parts[part];
            Some((part.output.try_lock().filter(|output| output.ends.is_empty())?, part.steps[index].request))
        };
        let Some(mut parts) = waiting.iter().map(lock).collect::<Option<Vec<_>>>() else { return false };
        let Some(request) = parts.iter().map(|&(_, request)| request).min() else { return true };
        let source = self.batch.requests[request as usize].source;
        let may_cut = request >= self.batch.sources[usize::from(source)].cuttable_from;
        if may_cut {
            parts.iter_mut().for_each(|(part, _)| part.cuts.push(Cut { source, request }));
            share.requests.end = request as usize;
        }
        may_cut
    }

    /// Writes a share's replies as far as its first cut. Returns the index of the first request left unanswered.
    pub fn write(&self, share: &Share, reply: &mut Reply) -> usize {
        let (mut routes, mut next) = (self.routes[share.routes.clone()].iter(), share.requests.start);
        let mut end = share.requests.end;
        if self.has_cuts {
            let cuts = self.parts.iter().flatten().flat_map(|part| &part.cuts).map(|cut| cut.request as usize);
            end = cuts.filter(|request| share.requests.contains(request)).fold(end, usize::min);
        }
        while next < end {
            next = self.write_unit(&mut routes, next, reply);
        }
        next
    }

    #[inline(always)]
    fn write_unit(&self, routes: &mut Routes, request: usize, reply: &mut Reply) -> usize {
        match *routes.next().expect("each request has a route") {
            Route::Step { part, index } => {
                let (replies, from, to) = self.reply_of(part, index);
                reply.copy_from(replies, from, to, 0);
                request + 1
            }
            Route::Pieces { merge, count } => self.write_pieces(routes, request, merge, count.into(), reply),
            Route::Transaction { count } => self.write_transaction(routes, request, count.into(), reply),
        }
    }

    #[inline(always)]
    fn reply_of(&self, part: u16, index: u32) -> (&Reply, Mark, Mark) {
        let (part, index) = (self.parts[usize::from(part)].as_ref().expect("it has run"), index as usize);
        (&part.replies, index.checked_sub(1).map_or_else(Mark::default, |last| part.ends[last]), part.ends[index])
    }

    fn count_call(&self, request: usize) {
        let command = self.batch.requests[request].command.expect("only calls are split");
        self.counters.commands[command.index].calls.add(1);
    }

    #[inline(never)]
    fn write_pieces(
        &self,
        routes: &mut Routes,
        request: usize,
        merge: Merge,
        count: usize,
        reply: &mut Reply,
    ) -> usize {
        self.count_call(request);
        let pieces = routes.take(count).map(|route| match *route {
            Route::Step { part, index } => self.reply_of(part, index),
            _ => unreachable!("a piece is a step"),
        });
        match merge {
            Merge::Array => {
                reply.array(count);
                for (replies, from, to) in pieces {
                    const HEADER: &[u8] = b"*1\r\n";
                    let skip = if replies.between(from, to).starts_with(HEADER) { HEADER.len() } else { 0 };
                    reply.copy_from(replies, from, to, skip);
                }
            }
            Merge::Sum => {
                let lines = pieces.map(|(replies, from, to)| replies.between(from, to));
                reply.integer(lines.filter_map(|line| parse_integer(line[1..].trim_ascii_end())).sum());
            }
            Merge::Ok => {
                pieces.for_each(drop);
                reply.ok();
            }
        }
        request + 1
    }

    #[inline(never)]
    fn write_transaction(&self, routes: &mut Routes, first: usize, count: usize, reply: &mut Reply) -> usize {
        reply.ok();
        (0..count).for_each(|_| reply.raw(b"+QUEUED\r\n"));
        reply.array(count);
        let last = (0..count).fold(first + 1, |request, _| self.write_unit(routes, request, reply));
        self.count_call(first);
        self.count_call(last);
        last + 1
    }
}
