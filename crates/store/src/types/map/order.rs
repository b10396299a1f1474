//! Keys in order of score, then of their bytes: a sorted set's members, or a hash's fields by deadline.

use std::cmp::Ordering;

use super::Element;
use super::block::{self, Block, Edit, Tag};
use super::outside::Outside;
use super::record::{Part, Stored};
use super::tree::{Halves, Path, Separator, Tree};
use crate::{Deadline, allocation_size};

/// Any number but NaN.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Score(f64);

impl Eq for Score {}

impl Ord for Score {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.partial_cmp(&other.0).unwrap_or(Ordering::Equal)
    }
}

impl PartialOrd for Score {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Score {
    #[inline]
    pub fn new(number: f64) -> Option<Self> {
        (!number.is_nan()).then_some(Self(number))
    }

    #[inline]
    pub fn get(self) -> f64 {
        self.0
    }

    /// Exact for every time up to the year 287,000.
    pub(super) fn of_deadline(deadline: Deadline) -> Option<Self> {
        deadline.time().map(|time| Self(time.0 as f64))
    }

    /// Its bits, highest first, without the zero bytes that end most round numbers.
    #[inline]
    pub(in crate::types) fn encode(self, buffer: &mut [u8; 8]) -> &[u8] {
        *buffer = self.0.to_be_bytes();
        &buffer[..8 - self.0.to_bits().trailing_zeros() as usize / 8]
    }

    #[inline]
    pub(in crate::types) fn decode(bytes: &[u8]) -> Self {
        let len = bytes.len() as u32;
        // Two reads that overlap cover every length without a loop.
        let bits = match (bytes.first_chunk(), bytes.last_chunk(), bytes) {
            (Some(&head), Some(&tail), _) => {
                u64::from(u32::from_be_bytes(head)) << 32 | u64::from(u32::from_be_bytes(tail)) << (64 - 8 * len)
            }
            (.., []) => 0,
            _ => {
                [0, len / 2, len - 1].iter().fold(0, |bits, at| bits | u64::from(bytes[*at as usize]) << (56 - 8 * at))
            }
        };
        Self(f64::from_bits(bits))
    }
}

/// A point in the order. The key is cut to the least that tells two neighbours apart.
#[derive(Clone)]
pub struct Boundary {
    score: Score,
    key: Box<[u8]>,
}

impl Boundary {
    pub fn between(last: Stored, next: Stored, outside: &Outside) -> Self {
        let [(last_score, last_key), (score, key)] = [last, next].map(|record| sort_key(record, outside));
        let shared = || last_key.iter().zip(key).take_while(|(a, b)| a == b).count();
        Self { score, key: key[..if last_score == score { shared() + 1 } else { 0 }].into() }
    }
}

impl Separator for Boundary {
    fn heap_bytes(&self) -> usize {
        allocation_size(self.key.len())
    }
}

/// Its records have their scores as values.
pub type Order = Tree<Boundary>;

#[inline]
fn record<'a>(key: Part<'a>, score: Score, buffer: &'a mut [u8; 8]) -> Stored<'a> {
    Stored { key, value: Part::Inline(score.encode(buffer)), deadline: Deadline::NEVER }
}

#[inline(always)]
pub fn sort_key<'a>(record: Stored<'a>, outside: &'a Outside) -> (Score, &'a [u8]) {
    let Element { key, value, .. } = record.resolve(outside);
    (Score::decode(value), key)
}

/// The same as `a < b`, but its only branch is on ties, which a search can predict.
#[inline(always)]
pub fn precedes(a: (Score, &[u8]), b: (Score, &[u8])) -> bool {
    if a.0 == b.0 { a.1 < b.1 } else { a.0.get() < b.0.get() }
}

/// The number of a sorted block's leading records that `is_before` holds for.
#[inline]
pub fn count_before(block: Block, outside: &Outside, is_before: impl Fn((Score, &[u8])) -> bool) -> usize {
    block.partition_point(|record| is_before(sort_key(record, outside)))
}

pub fn halve(block: Block, outside: &Outside) -> Halves<Boundary> {
    let middle = block.len() / 2;
    let boundary = Boundary::between(block.get(middle - 1), block.get(middle), outside);
    (block::build(block.pick(0..middle)), boundary, block::build(block.pick(middle..block.len())))
}

impl Order {
    /// The number of leading keys that `is_before` holds for.
    pub fn count_before(&self, outside: &Outside, is_before: impl Fn((Score, &[u8])) -> bool) -> usize {
        let (path, block) = self.search(|boundary| is_before((boundary.score, &boundary.key)));
        self.rank(path) + count_before(block, outside, is_before)
    }

    #[inline]
    fn leaf_of(&self, score: Score, key: &[u8]) -> (Path, Block<'_>) {
        self.search(|boundary| !precedes((score, key), (boundary.score, &boundary.key)))
    }

    /// The key must be present with this score.
    pub fn rank_of(&self, score: Score, key: &[u8], outside: &Outside) -> usize {
        let (path, block) = self.leaf_of(score, key);
        self.rank(path) + block.find(Tag::of(key), key, outside).expect("the key is in the order")
    }

    pub fn insert(&mut self, score: Score, tag: Tag, part: Part, outside: &Outside) {
        let (key, mut buffer) = (part.resolve(outside), [0; 8]);
        let (path, block) = self.leaf_of(score, key);
        let index = count_before(block, outside, |other| precedes(other, (score, key)));
        self.edit(path, Edit::Insert(index, tag, record(part, score, &mut buffer)), |block| halve(block, outside));
    }

    /// Gives a key that is present with the score `old` a new one, or removes it.
    pub fn update(&mut self, old: Score, new: Option<Score>, tag: Tag, part: Part, outside: &Outside) {
        let (key, mut buffer) = (part.resolve(outside), [0; 8]);
        let (path, block) = self.leaf_of(old, key);
        let index = block.find(tag, key, outside).expect("the key is in the order");
        let at = |index| sort_key(block.get(index), outside);
        let stays = |&new: &Score| {
            if new > old { precedes((new, key), at(block.len() - 1)) } else { precedes(at(0), (new, key)) }
        };
        if let Some(new) = new.filter(stays) {
            let before = count_before(block, outside, |other| precedes(other, (new, key)));
            let edit = Edit::Move { from: index, before, record: record(part, new, &mut buffer) };
            return self.edit(path, edit, |block| halve(block, outside));
        }
        self.edit(path, Edit::Remove(index..index + 1), |block| halve(block, outside));
        if let Some(new) = new {
            self.insert(new, tag, part, outside);
        }
    }
}
