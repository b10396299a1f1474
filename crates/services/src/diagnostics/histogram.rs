//! How long calls take, to within an eighth.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// With this unit, each power of two of microseconds ends a bucket.
const TICKS_PER_MICRO: u64 = 16;
/// Buckets for each doubling.
const STEPS: u64 = 8;
/// The last ends at about 18 minutes, and also takes whatever is longer.
const BUCKETS: usize = 256;

fn bucket_of(took: Duration) -> usize {
    let ticks = (took.as_nanos() as u64).saturating_mul(TICKS_PER_MICRO) / 1000;
    let shift = (ticks / STEPS).checked_ilog2().unwrap_or(0);
    ((u64::from(shift) * STEPS + (ticks >> shift)) as usize).min(BUCKETS - 1)
}

fn end_of(bucket: usize) -> Duration {
    let shift = (bucket as u64 / STEPS).saturating_sub(1);
    Duration::from_nanos(((bucket as u64 - shift * STEPS + 1) << shift) * 1000 / TICKS_PER_MICRO)
}

/// One loop's counts for one command. It takes memory only once it is used.
#[derive(Default)]
pub struct Histogram(OnceLock<Box<[AtomicU64; BUCKETS]>>);

impl Histogram {
    pub fn add(&self, took: Duration, weight: u32) {
        let buckets = self.0.get_or_init(|| Box::new([const { AtomicU64::new(0) }; BUCKETS]));
        buckets[bucket_of(took)].fetch_add(weight.into(), Relaxed);
    }

    pub fn reset(&self) {
        self.0.get().into_iter().flat_map(|buckets| buckets.iter()).for_each(|count| count.store(0, Relaxed));
    }
}

/// The sum of some histograms.
pub struct Distribution(Vec<u64>);

impl Distribution {
    pub fn of<'a>(histograms: impl Iterator<Item = &'a Histogram>) -> Self {
        let mut totals = Vec::new();
        for buckets in histograms.filter_map(|histogram| histogram.0.get()) {
            totals.resize(BUCKETS, 0);
            totals.iter_mut().zip(buckets.iter()).for_each(|(total, count)| *total += count.load(Relaxed));
        }
        Self(totals)
    }

    pub fn count(&self) -> u64 {
        self.0.iter().sum()
    }

    /// Exact where `limit` is a power of two of microseconds.
    pub fn count_below(&self, limit: Duration) -> u64 {
        self.0.iter().take(bucket_of(limit)).sum()
    }

    pub fn percentile(&self, percent: f64) -> Duration {
        let (rank, mut seen) = (((self.count() as f64 * percent / 100.0).ceil() as u64).max(1), 0);
        let bucket = self.0.iter().position(|count| {
            seen += count;
            seen >= rank
        });
        bucket.map_or(Duration::ZERO, end_of)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_at_most_an_eighth_too_high() {
        let histogram = Histogram::default();
        (0..10_000).for_each(|micros| histogram.add(Duration::from_micros(micros), 2));
        let distribution = Distribution::of([&histogram, &Histogram::default()].into_iter());
        for percent in [1.0, 50.0, 99.0, 100.0] {
            let ratio = distribution.percentile(percent).as_micros() as f64 / (percent * 100.0);
            assert!((1.0..=1.125).contains(&ratio), "{percent}: {ratio}");
        }
        assert_eq!(distribution.count_below(Duration::from_micros(1024)), 2048);
        histogram.add(Duration::MAX, 1);
        assert_eq!(Distribution::of([&histogram].into_iter()).count(), 20_001);
    }
}
