//! The latest samples, and what is kept of older ones.

use std::collections::VecDeque;

use super::sample::Sample;
use super::units::percent;

/// Enough for a chart on the widest terminal.
const MOMENTS: usize = 600;

/// Times are in microseconds.
#[derive(Clone, Copy, Default)]
pub struct Moment {
    pub commands: f64,
    pub round_trip: f64,
    pub p99: f64,
}

pub struct History {
    pub latest: Sample,
    earlier: Option<Sample>,
    /// One a second, the newest first.
    pub moments: VecDeque<Moment>,
}

impl History {
    pub fn new(latest: Sample) -> Self {
        Self { latest, earlier: None, moments: VecDeque::new() }
    }

    pub fn add(&mut self, sample: Sample) {
        let (commands, p99) = (sample.rate(&self.latest, "total_commands_processed"), sample.p99(&self.latest));
        self.moments.truncate(MOMENTS - 1);
        self.moments.push_front(Moment { commands, round_trip: sample.round_trip.as_secs_f64() * 1e6, p99 });
        self.earlier = Some(std::mem::replace(&mut self.latest, sample));
    }

    pub fn now(&self) -> Moment {
        self.moments.front().copied().unwrap_or_default()
    }

    /// Of a counter in INFO, each second.
    pub fn rate(&self, name: &str) -> f64 {
        self.earlier.as_ref().map_or(0.0, |earlier| self.latest.rate(earlier, name))
    }

    /// From the counters whose names have this start.
    pub fn hit_ratio(&self, start: &str) -> String {
        let [hits, misses] = ["hits", "misses"].map(|name| self.rate(&format!("{start}{name}")));
        percent(hits, hits + misses)
    }

    pub fn shards(&self) -> usize {
        self.latest.info.number("shards") as usize
    }
}
