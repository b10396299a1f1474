//! The parts that shards have yet to run.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use services::ShardId;
use smallvec::SmallVec;
use store::UnixMillis;
use store::pages::prefetch_to_write;

use super::log::{Cursor, Entry};
use crate::sync::{AtomicBool, AtomicU64, AtomicUsize, Mutex};

/// A joint step's place in the order. Its shards stop there until it is lifted.
pub struct Barrier {
    missing: AtomicUsize,
    is_lifted: AtomicBool,
    /// The uptime in nanoseconds from which anyone may lift it, so that one slow loop cannot stop the shards of others.
    until: AtomicU64,
    /// How long it stands once it is reached.
    grace: Duration,
}

fn nanos(uptime: Duration) -> u64 {
    uptime.as_nanos().try_into().unwrap_or(u64::MAX)
}

impl Barrier {
    /// Its shards have up to the uptime `until` to come, and its loop then has `grace` to take them.
    pub fn new(shards: usize, until: Duration, grace: Duration) -> Arc<Self> {
        let (missing, until) = (AtomicUsize::new(shards), AtomicU64::new(nanos(until)));
        Arc::new(Self { missing, is_lifted: AtomicBool::new(false), until, grace })
    }

    /// Returns whether that shard was the last.
    fn arrive(&self, uptime: impl Fn() -> Duration) -> bool {
        let is_last = self.missing.fetch_sub(1, AcqRel) == 1;
        if is_last {
            self.until.store(nanos(uptime().saturating_add(self.grace)), Relaxed);
        }
        is_last
    }

    /// Whether all its shards have come to it.
    pub fn is_reached(&self) -> bool {
        self.missing.load(Acquire) == 0
    }

    /// The step has run, or has given up its place.
    pub fn lift(&self) {
        self.is_lifted.store(true, Release);
    }

    /// Only for its own loop, or under the lock of one of its shards. Returns whether it is lifted now.
    pub fn lift_if_overdue(&self, uptime: impl Fn() -> Duration) -> bool {
        if !self.is_lifted() && nanos(uptime()) >= self.until.load(Relaxed) {
            self.lift();
        }
        self.is_lifted()
    }

    pub fn is_lifted(&self) -> bool {
        self.is_lifted.load(Acquire)
    }
}

pub enum Work<P> {
    Part(P),
    Barrier(Arc<Barrier>),
}

struct Posted<P> {
    /// Its ticket will be above this, and those of its publisher's earlier batches are not.
    after: u64,
    work: Work<P>,
    has_arrived: bool,
}

/// A part, with its place in the order.
pub struct Taken<P> {
    pub part: P,
    pub ticket: u64,
    pub now: UnixMillis,
}

/// A shard takes up to this many parts at once, so that the cache lines which they need from other cores travel together.
const GROUP: usize = 8;

pub type Group<P> = SmallVec<[Taken<P>; GROUP]>;

/// Where a shard is once it has run the parts that it has taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    /// It may have more.
    Partway,
    /// At a barrier.
    Stopped,
    CaughtUp,
}

/// It seldom holds more than one item, which then shares a cache line with the lock.
struct Queue<P> {
    front: Option<Posted<P>>,
    rest: VecDeque<Posted<P>>,
}

impl<P> Queue<P> {
    fn push_back(&mut self, posted: Posted<P>) {
        if self.front.is_none() { self.front = Some(posted) } else { self.rest.push_back(posted) }
    }

    fn pop_back(&mut self) -> Option<Posted<P>> {
        self.rest.pop_back().or_else(|| self.front.take())
    }

    fn pop_front(&mut self) -> Option<Posted<P>> {
        std::mem::replace(&mut self.front, self.rest.pop_front())
    }
}

type SharedQueue<P> = CachePadded<Mutex<Queue<P>>>;

/// One loop's queues, made when it first publishes.
type Row<P> = OnceLock<Box<[SharedQueue<P>]>>;

/// A queue from each loop to each shard, so that no lock is shared by more than two.
pub struct Inboxes<P>(Box<[Row<P>]>);

impl<P> Inboxes<P> {
    pub fn new(shards: usize) -> Self {
        Self((0..shards).map(|_| OnceLock::new()).collect())
    }

    #[inline]
    fn queue(&self, publisher: ShardId, shard: ShardId) -> &SharedQueue<P> {
        let empty = |_| Mutex::new(Queue { front: None, rest: VecDeque::new() }).into();
        &self.0[publisher.index()].get_or_init(|| (0..self.0.len()).map(empty).collect())[shard.index()]
    }

    /// Taking a lock waits for its cache line and holds up all that follows, so the lines are asked for beforehand.
    #[inline]
    fn prefetch(&self, publisher: ShardId, shard: ShardId) {
        prefetch_to_write(self.queue(publisher, shard), size_of::<Mutex<Queue<P>>>());
    }

    /// Gives one ticket to work for these shards, if `may` holds at that place. The cursor is then at that ticket.
    pub fn publish(
        &self,
        (publisher, cursor): (ShardId, &mut Cursor),
        shards: &[ShardId],
        work: impl Fn(usize) -> Work<P>,
        is_journaled: bool,
        may: impl Fn() -> bool,
    ) -> bool {
        let mut entry = Entry::batch(publisher, is_journaled);
        shards.iter().for_each(|&shard| self.prefetch(publisher, shard));
        for (index, &shard) in shards.iter().enumerate() {
            let posted = Posted { after: cursor.ticket(), work: work(index), has_arrived: false };
            self.queue(publisher, shard).lock().push_back(posted);
            entry.add_shard(shard);
        }
        let is_published = cursor.append(|_| may().then_some(entry));
        if !is_published {
            shards.iter().for_each(|&shard| _ = self.queue(publisher, shard).lock().pop_back());
        }
        is_published
    }

    /// Moves a shard's cursor towards the ticket `end`, which the caller has seen, and puts its next parts into the empty
    /// `group`. The caller must run them before it lets go of the shard. If the shard is the last to come to a barrier,
    /// `ring` is called for the loop that waits for it.
    #[inline]
    pub fn take(
        &self,
        (shard, at): (ShardId, &mut Cursor),
        end: u64,
        group: &mut Group<P>,
        uptime: impl Fn() -> Duration,
        ring: impl Fn(ShardId),
    ) -> Progress {
        let publishers = at.ahead(end).filter_map(|entry| entry.publisher_for(shard));
        publishers.take(GROUP).for_each(|publisher| self.prefetch(publisher, shard));
        while at.ticket() < end {
            if group.len() == GROUP {
                return Progress::Partway;
            }
            let entry = at.peek().expect("the caller has seen it");
            let mut found = None;
            if let Some(publisher) = entry.publisher_for(shard) {
                let mut queue = self.queue(publisher, shard).lock();
                if let Some(posted) = queue.front.as_mut().filter(|posted| posted.after <= at.ticket()) {
                    if let Work::Barrier(barrier) = &posted.work {
                        if !group.is_empty() {
                            return Progress::Partway;
                        }
                        if !std::mem::replace(&mut posted.has_arrived, true) && barrier.arrive(&uptime) {
                            ring(publisher);
                        }
                        if !barrier.lift_if_overdue(&uptime) {
                            return Progress::Stopped;
                        }
                    }
                    found = queue.pop_front();
                }
            }
            at.pass(entry);
            if let Some(Posted { work: Work::Part(part), .. }) = found {
                group.push(Taken { part, ticket: at.ticket(), now: at.now() });
            }
        }
        Progress::CaughtUp
    }
}
