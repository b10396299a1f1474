//! Sorted sets. Every range, by score or by member, is first turned into a range of ranks in O(log n).

use std::ops::{Bound, Range, RangeBounds};

use super::Type;
use super::map::{self, Batch, Draft, Element, Holder, Limits, Map, Score};
use crate::{Deadline, Kind, Value};

pub struct SortedSet;

impl Type for SortedSet {
    const KIND: Kind = Kind::SortedSet;
    type Ref<'a> = SortedSetRef<'a>;

    #[inline]
    fn view(value: Value<'_>) -> SortedSetRef<'_> {
        SortedSetRef(Map::new(value))
    }
}

/// A member with its score. These sort as they do in a sorted set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Scored<'a> {
    pub score: Score,
    pub member: &'a [u8],
}

#[inline]
fn scored(element: Element) -> Scored {
    Scored { score: Score::decode(element.value), member: element.key }
}

#[derive(Clone, Copy)]
pub struct SortedSetRef<'a>(Map<'a>);

impl Default for SortedSetRef<'_> {
    fn default() -> Self {
        Self(Map::Packed(&[]))
    }
}

impl<'a> SortedSetRef<'a> {
    #[inline]
    pub fn len(self) -> usize {
        self.0.len()
    }

    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn score(self, member: &[u8]) -> Option<Score> {
        self.0.get(member).map(|element| Score::decode(element.value))
    }

    /// The number of members before this one, and its score.
    pub fn rank(self, member: &[u8]) -> Option<(usize, Score)> {
        self.score(member).map(|score| (self.0.rank_of(score, member), score))
    }

    pub fn at(self, rank: usize) -> Scored<'a> {
        scored(self.0.ordered().at(rank))
    }

    /// Like [`Self::at`], but quicker for ranks that lie close together.
    pub fn by_rank(self) -> impl FnMut(usize) -> Scored<'a> {
        let mut members = self.0.ordered();
        move |rank| scored(members.at(rank))
    }

    /// In ascending order.
    pub fn iter(self) -> impl ExactSizeIterator<Item = Scored<'a>> + DoubleEndedIterator + Clone {
        self.range(0..usize::MAX)
    }

    /// The members at those of these ranks that exist.
    #[inline]
    pub fn range(self, ranks: Range<usize>) -> impl ExactSizeIterator<Item = Scored<'a>> + DoubleEndedIterator + Clone {
        self.0.ordered().within(ranks).map(scored)
    }

    /// The ranks of the members whose scores are within `scores`.
    pub fn ranks_by_score(self, scores: impl RangeBounds<f64>) -> Range<usize> {
        self.ranks_where(
            |score, _| !(scores.start_bound(), Bound::Unbounded).contains(&score.get()),
            |score, _| (Bound::Unbounded, scores.end_bound()).contains(&score.get()),
        )
    }

    /// The ranks of the members between two strings. This has a meaning only if all scores are equal.
    pub fn ranks_by_member(self, min: Bound<&[u8]>, max: Bound<&[u8]>) -> Range<usize> {
        self.ranks_where(
            |_, member| !RangeBounds::<[u8]>::contains(&(min, Bound::Unbounded), member),
            |_, member| RangeBounds::<[u8]>::contains(&(Bound::Unbounded, max), member),
        )
    }

    #[inline]
    fn ranks_where(
        self,
        is_below_start: impl Fn(Score, &[u8]) -> bool,
        is_within_end: impl Fn(Score, &[u8]) -> bool,
    ) -> Range<usize> {
        let start = self.0.count_before(|(score, member)| is_below_start(score, member));
        start..self.0.count_before(|(score, member)| is_within_end(score, member)).max(start)
    }

    /// Some members, and the cursor to go on from. A scan from 0 to `None` meets every member that stays throughout.
    pub fn scan(self, cursor: u32) -> (impl Iterator<Item = Scored<'a>>, Option<u32>) {
        let (elements, next) = self.0.scan(cursor);
        (elements.map(scored), next)
    }
}

#[inline]
fn stored(score: Score, buffer: &mut [u8; 8]) -> &[u8] {
    // Adding zero turns -0 into 0, so that equal scores are stored alike.
    Score::new(score.get() + 0.0).unwrap_or(score).encode(buffer)
}

impl SortedSet {
    /// Adds a member or changes its score. Returns the score that it had.
    #[inline]
    pub fn insert(holder: &mut impl Holder, member: &[u8], score: Score, limits: Limits) -> Option<Score> {
        map::insert(holder, Kind::SortedSet, Element::new(member, stored(score, &mut [0; 8])), limits)?.score
    }

    #[inline]
    pub fn stage(batch: &mut Batch, member: &[u8], score: Score) {
        batch.push(member, stored(score, &mut [0; 8]));
    }

    /// Adds a member that is too long to be copied. Returns false if it is there already.
    pub fn adopt(draft: &mut Draft, member: Vec<u8>, score: Score) -> bool {
        map::adopt(draft, Kind::SortedSet, member, stored(score, &mut [0; 8]).to_vec(), Deadline::NEVER)
    }

    #[inline]
    pub fn remove(holder: &mut impl Holder, member: &[u8]) -> bool {
        map::remove(holder, member)
    }

    /// The ranks must exist.
    pub fn remove_ranks(holder: &mut impl Holder, ranks: Range<usize>) {
        map::remove_ranks(holder, ranks);
    }
}
