//! A cursor over a command's arguments, so that a handler reads like its syntax.

use std::ops::RangeInclusive;

use resp::Span;
use resp::number::{parse_double, parse_integer};
use smallvec::SmallVec;
use store::{KeyHash, KeyHasher};

use keyspace::Key;
use services::error::{Error, Result};
use services::words::{Word, Words};

/// Keeps the hash function out of the many handlers whose only key the router has hashed.
#[inline(never)]
fn hash_apart(hasher: &KeyHasher, name: &[u8]) -> KeyHash {
    hasher.hash(name)
}

pub type Keys<'a> = SmallVec<[Key<'a>; 8]>;

/// The arguments that have not been read yet. Reading past the end is a syntax error.
#[derive(Clone)]
pub struct Args<'a> {
    buffer: &'a [u8],
    spans: &'a [Span],
    hasher: &'a KeyHasher,
    /// The key that the router has hashed already.
    routed: (Span, KeyHash),
}

impl<'a> Args<'a> {
    #[inline]
    pub fn new(buffer: &'a [u8], spans: &'a [Span], hasher: &'a KeyHasher, routed: (Span, KeyHash)) -> Self {
        Self { buffer, spans, hasher, routed }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    /// The rest, as the words of another request.
    pub fn words(&self) -> Words<'a> {
        Words { buffer: self.buffer, spans: self.spans }
    }

    /// Fails if any argument is left.
    #[inline]
    pub fn finish(&self) -> Result<()> {
        if self.is_empty() { Ok(()) } else { Err(Error::Syntax) }
    }

    #[inline]
    pub fn peek(&self) -> Option<&'a [u8]> {
        self.clone().next()
    }

    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        self.span().map(|span| span.of(self.buffer))
    }

    #[inline(always)]
    pub fn key(&mut self) -> Result<Key<'a>> {
        let span = self.span()?;
        let name = span.of(self.buffer);
        Ok(Key { name, hash: if span == self.routed.0 { self.routed.1 } else { hash_apart(self.hasher, name) } })
    }

    /// All the rest, as keys.
    #[inline]
    pub fn keys(mut self) -> Keys<'a> {
        std::iter::from_fn(|| self.key().ok()).collect()
    }

    /// The next `count` arguments, as a cursor of their own.
    pub fn split(&mut self, count: usize) -> Result<Self> {
        Ok(Self { spans: self.spans.split_off(..count).ok_or(Error::Syntax)?, ..self.clone() })
    }

    #[inline]
    pub fn integer(&mut self) -> Result<i64> {
        self.integer_or(Error::NotInteger)
    }

    #[inline]
    pub fn integer_or(&mut self, error: Error) -> Result<i64> {
        parse_integer(self.bytes()?).ok_or(error)
    }

    pub fn integer_in(&mut self, range: RangeInclusive<i64>) -> Result<i64> {
        let (value, (min, max)) = (self.integer()?, range.into_inner());
        if !(min..=max).contains(&value) {
            return Err(Error::text(format!("ERR value is out of range, value must between {min} and {max}")));
        }
        Ok(value)
    }

    /// An integer of at least `min`. Anything else gets `message`.
    pub fn at_least(&mut self, min: usize, message: &'static str) -> Result<usize> {
        let count = parse_integer(self.bytes()?).and_then(|count| usize::try_from(count).ok());
        count.filter(|&count| count >= min).ok_or(Error::Message(message))
    }

    pub fn double(&mut self) -> Result<f64> {
        parse_double(self.bytes()?).ok_or(Error::NotFloat)
    }

    /// The next argument as a keyword, or `None` at the end.
    #[inline]
    pub fn option(&mut self) -> Option<Word<'a>> {
        self.next().map(Word::new)
    }

    /// Reads the next argument only if it is `keyword`, in any case.
    #[inline]
    pub fn accept(&mut self, keyword: &str) -> bool {
        self.peek().is_some_and(|next| next.eq_ignore_ascii_case(keyword.as_bytes())) && self.next().is_some()
    }

    #[inline]
    fn span(&mut self) -> Result<Span> {
        match self.spans.split_off_first() {
            Some(&span) => Ok(span),
            None => Err(Error::Syntax),
        }
    }
}

impl<'a> Iterator for Args<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        self.spans.split_off_first().map(|span| span.of(self.buffer))
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.spans.len(), Some(self.spans.len()))
    }
}

impl DoubleEndedIterator for Args<'_> {
    fn next_back(&mut self) -> Option<Self::Item> {
        self.spans.split_off_last().map(|span| span.of(self.buffer))
    }
}

impl ExactSizeIterator for Args<'_> {}
