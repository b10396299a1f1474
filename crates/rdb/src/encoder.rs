//! Turns one shard's snapshot into chunks for the [`Writer`](crate::Writer).

use store::{Db, Frozen, Recorder, Saved};

use crate::encode;
use crate::format::Version;

const CHUNK_LEN: usize = 124 << 10;
/// Room for the record that takes a chunk past its length, which is mostly a small one.
const CHUNK_SLACK: usize = 4 << 10;

/// Some keys. Each chunk names its database, so the chunks of all shards may be mixed in any order.
pub enum Chunk {
    Records(Records),
    /// One key, which the writer encodes as the file takes it.
    Frozen(Frozen),
}

/// Encoded keys.
pub struct Records(pub(crate) Vec<u8>);

impl Records {
    /// The memory that they take.
    pub fn size(&self) -> usize {
        self.0.capacity()
    }
}

/// Where an encoder's chunks go.
pub trait Sink: Send {
    fn send(&mut self, chunk: Chunk);

    /// No more will come.
    fn close(self);
}

pub struct Encoder<S> {
    sink: S,
    version: Version,
    records: Vec<u8>,
    /// The database that `records` last selected.
    db: Option<Db>,
}

impl<S: Sink> Encoder<S> {
    pub fn new(sink: S, version: Version) -> Self {
        Self { sink, version, records: Vec::new(), db: None }
    }

    fn send_records(&mut self) {
        self.db = None;
        self.sink.send(Chunk::Records(Records(std::mem::take(&mut self.records))));
    }

    /// Makes room for a record of about `len` bytes. A chunk that grew instead would take twice its memory.
    #[cold]
    fn prepare(&mut self, db: Db, len: usize) {
        if self.records.len() + len > self.records.capacity() && !self.records.is_empty() {
            self.records.shrink_to_fit();
            self.send_records();
        }
        if self.records.is_empty() {
            self.records.reserve_exact(len.max(CHUNK_LEN + CHUNK_SLACK));
        }
        self.db = Some(db);
        encode::select(db, &mut self.records);
    }
}

impl<S: Sink> Recorder for Encoder<S> {
    fn record(&mut self, saved: &Saved) -> usize {
        const MARKS: usize = 48;
        let likely_len = MARKS + saved.entry.key.len() + saved.entry.value.size();
        if self.db != Some(saved.db) || self.records.len() + likely_len > self.records.capacity() {
            self.prepare(saved.db, likely_len);
        }
        let start = self.records.len();
        encode::record(saved, self.version, &mut self.records);
        let len = self.records.len() - start;
        if self.records.len() >= CHUNK_LEN {
            self.send_records();
        }
        len
    }

    fn record_frozen(&mut self, frozen: Frozen) {
        self.sink.send(Chunk::Frozen(frozen));
    }

    fn flush(&mut self) {
        self.records.shrink_to_fit();
        self.send_records();
    }

    fn finish(mut self: Box<Self>) {
        self.send_records();
        self.sink.close();
    }
}
