//! Finds where a value ends without unfolding it, so that one thread can frame records for many to decode.

use crate::error::{Result, ensure};
use crate::format::{Container, Encoding, module_fault, opcode, prefix};
use crate::source::Source;

const STREAM_ID_LEN: usize = 16;
const MILLIS_LEN: usize = 8;

#[inline]
pub(crate) fn value<'a, S: Source<'a>>(input: &mut S, encoding: Encoding) -> Result<()> {
    match encoding {
        Encoding::String => input.skip_string(),
        _ => collection(input, encoding),
    }
}

fn collection<'a, S: Source<'a>>(input: &mut S, encoding: Encoding) -> Result<()> {
    use {Container::*, Encoding::*};
    let pair = |input: &mut S| input.skip_string().and_then(|_| input.skip_string());
    match encoding {
        String | List(Blob(_)) | Set(Blob(_)) | Hash(Blob(_)) | SortedSetBlob(_) => input.skip_string(),
        List(Quicklist) => input.repeat(|input| input.length().and_then(|_| input.skip_string())),
        List(_) | Set(_) => input.repeat(S::skip_string),
        Hash(_) => input.repeat(pair),
        HashWithOffsets => {
            input.millis()?;
            input.repeat(|input| input.length().and_then(|_| pair(input)))
        }
        HashListpackWithDeadlines => input.millis().and_then(|_| input.skip_string()),
        HashWithDeadlines => input.repeat(|input| pair(input).and_then(|()| input.millis())),
        SortedSet => input.repeat(|input| input.skip_string().and_then(|_| input.skip(size_of::<f64>()))),
        SortedSetWithTextScores => input.repeat(|input| input.skip_string().and_then(|_| input.text_score())),
        Stream(revision) => {
            input.repeat(pair)?;
            input.skip_lengths(if revision >= 2 { 8 } else { 3 })?;
            let has_producers = stream_groups(input, |input| group(input, revision))? || revision >= 4;
            if has_producers { stream_producers(input) } else { Ok(()) }
        }
        Module => Err(module_fault(input.length()?)),
    }
}

fn group<'a, S: Source<'a>>(input: &mut S, revision: u8) -> Result<()> {
    let ids = |input: &mut S| input.repeat(|input| input.skip(STREAM_ID_LEN));
    input.skip_string()?;
    input.skip_lengths(if revision >= 2 { 3 } else { 2 })?;
    input.repeat(|input| input.skip(STREAM_ID_LEN + MILLIS_LEN).and_then(|_| input.length()))?;
    input.repeat(|input| {
        input.skip_string()?;
        input.skip(if revision >= 3 { 2 * MILLIS_LEN } else { MILLIS_LEN })?;
        ids(input)
    })?;
    if revision >= 5 { ids(input) } else { Ok(()) }
}

/// Calls `read` for each of a stream's groups. Returns whether the [field](crate::format::PRODUCERS_FIELD) with its
/// producers follows, whose value then comes next.
pub(crate) fn stream_groups<'a, S: Source<'a>>(
    input: &mut S,
    mut read: impl FnMut(&mut S) -> Result<()>,
) -> Result<bool> {
    let first = input.byte()?;
    (0..input.length_from(first)?).try_for_each(|_| read(input))?;
    if first != prefix::LENGTH_64 {
        return Ok(false);
    }
    ensure(input.byte()? == opcode::AUX, "a stream lacks the producers that it announces")?;
    input.skip_string()?;
    input.length().map(|_| true)
}

/// Skips what a stream remembers to recognise a repeated `XADD IDMP`.
fn stream_producers<'a, S: Source<'a>>(input: &mut S) -> Result<()> {
    input.skip_lengths(2)?;
    input.repeat(|input| {
        input.skip_string()?;
        input.repeat(|input| input.skip_string().and_then(|_| input.skip_lengths(2)))
    })?;
    input.skip_lengths(2)
}
