//! The cache's data, as a tree of writes: a copy is one of its nodes.

use ebbcache_failover::Position;

/// With every write before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Write(usize);

pub struct Writes {
    /// Each one's parent and offset. The first is the empty cache.
    all: Vec<(Write, u64)>,
}

#[derive(Clone, Copy, Debug)]
pub struct Copy {
    pub history: u64,
    pub last: Write,
}

impl Writes {
    pub fn new() -> Self {
        Self { all: vec![(Write(0), 0)] }
    }

    pub fn add(&mut self, parent: Write) -> Write {
        self.all.push((parent, self.offset(parent) + 1));
        Write(self.all.len() - 1)
    }

    fn offset(&self, write: Write) -> u64 {
        self.all[write.0].1
    }

    pub fn position(&self, copy: Copy) -> Position {
        Position { history: copy.history, offset: self.offset(copy.last) }
    }

    pub fn includes(&self, mut last: Write, write: Write) -> bool {
        while write != Write(0) && self.offset(last) > self.offset(write) {
            last = self.all[last.0].0;
        }
        write == Write(0) || last == write
    }
}
