//! Counts what each thread has allocated, to check what objects say they hold.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use super::allocation_size;

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

thread_local!(static LIVE: Cell<usize> = const { Cell::new(0) });
thread_local!(static PEAK: Cell<usize> = const { Cell::new(0) });

// SAFETY: every call is passed unchanged to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LIVE.set(LIVE.get().wrapping_add(allocation_size(layout.size())));
        PEAK.set(PEAK.get().max(LIVE.get()));
        // SAFETY: the caller's promises are those that `System` asks for.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE.set(LIVE.get().wrapping_sub(allocation_size(layout.size())));
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }

    /// The server's allocator resizes large blocks without a copy.
    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        LIVE.set(LIVE.get().wrapping_sub(allocation_size(layout.size())).wrapping_add(allocation_size(size)));
        PEAK.set(PEAK.get().max(LIVE.get()));
        // SAFETY: as above.
        unsafe { System.realloc(pointer, layout, size) }
    }
}

/// The bytes that this thread holds, from an arbitrary start.
pub fn live() -> usize {
    LIVE.get()
}

/// What `run` returns, and the most that it held at once.
#[allow(dead_code, reason = "several tests share this file")]
pub fn peak_of<T>(run: impl FnOnce() -> T) -> (T, usize) {
    let before = live();
    PEAK.set(before);
    (run(), PEAK.get() - before)
}
