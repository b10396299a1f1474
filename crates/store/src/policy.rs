//! The choices of `maxmemory-policy`.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Policy {
    #[default]
    NoEviction,
    AllKeysAdaptive,
    VolatileAdaptive,
    AllKeysLru,
    AllKeysLfu,
    AllKeysLrm,
    AllKeysRandom,
    VolatileLru,
    VolatileLfu,
    VolatileLrm,
    VolatileRandom,
    VolatileTtl,
}

impl Policy {
    /// Whether only keys with a TTL may be evicted.
    pub fn is_volatile(self) -> bool {
        use Policy::*;
        matches!(self, VolatileAdaptive | VolatileLru | VolatileLfu | VolatileLrm | VolatileRandom | VolatileTtl)
    }

    #[inline]
    pub fn is_adaptive(self) -> bool {
        matches!(self, Self::AllKeysAdaptive | Self::VolatileAdaptive)
    }

    pub fn is_random(self) -> bool {
        matches!(self, Self::AllKeysRandom | Self::VolatileRandom)
    }

    /// Whether it matters how often a key has been used.
    pub fn uses_frequency(self) -> bool {
        self.is_lfu() || self.is_adaptive()
    }

    pub fn uses_idle_time(self) -> bool {
        self.is_adaptive() || self.is_lrm() || matches!(self, Self::AllKeysLru | Self::VolatileLru)
    }

    pub fn is_lfu(self) -> bool {
        matches!(self, Self::AllKeysLfu | Self::VolatileLfu)
    }

    /// Whether only writes, not reads, make a key recent.
    pub fn is_lrm(self) -> bool {
        matches!(self, Self::AllKeysLrm | Self::VolatileLrm)
    }
}
