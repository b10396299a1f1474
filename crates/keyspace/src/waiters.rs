//! Commands that wait for a key.
//!
//! A handler that finds nothing calls `Context::block`. Its call is then queued on each of its keys. Whoever next
//! changes one of them runs the call again, under the same leases as the change, and mails the reply. To do so it
//! claims the waiter, as does a timeout, so a waiter is served at most once and its own loop never needs a shard.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;
use resp::Reply;
use resp::number::{parse_double, parse_integer};
use services::Map;
use services::clients::Client;
use services::error::{Error, Result};
use services::words::OwnedWords;
use store::{Db, KeyHash, Kind, UnixMillis};

use crate::caller::Caller;
use crate::key::{Key, KeyRef, OwnedKey};
use crate::shard_set::ShardSet;

/// How long a command may wait. `None` is for ever.
#[derive(Clone, Copy, Debug)]
pub struct Timeout(pub Option<Duration>);

impl Timeout {
    pub fn from_seconds(text: &[u8], now: UnixMillis) -> Result<Self> {
        let seconds = parse_double(text).ok_or(Error::Message("timeout is not a float or out of range"))?;
        Self::new((seconds * 1000.0).ceil() as i64, now)
    }

    pub fn from_millis(text: &[u8], now: UnixMillis) -> Result<Self> {
        Self::new(parse_integer(text).ok_or(Error::Message("timeout is not an integer or out of range"))?, now)
    }

    fn new(millis: i64, now: UnixMillis) -> Result<Self> {
        now.0.checked_add(millis).ok_or(Error::TimeoutOutOfRange)?;
        let millis = u64::try_from(millis).map_err(|_| Error::NegativeTimeout)?;
        Ok(Self((millis > 0).then(|| Duration::from_millis(millis))))
    }
}

/// What a command waits for.
pub struct Wait {
    pub keys: Vec<(Box<[u8]>, KeyHash)>,
    /// It is run again when one of the keys changes and is of this kind.
    kind: Kind,
    pub timeout: Timeout,
    /// It is also run again when a key is gone or of another kind.
    pub minds_loss: bool,
    /// It is also run again after this long, when time alone will have changed its result.
    pub recheck_after: Option<Duration>,
    /// The words to run again, if not the original ones. They must name the same keys.
    pub words: Option<Vec<Vec<u8>>>,
}

impl Wait {
    pub fn new(keys: &[Key], kind: Kind, timeout: Timeout) -> Self {
        let keys: Map<&[u8], KeyHash> = keys.iter().map(|key| (key.name, key.hash)).collect();
        let keys = keys.into_iter().map(|(name, hash)| (name.into(), hash)).collect();
        Self { keys, kind, timeout, minds_loss: false, recheck_after: None, words: None }
    }
}

pub struct Waiter {
    pub client: Arc<Client>,
    pub caller: Caller,
    /// All that its call needs leased.
    pub shards: ShardSet,
    pub wait: Wait,
    /// The index of its command in the table.
    pub command: usize,
    pub words: OwnedWords,
    /// Which of its client's requests it is.
    pub request: u64,
    pub state: WaiterState,
    /// The uptime at which its own loop must have it run again.
    pub recheck_at: Mutex<Option<Duration>>,
}

const WAITING: u8 = 0;
const CLAIMED: u8 = 1;
const OVER: u8 = 2;

#[derive(Default)]
pub struct WaiterState(AtomicU8);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// The caller must [release](WaiterState::release) it.
    Won,
    /// Another loop has it for a moment.
    Busy,
    Over,
}

impl WaiterState {
    pub fn claim(&self) -> Claim {
        match self.0.compare_exchange(WAITING, CLAIMED, AcqRel, Acquire) {
            Ok(_) => Claim::Won,
            Err(CLAIMED) => Claim::Busy,
            Err(_) => Claim::Over,
        }
    }

    pub fn release(&self, is_over: bool) {
        self.0.store(if is_over { OVER } else { WAITING }, Release);
    }
}

impl Waiter {
    /// Ends its client's wait with the reply that `write` gives.
    pub fn resume(&self, write: impl FnOnce(&mut Reply)) {
        self.client.resume(|reply| {
            if !self.caller.is_muted {
                write(reply);
            }
        });
    }

    /// Whether to run it again, now that its key is of this kind or missing.
    pub fn cares_for(&self, kind: Option<Kind>) -> bool {
        self.wait.minds_loss || kind == Some(self.wait.kind)
    }
}

#[derive(Default)]
struct Queue {
    /// First come, first served.
    waiters: VecDeque<Arc<Waiter>>,
    minding_loss: usize,
    is_ready: bool,
}

/// The clients that wait for one shard's keys.
#[derive(Default)]
pub struct Waiters {
    queues: Map<OwnedKey, Queue>,
    /// Keys that have changed since their waiters last ran.
    ready: VecDeque<ReadyKey>,
    keys_minding_loss: usize,
}

pub struct ReadyKey {
    pub key: OwnedKey,
    /// Keys are served in the order of their changes, whatever shards they are on.
    turn: u64,
}

impl Waiters {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    pub fn keys(&self) -> impl ExactSizeIterator<Item = &OwnedKey> {
        self.queues.keys()
    }

    /// How many keys have a waiter that is run again when the key is gone.
    pub fn keys_minding_loss(&self) -> usize {
        self.keys_minding_loss
    }

    pub fn mark_ready(&mut self, db: Db, key: &[u8]) {
        static NEXT_TURN: AtomicU64 = AtomicU64::new(0);
        if let Some((_, key, queue)) = self.queues.get_full_mut(&KeyRef(db, key))
            && !std::mem::replace(&mut queue.is_ready, true)
        {
            self.ready.push_back(ReadyKey { key: key.clone(), turn: NEXT_TURN.fetch_add(1, Relaxed) });
        }
    }

    #[inline]
    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Takes the key that changed first on any of these shards.
    pub fn take_ready<'a>(all: impl Iterator<Item = &'a mut Self>) -> Option<ReadyKey> {
        let waiters = all.filter(|waiters| waiters.has_ready()).min_by_key(|waiters| waiters.ready[0].turn)?;
        let ready = waiters.ready.pop_front()?;
        if let Some(queue) = waiters.queues.get_mut(&ready.key) {
            queue.is_ready = false;
        }
        Some(ready)
    }

    /// Gives a key whose waiters could not all be served its turn back.
    pub fn put_back(&mut self, ready: ReadyKey) {
        if let Some(queue) = self.queues.get_mut(&ready.key) {
            queue.is_ready = true;
            self.ready.push_front(ready);
        }
    }

    /// The waiter at `place` in the key's queue, unless the key is gone and none of them minds that.
    pub fn get(&self, key: &OwnedKey, place: usize, exists: bool) -> Option<Arc<Waiter>> {
        self.queues.get(key).filter(|queue| exists || queue.minding_loss > 0)?.waiters.get(place).cloned()
    }

    pub(crate) fn add(&mut self, key: OwnedKey, waiter: &Arc<Waiter>) {
        let queue = self.queues.entry(key).or_default();
        self.keys_minding_loss += usize::from(waiter.wait.minds_loss && queue.minding_loss == 0);
        queue.minding_loss += usize::from(waiter.wait.minds_loss);
        queue.waiters.push_back(waiter.clone());
    }

    pub(crate) fn remove(&mut self, key: KeyRef, waiter: &Waiter) {
        let Some(queue) = self.queues.get_mut(&key) else { return };
        let Some(place) = queue.waiters.iter().position(|queued| std::ptr::eq(&**queued, waiter)) else { return };
        queue.waiters.remove(place);
        queue.minding_loss -= usize::from(waiter.wait.minds_loss);
        self.keys_minding_loss -= usize::from(waiter.wait.minds_loss && queue.minding_loss == 0);
        if queue.waiters.is_empty() {
            self.queues.swap_remove(&key);
        }
    }
}
