//! Reading strings, and changing them in place.

use resp::Reply;
use store::Kind;
use store::types::Type;
use store::types::string::{Str, StrRef};

use super::expiry::{expire_at, remove_deadline};
use super::keys::delete_plainly;
use super::prelude::*;
use super::ttl::Unit;

declare! { String:
    /// Returns a string.
    "get" 2 [READONLY FAST] [READ.at(1)] => Data(get);
    /// Returns several strings.
    "mget" -2 [READONLY FAST] [READ.from(1)] => Data(mget), merge: Some(Merge::Array);
    /// Returns a string and deletes it.
    "getdel" 2 [WRITE FAST] [READ_DELETE.at(1)] => Data(getdel);
    /// Returns a string and changes its time to live.
    "getex" -2 [WRITE FAST] [READ_UPDATE.at(1)] => Data(getex);
    /// Returns a string's length.
    "strlen" 2 [READONLY FAST] [INSPECT.at(1)] => Data(strlen);
    /// Returns a hash of a string, for conditional writes.
    "digest" 2 [READONLY FAST] [READ.at(1)] => Data(digest);
    /// Returns part of a string.
    "getrange" 4 [READONLY BRIEF] [READ.at(1)] => Data(getrange);
    /// The old name of GETRANGE.
    "substr" 4 [READONLY BRIEF] [READ.at(1)] => Data(getrange);
    /// Overwrites part of a string, padding it with zeros.
    "setrange" 4 [WRITE DENYOOM BRIEF RESERVES] [UPDATE.at(1)] => Data(setrange);
    /// Adds to the end of a string.
    "append" 3 [WRITE DENYOOM FAST RESERVES] [INSERT.at(1)] => Data(append);
}

/// Replies with a stored string, without copying it if it is large.
#[inline(always)]
pub fn reply_string(reply: &mut Reply, string: Option<StrRef>) {
    match string {
        Some(StrRef::Packed(bytes)) => reply.bulk(bytes),
        Some(StrRef::Shared(large)) => reply.shared_bulk(large.bytes.clone()),
        None => reply.null(),
    }
}

pub fn digest_of(value: &[u8]) -> [u8; 16] {
    let mut digits = [0; 16];
    hex::encode_to_slice(xxhash_rust::xxh3::xxh3_64(value).to_be_bytes(), &mut digits).expect("two digits to a byte");
    digits
}

fn get(cx: &mut Context, mut args: Args) -> Result<()> {
    reply_string(cx.reply, cx.keys.read::<Str>(args.key()?)?);
    Ok(())
}

fn mget(cx: &mut Context, args: Args) -> Result<()> {
    cx.reply.array(args.len());
    cx.keys.for_each(&args.keys(), |keys, key| {
        let string = keys.read_any(key).filter(|entry| entry.kind == Kind::String);
        reply_string(cx.reply, string.map(|entry| Str::view(entry.value)));
    });
    Ok(())
}

fn getdel(cx: &mut Context, mut args: Args) -> Result<()> {
    let key = args.key()?;
    reply_string(cx.reply, cx.keys.read::<Str>(key)?);
    delete_plainly(&mut cx.keys, key);
    Ok(())
}

fn getex(cx: &mut Context, mut args: Args) -> Result<()> {
    let (key, horizon, log) = (args.key()?, cx.keys.horizon(), cx.keys.rewrite());
    let (mut ttl, mut persists) = (None::<(Unit, &[u8])>, false);
    while let Some(word) = args.option() {
        match Unit::of_option(&word) {
            Some(unit) if !persists && ttl.is_none_or(|(earlier, _)| earlier == unit) => {
                ttl = Some((unit, args.bytes()?))
            }
            None if &*word == b"PERSIST" && ttl.is_none() => persists = true,
            _ => return Err(Error::Syntax),
        }
    }
    let string = cx.keys.read::<Str>(key)?;
    reply_string(cx.reply, string);
    if string.is_none() {
        return Ok(());
    }
    let time = ttl.map(|(unit, amount)| unit.positive_time(cx, amount)).transpose()?;
    match (time, (persists || time.is_some()).then(|| cx.keys.write_any(key)).flatten()) {
        (Some(time), Some(writer)) => expire_at(writer, time, horizon, log),
        (None, Some(writer)) => _ = remove_deadline(writer, log),
        (_, None) => {}
    }
    Ok(())
}

fn strlen(cx: &mut Context, mut args: Args) -> Result<()> {
    cx.reply.count(cx.keys.read::<Str>(args.key()?)?.map_or(0, |string| string.bytes().len()));
    Ok(())
}

fn digest(cx: &mut Context, mut args: Args) -> Result<()> {
    cx.reply.optional_bulk(cx.keys.read::<Str>(args.key()?)?.map(|string| digest_of(string.bytes())));
    Ok(())
}

fn getrange(cx: &mut Context, mut args: Args) -> Result<()> {
    let (key, start, end) = (args.key()?, args.integer()?, args.integer()?);
    let string = cx.keys.read::<Str>(key)?.unwrap_or(StrRef::Packed(b""));
    let len = string.bytes().len();
    let resolve = |index: i64| if index < 0 { (len as i64 + index).max(0) as usize } else { index as usize };
    let stop = if start < 0 && end < 0 && start > end { 0 } else { (resolve(end) + 1).min(len) };
    let range = resolve(start).min(stop)..stop;
    match string {
        StrRef::Shared(large) if range.len() > store::MAX_PACKED => cx.reply.shared_bulk(large.bytes.slice(range)),
        _ => cx.reply.bulk(&string.bytes()[range]),
    }
    Ok(())
}

/// The length of a string with `added` bytes from `offset` on, if that is allowed.
pub fn checked_len(cx: &Context, offset: usize, added: usize) -> Result<usize> {
    offset.checked_add(added).filter(|&len| len <= cx.settings().proto_max_bulk_len).ok_or(Error::StringTooLong)
}

fn setrange(cx: &mut Context, mut args: Args) -> Result<()> {
    let (key, offset, value) = (args.key()?, args.integer()?, args.bytes()?);
    let offset = usize::try_from(offset).map_err(|_| Error::Message("offset is out of range"))?;
    let mut len = cx.keys.peek::<Str>(key)?.map_or(0, |string| string.bytes().len());
    if !value.is_empty() {
        let end = checked_len(cx, offset, value.len())?;
        let mut string = cx.keys.write_or_create::<Str>(key)?;
        string.reserve(string.view().edit_cost(end))?;
        Str::edit(&mut string, offset..end, |bytes| bytes[offset..end].copy_from_slice(value));
        string.changed(Event::string("setrange"));
        len = len.max(end);
    }
    cx.reply.count(len);
    Ok(())
}

fn append(cx: &mut Context, mut args: Args) -> Result<()> {
    let (key, value, max_len) = (args.key()?, args.bytes()?, cx.settings().proto_max_bulk_len);
    let mut string = cx.keys.write_or_create::<Str>(key)?;
    let start = string.view().bytes().len();
    if start + value.len() > max_len {
        return Err(Error::StringTooLong);
    }
    string.reserve(string.view().edit_cost(start + value.len()))?;
    Str::edit(&mut string, start..start + value.len(), |bytes| bytes[start..].copy_from_slice(value));
    string.changed(Event::string("append"));
    cx.reply.count(start + value.len());
    Ok(())
}
