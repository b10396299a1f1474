//! Visiting a table's entries: in order for SCAN, or for eviction.

use rand::RngExt;
use rand::rngs::SmallRng;

use super::segment::{BUCKETS, Cell};
use super::{Position, Table};
use crate::arena::Handle;
use crate::entries::Entries;
use crate::pages::prefetch;

/// How far a scan has come.
///
/// A scan goes through keys by home bucket, and within that by place. Both depend on the key's hash alone, so a key
/// that stays in the table is visited however segments split and merge meanwhile. A merge can repeat some keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cursor {
    home: u8,
    place: u32,
}

impl Cursor {
    pub const BITS: u32 = 39;

    /// Any bits make a valid cursor; those above [`Self::BITS`] are ignored.
    pub fn from_bits(bits: u64) -> Self {
        Self { home: ((bits >> 32) as usize % BUCKETS) as u8, place: bits as u32 }
    }

    pub fn bits(self) -> u64 {
        u64::from(self.home) << 32 | u64::from(self.place)
    }
}

/// How far the eviction sweep has come. It takes a few buckets from each segment in turn, so that all segments lose
/// keys at the same pace.
#[derive(Clone, Copy, Default)]
pub(crate) struct Hand {
    segment: usize,
    bucket: usize,
}

impl Hand {
    const BUCKETS: usize = 4;

    fn buckets(self) -> std::ops::Range<usize> {
        self.bucket..self.bucket + Self::BUCKETS
    }

    fn next(self, segments: usize) -> Self {
        if self.segment + 1 < segments {
            Self { segment: self.segment + 1, ..self }
        } else {
            Self { segment: 0, bucket: self.buckets().end % BUCKETS }
        }
    }
}

impl Table {
    /// Visits about seven entries. Returns where to go on, or `None` at the end.
    pub fn scan(&self, cursor: Cursor, entries: &Entries, mut visit: impl FnMut(Position)) -> Option<Cursor> {
        let (index, segment) = self.segment_at(cursor.place)?;
        let hash_of = |handle| entries.hash(handle);
        segment.visit_home(cursor.home.into(), hash_of, |cell, handle| visit(Position::new(index, (cell, handle))));
        match segment.end() {
            Some(place) => Some(Cursor { place, ..cursor }),
            None => (usize::from(cursor.home) + 1 < BUCKETS).then(|| Cursor { home: cursor.home + 1, place: 0 }),
        }
    }

    /// Adds the entries of the segment that holds `place` to `out`. Returns where the next segment starts.
    pub fn segment_handles(&self, place: u32, out: &mut Vec<Handle>) -> Option<u32> {
        let (_, segment) = self.segment_at(place)?;
        segment.cells().for_each(|(_, handle)| out.push(handle));
        segment.end()
    }

    /// Adds to `out` the entries that `dismantle_segment` would take next.
    pub fn last_segment_handles(&self, out: &mut Vec<Handle>) {
        let Some(segment) = self.segments.last() else { return };
        segment.cells().for_each(|(_, handle)| out.push(handle));
    }

    pub fn positions(&self) -> impl Iterator<Item = Position> {
        let segments = self.segments.iter().enumerate();
        segments.flat_map(|(index, segment)| segment.cells().map(move |cell| Position::new(index, cell)))
    }

    /// The entries in the expires table, from a bounded number of segments. Their order follows from their hashes,
    /// so the first ones are a fair sample.
    pub fn some_scheduled(&self) -> impl Iterator<Item = Handle> {
        const MAX_SEGMENTS: usize = 128;
        let segments = self.segments.iter().filter(|segment| segment.volatile > 0).take(MAX_SEGMENTS);
        let buckets = segments.flat_map(|segment| segment.buckets());
        buckets.flat_map(|bucket| bucket.volatile().map(|slot| bucket.handle(slot)))
    }

    /// Moves the hand on to the next few buckets that have entries, and visits those. With `volatile`, only entries in
    /// the expires table count. There must be some.
    #[inline]
    pub fn sweep(&mut self, volatile: bool, mut visit: impl FnMut(Position)) {
        let hand = &mut self.hand;
        let mut has_visited = false;
        while !has_visited {
            *hand = hand.next(self.segments.len());
            let ahead = hand.next(self.segments.len()).next(self.segments.len());
            self.segments[ahead.segment].buckets()[ahead.buckets()].iter().for_each(|bucket| prefetch(bucket));
            for index in hand.buckets() {
                let bucket = &self.segments[hand.segment].buckets()[index];
                for slot in if volatile { bucket.volatile() } else { bucket.occupied() } {
                    visit(Position::new(hand.segment, (Cell::new(index, slot), bucket.handle(slot))));
                    has_visited = true;
                }
            }
        }
    }

    /// Visits the entries of the first bucket that has any, from a random one on. With `volatile`, only entries in
    /// the expires table count. All segments have as many buckets, so each entry is about as likely as another.
    pub fn sample(&self, volatile: bool, rng: &mut SmallRng, mut visit: impl FnMut(Position)) {
        if self.segments.is_empty() {
            return;
        }
        let first = rng.random_range(0..self.segments.len() * BUCKETS);
        for index in (first / BUCKETS..self.segments.len()).chain(0..first / BUCKETS) {
            let segment = &self.segments[index];
            if segment.len == 0 || (volatile && segment.volatile == 0) {
                continue;
            }
            for bucket_index in (0..BUCKETS).map(|step| (first + step) % BUCKETS) {
                let bucket = &segment.buckets()[bucket_index];
                let mut slots = if volatile { bucket.volatile() } else { bucket.occupied() }.peekable();
                if slots.peek().is_some() {
                    let position = |slot| Position::new(index, (Cell::new(bucket_index, slot), bucket.handle(slot)));
                    return slots.for_each(|slot| visit(position(slot)));
                }
            }
        }
    }
}
