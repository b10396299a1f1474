//! Keeps a small cache's memory from lying idle in mimalloc.
//!
//! Each thread has pages of its own for each of mimalloc's sizes, and a page is of use to no other size until it is
//! empty. With values of mixed sizes that is 2 MiB a shard, or a fifth of a small cache. So there, middling blocks come
//! from the C library's allocator. It is slower, but joins free neighbours whatever their sizes.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::ops::RangeInclusive;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use mimalloc::MiMalloc;

/// Below these mimalloc has few sizes, and above them a block has pages of its own.
const MIDDLING: RangeInclusive<usize> = 129..=512 << 10;

static IS_FRUGAL: AtomicBool = AtomicBool::new(false);
/// `maxmemory` may have been raised since a block was allocated.
static HAS_BEEN_FRUGAL: AtomicBool = AtomicBool::new(false);

pub struct Frugal;

pub fn set_frugal(is_frugal: bool) {
    HAS_BEEN_FRUGAL.fetch_or(is_frugal, Relaxed);
    IS_FRUGAL.store(is_frugal, Release);
}

/// Gives the kernel the free pages among the C library's blocks. Other libraries than glibc do so unasked.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches only free memory.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// glibc cuts slivers off to align a block, which then keep its place from being used again.
#[inline(always)]
fn belongs_in_system(layout: Layout) -> bool {
    MIDDLING.contains(&layout.size()) && layout.align() <= align_of::<libc::max_align_t>() && IS_FRUGAL.load(Acquire)
}

#[inline(always)]
fn is_in_system(block: *mut u8, layout: Layout) -> bool {
    // SAFETY: it only looks the address up in mimalloc's map of its pages.
    let is_in_mimalloc = || unsafe { mimalloc::sys::mi_any_heap_contains(block.cast()) };
    MIDDLING.contains(&layout.size()) && HAS_BEEN_FRUGAL.load(Relaxed) && !is_in_mimalloc()
}

// SAFETY: each block goes back to the allocator that it came from, and the caller's promises are those that both ask for.
unsafe impl GlobalAlloc for Frugal {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: see above.
        unsafe { if belongs_in_system(layout) { System.alloc(layout) } else { MiMalloc.alloc(layout) } }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: see above.
        unsafe { if belongs_in_system(layout) { System.alloc_zeroed(layout) } else { MiMalloc.alloc_zeroed(layout) } }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: see above.
        unsafe {
            if is_in_system(block, layout) { System.dealloc(block, layout) } else { MiMalloc.dealloc(block, layout) }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: see above. A new block is another than the old, and both hold the bytes that are copied.
        unsafe {
            let new = Layout::from_size_align_unchecked(size, layout.align());
            match (is_in_system(block, layout), belongs_in_system(new)) {
                (false, false) => MiMalloc.realloc(block, layout, size),
                (true, true) => System.realloc(block, layout, size),
                _ => {
                    let moved = self.alloc(new);
                    if !moved.is_null() {
                        moved.copy_from_nonoverlapping(block, size.min(layout.size()));
                        self.dealloc(block, layout);
                    }
                    moved
                }
            }
        }
    }
}
