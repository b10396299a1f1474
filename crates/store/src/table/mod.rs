//! One database's keys on one shard: an extendible hash table that is also its expires table.
//!
//! A directory maps the first bits of a key's place to a segment. The table grows by splitting one segment and shrinks
//! by merging two, so no operation rehashes more than about 1,300 keys.
//!
//! Deadlines are stored in the entries. The table keeps only a lower bound for each bucket, and a tree over each
//! segment's earliest bound. That finds a due key in O(log n) for half a byte per key, and lets a write that
//! extends or drops a TTL skip the index altogether.

mod bounds;
mod due;
mod min_tree;
mod resize;
mod segment;
mod walk;

use bounds::Bounds;
use min_tree::MinTree;
use segment::{Cell, Home, MAX_LEN, Segment};
pub use walk::Cursor;
use walk::Hand;

use crate::arena::Handle;
use crate::entries::Entries;
use crate::layout::Header;
use crate::pages::PageSize;
use crate::snapshot::Unsaved;
use crate::{Deadline, KeyHash};

/// Where an entry is. Removing other keys leaves it valid; inserting one, or shrinking the table, does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Position {
    pub handle: Handle,
    segment: u32,
    cell: Cell,
}

impl Position {
    #[inline]
    fn new(segment: usize, (cell, handle): (Cell, Handle)) -> Self {
        Self { handle, segment: segment as u32, cell }
    }
}

#[derive(Default)]
pub(crate) struct Table {
    /// Empty until the first key; then a power of two long.
    directory: Vec<u32>,
    segments: Vec<Segment>,
    earliest: MinTree,
    /// How many segments there are of each depth.
    depths: Vec<u32>,
    segments_with_bounds: usize,
    merge_cursor: usize,
    pub len: usize,
    /// Keys with a TTL, and the sum of their deadlines.
    pub expiring: usize,
    pub deadline_sum: i128,
    /// Keys with a TTL on a part of their value.
    pub with_field_deadline: usize,
    /// Set until a snapshot has been through the table. It stays with the table through a swap or a flush.
    pub unsaved: Option<Unsaved>,
    hand: Hand,
}

impl Table {
    #[inline]
    fn directory_index(&self, place: u32) -> usize {
        ((u64::from(place) * self.directory.len() as u64) >> 32) as usize
    }

    #[inline]
    fn segment_at(&self, place: u32) -> Option<(usize, &Segment)> {
        let index = *self.directory.get(self.directory_index(place))? as usize;
        Some((index, &self.segments[index]))
    }

    #[inline(always)]
    pub fn find(&self, hash: KeyHash, is_wanted: impl FnMut(Handle) -> bool) -> Option<Position> {
        let (index, segment) = self.segment_at(hash.place())?;
        Some(Position::new(index, segment.find(hash, is_wanted)?))
    }

    /// The first entry with the key's tag, which is nearly always the key's if that is present.
    #[inline(always)]
    pub fn find_likely(&self, hash: KeyHash) -> Option<Position> {
        let (index, segment) = self.segment_at(hash.place())?;
        Some(Position::new(index, segment.home_of(hash).likely_entry(hash)?))
    }

    #[inline(always)]
    pub fn home_of(&self, hash: KeyHash) -> Option<Home<'_>> {
        self.segment_at(hash.place()).map(|(_, segment)| segment.home_of(hash))
    }

    #[inline]
    pub fn prefetch_bucket(&self, hash: KeyHash) {
        if let Some(home) = self.home_of(hash) {
            home.prefetch();
        }
    }

    /// Whether `position` still names the same slot of the arena.
    pub fn holds(&self, position: Position) -> bool {
        self.segments.get(position.segment as usize).and_then(|segment| segment.handle(position.cell))
            == Some(position.handle)
    }

    /// The key must be absent.
    #[inline]
    pub fn insert(&mut self, hash: KeyHash, handle: Handle, entries: &Entries) -> Position {
        let index = loop {
            match self.segment_at(hash.place()) {
                Some((index, segment)) if usize::from(segment.len) < MAX_LEN => break index,
                Some((index, _)) => self.split(index, entries),
                None => self.add_first_segment(),
            }
        };
        let position = Position::new(index, (self.segments[index].insert(hash, handle), handle));
        self.len += 1;
        let header = entries.header(handle);
        if header.due().is_set() {
            self.count_deadlines(&header, 1);
            self.set_due(position, header.due());
        }
        position
    }

    /// The entry itself is left for the caller to free.
    #[inline]
    pub fn remove(&mut self, position: Position, entries: &Entries) {
        self.segments[position.segment as usize].remove(position.cell, || entries.hash(position.handle));
        self.len -= 1;
        self.count_deadlines(&entries.header(position.handle), -1);
    }

    /// Follows an entry that has moved in the arena.
    #[inline]
    pub fn repoint(&mut self, position: &mut Position, handle: Handle) {
        if position.handle != handle {
            position.handle = handle;
            self.segments[position.segment as usize].set_handle(position.cell, handle);
        }
    }

    /// Follows a change to an entry's deadlines.
    #[inline]
    pub fn reschedule(&mut self, position: Position, old: &Header, new: &Header) {
        if old.due().is_set() || new.due().is_set() {
            self.count_deadlines(old, -1);
            self.count_deadlines(new, 1);
            if new.due() < old.due() || !new.due().is_set() {
                self.set_due(position, new.due());
            }
        }
    }

    #[inline]
    fn count_deadlines(&mut self, header: &Header, sign: isize) {
        if let Some(time) = header.deadline.time() {
            self.expiring = self.expiring.wrapping_add_signed(sign);
            self.deadline_sum += i128::from(time.0) * sign as i128;
        }
        if header.field_deadline.is_set() {
            self.with_field_deadline = self.with_field_deadline.wrapping_add_signed(sign);
        }
    }

    fn set_due(&mut self, position: Position, due: Deadline) {
        let index = position.segment as usize;
        let segment = &mut self.segments[index];
        self.segments_with_bounds += usize::from(due.is_set() && segment.bounds.is_none());
        segment.set_due(position.cell, due);
        if due < self.earliest.get(index) {
            self.earliest.set(index, due);
        }
    }

    /// Nothing in the table is due before this.
    #[inline]
    pub fn earliest(&self) -> Deadline {
        self.earliest.earliest()
    }

    pub fn keep_scheduled(&mut self, position: Position, entries: &Entries) {
        self.set_due(position, entries.header(position.handle).due());
    }

    /// The memory of the table itself.
    #[inline]
    pub fn bytes(&self) -> usize {
        const PER_SEGMENT: usize = PageSize::Segment as usize + size_of::<Segment>() + 2 * size_of::<Deadline>();
        self.segments.len() * PER_SEGMENT
            + self.directory.len() * size_of::<u32>()
            + self.segments_with_bounds * Bounds::BYTES
    }
}
