//! Why reads miss.
//!
//! A removed key leaves a tombstone: a fingerprint and a cause, in a cell that a later removal overwrites. One small
//! table would forget within moments, so there are several. The first takes every key, and each further one a quarter
//! of the keys of the one before, which it remembers four times as long. A miss is explained by the first table that
//! knows its key, and stands for as many misses as that table leaves out. So the hot keys, which are missed soon after
//! they go, are counted in full, and the long tail by sample.

use std::ops::Sub;

use store::{Db, KeyHash};

use crate::event::rank;

const LEVELS: usize = 8;
/// The cells of one level, on all shards together and on one.
const CELLS: usize = 4096;
const MIN_CELLS: usize = 256;
const CAUSE: u16 = 0b11;
/// A flush has no time to bury its keys, so from this level up a key gets its tombstone as it is created.
const BURIED_IN_ADVANCE: usize = 2;
/// Fewer finds than this at a level could be a fluke, and each would stand for very many.
const MIN_FINDS: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    NeverWritten,
    Expired,
    Evicted,
    Deleted,
}

impl Cause {
    pub const ALL: [Self; 4] = [Self::NeverWritten, Self::Expired, Self::Evicted, Self::Deleted];

    pub fn name(self) -> &'static str {
        ["never_written", "expired", "evicted", "deleted"][self as usize]
    }
}

/// The level at which the search for a tombstone ended, and with what.
#[derive(Clone, Copy)]
pub(crate) struct Finding {
    level: u8,
    cause: Cause,
}

/// The last level that takes the key.
#[inline(always)]
fn top_level(hash: KeyHash) -> usize {
    (rank(hash).leading_zeros() as usize / 2).min(LEVELS - 1)
}

#[derive(Default)]
pub(crate) struct Tombstones {
    /// Empty while they are not kept.
    cells: Box<[u16]>,
}

impl Tombstones {
    pub fn new(shards: usize) -> Self {
        Self { cells: vec![0; LEVELS * Self::width(shards)].into() }
    }

    fn width(shards: usize) -> usize {
        (CELLS / shards).max(MIN_CELLS)
    }

    pub fn memory(shards: usize) -> usize {
        shards * LEVELS * Self::width(shards) * size_of::<u16>()
    }

    #[inline(always)]
    pub fn are_kept(&self) -> bool {
        !self.cells.is_empty()
    }

    /// A key's cell at a level, and its fingerprint there.
    #[inline(always)]
    fn locate(&self, db: Db, hash: KeyHash, level: usize) -> (usize, u16) {
        let salted = hash.bits().rotate_left(8 * level as u32) ^ u64::from(db.0);
        let (mixed, width) = (salted.wrapping_mul(0xd6e8_feb8_6659_fd93), self.cells.len() / LEVELS);
        (level * width + (((mixed >> 48) as usize * width) >> 16), (mixed >> 32) as u16 & !CAUSE)
    }

    #[inline(always)]
    fn mark(&mut self, db: Db, hash: KeyHash, cause: Cause, level: usize) {
        let (index, fingerprint) = self.locate(db, hash, level);
        if let Some(cell) = self.cells.get_mut(index) {
            *cell = fingerprint | cause as u16;
        }
    }

    #[inline(always)]
    pub fn bury(&mut self, db: Db, hash: KeyHash, cause: Cause) {
        self.mark(db, hash, cause, 0);
        if top_level(hash) > 0 {
            self.bury_from(1, db, hash, cause);
        }
    }

    #[inline(always)]
    pub fn note_created(&mut self, db: Db, hash: KeyHash) {
        if rank(hash) <= u64::MAX >> (2 * BURIED_IN_ADVANCE) {
            self.bury_from(BURIED_IN_ADVANCE, db, hash, Cause::Deleted);
        }
    }

    #[inline(never)]
    fn bury_from(&mut self, first: usize, db: Db, hash: KeyHash, cause: Cause) {
        (first..top_level(hash) + 1).for_each(|level| self.mark(db, hash, cause, level));
    }

    /// Whatever took a key before, it would have been flushed by now.
    pub fn note_all_flushed(&mut self) {
        self.cells.iter_mut().filter(|cell| **cell != 0).for_each(|cell| *cell |= Cause::Deleted as u16);
    }

    pub fn explain(&self, db: Db, hash: KeyHash) -> Finding {
        let found = (0..=top_level(hash)).find_map(|level| {
            let (index, fingerprint) = self.locate(db, hash, level);
            let cell = self.cells.get(index).filter(|&&cell| cell != 0 && cell & !CAUSE == fingerprint)?;
            Some(Finding { level: level as u8, cause: Cause::ALL[usize::from(cell & CAUSE)] })
        });
        found.unwrap_or(Finding { level: top_level(hash) as u8, cause: Cause::NeverWritten })
    }
}

#[derive(Clone, Copy, Default)]
struct Level {
    /// The misses that the searches ending here stand for, by what they found.
    misses: [u64; Cause::ALL.len()],
    searches: u64,
    finds: u64,
}

/// The evidence on some misses. That for a span of time is the difference of two.
#[derive(Clone, Copy, Default)]
pub struct MissTally {
    /// All of them, sampled or not.
    pub(crate) misses: u64,
    levels: [Level; LEVELS],
}

impl MissTally {
    pub(crate) fn add(&mut self, Finding { level, cause }: Finding, weight: u32) {
        let level = &mut self.levels[usize::from(level)];
        level.misses[cause as usize] += u64::from(weight);
        level.searches += 1;
        level.finds += u64::from(cause != Cause::NeverWritten);
    }

    /// Shares the misses out among [`Cause::ALL`].
    pub fn explain(&self) -> [u64; Cause::ALL.len()] {
        let (mut shares, mut left) = ([0; Cause::ALL.len()], self.misses);
        for (index, level) in self.levels.iter().enumerate().filter(|(index, it)| *index == 0 || it.finds >= MIN_FINDS)
        {
            let reached: u64 = self.levels[index..].iter().flat_map(|it| it.misses).sum();
            let searches: u64 = self.levels[index..].iter().map(|it| it.searches).sum();
            let (scale, found) = ((1 << (2 * index)) as f64, level.misses[1..].iter().sum::<u64>());
            let scale = scale * calibration(left as f64, scale * reached as f64, searches.min(CELLS as u64) as usize);
            for (share, &misses) in shares.iter_mut().zip(&level.misses).skip(1) {
                *share += (misses as f64 * scale.min(left as f64 / found.max(1) as f64)).round() as u64;
            }
            left = self.misses.saturating_sub(shares.iter().sum());
        }
        shares[Cause::NeverWritten as usize] = left;
        shares
    }
}

/// The factor that corrects a sample of `size`, which put at `estimate` a total that is known to be `truth`. A gap
/// wider than chance allows is the doing of a few hot keys, and says nothing of the others.
pub(crate) fn calibration(truth: f64, estimate: f64, size: usize) -> f64 {
    let factor = truth / estimate;
    if (factor - 1.0).abs() <= 3.0 / (size as f64).sqrt() && factor.is_finite() { factor } else { 1.0 }
}

impl Sub for MissTally {
    type Output = Self;

    fn sub(mut self, earlier: Self) -> Self {
        self.misses = self.misses.saturating_sub(earlier.misses);
        for (level, earlier) in self.levels.iter_mut().zip(earlier.levels) {
            level.misses = std::array::from_fn(|cause| level.misses[cause].saturating_sub(earlier.misses[cause]));
            level.searches = level.searches.saturating_sub(earlier.searches);
            level.finds = level.finds.saturating_sub(earlier.finds);
        }
        self
    }
}
