//! Setting and reading the time to live of keys.

use store::{Deadline, UnixMillis};

use super::prelude::*;
use super::ttl::{Condition, Unit};
use keyspace::{EffectLog, Writer};
use services::error::quoted;

declare! { Generic:
    /// Sets a key's time to live in seconds.
    "expire" -3 [WRITE FAST] [UPDATE.at(1)] => Data(|cx, args| expire(cx, args, Unit::Seconds));
    /// Sets a key's time to live in milliseconds.
    "pexpire" -3 [WRITE FAST] [UPDATE.at(1)] => Data(|cx, args| expire(cx, args, Unit::Millis));
    /// Makes a key expire at a Unix time in seconds.
    "expireat" -3 [WRITE FAST] [UPDATE.at(1)] => Data(|cx, args| expire(cx, args, Unit::UnixSeconds));
    /// Makes a key expire at a Unix time in milliseconds.
    "pexpireat" -3 [WRITE FAST] [UPDATE.at(1)] => Data(|cx, args| expire(cx, args, Unit::UnixMillis));
    /// Returns the seconds that a key has left.
    "ttl" 2 [READONLY FAST] [READ.at(1)] => Data(|cx, args| ttl(cx, args, Unit::Seconds));
    /// Returns the milliseconds that a key has left.
    "pttl" 2 [READONLY FAST] [READ.at(1)] => Data(|cx, args| ttl(cx, args, Unit::Millis));
    /// Returns when a key expires, in Unix seconds.
    "expiretime" 2 [READONLY FAST] [READ.at(1)] => Data(|cx, args| ttl(cx, args, Unit::UnixSeconds));
    /// Returns when a key expires, in Unix milliseconds.
    "pexpiretime" 2 [READONLY FAST] [READ.at(1)] => Data(|cx, args| ttl(cx, args, Unit::UnixMillis));
    /// Takes away a key's time to live.
    "persist" 2 [WRITE FAST] [UPDATE.at(1)] => Data(persist);
}

fn expire(cx: &mut Context, mut args: Args, unit: Unit) -> Result<()> {
    let (key, mut amount) = (args.key()?, args.split(1)?);
    let mut condition = Condition::default();
    while let Some(word) = args.option() {
        if !condition.add(&word) {
            return Err(Error::text(format!("ERR Unsupported option {}", quoted(word.raw))));
        }
    }
    if condition.if_none && (condition.if_some || condition.if_later || condition.if_earlier) {
        return Err(Error::Message("NX and XX, GT or LT options at the same time are not compatible"));
    } else if condition.if_later && condition.if_earlier {
        return Err(Error::Message("GT and LT options at the same time are not compatible"));
    }
    let (time, horizon, log) = (unit.time(cx, amount.integer()?)?, cx.keys.horizon(), cx.keys.rewrite());
    let writer = cx.keys.write_any(key).filter(|writer| condition.allows(writer.entry().deadline, time));
    cx.reply.flag(writer.map(|writer| expire_at(writer, time, horizon, log)).is_some());
    Ok(())
}

/// A time that has come deletes the key.
pub fn expire_at<T>(mut writer: Writer<T>, time: UnixMillis, horizon: UnixMillis, log: Option<EffectLog>) {
    if time <= horizon {
        log.into_iter().for_each(|log| log.delete(writer.entry().key));
        return writer.delete();
    }
    log.into_iter().for_each(|log| log.expire_at(writer.entry().key, time));
    writer.set_deadline(Deadline::at(time));
    writer.changed(Event::EXPIRE);
}

/// Returns whether the key had a deadline.
pub fn remove_deadline<T>(mut writer: Writer<T>, log: Option<EffectLog>) -> bool {
    let had_one = writer.entry().deadline.is_set();
    if had_one {
        log.into_iter().for_each(|log| _ = log.command("PERSIST", writer.entry().key));
        writer.set_deadline(Deadline::NEVER);
        writer.changed(Event::PERSIST);
    }
    had_one
}

fn ttl(cx: &mut Context, mut args: Args, unit: Unit) -> Result<()> {
    let now = cx.now();
    let deadline = cx.keys.inspect(args.key()?).map(|(store, at)| store.entry(at).deadline.time());
    cx.reply.integer(deadline.map_or(-2, |time| time.map_or(-1, |time| unit.express(time, now))));
    Ok(())
}

fn persist(cx: &mut Context, mut args: Args) -> Result<()> {
    cx.reply.flag(cx.keys.write_any(args.key()?).is_some_and(|writer| remove_deadline(writer, None)));
    Ok(())
}
