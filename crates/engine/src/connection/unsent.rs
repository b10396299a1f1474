//! Replies on their way out.

use std::collections::VecDeque;
use std::io::{self, IoSlice};

use bytes::{Buf, Bytes};
use resp::Reply;
use services::Stream;
use smallvec::SmallVec;

/// The most pieces for one system call.
pub const MAX_PIECES: usize = 64;
/// A value that is shared with the store costs memory only if it is replaced meanwhile, and long writes are cheaper.
const SHARED_DISCOUNT: usize = 16;

/// How much replies count towards pausing their connection.
#[inline]
pub fn weight(reply: &Reply) -> usize {
    reply.own_len() + (reply.len() - reply.own_len()) / SHARED_DISCOUNT
}

/// Replies that the socket has not taken yet.
#[derive(Default)]
pub struct Unsent {
    /// Each with whether it is shared, with the store or with other connections.
    pieces: VecDeque<(Bytes, bool)>,
    len: usize,
    own_len: usize,
}

impl Unsent {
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

    /// The memory of the queue itself.
    #[inline]
    pub fn queue_bytes(&self) -> usize {
        self.pieces.capacity() * size_of::<(Bytes, bool)>()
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
            let (mut slices, mut offered) = (SmallVec::<[_; MAX_PIECES]>::new(), 0);
            for (piece, _) in self.pieces.iter().take(MAX_PIECES) {
                let len = piece.len().min(quantum - total - offered);
                slices.extend((len > 0).then(|| IoSlice::new(&piece[..len])));
                offered += len;
            }
            let sent = stream.send(&slices)?;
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
