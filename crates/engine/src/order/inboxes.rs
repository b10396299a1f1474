//! The tickets, the clock, and each shard's parts that have yet to run.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use store::UnixMillis;

use super::Lease;
use crate::memory::Summary;
use crate::shard::Shard;
use crate::stats::Counters;
use crate::sync::{AtomicI64, AtomicU64, Mutex};
use crate::worker::Batch;
use crate::{Engine, Host};

/// A batch's place in the order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub u64);

#[derive(Default)]
pub struct Order {
    turn: Mutex<()>,
    head: AtomicU64,
    clock: AtomicI64,
}

impl Order {
    /// Brings the clock up to the wall time.
    #[inline]
    pub fn tick(&self, host: &dyn Host) -> UnixMillis {
        let wall_time = || host.wall_time().as_millis() as i64;
        if wall_time() != self.clock.load(Acquire) {
            let _turn = self.turn.lock();
            self.clock.store(wall_time(), Release);
        }
        UnixMillis(self.clock.load(Acquire))
    }

    /// The head, and the time there.
    #[inline]
    pub fn position(&self) -> (Ticket, UnixMillis) {
        loop {
            let (time, head) = (self.clock.load(Acquire), self.head.load(Acquire));
            if self.clock.load(Acquire) == time {
                return (Ticket(head), UnixMillis(time));
            }
        }
    }

    /// Gives the batch the next ticket, if `may` still holds. `cells` are the shards of its parts, in their order.
    pub fn publish<'a>(
        &self,
        batch: &Arc<Batch>,
        cells: impl Iterator<Item = &'a ShardCell>,
        may: impl FnOnce() -> bool,
    ) -> Option<Ticket> {
        let _turn = self.turn.lock();
        if !may() {
            return None;
        }
        let (ticket, now) = (Ticket(self.head.load(Acquire) + 1), UnixMillis(self.clock.load(Acquire)));
        for (part, cell) in cells.enumerate() {
            cell.inbox.lock().push_back(Posted { ticket, now, batch: batch.clone(), part });
        }
        self.head.store(ticket.0, Release);
        Some(ticket)
    }

    /// Makes a change between two publications.
    pub fn between_batches(&self, change: impl FnOnce()) {
        let _turn = self.turn.lock();
        change();
    }
}

struct Posted {
    ticket: Ticket,
    now: UnixMillis,
    batch: Arc<Batch>,
    part: usize,
}

/// A shard, and what can be known of it without its lock.
pub struct ShardCell {
    pub shard: Arc<Mutex<Shard>>,
    pub summary: Summary,
    inbox: Mutex<VecDeque<Posted>>,
    /// The ticket of the last part that it finished and let go of.
    finished: AtomicU64,
}

impl ShardCell {
    pub fn new(shard: Shard) -> Self {
        let (summary, inbox, finished) = Default::default();
        Self { shard: Arc::new(Mutex::new(shard)), summary, inbox, finished }
    }

    /// Whether its part of that batch has run.
    pub fn has_finished(&self, ticket: Ticket) -> bool {
        self.finished.load(Acquire) >= ticket.0
    }

    /// Runs its parts up to `head`.
    #[inline]
    pub fn advance(&self, shard: &mut Lease, head: Ticket, engine: &Engine, counters: &Counters) {
        if shard.applied == head {
            return;
        }
        let next = || {
            let mut inbox = self.inbox.lock();
            if inbox.front()?.ticket <= head { inbox.pop_front() } else { None }
        };
        while let Some(Posted { ticket, now, batch, part }) = next() {
            batch.run_part(part, shard, engine, counters, now);
            // The batch's loop takes it back as soon as all its parts have finished.
            drop(batch);
            self.finished.store(ticket.0, Release);
        }
        shard.applied = head;
    }
}
