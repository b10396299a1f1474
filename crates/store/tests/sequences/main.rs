//! Seeded random operations on lists and streams, checked against plain models and against the allocator.

#[path = "../counting/mod.rs"]
mod counting;
mod heap;
mod list;
mod stream;

use ebbcache_store::allocation_size;
