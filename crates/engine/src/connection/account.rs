//! What one connection owes to the budget, and what it waits for.

use std::time::Duration;

use keyspace::ShardSet;
use resp::Reservation;
use services::budget::Standing;
use services::error::Cause;
use smallvec::SmallVec;
use store::KeyHash;

/// What may be evicted for a want.
#[derive(Default)]
pub struct Eviction {
    /// In bytes, for this request in all.
    pub most: usize,
    /// The keys that the command names, and their memory.
    pub spared: SmallVec<[KeyHash; 4]>,
    pub spared_bytes: usize,
    /// What the request will need later on, without which making room now would be in vain.
    pub later: usize,
}

/// The memory that a connection's next command has lacked.
pub struct Want {
    pub bytes: usize,
    /// As much of that as is sure to be needed, for its reply.
    pub reply: usize,
    /// It is for a transaction's queue, which will go on growing.
    pub is_partial: bool,
    pub eviction: Eviction,
    /// How often it has run with a grant and still lacked memory, and the grant that it is running with.
    pub attempts: u32,
    pub granted: usize,
}

/// Why a connection's next command is not tried at once.
pub struct Deferral {
    pub cause: Cause,
    /// The uptime at which it was first put off.
    pub since: Duration,
    /// For [`Cause::Shards`].
    pub shards: ShardSet,
    /// The loop's barrier stands for it. It may run there only what it had sent before.
    pub has_barrier: bool,
}

impl Deferral {
    /// Nothing says when the cause is gone, so it is looked at again, the less often the longer it has lasted.
    pub fn retry_at(&self, uptime: Duration) -> Duration {
        uptime + (uptime.saturating_sub(self.since) / 16).clamp(Duration::from_micros(500), Duration::from_millis(10))
    }
}

#[derive(Default)]
pub struct Account {
    pub standing: Standing,
    /// The number of the request that it was last granted memory for.
    pub granted_for: u64,
    pub want: Option<Box<Want>>,
    /// For all but its buffers: a queued transaction, the parser's state, and what the kernel holds.
    pub extras: Reservation,
    /// What it costs by merely being open, as the budget has it.
    pub lasting: usize,
    /// What the kernel held for it at the last look, and the bytes that it has sent since.
    pub kernel: usize,
    pub sent_since_look: usize,
}
