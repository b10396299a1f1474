//! Bounds on what a shard holds, which writes keep up to date for next to nothing.

use store::{Db, Kind, Value};

#[derive(Clone, Copy, Default)]
pub struct Sizes {
    /// By kind: no value has been larger since the shard was last empty.
    pub largest: [usize; Kind::ALL.len()],
    /// The databases from this one on have never had a key.
    pub databases: usize,
}

impl Sizes {
    #[inline(always)]
    pub fn note_value(&mut self, kind: Kind, value: Value) {
        self.note_size(kind, value.memory());
    }

    #[inline(always)]
    pub fn note_size(&mut self, kind: Kind, size: usize) {
        if size > self.largest[kind as usize] {
            self.largest[kind as usize] = size.next_power_of_two();
        }
    }

    #[inline(always)]
    pub fn note_database(&mut self, db: Db) {
        self.databases = self.databases.max(db.index() + 1);
    }
}
