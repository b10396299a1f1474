//! The primitives of the modules that `tests/threads` compiles a second time, with Loom's in their place.

pub use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU8, AtomicU64, AtomicUsize};

pub use parking_lot::Mutex;
