//! The data types. Each reads a [`Value`] and changes a [`Slot`]: packed while it is small, an object once large.

pub mod bitmap;
pub mod geo;
pub mod hash;
pub mod hyperloglog;
mod intset;
pub mod list;
mod map;
pub mod operand;
pub mod packed;
mod sequence;
pub mod set;
pub mod sorted_set;
pub mod stream;
pub mod string;

pub(crate) use map::Table as MapTable;
pub use map::{Batch, Draft, Element, Holder, Limits, Score};

use crate::{Entry, Kind, Slot, Value};

/// A data type, as the access path needs to know it.
pub trait Type {
    const KIND: Kind;
    /// Read access to a value of this type.
    type Ref<'a>;

    fn view(value: Value<'_>) -> Self::Ref<'_>;

    /// Makes a new key's value, which starts as no packed bytes, a valid empty one.
    fn initialize(_slot: &mut Slot) {}
}

/// The name that OBJECT ENCODING gives. A hash, set or sorted set with an element of more than `longest_in_listpack`
/// bytes gets the name that it would have in Redis, though it stays packed here.
pub fn encoding(entry: &Entry, longest_in_listpack: usize) -> &'static str {
    let Entry { kind, value, .. } = *entry;
    let length = |it: Element| it.key.len().max(if kind == Kind::Hash { it.value.len() } else { 0 });
    let has_long_element = || map::Map::new(value).iter().any(|it| length(it) > longest_in_listpack);
    match (kind, value) {
        (_, Value::Object(object)) => object.encoding(),
        (Kind::String, Value::Packed(bytes)) => string::packed_encoding(bytes),
        (Kind::Set, Value::Packed(bytes)) if intset::IntSet::new(bytes).is_some() => "intset",
        (Kind::Hash | Kind::Set | Kind::SortedSet, _) if has_long_element() => MapTable::encoding_of(kind),
        (Kind::Hash, Value::Packed(_)) if entry.field_deadline.is_set() => "listpackex",
        (_, Value::Packed(_)) => "listpack",
    }
}

/// The bytes of a string, or the elements of a collection. A stream counts as empty.
#[inline(always)]
pub fn length(kind: Kind, value: Value) -> usize {
    match kind {
        Kind::String => string::Str::view(value).bytes().len(),
        Kind::List => list::List::view(value).len(),
        Kind::Set => set::Set::view(value).len(),
        Kind::SortedSet => sorted_set::SortedSet::view(value).len(),
        Kind::Hash => hash::Hash::view(value).len(),
        Kind::Stream => 0,
    }
}
