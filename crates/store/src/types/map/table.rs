//! A large hash, set or sorted set.
//!
//! Its elements lie in blocks, in a tree that is ordered by the hash of their keys. So there is no pointer or
//! allocation per element, nothing is ever rehashed but the one block that splits, and a hash is a scan cursor that no
//! change can invalidate. Elements that have a score or a deadline are listed a second time, in that order.
//!
//! Any number of fields can expire in one instant. They are all hidden at once, by moving a horizon past them, and then
//! removed a few at a time.

use std::ops::Range;

use arrayvec::ArrayVec;

use super::block::{self, Block, Edit, Tag};
use super::order::{self, Order, Score};
use super::outside::{Index, Outside};
use super::record::{Part, Stored};
use super::tree::{Halves, Path, Separator, Tree};
use super::{Element, Elements, Previous};
use crate::{Deadline, KeyHasher, Kind, Object, UnixMillis, allocation_size};

/// A sorted set lists each member twice, so that sharing one copy pays much sooner.
const LONGEST_INLINE_MEMBER: usize = 24;

/// To remove more than one member in this many, looking at them all is quicker than searching for each.
const SWEPT_FRACTION: usize = 6;

impl Separator for u32 {
    fn heap_bytes(&self) -> usize {
        0
    }
}

pub struct Table {
    kind: Kind,
    seed: u64,
    hasher: KeyHasher,
    by_hash: Tree<u32>,
    order: Order,
    outside: Outside,
    /// Fields whose deadline had passed by this time are hidden.
    horizon: UnixMillis,
    hidden: usize,
}

/// Where a key is, or belongs.
struct Search<'a> {
    tag: Tag,
    path: Path,
    block: Block<'a>,
    index: Option<usize>,
}

/// What must be undone when a record is replaced or removed.
struct Old {
    previous: Previous,
    is_hidden: bool,
    key: Option<Index>,
    value: Option<Index>,
}

impl Old {
    fn release(self, outside: &mut Outside) {
        [self.key, self.value].into_iter().flatten().for_each(|index| outside.remove(index));
    }
}

/// The leaves in which some keys must be, if they are present.
pub type Neighbourhood<'a> = ArrayVec<Block<'a>, 4>;

impl Table {
    pub(super) const LONGEST_INLINE: usize = 128;

    pub fn new(kind: Kind, seed: u64) -> Self {
        Self::of_parts(kind, seed, Tree::default(), Order::default(), Outside::default())
    }

    pub(super) fn of_parts(kind: Kind, seed: u64, by_hash: Tree<u32>, order: Order, outside: Outside) -> Self {
        Self {
            kind,
            seed,
            hasher: KeyHasher::from_seed(seed),
            by_hash,
            order,
            outside,
            horizon: UnixMillis(0),
            hidden: 0,
        }
    }

    pub fn encoding_of(kind: Kind) -> &'static str {
        if kind == Kind::SortedSet { "skiplist" } else { "hashtable" }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.by_hash.len() - self.hidden
    }

    #[inline]
    pub fn horizon(&self) -> UnixMillis {
        self.horizon
    }

    #[inline(always)]
    fn search(&self, key: &[u8]) -> Search<'_> {
        let (tag, place) = (Tag::of(key), self.hasher.hash(key).place());
        let (path, block) = self.by_hash.search(|&separator| separator <= place);
        Search { tag, path, block, index: block.find(tag, key, &self.outside) }
    }

    /// Loads the blocks of up to [`crate::PREFETCHED`] keys into the processor's cache.
    pub fn prefetch<'a>(keys: impl Iterator<Item = (&'a Self, &'a [u8])>) {
        Tree::prefetch(keys.map(|(table, key)| (&table.by_hash, table.hasher.hash(key).place())));
    }

    #[inline]
    pub fn get(&self, key: &[u8]) -> Option<Element<'_>> {
        let Search { block, index, .. } = self.search(key);
        Some(block.get(index?).resolve(&self.outside)).filter(|element| !element.deadline.has_passed(self.horizon))
    }

    /// Hidden fields are among them, here and in a scan.
    pub fn iter(&self) -> Elements<'_> {
        Elements::of_tree(&self.by_hash, self.by_hash.len(), &self.outside)
    }

    /// The keys that have a score or a deadline, in that order, each with that score as its value.
    pub fn ordered(&self) -> Elements<'_> {
        Elements::of_tree(&self.order, self.order.len(), &self.outside)
    }

    pub fn count_before(&self, is_before: impl Fn((Score, &[u8])) -> bool) -> usize {
        self.order.count_before(&self.outside, is_before)
    }

    pub fn rank_of(&self, score: Score, key: &[u8]) -> usize {
        self.order.rank_of(score, key, &self.outside)
    }

    /// The block that covers `cursor`, and the cursor of the next.
    pub fn scan(&self, cursor: u32) -> (Elements<'_>, Option<u32>) {
        let (path, block) = self.by_hash.search(|&separator| separator <= cursor);
        (Elements::of_block(block, &self.outside), self.by_hash.separator_after(path).copied())
    }

    /// The leaves for the keys that a step of a scan of `other` has from `cursor` to `next`. None if they are many.
    pub fn neighbourhood(&self, other: &Self, cursor: u32, next: Option<u32>) -> Neighbourhood<'_> {
        let mut leaves = Neighbourhood::new();
        let mut place = Some(cursor).filter(|_| self.seed == other.seed && self.len() <= 4 * other.len());
        while let Some(first) = place {
            let (path, block) = self.by_hash.search(|&separator| separator <= first);
            if leaves.try_push(block).is_err() {
                return Neighbourhood::new();
            }
            place = self.by_hash.separator_after(path).copied().filter(|&after| next.is_none_or(|end| after < end));
        }
        leaves
    }

    #[inline]
    pub fn get_among<'a>(&'a self, leaves: &Neighbourhood<'a>, key: &[u8]) -> Option<Element<'a>> {
        let tag = Tag::of(key);
        leaves.iter().find_map(|block| Some(block.get(block.find(tag, key, &self.outside)?).resolve(&self.outside)))
    }

    #[inline]
    fn score_of(&self, record: Stored) -> Option<Score> {
        match self.kind {
            Kind::SortedSet => Some(Score::decode(record.value.resolve(&self.outside))),
            _ => Score::of_deadline(record.deadline),
        }
    }

    #[inline]
    fn old(&self, record: Stored) -> Old {
        Old {
            previous: Previous { score: self.score_of(record) },
            is_hidden: record.deadline.has_passed(self.horizon),
            key: record.key.index(),
            value: record.value.index(),
        }
    }

    pub fn insert(&mut self, Element { key, value, deadline }: Element) -> Option<Previous> {
        let Search { tag, path, block, index } = self.search(key);
        let (end, old) = (block.len(), index.map(|index| self.old(block.get(index))));
        let key_part = match old.as_ref().and_then(|old| old.key) {
            Some(index) => Part::Outside(index),
            None => self.outside.part(key, Self::longest_inline_key(self.kind)),
        };
        if let Some(index) = old.as_ref().and_then(|old| old.value) {
            self.outside.remove(index);
        }
        // If the clock has stepped back, a new field must still not be born hidden.
        let deadline = deadline.max(Deadline::at(self.horizon));
        let record = Stored { key: key_part, value: self.outside.part(value, Self::LONGEST_INLINE), deadline };
        self.edit(path, index.map_or(Edit::Insert(end, tag, record), |index| Edit::Replace(index, record)));
        self.reorder(tag, key_part, old.as_ref().and_then(|old| old.previous.score), self.score_of(record));
        let Old { previous, is_hidden, .. } = old?;
        self.hidden -= usize::from(is_hidden);
        (!is_hidden).then_some(previous)
    }

    /// Adds an element, keeping the allocations of its long parts. Returns false if its key is there already.
    pub fn adopt(&mut self, mut key: Vec<u8>, mut value: Vec<u8>, deadline: Deadline) -> bool {
        let Search { tag, path, block, index: None } = self.search(&key) else { return false };
        let (end, longest_key) = (block.len(), Self::longest_inline_key(self.kind));
        let (key, value) =
            (self.outside.adopt(&mut key, longest_key), self.outside.adopt(&mut value, Self::LONGEST_INLINE));
        let record = Stored { key, value, deadline: deadline.max(Deadline::at(self.horizon)) };
        self.edit(path, Edit::Insert(end, tag, record));
        self.reorder(tag, key, None, self.score_of(record));
        true
    }

    #[inline]
    pub(super) fn longest_inline_key(kind: Kind) -> usize {
        if kind == Kind::SortedSet { LONGEST_INLINE_MEMBER } else { Self::LONGEST_INLINE }
    }

    /// Changes a field's deadline without copying a long value.
    pub fn set_deadline(&mut self, key: &[u8], deadline: Deadline) {
        let Search { tag, path, block, index: Some(index) } = self.search(key) else { return };
        let copy = block.record(index).to_vec();
        let (old, deadline) = (Stored::read(&copy), deadline.max(Deadline::at(self.horizon)));
        if old.deadline.has_passed(self.horizon) {
            return;
        }
        self.edit(path, Edit::Replace(index, Stored { deadline, ..old }));
        self.reorder(tag, old.key, Score::of_deadline(old.deadline), Score::of_deadline(deadline));
    }

    pub fn remove(&mut self, key: &[u8]) -> bool {
        let Search { tag, path, block, index: Some(index) } = self.search(key) else { return false };
        let old = self.old(block.get(index));
        if old.is_hidden {
            return false;
        }
        self.edit(path, Edit::Remove(index..index + 1));
        self.reorder(tag, Part::Inline(key), old.previous.score, None);
        old.release(&mut self.outside);
        true
    }

    /// Hides all the fields that are due, and removes up to `limit` hidden ones. Returns how many it hid.
    pub fn expire(&mut self, now: UnixMillis, limit: usize) -> usize {
        let horizon = self.horizon.max(now);
        let due = self.count_before(|(deadline, _)| deadline.get() < horizon.0 as f64);
        let newly_hidden = due - self.hidden;
        self.remove_ordered(0..due.min(limit));
        self.hidden = due.saturating_sub(limit);
        self.horizon = if self.hidden > 0 { horizon } else { UnixMillis(0) };
        newly_hidden
    }

    /// Removes the elements at these ranks of [`Self::ordered`].
    pub fn remove_ordered(&mut self, mut ranks: Range<usize>) {
        let is_pop = ranks.len() == 1;
        let is_swept = self.kind == Kind::SortedSet && ranks.len() > self.len() / SWEPT_FRACTION + 1;
        if is_swept {
            self.sweep_by_hash(ranks.clone());
        }
        while !ranks.is_empty() {
            let (order_path, keys, first) = self.order.select(ranks.start);
            let taken = first..keys.len().min(first + ranks.len());
            // Pops come in series, and the next one's leaf can load meanwhile.
            let next = if ranks.start == 0 { first + 1 } else { first.wrapping_sub(1) };
            if is_pop && next < keys.len() {
                self.by_hash.prefetch_leaf(self.hasher.hash(keys.get(next).key.resolve(&self.outside)).place());
            }
            let has_more_to_free = !is_swept || self.outside.heap_bytes() > 0;
            for key in taken.clone().take_while(|_| has_more_to_free).map(|index| keys.get(index).key) {
                if is_swept {
                    key.index().into_iter().for_each(|index| self.outside.remove(index));
                    continue;
                }
                let Search { path, block, index, .. } = self.search(key.resolve(&self.outside));
                let index = index.expect("an ordered key is in the table");
                let old = self.old(block.get(index));
                let removal = Edit::Remove(index..index + 1);
                self.by_hash.edit(path, removal, |block| halve(block, &self.hasher, &self.outside));
                old.release(&mut self.outside);
            }
            ranks.end -= taken.len();
            self.order.edit(order_path, Edit::Remove(taken), |block| order::halve(block, &self.outside));
        }
    }

    /// Removes a set's members by their indexes in [`Self::iter`].
    pub fn remove_members_where(&mut self, is_unwanted: impl Fn(usize) -> bool) {
        let mut indexes = 0..;
        self.by_hash.retain(|record| {
            let goes = indexes.next().is_some_and(&is_unwanted);
            record.key.index().filter(|_| goes).into_iter().for_each(|index| self.outside.remove(index));
            !goes
        });
    }

    /// Removes a sorted set's members at these ranks from the tree by hash, in one pass over it.
    fn sweep_by_hash(&mut self, ranks: Range<usize>) {
        let [first, last] = [ranks.start, ranks.end - 1].map(|rank| {
            let (_, block, index) = self.order.select(rank);
            order::sort_key(block.get(index), &self.outside)
        });
        let (has_before, has_after) = (ranks.start > 0, ranks.end < self.order.len());
        self.by_hash.retain(|record| {
            let member = order::sort_key(record, &self.outside);
            (has_before && order::precedes(member, first)) | (has_after && order::precedes(last, member))
        });
    }

    #[inline]
    fn edit(&mut self, path: Path, edit: Edit) {
        self.by_hash.edit(path, edit, |block| halve(block, &self.hasher, &self.outside));
    }

    #[inline]
    fn reorder(&mut self, tag: Tag, key: Part, old: Option<Score>, new: Option<Score>) {
        match (old, new) {
            (Some(score), _) if old != new => self.order.update(score, new, tag, key, &self.outside),
            (None, Some(score)) => self.order.insert(score, tag, key, &self.outside),
            _ => {}
        }
    }
}

/// Cuts a block at the median of its keys' hashes.
fn halve(block: Block, hasher: &KeyHasher, outside: &Outside) -> Halves<u32> {
    let place = |index| hasher.hash(block.get(index).key.resolve(outside)).place();
    let mut places: Vec<(u32, usize)> = (0..block.len()).map(|index| (place(index), index)).collect();
    places.sort_unstable();
    let separator = places[places.len() / 2].0;
    let (left, right) = places.split_at(places.partition_point(|&(place, _)| place < separator));
    let build = |half: &[(u32, usize)]| block::build(block.pick(half.iter().map(|&(_, index)| index)));
    (build(left), separator, build(right))
}

impl Object for Table {
    #[inline]
    fn heap_bytes(&self) -> usize {
        let trees = self.by_hash.heap_bytes() + self.order.heap_bytes();
        allocation_size(size_of::<Self>()) + trees + self.outside.heap_bytes()
    }

    fn encoding(&self) -> &'static str {
        Self::encoding_of(self.kind)
    }

    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn duplicate(&self) -> Box<dyn Object> {
        Box::new(Self {
            hasher: self.hasher.clone(),
            by_hash: self.by_hash.duplicate(),
            order: self.order.duplicate(),
            outside: self.outside.duplicate(),
            ..*self
        })
    }

    /// It has only the tree that iterating needs, so that writes need not copy the other.
    fn freeze(&mut self) -> Box<dyn Object> {
        let (by_hash, order) = match self.kind {
            Kind::SortedSet => (Tree::default(), self.order.clone()),
            _ => (self.by_hash.clone(), Tree::default()),
        };
        Box::new(Self { hasher: self.hasher.clone(), by_hash, order, outside: self.outside.freeze(), ..*self })
    }

    fn free_some(&mut self) -> bool {
        self.by_hash.free_some() && self.order.free_some() && self.outside.free_some()
    }

    /// The cursor counts through the two trees' records, then through the long strings.
    fn defragment(&mut self, cursor: usize) -> Option<usize> {
        let (order_start, outside_start) = (self.by_hash.len(), self.by_hash.len() + self.order.len());
        if cursor < order_start {
            Some(self.by_hash.defragment(cursor))
        } else if cursor < outside_start {
            Some(order_start + self.order.defragment(cursor - order_start))
        } else {
            Some(outside_start + self.outside.defragment(cursor - outside_start)?)
        }
    }
}
