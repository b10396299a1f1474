//! Wakes a loop with a system call only if it is asleep.

use std::sync::atomic::Ordering::{AcqRel, Acquire};

use crate::sync::AtomicU8;

const AWAKE: u8 = 0;
const RUNG: u8 = 1;
const ASLEEP: u8 = 2;

/// Leave the work first, then [ring](Self::ring). The loop [answers](Self::answer) first, then looks for work.
#[derive(Default)]
pub struct Doorbell(AtomicU8);

impl Doorbell {
    /// Returns true if the loop must be woken.
    pub fn ring(&self) -> bool {
        self.0.swap(RUNG, AcqRel) == ASLEEP
    }

    /// Returns false if it has rung, and the loop must not sleep.
    pub fn doze(&self) -> bool {
        self.0.compare_exchange(AWAKE, ASLEEP, AcqRel, Acquire) != Err(RUNG)
    }

    /// Returns whether it has rung since the last answer.
    pub fn answer(&self) -> bool {
        self.0.load(Acquire) != AWAKE && self.0.swap(AWAKE, AcqRel) == RUNG
    }
}
