//! The policies, apart from where the keys are kept: a store and its miniatures both evict through this.

use rand::RngExt;
use rand::rngs::SmallRng;

use super::adaptive::{self, Adaptive};
use super::recency::Recency;
use super::{Access, EvictionSettings, frequency};
use crate::layout::Stamp;
use crate::{Deadline, History, KeyHash, Policy, UnixMillis};

/// How many candidates one round of sampling yields.
const CANDIDATES: usize = 8;

/// What a policy may judge a key by.
#[derive(Clone, Copy)]
pub(super) struct Traits {
    pub stamp: Stamp,
    pub deadline: Deadline,
    pub size: usize,
}

/// The keys that a round chooses among.
#[derive(Clone, Copy)]
pub(super) struct Population {
    pub keys: usize,
    pub evictable: usize,
    pub bytes: usize,
}

/// A key at some place `P`, as it was when it was judged.
pub(super) struct Candidate<P> {
    /// The higher, the sooner it goes.
    score: u64,
    pub stamp: Stamp,
    size: u32,
    pub at: P,
}

impl<P> Candidate<P> {
    #[inline]
    pub fn unscored(at: P) -> Self {
        Self { score: 0, stamp: Stamp::default(), size: 0, at }
    }
}

pub(crate) struct Evictor<P> {
    pub(super) settings: EvictionSettings,
    recency: Recency,
    minute: u16,
    adaptive: Adaptive,
    /// The next to go is last.
    pub(super) candidates: Vec<Candidate<P>>,
}

impl<P> Evictor<P> {
    pub fn new(now: UnixMillis) -> Self {
        let minute = (now.0 / 60_000) as u16;
        let (recency, adaptive) = (Recency::new(now), Adaptive::new());
        Self { settings: EvictionSettings::default(), recency, minute, adaptive, candidates: Vec::new() }
    }

    pub(super) fn configure(&mut self, settings: EvictionSettings) {
        if self.settings != settings {
            self.settings = settings;
            self.candidates.clear();
        }
    }

    #[inline]
    pub(super) fn set_time(&mut self, now: UnixMillis) {
        self.recency.set_time(now);
        self.minute = (now.0 / 60_000) as u16;
    }

    /// The memory of records that grow with the number of keys.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.candidates.capacity() * size_of::<Candidate<P>>() + self.adaptive.ghosts.bytes()
    }

    /// Gives back some of the memory that `keys` keys do not need. Returns false if there was none.
    pub fn shrink(&mut self, keys: usize) -> bool {
        self.adaptive.ghosts.shrink(if self.settings.policy.is_adaptive() { keys } else { 0 })
    }

    /// Loads what [`Self::first_stamp`] will need.
    #[inline]
    pub fn prefetch(&self, hash: KeyHash) {
        self.adaptive.ghosts.prefetch(hash);
    }

    #[inline]
    pub fn first_stamp(&mut self, hash: KeyHash, keys: usize) -> Stamp {
        if self.settings.policy.is_adaptive() {
            self.adaptive.first_stamp(hash, self.recency.stamp(keys))
        } else if self.settings.policy.is_lfu() {
            Stamp(frequency::stamp(frequency::INITIAL, self.minute))
        } else {
            Stamp(self.recency.stamp(keys))
        }
    }

    /// The stamp that replaces `old` when its key is used.
    #[inline(always)]
    pub(super) fn next_stamp(
        &mut self,
        old: Stamp,
        has_deadline: impl FnOnce() -> bool,
        access: Access,
        keys: usize,
        rng: &mut SmallRng,
    ) -> Stamp {
        let policy = self.settings.policy;
        if policy.is_adaptive() {
            self.adaptive.hit(old, self.recency.stamp(keys), policy == Policy::AllKeysAdaptive || has_deadline())
        } else if policy.is_lfu() {
            let counter = frequency::decayed(old.0, self.minute, &self.settings);
            Stamp(frequency::stamp(frequency::incremented(counter, &self.settings, rng), self.minute))
        } else if access == Access::Write || !policy.is_lrm() {
            Stamp(self.recency.stamp(keys))
        } else {
            old
        }
    }

    pub(super) fn idle_seconds(&self, stamp: Stamp) -> u64 {
        self.recency.idle_seconds(stamp.0)
    }

    pub(super) fn frequency(&self, stamp: Stamp) -> u8 {
        if self.settings.policy.is_adaptive() {
            frequency::INITIAL + adaptive::uses(stamp)
        } else {
            frequency::decayed(stamp.0, self.minute, &self.settings)
        }
    }

    /// `old`, with as much of `history` as the policy uses.
    pub(super) fn restored(&self, old: Stamp, history: History) -> Stamp {
        if self.settings.policy.is_lfu() {
            return history.frequency.map_or(old, |counter| Stamp(frequency::stamp(counter, self.minute)));
        }
        let tick = history.idle_seconds.map_or(old.0, |seconds| self.recency.stamp_idle_for(seconds));
        let uses = history.frequency.map(|counter| counter.saturating_sub(frequency::INITIAL));
        adaptive::restamped(uses.unwrap_or(adaptive::uses(old)), tick)
    }

    #[inline]
    pub(super) fn may_evict(&self, deadline: Deadline) -> bool {
        !self.settings.policy.is_volatile() || deadline.is_set()
    }

    /// Returns how many keys to add to the candidates before [`Self::end_round`].
    pub(super) fn begin_round(&mut self, among: Population) -> usize {
        match self.settings.policy {
            policy if policy.is_adaptive() => self.adaptive.begin_round(&self.recency, among),
            policy if policy.is_random() => CANDIDATES,
            _ => CANDIDATES * self.settings.samples,
        }
    }

    /// Keeps the candidates that should go.
    #[inline]
    pub(super) fn end_round(&mut self, among: Population, rng: &mut SmallRng, traits_of: impl Fn(&P) -> Traits) {
        let (mut candidates, policy) = (std::mem::take(&mut self.candidates), self.settings.policy);
        candidates.retain_mut(|candidate| {
            let key = traits_of(&candidate.at);
            let may_evict = self.may_evict(key.deadline);
            if may_evict {
                (candidate.stamp, candidate.size) = (key.stamp, key.size.try_into().unwrap_or(u32::MAX));
                candidate.score = self.score(key, rng);
            }
            may_evict
        });
        if policy.is_adaptive() {
            self.adaptive.end_round(&self.recency, candidates.len(), among.evictable);
        }
        let share = if policy.is_adaptive() { candidates.len() / adaptive::KEYS_PER_VICTIM } else { CANDIDATES };
        // A small cache yields fewer at a time, or they would be a large share of it.
        let count = share.clamp(1, among.evictable.div_ceil(32));
        if let Some(surplus) = candidates.len().checked_sub(count) {
            candidates.select_nth_unstable_by_key(surplus, |candidate| candidate.score);
            candidates.drain(..surplus);
        }
        candidates.sort_unstable_by_key(|candidate| candidate.score);
        self.candidates = candidates;
        self.recency.note_evictions(count, among.evictable, among.keys);
    }

    #[inline(always)]
    fn score(&mut self, key: Traits, rng: &mut SmallRng) -> u64 {
        match self.settings.policy {
            policy if policy.is_adaptive() => self.adaptive.score(key, self.recency.age(key.stamp.0)),
            policy if policy.is_lfu() => u64::from(u8::MAX - self.frequency(key.stamp)),
            policy if policy.is_random() => rng.random(),
            Policy::VolatileTtl => key.deadline.time().map_or(0, |time| (i64::MAX - time.0) as u64),
            _ => self.recency.age(key.stamp.0).into(),
        }
    }

    #[inline]
    pub(super) fn note_evicted(&mut self, victim: &Candidate<P>, hash: KeyHash) {
        if self.settings.policy.is_adaptive() {
            self.adaptive.note_evicted(hash, victim.stamp, victim.size as usize);
        }
    }
}
