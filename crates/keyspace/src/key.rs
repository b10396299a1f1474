//! The names of keys.

use indexmap::Equivalent;
use store::{Db, KeyHash, KeyHasher};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key<'a> {
    pub name: &'a [u8],
    pub hash: KeyHash,
}

impl<'a> Key<'a> {
    #[inline]
    pub fn new(name: &'a [u8], hasher: &KeyHasher) -> Self {
        Self { name, hash: hasher.hash(name) }
    }
}

/// A key with its database, kept beyond its request.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct OwnedKey(pub Db, pub Box<[u8]>);

/// Looks up an [`OwnedKey`] without making one.
#[derive(Hash)]
pub struct KeyRef<'a>(pub Db, pub &'a [u8]);

impl Equivalent<OwnedKey> for KeyRef<'_> {
    fn equivalent(&self, key: &OwnedKey) -> bool {
        self.0 == key.0 && *self.1 == *key.1
    }
}
