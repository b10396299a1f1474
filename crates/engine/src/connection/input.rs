//! Requests that have not run yet.

use bytes::Bytes;
use resp::{Reservation, Urgency};
use store::MIN_MAPPED;

/// The least room that a read is given.
const READ_SIZE: usize = 16 << 10;
/// A longer request gets a buffer of its own size, which can then be stored as it is.
pub const LARGE: usize = 64 << 10;
/// Up to this size a buffer doubles, is worth keeping, and is allocated for a request that is only announced.
pub const MODEST: usize = 1 << 20;
/// What such a buffer has to spare, for the arguments after its large one.
const SLACK: usize = 1 << 10;
/// Where memory is short, a large buffer is reserved only this far ahead of what has arrived.
const RESERVED_AHEAD: usize = 512 << 10;

/// The bytes that the input needs before it can be read on, and those that would do for the whole request.
#[derive(Clone, Copy)]
pub struct Shortfall {
    pub least: usize,
    pub whole: usize,
}

#[derive(Default)]
pub struct Input {
    bytes: Vec<u8>,
    start: usize,
    /// In place of `bytes` while one very large request runs, so that its value can be stored without a copy.
    shared: Option<Bytes>,
    reservation: Reservation,
}

impl Input {
    pub fn new(reservation: Reservation) -> Self {
        Self { reservation, ..Self::default() }
    }

    #[inline]
    pub fn is_metered(&self) -> bool {
        self.reservation.is_metered()
    }

    #[inline]
    pub fn unread(&self) -> &[u8] {
        &self.shared.as_deref().unwrap_or(&self.bytes)[self.start..]
    }

    #[inline]
    pub fn reserved(&self) -> usize {
        self.reservation.bytes()
    }

    /// A copy of all but its first `skipped` bytes.
    pub fn copy(&self, skipped: usize) -> Self {
        let mut copy = Self::new(self.reservation.another());
        copy.replace(self.unread()[skipped..].to_vec());
        copy
    }

    fn replace(&mut self, bytes: Vec<u8>) {
        self.reservation.set(bytes.capacity());
        (self.bytes, self.start) = (bytes, 0);
    }

    /// Puts a request back in front.
    pub fn prepend(&mut self, request: &[u8]) {
        self.replace([request, self.unread()].concat());
    }

    #[inline]
    pub fn consume(&mut self, len: usize) {
        self.start += len;
        if let Some(shared) = self.shared.take() {
            self.replace(if self.start == 0 { shared.into() } else { shared[self.start..].to_vec() });
        } else if self.start == self.bytes.len() {
            self.bytes.clear();
            self.start = 0;
        }
    }

    /// Makes it shareable until the next [`Self::consume`], if the first `len` bytes are very many and nearly all.
    /// Its reservation goes along.
    #[inline]
    pub fn share_if_mostly(&mut self, len: usize) -> Option<(Bytes, Reservation)> {
        let is_fitted = len > LARGE && self.bytes.capacity() <= len + SLACK;
        (is_fitted || (len >= MIN_MAPPED && len >= self.bytes.len() - self.bytes.len() / 8))
            .then(|| (self.shared.insert(std::mem::take(&mut self.bytes).into()).clone(), self.reservation.split_off()))
    }

    /// Whether a request of that length would just fill the buffer.
    pub fn is_fitted_to(&self, announced: usize) -> bool {
        self.bytes.capacity() == announced + SLACK && self.start == 0 && self.bytes.len() < announced
    }

    /// The buffer, with room for a read. `announced` is as much as is known of the length of an unfinished request at
    /// its front, or 0. A very large one gets its buffer once an eighth of it has arrived.
    #[inline]
    pub fn make_room(&mut self, announced: usize) -> Result<&mut Vec<u8>, Shortfall> {
        let (len, capacity) = (self.bytes.len(), self.bytes.capacity());
        if announced > LARGE || capacity - len < READ_SIZE / 2 || self.reserved() < capacity {
            self.grow(announced)?;
        }
        Ok(&mut self.bytes)
    }

    fn grow(&mut self, announced: usize) -> Result<(), Shortfall> {
        let (present, fitted) = (self.unread().len(), announced + SLACK);
        // Moving only when half is gone keeps a long pipeline linear.
        if self.start >= present {
            self.discard_consumed();
        }
        let (len, before) = (self.bytes.len(), self.bytes.capacity());
        let stepped = READ_SIZE.max(before + if before < MODEST { before } else { before / 4 });
        let is_credible = announced > LARGE && (announced <= MODEST || present >= announced / 8);
        let capacity = match before - len >= READ_SIZE / 2 {
            _ if self.is_fitted_to(announced) => before,
            _ if is_credible && present <= announced / 2 => fitted,
            true => before,
            false if is_credible => stepped.max(fitted),
            false => stepped,
        };
        let (least, reserved) = (capacity.min(len + RESERVED_AHEAD), self.reserved());
        if !self.reservation.try_cover(capacity, Urgency::CanWait) && reserved < least {
            return Err(Shortfall { least: least - reserved, whole: capacity.max(fitted) - reserved });
        }
        if capacity == fitted && (capacity != before || self.start > 0) {
            let mut bytes = Vec::with_capacity(fitted);
            bytes.extend_from_slice(self.unread());
            (self.bytes, self.start) = (bytes, 0);
        } else {
            self.bytes.reserve_exact(capacity - len);
        }
        Ok(())
    }

    /// Adds what the queue for memory has granted.
    pub fn add_reserved(&mut self, grant: Reservation) {
        self.reservation.set(self.reserved() + grant.bytes());
    }

    /// Gives up the room that is not in use, if that is most of it and no large request is arriving.
    pub fn shrink(&mut self) {
        let len = self.unread().len();
        if len < self.reserved() / 4 && (self.start > 0 || len < READ_SIZE / 2) {
            self.replace(self.unread().to_vec());
        }
    }

    fn discard_consumed(&mut self) {
        self.bytes.drain(..std::mem::take(&mut self.start));
    }
}
