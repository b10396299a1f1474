//! A loop's recent throughput.

use std::collections::VecDeque;
use std::time::Duration;

/// Rates are averages over this long, as in Redis.
const WINDOW: Duration = Duration::from_millis(1600);

/// Commands, bytes read and bytes written, each second.
pub type Rates = [f64; 3];

#[derive(Default)]
pub struct RateSamples {
    /// The totals behind [`Rates`] at some uptimes, oldest first.
    samples: VecDeque<(Duration, [u64; 3])>,
}

impl RateSamples {
    pub fn add(&mut self, uptime: Duration, totals: [u64; 3]) {
        self.samples.push_back((uptime, totals));
        while self.samples.get(1).is_some_and(|(at, _)| *at + WINDOW <= uptime) {
            self.samples.pop_front();
        }
    }

    pub fn clear(&mut self) {
        self.samples.clear();
    }

    pub fn rates(&self) -> Rates {
        let ends = self.samples.front().zip(self.samples.back()).filter(|(first, last)| first.0 < last.0);
        ends.map_or([0.0; 3], |((start, before), (end, after))| {
            std::array::from_fn(|index| {
                after[index].saturating_sub(before[index]) as f64 / (*end - *start).as_secs_f64()
            })
        })
    }
}
