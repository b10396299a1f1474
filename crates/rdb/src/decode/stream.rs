//! Rebuilds a stream and its consumer groups.

use std::borrow::Cow;

use store::types::stream::{
    Consumer, Delivery, Group, Idempotency, Limits, Log, MessageId, Pending, Stream, StreamId, Window,
};
use store::{Kind, Payload, Record, UnixMillis};

use crate::blob::{Element, Elements};
use crate::budget::Budget;
use crate::error::{Fault, Result, ensure};
use crate::format::{Blob, NEVER_ACTIVE, NEVER_SEEN, UNKNOWN_ENTRIES_READ, entry_flag};
use crate::input::Input;
use crate::skip;
use crate::source::Source;

/// What Redis writes for a stream that has not been told otherwise.
const USUAL_WINDOW: Window = Window { seconds: 100, messages: 100 };

pub(super) fn read<'a>(
    input: &mut impl Source<'a>,
    revision: u8,
    limits: Limits,
    budget: &Budget,
) -> Result<Record<'static>> {
    let mut stream = Stream::default();
    input.repeat(|input| {
        let base = input.string(budget)?;
        ensure(base.len() == size_of::<StreamId>(), "a stream node has a malformed ID")?;
        let listpack = input.string(budget)?;
        if let Cow::Owned(copy) = &listpack {
            // Its entries are about to be copied once more.
            budget.allows(2 * copy.len())?;
        }
        node(raw_id(&mut Input(&base))?, &listpack, &mut stream.log, limits, budget)
    })?;
    counters(input, revision, &mut stream.log)?;
    let has_own_producers = skip::stream_groups(input, |input| {
        let (name, last_delivered) = (input.string(budget)?, id(input)?);
        let entries_read = match revision {
            1 => stream.log.added_through(last_delivered),
            _ => Some(input.length()?).filter(|&count| count != UNKNOWN_ENTRIES_READ),
        };
        budget.spend(name.len() + size_of::<Group>())?;
        ensure(stream.create_group(&name, last_delivered, entries_read), "a stream holds a group twice")?;
        stream.edit_group(&name, |group, _| consumers(input, revision, group, budget)).unwrap_or(Ok(()))
    })?;
    if has_own_producers || revision >= 4 {
        let idempotency = producers(input, budget)?;
        if has_own_producers || idempotency.added > 0 || idempotency.window() != USUAL_WINDOW {
            *stream.idempotency_or(USUAL_WINDOW) = idempotency;
        }
    }
    Ok(Record::new(Kind::Stream, Payload::Object(Box::new(stream))))
}

fn id<'a>(input: &mut impl Source<'a>) -> Result<StreamId> {
    Ok(StreamId { ms: input.length()?, seq: input.length()? })
}

fn raw_id<'a>(input: &mut impl Source<'a>) -> Result<StreamId> {
    Ok(u128::from_be_bytes(input.array()?).into())
}

fn counters<'a>(input: &mut impl Source<'a>, revision: u8, log: &mut Log) -> Result<()> {
    let (len, last_id) = (input.length()?, id(input)?);
    ensure(len == log.len() as u64, "a stream has the wrong length")?;
    let (_first_id, max_deleted_id, added) = match revision {
        1 => (StreamId::ZERO, StreamId::ZERO, len),
        _ => (id(input)?, id(input)?, input.length()?),
    };
    ensure(log.set_counters(last_id, added, max_deleted_id).is_ok(), "a stream's counters contradict its entries")
}

fn text<'a>(elements: &mut Elements<'a>) -> Result<Cow<'a, [u8]>> {
    Ok(match elements.required()? {
        Element::Bytes(bytes) => bytes.into(),
        integer => integer.bytes(&mut itoa::Buffer::new()).to_vec().into(),
    })
}

fn integer(elements: &mut Elements) -> Result<i64> {
    elements.required()?.integer()
}

/// Replaces `texts` with the next `count` elements.
fn read_texts<'a>(
    elements: &mut Elements<'a>,
    count: i64,
    texts: &mut Vec<Cow<'a, [u8]>>,
    budget: &Budget,
) -> Result<()> {
    texts.clear();
    for _ in 0..count {
        budget.allows(texts.len() * 2 * size_of::<Cow<[u8]>>())?;
        texts.push(text(elements)?);
    }
    Ok(())
}

/// A node is a listpack of two counts, the shared field names and a zero, and then the entries. Each has its flags,
/// its ID's distance from `base`, its fields, and the number of elements that it took.
fn node(base: StreamId, listpack: &[u8], log: &mut Log, limits: Limits, budget: &Budget) -> Result<()> {
    let elements = &mut Elements::new(Blob::Listpack, listpack)?;
    let (mut names, mut texts) = (Vec::new(), Vec::new());
    let (_live, _deleted, name_count) = (integer(elements)?, integer(elements)?, integer(elements)?);
    read_texts(elements, name_count, &mut names, budget)?;
    ensure(integer(elements)? == 0, "a stream node has a malformed head")?;
    while let Some(flags) = elements.next()?.map(Element::integer).transpose()? {
        let (ms, seq) = (integer(elements)?, integer(elements)?);
        let id = StreamId { ms: base.ms.wrapping_add_signed(ms), seq: base.seq.wrapping_add_signed(seq) };
        let shares_names = flags & entry_flag::SAME_NAMES != 0;
        let count = if shares_names { name_count } else { integer(elements)?.saturating_mul(2) };
        ensure(count > 0, "a stream entry has no fields")?;
        read_texts(elements, count, &mut texts, budget)?;
        let _element_count = integer(elements)?;
        if flags & entry_flag::DELETED != 0 {
            continue;
        }
        let field = |index: usize| match shares_names {
            true => (&*names[index], &*texts[index]),
            false => (&*texts[2 * index], &*texts[2 * index + 1]),
        };
        let fields = (0..if shares_names { texts.len() } else { texts.len() / 2 }).map(field);
        ensure(log.append(id, fields, limits).is_ok(), "a stream's IDs are out of order")?;
        budget.hold(log.heap_bytes())?;
    }
    Ok(())
}

/// Reads a group's pending entries, and then the consumers that say whose they are.
fn consumers<'a>(input: &mut impl Source<'a>, revision: u8, group: &mut Group, budget: &Budget) -> Result<()> {
    let mut pending: Vec<(StreamId, Delivery, Option<usize>)> = Vec::new();
    input.repeat(|input| {
        budget.spend(Pending::BYTES)?;
        pending.push((raw_id(input)?, Delivery { time: time(input.millis()?), count: input.length()? }, None));
        Ok(())
    })?;
    pending.sort_by_key(|&(id, ..)| id);
    ensure(pending.is_sorted_by(|a, b| a.0 < b.0), "an entry is pending twice")?;

    let (mut names, mut released) = (Vec::new(), Vec::new());
    input.repeat(|input| {
        let (name, seen) = (input.string(budget)?, input.millis()?);
        let active = Some(if revision >= 3 { input.millis()? } else { seen }).filter(|&time| time != NEVER_ACTIVE);
        budget.spend(name.len() + size_of::<Consumer>())?;
        let is_real = (seen, active) != (NEVER_SEEN, None);
        ensure(
            !is_real || group.create_consumer(&name, time(seen.max(NEVER_SEEN + 1)), active.map(time)),
            "a group holds a consumer twice",
        )?;
        names.push(is_real.then_some(name));
        input.repeat(|input| {
            let found = pending.binary_search_by_key(&raw_id(input)?, |&(id, ..)| id);
            let index = found.map_err(|_| Fault::Damaged("a consumer has an entry that is not pending"))?;
            released.extend((!is_real).then_some(pending[index].0));
            ensure(pending[index].2.replace(names.len() - 1).is_none(), "an entry has two consumers")
        })
    })?;
    for (id, delivery, owner) in pending {
        match owner.and_then(|index| names[index].as_deref()) {
            Some(consumer) => _ = group.assign(id, consumer, delivery),
            None => group.release(id, delivery.count),
        }
    }
    // They are claimed in the order in which they were released, which Redis lists apart.
    released.into_iter().try_for_each(|id| release_again(group, id))?;
    if revision >= 5 { input.repeat(|input| release_again(group, raw_id(input)?)) } else { Ok(()) }
}

/// Puts a released entry behind the others.
fn release_again(group: &mut Group, id: StreamId) -> Result<()> {
    let released = group.pending(id).filter(|pending| pending.is_released());
    let deliveries = released.ok_or(Fault::Damaged("an entry is released, but not pending for nobody"))?.delivery.count;
    group.release(id, deliveries);
    Ok(())
}

/// Reads what a stream remembers to recognise a repeated `XADD IDMP`.
fn producers<'a>(input: &mut impl Source<'a>, budget: &Budget) -> Result<Idempotency> {
    const PER_NAME: usize = 256;
    let mut bound = |most: u32| Ok::<_, Fault>(input.length()?.clamp(1, most.into()) as u32);
    let window = Window { seconds: bound(Window::LARGEST.seconds)?, messages: bound(Window::LARGEST.messages)? };
    let mut idempotency = Idempotency::new(window);
    input.repeat(|input| {
        let producer = input.string(budget)?;
        budget.spend(producer.len() + PER_NAME)?;
        input.repeat(|input| {
            let name = input.string(budget)?;
            budget.spend(name.len() + PER_NAME / 2)?;
            id(input).map(|entry| idempotency.remember(MessageId { producer: &producer, name: &name }, entry))
        })
    })?;
    (idempotency.added, idempotency.duplicates) = (input.length()?, input.length()?);
    Ok(idempotency)
}

/// Commands subtract these from the present, which must not overflow.
fn time(millis: i64) -> UnixMillis {
    UnixMillis(millis.max(0))
}
