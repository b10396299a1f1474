//! The part of a file that has been read but not yet used.

use std::borrow::Cow;
use std::io::Read;

use crc_fast::Digest;

use crate::budget::Budget;
use crate::error::{Fault, Result};
use crate::format::new_checksum;
use crate::source::{Source, grow_toward};

/// Small enough to stay in the cache between the threads that frame and decode it.
pub(crate) const BLOCK_LEN: usize = 256 << 10;

pub(crate) struct Window<R> {
    file: R,
    bytes: Vec<u8>,
    /// How many of `bytes` have been used.
    used: usize,
    /// The offset of `bytes` in the file, and the checksum up to there.
    start: u64,
    checksum: Digest,
}

impl<R: Read> Window<R> {
    pub fn new(file: R) -> Self {
        Self { file, bytes: Vec::new(), used: 0, start: 0, checksum: new_checksum() }
    }

    /// How much of the file has been used.
    pub fn offset(&self) -> u64 {
        self.start + self.used as u64
    }

    pub fn unused(&self) -> &[u8] {
        &self.bytes[self.used..]
    }

    /// The checksum of the file up to `len` bytes into the unused ones.
    pub fn checksum(&self, len: usize) -> u64 {
        let mut checksum = self.checksum;
        checksum.update(&self.bytes[..self.used + len]);
        checksum.finalize()
    }

    /// Reads `len` more bytes, or all that are left, and returns their number.
    pub fn extend(&mut self, len: usize) -> Result<usize> {
        if self.used > 0 {
            self.take(0);
        }
        self.bytes.reserve_exact(len);
        (&mut self.file).take(len as u64).read_to_end(&mut self.bytes).map_err(|error| Fault::Io(error.into()))
    }

    /// Uses up `len` bytes, and returns the buffer. They begin it if nothing was used since it was last extended.
    pub fn take(&mut self, len: usize) -> Vec<u8> {
        let end = std::mem::take(&mut self.used) + len;
        self.checksum.update(&self.bytes[..end]);
        self.start += end as u64;
        let rest = self.bytes[end..].to_vec();
        std::mem::replace(&mut self.bytes, rest)
    }

    #[cold]
    fn refill(&mut self, needed: usize) -> Result<()> {
        self.extend(BLOCK_LEN)?;
        if self.bytes.len() >= needed { Ok(()) } else { Err(Fault::Truncated) }
    }
}

impl<R: Read> Source<'static> for Window<R> {
    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        loop {
            if let Some(&array) = self.unused().first_chunk() {
                self.used += N;
                return Ok(array);
            }
            self.refill(N)?;
        }
    }

    #[inline]
    fn some(&mut self, most: usize) -> Result<&[u8]> {
        if self.unused().is_empty() {
            self.refill(1)?;
        }
        let start = self.used;
        self.used += most.min(self.unused().len());
        Ok(&self.bytes[start..self.used])
    }

    #[inline]
    fn bytes(&mut self, len: usize, budget: &Budget) -> Result<Cow<'static, [u8]>> {
        budget.allows(len)?;
        let mut string = Vec::with_capacity(len.min(self.unused().len()));
        self.pass(len, |piece| {
            grow_toward(len, &mut string, piece.len());
            string.extend_from_slice(piece);
        })?;
        Ok(string.into())
    }
}
