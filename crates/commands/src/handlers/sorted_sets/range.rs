//! Ranges of a sorted set, by rank, by score or by member. Each is turned into a range of ranks first.

use std::ops::{Bound, Range};

use resp::number::parse_double;
use store::Kind;
use store::types::sorted_set::{SortedSet, SortedSetRef};

use super::Direction::{self, Ascending, Descending};
use super::{event, limits, write_member};
use crate::handlers::algebra::{self, Room};
use crate::handlers::collection::{index_range, write_pairs};
use crate::handlers::prelude::*;
use keyspace::Writer;

declare! { SortedSet:
    /// Returns a range of members, by rank, score or member.
    "zrange" -4 [READONLY] [READ.at(1)] => Data(|cx, args| range(cx, args, None));
    /// Returns a range of ranks, from the highest score down.
    "zrevrange" -4 [READONLY] [READ.at(1)] => Data(|cx, args| range(cx, args, Some((By::Rank, Descending))));
    /// Returns the members within two scores.
    "zrangebyscore" -4 [READONLY] [READ.at(1)] => Data(|cx, args| range(cx, args, Some((By::Score, Ascending))));
    /// Returns the members within two scores, from the highest down.
    "zrevrangebyscore" -4 [READONLY] [READ.at(1)] => Data(|cx, args| range(cx, args, Some((By::Score, Descending))));
    /// Returns the members within two strings.
    "zrangebylex" -4 [READONLY] [READ.at(1)] => Data(|cx, args| range(cx, args, Some((By::Member, Ascending))));
    /// Returns the members within two strings, from the last back.
    "zrevrangebylex" -4 [READONLY] [READ.at(1)] => Data(|cx, args| range(cx, args, Some((By::Member, Descending))));
    /// Stores a range of members.
    "zrangestore" -5 [WRITE DENYOOM RESERVES] [OVERWRITE.at(1), READ.at(2)] => Data(zrangestore);
    /// Counts the members within two scores.
    "zcount" 4 [READONLY FAST] [READ.at(1)] => Data(|cx, args| count(cx, args, By::Score));
    /// Counts the members within two strings.
    "zlexcount" 4 [READONLY FAST] [READ.at(1)] => Data(|cx, args| count(cx, args, By::Member));
    /// Removes a range of ranks.
    "zremrangebyrank" 4 [WRITE] [DELETE.at(1)] => Data(|cx, args| remove(cx, args, By::Rank));
    /// Removes the members within two scores.
    "zremrangebyscore" 4 [WRITE] [DELETE.at(1)] => Data(|cx, args| remove(cx, args, By::Score));
    /// Removes the members within two strings.
    "zremrangebylex" 4 [WRITE] [DELETE.at(1)] => Data(|cx, args| remove(cx, args, By::Member));
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum By {
    Rank,
    Score,
    Member,
}

enum Bounds<'a> {
    /// Negative ranks count from the end.
    Ranks(i64, i64),
    Scores(Bound<f64>, Bound<f64>),
    Members(Bound<&'a [u8]>, Bound<&'a [u8]>),
    Nothing,
}

fn score_bound(text: &[u8]) -> Result<Bound<f64>> {
    let digits = text.strip_prefix(b"(").unwrap_or(text);
    // Unlike a score, a bound may be empty, begin with spaces or be out of a double's range.
    let leniently =
        || if digits.is_empty() { Some(0.0) } else { str::from_utf8(digits).ok()?.trim_start().parse().ok() };
    let number = parse_double(digits).or_else(leniently).filter(|number| !number.is_nan());
    let number = number.ok_or(Error::Message("min or max is not a float"))?;
    Ok(if digits.len() < text.len() { Bound::Excluded(number) } else { Bound::Included(number) })
}

fn member_bound(text: &[u8]) -> Result<Bound<&[u8]>> {
    match text {
        b"-" | b"+" => Ok(Bound::Unbounded),
        [b'[', member @ ..] => Ok(Bound::Included(member)),
        [b'(', member @ ..] => Ok(Bound::Excluded(member)),
        _ => Err(Error::Message("min or max not valid string range item")),
    }
}

impl<'a> Bounds<'a> {
    fn read(mut args: Args<'a>, by: By, direction: Direction) -> Result<Self> {
        if by == By::Rank {
            return Ok(Self::Ranks(args.integer()?, args.integer()?));
        }
        let (from, to) = (args.bytes()?, args.bytes()?);
        let (min, max) = if direction == Ascending { (from, to) } else { (to, from) };
        if by == By::Score {
            return Ok(Self::Scores(score_bound(min)?, score_bound(max)?));
        }
        let bounds = Self::Members(member_bound(min)?, member_bound(max)?);
        Ok(if min == b"+" || max == b"-" { Self::Nothing } else { bounds })
    }

    /// Ascending ranks, all of which exist.
    fn ranks(&self, set: SortedSetRef, direction: Direction) -> Range<usize> {
        match *self {
            Self::Ranks(first, last) => direction.ascending(index_range(first, last, set.len()), set.len()),
            Self::Scores(min, max) => set.ranks_by_score((min, max)),
            Self::Members(min, max) => set.ranks_by_member(min, max),
            Self::Nothing => 0..0,
        }
    }
}

struct Query<'a> {
    bounds: Bounds<'a>,
    direction: Direction,
    /// How many members to skip, and the most to take after them.
    window: (usize, usize),
    with_scores: bool,
}

impl<'a> Query<'a> {
    /// `fixed` is what the name of an older command says already.
    fn read(mut args: Args<'a>, fixed: Option<(By, Direction)>, may_give_scores: bool) -> Result<Self> {
        let (bounds, (mut by, mut direction)) = (args.split(2)?, fixed.unzip());
        let (mut offset, mut count, mut with_scores) = (0, -1, false);
        while let Some(option) = args.option() {
            match &*option {
                b"WITHSCORES" if may_give_scores => with_scores = true,
                b"LIMIT" if args.len() >= 2 => (offset, count) = (args.integer()?, args.integer()?),
                b"REV" if direction.is_none() => direction = Some(Descending),
                b"BYSCORE" if by.is_none() => by = Some(By::Score),
                b"BYLEX" if by.is_none() => by = Some(By::Member),
                _ => return Err(Error::Syntax),
            }
        }
        let (by, direction) = (by.unwrap_or(By::Rank), direction.unwrap_or(Ascending));
        if by == By::Rank && count != -1 {
            let message = "syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX";
            return Err(Error::Message(message));
        }
        if by == By::Member && with_scores {
            return Err(Error::Message("syntax error, WITHSCORES not supported in combination with BYLEX"));
        }
        let or_endless = |number: i64| usize::try_from(number).unwrap_or(usize::MAX);
        let window = (if by == By::Rank { 0 } else { or_endless(offset) }, or_endless(count));
        Ok(Self { bounds: Bounds::read(bounds, by, direction)?, direction, window, with_scores })
    }

    fn ranks(&self, set: SortedSetRef) -> Range<usize> {
        let (all, (offset, count)) = (self.bounds.ranks(set, self.direction), self.window);
        let window = offset.min(all.len())..offset.saturating_add(count).min(all.len());
        let window = self.direction.ascending(window, all.len());
        all.start + window.start..all.start + window.end
    }
}

fn range(cx: &mut Context, mut args: Args, fixed: Option<(By, Direction)>) -> Result<()> {
    let (key, query, env) = (args.key()?, Query::read(args, fixed, true)?, cx.keys.env);
    let set = cx.keys.read::<SortedSet>(key)?.unwrap_or_default();
    let (members, with_scores) = (query.direction.walk(set.range(query.ranks(set))), query.with_scores);
    write_pairs(cx.reply, env, members, with_scores, |reply, member| write_member(reply, member, with_scores))
}

fn zrangestore(cx: &mut Context, mut args: Args) -> Result<()> {
    let (target, source, query) = (args.key()?, args.key()?, Query::read(args, None, false)?);
    let (mut batch, limits, room) = (
        algebra::batch(cx.keys.env, Kind::SortedSet),
        limits(cx.settings()),
        Room::store(cx.keys.env, Kind::SortedSet),
    );
    let set = cx.keys.read::<SortedSet>(source)?.unwrap_or_default();
    let members = set.range(query.ranks(set));
    room.check_for_draft(members.clone().map(|one| one.member.len()))?;
    cx.reply.count(members.len());
    members.for_each(|one| SortedSet::stage(&mut batch, one.member, one.score));
    algebra::store(cx, target, batch.finish(limits), event("zrangestore"));
    Ok(())
}

fn count(cx: &mut Context, mut args: Args, by: By) -> Result<()> {
    let (key, bounds) = (args.key()?, Bounds::read(args, by, Ascending)?);
    cx.reply.count(cx.keys.read::<SortedSet>(key)?.map_or(0, |set| bounds.ranks(set, Ascending).len()));
    Ok(())
}

fn remove(cx: &mut Context, mut args: Args, by: By) -> Result<()> {
    let (key, bounds) = (args.key()?, Bounds::read(args, by, Ascending)?);
    let mut removed = 0;
    if let Some(set) = cx.keys.write::<SortedSet>(key)? {
        let ranks = bounds.ranks(set.view(), Ascending);
        removed = ranks.len();
        remove_ranks(set, ranks, event(cx.command.name));
    }
    cx.reply.count(removed);
    Ok(())
}

pub(super) fn remove_ranks(mut set: Writer<SortedSet>, ranks: Range<usize>, event: Event) {
    if ranks.is_empty() {
        return;
    }
    set.changed(event);
    if ranks.len() == set.view().len() {
        // As a whole it is freed in slices.
        set.delete();
    } else {
        SortedSet::remove_ranks(&mut *set, ranks);
    }
}
