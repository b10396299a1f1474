//! A key is hashed once. Separate bits of that hash choose its shard, segment, bucket and tag.

use std::hash::{BuildHasher, Hasher};

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

/// The seeded hash function that all shards share. Its output differs between versions and must never be stored.
#[derive(Clone)]
pub struct KeyHasher(ahash::RandomState);

impl KeyHasher {
    pub fn new([a, b, c, d]: [u64; 4]) -> Self {
        Self(ahash::RandomState::with_seeds(a, b, c, d))
    }

    pub(crate) fn from_seed(seed: u64) -> Self {
        Self::new(SmallRng::seed_from_u64(seed).random())
    }

    /// The seed for every large collection. With one seed, going through the members of one collection visits those of
    /// another in order too, which spares an intersection most of its cache misses.
    pub fn collection_seed(&self) -> u64 {
        self.0.hash_one(0_u64)
    }

    #[inline]
    pub fn hash(&self, key: &[u8]) -> KeyHash {
        let mut hasher = self.0.build_hasher();
        hasher.write(key);
        // We cut the hash into small fields, so every bit must be good, whichever variant of ahash was built.
        let product = u128::from(hasher.finish()) * 0x9e37_79b9_7f4a_7c15;
        let bits = product as u64 ^ (product >> 64) as u64;
        KeyHash(skew(bits >> 32) << 32 | bits & u64::from(u32::MAX))
    }
}

/// With evenly spread places all segments would fill, and split, at the same moment, and the table would swing between
/// full and half empty. This parabola approximates 2^x - 1, which makes keys twice as dense at one end of the line as
/// at the other. Splits then come at a steady rate, and the load is the same at every size.
#[inline]
fn skew(x: u64) -> u64 {
    let slope = (2 << 32) / 3 + u64::from(x as u32 / 3);
    (x * slope) >> 32
}

/// The share of all keys whose places are below `place`. It undoes [`skew`].
pub(crate) fn share_below(place: u64) -> f64 {
    (1.0 + 3.0 * place as f64 / (1_u64 << 32) as f64).sqrt() - 1.0
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct KeyHash(u64);

impl KeyHash {
    /// Which of `count` equal parts the key belongs to, from bits that the table does not use.
    #[inline]
    pub fn part(self, count: usize) -> usize {
        (((self.0 >> 15) as usize & 0x1_ffff) * count) >> 17
    }

    #[inline]
    pub fn bits(self) -> u64 {
        self.0
    }

    /// Never zero, which marks an empty slot.
    #[inline]
    pub(crate) fn tag(self) -> u8 {
        (self.0 as u8).max(1)
    }

    #[inline]
    pub(crate) fn home(self) -> usize {
        (self.0 >> 8) as usize & 0x7f
    }

    /// The key's place on the line that segments divide among them.
    #[inline]
    pub(crate) fn place(self) -> u32 {
        (self.0 >> 32) as u32
    }
}
