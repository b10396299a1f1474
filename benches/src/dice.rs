//! Moves a benchmark's numbers off the ones that were tuned for. Seed 0 leaves them alone.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::Bench;

pub struct Dice(Option<SmallRng>);

impl Dice {
    pub fn new(bench: &Bench) -> Self {
        Self((bench.seed() != 0).then(|| SmallRng::seed_from_u64(bench.seed())))
    }

    /// From half to twice `usual`.
    pub fn near(&mut self, usual: usize) -> usize {
        let factor = self.0.as_mut().map_or(1.0, |random| random.random_range(-1.0..1.0_f64).exp2());
        (usual as f64 * factor).round().max(1.0) as usize
    }

    /// The same, for the top of an axis.
    pub fn below(&mut self, most: usize) -> usize {
        self.near(most).min(most)
    }
}
