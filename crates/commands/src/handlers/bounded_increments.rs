//! INCREX: a counter with bounds and a time to live, as a rate limit needs.

use resp::Reply;
use resp::number::parse_integer;
use store::types::string::Str;

use super::expiry::{expire_at, remove_deadline};
use super::keys::delete_plainly;
use super::long_double::LongDouble;
use super::prelude::*;
use super::ttl::Unit;

declare! { String:
    /// Adds to a number within bounds, and can set its time to live.
    "increx" -2 [WRITE DENYOOM FAST] [READ_UPDATE.at(1)] => Data(increx);
}

/// The two kinds of counter.
trait Number: Copy + PartialOrd + ToString {
    const ZERO: Self;
    const EVENT: Event;
    /// What a text that does not parse is not.
    const KIND: &str;
    const NOT_ONE: Error;
    const TOO_FAR: &str;

    fn parse(text: &[u8]) -> Option<Self>;
    fn extremes() -> [Self; 2];
    fn plus(self, other: Self) -> Option<Self>;
    fn minus(self, other: Self) -> Option<Self>;
    fn write(self, reply: &mut Reply);

    fn parse_option(text: &[u8], name: &str) -> Result<Self> {
        Self::parse(text).ok_or_else(|| Error::text(format!("ERR {name} is not {}", Self::KIND)))
    }
}

impl Number for i64 {
    const ZERO: Self = 0;
    const EVENT: Event = Event::string("incrby");
    const KIND: &str = "an integer or out of range";
    const NOT_ONE: Error = Error::NotInteger;
    const TOO_FAR: &str = "applied increment would overflow";

    fn parse(text: &[u8]) -> Option<Self> {
        parse_integer(text)
    }
    fn extremes() -> [Self; 2] {
        [Self::MIN, Self::MAX]
    }
    fn plus(self, other: Self) -> Option<Self> {
        self.checked_add(other)
    }
    fn minus(self, other: Self) -> Option<Self> {
        self.checked_sub(other)
    }
    fn write(self, reply: &mut Reply) {
        reply.integer(self);
    }
}

impl Number for LongDouble {
    const ZERO: Self = Self::ZERO;
    const EVENT: Event = Event::string("incrbyfloat");
    const KIND: &str = "a valid float";
    const NOT_ONE: Error = Error::NotFloat;
    const TOO_FAR: &str = "applied increment would be Infinity";

    fn parse(text: &[u8]) -> Option<Self> {
        Self::parse(text)
    }
    fn extremes() -> [Self; 2] {
        Self::extremes()
    }
    fn plus(self, other: Self) -> Option<Self> {
        self.add(other)
    }
    fn minus(self, other: Self) -> Option<Self> {
        self.subtract(other)
    }
    fn write(self, reply: &mut Reply) {
        if reply.is_resp3() { reply.double_text(self.to_string().as_bytes()) } else { reply.bulk(self.to_string()) }
    }
}

#[derive(Default)]
struct Options<'a> {
    /// The lower and the upper. Their kind is known only once all options are read.
    bounds: [Option<&'a [u8]>; 2],
    /// A sum beyond a bound becomes that bound. Otherwise it changes nothing.
    saturates: bool,
    ttl: Option<(Unit, &'a [u8])>,
    only_if_no_ttl: bool,
    persists: bool,
}

fn increx(cx: &mut Context, mut args: Args) -> Result<()> {
    let (key, mut options, mut integer, mut float) = (args.key()?, Options::default(), None, None);
    while let Some(word) = args.option() {
        let (has_step, has_lifetime) =
            (integer.is_some() || float.is_some(), options.ttl.is_some() || options.persists);
        match &*word {
            b"BYINT" if !has_step => integer = Some(i64::parse_option(args.bytes()?, "Increment")?),
            b"BYFLOAT" if !has_step => {
                let step = Some(LongDouble::parse_option(args.bytes()?, "Increment")?).filter(|step| step.is_finite());
                float = Some(step.ok_or(Error::Message("BYFLOAT increment cannot be Infinity"))?);
            }
            b"LBOUND" if options.bounds[0].is_none() => options.bounds[0] = Some(args.bytes()?),
            b"UBOUND" if options.bounds[1].is_none() => options.bounds[1] = Some(args.bytes()?),
            b"SATURATE" if !options.saturates => options.saturates = true,
            b"ENX" if !options.only_if_no_ttl && !options.persists => options.only_if_no_ttl = true,
            b"PERSIST" if !has_lifetime && !options.only_if_no_ttl => options.persists = true,
            word => {
                options.ttl =
                    Some((Unit::of_option(word).filter(|_| !has_lifetime).ok_or(Error::Syntax)?, args.bytes()?))
            }
        }
    }
    match float {
        Some(step) => add(cx, key, step, &options),
        None => add(cx, key, integer.unwrap_or(1), &options),
    }
}

fn add<N: Number>(cx: &mut Context, key: Key, step: N, options: &Options) -> Result<()> {
    let bound =
        |index: usize, name| options.bounds[index].map_or(Ok(N::extremes()[index]), |it| N::parse_option(it, name));
    let (lower, upper, horizon) = (bound(0, "LBOUND")?, bound(1, "UBOUND")?, cx.keys.horizon());
    if lower > upper {
        return Err(Error::Message("LBOUND can't be greater than UBOUND"));
    } else if options.only_if_no_ttl && options.ttl.is_none() {
        return Err(Error::Message("ENX flag requires an expiration"));
    }
    let time = options.ttl.map(|(unit, amount)| unit.positive_time(cx, amount)).transpose()?;
    let old = cx.keys.peek::<Str>(key)?.map_or(Some(N::ZERO), |string| N::parse(string.bytes())).ok_or(N::NOT_ONE)?;
    if old.plus(N::ZERO).is_none() {
        return Err(Error::Message("value cannot be Infinity"));
    }
    let new = match old.plus(step) {
        Some(sum) if (lower..=upper).contains(&sum) => Some(sum),
        Some(sum) => options.saturates.then_some(if sum > upper { upper } else { lower }),
        None => options.saturates.then_some(if step > N::ZERO { upper } else { lower }),
    };
    let applied = new.unwrap_or(old).minus(old).ok_or(Error::Message(N::TOO_FAR))?;
    cx.reply.array(2);
    new.unwrap_or(old).write(cx.reply);
    applied.write(cx.reply);
    let Some(new) = new else { return Ok(()) };

    let has_ttl = cx.keys.peek_any(key).is_some_and(|entry| entry.deadline.is_set());
    let time = time.filter(|_| !(options.only_if_no_ttl && has_ttl));
    if time.is_some_and(|time| time <= horizon) {
        delete_plainly(&mut cx.keys, key);
        return Ok(());
    }
    let (text, log) = (new.to_string(), cx.keys.rewrite());
    let mut string = cx.keys.write_or_create::<Str>(key)?;
    string.set_packed(text.as_bytes());
    log.into_iter().for_each(|log| _ = log.command("SET", key.name).word(&text).word("KEEPTTL"));
    string.changed(N::EVENT);
    match time {
        Some(time) => expire_at(string, time, horizon, log),
        None if options.persists => _ = remove_deadline(string, log),
        None => {}
    }
    Ok(())
}
