//! A shard's lock is never waited for. Whoever finds it taken leaves word instead.

use std::sync::atomic::Ordering::{AcqRel, Relaxed, SeqCst};

use crate::sync::{AtomicBool, fence};

#[derive(Default)]
pub struct Wanted(AtomicBool);

impl Wanted {
    /// If this returns `None`, [`Self::after_unlock`] returns true to the present holder or a later one.
    #[inline]
    pub fn try_lock<G>(&self, try_lock: impl Fn() -> Option<G>) -> Option<G> {
        try_lock().or_else(|| {
            // Whoever takes the word must see the work that it stands for, even if that is an earlier holder.
            self.0.swap(true, AcqRel);
            fence(SeqCst);
            try_lock()
        })
    }

    /// Whether the shard's owner must be rung, to run what someone else could not.
    #[inline]
    pub fn after_unlock(&self) -> bool {
        fence(SeqCst);
        self.0.load(Relaxed) && self.0.swap(false, AcqRel)
    }
}
