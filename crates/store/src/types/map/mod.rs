//! What hashes, sets and sorted sets share. Each maps keys to values: a field to its value, a member to nothing, or a
//! member to its score. A small one is a single [`Block`] in its entry, and a large one a [`Table`] of many blocks.

mod batch;
mod block;
mod elements;
mod holder;
mod leaf;
mod order;
mod outside;
mod record;
mod shelf;
mod table;
mod tree;

use std::ops::Range;

pub use batch::Batch;
use block::{Block, Edit, Tag};
pub(super) use elements::Elements;
pub(super) use holder::Buffer;
pub use holder::{Draft, Holder};
pub use order::Score;
use outside::NOTHING;
use record::Stored;
pub(super) use table::Neighbourhood;
pub(crate) use table::Table;

use crate::{Deadline, Kind, MAX_PACKED, Value, allocation_size};

/// How much one step of defragmentation copies.
const SLICE_BYTES: usize = 64 << 10;

/// How large a collection may grow while it is packed. [`MAX_PACKED`] bounds it too.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub entries: usize,
}

/// A key with its value, such as a hash's field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Element<'a> {
    pub key: &'a [u8],
    pub value: &'a [u8],
    pub deadline: Deadline,
}

impl<'a> Element<'a> {
    #[inline]
    pub fn new(key: &'a [u8], value: &'a [u8]) -> Self {
        Self { key, value, deadline: Deadline::NEVER }
    }
}

/// An element that was replaced.
#[derive(Clone, Copy)]
pub(crate) struct Previous {
    /// What placed it in the collection's order.
    pub score: Option<Score>,
}

fn vec_bytes<T>(items: &Vec<T>) -> usize {
    allocation_size(items.capacity() * size_of::<T>())
}

/// Like `Vec::insert`, but with little spare capacity.
fn insert_tightly<T>(items: &mut Vec<T>, index: usize, item: T) {
    if items.len() == items.capacity() {
        items.reserve_exact(allocation_size((items.len() + 1) * size_of::<T>()) / size_of::<T>() - items.len());
    }
    items.insert(index, item);
}

/// Takes the items into a new allocation of the same size.
fn moved_vec<T>(items: &mut Vec<T>) -> Vec<T> {
    let mut moved = Vec::with_capacity(items.capacity());
    moved.append(items);
    moved
}

#[derive(Clone, Copy)]
pub(super) enum Map<'a> {
    Packed(&'a [u8]),
    Table(&'a Table),
}

impl<'a> Map<'a> {
    #[inline]
    pub fn new(value: Value<'a>) -> Self {
        match value {
            Value::Packed(bytes) => Self::Packed(bytes),
            Value::Object(_) => Self::Table(value.object().expect("a collection's object is a table")),
        }
    }

    #[inline]
    pub fn len(self) -> usize {
        match self {
            Self::Packed(bytes) => Block::new(bytes).len(),
            Self::Table(table) => table.len(),
        }
    }

    #[inline]
    pub fn get(self, key: &[u8]) -> Option<Element<'a>> {
        match self {
            Self::Packed(bytes) => {
                let block = Block::new(bytes);
                Some(block.get(block.find(Tag::of(key), key, &NOTHING)?).resolve(&NOTHING))
            }
            Self::Table(table) => table.get(key),
        }
    }

    #[inline]
    pub fn iter(self) -> Elements<'a> {
        match self {
            Self::Packed(bytes) => Elements::of_block(Block::new(bytes), &NOTHING),
            Self::Table(table) => table.iter(),
        }
    }

    /// Some elements, and the cursor to go on from. A packed collection gives them all, whatever the cursor.
    pub fn scan(self, cursor: u32) -> (Elements<'a>, Option<u32>) {
        match self {
            Self::Packed(_) => (self.iter(), None),
            Self::Table(table) => table.scan(cursor),
        }
    }

    /// A sorted set's elements, in order.
    #[inline]
    pub fn ordered(self) -> Elements<'a> {
        match self {
            Self::Packed(_) => self.iter(),
            Self::Table(table) => table.ordered(),
        }
    }

    /// The number of a sorted set's leading elements that `is_before` holds for.
    #[inline]
    pub fn count_before(self, is_before: impl Fn((Score, &[u8])) -> bool) -> usize {
        match self {
            Self::Packed(bytes) => order::count_before(Block::new(bytes), &NOTHING, is_before),
            Self::Table(table) => table.count_before(is_before),
        }
    }

    /// The rank of a sorted set's member, which must be present with this score.
    pub fn rank_of(self, score: Score, key: &[u8]) -> usize {
        match self {
            Self::Packed(bytes) => Block::new(bytes).find(Tag::of(key), key, &NOTHING).expect("the member is present"),
            Self::Table(table) => table.rank_of(score, key),
        }
    }
}

/// Adds an element, or replaces the one with its key.
#[inline]
pub(super) fn insert(holder: &mut impl Holder, kind: Kind, element: Element, limits: Limits) -> Option<Previous> {
    if let Value::Packed(bytes) = holder.value() {
        let (block, tag, record) = (Block::new(bytes), Tag::of(element.key), Stored::inline(element));
        let found = block.find(tag, element.key, &NOTHING);
        let fits = (found.is_some() || block.len() < limits.entries) && block.size_with(&record, found) <= MAX_PACKED;
        if fits && kind == Kind::SortedSet {
            return insert_sorted(holder, tag, element, found);
        } else if fits {
            let end = block.len();
            found.map_or(Edit::Insert(end, tag, record), |index| Edit::Replace(index, record)).apply(holder);
            return found.map(|_| Previous { score: None });
        }
        unpack(holder, kind);
    }
    holder.object_mut::<Table>().expect("the value is not packed").insert(element)
}

/// Adds an element that is too long to be copied. Returns false if its key is there already.
pub(super) fn adopt(draft: &mut Draft, kind: Kind, key: Vec<u8>, value: Vec<u8>, deadline: Deadline) -> bool {
    if draft.value().packed().is_some() {
        unpack(draft, kind);
    }
    draft.wake_by(deadline);
    draft.object_mut::<Table>().expect("the value is not packed").adopt(key, value, deadline)
}

fn insert_sorted(holder: &mut impl Holder, tag: Tag, element: Element, found: Option<usize>) -> Option<Previous> {
    let (block, record) = (Block::new(holder.bytes()), Stored::inline(element));
    let sort_key = (Score::decode(element.value), element.key);
    let previous = found.map(|index| Previous { score: Some(Score::decode(block.get(index).value.resolve(&NOTHING))) });
    let rank = order::count_before(block, &NOTHING, |other| order::precedes(other, sort_key));
    match found {
        None => Edit::Insert(rank, tag, record).apply(holder),
        Some(from) => Edit::Move { from, before: rank, record }.apply(holder),
    }
    previous
}

#[cold]
fn unpack(holder: &mut impl Holder, kind: Kind) {
    let mut table = Table::new(kind, holder.seed());
    for element in Map::new(holder.value()).iter() {
        table.insert(element);
    }
    holder.set_object(table);
}

#[inline]
pub(super) fn remove(holder: &mut impl Holder, key: &[u8]) -> bool {
    if let Some(table) = holder.object_mut::<Table>() {
        return table.remove(key);
    }
    let found = Block::new(holder.bytes()).find(Tag::of(key), key, &NOTHING);
    found.map(|index| Edit::Remove(index..index + 1).apply(holder)).is_some()
}

/// Removes a sorted set's elements at these ranks, which must exist.
pub(super) fn remove_ranks(holder: &mut impl Holder, ranks: Range<usize>) {
    match holder.object_mut::<Table>() {
        Some(table) => table.remove_ordered(ranks),
        None if ranks.is_empty() => {}
        None => Edit::Remove(ranks).apply(holder),
    }
}

/// Removes from a packed collection the elements that `is_unwanted` holds for, and returns their number.
pub(super) fn remove_packed(holder: &mut impl Holder, is_unwanted: impl Fn(usize, Element) -> bool) -> usize {
    let block = Block::new(holder.bytes());
    let kept: Vec<usize> =
        (0..block.len()).filter(|&index| !is_unwanted(index, block.get(index).resolve(&NOTHING))).collect();
    let removed = block.len() - kept.len();
    if removed > 0 {
        let bytes = block::build(block.pick(kept.into_iter()));
        holder.set_size(bytes.len()).copy_from_slice(&bytes);
    }
    removed
}
