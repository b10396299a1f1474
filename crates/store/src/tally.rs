//! Counts a store's keys by a class of their names, at no cost for each key.

pub struct Tally {
    class_of: fn(&[u8]) -> usize,
    counts: Box<[u32]>,
}

impl Tally {
    pub fn new(classes: usize, class_of: fn(&[u8]) -> usize) -> Self {
        Self { class_of, counts: vec![0; classes].into() }
    }

    #[inline]
    pub fn counts(&self) -> &[u32] {
        &self.counts
    }

    #[inline(never)]
    pub(crate) fn count(&mut self, key: &[u8], change: i32) {
        let count = &mut self.counts[(self.class_of)(key)];
        *count = count.wrapping_add_signed(change);
    }

    pub(crate) fn clear(&mut self) {
        self.counts.fill(0);
    }
}
