//! The bytes of one element.
//!
//! ```text
//! key length * 2 + has flags: number   [flags:1]   key   value   [deadline:8]
//! ```
//!
//! The block knows where a record ends, so the value needs no length. A long key or value is kept in the collection's
//! [`Outside`], and the record holds its index instead.

use super::Element;
use super::outside::{Index, Outside};
use crate::Deadline;
use crate::types::packed;

const KEY_OUTSIDE: u8 = 1;
const VALUE_OUTSIDE: u8 = 1 << 1;
const DEADLINE: u8 = 1 << 2;

#[derive(Clone, Copy)]
pub enum Part<'a> {
    Inline(&'a [u8]),
    Outside(Index),
}

impl<'a> Part<'a> {
    #[inline]
    pub fn resolve(self, outside: &'a Outside) -> &'a [u8] {
        match self {
            Self::Inline(bytes) => bytes,
            Self::Outside(index) => outside.get(index),
        }
    }

    #[inline]
    pub fn index(self) -> Option<Index> {
        match self {
            Self::Inline(_) => None,
            Self::Outside(index) => Some(index),
        }
    }

    #[inline]
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Inline(bytes) => bytes,
            Self::Outside(index) => index.bytes(),
        }
    }
}

/// An element as it is stored.
#[derive(Clone, Copy)]
pub struct Stored<'a> {
    pub key: Part<'a>,
    pub value: Part<'a>,
    pub deadline: Deadline,
}

impl<'a> Stored<'a> {
    #[inline]
    pub fn inline(Element { key, value, deadline }: Element<'a>) -> Self {
        Self { key: Part::Inline(key), value: Part::Inline(value), deadline }
    }

    #[inline(always)]
    pub fn read(record: &'a [u8]) -> Self {
        let (head, rest) = packed::read_number(record);
        if head & 1 == 1 {
            return Self::read_flagged(head as usize / 2, rest[0], &rest[1..]);
        }
        let (key, value) = rest.split_at(head as usize / 2);
        Self::inline(Element::new(key, value))
    }

    fn read_flagged(key_len: usize, flags: u8, body: &'a [u8]) -> Self {
        let (key, rest) = body.split_at(key_len);
        let (value, deadline) = match rest.split_last_chunk() {
            Some((value, &deadline)) if flags & DEADLINE != 0 => (value, Deadline::from_bytes(deadline)),
            _ => (rest, Deadline::NEVER),
        };
        let part = |bytes: &'a [u8], flag: u8| match flags & flag {
            0 => Part::Inline(bytes),
            _ => Part::Outside(Index::read(bytes)),
        };
        Self { key: part(key, KEY_OUTSIDE), value: part(value, VALUE_OUTSIDE), deadline }
    }

    #[inline(always)]
    pub fn resolve(self, outside: &'a Outside) -> Element<'a> {
        Element { key: self.key.resolve(outside), value: self.value.resolve(outside), deadline: self.deadline }
    }

    #[inline]
    pub fn size(&self) -> usize {
        let extras = usize::from(self.flags() != 0) + 8 * usize::from(self.deadline.is_set());
        packed::number_size(self.head()) + extras + self.key.bytes().len() + self.value.bytes().len()
    }

    /// `out` must be [`Self::size`] bytes long.
    #[inline(always)]
    pub fn write(&self, out: &mut [u8]) {
        let (mut out, flags) = (packed::write_number(out, self.head()), self.flags());
        if flags != 0 {
            *out.split_off_first_mut().expect("room was made") = flags;
        }
        if self.deadline.is_set() {
            let end = out.len() - 8;
            out.split_off_mut(end..).expect("room was made").copy_from_slice(&self.deadline.to_bytes());
        }
        let (key, value) = out.split_at_mut(self.key.bytes().len());
        key.copy_from_slice(self.key.bytes());
        value.copy_from_slice(self.value.bytes());
    }

    #[inline(always)]
    pub fn append_to(&self, bytes: &mut Vec<u8>) {
        let start = bytes.len();
        bytes.resize(start + self.size(), 0);
        self.write(&mut bytes[start..]);
    }

    #[inline]
    fn head(&self) -> u64 {
        self.key.bytes().len() as u64 * 2 + u64::from(self.flags() != 0)
    }

    #[inline]
    fn flags(&self) -> u8 {
        let flag = |is_set: bool, flag: u8| if is_set { flag } else { 0 };
        flag(self.key.index().is_some(), KEY_OUTSIDE)
            | flag(self.value.index().is_some(), VALUE_OUTSIDE)
            | flag(self.deadline.is_set(), DEADLINE)
    }
}
