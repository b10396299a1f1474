//! From elements to registers, and from registers to a count. Both must agree with Redis to the last bit.

use multiversion::multiversion;

use super::{INDEX_BITS, REGISTERS, Registers};

/// The hash bits that are left after the index. A register's value is at most one more.
const RANK_BITS: usize = 64 - INDEX_BITS;

/// How many registers have each value.
pub(super) type Histogram = [u32; 64];

/// An element's register, and the value that it raises that to.
#[inline]
pub(super) fn observe(element: &[u8]) -> (usize, u8) {
    let hash = murmur64a(element, 0xadc8_3b19);
    (hash as usize % REGISTERS, (hash >> INDEX_BITS | 1 << RANK_BITS).trailing_zeros() as u8 + 1)
}

/// Austin Appleby's MurmurHash64A.
#[inline]
fn murmur64a(bytes: &[u8], seed: u64) -> u64 {
    let scale = |value: u64| value.wrapping_mul(0xc6a4_a793_5bd1_e995);
    let fold = |value: u64| value ^ value >> 47;
    let (words, tail) = bytes.as_chunks();
    let absorb = |hash, &word| scale(hash ^ scale(fold(scale(u64::from_le_bytes(word)))));
    let mut hash = words.iter().fold(seed ^ scale(bytes.len() as u64), absorb);
    if !tail.is_empty() {
        hash = scale(hash ^ tail.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)));
    }
    fold(scale(fold(hash)))
}

/// Registers have few distinct values, so a pass of vector comparisons for each beats one pass of scattered counts.
pub(super) fn histogram(registers: &Registers) -> Histogram {
    let mut uncounted = REGISTERS as u32;
    std::array::from_fn(|value| {
        let count = if uncounted == 0 { 0 } else { occurrences(value as u8, registers) };
        uncounted -= count;
        count
    })
}

#[multiversion(targets("x86_64+avx512f+avx512bw", "x86_64+avx2"))]
fn occurrences(value: u8, registers: &Registers) -> u32 {
    // A column is short enough to be counted in a byte, which is the fastest.
    let mut columns = [0_u8; 256];
    for row in registers.as_chunks::<256>().0 {
        for column in 0..row.len() {
            columns[column] += u8::from(row[column] == value);
        }
    }
    let mut total = 0;
    for count in columns {
        total += u32::from(count);
    }
    total
}

/// Otmar Ertl's improved raw estimator, which needs no table of corrections for small or large counts.
pub(super) fn cardinality(histogram: &Histogram) -> i64 {
    const ALPHA: f64 = 0.5 / std::f64::consts::LN_2;
    let registers = REGISTERS as f64;
    let share = |value: usize| f64::from(histogram[value]) / registers;
    let saturated = registers * tau(1.0 - share(RANK_BITS + 1));
    let ordinary = histogram[1..=RANK_BITS].iter().rfold(saturated, |sum, &count| (sum + f64::from(count)) * 0.5);
    (ALPHA * registers * registers / (ordinary + registers * sigma(share(0)))).round() as i64
}

/// x + the sum over k from 1 of x^(2^k) * 2^(k-1).
fn sigma(x: f64) -> f64 {
    if x == 1.0 {
        return f64::INFINITY;
    }
    converge(
        x,
        std::iter::successors(Some((x * x, 1.0)), |(x, weight)| Some((x * x, weight * 2.0))).map(|(x, w)| x * w),
    )
}

/// (1 - x - the sum over k from 1 of (1 - x^(2^-k))^2 * 2^-k) / 3.
fn tau(x: f64) -> f64 {
    if x == 0.0 || x == 1.0 {
        return 0.0;
    }
    let roots = std::iter::successors(Some((x.sqrt(), 0.5)), |(x, weight)| Some((x.sqrt(), weight * 0.5)));
    converge(1.0 - x, roots.map(|(root, weight)| -(1.0 - root) * (1.0 - root) * weight)) / 3.0
}

/// Adds terms until one makes no difference.
fn converge(mut sum: f64, terms: impl Iterator<Item = f64>) -> f64 {
    for term in terms {
        if sum + term == sum {
            break;
        }
        sum += term;
    }
    sum
}
