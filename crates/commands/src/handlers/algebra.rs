//! Unions, intersections and differences, of sets and sorted sets alike.

use store::types::operand::{Lookup, Operand};
use store::types::set::Member;
use store::types::{Batch, Draft, Score};
use store::{Entry, Kind};

use super::prelude::*;
use services::Env;

/// The working memory for a result.
#[derive(Clone, Copy)]
pub struct Room<'a> {
    env: Env<'a>,
    /// What the result is stored as, if it is.
    draft: Option<Kind>,
    /// What to wait for if a step finds no memory. Waiting only for that step could evict keys in vain.
    most: usize,
}

/// An entry of [`Totals`], its hash, its place in the index, and the item that it becomes.
const ENTRY_SIZE: usize = 2 * size_of::<Item>() + 24;

impl<'a> Room<'a> {
    pub fn reply(env: Env<'a>) -> Self {
        Self { env, draft: None, most: 0 }
    }

    pub fn store(env: Env<'a>, kind: Kind) -> Self {
        Self { draft: Some(kind), ..Self::reply(env) }
    }

    pub fn is_for_reply(self) -> bool {
        self.draft.is_none()
    }

    fn check(self, bytes: usize) -> Result<()> {
        self.env.reserve_step(bytes, self.most)
    }

    /// Call this before each item is added to a list of `len`. It asks for room whenever the list is about to double.
    #[inline]
    fn check_growth(self, len: usize, item_size: usize) -> Result<()> {
        if len >= 1024 && len.is_power_of_two() { self.check(2 * len * item_size) } else { Ok(()) }
    }

    /// What so many members take as items and in the result, if they have `bytes` between them.
    fn for_result(self, members: usize, bytes: usize) -> usize {
        members * size_of::<Item>() + self.draft.map_or(bytes, |kind| Batch::peak_bytes_for(kind, members, bytes))
    }

    /// Asks for room for a collection whose members have these lengths, and for the items that it is made from.
    pub fn check_for_draft(self, lengths: impl ExactSizeIterator<Item = usize>) -> Result<()> {
        self.check(self.for_result(lengths.len(), lengths.sum()))
    }

    /// For a result that has at most the members of these.
    fn bounded_by(self, sources: &[Source], has_totals: bool) -> Self {
        let (members, bytes) = sources.iter().fold((0, 0), |sum, it| (sum.0 + it.len(), sum.1 + it.bytes));
        let scratch = members * if has_totals { ENTRY_SIZE } else { 2 * size_of::<Item>() };
        Self { most: scratch.max(self.for_result(members, bytes)), ..self }
    }
}

#[derive(Clone, Copy)]
pub struct Item<'a> {
    pub member: Member<'a>,
    pub score: Score,
}

#[derive(Clone, Copy)]
pub struct Source<'a> {
    members: Operand<'a>,
    bytes: usize,
    pub weight: f64,
}

impl<'a> Source<'a> {
    /// A set or a sorted set.
    pub fn new(entry: Option<Entry<'a>>) -> Self {
        let members = entry.map(|entry| Operand::new(entry.kind, entry.value)).unwrap_or_default();
        Self { members, bytes: entry.map_or(0, |entry| entry.value.size()), weight: 1.0 }
    }

    fn len(&self) -> usize {
        self.members.len()
    }

    /// Visits each member with its score, and with a way to look it up in each of `others`.
    #[inline]
    fn try_for_each<E>(
        &self,
        others: &[Self],
        visit: impl FnMut(Member<'a>, f64, &[Lookup<'a>]) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        self.members.try_for_each(others.iter().map(|other| other.members), visit)
    }
}

#[derive(Clone, Copy)]
pub enum Aggregate {
    Sum,
    Min,
    Max,
    /// The sum of the weights.
    Count,
    /// Nobody will look at the scores.
    Nothing,
}

/// NaN, from infinities that cancel or are multiplied by zero, counts as 0.
fn or_zero(number: f64) -> Score {
    Score::new(number).unwrap_or_default()
}

impl Aggregate {
    #[inline]
    fn weigh(self, source: &Source, score: f64) -> f64 {
        if matches!(self, Self::Count) { source.weight } else { source.weight * score }
    }

    #[inline]
    fn join(self, total: Score, next: f64) -> Score {
        or_zero(match self {
            Self::Sum | Self::Count => total.get() + next,
            Self::Min => total.get().min(next),
            Self::Max => total.get().max(next),
            Self::Nothing => 0.0,
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Union,
    Intersection,
    Difference,
}

/// To unite this many, looking each member up in the others is quicker than a table of them all.
const FEW_SOURCES: usize = 4;

type Totals<'a> = services::Map<Member<'a>, Score>;

impl Operation {
    /// There must be at least one source.
    pub fn apply<'a>(self, mut sources: Vec<Source<'a>>, aggregate: Aggregate, room: Room) -> Result<Vec<Item<'a>>> {
        let smallest = sources.iter().min_by_key(|source| source.len()).map_or(&[][..], std::slice::from_ref);
        let room = match self {
            Self::Union => room.bounded_by(&sources, sources.len() > FEW_SOURCES),
            Self::Intersection => room.bounded_by(smallest, false),
            Self::Difference => room.bounded_by(&sources[..1], false),
        };
        if self == Self::Union {
            // The order in which scores are added up shows in their rounding. This is Redis's.
            sources.sort_by_key(Source::len);
        }
        let mut items = Vec::with_capacity(32);
        let keep = |item| room.check_growth(items.len(), size_of::<Item>()).map(|()| items.push(item));
        match self {
            Self::Union if sources.len() <= FEW_SOURCES => unite_few(&sources, aggregate, keep)?,
            Self::Union => {
                let totals = unite(&sources, aggregate, room)?;
                return Ok(totals.into_iter().map(|(member, score)| Item { member, score }).collect());
            }
            Self::Intersection => intersect(sources, aggregate, keep)?,
            Self::Difference => subtract(sources[0], &sources[1..], room, keep)?,
        }
        Ok(items)
    }
}

/// A member is kept when the first source that has it is gone through.
fn unite_few<'a>(
    sources: &[Source<'a>],
    aggregate: Aggregate,
    mut keep: impl FnMut(Item<'a>) -> Result<()>,
) -> Result<()> {
    for (index, source) in sources.iter().enumerate() {
        let later = if matches!(aggregate, Aggregate::Nothing) { &[] } else { &sources[index + 1..] };
        source.try_for_each(&[&sources[..index], later].concat(), |member, score, lookups| {
            let (in_earlier, in_later) = lookups.split_at(index);
            if in_earlier.iter().any(|lookup| lookup.score(&member).is_some()) {
                return Ok(());
            }
            let weighed = |(other, lookup): (_, &Lookup)| Some(or_zero(aggregate.weigh(other, lookup.score(&member)?)));
            let scores = later.iter().zip(in_later).filter_map(weighed);
            let first = or_zero(aggregate.weigh(source, score));
            keep(Item { member, score: scores.fold(first, |total, score| aggregate.join(total, score.get())) })
        })?;
    }
    Ok(())
}

fn unite<'a>(sources: &[Source<'a>], aggregate: Aggregate, room: Room) -> Result<Totals<'a>> {
    let largest = sources.iter().map(Source::len).max().unwrap_or(0);
    room.check(largest * ENTRY_SIZE)?;
    let mut totals = Totals::with_capacity_and_hasher(largest, Default::default());
    for source in sources {
        source.try_for_each(&[], |member, score, _| {
            if totals.len() == totals.capacity() {
                room.check(2 * totals.len() * ENTRY_SIZE)?;
            }
            let score = or_zero(aggregate.weigh(source, score));
            totals.entry(member).and_modify(|total| *total = aggregate.join(*total, score.get())).or_insert(score);
            Ok(())
        })?;
    }
    Ok(totals)
}

fn intersect<'a, E>(
    mut sources: Vec<Source<'a>>,
    aggregate: Aggregate,
    mut keep: impl FnMut(Item<'a>) -> std::result::Result<(), E>,
) -> std::result::Result<(), E> {
    sources.sort_by_key(Source::len);
    let (smallest, others) = (&sources[0], &sources[1..]);
    smallest.try_for_each(others, |member, score, lookups| {
        let join = |total, (other, lookup): (_, &Lookup)| {
            Some(aggregate.join(total, aggregate.weigh(other, lookup.score(&member)?)))
        };
        let total = others.iter().zip(lookups).try_fold(or_zero(aggregate.weigh(smallest, score)), join);
        total.map_or(Ok(()), |score| keep(Item { member, score }))
    })
}

fn subtract<'a>(
    first: Source<'a>,
    others: &[Source<'a>],
    room: Room,
    mut keep: impl FnMut(Item<'a>) -> Result<()>,
) -> Result<()> {
    // Looking every member up in very many small sets would cost more than uniting those first.
    let lookups = first.len().saturating_mul(others.len());
    let is_cheaper = lookups / 4 > first.len() + others.iter().map(Source::len).sum::<usize>();
    let united = is_cheaper.then(|| unite(others, Aggregate::Nothing, room)).transpose()?;
    first.try_for_each(if is_cheaper { &[] } else { others }, |member, score, lookups| {
        let is_excluded = match &united {
            Some(united) => united.contains_key(&member),
            None => lookups.iter().any(|lookup| lookup.score(&member).is_some()),
        };
        if is_excluded { Ok(()) } else { keep(Item { member, score: or_zero(score) }) }
    })
}

/// The size of an intersection, up to `limit`.
pub fn count_common(sources: Vec<Source>, limit: usize) -> usize {
    let mut count = 0;
    _ = intersect(sources, Aggregate::Nothing, |_| {
        count += 1;
        if count < limit { Ok(()) } else { Err(()) }
    });
    count
}

/// Reads `[LIMIT count]`, where 0 is no limit.
pub fn read_limit(mut args: Args) -> Result<usize> {
    let mut limit = 0;
    while args.len() >= 2 && args.accept("LIMIT") {
        limit = args.at_least(0, "LIMIT can't be negative")?;
    }
    args.finish()?;
    Ok(if limit == 0 { usize::MAX } else { limit })
}

pub fn batch(env: Env, kind: Kind) -> Batch {
    Batch::new(kind, env.services.hasher.collection_seed())
}

/// Replaces whatever `target` holds with a finished batch of different members. An empty one removes it.
pub fn store(cx: &mut Context, target: Key, draft: Option<Draft>, event: Event) {
    match draft.expect("no member comes twice").finish() {
        Some(record) => cx.keys.put(target, record).announce(event),
        None => _ = cx.keys.delete(target),
    }
}
