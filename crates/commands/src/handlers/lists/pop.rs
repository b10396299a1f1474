//! Taking elements off the ends of lists, at once or when some arrive.

use resp::Reply;
use smallvec::SmallVec;
use store::Kind;
use store::types::list::{End, Limits, List};

use super::{event, limits, push_all, write_element};
use crate::handlers::collection::{MUST_BE_POSITIVE, read_multiple_pop, reserve_reply, write_each, write_pairs};
use crate::handlers::prelude::*;
use keyspace::Writer;
use keyspace::{Timeout, Wait};
use services::Env;

declare! { List:
    /// Removes and returns elements from the head of a list.
    "lpop" -2 [WRITE FAST] [READ_DELETE.at(1)] => Data(|cx, args| pop(cx, args, End::Front)), quick_words: 2;
    /// Removes and returns elements from the tail of a list.
    "rpop" -2 [WRITE FAST] [READ_DELETE.at(1)] => Data(|cx, args| pop(cx, args, End::Back)), quick_words: 2;
    /// Pops from the head of the first list that exists, waiting for one if need be.
    "blpop" -3 [WRITE BLOCKING BRIEF] [READ_DELETE.range(1, -2, 1)] => Data(|cx, args| blocking_pop(cx, args, End::Front));
    /// Pops from the tail of the first list that exists, waiting for one if need be.
    "brpop" -3 [WRITE BLOCKING BRIEF] [READ_DELETE.range(1, -2, 1)] => Data(|cx, args| blocking_pop(cx, args, End::Back));
    /// Pops several elements from the first list that exists.
    "lmpop" -4 [WRITE] [READ_DELETE.counted(1, 1)] => Data(lmpop), quick_words: 4;
    /// Pops several elements from the first list that exists, waiting for one if need be.
    "blmpop" -5 [WRITE BLOCKING] [READ_DELETE.counted(2, 1)] => Data(blmpop), quick_words: 5;
    /// Moves an element from an end of one list to an end of another.
    "lmove" 5 [WRITE DENYOOM BRIEF] [READ_DELETE.at(1), INSERT.at(2)] => Data(lmove);
    /// Moves an element from an end of one list to an end of another, waiting for one if need be.
    "blmove" 6 [WRITE DENYOOM BLOCKING BRIEF] [READ_DELETE.at(1), INSERT.at(2)] => Data(lmove);
    /// Moves the last element of one list to the head of another.
    "rpoplpush" 3 [WRITE DENYOOM BRIEF] [READ_DELETE.at(1), INSERT.at(2)] => Data(rpoplpush);
    /// Moves the last element of one list to the head of another, waiting for one if need be.
    "brpoplpush" 4 [WRITE DENYOOM BLOCKING BRIEF] [READ_DELETE.at(1), INSERT.at(2)] => Data(rpoplpush);
}

fn parse_end(args: &mut Args) -> Result<End> {
    match args.option().as_deref() {
        Some(b"LEFT") => Ok(End::Front),
        Some(b"RIGHT") => Ok(End::Back),
        _ => Err(Error::Syntax),
    }
}

#[inline]
fn remove(mut list: Writer<List>, end: End, count: usize, limits: Limits) {
    if count > 0 {
        List::remove_end(&mut list, end, count, limits);
        list.changed(event(if end == End::Front { "lpop" } else { "rpop" }));
    }
}

/// Replies with one element or, given a count, with an array.
#[inline]
fn take(reply: &mut Reply, env: Env, list: Writer<List>, end: End, count: Option<usize>) -> Result<()> {
    let elements = list.view().iter_toward(end.opposite()).take(count.unwrap_or(1));
    let taken = elements.len();
    match count {
        Some(_) => write_pairs(reply, env, elements, false, write_element)?,
        None => write_each(reply, env, elements, write_element)?,
    }
    remove(list, end, taken, limits(env.settings));
    Ok(())
}

/// Returns false, having written nothing, if none of the keys exists.
fn take_from_first(cx: &mut Context, keys: &[Key], end: End, count: Option<usize>) -> Result<bool> {
    let env = cx.keys.env;
    for &key in keys {
        let log = cx.keys.rewrite();
        if let Some(list) = cx.keys.write::<List>(key)? {
            cx.reply.array(2);
            cx.reply.bulk(key.name);
            let taken = count.map(|count| count.min(list.view().len()));
            take(cx.reply, env, list, end, count)?;
            if let Some(log) = log {
                let mut pop = log.command(if end == End::Front { "LPOP" } else { "RPOP" }, key.name);
                taken.into_iter().for_each(|taken| _ = pop.integer(taken));
            }
            return Ok(true);
        }
    }
    Ok(false)
}

fn take_or_wait(cx: &mut Context, keys: &[Key], end: End, count: Option<usize>, timeout: &[u8]) -> Result<()> {
    let timeout = Timeout::from_seconds(timeout, cx.now())?;
    if take_from_first(cx, keys, end, count)? { Ok(()) } else { cx.block(Wait::new(keys, Kind::List, timeout)) }
}

fn pop(cx: &mut Context, mut args: Args, end: End) -> Result<()> {
    let (key, env) = (args.key()?, cx.keys.env);
    let count = match args.len() {
        0 => None,
        1 => Some(args.at_least(0, MUST_BE_POSITIVE)?),
        _ => return Err(Error::WrongArity),
    };
    match cx.keys.write(key)? {
        Some(list) => take(cx.reply, env, list, end, count)?,
        None if count.is_some() => cx.reply.null_array(),
        None => cx.reply.null(),
    }
    Ok(())
}

fn blocking_pop(cx: &mut Context, mut args: Args, end: End) -> Result<()> {
    let timeout = args.next_back().ok_or(Error::Syntax)?;
    take_or_wait(cx, &args.keys(), end, None, timeout)
}

fn lmpop(cx: &mut Context, args: Args) -> Result<()> {
    let (keys, end, count) = read_multiple_pop(args, parse_end)?;
    if !take_from_first(cx, &keys, end, Some(count))? {
        cx.reply.null_array();
    }
    Ok(())
}

fn blmpop(cx: &mut Context, mut args: Args) -> Result<()> {
    let timeout = args.bytes()?;
    let (keys, end, count) = read_multiple_pop(args, parse_end)?;
    take_or_wait(cx, &keys, end, Some(count), timeout)
}

fn lmove(cx: &mut Context, mut args: Args) -> Result<()> {
    let (source, target) = (args.key()?, args.key()?);
    let (from, to) = (parse_end(&mut args)?, parse_end(&mut args)?);
    move_element(cx, (source, from), (target, to), args.next())
}

fn rpoplpush(cx: &mut Context, mut args: Args) -> Result<()> {
    let (source, target) = (args.key()?, args.key()?);
    move_element(cx, (source, End::Back), (target, End::Front), args.next())
}

/// Only the blocking forms have a timeout.
fn move_element(cx: &mut Context, source: (Key, End), target: (Key, End), timeout: Option<&[u8]>) -> Result<()> {
    let ((source, from), (target, to), limits) = (source, target, limits(cx.settings()));
    let timeout = timeout.map(|text| Timeout::from_seconds(text, cx.now())).transpose()?;
    let env = cx.keys.env;
    let element = cx.keys.peek::<List>(source)?.and_then(|list| list.iter_toward(from.opposite()).next());
    if let Some(len) = element.map(|element| element.with_text(<[u8]>::len)) {
        // It is held here and in the target before it leaves the source.
        env.reserve(2 * len)?;
        reserve_reply(cx.reply, len)?;
    }
    let Some(element) = element.map(|element| element.with_text(SmallVec::<[u8; 128]>::from_slice)) else {
        match timeout {
            Some(timeout) if !cx.is_atomic => return cx.block(Wait::new(&[source], Kind::List, timeout)),
            _ => cx.reply.null(),
        }
        return Ok(());
    };
    // Pushing first leaves the source alone if the target is no list, and never empties a list that is rotated.
    push_all(cx.keys.write_or_create(target)?, to, [&element[..]].into_iter(), limits);
    if let Some(list) = cx.keys.write(source)? {
        remove(list, from, 1, limits);
    }
    cx.keys.uncount_change(source);
    if let Some(log) = timeout.and_then(|_| cx.keys.rewrite()) {
        let ends = [from, to].map(|end| if end == End::Front { "LEFT" } else { "RIGHT" });
        log.command("LMOVE", source.name).word(target.name).words(ends);
    }
    cx.reply.bulk(element);
    Ok(())
}
