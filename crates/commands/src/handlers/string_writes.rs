//! Replacing strings, with or without a condition.

use smallvec::SmallVec;
use store::types::Type;
use store::types::string::Str;
use store::{Deadline, Kind, Record, UnixMillis};

use super::keys::delete_plainly;
use super::prelude::*;
use super::strings::{digest_of, reply_string};
use super::ttl::Unit;
use keyspace::{EffectLog, Keyspace};
use services::spec::Needs;
use services::spec::key_use::READ_UPDATE;
use services::words::Word;
use services::words::Words;

declare! { String:
    /// Sets a string, with an optional condition and time to live.
    "set" -3 [WRITE DENYOOM BRIEF ADOPTS] [UPDATE.at(1)] => Data(set), needs: Some(needs_of_set);
    /// Sets a string if the key does not exist.
    "setnx" 3 [WRITE DENYOOM FAST ADOPTS] [CREATE.at(1)] => Data(msetnx);
    /// Sets a string and its time to live in seconds.
    "setex" 4 [WRITE DENYOOM BRIEF ADOPTS] [OVERWRITE.at(1)] => Data(|cx, args| setex(cx, args, Unit::Seconds));
    /// Sets a string and its time to live in milliseconds.
    "psetex" 4 [WRITE DENYOOM BRIEF ADOPTS] [OVERWRITE.at(1)] => Data(|cx, args| setex(cx, args, Unit::Millis));
    /// Sets a string and returns the old one.
    "getset" 3 [WRITE DENYOOM FAST ADOPTS] [READ_UPDATE.at(1)] => Data(getset);
    /// Sets several strings at once.
    "mset" -3 [WRITE DENYOOM BRIEF] [OVERWRITE.range(1, -1, 2)] => Data(mset), merge: Some(Merge::Ok);
    /// Sets several strings if none of the keys exists.
    "msetnx" -3 [WRITE DENYOOM BRIEF] [CREATE.range(1, -1, 2)] => Data(msetnx);
    /// Sets several strings with one condition and time to live.
    "msetex" -4 [WRITE DENYOOM BRIEF] [OVERWRITE.counted(1, 2)] => Data(msetex);
    /// Deletes a key, optionally only if its value passes a test.
    "delex" -2 [WRITE FAST] [DELETE.at(1)] => Data(delex);
    /// Deletes a string if it has the given value.
    "delifeq" 3 [WRITE FAST] [READ_DELETE.at(1)] => Data(delifeq);
}

fn needs_of_set(words: Words) -> Needs {
    let reveals = |word| *Word::new(word) == *b"GET";
    if words.iter().skip(3).any(reveals) { Needs::KeyUse(READ_UPDATE) } else { Needs::Nothing }
}

const SET: Event = Event::string("set");

#[derive(Clone, Copy, PartialEq, Eq)]
enum Test {
    Absent,
    Present,
    Equal,
    NotEqual,
    DigestEqual,
    DigestNotEqual,
}

impl Test {
    fn of_option(word: &[u8]) -> Option<Self> {
        Some(match word {
            b"NX" => Self::Absent,
            b"XX" => Self::Present,
            b"IFEQ" => Self::Equal,
            b"IFNE" => Self::NotEqual,
            b"IFDEQ" => Self::DigestEqual,
            b"IFDNE" => Self::DigestNotEqual,
            _ => return None,
        })
    }

    fn has_operand(self) -> bool {
        !matches!(self, Self::Absent | Self::Present)
    }

    fn passes(self, keys: &mut Keyspace, key: Key, operand: &[u8]) -> Result<bool> {
        let Some(entry) = keys.peek_any(key) else {
            return Ok(matches!(self, Self::Absent | Self::NotEqual | Self::DigestNotEqual));
        };
        if !self.has_operand() {
            return Ok(self == Self::Present);
        } else if entry.kind != Kind::String {
            return Err(Error::WrongType);
        }
        let value = Str::view(entry.value).bytes();
        let is_equal = match self {
            Self::Equal | Self::NotEqual => value == operand,
            _ if operand.len() == 16 => digest_of(value).eq_ignore_ascii_case(operand),
            _ => return Err(Error::Message("must be exactly 16 hexadecimal characters")),
        };
        Ok(is_equal == matches!(self, Self::Equal | Self::DigestEqual))
    }
}

#[derive(Clone, Copy)]
enum Lifetime {
    Forever,
    Unchanged,
    Until(UnixMillis),
}

/// The options of SET and MSETEX.
struct Options<'a> {
    test: Option<(Test, &'a [u8])>,
    /// NX or XX, where it follows a test of the value.
    second_test: Option<Test>,
    lifetime: Lifetime,
    returns_old: bool,
}

impl<'a> Options<'a> {
    fn parse(cx: &mut Context, mut args: Args<'a>, is_for_one_key: bool) -> Result<Self> {
        let mut options = Self { test: None, second_test: None, lifetime: Lifetime::Forever, returns_old: false };
        let (mut ttl, mut keeps_ttl) = (None::<(Unit, &[u8])>, false);
        while let Some(word) = args.option() {
            if let Some(unit) = Unit::of_option(&word) {
                if keeps_ttl || ttl.replace((unit, args.bytes()?)).is_some_and(|(earlier, _)| earlier != unit) {
                    return Err(Error::Syntax);
                }
            } else if let Some(test) = Test::of_option(&word).filter(|test| is_for_one_key || !test.has_operand()) {
                let operand = if test.has_operand() { args.bytes()? } else { &[] };
                match (options.test, options.second_test) {
                    (Some((first, _)), second)
                        if first.has_operand() && !test.has_operand() && second.is_none_or(|it| it == test) =>
                    {
                        options.second_test = Some(test)
                    }
                    (first, None) if first.is_none_or(|(first, _)| first == test) => {
                        options.test = Some((test, operand))
                    }
                    _ => return Err(Error::Syntax),
                }
            } else {
                match &*word {
                    b"KEEPTTL" if ttl.is_none() => (keeps_ttl, options.lifetime) = (true, Lifetime::Unchanged),
                    b"GET" if is_for_one_key => options.returns_old = true,
                    _ => return Err(Error::Syntax),
                }
            }
        }
        if let Some((unit, amount)) = ttl {
            let time = unit.positive_time(cx, amount)?;
            options.lifetime = Lifetime::Until(if options.test.is_none() { unit.jittered(cx, time) } else { time });
        }
        Ok(options)
    }

    fn allow(&self, keys: &mut Keyspace, key: Key) -> Result<bool> {
        let Some((test, operand)) = self.test else { return Ok(true) };
        Ok(self.second_test.map_or(Ok(true), |it| it.passes(keys, key, b""))? && test.passes(keys, key, operand)?)
    }
}

#[inline(always)]
fn store(cx: &mut Context, key: Key, value: &[u8], lifetime: Lifetime) {
    let string = Str::record_within(cx.request, value);
    store_announcing(&mut cx.keys, key, string, lifetime, [SET, Event::EXPIRE]);
    if let Some(log) = cx.keys.rewrite().filter(|_| cx.keys.env.local.has_changed.get()) {
        log_set(log, key, value, lifetime, cx.keys.horizon());
    }
}

/// Whatever the command and its conditions were, a replica gets a plain SET.
#[inline(never)]
fn log_set(log: EffectLog, key: Key, value: &[u8], lifetime: Lifetime, horizon: UnixMillis) {
    match lifetime {
        Lifetime::Forever => _ = log.command("SET", key.name).word(value),
        Lifetime::Unchanged => _ = log.command("SET", key.name).word(value).word("KEEPTTL"),
        Lifetime::Until(time) if time <= horizon => log.delete(key.name),
        Lifetime::Until(time) => _ = log.command("SET", key.name).word(value).word("PXAT").integer(time.0),
    }
}

/// `timed_events` are those of a write with a deadline, whose order differs between SET and MSETEX.
#[inline(always)]
fn store_announcing(keys: &mut Keyspace, key: Key, string: Record, lifetime: Lifetime, timed_events: [Event; 2]) {
    let deadline = match lifetime {
        Lifetime::Forever => Deadline::NEVER,
        Lifetime::Unchanged => keys.peek_any(key).map_or(Deadline::NEVER, |entry| entry.deadline),
        Lifetime::Until(time) if time <= keys.horizon() => {
            keys.delete(key);
            return;
        }
        Lifetime::Until(time) => Deadline::at(time),
    };
    let writer = keys.put(key, string.expiring(deadline));
    match lifetime {
        Lifetime::Until(_) => timed_events.into_iter().for_each(|event| writer.announce(event)),
        _ => writer.announce(SET),
    }
}

fn set(cx: &mut Context, mut args: Args) -> Result<()> {
    let (key, value) = (args.key()?, args.bytes()?);
    let options = Options::parse(cx, args, true)?;
    if options.returns_old {
        reply_string(cx.reply, cx.keys.read::<Str>(key)?);
    }
    let is_allowed = options.allow(&mut cx.keys, key)?;
    if is_allowed {
        store(cx, key, value, options.lifetime);
    }
    match (options.returns_old, is_allowed) {
        (false, true) => cx.reply.ok(),
        (false, false) => cx.reply.null(),
        (true, _) => {}
    }
    Ok(())
}

fn setex(cx: &mut Context, mut args: Args, unit: Unit) -> Result<()> {
    let (key, time) = (args.key()?, unit.positive_time(cx, args.bytes()?)?);
    let time = unit.jittered(cx, time);
    store(cx, key, args.bytes()?, Lifetime::Until(time));
    cx.reply.ok();
    Ok(())
}

fn getset(cx: &mut Context, mut args: Args) -> Result<()> {
    let key = args.key()?;
    reply_string(cx.reply, cx.keys.read::<Str>(key)?);
    store(cx, key, args.bytes()?, Lifetime::Forever);
    Ok(())
}

/// Stores all the pairs if all pass the test, and returns whether they did.
fn store_all(cx: &mut Context, mut pairs: Args, test: Option<Test>, lifetime: Lifetime) -> Result<bool> {
    if !pairs.len().is_multiple_of(2) {
        return Err(Error::WrongArity);
    }
    let (names, values): (SmallVec<[Key; 8]>, SmallVec<[&[u8]; 8]>) =
        std::iter::from_fn(|| pairs.key().ok().zip(pairs.next())).unzip();
    if let Some(test) = test {
        for &key in &names {
            if !test.passes(&mut cx.keys, key, b"")? {
                return Ok(false);
            }
        }
    }
    let mut values = values.into_iter();
    cx.keys.for_each(&names, |keys, key| {
        let string = Str::record_within(cx.request, values.next().unwrap_or_default());
        store_announcing(keys, key, string, lifetime, [Event::EXPIRE, SET])
    });
    Ok(true)
}

fn mset(cx: &mut Context, args: Args) -> Result<()> {
    store_all(cx, args, None, Lifetime::Forever)?;
    cx.reply.ok();
    Ok(())
}

fn msetnx(cx: &mut Context, args: Args) -> Result<()> {
    let is_stored = store_all(cx, args, Some(Test::Absent), Lifetime::Forever)?;
    cx.reply.flag(is_stored);
    Ok(())
}

fn msetex(cx: &mut Context, mut args: Args) -> Result<()> {
    const INVALID: &str = "invalid numkeys value";
    let count = i32::try_from(args.at_least(1, INVALID)?).map_err(|_| Error::Message(INVALID))?;
    let mut pairs = args.split(2 * count as usize).map_err(|_| Error::Message("wrong number of key-value pairs"))?;
    let Options { test, lifetime, .. } = Options::parse(cx, args, false)?;
    let is_stored = store_all(cx, pairs.clone(), test.map(|(test, _)| test), lifetime)?;
    if let Some(log) = cx.keys.rewrite().filter(|_| is_stored) {
        while let Some((key, value)) = pairs.key().ok().zip(pairs.next()) {
            log_set(log, key, value, lifetime, cx.keys.horizon());
        }
    }
    cx.reply.flag(is_stored);
    Ok(())
}

fn delex(cx: &mut Context, mut args: Args) -> Result<()> {
    let key = args.key()?;
    if !matches!(args.len(), 0 | 2) {
        return Err(Error::WrongArity);
    }
    let condition = args.option();
    let entry = if condition.is_some() { cx.keys.read_any(key) } else { cx.keys.peek_any(key) };
    let passes = match (condition, entry.map(|entry| entry.kind)) {
        (Some(word), Some(Kind::String)) => {
            let test = Test::of_option(&word).filter(|test| test.has_operand());
            let test = test.ok_or(Error::Message("Invalid condition. Use IFEQ, IFNE, IFDEQ, or IFDNE"))?;
            test.passes(&mut cx.keys, key, args.bytes()?)?
        }
        (Some(_), Some(_)) => return Err(Error::Message("Key should be of string type if conditions are specified")),
        (_, kind) => kind.is_some(),
    };
    cx.reply.flag(passes && delete_plainly(&mut cx.keys, key));
    Ok(())
}

fn delifeq(cx: &mut Context, mut args: Args) -> Result<()> {
    let key = args.key()?;
    cx.reply.flag(Test::Equal.passes(&mut cx.keys, key, args.bytes()?)? && delete_plainly(&mut cx.keys, key));
    Ok(())
}
