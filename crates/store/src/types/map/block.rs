//! A run of records behind a directory. It is the whole of a packed value, and a leaf of a large one.
//!
//! ```text
//! count:2   tags:1 each   ends:2 each   records
//! ```
//!
//! A tag is one byte of a key's hash, so a search compares many keys at once and reads almost no record but the right
//! one. The ends give any record in O(1), for binary search and random choice. An empty block is no bytes.

use std::hash::{BuildHasher, Hasher};
use std::ops::Range;

use wide::u8x16;

use super::holder::Buffer;
use super::outside::{NOTHING, Outside};
use super::record::Stored;
use crate::allocation_size;
use crate::entries::are_equal;

pub const COUNT_SIZE: usize = 2;
/// A record's tag and end.
pub const DIRECTORY_ENTRY: usize = 3;

#[derive(Clone, Copy, Default)]
pub struct Tag(u8);

impl Tag {
    /// Tags need no secret seed: a block is short, and equal tags only make its search linear.
    #[inline(always)]
    pub fn of(key: &[u8]) -> Self {
        const HASHER: ahash::RandomState = ahash::RandomState::with_seeds(1, 2, 3, 4);
        let mut hasher = HASHER.build_hasher();
        hasher.write(key);
        Self((hasher.finish().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Block<'a> {
    /// The tags come first. What follows them is included so that they can be read 32 at a time.
    tags: &'a [u8],
    ends: &'a [[u8; 2]],
    records: &'a [u8],
}

impl<'a> Block<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        // The count is big-endian, which leaves the first byte's top bit to mark a set of integers.
        let Some((&count, tags)) = bytes.split_first_chunk() else { return Self::default() };
        let count = usize::from(u16::from_be_bytes(count));
        let (ends, records) = tags[count..].split_at(2 * count);
        Self { tags, ends: ends.as_chunks().0, records }
    }

    #[inline]
    pub fn len(self) -> usize {
        self.ends.len()
    }

    #[inline]
    fn start(self, index: usize) -> usize {
        index.checked_sub(1).map_or(0, |previous| u16::from_le_bytes(self.ends[previous]).into())
    }

    #[inline]
    pub fn record(self, index: usize) -> &'a [u8] {
        &self.records[self.start(index)..self.start(index + 1)]
    }

    #[inline(always)]
    pub fn get(self, index: usize) -> Stored<'a> {
        Stored::read(self.record(index))
    }

    #[inline(always)]
    pub fn find(self, tag: Tag, key: &[u8], outside: &Outside) -> Option<usize> {
        let mut first = 0;
        while first < self.len() {
            let mut matches = self.matching(tag, first);
            while matches != 0 {
                let index = first + matches.trailing_zeros() as usize;
                if index >= self.len() {
                    return None;
                } else if are_equal(self.get(index).key.resolve(outside), key) {
                    return Some(index);
                }
                matches &= matches - 1;
            }
            first += 32;
        }
        None
    }

    /// For one that keeps nothing outside.
    pub fn has_duplicate(self) -> bool {
        let first_of = |index: usize| self.find(Tag(self.tags[index]), self.get(index).key.resolve(&NOTHING), &NOTHING);
        (1..self.len()).any(|index| first_of(index) != Some(index))
    }

    /// A bit for each of the 32 bytes from `first` on that equals `tag`.
    #[inline(always)]
    fn matching(self, tag: Tag, first: usize) -> u32 {
        let in_half = |tags: [u8; 16]| u8x16::from_array(tags).simd_eq(u8x16::splat(tag.0)).to_bitmask();
        match self.tags[first..].first_chunk::<32>() {
            Some(&tags) => {
                let [low, high] = bytemuck::cast(tags);
                in_half(low) | in_half(high) << 16
            }
            // So short a block has only a few records.
            None => self.tags[..self.len()].iter().rfold(0, |bits, &byte| bits << 1 | u32::from(byte == tag.0)),
        }
    }

    /// The number of leading records that `is_before` holds for. It must hold for no later one.
    #[inline]
    pub fn partition_point(self, mut is_before: impl FnMut(Stored<'a>) -> bool) -> usize {
        let Range { mut start, mut end } = 0..self.len();
        while start < end {
            let middle = start.midpoint(end);
            (start, end) = if is_before(self.get(middle)) { (middle + 1, end) } else { (start, middle) };
        }
        start
    }

    /// The block's size in bytes once `record` has been added, or has replaced another.
    #[inline]
    pub fn size_with(self, record: &Stored, replaced: Option<usize>) -> usize {
        let size = COUNT_SIZE + DIRECTORY_ENTRY * self.len() + self.records.len() + record.size();
        replaced.map_or(size + DIRECTORY_ENTRY, |index| size - self.record(index).len())
    }

    /// The chosen records, as [`build`] takes them.
    pub fn pick(self, indexes: impl Iterator<Item = usize> + Clone) -> impl Iterator<Item = (Tag, &'a [u8])> + Clone {
        indexes.map(move |index| self.tagged(index))
    }

    #[inline]
    pub fn tagged(self, index: usize) -> (Tag, &'a [u8]) {
        (Tag(self.tags[index]), self.record(index))
    }
}

pub fn join(first: Block, second: Block) -> Vec<u8> {
    let (count, mut block) = (first.len() + second.len(), Vec::new());
    if count > 0 {
        block.reserve_exact(allocation_size(
            COUNT_SIZE + DIRECTORY_ENTRY * count + first.records.len() + second.records.len(),
        ));
        let tags = [first, second].map(|half| &half.tags[..half.len()]);
        let ends = [first, second].map(|half| half.ends.as_flattened());
        let parts = [&(count as u16).to_be_bytes(), tags[0], tags[1], ends[0], ends[1], first.records, second.records];
        parts.into_iter().for_each(|part| block.extend_from_slice(part));
        let records = COUNT_SIZE + DIRECTORY_ENTRY * count;
        add_to_ends(&mut block[records - ends[1].len()..records], first.records.len() as u16);
    }
    block
}

#[inline(always)]
fn add_to_ends(ends: &mut [u8], change: u16) {
    for end in ends.as_chunks_mut().0 {
        *end = u16::from_le_bytes(*end).wrapping_add(change).to_le_bytes();
    }
}

pub fn build<'a>(records: impl Iterator<Item = (Tag, &'a [u8])> + Clone) -> Vec<u8> {
    let (count, size) = records.clone().fold((0, 0), |(count, size), (_, record)| (count + 1, size + record.len()));
    let mut block = Vec::new();
    if count > 0 {
        let bytes = block.set_size(COUNT_SIZE + DIRECTORY_ENTRY * count + size);
        bytes[..COUNT_SIZE].copy_from_slice(&(count as u16).to_be_bytes());
        let (tags, rest) = bytes[COUNT_SIZE..].split_at_mut(count);
        let (ends, bodies) = rest.split_at_mut(2 * count);
        let mut end = 0;
        for (index, (tag, record)) in records.enumerate() {
            bodies[end..end + record.len()].copy_from_slice(record);
            end += record.len();
            tags[index] = tag.0;
            ends.as_chunks_mut().0[index] = (end as u16).to_le_bytes();
        }
    }
    block
}

/// A change to a block.
#[derive(Clone)]
pub enum Edit<'a> {
    Insert(usize, Tag, Stored<'a>),
    /// The key stays the same.
    Replace(usize, Stored<'a>),
    /// Replaces the record at `from`, and puts it before the one that is now at `before`.
    Move {
        from: usize,
        before: usize,
        record: Stored<'a>,
    },
    Remove(Range<usize>),
}

impl Edit<'_> {
    /// The change in the number of records.
    #[inline]
    pub fn growth(&self) -> isize {
        match self {
            Self::Insert(..) => 1,
            Self::Replace(..) | Self::Move { .. } => 0,
            Self::Remove(range) => -(range.len() as isize),
        }
    }

    #[inline]
    pub fn apply(self, buffer: &mut impl Buffer) {
        let block = Block::new(buffer.bytes());
        match self {
            Self::Insert(index, tag, record) => splice(buffer, index..index, tag, record),
            Self::Replace(index, record) if block.record(index).len() == record.size() => {
                let start = COUNT_SIZE + DIRECTORY_ENTRY * block.len() + block.start(index);
                record.write(&mut buffer.bytes_mut()[start..start + record.size()]);
            }
            Self::Replace(index, record) => {
                let tag = Tag(block.tags[index]);
                splice(buffer, index..index + 1, tag, record);
            }
            Self::Move { from, before, record } => {
                Self::Replace(from, record).apply(buffer);
                shift(buffer.bytes_mut(), from, before);
            }
            Self::Remove(range) if range.len() == block.len() => _ = buffer.set_size(0),
            Self::Remove(range) => cut(buffer, range),
        }
    }
}

/// Where the tags, the ends and the bodies of some records lie in a block of `count` records.
#[inline(always)]
fn spans(count: usize, indexes: Range<usize>, bodies: Range<usize>) -> [Range<usize>; 3] {
    let (ends, records) = (COUNT_SIZE + count, COUNT_SIZE + DIRECTORY_ENTRY * count);
    [
        COUNT_SIZE + indexes.start..COUNT_SIZE + indexes.end,
        ends + 2 * indexes.start..ends + 2 * indexes.end,
        records + bodies.start..records + bodies.end,
    ]
}

/// Removes some records, but not all.
fn cut(buffer: &mut impl Buffer, removed: Range<usize>) {
    let block = Block::new(buffer.bytes());
    let (count, gone, bodies) = (block.len(), removed.len(), block.start(removed.start)..block.start(removed.end));
    let ([tags, ends, bodies], bytes) = (spans(count, removed, bodies), buffer.bytes_mut());
    bytes[..COUNT_SIZE].copy_from_slice(&((count - gone) as u16).to_be_bytes());
    add_to_ends(&mut bytes[ends.end..COUNT_SIZE + DIRECTORY_ENTRY * count], (bodies.len() as u16).wrapping_neg());
    bytes.copy_within(tags.end..ends.start, tags.start);
    bytes.copy_within(ends.end..bodies.start, ends.start - gone);
    bytes.copy_within(bodies.end.., bodies.start - DIRECTORY_ENTRY * gone);
    let size = bytes.len() - DIRECTORY_ENTRY * gone - bodies.len();
    buffer.set_size(size);
}

/// Puts a record in the place of one or none.
#[inline]
fn splice(buffer: &mut impl Buffer, replaced: Range<usize>, tag: Tag, record: Stored) {
    let block = Block::new(buffer.bytes());
    let (index, old_body) = (replaced.start, block.start(replaced.start)..block.start(replaced.end));
    let (body, count) = (old_body.start..old_body.start + record.size(), block.len() + 1 - replaced.len());
    let [old_tag_span, old_end_span, old_body_span] = spans(block.len(), replaced, old_body.clone());
    let [tag_span, end_span, body_span] = spans(count, index..index + 1, body.clone());
    let old_size = buffer.bytes().len().max(COUNT_SIZE);
    let size = old_size - old_body_span.end + body_span.end;
    let bytes = if size > old_size { buffer.set_size(size) } else { buffer.bytes_mut() };
    if old_body_span.end < old_size {
        bytes.copy_within(old_body_span.end..old_size, body_span.end);
    }
    if old_tag_span.is_empty() {
        bytes.copy_within(old_end_span.end..old_body_span.start, end_span.end);
        bytes.copy_within(old_tag_span.end..old_end_span.start, tag_span.end);
        bytes[..COUNT_SIZE].copy_from_slice(&(count as u16).to_be_bytes());
        bytes[tag_span.start] = tag.0;
    }
    let change = (body.end as u16).wrapping_sub(old_body.end as u16);
    add_to_ends(&mut bytes[end_span.end..COUNT_SIZE + DIRECTORY_ENTRY * count], change);
    bytes[end_span].copy_from_slice(&(body.end as u16).to_le_bytes());
    record.write(&mut bytes[body_span]);
    if size < old_size {
        buffer.set_size(size);
    }
}

/// Moves the record at `from` to just before the one at `before`. Only those between them change places.
fn shift(bytes: &mut [u8], from: usize, before: usize) {
    let (block, is_forward) = (Block::new(bytes), before > from);
    let indexes = if is_forward { from..before } else { before..from + 1 };
    if indexes.len() == 1 {
        return;
    }
    let (size, bodies) = (block.record(from).len(), block.start(indexes.start)..block.start(indexes.end));
    let [tags, ends, body_span] = spans(block.len(), indexes, bodies.clone());
    for (span, width) in [(tags, 1), (ends.clone(), 2), (body_span, size)] {
        if is_forward { bytes[span].rotate_left(width) } else { bytes[span].rotate_right(width) }
    }
    add_to_ends(&mut bytes[ends.clone()], if is_forward { (size as u16).wrapping_neg() } else { size as u16 });
    let ends = bytes[ends].as_chunks_mut().0;
    let (own, end) = if is_forward { (ends.len() - 1, bodies.end) } else { (0, bodies.start + size) };
    ends[own] = (end as u16).to_le_bytes();
}
