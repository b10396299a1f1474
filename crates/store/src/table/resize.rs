//! Splitting and merging segments.

use super::Table;
use super::segment::{MAX_LEN, Segment};
use crate::Deadline;
use crate::arena::Handle;
use crate::entries::Entries;
use crate::hash::share_below;

/// Two segments merge when together they hold no more than this, which leaves room before the next split.
const MERGE_LEN: usize = MAX_LEN * 5 / 6;
/// A table that has only grown averages about 0.69 of `MAX_LEN` per segment.
const SPARSE_LEN: usize = MAX_LEN / 2;

impl Table {
    #[cold]
    pub(super) fn add_first_segment(&mut self) {
        (self.directory, self.depths) = (vec![0], vec![0; 33]);
        self.add_segment(Segment::new(0, 0));
    }

    #[cold]
    pub(super) fn split(&mut self, index: usize, entries: &Entries) {
        let Segment { start, depth, .. } = self.segments[index];
        if self.directory.len() == 1 << depth {
            self.directory = self.directory.iter().flat_map(|&segment| [segment; 2]).collect();
        }
        let handles = self.drain(index);
        self.set_depth(index, depth + 1);
        self.add_segment(Segment::new(start + (1 << (31 - depth)), depth + 1));
        self.refill(&handles, entries);
        self.refresh(index);
        self.refresh(self.segments.len() - 1);
    }

    /// Splits some of the segments from `place` on that would split on the way to `keys` keys. Returns where to go on.
    pub fn grow_toward(&mut self, keys: usize, mut place: u32, entries: &Entries) -> Option<u32> {
        const STEPS: usize = 32;
        let mut moved = 0;
        for _ in 0..STEPS {
            let (index, segment) = self.segment_at(place)?;
            let start = u64::from(segment.start);
            if (share_below(start + segment.width()) - share_below(start)) * keys as f64 <= MAX_LEN as f64 {
                place = segment.end()?;
            } else if moved < MAX_LEN {
                moved += usize::from(segment.len);
                self.split(index, entries);
            }
        }
        Some(place)
    }

    pub fn is_sparse(&self) -> bool {
        self.len < self.segments.len().saturating_sub(1) * SPARSE_LEN || (self.len == 0 && !self.segments.is_empty())
    }

    /// Merges one pair of segments. Returns false if no pair is small enough.
    pub fn shrink(&mut self, entries: &Entries) -> bool {
        if self.len == 0 && self.segments.len() == 1 {
            *self = Self::default();
            return true;
        }
        for _ in 0..self.segments.len() {
            self.merge_cursor = (self.merge_cursor + 1) % self.segments.len();
            let low = &self.segments[self.merge_cursor];
            let is_lower_half = low.depth > 0 && u64::from(low.start) & low.width() == 0;
            if let Some((high_index, high)) = low.end().and_then(|end| self.segment_at(end))
                && is_lower_half
                && high.depth == low.depth
                && usize::from(low.len + high.len) <= MERGE_LEN
            {
                self.merge(self.merge_cursor, high_index, entries);
                return true;
            }
        }
        false
    }

    fn merge(&mut self, low: usize, high: usize, entries: &Entries) {
        let mut handles = self.drain(low);
        handles.append(&mut self.drain(high));
        self.set_depth(low, self.segments[low].depth - 1);
        self.claim_directory(low);
        self.refill(&handles, entries);
        self.refresh(low);
        self.remove_segment(high);
    }

    fn add_segment(&mut self, segment: Segment) {
        self.depths[usize::from(segment.depth)] += 1;
        self.segments.push(segment);
        self.claim_directory(self.segments.len() - 1);
    }

    /// The segment must be drained, and no longer in the directory.
    fn remove_segment(&mut self, index: usize) {
        let removed = self.segments.swap_remove(index);
        self.depths[usize::from(removed.depth)] -= 1;
        let last = self.segments.len();
        if index < last {
            self.claim_directory(index);
            self.earliest.set(index, self.earliest.get(last));
        }
        self.earliest.set(last, Deadline::NEVER);
        self.earliest.shrink_to(last);
        if self.depths[self.directory.len().ilog2() as usize] == 0 {
            self.directory = self.directory.iter().step_by(2).copied().collect();
            self.segments.shrink_to(2 * last);
        }
    }

    fn set_depth(&mut self, index: usize, depth: u8) {
        self.depths[usize::from(self.segments[index].depth)] -= 1;
        self.depths[usize::from(depth)] += 1;
        self.segments[index].depth = depth;
    }

    fn claim_directory(&mut self, index: usize) {
        let Segment { start, depth, .. } = self.segments[index];
        let (first, count) = (self.directory_index(start), self.directory.len() >> depth);
        self.directory[first..first + count].fill(index as u32);
    }

    fn drain(&mut self, index: usize) -> Vec<Handle> {
        let segment = &mut self.segments[index];
        let mut handles = Vec::with_capacity(MAX_LEN);
        segment.cells().for_each(|(_, handle)| handles.push(handle));
        self.segments_with_bounds -= usize::from(segment.bounds.is_some());
        segment.clear();
        handles
    }

    fn refill(&mut self, handles: &[Handle], entries: &Entries) {
        for handle in entries.prefetched(handles) {
            let hash = entries.hash(handle);
            let index = self.directory[self.directory_index(hash.place())];
            let segment = &mut self.segments[index as usize];
            let cell = segment.insert(hash, handle);
            segment.set_due(cell, entries.header(handle).due());
        }
    }

    /// Enters a refilled segment in the expires table.
    fn refresh(&mut self, index: usize) {
        self.segments_with_bounds += usize::from(self.segments[index].bounds.is_some());
        self.earliest.set(index, self.segments[index].earliest());
    }

    /// Takes the entries of one segment out of a table that is being thrown away.
    pub fn dismantle_segment(&mut self) -> Option<Vec<Handle>> {
        let handles = self.drain(self.segments.len().checked_sub(1)?);
        self.segments.pop();
        self.len -= handles.len();
        Some(handles)
    }
}
