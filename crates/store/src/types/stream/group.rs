//! A consumer group: how far it has read, and which consumer has yet to acknowledge what.

use std::sync::Arc;

use super::{Log, StreamId};
use crate::types::sequence::End;
use crate::types::sequence::chunks::{Budget, Chunks, Part, Position};
use crate::{UnixMillis, allocation_size};

/// An entry that was delivered and not acknowledged. The entry itself may have been deleted since.
#[derive(Clone)]
pub struct Pending {
    pub id: StreamId,
    pub consumer: Arc<[u8]>,
    pub delivery: Delivery,
}

impl Pending {
    /// What one takes in its group's list and its consumer's.
    pub const BYTES: usize = size_of::<Self>() + size_of::<StreamId>();
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delivery {
    /// The time of the latest.
    pub time: UnixMillis,
    pub count: u64,
}

impl Part for Pending {
    const HAS_ALLOCATIONS: bool = false;
}

impl Part for StreamId {
    const HAS_ALLOCATIONS: bool = false;
}

#[derive(Clone)]
pub struct Consumer {
    name: Arc<[u8]>,
    pending: Chunks<StreamId>,
    /// When it last asked for entries.
    pub seen: UnixMillis,
    /// When it last got any.
    pub active: Option<UnixMillis>,
}

impl Consumer {
    pub fn name(&self) -> &[u8] {
        &self.name
    }

    pub fn pending_len(&self) -> usize {
        self.pending.len()
    }

    pub fn pending_from(&self, start: StreamId) -> impl Iterator<Item = StreamId> {
        self.pending.walk(self.pending.bisect(|&id| id < start)).copied()
    }
}

impl Part for Consumer {
    #[inline]
    fn heap_bytes(&self) -> usize {
        let reference_counts = 2 * size_of::<usize>();
        allocation_size(reference_counts + self.name.len()) + self.pending.heap_bytes()
    }

    fn duplicate(&self) -> Self {
        Self { name: Arc::from(&*self.name), pending: self.pending.duplicate(), ..*self }
    }

    fn free_some(&mut self, budget: &mut Budget) -> bool {
        self.pending.free_some(budget)
    }

    fn defragment(&mut self, budget: &mut Budget) -> bool {
        budget.spend(0);
        self.pending.defragment(budget)
    }
}

#[derive(Clone)]
pub struct Group {
    name: Box<[u8]>,
    pub last_delivered: StreamId,
    /// How many entries had been added up to `last_delivered`, if that is known.
    pub entries_read: Option<u64>,
    pending: Chunks<Pending>,
    consumers: Chunks<Consumer>,
    pending_is_defragmented: bool,
}

impl Group {
    pub(super) fn new(name: &[u8], last_delivered: StreamId, entries_read: Option<u64>) -> Self {
        let (pending, consumers) = Default::default();
        Self { name: name.into(), last_delivered, entries_read, pending, consumers, pending_is_defragmented: false }
    }

    #[inline]
    pub fn name(&self) -> &[u8] {
        &self.name
    }

    /// How many entries it has yet to read, if that is known.
    pub fn lag(&self, log: &Log) -> Option<i64> {
        if log.is_empty() || self.last_delivered.max(log.max_deleted_id()) < log.first_id() {
            return Some(log.len() as i64);
        }
        let counted = self.entries_read.filter(|_| !log.has_gap_from(self.last_delivered));
        let read = counted.or_else(|| log.added_through(self.last_delivered))?;
        Some(log.entries_added().wrapping_sub(read) as i64)
    }

    /// Notes that the entry after `last_delivered`, whose ID is `id`, has been read.
    #[inline]
    pub fn advance(&mut self, log: &Log, id: StreamId) {
        let skipped_none = self.last_delivered >= log.first_id() && !log.has_gap_from(self.last_delivered);
        self.entries_read = match self.entries_read {
            Some(read) if skipped_none => Some(read.saturating_add(1)),
            _ => log.added_through(id),
        };
        self.last_delivered = id;
    }

    pub fn consumer_count(&self) -> usize {
        self.consumers.len()
    }

    /// In order of name.
    pub fn consumers(&self) -> impl Iterator<Item = &Consumer> + Clone {
        self.consumers_from(0)
    }

    pub fn consumers_from(&self, rank: usize) -> impl Iterator<Item = &Consumer> + Clone {
        self.consumers.walk(self.consumers.at_rank(rank))
    }

    pub fn consumer(&self, name: &[u8]) -> Option<&Consumer> {
        self.find_consumer(name).ok().map(|at| &self.consumers[at])
    }

    #[inline]
    fn find_consumer(&self, name: &[u8]) -> Result<Position, Option<Position>> {
        self.consumers.search(|consumer| consumer.name().cmp(name))
    }

    /// Returns false if the name is taken.
    pub fn create_consumer(&mut self, name: &[u8], seen: UnixMillis, active: Option<UnixMillis>) -> bool {
        let Err(before) = self.find_consumer(name) else { return false };
        self.consumers.insert(before, Consumer { name: name.into(), pending: Chunks::default(), seen, active });
        true
    }

    /// Notes that a consumer asked for entries, and whether it got any.
    pub fn touch_consumer(&mut self, name: &[u8], now: UnixMillis, got_entries: bool) {
        let Ok(at) = self.find_consumer(name) else { return };
        self.consumers.edit(at, |consumer| {
            consumer.seen = now;
            consumer.active = got_entries.then_some(now).or(consumer.active);
        });
    }

    /// Returns the number of pending entries that went with it.
    pub fn remove_consumer(&mut self, name: &[u8]) -> Option<usize> {
        let consumer = self.consumers.remove(self.find_consumer(name).ok()?).0;
        for &id in consumer.pending.iter() {
            self.pending.remove(self.find_pending(id).expect("a consumer's entries are its group's"));
        }
        Some(consumer.pending.len())
    }

    pub fn pending_len(&self) -> usize {
        self.pending.len()
    }

    pub fn pending(&self, id: StreamId) -> Option<&Pending> {
        self.find_pending(id).ok().map(|at| &self.pending[at])
    }

    pub fn pending_edge(&self, end: End) -> Option<&Pending> {
        self.pending.edge(end).map(|at| &self.pending[at])
    }

    pub fn pending_from(&self, start: StreamId) -> impl Iterator<Item = &Pending> {
        self.pending.walk(self.pending.bisect(|pending| pending.id < start))
    }

    /// One consumer's share of [`Self::pending_from`].
    pub fn pending_of(&self, consumer: &[u8], start: StreamId) -> impl Iterator<Item = &Pending> {
        let ids = self.consumer(consumer).into_iter().flat_map(move |consumer| consumer.pending_from(start));
        ids.filter_map(|id| self.pending(id))
    }

    #[inline]
    fn find_pending(&self, id: StreamId) -> Result<Position, Option<Position>> {
        self.pending.search(|pending| pending.id.cmp(&id))
    }

    /// Makes `id` pending for a consumer, taking it from any other. Returns false if there is no such consumer.
    pub fn assign(&mut self, id: StreamId, consumer: &[u8], delivery: Delivery) -> bool {
        let Ok(owner) = self.find_consumer(consumer) else { return false };
        let pending = Pending { id, consumer: self.consumers[owner].name.clone(), delivery };
        match self.find_pending(id) {
            Ok(at) => {
                let old = self.pending.edit(at, |old| std::mem::replace(old, pending));
                if *old.consumer == *consumer {
                    return true;
                }
                self.disown(&old);
            }
            Err(before) => _ = self.pending.insert(before, pending),
        }
        self.consumers.edit(owner, |owner| owner.pending.insert(owner.pending.bisect(|&other| other < id), id));
        true
    }

    /// Returns false if `id` was not pending.
    pub fn acknowledge(&mut self, id: StreamId) -> bool {
        let Ok(at) = self.find_pending(id) else { return false };
        let pending = self.pending.remove(at).0;
        self.disown(&pending);
        true
    }

    fn disown(&mut self, pending: &Pending) {
        let owner = self.find_consumer(&pending.consumer).expect("a pending entry has a consumer");
        self.consumers.edit(owner, |owner| {
            owner.pending.remove(owner.pending.bisect(|&id| id < pending.id).expect("a consumer knows its entries"))
        });
    }
}

impl Part for Group {
    #[inline]
    fn heap_bytes(&self) -> usize {
        allocation_size(self.name.len()) + self.pending.heap_bytes() + self.consumers.heap_bytes()
    }

    fn duplicate(&self) -> Self {
        let consumers = self.consumers.duplicate();
        let pending = self.pending.duplicate_with(|pending| {
            let owner = consumers.search(|it| it.name().cmp(&pending.consumer)).expect("an entry has a consumer");
            Pending { consumer: consumers[owner].name.clone(), ..*pending }
        });
        Self { name: self.name.clone(), pending, consumers, ..*self }
    }

    fn free_some(&mut self, budget: &mut Budget) -> bool {
        self.pending.free_some(budget) && self.consumers.free_some(budget)
    }

    fn defragment(&mut self, budget: &mut Budget) -> bool {
        self.pending_is_defragmented = self.pending_is_defragmented || self.pending.defragment(budget);
        let done = self.pending_is_defragmented && self.consumers.defragment(budget);
        if done {
            self.pending_is_defragmented = false;
            self.name = self.name.clone();
            budget.spend(self.name.len());
        }
        done
    }
}
