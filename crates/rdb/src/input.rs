//! Untrusted bytes that are all in memory.

use std::borrow::Cow;

use crate::budget::Budget;
use crate::error::{Fault, Result};
use crate::format::prefix;
use crate::source::Source;

#[derive(Clone, Copy)]
pub(crate) struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    #[inline]
    pub fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        let Some((taken, rest)) = self.0.split_at_checked(len) else { return Err(Fault::Truncated) };
        self.0 = rest;
        Ok(taken)
    }

    /// The next string, if it is stored as it is and shorter than 16 KiB, as nearly all are.
    #[inline(always)]
    pub fn short_string(&mut self) -> Option<&'a [u8]> {
        let (string, rest) = match *self.0 {
            [len @ ..prefix::LENGTH_14, ref rest @ ..] => rest.split_at_checked(len.into())?,
            [high @ prefix::LENGTH_14..prefix::LENGTH_32, low, ref rest @ ..] => {
                rest.split_at_checked(u16::from_be_bytes([high - prefix::LENGTH_14, low]).into())?
            }
            _ => return None,
        };
        self.0 = rest;
        Some(string)
    }

    /// A little-endian signed integer of one to eight bytes.
    #[inline]
    pub fn signed(&mut self, width: usize) -> Result<i64> {
        let mut bytes = [0; 8];
        bytes[8 - width..].copy_from_slice(self.take(width)?);
        Ok(i64::from_le_bytes(bytes) >> (64 - 8 * width))
    }
}

impl<'a> Source<'a> for Input<'a> {
    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let Some((taken, rest)) = self.0.split_first_chunk() else { return Err(Fault::Truncated) };
        self.0 = rest;
        Ok(*taken)
    }

    #[inline]
    fn some(&mut self, most: usize) -> Result<&[u8]> {
        self.take(most)
    }

    fn ahead(&self) -> &[u8] {
        self.0
    }

    #[inline]
    fn bytes(&mut self, len: usize, _: &Budget) -> Result<Cow<'a, [u8]>> {
        self.take(len).map(Cow::Borrowed)
    }
}

pub(crate) fn parse<T: std::str::FromStr>(text: &[u8]) -> Result<T> {
    str::from_utf8(text).ok().and_then(|text| text.parse().ok()).ok_or(Fault::Damaged("a number is malformed"))
}
