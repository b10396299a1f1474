//! Pages taken straight from the kernel, so that what the store counts is what the process holds.
//!
//! A dropped page goes back to the kernel at once; only its address is kept for reuse. Pages start small, because a
//! half-used huge page is waste. A chunk whose pages are all in use is later collapsed into one, to spare the TLB.
#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use parking_lot::Mutex;

pub(crate) const CACHE_LINE: usize = 64;
const CHUNK: usize = 2 << 20;
/// Address space is mapped this much at a time, which keeps the number of mappings low.
const REGION: usize = 16 * CHUNK;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PageSize {
    Segment = 8 << 10,
    Small = 32 << 10,
    Large = 128 << 10,
}

struct Pool {
    /// Addresses of unused pages. The lowest is reused first, so that chunks fill up.
    free: BTreeSet<usize>,
    /// Chunks that became full, oldest first.
    filled: Vec<usize>,
    /// The part of the newest region that has not been handed out.
    fresh: std::ops::Range<usize>,
}

static POOLS: [Mutex<Pool>; 3] =
    [const { Mutex::new(Pool { free: BTreeSet::new(), filled: Vec::new(), fresh: 0..0 }) }; 3];

fn pool(len: usize) -> &'static Mutex<Pool> {
    &POOLS[usize::from(len > PageSize::Segment as usize) + usize::from(len > PageSize::Small as usize)]
}

impl Pool {
    fn is_full(&self, chunk: usize) -> bool {
        let has_fresh = !self.fresh.is_empty() && self.fresh.start / CHUNK == chunk / CHUNK;
        !has_fresh && self.free.range(chunk..chunk + CHUNK).next().is_none()
    }

    fn take(&mut self, size: PageSize) -> usize {
        let address = self.free.pop_first().unwrap_or_else(|| {
            if self.fresh.is_empty() {
                let start = map_region();
                self.fresh = start..start + REGION;
            }
            self.fresh.start += size as usize;
            self.fresh.start - size as usize
        });
        let chunk = address / CHUNK * CHUNK;
        // Large pages are often partly untouched, and collapsing would make that part resident.
        if size != PageSize::Large && self.is_full(chunk) && self.filled.len() < 4096 && !self.filled.contains(&chunk) {
            self.filled.push(chunk);
        }
        address
    }
}

fn map_region() -> usize {
    let len = REGION + CHUNK;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: a new anonymous mapping at an address that the kernel chooses aliases nothing.
    let start = unsafe { libc::mmap(std::ptr::null_mut(), len, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) };
    if start == libc::MAP_FAILED {
        std::alloc::handle_alloc_error(std::alloc::Layout::new::<[u8; REGION]>());
    }
    let start = start.expose_provenance();
    advise_page_size(start, len, libc::MADV_NOHUGEPAGE);
    start.next_multiple_of(CHUNK)
}

/// Failure is harmless: the kernel is too old for the advice, or has no huge page to spare.
fn advise_page_size(address: usize, len: usize, advice: libc::c_int) {
    // SAFETY: regions are never unmapped, and advice on huge pages leaves their contents as they are.
    unsafe { libc::madvise(std::ptr::with_exposed_provenance_mut(address), len, advice) };
}

/// Turns up to `limit` full chunks into huge pages. Each is a copy of 2 MiB, so call this off the shard threads.
pub fn collapse_full_chunks(limit: usize) {
    const MADV_COLLAPSE: libc::c_int = 25;
    for pool in &POOLS {
        for _ in 0..limit {
            let mut locked = pool.lock();
            let Some(chunk) = locked.filled.pop() else { break };
            if locked.is_full(chunk) {
                drop(locked);
                // Huge pages are forbidden again afterwards, or the kernel would refill pages that we release.
                for advice in [libc::MADV_HUGEPAGE, MADV_COLLAPSE, libc::MADV_NOHUGEPAGE] {
                    advise_page_size(chunk, CHUNK, advice);
                }
            }
        }
    }
}

/// An owned run of bytes, aligned to its size. The default page is empty.
pub(crate) struct Page {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: a page is the only owner of its bytes, like a `Box<[u8]>`.
unsafe impl Send for Page {}

impl Page {
    /// Its contents are unspecified, though usually zero.
    pub(crate) fn new(size: PageSize) -> Self {
        let address = pool(size as usize).lock().take(size);
        let start = NonNull::new(std::ptr::with_exposed_provenance_mut(address)).expect("a mapping is never at zero");
        Self { start, len: size as usize }
    }
}

impl Default for Page {
    fn default() -> Self {
        Self { start: NonNull::dangling(), len: 0 }
    }
}

impl Deref for Page {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the range is mapped, initialised by the kernel, and belongs to this page alone.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl DerefMut for Page {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`, and `&mut self` makes the borrow exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        if self.len > 0 {
            if self.len.is_multiple_of(system_page_size()) {
                // SAFETY: the range is whole system pages that only we own, and nothing borrows it any more.
                unsafe { libc::madvise(self.start.as_ptr().cast(), self.len, libc::MADV_DONTNEED) };
            }
            pool(self.len).lock().free.insert(self.start.as_ptr().expose_provenance());
        }
    }
}

fn system_page_size() -> usize {
    // SAFETY: `sysconf` only reads a constant.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Loads the start of `items` all at once, which is quicker than one line after another as a search asks for them.
#[inline(always)]
pub(crate) fn prefetch_start<T>(items: &[T]) {
    let (start, mut offset) = (items.as_ptr().cast::<u8>(), 0);
    while offset < size_of_val(items).min(16 * CACHE_LINE) {
        prefetch(start.wrapping_add(offset));
        offset += CACHE_LINE;
    }
}

/// Starts loading the cache line at `target`.
#[inline(always)]
pub fn prefetch<T>(target: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing that the program can see and cannot fault, whatever the address.
    unsafe {
        std::arch::x86_64::_mm_prefetch(target.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{0}]", in(reg) target, options(nostack, readonly, preserves_flags));
    }
}
