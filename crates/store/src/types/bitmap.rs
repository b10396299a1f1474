//! Strings read as bits. Bit 0 is the highest bit of the first byte, and a string goes on in zeros beyond its end.

use std::ops::Range;

use multiversion::multiversion;
use multiversion::target::target_cfg_f;

#[inline]
pub fn get(bytes: &[u8], offset: usize) -> bool {
    bytes.get(offset / 8).is_some_and(|byte| byte & 0x80 >> (offset % 8) != 0)
}

/// Returns what the bit was. It must lie within the string.
#[inline]
pub fn set(bytes: &mut [u8], offset: usize, bit: bool) -> bool {
    let was = get(bytes, offset);
    bytes[offset / 8] ^= u8::from(was != bit) << (7 - offset % 8);
    was
}

/// The number of ones among `bits`, which must lie within the string.
pub fn count(bytes: &[u8], bits: Range<usize>) -> usize {
    if bits.is_empty() {
        return 0;
    }
    let ones_before =
        |offset: usize| bytes.get(offset / 8).map_or(0, |byte| (byte & !(0xff >> (offset % 8))).count_ones());
    count_ones(&bytes[bits.start / 8..bits.end / 8]) + ones_before(bits.end) as usize - ones_before(bits.start) as usize
}

/// Harley and Seal's method: a tree of bitwise adders reduces sixteen words to one, and only that one is counted. A
/// processor that counts whole vectors is quicker without it.
#[multiversion(targets("x86_64+avx512f+avx512vpopcntdq+popcnt", "x86_64+avx2+popcnt"))]
fn count_ones(bytes: &[u8]) -> usize {
    /// So many trees work side by side, which becomes vector code.
    const COLUMNS: usize = 16;
    let words = if target_cfg_f!(target_feature = "avx512vpopcntdq") { &[] } else { bytes.as_chunks::<8>().0 };
    let blocks = words.as_chunks::<COLUMNS>().0.as_chunks::<16>().0;
    let (mut digits, mut total) = ([[0_u64; COLUMNS]; 4], 0);
    for block in blocks {
        for column in 0..COLUMNS {
            let mut carries: [u64; 16] = std::array::from_fn(|row| u64::from_ne_bytes(block[row][column]));
            for (place, digit) in digits.iter_mut().enumerate() {
                for pair in 0..8 >> place {
                    let (a, b, sum) = (carries[2 * pair], carries[2 * pair + 1], digit[column]);
                    (digit[column], carries[pair]) = (a ^ b ^ sum, a & b | (a ^ b) & sum);
                }
            }
            total += carries[0].count_ones() as usize;
        }
    }
    for digit in digits.iter().rev().filter(|_| !blocks.is_empty()) {
        total = 2 * total + digit.iter().map(|word| word.count_ones() as usize).sum::<usize>();
    }
    let (words, rest) = bytes[size_of_val(blocks)..].as_chunks();
    total += words.iter().map(|&word| u64::from_ne_bytes(word).count_ones() as usize).sum::<usize>();
    total + rest.iter().map(|byte| byte.count_ones() as usize).sum::<usize>()
}

/// The first place among `bits` that holds `bit`. They must lie within the string.
pub fn position(bytes: &[u8], bits: Range<usize>, bit: bool) -> Option<usize> {
    if bits.is_empty() {
        return None;
    }
    let (first, unwanted) = (bits.start / 8, if bit { 0 } else { 0xff });
    let (index, wanted) = match (bytes[first] ^ unwanted) & 0xff >> (bits.start % 8) {
        0 => {
            let index = first + 1 + first_other_than(unwanted, &bytes[first + 1..bits.end.div_ceil(8)])?;
            (index, bytes[index] ^ unwanted)
        }
        wanted => (first, wanted),
    };
    Some(index * 8 + wanted.leading_zeros() as usize).filter(|&found| found < bits.end)
}

#[multiversion(targets("x86_64+avx2+popcnt"))]
fn first_other_than(unwanted: u8, bytes: &[u8]) -> Option<usize> {
    const BLOCK: usize = 128;
    // A test without an early exit, so that it is done on whole vectors.
    let is_uniform = |block: &&[u8; BLOCK]| block.iter().fold(0, |seen, byte| seen | (byte ^ unwanted)) == 0;
    let skipped = bytes.as_chunks().0.iter().take_while(is_uniform).count() * BLOCK;
    Some(skipped + bytes[skipped..].iter().position(|&byte| byte != unwanted)?)
}

/// Which bits of several strings are set in their combination.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    And,
    Or,
    Xor,
    /// Not in the first.
    Not,
    /// In the first and in none of the others.
    Diff,
    /// In some of the others but not in the first.
    Diff1,
    /// In the first and in some of the others.
    AndOr,
    /// In exactly one.
    One,
}

/// The result is as long as the longest source.
#[multiversion(targets("x86_64+avx2+popcnt"))]
pub fn combine(operator: Operator, first: &[u8], others: &[&[u8]]) -> Vec<u8> {
    /// Each block of the result stays in the processor's cache while all the sources are applied to it.
    const BLOCK: usize = 8 << 10;
    let len = others.iter().fold(first.len(), |len, other| len.max(other.len()));
    let (mut result, mut others, mut scratch) = (Vec::with_capacity(len), others.to_vec(), Vec::new());
    for start in (0..len).step_by(BLOCK) {
        let end = len.min(start + BLOCK);
        result.extend_from_slice(part(first, start..end));
        result.resize(end, 0);
        let (block, parts) = (&mut result[start..], others.iter().map(|other| part(other, start..end)));
        match operator {
            Operator::And => {
                parts.clone().for_each(|part| apply(block, part, |a, b| a & b));
                block[parts.fold(end - start, |len, part| len.min(part.len()))..].fill(0);
            }
            Operator::Or => parts.for_each(|part| apply(block, part, |a, b| a | b)),
            Operator::Xor => parts.for_each(|part| apply(block, part, |a, b| a ^ b)),
            Operator::Not => block.iter_mut().for_each(|byte| *byte = !*byte),
            Operator::Diff => parts.for_each(|part| apply(block, part, |a, b| a & !b)),
            Operator::Diff1 => apply(block, union(&mut scratch, end - start, parts), |a, b| !a & b),
            Operator::AndOr => apply(block, union(&mut scratch, end - start, parts), |a, b| a & b),
            Operator::One => {
                block.clone_into(&mut scratch);
                parts.for_each(|part| keep_single(block, &mut scratch, part));
            }
        }
        // A source that has ended costs no more time. One is kept, because it still matters to AND.
        let mut has_ended_one = false;
        others.retain(|other| other.len() > end || !std::mem::replace(&mut has_ended_one, true));
    }
    result
}

fn part(bytes: &[u8], range: Range<usize>) -> &[u8] {
    &bytes[range.start.min(bytes.len())..range.end.min(bytes.len())]
}

#[inline(always)]
fn apply(target: &mut [u8], source: &[u8], operation: impl Fn(u8, u8) -> u8) {
    target.iter_mut().zip(source).for_each(|(target, &source)| *target = operation(*target, source));
}

#[inline(always)]
fn union<'a, 'p>(buffer: &'a mut Vec<u8>, len: usize, parts: impl Iterator<Item = &'p [u8]>) -> &'a [u8] {
    buffer.clear();
    buffer.resize(len, 0);
    parts.for_each(|part| apply(buffer, part, |a, b| a | b));
    buffer
}

/// `single` holds the bits that were set exactly once so far, and `seen` those that were set at all.
#[inline(always)]
fn keep_single(single: &mut [u8], seen: &mut [u8], source: &[u8]) {
    for ((single, seen), &source) in single.iter_mut().zip(seen).zip(source) {
        (*single, *seen) = ((*single & !source) | (source & !*seen), *seen | source);
    }
}

/// What becomes of a number that does not fit its field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overflow {
    Wrap,
    Saturate,
    Fail,
}

/// An integer at any place in a bitmap: up to 64 bits if signed, and 63 if not.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub offset: usize,
    pub width: usize,
    pub is_signed: bool,
}

impl Field {
    /// The bytes that it touches.
    #[inline]
    pub fn bytes(self) -> Range<usize> {
        self.offset / 8..(self.offset + self.width).div_ceil(8)
    }

    #[inline]
    pub fn get(self, bytes: &[u8]) -> i64 {
        self.wrapped((self.window(bytes) >> self.padding()) as i64)
    }

    /// The field must lie within the string.
    #[inline]
    pub fn set(self, bytes: &mut [u8], value: i64) {
        let mask = ((1 << self.width) - 1) << self.padding();
        let window = self.window(bytes) & !mask | (value as u128) << self.padding() & mask;
        bytes[self.bytes()].copy_from_slice(&window.to_be_bytes()[size_of::<u128>() - self.bytes().len()..]);
    }

    /// What to store for `value`, if anything.
    #[inline]
    pub fn fit(self, value: i128, overflow: Overflow) -> Option<i64> {
        let max = (1 << (self.width - usize::from(self.is_signed))) - 1;
        let nearest = value.clamp(if self.is_signed { -max - 1 } else { 0 }, max);
        match overflow {
            Overflow::Wrap => Some(self.wrapped(value as i64)),
            Overflow::Saturate => Some(nearest as i64),
            Overflow::Fail => (nearest == value).then_some(value as i64),
        }
    }

    #[inline]
    fn wrapped(self, value: i64) -> i64 {
        let unused = 64 - self.width;
        if self.is_signed { value << unused >> unused } else { ((value as u64) << unused >> unused) as i64 }
    }

    /// The bytes that it touches, as one number.
    #[inline]
    fn window(self, bytes: &[u8]) -> u128 {
        self.bytes().fold(0, |window, index| window << 8 | u128::from(bytes.get(index).copied().unwrap_or(0)))
    }

    /// The number of bits that follow it in its last byte.
    #[inline]
    fn padding(self) -> usize {
        self.bytes().end * 8 - self.offset - self.width
    }
}
