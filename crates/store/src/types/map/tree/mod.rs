//! A B+ tree of blocks that counts the records under each child.
//!
//! It knows nothing of what orders the records. Its owner steers each search by the separators `S`, and says how to
//! cut a full block in two. The counts give ranks, and with them fair random choice. A change touches one path from
//! the root, so the tree grows and shrinks without a pause, however its keys are spread.
//!
//! A clone shares all nodes. A change then copies those on its path, and no others.

mod builder;

use arrayvec::ArrayVec;
pub use builder::{Builder, RECORDS_PER_LEAF};
use triomphe::Arc;

use super::block::{self, Block, Edit};
use super::elements::{Leaves, Twig};
use super::holder::Buffer;
use super::leaf::Leaf;
use super::{SLICE_BYTES, insert_tightly, moved_vec, vec_bytes};
use crate::pages::{CACHE_LINE, prefetch, prefetch_start};
use crate::shared::leave_behind;
use crate::{PREFETCHED, allocation_size};

const MIN_RECORDS: usize = 8;
const MAX_RECORDS: usize = 32;
const MIN_CHILDREN: usize = 16;
const MAX_CHILDREN: usize = 63;
/// A [`Path`] has room for ten levels, which hold at least 2^40 records.
const STEP_BITS: u32 = 6;

/// Sorts after everything to its left, and not after anything to its right.
pub trait Separator: Clone {
    fn heap_bytes(&self) -> usize;
}

/// A full block's first half, a separator, and its second half.
pub type Halves<S> = (Vec<u8>, S, Vec<u8>);

#[derive(Clone)]
enum Node<S> {
    Leaf(Leaf),
    Branch(Arc<Branch<S>>),
}

struct Branch<S> {
    /// One between each two children.
    separators: Vec<S>,
    counts: Vec<usize>,
    children: Vec<Node<S>>,
}

/// Only a write to a shared branch clones it. The clone has the same size, so the tree's count still holds.
impl<S: Separator> Clone for Branch<S> {
    #[cold]
    fn clone(&self) -> Self {
        fn copy<T: Clone>(items: &Vec<T>) -> Vec<T> {
            let mut copy = Vec::with_capacity(items.capacity());
            copy.extend_from_slice(items);
            copy
        }
        leave_behind(self.own_bytes() + self.separators.iter().map(S::heap_bytes).sum::<usize>());
        Self { separators: copy(&self.separators), counts: copy(&self.counts), children: copy(&self.children) }
    }
}

/// The child taken at each level on the way to a leaf. It is valid until the tree changes.
#[derive(Clone, Copy, Default)]
pub struct Path(u64);

impl Path {
    /// Takes the first step off.
    #[inline]
    fn step(&mut self) -> usize {
        let child = self.0 as usize % (1 << STEP_BITS);
        self.0 >>= STEP_BITS;
        child
    }
}

#[derive(Clone)]
pub struct Tree<S> {
    root: Node<S>,
    len: usize,
    bytes: usize,
}

impl<S> Default for Tree<S> {
    fn default() -> Self {
        Self { root: Node::Leaf(Leaf::default()), len: 0, bytes: 0 }
    }
}

impl<S: Separator> Tree<S> {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.bytes
    }

    #[inline(always)]
    fn descend<'a>(&'a self, mut choose: impl FnMut(&'a Branch<S>) -> usize) -> (Path, Block<'a>) {
        let (mut node, mut path, mut depth) = (&self.root, Path::default(), 0);
        loop {
            match node {
                Node::Leaf(leaf) => {
                    let bytes = leaf.bytes();
                    prefetch_start(bytes);
                    return (path, Block::new(bytes));
                }
                Node::Branch(branch) => {
                    let child = choose(branch);
                    path.0 |= (child as u64) << (STEP_BITS * depth);
                    (node, depth) = (&branch.children[child], depth + 1);
                }
            }
        }
    }

    /// The leaf to the right of all the separators that `is_before` holds for.
    #[inline(always)]
    pub fn search(&self, is_before: impl Fn(&S) -> bool) -> (Path, Block<'_>) {
        self.descend(|branch| {
            prefetch_start(&branch.separators);
            branch.separators.partition_point(&is_before)
        })
    }

    /// The leaf of the record that has `rank` others before it, and the record's index there.
    pub fn select(&self, rank: usize) -> (Path, Block<'_>, usize) {
        self.descend_to_rank(rank, |_, _| {})
    }

    /// `pass` is shown each branch on the way, and the child taken.
    #[inline(always)]
    fn descend_to_rank<'a>(
        &'a self,
        mut rank: usize,
        mut pass: impl FnMut(&'a Branch<S>, usize),
    ) -> (Path, Block<'a>, usize) {
        // Queues work at their ends, which take no counting.
        let is_last = rank + 1 == self.len;
        let (path, block) = self.descend(|branch| {
            let child = match branch.counts[..] {
                [first, ..] if rank < first => 0,
                [.., last] if is_last && last > 0 => {
                    rank = last - 1;
                    branch.counts.len() - 1
                }
                _ => branch.child_at(&mut rank),
            };
            pass(branch, child);
            child
        });
        (path, block, rank)
    }

    /// The number of records before a leaf.
    pub fn rank(&self, path: Path) -> usize {
        self.steps(path).map(|(branch, child)| branch.counts[..child].iter().sum::<usize>()).sum()
    }

    /// The separator that follows a leaf, unless it is the last.
    pub fn separator_after(&self, path: Path) -> Option<&S> {
        self.steps(path).filter_map(|(branch, child)| branch.separators.get(child)).last()
    }

    fn steps(&self, mut path: Path) -> impl Iterator<Item = (&Branch<S>, usize)> {
        let mut node = &self.root;
        std::iter::from_fn(move || {
            let Node::Branch(branch) = node else { return None };
            let child = path.step();
            node = &branch.children[child];
            Some((&**branch, child))
        })
    }

    pub fn edit(&mut self, path: Path, edit: Edit, halve: impl Fn(Block) -> Halves<S>) {
        let (mut node, mut rest, growth) = (&mut self.root, path, edit.growth());
        self.len = self.len.wrapping_add_signed(growth);
        while let Node::Branch(branch) = node {
            let (branch, child) = (Arc::make_mut(branch), rest.step());
            if growth != 0 {
                branch.counts[child] = branch.counts[child].wrapping_add_signed(growth);
            }
            node = &mut branch.children[child];
        }
        let Node::Leaf(leaf) = node else { unreachable!("a path ends at a leaf") };
        self.bytes -= leaf.heap_bytes();
        edit.apply(leaf);
        self.bytes += leaf.heap_bytes();
        if growth != 0 && (node.is_overfull() || node.is_underfull()) {
            self.rebalance(path, &halve);
        }
    }

    #[cold]
    fn rebalance(&mut self, path: Path, halve: &dyn Fn(Block) -> Halves<S>) {
        self.root.rebalance(path, halve, &mut self.bytes);
        if self.root.is_overfull() {
            let children = vec![std::mem::replace(&mut self.root, Node::Leaf(Leaf::default()))];
            let mut branch = Branch { separators: Vec::new(), counts: vec![self.len], children };
            self.bytes += branch.own_bytes();
            branch.split_child(0, halve, &mut self.bytes);
            self.root = Node::Branch(Arc::new(branch));
        } else if let Node::Branch(branch) = &mut self.root
            && branch.children.len() == 1
        {
            self.bytes -= branch.own_bytes();
            self.root = Arc::make_mut(branch).children.remove(0);
        }
    }

    pub fn duplicate(&self) -> Self {
        let root = self.root.duplicate();
        Self { len: self.len, bytes: root.total_bytes(), root }
    }

    /// Frees the last few leaves. Returns true if nothing is left. The tree is of no other use afterwards.
    pub fn free_some(&mut self) -> bool {
        let is_gone = self.root.free_last_twig(&mut self.bytes);
        if is_gone {
            *self = Self::default();
        }
        is_gone
    }

    /// Reallocates some nodes, from the record at `rank` on. Returns the rank to go on from.
    pub fn defragment(&mut self, mut rank: usize) -> usize {
        let mut moved = 0;
        while rank < self.len && moved < SLICE_BYTES {
            let (mut node, mut offset) = (&mut self.root, rank);
            while let Node::Branch(branch) = node {
                if offset == 0 {
                    let Branch { separators, counts, children } = Arc::make_mut(branch);
                    separators.iter_mut().for_each(|separator| *separator = separator.clone());
                    let (separators, counts, children) =
                        (moved_vec(separators), moved_vec(counts), moved_vec(children));
                    *branch = Arc::new(Branch { separators, counts, children });
                }
                let branch = Arc::make_mut(branch);
                let child = branch.child_at(&mut offset);
                node = &mut branch.children[child];
            }
            rank += node.width() - offset;
            if let Node::Leaf(leaf) = node {
                self.bytes -= leaf.heap_bytes();
                *leaf = leaf.duplicate();
                self.bytes += leaf.heap_bytes();
                moved += leaf.heap_bytes() + 4 * CACHE_LINE;
            }
        }
        rank
    }
}

impl<S: Separator> Leaves for Tree<S> {
    fn leaf_at(&self, rank: usize) -> (Block<'_>, usize, Option<(&dyn Twig, usize)>) {
        let mut parent = None;
        let (_, block, index) = self.descend_to_rank(rank, |branch, child| parent = Some((branch as &dyn Twig, child)));
        (block, rank - index, parent)
    }
}

impl<S> Twig for Branch<S> {
    fn leaf(&self, child: usize, later: usize) -> Option<Block<'_>> {
        let bytes = |child| match self.children.get(child)? {
            Node::Leaf(leaf) => Some(leaf.bytes()),
            Node::Branch(_) => None,
        };
        bytes(later).into_iter().for_each(prefetch_start);
        bytes(child).map(Block::new)
    }
}

impl Tree<u32> {
    /// Starts to load the leaf that a search for `place` will end at.
    #[inline]
    pub fn prefetch_leaf(&self, place: u32) {
        let mut node = &self.root;
        loop {
            match node {
                Node::Leaf(leaf) => return prefetch_start(leaf.bytes()),
                Node::Branch(branch) => node = &branch.children[branch.separators.partition_point(|&it| it <= place)],
            }
        }
    }

    /// Loads the leaves that these searches will end at. They go down together, so that their misses overlap.
    pub fn prefetch<'a>(searches: impl Iterator<Item = (&'a Self, u32)>) {
        let mut searches: ArrayVec<_, PREFETCHED> = searches.map(|(tree, place)| (&tree.root, place)).collect();
        while !searches.is_empty() {
            for (node, _) in &searches {
                match node {
                    Node::Leaf(leaf) => prefetch_start(leaf.bytes()),
                    Node::Branch(branch) => prefetch_start(&branch.separators),
                }
            }
            searches.retain(|(node, place)| {
                let Node::Branch(branch) = node else { return false };
                *node = &branch.children[branch.separators.partition_point(|separator| separator <= place)];
                prefetch(*node);
                true
            });
        }
    }
}

/// Moves the items from `index` on to a new vector, leaving no spare capacity in either.
fn split_tightly<T>(items: &mut Vec<T>, index: usize) -> Vec<T> {
    let tail = items.drain(index..).collect();
    items.shrink_to_fit();
    *items = moved_vec(items);
    tail
}

impl<S: Separator> Node<S> {
    /// Its number of records or children.
    #[inline]
    fn width(&self) -> usize {
        match self {
            Self::Leaf(leaf) => Block::new(leaf.bytes()).len(),
            Self::Branch(branch) => branch.children.len(),
        }
    }

    #[inline]
    fn is_overfull(&self) -> bool {
        self.width() > if matches!(self, Self::Leaf(_)) { MAX_RECORDS } else { MAX_CHILDREN }
    }

    #[inline]
    fn is_underfull(&self) -> bool {
        self.width() < if matches!(self, Self::Leaf(_)) { MIN_RECORDS } else { MIN_CHILDREN }
    }

    fn count(&self) -> usize {
        match self {
            Self::Leaf(_) => self.width(),
            Self::Branch(branch) => branch.counts.iter().sum(),
        }
    }

    fn own_bytes(&self) -> usize {
        match self {
            Self::Leaf(leaf) => leaf.heap_bytes(),
            Self::Branch(branch) => branch.own_bytes(),
        }
    }

    fn total_bytes(&self) -> usize {
        let Self::Branch(branch) = self else { return self.own_bytes() };
        let separators = branch.separators.iter().map(S::heap_bytes);
        self.own_bytes() + separators.chain(branch.children.iter().map(Self::total_bytes)).sum::<usize>()
    }

    fn duplicate(&self) -> Self {
        match self {
            Self::Leaf(leaf) => Self::Leaf(leaf.duplicate()),
            Self::Branch(branch) => Self::Branch(Arc::new(Branch {
                separators: branch.separators.clone(),
                counts: branch.counts.clone(),
                children: branch.children.iter().map(Self::duplicate).collect(),
            })),
        }
    }

    fn rebalance(&mut self, mut path: Path, halve: &dyn Fn(Block) -> Halves<S>, bytes: &mut usize) {
        let Self::Branch(branch) = self else { return };
        let (branch, mut child) = (Arc::make_mut(branch), path.step());
        branch.children[child].rebalance(path, halve, bytes);
        if branch.children[child].is_underfull() {
            child = child.saturating_sub(1);
            branch.join_children(child, bytes);
        }
        if branch.children[child].is_overfull() {
            branch.split_child(child, halve, bytes);
        }
    }

    /// Frees the last branch that has only leaves. Returns true if this node is to be dropped as a whole instead.
    fn free_last_twig(&mut self, bytes: &mut usize) -> bool {
        let Self::Branch(branch) = self else { return true };
        let Some(branch) = Arc::get_mut(branch) else { return true };
        let Some(last @ Self::Branch(_)) = branch.children.last_mut() else { return true };
        // What a frozen tree shares is not freed here, and would take long to add up.
        let is_shared = matches!(last, Self::Branch(last) if !last.is_unique());
        if last.free_last_twig(bytes) {
            *bytes -= if is_shared { 0 } else { last.total_bytes() };
            branch.children.pop();
        }
        false
    }
}

impl<S: Separator> Branch<S> {
    fn own_bytes(&self) -> usize {
        let lists = vec_bytes(&self.separators) + vec_bytes(&self.counts) + vec_bytes(&self.children);
        allocation_size(size_of::<(usize, Self)>()) + lists
    }

    /// The child that holds `rank`, which becomes the rank within that child.
    #[inline]
    fn child_at(&self, rank: &mut usize) -> usize {
        const GROUP: usize = 8;
        prefetch_start(&self.counts);
        let mut child = 0;
        for sum in self.counts.as_chunks::<GROUP>().0.iter().map(|group| group.iter().sum()) {
            let Some(rest) = rank.checked_sub(sum) else { break };
            (*rank, child) = (rest, child + GROUP);
        }
        while *rank >= self.counts[child] {
            *rank -= self.counts[child];
            child += 1;
        }
        child
    }

    fn split_child(&mut self, index: usize, halve: &dyn Fn(Block) -> Halves<S>, bytes: &mut usize) {
        *bytes -= self.own_bytes() + self.children[index].own_bytes();
        let (separator, right) = match &mut self.children[index] {
            Node::Leaf(leaf) => {
                let (left, separator, right) = halve(Block::new(leaf.bytes()));
                *leaf = left.into();
                *bytes += separator.heap_bytes();
                (separator, Node::Leaf(right.into()))
            }
            Node::Branch(left) => {
                let left = Arc::make_mut(left);
                let middle = left.children.len() / 2;
                let separator = left.separators.remove(middle - 1);
                let right = Self {
                    separators: split_tightly(&mut left.separators, middle - 1),
                    counts: split_tightly(&mut left.counts, middle),
                    children: split_tightly(&mut left.children, middle),
                };
                (separator, Node::Branch(Arc::new(right)))
            }
        };
        *bytes += self.children[index].own_bytes() + right.own_bytes();
        self.counts[index] -= right.count();
        insert_tightly(&mut self.separators, index, separator);
        insert_tightly(&mut self.counts, index + 1, right.count());
        insert_tightly(&mut self.children, index + 1, right);
        *bytes += self.own_bytes();
    }

    /// Joins a child with the next.
    fn join_children(&mut self, index: usize, bytes: &mut usize) {
        let (separator, right) = (self.separators.remove(index), self.children.remove(index + 1));
        self.counts[index] += self.counts.remove(index + 1);
        let left = &mut self.children[index];
        *bytes -= left.own_bytes() + right.own_bytes();
        match (&mut *left, right) {
            (Node::Leaf(left), Node::Leaf(right)) => {
                *left = block::join(Block::new(left.bytes()), Block::new(right.bytes())).into();
                *bytes -= separator.heap_bytes();
            }
            (Node::Branch(left), Node::Branch(right)) => {
                let (left, right) = (Arc::make_mut(left), Arc::unwrap_or_clone(right));
                left.separators.extend([separator].into_iter().chain(right.separators));
                left.counts.extend(right.counts);
                left.children.extend(right.children);
            }
            _ => unreachable!("all leaves are equally deep"),
        }
        *bytes += left.own_bytes();
    }
}
