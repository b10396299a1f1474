//! Streams: a log of entries in order of ID, and the consumer groups that read it. A stream is always an object.
//!
//! Every method keeps it consistent whatever it is given, so a snapshot is loaded through the same ones:
//! [`Log::append`], [`Log::set_counters`], [`Stream::create_group`], [`Group::create_consumer`], [`Group::assign`].

mod group;
mod id;
mod idempotency;
mod log;
mod node;

pub use self::group::{Consumer, Delivery, Group, Pending};
pub use self::id::StreamId;
pub use self::idempotency::{Idempotency, MessageId, Window};
pub use self::log::{Entries, Keep, Limits, Log, NodeView, Precision};
pub use self::node::{Field, StreamEntry};
use super::Type;
pub use super::sequence::End;
use super::sequence::chunks::{Budget, Chunks, Part, Position};
use crate::{Kind, Object, Slot, Value, allocation_size};

/// Why a log was left as it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    NotAfterLastId,
    BeforeDeletedId,
    BeforeLastEntry,
    FewerAddedThanPresent,
}

#[derive(Clone, Default)]
pub struct Stream {
    pub log: Log,
    groups: Chunks<Group>,
    /// Only once a client has asked for it.
    idempotency: Option<Box<Idempotency>>,
}

/// The memory of a name in an `Arc`.
#[inline]
fn shared_name_bytes(name: &[u8]) -> usize {
    let reference_counts = 2 * size_of::<usize>();
    allocation_size(reference_counts + name.len())
}

impl Type for Stream {
    const KIND: Kind = Kind::Stream;
    type Ref<'a> = &'a Self;

    #[inline]
    fn view(value: Value<'_>) -> &Self {
        value.object().expect("a stream's object")
    }

    fn initialize(slot: &mut Slot) {
        slot.set_object(Self::default());
    }
}

impl Stream {
    #[inline]
    pub fn edit<'s>(slot: &'s mut Slot) -> &'s mut Self {
        slot.object_mut().expect("a stream's object")
    }

    #[inline]
    pub fn idempotency(&self) -> Option<&Idempotency> {
        self.idempotency.as_deref()
    }

    /// `window` applies if it has none yet.
    pub fn idempotency_or(&mut self, window: Window) -> &mut Idempotency {
        self.idempotency.get_or_insert_with(|| Box::new(Idempotency::new(window)))
    }

    pub fn group_count(&self) -> usize {
        self.groups.len()
    }

    /// In order of name.
    pub fn groups(&self) -> impl Iterator<Item = &Group> {
        self.groups_from(0)
    }

    pub fn groups_from(&self, rank: usize) -> impl Iterator<Item = &Group> {
        self.groups.walk(self.groups.at_rank(rank))
    }

    #[inline]
    pub fn group(&self, name: &[u8]) -> Option<&Group> {
        self.find_group(name).ok().map(|at| &self.groups[at])
    }

    /// `None` if there is no such group.
    #[inline]
    pub fn edit_group<T>(&mut self, name: &[u8], change: impl FnOnce(&mut Group, &Log) -> T) -> Option<T> {
        let at = self.find_group(name).ok()?;
        Some(self.groups.edit(at, |group| change(group, &self.log)))
    }

    /// Returns false if the name is taken.
    pub fn create_group(&mut self, name: &[u8], last_delivered: StreamId, entries_read: Option<u64>) -> bool {
        let Err(before) = self.find_group(name) else { return false };
        self.groups.insert(before, Group::new(name, last_delivered, entries_read));
        true
    }

    pub fn remove_group(&mut self, name: &[u8]) -> bool {
        self.find_group(name).map(|at| self.groups.remove(at)).is_ok()
    }

    #[inline]
    fn find_group(&self, name: &[u8]) -> Result<Position, Option<Position>> {
        self.groups.search(|group| group.name().cmp(name))
    }
}

impl Object for Stream {
    #[inline]
    fn heap_bytes(&self) -> usize {
        let idempotency = self.idempotency().map_or(0, Part::heap_bytes);
        allocation_size(size_of::<Self>()) + self.log.heap_bytes() + self.groups.heap_bytes() + idempotency
    }

    fn encoding(&self) -> &'static str {
        "stream"
    }

    fn is_empty(&self) -> bool {
        false
    }

    fn duplicate(&self) -> Box<dyn Object> {
        let idempotency = self.idempotency().map(|it| Box::new(it.duplicate()));
        Box::new(Self { log: self.log.duplicate(), groups: self.groups.duplicate(), idempotency })
    }

    fn freeze(&mut self) -> Box<dyn Object> {
        Box::new(self.clone())
    }

    fn free_some(&mut self) -> bool {
        let budget = &mut Budget::slice();
        self.log.nodes.free_some(budget)
            && self.groups.free_some(budget)
            && self.idempotency.as_mut().is_none_or(|it| it.free_some(budget))
    }

    /// The chunks remember their own places. The cursor only says whose turn it is.
    fn defragment(&mut self, cursor: usize) -> Option<usize> {
        const GROUPS: usize = 1;
        let budget = &mut Budget::slice();
        if cursor != GROUPS && !self.log.nodes.defragment(budget) {
            return Some(cursor);
        }
        (!self.groups.defragment(budget)).then_some(GROUPS)
    }
}
