//! Entries that were delivered and not acknowledged: listing, acknowledging and claiming them.

use resp::Reply;
use smallvec::SmallVec;
use store::UnixMillis;
use store::types::stream::{Delivery, End, Group, Log, Pending, Stream, StreamEntry, StreamId};

use super::effects::{AS_XCFGSET, AS_XIDMPRECORD, NOBODY, StreamLog};
use super::groups::{DeliveryLimit, Member, no_key_or_group};
use super::idempotency::{xcfgset, xidmprecord};
use super::parse_ids;
use super::wire::{entry_size, parse_id, parse_interval, parse_start, write_array, write_entry, write_id};
use crate::handlers::collection::reserve_reply;
use crate::handlers::prelude::*;
use keyspace::{Keyspace, Writer};
use services::error::quoted;

declare! { Stream:
    /// Marks pending entries as dealt with.
    "xack" -4 [WRITE FAST] [UPDATE.at(1)] => Data(xack);
    /// Summarises or lists a group's pending entries.
    "xpending" -3 [READONLY] [READ.at(1)] => Data(xpending);
    /// Gives pending entries to another consumer.
    "xclaim" -6 [WRITE FAST] [UPDATE.at(1)] => Data(xclaim);
    /// Scans for pending entries that have been idle, and gives them to another consumer.
    "xautoclaim" -6 [WRITE FAST] [DELETE.at(1)] => Data(xautoclaim);
}

pub(super) fn idle(since: UnixMillis, now: UnixMillis) -> i64 {
    now.0.saturating_sub(since.0).max(0)
}

/// Whether it has waited long enough to be claimed.
pub(super) fn is_idle(pending: &Pending, min_idle: i64, now: UnixMillis) -> bool {
    pending.is_released() || idle(pending.delivery.time, now) >= min_idle
}

fn xack(cx: &mut Context, mut args: Args) -> Result<()> {
    let (key, name, mut count) = (args.key()?, args.bytes()?, 0);
    match name {
        AS_XCFGSET if cx.keys.caller.is_primary => return xcfgset(cx, key, args),
        AS_XIDMPRECORD if cx.keys.caller.is_primary => return xidmprecord(cx, key, args),
        _ => {}
    }
    if let Some(mut stream) = cx.keys.write::<Stream>(key)? {
        let acknowledged = Stream::edit(&mut stream).edit_group(name, |group, _| {
            parse_ids(args).map(|ids| ids.into_iter().filter(|&id| group.acknowledge(id)).count())
        });
        count = acknowledged.unwrap_or(Ok(0))?;
        if count > 0 {
            stream.changed_unobserved();
        }
    }
    cx.reply.count(count);
    Ok(())
}

fn read_group<'k>(keys: &'k mut Keyspace, key: Key, name: &[u8]) -> Result<&'k Group> {
    keys.read::<Stream>(key)?.and_then(|stream| stream.group(name)).ok_or_else(|| no_key_or_group(key, name, ""))
}

fn xpending(cx: &mut Context, mut args: Args) -> Result<()> {
    let (key, name, now) = (args.key()?, args.bytes()?, cx.now());
    match args.len() {
        0 => return read_group(&mut cx.keys, key, name).map(|group| write_summary(cx.reply, group)),
        3..=6 => {}
        _ => return Err(Error::Syntax),
    }
    let min_idle = if args.accept("IDLE") { args.integer()? } else { 0 };
    let (start, end, count) = (args.bytes()?, args.bytes()?, args.integer()?.max(0) as usize);
    let (start, end) = parse_interval(start, end)?.into_inner();
    let (env, mut name_bytes) = (cx.keys.env, 0);
    let group = read_group(&mut cx.keys, key, name)?;
    let mut write = |all: &mut dyn Iterator<Item = &Pending>| {
        let listed = all.take_while(|it| it.id <= end).filter(|it| is_idle(it, min_idle, now));
        // A consumer's name is stored once, but repeated with each of its entries.
        let fitting = listed.take(count).take_while(|it| {
            name_bytes += it.consumer().len();
            env.check_reply(name_bytes).is_ok()
        });
        write_array(cx.reply, fitting, |reply, pending| {
            reply.array(4);
            write_id(reply, pending.id);
            reply.bulk(pending.consumer());
            reply.integer(if pending.is_released() { -1 } else { idle(pending.delivery.time, now) });
            reply.integer(pending.delivery.count as i64);
        })
    };
    match args.next() {
        Some(consumer) => write(&mut group.pending_of(consumer, start)),
        None => write(&mut group.pending_from(start)),
    };
    env.check_reply(name_bytes)
}

fn write_summary(reply: &mut Reply, group: &Group) {
    reply.array(4);
    reply.count(group.pending_len());
    for end in [End::Front, End::Back] {
        match group.pending_edge(end) {
            Some(pending) => write_id(reply, pending.id),
            None => reply.null(),
        }
    }
    if group.pending_len() == 0 {
        return reply.null_array();
    }
    write_array(reply, group.consumers().filter(|consumer| consumer.pending_len() > 0), |reply, consumer| {
        reply.array(2);
        reply.bulk(consumer.name());
        reply.bulk_integer(consumer.pending_len());
    });
}

/// The terms on which a consumer takes over entries.
struct Claim<'a> {
    member: Member<'a>,
    effects: StreamLog<'a>,
    now: UnixMillis,
    min_idle: i64,
    delivery_time: UnixMillis,
    delivery_count: Option<u64>,
    /// Entries that are not pending are taken too.
    is_forced: bool,
    /// The reply has only IDs, so no delivery is counted.
    just_id: bool,
}

enum Outcome<'a> {
    Claimed(StreamEntry<'a>),
    /// The entry is gone, and no longer pending.
    Deleted,
    Left,
}

impl<'a> Claim<'a> {
    fn new(member: Member<'a>, effects: StreamLog<'a>, min_idle: i64, now: UnixMillis) -> Self {
        Self {
            member,
            effects,
            now,
            min_idle,
            delivery_time: now,
            delivery_count: None,
            is_forced: false,
            just_id: false,
        }
    }

    fn attempt<'l>(&self, group: &mut Group, log: &'l Log, id: StreamId) -> Outcome<'l> {
        let Some(entry) = log.get(id) else {
            if !group.acknowledge(id) {
                return Outcome::Left;
            }
            self.effects.acknowledged(self.member.group, id);
            return Outcome::Deleted;
        };
        let deliveries = match group.pending(id) {
            Some(pending) if is_idle(pending, self.min_idle, self.now) => pending.delivery.count,
            None if self.is_forced => 1,
            _ => return Outcome::Left,
        };
        let count =
            self.delivery_count.unwrap_or(deliveries.saturating_add(u64::from(!self.just_id)).min(Delivery::MOST));
        let delivery = Delivery { time: self.delivery_time, count };
        group.assign(id, self.member.consumer, delivery);
        self.effects.assigned(self.member, id, delivery);
        Outcome::Claimed(entry)
    }

    fn write(&self, reply: &mut Reply, claimed: &[StreamEntry]) {
        reply.array(claimed.len());
        for &entry in claimed {
            if self.just_id { write_id(reply, entry.id) } else { write_entry(reply, entry) }
        }
    }

    /// Returns the ID that LASTID gave, or zero.
    fn parse_options(&mut self, mut args: Args) -> Result<StreamId> {
        let (mut time, mut last_id, now) = (self.now.0, StreamId::ZERO, self.now.0);
        while let Some(option) = args.option() {
            let has_value = !args.is_empty();
            let mut integer = |fault| args.integer_or(Error::Message(fault));
            match &*option {
                b"FORCE" => self.is_forced = true,
                b"JUSTID" => self.just_id = true,
                b"IDLE" if has_value => time = now.saturating_sub(integer("Invalid IDLE option argument for XCLAIM")?),
                b"TIME" if has_value => time = integer("Invalid TIME option argument for XCLAIM")?,
                b"RETRYCOUNT" if has_value => {
                    self.delivery_count = integer("Invalid RETRYCOUNT option argument for XCLAIM")?.try_into().ok();
                }
                b"LASTID" if has_value => last_id = parse_id(args.bytes()?)?,
                _ => return Err(Error::text(format!("ERR Unrecognized XCLAIM option '{}'", quoted(option.raw)))),
            }
        }
        if (0..now).contains(&time) {
            self.delivery_time = UnixMillis(time);
        }
        Ok(last_id)
    }
}

pub(super) fn open<'k>(keys: &'k mut Keyspace, key: Key<'k>, group: &[u8]) -> Result<Writer<'k, Stream>> {
    let stream = keys.write::<Stream>(key)?.filter(|stream| stream.view().group(group).is_some());
    stream.ok_or_else(|| no_key_or_group(key, group, ""))
}

fn xclaim(cx: &mut Context, mut args: Args) -> Result<()> {
    let (key, member, now) = (args.key()?, Member::parse(&mut args)?, cx.now());
    let (env, effects, is_primary) = (cx.keys.env, StreamLog::new(&cx.keys, key), cx.keys.caller.is_primary);
    DeliveryLimit::new(&mut cx.keys)?;
    let mut stream = open(&mut cx.keys, key, member.group)?;
    let min_idle = args.integer_or(Error::Message("Invalid min-idle-time argument for XCLAIM"))?;
    let ids: SmallVec<[StreamId; 8]> = args.clone().map_while(|id| parse_id(id).ok()).collect();
    args.split(ids.len())?;
    let mut claim = Claim::new(member, effects, min_idle, now);
    let last_id = claim.parse_options(args)?;
    if let Some(count) = claim.delivery_count.filter(|_| is_primary && (member.consumer, claim.delivery_time) == NOBODY)
    {
        Stream::edit(&mut stream).edit_group(member.group, |group, _| {
            for id in ids {
                group.release(id, count);
                effects.released(member.group, id, count);
            }
        });
        stream.changed_unobserved();
        return Ok(());
    }
    // Naming one large entry many times multiplies the reply.
    let entries = ids.iter().filter(|_| !claim.just_id).filter_map(|&id| stream.view().log.get(id));
    let size = entries.map(entry_size).sum();
    env.check_reply(size)?;
    reserve_reply(cx.reply, size)?;
    member.visit(&mut stream, now, effects, |group, log| {
        if last_id > group.last_delivered {
            group.last_delivered = last_id;
            effects.advanced(group);
        }
        let mut claimed = Vec::new();
        for id in ids {
            if let Outcome::Claimed(entry) = claim.attempt(group, log, id) {
                claimed.push(entry);
            }
        }
        claim.write(cx.reply, &claimed);
        !claimed.is_empty()
    });
    stream.changed_unobserved();
    if claim.is_forced || claim.delivery_time < now {
        // Those who wait with CLAIM may get these sooner than they thought.
        stream.wake_waiters();
    }
    Ok(())
}

fn xautoclaim(cx: &mut Context, mut args: Args) -> Result<()> {
    const ATTEMPTS_PER_ENTRY: usize = 10;
    const MAX_COUNT: usize = i64::MAX as usize / 16;
    const BAD_COUNT: &str = "COUNT must be > 0";
    let (key, member, now) = (args.key()?, Member::parse(&mut args)?, cx.now());
    let min_idle = args.integer_or(Error::Message("Invalid min-idle-time argument for XAUTOCLAIM"))?;
    let effects = StreamLog::new(&cx.keys, key);
    let (start, mut count, mut claim) = (parse_start(args.bytes()?)?, 100, Claim::new(member, effects, min_idle, now));
    while let Some(option) = args.option() {
        match &*option {
            b"COUNT" => count = args.at_least(1, BAD_COUNT)?,
            b"JUSTID" => claim.just_id = true,
            _ => return Err(Error::Syntax),
        }
        if count > MAX_COUNT {
            return Err(Error::Message(BAD_COUNT));
        }
    }
    let mut limit = DeliveryLimit::new(&mut cx.keys)?;
    let (mut stream, mut is_changed) = (open(&mut cx.keys, key, member.group)?, false);
    member.visit(&mut stream, now, effects, |group, log| {
        let first_from = |group: &Group, start| Some(group.pending_from(start).next()?.id);
        let (mut claimed, mut deleted, mut next) = (Vec::new(), Vec::new(), first_from(group, start));
        for _ in 0..count * ATTEMPTS_PER_ENTRY {
            let Some(id) = next.filter(|_| claimed.len() + deleted.len() < count && !limit.is_spent()) else { break };
            match claim.attempt(group, log, id) {
                Outcome::Claimed(entry) => {
                    limit.spend(if claim.just_id { 0 } else { entry_size(entry) });
                    claimed.push(entry);
                }
                Outcome::Deleted => {
                    limit.spend(0);
                    deleted.push(id);
                }
                Outcome::Left => {}
            }
            next = id.successor().and_then(|start| first_from(group, start));
        }
        is_changed = claimed.len() + deleted.len() > 0;
        cx.reply.array(3);
        write_id(cx.reply, next.unwrap_or_default());
        claim.write(cx.reply, &claimed);
        write_array(cx.reply, deleted, write_id);
        !claimed.is_empty()
    });
    if is_changed {
        stream.changed_unobserved();
    }
    Ok(())
}
