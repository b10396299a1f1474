//! Hashes.

pub mod ttls;

use resp::Reply;
use resp::number::parse_integer;
use settings::{EventClasses, Settings};
use store::types::hash::{Hash, HashRef};
use store::types::{Element, Limits};

use super::collection::{Sample, Scan, reserve_reply, write_each};
use super::long_double::LongDouble;
use super::prelude::*;
use crate::replication::effects::log_field;
use keyspace::{EffectLog, Writer};

declare! { Hash:
    /// Sets fields, and returns how many are new.
    "hset" -4 [WRITE DENYOOM FAST] [UPDATE.at(1)] => Data(hset), element: Some(2);
    /// Sets fields.
    "hmset" -4 [WRITE DENYOOM FAST] [UPDATE.at(1)] => Data(hmset), element: Some(2);
    /// Sets a field if it does not exist.
    "hsetnx" 4 [WRITE DENYOOM FAST] [INSERT.at(1)] => Data(hsetnx), element: Some(2);
    /// Returns a field's value.
    "hget" 3 [READONLY FAST] [READ.at(1)] => Data(hget), element: Some(2);
    /// Returns the values of several fields.
    "hmget" -3 [READONLY FAST] [READ.at(1)] => Data(hmget), element: Some(2);
    /// Returns all fields with their values.
    "hgetall" 2 [READONLY] [READ.at(1)] => Data(hgetall);
    /// Returns all fields.
    "hkeys" 2 [READONLY] [READ.at(1)] => Data(|cx, args| list(cx, args, |field| field.key));
    /// Returns all values.
    "hvals" 2 [READONLY] [READ.at(1)] => Data(|cx, args| list(cx, args, |field| field.value));
    /// Returns the number of fields.
    "hlen" 2 [READONLY FAST] [INSPECT.at(1)] => Data(hlen);
    /// Tells whether a field exists.
    "hexists" 3 [READONLY FAST] [INSPECT.at(1)] => Data(hexists), element: Some(2);
    /// Returns the length of a field's value.
    "hstrlen" 3 [READONLY FAST] [INSPECT.at(1)] => Data(hstrlen), element: Some(2);
    /// Removes fields.
    "hdel" -3 [WRITE FAST] [DELETE.at(1)] => Data(hdel), element: Some(2);
    /// Returns the values of fields, and removes them.
    "hgetdel" -5 [WRITE FAST] [READ_DELETE.at(1)] => Data(hgetdel), element: Some(4);
    /// Adds an integer to a field.
    "hincrby" 4 [WRITE DENYOOM FAST] [READ_UPDATE.at(1)] => Data(hincrby), element: Some(2);
    /// Adds a decimal number to a field.
    "hincrbyfloat" 4 [WRITE DENYOOM FAST] [READ_UPDATE.at(1)] => Data(hincrbyfloat), element: Some(2);
    /// Returns random fields.
    "hrandfield" -2 [READONLY] [READ.at(1)] => Data(hrandfield), quick_words: 2;
    /// Iterates over the fields.
    "hscan" -3 [READONLY] [READ.at(1)] => Data(hscan);
}

const HSET: Event = event("hset");
const HDEL: Event = event("hdel");

const fn event(name: &'static str) -> Event {
    Event::new(EventClasses::HASH, name)
}

#[inline]
pub fn limits(settings: &Settings) -> Limits {
    Limits { entries: settings.hash_max_listpack_entries }
}

/// Returns the number of new fields.
#[inline]
fn set_fields(cx: &mut Context, mut args: Args) -> Result<usize> {
    let (key, limits) = (args.key()?, limits(cx.settings()));
    if args.len() % 2 == 1 {
        return Err(Error::WrongArity);
    }
    let (mut hash, mut added) = (cx.keys.write_or_create::<Hash>(key)?, 0);
    while let Some((field, value)) = args.next().zip(args.next()) {
        added += usize::from(Hash::insert(&mut *hash, Element::new(field, value), limits));
    }
    hash.changed(HSET);
    Ok(added)
}

fn hset(cx: &mut Context, args: Args) -> Result<()> {
    set_fields(cx, args).map(|added| cx.reply.count(added))
}

fn hmset(cx: &mut Context, args: Args) -> Result<()> {
    set_fields(cx, args).map(|_| cx.reply.ok())
}

fn hsetnx(cx: &mut Context, mut args: Args) -> Result<()> {
    let (key, field, value, limits) = (args.key()?, args.bytes()?, args.bytes()?, limits(cx.settings()));
    let mut hash = cx.keys.write_or_create::<Hash>(key)?;
    let is_new = hash.view().get(field).is_none();
    if is_new {
        Hash::insert(&mut *hash, Element::new(field, value), limits);
        hash.changed(HSET);
    }
    cx.reply.flag(is_new);
    Ok(())
}

#[inline]
fn write_value(reply: &mut Reply, hash: HashRef, field: &[u8]) {
    reply.optional_bulk(hash.get(field).map(|field| field.value));
}

fn hget(cx: &mut Context, mut args: Args) -> Result<()> {
    let hash = cx.keys.read::<Hash>(args.key()?)?.unwrap_or_default();
    write_value(cx.reply, hash, args.bytes()?);
    Ok(())
}

fn hmget(cx: &mut Context, mut args: Args) -> Result<()> {
    let env = cx.keys.env;
    let hash = cx.keys.read::<Hash>(args.key()?)?.unwrap_or_default();
    cx.reply.array(args.len());
    write_each(cx.reply, env, args, |reply, field| write_value(reply, hash, field))
}

fn hgetall(cx: &mut Context, mut args: Args) -> Result<()> {
    let env = cx.keys.env;
    let hash = cx.keys.read::<Hash>(args.key()?)?.unwrap_or_default();
    cx.reply.map(hash.len());
    write_each(cx.reply, env, hash.iter(), |reply, field| write_field(reply, field, true))
}

#[inline]
fn write_field(reply: &mut Reply, field: Element, with_value: bool) {
    reply.bulk(field.key);
    if with_value {
        reply.bulk(field.value);
    }
}

fn list(cx: &mut Context, mut args: Args, part: impl Fn(Element) -> &[u8]) -> Result<()> {
    let env = cx.keys.env;
    let hash = cx.keys.read::<Hash>(args.key()?)?.unwrap_or_default();
    cx.reply.array(hash.len());
    write_each(cx.reply, env, hash.iter(), |reply, field| reply.bulk(part(field)))
}

fn hlen(cx: &mut Context, mut args: Args) -> Result<()> {
    cx.reply.count(cx.keys.read::<Hash>(args.key()?)?.map_or(0, HashRef::len));
    Ok(())
}

fn hexists(cx: &mut Context, mut args: Args) -> Result<()> {
    let hash = cx.keys.read::<Hash>(args.key()?)?.unwrap_or_default();
    cx.reply.flag(hash.get(args.bytes()?).is_some());
    Ok(())
}

fn hstrlen(cx: &mut Context, mut args: Args) -> Result<()> {
    let hash = cx.keys.read::<Hash>(args.key()?)?.unwrap_or_default();
    cx.reply.count(hash.get(args.bytes()?).map_or(0, |field| field.value.len()));
    Ok(())
}

fn hdel(cx: &mut Context, mut args: Args) -> Result<()> {
    let mut removed = 0;
    if let Some(mut hash) = cx.keys.write::<Hash>(args.key()?)? {
        removed = args.filter(|field| Hash::remove(&mut *hash, field)).count();
        if removed > 0 {
            hash.changed(HDEL);
        }
    }
    cx.reply.count(removed);
    Ok(())
}

/// Reads `FIELDS count field...`, which must be all that is left.
fn only_fields(mut args: Args<'_>) -> Result<Args<'_>> {
    if !args.accept("FIELDS") {
        return Err(Error::Message("Mandatory argument FIELDS is missing or not at the right position"));
    }
    if args.at_least(1, "Number of fields must be a positive integer")? != args.len() {
        return Err(Error::Message("The `numfields` parameter must match the number of arguments"));
    }
    Ok(args)
}

/// Writes each field's value and removes it.
fn take_fields(reply: &mut Reply, hash: &mut Writer<Hash>, fields: Args, log: Option<EffectLog>) -> Result<()> {
    let lengths = fields.clone().filter_map(|field| Some(hash.view().get(field)?.value.len()));
    reserve_reply(reply, lengths.sum::<usize>().min(hash.value().memory()))?;
    let mut is_changed = false;
    reply.array(fields.len());
    for field in fields.clone() {
        write_value(reply, hash.view(), field);
        is_changed |= Hash::remove(&mut **hash, field);
    }
    if is_changed {
        hash.changed(HDEL);
        log.into_iter().for_each(|log| _ = log.command("HDEL", hash.entry().key).words(fields.clone()));
    }
    Ok(())
}

fn hgetdel(cx: &mut Context, mut args: Args) -> Result<()> {
    let log = cx.keys.rewrite();
    let (hash, fields) = (cx.keys.write::<Hash>(args.key()?)?, only_fields(args)?);
    match hash {
        Some(mut hash) => take_fields(cx.reply, &mut hash, fields, log)?,
        None => repeat(cx.reply, fields.len(), Reply::null),
    }
    Ok(())
}

/// Writes an array of equal replies.
fn repeat(reply: &mut Reply, count: usize, write: impl Fn(&mut Reply)) {
    reply.array(count);
    (0..count).for_each(|_| write(reply));
}

fn hincrby(cx: &mut Context, mut args: Args) -> Result<()> {
    let (key, field, step, limits) = (args.key()?, args.bytes()?, args.integer()?, limits(cx.settings()));
    let mut hash = cx.keys.write_or_create::<Hash>(key)?;
    let Element { value, deadline, .. } = hash.view().get(field).unwrap_or(Element::new(field, b"0"));
    let old = parse_integer(value).ok_or(Error::Message("hash value is not an integer"))?;
    let (sum, mut text) = (old.checked_add(step).ok_or(Error::Overflow)?, itoa::Buffer::new());
    Hash::insert(&mut *hash, Element { key: field, value: text.format(sum).as_bytes(), deadline }, limits);
    hash.changed(event("hincrby"));
    cx.reply.integer(sum);
    Ok(())
}

fn hincrbyfloat(cx: &mut Context, mut args: Args) -> Result<()> {
    let (key, field, limits) = (args.key()?, args.bytes()?, limits(cx.settings()));
    let step = LongDouble::parse(args.bytes()?).ok_or(Error::NotFloat)?;
    if !step.is_finite() {
        return Err(Error::Message("value is NaN or Infinity"));
    }
    let log = cx.keys.rewrite();
    let mut hash = cx.keys.write_or_create::<Hash>(key)?;
    let Element { value, deadline, .. } = hash.view().get(field).unwrap_or(Element::new(field, b"0"));
    let sum = LongDouble::parse(value).ok_or(Error::Message("hash value is not a float"))?.add(step);
    let sum = sum.ok_or(Error::NotFinite)?.to_string();
    let field = Element { key: field, value: sum.as_bytes(), deadline };
    Hash::insert(&mut *hash, field, limits);
    log.into_iter().for_each(|log| log_field(log, key.name, field));
    hash.changed(event("hincrbyfloat"));
    cx.reply.bulk(sum);
    Ok(())
}

fn hrandfield(cx: &mut Context, mut args: Args) -> Result<()> {
    let (key, sample) = (args.key()?, Sample::parse(cx, args, Some("WITHVALUES"))?);
    let (hash, with_values) = (cx.keys.read::<Hash>(key)?.unwrap_or_default(), sample.with_values);
    let mut field_at = hash.by_index();
    sample.write(cx.reply, hash.len(), |reply, index| write_field(reply, field_at(index), with_values))
}

fn hscan(cx: &mut Context, args: Args) -> Result<()> {
    let Some((scan, hash)) = Scan::open::<Hash>(&mut cx.keys, cx.reply, args)? else { return Ok(()) };
    let with_values = scan.options.with_values;
    let write = |reply: &mut Reply, field| write_field(reply, field, with_values);
    scan.write(cx.reply, |cursor| hash.scan(cursor), |field| field.key, 1 + usize::from(with_values), write)
}
