//! How much memory a value may unfold to. Compression, and the field names that stream entries share, let a small
//! input stand for a huge value.

use std::cell::Cell;

use crate::error::{Fault, Result};

/// Room is asked for this far ahead of need.
const STEP: usize = 256 << 10;

/// What a loader may take to build a value quickly. Its limit is for the values, and it has many threads.
const SCRATCH: usize = 256 << 10;

/// Is told the memory that a value is about to reach. Returns false if it may not.
pub type MakeRoom<'a> = &'a dyn Fn(usize) -> bool;

pub(crate) struct Budget<'a> {
    limit: usize,
    make_room: MakeRoom<'a>,
    granted: Cell<usize>,
    scratch: usize,
    /// The size of the value so far.
    held: Cell<usize>,
}

impl<'a> Budget<'a> {
    #[inline]
    pub fn new(limit: usize) -> Self {
        Self { granted: limit.into(), ..Self::asking(limit, &|_| true) }
    }

    #[inline]
    pub fn asking(limit: usize, make_room: MakeRoom<'a>) -> Self {
        Self { limit, make_room, granted: 0.into(), scratch: SCRATCH.min(limit), held: 0.into() }
    }

    /// For a limit that is all there to be used.
    #[inline]
    pub fn with_scratch(self) -> Self {
        Self { scratch: self.limit, ..self }
    }

    /// The value has come to `bytes`.
    #[inline]
    pub fn hold(&self, bytes: usize) -> Result<()> {
        self.held.set(bytes);
        self.allows(0)
    }

    /// The value grows by `bytes`.
    #[inline]
    pub fn spend(&self, bytes: usize) -> Result<()> {
        self.hold(self.held.get().saturating_add(bytes))
    }

    /// Whether there is room for `bytes` beside the value.
    #[inline]
    pub fn allows(&self, bytes: usize) -> Result<()> {
        let total = self.held.get().saturating_add(bytes);
        if total <= self.granted.get() { Ok(()) } else { self.ask(total) }
    }

    /// Whether a quicker way to build the value may take `bytes` in all. No room is made for that.
    #[inline]
    pub fn can_spare(&self, bytes: usize) -> bool {
        bytes <= self.scratch
    }

    #[cold]
    fn ask(&self, total: usize) -> Result<()> {
        self.granted.set(total.saturating_add(STEP).min(self.limit));
        if total <= self.limit && (self.make_room)(self.granted.get()) { Ok(()) } else { Err(Fault::TooLarge) }
    }
}
