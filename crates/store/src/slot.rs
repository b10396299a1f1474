//! Write access to one key. Whatever is done through it, the table, the expires table and the accounts follow.

use std::any::Any;
use std::ops::Range;

use crate::arena::{Arena, Handle};
use crate::layout::{Header, Shape};
use crate::shared::take_left_behind;
use crate::{Deadline, Entry, Found, KeyHasher, Kind, Location, MAX_PACKED, Object, Payload, Record, Store, Value};

pub struct Slot<'a> {
    store: &'a mut Store,
    at: Location,
    shape: Shape,
    /// An object that was lent out for writing, and so must be counted again.
    lent: Option<usize>,
}

impl<'a> Slot<'a> {
    #[inline(always)]
    pub(crate) fn new(store: &'a mut Store, Found { at, shape }: Found) -> Self {
        store.preserve(at);
        Self { store, at, shape, lent: None }
    }

    /// Where the key is now: a change can move it.
    #[inline]
    pub fn location(&self) -> Location {
        self.at
    }

    #[inline]
    pub fn entry(&self) -> Entry<'_> {
        self.store.entry(self.at)
    }

    #[inline]
    pub fn kind(&self) -> Kind {
        self.shape.kind
    }

    #[inline(always)]
    pub fn value(&self) -> Value<'_> {
        self.store.entries.value(self.at.position.handle, self.shape)
    }

    /// Its length, if it is a packed string. That takes no look at the entry.
    #[inline(always)]
    pub fn packed_string_len(&self) -> Option<usize> {
        (self.shape.kind == Kind::String && !self.shape.value_is_object).then(|| self.shape.value().len())
    }

    /// Whether it is a collection with nothing left in it.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        if !self.shape.value_is_object {
            return self.shape.value().is_empty() && !matches!(self.kind(), Kind::String | Kind::Stream);
        }
        matches!(self.value(), Value::Object(object) if object.is_empty())
    }

    /// The value must be packed.
    #[inline(always)]
    pub fn packed_mut(&mut self) -> &mut [u8] {
        assert!(!self.shape.value_is_object);
        &mut self.store.entries.arena.get_mut(self.at.position.handle)[self.shape.value()]
    }

    /// Replaces `range` of the packed value with `len` bytes, and returns them to be filled. The value must stay
    /// within [`MAX_PACKED`].
    #[inline]
    pub fn splice(&mut self, range: Range<usize>, len: usize) -> &mut [u8] {
        let (old, handle) = (self.shape.value(), self.at.position.handle);
        assert!(!self.shape.value_is_object && range.start <= range.end && range.end <= old.len());
        let value_len = old.len() - range.len() + len;
        assert!(value_len <= MAX_PACKED);
        let entry = self.store.entries.arena.get_mut(handle);
        if !(Arena::suits(entry.len(), old.start + value_len) && self.shape.set_value_len(entry, value_len)) {
            self.reshape(Header { value_len, ..self.header() }, range.clone());
        } else if range.end < old.len() && len != range.len() {
            entry.copy_within(old.start + range.end..old.end, old.start + range.start + len);
        }
        &mut self.packed_mut()[range.start..range.start + len]
    }

    /// `None` if the value is packed or is another type of object.
    #[inline]
    pub fn object_mut<T: Object>(&mut self) -> Option<&mut T> {
        let index = self.store.entries.object_index_with(self.at.position.handle, self.shape)?;
        if self.store.entries.objects[index].link.is_some() {
            self.prepare_shared(index);
        }
        self.lent = Some(index);
        (&mut *self.store.entries.objects[index].object as &mut dyn Any).downcast_mut()
    }

    /// Comes before each change to an object that a snapshot has frozen.
    #[cold]
    fn prepare_shared(&mut self, index: usize) {
        self.settle();
        // Anything that is still on the tally was left by something else.
        take_left_behind();
        let link = &mut self.store.entries.objects[index].link;
        link.take_if(|link| !link.is_open());
        link.iter().for_each(|link| link.make_way(0));
    }

    /// Must come before one change that may touch much of an object. `bytes` says how much, if a snapshot cares.
    pub(crate) fn expect_to_change(&self, bytes: impl FnOnce(Value) -> usize) {
        if let Some(link) = self.store.entries.link(self.at.position.handle).filter(|link| link.is_open()) {
            link.make_way(bytes(self.value()));
        }
    }

    /// Replaces the value, keeping its kind and deadlines.
    #[inline]
    pub fn set_payload(&mut self, payload: Payload) {
        let Header { kind, deadline, field_deadline, .. } = self.header();
        self.overwrite(Record { kind, payload, deadline, field_deadline });
    }

    pub fn set_packed(&mut self, bytes: &[u8]) {
        self.set_payload(Payload::Packed(bytes.into()));
    }

    pub fn set_object(&mut self, object: impl Object) {
        self.set_payload(Payload::Object(Box::new(object)));
    }

    #[inline(always)]
    pub fn overwrite(&mut self, record: Record) {
        let old = self.header();
        let keeps_header =
            (old.kind, old.deadline, old.field_deadline) == (record.kind, record.deadline, record.field_deadline);
        match &record.payload {
            Payload::Packed(bytes) if keeps_header && !old.value_is_object => {
                let value = if bytes.len() == old.value_len {
                    self.packed_mut()
                } else {
                    self.splice(0..old.value_len, bytes.len())
                };
                value.copy_from_slice(bytes);
            }
            _ => self.rewrite(&old, record),
        }
    }

    #[inline(never)]
    fn rewrite(&mut self, old: &Header, record: Record) {
        let new = Header { deadline: record.deadline, field_deadline: record.field_deadline, ..*old };
        self.settle();
        let handle = self.store.entries.overwrite(self.at.position.handle, old, record);
        self.follow(handle, old, &new);
    }

    pub fn set_deadline(&mut self, deadline: Deadline) {
        self.set_header(Header { deadline, ..self.header() });
    }

    /// Asks to be woken when the first field expires. A time that is too early only costs a wasted look.
    pub fn set_field_deadline(&mut self, field_deadline: Deadline) {
        self.set_header(Header { field_deadline, ..self.header() });
    }

    #[inline(always)]
    fn header(&self) -> Header {
        self.store.entries.header(self.at.position.handle)
    }

    fn set_header(&mut self, new: Header) {
        self.reshape(new, new.value_len..new.value_len);
    }

    #[inline(never)]
    fn reshape(&mut self, new: Header, replaced: Range<usize>) {
        let old = self.header();
        let (handle, _) = self.store.entries.reshape(self.at.position.handle, new, replaced);
        self.follow(handle, &old, &new);
    }

    #[inline(always)]
    fn follow(&mut self, handle: Handle, old: &Header, new: &Header) {
        self.shape = self.store.entries.shape(handle);
        if self.shape.value_is_object {
            self.store.entries.note_owner(handle);
        }
        self.store.tables[self.at.db.index()].repoint(&mut self.at.position, handle);
        if (old.deadline, old.field_deadline) != (new.deadline, new.field_deadline) {
            let position = self.at.position;
            self.store.change_table(self.at.db, |table, _| table.reschedule(position, old, new));
        }
    }

    /// With its accounts brought up to date.
    pub fn store(&mut self) -> &Store {
        self.settle();
        self.store
    }

    /// Removes the key. The slot must not be used afterwards.
    pub fn remove(&mut self) {
        self.settle();
        self.store.remove(self.at);
    }

    pub(crate) fn hasher(&self) -> &KeyHasher {
        &self.store.entries.hasher
    }

    /// The shard's random numbers.
    pub fn rng(&mut self) -> &mut rand::rngs::SmallRng {
        &mut self.store.rng
    }

    #[inline]
    fn settle(&mut self) {
        if let Some(index) = self.lent.take() {
            self.store.entries.recount(index);
        }
    }
}

impl Drop for Slot<'_> {
    #[inline]
    fn drop(&mut self) {
        self.settle();
    }
}
