//! The figures from which any thread can tell whether there is memory.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicUsize};

use crossbeam_utils::CachePadded;
use resp::{Meter, Reservation, Urgency};

/// A holder of no more than this does not queue behind larger ones.
pub const SMALL: usize = 48 << 10;

#[derive(Default)]
pub(super) struct Pool {
    /// What data may still take, or if negative its excess.
    pub room: CachePadded<AtomicIsize>,
    /// All transient memory that is reserved.
    pub used: CachePadded<AtomicIsize>,
    /// What the replies of requests that cannot wait may take, once their shards get to them.
    pub promised: CachePadded<AtomicIsize>,
    /// What transient memory has even when data has taken all that it may.
    pub reserve: AtomicIsize,
    pub loans: AtomicIsize,
    /// What replicas have yet to read, past the backlog. It takes the room that data leaves, but never the reserve.
    pub lag: AtomicIsize,
    /// How far `maxmemory` may be passed for a while.
    pub overdraft: AtomicIsize,
    pub has_waiters: AtomicBool,
}

impl Pool {
    /// What is left for transient memory.
    #[inline]
    pub fn free(&self) -> isize {
        self.capacity() - self.used.load(Relaxed)
    }

    #[inline]
    fn capacity(&self) -> isize {
        (self.room.load(Relaxed) - self.lag.load(Relaxed)).max(0)
            + self.reserve.load(Relaxed)
            + self.loans.load(Relaxed)
    }

    /// The least that [`Self::free`] may be once a holder has `total`.
    #[inline]
    pub fn floor(&self, total: usize, urgency: Urgency) -> isize {
        let overdraft = self.overdraft.load(Relaxed);
        let lent = || self.loans.load(Relaxed).min(overdraft);
        match urgency {
            Urgency::CanWait if total <= SMALL => -overdraft / 4,
            Urgency::CanWait => 0,
            // With the loans, these must stay within a container's headroom.
            Urgency::Committed => (lent() - overdraft * 3 / 2).max(-overdraft),
            Urgency::Vital => lent() - overdraft * 7 / 4,
        }
    }

    pub fn try_take(&self, bytes: usize, floor: isize) -> bool {
        let Ok(bytes) = isize::try_from(bytes) else { return false };
        let most = (self.capacity() - floor).saturating_sub(bytes);
        self.used.fetch_update(Relaxed, Relaxed, |used| (used <= most).then(|| used + bytes)).is_ok()
    }
}

/// One loop's way to the pool.
pub struct LoopMeter {
    pool: Arc<Pool>,
    /// Taken already, for whatever the loop reserves next.
    credit: AtomicUsize,
    /// The bytes of the large reservations that have been given back.
    freed: AtomicUsize,
}

impl LoopMeter {
    pub(super) fn new(pool: Arc<Pool>) -> Self {
        Self { pool, credit: AtomicUsize::new(0), freed: AtomicUsize::new(0) }
    }

    /// Lets the next reservations draw on what a client has been granted, until [`Self::end_credit`].
    pub fn begin_credit(&self, grant: Reservation) {
        self.pool.used.fetch_add(grant.bytes() as isize, Relaxed);
        self.credit.fetch_add(grant.bytes(), Relaxed);
    }

    #[inline]
    pub fn credit(&self) -> usize {
        self.credit.load(Relaxed)
    }

    pub fn end_credit(&self) {
        self.give_back(self.credit.swap(0, Relaxed));
    }

    /// It only grows. The allocator may have kept that much.
    #[inline]
    pub fn freed(&self) -> usize {
        self.freed.load(Relaxed)
    }

    /// Returns how many of `bytes` the credit does not cover.
    fn draw(&self, bytes: usize) -> usize {
        let drawn = |credit: usize| (credit > 0).then(|| credit.saturating_sub(bytes));
        bytes.saturating_sub(self.credit.fetch_update(Relaxed, Relaxed, drawn).unwrap_or(0))
    }
}

impl Meter for LoopMeter {
    fn try_take(&self, bytes: usize, total: usize, urgency: Urgency) -> bool {
        let rest = self.draw(bytes);
        let would_jump_queue = urgency == Urgency::CanWait && total > SMALL && self.pool.has_waiters.load(Relaxed);
        let is_taken = rest == 0 || (!would_jump_queue && self.pool.try_take(rest, self.pool.floor(total, urgency)));
        if !is_taken {
            self.credit.fetch_add(bytes - rest, Relaxed);
        }
        is_taken
    }

    fn take(&self, bytes: usize) {
        self.pool.used.fetch_add(self.draw(bytes) as isize, Relaxed);
    }

    fn give_back(&self, bytes: usize) {
        self.pool.used.fetch_sub(bytes as isize, Relaxed);
        if bytes > SMALL {
            self.freed.fetch_add(bytes, Relaxed);
        }
    }
}
