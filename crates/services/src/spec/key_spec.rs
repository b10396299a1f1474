//! Where a command's keys are, and what it does to them. A handler may touch no other key.

use resp::number::parse_integer;
use smallvec::SmallVec;

use crate::words::Words;

bitflags::bitflags! {
    /// As in Redis's key specifications.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct KeyUse: u8 {
        const RO = 1;
        const RW = 1 << 1;
        const OW = 1 << 2;
        const RM = 1 << 3;
        /// The reply reveals the value.
        const ACCESS = 1 << 4;
        const UPDATE = 1 << 5;
        const INSERT = 1 << 6;
        const DELETE = 1 << 7;
    }
}

/// The usual combinations.
pub mod key_use {
    use super::KeyUse;

    /// GET.
    pub const READ: KeyUse = KeyUse::RO.union(KeyUse::ACCESS);
    /// STRLEN.
    pub const INSPECT: KeyUse = KeyUse::RO;
    /// LPUSH.
    pub const INSERT: KeyUse = KeyUse::RW.union(KeyUse::INSERT);
    /// HSET.
    pub const UPDATE: KeyUse = KeyUse::RW.union(KeyUse::UPDATE);
    /// INCR.
    pub const READ_UPDATE: KeyUse = UPDATE.union(KeyUse::ACCESS);
    /// HDEL.
    pub const DELETE: KeyUse = KeyUse::RW.union(KeyUse::DELETE);
    /// LPOP.
    pub const READ_DELETE: KeyUse = DELETE.union(KeyUse::ACCESS);
    /// SETEX.
    pub const OVERWRITE: KeyUse = KeyUse::OW.union(KeyUse::UPDATE);
    /// SETNX.
    pub const CREATE: KeyUse = KeyUse::OW.union(KeyUse::INSERT);
    /// DEL.
    pub const REMOVE: KeyUse = KeyUse::RM.union(KeyUse::DELETE);
}

/// Indexes of words, where the command's name is 0.
pub type Positions = SmallVec<[usize; 8]>;

#[derive(Clone, Copy)]
pub enum Place {
    /// A negative `last` counts from the end.
    Range { first: usize, last: isize, step: usize },
    /// The word at `at` is the number of keys that follow it.
    Counted { at: usize, step: usize },
    /// Only parsing the options finds them.
    Parsed(fn(Words) -> Positions),
}

#[derive(Clone, Copy)]
pub struct KeySpec {
    pub usage: KeyUse,
    pub place: Place,
}

impl KeyUse {
    pub const fn at(self, position: usize) -> KeySpec {
        self.range(position, position as isize, 1)
    }

    /// Every word from `first` on.
    pub const fn from(self, first: usize) -> KeySpec {
        self.range(first, -1, 1)
    }

    pub const fn range(self, first: usize, last: isize, step: usize) -> KeySpec {
        KeySpec { usage: self, place: Place::Range { first, last, step } }
    }

    pub const fn counted(self, at: usize, step: usize) -> KeySpec {
        KeySpec { usage: self, place: Place::Counted { at, step } }
    }

    pub const fn parsed(self, find: fn(Words) -> Positions) -> KeySpec {
        KeySpec { usage: self, place: Place::Parsed(find) }
    }
}

impl KeySpec {
    pub fn positions(&self, words: Words) -> Positions {
        let (first, end, step) = match self.place {
            Place::Range { first, last: last @ 0.., step } => (first, last as usize + 1, step),
            Place::Range { first, last, step } => (first, words.len().saturating_add_signed(last + 1), step),
            Place::Counted { at, step } => {
                let count = words.get(at).and_then(parse_integer).map_or(0, |count| count.max(0) as usize);
                (at + 1, count.saturating_mul(step).saturating_add(at + 1), step)
            }
            Place::Parsed(find) => return find(words),
        };
        (first..end.min(words.len())).step_by(step).collect()
    }
}
