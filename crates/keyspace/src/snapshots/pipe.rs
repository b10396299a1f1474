//! Carries a snapshot from the shards to whoever writes the file, in bounded memory.
//!
//! The walk simply rests while the writer is behind. The old values that writes displace cannot wait like that, so once
//! the pipe is *full* the loops put off the writes that would displace more. What cannot be put off, such as the rest
//! of a script, goes on to twice that and then waits where it is, holding its shards. If the writer does not move at
//! all meanwhile, the snapshot is given up: a cache must outlive its disk.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::task::Poll;
use std::time::Duration;

use cluster::Slots;
use crossbeam_utils::CachePadded;
use parking_lot::{Condvar, Mutex};
use rdb::{Chunk, Encoder, Records, Sink, Version};
use services::{Host, ShardId};
use store::{Frozen, OldValues, Pacer, Policy, Recorder};

use super::sieve::Sieve;
use crate::shard::Shard;

/// The walk never gets further ahead of the writer than this.
const MAX_WINDOW: usize = 2 << 20;
const LONGEST_STALL: Duration = Duration::from_secs(3);
/// A disk takes longer than this to empty even the smallest pipe.
const BETWEEN_LOOKS: Duration = Duration::from_micros(100);

/// How many bytes of old values fill the pipe.
#[derive(Clone, Copy)]
pub struct Capacity {
    pub encoded: usize,
    pub frozen: usize,
}

#[derive(Default)]
struct Queue {
    /// Each with whether writes displaced them.
    records: VecDeque<(Records, bool)>,
    frozen: VecDeque<Frozen>,
    /// How many of the records and of the frozen values were there when the last shard was flushed.
    owed: (usize, usize),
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
    must_flush: AtomicBool,
}

/// The bytes of one kind of old values.
#[derive(Default)]
struct Level {
    bytes: AtomicUsize,
    capacity: AtomicUsize,
}

impl Level {
    #[inline]
    fn is_full(&self) -> bool {
        self.bytes.load(Relaxed) > self.capacity.load(Relaxed)
    }

    fn is_overrun(&self, more: usize) -> bool {
        (self.bytes.load(Relaxed) + more) / 2 > self.capacity.load(Relaxed)
    }

    /// Returns whether that makes it no longer full.
    fn lower(&self, bytes: usize) -> bool {
        let before = self.bytes.fetch_sub(bytes, Relaxed);
        (before - bytes..before).contains(&self.capacity.load(Relaxed))
    }
}

pub struct Pipe {
    host: Arc<dyn Host>,
    queue: Mutex<Queue>,
    has_news: Condvar,
    inlets: Box<[CachePadded<Inlet>]>,
    /// How far the shards are ahead of the writer: the bytes of the records in the queue, and of the frozen values.
    queued: AtomicUsize,
    ahead: AtomicUsize,
    displaced: Level,
    kept: Level,
    /// Something that loops may be waiting for has happened, and they have yet to be woken.
    has_room: AtomicBool,
    /// The uptime in milliseconds at which the writer last came for more.
    moved_at: AtomicU64,
}

impl Pipe {
    pub fn new(shards: usize, host: Arc<dyn Host>) -> Arc<Self> {
        let inlets = (0..shards).map(|_| CachePadded::default()).collect();
        let (queue, has_news, queued, ahead, displaced, kept, has_room, moved_at) = Default::default();
        Arc::new(Self { host, queue, has_news, inlets, queued, ahead, displaced, kept, has_room, moved_at })
    }

    /// Begins a snapshot of every shard: of all keys, or `only` those of some slots.
    pub fn open<'s>(
        self: &Arc<Self>,
        shards: impl Iterator<Item = &'s mut Shard>,
        version: Version,
        policy: Policy,
        capacity: Capacity,
        only: Option<Slots>,
    ) {
        *self.queue.lock() = Queue { open: self.inlets.len(), ..Queue::default() };
        self.displaced.capacity.store(capacity.encoded, Relaxed);
        self.kept.capacity.store(capacity.frozen, Relaxed);
        for shard in shards {
            let encoder = Encoder::new(Sender { pipe: self.clone(), shard: shard.id }, version);
            let mut recorder: Box<dyn Recorder> = Box::new(encoder);
            if let Some(slots) = only.clone() {
                recorder = Box::new(Sieve { slots, recorder });
            }
            shard.store.begin_snapshot(recorder, self.clone(), policy);
            self.inlets[shard.id.index()].is_open.store(true, Release);
        }
    }

    /// Whether that shard has a walk to go on with, and room to do so.
    #[inline]
    pub fn wants_step(&self, shard: ShardId) -> bool {
        let inlet = &self.inlets[shard.index()];
        inlet.is_open.load(Acquire) && (self.ahead.load(Relaxed) < self.window() || inlet.must_flush.load(Relaxed))
    }

    /// Returns false if the walk is over or must rest. It never waits.
    pub fn step(&self, shard: &mut Shard) -> bool {
        let is_walking = &self.inlets[shard.id.index()].is_walking;
        is_walking.store(true, Relaxed);
        if self.inlets[shard.id.index()].must_flush.load(Acquire) {
            shard.store.flush_snapshot();
            self.note_flushed(&mut self.queue.lock(), shard.id);
        }
        let goes_on = self.wants_step(shard.id) && shard.store.advance_snapshot();
        is_walking.store(false, Relaxed);
        goes_on
    }

    /// Has each shard pass on what it has recorded so far, in its next step.
    pub fn request_flush(&self) {
        let mut queue = self.queue.lock();
        queue.owed = (queue.records.len(), queue.frozen.len());
        self.inlets.iter().for_each(|inlet| inlet.must_flush.store(inlet.is_open.load(Acquire), Release));
    }

    fn note_flushed(&self, queue: &mut Queue, shard: ShardId) {
        if self.inlets[shard.index()].must_flush.swap(false, Relaxed) {
            queue.owed = (queue.records.len(), queue.frozen.len());
        }
    }

    /// Whether the writer has received all that had been recorded when a flush was requested.
    pub fn is_flushed(&self) -> bool {
        let queue = self.queue.lock();
        queue.owed == (0, 0) && !self.inlets.iter().any(|inlet| inlet.must_flush.load(Relaxed))
    }

    /// Whether some writes should be put off: [`store::Store::write_must_wait`] says which. All loops are woken when
    /// that changes.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.displaced.is_full() || self.kept.is_full()
    }

    /// For whoever has waited that long for room. Gives the snapshot up if the writer has been stuck meanwhile.
    pub fn limit_hold(&self, held: Duration) {
        let since_move = || self.host.uptime().saturating_sub(Duration::from_millis(self.moved_at.load(Relaxed)));
        if held > LONGEST_STALL && since_move() > LONGEST_STALL {
            self.abandon("the disk took nothing for seconds while writes waited");
        }
    }

    /// The memory of the records that wait. What frozen values keep is counted by their stores.
    pub fn queued(&self) -> usize {
        self.queued.load(Relaxed)
    }

    pub fn kept(&self) -> usize {
        self.kept.bytes.load(Relaxed)
    }

    fn window(&self) -> usize {
        (self.displaced.capacity.load(Relaxed) / 2).min(MAX_WINDOW)
    }

    /// The next chunk, or `None` at the end. Calls `wake_loops` if they may be waiting for the room that there is now.
    pub fn receive(&self, may_wait: bool, wake_loops: impl Fn()) -> Poll<Option<Chunk>> {
        self.report_room(&wake_loops);
        let mut queue = self.queue.lock();
        let is_idle =
            |queue: &mut Queue| queue.records.is_empty() && queue.frozen.is_empty() && queue.open > 0 && !queue.is_shut;
        if may_wait {
            self.has_news.wait_while(&mut queue, is_idle);
        } else if is_idle(&mut queue) {
            return Poll::Pending;
        }
        // Frozen values grow more costly the longer they wait, and records do not.
        let frozen = (!self.is_urgent())
            .then(|| queue.frozen.pop_front())
            .flatten()
            .inspect(|frozen| self.catch_up(frozen.size()));
        queue.owed.1 = queue.owed.1.saturating_sub(frozen.is_some().into());
        let chunk = frozen.map(Chunk::Frozen).or_else(|| self.take_records(&mut queue).map(Chunk::Records));
        drop(queue);
        self.report_room(&wake_loops);
        Poll::Ready(chunk)
    }

    /// For a writer in the midst of a large value: records that should not wait for its end. Fails if it is in vain.
    pub fn receive_urgent(&self, wake_loops: impl Fn()) -> Result<Option<Records>, String> {
        let mut queue = self.queue.lock();
        queue.failure.clone().map_or(Ok(()), Err)?;
        let records = self.is_urgent().then(|| self.take_records(&mut queue)).flatten();
        drop(queue);
        self.report_room(&wake_loops);
        Ok(records)
    }

    /// Whether writes will soon have to wait for the writer.
    pub fn is_urgent(&self) -> bool {
        self.displaced.bytes.load(Relaxed) > self.displaced.capacity.load(Relaxed) / 2
    }

    fn take_records(&self, queue: &mut Queue) -> Option<Records> {
        let (records, is_displaced) = queue.records.pop_front()?;
        queue.owed.0 = queue.owed.0.saturating_sub(1);
        self.queued.fetch_sub(records.size(), Relaxed);
        self.catch_up(records.size());
        if is_displaced && self.displaced.lower(records.size()) {
            self.has_room.store(true, Relaxed);
        }
        Some(records)
    }

    fn catch_up(&self, bytes: usize) {
        let before = self.ahead.fetch_sub(bytes, Relaxed);
        // A walk that rests is woken only when half the window is free, so that it gets some way each time.
        if (before - bytes..before).contains(&(self.window() / 2)) {
            self.has_room.store(true, Relaxed);
        }
    }

    /// For a writer that waits, and judges for itself how long.
    pub fn note_writer_alive(&self) {
        self.moved_at.store(self.host.uptime().as_millis() as u64, Relaxed);
    }

    fn report_room(&self, wake_loops: impl Fn()) {
        self.note_writer_alive();
        if self.has_room.swap(false, Relaxed) {
            wake_loops();
        }
    }

    /// The walk still has to go through every key, to leave them ready for the next snapshot.
    pub fn abandon(&self, reason: &str) {
        let mut queue = self.queue.lock();
        queue.failure.get_or_insert_with(|| reason.into());
        let chunks = (std::mem::take(&mut queue.records), std::mem::take(&mut queue.frozen));
        [&self.queued, &self.ahead, &self.displaced.bytes].into_iter().for_each(|bytes| bytes.store(0, Relaxed));
        // A writer that is stuck may never let go of the value that it has.
        self.kept.capacity.store(usize::MAX, Relaxed);
        drop(queue);
        drop(chunks);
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

impl Pacer for Pipe {
    fn count_kept(&self, change: isize) {
        if change >= 0 {
            self.kept.bytes.fetch_add(change.unsigned_abs(), Relaxed);
        } else {
            // A write that waits for one value may go ahead once that is saved, however much the others keep.
            self.has_room.fetch_or(self.kept.is_full(), Relaxed);
            self.kept.lower(change.unsigned_abs());
        }
    }

    fn is_behind(&self, with: OldValues) -> bool {
        match with {
            OldValues::Encoded => self.displaced.is_full(),
            OldValues::Frozen => self.kept.is_full(),
        }
    }

    fn is_overrun(&self, bytes: usize) -> bool {
        self.kept.is_overrun(bytes)
    }

    fn wait_while(&self, condition: &dyn Fn() -> bool) {
        let start = self.host.uptime();
        while condition() && self.queue.lock().failure.is_none() {
            self.host.sleep(BETWEEN_LOOKS);
            self.limit_hold(self.host.uptime() - start);
        }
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
        let (mut queue, is_frozen) = (pipe.queue.lock(), matches!(chunk, Chunk::Frozen(_)));
        match chunk {
            _ if queue.failure.is_some() => return,
            Chunk::Frozen(frozen) => {
                pipe.ahead.fetch_add(frozen.size(), Relaxed);
                queue.frozen.push_back(frozen);
            }
            Chunk::Records(records) => {
                pipe.ahead.fetch_add(records.size(), Relaxed);
                pipe.queued.fetch_add(records.size(), Relaxed);
                pipe.displaced.bytes.fetch_add(if is_displaced { records.size() } else { 0 }, Relaxed);
                queue.records.push_back((records, is_displaced));
            }
        }
        drop(queue);
        // Waking the writer costs more than a chunk does. The walk goes on until the window is full, so it will be woken.
        let is_asked_for = pipe.inlets[self.shard.index()].must_flush.load(Relaxed);
        if is_frozen || is_asked_for || pipe.ahead.load(Relaxed) >= pipe.window() / 4 {
            pipe.has_news.notify_one();
        }
        if is_displaced && pipe.displaced.is_overrun(0) {
            pipe.wait_while(&|| pipe.displaced.is_overrun(0));
        }
    }

    fn close(self) {
        self.pipe.inlets[self.shard.index()].is_open.store(false, Release);
        let mut queue = self.pipe.queue.lock();
        queue.open -= 1;
        self.pipe.note_flushed(&mut queue, self.shard);
        self.pipe.has_news.notify_one();
    }
}
