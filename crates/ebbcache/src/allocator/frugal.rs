//! Keeps a small cache's memory from lying idle in mimalloc.
//!
//! mimalloc returns memory a page at a time, and each thread has a page of up to 4 MiB open for each size of large
//! block. With values of mixed sizes that is several MiB a shard, or a third of a small cache. So there a large block
//! goes back to the kernel when it is freed, but for the last one of each size, which is used again.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};
use std::ops::RangeInclusive;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use mimalloc::MiMalloc;

/// The sizes that mimalloc keeps in pages of more than 64 KiB.
const LARGE: RangeInclusive<usize> = (10 << 10) + 1..=512 << 10;
/// What every large block is aligned to, whatever was asked for.
const ALIGN: usize = 16;
const SIZES_PER_DOUBLING: usize = 4;

/// The size of the kernel's pages while blocks are to go back to it, or else 0.
static PAGE_SIZE: AtomicUsize = AtomicUsize::new(0);
/// A free block for each of mimalloc's sizes from 8 to 128 KiB, or null.
static SPARES: [AtomicPtr<u8>; 4 * SIZES_PER_DOUBLING] = [const { AtomicPtr::new(null_mut()) }; _];

pub struct Frugal;

pub fn set_frugal(is_frugal: bool) {
    PAGE_SIZE.store(if is_frugal { rustix::param::page_size() } else { 0 }, Relaxed);
}

#[inline(always)]
fn is_ours(layout: Layout) -> bool {
    LARGE.contains(&layout.size()) && layout.align() <= ALIGN && PAGE_SIZE.load(Relaxed) > 0
}

fn spare_for(size: usize) -> Option<&'static AtomicPtr<u8>> {
    let doubling = (size - 1).ilog2() as usize;
    SPARES.get((doubling - 13) * SIZES_PER_DOUBLING + ((size - 1) >> (doubling - 2)) % SIZES_PER_DOUBLING)
}

/// # Safety
/// `block` must be null, or one of mimalloc's that nobody uses any more.
unsafe fn release(block: *mut u8) {
    if block.is_null() {
        return;
    }
    let page = PAGE_SIZE.load(Relaxed).max(1);
    // SAFETY: the block is still allocated, and only the pages that lie wholly within it are emptied.
    unsafe {
        let start = block.addr().next_multiple_of(page);
        let end = (block.addr() + mimalloc::usable_size(block)) / page * page;
        if page > 1 && start < end {
            libc::madvise(block.with_addr(start).cast(), end - start, libc::MADV_DONTNEED);
        }
        mimalloc::sys::mi_free(block.cast());
    }
}

#[cold]
fn take_spare(size: usize) -> *mut u8 {
    let block = spare_for(size).map_or(null_mut(), |spare| spare.swap(null_mut(), AcqRel));
    // SAFETY: the swap has made this thread the block's only owner.
    unsafe {
        if block.is_null() || mimalloc::usable_size(block) >= size {
            return block;
        }
        release(block);
    }
    null_mut()
}

// SAFETY: every block comes from mimalloc and goes back to it. A spare is handed out once, and only if it is large enough.
unsafe impl GlobalAlloc for Frugal {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let spare = if is_ours(layout) { take_spare(layout.size()) } else { null_mut() };
        // SAFETY: the caller's promises are those that mimalloc asks for.
        if spare.is_null() { unsafe { MiMalloc.alloc(layout) } } else { spare }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        unsafe { MiMalloc.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above, and the swap makes this thread the only owner of the spare that it displaces.
        unsafe {
            match is_ours(layout) {
                true => release(spare_for(layout.size()).map_or(block, |spare| spare.swap(block, AcqRel))),
                false => MiMalloc.dealloc(block, layout),
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above. The new block is another than the old, and both hold the bytes that are copied.
        unsafe {
            if !is_ours(layout) || (layout.size() / 2..=mimalloc::usable_size(block)).contains(&size) {
                return MiMalloc.realloc(block, layout, size);
            }
            let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, size.min(layout.size()));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}
