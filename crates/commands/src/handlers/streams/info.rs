//! XINFO.

use resp::Reply;
use store::UnixMillis;
use store::types::stream::{Consumer, End, Group, Log, Pending, Stream, StreamId};

use super::groups::no_group;
use super::pending::idle;
use super::wire::{write_array, write_entry, write_id};
use crate::handlers::help::subcommand_syntax;
use crate::handlers::prelude::*;

declare! { Stream:
    /// Describes streams.
    "xinfo" -2 [] [] => Data(container);
    /// Describes a stream, and with FULL its entries and groups.
    "xinfo|stream" -3 [READONLY] [READ.at(2)] => Data(stream);
    /// Lists a stream's consumer groups.
    "xinfo|groups" 3 [READONLY] [READ.at(2)] => Data(groups);
    /// Lists a group's consumers.
    "xinfo|consumers" 4 [READONLY] [READ.at(2)] => Data(consumers);
    /// Lists the subcommands.
    "xinfo|help" 2 [LOADING] [] => Data(help);
}

/// Writes a field's name, for its value to follow.
fn field<'r>(reply: &'r mut Reply, name: &str) -> &'r mut Reply {
    reply.bulk(name);
    reply
}

fn stream(cx: &mut Context, mut args: Args) -> Result<()> {
    const DEFAULT_COUNT: usize = 10;
    let (env, now) = (cx.keys.env, cx.now());
    let stream = cx.keys.read::<Stream>(args.key()?)?.ok_or(Error::NoSuchKey)?;
    if args.is_empty() {
        write_brief(cx.reply, stream, now);
        return Ok(());
    }
    let count = match (args.accept("FULL"), args.len()) {
        (true, 0) => DEFAULT_COUNT,
        (true, 2) if args.accept("COUNT") => match args.integer()? {
            ..0 => DEFAULT_COUNT,
            0 => usize::MAX,
            count => count as usize,
        },
        _ => return Err(subcommand_syntax(cx)),
    };
    // A consumer's name is stored once, but repeated with each of its entries.
    let pending = stream.groups().flat_map(|group| group.pending_from(StreamId::ZERO).take(count));
    env.check_reply(pending.map(|it| it.consumer().len()).sum())?;
    write_counters(cx.reply, stream, now, 2);
    write_array(field(cx.reply, "entries"), stream.log.iter().take(count), write_entry);
    write_array(field(cx.reply, "groups"), stream.groups(), |reply, group| {
        write_group(reply, group, &stream.log, count)
    });
    Ok(())
}

/// Begins a map that has `more` fields after these.
///
/// Clients written for Redis 7 refuse fields that they do not know. So those of Redis 8 appear only once a stream or a
/// group has used what they describe.
fn write_counters(reply: &mut Reply, stream: &Stream, now: UnixMillis, more: usize) {
    let log = &stream.log;
    reply.map(7 + more + stream.idempotency().map_or(0, |_| 6));
    field(reply, "length").count(log.len());
    // There is no radix tree here. These are the nodes, and the nodes with the index that holds them.
    field(reply, "radix-tree-keys").count(log.node_count());
    field(reply, "radix-tree-nodes").count(log.node_count() + 1);
    write_id(field(reply, "last-generated-id"), log.last_id());
    write_id(field(reply, "max-deleted-entry-id"), log.max_deleted_id());
    field(reply, "entries-added").integer(log.entries_added() as i64);
    write_id(field(reply, "recorded-first-entry-id"), log.first_id());
    if let Some(idempotency) = stream.idempotency() {
        field(reply, "idmp-duration").integer(idempotency.window().seconds.into());
        field(reply, "idmp-maxsize").integer(idempotency.window().messages.into());
        field(reply, "pids-tracked").count(idempotency.message_counts(now).count());
        field(reply, "iids-tracked").count(idempotency.message_counts(now).sum());
        field(reply, "iids-added").integer(idempotency.added as i64);
        field(reply, "iids-duplicates").integer(idempotency.duplicates as i64);
    }
}

fn write_brief(reply: &mut Reply, stream: &Stream, now: UnixMillis) {
    write_counters(reply, stream, now, 3);
    field(reply, "groups").count(stream.group_count());
    for (name, end) in [("first-entry", End::Front), ("last-entry", End::Back)] {
        match stream.log.edge(end) {
            Some(entry) => write_entry(field(reply, name), entry),
            None => field(reply, name).null(),
        }
    }
}

/// Three fields.
fn write_progress(reply: &mut Reply, group: &Group, log: &Log) {
    write_id(field(reply, "last-delivered-id"), group.last_delivered);
    for (name, value) in [("entries-read", group.entries_read.map(|read| read as i64)), ("lag", group.lag(log))] {
        match value {
            Some(value) => field(reply, name).integer(value),
            None => field(reply, name).null(),
        }
    }
}

fn write_group(reply: &mut Reply, group: &Group, log: &Log, count: usize) {
    let shows_released = group.released_len() > 0 || group.is_ordered_by_age();
    reply.map(7 + usize::from(shows_released));
    field(reply, "name").bulk(group.name());
    write_progress(reply, group, log);
    field(reply, "pel-count").count(group.pending_len());
    if shows_released {
        field(reply, "nacked-count").count(group.released_len());
    }
    let pending = group.pending_from(StreamId::ZERO).take(count);
    write_array(field(reply, "pending"), pending, |reply, pending| write_pending(reply, pending, true));
    write_array(field(reply, "consumers"), group.consumers(), |reply, it| write_consumer(reply, group, it, count));
}

fn write_consumer(reply: &mut Reply, group: &Group, consumer: &Consumer, count: usize) {
    reply.map(5);
    field(reply, "name").bulk(consumer.name());
    field(reply, "seen-time").integer(consumer.seen.0);
    field(reply, "active-time").integer(consumer.active.map_or(-1, |time| time.0));
    field(reply, "pel-count").count(consumer.pending_len());
    let pending = group.pending_of(consumer.name(), StreamId::ZERO).take(count);
    write_array(field(reply, "pending"), pending, |reply, pending| write_pending(reply, pending, false));
}

fn write_pending(reply: &mut Reply, pending: &Pending, with_consumer: bool) {
    reply.array(3 + usize::from(with_consumer));
    write_id(reply, pending.id);
    if with_consumer {
        reply.bulk(pending.consumer());
    }
    reply.integer(pending.delivery.time.0);
    reply.integer(pending.delivery.count as i64);
}

fn groups(cx: &mut Context, mut args: Args) -> Result<()> {
    let stream = cx.keys.read::<Stream>(args.key()?)?.ok_or(Error::NoSuchKey)?;
    write_array(cx.reply, stream.groups(), |reply, group| {
        reply.map(6);
        field(reply, "name").bulk(group.name());
        field(reply, "consumers").count(group.consumer_count());
        field(reply, "pending").count(group.pending_len());
        write_progress(reply, group, &stream.log);
    });
    Ok(())
}

fn consumers(cx: &mut Context, mut args: Args) -> Result<()> {
    let (key, name, now) = (args.key()?, args.bytes()?, cx.now());
    let group = cx.keys.read::<Stream>(key)?.ok_or(Error::NoSuchKey)?.group(name).ok_or_else(|| no_group(key, name))?;
    write_array(cx.reply, group.consumers(), |reply, consumer| {
        reply.map(4);
        field(reply, "name").bulk(consumer.name());
        field(reply, "pending").count(consumer.pending_len());
        field(reply, "idle").integer(idle(consumer.seen, now));
        field(reply, "inactive").integer(consumer.active.map_or(-1, |time| idle(time, now)));
    });
    Ok(())
}
