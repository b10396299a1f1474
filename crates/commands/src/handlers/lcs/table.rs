//! The longest common subsequence, 64 cells of the textbook table at a time.
//!
//! Neighbouring cells of that table differ by 0 or 1, so a row is a string of bits, and one addition turns it into
//! the next (Crochemore, Iliopoulos, Pinzon and Reid). Rows run along the longer string, which bounds the memory at
//! two bits a cell. The way back chooses among equals as Redis does.

/// A stretch that both strings have: where it starts in each, and its length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Match {
    pub a: usize,
    pub b: usize,
    pub len: usize,
}

/// Returns the length of the subsequence. `record` gets each word of each row, as the bits at which the length grows
/// along the row and those at which it has grown since the row before.
fn fill(short: &[u8], long: &[u8], mut record: impl FnMut(u64, u64)) -> usize {
    if short.is_empty() {
        return 0;
    }
    // The distinct bytes of `short` are numbered from 1, and each has a row that says where `long` has it.
    let (words, mut numbers, mut distinct) = (long.len().div_ceil(64), [0_u16; 256], 0);
    for &byte in short {
        if numbers[usize::from(byte)] == 0 {
            distinct += 1;
            numbers[usize::from(byte)] = distinct;
        }
    }
    let start_of = |byte: u8| usize::from(numbers[usize::from(byte)]) * words;
    let mut rows = vec![0u64; (1 + usize::from(distinct)) * words];
    for (index, &byte) in long.iter().enumerate() {
        rows[start_of(byte) + index / 64] |= 1 << (index % 64);
    }
    // The row of the other bytes is of no use, and becomes the table's. A one stands where the length does not grow.
    let (row, places) = rows.split_at_mut(words);
    row.fill(u64::MAX);
    for start in short.iter().map(|&byte| start_of(byte) - words) {
        let mut carry = false;
        for (word, &equal) in row.iter_mut().zip(&places[start..]) {
            let (old, sum);
            (old, (sum, carry)) = (*word, word.carrying_add(*word & equal, carry));
            *word = sum | (old & !equal);
            record(!*word, old & (equal | !sum));
        }
    }
    row.iter().map(|word| word.count_zeros() as usize).sum()
}

/// The most that [`length`] takes for strings of these lengths, or with `keeps_rows` [`matches`].
pub fn memory(a: usize, b: usize, keeps_rows: bool) -> usize {
    let (short, row) = (a.min(b), a.max(b).div_ceil(8));
    (short.min(256) + 1 + if keeps_rows { short } else { 0 }) * row
}

pub fn length(a: &[u8], b: &[u8]) -> usize {
    if a.len() <= b.len() { fill(a, b, |_, _| {}) } else { fill(b, a, |_, _| {}) }
}

/// The stretches of the subsequence, last first.
pub fn matches(a: &[u8], b: &[u8]) -> Vec<Match> {
    let rows_follow_b = a.len() <= b.len();
    let (short, long) = if rows_follow_b { (a, b) } else { (b, a) };
    let words = long.len().div_ceil(64);
    let mut table = Vec::with_capacity(short.len() * words);
    fill(short, long, |along, across| table.push(if rows_follow_b { along } else { across }));
    // Whether the subsequence of `a[..=i]` and `b[..=j]` would be shorter without `b[j]`.
    let needs_b = |i: usize, j: usize| {
        let (row, column) = if rows_follow_b { (i, j) } else { (j, i) };
        table[row * words + column / 64] >> (column % 64) & 1 == 1
    };
    let (mut i, mut j, mut matches) = (a.len(), b.len(), Vec::new());
    while i > 0 && j > 0 {
        match a[..i].iter().rev().zip(b[..j].iter().rev()).take_while(|(a, b)| a == b).count() {
            0 if needs_b(i - 1, j - 1) => i -= 1,
            0 => j -= 1,
            len => {
                (i, j) = (i - len, j - len);
                matches.push(Match { a: i, b: j, len });
            }
        }
    }
    matches
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// The pairs of places that the textbook table leads to, last first.
    fn textbook(a: &[u8], b: &[u8]) -> Vec<(usize, usize)> {
        let mut table = vec![vec![0; b.len() + 1]; a.len() + 1];
        for (i, j) in (0..a.len()).flat_map(|i| (0..b.len()).map(move |j| (i, j))) {
            table[i + 1][j + 1] = if a[i] == b[j] { table[i][j] + 1 } else { table[i][j + 1].max(table[i + 1][j]) };
        }
        let (mut i, mut j, mut pairs) = (a.len(), b.len(), Vec::new());
        while i > 0 && j > 0 {
            if a[i - 1] == b[j - 1] {
                (i, j) = (i - 1, j - 1);
                pairs.push((i, j));
            } else if table[i - 1][j] > table[i][j - 1] {
                i -= 1;
            } else {
                j -= 1;
            }
        }
        pairs
    }

    #[test]
    fn it_finds_the_same_subsequence_as_the_textbook() {
        let mut rng = SmallRng::seed_from_u64(1);
        for alphabet in [2, 4, 100].repeat(40) {
            let [a, b]: [Vec<u8>; 2] =
                [(); 2].map(|()| (0..rng.random_range(0..200)).map(|_| rng.random_range(0..alphabet)).collect());
            let pairs = |found: Match| (0..found.len).rev().map(move |step| (found.a + step, found.b + step));
            let expected = textbook(&a, &b);
            assert_eq!(length(&a, &b), expected.len());
            assert_eq!(matches(&a, &b).into_iter().flat_map(pairs).collect::<Vec<_>>(), expected);
        }
    }
}
