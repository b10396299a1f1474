//! How `maxmemory` is shared out.
//!
//! Data may have the limit less the process's measured overhead and a small reserve for connections. Each shard
//! claims a slice of that from one pool as it grows, and hands back what it stops using. A claim always succeeds, but
//! may leave the pool negative; no further write is then admitted until room has been made on some shard.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicU64, AtomicUsize};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use settings::{MaxmemoryClients, Settings};

use crate::Host;
use crate::error::{Error, Result};

const UNLIMITED: isize = isize::MAX / 2;
/// The time between purges while memory is plentiful.
const UNHURRIED_PURGE: Duration = Duration::from_secs(2);
/// A share of a tiny `maxmemory` must still let clients connect and raise it.
const MIN_CLIENT_LIMIT: usize = 4 << 20;

#[derive(Default)]
struct Accounts {
    /// The pool plus all claims.
    allowed: isize,
    /// What the process holds beyond its data and its connections' buffers.
    overhead: usize,
    /// The overhead when the server was empty.
    startup: usize,
    /// The memory that nothing explained at the last look, and the least that it has been since the last purge.
    unexplained: usize,
    after_purge: usize,
    /// The uptime of the last purge.
    purged_at: Duration,
}

#[derive(Default)]
pub struct Budget {
    pool: CachePadded<AtomicIsize>,
    /// Writers make room up to here. It is below zero while the debt of a lowered limit is paid off in the background.
    floor: AtomicIsize,
    limit: AtomicUsize,
    client_limit: AtomicUsize,
    /// How much a slice may exceed its shard's use, so that the pool is touched rarely.
    grain: AtomicUsize,
    /// Claims for large requests and other buffers that count as data.
    lent: AtomicUsize,
    peak: AtomicUsize,
    /// A slice has changed since the last measurement.
    has_moved: AtomicBool,
    /// Rises when every loop should return its free memory to the system.
    purge_epoch: AtomicU64,
    accounts: Mutex<Accounts>,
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
        let budget = Self { accounts, ..Self::default() };
        budget.configure(settings);
        budget
    }

    pub fn configure(&self, settings: &Settings) {
        let limit = settings.maxmemory;
        let mut client_limit = settings.maxmemory_clients.limit(limit).unwrap_or(usize::MAX);
        if let MaxmemoryClients::Percent(_) = settings.maxmemory_clients {
            client_limit = client_limit.max(MIN_CLIENT_LIMIT);
        }
        let grain = if limit == 0 { 256 << 10 } else { (limit / 512 / settings.shards).clamp(256, 16 << 10) };
        self.limit.store(limit, Relaxed);
        self.client_limit.store(client_limit, Relaxed);
        self.grain.store(grain, Relaxed);
        if self.reallow(&mut self.accounts.lock()) {
            self.floor.store(self.room().min(0), Relaxed);
        }
    }

    /// Returns whether data may now have more or less than before.
    fn reallow(&self, accounts: &mut Accounts) -> bool {
        let allowed = match self.limit() {
            0 => UNLIMITED,
            limit => {
                // For connections, and for the program's code. A tiny limit has no room for either.
                let ample = limit.saturating_sub(16 << 20);
                let reserve = 1024 + ample / 50 + (ample / 32).min(8 << 20);
                ((limit - accounts.overhead.min(limit / 2)) as isize).min(UNLIMITED) - reserve as isize
            }
        };
        let change = allowed - std::mem::replace(&mut accounts.allowed, allowed);
        self.pool.fetch_add(change, Relaxed);
        change != 0
    }

    /// `maxmemory`, or 0.
    #[inline]
    pub fn limit(&self) -> usize {
        self.limit.load(Relaxed)
    }

    /// What all connections may hold together.
    pub fn client_limit(&self) -> usize {
        self.client_limit.load(Relaxed)
    }

    pub fn grain(&self) -> usize {
        self.grain.load(Relaxed)
    }

    /// Unclaimed bytes, or if negative the excess.
    #[inline]
    pub fn room(&self) -> isize {
        self.pool.load(Relaxed)
    }

    /// What one command may take without making room first. A small excess is made good right after it.
    pub fn spare(&self) -> usize {
        (self.limit() / 32).max(self.room().max(0) as usize)
    }

    #[inline]
    pub fn reserve(&self, bytes: usize) -> Result<()> {
        if bytes <= self.spare() { Ok(()) } else { Err(Error::OutOfMemory { wanted: bytes }) }
    }

    /// Whether `bytes` would fit if the cache were empty.
    pub fn could_ever_hold(&self, bytes: usize) -> bool {
        isize::try_from(bytes).is_ok_and(|bytes| bytes <= self.accounts.lock().allowed)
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

    fn resize_slice(&self, before: usize, charged: usize) -> usize {
        let room_left = self.room() + before as isize - charged as isize;
        let slice = charged + self.grain().min(room_left.max(0) as usize / 2);
        self.pool.fetch_sub(slice as isize - before as isize, Relaxed);
        if !self.has_moved.load(Relaxed) {
            self.has_moved.store(true, Relaxed);
        }
        slice
    }

    /// Changes a claim for memory that is not in a shard but counts as data.
    pub fn relend(&self, before: usize, after: usize) {
        self.pool.fetch_sub(after as isize - before as isize, Relaxed);
        self.lent.fetch_add(after.wrapping_sub(before), Relaxed);
    }

    pub fn lent(&self) -> usize {
        self.lent.load(Relaxed)
    }

    /// What the process holds beyond its data and its connections' buffers: now, and when it started.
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
    pub fn measure(&self, host: &dyn Host, resident_data: impl Fn() -> usize, clients: usize) {
        let Some(mut accounts) = self.accounts.try_lock() else { return };
        let Accounts { startup, allowed, .. } = *accounts;
        let look = || {
            // A shard shows its pages only when it is let go, but its slice follows a long run as it goes.
            let data = (resident_data() + self.lent()).max((allowed - self.room()).max(0) as usize);
            host.memory().anonymous.saturating_sub(data + clients).max(startup)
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
        let may_rise = self.has_moved.swap(false, Relaxed) || self.room() > believed as isize;
        if believed.abs_diff(accounts.overhead) > tolerance && (believed < accounts.overhead || may_rise) {
            accounts.overhead = believed;
            self.reallow(&mut accounts);
        }
        let claimed = (accounts.allowed - self.room()).max(0) as usize;
        self.peak(claimed + accounts.overhead + clients);
    }
}
