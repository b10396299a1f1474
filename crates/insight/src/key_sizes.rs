//! How many values there are of each length, to a power of two. Only its shard writes, and anyone may read.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use store::{Db, Kind};

/// Bin 0 is for empty values, and bin n for lengths from 2^(n-1).
const BINS: usize = 40;

type Bins = [[AtomicUsize; BINS]; Kind::ALL.len()];

#[inline(always)]
fn bin(len: usize) -> usize {
    ((usize::BITS - len.leading_zeros()) as usize).min(BINS - 1)
}

/// The readers' view.
#[derive(Clone, Default)]
pub struct SizeCounts(Arc<Mutex<Vec<Option<Arc<Bins>>>>>);

impl SizeCounts {
    /// For each database, and each of [`Kind::ALL`]: the least length of each bin that has keys, with their number.
    pub fn sum<'a>(shards: impl Iterator<Item = &'a Self>) -> BTreeMap<Db, [BTreeMap<usize, usize>; Kind::ALL.len()]> {
        let mut sums = BTreeMap::<_, [BTreeMap<_, _>; _]>::new();
        for (db, bins) in shards.flat_map(|shard| shard.0.lock().clone().into_iter().enumerate()) {
            for (kind, bins) in bins.iter().flat_map(|bins| bins.iter().enumerate()) {
                for (bin, keys) in bins.iter().map(|keys| keys.load(Relaxed)).enumerate().filter(|it| it.1 > 0) {
                    *sums.entry(Db(db as u16)).or_default()[kind].entry(1 << bin >> 1).or_default() += keys;
                }
            }
        }
        sums
    }
}

#[derive(Default)]
pub struct KeySizes {
    by_db: Vec<Option<Arc<Bins>>>,
    shown: SizeCounts,
}

impl KeySizes {
    pub fn counts(&self) -> SizeCounts {
        self.shown.clone()
    }

    #[inline(always)]
    pub fn add(&mut self, db: Db, kind: Kind, len: usize) {
        self.change(db, kind, len, 1);
    }

    #[inline(always)]
    pub fn remove(&mut self, db: Db, kind: Kind, len: usize) {
        self.change(db, kind, len, -1);
    }

    /// Whether two lengths are in different bins.
    #[inline(always)]
    pub fn are_apart(a: usize, b: usize) -> bool {
        a ^ b > a & b
    }

    #[inline(always)]
    fn change(&mut self, db: Db, kind: Kind, len: usize, step: isize) {
        let bins = match self.by_db.get(db.index()) {
            Some(Some(bins)) => bins,
            _ => self.open(db),
        };
        let count = &bins[kind as usize][bin(len)];
        debug_assert!(step > 0 || count.load(Relaxed) > 0, "a key goes that was never counted");
        count.store(count.load(Relaxed).saturating_add_signed(step), Relaxed);
    }

    #[cold]
    fn open(&mut self, db: Db) -> &Arc<Bins> {
        let bins = Arc::new(std::array::from_fn(|_| std::array::from_fn(|_| AtomicUsize::new(0))));
        self.rearrange(db, |by_db| by_db[db.index()] = Some(bins));
        self.by_db[db.index()].as_ref().expect("it has just been set")
    }

    pub fn flush(&mut self, db: Db) {
        if self.by_db.get(db.index()).is_some_and(Option::is_some) {
            self.rearrange(db, |by_db| by_db[db.index()] = None);
        }
    }

    pub fn swap(&mut self, a: Db, b: Db) {
        self.rearrange(a.max(b), |by_db| by_db.swap(a.index(), b.index()));
    }

    fn rearrange(&mut self, highest: Db, change: impl FnOnce(&mut [Option<Arc<Bins>>])) {
        self.by_db.resize(self.by_db.len().max(highest.index() + 1), None);
        change(&mut self.by_db);
        self.shown.0.lock().clone_from(&self.by_db);
    }
}
