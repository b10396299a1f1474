//! The recent reads, real and simulated.

use std::collections::VecDeque;
use std::fmt;

use store::UnixMillis;

use super::{PRESENT, SCALES};
use crate::causes::calibration;

/// A span ends once it has lasted a second and has this many simulated reads, so a quiet cache looks further back.
const SPAN_READS: u32 = 64;
const SPANS: usize = 60;
/// A busy cache looks back no further than this many reads, or this many for each key that it holds.
const AMPLE_READS: u64 = 1_000_000;
const AMPLE_READS_PER_KEY: f64 = 4.0;
const AMPLE_SIMULATED: u32 = 20_000;
const MIN_SIMULATED: u32 = 1000;

/// Why there is no curve yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TooLittle {
    Reads(u32),
    Keys,
}

impl fmt::Display for TooLittle {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Reads(seen) => write!(out, "too few reads for a curve: {seen} of {MIN_SIMULATED} have been sampled"),
            Self::Keys => write!(out, "too few keys for a curve: the sample is still growing"),
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Span {
    hits: u64,
    misses: u64,
    simulated: u32,
    /// Scaled up to all keys.
    simulated_misses: [f64; SCALES.len()],
}

#[derive(Default)]
pub(super) struct Window {
    /// The newest first.
    past: VecDeque<Span>,
    current: Span,
    began: UnixMillis,
}

impl Window {
    pub fn memory(&self) -> usize {
        self.past.capacity() * size_of::<Span>()
    }

    pub fn note_reads(&mut self, hits: u64, misses: u64) {
        self.current.hits += hits;
        self.current.misses += misses;
    }

    pub fn note_simulated(&mut self, missed: [bool; SCALES.len()], weight: f64) {
        self.current.simulated = self.current.simulated.saturating_add(1);
        for (misses, missed) in self.current.simulated_misses.iter_mut().zip(missed) {
            *misses += if missed { weight } else { 0.0 };
        }
    }

    pub fn tick(&mut self, now: UnixMillis) {
        if now.0.abs_diff(self.began.0) >= 1000 && self.current.simulated >= SPAN_READS {
            self.past.truncate(SPANS - 1);
            self.past.push_front(std::mem::take(&mut self.current));
            self.began = now;
        }
    }

    fn sum(&self, keys: f64) -> Span {
        let (mut sum, ample) = (Span::default(), AMPLE_READS.max((AMPLE_READS_PER_KEY * keys) as u64));
        for span in std::iter::once(&self.current).chain(&self.past) {
            if sum.hits + sum.misses >= ample && sum.simulated >= AMPLE_SIMULATED {
                break;
            }
            (sum.hits, sum.misses) = (sum.hits + span.hits, sum.misses + span.misses);
            sum.simulated = sum.simulated.saturating_add(span.simulated);
            sum.simulated_misses.iter_mut().zip(span.simulated_misses).for_each(|(sum, misses)| *sum += misses);
        }
        sum
    }

    /// The sample has `keys` keys at the present size, which are `share` of all.
    pub fn hit_ratios(&self, keys: usize, share: f64) -> Result<[f64; SCALES.len()], TooLittle> {
        let Span { hits, misses, simulated, simulated_misses } = self.sum(keys as f64 / share);
        if simulated < MIN_SIMULATED || hits + misses == 0 {
            return Err(TooLittle::Reads(simulated.min(MIN_SIMULATED - 1)));
        }
        let (hits, misses, present) = (hits as f64, misses as f64, simulated_misses[PRESENT]);
        let factor = calibration(misses, present, keys.min(simulated as usize));
        Ok(simulated_misses.map(|simulated| {
            let gained = (present - simulated) * if simulated < present { factor } else { 1.0 };
            ((hits + gained) / (hits + misses)).clamp(0.0, 1.0)
        }))
    }
}
