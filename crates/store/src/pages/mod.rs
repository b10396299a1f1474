//! Pages taken straight from the kernel, so that what the store counts is what the process holds.
//!
//! A dropped page goes back to the kernel as soon as its thread has a moment; only its address is kept for reuse. Pages
//! start small, because a half-used huge page is waste. A chunk whose pages are all in use is later collapsed into one,
//! to spare the TLB, and is split again when the first of them goes.
#![allow(unsafe_code)]

mod pool;

use std::cell::{Cell, RefCell};
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::LazyLock;

use pool::Pool;

pub(crate) const CACHE_LINE: usize = 64;
/// A thread that has dropped this much releases it at once, so that a long script cannot pile up uncounted memory.
const MAX_DROPPED: usize = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PageSize {
    Segment = 8 << 10,
    Small = 32 << 10,
    Large = 128 << 10,
}

static POOLS: [Pool; 3] = [Pool::new(PageSize::Segment), Pool::new(PageSize::Small), Pool::new(PageSize::Large)];

fn pool_of(len: usize) -> usize {
    usize::from(len > PageSize::Segment as usize) + usize::from(len > PageSize::Small as usize)
}

/// The size of the kernel's pages.
// SAFETY: `sysconf` only reads a constant.
pub(crate) static SYSTEM_PAGE: LazyLock<usize> =
    LazyLock::new(|| unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize);

/// The addresses of pages that are yet to be released, by pool.
#[derive(Default)]
struct Dropped([Vec<usize>; 3]);

impl Drop for Dropped {
    fn drop(&mut self) {
        for (pool, pages) in POOLS.iter().zip(&mut self.0).filter(|(_, pages)| !pages.is_empty()) {
            // SAFETY: each is the address of a `Page` of that pool, which has been dropped.
            unsafe { pool.release(pages, *SYSTEM_PAGE) };
        }
    }
}

thread_local! {
    static DROPPED: RefCell<Dropped> = RefCell::default();
    static DROPPED_BYTES: Cell<usize> = const { Cell::new(0) };
}

/// Gives the kernel the pages that this thread's stores have dropped. That takes system calls, so call it after
/// letting go of a store that others may be waiting for.
#[inline]
pub fn release_dropped() {
    if DROPPED_BYTES.get() > 0 {
        DROPPED_BYTES.set(0);
        let _ = DROPPED.try_with(RefCell::take);
    }
}

/// Turns up to `limit` full chunks into huge pages. Each is a copy of 2 MiB, so call this off the shard threads.
///
/// For a process that forbids itself huge pages. `allow` lifts that and sets it again, and no other memory becomes huge
/// in between.
pub fn collapse_full_chunks(limit: usize, allow: impl Fn(bool)) {
    if POOLS.iter().any(Pool::has_filled_chunks) {
        // Advice skips the gaps between mappings, so this reaches them all.
        pool::advise(0..1 << 48, libc::MADV_NOHUGEPAGE);
        allow(true);
        POOLS.iter().for_each(|pool| (0..limit).for_each(|_| pool.collapse_one(*SYSTEM_PAGE)));
        allow(false);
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
        let address = POOLS[pool_of(size as usize)].take();
        let start = NonNull::new(std::ptr::with_exposed_provenance_mut(address)).expect("a mapping is never at zero");
        Self { start, len: size as usize }
    }

    /// Makes all of it resident in one call, which costs far less than a fault for each of the system's pages.
    pub(crate) fn populate(&self) {
        let start = self.start.as_ptr().expose_provenance();
        pool::advise(start..start + self.len, libc::MADV_POPULATE_WRITE);
    }

    /// Gives the kernel the whole system pages within `range`. Their contents are unspecified afterwards.
    pub(crate) fn discard(&mut self, range: std::ops::Range<usize>) {
        let bytes = self[range].as_mut_ptr_range();
        let (start, end) = (bytes.start.addr().next_multiple_of(*SYSTEM_PAGE), bytes.end.addr() & !(*SYSTEM_PAGE - 1));
        if start < end {
            // SAFETY: the range lies within this page, which is borrowed exclusively, and reads as zeros afterwards.
            unsafe { libc::madvise(bytes.start.with_addr(start).cast(), end - start, libc::MADV_DONTNEED) };
        }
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
            let address = self.start.as_ptr().expose_provenance();
            let add_to = |dropped: &mut Dropped| dropped.0[pool_of(self.len)].push(address);
            // A thread that is ending has no list any more.
            let _ = DROPPED.try_with(|it| add_to(&mut it.borrow_mut())).map_err(|_| add_to(&mut Dropped::default()));
            DROPPED_BYTES.set(DROPPED_BYTES.get() + self.len);
            if DROPPED_BYTES.get() >= MAX_DROPPED {
                release_dropped();
            }
        }
    }
}

/// Loads the start of `items` all at once, which is quicker than one line after another as a search asks for them.
#[inline(always)]
pub fn prefetch_start<T>(items: &[T]) {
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

/// Starts taking the cache lines of `len` bytes at `start` away from other cores, so that writing them will not wait.
#[inline(always)]
pub fn prefetch_to_write<T>(start: *const T, len: usize) {
    for offset in (0..len).step_by(CACHE_LINE) {
        let target = start.wrapping_byte_add(offset);
        #[cfg(target_arch = "x86_64")]
        // SAFETY: as for `prefetch`. The few processors that lack this instruction skip it.
        unsafe {
            std::arch::asm!("prefetchw [{0}]", in(reg) target, options(nostack, readonly, preserves_flags));
        }
        #[cfg(target_arch = "aarch64")]
        // SAFETY: as for `prefetch`.
        unsafe {
            std::arch::asm!("prfm pstl1keep, [{0}]", in(reg) target, options(nostack, readonly, preserves_flags));
        }
    }
}
