//! The server's scripts.

use std::fmt;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use ahash::AHashMap;
use parking_lot::RwLock;

use crate::Error;
use crate::libraries::JsonSettings;
use crate::source::{self, Flags, Judge};

/// Scripts that only EVAL has seen are forgotten past either limit, the least recently used first.
const MAX_EVALUATED_SCRIPTS: usize = 500;
const MAX_EVALUATED_BYTES: usize = 32 << 20;

/// Scripts and caches have ids that are unique in the process, and never 0. One thread may serve several caches.
pub(crate) fn new_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

/// The SHA-1 of a script's source, in lower-case hexadecimal.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub struct Digest([u8; 40]);

impl Digest {
    pub fn of(source: &[u8]) -> Self {
        let mut text = [0; 40];
        write!(&mut text[..], "{}", sha1_smol::Sha1::from(source).digest()).expect("a digest has 40 digits");
        Self(text)
    }

    /// Takes any text of the right length: one that is not hexadecimal simply names no script.
    pub fn from_text(text: &[u8]) -> Option<Self> {
        let mut digest = Self(text.try_into().ok()?);
        digest.0.make_ascii_lowercase();
        Some(digest)
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.escape_ascii().fmt(formatter)
    }
}

pub struct Script {
    pub digest: Digest,
    /// `None` for a script without a shebang.
    pub flags: Option<Flags>,
    /// Whether the script is known to reach no key but those in KEYS.
    pub is_confined: bool,
    /// For the host: the memory that its last run took.
    pub last_need: AtomicUsize,
    pub(crate) id: u64,
    /// The source less its shebang.
    body: Box<[u8]>,
    last_used: AtomicU64,
    /// The id of the cache that holds it, or 0.
    cache: AtomicU64,
}

impl Script {
    /// What it adds to a cache.
    pub fn size(&self) -> usize {
        // A hash table may be more than half empty.
        size_of::<Self>() + 2 * size_of::<(Digest, Arc<Self>)>() + self.body.len()
    }

    pub(crate) fn body(&self) -> &[u8] {
        &self.body
    }

    pub(crate) fn is_cached(&self) -> bool {
        self.cache.load(Relaxed) != 0
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Retention {
    /// Until SCRIPT FLUSH.
    Loaded,
    /// Until newer scripts need the room.
    Evaluated,
}

#[derive(Clone, Copy, Default)]
pub struct Statistics {
    pub scripts: usize,
    pub bytes: usize,
    pub evicted: u64,
}

pub struct Cache {
    id: u64,
    is_confined: Judge,
    contents: RwLock<Contents>,
    /// Counts insertions. It is the clock of recency, so that running a script seldom writes to shared memory.
    inserted: AtomicU64,
    pub(crate) json: JsonSettings,
}

#[derive(Default)]
struct Contents {
    scripts: AHashMap<Digest, Arc<Script>>,
    evictable: Vec<Arc<Script>>,
    bytes: usize,
    evicted: u64,
}

impl Cache {
    pub fn new(is_confined: Judge) -> Self {
        let (contents, inserted, json) = Default::default();
        Self { id: new_id(), is_confined, contents, inserted, json }
    }

    pub fn get(&self, digest: &Digest) -> Option<Arc<Script>> {
        self.contents.read().scripts.get(digest).cloned()
    }

    /// Notes a use of a script that the caller kept, without a lock. Says whether it is still in the cache.
    #[inline]
    pub fn touch(&self, script: &Script) -> bool {
        let now = self.inserted.load(Relaxed);
        if script.last_used.load(Relaxed) != now {
            script.last_used.store(now, Relaxed);
        }
        script.cache.load(Relaxed) == self.id
    }

    /// The cache's script with this source, or else a new one, which may yet fail to compile.
    pub fn prepare(&self, source: &[u8]) -> Result<Arc<Script>, Error> {
        let digest = Digest::of(source);
        if let Some(script) = self.get(&digest) {
            return Ok(script);
        }
        let (flags, body) = source::split_shebang(source)?;
        Ok(Arc::new(Script {
            digest,
            flags,
            is_confined: source::is_confined(body, self.is_confined),
            id: new_id(),
            body: body.into(),
            last_need: AtomicUsize::new(0),
            last_used: AtomicU64::new(0),
            cache: AtomicU64::new(0),
        }))
    }

    /// Adds a script that has [compiled](crate::Interpreter::load), or keeps longer one that is there.
    pub fn insert(&self, script: &Arc<Script>, retention: Retention) {
        self.inserted.fetch_add(1, Relaxed);
        self.touch(script);
        self.contents.write().insert(script, retention, self.id);
    }

    pub fn flush(&self) {
        let mut contents = self.contents.write();
        contents.scripts.values().for_each(|script| script.cache.store(0, Relaxed));
        *contents = Contents { evicted: contents.evicted, ..Contents::default() };
        self.json.reset();
    }

    pub fn statistics(&self) -> Statistics {
        let contents = self.contents.read();
        Statistics { scripts: contents.scripts.len(), bytes: contents.bytes, evicted: contents.evicted }
    }

    pub fn reset_statistics(&self) {
        self.contents.write().evicted = 0;
    }
}

impl Contents {
    fn insert(&mut self, script: &Arc<Script>, retention: Retention, cache: u64) {
        if let Some(known) = self.scripts.get(&script.digest) {
            if retention == Retention::Loaded {
                self.evictable.retain(|other| other.id != known.id);
            }
            return;
        }
        if retention == Retention::Evaluated {
            self.make_room_for(script);
            self.evictable.push(script.clone());
        }
        self.bytes += script.size();
        script.cache.store(cache, Relaxed);
        self.scripts.insert(script.digest, script.clone());
    }

    fn make_room_for(&mut self, script: &Script) {
        let mut bytes = script.size() + self.evictable.iter().map(|script| script.size()).sum::<usize>();
        while self.evictable.len() >= MAX_EVALUATED_SCRIPTS || bytes > MAX_EVALUATED_BYTES {
            let by_recency = |&index: &usize| self.evictable[index].last_used.load(Relaxed);
            let Some(oldest) = (0..self.evictable.len()).min_by_key(by_recency) else { break };
            let oldest = self.evictable.remove(oldest);
            oldest.cache.store(0, Relaxed);
            self.scripts.remove(&oldest.digest);
            self.bytes -= oldest.size();
            bytes -= oldest.size();
            self.evicted += 1;
        }
    }
}
