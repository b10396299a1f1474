//! Carries a snapshot from the shards to whoever writes the file, in bounded memory.
//!
//! The walk simply rests while the writer is behind. The old values that writes displace cannot wait like that, so
//! when too many of them pile up the loops hold off their clients instead. If the writer still does not move, the
//! snapshot is given up: a cache must outlive its disk.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::Poll;
use std::time::Duration;

use crossbeam_utils::CachePadded;
use parking_lot::{Condvar, Mutex};
use rdb::{Chunk, Encoder, Sink};
use services::ShardId;
use store::Policy;

use crate::shard::Shard;

/// The walk never gets further ahead of the writer than this.
const MAX_WINDOW: usize = 2 << 20;
const LONGEST_HOLD: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Queue {
    /// Each with what it counts towards `displaced`.
    chunks: VecDeque<(Chunk, usize)>,
    /// The shards that have more to send.
    open: usize,
    /// Why the snapshot was given up. Chunks are dropped from then on.
    failure: Option<String>,
    /// The loops have ended.
    is_shut: bool,
}

#[derive(Default)]
struct Inlet {
    is_open: AtomicBool,
    is_walking: AtomicBool,
}

#[derive(Default)]
pub struct Pipe {
    queue: Mutex<Queue>,
    has_news: Condvar,
    inlets: Box<[CachePadded<Inlet>]>,
    /// The bytes in the queue, and those of them that writes displaced.
    queued: AtomicUsize,
    displaced: AtomicUsize,
    /// How many displaced bytes may wait.
    capacity: AtomicUsize,
}

impl Pipe {
    pub fn new(shards: usize) -> Arc<Self> {
        Arc::new(Self { inlets: (0..shards).map(|_| CachePadded::default()).collect(), ..Self::default() })
    }

    /// Begins a snapshot of every shard.
    pub fn open<'s>(self: &Arc<Self>, shards: impl Iterator<Item = &'s mut Shard>, policy: Policy, capacity: usize) {
        *self.queue.lock() = Queue { open: self.inlets.len(), ..Queue::default() };
        self.capacity.store(capacity, Relaxed);
        for shard in shards {
            let encoder = Encoder::new(shard.id.index(), Sender { pipe: self.clone(), shard: shard.id });
            shard.store.begin_snapshot(Box::new(encoder), policy);
            self.inlets[shard.id.index()].is_open.store(true, Release);
        }
    }

    /// Whether that shard has a walk to go on with, and room to do so.
    #[inline]
    pub fn wants_step(&self, shard: ShardId) -> bool {
        self.inlets[shard.index()].is_open.load(Acquire) && self.queued.load(Relaxed) < self.window()
    }

    /// Returns false if the walk is over or must rest.
    pub fn step(&self, shard: &mut Shard) -> bool {
        let is_walking = &self.inlets[shard.id.index()].is_walking;
        is_walking.store(true, Relaxed);
        let goes_on = self.wants_step(shard.id) && shard.store.advance_snapshot();
        is_walking.store(false, Relaxed);
        goes_on
    }

    /// Whether nothing more may be displaced for now.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.displaced.load(Relaxed) > self.capacity.load(Relaxed)
    }

    /// Gives the snapshot up if the clients have been held off too long for it.
    pub fn limit_hold(&self, held: Duration) {
        if held > LONGEST_HOLD {
            self.abandon("the disk is too slow to keep up with the writes");
        }
    }

    pub fn queued(&self) -> usize {
        self.queued.load(Relaxed)
    }

    fn window(&self) -> usize {
        (self.capacity.load(Relaxed) / 2).min(MAX_WINDOW)
    }

    /// The next chunk, or `None` at the end. Calls `wake_loops` if they were waiting for the room that it leaves.
    pub fn receive(&self, may_wait: bool, wake_loops: impl FnOnce()) -> Poll<Option<Chunk>> {
        let mut queue = self.queue.lock();
        let is_idle = |queue: &mut Queue| queue.chunks.is_empty() && queue.open > 0 && !queue.is_shut;
        if may_wait {
            self.has_news.wait_while(&mut queue, is_idle);
        } else if is_idle(&mut queue) {
            return Poll::Pending;
        }
        let Some((chunk, weight)) = queue.chunks.pop_front() else { return Poll::Ready(None) };
        let (was_full, before) = (self.is_full(), self.queued.fetch_sub(chunk.size(), Relaxed));
        self.displaced.fetch_sub(weight, Relaxed);
        drop(queue);
        // A walk that rests is woken only when half the window is free, so that it gets some way each time.
        if (was_full && !self.is_full()) || (before - chunk.size()..before).contains(&(self.window() / 2)) {
            wake_loops();
        }
        Poll::Ready(Some(chunk))
    }

    /// The walk still has to go through every key, to leave them ready for the next snapshot.
    pub fn abandon(&self, reason: &str) {
        let mut queue = self.queue.lock();
        queue.failure.get_or_insert_with(|| reason.into());
        queue.chunks.clear();
        self.queued.store(0, Relaxed);
        self.displaced.store(0, Relaxed);
    }

    pub fn failure(&self) -> Option<String> {
        self.queue.lock().failure.clone()
    }

    /// No shard will send anything more.
    pub fn shut(&self) {
        if self.queue.lock().open > 0 {
            self.abandon("the server is shutting down");
        }
        self.queue.lock().is_shut = true;
        self.has_news.notify_all();
    }
}

struct Sender {
    pipe: Arc<Pipe>,
    shard: ShardId,
}

impl Sink for Sender {
    fn send(&mut self, chunk: Chunk) {
        let pipe = &*self.pipe;
        let is_displaced = !pipe.inlets[self.shard.index()].is_walking.load(Relaxed);
        // The memory of one huge value is spent already, and is no reason to hold off the clients.
        let weight = if is_displaced { chunk.size().min(pipe.capacity.load(Relaxed) / 2) } else { 0 };
        let mut queue = pipe.queue.lock();
        if queue.failure.is_none() {
            pipe.queued.fetch_add(chunk.size(), Relaxed);
            pipe.displaced.fetch_add(weight, Relaxed);
            queue.chunks.push_back((chunk, weight));
            drop(queue);
            pipe.has_news.notify_one();
        }
    }

    fn close(self) {
        self.pipe.inlets[self.shard.index()].is_open.store(false, Release);
        self.pipe.queue.lock().open -= 1;
        self.pipe.has_news.notify_one();
    }
}
