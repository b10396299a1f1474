//! A fixed-size hash table of 128 buckets, each one cache line.

use bytemuck::{Pod, Zeroable};
use wide::u8x16;

use super::bounds::Bounds;
use crate::arena::Handle;
use crate::pages::{Page, PageSize, prefetch};
use crate::{Deadline, KeyHash};

pub(super) const BUCKETS: usize = 128;
const SLOTS: usize = 12;
const ALL_SLOTS: u32 = (1 << SLOTS) - 1;
/// A segment splits when it holds this many keys: 7/8 of its slots.
pub(super) const MAX_LEN: usize = BUCKETS * SLOTS * 7 / 8;
/// A key whose home bucket is full moves on by one of these odd steps, chosen by its tag. Several keep clusters
/// short; few let SCAN follow them all.
const STRIDES: [usize; 4] = [1, 3, 5, 7];

const VOLATILE_SHIFT: usize = 0;
const DISPLACED_SHIFT: usize = 12;
const OVERFLOW_SHIFT: usize = 24;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct Bucket {
    tags: [u8; SLOTS],
    /// A bit per slot for "has a deadline", a bit per slot for "is not in its home bucket", and a count of the keys
    /// that passed this bucket because it was full. The count sticks at 255.
    state: u32,
    handles: [Handle; SLOTS],
}

/// Slots of a bucket, as a bit set.
#[derive(Clone, Copy)]
pub(crate) struct Slots(u32);

impl Iterator for Slots {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        let slot = (self.0 != 0).then(|| self.0.trailing_zeros() as usize)?;
        self.0 &= self.0 - 1;
        Some(slot)
    }
}

impl Bucket {
    #[inline]
    pub fn matching(&self, tag: u8) -> Slots {
        let head = bytemuck::bytes_of(self).first_chunk().expect("a bucket is 64 bytes");
        Slots(u8x16::from_array(*head).simd_eq(u8x16::splat(tag)).to_bitmask() & ALL_SLOTS)
    }

    #[inline]
    pub fn occupied(&self) -> Slots {
        Slots(!self.matching(0).0 & ALL_SLOTS)
    }

    #[inline]
    pub fn volatile(&self) -> Slots {
        Slots(self.state >> VOLATILE_SHIFT & ALL_SLOTS)
    }

    #[inline]
    pub fn handle(&self, slot: usize) -> Handle {
        self.handles[slot]
    }

    fn displaced(&self) -> Slots {
        Slots(self.state >> DISPLACED_SHIFT & ALL_SLOTS)
    }

    #[inline]
    fn overflow(&self) -> u32 {
        self.state >> OVERFLOW_SHIFT
    }

    fn count_overflow(&mut self, change: i32) {
        if self.overflow() < 255 {
            self.state = self.state.wrapping_add_signed(change << OVERFLOW_SHIFT);
        }
    }
}

/// A slot within a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cell {
    pub bucket: u8,
    pub slot: u8,
}

impl Cell {
    #[inline]
    pub fn new(bucket: usize, slot: usize) -> Self {
        Self { bucket: bucket as u8, slot: slot as u8 }
    }
}

pub(crate) struct Segment {
    page: Page,
    /// Absent until the first deadline.
    pub bounds: Option<Bounds>,
    /// It holds the places that share their first `depth` bits with `start`.
    pub start: u32,
    pub len: u16,
    /// How many of its entries have a deadline.
    pub volatile: u16,
    pub depth: u8,
}

#[inline]
fn probe(home: usize, stride: usize) -> impl Iterator<Item = usize> {
    (0..BUCKETS).map(move |step| (home + step * stride) % BUCKETS)
}

#[inline]
fn probe_for(hash: KeyHash) -> impl Iterator<Item = usize> {
    probe(hash.home(), STRIDES[usize::from(hash.tag()) % STRIDES.len()])
}

/// Where the search for a key begins.
#[derive(Clone, Copy)]
pub(crate) struct Home<'a> {
    segment: &'a Segment,
    bucket: &'a Bucket,
}

impl Home<'_> {
    #[inline(always)]
    pub fn prefetch(self) {
        prefetch(self.bucket);
    }

    /// For a key that may be about to be inserted with a deadline.
    #[inline(always)]
    pub fn prefetch_bound(self, hash: KeyHash) {
        self.segment.bounds.iter().for_each(|bounds| bounds.prefetch(hash.home()));
    }

    #[inline(always)]
    pub fn load(self) -> u32 {
        self.bucket.state
    }

    /// The first entry with the key's tag.
    #[inline(always)]
    pub fn likely_entry(self, hash: KeyHash) -> Option<(Cell, Handle)> {
        match self.bucket.matching(hash.tag()).next() {
            Some(slot) => Some((Cell::new(hash.home(), slot), self.bucket.handle(slot))),
            None if self.bucket.overflow() == 0 => None,
            None => self.segment.find_displaced(hash),
        }
    }
}

impl Segment {
    #[inline(always)]
    pub fn home_of(&self, hash: KeyHash) -> Home<'_> {
        Home { segment: self, bucket: &self.buckets()[hash.home()] }
    }

    pub fn new(start: u32, depth: u8) -> Self {
        let mut segment = Self { page: Page::new(PageSize::Segment), bounds: None, start, len: 0, volatile: 0, depth };
        segment.clear();
        segment
    }

    pub fn clear(&mut self) {
        self.page.fill(0);
        (self.bounds, self.len, self.volatile) = (None, 0, 0);
    }

    /// The number of places that it covers.
    pub fn width(&self) -> u64 {
        1 << (32 - self.depth)
    }

    /// The first place of the next segment, if there is one.
    pub fn end(&self) -> Option<u32> {
        u32::try_from(u64::from(self.start) + self.width()).ok()
    }

    #[inline]
    pub fn buckets(&self) -> &[Bucket; BUCKETS] {
        bytemuck::from_bytes(&self.page)
    }

    #[inline]
    fn buckets_mut(&mut self) -> &mut [Bucket; BUCKETS] {
        bytemuck::from_bytes_mut(&mut self.page)
    }

    #[inline(always)]
    pub fn find(&self, hash: KeyHash, mut is_wanted: impl FnMut(Handle) -> bool) -> Option<(Cell, Handle)> {
        let buckets = self.buckets();
        for index in probe_for(hash) {
            let bucket = &buckets[index];
            for slot in bucket.matching(hash.tag()) {
                if is_wanted(bucket.handle(slot)) {
                    return Some((Cell::new(index, slot), bucket.handle(slot)));
                }
            }
            if bucket.overflow() == 0 {
                break;
            }
        }
        None
    }

    #[cold]
    fn find_displaced(&self, hash: KeyHash) -> Option<(Cell, Handle)> {
        self.find(hash, |_| true)
    }

    /// The key must be absent, and the segment not full.
    #[inline]
    pub fn insert(&mut self, hash: KeyHash, handle: Handle) -> Cell {
        self.len += 1;
        let buckets = self.buckets_mut();
        for index in probe_for(hash) {
            let bucket = &mut buckets[index];
            if let Some(slot) = bucket.matching(0).next() {
                (bucket.tags[slot], bucket.handles[slot]) = (hash.tag(), handle);
                bucket.state |= u32::from(index != hash.home()) << (DISPLACED_SHIFT + slot);
                return Cell::new(index, slot);
            }
            bucket.count_overflow(1);
        }
        unreachable!("a segment splits before it is full")
    }

    /// `hash` is called only for a key that is not in its home bucket.
    #[inline]
    pub fn remove(&mut self, cell: Cell, hash: impl FnOnce() -> KeyHash) {
        self.len -= 1;
        let (index, slot) = (usize::from(cell.bucket), usize::from(cell.slot));
        self.volatile -= u16::from(self.is_volatile(cell));
        let buckets = self.buckets_mut();
        let was_displaced = buckets[index].displaced().0 & 1 << slot != 0;
        buckets[index].tags[slot] = 0;
        buckets[index].state &= !(1 << (VOLATILE_SHIFT + slot) | 1 << (DISPLACED_SHIFT + slot));
        if was_displaced {
            for passed in probe_for(hash()).take_while(|&passed| passed != index) {
                buckets[passed].count_overflow(-1);
            }
        }
    }

    #[inline]
    fn is_volatile(&self, cell: Cell) -> bool {
        self.buckets()[usize::from(cell.bucket)].volatile().0 & 1 << cell.slot != 0
    }

    /// The entry in `cell`, if there is one.
    pub fn handle(&self, cell: Cell) -> Option<Handle> {
        let (bucket, slot) = (&self.buckets()[usize::from(cell.bucket)], usize::from(cell.slot));
        (bucket.tags[slot] != 0).then(|| bucket.handle(slot))
    }

    #[inline]
    pub fn set_handle(&mut self, cell: Cell, handle: Handle) {
        self.buckets_mut()[usize::from(cell.bucket)].handles[usize::from(cell.slot)] = handle;
    }

    /// Records when the entry in `cell` is due. A later time than before leaves the bucket's bound too early, which
    /// costs one wasted look at the bucket.
    #[inline]
    pub fn set_due(&mut self, cell: Cell, due: Deadline) {
        let (index, bit) = (usize::from(cell.bucket), 1 << (VOLATILE_SHIFT + usize::from(cell.slot)));
        self.volatile = self.volatile + u16::from(due.is_set()) - u16::from(self.is_volatile(cell));
        if due.is_set() {
            self.buckets_mut()[index].state |= bit;
            self.bounds.get_or_insert_with(|| Bounds::new(due)).lower(index, due);
        } else {
            self.buckets_mut()[index].state &= !bit;
        }
    }

    pub fn earliest(&self) -> Deadline {
        self.bounds.as_ref().map_or(Deadline::NEVER, Bounds::earliest)
    }

    pub fn cells(&self) -> impl Iterator<Item = (Cell, Handle)> {
        self.buckets().iter().enumerate().flat_map(|(index, bucket)| {
            bucket.occupied().map(move |slot| (Cell::new(index, slot), bucket.handle(slot)))
        })
    }

    /// Visits each entry whose home is bucket `home`, wherever it lies.
    pub fn visit_home(&self, home: usize, hash_of: impl Fn(Handle) -> KeyHash, mut visit: impl FnMut(Cell, Handle)) {
        let buckets = self.buckets();
        let first = &buckets[home];
        for slot in Slots(first.occupied().0 & !first.displaced().0) {
            visit(Cell::new(home, slot), first.handle(slot));
        }
        for (choice, &stride) in STRIDES.iter().enumerate() {
            let steps = probe(home, stride).zip(probe(home, stride).skip(1));
            for (_, index) in steps.take_while(|&(passed, _)| buckets[passed].overflow() > 0) {
                let bucket = &buckets[index];
                for slot in bucket.displaced() {
                    let follows_stride = usize::from(bucket.tags[slot]) % STRIDES.len() == choice;
                    if follows_stride && hash_of(bucket.handle(slot)).home() == home {
                        visit(Cell::new(index, slot), bucket.handle(slot));
                    }
                }
            }
        }
    }
}
