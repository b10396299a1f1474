//! Writes a stream: its nodes, its counters, and then each group with its consumers.

use store::types::stream::{Entries, Group, NodeView, Stream, StreamId};

use crate::blob::Listpack;
use crate::format::{NEVER_ACTIVE, UNKNOWN_ENTRIES_READ, entry_flag};
use crate::output::Output;

pub(super) fn write(stream: &Stream, out: &mut impl Output) {
    let log = &stream.log;
    out.length(log.node_count() as u64);
    let mut buffer = Vec::new();
    log.nodes().for_each(|it| node(it, &mut buffer, out));
    out.length(log.len() as u64);
    [log.last_id(), log.first_id(), log.max_deleted_id()].into_iter().for_each(|id| write_id(id, out));
    out.length(log.entries_added());
    out.length(stream.group_count() as u64);
    stream.groups().for_each(|it| group(it, out));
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
    out.length(group.consumer_count() as u64);
    for consumer in group.consumers() {
        out.string(consumer.name());
        out.millis(consumer.seen.0);
        out.millis(consumer.active.map_or(NEVER_ACTIVE, |time| time.0));
        out.length(consumer.pending_len() as u64);
        consumer.pending_from(StreamId::ZERO).for_each(|id| out.raw(&raw(id)));
    }
}

fn write_id(id: StreamId, out: &mut impl Output) {
    out.length(id.ms);
    out.length(id.seq);
}

fn raw(id: StreamId) -> [u8; 16] {
    u128::from(id).to_be_bytes()
}
