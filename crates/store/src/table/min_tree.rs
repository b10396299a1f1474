//! The earliest of many deadlines, kept up to date in O(log n).

use arrayvec::ArrayVec;

use crate::Deadline;

/// A complete binary tree in an array: the root at 1, and the leaves in the second half.
#[derive(Default)]
pub(super) struct MinTree {
    nodes: Vec<Deadline>,
}

impl MinTree {
    fn leaves(&self) -> usize {
        self.nodes.len() / 2
    }

    #[inline]
    pub fn earliest(&self) -> Deadline {
        self.nodes.get(1).copied().unwrap_or(Deadline::NEVER)
    }

    /// Up to `MOST` of the leaves that hold the earliest deadline, which must be set.
    pub fn earliest_leaves<const MOST: usize>(&self) -> ArrayVec<usize, MOST> {
        let (mut found, mut forks) = (ArrayVec::new(), ArrayVec::<usize, { usize::BITS as usize }>::new());
        forks.push(1);
        while let Some(mut node) = forks.pop().filter(|_| !found.is_full()) {
            while node < self.leaves() {
                let [left, right] = [2 * node, 2 * node + 1].map(|child| self.nodes[child] == self.nodes[1]);
                if left && right {
                    forks.push(2 * node + 1);
                }
                node = 2 * node + usize::from(!left);
            }
            found.push(node - self.leaves());
        }
        found
    }

    #[inline]
    pub fn get(&self, leaf: usize) -> Deadline {
        self.nodes.get(self.leaves() + leaf).copied().unwrap_or(Deadline::NEVER)
    }

    pub fn set(&mut self, leaf: usize, deadline: Deadline) {
        if deadline == self.get(leaf) {
            return;
        }
        if leaf >= self.leaves() {
            self.resize((leaf + 1).next_power_of_two());
        }
        let mut node = self.leaves() + leaf;
        self.nodes[node] = deadline;
        while node > 1 {
            node /= 2;
            let earliest = self.nodes[2 * node].min(self.nodes[2 * node + 1]);
            if std::mem::replace(&mut self.nodes[node], earliest) == earliest {
                break;
            }
        }
    }

    /// Gives memory back once only the first `used` leaves are in use.
    pub fn shrink_to(&mut self, used: usize) {
        if used * 4 <= self.leaves() {
            self.resize(self.leaves() / 2);
        }
    }

    fn resize(&mut self, leaves: usize) {
        let mut nodes = vec![Deadline::NEVER; 2 * leaves];
        for leaf in 0..leaves {
            nodes[leaves + leaf] = self.get(leaf);
        }
        for node in (1..leaves).rev() {
            nodes[node] = nodes[2 * node].min(nodes[2 * node + 1]);
        }
        self.nodes = nodes;
    }
}
