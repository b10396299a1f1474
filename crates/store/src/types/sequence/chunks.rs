//! A sequence kept in short chunks. It never moves more than a chunk's items at once, knows its memory in O(1), and
//! is freed and defragmented in slices. Its owners keep it sorted and search it by bisection.
//!
//! A clone shares all chunks. A change then copies one chunk, whose items in turn share what they own.

use std::collections::VecDeque;

use triomphe::Arc;

use super::End;
use crate::allocation_size;
use crate::shared::leave_behind;

const CHUNK_LEN: usize = 128;

/// What is left of a slice of background work, in bytes copied or their equivalent.
pub struct Budget(usize);

impl Budget {
    /// What an allocation or a free costs by itself.
    const CALL: usize = 512;

    pub fn slice() -> Self {
        Self(128 << 10)
    }

    /// Charges for one allocation or free that involved `bytes`.
    pub fn spend(&mut self, bytes: usize) {
        self.0 = self.0.saturating_sub(Self::CALL + bytes);
    }

    fn is_spent(&self) -> bool {
        self.0 == 0
    }
}

/// An item of [`Chunks`]. Its clone must be cheap, and have the same `heap_bytes`.
pub trait Part: Clone {
    /// False for plain data, which background work need not visit one by one.
    const HAS_ALLOCATIONS: bool = true;

    /// True if dropping it frees just an allocation or two, so that a chunk of them can go at once.
    const IS_FLAT: bool = false;

    /// The memory that it owns outside itself.
    fn heap_bytes(&self) -> usize {
        0
    }

    /// A copy that shares nothing large with it.
    fn duplicate(&self) -> Self {
        self.clone()
    }

    /// Returns true once what is left is cheap to drop.
    fn free_some(&mut self, _budget: &mut Budget) -> bool {
        true
    }

    /// Returns true when done. Otherwise the next call carries on.
    fn defragment(&mut self, _budget: &mut Budget) -> bool {
        true
    }
}

/// Where an item is, until the next insertion or removal.
#[derive(Clone, Copy, Debug, Default)]
pub struct Position {
    chunk: u32,
    index: u32,
}

impl Position {
    #[inline]
    fn new(chunk: usize, index: usize) -> Self {
        Self { chunk: chunk as u32, index: index as u32 }
    }

    #[inline]
    fn parts(self) -> (usize, usize) {
        (self.chunk as usize, self.index as usize)
    }
}

type Chunk<T> = Arc<VecDeque<T>>;

pub struct Chunks<T: Part> {
    /// None is empty.
    chunks: VecDeque<Chunk<T>>,
    len: usize,
    /// Of the chunks and their items.
    bytes: usize,
    next_to_defragment: Position,
}

impl<T: Part> Default for Chunks<T> {
    fn default() -> Self {
        Self { chunks: VecDeque::new(), len: 0, bytes: 0, next_to_defragment: Position::default() }
    }
}

impl<T: Part> Clone for Chunks<T> {
    fn clone(&self) -> Self {
        leave_behind(deque_bytes(&self.chunks));
        Self { chunks: copy(&self.chunks), ..*self }
    }
}

impl<T: Part> Drop for Chunks<T> {
    fn drop(&mut self) {
        let shared = self.chunks.iter().filter(|chunk| !chunk.is_unique());
        shared.for_each(|chunk| leave_behind(chunk_bytes(chunk) + item_bytes(chunk)));
    }
}

impl<T: Part> std::ops::Index<Position> for Chunks<T> {
    type Output = T;

    #[inline]
    fn index(&self, at: Position) -> &T {
        &self.chunks[at.chunk as usize][at.index as usize]
    }
}

#[inline]
fn deque_bytes<T>(deque: &VecDeque<T>) -> usize {
    allocation_size(deque.capacity() * size_of::<T>())
}

#[inline]
fn chunk_bytes<T>(chunk: &VecDeque<T>) -> usize {
    allocation_size(size_of::<(usize, VecDeque<T>)>()) + deque_bytes(chunk)
}

fn item_bytes<T: Part>(chunk: &VecDeque<T>) -> usize {
    chunk.iter().map(T::heap_bytes).sum()
}

/// Like `clone`, but with the same capacity, so that what was counted still holds.
fn copy<T: Clone>(deque: &VecDeque<T>) -> VecDeque<T> {
    let mut copy = VecDeque::with_capacity(deque.capacity());
    copy.extend(deque.iter().cloned());
    copy
}

#[inline(always)]
fn make_mut<T: Clone>(chunk: &mut Chunk<T>) -> &mut VecDeque<T> {
    #[cold]
    fn stop_sharing<T: Clone>(chunk: &mut Chunk<T>) {
        leave_behind(chunk_bytes(chunk));
        *chunk = Arc::new(copy(chunk));
    }
    if !chunk.is_unique() {
        stop_sharing(chunk);
    }
    Arc::get_mut(chunk).expect("it is not shared")
}

/// Like `insert`, but the first allocation is for one item, since most sequences are short.
fn insert_frugally<T>(deque: &mut VecDeque<T>, index: usize, item: T) {
    if deque.len() == deque.capacity() {
        deque.reserve_exact((deque.len() + 1).next_power_of_two() - deque.len());
    }
    deque.insert(index, item);
}

fn shrink_if_sparse<T>(deque: &mut VecDeque<T>) {
    if deque.capacity() > 4 * deque.len().max(1) {
        reallocate(deque, 2 * deque.len());
    }
}

fn reallocate<T>(deque: &mut VecDeque<T>, capacity: usize) {
    let mut moved = VecDeque::with_capacity(capacity);
    moved.append(deque);
    *deque = moved;
}

impl<T: Part> Chunks<T> {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.bytes + deque_bytes(&self.chunks)
    }

    /// A copy that shares nothing with it.
    pub fn duplicate(&self) -> Self {
        self.duplicate_with(T::duplicate)
    }

    pub fn duplicate_with(&self, copy_of: impl Fn(&T) -> T) -> Self {
        let mut copy = Self::default();
        for chunk in &self.chunks {
            let mut items = VecDeque::with_capacity(chunk.len());
            items.extend(chunk.iter().map(&copy_of));
            copy.len += items.len();
            copy.bytes += item_bytes(&items);
            copy.insert_chunk(copy.chunks.len(), items);
        }
        copy
    }

    #[inline]
    pub fn edge(&self, end: End) -> Option<Position> {
        match end {
            End::Front => (self.len > 0).then_some(Position::default()),
            End::Back => self.last_of(self.chunks.len().checked_sub(1)?),
        }
    }

    #[inline]
    fn last_of(&self, chunk: usize) -> Option<Position> {
        Some(Position::new(chunk, self.chunks.get(chunk)?.len() - 1))
    }

    /// The item at this place or, if its chunk ends sooner, the first of the next.
    #[inline]
    fn at_or_after(&self, chunk: usize, index: usize) -> Option<Position> {
        if index < self.chunks.get(chunk)?.len() {
            return Some(Position::new(chunk, index));
        }
        (chunk + 1 < self.chunks.len()).then(|| Position::new(chunk + 1, 0))
    }

    #[inline]
    pub fn neighbour(&self, at: Position, toward: End) -> Option<Position> {
        match (toward, at.parts()) {
            (End::Back, (chunk, index)) => self.at_or_after(chunk, index + 1),
            (End::Front, (chunk, 0)) => self.last_of(chunk.checked_sub(1)?),
            (End::Front, (chunk, index)) => Some(Position::new(chunk, index - 1)),
        }
    }

    /// The item before `at`, where `None` stands for the place after the last.
    #[inline]
    pub fn before(&self, at: Option<Position>) -> Option<Position> {
        at.map_or_else(|| self.edge(End::Back), |at| self.neighbour(at, End::Front))
    }

    /// The first item for which `is_before` is false. It must be false for all later ones too.
    #[inline]
    pub fn bisect(&self, is_before: impl Fn(&T) -> bool) -> Option<Position> {
        // Queues work at their ends, so those are tried first.
        if is_before(&self[self.edge(End::Back)?]) {
            return None;
        }
        if !is_before(&self[Position::default()]) {
            return Some(Position::default());
        }
        let chunk = self.chunks.partition_point(|chunk| chunk.back().is_some_and(&is_before));
        Some(Position::new(chunk, self.chunks[chunk].partition_point(is_before)))
    }

    /// Like `binary_search_by`: where the item is, or else before which it belongs.
    #[inline]
    pub fn search(&self, compare: impl Fn(&T) -> std::cmp::Ordering) -> Result<Position, Option<Position>> {
        let found = self.bisect(|item| compare(item).is_lt());
        found.filter(|&at| compare(&self[at]).is_eq()).ok_or(found)
    }

    /// The item that has `rank` others before it. This steps over whole chunks.
    pub fn at_rank(&self, mut rank: usize) -> Option<Position> {
        self.chunks.iter().enumerate().find_map(|(number, chunk)| {
            let found = (rank < chunk.len()).then(|| Position::new(number, rank));
            rank = rank.saturating_sub(chunk.len());
            found
        })
    }

    /// The items from `start` on.
    pub fn walk(&self, start: Option<Position>) -> impl Iterator<Item = &T> + Clone {
        std::iter::successors(start, |&at| self.neighbour(at, End::Back)).map(|at| &self[at])
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> + Clone {
        self.walk(self.edge(End::Front))
    }

    #[inline]
    pub fn edit<R>(&mut self, at: Position, change: impl FnOnce(&mut T) -> R) -> R {
        let item = &mut make_mut(&mut self.chunks[at.chunk as usize])[at.index as usize];
        self.bytes -= item.heap_bytes();
        let result = change(item);
        self.bytes += item.heap_bytes();
        result
    }

    fn edit_chunk<R>(&mut self, chunk: usize, change: impl FnOnce(&mut VecDeque<T>) -> R) -> R {
        let chunk = make_mut(&mut self.chunks[chunk]);
        self.bytes -= deque_bytes(chunk);
        let result = change(chunk);
        self.bytes += deque_bytes(chunk);
        result
    }

    /// Inserts before another item, or last.
    pub fn insert(&mut self, before: Option<Position>, item: T) -> Position {
        let (chunk, index) = self.make_room(before);
        self.len += 1;
        self.bytes += item.heap_bytes();
        self.edit_chunk(chunk, |chunk| insert_frugally(chunk, index, item));
        Position::new(chunk, index)
    }

    fn make_room(&mut self, before: Option<Position>) -> (usize, usize) {
        let has_room = |at: &Position| self.chunks[at.chunk as usize].len() < CHUNK_LEN;
        if let Some(at) = before.filter(has_room) {
            return at.parts();
        }
        if let Some((chunk, index)) = self.before(before).filter(has_room).map(Position::parts) {
            return (chunk, index + 1);
        }
        let (chunk, index) = before.map_or((self.chunks.len(), 0), Position::parts);
        if index == 0 {
            // Chunks that are filled from an end stay full.
            self.insert_chunk(chunk, VecDeque::new());
            return (chunk, 0);
        }
        const HALF: usize = CHUNK_LEN / 2;
        let upper = self.edit_chunk(chunk, |chunk| chunk.split_off(HALF));
        self.insert_chunk(chunk + 1, upper);
        if index <= HALF { (chunk, index) } else { (chunk + 1, index - HALF) }
    }

    fn insert_chunk(&mut self, number: usize, chunk: VecDeque<T>) {
        self.bytes += chunk_bytes(&chunk);
        insert_frugally(&mut self.chunks, number, Arc::new(chunk));
    }

    /// Returns the item, and where the one that followed it now is.
    pub fn remove(&mut self, at: Position) -> (T, Option<Position>) {
        let (chunk, index) = at.parts();
        let item = self.edit_chunk(chunk, |chunk| {
            let item = chunk.remove(index).expect("a position names an item");
            shrink_if_sparse(chunk);
            item
        });
        self.len -= 1;
        self.bytes -= item.heap_bytes();
        if self.chunks[chunk].is_empty() {
            self.remove_chunk(chunk);
            shrink_if_sparse(&mut self.chunks);
        }
        (item, self.at_or_after(chunk, index))
    }

    fn remove_chunk(&mut self, chunk: usize) {
        let chunk = self.chunks.remove(chunk).expect("a position names a chunk");
        self.len -= chunk.len();
        self.bytes -= chunk_bytes(&chunk) + item_bytes(&chunk);
    }

    /// Returns true once it is empty.
    pub fn free_some(&mut self, budget: &mut Budget) -> bool {
        while let Some(last) = self.edge(End::Back).filter(|_| !budget.is_spent()) {
            if !T::HAS_ALLOCATIONS || !self.chunks[last.parts().0].is_unique() {
                self.remove_chunk(last.parts().0);
            } else if T::IS_FLAT {
                (0..=last.index).for_each(|_| budget.spend(0));
                self.remove_chunk(last.parts().0);
            } else if self.edit(last, |item| item.free_some(budget)) {
                self.remove(last);
            }
            budget.spend(0);
        }
        self.len == 0
    }

    /// Returns true when done. Otherwise the next call carries on.
    pub fn defragment(&mut self, budget: &mut Budget) -> bool {
        while !budget.is_spent() {
            let (chunk, index) = self.next_to_defragment.parts();
            let Some(len) = self.chunks.get(chunk).map(|chunk| chunk.len()) else {
                self.next_to_defragment = Position::default();
                if self.chunks.len() <= CHUNK_LEN {
                    let len = self.chunks.len();
                    reallocate(&mut self.chunks, len);
                }
                return true;
            };
            if !T::HAS_ALLOCATIONS || index >= len {
                self.edit_chunk(chunk, |chunk| reallocate(chunk, len));
                self.chunks[chunk] = Arc::new(std::mem::take(make_mut(&mut self.chunks[chunk])));
                budget.spend(len * size_of::<T>());
                self.next_to_defragment = Position::new(chunk + 1, 0);
            } else if self.edit(self.next_to_defragment, |item| item.defragment(budget)) {
                self.next_to_defragment.index += 1;
            }
        }
        false
    }
}
