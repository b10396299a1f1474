//! Reads the format's lengths, strings and times from untrusted bytes, whether they are in memory or still arriving.

use std::borrow::Cow;

use crate::budget::Budget;
use crate::error::{Fault, Result};
use crate::format::prefix;
use crate::input::parse;
use crate::lzf;

/// What comes before a string's bytes.
pub(crate) enum Head {
    Plain(usize),
    Integer(i64),
    Compressed { stored: usize, len: usize },
}

/// Strings are borrowed for `'a` where they can be.
pub(crate) trait Source<'a>: Sized {
    fn array<const N: usize>(&mut self) -> Result<[u8; N]>;

    /// The next bytes: some, but no more than `most`.
    fn some(&mut self, most: usize) -> Result<&[u8]>;

    /// `budget` pays for any copy.
    fn bytes(&mut self, len: usize, budget: &Budget) -> Result<Cow<'a, [u8]>>;

    /// Those of the next bytes that are at hand, without using them up.
    fn ahead(&self) -> &[u8] {
        &[]
    }

    /// Hands over the next `len` bytes, in one piece or more.
    #[inline(always)]
    fn pass(&mut self, mut len: usize, mut take: impl FnMut(&[u8])) -> Result<()> {
        while len > 0 {
            let piece = self.some(len)?;
            take(piece);
            len -= piece.len();
        }
        Ok(())
    }

    #[inline(always)]
    fn skip(&mut self, len: usize) -> Result<()> {
        self.pass(len, |_| {})
    }

    #[inline(always)]
    fn byte(&mut self) -> Result<u8> {
        self.array().map(|[byte]| byte)
    }

    #[inline]
    fn millis(&mut self) -> Result<i64> {
        self.array().map(i64::from_le_bytes)
    }

    #[inline]
    fn length(&mut self) -> Result<u64> {
        let first = self.byte()?;
        self.length_from(first)
    }

    #[inline]
    fn length_from(&mut self, first: u8) -> Result<u64> {
        Ok(match first {
            ..prefix::LENGTH_14 => first.into(),
            prefix::LENGTH_14..prefix::LENGTH_32 => u16::from_be_bytes([first & 0x3f, self.byte()?]).into(),
            prefix::LENGTH_32 => u32::from_be_bytes(self.array()?).into(),
            prefix::LENGTH_64 => u64::from_be_bytes(self.array()?),
            _ => return Err(Fault::Damaged("a length has an unknown form")),
        })
    }

    fn skip_lengths(&mut self, count: usize) -> Result<()> {
        (0..count).try_for_each(|_| self.length().map(drop))
    }

    /// Reads a count, and calls `read` that many times. It must consume input, which bounds the work.
    #[inline]
    fn repeat<T>(&mut self, mut read: impl FnMut(&mut Self) -> Result<T>) -> Result<()> {
        (0..self.length()?).try_for_each(|_| read(self).map(drop))
    }

    #[inline(always)]
    fn head(&mut self) -> Result<Head> {
        match self.byte()? {
            first @ ..prefix::INT_8 => self.length_from(first).map(size).map(Head::Plain),
            first => self.encoded_head(first),
        }
    }

    fn encoded_head(&mut self, first: u8) -> Result<Head> {
        Ok(match first {
            prefix::INT_8 => Head::Integer(i8::from_le_bytes(self.array()?).into()),
            prefix::INT_16 => Head::Integer(i16::from_le_bytes(self.array()?).into()),
            prefix::INT_32 => Head::Integer(i32::from_le_bytes(self.array()?).into()),
            prefix::LZF => Head::Compressed { stored: size(self.length()?), len: size(self.length()?) },
            _ => return Err(Fault::Damaged("a string has an unknown form")),
        })
    }

    #[inline(always)]
    fn skip_string(&mut self) -> Result<()> {
        match self.head()? {
            Head::Plain(stored) | Head::Compressed { stored, .. } => self.skip(stored),
            Head::Integer(_) => Ok(()),
        }
    }

    #[inline(always)]
    fn string(&mut self, budget: &Budget) -> Result<Cow<'a, [u8]>> {
        match self.head()? {
            Head::Plain(len) => self.bytes(len, budget),
            Head::Integer(integer) => Ok(itoa::Buffer::new().format(integer).as_bytes().to_vec().into()),
            Head::Compressed { stored, len } => {
                budget.allows(len)?;
                lzf::decompress(self, stored, len).map(Cow::Owned)
            }
        }
    }

    /// A score as Redis wrote it before version 4: a length byte, then digits.
    fn text_score(&mut self) -> Result<f64> {
        match self.byte()? {
            253 => Ok(f64::NAN),
            254 => Ok(f64::INFINITY),
            255 => Ok(f64::NEG_INFINITY),
            len => parse(&self.bytes(len.into(), &Budget::new(len.into()))?),
        }
    }
}

#[inline]
fn size(length: u64) -> usize {
    usize::try_from(length).unwrap_or(usize::MAX)
}

/// Makes room for `more` bytes of a string that should come to `announced`. Its buffer ends up exactly that long, but
/// grows only as the bytes turn out to exist.
#[inline]
pub(crate) fn grow_toward(announced: usize, string: &mut Vec<u8>, more: usize) {
    const ON_TRUST: usize = 64 << 10;
    if string.len() + more > string.capacity() {
        string.reserve_exact((announced - string.len()).min(more + string.len().max(ON_TRUST)));
    }
}
