//! An element of a list. One that spells an integer is stored as that integer, in as few bytes as it needs.

use crate::types::sequence::run::Item;
use crate::types::string::canonical_integer;

/// Two elements are equal exactly when their text is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element<'a> {
    Bytes(&'a [u8]),
    Integer(i64),
}

impl<'a> Element<'a> {
    #[inline]
    pub fn new(text: &'a [u8]) -> Self {
        canonical_integer(text).map_or(Self::Bytes(text), Self::Integer)
    }

    #[inline]
    pub fn with_text<T>(self, read: impl FnOnce(&[u8]) -> T) -> T {
        match self {
            Self::Bytes(bytes) => read(bytes),
            Self::Integer(integer) => read(itoa::Buffer::new().format(integer).as_bytes()),
        }
    }

    #[inline]
    pub(super) fn encode<T>(self, store: impl FnOnce(Item) -> T) -> T {
        let digits;
        store(match self {
            Self::Bytes(bytes) => Item { marked: false, bytes },
            Self::Integer(integer) => {
                // The sign goes in the lowest bit, so that small negative numbers are short too.
                let folded = ((integer << 1) ^ (integer >> 63)) as u64;
                digits = folded.to_be_bytes();
                Item { marked: true, bytes: &digits[folded.leading_zeros() as usize / 8..] }
            }
        })
    }

    #[inline]
    pub(super) fn decode(item: Item<'a>) -> Self {
        if !item.marked {
            return Self::Bytes(item.bytes);
        }
        let folded = item.bytes.iter().fold(0, |folded, &byte| folded << 8 | u64::from(byte));
        Self::Integer((folded >> 1) as i64 ^ -((folded & 1) as i64))
    }
}
