//! One order for all shards.
//!
//! A loop splits a batch into one part for each shard and *publishes* them under one ticket. A shard runs its parts
//! in ticket order, and only up to the *head*, the last ticket whose parts are all in their inboxes. Whoever holds a
//! shard's lock may run them; a part never waits for anything.
//!
//! A command that needs several shards at once takes their locks in ascending order, *then* notes the head, and
//! advances each of them exactly that far. No shard can have been further on, so they now stand at one instant.
//!
//! Time is part of the order. The clock moves only between tickets, so no shard expires a key at a time that a batch
//! still to come has not reached.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use store::UnixMillis;

use crate::sync::{AtomicI64, AtomicU64, Mutex};
use crate::worker::Batch;
use crate::{Engine, Host};
use keyspace::Lease;
use services::stats::Counters;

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
        cells: impl Iterator<Item = &'a Inbox>,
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
}

struct Posted {
    ticket: Ticket,
    now: UnixMillis,
    batch: Arc<Batch>,
    part: usize,
}

#[derive(Default)]
pub struct Inbox {
    inbox: Mutex<VecDeque<Posted>>,
    /// The ticket of the last part that it finished and let go of.
    finished: AtomicU64,
}

impl Inbox {
    /// Whether its part of that batch has run.
    pub fn has_finished(&self, ticket: Ticket) -> bool {
        self.finished.load(Acquire) >= ticket.0
    }

    /// Runs its parts up to `head`.
    #[inline]
    pub fn advance(&self, shard: &mut Lease, head: Ticket, engine: &Engine, counters: &Counters) {
        if shard.applied == head.0 {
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
        shard.applied = head.0;
    }
}
