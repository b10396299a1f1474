//! The sparse form: runs of equal registers.
//!
//! ```text
//! 00nnnnnn           n + 1 zeros
//! 01nnnnnn nnnnnnnn  n + 1 zeros
//! 1vvvvvnn           n + 1 registers of value v + 1
//! ```

use multiversion::multiversion;

use super::{Fault, REGISTERS, Registers};

const MAX_VALUE: u8 = 32;
const MAX_VALUE_RUN: usize = 4;
const MAX_SHORT_ZEROS: usize = 64;
/// The bytes that a search skips in one step.
const BLOCK: usize = 64;

#[derive(Clone, Copy)]
pub struct Run {
    pub value: u8,
    pub len: usize,
    /// How many bytes it takes.
    pub width: usize,
}

#[inline]
fn first_run(sparse: &[u8]) -> Option<Run> {
    match *sparse {
        [byte @ 0x80..=0xff, ..] => Some(Run { value: (byte >> 2 & 31) + 1, len: usize::from(byte & 3) + 1, width: 1 }),
        [byte @ 0..0x40, ..] => Some(Run { value: 0, len: usize::from(byte) + 1, width: 1 }),
        [high, low, ..] => Some(Run { value: 0, len: usize::from(u16::from_be_bytes([high & 63, low])) + 1, width: 2 }),
        _ => None,
    }
}

/// The bytes for a run: none if it is empty.
#[inline]
fn encoded(value: u8, len: usize) -> impl Iterator<Item = u8> {
    let (bytes, width) = match (value, len) {
        (_, 0) => ([0; 2], 0),
        (0, ..=MAX_SHORT_ZEROS) => ([len as u8 - 1, 0], 1),
        (0, _) => ((0x4000 | (len as u16 - 1)).to_be_bytes(), 2),
        _ => ([0x80 | (value - 1) << 2 | (len as u8 - 1), 0], 1),
    };
    bytes.into_iter().take(width)
}

/// Calls `visit` with each run and its first register. Fails unless the runs cover exactly all registers.
#[inline]
pub(super) fn visit_runs(mut sparse: &[u8], mut visit: impl FnMut(usize, Run)) -> Result<(), Fault> {
    let mut first = 0;
    while let Some(run) = first_run(sparse).filter(|run| first + run.len <= REGISTERS) {
        visit(first, run);
        first += run.len;
        sparse = &sparse[run.width..];
    }
    if first == REGISTERS && sparse.is_empty() { Ok(()) } else { Err(Fault::Corrupt) }
}

/// `None` if it would take more than `max_len` bytes, or a register is too high.
pub(super) fn encode(registers: &Registers, max_len: usize) -> Option<Vec<u8>> {
    let (mut sparse, mut rest) = (Vec::new(), &registers[..]);
    while let [value, ..] = *rest {
        let len = if value == 0 {
            let skipped = rest.as_chunks().0.iter().take_while(|&&word| u64::from_ne_bytes(word) == 0).count() * 8;
            skipped + rest[skipped..].iter().take_while(|&&next| next == 0).count()
        } else {
            rest.iter().take(MAX_VALUE_RUN).take_while(|&&next| next == value).count()
        };
        if value > MAX_VALUE || sparse.len() > max_len {
            return None;
        }
        sparse.extend(encoded(value, len));
        rest = &rest[len..];
    }
    (sparse.len() <= max_len).then_some(sparse)
}

/// The run that holds a register.
pub(super) struct Place {
    pub run: Run,
    /// Where the run's bytes start, and those of the run before it.
    at: usize,
    previous: usize,
    /// How many of the run's registers come before this one.
    before: usize,
}

pub(super) fn locate(sparse: &[u8], index: usize) -> Result<Place, Fault> {
    let (mut at, mut first) = approach(sparse, index);
    let mut previous = at.saturating_sub(1 + usize::from(at > 0 && is_second_byte(sparse, at - 1)));
    loop {
        let run = first_run(&sparse[at..]).ok_or(Fault::Corrupt)?;
        if index < first + run.len {
            return Ok(Place { run, at, previous, before: index - first });
        }
        (previous, at, first) = (at, at + run.width, first + run.len);
    }
}

/// Whether a byte begins a two-byte run, unless it ends one.
#[inline(always)]
fn looks_long(byte: u8) -> bool {
    byte.cast_signed() >= 0x40
}

/// Right only where no three bytes in a row look long.
fn is_second_byte(sparse: &[u8], at: usize) -> bool {
    let looks_long_before = |distance| at.checked_sub(distance).is_some_and(|at| looks_long(sparse[at]));
    looks_long_before(1) && !looks_long_before(2)
}

/// The byte and the register at which some run starts that is not after `index`'s. It adds up a block at a time.
#[multiversion(targets("x86_64+avx2"))]
fn approach(sparse: &[u8], index: usize) -> (usize, usize) {
    let Some(first_block) = sparse.first_chunk::<BLOCK>() else { return (0, 0) };
    let mut padded = [0; BLOCK + 2];
    padded[2..].copy_from_slice(first_block);
    let (mut at, mut first, mut window) = (0, 0, Some(&padded));
    while let Some(bytes) = window
        && let Some(len) = registers_in(bytes)
        && first + len <= index
    {
        (at, first) = (at + BLOCK, first + len);
        window = sparse[at - 2..].first_chunk();
    }
    if is_second_byte(sparse, at) { (at - 1, first - 256 * usize::from(sparse[at - 1] & 63)) } else { (at, first) }
}

/// What a block adds to the count of registers, given with the two bytes before it. `None` if that is not enough to tell
/// where its runs start, which takes two long runs of zeros side by side.
#[inline(always)]
fn registers_in(window: &[u8; BLOCK + 2]) -> Option<usize> {
    // Masks in place of branches, so that this becomes vector code.
    let mask = |byte| u8::from(looks_long(byte)).wrapping_neg();
    let (mut low, mut high, mut unclear) = (0, 0, 0);
    for at in 0..BLOCK {
        let byte = window[at + 2];
        let (two_before, before, own) = (mask(window[at]), mask(window[at + 1]), mask(byte));
        let (first, second) = (own & !before, before & !two_before);
        let len = byte & (second | if byte >= 0x80 { 3 } else { 63 });
        low += u16::from(len & !first) + u16::from(1 & !first);
        high += u16::from(len & first);
        unclear |= two_before & before & own;
    }
    if unclear == 0 { Some(256 * usize::from(high) + usize::from(low)) } else { None }
}

impl Place {
    /// Gives the register a higher value, in a `string` whose runs start at byte `base`. Returns false, and changes
    /// nothing, if the value is too high for this form or the string would grow beyond `max_len`.
    pub fn raise(&self, string: &mut Vec<u8>, base: usize, value: u8, max_len: usize) -> bool {
        if value > MAX_VALUE {
            return false;
        }
        let Self { run, at, previous, before } = *self;
        let (mut pieces, mut width) = ([0; 5], 0);
        for byte in encoded(run.value, before).chain(encoded(value, 1)).chain(encoded(run.value, run.len - before - 1))
        {
            pieces[width] = byte;
            width += 1;
        }
        if width > run.width && string.len() + width - run.width > max_len {
            return false;
        }
        string.splice(base + at..base + at + run.width, pieces[..width].iter().copied());
        join_runs(string, base + previous);
        true
    }
}

/// Joins equal neighbours among the few runs from `at` on. It looks as far as Redis does, so the bytes are the same.
fn join_runs(string: &mut Vec<u8>, mut at: usize) {
    for _ in 0..5 {
        let Some(run) = first_run(&string[at..]) else { return };
        match first_run(&string[at + run.width..]) {
            Some(next) if run.value > 0 && next.value == run.value && run.len + next.len <= MAX_VALUE_RUN => {
                string.splice(at..at + 2, encoded(run.value, run.len + next.len));
            }
            _ => at += run.width,
        }
    }
}
