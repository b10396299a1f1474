//! A list of many nodes.
//!
//! Elements are numbered consecutively from an arbitrary start, and each node knows the number of its first. So an
//! index is found by bisection, and work at either end renumbers nothing. An edit in the middle renumbers the nodes on
//! one side, which LINSERT and LREM have just searched through anyway.

use super::{End, Limits, replace};
use crate::types::sequence::buffer::Buffer;
use crate::types::sequence::chunks::{Budget, Chunks, Part, Position};
use crate::types::sequence::run::{Item, Run, RunMut};
use crate::{Object, allocation_size};

#[derive(Clone, Default)]
pub(super) struct Node {
    buffer: Buffer,
    first: i64,
}

impl Node {
    #[inline]
    pub fn run(&self) -> Run<'_> {
        self.buffer.run()
    }

    /// The number of the gap at one of its ends.
    #[inline]
    fn bound(&self, end: End) -> i64 {
        if end == End::Front { self.first } else { self.first + self.buffer.count() as i64 }
    }

    #[inline]
    fn push(&mut self, end: End, item: Item) {
        self.buffer.insert(self.run().edge(end), item);
        self.first -= i64::from(end == End::Front);
    }
}

impl Part for Node {
    const IS_FLAT: bool = true;

    #[inline]
    fn heap_bytes(&self) -> usize {
        self.buffer.heap_bytes()
    }

    fn duplicate(&self) -> Self {
        Self { buffer: Buffer::new(self.run()), ..*self }
    }

    fn defragment(&mut self, budget: &mut Budget) -> bool {
        budget.spend(self.buffer.defragment());
        true
    }
}

#[derive(Clone, Default)]
pub(super) struct Large {
    /// None is empty.
    nodes: Chunks<Node>,
    len: usize,
}

impl Large {
    pub fn new(run: Run) -> Self {
        let mut list = Self::default();
        list.append(run);
        list
    }

    /// Adds a last node with a copy of `run`, unless that is empty.
    pub fn append(&mut self, run: Run) {
        if run.count > 0 {
            self.append_node(Buffer::new(run));
        }
    }

    fn append_node(&mut self, buffer: Buffer) {
        let first = self.nodes.edge(End::Back).map_or(0, |at| self.nodes[at].bound(End::Back));
        self.len += buffer.count();
        self.nodes.insert(None, Node { buffer, first });
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn nodes(&self) -> &Chunks<Node> {
        &self.nodes
    }

    /// All its elements, if they are in one node within `limits`.
    pub fn only_run(&self, limits: Limits) -> Option<Run<'_>> {
        let run = self.nodes[self.nodes.edge(End::Front)?].run();
        (run.count == self.len && limits.allow(run.count, run.bytes.len())).then_some(run)
    }

    /// The node that holds `index` and the index within it. The gap after the last element is in the last node.
    #[inline]
    pub fn locate(&self, index: usize) -> (Position, usize) {
        let number = self.nodes[Position::default()].first + index as i64;
        let at = self.nodes.bisect(|node| node.bound(End::Back) <= number).or(self.nodes.edge(End::Back));
        let at = at.expect("the list is not empty");
        (at, (number - self.nodes[at].first) as usize)
    }

    #[inline]
    pub fn push(&mut self, end: End, item: Item, limits: Limits) {
        let at = match self.nodes.edge(end) {
            Some(at) if limits.let_grow(self.nodes[at].run(), item) => at,
            edge => {
                let first = edge.map_or(0, |at| self.nodes[at].bound(end));
                self.nodes.insert(edge.filter(|_| end == End::Front), Node { first, ..Node::default() })
            }
        };
        self.nodes.edit(at, |node| node.push(end, item));
        self.len += 1;
    }

    /// Adds a last node with one element, which must not spell an integer.
    pub fn adopt(&mut self, element: Vec<u8>) {
        self.append_node(Buffer::adopt(element));
    }

    pub fn insert(&mut self, index: usize, item: Item, limits: Limits) {
        if index == self.len {
            return self.push(End::Back, item, limits);
        }
        let (at, index) = self.locate(index);
        let at = self.place(at, index, item, limits);
        self.renumber(at, End::Front);
        self.len += 1;
    }

    pub fn set(&mut self, index: usize, item: Item, limits: Limits) {
        let (at, index) = self.locate(index);
        if self.nodes.edit(at, |node| replace(&mut node.buffer, index, item, limits)) {
            return;
        }
        // The old element is cut off the front of what follows it, and the new one goes in between.
        let at = self.split(at, index);
        self.nodes.edit(at, |node| {
            node.buffer.remove_end(End::Front, 1);
            node.first += 1;
        });
        self.place(at, 0, item, limits);
    }

    /// Puts `item` before the element `index` of a node, and returns the node that took it. The elements that follow
    /// keep their numbers. So do those before, if a number was vacant.
    fn place(&mut self, at: Position, index: usize, item: Item, limits: Limits) -> Position {
        let has_room = |node: &Node| node.buffer.count() == 0 || limits.have_room(node.run(), item);
        if has_room(&self.nodes[at]) {
            self.nodes.edit(at, |node| {
                node.buffer.insert(node.run().seek(index), item);
                node.first -= 1;
            });
            return at;
        }
        let next = self.split(at, index);
        let previous = self.nodes.neighbour(next, End::Front).filter(|&at| has_room(&self.nodes[at]));
        let first = self.nodes[next].first - 1;
        let at = previous.unwrap_or_else(|| self.nodes.insert(Some(next), Node { first, ..Node::default() }));
        self.nodes.edit(at, |node| node.push(End::Back, item));
        at
    }

    /// Makes the element `index` of a node the first of one, and returns that.
    fn split(&mut self, at: Position, index: usize) -> Position {
        if index == 0 {
            return at;
        }
        let mut tail = Node { first: self.nodes[at].first + index as i64, ..Node::default() };
        self.nodes.edit(at, |node| node.buffer.move_tail(index, &mut tail.buffer));
        self.nodes.insert(self.nodes.neighbour(at, End::Back), tail)
    }

    /// Numbers the nodes from `start` to an end so that they follow on from the rest.
    fn renumber(&mut self, start: Position, toward: End) {
        let mut bound = self.nodes.neighbour(start, toward.opposite()).map_or(0, |at| self.nodes[at].bound(toward));
        let mut next = Some(start);
        while let Some(at) = next {
            bound = self.nodes.edit(at, |node| {
                node.first += bound - node.bound(toward.opposite());
                node.bound(toward)
            });
            next = self.nodes.neighbour(at, toward);
        }
    }

    #[inline]
    pub fn remove_end(&mut self, end: End, mut count: usize) {
        self.len -= count;
        while let Some(at) = self.nodes.edge(end).filter(|_| count > 0) {
            if count < self.nodes[at].buffer.count() {
                return self.nodes.edit(at, |node| {
                    node.buffer.remove_end(end, count);
                    node.first += if end == End::Front { count as i64 } else { 0 };
                });
            }
            count -= self.nodes.remove(at).0.buffer.count();
        }
    }

    /// The memory of the nodes that [`Self::remove_copies`] may change, at most.
    pub fn bytes_around_copies(&self, item: Item, most: usize) -> usize {
        let has_copy = |node: &&Node| node.run().contains(item);
        self.nodes.iter().filter(has_copy).take(most).map(Node::heap_bytes).sum()
    }

    pub fn remove_copies(&mut self, item: Item, toward: End, most: usize, limits: Limits) -> usize {
        let start = toward.opposite();
        let (mut removed, mut furthest, mut next) = (0, None, self.nodes.edge(start));
        while let Some(at) = next.filter(|_| removed < most) {
            let here = self.nodes.edit(at, |node| node.buffer.remove_copies(item, toward, most - removed));
            if here > 0 {
                (removed, furthest) = (removed + here, Some(at));
            }
            next = self.nodes.neighbour(at, toward);
        }
        if let Some(furthest) = furthest {
            self.renumber(furthest, start);
            self.merge_small_nodes(furthest, start, limits.halved());
        }
        self.len -= removed;
        removed
    }

    /// From `start` to an end, empties each node into the next where both fit `limits`, and drops empty ones.
    fn merge_small_nodes(&mut self, start: Position, toward: End, limits: Limits) {
        let mut current = Some(start);
        while let Some(at) = current {
            current = self.nodes.neighbour(at, toward);
            let own = &self.nodes[at].buffer;
            let fits = |other: &Buffer| limits.allow(own.count() + other.count(), own.size() + other.size());
            if own.count() > 0 && !current.is_some_and(|next| fits(&self.nodes[next].buffer)) {
                continue;
            }
            let (node, following) = self.nodes.remove(at);
            current = if toward == End::Back { following } else { self.nodes.before(following) };
            if let Some(next) = current {
                let near = toward.opposite();
                self.nodes.edit(next, |next| node.run().items(near).for_each(|item| next.push(near, item)));
            }
        }
    }
}

impl Object for Large {
    #[inline]
    fn heap_bytes(&self) -> usize {
        allocation_size(size_of::<Self>()) + self.nodes.heap_bytes()
    }

    fn encoding(&self) -> &'static str {
        "quicklist"
    }

    fn is_empty(&self) -> bool {
        self.len == 0
    }

    fn duplicate(&self) -> Box<dyn Object> {
        Box::new(Self { nodes: self.nodes.duplicate(), ..*self })
    }

    fn freeze(&mut self) -> Box<dyn Object> {
        Box::new(self.clone())
    }

    fn free_some(&mut self) -> bool {
        self.nodes.free_some(&mut Budget::slice())
    }

    fn defragment(&mut self, cursor: usize) -> Option<usize> {
        (!self.nodes.defragment(&mut Budget::slice())).then_some(cursor + 1)
    }
}
