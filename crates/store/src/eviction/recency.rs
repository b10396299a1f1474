//! The clock behind LRU and OBJECT IDLETIME, in 21 bits.
//!
//! A clock of seconds cannot order accesses within one, and one of milliseconds wraps in hours. This one ticks every
//! second, and also each time about a hundredth of the keys have been accessed. A short history turns ticks back
//! into time.

use crate::UnixMillis;

pub(super) const BITS: u32 = 21;
pub(super) const MASK: u32 = (1 << BITS) - 1;
const MAX_HISTORY: usize = 256;
/// Ticks for accesses are rationed, so that a busy cache that evicts nothing takes days to wrap the clock.
const MAX_SPARE_TICKS: u32 = 1 << 16;
const SPARE_TICKS_PER_SECOND: u32 = 3;

/// Bits above the clock's are ignored.
#[inline]
pub(super) fn ticks_between(earlier: u32, later: u32) -> u32 {
    later.wrapping_sub(earlier) & MASK
}

pub(super) struct Recency {
    tick: i64,
    accesses_left: usize,
    spare_ticks: u32,
    /// If only some keys may be evicted, their number: the clock must be fine enough to tell those apart.
    evictable: usize,
    /// (tick, second) pairs, oldest first. The older they are, the further apart.
    history: Vec<(i64, i64)>,
    second: i64,
}

impl Recency {
    pub fn new(now: UnixMillis) -> Self {
        let second = now.0 / 1000;
        // The made-up past lets a restored key be older than the server.
        let history = vec![(-i64::from(MASK), second - i64::from(MASK)), (0, second)];
        Self { tick: 0, accesses_left: 0, spare_ticks: MAX_SPARE_TICKS, evictable: usize::MAX, history, second }
    }

    #[inline]
    pub fn set_time(&mut self, now: UnixMillis) {
        if now.0 / 1000 != self.second {
            self.start_second(now.0 / 1000);
        }
    }

    #[cold]
    fn start_second(&mut self, second: i64) {
        let elapsed = second - self.second;
        // Batches carry their own timestamps, so time may seem to step back a little.
        if elapsed == -1 {
            return;
        }
        self.second = second;
        if elapsed < 0 {
            return self.history.iter_mut().for_each(|(_, then)| *then += elapsed);
        }
        self.tick += elapsed.min(i64::from(MASK / 4));
        self.spare_ticks = (self.spare_ticks + SPARE_TICKS_PER_SECOND).min(MAX_SPARE_TICKS);
        if self.history.len() == MAX_HISTORY {
            let relative_gap = |&index: &usize| {
                let (before, after) = (self.history[index - 1].1, self.history[index + 1].1);
                ((after - before) << 20) / (second - after + 1)
            };
            self.history.remove((1..MAX_HISTORY - 1).min_by_key(relative_gap).expect("the history is long"));
        }
        self.history.push((self.tick, second));
    }

    /// The stamp for an access to one of `keys` keys.
    #[inline]
    pub fn stamp(&mut self, keys: usize) -> u32 {
        if self.accesses_left == 0 {
            self.accesses_left = keys.min(self.evictable) / 128 + 1;
            if self.spare_ticks > 0 {
                self.spare_ticks -= 1;
                self.tick += 1;
            }
        }
        self.accesses_left -= 1;
        self.now()
    }

    #[inline]
    pub fn now(&self) -> u32 {
        self.tick as u32 & MASK
    }

    pub fn ago(&self, ticks: u32) -> u32 {
        self.now().wrapping_sub(ticks) & MASK
    }

    /// As keys are evicted, old stamps disappear, so the clock may run on: by up to an eighth of its range while the
    /// cache turns over, however many reads that takes.
    pub fn note_evictions(&mut self, count: usize, evictable: usize, keys: usize) {
        self.evictable = if evictable < keys { evictable } else { usize::MAX };
        let earned = (count << (BITS - 3)).div_ceil(keys).min(1024);
        self.spare_ticks = self.spare_ticks.max(earned as u32);
    }

    #[inline]
    pub fn age(&self, stamp: u32) -> u32 {
        ticks_between(stamp, self.tick as u32)
    }

    pub fn idle_seconds(&self, stamp: u32) -> u64 {
        let second = interpolate(&self.history, |point| point, self.tick - i64::from(self.age(stamp)));
        (self.second - second).max(0) as u64
    }

    pub fn stamp_idle_for(&self, seconds: u64) -> u32 {
        let second = self.second - seconds.min(u64::from(MASK)) as i64;
        let tick = interpolate(&self.history, |(tick, second)| (second, tick), second);
        tick.max(self.tick - i64::from(MASK / 2)) as u32 & MASK
    }
}

/// The value at `x` of the rising line through the `point`s of a history, which is flat beyond its ends.
fn interpolate(history: &[(i64, i64)], point: impl Fn((i64, i64)) -> (i64, i64), x: i64) -> i64 {
    let index = history.partition_point(|&entry| point(entry).0 <= x).max(1);
    let before = point(history[index - 1]);
    let Some(after) = history.get(index).copied().map(point) else { return before.1 };
    before.1 + (after.1 - before.1) * (x - before.0).max(0) / (after.0 - before.0).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idle_time_survives_a_busy_day() {
        let mut clock = Recency::new(UnixMillis(0));
        let mut stamps = Vec::new();
        for second in 0..20_000 {
            clock.set_time(UnixMillis(second * 1000));
            stamps.push((0..second % 50).fold(clock.stamp(10), |_, _| clock.stamp(10)));
        }
        for idle in [0, 1, 5, 100, 3000, 19_000] {
            let reported = clock.idle_seconds(stamps[19_999 - idle as usize]);
            assert!(reported.abs_diff(idle) <= idle / 20, "{reported} for {idle}");
        }
    }

    #[test]
    fn a_restored_key_may_be_older_than_the_server() {
        let clock = Recency::new(UnixMillis(1_700_000_000_000));
        assert_eq!(clock.idle_seconds(clock.stamp_idle_for(1000)), 1000);
    }
}
