//! Keys and values that are too long to move around with their records.

use slab::Slab;
use triomphe::Arc;

use super::record::Part;
use super::{SLICE_BYTES, vec_bytes};
use crate::allocation_size;
use crate::shared::{SharedBytes, leave_behind};

/// Strings are listed this many to a chunk, so that no list is ever long to copy, and emptied ones can be freed.
const CHUNK: usize = 256;
/// Larger allocations have pages of their own, so moving them would gain nothing.
const LARGEST_TO_MOVE: usize = 512 << 10;

/// Five bytes count more strings than any machine holds.
#[derive(Clone, Copy)]
pub struct Index(pub [u8; 5]);

impl Index {
    fn chunk_and_slot(self) -> (usize, usize) {
        let [a, b, c, d, e] = self.0;
        let number = u64::from_le_bytes([a, b, c, d, e, 0, 0, 0]) as usize;
        (number / CHUNK, number % CHUNK)
    }
}

type Strings = Slab<SharedBytes>;

/// `None` while it is empty.
#[derive(Clone, Default)]
struct Chunk(Option<Arc<Strings>>);

impl Chunk {
    fn list_bytes(&self) -> usize {
        let slots = |strings: &Strings| allocation_size(strings.capacity() * size_of::<(usize, SharedBytes)>());
        self.0.as_ref().map_or(0, |strings| allocation_size(size_of::<(usize, Strings)>()) + slots(strings))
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
}

/// For packed values, which keep nothing outside.
pub static NOTHING: Outside = Outside { chunks: Vec::new(), open: Vec::new(), chunk_bytes: 0 };

impl Outside {
    pub fn get(&self, index: Index) -> &[u8] {
        let (chunk, slot) = index.chunk_and_slot();
        &self.chunks[chunk].0.as_ref().expect("an index names a string")[slot]
    }

    /// Keeps a copy of `bytes` if they are longer than `longest_inline`.
    #[inline]
    pub fn part<'a>(&mut self, bytes: &'a [u8], longest_inline: usize) -> Part<'a> {
        if bytes.len() <= longest_inline { Part::Inline(bytes) } else { Part::Outside(self.insert(bytes.into())) }
    }

    /// The same, but takes them in place of a copy.
    pub fn adopt<'a>(&mut self, bytes: &'a mut Vec<u8>, longest_inline: usize) -> Part<'a> {
        if bytes.len() <= longest_inline {
            return Part::Inline(bytes);
        }
        Part::Outside(self.insert(std::mem::take(bytes).into()))
    }

    fn insert(&mut self, bytes: Box<[u8]>) -> Index {
        let number = self.open.pop().unwrap_or_else(|| {
            self.chunks.push(Chunk::default());
            self.chunks.len() - 1
        });
        self.chunk_bytes += allocation_size(bytes.len());
        let (slot, len) = self.edit(number, |strings| (strings.insert(bytes.into()), strings.len()));
        if len < CHUNK {
            self.open.push(number);
        }
        let [index @ .., _, _, _] = ((number * CHUNK + slot) as u64).to_le_bytes();
        Index(index)
    }

    pub fn remove(&mut self, index: Index) {
        let (number, slot) = index.chunk_and_slot();
        let (len, removed) = self.edit(number, |strings| (strings.len(), strings.remove(slot)));
        self.chunk_bytes -= allocation_size(removed.len());
        if len == CHUNK {
            self.open.push(number);
        }
    }

    fn edit<T>(&mut self, number: usize, change: impl FnOnce(&mut Strings) -> T) -> T {
        let chunk = &mut self.chunks[number];
        self.chunk_bytes -= chunk.list_bytes();
        let strings = chunk.make_mut();
        let result = change(strings);
        if strings.is_empty() {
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
        Self { chunks, open: Vec::new(), chunk_bytes: self.chunk_bytes }
    }

    pub fn duplicate(&self) -> Self {
        let copy = |strings: &Arc<Strings>| {
            Arc::new(strings.iter().map(|(slot, bytes)| (slot, Box::<[u8]>::from(&**bytes).into())).collect())
        };
        let chunks: Vec<_> = self.chunks.iter().map(|chunk| Chunk(chunk.0.as_ref().map(copy))).collect();
        let lists = |chunks: &[Chunk]| chunks.iter().map(Chunk::list_bytes).sum::<usize>();
        Self { chunk_bytes: self.chunk_bytes - lists(&self.chunks) + lists(&chunks), chunks, open: self.open.clone() }
    }

    /// Frees one chunk. Returns true if none is left.
    pub fn free_some(&mut self) -> bool {
        if let Some(chunk) = self.chunks.pop() {
            let strings = chunk.0.iter().flat_map(|strings| strings.iter());
            self.chunk_bytes -= chunk.list_bytes() + strings.map(|(_, it)| allocation_size(it.len())).sum::<usize>();
        }
        self.chunks.is_empty()
    }

    /// Reallocates some strings of one chunk, from `cursor` on. Returns where to go on.
    pub fn defragment(&mut self, cursor: usize) -> Option<usize> {
        let (number, first) = (cursor / CHUNK, cursor % CHUNK);
        let mut moved = 0;
        let strings = self.chunks.get_mut(number)?.0.as_mut().and_then(Arc::get_mut);
        for (slot, bytes) in strings.into_iter().flatten().skip_while(|(slot, _)| *slot < first) {
            if moved >= SLICE_BYTES {
                return Some(number * CHUNK + slot);
            }
            if bytes.len() <= LARGEST_TO_MOVE {
                *bytes = Box::<[u8]>::from(&**bytes).into();
                moved += bytes.len();
            }
        }
        Some((number + 1) * CHUNK)
    }
}
