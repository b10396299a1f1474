//! What a key holds: bytes packed into its entry, or an object on the heap.

use std::any::Any;

use crate::Deadline;

/// The longest value that fits in an entry.
pub const MAX_PACKED: usize = 16 << 10;

/// An allocation of this size is expected to grow without a copy, and to cost only the pages that are written.
pub const MIN_MAPPED: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    String,
    List,
    Set,
    SortedSet,
    Hash,
    Stream,
}

impl Kind {
    pub const ALL: [Self; 6] = [Self::String, Self::List, Self::Set, Self::SortedSet, Self::Hash, Self::Stream];

    /// The name that TYPE gives.
    pub fn name(self) -> &'static str {
        ["string", "list", "set", "zset", "hash", "stream"][self as usize]
    }
}

/// A value too large to pack.
pub trait Object: Any + Send {
    /// All the memory that it holds, itself included, in O(1). Sum [`allocation_size`] over its allocations.
    fn heap_bytes(&self) -> usize;

    /// The name that OBJECT ENCODING gives.
    fn encoding(&self) -> &'static str;

    /// Whether its key should cease to exist.
    fn is_empty(&self) -> bool;

    /// A copy that shares nothing with it.
    fn duplicate(&self) -> Box<dyn Object>;

    /// A version that stays as it is now, and shares its memory until that changes. It is only good for iterating.
    fn freeze(&mut self) -> Box<dyn Object>;

    /// Whether a reply shares its memory, so that dropping it would free nothing yet.
    fn is_lent(&self) -> bool {
        false
    }

    /// Frees some tens of microseconds' worth of a value that is no longer needed. Returns true once what is left is
    /// cheap to drop. Only `heap_bytes` and this are called afterwards.
    fn free_some(&mut self) -> bool;

    /// Moves some tens of microseconds' worth of its allocations to new ones, so that the allocator can release
    /// sparse pages. Starts at cursor 0 and returns the next, or `None` when done. It may change between calls.
    fn defragment(&mut self, cursor: usize) -> Option<usize>;
}

/// What the general allocator really spends on a request of `size` bytes.
#[inline]
pub fn allocation_size(size: usize) -> usize {
    match size {
        0 => 0,
        1..=8 => 8,
        9..=128 => size.next_multiple_of(16),
        129..=0x8_0000 => size.next_multiple_of(1 << ((size - 1).ilog2() - 2)),
        _ => size.next_multiple_of(4096),
    }
}

/// Whether an allocation that has grown to `size` should take no more items of `item` bytes.
///
/// That is so if another would pass `limit`. From half of `limit` on, it is also so if another needs a larger size class,
/// and no larger class would waste a smaller share. Waste is the room left over, and `overhead` for each allocation.
pub(crate) fn is_best_filled(size: usize, item: usize, limit: usize, overhead: usize) -> bool {
    let capacity = allocation_size(size);
    if size + item > limit || size + item <= capacity || 2 * capacity < limit {
        return size + item > limit;
    }
    let waste = |capacity: usize| (capacity - size) % item + overhead;
    let larger = std::iter::successors(Some(capacity), |&capacity| Some(allocation_size(capacity + 1))).skip(1);
    larger.take_while(|&larger| larger <= limit).all(|larger| waste(capacity) * larger <= waste(larger) * capacity)
}

#[derive(Clone, Copy)]
pub enum Value<'a> {
    /// An empty collection is packed as no bytes.
    Packed(&'a [u8]),
    Object(&'a dyn Object),
}

impl<'a> Value<'a> {
    #[inline]
    pub fn packed(self) -> Option<&'a [u8]> {
        match self {
            Self::Packed(bytes) => Some(bytes),
            Self::Object(_) => None,
        }
    }

    #[inline]
    pub fn object<T: Object>(self) -> Option<&'a T> {
        match self {
            Self::Packed(_) => None,
            Self::Object(object) => (object as &dyn Any).downcast_ref(),
        }
    }

    /// The memory that it takes.
    #[inline]
    pub fn size(self) -> usize {
        match self {
            Self::Packed(bytes) => bytes.len(),
            Self::Object(object) => object.heap_bytes(),
        }
    }

    /// The bytes that it takes.
    #[inline(always)]
    pub fn memory(self) -> usize {
        match self {
            Self::Packed(bytes) => bytes.len(),
            Self::Object(object) => object.heap_bytes(),
        }
    }

    pub fn duplicate(self) -> Payload<'static> {
        match self {
            Self::Packed(bytes) => Payload::Packed(bytes.to_vec().into()),
            Self::Object(object) => Payload::Object(object.duplicate()),
        }
    }
}

/// A value on its way into the store.
pub enum Payload<'a> {
    /// At most [`MAX_PACKED`] bytes.
    Packed(std::borrow::Cow<'a, [u8]>),
    Object(Box<dyn Object>),
}

impl Payload<'_> {
    pub const EMPTY: Self = Self::Packed(std::borrow::Cow::Borrowed(&[]));

    pub fn as_value(&self) -> Value<'_> {
        match self {
            Self::Packed(bytes) => Value::Packed(bytes),
            Self::Object(object) => Value::Object(&**object),
        }
    }
}

/// All that is stored under a key.
pub struct Record<'a> {
    pub kind: Kind,
    pub payload: Payload<'a>,
    pub deadline: Deadline,
    /// The earliest deadline of a part of the value, such as a hash field.
    pub field_deadline: Deadline,
}

impl<'a> Record<'a> {
    #[inline]
    pub fn new(kind: Kind, payload: Payload<'a>) -> Self {
        Self { kind, payload, deadline: Deadline::NEVER, field_deadline: Deadline::NEVER }
    }

    #[inline]
    pub fn expiring(self, deadline: Deadline) -> Self {
        Self { deadline, ..self }
    }
}
