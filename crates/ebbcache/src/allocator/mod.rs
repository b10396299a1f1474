//! The global allocator, and huge pages.
//!
//! mimalloc is built to forbid huge pages to the whole process: with them its heaps would become resident two megabytes
//! at a time. Only the store's full chunks get them.

mod frugal;

use std::time::Duration;

use engine::ProcessUsage;
use mimalloc::sys::{mi_option_arena_purge_immediate_size, mi_option_remap_threshold, mi_process_info};
use rustix::thread::disable_transparent_huge_pages;
use settings::Settings;
use store::MIN_MAPPED;

#[global_allocator]
static ALLOCATOR: frugal::Frugal = frugal::Frugal;

/// Up to this much `maxmemory` for each shard, memory counts for more than the allocator's speed.
const SMALL_SHARD: usize = 32 << 20;

/// Very large blocks grow without a copy and go back to the kernel when freed. A value that is much of `maxmemory`
/// could otherwise not grow, or even arrive, without the process holding it twice.
pub fn tune() {
    for option in [mi_option_remap_threshold, mi_option_arena_purge_immediate_size] {
        mimalloc::option_set(option, (MIN_MAPPED >> 10) as _);
    }
}

pub fn fit(settings: &Settings) {
    frugal::set_frugal((1..=SMALL_SHARD * settings.shards).contains(&settings.maxmemory));
}

/// Gives the kernel what is free, of this thread's memory at least.
pub fn purge() {
    mimalloc::collect(true);
    frugal::trim();
}

/// The process's time and the heap's size, as mimalloc counts them.
#[allow(unsafe_code)]
pub fn usage() -> ProcessUsage {
    let (mut user_millis, mut system_millis, mut heap_committed, skip) = (0, 0, 0, std::ptr::null_mut());
    // SAFETY: each pointer is null, which mimalloc skips, or points at a local `usize`.
    unsafe { mi_process_info(skip, &mut user_millis, &mut system_millis, skip, skip, &mut heap_committed, skip, skip) };
    let [user_time, system_time] = [user_millis, system_millis].map(|millis| Duration::from_millis(millis as u64));
    ProcessUsage { user_time, system_time, heap_committed, ..ProcessUsage::default() }
}

/// Failure is harmless: the store then keeps its small pages.
pub fn collapse_store_pages() {
    const CHUNKS_AT_A_TIME: usize = 8;
    store::pages::collapse_full_chunks(CHUNKS_AT_A_TIME, |is_allowed| _ = disable_transparent_huge_pages(!is_allowed));
}
