//! Writes the format's lengths, strings and times.

use crate::format::prefix;

pub(crate) trait Output {
    fn raw(&mut self, bytes: &[u8]);

    #[inline(always)]
    fn byte(&mut self, byte: u8) {
        self.raw(&[byte]);
    }

    #[inline(always)]
    fn length(&mut self, length: u64) {
        match length {
            ..0x40 => self.byte(length as u8),
            0x40..0x4000 => self.raw(&[prefix::LENGTH_14 | (length >> 8) as u8, length as u8]),
            _ => self.long_length(length),
        }
    }

    fn long_length(&mut self, length: u64) {
        if let Ok(length) = u32::try_from(length) {
            self.byte(prefix::LENGTH_32);
            self.raw(&length.to_be_bytes());
        } else {
            self.byte(prefix::LENGTH_64);
            self.raw(&length.to_be_bytes());
        }
    }

    #[inline(always)]
    fn string(&mut self, bytes: &[u8]) {
        self.length(bytes.len() as u64);
        self.raw(bytes);
    }

    #[inline]
    fn millis(&mut self, time: i64) {
        self.raw(&time.to_le_bytes());
    }
}

impl Output for Vec<u8> {
    #[inline(always)]
    fn raw(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }
}

impl<O: Output> Output for &mut O {
    #[inline(always)]
    fn raw(&mut self, bytes: &[u8]) {
        O::raw(self, bytes);
    }
}

/// Only counts the bytes.
#[derive(Default)]
pub(crate) struct Measure(pub usize);

impl Output for Measure {
    #[inline(always)]
    fn raw(&mut self, bytes: &[u8]) {
        self.0 += bytes.len();
    }
}

/// A buffer that asks before it grows. Once it has been refused, it only counts.
pub(crate) struct Growing<F> {
    bytes: Vec<u8>,
    /// The length so far, after a refusal.
    counted: Option<usize>,
    may_take: F,
}

impl<F: FnMut(usize) -> bool> Growing<F> {
    pub fn new(capacity: usize, may_take: F) -> Self {
        let mut buffer = Self { bytes: Vec::new(), counted: None, may_take };
        buffer.grow_to(capacity);
        buffer
    }

    /// The bytes, or else how many there were.
    pub fn finish(self) -> Result<Vec<u8>, usize> {
        self.counted.map_or(Ok(self.bytes), Err)
    }

    fn grow_to(&mut self, capacity: usize) {
        // The old buffer is still there while it is copied.
        if (self.may_take)(self.bytes.capacity() + capacity) {
            self.bytes.reserve_exact(capacity - self.bytes.len());
        } else {
            self.counted = Some(std::mem::take(&mut self.bytes).len());
        }
    }

    #[cold]
    fn overflow(&mut self, bytes: &[u8]) {
        if self.counted.is_none() {
            self.grow_to(2 * self.bytes.len() + bytes.len());
        }
        match &mut self.counted {
            Some(len) => *len += bytes.len(),
            None => self.bytes.extend_from_slice(bytes),
        }
    }
}

impl<F: FnMut(usize) -> bool> Output for Growing<F> {
    #[inline(always)]
    fn raw(&mut self, bytes: &[u8]) {
        if bytes.len() <= self.bytes.capacity() - self.bytes.len() {
            self.bytes.extend_from_slice(bytes);
        } else {
            self.overflow(bytes);
        }
    }
}

/// Passes the bytes on in slices no longer than its buffer, however long they come.
pub(crate) struct Sliced<F> {
    buffer: Vec<u8>,
    pass_on: F,
}

impl<F: FnMut(&[u8])> Sliced<F> {
    pub fn new(slice_len: usize, pass_on: F) -> Self {
        Self { buffer: Vec::with_capacity(slice_len), pass_on }
    }

    pub fn finish(mut self) {
        (self.pass_on)(&self.buffer);
    }

    #[cold]
    fn overflow(&mut self, bytes: &[u8]) {
        let (head, rest) = bytes.split_at(self.buffer.capacity() - self.buffer.len());
        self.buffer.extend_from_slice(head);
        let mut slices = rest.chunks_exact(self.buffer.len());
        (self.pass_on)(&self.buffer);
        slices.by_ref().for_each(&mut self.pass_on);
        self.buffer.clear();
        self.buffer.extend_from_slice(slices.remainder());
    }
}

impl<F: FnMut(&[u8])> Output for Sliced<F> {
    #[inline(always)]
    fn raw(&mut self, bytes: &[u8]) {
        if bytes.len() <= self.buffer.capacity() - self.buffer.len() {
            self.buffer.extend_from_slice(bytes);
        } else {
            self.overflow(bytes);
        }
    }
}
