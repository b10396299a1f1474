//! A connection's bytes on their way in and out. An idle connection holds none: buffers are lent for a turn.

use std::collections::VecDeque;
use std::io::{self, IoSlice};

use bytes::{Buf, Bytes};
use resp::{Parser, Remainder, Reply};
use smallvec::SmallVec;
use store::MIN_MAPPED;

use crate::Stream;

/// The least room that a read is given.
const READ_SIZE: usize = 16 << 10;
/// Larger buffers are freed, not kept for the next connection.
const MAX_POOLED: usize = 512 << 10;
/// What a buffer that is fitted to a request has to spare, for the arguments after its large one.
const SLACK: usize = 1 << 10;
const POOL_BYTES: usize = 1 << 20;
/// The most pieces for one system call.
const MAX_PIECES: usize = 64;
/// A value that is shared with the store costs memory only if it is replaced meanwhile, and long writes are cheaper.
const SHARED_DISCOUNT: usize = 16;

#[derive(Default)]
pub struct Pool {
    inputs: Vec<Vec<u8>>,
    replies: Vec<Reply>,
    input_bytes: usize,
    reply_bytes: usize,
}

impl Pool {
    pub fn lend_input(&mut self, input: &mut Input) {
        if input.bytes.capacity() == 0
            && let Some(bytes) = self.inputs.pop()
        {
            self.input_bytes -= bytes.capacity();
            input.bytes = bytes;
        }
    }

    pub fn lend_reply(&mut self, reply: &mut Reply) {
        if reply.heap_bytes() == 0
            && let Some(spare) = self.replies.pop()
        {
            self.reply_bytes -= spare.heap_bytes();
            *reply = spare;
        }
    }

    /// Takes back whichever of the two are empty.
    pub fn collect(&mut self, input: &mut Input, reply: &mut Reply) {
        let fits = |size: usize, pooled: usize| (1..=MAX_POOLED).contains(&size) && pooled + size <= POOL_BYTES;
        if input.unread().is_empty() {
            let mut bytes = std::mem::take(input).bytes;
            if fits(bytes.capacity(), self.input_bytes) {
                bytes.clear();
                self.input_bytes += bytes.capacity();
                self.inputs.push(bytes);
            }
        }
        if reply.is_empty() {
            let spare = std::mem::take(reply);
            if fits(spare.heap_bytes(), self.reply_bytes) {
                self.reply_bytes += spare.heap_bytes();
                self.replies.push(spare);
            }
        }
    }
}

/// Requests that have not run yet.
#[derive(Default)]
pub struct Input {
    bytes: Vec<u8>,
    start: usize,
    /// In place of `bytes` while one very large request runs, so that its value can be stored without a copy.
    shared: Option<Bytes>,
}

impl Input {
    #[inline]
    pub fn unread(&self) -> &[u8] {
        &self.shared.as_deref().unwrap_or(&self.bytes)[self.start..]
    }

    pub fn copy(&self) -> Self {
        Self { bytes: self.unread().to_vec(), ..Self::default() }
    }

    pub fn consume(&mut self, len: usize) {
        self.start += len;
        if let Some(shared) = self.shared.take() {
            self.bytes = shared[std::mem::take(&mut self.start)..].to_vec();
        }
    }

    /// Makes it shareable until the next [`Self::consume`], if the first `len` bytes are very many and nearly all.
    pub fn share_if_mostly(&mut self, len: usize) -> Option<Bytes> {
        let is_fitted = len > MAX_POOLED && self.bytes.capacity() <= len + SLACK;
        if is_fitted || (len >= MIN_MAPPED && len >= self.bytes.len() - self.bytes.len() / 8) {
            self.shared = Some(std::mem::take(&mut self.bytes).into());
        }
        self.shared.clone()
    }

    /// Once an eighth of a large request has arrived, moves it to a buffer of its own size, which can then be stored as
    /// it is. Returns how many of its bytes are missing from such a buffer, or else 0.
    #[inline]
    pub fn fit_request(&mut self, parser: &Parser) -> usize {
        let present = self.unread().len();
        let Some(Remainder { bytes: len @ MAX_POOLED..MIN_MAPPED, .. }) =
            (present >= MAX_POOLED / 8).then(|| parser.remainder(self.unread())).flatten()
        else {
            return 0;
        };
        if (len / 8..=len / 2).contains(&present) && self.bytes.capacity() != len + SLACK {
            let mut bytes = Vec::with_capacity(len + SLACK);
            bytes.extend_from_slice(self.unread());
            *self = Self { bytes, ..Self::default() };
        }
        if self.bytes.capacity() == len + SLACK && self.start == 0 { len.saturating_sub(present) } else { 0 }
    }

    /// The buffer, with room for a read. It grows with what has arrived, never with what was announced.
    pub fn make_room(&mut self, is_fitted: bool) -> &mut Vec<u8> {
        if self.bytes.capacity() - self.bytes.len() < READ_SIZE / 2 && !is_fitted {
            // Moving only when half is gone keeps a long pipeline linear.
            if self.start >= self.unread().len() {
                self.discard_consumed();
            }
            self.bytes.reserve(READ_SIZE);
        }
        &mut self.bytes
    }

    /// Gives up the room that is not in use, if that is most of it.
    pub fn shrink(&mut self) {
        if self.unread().len() < self.bytes.capacity() / 4 {
            self.discard_consumed();
            self.bytes.shrink_to_fit();
        }
    }

    fn discard_consumed(&mut self) {
        self.bytes.drain(..std::mem::take(&mut self.start));
    }

    /// Pages of a large buffer that were never written are not memory yet.
    pub fn heap_bytes(&self) -> usize {
        self.bytes.capacity().min(self.bytes.len() + 4 * READ_SIZE)
    }
}

/// How much replies count towards pausing their connection.
#[inline]
pub fn weight(reply: &Reply) -> usize {
    reply.own_len() + (reply.len() - reply.own_len()) / SHARED_DISCOUNT
}

/// Replies that the socket has not taken yet.
#[derive(Default)]
pub struct Backlog {
    /// Each with whether it is a stored value, which costs the connection nothing.
    pieces: VecDeque<(Bytes, bool)>,
    len: usize,
    own_len: usize,
}

impl Backlog {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn own_len(&self) -> usize {
        self.own_len
    }

    #[inline]
    pub fn weight(&self) -> usize {
        self.own_len + (self.len - self.own_len) / SHARED_DISCOUNT
    }

    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty()
    }

    pub fn heap_bytes(&self) -> usize {
        self.own_len + self.pieces.capacity() * size_of::<(Bytes, bool)>()
    }

    /// Takes over all of `reply` but its first `sent` bytes.
    pub fn append(&mut self, reply: &mut Reply, mut sent: usize) {
        let mut is_shared = true;
        reply.take_pieces(|mut piece| {
            is_shared = !is_shared;
            let skipped = sent.min(piece.len());
            sent -= skipped;
            piece.advance(skipped);
            if !piece.is_empty() {
                self.len += piece.len();
                self.own_len += if is_shared { 0 } else { piece.len() };
                self.pieces.push_back((piece, is_shared));
            }
        });
    }

    /// Sends until the stream takes no more, or `quantum` bytes have gone. Returns how many, and whether it is full.
    pub fn send(&mut self, stream: &mut dyn Stream, quantum: usize) -> io::Result<(usize, bool)> {
        let mut total = 0;
        while !self.is_empty() && total < quantum {
            let slices: SmallVec<[_; MAX_PIECES]> =
                self.pieces.iter().take(MAX_PIECES).map(|(piece, _)| IoSlice::new(piece)).collect();
            let (offered, sent) = (slices.iter().map(|slice| slice.len()).sum(), stream.send(&slices)?);
            drop(slices);
            self.discard(sent);
            total += sent;
            if sent < offered {
                return Ok((total, true));
            }
        }
        if self.is_empty() {
            self.pieces = VecDeque::new();
        }
        Ok((total, false))
    }

    fn discard(&mut self, mut sent: usize) {
        self.len -= sent;
        while let (1.., Some((piece, is_shared))) = (sent, self.pieces.front_mut()) {
            let part = sent.min(piece.len());
            self.own_len -= if *is_shared { 0 } else { part };
            sent -= part;
            piece.advance(part);
            if piece.is_empty() {
                self.pieces.pop_front();
            }
        }
    }
}
