//! HyperLogLogs, which are strings in Redis's format. Any client can write such a string, so nothing in it is trusted.
//!
//! ```text
//! "HYLL"  form:1  unused:3  cached count:8  registers, sparse or dense
//! ```

mod dense;
mod estimate;
mod sparse;

use std::borrow::Cow;
use std::ops::Range;

pub use sparse::Run;

use super::Type;
use super::string::Str;
use crate::Slot;

const INDEX_BITS: usize = 14;
const REGISTERS: usize = 1 << INDEX_BITS;

const HEADER_LEN: usize = 16;
const FORM: usize = 4;
const DENSE: u8 = 0;
const SPARSE: u8 = 1;
/// Little-endian. The top bit marks it as out of date.
const CACHE: Range<usize> = 8..16;

/// One that has seen nothing.
pub const EMPTY: &[u8] = b"HYLL\x01\0\0\0\0\0\0\0\0\0\0\x80\x7f\xff";

pub type Registers = [u8; REGISTERS];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The header or the length is wrong.
    NotHyperLogLog,
    /// The sparse runs do not add up.
    Corrupt,
}

/// A string whose header is that of a HyperLogLog.
#[derive(Clone, Copy)]
pub struct HyperLogLog<'a>(&'a [u8]);

impl<'a> HyperLogLog<'a> {
    #[inline]
    pub fn new(string: &'a [u8]) -> Result<Self, Fault> {
        match string {
            [b'H', b'Y', b'L', b'L', DENSE, ..] if string.len() == HEADER_LEN + dense::LEN => Ok(Self(string)),
            [b'H', b'Y', b'L', b'L', SPARSE, ..] if string.len() >= HEADER_LEN => Ok(Self(string)),
            _ => Err(Fault::NotHyperLogLog),
        }
    }

    #[inline]
    pub fn is_dense(self) -> bool {
        self.0[FORM] == DENSE
    }

    fn body(self) -> &'a [u8] {
        &self.0[HEADER_LEN..]
    }

    #[inline]
    pub fn cached_count(self) -> Option<i64> {
        Some(i64::from_le_bytes(self.0[CACHE].try_into().expect("eight bytes"))).filter(|&count| count >= 0)
    }

    /// Estimates the count afresh.
    pub fn count(self) -> Result<i64, Fault> {
        if self.is_dense() {
            return Ok(estimate::cardinality(&estimate::histogram(&dense::decode(self.body()))));
        }
        let mut histogram = [0; _];
        sparse::visit_runs(self.body(), |_, run| histogram[usize::from(run.value)] += run.len as u32)?;
        Ok(estimate::cardinality(&histogram))
    }

    /// Visits each register of a sparse one that is not zero, with its value.
    #[inline]
    fn visit_raised(self, mut visit: impl FnMut(usize, u8)) -> Result<(), Fault> {
        sparse::visit_runs(self.body(), |first, run| {
            if run.value > 0 {
                (first..first + run.len).for_each(|index| visit(index, run.value));
            }
        })
    }

    /// `None` if it is dense.
    pub fn runs(self) -> Option<Result<Vec<Run>, Fault>> {
        let mut runs = Vec::new();
        (!self.is_dense()).then(|| sparse::visit_runs(self.body(), |_, run| runs.push(run)).map(|()| runs))
    }

    pub fn to_dense(self) -> Result<Vec<u8>, Fault> {
        let mut union = Union::default();
        union.add(self).map(|()| union.into_dense(self))
    }
}

fn outdate_cache(string: &mut [u8]) {
    string[CACHE.end - 1] |= 0x80;
}

/// The slot must hold a HyperLogLog.
pub fn cache_count(slot: &mut Slot, count: i64) {
    Str::edit(slot, CACHE, |string| string[CACHE].copy_from_slice(&count.to_le_bytes()));
}

/// Adds elements to the string in `slot`, which stays sparse up to `max_sparse_len` bytes. Returns whether it
/// changed. After a fault it has not.
#[inline]
pub fn add<'e>(
    slot: &mut Slot,
    elements: impl Iterator<Item = &'e [u8]>,
    max_sparse_len: usize,
) -> Result<bool, Fault> {
    let (old, observations) = (HyperLogLog::new(Str::view(slot.value()).bytes())?, elements.map(estimate::observe));
    if old.is_dense() {
        let whole = 0..Str::view(slot.value()).bytes().len();
        return Ok(Str::edit(slot, whole, |string| raise_dense(string, observations)));
    }
    let Cow::Owned(mut string) = raise_sparse(old, observations, max_sparse_len)? else { return Ok(false) };
    outdate_cache(&mut string);
    slot.set_payload(Str::owned_payload(string));
    Ok(true)
}

#[inline]
fn raise_dense(string: &mut [u8], observations: impl Iterator<Item = (usize, u8)>) -> bool {
    let raised = observations.filter(|&(index, value)| dense::raise(&mut string[HEADER_LEN..], index, value)).count();
    if raised > 0 {
        outdate_cache(string);
    }
    raised > 0
}

fn raise_sparse(
    old: HyperLogLog<'_>,
    mut observations: impl Iterator<Item = (usize, u8)>,
    max_len: usize,
) -> Result<Cow<'_, [u8]>, Fault> {
    let mut string = Cow::Borrowed(old.0);
    while let Some((index, value)) = observations.next() {
        let place = sparse::locate(&string[HEADER_LEN..], index)?;
        if place.run.value < value && !place.raise(string.to_mut(), HEADER_LEN, value, max_len) {
            let mut string = HyperLogLog(&string).to_dense()?;
            raise_dense(&mut string, observations.chain([(index, value)]));
            return Ok(string.into());
        }
    }
    Ok(string)
}

/// What any of several HyperLogLogs has seen.
#[derive(Default)]
pub struct Union {
    /// While it has seen little: registers that are not zero, and their values. One may come twice.
    few: Vec<(u16, u8)>,
    /// Afterwards: a dense string, whose header is not filled in.
    string: Vec<u8>,
    has_dense: bool,
}

impl Union {
    /// Up to so many registers, sorting them is quicker than going through all.
    const FEW: usize = 128;

    pub fn add(&mut self, other: HyperLogLog) -> Result<(), Fault> {
        if other.is_dense() {
            self.has_dense = true;
            if self.string.is_empty() && self.few.is_empty() {
                self.string = other.0.into();
            } else {
                dense::merge(self.spread(), other.body())
            }
            return Ok(());
        }
        if self.string.is_empty() && self.few.len() + other.body().len() <= Self::FEW {
            self.few.reserve(other.body().len());
            return other.visit_raised(|index, value| self.few.push((index as u16, value)));
        }
        let ours = self.spread();
        other.visit_raised(|index, value| _ = dense::raise(ours, index, value))
    }

    /// Its registers, in the dense form.
    fn spread(&mut self) -> &mut [u8] {
        self.string.resize(HEADER_LEN + dense::LEN, 0);
        let ours = &mut self.string[HEADER_LEN..];
        self.few.drain(..).for_each(|(index, value)| _ = dense::raise(ours, index.into(), value));
        ours
    }

    pub fn registers(&mut self) -> Registers {
        dense::decode(self.spread())
    }

    pub fn count(mut self) -> i64 {
        if !self.string.is_empty() {
            return estimate::cardinality(&estimate::histogram(&self.registers()));
        }
        self.few.sort_unstable_by_key(|&(index, value)| std::cmp::Reverse(u32::from(index) << 8 | u32::from(value)));
        self.few.dedup_by_key(|(index, _)| *index);
        let mut histogram: estimate::Histogram = [0; _];
        histogram[0] = (REGISTERS - self.few.len()) as u32;
        self.few.iter().for_each(|&(_, value)| histogram[usize::from(value)] += 1);
        estimate::cardinality(&histogram)
    }

    /// A string to replace `old`. It is sparse if all the sources were, and that fits in `max_sparse_len` bytes.
    pub fn into_string(mut self, old: HyperLogLog, max_sparse_len: usize) -> Vec<u8> {
        let room = max_sparse_len.max(EMPTY.len()) - HEADER_LEN;
        let mut string = match if self.has_dense { None } else { sparse::encode(&self.registers(), room) } {
            Some(runs) => [&old.0[..HEADER_LEN], &runs].concat(),
            None => self.into_dense(old),
        };
        outdate_cache(&mut string);
        string
    }

    fn into_dense(mut self, old: HyperLogLog) -> Vec<u8> {
        self.spread();
        self.string[..HEADER_LEN].copy_from_slice(&old.0[..HEADER_LEN]);
        self.string[FORM] = DENSE;
        self.string
    }
}

/// Whether both forms give the same counts, and those are within five standard errors of the truth.
pub fn passes_self_test() -> bool {
    [1, 10, 100, 1000, 10_000, 100_000].into_iter().all(|truth: i64| {
        let observations = (0..truth).map(|element| estimate::observe(&element.to_le_bytes()));
        let counts = [0, 3000].map(|max_sparse_len| {
            let string = raise_sparse(HyperLogLog(EMPTY), observations.clone(), max_sparse_len)?;
            HyperLogLog::new(&string)?.count()
        });
        counts[0] == counts[1] && counts[0].is_ok_and(|count| (count - truth).abs() <= truth / 25)
    })
}
