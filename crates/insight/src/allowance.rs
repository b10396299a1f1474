//! The CPU time that a sample may take. Work is priced, not timed, since reading a clock would cost as much.

use std::time::Duration;

/// What can be saved up for a burst of traffic, in nanoseconds.
const MOST_SAVED: f64 = 10e6;
/// What a sample that has just been thinned out may spend before it is judged again.
const FRESH_START: f64 = 0.5e6;

/// Light traffic would earn too little by its accesses alone, so a sample also gets this share of idle time.
const SHARE_OF_IDLE: f64 = 0.0004;

pub(crate) struct Allowance {
    nanos: f64,
    per_access: f64,
}

impl Allowance {
    pub fn new(nanos_per_access: f64) -> Self {
        Self { nanos: MOST_SAVED, per_access: nanos_per_access }
    }

    pub fn earn(&mut self, accesses: u32, idle: Duration) {
        let earned = f64::from(accesses) * self.per_access + idle.as_secs_f64() * 1e9 * SHARE_OF_IDLE;
        self.nanos = (self.nanos + earned).min(MOST_SAVED);
    }

    /// Returns false if the sample must be thinned out.
    pub fn spend(&mut self, nanos: f64) -> bool {
        self.nanos -= nanos;
        let is_covered = self.nanos >= 0.0;
        if !is_covered {
            self.nanos = FRESH_START;
        }
        is_covered
    }

    /// Whether the sample may grow.
    pub fn is_ample(&self) -> bool {
        self.nanos >= 0.9 * MOST_SAVED
    }
}
