//! Keys and values that are too long to move around with their records. Middling ones share a [`Shelf`].

use triomphe::Arc;

use super::record::Part;
use super::shelf::{self, LONGEST_SHELVED, Shelf};
use super::{SLICE_BYTES, insert_tightly, moved_vec, vec_bytes};
use crate::allocation_size;
use crate::shared::{SharedBytes, leave_behind};

/// Allocations are listed this many to a chunk, so that no list is ever long to copy, and emptied ones can be freed.
const CHUNK: usize = 256;
/// Larger allocations have pages of their own, so moving them would gain nothing.
const LARGEST_TO_MOVE: usize = 512 << 10;

/// Where a string is: the number of its allocation, and its position there if that is a shelf. Five bytes count more
/// allocations than any machine holds, and two those of most collections.
#[derive(Clone, Copy)]
pub struct Index([u8; 6]);

impl Index {
    /// Stands for the position of a string that has an allocation to itself.
    const ALONE: u8 = u8::MAX;

    fn new(number: usize, position: Option<usize>) -> Self {
        let position = position.map_or(Self::ALONE, |position| position as u8);
        let [index @ .., _, _] = ((number as u64) << 8 | u64::from(position)).to_le_bytes();
        Self(index)
    }

    #[inline]
    pub fn read(bytes: &[u8]) -> Self {
        match *bytes {
            [position, low] => Self([position, low, 0, 0, 0, 0]),
            [position, low, high] => Self([position, low, high, 0, 0, 0]),
            _ => Self(bytes.try_into().expect("an index is two, three or six bytes")),
        }
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        match self.0 {
            [_, _, 0, 0, 0, 0] => &self.0[..2],
            [_, _, _, 0, 0, 0] => &self.0[..3],
            _ => &self.0,
        }
    }

    #[inline]
    fn number(self) -> usize {
        let [_, a, b, c, d, e] = self.0;
        u64::from_le_bytes([a, b, c, d, e, 0, 0, 0]) as usize
    }

    #[inline]
    fn position(self) -> Option<usize> {
        (self.0[0] != Self::ALONE).then_some(self.0[0].into())
    }
}

/// A vacant slot holds no bytes.
#[derive(Default)]
struct Strings {
    slots: Vec<SharedBytes>,
    len: usize,
    /// No slot before this is vacant.
    first_vacant: usize,
}

impl Strings {
    /// With the same capacity, so that what was counted still holds.
    fn map(&self, copy: impl Fn(&SharedBytes) -> SharedBytes) -> Self {
        let mut slots = Vec::with_capacity(self.slots.capacity());
        slots.extend(self.slots.iter().map(copy));
        Self { slots, ..*self }
    }

    fn insert(&mut self, bytes: SharedBytes) -> usize {
        let mut slot = self.slots.len();
        if self.len == slot {
            insert_tightly(&mut self.slots, slot, bytes);
        } else {
            slot = (self.first_vacant..).find(|&slot| self.slots[slot].is_empty()).expect("a slot is vacant");
            self.slots[slot] = bytes;
        }
        (self.len, self.first_vacant) = (self.len + 1, slot + 1);
        slot
    }

    fn remove(&mut self, slot: usize) -> SharedBytes {
        (self.len, self.first_vacant) = (self.len - 1, self.first_vacant.min(slot));
        std::mem::take(&mut self.slots[slot])
    }
}

impl Clone for Strings {
    fn clone(&self) -> Self {
        self.map(|bytes| if bytes.is_empty() { SharedBytes::default() } else { bytes.clone() })
    }
}

/// `None` while it is empty.
#[derive(Clone, Default)]
struct Chunk(Option<Arc<Strings>>);

impl Chunk {
    fn list_bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |strings| allocation_size(size_of::<(usize, Strings)>()) + vec_bytes(&strings.slots))
    }

    /// Copies the list first, though not the strings, if a frozen table shares it.
    fn make_mut(&mut self) -> &mut Strings {
        if self.0.as_ref().is_some_and(|strings| !strings.is_unique()) {
            leave_behind(self.list_bytes());
        }
        Arc::make_mut(self.0.get_or_insert_default())
    }
}

#[derive(Default)]
pub struct Outside {
    chunks: Vec<Chunk>,
    /// The chunks that are not full. The last is filled first.
    open: Vec<usize>,
    chunk_bytes: usize,
    /// The next string follows this one on its shelf, unless it fits where the last was removed.
    last_shelved: Option<Index>,
    last_vacated: Option<Index>,
}

/// For packed values, which keep nothing outside.
pub static NOTHING: Outside =
    Outside { chunks: Vec::new(), open: Vec::new(), chunk_bytes: 0, last_shelved: None, last_vacated: None };

impl Outside {
    pub fn get(&self, index: Index) -> &[u8] {
        let bytes = self.allocation(index.number());
        index.position().map_or(bytes, |position| Shelf(bytes).get(position))
    }

    #[inline]
    fn allocation(&self, number: usize) -> &[u8] {
        &self.chunks[number / CHUNK].0.as_ref().expect("an index names a string").slots[number % CHUNK]
    }

    /// Keeps a copy of `bytes` if they are longer than `longest_inline`.
    #[inline]
    pub fn part<'a>(&mut self, bytes: &'a [u8], longest_inline: usize) -> Part<'a> {
        if bytes.len() <= longest_inline { Part::Inline(bytes) } else { Part::Outside(self.insert(bytes)) }
    }

    /// The same, but takes them in place of a copy.
    pub fn adopt<'a>(&mut self, bytes: &'a mut Vec<u8>, longest_inline: usize) -> Part<'a> {
        if bytes.len() <= longest_inline {
            return Part::Inline(bytes);
        }
        Part::Outside(Index::new(self.add(std::mem::take(bytes).into_boxed_slice().into()), None))
    }

    fn insert(&mut self, string: &[u8]) -> Index {
        if string.len() > LONGEST_SHELVED {
            return Index::new(self.add(Box::<[u8]>::from(string).into()), None);
        }
        if let Some(gap) = self.last_vacated.take()
            && let Some(position) = gap.position()
            && Shelf(self.allocation(gap.number())).has_gap(position, string.len())
        {
            self.change(gap.number(), |bytes| shelf::refill(bytes, position, string));
            return gap;
        }
        let open = self.last_shelved.map(Index::number);
        let (number, position) = match open.filter(|&number| Shelf(self.allocation(number)).has_room_for(string.len()))
        {
            Some(number) => (number, self.change(number, |bytes| shelf::push(bytes, string))),
            None => {
                let mut bytes = SharedBytes::default();
                let position = shelf::push(&mut bytes, string);
                (self.add(bytes), position)
            }
        };
        *self.last_shelved.insert(Index::new(number, Some(position)))
    }

    /// Returns the allocation's number.
    fn add(&mut self, bytes: SharedBytes) -> usize {
        let chunk = self.open.pop().unwrap_or_else(|| {
            let chunk = self.chunks.len();
            insert_tightly(&mut self.chunks, chunk, Chunk::default());
            chunk
        });
        self.chunk_bytes += bytes.heap_bytes();
        let (slot, len) = self.edit(chunk, |strings| (strings.insert(bytes), strings.len));
        if len < CHUNK {
            self.reopen(chunk);
        }
        chunk * CHUNK + slot
    }

    pub fn remove(&mut self, index: Index) {
        let number = index.number();
        if index.position().is_some_and(|position| !self.change(number, |bytes| shelf::remove(bytes, position))) {
            self.last_vacated = Some(index);
            return;
        }
        for hint in [&mut self.last_shelved, &mut self.last_vacated] {
            hint.take_if(|hint| hint.number() == number);
        }
        let (len, removed) = self.edit(number / CHUNK, |strings| (strings.len, strings.remove(number % CHUNK)));
        self.chunk_bytes -= removed.heap_bytes();
        if len == CHUNK {
            self.reopen(number / CHUNK);
        }
    }

    fn change<T>(&mut self, number: usize, change: impl FnOnce(&mut SharedBytes) -> T) -> T {
        let bytes = &mut self.chunks[number / CHUNK].make_mut().slots[number % CHUNK];
        self.chunk_bytes -= bytes.heap_bytes();
        let result = change(bytes);
        self.chunk_bytes += bytes.heap_bytes();
        result
    }

    fn reopen(&mut self, number: usize) {
        let end = self.open.len();
        insert_tightly(&mut self.open, end, number);
    }

    fn edit<T>(&mut self, number: usize, change: impl FnOnce(&mut Strings) -> T) -> T {
        let chunk = &mut self.chunks[number];
        self.chunk_bytes -= chunk.list_bytes();
        let strings = chunk.make_mut();
        let result = change(strings);
        if strings.len == 0 {
            *chunk = Chunk::default();
        }
        self.chunk_bytes += chunk.list_bytes();
        result
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.chunk_bytes + vec_bytes(&self.chunks) + vec_bytes(&self.open)
    }

    /// A version that shares every chunk, to be read only.
    pub fn freeze(&self) -> Self {
        let chunks = self.chunks.clone();
        leave_behind(vec_bytes(&chunks));
        Self { chunks, open: Vec::new(), ..*self }
    }

    pub fn duplicate(&self) -> Self {
        let copy = |strings: &Arc<Strings>| Arc::new(strings.map(SharedBytes::duplicate));
        let chunks = self.chunks.iter().map(|chunk| Chunk(chunk.0.as_ref().map(copy))).collect();
        Self { chunks, open: self.open.clone(), ..*self }
    }

    /// Frees one chunk. Returns true if none is left.
    pub fn free_some(&mut self) -> bool {
        if let Some(chunk) = self.chunks.pop() {
            let strings = chunk.0.iter().flat_map(|strings| &strings.slots);
            self.chunk_bytes -= chunk.list_bytes() + strings.map(SharedBytes::heap_bytes).sum::<usize>();
        }
        self.chunks.is_empty()
    }

    /// Reallocates some strings of one chunk, from `cursor` on. Returns where to go on.
    pub fn defragment(&mut self, cursor: usize) -> Option<usize> {
        let (number, first) = (cursor / CHUNK, cursor % CHUNK);
        let mut moved = 0;
        let chunk = &mut self.chunks.get_mut(number)?.0;
        if let Some(strings) = chunk.as_mut().and_then(Arc::get_mut).filter(|_| first == 0) {
            *chunk = Some(Arc::new(Strings { slots: moved_vec(&mut strings.slots), ..*strings }));
        }
        let slots = chunk.as_mut().and_then(Arc::get_mut).into_iter().flat_map(|strings| &mut strings.slots);
        for (slot, bytes) in slots.enumerate().skip(first) {
            if moved >= SLICE_BYTES {
                return Some(number * CHUNK + slot);
            }
            if bytes.len() <= LARGEST_TO_MOVE {
                *bytes = bytes.duplicate();
                moved += bytes.len();
            }
        }
        Some((number + 1) * CHUNK)
    }
}
