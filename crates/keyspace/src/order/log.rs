//! The log of tickets. Appending is one compare-and-swap, and reading writes nothing.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use services::ShardId;
use store::UnixMillis;

use crate::sync::{AtomicU64, LOG_SEGMENT, Mutex};

const TICK: u64 = 1 << 63;
const BATCH: u64 = 1 << 62;
const JOURNALED: u64 = 1 << 61;
/// The low bits say which shards have a part. With more shards than this, some share a bit.
const MASK_BITS: u32 = 48;
const PUBLISHER_BITS: u32 = 12;

/// A move of the clock, or a batch.
#[derive(Clone, Copy)]
pub struct Entry(u64);

#[inline]
fn bit(shard: ShardId) -> u64 {
    1 << (u32::from(shard.0) % MASK_BITS)
}

impl Entry {
    pub(super) fn batch(publisher: ShardId, is_journaled: bool) -> Self {
        Self(BATCH | if is_journaled { JOURNALED } else { 0 } | u64::from(publisher.0) << MASK_BITS)
    }

    pub(super) fn add_shard(&mut self, shard: ShardId) {
        self.0 |= bit(shard);
    }

    #[inline]
    fn flags(self) -> u64 {
        if self.0 & TICK == 0 { self.0 } else { 0 }
    }

    /// Whether its messages will be handed to the journal under its ticket.
    pub fn is_journaled(self) -> bool {
        self.flags() & JOURNALED != 0
    }

    /// The loop that published it, if it may have a part for that shard.
    #[inline]
    pub(super) fn publisher_for(self, shard: ShardId) -> Option<ShardId> {
        (self.flags() & bit(shard) != 0).then_some(ShardId((self.0 >> MASK_BITS) as u16 % (1 << PUBLISHER_BITS)))
    }
}

/// A segment is freed when the last cursor leaves it, so a shard that is held keeps nobody from publishing.
struct Segment {
    entries: Box<[AtomicU64]>,
    next: Mutex<Option<Arc<Segment>>>,
}

impl Segment {
    fn new() -> Arc<Self> {
        Arc::new(Self { entries: (0..LOG_SEGMENT).map(|_| AtomicU64::new(0)).collect(), next: Mutex::new(None) })
    }
}

impl Drop for Segment {
    /// One by one, since a long chain would overflow the stack.
    fn drop(&mut self) {
        let mut next = self.next.lock().take();
        while let Some(segment) = next.and_then(Arc::into_inner) {
            next = segment.next.lock().take();
        }
    }
}

/// A reader's place in the log.
#[derive(Clone)]
pub struct Cursor {
    segment: Arc<Segment>,
    ticket: u64,
    now: UnixMillis,
    /// The shards of the batches that it has passed.
    mentioned: u64,
}

impl Cursor {
    /// The start of a new log.
    pub fn new(now: UnixMillis) -> Self {
        Self { segment: Segment::new(), ticket: 0, now, mentioned: 0 }
    }

    /// That of the last entry that it has passed.
    #[inline]
    pub fn ticket(&self) -> u64 {
        self.ticket
    }

    /// The time there.
    #[inline]
    pub fn now(&self) -> UnixMillis {
        self.now
    }

    #[inline]
    fn next_word(&self) -> &AtomicU64 {
        &self.segment.entries[self.ticket as usize % LOG_SEGMENT]
    }

    #[inline]
    pub fn peek(&self) -> Option<Entry> {
        Some(self.next_word().load(Acquire)).filter(|&word| word != 0).map(Entry)
    }

    /// Some of the next entries up to the ticket `end`, as a hint.
    #[inline]
    pub(super) fn ahead(&self, end: u64) -> impl Iterator<Item = Entry> {
        let rest = &self.segment.entries[self.ticket as usize % LOG_SEGMENT..];
        rest.iter().take(end.saturating_sub(self.ticket) as usize).map(|word| Entry(word.load(Relaxed)))
    }

    /// Passes the entry that [`Self::peek`] gave.
    #[inline]
    pub fn pass(&mut self, entry: Entry) {
        if entry.0 & TICK != 0 {
            self.now = UnixMillis((entry.0 & !TICK) as i64);
        }
        self.mentioned |= entry.flags();
        self.ticket += 1;
        if (self.ticket as usize).is_multiple_of(LOG_SEGMENT) {
            self.enter_next_segment();
        }
    }

    #[cold]
    fn enter_next_segment(&mut self) {
        let next = self.segment.next.lock().get_or_insert_with(Segment::new).clone();
        self.segment = next;
    }

    /// Goes to the end of the log.
    #[inline]
    pub fn catch_up(&mut self) {
        while let Some(entry) = self.peek() {
            self.pass(entry);
        }
    }

    /// Whether it may have passed a part for that shard since it last [forgot](Self::forget) them.
    #[inline]
    pub fn has_passed_part_for(&self, shard: ShardId) -> bool {
        self.mentioned & bit(shard) != 0
    }

    #[inline]
    pub fn forget(&mut self, shard: ShardId) {
        self.mentioned &= !bit(shard);
    }

    /// Appends what `make` gives at the end of the log, unless that is nothing. It is asked again whenever another
    /// entry comes first, so what it has seen still holds at the entry's place.
    #[inline]
    pub(super) fn append(&mut self, make: impl Fn(&Self) -> Option<Entry>) -> bool {
        loop {
            self.catch_up();
            let Some(entry) = make(self) else { return false };
            if self.next_word().compare_exchange(0, entry.0, AcqRel, Acquire).is_ok() {
                self.pass(entry);
                return true;
            }
        }
    }

    /// Goes to the end of the log, and brings the clock up to the wall time.
    #[inline]
    pub fn tick(&mut self, wall_time: impl Fn() -> UnixMillis) {
        self.append(|cursor| Some(wall_time()).filter(|&now| now != cursor.now).map(|now| Entry(TICK | now.0 as u64)));
    }

    /// Whoever publishes after this has seen all that the caller did before.
    pub fn fence(&mut self) {
        self.append(|cursor| Some(Entry(TICK | cursor.now.0 as u64)));
    }
}
