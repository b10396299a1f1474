//! The slot of a key, as every cluster client computes it.

use std::fmt;

use crc::{CRC_16_XMODEM, Crc, Table};

static CRC: Crc<u16, Table<16>> = Crc::<u16, Table<16>>::new(&CRC_16_XMODEM);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HashSlot(pub(crate) u16);

impl HashSlot {
    pub const COUNT: usize = 1 << 14;

    pub fn new(number: i64) -> Option<Self> {
        (0..Self::COUNT as i64).contains(&number).then_some(Self(number as u16))
    }

    #[inline]
    pub fn of(key: &[u8]) -> Self {
        let (sum, has_brace) = checksum(key);
        Self(if has_brace { checksum_of_tag(key).unwrap_or(sum) } else { sum } % Self::COUNT as u16)
    }

    /// What stands between a key's first `{` and the next `}`, if anything does. It alone decides the slot.
    pub fn tag(key: &[u8]) -> Option<&[u8]> {
        let rest = &key[memchr::memchr(b'{', key)? + 1..];
        Some(&rest[..memchr::memchr(b'}', rest)?]).filter(|tag| !tag.is_empty())
    }

    #[inline]
    pub fn index(self) -> usize {
        usize::from(self.0) % Self::COUNT
    }
}

impl fmt::Display for HashSlot {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[inline(never)]
fn checksum_of_tag(key: &[u8]) -> Option<u16> {
    HashSlot::tag(key).map(|tag| checksum(tag).0)
}

/// Also tells whether there is a `{`. The library takes what is short of 16 bytes one after the other, each waiting for
/// the last, and keys are that short. Here every byte's lookup is independent.
#[inline(always)]
fn checksum(bytes: &[u8]) -> (u16, bool) {
    let (head, blocks) = bytes.as_rchunks::<8>();
    let fold = |sum: u16, (table, &byte): (&[u16; 256], &u8)| sum ^ table[usize::from(byte)];
    let mut sum = CRC.table()[..8].iter().zip(head.iter().rev()).fold(0, fold);
    let mut has_brace = head.iter().fold(false, |seen, &byte| seen | (byte == b'{'));
    for block in blocks {
        const ONES: u64 = u64::MAX / 255;
        let word = u64::from_be_bytes(*block);
        let braces_as_zeros = word ^ (ONES * u64::from(b'{'));
        has_brace |= braces_as_zeros.wrapping_sub(ONES) & !braces_as_zeros & (ONES << 7) != 0;
        sum = CRC.table().iter().zip(&(word ^ u64::from(sum) << 48).to_le_bytes()).fold(0, fold);
    }
    (sum, has_brace)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_the_library_at_any_length() {
        let text: Vec<u8> = (0..100_u8).map(|index| index.wrapping_mul(37) | 4).collect();
        for len in 0..text.len() {
            assert_eq!(checksum(&text[..len]), (CRC.checksum(&text[..len]), false));
            for place in 0..len {
                assert!(checksum(&[&text[..place], b"{", &text[place + 1..len]].concat()).1);
            }
        }
    }

    #[test]
    fn only_the_first_tag_counts_and_only_if_it_is_not_empty() {
        assert_eq!(HashSlot::of(b"123456789"), HashSlot(0x31c3));
        for (key, part) in [("{a}.b", "a"), ("x{a}{b}", "a"), ("x{{a}}", "{a"), ("x{}{a}", "x{}{a}"), ("}{a", "}{a")] {
            assert_eq!(HashSlot::of(key.as_bytes()).0, CRC.checksum(part.as_bytes()) % 16384, "{key}");
        }
    }
}
