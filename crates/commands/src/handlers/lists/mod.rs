//! Lists: pushing, reading and editing.

pub mod pop;

use resp::Reply;
use settings::{EventClasses, Settings};
use store::types::list::{Element, End, Limits, List};

use crate::handlers::collection::index_range;
use crate::handlers::prelude::*;
use keyspace::Writer;

declare! { List:
    /// Adds elements at the head of a list.
    "lpush" -3 [WRITE DENYOOM FAST] [INSERT.at(1)] => Data(|cx, args| push(cx, args, End::Front));
    /// Adds elements at the tail of a list.
    "rpush" -3 [WRITE DENYOOM FAST] [INSERT.at(1)] => Data(|cx, args| push(cx, args, End::Back));
    /// Adds elements at the head of a list that exists.
    "lpushx" -3 [WRITE DENYOOM FAST] [INSERT.at(1)] => Data(|cx, args| push_if_exists(cx, args, End::Front));
    /// Adds elements at the tail of a list that exists.
    "rpushx" -3 [WRITE DENYOOM FAST] [INSERT.at(1)] => Data(|cx, args| push_if_exists(cx, args, End::Back));
    /// Returns the length of a list.
    "llen" 2 [READONLY FAST] [INSPECT.at(1)] => Data(llen);
    /// Returns the element at an index.
    "lindex" 3 [READONLY BRIEF] [READ.at(1)] => Data(lindex);
    /// Returns the elements between two indexes.
    "lrange" 4 [READONLY] [READ.at(1)] => Data(lrange);
    /// Returns the indexes at which an element stands.
    "lpos" -3 [READONLY] [READ.at(1)] => Data(lpos);
    /// Replaces the element at an index.
    "lset" 4 [WRITE DENYOOM BRIEF] [UPDATE.at(1)] => Data(lset);
    /// Inserts an element before or after another.
    "linsert" 5 [WRITE DENYOOM] [INSERT.at(1)] => Data(linsert);
    /// Removes copies of an element.
    "lrem" 4 [WRITE] [DELETE.at(1)] => Data(lrem);
    /// Keeps only the elements between two indexes.
    "ltrim" 4 [WRITE] [DELETE.at(1)] => Data(ltrim);
}

/// The integers that can be negated.
const SYMMETRIC: std::ops::RangeInclusive<i64> = -i64::MAX..=i64::MAX;

pub const fn event(name: &'static str) -> Event {
    Event::new(EventClasses::LIST, name)
}

#[inline]
pub fn limits(settings: &Settings) -> Limits {
    Limits::new(settings.list_max_listpack_size)
}

#[inline]
fn write_element(reply: &mut Reply, element: Element) {
    element.with_text(|text| reply.bulk(text));
}

fn write_elements<'a>(reply: &mut Reply, elements: impl ExactSizeIterator<Item = Element<'a>>) {
    reply.array(elements.len());
    elements.for_each(|element| write_element(reply, element));
}

/// A negative index counts from the tail.
#[inline]
fn existing_index(index: i64, len: usize) -> Option<usize> {
    usize::try_from(if index < 0 { index + len as i64 } else { index }).ok().filter(|&index| index < len)
}

/// Returns the new length.
#[inline]
fn push_all<'a>(mut list: Writer<List>, end: End, elements: impl Iterator<Item = &'a [u8]>, limits: Limits) -> usize {
    elements.for_each(|element| List::push(&mut list, end, element, limits));
    list.changed(event(if end == End::Front { "lpush" } else { "rpush" }));
    list.view().len()
}

fn push(cx: &mut Context, mut args: Args, end: End) -> Result<()> {
    let (key, limits) = (args.key()?, limits(cx.settings()));
    cx.reply.count(push_all(cx.keys.write_or_create(key)?, end, args, limits));
    Ok(())
}

fn push_if_exists(cx: &mut Context, mut args: Args, end: End) -> Result<()> {
    let (key, limits) = (args.key()?, limits(cx.settings()));
    cx.reply.count(cx.keys.write(key)?.map_or(0, |list| push_all(list, end, args, limits)));
    Ok(())
}

fn llen(cx: &mut Context, mut args: Args) -> Result<()> {
    cx.reply.count(cx.keys.read::<List>(args.key()?)?.map_or(0, |list| list.len()));
    Ok(())
}

fn lindex(cx: &mut Context, mut args: Args) -> Result<()> {
    let element = match cx.keys.read::<List>(args.key()?)? {
        Some(list) => existing_index(args.integer()?, list.len()).and_then(|index| list.get(index)),
        None => None,
    };
    match element {
        Some(element) => write_element(cx.reply, element),
        None => cx.reply.null(),
    }
    Ok(())
}

fn lrange(cx: &mut Context, mut args: Args) -> Result<()> {
    let (key, start, stop) = (args.key()?, args.integer()?, args.integer()?);
    match cx.keys.read::<List>(key)? {
        Some(list) => {
            let range = index_range(start, stop, list.len());
            write_elements(cx.reply, list.iter_from(range.start, End::Back).take(range.len()));
        }
        None => cx.reply.array(0),
    }
    Ok(())
}

fn lpos(cx: &mut Context, mut args: Args) -> Result<()> {
    const ZERO_RANK: &str = "RANK can't be zero: use 1 to start from the first match, 2 from the second ... or use \
                             negative to start from the end of the list";
    let (key, wanted) = (args.key()?, Element::new(args.bytes()?));
    let (mut rank, mut count, mut max_len) = (1, None, usize::MAX);
    let or_unlimited = |limit| if limit == 0 { usize::MAX } else { limit };
    while let Some(option) = args.option() {
        match &*option {
            b"RANK" => {
                rank = Some(args.integer_in(SYMMETRIC)?).filter(|&rank| rank != 0).ok_or(Error::Message(ZERO_RANK))?
            }
            b"COUNT" => count = Some(or_unlimited(args.at_least(0, "COUNT can't be negative")?)),
            b"MAXLEN" => max_len = or_unlimited(args.at_least(0, "MAXLEN can't be negative")?),
            _ => return Err(Error::Syntax),
        }
    }
    let toward = if rank > 0 { End::Back } else { End::Front };
    let matches = cx.keys.read::<List>(key)?.map(|list| {
        let mut rest = list.iter_toward(toward);
        std::iter::from_fn(move || {
            rest.find_copy(wanted, max_len.saturating_sub(list.len() - rest.len()))?;
            Some(if toward == End::Back { list.len() - 1 - rest.len() } else { rest.len() })
        })
    });
    let mut matches = matches.into_iter().flatten().skip(rank.unsigned_abs() as usize - 1);
    if let Some(count) = count {
        let start = cx.reply.mark();
        let found = matches.take(count).map(|index| cx.reply.count(index)).count();
        cx.reply.insert_at(start, |reply| reply.array(found));
    } else if let Some(index) = matches.next() {
        cx.reply.count(index);
    } else {
        cx.reply.null();
    }
    Ok(())
}

fn lset(cx: &mut Context, mut args: Args) -> Result<()> {
    let limits = limits(cx.settings());
    let mut list = cx.keys.write::<List>(args.key()?)?.ok_or(Error::NoSuchKey)?;
    let index = existing_index(args.integer()?, list.view().len()).ok_or(Error::Message("index out of range"))?;
    List::set(&mut list, index, args.bytes()?, limits);
    list.changed(event("lset"));
    cx.reply.ok();
    Ok(())
}

fn linsert(cx: &mut Context, mut args: Args) -> Result<()> {
    let (key, limits) = (args.key()?, limits(cx.settings()));
    let offset = match args.option().as_deref() {
        Some(b"BEFORE") => 0,
        Some(b"AFTER") => 1,
        _ => return Err(Error::Syntax),
    };
    let (pivot, element) = (Element::new(args.bytes()?), args.bytes()?);
    let len = cx.keys.write::<List>(key)?.map_or(0, |mut list| {
        let Some(index) = list.view().iter().find_copy(pivot, usize::MAX) else { return -1 };
        List::insert(&mut list, index + offset, element, limits);
        list.changed(event("linsert"));
        list.view().len() as i64
    });
    cx.reply.integer(len);
    Ok(())
}

fn lrem(cx: &mut Context, mut args: Args) -> Result<()> {
    let (key, count, element) = (args.key()?, args.integer_in(SYMMETRIC)?, args.bytes()?);
    let toward = if count < 0 { End::Front } else { End::Back };
    let (most, limits) = (if count == 0 { usize::MAX } else { count.unsigned_abs() as usize }, limits(cx.settings()));
    let removed = cx.keys.write::<List>(key)?.map_or(0, |mut list| {
        let removed = List::remove_copies(&mut list, element, toward, most, limits);
        if removed > 0 {
            list.changed(event("lrem"));
        }
        removed
    });
    cx.reply.count(removed);
    Ok(())
}

fn ltrim(cx: &mut Context, mut args: Args) -> Result<()> {
    let (key, start, stop, limits) = (args.key()?, args.integer()?, args.integer()?, limits(cx.settings()));
    if let Some(mut list) = cx.keys.write::<List>(key)? {
        let len = list.view().len();
        let kept = index_range(start, stop, len);
        List::remove_end(&mut list, End::Back, len - kept.end, limits);
        List::remove_end(&mut list, End::Front, kept.start, limits);
        list.changed(event("ltrim"));
    }
    cx.reply.ok();
    Ok(())
}
