//! Commands for whole databases.

use store::{Db, Entry};

use super::prelude::*;
use super::scan::{ScanOptions, finish_scan, parse_cursor};
use crate::call::Call;
use crate::reach::Reach;
use crate::routing::forbid;
use keyspace::Keyspace;
use services::glob;
use services::spec::Needs;

declare! { Generic:
    /// Returns the number of keys.
    "dbsize" 1 [READONLY FAST ALL_SHARDS] [] => Data(dbsize), merge: Some(Merge::Sum);
    /// Returns all keys that match a pattern.
    "keys" 2 [READONLY DANGEROUS ALL_SHARDS] [] => Data(keys);
    /// Returns some keys and a cursor for the next.
    "scan" -2 [READONLY] [] => Data(scan), reach: Some(reach_of_scan);
    /// Returns a random key.
    "randomkey" 1 [READONLY ALL_SHARDS] [] => Data(randomkey);
    /// Deletes all keys of the database.
    "flushdb" -1 [WRITE DANGEROUS ALL_SHARDS] [] => Data(flushdb);
    /// Deletes all keys of all databases.
    "flushall" -1 [WRITE DANGEROUS ALL_SHARDS] [] => Data(flushall), needs: Some(|_| Needs::AllDatabases);
    /// Exchanges the keys of two databases.
    "swapdb" 3 [WRITE FAST DANGEROUS ALL_SHARDS] [] => Data(swapdb),
        needs: Some(|_| Needs::Databases { first: 1, count: 2 });
}

const INT: std::ops::RangeInclusive<i64> = i32::MIN as i64..=i32::MAX as i64;

pub fn parse_db(cx: &Context, args: &mut Args) -> Result<Db> {
    checked_db(cx, args.integer_in(INT)?)
}

fn checked_db(cx: &Context, index: i64) -> Result<Db> {
    (0..cx.settings().databases as i64).contains(&index).then_some(Db(index as u16)).ok_or(Error::NoSuchDatabase)
}

fn dbsize(cx: &mut Context, _: Args) -> Result<()> {
    cx.reply.count(cx.keys.count());
    Ok(())
}

fn keys(cx: &mut Context, mut args: Args) -> Result<()> {
    let (pattern, start, len_before) = (args.bytes()?, cx.reply.mark(), cx.reply.len());
    let mut found = 0;
    for entry in cx.keys.entries().filter(|entry| glob::matches(pattern, entry.key)) {
        cx.keys.env.check_reply(cx.reply.len() - len_before)?;
        cx.reply.bulk(entry.key);
        found += 1;
    }
    cx.reply.insert_at(start, |reply| reply.array(found));
    Ok(())
}

/// The cursor's shard, and in a small database as many more as COUNT is likely to cover.
fn reach_of_scan(reach: &mut Reach, session: &Session, call: Call) {
    let (server, mut args) = (reach.server, call.args(&reach.server.services.hasher));
    let Ok((cursor, options)) =
        parse_cursor(&mut args).and_then(|cursor| Ok((cursor, ScanOptions::parse(args, None)?)))
    else {
        return;
    };
    let mut keys = 0;
    for id in server.services.shard_ids().skip(Keyspace::shard_of_cursor(cursor)) {
        reach.shards.insert(id);
        let report = server.shards.cell(id).report.lock();
        keys += report.databases.iter().find(|(db, _)| *db == session.db).map_or(0, |(_, stats)| stats.keys);
        if keys > options.count.saturating_mul(2) {
            break;
        }
    }
}

fn scan(cx: &mut Context, mut args: Args) -> Result<()> {
    /// COUNT is only a hint, so a call stops at about this many bytes.
    const ENOUGH: usize = 1 << 20;
    let (cursor, options) = (parse_cursor(&mut args)?, ScanOptions::parse(args, None)?);
    let (start, len_before, mut found) = (cx.reply.mark(), cx.reply.len(), 0);
    let wanted = |entry: &Entry| {
        let is_of_type = options.type_name.is_none_or(|name| name.eq_ignore_ascii_case(entry.kind.name().as_bytes()));
        is_of_type && options.matches(entry.key)
    };
    let next = cx.keys.scan(cursor, options.count, wanted, |entry| {
        cx.reply.bulk(entry.key);
        found += 1;
        cx.reply.len() - len_before < ENOUGH
    });
    finish_scan(cx.reply, start, next, found);
    Ok(())
}

fn randomkey(cx: &mut Context, _: Args) -> Result<()> {
    cx.reply.optional_bulk(cx.keys.random_key());
    Ok(())
}

/// The keys are gone at once. Only SYNC also waits for their memory.
fn flush(cx: &mut Context, mut args: Args, databases: impl Iterator<Item = Db>) -> Result<()> {
    let waits = !args.accept("ASYNC") && args.accept("SYNC");
    args.finish()?;
    databases.for_each(|db| cx.keys.flush(db));
    cx.keys.invalidate_all();
    for shard in cx.keys.shards.iter_mut() {
        while waits && shard.store.free_garbage() {}
    }
    cx.reply.ok();
    Ok(())
}

fn flushdb(cx: &mut Context, args: Args) -> Result<()> {
    flush(cx, args, std::iter::once(cx.keys.caller.db))
}

fn flushall(cx: &mut Context, args: Args) -> Result<()> {
    flush(cx, args, (0..cx.settings().databases as u16).map(Db))
}

fn swapdb(cx: &mut Context, mut args: Args) -> Result<()> {
    forbid(cx.services(), "SWAPDB is not allowed in cluster mode")?;
    let first = args.integer_in(INT).map_err(|_| Error::Message("invalid first DB index"))?;
    let second = args.integer_in(INT).map_err(|_| Error::Message("invalid second DB index"))?;
    cx.keys.swap(checked_db(cx, first)?, checked_db(cx, second)?);
    cx.reply.ok();
    Ok(())
}
