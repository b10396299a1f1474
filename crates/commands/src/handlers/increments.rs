//! Strings as counters.

use resp::number::parse_integer;
use store::types::string::Str;

use super::long_double::LongDouble;
use super::prelude::*;

declare! { String:
    /// Adds 1 to an integer.
    "incr" 2 [WRITE DENYOOM FAST] [READ_UPDATE.at(1)] => Data(|cx, mut args| add(cx, args.key()?, 1));
    /// Takes 1 from an integer.
    "decr" 2 [WRITE DENYOOM FAST] [READ_UPDATE.at(1)] => Data(|cx, mut args| add(cx, args.key()?, -1));
    /// Adds to an integer.
    "incrby" 3 [WRITE DENYOOM FAST] [READ_UPDATE.at(1)] => Data(|cx, mut args| add(cx, args.key()?, args.integer()?));
    /// Takes from an integer.
    "decrby" 3 [WRITE DENYOOM FAST] [READ_UPDATE.at(1)] => Data(decrby);
    /// Adds to a decimal number.
    "incrbyfloat" 3 [WRITE DENYOOM FAST] [READ_UPDATE.at(1)] => Data(incrbyfloat);
}

fn add(cx: &mut Context, key: Key, step: i64) -> Result<()> {
    let mut string = cx.keys.write_or_create::<Str>(key)?;
    let value = if string.is_new() { 0 } else { parse_integer(string.view().bytes()).ok_or(Error::NotInteger)? };
    let sum = value.checked_add(step).ok_or(Error::Overflow)?;
    string.set_packed(itoa::Buffer::new().format(sum).as_bytes());
    string.changed(Event::string("incrby"));
    cx.reply.integer(sum);
    Ok(())
}

fn decrby(cx: &mut Context, mut args: Args) -> Result<()> {
    add(cx, args.key()?, args.integer()?.checked_neg().ok_or(Error::Message("decrement would overflow"))?)
}

fn incrbyfloat(cx: &mut Context, mut args: Args) -> Result<()> {
    let (key, log) = (args.key()?, cx.keys.rewrite());
    let mut string = cx.keys.write_or_create::<Str>(key)?;
    let value = if string.is_new() { Some(LongDouble::ZERO) } else { LongDouble::parse(string.view().bytes()) };
    let (value, step) = value.zip(LongDouble::parse(args.bytes()?)).ok_or(Error::NotFloat)?;
    let sum = value.add(step).ok_or(Error::NotFinite)?.to_string();
    string.set_packed(sum.as_bytes());
    string.changed(Event::string("incrbyfloat"));
    log.into_iter().for_each(|log| _ = log.command("SET", key.name).word(&sum).word("KEEPTTL"));
    cx.reply.bulk(sum);
    Ok(())
}
