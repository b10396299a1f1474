//! A hash, set or sorted set while it is read.

use store::types::{Batch, Draft};
use store::{Kind, Record};

use crate::budget::Budget;
use crate::error::{Fault, Result, ensure};

/// Elements go into a batch while there is memory to spare for that, and are inserted one by one afterwards.
pub(super) struct Filling<'b, F> {
    batch: Option<Batch>,
    draft: Draft,
    finish_batch: F,
    budget: &'b Budget<'b>,
    /// What is wrong if an element comes twice.
    duplicate: &'static str,
}

impl<'b, F: Fn(Batch) -> Option<Draft>> Filling<'b, F> {
    pub fn new(kind: Kind, seed: u64, budget: &'b Budget, duplicate: &'static str, finish_batch: F) -> Self {
        Self { batch: Some(Batch::new(kind, seed)), draft: Draft::new(kind, seed), finish_batch, budget, duplicate }
    }

    /// The batch, if it may take an element of this size.
    #[inline]
    pub fn batch(&mut self, size: usize) -> Option<&mut Batch> {
        // Its lists may be about to double, and a compressed element is unfolded beside it.
        self.batch.as_mut().filter(|batch| self.budget.can_spare(2 * (batch.peak_bytes() + 2 * size)))
    }

    /// `insert` returns whether the element is new.
    #[inline]
    pub fn insert(&mut self, insert: impl FnOnce(&mut Draft) -> bool) -> Result<()> {
        self.end_batch()?;
        ensure(insert(&mut self.draft), self.duplicate)?;
        self.budget.hold(self.draft.heap_bytes())
    }

    pub fn finish(mut self) -> Result<Option<Record<'static>>> {
        self.end_batch()?;
        self.budget.hold(self.draft.heap_bytes())?;
        Ok(self.draft.finish())
    }

    #[inline]
    fn end_batch(&mut self) -> Result<()> {
        if self.batch.is_some() {
            self.draft = self.batch.take().and_then(&self.finish_batch).ok_or(Fault::Damaged(self.duplicate))?;
        }
        Ok(())
    }
}
