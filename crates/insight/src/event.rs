//! What a probe hands in.

use std::ops::Range;

use store::{Db, Deadline, KeyHash, Location, Store, UnixMillis};

use crate::causes::Finding;

/// The key that something happens to.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub db: Db,
    pub hash: KeyHash,
    pub name: &'a [u8],
}

/// As much of a key's value as a simulation needs.
#[derive(Clone, Copy)]
pub struct Contents {
    pub size: usize,
    pub deadline: Deadline,
}

impl Contents {
    pub fn at(store: &Store, at: Location) -> Self {
        Self { size: store.footprint(at), deadline: store.entry(at).deadline }
    }
}

/// A key's place in the order of sampling: a sample is all keys below some rank. The product makes it independent of
/// the fields of the hash that choose a shard and a bucket.
#[inline(always)]
pub(crate) fn rank(hash: KeyHash) -> u64 {
    hash.bits().wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[derive(Clone, Copy)]
pub(crate) enum Action {
    Hit(Contents),
    Miss,
    Write(Contents),
    Delete,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outcome {
    Hit,
    Miss,
    Write,
    Eviction,
}

pub(crate) enum Event {
    /// Of a key in the sample by hash.
    Followed {
        db: Db,
        hash: KeyHash,
        action: Action,
        now: UnixMillis,
    },
    /// Picked by chance, and standing for `weight` of its kind. `key` is the database's number and then the name.
    Picked {
        key: Range<usize>,
        outcome: Outcome,
        weight: u32,
    },
    Explained {
        finding: Finding,
        weight: u32,
    },
}
