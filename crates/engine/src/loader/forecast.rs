//! Says how many more keys to expect, so that a table can be split while it is nearly empty. Otherwise each key is read
//! and hashed again once or twice, which is half of the work of a load.
//!
//! A file announces its numbers of keys, but is believed only in proportion to what it has delivered.

use store::{Db, Store, TABLE_SHARE};

/// No more keys are expected than this many for each that has come.
const TRUST: u64 = 32;
/// A forecast is made again once the keys have grown by this factor.
const BETWEEN_FORECASTS: u64 = 4;
/// Fewer keys than this have no more than a few segments.
const FEWEST: u64 = 2048;

#[derive(Clone, Copy, Default)]
struct Count {
    announced: u64,
    /// Those that have come, and those of them that had not expired.
    found: u64,
    kept: u64,
    /// How many had been kept at the last forecast.
    forecast_at: u64,
}

/// By database.
#[derive(Default)]
pub struct Forecast(Vec<Count>);

impl Forecast {
    pub fn announce(&mut self, db: Db, keys: u64) {
        self.0.resize(self.0.len().max(db.index() + 1), Count::default());
        self.0[db.index()].announced = keys;
    }

    #[inline]
    pub fn note_key(&mut self, db: u64, is_kept: bool) {
        if let Some(count) = self.0.get_mut(db as usize) {
            count.found += 1;
            count.kept += u64::from(is_kept);
        }
    }

    /// How many more keys the database should get, if it is time to say so again.
    pub fn take(&mut self, db: Db) -> Option<usize> {
        let is_due = |count: &&mut Count| count.kept >= FEWEST.max(BETWEEN_FORECASTS * count.forecast_at);
        let count = self.0.get_mut(db.index()).filter(is_due)?;
        count.forecast_at = count.kept;
        let for_each_kept = count.announced.saturating_sub(count.found) as f64 / count.found as f64;
        Some((for_each_kept.min(TRUST as f64) * count.kept as f64) as usize)
    }
}

/// How many more keys like those of the store would fit in `room`.
pub fn keys_fitting(store: &Store, room: usize) -> usize {
    let usage = store.usage();
    room / ((usage.pages + usage.heap) / store.len().max(1) + TABLE_SHARE)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The highest total that is forecast for a file of `keys` keys, of which one in `one_in` has not expired.
    fn highest(announced: u64, keys: u64, one_in: u64) -> u64 {
        let mut forecast = Forecast::default();
        forecast.announce(Db(1), announced);
        let totals = (0..keys).filter_map(|index| {
            forecast.note_key(1, index.is_multiple_of(one_in));
            forecast.take(Db(1)).map(|more| index / one_in + 1 + more as u64)
        });
        totals.max().unwrap_or(0)
    }

    #[test]
    fn a_file_is_believed_as_far_as_it_has_delivered() {
        assert!(highest(300_000, 300_000, 1).abs_diff(300_000) < 10);
        assert!(highest(300_000, 300_000, 3).abs_diff(100_000) < 100);
        assert!(highest(u64::MAX, 10_000, 1) <= 330_000);
        assert_eq!(highest(u64::MAX, 100, 1), 0);
    }
}
