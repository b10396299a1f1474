//! A run on the heap, with spare room at either end so that a queue moves no bytes.

use std::ops::Range;

use super::End;
use super::run::{self, Run, RunMut};
use crate::allocation_size;
use crate::shared::SharedBytes;

/// Below this, slack is not worth a new allocation.
const SMALLEST_TO_SHRINK: usize = 256;
/// Larger allocations have pages of their own, so moving them would gain nothing.
const LARGEST_TO_DEFRAGMENT: usize = 512 << 10;

/// A clone shares the bytes until either changes.
#[derive(Clone, Default)]
pub struct Buffer {
    bytes: SharedBytes,
    used: Range<usize>,
    count: usize,
}

impl Buffer {
    pub fn new(run: Run) -> Self {
        let mut bytes = Vec::with_capacity(allocation_size(run.bytes.len()));
        bytes.extend_from_slice(run.bytes);
        bytes.resize(allocation_size(run.bytes.len()), 0);
        Self { bytes: bytes.into_boxed_slice().into(), used: 0..run.bytes.len(), count: run.count }
    }

    /// A run of one item, laid out in the item's own allocation.
    pub fn adopt(mut item: Vec<u8>) -> Self {
        let (len, capacity) = (item.len(), allocation_size(1 + run::size(item.len())));
        item.reserve_exact(capacity - len);
        item.resize(capacity, 0);
        item.copy_within(..len, run::first_offset(len));
        let mut buffer = Self { bytes: item.into_boxed_slice().into(), used: 0..0, count: 0 };
        buffer.reserve(buffer.run().edge(End::Back), false, len);
        buffer
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.count
    }

    /// The bytes in use.
    #[inline]
    pub fn size(&self) -> usize {
        self.used.len()
    }

    /// Its capacity is always a size that the allocator gives without rounding.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.bytes.len() + self.bytes.overhead()
    }

    /// Moves to a new allocation that fits. Returns the bytes copied.
    pub fn defragment(&mut self) -> usize {
        if self.bytes.len() > LARGEST_TO_DEFRAGMENT {
            return 0;
        }
        *self = Self::new(self.run());
        self.size()
    }

    /// Lays `head` and `tail` out afresh around a gap, with all the spare room at one end.
    #[cold]
    fn rearrange(&mut self, head: Range<usize>, tail: Range<usize>, size: usize, spare_at: End) {
        let capacity = if self.suits(size) { self.bytes.len() } else { allocation_size(size) };
        let start = if spare_at == End::Front { capacity - size } else { 0 };
        let tail_start = start + size - tail.len();
        if capacity != self.bytes.len() || self.bytes.is_shared() {
            let mut bytes = vec![0; capacity].into_boxed_slice();
            bytes[start..][..head.len()].copy_from_slice(&self.bytes[head]);
            bytes[tail_start..][..tail.len()].copy_from_slice(&self.bytes[tail]);
            self.bytes = bytes.into();
        } else if spare_at == End::Front {
            self.bytes.make_mut().copy_within(tail, tail_start);
            self.bytes.make_mut().copy_within(head, start);
        } else {
            self.bytes.make_mut().copy_within(head, start);
            self.bytes.make_mut().copy_within(tail, tail_start);
        }
        self.used = start..start + size;
    }

    #[inline]
    fn suits(&self, size: usize) -> bool {
        size <= self.bytes.len() && self.bytes.len() <= SMALLEST_TO_SHRINK.max(4 * size)
    }
}

impl RunMut for Buffer {
    #[inline]
    fn run(&self) -> Run<'_> {
        Run { bytes: &self.bytes[self.used.clone()], count: self.count }
    }

    #[inline]
    fn splice(&mut self, range: Range<usize>, len: usize, count: usize) -> &mut [u8] {
        let Range { start, end } = self.used;
        let (head, tail) = (start..start + range.start, start + range.end..end);
        let size = head.len() + len + tail.len();
        let (shorter, room) =
            if head.len() < tail.len() { (End::Front, end) } else { (End::Back, self.bytes.len() - start) };
        if size > room || !self.suits(size) {
            self.rearrange(head, tail, size, shorter);
        } else if shorter == End::Front {
            self.used.start = end - size;
            if !head.is_empty() {
                self.bytes.make_mut().copy_within(head, end - size);
            }
        } else {
            self.used.end = start + size;
            if !tail.is_empty() {
                self.bytes.make_mut().copy_within(tail, head.end + len);
            }
        }
        self.count = count;
        &mut self.bytes.make_mut()[self.used.start + range.start..][..len]
    }
}
