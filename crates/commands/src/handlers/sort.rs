//! SORT and SORT_RO.

use std::cmp::Ordering;
use std::ops::Range;

use cluster::HashSlot;
use resp::number::parse_double;
use store::types::Type;
use store::types::hash::Hash;
use store::types::list::{Builder, End, List};
use store::types::set::Set;
use store::types::sorted_set::SortedSet;
use store::types::string::Str;
use store::{Entry, Kind, Record, Value};

use super::lists;
use super::prelude::*;
use crate::call::Call;
use crate::reach::Reach;
use crate::replication::effects::log_value;
use keyspace::Keyspace;
use services::spec::Needs;
use services::spec::Positions;
use services::words::Word;
use services::words::Words;

declare! { Generic:
    /// Sorts a list, set or sorted set, and can fetch related keys and store the result.
    "sort" -2 [WRITE DENYOOM DANGEROUS RESERVES] [READ.at(1), OVERWRITE.parsed(store_key)]
        => Data(|cx, args| sort(cx, args, true)), reach: Some(reach_patterns), needs: Some(needs_of_patterns),
        subject: Some(Categories::SET.union(Categories::SORTEDSET).union(Categories::LIST));
    /// Sorts a list, set or sorted set, and can fetch related keys.
    "sort_ro" -2 [READONLY DANGEROUS RESERVES] [READ.at(1)]
        => Data(|cx, args| sort(cx, args, false)), reach: Some(reach_patterns), needs: Some(needs_of_patterns),
        subject: Some(Categories::SET.union(Categories::SORTEDSET).union(Categories::LIST));
}

/// Each option, with the position of the word after it.
fn options(words: Words<'_>) -> impl Iterator<Item = (Word<'_>, usize)> {
    let mut next = 2;
    std::iter::from_fn(move || {
        let (option, value) = (Word::new(words.get(next)?), next + 1);
        next += match &*option {
            b"LIMIT" => 3,
            b"BY" | b"GET" | b"STORE" => 2,
            _ => 1,
        };
        (value < words.len()).then_some((option, value))
    })
}

fn store_key(words: Words) -> Positions {
    options(words).filter(|(option, _)| **option == *b"STORE").map(|(_, value)| value).last().into_iter().collect()
}

/// The first option whose pattern leads to keys that the call does not name.
fn option_with_other_keys(words: Words) -> Option<&'static str> {
    let mut patterns = options(words).filter(|(_, value)| words.get(*value).and_then(Pattern::parse).is_some());
    patterns.find_map(|(option, _)| ["BY", "GET"].into_iter().find(|name| *option == *name.as_bytes()))
}

fn needs_of_patterns(words: Words) -> Needs {
    option_with_other_keys(words).map_or(Needs::Nothing, Needs::AllKeys)
}

fn reach_patterns(reach: &mut Reach, _: &Session, call: Call) {
    if option_with_other_keys(call.words).is_some() {
        reach.add_everything();
    }
}

/// `prefix*suffix` names a string, and `prefix*suffix->field` a field of a hash.
#[derive(Clone, Copy)]
struct Pattern<'a> {
    prefix: &'a [u8],
    suffix: &'a [u8],
    field: Option<&'a [u8]>,
}

impl<'a> Pattern<'a> {
    fn parse(text: &'a [u8]) -> Option<Self> {
        let star = text.iter().position(|&byte| byte == b'*')?;
        let (prefix, rest) = (&text[..star], &text[star + 1..]);
        let arrow = rest.windows(2).position(|pair| pair == b"->").filter(|arrow| arrow + 2 < rest.len());
        Some(Self { prefix, suffix: &rest[..arrow.unwrap_or(rest.len())], field: arrow.map(|at| &rest[at + 2..]) })
    }

    fn name(self, element: &[u8]) -> Vec<u8> {
        [self.prefix, element, self.suffix].concat()
    }

    fn value(self, entry: Entry<'_>) -> Option<&[u8]> {
        match (self.field, entry.kind) {
            (None, Kind::String) => Some(Str::view(entry.value).bytes()),
            (Some(field), Kind::Hash) => Hash::view(entry.value).get(field).map(|field| field.value),
            _ => None,
        }
    }

    fn read<'k>(self, keys: &'k mut Keyspace, element: &[u8]) -> Option<&'k [u8]> {
        self.value(keys.read_any(keys.key(&self.name(element)))?)
    }

    /// Unlike [`Self::read`], which must have come first, this lets many values be held at once.
    fn read_again<'k>(self, keys: &'k Keyspace, element: &[u8]) -> Option<&'k [u8]> {
        self.value(keys.settled(keys.key(&self.name(element)))?)
    }
}

/// Refuses a pattern that could name a key of another slot.
fn keep_to(slot: Option<HashSlot>, option: &str, pattern: &[u8]) -> Result<()> {
    let fixed = pattern.split(|&byte| byte == b'*').next().unwrap_or_default();
    let is_decided = fixed == pattern || HashSlot::tag(fixed).is_some();
    if slot.is_none_or(|slot| is_decided && HashSlot::of(fixed) == slot) {
        return Ok(());
    }
    let reason = "when keys formed by the pattern may be in different slots.";
    Err(Error::text(format!("ERR {option} option of SORT denied in Cluster mode {reason}")))
}

/// What GET gives for each element.
#[derive(Clone, Copy)]
enum Column<'a> {
    Element,
    /// A pattern without `*` names nothing.
    Lookup(Option<Pattern<'a>>),
}

#[derive(Default)]
struct Query<'a> {
    by: Option<Pattern<'a>>,
    keeps_order: bool,
    is_alpha: bool,
    is_descending: bool,
    offset: usize,
    count: Option<usize>,
    columns: Vec<Column<'a>>,
    store: Option<Key<'a>>,
}

impl<'a> Query<'a> {
    /// In a cluster, patterns must keep to the `slot` of the key.
    fn parse(mut args: Args<'a>, may_store: bool, slot: Option<HashSlot>) -> Result<Self> {
        let mut query = Self::default();
        while let Some(option) = args.option() {
            match &*option {
                b"ASC" => query.is_descending = false,
                b"DESC" => query.is_descending = true,
                b"ALPHA" => query.is_alpha = true,
                b"LIMIT" if args.len() >= 2 => {
                    (query.offset, query.count) = (args.integer()?.max(0) as usize, args.integer()?.try_into().ok());
                }
                b"STORE" if may_store => query.store = Some(args.key()?),
                b"BY" => {
                    let pattern = args.bytes()?;
                    query.by = Pattern::parse(pattern);
                    keep_to(slot.filter(|_| query.by.is_some()), "BY", pattern)?;
                    query.keeps_order |= query.by.is_none();
                }
                b"GET" => query.columns.push(match args.bytes()? {
                    b"#" => Column::Element,
                    pattern => keep_to(slot, "GET", pattern).map(|()| Column::Lookup(Pattern::parse(pattern)))?,
                }),
                _ => return Err(Error::Syntax),
            }
        }
        if query.columns.is_empty() {
            query.columns.push(Column::Element);
        }
        Ok(query)
    }

    /// The ranks that LIMIT keeps.
    fn window(&self, len: usize) -> Range<usize> {
        self.offset.min(len)..self.offset.saturating_add(self.count.unwrap_or(len)).min(len)
    }

    /// Copies all the elements that are to be sorted or, if their order stands, just those that are wanted.
    fn gather(&self, source: Entry) -> Result<Texts> {
        let mut texts = Texts::default();
        let is_reversed = self.keeps_order && self.is_descending;
        let window = |len| if self.keeps_order { self.window(len) } else { 0..len };
        match source.kind {
            Kind::List => {
                let list = List::view(source.value);
                let ranks = window(list.len());
                let (gap, toward) =
                    if is_reversed { (list.len() - ranks.start, End::Front) } else { (ranks.start, End::Back) };
                list.iter_from(gap, toward).take(ranks.len()).for_each(|it| it.with_text(|text| texts.push(text)));
            }
            Kind::SortedSet => {
                let set = SortedSet::view(source.value);
                let ranks = window(set.len());
                if is_reversed {
                    set.range(set.len() - ranks.end..set.len() - ranks.start)
                        .rev()
                        .for_each(|it| texts.push(it.member));
                } else {
                    set.range(ranks).for_each(|it| texts.push(it.member));
                }
            }
            Kind::Set => {
                let set = Set::view(source.value);
                let ranks = window(set.len());
                set.iter().take(ranks.end).skip(ranks.start).for_each(|member| texts.push(&member));
            }
            _ => return Err(Error::WrongType),
        }
        Ok(texts)
    }

    /// The indexes of the elements that are wanted, in order.
    fn arrange(&self, keys: &mut Keyspace, texts: &Texts) -> Result<Vec<usize>> {
        if self.keeps_order {
            return Ok((0..texts.len()).collect());
        }
        if self.is_alpha {
            let Some(by) = self.by else { return self.rank_texts(keys, || texts.iter().map(Some)) };
            texts.iter().for_each(|text| _ = by.read(keys, text));
            return self.rank_texts(keys, || texts.iter().map(|text| by.read_again(keys, text)));
        }
        let mut rows = Vec::with_capacity(texts.len());
        for (index, text) in texts.iter().enumerate() {
            let score = self.by.map_or(Some(text), |by| by.read(keys, text)).map_or(Some(0.0), parse_double);
            rows.push((score.ok_or(Error::Message("One or more scores can't be converted into double"))?, index));
        }
        let by_text = |a, b| texts.get(a).cmp(texts.get(b));
        Ok(self.rank(rows, |a, b| if a.0 == b.0 { by_text(a.1, b.1) } else { a.0.total_cmp(&b.0) }))
    }

    /// As in Redis, a reply follows the locale, and what is stored the order of bytes.
    fn rank_texts<'t, I: Iterator<Item = Option<&'t [u8]>>>(
        &self,
        keys: &Keyspace,
        texts: impl Fn() -> I,
    ) -> Result<Vec<usize>> {
        const KEY_BYTES_PER_BYTE: usize = 10;
        const PER_KEY: usize = 48;
        let Some(collation) = keys.env.services.host.collation().filter(|_| self.store.is_none()) else {
            // The C library compares only as far as a zero byte.
            let end = |text: &[u8]| text.iter().position(|&byte| byte == 0).filter(|_| self.store.is_none());
            let compared = texts().map(|text| text.map(|text| &text[..end(text).unwrap_or(text.len())]));
            return Ok(self.rank(compared.zip(0..).collect(), |a, b| a.0.cmp(&b.0)));
        };
        keys.env.reserve(texts().map(|text| PER_KEY + KEY_BYTES_PER_BYTE * text.map_or(0, <[u8]>::len)).sum())?;
        let sort_keys = texts().map(|text| text.map(|text| collation.sort_key(text)));
        Ok(self.rank(sort_keys.zip(0..).collect(), |a, b| a.0.cmp(&b.0)))
    }

    /// Sorts only as much as LIMIT needs. Rows that compare equal keep their order.
    fn rank<T>(&self, mut rows: Vec<(T, usize)>, compare: impl Fn(&(T, usize), &(T, usize)) -> Ordering) -> Vec<usize> {
        let order = |a: &_, b: &_| if self.is_descending { compare(b, a) } else { compare(a, b) }.then(a.1.cmp(&b.1));
        let window = self.window(rows.len());
        if window.end < rows.len() {
            rows.select_nth_unstable_by(window.end, order);
        }
        if window.start > 0 && !window.is_empty() {
            rows[..window.end].select_nth_unstable_by(window.start, order);
        }
        rows[window.clone()].sort_unstable_by(order);
        rows[window].iter().map(|row| row.1).collect()
    }
}

/// Byte strings in one allocation.
#[derive(Default)]
struct Texts {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Texts {
    fn push(&mut self, text: &[u8]) {
        self.bytes.extend_from_slice(text);
        self.ends.push(self.bytes.len());
    }

    fn len(&self) -> usize {
        self.ends.len()
    }

    fn get(&self, index: usize) -> &[u8] {
        &self.bytes[index.checked_sub(1).map_or(0, |previous| self.ends[previous])..self.ends[index]]
    }

    fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.len()).map(|index| self.get(index))
    }
}

/// About the memory that sorting all of `source` needs while it runs.
fn scratch_size(source: Entry) -> usize {
    const PER_ELEMENT: usize = 40;
    let Value::Object(object) = source.value else { return 0 };
    let len = match source.kind {
        Kind::List => List::view(source.value).len(),
        Kind::Set => Set::view(source.value).len(),
        Kind::SortedSet => SortedSet::view(source.value).len(),
        _ => return 0,
    };
    object.heap_bytes() + len * PER_ELEMENT
}

fn sort(cx: &mut Context, mut args: Args, may_store: bool) -> Result<()> {
    let key = args.key()?;
    let mut query = Query::parse(args, may_store, cx.services().cluster.as_ref().map(|_| HashSlot::of(key.name)))?;
    let (kind, scratch) = cx.keys.peek_any(key).map_or((Kind::List, 0), |source| (source.kind, scratch_size(source)));
    if query.keeps_order && kind == Kind::Set && (query.store.is_some() || cx.is_atomic) {
        // A set has no order, and what is stored or seen by a script must not depend on chance.
        (query.keeps_order, query.is_alpha, query.by) = (false, true, None);
    }
    if !query.keeps_order || query.count.is_none() {
        cx.keys.env.reserve(scratch)?;
    }
    let texts = cx.keys.read_any(key).map(|source| query.gather(source)).transpose()?.unwrap_or_default();
    let order = query.arrange(&mut cx.keys, &texts)?;
    let mut stored = query.store.map(|_| Builder::new(lists::limits(cx.settings())));
    let (len, mut size) = (order.len() * query.columns.len(), 0);
    if stored.is_none() {
        cx.reply.array(len);
    }
    for text in order.into_iter().map(|index| texts.get(index)) {
        for column in &query.columns {
            // GET can multiply the size of the result without bound.
            if stored.is_some() {
                cx.keys.env.reserve(scratch + size)?
            } else {
                cx.keys.env.check_reply(size)?
            }
            let value = match column {
                Column::Element => Some(text),
                Column::Lookup(pattern) => pattern.and_then(|pattern| pattern.read(&mut cx.keys, text)),
            };
            size += 4 + value.map_or(0, <[u8]>::len);
            match &mut stored {
                Some(list) => list.push(value.unwrap_or_default()),
                None => cx.reply.optional_bulk(value),
            }
        }
    }
    if let Some((target, list)) = query.store.zip(stored) {
        match list.finish() {
            Some(list) => cx.keys.put(target, Record::new(Kind::List, list)).announce(lists::event("sortstore")),
            None => _ = cx.keys.delete(target),
        }
        // The order of equals is up to the server, and a replica that is still loading may lack the keys of a pattern.
        if query.by.is_some() || query.columns.iter().any(|column| matches!(column, Column::Lookup(_))) {
            log_value(&mut cx.keys, target);
        }
        cx.reply.count(len);
    }
    Ok(())
}
