//! The latest part of the stream. All replicas read this one copy.

use std::collections::VecDeque;

pub const BLOCK_LEN: usize = 32 << 10;

#[derive(Default)]
pub struct Backlog {
    /// All but the last are full.
    blocks: VecDeque<Vec<u8>>,
    /// The block that was dropped last, for the next that is needed.
    spare: Option<Vec<u8>>,
    start: u64,
    end: u64,
}

impl Backlog {
    pub fn starting_at(offset: u64) -> Self {
        Self { start: offset, end: offset, ..Self::default() }
    }

    pub fn start(&self) -> u64 {
        self.start
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    pub fn heap_bytes(&self) -> usize {
        (self.blocks.len() + usize::from(self.spare.is_some())) * BLOCK_LEN
    }

    /// Appends as much as fits in the last block, and returns the rest.
    #[inline]
    pub fn fill<'b>(&mut self, bytes: &'b [u8]) -> &'b [u8] {
        let Some(block) = self.blocks.back_mut() else { return bytes };
        let (head, rest) = bytes.split_at(bytes.len().min(BLOCK_LEN - block.len()));
        block.extend_from_slice(head);
        self.end += head.len() as u64;
        rest
    }

    /// The last block must be full.
    pub fn add_block(&mut self) {
        self.blocks.push_back(self.spare.take().unwrap_or_else(|| Vec::with_capacity(BLOCK_LEN)));
    }

    /// Drops the blocks that end by `offset`.
    pub fn drop_before(&mut self, offset: u64) {
        while self.start + BLOCK_LEN as u64 <= offset.min(self.end) {
            self.start += BLOCK_LEN as u64;
            self.spare = self.blocks.pop_front();
            self.spare.iter_mut().for_each(Vec::clear);
        }
    }

    pub fn copy(&self, from: u64, to: u64) -> Vec<u8> {
        self.read(from, to).collect::<Vec<_>>().concat()
    }

    /// The bytes from `from` up to `to`, in pieces.
    pub fn read(&self, mut from: u64, to: u64) -> impl Iterator<Item = &[u8]> {
        std::iter::from_fn(move || {
            let (at, left) = ((from - self.start) as usize, to.min(self.end).checked_sub(from).filter(|&it| it > 0)?);
            let rest = &self.blocks[at / BLOCK_LEN][at % BLOCK_LEN..];
            let piece = &rest[..rest.len().min(left as usize)];
            from += piece.len() as u64;
            Some(piece)
        })
    }
}
