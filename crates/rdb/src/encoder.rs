//! Turns one shard's snapshot into chunks for the [`Writer`](crate::Writer).

use bytes::Bytes;
use store::types::Type;
use store::types::string::{Large, Str, StrRef};
use store::{Db, Kind, Recorder, Saved};

use crate::encode::{self, Progress};
use crate::format::opcode;
use crate::output::Output;

const CHUNK_LEN: usize = 128 << 10;
/// Room for the record that takes a chunk past its length, which is mostly a small one.
const CHUNK_SLACK: usize = 4 << 10;
/// A piece of a collection ends once it is this long.
const PIECE_LEN: usize = 16 << 10;

/// Encoded keys. Each chunk names its database, so the chunks of all shards may be mixed in any order.
pub struct Chunk {
    pub(crate) bytes: Vec<u8>,
    /// A large string that follows `bytes`, shared with the store.
    pub(crate) tail: Bytes,
    pub(crate) part: Part,
}

#[derive(Clone, Copy)]
pub(crate) enum Part {
    Whole,
    /// Part of one record. Nothing may come between it and the encoder's next piece.
    Piece {
        encoder: usize,
        is_last: bool,
    },
}

impl Chunk {
    pub fn size(&self) -> usize {
        self.bytes.len() + self.tail.len()
    }
}

/// Where an encoder's chunks go.
pub trait Sink: Send {
    fn send(&mut self, chunk: Chunk);

    /// No more will come.
    fn close(self);
}

pub struct Encoder<S> {
    id: usize,
    sink: S,
    records: Vec<u8>,
    /// The database that `records` last selected.
    db: Option<Db>,
    pieces: Vec<u8>,
    /// Set while a collection is partly encoded.
    progress: Option<Progress>,
}

impl<S: Sink> Encoder<S> {
    /// Each encoder of a file needs an `id` of its own.
    pub fn new(id: usize, sink: S) -> Self {
        Self { id, sink, records: Vec::new(), db: None, pieces: Vec::new(), progress: None }
    }

    fn send_records(&mut self, tail: Bytes) {
        self.db = None;
        self.sink.send(Chunk { bytes: std::mem::take(&mut self.records), tail, part: Part::Whole });
    }
}

impl<S: Sink> Recorder for Encoder<S> {
    fn record(&mut self, saved: &Saved) -> usize {
        let start = self.records.len();
        if self.db.replace(saved.db) != Some(saved.db) {
            self.records.reserve((CHUNK_LEN + CHUNK_SLACK).saturating_sub(start));
            select(saved.db, &mut self.records);
        }
        heading(saved, &mut self.records);
        if saved.entry.kind == Kind::String
            && let StrRef::Shared(Large { bytes, .. }) = Str::view(saved.entry.value)
            && bytes.len() >= CHUNK_LEN
        {
            self.records.length(bytes.len() as u64);
            self.records.shrink_to_fit();
            self.send_records(bytes.clone());
            return bytes.len();
        }
        encode::value(&saved.entry, &mut self.records);
        let len = self.records.len() - start;
        if self.records.len() >= CHUNK_LEN {
            self.send_records(Bytes::new());
        }
        len
    }

    fn record_piece(&mut self, saved: &Saved) -> bool {
        let progress = self.progress.take().unwrap_or_else(|| {
            select(saved.db, &mut self.pieces);
            heading(saved, &mut self.pieces);
            Progress::default()
        });
        let until = self.pieces.len() + PIECE_LEN;
        self.progress = encode::piece(&saved.entry, progress, until, &mut self.pieces);
        let is_last = self.progress.is_none();
        if is_last || self.pieces.len() >= CHUNK_LEN - 2 * PIECE_LEN {
            let part = Part::Piece { encoder: self.id, is_last };
            self.sink.send(Chunk { bytes: std::mem::take(&mut self.pieces), tail: Bytes::new(), part });
        }
        is_last
    }

    fn finish(mut self: Box<Self>) {
        self.send_records(Bytes::new());
        self.sink.close();
    }
}

pub(crate) fn select(db: Db, out: &mut Vec<u8>) {
    out.push(opcode::SELECT_DB);
    out.length(db.0.into());
}

/// All that comes before the value.
#[inline]
fn heading(Saved { entry, history, .. }: &Saved, out: &mut Vec<u8>) {
    if let Some(time) = entry.deadline.time() {
        out.push(opcode::EXPIRE_MILLIS);
        out.millis(time.0);
    }
    if let Some(seconds) = history.idle_seconds {
        out.push(opcode::IDLE);
        out.length(seconds);
    }
    if let Some(frequency) = history.frequency {
        out.extend_from_slice(&[opcode::FREQUENCY, frequency]);
    }
    out.push(encode::type_of(entry));
    out.string(entry.key);
}
