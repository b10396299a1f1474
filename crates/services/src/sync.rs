//! The primitives of the modules that the Loom tests compile a second time, with Loom's in their place.

pub use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, fence};

pub use parking_lot::Mutex;

/// The entries in one segment of the order's log.
pub const LOG_SEGMENT: usize = 2048;
