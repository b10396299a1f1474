//! What the commands of hashes, sets and sorted sets share: long replies, random choice and scanning.

use std::ops::Range;

use rand::rngs::SmallRng;
use rand::seq::index;
use rand::{RngExt, SeedableRng};
use resp::{Reply, Urgency};
use settings::Settings;
use store::types::Type;
use store::{Entry, Kind};

use super::prelude::*;
use super::scan::{ScanOptions, finish_scan, parse_cursor};
use crate::args::Keys;
use keyspace::Keyspace;
use services::Env;

pub const MUST_BE_POSITIVE: &str = "value is out of range, must be positive";

/// The name that OBJECT ENCODING gives.
pub fn encoding(entry: &Entry, settings: &Settings) -> &'static str {
    let longest_in_listpack = match entry.kind {
        Kind::Hash => settings.hash_max_listpack_value,
        Kind::Set => settings.set_max_listpack_value,
        _ => settings.zset_max_listpack_value,
    };
    store::types::encoding(entry, longest_in_listpack)
}

/// Those of the indexes from `first` to `last` that exist. Negative ones count from the end.
pub fn index_range(first: i64, last: i64, len: usize) -> Range<usize> {
    let from_start = |index: i64| if index < 0 { index + len as i64 } else { index };
    let end = from_start(last).saturating_add(1).clamp(0, len as i64);
    from_start(first).clamp(0, end) as usize..end as usize
}

/// Reads `numkeys key... side [COUNT count]`, as LMPOP and ZMPOP have it.
pub fn read_multiple_pop<T>(mut args: Args<'_>, read_side: fn(&mut Args) -> Result<T>) -> Result<(Keys<'_>, T, usize)> {
    let key_count = args.at_least(1, "numkeys should be greater than 0")?;
    let (keys, side) = (args.split(key_count)?.keys(), read_side(&mut args)?);
    let count = if args.accept("COUNT") { args.at_least(1, "count should be greater than 0")? } else { 1 };
    args.finish()?;
    Ok((keys, side, count))
}

/// Writes a reply that may be long. If there is no memory for it this fails, so a write calls it before any change.
#[inline]
pub fn write_refusably<T>(reply: &mut Reply, write: impl FnOnce(&mut Reply) -> Result<T>) -> Result<T> {
    let (is_read, urgency) = (std::mem::replace(&mut reply.may_cut, true), reply.urgency);
    if !is_read && urgency == Urgency::Committed {
        reply.urgency = Urgency::Vital;
    }
    let outcome = write(reply);
    (reply.may_cut, reply.urgency) = (is_read, urgency);
    if outcome.is_ok() && reply.is_cut() { Err(Error::NeedsMemory(0)) } else { outcome }
}

/// For a write whose reply of about `bytes` is made as it goes.
#[inline]
pub fn reserve_reply(reply: &mut Reply, bytes: usize) -> Result<()> {
    write_refusably(reply, |reply| {
        reply.reserve(bytes);
        Ok(())
    })
}

/// Writes each item [refusably](write_refusably), and gives up as soon as there could never be memory for the reply.
#[inline]
pub fn write_each<T>(
    reply: &mut Reply,
    env: Env,
    mut items: impl Iterator<Item = T>,
    mut write: impl FnMut(&mut Reply, T),
) -> Result<()> {
    let (start, longest) = (reply.len(), env.longest_reply());
    write_refusably(reply, |reply| {
        items.try_for_each(|item| {
            write(reply, item);
            if reply.len() - start > longest { env.check_reply(reply.len() - start) } else { Ok(()) }
        })
    })
}

/// Writes an array of items that may each come with a value. RESP3 nests such pairs; RESP2 does not.
#[inline]
pub fn write_pairs<T>(
    reply: &mut Reply,
    env: Env,
    items: impl ExactSizeIterator<Item = T>,
    with_values: bool,
    mut write: impl FnMut(&mut Reply, T),
) -> Result<()> {
    let nests = with_values && reply.is_resp3();
    reply.array(if with_values && !nests { 2 * items.len() } else { items.len() });
    write_each(reply, env, items, |reply, item| {
        if nests {
            reply.array(2);
        }
        write(reply, item);
    })
}

/// Different indexes chosen by chance, as a bit each. Where many are wanted, that is quick to draw and to go through.
pub struct Draw {
    words: Vec<u64>,
    count: usize,
}

impl Draw {
    /// Fewer are not worth it, and should come in no particular order.
    pub const LEAST: usize = 32;

    /// By Floyd's method, which takes one random number for each.
    pub fn new(rng: &mut SmallRng, len: usize, count: usize) -> Self {
        let mut draw = Self { words: vec![0; len.div_ceil(64)], count };
        for last in len - count..len {
            let index = rng.random_range(0..=last);
            let index = std::hint::select_unpredictable(draw.contains(index), last, index);
            draw.words[index / 64] |= 1 << (index % 64);
        }
        draw
    }

    #[inline]
    pub fn contains(&self, index: usize) -> bool {
        self.words[index / 64] >> (index % 64) & 1 == 1
    }

    /// In ascending order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = usize> {
        let (mut at, mut word) = (0, self.words[0]);
        (0..self.count).map(move |_| {
            while word == 0 {
                at += 1;
                word = self.words[at];
            }
            let index = at * 64 + word.trailing_zeros() as usize;
            word &= word - 1;
            index
        })
    }
}

/// The arguments of HRANDFIELD, SRANDMEMBER and ZRANDMEMBER that follow the key.
pub struct Sample<'a> {
    /// A negative count allows repeats.
    count: Option<i64>,
    pub with_values: bool,
    rng: SmallRng,
    env: Env<'a>,
}

impl<'a> Sample<'a> {
    /// `keyword` asks for values too.
    pub fn parse(cx: &mut Context<'a>, mut args: Args, keyword: Option<&str>) -> Result<Self> {
        if keyword.is_none() && args.len() > 1 {
            return Err(Error::Syntax);
        }
        let count = if args.is_empty() { None } else { Some(args.integer_in(-i64::MAX..=i64::MAX)?) };
        let with_values = keyword.is_some_and(|keyword| args.accept(keyword));
        args.finish()?;
        if with_values && count.is_some_and(|count| count.abs() > i64::MAX / 2) {
            return Err(Error::Message("value is out of range"));
        }
        Ok(Self { count, with_values, rng: SmallRng::from_rng(cx.keys.rng()), env: cx.keys.env })
    }

    /// Chooses among `len` elements. `write` is given the index of each.
    pub fn write(mut self, reply: &mut Reply, len: usize, mut write: impl FnMut(&mut Reply, usize)) -> Result<()> {
        const SHORTEST_ELEMENT: usize = b"$0\r\n\r\n".len();
        match self.count {
            None if len == 0 => reply.null(),
            None => write(reply, self.rng.random_range(0..len)),
            Some(_) if len == 0 => reply.array(0),
            Some(count @ ..0) => {
                let count = count.unsigned_abs() as usize;
                self.env.check_reply(count.saturating_mul(SHORTEST_ELEMENT))?;
                let indexes = (0..count).map(|_| self.rng.random_range(0..len));
                write_pairs(reply, self.env, indexes, self.with_values, write)?;
            }
            Some(count) if count as usize >= len => write_pairs(reply, self.env, 0..len, self.with_values, write)?,
            Some(count) if count as usize >= Draw::LEAST.max(len / 4) => {
                self.env.reserve(len / 8)?;
                let draw = Draw::new(&mut self.rng, len, count as usize);
                write_pairs(reply, self.env, draw.iter(), self.with_values, write)?;
            }
            Some(count) => {
                self.env.reserve(count as usize * 4 * size_of::<usize>())?;
                let indexes = index::sample(&mut self.rng, len, count as usize).into_iter();
                write_pairs(reply, self.env, indexes, self.with_values, write)?;
            }
        }
        Ok(())
    }
}

/// One call of HSCAN, SSCAN or ZSCAN.
pub struct Scan<'a> {
    cursor: u32,
    pub options: ScanOptions<'a>,
}

impl<'a> Scan<'a> {
    /// Returns `None`, having replied, if there is no such key.
    pub fn open<'k, T: Type>(
        keys: &'k mut Keyspace,
        reply: &mut Reply,
        mut args: Args<'a>,
    ) -> Result<Option<(Self, T::Ref<'k>)>> {
        let (key, cursor) = (args.key()?, parse_cursor(&mut args)? as u32);
        let Some(collection) = keys.read::<T>(key)? else {
            finish_scan(reply, reply.mark(), 0, 0);
            return Ok(None);
        };
        Ok(Some((Self { cursor, options: ScanOptions::parse(args, Some(T::KIND))? }, collection)))
    }

    /// `step` gives the elements at a cursor, and the next cursor. `write` makes `width` replies of one that matches.
    pub fn write<I: Iterator>(
        &self,
        reply: &mut Reply,
        step: impl Fn(u32) -> (I, Option<u32>),
        name: impl Fn(&I::Item) -> &[u8],
        width: usize,
        write: impl Fn(&mut Reply, I::Item),
    ) -> Result<()> {
        let start = reply.mark();
        let (mut next, mut work, mut written) = (Some(self.cursor), 0, 0);
        while let Some(cursor) = next.filter(|_| work < self.options.count) {
            let (elements, mut visited);
            ((elements, next), visited) = (step(cursor), 0);
            for element in elements.inspect(|_| visited += 1).filter(|element| self.options.matches(name(element))) {
                write(reply, element);
                written += width;
            }
            work += visited.max(1);
        }
        finish_scan(reply, start, next.unwrap_or(0).into(), written);
        Ok(())
    }
}
