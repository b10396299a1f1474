//! A stream's entries, and the counters that say what has passed through it.

use std::ops::RangeInclusive;

use super::node::{Field, Node, StreamEntry};
use super::{Refusal, StreamId};
use crate::types::sequence::End;
use crate::types::sequence::chunks::{Chunks, Position};
use crate::types::sequence::run::{Cursor, RunMut};

/// Finding an entry takes time in proportion to the size of its node, so no setting makes one larger than this.
const LARGEST_NODE: usize = 1 << 20;

/// When a new node is started.
#[derive(Clone, Copy)]
pub struct Limits {
    bytes: usize,
    entries: usize,
}

impl Limits {
    /// Reads `stream-node-max-bytes` and `stream-node-max-entries`, where 0 means no limit.
    #[inline]
    pub fn new(bytes: usize, entries: usize) -> Self {
        let or_unlimited = |limit| if limit == 0 { usize::MAX } else { limit };
        Self { bytes: or_unlimited(bytes).min(LARGEST_NODE), entries: or_unlimited(entries) }
    }
}

/// What trimming leaves.
#[derive(Clone, Copy, Debug)]
pub enum Keep {
    Newest(usize),
    From(StreamId),
}

#[derive(Clone, Copy, Debug)]
pub enum Precision {
    Exact,
    /// Removes only whole nodes, and at most this many entries.
    WholeNodes(usize),
}

#[derive(Clone, Default)]
pub struct Log {
    /// None is empty.
    pub(super) nodes: Chunks<Node>,
    len: usize,
    last_id: StreamId,
    max_deleted_id: StreamId,
    entries_added: u64,
}

impl Log {
    pub(super) fn duplicate(&self) -> Self {
        Self { nodes: self.nodes.duplicate(), ..*self }
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.nodes.heap_bytes()
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    /// New IDs must be greater than this, whether or not its entry is still there.
    #[inline]
    pub fn last_id(&self) -> StreamId {
        self.last_id
    }

    /// The ID of the first entry, or zero.
    #[inline]
    pub fn first_id(&self) -> StreamId {
        self.edge(End::Front).map_or(StreamId::ZERO, |entry| entry.id)
    }

    /// The greatest ID that [`Self::remove`] has removed, or zero.
    pub fn max_deleted_id(&self) -> StreamId {
        self.max_deleted_id
    }

    pub fn entries_added(&self) -> u64 {
        self.entries_added
    }

    #[inline]
    pub fn edge(&self, end: End) -> Option<StreamEntry<'_>> {
        let node = &self.nodes[self.nodes.edge(end)?];
        node.step(&mut node.buffer.run().edge(end), end.opposite())
    }

    pub fn get(&self, id: StreamId) -> Option<StreamEntry<'_>> {
        self.range(id..=id, End::Back).next()
    }

    pub fn iter(&self) -> Entries<'_> {
        self.range(StreamId::ZERO..=StreamId::MAX, End::Back)
    }

    /// The entries whose IDs are greater than `id`.
    #[inline]
    pub fn after(&self, id: StreamId) -> Entries<'_> {
        self.range(id.successor().map_or(StreamId::MAX..=StreamId::ZERO, |next| next..=StreamId::MAX), End::Back)
    }

    #[inline]
    pub fn range(&self, ids: RangeInclusive<StreamId>, toward: End) -> Entries<'_> {
        let gap = if toward == End::Back { Some(*ids.start()) } else { ids.end().successor() };
        let inside = gap.and_then(|id| self.node_for(id).map(|at| (at, self.nodes[at].seek(id).0)));
        let at_back = || self.nodes.edge(End::Back).map(|at| (at, self.nodes[at].buffer.run().edge(End::Back)));
        Entries { nodes: &self.nodes, place: inside.or_else(at_back), ids, toward }
    }

    /// A snapshot keeps the nodes as they are.
    pub fn nodes(&self) -> impl Iterator<Item = NodeView<'_>> {
        self.nodes.iter().map(|node| NodeView {
            entries: self.range(node.base..=node.last, End::Back),
            count: node.buffer.count(),
            size: node.size(),
        })
    }

    /// The first node that can hold `id` or a greater one.
    #[inline]
    fn node_for(&self, id: StreamId) -> Option<Position> {
        self.nodes.bisect(|node| node.last < id)
    }

    #[inline]
    pub fn append<'a>(
        &mut self,
        id: StreamId,
        fields: impl Iterator<Item = Field<'a>> + Clone,
        limits: Limits,
    ) -> Result<(), Refusal> {
        if id <= self.last_id {
            return Err(Refusal::NotAfterLastId);
        }
        let size: usize = fields.clone().map(|(name, value)| name.len() + value.len()).sum();
        let has_room = |node: &Node| node.appended < limits.entries && node.size() + size < limits.bytes;
        let at = self.nodes.edge(End::Back).filter(|&at| has_room(&self.nodes[at]));
        let at = at.unwrap_or_else(|| self.nodes.insert(None, Node::new(id, fields.clone())));
        self.nodes.edit(at, |node| node.append(id, fields));
        self.len += 1;
        self.last_id = id;
        self.entries_added = self.entries_added.saturating_add(1);
        Ok(())
    }

    pub fn remove(&mut self, id: StreamId) -> bool {
        let Some(at) = self.node_for(id) else { return false };
        if !self.nodes.edit(at, |node| node.remove(id)) {
            return false;
        }
        if self.nodes[at].buffer.count() == 0 {
            self.nodes.remove(at);
        }
        self.len -= 1;
        self.max_deleted_id = self.max_deleted_id.max(id);
        true
    }

    /// Returns the number of entries removed.
    #[inline]
    pub fn trim(&mut self, keep: Keep, precision: Precision) -> usize {
        let old_len = self.len;
        while let Some(at) = self.nodes.edge(End::Front) {
            let node = &self.nodes[at];
            let count = node.buffer.count();
            let excess = match (keep, precision) {
                (Keep::Newest(len), _) => self.len.saturating_sub(len).min(count),
                (Keep::From(id), _) if node.last < id => count,
                (Keep::From(id), Precision::Exact) => node.seek(id).1,
                (Keep::From(_), Precision::WholeNodes(_)) => 0,
            };
            match precision {
                _ if excess == 0 => break,
                Precision::WholeNodes(most) if excess < count || old_len - self.len + count > most => break,
                _ if excess == count => self.len -= self.nodes.remove(at).0.buffer.count(),
                _ => {
                    self.nodes.edit(at, |node| node.buffer.remove_end(End::Front, excess));
                    self.len -= excess;
                }
            }
        }
        old_len - self.len
    }

    /// Sets the counters, as XSETID does or after the entries of a snapshot have been appended.
    pub fn set_counters(&mut self, last_id: StreamId, added: u64, max_deleted_id: StreamId) -> Result<(), Refusal> {
        if last_id < max_deleted_id {
            return Err(Refusal::BeforeDeletedId);
        }
        if self.edge(End::Back).is_some_and(|entry| last_id < entry.id) {
            return Err(Refusal::BeforeLastEntry);
        }
        if added < self.len as u64 {
            return Err(Refusal::FewerAddedThanPresent);
        }
        if let Some(at) = self.nodes.edge(End::Back) {
            // The next ID may be lower than a deleted one, and nodes must stay in order.
            self.nodes.edit(at, |node| node.last = node.last.min(last_id));
        }
        (self.last_id, self.entries_added, self.max_deleted_id) = (last_id, added, max_deleted_id);
        Ok(())
    }

    /// Whether an entry from `id` on has been deleted, so that counting entries no longer counts additions.
    pub(super) fn has_gap_from(&self, id: StreamId) -> bool {
        !self.is_empty() && self.max_deleted_id != StreamId::ZERO && id <= self.max_deleted_id
    }

    /// How many entries had been added up to and including `id`, where the counters are enough to tell.
    pub fn added_through(&self, id: StreamId) -> Option<u64> {
        if self.entries_added == 0 || id == self.last_id || (self.is_empty() && id < self.last_id) {
            return Some(self.entries_added);
        }
        let first_id = self.first_id();
        if id > first_id || self.max_deleted_id >= first_id || (id != StreamId::ZERO && id < self.max_deleted_id) {
            return None;
        }
        Some(self.entries_added - self.len as u64 + u64::from(id == first_id))
    }
}

pub struct NodeView<'a> {
    pub entries: Entries<'a>,
    pub count: usize,
    /// In bytes.
    pub size: usize,
}

#[derive(Clone)]
pub struct Entries<'a> {
    nodes: &'a Chunks<Node>,
    place: Option<(Position, Cursor)>,
    ids: RangeInclusive<StreamId>,
    toward: End,
}

impl<'a> Iterator for Entries<'a> {
    type Item = StreamEntry<'a>;

    #[inline]
    fn next(&mut self) -> Option<StreamEntry<'a>> {
        let (at, cursor) = self.place.as_mut()?;
        loop {
            if let Some(entry) = self.nodes[*at].step(cursor, self.toward) {
                return self.ids.contains(&entry.id).then_some(entry);
            }
            *at = self.nodes.neighbour(*at, self.toward)?;
            *cursor = self.nodes[*at].buffer.run().edge(self.toward.opposite());
        }
    }
}
