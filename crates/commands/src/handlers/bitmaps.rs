//! Strings as bitmaps, and as arrays of small integers.

use std::ops::Range;

use resp::Reply;
use resp::number::parse_integer;
use smallvec::SmallVec;
use store::types::bitmap::{self, Field, Operator, Overflow};
use store::types::string::{Str, StrRef};
use store::{Kind, Record, Slot};

use super::prelude::*;
use crate::replication::effects::log_value;
use keyspace::Keyspace;
use services::error::quoted;
use services::spec::Needs;
use services::spec::key_use::READ;
use services::words::Word;
use services::words::Words;

declare! { Bitmap:
    /// Returns the bit at an offset.
    "getbit" 3 [READONLY FAST] [READ.at(1)] => Data(getbit);
    /// Sets or clears the bit at an offset, and returns what it was.
    "setbit" 4 [WRITE DENYOOM BRIEF RESERVES] [READ_UPDATE.at(1)] => Data(setbit);
    /// Counts the set bits of a string or of a range of it.
    "bitcount" -2 [READONLY] [READ.at(1)] => Data(bitcount);
    /// Finds the first set or clear bit.
    "bitpos" -3 [READONLY] [READ.at(1)] => Data(bitpos);
    /// Combines strings bit by bit and stores the result.
    "bitop" -4 [WRITE DENYOOM RESERVES] [OVERWRITE.at(2), READ.from(3)] => Data(bitop);
    /// Reads, sets and increments integers of any width at any offsets.
    "bitfield" -2 [WRITE DENYOOM BRIEF RESERVES] [READ_UPDATE.at(1)] => Data(bitfield), needs: Some(needs_of_bitfield);
    /// Reads integers of any width at any offsets.
    "bitfield_ro" -2 [READONLY FAST] [READ.at(1)] => Data(bitfield_ro);
}

const SETBIT: Event = Event::string("setbit");

fn getbit(cx: &mut Context, mut args: Args) -> Result<()> {
    let (key, offset) = (args.key()?, bit_offset(cx, args.bytes()?, 1)?);
    let string = cx.keys.read::<Str>(key)?;
    cx.reply.flag(string.is_some_and(|string| bitmap::get(string.bytes(), offset)));
    Ok(())
}

fn setbit(cx: &mut Context, mut args: Args) -> Result<()> {
    let (key, offset) = (args.key()?, bit_offset(cx, args.bytes()?, 1)?);
    let bit = as_bit(parse_integer(args.bytes()?)).ok_or(Error::Message("bit is not an integer or out of range"))?;
    let mut was = false;
    edit(&mut cx.keys, key, offset / 8 + 1, |string| {
        was = Str::set_bit(string, offset, bit);
        was != bit
    })?;
    cx.reply.flag(was);
    Ok(())
}

/// Lets `change` pad a string to `len` bytes and write to it, and say whether it wrote.
#[inline]
fn edit(keys: &mut Keyspace, key: Key, len: usize, change: impl FnOnce(&mut Slot) -> bool) -> Result<()> {
    let mut string = keys.write_or_create::<Str>(key)?;
    string.reserve(string.view().edit_cost(len))?;
    let grows = string.view().bytes().len() < len;
    if change(&mut string) || grows {
        string.changed(SETBIT);
    }
    Ok(())
}

fn as_bit(value: Option<i64>) -> Option<bool> {
    matches!(value, Some(0 | 1)).then_some(value == Some(1))
}

/// An offset in bits, from one in units of `unit` bits.
fn bit_offset(cx: &Context, text: &[u8], unit: usize) -> Result<usize> {
    let offset = parse_integer(text).and_then(|offset| usize::try_from(offset).ok()?.checked_mul(unit));
    let offset = offset.filter(|offset| offset / 8 < cx.settings().proto_max_bulk_len);
    offset.ok_or(Error::Message("bit offset is not an integer or out of range"))
}

/// Both ends are included, and negative ones count from the end of the string.
struct Indexes {
    start: i64,
    end: i64,
    /// In bits.
    unit: usize,
}

impl Indexes {
    const ALL: Self = Self { start: 0, end: -1, unit: 8 };

    fn bits_in(&self, string: &[u8]) -> Range<usize> {
        let len = (string.len() * 8 / self.unit) as i64;
        let resolve = |index: i64| (if index < 0 { index + len } else { index }).clamp(0, len);
        resolve(self.start) as usize * self.unit..(resolve(self.end) + 1).min(len) as usize * self.unit
    }
}

fn unit(word: Option<Word>) -> Result<usize> {
    match word.as_deref() {
        None | Some(b"BYTE") => Ok(8),
        Some(b"BIT") => Ok(1),
        _ => Err(Error::Syntax),
    }
}

fn bitcount(cx: &mut Context, mut args: Args) -> Result<()> {
    let key = args.key()?;
    let indexes = match args.len() {
        0 => Indexes::ALL,
        2 | 3 => Indexes { start: args.integer()?, end: args.integer()?, unit: unit(args.option())? },
        _ => return Err(Error::Syntax),
    };
    let is_backwards = indexes.end < indexes.start && indexes.start < 0;
    let count = |string: StrRef| string.ones_among(indexes.bits_in(string.bytes()));
    cx.reply.count(cx.keys.read::<Str>(key)?.filter(|_| !is_backwards).map_or(0, count));
    Ok(())
}

fn bitpos(cx: &mut Context, mut args: Args) -> Result<()> {
    let key = args.key()?;
    let bit = as_bit(Some(args.integer()?)).ok_or(Error::Message("The bit argument must be 1 or 0."))?;
    let has_end = args.len() >= 2;
    let indexes = match args.len() {
        0 => Indexes::ALL,
        1 => Indexes { start: args.integer()?, ..Indexes::ALL },
        2 | 3 => {
            Indexes { start: args.integer()?, unit: unit(args.clone().nth(1).map(Word::new))?, end: args.integer()? }
        }
        _ => return Err(Error::Syntax),
    };
    let position = match cx.keys.read::<Str>(key)?.map(StrRef::bytes) {
        None => (!bit).then_some(0),
        Some(string) => {
            let bits = indexes.bits_in(string);
            let first_of_padding = (!bit && !has_end && !bits.is_empty()).then_some(bits.end);
            bitmap::position(string, bits, bit).or(first_of_padding)
        }
    };
    cx.reply.integer(position.map_or(-1, |position| position as i64));
    Ok(())
}

fn bitop(cx: &mut Context, mut args: Args) -> Result<()> {
    let (name, target, keys) = (Word::new(args.bytes()?), args.key()?, args.keys());
    let operator = match (&*name, keys.len()) {
        (b"AND", _) => Operator::And,
        (b"OR", _) => Operator::Or,
        (b"XOR", _) => Operator::Xor,
        (b"ONE", _) => Operator::One,
        (b"NOT", 1) => Operator::Not,
        (b"NOT", _) => return Err(Error::Message("BITOP NOT must be called with a single source key.")),
        (b"DIFF" | b"DIFF1" | b"ANDOR", 1) => {
            return Err(Error::text(format!(
                "ERR BITOP {} must be called with at least two source keys.",
                quoted(&name)
            )));
        }
        (b"DIFF", _) => Operator::Diff,
        (b"DIFF1", _) => Operator::Diff1,
        (b"ANDOR", _) => Operator::AndOr,
        _ => return Err(Error::Syntax),
    };
    let mut len = 0;
    for &key in &keys {
        len = len.max(cx.keys.peek::<Str>(key).unwrap_or(None).map_or(0, |string| string.bytes().len()));
    }
    cx.keys.env.reserve(len)?;
    let sources = cx.keys.read_all::<Str>(&keys)?.into_iter().map(|string| string.map_or(&[][..], StrRef::bytes));
    let sources: Vec<_> = sources.collect();
    let result = bitmap::combine(operator, sources[0], &sources[1..]);
    if result.is_empty() {
        cx.keys.delete(target);
    } else {
        cx.keys.put(target, Record::new(Kind::String, Str::owned_payload(result))).changed(Event::string("set"));
    }
    // Only Redis 8.2 and later know the others.
    if !matches!(operator, Operator::And | Operator::Or | Operator::Xor | Operator::Not) {
        log_value(&mut cx.keys, target);
    }
    cx.reply.count(len);
    Ok(())
}

#[derive(Clone, Copy)]
enum Action {
    Get,
    Set(i64, Overflow),
    Increment(i64, Overflow),
}

type Steps = SmallVec<[(Field, Action); 4]>;

fn parse_steps(cx: &Context, mut args: Args) -> Result<Steps> {
    let (mut steps, mut overflow) = (Steps::new(), Overflow::Wrap);
    while let Some(word) = args.option() {
        match (&*word, args.len()) {
            (b"GET", 2..) => steps.push((parse_field(cx, &mut args)?, Action::Get)),
            (b"SET", 3..) => steps.push((parse_field(cx, &mut args)?, Action::Set(args.integer()?, overflow))),
            (b"INCRBY", 3..) => steps.push((parse_field(cx, &mut args)?, Action::Increment(args.integer()?, overflow))),
            (b"OVERFLOW", _) => {
                overflow = match &*Word::new(args.bytes()?) {
                    b"WRAP" => Overflow::Wrap,
                    b"SAT" => Overflow::Saturate,
                    b"FAIL" => Overflow::Fail,
                    _ => return Err(Error::Message("Invalid OVERFLOW type specified")),
                }
            }
            _ => return Err(Error::Syntax),
        }
    }
    Ok(steps)
}

fn parse_field(cx: &Context, args: &mut Args) -> Result<Field> {
    const BAD_TYPE: &str =
        "Invalid bitfield type. Use something like i16 u8. Note that u64 is not supported but i64 is.";
    let (is_signed, width) = match args.bytes()?.split_first().map(|(sign, width)| (sign, parse_integer(width))) {
        Some((b'i', Some(width @ 1..=64))) => (true, width as usize),
        Some((b'u', Some(width @ 1..=63))) => (false, width as usize),
        _ => return Err(Error::Message(BAD_TYPE)),
    };
    let offset = match args.bytes()? {
        [b'#', index @ ..] => bit_offset(cx, index, width)?,
        offset => bit_offset(cx, offset, 1)?,
    };
    Ok(Field { offset, width, is_signed })
}

/// The bytes that each write may change.
fn written(steps: &Steps) -> impl Iterator<Item = Range<usize>> + Clone {
    steps.iter().filter(|(_, action)| !matches!(action, Action::Get)).map(|(field, _)| field.bytes())
}

/// The length that the string needs for the writes, if there are any.
fn written_len(steps: &Steps) -> Option<usize> {
    written(steps).map(|bytes| bytes.end).max()
}

fn needs_of_bitfield(words: Words) -> Needs {
    let writes = |word| matches!(&*Word::new(word), b"SET" | b"INCRBY");
    if words.iter().skip(2).any(writes) { Needs::Nothing } else { Needs::KeyUse(READ) }
}

fn bitfield(cx: &mut Context, mut args: Args) -> Result<()> {
    let (key, steps) = (args.key()?, parse_steps(cx, args)?);
    let Some(len) = written_len(&steps) else { return read_fields(cx, key, &steps) };
    cx.reply.array(steps.len());
    edit(&mut cx.keys, key, len, |string| {
        Str::edit_spans(string, written(&steps), |bytes| apply_steps(cx.reply, bytes, &steps))
    })
}

/// Returns whether any step changed a bit.
#[inline]
fn apply_steps(reply: &mut Reply, bytes: &mut [u8], steps: &Steps) -> bool {
    let mut is_changed = false;
    for &(field, action) in steps {
        let old = field.get(bytes);
        let new = match action {
            Action::Get => Some(old),
            Action::Set(value, overflow) if field.is_signed => field.fit(value.into(), overflow),
            // As in Redis, a negative value is too large for an unsigned field, rather than too small.
            Action::Set(value, overflow) => field.fit(value.cast_unsigned().into(), overflow),
            Action::Increment(step, overflow) => field.fit(i128::from(old) + i128::from(step), overflow),
        };
        if let Some(new) = new.filter(|&new| new != old) {
            field.set(bytes, new);
            is_changed = true;
        }
        match (new, action) {
            (None, _) => reply.null(),
            (Some(_), Action::Set(..)) => reply.integer(old),
            (Some(new), _) => reply.integer(new),
        }
    }
    is_changed
}

fn bitfield_ro(cx: &mut Context, mut args: Args) -> Result<()> {
    let (key, steps) = (args.key()?, parse_steps(cx, args)?);
    if written_len(&steps).is_some() {
        return Err(Error::Message("BITFIELD_RO only supports the GET subcommand"));
    }
    read_fields(cx, key, &steps)
}

fn read_fields(cx: &mut Context, key: Key, steps: &Steps) -> Result<()> {
    let string = cx.keys.read::<Str>(key)?.map_or(&[][..], StrRef::bytes);
    cx.reply.array(steps.len());
    steps.iter().for_each(|(field, _)| cx.reply.integer(field.get(string)));
    Ok(())
}
