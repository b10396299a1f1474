//! Strings. A large one is shared with the replies that carry it, and copied only if it changes while they wait.

mod frozen;

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use parking_lot::Mutex;

pub use self::frozen::FrozenStr;
use self::frozen::Past;
use super::{Type, bitmap};
use crate::{Kind, MAX_PACKED, Object, Payload, Record, Slot, Value, allocation_size};

/// Larger allocations have pages of their own, so moving them would gain nothing.
const LARGEST_TO_DEFRAGMENT: usize = 512 << 10;

pub struct Str;

impl Type for Str {
    const KIND: Kind = Kind::String;
    type Ref<'a> = StrRef<'a>;

    #[inline]
    fn view(value: Value<'_>) -> StrRef<'_> {
        match value {
            Value::Packed(bytes) => StrRef::Packed(bytes),
            Value::Object(_) => StrRef::Shared(value.object().expect("a string's object")),
        }
    }
}

#[derive(Clone, Copy)]
pub enum StrRef<'a> {
    Packed(&'a [u8]),
    Shared(&'a Large),
}

impl<'a> StrRef<'a> {
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        match self {
            Self::Packed(bytes) => bytes,
            Self::Shared(large) => &large.bytes,
        }
    }

    /// The number of its bits that are set.
    #[inline]
    pub fn ones(self) -> usize {
        let count = || bitmap::count(self.bytes(), 0..8 * self.bytes().len());
        match self {
            Self::Packed(_) => count(),
            Self::Shared(large) => *large.ones.get_or_init(count),
        }
    }

    /// The number of these bits that are set. For most of a large string, it counts only those outside them.
    #[inline]
    pub fn ones_among(self, bits: Range<usize>) -> usize {
        let (bytes, end) = (self.bytes(), 8 * self.bytes().len());
        match self {
            Self::Shared(large) if bits.len() > if large.ones.get().is_some() { end / 2 } else { end - end / 16 } => {
                self.ones() - bitmap::count(bytes, 0..bits.start) - bitmap::count(bytes, bits.end..end)
            }
            _ => bitmap::count(bytes, bits),
        }
    }

    /// The memory that it takes to [edit](Str::edit) it and pad it to `min_len`.
    #[inline]
    pub fn edit_cost(self, min_len: usize) -> usize {
        match self {
            Self::Shared(large) if large.is_lent() => min_len.max(large.bytes.len()),
            _ => min_len.saturating_sub(self.bytes().len()),
        }
    }
}

impl Str {
    #[inline]
    pub fn record(bytes: &[u8]) -> Record<'_> {
        Record::new(Kind::String, Self::payload(bytes))
    }

    #[inline]
    pub fn payload(bytes: &[u8]) -> Payload<'_> {
        if bytes.len() <= MAX_PACKED { Payload::Packed(bytes.into()) } else { Self::owned_payload(bytes.to_vec()) }
    }

    pub fn owned_payload(bytes: Vec<u8>) -> Payload<'static> {
        if bytes.len() <= MAX_PACKED {
            return Payload::Packed(bytes.into());
        }
        Payload::Object(Box::new(Large::from(bytes)))
    }

    /// If `bytes` is nearly all of `buffer`, that is kept in place of a copy.
    #[inline]
    pub fn record_within<'a>(buffer: Option<&Bytes>, bytes: &'a [u8]) -> Record<'a> {
        let is_filled = |buffer: &&Bytes| {
            bytes.len() > MAX_PACKED.max(buffer.len() - buffer.len() / 8)
                && buffer.as_ptr_range().contains(&bytes.as_ptr())
        };
        let Some(buffer) = buffer.filter(is_filled) else { return Self::record(bytes) };
        let large = Large { bytes: buffer.slice_ref(bytes), capacity: buffer.len(), ones: OnceCell::new(), past: None };
        Record::new(Kind::String, Payload::Object(Box::new(large)))
    }

    /// Pads the string with zeros to the end of `span`. `change` gets all of it, and may write within `span`.
    #[inline]
    pub fn edit<T>(slot: &mut Slot, span: Range<usize>, change: impl FnOnce(&mut [u8]) -> T) -> T {
        Self::edit_spans(slot, std::iter::once(span), change)
    }

    /// The same for several spans.
    pub fn edit_spans<T>(
        slot: &mut Slot,
        spans: impl Iterator<Item = Range<usize>> + Clone,
        change: impl FnOnce(&mut [u8]) -> T,
    ) -> T {
        let min_len = spans.clone().map(|span| span.end).max().unwrap_or(0);
        match Self::view(slot.value()) {
            StrRef::Packed(bytes) if min_len <= MAX_PACKED => {
                let len = bytes.len();
                if min_len > len {
                    slot.splice(len..len, min_len - len).fill(0);
                }
                return change(slot.packed_mut());
            }
            StrRef::Shared(large) if !large.is_lent() => {}
            string => slot.set_object(Large::from(string.bytes().to_vec())),
        }
        let large = slot.object_mut::<Large>().expect("a string's object");
        let Some(shared) = large.past.take() else { return large.edit(min_len, change) };
        let mut past = shared.lock();
        if !past.is_needed() {
            return large.edit(min_len, change);
        }
        spans.for_each(|span| past.preserve(span));
        past.bytes = Bytes::new();
        let result = large.edit(min_len, change);
        past.bytes = large.bytes.clone();
        large.past = Some(shared.clone());
        result
    }

    /// Returns what the bit was. A large string keeps its count of [ones](StrRef::ones).
    #[inline]
    pub fn set_bit(slot: &mut Slot, offset: usize, bit: bool) -> bool {
        let ones = slot.value().object::<Large>().and_then(|large| large.ones.get().copied());
        let was = Self::edit(slot, offset / 8..offset / 8 + 1, |bytes| bitmap::set(bytes, offset, bit));
        if let Some(ones) = ones
            && let Some(large) = slot.object_mut::<Large>()
        {
            large.ones = (ones + usize::from(bit) - usize::from(was)).into();
        }
        was
    }
}

/// The integer that prints as exactly `text`.
#[inline]
pub(super) fn canonical_integer(text: &[u8]) -> Option<i64> {
    let may_be = text.len() <= 20 && matches!(text, b"0" | [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..]);
    if may_be { str::from_utf8(text).ok()?.parse().ok() } else { None }
}

pub(super) fn packed_encoding(bytes: &[u8]) -> &'static str {
    match bytes.len() {
        _ if canonical_integer(bytes).is_some() => "int",
        ..=44 => "embstr",
        _ => "raw",
    }
}

pub struct Large {
    pub bytes: Bytes,
    capacity: usize,
    /// How many bits are set, once that has been asked. Bitmaps are counted far more often than they are rewritten.
    ones: OnceCell<usize>,
    /// Shared with its frozen version.
    past: Option<Arc<Mutex<Past>>>,
}

impl Large {
    #[inline]
    fn edit<T>(&mut self, min_len: usize, change: impl FnOnce(&mut [u8]) -> T) -> T {
        let mut bytes = Vec::from(BytesMut::from(std::mem::take(&mut self.bytes)));
        if min_len > bytes.capacity() {
            // Filling its allocation moves nothing. Past that, an eighth of slack keeps appends amortised O(1)
            // without doubling the memory.
            let slack = if min_len <= allocation_size(bytes.capacity()) { 0 } else { bytes.len() / 8 };
            bytes.reserve_exact(allocation_size(min_len.max(bytes.len() + slack)) - bytes.len());
        }
        bytes.resize(min_len.max(bytes.len()), 0);
        let result = change(&mut bytes);
        *self = Self::from(bytes);
        result
    }
}

impl From<Vec<u8>> for Large {
    fn from(bytes: Vec<u8>) -> Self {
        Self { capacity: bytes.capacity(), bytes: bytes.into(), ones: OnceCell::new(), past: None }
    }
}

impl Object for Large {
    fn heap_bytes(&self) -> usize {
        // The box, and the reference count that `Bytes` allocates when it is first shared.
        allocation_size(self.capacity) + allocation_size(size_of::<Self>()) + 32
    }

    fn encoding(&self) -> &'static str {
        "raw"
    }

    fn is_empty(&self) -> bool {
        false
    }

    fn duplicate(&self) -> Box<dyn Object> {
        Box::new(Self::from(self.bytes.to_vec()))
    }

    fn freeze(&mut self) -> Box<dyn Object> {
        let frozen = FrozenStr::new(self.bytes.clone(), self.heap_bytes());
        self.past = Some(frozen.past.clone());
        Box::new(frozen)
    }

    fn is_lent(&self) -> bool {
        let past = self.past.as_ref().map(|past| past.lock());
        let Some(mut past) = past.filter(|past| past.is_needed()) else { return !self.bytes.is_unique() };
        // The frozen version's share does not count.
        past.bytes = Bytes::new();
        let is_lent = !self.bytes.is_unique();
        past.bytes = self.bytes.clone();
        is_lent
    }

    fn free_some(&mut self) -> bool {
        true
    }

    fn defragment(&mut self, _cursor: usize) -> Option<usize> {
        if self.capacity <= LARGEST_TO_DEFRAGMENT && !self.is_lent() {
            *self = Self::from(self.bytes.to_vec());
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn appends_fill_the_allocation_before_they_take_more_memory() {
        let mut large = Large::from(vec![1; 127_000]);
        let before = large.heap_bytes();
        for len in (127_008..=128 << 10).step_by(8) {
            large.edit(len, |_| ());
            assert_eq!((large.bytes.len(), large.heap_bytes()), (len, before));
        }
        large.edit((128 << 10) + 1, |_| ());
        assert!(large.capacity >= (128 << 10) / 8 * 9);
    }
}
