//! Keys and values that are too long to move around with their records.

use slab::Slab;

use super::record::Part;
use super::{SLICE_BYTES, vec_bytes};
use crate::allocation_size;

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

type Chunk = Slab<Box<[u8]>>;

fn list_bytes(chunk: &Chunk) -> usize {
    allocation_size(chunk.capacity() * size_of::<Box<[u8]>>())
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
        &self.chunks[chunk][slot]
    }

    /// Keeps a copy of `bytes` if they are longer than `longest_inline`.
    #[inline]
    pub fn part<'a>(&mut self, bytes: &'a [u8], longest_inline: usize) -> Part<'a> {
        if bytes.len() <= longest_inline { Part::Inline(bytes) } else { Part::Outside(self.insert(bytes)) }
    }

    fn insert(&mut self, bytes: &[u8]) -> Index {
        let number = self.open.pop().unwrap_or_else(|| {
            self.chunks.push(Slab::new());
            self.chunks.len() - 1
        });
        let chunk = &mut self.chunks[number];
        self.chunk_bytes -= list_bytes(chunk);
        let slot = chunk.insert(bytes.into());
        self.chunk_bytes += list_bytes(chunk) + allocation_size(bytes.len());
        if chunk.len() < CHUNK {
            self.open.push(number);
        }
        let [index @ .., _, _, _] = ((number * CHUNK + slot) as u64).to_le_bytes();
        Index(index)
    }

    pub fn remove(&mut self, index: Index) {
        let (number, slot) = index.chunk_and_slot();
        let chunk = &mut self.chunks[number];
        if chunk.len() == CHUNK {
            self.open.push(number);
        }
        self.chunk_bytes -= allocation_size(chunk.remove(slot).len());
        if chunk.is_empty() {
            self.chunk_bytes -= list_bytes(&std::mem::take(chunk));
        }
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.chunk_bytes + vec_bytes(&self.chunks) + vec_bytes(&self.open)
    }

    pub fn duplicate(&self) -> Self {
        let chunks = self.chunks.clone();
        let lists = |chunks: &[Chunk]| chunks.iter().map(list_bytes).sum::<usize>();
        Self { chunk_bytes: self.chunk_bytes - lists(&self.chunks) + lists(&chunks), chunks, open: self.open.clone() }
    }

    /// Frees one chunk. Returns true if none is left.
    pub fn free_some(&mut self) -> bool {
        if let Some(chunk) = self.chunks.pop() {
            let strings: usize = chunk.iter().map(|(_, bytes)| allocation_size(bytes.len())).sum();
            self.chunk_bytes -= list_bytes(&chunk) + strings;
        }
        self.chunks.is_empty()
    }

    /// Reallocates some strings of one chunk, from `cursor` on. Returns where to go on.
    pub fn defragment(&mut self, cursor: usize) -> Option<usize> {
        let (number, first) = (cursor / CHUNK, cursor % CHUNK);
        let mut moved = 0;
        for (slot, bytes) in self.chunks.get_mut(number)?.iter_mut().skip_while(|(slot, _)| *slot < first) {
            if moved >= SLICE_BYTES {
                return Some(number * CHUNK + slot);
            }
            if bytes.len() <= LARGEST_TO_MOVE {
                *bytes = Box::from(&**bytes);
                moved += bytes.len();
            }
        }
        Some((number + 1) * CHUNK)
    }
}
