//! Taking members from either end of a sorted set.

use resp::Reply;
use store::Kind;
use store::types::sorted_set::SortedSet;

use super::Direction::{self, Ascending, Descending};
use super::range::remove_ranks;
use super::{event, write_member};
use crate::handlers::collection::read_multiple_pop;
use crate::handlers::collection::{MUST_BE_POSITIVE, write_each};
use crate::handlers::prelude::*;
use keyspace::{Timeout, Wait};

declare! { SortedSet:
    /// Removes and returns the members with the lowest scores.
    "zpopmin" -2 [WRITE FAST] [READ_DELETE.at(1)] => Data(|cx, args| zpop(cx, args, Ascending)), quick_words: 2;
    /// Removes and returns the members with the highest scores.
    "zpopmax" -2 [WRITE FAST] [READ_DELETE.at(1)] => Data(|cx, args| zpop(cx, args, Descending)), quick_words: 2;
    /// Pops from the first of several sorted sets that has members.
    "zmpop" -4 [WRITE] [READ_DELETE.counted(1, 1)] => Data(zmpop), quick_words: 4;
    /// Pops the member with the lowest score, waiting for one if need be.
    "bzpopmin" -3 [WRITE BLOCKING FAST] [READ_DELETE.range(1, -2, 1)] => Data(|cx, args| bzpop(cx, args, Ascending));
    /// Pops the member with the highest score, waiting for one if need be.
    "bzpopmax" -3 [WRITE BLOCKING FAST] [READ_DELETE.range(1, -2, 1)] => Data(|cx, args| bzpop(cx, args, Descending));
    /// Pops from the first of several sorted sets that has members, waiting for one if need be.
    "bzmpop" -5 [WRITE BLOCKING] [READ_DELETE.counted(2, 1)] => Data(bzmpop), quick_words: 5;
}

#[derive(Clone, Copy)]
enum Layout {
    /// `[member score ...]`
    Flat,
    /// `[[member score] ...]`
    Nested,
    /// `[key member score]`
    KeyFlat,
    /// `[key [[member score] ...]]`
    KeyNested,
}

impl Layout {
    fn begin(self, reply: &mut Reply, key: Key, count: usize) {
        match self {
            Self::Flat => reply.array(2 * count),
            Self::Nested => reply.array(count),
            Self::KeyFlat => {
                reply.array(1 + 2 * count);
                reply.bulk(key.name);
            }
            Self::KeyNested => {
                reply.array(2);
                reply.bulk(key.name);
                reply.array(count);
            }
        }
    }
}

/// Pops from the first key that exists. Returns false, having written nothing, if none does.
fn pop_first(cx: &mut Context, keys: &[Key], direction: Direction, count: usize, layout: Layout) -> Result<bool> {
    let env = cx.keys.env;
    for &key in keys {
        let Some(set) = cx.keys.write::<SortedSet>(key)? else { continue };
        let members = set.view();
        let ranks = direction.ascending(0..count.min(members.len()), members.len());
        layout.begin(cx.reply, key, ranks.len());
        let mut member_at = members.by_rank();
        write_each(cx.reply, env, 0..ranks.len(), move |reply, step| {
            let member = member_at(if direction == Ascending { step } else { ranks.end - 1 - step });
            if matches!(layout, Layout::Nested | Layout::KeyNested) {
                reply.array(2);
            }
            write_member(reply, member, true);
        })?;
        let (name, taken) = (if direction == Ascending { "zpopmin" } else { "zpopmax" }, ranks.len());
        remove_ranks(set, ranks, event(name));
        if let Some(log) = matches!(layout, Layout::KeyFlat | Layout::KeyNested).then(|| cx.keys.rewrite()).flatten() {
            log.command(name, key.name).integer(taken);
        }
        return Ok(true);
    }
    Ok(false)
}

fn zpop(cx: &mut Context, mut args: Args, direction: Direction) -> Result<()> {
    let key = args.key()?;
    let (count, layout) = match args.len() {
        0 => (1, Layout::Flat),
        1 => (args.at_least(0, MUST_BE_POSITIVE)?, if cx.reply.is_resp3() { Layout::Nested } else { Layout::Flat }),
        _ => return Err(Error::Syntax),
    };
    if !pop_first(cx, &[key], direction, count, layout)? {
        cx.reply.array(0);
    }
    Ok(())
}

fn read_side(args: &mut Args) -> Result<Direction> {
    match args.option().as_deref() {
        Some(b"MIN") => Ok(Ascending),
        Some(b"MAX") => Ok(Descending),
        _ => Err(Error::Syntax),
    }
}

fn zmpop(cx: &mut Context, args: Args) -> Result<()> {
    let (keys, direction, count) = read_multiple_pop(args, read_side)?;
    if !pop_first(cx, &keys, direction, count, Layout::KeyNested)? {
        cx.reply.null_array();
    }
    Ok(())
}

fn bzpop(cx: &mut Context, mut args: Args, direction: Direction) -> Result<()> {
    let (keys, timeout) = (args.split(args.len() - 1)?.keys(), Timeout::from_seconds(args.bytes()?, cx.now())?);
    if !pop_first(cx, &keys, direction, 1, Layout::KeyFlat)? {
        cx.block(Wait::new(&keys, Kind::SortedSet, timeout))?;
    }
    Ok(())
}

fn bzmpop(cx: &mut Context, mut args: Args) -> Result<()> {
    let (timeout, (keys, direction, count)) = (args.bytes()?, read_multiple_pop(args, read_side)?);
    let timeout = Timeout::from_seconds(timeout, cx.now())?;
    if !pop_first(cx, &keys, direction, count, Layout::KeyNested)? {
        cx.block(Wait::new(&keys, Kind::SortedSet, timeout))?;
    }
    Ok(())
}
