//! The server's compiled scripts.

use std::fmt;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ahash::AHashMap;
use parking_lot::RwLock;

use crate::source::{self, Argument, Bytecode, Error, Flags};

/// Scripts that only EVAL has seen are forgotten past either limit, the least recently used first.
const MAX_EVALUATED_SCRIPTS: usize = 500;
const MAX_EVALUATED_BYTES: usize = 32 << 20;
/// SCRIPT LOAD promises to keep its scripts, so past this it refuses.
const MAX_TOTAL_BYTES: usize = 256 << 20;

/// Scripts and caches have ids that are unique in the process, and never 0. One thread may serve several caches.
fn new_id() -> u64 {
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
    pub(crate) id: u64,
    pub(crate) bytecode: Bytecode,
    last_used: AtomicU64,
    /// The id of the cache that holds it, or 0.
    cache: AtomicU64,
}

impl Script {
    pub(crate) fn size(&self) -> usize {
        size_of::<(Self, Digest, Arc<Self>)>() + self.bytecode.as_bytes().len()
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
    is_confined: fn(&[Argument]) -> bool,
    contents: RwLock<Contents>,
    /// Counts compilations. It is the clock of recency, so that running a script seldom writes to shared memory.
    compiled: AtomicU64,
}

#[derive(Default)]
struct Contents {
    scripts: AHashMap<Digest, Arc<Script>>,
    evictable: Vec<Arc<Script>>,
    bytes: usize,
    evicted: u64,
}

impl Cache {
    /// `is_confined` says whether a command with these arguments reaches no key but those marked as declared.
    pub fn new(is_confined: fn(&[Argument]) -> bool) -> Self {
        Self { id: new_id(), is_confined, contents: RwLock::default(), compiled: AtomicU64::new(0) }
    }

    pub fn get(&self, digest: &Digest) -> Option<Arc<Script>> {
        self.contents.read().scripts.get(digest).cloned()
    }

    /// Notes a use of a script that the caller kept, without a lock. Says whether it is still in the cache.
    #[inline]
    pub fn touch(&self, script: &Script) -> bool {
        let now = self.compiled.load(Relaxed);
        if script.last_used.load(Relaxed) != now {
            script.last_used.store(now, Relaxed);
        }
        script.cache.load(Relaxed) == self.id
    }

    pub fn add(&self, source: &[u8], retention: Retention) -> Result<Arc<Script>, Error> {
        let digest = Digest::of(source);
        let script = match self.get(&digest) {
            Some(script) => script,
            None => Arc::new(self.compile(source, digest)?),
        };
        self.touch(&script);
        self.contents.write().insert(script, retention, self.id)
    }

    pub fn flush(&self) {
        let mut contents = self.contents.write();
        contents.scripts.values().for_each(|script| script.cache.store(0, Relaxed));
        *contents = Contents { evicted: contents.evicted, ..Contents::default() };
    }

    pub fn statistics(&self) -> Statistics {
        let contents = self.contents.read();
        Statistics { scripts: contents.scripts.len(), bytes: contents.bytes, evicted: contents.evicted }
    }

    pub fn reset_statistics(&self) {
        self.contents.write().evicted = 0;
    }

    fn compile(&self, source: &[u8], digest: Digest) -> Result<Script, Error> {
        let (flags, body) = source::split_shebang(source)?;
        let bytecode = source::compile(body)?;
        self.compiled.fetch_add(1, Relaxed);
        Ok(Script {
            digest,
            flags,
            is_confined: source::is_confined(body, self.is_confined),
            id: new_id(),
            bytecode,
            last_used: AtomicU64::new(0),
            cache: AtomicU64::new(0),
        })
    }
}

impl Contents {
    fn insert(&mut self, script: Arc<Script>, retention: Retention, cache: u64) -> Result<Arc<Script>, Error> {
        if let Some(known) = self.scripts.get(&script.digest) {
            if retention == Retention::Loaded {
                self.evictable.retain(|other| other.id != known.id);
            }
            return Ok(known.clone());
        }
        if retention == Retention::Evaluated {
            self.make_room_for(&script);
            self.evictable.push(script.clone());
        } else if self.bytes + script.size() > MAX_TOTAL_BYTES {
            return Err(Error::CacheFull);
        }
        self.bytes += script.size();
        script.cache.store(cache, Relaxed);
        self.scripts.insert(script.digest, script.clone());
        Ok(script)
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
