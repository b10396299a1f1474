//! Writes keys and values in the plainest forms that Redis loads, uncompressed, and with no buffer of its own.

mod stream;

use store::types::Type;
use store::types::hash::Hash;
use store::types::list::List;
use store::types::set::Set;
use store::types::sorted_set::SortedSet;
use store::types::stream::Stream;
use store::types::string::{FrozenStr, Str};
use store::{Db, Entry, Kind, Saved, Value};

use crate::format::{Version, opcode, type_byte};
use crate::output::Output;

pub(crate) fn select(db: Db, out: &mut impl Output) {
    out.byte(opcode::SELECT_DB);
    out.length(db.0.into());
}

pub(crate) fn libraries(sources: &[impl AsRef<[u8]>], out: &mut impl Output) {
    for source in sources {
        out.byte(opcode::FUNCTION);
        out.string(source.as_ref());
    }
}

/// A key of the selected database, with all that is known of it.
#[inline(always)]
pub(crate) fn record(Saved { entry, history, .. }: &Saved, version: Version, out: &mut impl Output) {
    if let Some(time) = entry.deadline.time() {
        out.byte(opcode::EXPIRE_MILLIS);
        out.millis(time.0);
    }
    if let Some(seconds) = history.idle_seconds {
        out.byte(opcode::IDLE);
        out.length(seconds);
    }
    if let Some(frequency) = history.frequency {
        out.raw(&[opcode::FREQUENCY, frequency]);
    }
    if entry.field_deadline.is_set() && version.is_valkey() {
        return valkey_hash(entry, out);
    }
    out.byte(type_of(entry));
    out.string(entry.key);
    value(entry, out);
}

fn valkey_hash(entry: &Entry, out: &mut impl Output) {
    out.byte(type_byte::VALKEY_HASH_WITH_DEADLINES);
    out.string(entry.key);
    counted(Hash::view(entry.value).iter(), out, |field, out| {
        out.string(field.key);
        out.string(field.value);
        out.millis(field.deadline.time().map_or(-1, |time| time.0));
    });
}

#[inline]
pub(crate) fn type_of(entry: &Entry) -> u8 {
    match entry.kind {
        Kind::String => type_byte::STRING,
        Kind::List => type_byte::LIST,
        Kind::Set => type_byte::SET,
        Kind::SortedSet => type_byte::SORTED_SET,
        Kind::Hash if entry.field_deadline.is_set() => type_byte::HASH_WITH_DEADLINES,
        Kind::Hash => type_byte::HASH,
        Kind::Stream => type_byte::STREAM,
    }
}

#[inline(always)]
pub(crate) fn value(entry: &Entry, out: &mut impl Output) {
    match (entry.kind, entry.value) {
        (Kind::String, Value::Packed(bytes)) => out.string(bytes),
        _ => other_value(entry, out),
    }
}

fn other_value(&Entry { kind, value, field_deadline, .. }: &Entry, out: &mut impl Output) {
    match kind {
        Kind::String => match value.object::<FrozenStr>() {
            Some(frozen) => {
                out.length(frozen.size() as u64);
                frozen.read(|piece| out.raw(piece));
            }
            None => out.string(Str::view(value).bytes()),
        },
        Kind::List => counted(List::view(value).iter(), out, |element, out| element.with_text(|text| out.string(text))),
        Kind::Set => counted(Set::view(value).iter(), out, |member, out| out.string(&member)),
        Kind::SortedSet => counted(SortedSet::view(value).iter(), out, |scored, out| {
            out.string(scored.member);
            out.raw(&scored.score.get().to_le_bytes());
        }),
        Kind::Hash => {
            let earliest = field_deadline.time().inspect(|earliest| out.millis(earliest.0));
            counted(Hash::view(value).iter(), out, |field, out| {
                if let Some(earliest) = earliest {
                    out.length(field.deadline.time().map_or(0, |time| time.0.abs_diff(earliest.0) + 1));
                }
                out.string(field.key);
                out.string(field.value);
            });
        }
        Kind::Stream => stream::write(Stream::view(value), out),
    }
}

#[inline]
fn counted<T, O: Output>(elements: impl ExactSizeIterator<Item = T>, out: &mut O, write: impl Fn(T, &mut O)) {
    out.length(elements.len() as u64);
    elements.for_each(|element| write(element, out));
}
