//! Finds the keys that are due.
//!
//! A segment's bounds, a bucket and its entries each take a cache miss, and under steady traffic a segment has only a key
//! or two that are due. So several segments go through those stages together.

use arrayvec::ArrayVec;

use super::bounds::Bounds;
use super::segment::{BUCKETS, Cell, Segment};
use super::{Position, Table};
use crate::entries::Entries;
use crate::pages::prefetch;
use crate::{Deadline, UnixMillis};

const SEGMENTS_AT_ONCE: usize = 12;
const BUCKETS_AT_ONCE: usize = 16;

fn bounds_of(segment: &mut Segment) -> &mut Bounds {
    segment.bounds.as_mut().expect("a segment in the tree has bounds")
}

impl Table {
    /// Reports the due entries of a few buckets in the segments that have waited longest. They stay in the table but
    /// leave the index: the caller must remove each, or call `keep_scheduled`.
    pub fn take_due(&mut self, now: UnixMillis, entries: &Entries, mut report: impl FnMut(Position)) {
        let mut segments = self.earliest.earliest_leaves::<SEGMENTS_AT_ONCE>();
        segments.iter().for_each(|&index| bounds_of(&mut self.segments[index]).prefetch_all());
        let mut buckets = ArrayVec::<_, { BUCKETS_AT_ONCE + BUCKETS }>::new();
        segments.retain(|&mut index| {
            let room = BUCKETS_AT_ONCE.saturating_sub(buckets.len());
            if room > 0 {
                for bucket in bounds_of(&mut self.segments[index]).take_due(now, room) {
                    prefetch(&self.segments[index].buckets()[bucket]);
                    buckets.push((index, bucket));
                }
            }
            room > 0
        });
        for bucket in buckets.iter().map(|&(index, bucket)| &self.segments[index].buckets()[bucket]) {
            bucket.volatile().for_each(|slot| prefetch(entries.arena.get(bucket.handle(slot)).as_ptr()));
        }
        for &(index, bucket) in &buckets {
            self.sift(index, bucket, now, entries, &mut report);
        }
        for index in segments {
            let earliest = self.segments[index].earliest();
            if !earliest.is_set() {
                self.segments[index].bounds = None;
                self.segments_with_bounds -= 1;
            }
            self.earliest.set(index, earliest);
        }
    }

    /// Reports a bucket's due entries, and bounds it by the others.
    #[inline(always)]
    fn sift(
        &mut self,
        index: usize,
        bucket: usize,
        now: UnixMillis,
        entries: &Entries,
        mut report: impl FnMut(Position),
    ) {
        let (slots, mut earliest) = (&self.segments[index].buckets()[bucket], Deadline::NEVER);
        for slot in slots.volatile() {
            let due = entries.header(slots.handle(slot)).due();
            if due.has_passed(now) {
                entries.arena.prefetch(slots.handle(slot));
                report(Position::new(index, (Cell::new(bucket, slot), slots.handle(slot))));
            } else {
                earliest = earliest.min(due);
            }
        }
        if earliest.is_set() {
            bounds_of(&mut self.segments[index]).lower(bucket, earliest);
        }
    }
}
