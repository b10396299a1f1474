//! The payloads of DUMP and FUNCTION DUMP: a type byte and a value, or libraries, then the version and a checksum.

use store::{Entry, Record};

use crate::budget::Budget;
use crate::decode::Decoder;
use crate::encode;
use crate::error::{Fault, Result, ensure};
use crate::format::{Encoding, Version, new_checksum, opcode};
use crate::input::Input;
use crate::output::{Growing, Measure, Output};
use crate::source::Source;

/// The version and the checksum.
const SEAL_LEN: usize = 10;

/// The length of what [`dump`] gives. It takes no memory, and far less time.
pub fn dump_len(entry: &Entry) -> usize {
    let mut measure = Measure(1 + SEAL_LEN);
    encode::value(entry, &mut measure);
    measure.0
}

/// A large payload is allocated once, and exactly.
pub fn dump(entry: &Entry) -> Vec<u8> {
    let size = entry.value.size();
    let mut payload = Vec::with_capacity(if size < 64 << 10 { size + 2 * SEAL_LEN } else { dump_len(entry) });
    write_value(entry, &mut payload);
    seal(payload, Version::needed(entry.field_deadline.is_set()))
}

/// The same in one pass, if `may_take` grants a buffer that may be too large. Otherwise it gives the payload's length.
pub fn try_dump(entry: &Entry, may_take: impl FnMut(usize) -> bool) -> std::result::Result<Vec<u8>, usize> {
    let mut out = Growing::new(entry.value.size() + 4 * SEAL_LEN, may_take);
    write_value(entry, &mut out);
    out.raw(&[0; SEAL_LEN]);
    let mut payload = out.finish()?;
    payload.truncate(payload.len() - SEAL_LEN);
    Ok(seal(payload, Version::needed(entry.field_deadline.is_set())))
}

fn write_value(entry: &Entry, out: &mut impl Output) {
    out.byte(encode::type_of(entry));
    encode::value(entry, out);
}

/// Returns `None` for a collection that holds nothing unexpired. The value may unfold to about `limit` bytes.
pub fn restore<'a>(payload: &'a [u8], decoder: &Decoder, limit: usize) -> Result<Option<Record<'a>>> {
    let (mut input, version) = unseal(payload)?;
    let encoding = Encoding::of(input.byte()?, version)?;
    decoder.value(&mut input, encoding, &Budget::new(limit).with_scratch())
}

/// The payload that holds the sources of these function libraries.
pub fn dump_libraries(sources: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut payload = Vec::new();
    encode::libraries(sources, &mut payload);
    seal(payload, Version::needed(false))
}

/// The sources in such a payload, which may unfold to `limit` bytes in all.
pub fn restore_libraries(payload: &[u8], limit: usize) -> Result<Vec<Vec<u8>>> {
    let (mut input, budget, mut sources) = (unseal(payload)?.0, Budget::new(limit), Vec::new());
    while !input.0.is_empty() {
        ensure(input.byte()? == opcode::FUNCTION, "it holds something other than function libraries")?;
        let source = input.string(&budget)?;
        budget.spend(size_of::<Vec<u8>>() + source.len())?;
        sources.push(source.into_owned());
    }
    Ok(sources)
}

fn seal(mut payload: Vec<u8>, version: Version) -> Vec<u8> {
    payload.raw(&version.number().to_le_bytes());
    payload.raw(&checksum(&payload));
    payload
}

fn unseal(payload: &[u8]) -> Result<(Input<'_>, Version)> {
    let (signed, expected) = payload.split_last_chunk().ok_or(Fault::Checksum)?;
    let (body, version) = signed.split_last_chunk().ok_or(Fault::Checksum)?;
    let version = Version::new(u16::from_le_bytes(*version))?;
    if checksum(signed) == *expected { Ok((Input(body), version)) } else { Err(Fault::Checksum) }
}

fn checksum(bytes: &[u8]) -> [u8; 8] {
    let mut checksum = new_checksum();
    checksum.update(bytes);
    checksum.finalize().to_le_bytes()
}
