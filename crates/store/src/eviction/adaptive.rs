//! `allkeys-adaptive` and `volatile-adaptive`.
//!
//! It has the parts of S3-FIFO: a new key is on probation, a small use count earns a longer stay, and a key that
//! returns soon after its eviction is recognised by its ghost and skips probation. But there are no queues, which
//! would cost a pointer or two per key and fix the length of probation in advance. A hand sweeps the table instead,
//! and of each eight keys that it meets, the one that promises the fewest hits per byte goes. That promise is
//! measured on the live workload (see [`Worth`]), so the policy turns into LRU where only recency matters.

use super::evictor::{Population, Traits};
use super::ghost::Ghosts;
use super::recency::{self, Recency};
use super::worth::{LESSON_KEYS, USE_COUNTS, Worth};
use crate::KeyHash;
use crate::layout::Stamp;

/// How many keys one round of the sweep compares, in a cache that is large enough.
const ROUND: usize = 256;
pub(super) const KEYS_PER_VICTIM: usize = 8;
/// Hits within one period of this many ticks are one burst, and count as one use. A key is also safe for this long
/// after it was used, so that whoever writes a large value can read it back.
const BURST_TICKS: u32 = 4;
/// The odds, out of 2^32, that a use raises each count. The high counts are logarithmic.
const RAISE_ODDS: [u32; USE_COUNTS] =
    [u32::MAX, u32::MAX, u32::MAX, u32::MAX / 3, u32::MAX / 9, u32::MAX / 27, u32::MAX / 81, 0];
/// A key's size counts against it up to this multiple of the mean. Beyond that, no use count could save a hot one.
const MAX_SIZE_PENALTY: usize = 32;
/// A new key is spared until some of the cache has turned over. Ticks cannot measure that, since reads drive them, so it
/// is counted in steps of evicted bytes. A large key would be the first to go afterwards, and gets more of them.
const GRACES: [usize; 2] = [2, GRACE_STEPS];
const GRACE_STEPS: usize = 4;
/// As a multiple of the mean size.
const LARGE: usize = 2;
const STEPS_PER_TURNOVER: usize = 32;
/// Before anything has been evicted, the grace is the ticks that writing a tenth of the keys takes.
const FIRST_GRACE: usize = 13;

/// The use count takes the bits of the stamp that the clock leaves.
#[inline]
fn stamp(uses: u8, tick: u32) -> Stamp {
    Stamp(u32::from(uses) << recency::BITS | tick)
}

/// The same, from figures that may be out of range.
pub(super) fn restamped(uses: u8, tick: u32) -> Stamp {
    stamp(uses.min(USE_COUNTS as u8 - 1), tick & recency::MASK)
}

#[inline]
pub(super) fn uses(stamp: Stamp) -> u8 {
    (stamp.0 >> recency::BITS) as u8 % USE_COUNTS as u8
}

pub(super) struct Adaptive {
    pub ghosts: Ghosts,
    worth: Box<Worth>,
    /// The ticks at which the last steps began, oldest first.
    steps: [u32; GRACE_STEPS],
    evicted_in_step: usize,
    /// [`GRACES`], as ages.
    graces: [u32; 2],
    /// Of the keys that the sweep meets.
    mean_size: usize,
    met_bytes: usize,
    met_since_lesson: usize,
    last_lesson: u32,
    /// Steps through the 32-bit numbers by the golden ratio: random enough for `RAISE_ODDS`, at one addition a hit. Only the keys that could be evicted say what keeping them is worth.
    dice: u32,
}

impl Adaptive {
    pub fn new() -> Self {
        let (ghosts, steps, evicted_in_step, graces, mean_size, met_bytes, met_since_lesson, last_lesson, dice) =
            Default::default();
        let worth = Box::new(Worth::new());
        Self {
            ghosts,
            worth,
            steps,
            evicted_in_step,
            graces,
            mean_size,
            met_bytes,
            met_since_lesson,
            last_lesson,
            dice,
        }
    }

    #[inline]
    pub fn first_stamp(&mut self, hash: KeyHash, tick: u32) -> Stamp {
        stamp(self.ghosts.take(hash).map_or(0, |uses| uses + 1), tick)
    }

    /// The stamp that replaces `old` on a hit.
    #[inline(always)]
    pub fn hit(&mut self, old: Stamp, tick: u32, is_evictable: bool) -> Stamp {
        let (uses, age) = (uses(old), recency::ticks_between(old.0, tick));
        if is_evictable {
            self.worth.note_hit(uses, age);
        }
        self.dice = self.dice.wrapping_add(0x9e37_79b9);
        let is_new_burst = age > tick % BURST_TICKS;
        stamp(uses + u8::from(is_new_burst & (self.dice < RAISE_ODDS[usize::from(uses)])), tick)
    }

    #[inline]
    pub fn note_evicted(&mut self, hash: KeyHash, stamp: Stamp, size: usize) {
        self.ghosts.remember(hash, uses(stamp));
        self.evicted_in_step += size;
    }

    /// Returns how many keys the round should meet.
    pub fn begin_round(&mut self, clock: &Recency, among: Population) -> usize {
        let keys = among.evictable;
        if self.ghosts.is_empty() {
            let (grace, mean_size) = (FIRST_GRACE * keys / among.keys, among.bytes / among.keys + 1);
            // Hits from while the cache was filling say little about a full one.
            *self = Self { last_lesson: clock.now(), steps: [clock.ago(grace as u32); _], mean_size, ..Self::new() };
        }
        self.ghosts.shrink(keys);
        self.ghosts.grow(keys);
        if self.met_since_lesson >= LESSON_KEYS.max(keys / 2) {
            self.worth.learn(clock.age(self.last_lesson), keys);
            (self.met_since_lesson, self.last_lesson) = (0, clock.now());
        }
        self.graces = GRACES.map(|steps| clock.age(self.steps[GRACE_STEPS - steps]));
        (keys / 4).clamp(keys.min(32), ROUND)
    }

    /// The higher, the sooner the key goes: by worth per byte, and then by age.
    #[inline]
    pub fn score(&mut self, key: Traits, age: u32) -> u64 {
        self.met_since_lesson += 1;
        self.met_bytes += key.size;
        let worth = self.worth.appraise(uses(key.stamp), age) / key.size.min(self.mean_size * MAX_SIZE_PENALTY) as f32;
        let grace = self.graces[usize::from(key.size > LARGE * self.mean_size)];
        let is_spared = age < BURST_TICKS || (uses(key.stamp) == 0 && age <= grace);
        // Positive floats are in the same order as their bits.
        let cheapness = if is_spared { 0 } else { !worth.to_bits() };
        u64::from(cheapness) << 32 | u64::from(age)
    }

    /// The round has met `met` of the `keys` that may be evicted.
    pub fn end_round(&mut self, clock: &Recency, met: usize, keys: usize) {
        // A running mean, over the last 2,000 keys or so, which one giant cannot throw off.
        let bytes = std::mem::take(&mut self.met_bytes).min(met * self.mean_size * MAX_SIZE_PENALTY);
        self.mean_size = (7 * self.mean_size + bytes / met.max(1)).div_ceil(8);
        let step = keys * self.mean_size / STEPS_PER_TURNOVER + 1;
        for _ in 0..(self.evicted_in_step / step).min(GRACE_STEPS) {
            self.steps.rotate_left(1);
            self.steps[GRACE_STEPS - 1] = clock.now();
        }
        self.evicted_in_step %= step;
    }
}
