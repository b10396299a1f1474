//! Writes a stream: its nodes, its counters, and then each group with its consumers.

use store::types::stream::{Entries, Group, Idempotency, NodeView, Stream, StreamId};

use crate::blob::Listpack;
use crate::format::{NEVER_ACTIVE, NEVER_SEEN, PRODUCERS_FIELD, UNKNOWN_ENTRIES_READ, entry_flag, opcode, prefix};
use crate::output::{Measure, Output};

pub(super) fn write(stream: &Stream, out: &mut impl Output) {
    let log = &stream.log;
    out.length(log.node_count() as u64);
    let mut buffer = Vec::new();
    log.nodes().for_each(|it| node(it, &mut buffer, out));
    out.length(log.len() as u64);
    [log.last_id(), log.first_id(), log.max_deleted_id()].into_iter().for_each(|id| write_id(id, out));
    out.length(log.entries_added());
    if stream.idempotency().is_some() {
        out.byte(prefix::LENGTH_64);
        out.raw(&(stream.group_count() as u64).to_be_bytes());
    } else {
        out.length(stream.group_count() as u64);
    }
    stream.groups().for_each(|it| group(it, out));
    if let Some(idempotency) = stream.idempotency() {
        let mut measure = Measure::default();
        producers(idempotency, &mut measure);
        out.byte(opcode::AUX);
        out.string(PRODUCERS_FIELD);
        out.length(measure.0 as u64);
        producers(idempotency, out);
    }
}

/// As Redis 8.6 writes them.
fn producers(idempotency: &Idempotency, out: &mut impl Output) {
    out.length(idempotency.window().seconds.into());
    out.length(idempotency.window().messages.into());
    out.length(idempotency.producer_count() as u64);
    for (producer, count, messages) in idempotency.producers() {
        out.string(producer);
        out.length(count as u64);
        for (name, entry) in messages {
            out.string(name);
            write_id(entry, out);
        }
    }
    out.length(idempotency.added);
    out.length(idempotency.duplicates);
}

/// A listpack begins with its size. A usual node waits in `buffer` until that is known; a large one is gone through twice.
fn node(NodeView { entries, count, size }: NodeView, buffer: &mut Vec<u8>, out: &mut impl Output) {
    const MOST_BUFFERED_ENTRIES: usize = 256;
    const MOST_BUFFERED_BYTES: usize = 8 << 10;
    out.string(&raw(entries.clone().next().expect("no node is empty").id));
    if count <= MOST_BUFFERED_ENTRIES && size <= MOST_BUFFERED_BYTES {
        let mut listpack = Listpack::buffered(buffer);
        elements(entries, count, &mut listpack);
        return listpack.write_to(out);
    }
    let mut measure = Listpack::measure();
    elements(entries.clone(), count, &mut measure);
    let mut listpack = measure.begin(out);
    elements(entries, count, &mut listpack);
    listpack.end();
}

fn elements(entries: Entries, count: usize, listpack: &mut Listpack<impl Output>) {
    let first = entries.clone().next().expect("no node is empty");
    let names = first.fields().map(|(name, _)| name);
    [count, 0, names.len()].into_iter().for_each(|count| listpack.integer(count as i64));
    names.clone().for_each(|name| listpack.bytes(name));
    listpack.integer(0);
    for entry in entries {
        let (count, shares_names) =
            (entry.fields().len() as i64, entry.fields().map(|(name, _)| name).eq(names.clone()));
        listpack.integer(if shares_names { entry_flag::SAME_NAMES } else { 0 });
        listpack.integer(entry.id.ms.wrapping_sub(first.id.ms) as i64);
        listpack.integer(entry.id.seq.wrapping_sub(first.id.seq) as i64);
        if !shares_names {
            listpack.integer(count);
        }
        for (name, value) in entry.fields() {
            if !shares_names {
                listpack.bytes(name);
            }
            listpack.bytes(value);
        }
        listpack.integer(if shares_names { 3 + count } else { 4 + 2 * count });
    }
}

fn group(group: &Group, out: &mut impl Output) {
    out.string(group.name());
    write_id(group.last_delivered, out);
    out.length(group.entries_read.unwrap_or(UNKNOWN_ENTRIES_READ));
    out.length(group.pending_len() as u64);
    for pending in group.pending_from(StreamId::ZERO) {
        out.raw(&raw(pending.id));
        out.millis(pending.delivery.time.0);
        out.length(pending.delivery.count);
    }
    out.length((group.consumer_count() + group.released_len().min(1)) as u64);
    if group.released_len() > 0 {
        holder_of_released(group, out);
    }
    for consumer in group.consumers() {
        out.string(consumer.name());
        out.millis(consumer.seen.0);
        out.millis(consumer.active.map_or(NEVER_ACTIVE, |time| time.0));
        out.length(consumer.pending_len() as u64);
        consumer.pending_from(StreamId::ZERO).for_each(|id| out.raw(&raw(id)));
    }
}

fn holder_of_released(group: &Group, out: &mut impl Output) {
    let mut name = Vec::new();
    while group.consumer(&name).is_some() {
        name.push(b'-');
    }
    out.string(&name);
    [NEVER_SEEN, NEVER_ACTIVE].into_iter().for_each(|time| out.millis(time));
    out.length(group.released_len() as u64);
    group.released().into_iter().for_each(|it| out.raw(&raw(it.id)));
}

fn write_id(id: StreamId, out: &mut impl Output) {
    out.length(id.ms);
    out.length(id.seq);
}

fn raw(id: StreamId) -> [u8; 16] {
    u128::from(id).to_be_bytes()
}
