//! A consumer group: how far it has read, and which consumer has yet to acknowledge what.

use std::sync::Arc;

use super::{Log, StreamId, shared_name_bytes};
use crate::types::sequence::End;
use crate::types::sequence::chunks::{Budget, Chunks, Part, Position};
use crate::{UnixMillis, allocation_size};

/// An entry that was delivered and not acknowledged. The entry itself may have been deleted since.
#[derive(Clone)]
pub struct Pending {
    pub id: StreamId,
    /// `None` once it has been released.
    consumer: Option<Arc<[u8]>>,
    pub delivery: Delivery,
    /// Orders the deliveries of one millisecond.
    turn: u64,
}

impl Pending {
    /// What one takes in its group's list and its consumer's.
    pub const BYTES: usize = size_of::<Self>() + size_of::<StreamId>();

    /// Empty for one that has been released.
    pub fn consumer(&self) -> &[u8] {
        self.consumer.as_deref().unwrap_or_default()
    }

    pub fn is_released(&self) -> bool {
        self.consumer.is_none()
    }

    fn age(&self) -> Age {
        Age { since: if self.is_released() { i64::MIN } else { self.delivery.time.0 }, turn: self.turn, id: self.id }
    }
}

/// A pending entry's place in the order in which they are claimed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Age {
    since: i64,
    turn: u64,
    id: StreamId,
}

impl Part for Age {
    const HAS_ALLOCATIONS: bool = false;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delivery {
    /// The time of the latest.
    pub time: UnixMillis,
    pub count: u64,
}

impl Delivery {
    /// The count stops here, where XNACK's FATAL puts it.
    pub const MOST: u64 = i64::MAX as u64;

    /// The one after this.
    pub fn next(self, time: UnixMillis) -> Self {
        Self { time, count: self.count.saturating_add(1).min(Self::MOST) }
    }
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
        shared_name_bytes(&self.name) + self.pending.heap_bytes()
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

#[derive(Clone, Default)]
pub struct Group {
    name: Box<[u8]>,
    pub last_delivered: StreamId,
    /// How many entries had been added up to `last_delivered`, if that is known.
    pub entries_read: Option<u64>,
    pending: Chunks<Pending>,
    consumers: Chunks<Consumer>,
    /// Built when it is first needed, so that other groups do not pay for it.
    by_age: Option<Chunks<Age>>,
    released: usize,
    turns: u64,
    pending_is_defragmented: bool,
}

impl Group {
    pub(super) fn new(name: &[u8], last_delivered: StreamId, entries_read: Option<u64>) -> Self {
        Self { name: name.into(), last_delivered, entries_read, ..Self::default() }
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
            let pending = self.pending.remove(self.find_pending(id).expect("a consumer's entries are its group's")).0;
            self.forget_age(&pending);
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
        match self.put(id, Some(self.consumers[owner].name.clone()), delivery) {
            Some(old) if old.consumer.as_deref() == Some(consumer) => return true,
            Some(old) => self.disown(&old),
            None => {}
        }
        self.consumers.edit(owner, |owner| owner.pending.insert(owner.pending.bisect(|&other| other < id), id));
        true
    }

    /// Makes `id` pending for nobody, and so among the first to be claimed.
    pub fn release(&mut self, id: StreamId, deliveries: u64) {
        if let Some(old) = self.put(id, None, Delivery { time: UnixMillis(0), count: deliveries }) {
            self.disown(&old);
        }
        self.released += 1;
    }

    pub fn released_len(&self) -> usize {
        self.released
    }

    /// In the order in which they were released.
    pub fn released(&self) -> Vec<&Pending> {
        let mut released = Vec::from_iter(self.pending.iter().filter(|pending| pending.is_released()));
        released.sort_unstable_by_key(|pending| pending.turn);
        released
    }

    /// Returns what was pending under that ID.
    #[inline]
    fn put(&mut self, id: StreamId, consumer: Option<Arc<[u8]>>, delivery: Delivery) -> Option<Pending> {
        self.turns += 1;
        let pending = Pending { id, consumer, delivery, turn: self.turns };
        if let Some(by_age) = &mut self.by_age {
            by_age.insert(by_age.bisect(|&other| other < pending.age()), pending.age());
        }
        match self.find_pending(id) {
            Ok(at) => {
                Some(self.pending.edit(at, |old| std::mem::replace(old, pending))).inspect(|it| self.forget_age(it))
            }
            Err(before) => {
                self.pending.insert(before, pending);
                None
            }
        }
    }

    #[inline]
    fn forget_age(&mut self, pending: &Pending) {
        if let Some(by_age) = &mut self.by_age {
            by_age.remove(by_age.bisect(|&other| other < pending.age()).expect("a pending entry has an age"));
        }
    }

    /// Keeps the order of [`Self::longest_idle`] from now on.
    pub fn order_by_age(&mut self) {
        self.by_age.get_or_insert_with(|| {
            let (mut ages, mut by_age) = (Vec::from_iter(self.pending.iter().map(Pending::age)), Chunks::default());
            ages.sort_unstable();
            ages.into_iter().for_each(|age| _ = by_age.insert(None, age));
            by_age
        });
    }

    /// The most memory that [`Self::order_by_age`] would take.
    pub fn bytes_to_order(&self) -> usize {
        if self.by_age.is_some() { 0 } else { 2 * size_of::<Age>() * self.pending.len() }
    }

    pub fn is_ordered_by_age(&self) -> bool {
        self.by_age.is_some()
    }

    /// The released entries, and then the others from the earliest delivery on. Empty unless it is ordered by age.
    pub fn longest_idle(&self) -> impl Iterator<Item = &Pending> {
        self.by_age.iter().flat_map(Chunks::iter).filter_map(|age| self.pending(age.id))
    }

    /// Returns false if `id` was not pending.
    pub fn acknowledge(&mut self, id: StreamId) -> bool {
        let Ok(at) = self.find_pending(id) else { return false };
        let pending = self.pending.remove(at).0;
        self.forget_age(&pending);
        self.disown(&pending);
        true
    }

    fn disown(&mut self, pending: &Pending) {
        let Some(name) = &pending.consumer else { return self.released -= 1 };
        let owner = self.find_consumer(name).expect("a pending entry's consumer exists");
        self.consumers.edit(owner, |owner| {
            owner.pending.remove(owner.pending.bisect(|&id| id < pending.id).expect("a consumer knows its entries"))
        });
    }
}

impl Part for Group {
    #[inline]
    fn heap_bytes(&self) -> usize {
        let by_age = self.by_age.as_ref().map_or(0, Chunks::heap_bytes);
        allocation_size(self.name.len()) + self.pending.heap_bytes() + self.consumers.heap_bytes() + by_age
    }

    fn duplicate(&self) -> Self {
        let consumers = self.consumers.duplicate();
        let copy_of = |name: &[u8]| {
            consumers[consumers.search(|it| it.name().cmp(name)).expect("an entry's consumer exists")].name.clone()
        };
        let pending =
            self.pending.duplicate_with(|it| Pending { consumer: it.consumer.as_deref().map(copy_of), ..*it });
        Self {
            name: self.name.clone(),
            pending,
            consumers,
            by_age: self.by_age.as_ref().map(Chunks::duplicate),
            ..*self
        }
    }

    fn free_some(&mut self, budget: &mut Budget) -> bool {
        self.pending.free_some(budget)
            && self.consumers.free_some(budget)
            && self.by_age.as_mut().is_none_or(|it| it.free_some(budget))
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
