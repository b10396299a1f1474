//! Writes a stream: its nodes, its counters, and then each group with its consumers.

use store::types::stream::{End, Entries, Group, Log, Stream, StreamId};

use crate::blob::Listpack;
use crate::format::{NEVER_ACTIVE, UNKNOWN_ENTRIES_READ, entry_flag};
use crate::output::Output;

#[derive(Clone, Copy, Default)]
pub(super) enum Place {
    #[default]
    Start,
    /// Before the node that holds this ID.
    Node(StreamId),
    /// Within the group of this rank.
    Group(usize, GroupPlace),
}

#[derive(Clone, Copy, Default)]
pub(super) struct GroupPlace {
    /// Zero for the group's list of pending entries, then one for each consumer's.
    list: usize,
    /// The next pending entry, once the list has begun.
    next: Option<StreamId>,
}

pub(super) fn piece(stream: &Stream, place: Place, until: usize, out: &mut Vec<u8>) -> Option<Place> {
    let (first_group, mut within) = match place {
        Place::Start => {
            out.length(stream.log.node_count() as u64);
            return piece(stream, Place::Node(StreamId::ZERO), until, out);
        }
        Place::Node(start) => {
            if let Some(next) = nodes(&stream.log, start, until, out) {
                return Some(Place::Node(next));
            }
            counters(stream, out);
            (0, GroupPlace::default())
        }
        Place::Group(rank, within) => (rank, within),
    };
    (first_group..).zip(stream.groups_from(first_group)).find_map(|(rank, group)| {
        let stop = group_piece(group, std::mem::take(&mut within), until, out)?;
        Some(Place::Group(rank, stop))
    })
}

fn nodes(log: &Log, mut start: StreamId, until: usize, out: &mut Vec<u8>) -> Option<StreamId> {
    while out.len() < until {
        let end = log.node_end(start)?;
        node(log.range(start..=end, End::Back), out);
        start = end.successor()?;
    }
    Some(start)
}

fn node(entries: Entries, out: &mut Vec<u8>) {
    let first = entries.clone().next().expect("no node is empty");
    let names = first.fields().map(|(name, _)| name);
    let mut listpack = Listpack::new();
    [entries.clone().count(), 0, names.len()].into_iter().for_each(|count| listpack.integer(count as i64));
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
    out.string(&raw(first.id));
    out.string(&listpack.finish());
}

fn counters(stream: &Stream, out: &mut Vec<u8>) {
    let log = &stream.log;
    out.length(log.len() as u64);
    [log.last_id(), log.first_id(), log.max_deleted_id()].into_iter().for_each(|id| write_id(id, out));
    out.length(log.entries_added());
    out.length(stream.group_count() as u64);
}

fn group_piece(group: &Group, mut at: GroupPlace, until: usize, out: &mut Vec<u8>) -> Option<GroupPlace> {
    if at.list == 0 {
        if at.next.is_none() {
            if out.len() >= until {
                return Some(at);
            }
            out.string(group.name());
            write_id(group.last_delivered, out);
            out.length(group.entries_read.unwrap_or(UNKNOWN_ENTRIES_READ));
            out.length(group.pending_len() as u64);
        }
        for pending in group.pending_from(at.next.take().unwrap_or_default()) {
            if out.len() >= until {
                return Some(GroupPlace { next: Some(pending.id), ..at });
            }
            out.extend_from_slice(&raw(pending.id));
            out.millis(pending.delivery.time.0);
            out.length(pending.delivery.count);
        }
        out.length(group.consumer_count() as u64);
        at.list = 1;
    }
    consumers_piece(group, at, until, out)
}

fn consumers_piece(group: &Group, mut at: GroupPlace, until: usize, out: &mut Vec<u8>) -> Option<GroupPlace> {
    for consumer in group.consumers_from(at.list - 1) {
        if at.next.is_none() {
            if out.len() >= until {
                return Some(at);
            }
            out.string(consumer.name());
            out.millis(consumer.seen.0);
            out.millis(consumer.active.map_or(NEVER_ACTIVE, |time| time.0));
            out.length(consumer.pending_len() as u64);
        }
        for id in consumer.pending_from(at.next.take().unwrap_or_default()) {
            if out.len() >= until {
                return Some(GroupPlace { next: Some(id), ..at });
            }
            out.extend_from_slice(&raw(id));
        }
        at.list += 1;
    }
    None
}

fn write_id(id: StreamId, out: &mut Vec<u8>) {
    out.length(id.ms);
    out.length(id.seq);
}

fn raw(id: StreamId) -> [u8; 16] {
    u128::from(id).to_be_bytes()
}
