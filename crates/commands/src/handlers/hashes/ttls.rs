//! TTLs on the fields of hashes.

use store::types::Element;
use store::types::hash::Hash;
use store::{Deadline, UnixMillis};

use super::{HDEL, HSET, event, limits, only_fields, repeat, take_fields, write_value};
use crate::handlers::collection::write_each;
use crate::handlers::prelude::*;
use crate::handlers::ttl::{Condition, Unit};
use crate::replication::effects::log_field;
use keyspace::EffectLog;
use services::error::quoted;
use services::words::Word;

declare! { Hash:
    /// Sets the TTL of fields, in seconds.
    "hexpire" -6 [WRITE FAST] [UPDATE.at(1)] => Data(|cx, args| expire(cx, args, Unit::Seconds)), element: Some(5);
    /// Sets the TTL of fields, in milliseconds.
    "hpexpire" -6 [WRITE FAST] [UPDATE.at(1)] => Data(|cx, args| expire(cx, args, Unit::Millis)), element: Some(5);
    /// Makes fields expire at a Unix time in seconds.
    "hexpireat" -6 [WRITE FAST] [UPDATE.at(1)]
        => Data(|cx, args| expire(cx, args, Unit::UnixSeconds)), element: Some(5);
    /// Makes fields expire at a Unix time in milliseconds.
    "hpexpireat" -6 [WRITE FAST] [UPDATE.at(1)]
        => Data(|cx, args| expire(cx, args, Unit::UnixMillis)), element: Some(5);
    /// Returns the TTL of fields, in seconds.
    "httl" -5 [READONLY FAST] [READ.at(1)] => Data(|cx, args| report(cx, args, Unit::Seconds)), element: Some(4);
    /// Returns the TTL of fields, in milliseconds.
    "hpttl" -5 [READONLY FAST] [READ.at(1)] => Data(|cx, args| report(cx, args, Unit::Millis)), element: Some(4);
    /// Returns when fields expire, as a Unix time in seconds.
    "hexpiretime" -5 [READONLY FAST] [READ.at(1)]
        => Data(|cx, args| report(cx, args, Unit::UnixSeconds)), element: Some(4);
    /// Returns when fields expire, as a Unix time in milliseconds.
    "hpexpiretime" -5 [READONLY FAST] [READ.at(1)]
        => Data(|cx, args| report(cx, args, Unit::UnixMillis)), element: Some(4);
    /// Removes the TTL of fields.
    "hpersist" -5 [WRITE FAST] [UPDATE.at(1)] => Data(hpersist), element: Some(4);
    /// Returns the values of fields, and sets or removes their TTL.
    "hgetex" -5 [WRITE FAST] [READ_UPDATE.at(1)] => Data(hgetex), element: Some(6);
    /// Sets fields together with their TTL.
    "hsetex" -6 [WRITE DENYOOM FAST] [UPDATE.at(1)] => Data(hsetex), element: Some(6);
}

const HEXPIRE: Event = event("hexpire");
const HPERSIST: Event = event("hpersist");

// What a reply says of each field.
const NO_FIELD: i64 = -2;
const NO_TTL: i64 = -1;
const CONDITION_NOT_MET: i64 = 0;
const CHANGED: i64 = 1;
const DELETED: i64 = 2;

/// The last time that Redis accepts for a field.
const LATEST: i64 = (1 << 46) - 1;

fn read_time(cx: &mut Context, args: &mut Args, unit: Unit) -> Result<UnixMillis> {
    let amount = args.integer()?;
    if amount < 0 {
        return Err(Error::Message("invalid expire time, must be >= 0"));
    }
    Some(unit.time(cx, amount)?).filter(|time| time.0 <= LATEST).ok_or(Error::InvalidExpireTime)
}

/// Reads `FIELDS count ...`, with `width` arguments for each field, and passes each word around that to `option`.
fn fields_and_options<'a>(
    mut args: Args<'a>,
    width: usize,
    read_count: impl Fn(&mut Args) -> Result<usize>,
    mut option: impl FnMut(&Word, &mut Args) -> Result<bool>,
) -> Result<Args<'a>> {
    let mut fields = None;
    while let Some(word) = args.option() {
        if *word != *b"FIELDS" {
            if !option(&word, &mut args)? {
                return Err(Error::text(format!("ERR unknown argument: {}", quoted(word.raw))));
            }
        } else if fields.is_some() {
            return Err(Error::Message("FIELDS keyword specified multiple times"));
        } else {
            let len = read_count(&mut args)? * width;
            fields = Some(args.split(len).map_err(|_| Error::Message("wrong number of arguments"))?);
        }
    }
    fields.ok_or(Error::Message("missing FIELDS argument"))
}

fn field_count(args: &mut Args, message: &'static str) -> Result<usize> {
    let count = args.at_least(1, message).ok().filter(|&count| count <= i32::MAX as usize);
    count.ok_or(Error::Message(message))
}

fn fields_and_condition(args: Args<'_>) -> Result<(Args<'_>, Condition)> {
    let read_count = |args: &mut Args| match args.len() {
        ..2 => Err(Error::Message("FIELDS requires at least numfields and one field argument")),
        _ => field_count(args, "Parameter `numFields` should be greater than 0"),
    };
    let mut condition = Condition::default();
    let fields = fields_and_options(args, 1, read_count, |word, _| Ok(condition.add(word)))?;
    let Condition { if_none, if_some, if_later, if_earlier } = condition;
    if [if_none, if_some, if_later, if_earlier].into_iter().filter(|&is_given| is_given).count() > 1 {
        return Err(Error::Message("Multiple condition flags specified"));
    }
    Ok((fields, condition))
}

/// Logs that these fields have got a deadline, or have lost theirs, or are gone because it has come.
fn log_deadline(log: Option<EffectLog>, key: Key, fields: &[&[u8]], time: Option<UnixMillis>, horizon: UnixMillis) {
    let Some(log) = log.filter(|_| !fields.is_empty()) else { return };
    let mut effect = log.begin();
    match time {
        Some(time) if time <= horizon => effect.word("HDEL").word(key.name),
        Some(time) => effect.word("HPEXPIREAT").word(key.name).integer(time.0).word("FIELDS").integer(fields.len()),
        None => effect.word("HPERSIST").word(key.name).word("FIELDS").integer(fields.len()),
    }
    .words(fields);
}

type Changed<'a> = smallvec::SmallVec<[&'a [u8]; 8]>;

fn expire(cx: &mut Context, mut args: Args, unit: Unit) -> Result<()> {
    let (now, limits, log) = (cx.keys.horizon(), limits(cx.settings()), cx.keys.rewrite());
    let (key, time) = (args.key()?, read_time(cx, &mut args, unit));
    let (hash, time, (fields, condition)) = (cx.keys.write::<Hash>(key)?, time?, fields_and_condition(args)?);
    let Some(mut hash) = hash else {
        repeat(cx.reply, fields.len(), |reply| reply.integer(NO_FIELD));
        return Ok(());
    };
    let (deadline, mut changed) = (Deadline::at(time), Changed::new());
    cx.reply.array(fields.len());
    for field in fields {
        let outcome = match hash.view().get(field) {
            None => NO_FIELD,
            Some(old) if !condition.allows(old.deadline, time) => CONDITION_NOT_MET,
            Some(_) if time <= now => {
                Hash::remove(&mut *hash, field);
                DELETED
            }
            Some(_) => {
                Hash::set_deadline(&mut *hash, field, deadline, limits);
                CHANGED
            }
        };
        changed.extend((outcome >= CHANGED).then_some(field));
        cx.reply.integer(outcome);
    }
    log_deadline(log, key, &changed, Some(time), now);
    if !changed.is_empty() {
        hash.changed(if time <= now { HDEL } else { HEXPIRE });
    }
    Ok(())
}

fn report(cx: &mut Context, mut args: Args, unit: Unit) -> Result<()> {
    let now = cx.now();
    let (hash, fields) = (cx.keys.read::<Hash>(args.key()?)?.unwrap_or_default(), only_fields(args)?);
    cx.reply.array(fields.len());
    for field in fields {
        cx.reply.integer(match hash.get(field).map(|field| field.deadline.time()) {
            None => NO_FIELD,
            Some(None) => NO_TTL,
            Some(Some(time)) => unit.express_rounded_up(time, now),
        });
    }
    Ok(())
}

fn hpersist(cx: &mut Context, mut args: Args) -> Result<()> {
    let limits = limits(cx.settings());
    let (hash, fields) = (cx.keys.write::<Hash>(args.key()?)?, only_fields(args)?);
    let Some(mut hash) = hash else {
        repeat(cx.reply, fields.len(), |reply| reply.integer(NO_FIELD));
        return Ok(());
    };
    let mut is_changed = false;
    cx.reply.array(fields.len());
    for field in fields {
        let outcome =
            hash.view().get(field).map_or(NO_FIELD, |old| if old.deadline.is_set() { CHANGED } else { NO_TTL });
        if outcome == CHANGED {
            Hash::set_deadline(&mut *hash, field, Deadline::NEVER, limits);
            is_changed = true;
        }
        cx.reply.integer(outcome);
    }
    if is_changed {
        hash.changed(HPERSIST);
    }
    Ok(())
}

/// The choice that HGETEX and HSETEX have between a time and one keyword.
struct TtlOption {
    keyword: &'static str,
    has_keyword: bool,
    time: Option<UnixMillis>,
    now: UnixMillis,
}

impl TtlOption {
    fn new(keyword: &'static str, now: UnixMillis) -> Self {
        Self { keyword, has_keyword: false, time: None, now }
    }

    /// Returns false if the word is another option.
    fn read(&mut self, cx: &mut Context, word: &Word, args: &mut Args) -> Result<bool> {
        let (unit, keyword) = (Unit::of_option(word), self.keyword);
        if unit.is_none() && **word != *keyword.as_bytes() {
            return Ok(false);
        }
        if self.has_keyword || self.time.is_some() {
            return Err(Error::text(format!(
                "ERR Only one of EX, PX, EXAT, PXAT or {keyword} arguments can be specified"
            )));
        }
        match unit {
            Some(_) if args.peek().is_none() => return Err(Error::Message("missing expire time")),
            Some(unit) => self.time = Some(read_time(cx, args, unit)?),
            None => self.has_keyword = true,
        }
        Ok(true)
    }

    fn has_come(&self) -> bool {
        self.time.is_some_and(|time| time <= self.now)
    }

    fn deadline(&self) -> Deadline {
        self.time.map_or(Deadline::NEVER, Deadline::at)
    }
}

fn counted_fields(args: &mut Args) -> Result<usize> {
    args.peek().ok_or(Error::WrongArity)?;
    field_count(args, "invalid number of fields")
}

fn hgetex(cx: &mut Context, mut args: Args) -> Result<()> {
    let (mut ttl, limits, env) = (TtlOption::new("PERSIST", cx.keys.horizon()), limits(cx.settings()), cx.keys.env);
    let (key, log) = (args.key()?, cx.keys.rewrite());
    let fields = fields_and_options(args, 1, counted_fields, |word, args| ttl.read(cx, word, args));
    let (hash, fields) = (cx.keys.write::<Hash>(key)?, fields?);
    let Some(mut hash) = hash else {
        repeat(cx.reply, fields.len(), |reply| reply.null());
        return Ok(());
    };
    if ttl.has_come() {
        return take_fields(cx.reply, &mut hash, fields, log);
    }
    cx.reply.array(fields.len());
    write_each(cx.reply, env, fields.clone(), |reply, field| write_value(reply, hash.view(), field))?;
    let mut changed = Changed::new();
    for field in fields {
        if hash.view().get(field).is_some_and(|old| ttl.time.is_some() || (ttl.has_keyword && old.deadline.is_set())) {
            Hash::set_deadline(&mut *hash, field, ttl.deadline(), limits);
            changed.push(field);
        }
    }
    log_deadline(log, key, &changed, ttl.time, ttl.now);
    if !changed.is_empty() {
        hash.changed(if ttl.has_keyword { HPERSIST } else { HEXPIRE });
    }
    Ok(())
}

fn hsetex(cx: &mut Context, mut args: Args) -> Result<()> {
    let (key, limits, log) = (args.key()?, limits(cx.settings()), cx.keys.rewrite());
    let (mut ttl, mut must_exist) = (TtlOption::new("KEEPTTL", cx.keys.horizon()), None);
    let mut pairs = fields_and_options(args, 2, counted_fields, |word, args| match &**word {
        b"FXX" | b"FNX" => match must_exist.replace(**word == *b"FXX") {
            None => Ok(true),
            Some(_) => Err(Error::Message("Only one of FXX or FNX arguments can be specified")),
        },
        _ => ttl.read(cx, word, args),
    })?;
    let (mut hash, mut fields) = (cx.keys.write_or_create::<Hash>(key)?, pairs.clone().step_by(2));
    if must_exist.is_some_and(|must_exist| fields.any(|field| hash.view().get(field).is_some() != must_exist)) {
        cx.reply.flag(false);
        return Ok(());
    }
    if let Some(log) = log.filter(|_| !ttl.has_keyword) {
        if !ttl.has_come() {
            log.command("HSET", key.name).words(pairs.clone());
        }
        log_deadline(ttl.time.and(Some(log)), key, &pairs.clone().step_by(2).collect::<Changed>(), ttl.time, ttl.now);
    }
    while let Some((field, value)) = pairs.next().zip(pairs.next()) {
        if ttl.has_come() {
            Hash::remove(&mut *hash, field);
        } else {
            let kept = ttl.has_keyword.then(|| hash.view().get(field)).flatten();
            let deadline = kept.map_or(ttl.deadline(), |old| old.deadline);
            let field = Element { key: field, value, deadline };
            Hash::insert(&mut *hash, field, limits);
            log.filter(|_| ttl.has_keyword).into_iter().for_each(|log| log_field(log, key.name, field));
        }
    }
    hash.changed(HSET);
    if ttl.time.is_some() {
        hash.announce(if ttl.has_come() { HDEL } else { HEXPIRE });
    }
    cx.reply.flag(true);
    Ok(())
}
