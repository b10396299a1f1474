//! The events that reached `latency-monitor-threshold`.

use std::collections::{BTreeMap, VecDeque};

use parking_lot::Mutex;

const KEPT: usize = 160;

pub type LatencyEvents = Mutex<BTreeMap<&'static str, Spikes>>;

#[derive(Default)]
pub struct Spikes {
    /// Unix seconds, each with its worst milliseconds. Oldest first, and never empty.
    pub samples: VecDeque<(i64, i64)>,
    /// Of all samples, also those that are no longer kept.
    pub worst: i64,
}

impl Spikes {
    pub fn add(&mut self, second: i64, millis: i64) {
        self.worst = self.worst.max(millis);
        match self.samples.back_mut() {
            Some((last, worst)) if *last == second => *worst = millis.max(*worst),
            _ => self.samples.push_back((second, millis)),
        }
        if self.samples.len() > KEPT {
            self.samples.pop_front();
        }
    }
}
