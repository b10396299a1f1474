//! One thread's way to its scripts without a lock, a shared reference count or SHA-1.

use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;

use ahash::AHashMap;

use crate::{Cache, Digest, Error, Script};

/// Past this, a map starts again. Its scripts are the cache's own, unless they have left it since.
const MAX_BYTES: usize = 2 << 20;

/// A script, behind a reference count that is this thread's own.
#[derive(Clone)]
#[expect(clippy::redundant_allocation)]
pub struct Handle(Rc<Arc<Script>>);

impl Deref for Handle {
    type Target = Arc<Script>;

    fn deref(&self) -> &Arc<Script> {
        &self.0
    }
}

#[derive(Default)]
pub struct Recent {
    by_digest: ByName,
    by_source: ByName,
}

impl Recent {
    pub fn with_digest(&mut self, cache: &Cache, text: &[u8]) -> Option<Handle> {
        let known = self.by_digest.scripts.get(text).filter(|script| cache.touch(script)).cloned();
        known.or_else(|| Some(self.by_digest.remember(text, cache.get(&Digest::from_text(text)?)?)))
    }

    /// A script that is new is neither compiled nor cached by this.
    pub fn with_source(&mut self, cache: &Cache, source: &[u8]) -> Result<Handle, Error> {
        // One that has left the cache may have come back since, as another copy.
        let is_usable = |script: &&Handle| cache.touch(script) || cache.get(&script.digest).is_none();
        match self.by_source.scripts.get(source).filter(is_usable) {
            Some(script) => Ok(script.clone()),
            None => Ok(self.by_source.remember(source, cache.prepare(source)?)),
        }
    }
}

#[derive(Default)]
struct ByName {
    scripts: AHashMap<Box<[u8]>, Handle>,
    bytes: usize,
}

impl ByName {
    fn remember(&mut self, name: &[u8], script: Arc<Script>) -> Handle {
        let (bytes, script) = (name.len() + script.size(), Handle(Rc::new(script)));
        if bytes <= MAX_BYTES {
            if self.bytes + bytes > MAX_BYTES {
                *self = Self::default();
            }
            self.bytes += bytes;
            self.scripts.insert(name.into(), script.clone());
        }
        script
    }
}
