//! Consumer groups and their consumers. As in Redis, a change to them does not break a WATCH.

use store::UnixMillis;
use store::types::stream::{Group, Log, Pending, Stream, StreamId};

use super::effects::StreamLog;
use super::event;
use super::wire::{parse_bound, parse_id};
use crate::handlers::help::subcommand_syntax;
use crate::handlers::prelude::*;
use keyspace::{Keyspace, Writer};
use services::error::quoted;

declare! { Stream:
    /// Manages consumer groups.
    "xgroup" -2 [] [] => Data(container);
    /// Creates a consumer group.
    "xgroup|create" -5 [WRITE DENYOOM] [INSERT.at(2)] => Data(create);
    /// Sets the last ID that a group has read.
    "xgroup|setid" -5 [WRITE] [UPDATE.at(2)] => Data(set_id);
    /// Removes a consumer group.
    "xgroup|destroy" 4 [WRITE] [DELETE.at(2)] => Data(destroy);
    /// Adds a consumer to a group.
    "xgroup|createconsumer" 5 [WRITE DENYOOM] [INSERT.at(2)] => Data(create_consumer);
    /// Removes a consumer and its pending entries.
    "xgroup|delconsumer" 5 [WRITE] [DELETE.at(2)] => Data(delete_consumer);
    /// Lists the subcommands.
    "xgroup|help" 2 [LOADING] [] => Data(help);
}

const CONSUMER_CREATED: Event = event("xgroup-createconsumer");
const NEEDS_KEY: Error = Error::Message(
    "The XGROUP subcommand requires the key to exist. Note that for CREATE you may want to use the MKSTREAM option to \
     create an empty stream automatically.",
);

pub(super) fn no_group(key: Key, group: &[u8]) -> Error {
    Error::text(format!("NOGROUP No such consumer group '{}' for key name '{}'", quoted(group), quoted(key.name)))
}

pub(super) fn no_key_or_group(key: Key, group: &[u8], suffix: &str) -> Error {
    Error::text(format!("NOGROUP No such key '{}' or consumer group '{}'{suffix}", quoted(key.name), quoted(group)))
}

/// The two names that a consumer goes by.
#[derive(Clone, Copy)]
pub(super) struct Member<'a> {
    pub group: &'a [u8],
    pub consumer: &'a [u8],
}

impl<'a> Member<'a> {
    pub fn parse(args: &mut Args<'a>) -> Result<Self> {
        let (group, consumer) = (args.bytes()?, args.bytes()?);
        // The name is compared for each entry that the consumer gets.
        if consumer.len() > 4096 {
            return Err(Error::Message("the name of a consumer can have at most 4096 bytes"));
        }
        Ok(Self { group, consumer })
    }

    /// Lets `serve` act for the consumer, which is created if need be. It returns whether the consumer was given new
    /// entries. Nothing happens if there is no such group.
    #[inline]
    pub fn visit(
        self,
        stream: &mut Writer<Stream>,
        now: UnixMillis,
        effects: StreamLog,
        serve: impl FnOnce(&mut Group, &Log) -> bool,
    ) {
        let is_new = Stream::edit(stream).edit_group(self.group, |group, log| {
            let is_new = group.create_consumer(self.consumer, now, None);
            if is_new {
                effects.created(self);
            }
            let got_entries = serve(group, log);
            group.touch_consumer(self.consumer, now, got_entries);
            is_new
        });
        if is_new == Some(true) {
            stream.changed_unobserved();
            stream.announce(CONSUMER_CREATED);
        }
    }
}

/// The bytes that one call may spend on delivering entries, in its reply and as pending entries. What does not fit
/// waits for the next call.
pub(super) struct DeliveryLimit(isize);

impl DeliveryLimit {
    /// Consumers must be able to drain a full cache, so they may overdraw it.
    pub fn new(keys: &mut Keyspace) -> Result<Self> {
        let budget = &keys.env.services.budget;
        if budget.limit() > 0 && keys.room() < budget.least_room() / 4 {
            return Err(Error::OutOfMemory);
        }
        let free = budget.free().max(0) as usize / keys.env.services.shard_count() + budget.leeway();
        Ok(Self((free.min(keys.env.longest_reply()) / 2) as isize))
    }

    pub fn is_spent(&self) -> bool {
        self.0 <= 0
    }

    pub fn most_entries(&self) -> usize {
        (self.0.max(0) as usize).div_ceil(Pending::BYTES)
    }

    pub fn spend(&mut self, bytes: usize) {
        self.0 -= (bytes + Pending::BYTES) as isize;
    }
}

/// Opens a stream that has this group.
fn open<'k>(keys: &'k mut Keyspace, key: Key<'k>, group: &[u8]) -> Result<Writer<'k, Stream>> {
    let stream = keys.write::<Stream>(key)?.ok_or(NEEDS_KEY)?;
    if stream.view().group(group).is_some() { Ok(stream) } else { Err(no_group(key, group)) }
}

fn parse_entries_read(args: &mut Args) -> Result<Option<u64>> {
    match args.integer()? {
        ..-1 => Err(Error::Message("value for ENTRIESREAD must be positive or -1")),
        read => Ok(u64::try_from(read).ok()),
    }
}

/// The last ID that a group has read and its count of entries, neither further on than is possible.
fn position(log: &Log, id: Option<StreamId>, entries_read: Option<u64>) -> (StreamId, Option<u64>) {
    (id.unwrap_or(log.last_id()), entries_read.map(|read| read.min(log.entries_added())))
}

fn create(cx: &mut Context, mut args: Args) -> Result<()> {
    let (key, name, id) = (args.key()?, args.bytes()?, args.bytes()?);
    let (mut may_create, mut entries_read) = (false, None);
    let has_too_many_options = args.len() > 3;
    while let Some(option) = args.option() {
        match &*option {
            b"MKSTREAM" => may_create = true,
            b"ENTRIESREAD" if !args.is_empty() => entries_read = parse_entries_read(&mut args)?,
            _ => return Err(subcommand_syntax(cx)),
        }
    }
    let mut stream =
        if may_create { cx.keys.write_or_create(key)? } else { cx.keys.write::<Stream>(key)?.ok_or(NEEDS_KEY)? };
    if has_too_many_options {
        drop(stream);
        return Err(subcommand_syntax(cx));
    }
    let id = (id != b"$").then(|| parse_id(id)).transpose()?;
    let (id, entries_read) = position(&stream.view().log, id, entries_read);
    if !Stream::edit(&mut stream).create_group(name, id, entries_read) {
        return Err(Error::text("BUSYGROUP Consumer Group name already exists"));
    }
    if stream.is_new() {
        stream.changed_quietly()
    } else {
        stream.changed_unobserved()
    }
    stream.announce(event("xgroup-create"));
    cx.reply.ok();
    Ok(())
}

fn set_id(cx: &mut Context, mut args: Args) -> Result<()> {
    let (key, name, id) = (args.key()?, args.bytes()?, args.bytes()?);
    let (mut entries_read, has_too_many_options) = (None, args.len() > 2);
    while !args.is_empty() {
        if args.len() < 2 || !args.accept("ENTRIESREAD") {
            return Err(subcommand_syntax(cx));
        }
        entries_read = parse_entries_read(&mut args)?;
    }
    let mut stream = open(&mut cx.keys, key, name)?;
    if has_too_many_options {
        drop(stream);
        return Err(subcommand_syntax(cx));
    }
    let id = (id != b"$").then(|| parse_bound(id, 0)).transpose()?;
    Stream::edit(&mut stream).edit_group(name, |group, log| {
        (group.last_delivered, group.entries_read) = position(log, id, entries_read);
    });
    stream.changed_unobserved();
    stream.announce(event("xgroup-setid"));
    cx.reply.ok();
    Ok(())
}

fn destroy(cx: &mut Context, mut args: Args) -> Result<()> {
    let mut stream = cx.keys.write::<Stream>(args.key()?)?.ok_or(NEEDS_KEY)?;
    let existed = Stream::edit(&mut stream).remove_group(args.bytes()?);
    if existed {
        stream.changed_unobserved();
        stream.wake_waiters();
        stream.announce(event("xgroup-destroy"));
    }
    cx.reply.flag(existed);
    Ok(())
}

fn create_consumer(cx: &mut Context, mut args: Args) -> Result<()> {
    let (key, Member { group, consumer }, now) = (args.key()?, Member::parse(&mut args)?, cx.now());
    let mut stream = open(&mut cx.keys, key, group)?;
    let created = Stream::edit(&mut stream).edit_group(group, |group, _| group.create_consumer(consumer, now, None));
    if created == Some(true) {
        stream.changed_unobserved();
        stream.announce(CONSUMER_CREATED);
    }
    cx.reply.flag(created == Some(true));
    Ok(())
}

fn delete_consumer(cx: &mut Context, mut args: Args) -> Result<()> {
    let (key, Member { group, consumer }) = (args.key()?, Member::parse(&mut args)?);
    let mut stream = open(&mut cx.keys, key, group)?;
    let pending = Stream::edit(&mut stream).edit_group(group, |group, _| group.remove_consumer(consumer)).flatten();
    if pending.is_some() {
        stream.changed_unobserved();
        stream.announce(event("xgroup-delconsumer"));
    }
    cx.reply.count(pending.unwrap_or(0));
    Ok(())
}
