//! Wall-clock time, in the milliseconds that TTLs are kept in.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct UnixMillis(pub i64);

/// The last millisecond in which something is alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Deadline(u64);

impl Deadline {
    /// Later than every real deadline.
    pub const NEVER: Self = Self(u64::MAX);

    pub fn at(time: UnixMillis) -> Self {
        Self(time.0.max(0) as u64)
    }

    #[inline]
    pub fn time(self) -> Option<UnixMillis> {
        self.is_set().then_some(UnixMillis(self.0 as i64))
    }

    #[inline]
    pub fn is_set(self) -> bool {
        self != Self::NEVER
    }

    #[inline]
    pub fn has_passed(self, now: UnixMillis) -> bool {
        self.0 < now.0 as u64
    }

    #[inline(always)]
    pub(crate) fn millis(self) -> u64 {
        self.0
    }

    #[inline(always)]
    pub(crate) fn from_millis(millis: u64) -> Self {
        Self(millis)
    }

    #[inline]
    pub fn to_bytes(self) -> [u8; 8] {
        self.0.to_le_bytes()
    }

    #[inline]
    pub fn from_bytes(bytes: [u8; 8]) -> Self {
        Self(u64::from_le_bytes(bytes))
    }
}
