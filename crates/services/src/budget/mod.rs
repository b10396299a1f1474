//! How `maxmemory` is shared out.
//!
//! **Data** may have the limit less the process's overhead and a small reserve. Each shard claims a slice of that as it
//! grows, and hands back what it stops using. A claim always succeeds, but may leave the room negative; no further write
//! is then admitted until room has been made on some shard.
//!
//! **Transient memory** is what requests, replies, messages and running commands hold. It is reserved before it is
//! allocated, from the reserve and whatever data does not use. Whoever finds none waits in the [`Queue`].
//!
//! What a connection costs by merely being open cannot be waited for. It is part of the overhead.

mod pool;
mod queue;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicU64, AtomicUsize};
use std::time::Duration;

use parking_lot::Mutex;
use pool::Pool;
pub use pool::{LoopMeter, SMALL};
pub use queue::{Answer, Need, Queue, Standing, Way};
use resp::Urgency;
use settings::Settings;
use store::Policy;

use crate::Host;

const UNLIMITED: isize = isize::MAX / 4;
/// The time between purges while memory is plentiful.
const UNHURRIED_PURGE: Duration = Duration::from_secs(2);
/// A tiny `maxmemory` must still let clients connect and raise it.
const MIN_RESERVE: usize = 1 << 20;
const MIN_OVERDRAFT: usize = 4 << 20;
/// Someone who was slowed this recently still counts as waiting.
const RECENTLY: Duration = Duration::from_millis(250);

#[derive(Default)]
struct Accounts {
    /// The room plus all claims.
    allowed: isize,
    /// What the process holds beyond its data, its transient memory and its connections.
    overhead: usize,
    /// As much of the connections' own cost as data has made way for.
    connections: usize,
    /// The overhead when the server was empty.
    startup: usize,
    /// The memory that nothing explained at the last look, and the least that it has been since the last purge.
    unexplained: usize,
    after_purge: usize,
    /// The uptime of the last purge.
    purged_at: Duration,
}

pub struct Budget {
    pool: Arc<Pool>,
    pub queue: Queue,
    /// Writers make room up to here. It is below zero while the debt of a lowered limit is paid off in the background.
    floor: AtomicIsize,
    limit: AtomicUsize,
    evicts: AtomicBool,
    /// What the connections cost by being open, subscribing and watching.
    connections: AtomicUsize,
    /// The uptime, in milliseconds, until which someone counts as waiting outside the queue.
    slowed_until: AtomicU64,
    /// How much a slice may exceed its shard's use, so that the pool is touched rarely.
    grain: AtomicUsize,
    /// Claims for what is not in a shard but counts as data.
    lent: AtomicUsize,
    peak: AtomicUsize,
    /// A slice has changed since the last measurement.
    has_moved: AtomicBool,
    /// Rises when every loop should return its free memory to the system.
    purge_epoch: AtomicU64,
    accounts: Mutex<Accounts>,
}

/// What data leaves to transient memory. A tiny limit has no room for that.
fn reserve_of(limit: usize) -> usize {
    1024 + (limit.saturating_sub(16 << 20) / 50).max(limit / 100)
}

impl Accounts {
    fn allowed_under(&self, limit: usize) -> isize {
        if limit == 0 {
            return UNLIMITED;
        }
        let (limit, code) = (limit.min(UNLIMITED as usize), (limit.saturating_sub(16 << 20) / 32).min(8 << 20));
        (limit - (self.overhead + self.connections).min(limit / 2) - code) as isize - reserve_of(limit) as isize
    }
}

impl Budget {
    pub fn new(settings: &Settings, overhead: usize) -> Self {
        let accounts = Mutex::new(Accounts {
            overhead,
            startup: overhead,
            unexplained: overhead,
            after_purge: overhead,
            ..Accounts::default()
        });
        let pool = Arc::<Pool>::default();
        let (floor, limit, evicts, connections, slowed_until, grain, lent, peak, has_moved, purge_epoch) =
            Default::default();
        let queue = Queue::new(pool.clone());
        let budget = Self {
            pool,
            queue,
            floor,
            limit,
            evicts,
            connections,
            slowed_until,
            grain,
            lent,
            peak,
            has_moved,
            purge_epoch,
            accounts,
        };
        budget.configure(settings);
        budget
    }

    pub fn configure(&self, settings: &Settings) {
        let limit = settings.maxmemory;
        let grain = if limit == 0 { 256 << 10 } else { (limit / 512 / settings.shards).clamp(256, 16 << 10) };
        self.limit.store(limit, Relaxed);
        self.evicts.store(settings.maxmemory_policy != Policy::NoEviction, Relaxed);
        let capped = limit.min(UNLIMITED as usize);
        self.pool.reserve.store(reserve_of(capped).max(MIN_RESERVE) as isize, Relaxed);
        self.pool.overdraft.store((capped / 8 + (capped / 4).min(8 << 20)).max(MIN_OVERDRAFT) as isize, Relaxed);
        self.grain.store(grain, Relaxed);
        if self.reallow(&mut self.accounts.lock()) {
            self.floor.store(self.room().min(0), Relaxed);
        }
    }

    /// Returns whether data may now have more or less than before.
    fn reallow(&self, accounts: &mut Accounts) -> bool {
        let allowed = accounts.allowed_under(self.limit());
        let change = allowed - std::mem::replace(&mut accounts.allowed, allowed);
        self.pool.room.fetch_add(change, Relaxed);
        change != 0
    }

    /// `maxmemory`, or 0.
    #[inline]
    pub fn limit(&self) -> usize {
        self.limit.load(Relaxed)
    }

    pub fn meter(&self) -> Arc<LoopMeter> {
        LoopMeter::new(self.pool.clone()).into()
    }

    /// How far the limit may be passed for a while.
    #[inline]
    pub fn overdraft(&self) -> usize {
        self.pool.overdraft.load(Relaxed) as usize
    }

    /// The part of the overdraft that small things may use without asking.
    #[inline]
    pub fn leeway(&self) -> usize {
        self.pool.floor(0, Urgency::CanWait).unsigned_abs()
    }

    /// All transient memory that is reserved.
    pub fn transient(&self) -> usize {
        (self.pool.used.load(Relaxed) + self.pool.lag.load(Relaxed)) as usize
    }

    /// The most that may be kept for replicas that lag. Nothing is evicted for it, and no client waits.
    #[inline]
    pub fn most_lag(&self) -> usize {
        (self.room() + self.overdraft() as isize / 2).max(0) as usize
    }

    pub fn set_lag(&self, bytes: usize) {
        self.pool.lag.store(bytes as isize, Relaxed);
    }

    /// What is left for transient memory, or if negative its excess.
    #[inline]
    pub fn free(&self) -> isize {
        self.pool.free()
    }

    /// What may still be promised to replies that will not be able to wait for it.
    #[inline]
    pub fn unpromised(&self) -> isize {
        self.free() + self.leeway() as isize - self.pool.promised.load(Relaxed)
    }

    /// Returns whether there was that much. Either way it counts until it is [settled](Self::settle_promise).
    pub fn promise(&self, bytes: usize) -> bool {
        self.pool.promised.fetch_add(bytes as isize, Relaxed);
        self.unpromised() >= 0
    }

    /// The replies have been made, or will not be.
    pub fn settle_promise(&self, bytes: usize) {
        self.pool.promised.fetch_sub(bytes as isize, Relaxed);
    }

    /// Whether even small commands must wait.
    #[inline]
    pub fn is_exhausted(&self) -> bool {
        self.free() < self.pool.floor(0, Urgency::CanWait)
    }

    /// Whether to slow what fills the mailboxes of others, so that there is memory left for everyone else.
    #[inline]
    pub fn slows_messages(&self) -> bool {
        self.free() < self.pool.floor(0, Urgency::CanWait) / 2
    }

    /// Someone is being slowed for lack of memory, without a place in the queue.
    pub fn note_slowed(&self, uptime: Duration) {
        self.slowed_until.store((uptime + RECENTLY).as_millis() as u64, Relaxed);
    }

    #[inline]
    pub fn is_anyone_waiting(&self, uptime: Duration) -> bool {
        self.queue.has_waiters() || uptime < Duration::from_millis(self.slowed_until.load(Relaxed))
    }

    pub fn connections(&self) -> usize {
        self.connections.load(Relaxed)
    }

    /// Follows a change in what one connection costs by being open, subscribing and watching.
    pub fn recount_connection(&self, before: usize, after: usize) {
        self.connections.fetch_add(after.wrapping_sub(before), Relaxed);
    }

    /// Whether connections may cost `bytes` more for as long as they like.
    pub fn can_afford(&self, bytes: usize) -> bool {
        let total = self.connections.load(Relaxed).saturating_add(bytes);
        let fits = || {
            (total - self.accounts.lock().connections.min(total)) as isize <= self.room() + 2 * self.leeway() as isize
        };
        self.limit() == 0
            || total <= MIN_OVERDRAFT / 2
            || (total <= self.limit() / 2 && (self.evicts.load(Relaxed) || fits()))
    }

    pub fn grain(&self) -> usize {
        self.grain.load(Relaxed)
    }

    /// Unclaimed bytes, or if negative the excess.
    #[inline]
    pub fn room(&self) -> isize {
        self.pool.room.load(Relaxed)
    }

    /// How far writes may overdraw the room before it is made good, since their shards will see to that.
    #[inline]
    pub fn tolerated_excess(&self) -> usize {
        self.limit() / 256
    }

    /// Nothing is evicted inside a transaction or a script, so their writes may take the room down to here.
    pub fn least_room(&self) -> isize {
        self.floor.load(Relaxed) - self.overdraft() as isize
    }

    /// The most that data may take.
    pub fn allowed(&self) -> usize {
        self.accounts.lock().allowed.max(0) as usize
    }

    /// The same, if `maxmemory` were `limit`.
    pub fn allowed_under(&self, limit: usize) -> usize {
        self.accounts.lock().allowed_under(limit).max(0) as usize
    }

    /// What nothing could ever be given more than.
    #[inline]
    pub fn ceiling(&self) -> usize {
        if self.limit() == 0 { UNLIMITED as usize } else { self.limit().min(UNLIMITED as usize) + self.overdraft() }
    }

    /// Notes the progress on a debt, and returns whether a writer has done its part in making `wanted` bytes of room.
    pub fn is_within_floor(&self, wanted: usize) -> bool {
        let room = self.room() - wanted as isize;
        self.floor.fetch_max(room.min(0), Relaxed) <= room
    }

    /// Makes a shard's slice follow its use. Returns whether it has changed.
    #[inline]
    pub fn settle(&self, slice: &mut usize, charged: usize) -> bool {
        let spare = slice.wrapping_sub(charged);
        let is_off = spare > 2 * self.grain() || (spare > 0 && self.room() < 0);
        if is_off {
            *slice = self.resize_slice(*slice, charged);
        }
        is_off
    }

    /// Data is being replaced, though no slice changes.
    #[inline]
    pub fn note_turnover(&self) {
        if !self.has_moved.load(Relaxed) {
            self.has_moved.store(true, Relaxed);
        }
    }

    fn resize_slice(&self, before: usize, charged: usize) -> usize {
        let room_left = self.room() + before as isize - charged as isize;
        let slice = charged + self.grain().min(room_left.max(0) as usize / 2);
        self.pool.room.fetch_sub(slice as isize - before as isize, Relaxed);
        self.note_turnover();
        slice
    }

    /// Changes a claim for memory that is not in a shard but counts as data.
    pub fn relend(&self, before: usize, after: usize) {
        self.pool.room.fetch_sub(after as isize - before as isize, Relaxed);
        self.lent.fetch_add(after.wrapping_sub(before), Relaxed);
    }

    pub fn lent(&self) -> usize {
        self.lent.load(Relaxed)
    }

    /// What the process holds beyond its data and its connections: now, and when it started.
    pub fn overhead(&self) -> (usize, usize) {
        let accounts = self.accounts.lock();
        (accounts.overhead, accounts.startup)
    }

    /// What the allocator holds without need, as far as can be told.
    pub fn waste(&self) -> usize {
        let accounts = self.accounts.lock();
        accounts.unexplained - accounts.startup
    }

    /// The highest use so far, given the use now.
    pub fn peak(&self, used: usize) -> usize {
        self.peak.fetch_max(used, Relaxed).max(used)
    }

    pub fn reset_peak(&self) {
        self.peak.store(0, Relaxed);
    }

    pub fn purge_epoch(&self) -> u64 {
        self.purge_epoch.load(Relaxed)
    }

    pub fn request_purge(&self) {
        self.purge_epoch.fetch_add(1, Relaxed);
    }

    /// Compares the kernel's count with ours. What we cannot explain is first purged; what is left is overhead.
    pub fn measure(&self, host: &dyn Host, resident_data: impl Fn() -> usize) {
        let Some(mut accounts) = self.accounts.try_lock() else { return };
        let Accounts { startup, allowed, .. } = *accounts;
        let connections = self.connections.load(Relaxed);
        let look = || {
            // A shard shows its pages only when it is let go, but its slice follows a long run as it goes.
            let data = (resident_data() + self.lent()).max((allowed - self.room()).max(0) as usize);
            host.memory().anonymous.saturating_sub(data + self.transient() + connections).max(startup)
        };
        // Small swings must not move the limit, or a full cache would evict for nothing.
        let scale = if self.limit() > 0 { self.limit() } else { 8 * (allowed - self.room()).max(0) as usize };
        let tolerance = (scale / 256).clamp(1 << 20, 64 << 20);
        let mut unexplained = look();
        if unexplained > accounts.after_purge + tolerance {
            // Buffers for large values come and go, and faulting their pages in again is slow.
            let uptime = host.uptime();
            if self.room() > 2 * unexplained as isize && uptime < accounts.purged_at + UNHURRIED_PURGE {
                return;
            }
            accounts.purged_at = uptime;
            self.request_purge();
            host.purge();
            unexplained = look();
            accounts.after_purge = unexplained;
        }
        accounts.after_purge = accounts.after_purge.min(unexplained);
        // Other loops may not have purged yet, so only what two looks agree on is believed.
        let believed = unexplained.min(std::mem::replace(&mut accounts.unexplained, unexplained));
        // While nothing is written, a rise is the doing of readers, and no key is evicted for those.
        let is_written = self.has_moved.swap(false, Relaxed);
        let may_rise = is_written || self.room() > believed as isize;
        let uncounted = connections as isize - accounts.connections as isize;
        if uncounted < -(tolerance as isize)
            || uncounted > (if is_written { tolerance } else { self.leeway() }) as isize
        {
            accounts.connections = connections;
            self.reallow(&mut accounts);
        }
        if believed.abs_diff(accounts.overhead) > tolerance && (believed < accounts.overhead || may_rise) {
            accounts.overhead = believed;
            self.reallow(&mut accounts);
        }
        let claimed = (accounts.allowed - self.room()).max(0) as usize;
        self.peak(claimed + accounts.overhead + self.transient() + connections);
    }
}
