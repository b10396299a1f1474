//! For each bucket of a segment, a time before which nothing in it is due.

use multiversion::multiversion;

use super::segment::BUCKETS;
use crate::pages::{prefetch, prefetch_start};
use crate::{Deadline, UnixMillis};

const NEVER: u32 = u32::MAX;
/// A deadline more than 49 days after the segment's earliest counts as due then, which costs one wasted look.
const FURTHEST: u32 = NEVER - 1;

type Offsets = [u32; BUCKETS];

pub(crate) struct Bounds {
    base: u64,
    /// Milliseconds after `base`.
    offsets: Box<Offsets>,
}

impl Bounds {
    pub const BYTES: usize = size_of::<Offsets>();

    pub fn new(first: Deadline) -> Self {
        Self { base: first.millis(), offsets: Box::new([NEVER; BUCKETS]) }
    }

    #[inline(always)]
    pub fn prefetch(&self, bucket: usize) {
        prefetch(&self.offsets[bucket]);
    }

    #[inline]
    pub fn prefetch_all(&self) {
        prefetch_start(&*self.offsets);
    }

    /// Makes sure that the bucket is looked at by `due`.
    #[inline]
    pub fn lower(&mut self, bucket: usize, due: Deadline) {
        let offset = match u32::try_from(due.millis().wrapping_sub(self.base)) {
            Ok(offset) if offset <= FURTHEST => offset,
            _ if due.millis() > self.base && self.offsets[bucket] != NEVER => return,
            _ => self.rebase(due),
        };
        self.offsets[bucket] = offset.min(self.offsets[bucket]);
    }

    /// Counts from the earliest of `due` and the bounds. Returns the offset of `due`.
    #[cold]
    fn rebase(&mut self, due: Deadline) -> u32 {
        let (old, new) = (self.base, due.min(self.earliest()).millis());
        let offset_of = |millis: u64| (millis - new).min(FURTHEST.into()) as u32;
        for offset in self.offsets.iter_mut().filter(|offset| **offset != NEVER) {
            *offset = offset_of(old + u64::from(*offset));
        }
        self.base = new;
        offset_of(due.millis())
    }

    pub fn earliest(&self) -> Deadline {
        match least(&self.offsets) {
            NEVER => Deadline::NEVER,
            offset => Deadline::from_millis(self.base + u64::from(offset)),
        }
    }

    /// Clears the bounds of about `most` buckets that may have something due, and returns those.
    pub fn take_due(&mut self, now: UnixMillis, most: usize) -> impl Iterator<Item = usize> + Clone + use<> {
        let elapsed = (now.0 as u64).saturating_sub(self.base);
        // While such old bounds are left, even the furthest that could be set would have passed again.
        let most = if elapsed > FURTHEST.into() { BUCKETS } else { most };
        let buckets = ones(below(&self.offsets, elapsed.min(NEVER.into()) as u32)).take(most);
        buckets.clone().for_each(|bucket| self.offsets[bucket] = NEVER);
        buckets
    }
}

fn ones(mut bits: u128) -> impl Iterator<Item = usize> + Clone {
    std::iter::from_fn(move || {
        let lowest = (bits != 0).then(|| bits.trailing_zeros() as usize)?;
        bits &= bits - 1;
        Some(lowest)
    })
}

#[multiversion(targets("x86_64+avx2"))]
fn least(offsets: &Offsets) -> u32 {
    offsets.iter().copied().fold(NEVER, u32::min)
}

/// A bit for each offset that is below `limit`.
#[multiversion(targets("x86_64+avx2"))]
fn below(offsets: &Offsets, limit: u32) -> u128 {
    let mut flags = [0_u8; BUCKETS];
    for (flag, &offset) in flags.iter_mut().zip(offsets) {
        *flag = if offset < limit { 0xff } else { 0 };
    }
    let masks = flags.as_chunks().0.iter().map(|&flags| wide::u8x16::from_array(flags).to_bitmask());
    masks.rfold(0, |bits, mask| bits << 16 | u128::from(mask))
}
