//! A block on the heap, which is copied if it changes while a frozen table shares it.

use std::num::NonZeroU32;

use super::holder::{Buffer, suits};
use crate::allocation_size;
use crate::shared::SharedBytes;

#[derive(Clone)]
pub struct Leaf {
    /// Their length is always a size that the allocator has.
    bytes: SharedBytes,
    /// One more than the bytes in use, which leaves zero for a tree's node to tell a branch by.
    end: NonZeroU32,
}

impl Leaf {
    /// Has room for `size` bytes, and begins with `start`.
    fn allocate(start: &[u8], size: usize) -> Self {
        let mut bytes = Vec::with_capacity(allocation_size(size));
        bytes.extend_from_slice(start);
        Self::adopt(bytes, size)
    }

    fn adopt(mut bytes: Vec<u8>, size: usize) -> Self {
        bytes.resize(allocation_size(size), 0);
        Self { bytes: bytes.into_boxed_slice().into(), end: end_of(size) }
    }

    #[inline(always)]
    fn size(&self) -> usize {
        self.end.get() as usize - 1
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// A copy that shares nothing, and just fits.
    pub fn duplicate(&self) -> Self {
        Self::allocate(self.bytes(), self.size())
    }
}

#[inline(always)]
fn end_of(size: usize) -> NonZeroU32 {
    NonZeroU32::MIN.saturating_add(size as u32)
}

impl Default for Leaf {
    fn default() -> Self {
        Self::from(Vec::new())
    }
}

impl From<Vec<u8>> for Leaf {
    fn from(block: Vec<u8>) -> Self {
        let size = block.len();
        Self::adopt(block, size)
    }
}

impl Buffer for Leaf {
    #[inline(always)]
    fn bytes(&self) -> &[u8] {
        &self.bytes[..self.size()]
    }

    #[inline(always)]
    fn bytes_mut(&mut self) -> &mut [u8] {
        let size = self.size();
        &mut self.bytes.make_mut()[..size]
    }

    #[inline]
    fn set_size(&mut self, size: usize) -> &mut [u8] {
        if suits(self.heap_bytes(), size) {
            self.end = end_of(size);
        } else {
            *self = Self::allocate(&self.bytes[..size.min(self.size())], size);
        }
        self.bytes_mut()
    }
}
