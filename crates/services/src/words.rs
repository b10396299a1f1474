//! The words of a request.

use std::ops::Deref;

use resp::Span;

/// The words of a request, the command's name first.
#[derive(Clone, Copy)]
pub struct Words<'a> {
    pub buffer: &'a [u8],
    pub spans: &'a [Span],
}

impl<'a> Words<'a> {
    #[inline]
    pub fn len(self) -> usize {
        self.spans.len()
    }

    #[inline]
    pub fn get(self, index: usize) -> Option<&'a [u8]> {
        self.spans.get(index).map(|span| span.of(self.buffer))
    }

    pub fn iter(self) -> impl ExactSizeIterator<Item = &'a [u8]> + Clone {
        self.spans.iter().map(|span| span.of(self.buffer))
    }

    /// About the number of bytes that they took on the wire.
    #[inline]
    pub fn size(self) -> usize {
        self.spans.first().zip(self.spans.last()).map_or(0, |(first, last)| last.range().end - first.range().start)
    }
}

/// A copy of words, for running later.
#[derive(Default)]
pub struct OwnedWords {
    buffer: Vec<u8>,
    spans: Vec<Span>,
}

impl OwnedWords {
    pub fn extend(&mut self, words: impl Iterator<Item: AsRef<[u8]>>) {
        for word in words {
            // Doubling would hold far more than a long transaction needs.
            if word.as_ref().len() > self.buffer.capacity() - self.buffer.len() && self.buffer.len() > 16 << 10 {
                self.buffer.reserve_exact(word.as_ref().len() + self.buffer.len() / 8);
            }
            self.spans.push(Span::new(self.buffer.len(), word.as_ref().len()));
            self.buffer.extend_from_slice(word.as_ref());
        }
    }

    pub fn all(&self) -> Words<'_> {
        Words { buffer: &self.buffer, spans: &self.spans }
    }

    /// Its memory, in bytes.
    pub fn size(&self) -> usize {
        self.buffer.capacity() + self.spans.capacity() * size_of::<Span>()
    }
}

/// An argument in upper case, to match against keywords: `match &*word { b"NX" => ... }`.
pub struct Word<'a> {
    /// As the client sent it.
    pub raw: &'a [u8],
    upper: [u8; 24],
}

impl<'a> Word<'a> {
    #[inline]
    pub fn new(raw: &'a [u8]) -> Self {
        let mut upper = [0; 24];
        upper.iter_mut().zip(raw).for_each(|(upper, byte)| *upper = byte.to_ascii_uppercase());
        Self { raw, upper }
    }
}

impl Deref for Word<'_> {
    type Target = [u8];

    /// A word longer than any keyword reads as empty.
    #[inline]
    fn deref(&self) -> &[u8] {
        self.upper.get(..self.raw.len()).unwrap_or_default()
    }
}
