//! A loop as other threads see it.

mod doorbell;
mod notices;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crossbeam_utils::CachePadded;
use doorbell::Doorbell;
use notices::NoticeQueue;
pub use notices::{Arrival, Notices};

use crate::{Host, ShardId, Token};

pub struct LoopHandle {
    pub id: ShardId,
    /// Arrivals included.
    pub connections: AtomicUsize,
    queue: CachePadded<NoticeQueue>,
    /// Apart from the doorbell, since it is read by all and changes only while the loop has little to do.
    is_asleep: CachePadded<AtomicBool>,
    host: Arc<dyn Host>,
}

impl LoopHandle {
    pub fn new(id: ShardId, host: Arc<dyn Host>) -> Self {
        Self {
            id,
            connections: AtomicUsize::new(0),
            queue: CachePadded::default(),
            is_asleep: AtomicBool::new(true).into(),
            host,
        }
    }

    /// Has the loop take a turn soon.
    pub fn ring(&self) {
        self.wake_if(self.queue.doorbell.ring());
    }

    pub fn hand_over(&self, arrival: Arrival) {
        self.connections.fetch_add(1, Relaxed);
        self.wake_if(self.queue.post(|notices| notices.arrivals.push(arrival)));
    }

    /// Has the loop give one of its connections a turn.
    pub fn schedule(&self, token: Token) {
        self.wake_if(self.queue.post(|notices| notices.due.push(token)));
    }

    fn wake_if(&self, is_asleep: bool) {
        if is_asleep {
            self.host.wake(self.id);
        }
    }

    /// The loop calls this at the start of each turn.
    #[inline]
    pub fn take_notices(&self) -> Option<Notices> {
        if self.is_asleep() {
            self.is_asleep.store(false, Relaxed);
        }
        self.queue.take()
    }

    /// The loop calls this before it sleeps. Returns false if it must not.
    pub fn doze(&self) -> bool {
        let dozes = self.queue.doorbell.doze();
        if dozes {
            self.is_asleep.store(true, Relaxed);
        }
        dozes
    }

    /// The loop will not look at its inbox for a while.
    pub fn step_away(&self) {
        self.is_asleep.store(true, Relaxed);
    }

    /// Only a hint.
    #[inline]
    pub fn is_asleep(&self) -> bool {
        self.is_asleep.load(Relaxed)
    }
}
