//! Unions, intersections and differences of sorted sets.

use store::Kind;
use store::types::sorted_set::{Scored, SortedSet};

use super::{event, limits, write_member};
use crate::handlers::algebra::Operation::{self, Difference, Intersection, Union};
use crate::handlers::algebra::{self, Aggregate, Item, Room, Source};
use crate::handlers::collection::write_pairs;
use crate::handlers::prelude::*;
use keyspace::Keyspace;

declare! { SortedSet:
    /// Returns the members that any of the sorted sets has.
    "zunion" -3 [READONLY] [READ.counted(1, 1)] => Data(|cx, args| combine(cx, args, Union));
    /// Returns the members that all the sorted sets have.
    "zinter" -3 [READONLY] [READ.counted(1, 1)] => Data(|cx, args| combine(cx, args, Intersection));
    /// Returns the members of the first sorted set that no other has.
    "zdiff" -3 [READONLY] [READ.counted(1, 1)] => Data(|cx, args| combine(cx, args, Difference));
    /// Stores the members that any of the sorted sets has.
    "zunionstore" -4 [WRITE DENYOOM RESERVES] [OVERWRITE.at(1), READ.counted(2, 1)]
        => Data(|cx, args| combine_and_store(cx, args, Union));
    /// Stores the members that all the sorted sets have.
    "zinterstore" -4 [WRITE DENYOOM RESERVES] [OVERWRITE.at(1), READ.counted(2, 1)]
        => Data(|cx, args| combine_and_store(cx, args, Intersection));
    /// Stores the members of the first sorted set that no other has.
    "zdiffstore" -4 [WRITE DENYOOM RESERVES] [OVERWRITE.at(1), READ.counted(2, 1)]
        => Data(|cx, args| combine_and_store(cx, args, Difference));
    /// Counts the members that all the sorted sets have.
    "zintercard" -3 [READONLY] [READ.counted(1, 1)] => Data(zintercard);
}

/// Reads `numkeys key...`.
fn sources<'k>(keyspace: &'k mut Keyspace, args: &mut Args, command: &str) -> Result<Vec<Source<'k>>> {
    let count = args.integer()?;
    if count < 1 {
        return Err(Error::text(format!("ERR at least 1 input key is needed for '{command}' command")));
    }
    let entries = keyspace.read_all_of(&args.split(count as usize)?.keys(), &[Kind::Set, Kind::SortedSet])?;
    Ok(entries.into_iter().map(Source::new).collect())
}

/// Reads the options and returns the result, and whether scores were asked for.
fn evaluate<'k>(
    mut sources: Vec<Source<'k>>,
    mut args: Args,
    operation: Operation,
    room: Room,
) -> Result<(Vec<Item<'k>>, bool)> {
    let (mut aggregate, mut with_scores) = (Aggregate::Sum, false);
    while let Some(option) = args.option() {
        match &*option {
            b"WEIGHTS" if operation != Difference && args.len() >= sources.len() => {
                for source in &mut sources {
                    source.weight = args.double().map_err(|_| Error::Message("weight value is not a float"))?;
                }
            }
            b"AGGREGATE" if operation != Difference => {
                aggregate = match args.option().as_deref() {
                    Some(b"SUM") => Aggregate::Sum,
                    Some(b"MIN") => Aggregate::Min,
                    Some(b"MAX") => Aggregate::Max,
                    Some(b"COUNT") => Aggregate::Count,
                    _ => return Err(Error::Syntax),
                }
            }
            b"WITHSCORES" if room.is_for_reply() => with_scores = true,
            _ => return Err(Error::Syntax),
        }
    }
    Ok((operation.apply(sources, aggregate, room)?, with_scores))
}

#[inline]
fn scored<'a>(item: &'a Item) -> Scored<'a> {
    Scored { score: item.score, member: &item.member }
}

fn combine(cx: &mut Context, mut args: Args, operation: Operation) -> Result<()> {
    let env = cx.keys.env;
    let sources = sources(&mut cx.keys, &mut args, cx.command.name)?;
    let (mut items, with_scores) = evaluate(sources, args, operation, Room::reply(env))?;
    items.sort_unstable_by(|a, b| a.score.cmp(&b.score).then_with(|| a.member.cmp(&b.member)));
    write_pairs(cx.reply, env, items.iter(), with_scores, |reply, item| write_member(reply, scored(item), with_scores))
}

fn combine_and_store(cx: &mut Context, mut args: Args, operation: Operation) -> Result<()> {
    let (target, limits, room) = (args.key()?, limits(cx.settings()), Room::store(cx.keys.env, Kind::SortedSet));
    let mut batch = algebra::batch(cx.keys.env, Kind::SortedSet);
    let (items, _) = evaluate(sources(&mut cx.keys, &mut args, cx.command.name)?, args, operation, room)?;
    room.check_for_draft(items.iter().map(|item| item.member.len()))?;
    cx.reply.count(items.len());
    items.into_iter().for_each(|item| SortedSet::stage(&mut batch, &item.member, item.score));
    algebra::store(cx, target, batch.finish(limits), event(cx.command.name));
    Ok(())
}

fn zintercard(cx: &mut Context, mut args: Args) -> Result<()> {
    let sources = sources(&mut cx.keys, &mut args, cx.command.name)?;
    cx.reply.count(algebra::count_common(sources, algebra::read_limit(args)?));
    Ok(())
}
