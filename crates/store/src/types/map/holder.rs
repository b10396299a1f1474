//! Where a collection is while it changes: under a key, or in a draft that is stored once it is complete.

use std::any::Any;

use crate::{Deadline, Kind, Object, Payload, Record, Slot, Value, allocation_size};

/// Packed bytes that can change.
pub trait Buffer {
    fn bytes(&self) -> &[u8];

    fn bytes_mut(&mut self) -> &mut [u8];

    /// Cuts or extends the bytes, and returns them all.
    fn set_size(&mut self, size: usize) -> &mut [u8];
}

/// A [`Slot`] or a [`Draft`].
pub trait Holder: Buffer {
    fn value(&self) -> Value<'_>;

    fn object_mut<T: Object>(&mut self) -> Option<&mut T>;

    fn set_object(&mut self, object: impl Object);

    /// A seed for the hash function of a new table.
    fn seed(&mut self) -> u64;

    /// Notes that a field expires at `deadline`.
    fn wake_by(&mut self, deadline: Deadline);
}

/// Whether an allocation holds `size` bytes without wasting much.
#[inline]
pub fn suits(capacity: usize, size: usize) -> bool {
    size <= capacity && capacity <= allocation_size(size + size / 8)
}

impl Buffer for Vec<u8> {
    #[inline]
    fn bytes(&self) -> &[u8] {
        self
    }

    #[inline]
    fn bytes_mut(&mut self) -> &mut [u8] {
        self
    }

    #[inline]
    fn set_size(&mut self, size: usize) -> &mut [u8] {
        if !suits(self.capacity(), size) {
            // `realloc` would not do: it leaves a block that shrinks where it is.
            let mut moved = Vec::with_capacity(allocation_size(size));
            moved.extend_from_slice(&self[..size.min(self.len())]);
            *self = moved;
        }
        self.resize(size, 0);
        self
    }
}

impl Buffer for Slot<'_> {
    #[inline(always)]
    fn bytes(&self) -> &[u8] {
        Slot::value(self).packed().expect("the value is packed")
    }

    #[inline(always)]
    fn bytes_mut(&mut self) -> &mut [u8] {
        self.packed_mut()
    }

    #[inline(always)]
    fn set_size(&mut self, size: usize) -> &mut [u8] {
        let old = self.bytes().len();
        self.splice(old.min(size)..old, size.saturating_sub(old));
        self.packed_mut()
    }
}

impl Holder for Slot<'_> {
    #[inline(always)]
    fn value(&self) -> Value<'_> {
        Slot::value(self)
    }

    #[inline(always)]
    fn object_mut<T: Object>(&mut self) -> Option<&mut T> {
        Slot::object_mut(self)
    }

    fn set_object(&mut self, object: impl Object) {
        Slot::set_object(self, object);
    }

    fn seed(&mut self) -> u64 {
        self.hasher().collection_seed()
    }

    fn wake_by(&mut self, deadline: Deadline) {
        if deadline < self.entry().field_deadline {
            self.set_field_deadline(deadline);
        }
    }
}

/// A hash, set or sorted set that belongs to no key yet. It is filled by the same functions as a stored one, so it is
/// valid whatever they are given.
pub struct Draft {
    kind: Kind,
    packed: Vec<u8>,
    object: Option<Box<dyn Object>>,
    field_deadline: Deadline,
    seed: u64,
}

impl Draft {
    /// Clients must not be able to guess `seed`.
    pub fn new(kind: Kind, seed: u64) -> Self {
        Self::packed(kind, seed, Vec::new())
    }

    pub(super) fn packed(kind: Kind, seed: u64, packed: Vec<u8>) -> Self {
        Self { kind, packed, object: None, field_deadline: Deadline::NEVER, seed }
    }

    pub fn heap_bytes(&self) -> usize {
        self.object.as_ref().map_or(self.packed.capacity(), |object| object.heap_bytes())
    }

    /// `None` if it is empty.
    pub fn finish(self) -> Option<Record<'static>> {
        let payload = match self.object {
            Some(object) if !object.is_empty() => Payload::Object(object),
            None if !self.packed.is_empty() => Payload::Packed(self.packed.into()),
            _ => return None,
        };
        Some(Record { field_deadline: self.field_deadline, ..Record::new(self.kind, payload) })
    }
}

impl Buffer for Draft {
    fn bytes(&self) -> &[u8] {
        &self.packed
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.packed
    }

    fn set_size(&mut self, size: usize) -> &mut [u8] {
        self.packed.set_size(size)
    }
}

impl Holder for Draft {
    fn value(&self) -> Value<'_> {
        self.object.as_deref().map_or(Value::Packed(&self.packed), Value::Object)
    }

    fn object_mut<T: Object>(&mut self) -> Option<&mut T> {
        (self.object.as_deref_mut()? as &mut dyn Any).downcast_mut()
    }

    fn set_object(&mut self, object: impl Object) {
        self.packed = Vec::new();
        self.object = Some(Box::new(object));
    }

    fn seed(&mut self) -> u64 {
        self.seed
    }

    fn wake_by(&mut self, deadline: Deadline) {
        self.field_deadline = self.field_deadline.min(deadline);
    }
}
