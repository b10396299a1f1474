//! Makes a tree from its leaves, in order, without a search or a split.

use triomphe::Arc;

use super::{Branch, Node, Separator, Tree};
use crate::types::map::block::{self, Block};
use crate::types::map::holder::Buffer;
use crate::types::map::leaf::Leaf;
use crate::types::map::record::Stored;

/// New leaves and branches are filled this far, which leaves room for the next few changes.
pub const RECORDS_PER_LEAF: usize = 28;
const CHILDREN_PER_BRANCH: usize = 56;

pub struct Builder<S> {
    nodes: Vec<Node<S>>,
    /// One between each two nodes.
    separators: Vec<S>,
}

impl<S> Default for Builder<S> {
    fn default() -> Self {
        Self { nodes: Vec::new(), separators: Vec::new() }
    }
}

impl<S: Separator> Builder<S> {
    /// Adds a block, and the separator before it unless it is the first. Short ones are joined.
    pub fn push(&mut self, separator: Option<S>, bytes: Vec<u8>) {
        let block = Block::new(&bytes);
        match self.nodes.last_mut() {
            Some(_) if block.len() == 0 => {}
            Some(Node::Leaf(last)) if Block::new(last.bytes()).len() + block.len() <= RECORDS_PER_LEAF => {
                *last = block::join(Block::new(last.bytes()), block).into();
            }
            _ => {
                self.separators.extend(separator);
                self.nodes.push(Node::Leaf(bytes.into()));
            }
        }
    }

    pub fn finish(mut self) -> Tree<S> {
        while self.nodes.len() > 1 {
            self = self.next_level();
        }
        self.nodes.pop().map_or_else(Tree::default, |root| Tree { len: root.count(), bytes: root.total_bytes(), root })
    }

    /// Shares the nodes out evenly among new branches.
    fn next_level(self) -> Self {
        let (mut nodes, mut separators) = (self.nodes.into_iter(), self.separators.into_iter());
        let mut level = Self::default();
        for branches_left in (1..=nodes.len().div_ceil(CHILDREN_PER_BRANCH)).rev() {
            let width = nodes.len() / branches_left;
            let children: Vec<_> = nodes.by_ref().take(width).collect();
            let counts = children.iter().map(Node::count).collect();
            let branch = Branch { separators: separators.by_ref().take(width - 1).collect(), counts, children };
            level.nodes.push(Node::Branch(Arc::new(branch)));
            level.separators.extend(separators.next());
        }
        level
    }
}

impl<S: Separator> Tree<S> {
    /// Keeps only the records that `is_wanted` holds for. Each old leaf is freed as soon as it has been read.
    pub fn retain(&mut self, mut is_wanted: impl FnMut(Stored) -> bool) {
        let (mut builder, mut kept) = (Builder::default(), Vec::new());
        take_apart(std::mem::take(self).root, None, &mut |separator, leaf| {
            let block = Block::new(leaf.bytes());
            // Without a branch on the answer, which would be mispredicted half the time.
            let mut len = 0;
            kept.resize(block.len(), 0);
            for index in 0..block.len() {
                kept[len] = index;
                len += usize::from(is_wanted(block.get(index)));
            }
            builder.push(separator, block::build(block.pick(kept[..len].iter().copied())));
        });
        *self = builder.finish();
    }
}

/// Visits the leaves in order, each with the separator before it.
fn take_apart<S: Separator>(node: Node<S>, before: Option<S>, visit: &mut impl FnMut(Option<S>, Leaf)) {
    match node {
        Node::Leaf(leaf) => visit(before, leaf),
        Node::Branch(branch) => {
            let Branch { separators, children, .. } = Arc::unwrap_or_clone(branch);
            let separators = std::iter::once(before).chain(separators.into_iter().map(Some));
            children.into_iter().zip(separators).for_each(|(child, before)| take_apart(child, before, visit));
        }
    }
}
