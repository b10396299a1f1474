//! Loads files into a store, saves stores, and describes both as text.

use std::collections::BTreeMap;
use std::io::{Cursor, Write};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use ebbcache_rdb::{Chunk, Decoder, Encoder, Error, Reader, Section, Sink, Summary, Writer};
use store::types::hash::Hash;
use store::types::list::{self, List};
use store::types::set::{Set, SetLimits};
use store::types::sorted_set::SortedSet;
use store::types::stream::{self, Stream, StreamId};
use store::types::string::Str;
use store::types::{Element, Limits, Type};
use store::{Db, Deadline, Entry, KeyHasher, Kind, Location, OldValues, Pacer, Policy, Record, Store, UnixMillis};

pub const LIMIT: usize = 64 << 20;

pub fn decoder() -> Decoder {
    let packed = Limits { entries: 128 };
    let (list, stream) = (list::Limits::new(-2), stream::Limits::new(4096, 100));
    Decoder { hash: packed, set: SetLimits { integers: 512, packed }, sorted_set: packed, list, stream, seed: 1 }
}

fn hasher() -> KeyHasher {
    KeyHasher::new([1, 2, 3, 4])
}

pub fn new_store() -> Store {
    Store::new(2, hasher(), 0, UnixMillis(0))
}

pub fn find(store: &Store, db: Db, key: &[u8]) -> Option<Location> {
    store.find(db, hasher().hash(key), key)
}

pub fn put(store: &mut Store, db: Db, key: &[u8], record: Record) {
    match find(store, db, key) {
        Some(at) => store.slot(at).overwrite(record),
        None => drop(store.insert(db, hasher().hash(key), key, record)),
    }
}

/// A file with these records and no checksum.
pub fn file_of(records: &[u8]) -> Vec<u8> {
    [b"REDIS0012", records, b"\xff\0\0\0\0\0\0\0\0"].concat()
}

pub fn load(file: &[u8]) -> Result<Store, Error> {
    let (mut store, mut reader, mut frames) = (new_store(), Reader::new(file, LIMIT, 0)?, Vec::new());
    let mut keep = |db: u64, key: &[u8], record: Option<Record>| {
        record.into_iter().for_each(|record| put(&mut store, Db(db.min(1) as u16), key, record));
    };
    while let Some(section) = reader.next_section(&mut frames)? {
        match section {
            Section::Block(block) => {
                for frame in frames.drain(..) {
                    keep(frame.heading.db, &block.key(&frame)?, block.record(&frame, &decoder())?);
                }
            }
            Section::Long(mut long) => {
                let record = long.decode(&decoder(), &|_| true)?;
                keep(long.heading.db, &long.key, record);
            }
        }
    }
    Ok(store)
}

struct Channel(Sender<Chunk>);

impl Sink for Channel {
    fn send(&mut self, chunk: Chunk) {
        self.0.send(chunk).unwrap();
    }

    fn close(self) {}
}

/// For a test that writes the snapshot out itself, when it pleases.
struct Unhurried;

impl Pacer for Unhurried {
    fn count_kept(&self, _: isize) {}

    fn is_behind(&self, _: OldValues) -> bool {
        false
    }

    fn is_overrun(&self, _: usize) -> bool {
        false
    }

    fn wait_while(&self, _: &dyn Fn() -> bool) {}
}

/// A snapshot of stores as the shards of one server. Nothing is written before the end.
pub struct Saving {
    pub summary: Summary,
    chunks: Receiver<Chunk>,
}

impl Saving {
    pub fn begin(stores: &mut [Store]) -> Self {
        let (mut summary, (sender, chunks)) = (Summary::new(UnixMillis(0)), channel());
        for store in stores {
            store.databases().for_each(|db| summary.add(db, store.db_stats(db)));
            let encoder = Box::new(Encoder::new(Channel(sender.clone()), ebbcache_rdb::Version::needed(true)));
            store.begin_snapshot(encoder, Arc::new(Unhurried), Policy::AllKeysLru);
        }
        Self { summary, chunks }
    }

    /// Records that follow a large value count as urgent. Also returns whether any went through the spool.
    pub fn write_to<W: Write>(self, file: W) -> (W, bool) {
        let (mut is_spooled, mut chunks) = (false, self.chunks.try_iter().peekable());
        let new_spool = || {
            is_spooled = true;
            Ok(Cursor::new(Vec::new()))
        };
        let mut writer = Writer::new(file, &self.summary, new_spool).unwrap();
        while let Some(chunk) = chunks.next() {
            let urgent = || match chunks.next_if(|chunk| matches!(chunk, Chunk::Records(_))) {
                Some(Chunk::Records(records)) => Ok(Some(records)),
                _ => Ok(None),
            };
            writer.write(chunk, urgent).unwrap();
        }
        (writer.finish().unwrap(), is_spooled)
    }

    pub fn finish(self) -> Vec<u8> {
        self.write_to(Vec::new()).0
    }
}

pub fn save(stores: &mut [Store]) -> Vec<u8> {
    let saving = Saving::begin(stores);
    stores.iter_mut().for_each(|store| while store.advance_snapshot() {});
    saving.finish()
}

pub fn describe(store: &Store, db: Db) -> BTreeMap<String, String> {
    store.entries(db).map(|entry| (text(entry.key), describe_entry(&entry))).collect()
}

fn text(bytes: &[u8]) -> String {
    bytes.escape_ascii().to_string()
}

fn until(deadline: Deadline) -> String {
    deadline.time().map(|time| format!("@{}", time.0)).unwrap_or_default()
}

pub fn describe_entry(&Entry { kind, value, deadline, .. }: &Entry) -> String {
    let mut parts: Vec<String> = match kind {
        Kind::String => vec![text(Str::view(value).bytes())],
        Kind::List => List::view(value).iter().map(|element| element.with_text(text)).collect(),
        Kind::Set => Set::view(value).iter().map(|member| text(&member)).collect(),
        Kind::Hash => {
            let describe = |field: Element| text(field.key) + "=" + &text(field.value) + &until(field.deadline);
            Hash::view(value).iter().map(describe).collect()
        }
        Kind::SortedSet => {
            SortedSet::view(value).iter().map(|item| format!("{}={:?}", text(item.member), item.score.get())).collect()
        }
        Kind::Stream => describe_stream(Stream::view(value)),
    };
    if matches!(kind, Kind::Set | Kind::Hash) {
        parts.sort();
    }
    format!("{}{} [{}]", kind.name(), until(deadline), parts.join(", "))
}

fn describe_stream(stream: &Stream) -> Vec<String> {
    let id = |id: StreamId| format!("{}-{}", id.ms, id.seq);
    let mut parts = vec![format!("last {}", id(stream.log.last_id()))];
    for entry in stream.log.iter() {
        parts
            .push(entry.fields().fold(id(entry.id), |all, (name, value)| all + " " + &text(name) + "=" + &text(value)));
    }
    for group in stream.groups() {
        parts.push(format!("group {} at {}", text(group.name()), id(group.last_delivered)));
        let released = group.pending_from(StreamId::ZERO).filter(|pending| pending.is_released());
        parts.extend(released.map(|pending| format!("{} released", id(pending.id))));
        for consumer in group.consumers() {
            parts.push(format!("consumer '{}'", text(consumer.name())));
            for pending in consumer.pending_from(StreamId::ZERO).map(|id| group.pending(id).unwrap()) {
                parts.push(format!("{} x{} at {}", id(pending.id), pending.delivery.count, pending.delivery.time.0));
            }
        }
    }
    for (producer, _, messages) in stream.idempotency().iter().flat_map(|it| it.producers()) {
        parts.extend(messages.map(|(name, _)| format!("{} sent {}", text(producer), text(name))));
    }
    parts
}
