//! Iteration over a block or a tree, by rank.

use std::ops::Range;

use super::Element;
use super::block::Block;
use super::outside::Outside;

/// A tree, whatever its separators.
pub trait Leaves {
    /// The leaf that holds `rank`, the rank of its first record, and its place among its siblings.
    fn leaf_at(&self, rank: usize) -> (Block<'_>, usize, Option<(&dyn Twig, usize)>);
}

/// A branch whose children are leaves.
pub trait Twig {
    /// That child, if there is one. The child `later` starts to load.
    fn leaf(&self, child: usize, later: usize) -> Option<Block<'_>>;
}

/// A rank that is this close to the leaf in hand is in its neighbour.
const NEAR: usize = 8;

/// Runs in both directions.
#[derive(Clone)]
pub struct Elements<'a> {
    ranks: Range<usize>,
    block: Block<'a>,
    /// The rank of the block's first record.
    first: usize,
    tree: Option<&'a dyn Leaves>,
    parent: Option<(&'a dyn Twig, usize)>,
    outside: &'a Outside,
}

impl<'a> Elements<'a> {
    #[inline]
    pub(super) fn of_block(block: Block<'a>, outside: &'a Outside) -> Self {
        Self { ranks: 0..block.len(), block, first: 0, tree: None, parent: None, outside }
    }

    #[inline]
    pub(super) fn of_tree(tree: &'a dyn Leaves, len: usize, outside: &'a Outside) -> Self {
        Self { ranks: 0..len, block: Block::default(), first: 0, tree: Some(tree), parent: None, outside }
    }

    /// Narrows a fresh iterator to these ranks, as far as it has them.
    #[inline]
    pub fn within(self, ranks: Range<usize>) -> Self {
        Self { ranks: ranks.start..ranks.end.min(self.ranks.end), ..self }
    }

    #[inline(always)]
    pub fn at(&mut self, rank: usize) -> Element<'a> {
        if !self.holds(rank) {
            self.move_to(rank);
        }
        self.block.get(rank - self.first).resolve(self.outside)
    }

    #[inline(always)]
    fn holds(&self, rank: usize) -> bool {
        rank.wrapping_sub(self.first) < self.block.len()
    }

    #[inline(never)]
    fn move_to(&mut self, rank: usize) {
        let end = self.first + self.block.len();
        if let Some((twig, child)) = &mut self.parent
            && (self.first.saturating_sub(NEAR)..end + NEAR).contains(&rank)
        {
            let step = if rank < end { -1 } else { 1 };
            *child = child.wrapping_add_signed(step);
            if let Some(block) = twig.leaf(*child, child.wrapping_add_signed(step)) {
                (self.block, self.first) = (block, if rank < end { self.first - block.len() } else { end });
            }
        }
        if !self.holds(rank) {
            (self.block, self.first, self.parent) = self.tree.expect("the rank exists").leaf_at(rank);
        }
    }
}

impl<'a> Iterator for Elements<'a> {
    type Item = Element<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Element<'a>> {
        self.ranks.next().map(|rank| self.at(rank))
    }

    #[inline]
    fn nth(&mut self, skipped: usize) -> Option<Element<'a>> {
        self.ranks.nth(skipped).map(|rank| self.at(rank))
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        self.ranks.size_hint()
    }
}

impl DoubleEndedIterator for Elements<'_> {
    #[inline(always)]
    fn next_back(&mut self) -> Option<Self::Item> {
        self.ranks.next_back().map(|rank| self.at(rank))
    }
}

impl ExactSizeIterator for Elements<'_> {}
