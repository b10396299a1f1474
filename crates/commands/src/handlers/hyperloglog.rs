//! Approximate counts of distinct elements.

use store::types::hyperloglog::{self, EMPTY, Fault, HyperLogLog, Run, Union};
use store::types::string::{Str, StrRef};

use super::prelude::*;
use services::error::quoted;
use services::words::Word;

declare! { HyperLogLog:
    /// Adds elements to a HyperLogLog.
    "pfadd" -2 [WRITE DENYOOM FAST] [INSERT.at(1)] => Data(pfadd);
    /// Estimates the number of distinct elements in the union of HyperLogLogs.
    "pfcount" -2 [READONLY PAUSES] [READ.from(1)] => Data(pfcount), quick_words: 2;
    /// Adds HyperLogLogs to another.
    "pfmerge" -2 [WRITE DENYOOM RESERVES] [INSERT.union(READ).difference(INSPECT).at(1), READ.from(2)] => Data(pfmerge);
    /// Shows or changes the form of a HyperLogLog.
    "pfdebug" 3 [WRITE DENYOOM ADMIN] [READ_UPDATE.at(2)] => Data(pfdebug);
    /// Checks that HyperLogLogs count as they should.
    "pfselftest" 1 [ADMIN] [] => Data(pfselftest);
}

const PFADD: Event = Event::string("pfadd");

fn refusal(fault: Fault) -> Error {
    Error::text(match fault {
        Fault::NotHyperLogLog => "WRONGTYPE Key is not a valid HyperLogLog string value.",
        Fault::Corrupt => "INVALIDOBJ Corrupted HLL object detected",
    })
}

#[inline]
fn checked(string: &[u8]) -> Result<HyperLogLog<'_>> {
    HyperLogLog::new(string).map_err(refusal)
}

fn pfadd(cx: &mut Context, mut args: Args) -> Result<()> {
    let max_sparse_len = cx.settings().hll_sparse_max_bytes;
    let mut string = cx.keys.write_or_create::<Str>(args.key()?)?;
    if string.is_new() {
        string.set_packed(EMPTY);
    }
    let is_changed = hyperloglog::add(&mut string, args, max_sparse_len).map_err(refusal)? || string.is_new();
    if is_changed {
        string.changed(PFADD);
    }
    cx.reply.flag(is_changed);
    Ok(())
}

fn pfcount(cx: &mut Context, mut args: Args) -> Result<()> {
    let count = if args.len() == 1 { count_one(cx, args.key()?)? } else { gather(cx, &args.keys())?.count() };
    cx.reply.integer(count);
    Ok(())
}

/// The count is kept in the string until that changes.
fn count_one(cx: &mut Context, key: Key) -> Result<i64> {
    let counter = checked(cx.keys.read::<Str>(key)?.map_or(EMPTY, StrRef::bytes))?;
    if let Some(count) = counter.cached_count() {
        return Ok(count);
    }
    let count = counter.count().map_err(refusal)?;
    if let Some(mut string) = cx.keys.write::<Str>(key)? {
        hyperloglog::cache_count(&mut string, count);
        string.changed_quietly();
    }
    Ok(count)
}

fn gather(cx: &mut Context, keys: &[Key]) -> Result<Union> {
    let mut union = Union::default();
    for &key in keys {
        if let Some(string) = cx.keys.read::<Str>(key)? {
            union.add(checked(string.bytes())?).map_err(refusal)?;
        }
    }
    Ok(union)
}

fn pfmerge(cx: &mut Context, args: Args) -> Result<()> {
    let (keys, max_sparse_len) = (args.keys(), cx.settings().hll_sparse_max_bytes);
    let union = gather(cx, &keys)?;
    let mut target = cx.keys.write_or_create::<Str>(keys[0])?;
    let old = checked(if target.is_new() { EMPTY } else { target.view().bytes() })?;
    let merged = union.into_string(old, max_sparse_len);
    target.set_payload(Str::owned_payload(merged));
    target.changed(PFADD);
    cx.reply.ok();
    Ok(())
}

fn pfdebug(cx: &mut Context, mut args: Args) -> Result<()> {
    let (action, key) = (Word::new(args.bytes()?), args.key()?);
    let mut string = cx.keys.write::<Str>(key)?.ok_or(Error::Message("The specified key does not exist"))?;
    let counter = checked(string.view().bytes())?;
    match &*action {
        b"ENCODING" => cx.reply.status(if counter.is_dense() { "dense" } else { "sparse" }),
        b"DECODE" => {
            let runs = counter.runs().ok_or(Error::Message("HLL encoding is not sparse"))?.map_err(refusal)?;
            cx.reply.bulk(runs.into_iter().map(describe).collect::<Vec<_>>().join(" "));
        }
        b"GETREG" => {
            let mut union = Union::default();
            union.add(counter).map_err(refusal)?;
            let registers = union.registers();
            cx.reply.array(registers.len());
            registers.iter().for_each(|&register| cx.reply.integer(register.into()));
        }
        b"TODENSE" => {
            cx.reply.flag(!counter.is_dense());
            let dense = counter.to_dense().map_err(refusal)?;
            string.set_payload(Str::owned_payload(dense));
            string.changed_quietly();
        }
        _ => return Err(Error::text(format!("ERR Unknown PFDEBUG subcommand '{}'", quoted(action.raw)))),
    }
    Ok(())
}

fn describe(run: Run) -> String {
    match run {
        Run { value: 0, len, width: 1 } => format!("z:{len}"),
        Run { value: 0, len, .. } => format!("Z:{len}"),
        Run { value, len, .. } => format!("v:{value},{len}"),
    }
}

fn pfselftest(cx: &mut Context, _: Args) -> Result<()> {
    if !hyperloglog::passes_self_test() {
        return Err(Error::Message("TESTFAILED the counts are not as expected"));
    }
    cx.reply.ok();
    Ok(())
}
