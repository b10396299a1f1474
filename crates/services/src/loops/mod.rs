//! A loop as other threads see it.

mod doorbell;
mod notices;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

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
    host: Arc<dyn Host>,
}

impl LoopHandle {
    pub fn new(id: ShardId, host: Arc<dyn Host>) -> Self {
        Self { id, connections: AtomicUsize::new(0), queue: CachePadded::default(), host }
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
        self.queue.take()
    }

    /// The loop calls this before it sleeps. Returns false if it must not.
    pub fn doze(&self) -> bool {
        self.queue.doorbell.doze()
    }
}
