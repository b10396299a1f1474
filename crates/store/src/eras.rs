//! Lets an entry keep only the low half of its deadline.
//!
//! Time is cut into eras of about three days. The low 32 bits of a deadline tell sixteen eras in a row apart, so one
//! high half for each of the sixteen completes every deadline of the next 46 days. A high half changes only while no
//! entry relies on it. So a deadline reads back exactly, however late that is and wherever the clock has gone.

use crate::{Deadline, UnixMillis};

const ERA_BITS: u32 = 28;
const ERAS: usize = 1 << (32 - ERA_BITS);
/// A deadline further ahead would take the place of an era that is nearer.
const REACH: u64 = (ERAS as u64 - 1) << ERA_BITS;

#[derive(Default)]
pub(crate) struct Eras {
    high_halves: [u32; ERAS],
    entries: [usize; ERAS],
    pub now: UnixMillis,
}

#[inline(always)]
fn era_of(low_half: u32) -> usize {
    (low_half >> ERA_BITS) as usize
}

impl Eras {
    #[inline(always)]
    pub fn complete(&self, low_half: u32) -> Deadline {
        Deadline::from_millis(u64::from(self.high_halves[era_of(low_half)]) << 32 | u64::from(low_half))
    }

    /// Returns whether an entry may keep only the low half of `deadline`. If so, it must [leave](Self::leave) later.
    #[inline]
    pub fn enter(&mut self, deadline: Deadline) -> bool {
        let (era, high_half) = (era_of(deadline.millis() as u32), (deadline.millis() >> 32) as u32);
        if self.entries[era] == 0 && deadline.millis().saturating_sub(self.now.0 as u64) < REACH {
            self.high_halves[era] = high_half;
        }
        let is_known = self.high_halves[era] == high_half;
        self.entries[era] += usize::from(is_known);
        is_known
    }

    #[inline]
    pub fn leave(&mut self, deadline: Deadline) {
        self.entries[era_of(deadline.millis() as u32)] -= 1;
    }
}
