//! Finding the members within a circle or a box.

use std::ops::ControlFlow;

use resp::Reply;
use store::Kind;
use store::types::Score;
use store::types::geo::Point;
use store::types::sorted_set::{Scored, SortedSet, SortedSetRef};

use super::query::{Order, Query, Syntax};
use super::{write_distance, write_point};
use crate::handlers::algebra::{Room, batch, store};
use crate::handlers::collection::write_pairs;
use crate::handlers::prelude::*;
use crate::handlers::sorted_sets::{event, limits};
use crate::replication::effects::log_value;
use services::Env;
use services::spec::Positions;
use services::words::Words;

declare! { Geo:
    /// Returns the members within a circle or a box.
    "geosearch" -7 [READONLY] [READ.at(1)] => Data(|cx, args| search(cx, args, Syntax::Search(None)));
    /// Stores the members within a circle or a box.
    "geosearchstore" -8 [WRITE DENYOOM RESERVES] [OVERWRITE.at(1), READ.at(2)] => Data(geosearchstore);
    /// Returns or stores the members within a distance of a point.
    "georadius" -6 [WRITE DENYOOM RESERVES] [READ.at(1), OVERWRITE.parsed(|words| target(words, 6))]
        => Data(|cx, args| search(cx, args, Syntax::Radius { by_member: false, may_store: true }));
    /// Returns the members within a distance of a point.
    "georadius_ro" -6 [READONLY] [READ.at(1)]
        => Data(|cx, args| search(cx, args, Syntax::Radius { by_member: false, may_store: false }));
    /// Returns or stores the members within a distance of a member.
    "georadiusbymember" -5 [WRITE DENYOOM RESERVES] [READ.at(1), OVERWRITE.parsed(|words| target(words, 5))]
        => Data(|cx, args| search(cx, args, Syntax::Radius { by_member: true, may_store: true }));
    /// Returns the members within a distance of a member.
    "georadiusbymember_ro" -5 [READONLY] [READ.at(1)]
        => Data(|cx, args| search(cx, args, Syntax::Radius { by_member: true, may_store: false }));
}

/// Where the key of the last STORE or STOREDIST is, given where the options begin.
fn target(words: Words, first_option: usize) -> Positions {
    let (mut options, mut target) = (words.iter().enumerate().skip(first_option), None);
    while let Some((_, word)) = options.next() {
        if word.eq_ignore_ascii_case(b"STORE") || word.eq_ignore_ascii_case(b"STOREDIST") {
            target = options.next().map(|(position, _)| position).or(target);
        }
    }
    target.into_iter().collect()
}

fn geosearchstore(cx: &mut Context, mut args: Args) -> Result<()> {
    let target = args.key()?;
    search(cx, args, Syntax::Search(Some(target)))
}

/// A member, and its distance in metres.
type Found<'a> = (Scored<'a>, f64);

fn search<'a>(cx: &mut Context, mut args: Args<'a>, syntax: Syntax<'a>) -> Result<()> {
    let (key, limits, env) = (args.key()?, limits(cx.settings()), cx.keys.env);
    let set = cx.keys.read::<SortedSet>(key)?;
    let query = Query::read(syntax, set, args)?;
    let candidates =
        set.map_or(0, |set| set.len()).min(query.count.map_or(usize::MAX, |count| count.saturating_mul(2)));
    let found = find(set.unwrap_or_default(), &query, env, candidates)?;
    let Some(target) = query.target else {
        return write_pairs(cx.reply, env, found.into_iter(), false, |reply, found| write_found(reply, found, &query));
    };
    Room::store(env, Kind::SortedSet).check_for_draft(found.iter().map(|(one, _)| one.member.len()))?;
    cx.reply.count(found.len());
    let mut result = batch(env, Kind::SortedSet);
    for (Scored { member, score }, distance) in found {
        let score =
            if query.stores_distance { Score::new(distance / query.unit).ok_or(Error::NotFloat)? } else { score };
        SortedSet::stage(&mut result, member, score);
    }
    let event = event(if let Syntax::Search(_) = syntax { "geosearchstore" } else { "georadiusstore" });
    store(cx, target, result.finish(limits), event);
    // Which members a count leaves, among equals or with ANY, is up to the server.
    if query.count.is_some() {
        log_value(&mut cx.keys, target);
    }
    Ok(())
}

fn find<'a>(set: SortedSetRef<'a>, query: &Query, env: Env, most: usize) -> Result<Vec<Found<'a>>> {
    let (mut found, count) = (Vec::new(), query.count.unwrap_or(usize::MAX));
    let Some(area) = query.area() else { return Ok(found) };
    let by_order = |a: &Found, b: &Found| {
        if query.order == Some(Order::Furthest) { b.1.total_cmp(&a.1) } else { a.1.total_cmp(&b.1) }
    };
    let keep_best = |found: &mut Vec<Found>| {
        found.sort_by(by_order);
        found.truncate(count);
    };
    // Once `count` members are known, one that is no better than the last of them is of no interest.
    let (mut worst_kept, mut room) = (None, Ok(()));
    area.search(set, |member, distance| {
        if found.len() == found.capacity() {
            room = env.reserve_step(2 * size_of_val(&*found), 2 * most * size_of::<Found>());
        }
        if worst_kept.is_none_or(|worst| by_order(&(member, distance), &worst).is_lt()) {
            found.push((member, distance));
        }
        if room.is_err() || (query.any && found.len() == count) {
            return ControlFlow::Break(());
        }
        if found.len() / 2 >= count {
            keep_best(&mut found);
            worst_kept = found.last().copied();
        }
        ControlFlow::Continue(())
    });
    if query.order.is_some() {
        keep_best(&mut found);
    }
    room.map(|()| found)
}

fn write_found(reply: &mut Reply, (Scored { member, score }, distance): Found, query: &Query) {
    if query.details() > 0 {
        reply.array(1 + query.details());
    }
    reply.bulk(member);
    if query.with_distance {
        write_distance(reply, distance / query.unit);
    }
    if query.with_hash {
        reply.integer(score.get() as i64);
    }
    if query.with_point {
        write_point(reply, Point::from_score(score.get()));
    }
}
