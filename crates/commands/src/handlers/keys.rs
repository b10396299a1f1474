//! Commands for keys of any type.

use store::{Location, Record, Store};

use super::collection::encoding;
use super::databases::parse_db;
use super::prelude::*;
use crate::routing::forbid;
use keyspace::{Keyspace, Writer};
use services::spec::Needs;
use services::words::Words;

declare! { Generic:
    /// Deletes keys.
    "del" -2 [WRITE BRIEF] [REMOVE.from(1)] => Data(del), merge: Some(Merge::Sum);
    /// Deletes keys. Like DEL, it frees large values in the background.
    "unlink" -2 [WRITE FAST] [REMOVE.from(1)] => Data(del), merge: Some(Merge::Sum);
    /// Counts which of the keys exist.
    "exists" -2 [READONLY FAST] [INSPECT.from(1)] => Data(exists), merge: Some(Merge::Sum);
    /// Marks keys as used, and counts those that exist.
    "touch" -2 [READONLY FAST] [INSPECT.from(1)] => Data(touch), merge: Some(Merge::Sum);
    /// Returns the type of a key's value.
    "type" 2 [READONLY FAST] [INSPECT.at(1)] => Data(type_of);
    /// Renames a key, replacing any of the new name.
    "rename" 3 [WRITE BRIEF] [READ_DELETE.at(1), OVERWRITE.at(2)] => Data(rename);
    /// Renames a key if the new name is free.
    "renamenx" 3 [WRITE FAST] [READ_DELETE.at(1), CREATE.at(2)] => Data(renamenx);
    /// Copies a key, optionally to another database.
    "copy" -3 [WRITE DENYOOM RESERVES] [READ.at(1), OVERWRITE.at(2)] => Data(copy), needs: Some(needs_of_copy);
    /// Moves a key to another database.
    "move" 3 [WRITE FAST] [READ_UPDATE.at(1)] => Data(move_key), needs: Some(|_| Needs::Databases { first: 2, count: 1 });
    /// Tells how a key is stored and used.
    "object" -2 [] [] => Data(container);
    /// Returns how a value is stored.
    "object|encoding" 3 [READONLY BRIEF] [INSPECT.at(2)] => Data(object_encoding);
    /// Returns a key's access counter, under an LFU or adaptive policy.
    "object|freq" 3 [READONLY BRIEF] [INSPECT.at(2)] => Data(object_freq);
    /// Returns the seconds since a key was used.
    "object|idletime" 3 [READONLY BRIEF] [INSPECT.at(2)] => Data(object_idletime);
    /// Returns 1: values are never shared between keys.
    "object|refcount" 3 [READONLY BRIEF] [INSPECT.at(2)] => Data(|cx, args| object_figure(cx, args, |_, _| Ok(1)));
    /// Lists the subcommands.
    "object|help" 2 [LOADING BRIEF] [] => Data(help);
}

fn count_keys(cx: &mut Context, args: Args, mut test: impl FnMut(&mut Keyspace, Key) -> bool) -> Result<()> {
    let mut count = 0;
    cx.keys.for_each(&args.keys(), |keys, key| count += usize::from(test(keys, key)));
    cx.reply.count(count);
    Ok(())
}

fn del(cx: &mut Context, args: Args) -> Result<()> {
    count_keys(cx, args, |keys, key| keys.delete(key))
}

/// Removes a key, which replicas get as DEL whatever the command is. Returns whether it existed.
pub fn delete_plainly(keys: &mut Keyspace, key: Key) -> bool {
    let existed = keys.delete(key);
    keys.rewrite().filter(|_| existed).into_iter().for_each(|log| log.delete(key.name));
    existed
}

fn exists(cx: &mut Context, args: Args) -> Result<()> {
    count_keys(cx, args, |keys, key| keys.inspect(key).is_some())
}

fn touch(cx: &mut Context, args: Args) -> Result<()> {
    // The next commands of a pipeline may share this context.
    let no_touch = std::mem::take(&mut cx.keys.caller.no_touch);
    let outcome = count_keys(cx, args, |keys, key| keys.read_any(key).is_some());
    cx.keys.caller.no_touch = no_touch;
    outcome
}

fn type_of(cx: &mut Context, mut args: Args) -> Result<()> {
    cx.reply.status(cx.keys.inspect(args.key()?).map_or("none", |(store, at)| store.entry(at).kind.name()));
    Ok(())
}

/// The target of RENAME or COPY counts as a new key even where it replaces one.
fn put_anew<'k>(keys: &'k mut Keyspace, key: Key<'k>, record: Record) -> Writer<'k> {
    let writer = keys.put(key, record);
    if !writer.is_new() {
        writer.announce(Event::NEW);
    }
    writer
}

/// Returns whether the key has its new name now.
fn rename_key(cx: &mut Context, mut args: Args, replaces: bool) -> Result<bool> {
    let (from, to) = (args.key()?, args.key()?);
    cx.keys.peek_any(from).ok_or(Error::NoSuchKey)?;
    if from == to || (!replaces && cx.keys.peek_any(to).is_some()) {
        return Ok(false);
    }
    let record = cx.keys.take(from).ok_or(Error::NoSuchKey)?;
    put_anew(&mut cx.keys, to, record);
    cx.keys.announce(from, Event::generic("rename_from"));
    cx.keys.announce(to, Event::generic("rename_to"));
    Ok(true)
}

fn rename(cx: &mut Context, args: Args) -> Result<()> {
    rename_key(cx, args, true)?;
    cx.reply.ok();
    Ok(())
}

fn renamenx(cx: &mut Context, args: Args) -> Result<()> {
    let is_renamed = rename_key(cx, args, false)?;
    cx.reply.flag(is_renamed);
    Ok(())
}

/// Of its options, only DB has a number.
fn needs_of_copy(words: Words) -> Needs {
    Needs::Databases { first: 3, count: words.len() - 3 }
}

fn copy(cx: &mut Context, mut args: Args) -> Result<()> {
    let (from, to) = (args.key()?, args.key()?);
    let (mut db, mut replaces) = (cx.keys.caller.db, false);
    while let Some(word) = args.option() {
        match &*word {
            b"REPLACE" => replaces = true,
            b"DB" => db = parse_db(cx, &mut args)?,
            _ => return Err(Error::Syntax),
        }
    }
    if from == to && db == cx.keys.caller.db {
        return Err(Error::SameObject);
    }
    let size = cx.keys.inspect(from).map(|(store, at)| store.footprint(at));
    let size = size.filter(|_| replaces || cx.keys.in_db(db).peek_any(to).is_none());
    cx.keys.env.reserve(size.unwrap_or(0))?;
    let record = size.and_then(|_| cx.keys.peek_any(from)).map(|entry| entry.duplicate());
    cx.reply.flag(record.is_some());
    if let Some(record) = record {
        put_anew(&mut cx.keys.in_db(db), to, record).announce(Event::generic("copy_to"));
    }
    Ok(())
}

fn move_key(cx: &mut Context, mut args: Args) -> Result<()> {
    forbid(cx.services(), "MOVE is not allowed in cluster mode")?;
    let (key, db) = (args.key()?, parse_db(cx, &mut args)?);
    if db == cx.keys.caller.db {
        return Err(Error::SameObject);
    }
    let record = if cx.keys.in_db(db).peek_any(key).is_none() { cx.keys.take(key) } else { None };
    cx.reply.flag(record.is_some());
    if let Some(record) = record {
        cx.keys.in_db(db).put(key, record);
        cx.keys.announce(key, Event::generic("move_from"));
        cx.keys.in_db(db).announce(key, Event::generic("move_to"));
    }
    Ok(())
}

fn object_encoding(cx: &mut Context, mut args: Args) -> Result<()> {
    let settings = cx.settings();
    cx.reply.optional_bulk(cx.keys.inspect(args.key()?).map(|(store, at)| encoding(&store.entry(at), settings)));
    Ok(())
}

fn object_figure(cx: &mut Context, mut args: Args, figure: impl FnOnce(&Store, Location) -> Result<u64>) -> Result<()> {
    match cx.keys.inspect(args.key()?) {
        Some((store, at)) => cx.reply.integer(figure(store, at)? as i64),
        None => cx.reply.null(),
    }
    Ok(())
}

fn untracked(what: &str) -> Error {
    let advice =
        "Please note that when switching between policies at runtime LRU and LFU data will take some time to adjust.";
    Error::text(format!("ERR An LFU maxmemory policy is {what} not tracked. {advice}"))
}

fn object_freq(cx: &mut Context, args: Args) -> Result<()> {
    let (policy, log_factor) = (cx.settings().maxmemory_policy, cx.settings().lfu_log_factor);
    // The adaptive use count stops too soon to tell the hottest keys apart.
    let accesses = args
        .peek()
        .filter(|_| policy.is_adaptive())
        .map(|it| cx.server.shards.insight.accesses_of(cx.keys.caller.db, it));
    let heat = store::frequency_gain(accesses.unwrap_or(0), log_factor);
    object_figure(cx, args, |store, at| {
        let frequency = policy.uses_frequency().then(|| store.frequency(at).saturating_add(heat).into());
        frequency.ok_or_else(|| untracked("not selected, access frequency"))
    })
}

fn object_idletime(cx: &mut Context, args: Args) -> Result<()> {
    let is_lfu = cx.settings().maxmemory_policy.is_lfu();
    object_figure(
        cx,
        args,
        |store, at| if is_lfu { Err(untracked("selected, idle time")) } else { Ok(store.idle_seconds(at)) },
    )
}
