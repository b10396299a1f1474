//! IDs and entries as clients write and read them.

use std::ops::RangeInclusive;

use resp::Reply;
use store::types::stream::{StreamEntry, StreamId};

use services::error::{Error, Result};

const INVALID_ID: Error = Error::Message("Invalid stream ID specified as stream command argument");
const LONGEST_ID: usize = 127;

/// Reads one half of an ID. Like Redis, it allows leading spaces, zeros and a plus sign.
#[inline]
pub fn parse_half(text: &[u8]) -> Result<u64> {
    str::from_utf8(text.trim_ascii_start()).ok().and_then(|text| text.parse().ok()).ok_or(INVALID_ID)
}

#[inline]
fn parse_partial(text: &[u8], default_seq: u64) -> Result<StreamId> {
    match text.iter().position(|&byte| byte == b'-') {
        _ if text.len() > LONGEST_ID => Err(INVALID_ID),
        Some(dash) => Ok(StreamId { ms: parse_half(&text[..dash])?, seq: parse_half(&text[dash + 1..])? }),
        None => Ok(StreamId { ms: parse_half(text)?, seq: default_seq }),
    }
}

/// `ms` or `ms-seq`.
#[inline]
pub fn parse_id(text: &[u8]) -> Result<StreamId> {
    parse_partial(text, 0)
}

/// Also `-` and `+`.
pub fn parse_bound(text: &[u8], default_seq: u64) -> Result<StreamId> {
    match text {
        b"-" => Ok(StreamId::ZERO),
        b"+" => Ok(StreamId::MAX),
        _ => parse_partial(text, default_seq),
    }
}

/// The first ID of an interval, where `(` excludes the one given.
pub fn parse_start(text: &[u8]) -> Result<StreamId> {
    let [b'(', id @ ..] = text else { return parse_bound(text, 0) };
    parse_id(id)?.successor().ok_or(Error::Message("invalid start ID for the interval"))
}

pub fn parse_interval(start: &[u8], end: &[u8]) -> Result<RangeInclusive<StreamId>> {
    let start = parse_start(start)?;
    let [b'(', id @ ..] = end else { return Ok(start..=parse_bound(end, u64::MAX)?) };
    Ok(start..=parse_partial(id, u64::MAX)?.predecessor().ok_or(Error::Message("invalid end ID for the interval"))?)
}

#[inline]
pub fn with_id_text<T>(id: StreamId, read: impl FnOnce(&[u8]) -> T) -> T {
    let (mut text, mut len, mut digits) = ([b'-'; 41], 0, itoa::Buffer::new());
    for half in [id.ms, id.seq] {
        let half = digits.format(half).as_bytes();
        text[len..len + half.len()].copy_from_slice(half);
        len += half.len() + 1;
    }
    read(&text[..len - 1])
}

#[inline]
pub fn write_id(reply: &mut Reply, id: StreamId) {
    with_id_text(id, |text| reply.bulk(text));
}

pub fn write_entry(reply: &mut Reply, entry: StreamEntry) {
    reply.array(2);
    write_id_and_fields(reply, entry);
}

pub fn write_id_and_fields(reply: &mut Reply, entry: StreamEntry) {
    let fields = entry.fields();
    write_id(reply, entry.id);
    reply.array(2 * fields.len());
    for (name, value) in fields {
        reply.bulk(name);
        reply.bulk(value);
    }
}

/// About what [`write_entry`] writes.
pub fn entry_size(entry: StreamEntry) -> usize {
    entry.fields().map(|(name, value)| name.len() + value.len() + 12).sum()
}

/// Writes an array whose length is known only at its end, and returns that length.
#[inline]
pub fn write_array<T>(
    reply: &mut Reply,
    items: impl IntoIterator<Item = T>,
    mut write: impl FnMut(&mut Reply, T),
) -> usize {
    let start = reply.mark();
    let len = items.into_iter().map(|item| write(reply, item)).count();
    reply.insert_at(start, |reply| reply.array(len));
    len
}
