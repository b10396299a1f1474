//! Joins the chunks of all shards into one file.
//!
//! A large value is encoded here, a slice at a time, and keeps the file to itself meanwhile, since a record must be
//! contiguous. The old values that writes displace cannot all wait for that. They go to the *spool* instead, a scratch
//! file that is appended at the end, and that most snapshots never need.

use std::io::{self, BufReader, Read, Seek, Write};

use crc_fast::Digest;
use store::{Db, DbStats, Frozen, UnixMillis};

use crate::encode::{self, select};
use crate::encoder::{Chunk, Records};
use crate::format::{Version, WOVEN_FIELD, new_checksum, opcode};
use crate::output::{Output, Sliced};

const SLICE_LEN: usize = 128 << 10;

/// What is known of a snapshot when it begins.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    pub time: UnixMillis,
    /// The source of each function library.
    pub libraries: Vec<Vec<u8>>,
    /// More auxiliary fields.
    pub fields: Vec<(&'static str, String)>,
    pub is_for_valkey: bool,
    /// By database, over all shards.
    databases: Vec<DbStats>,
}

impl Summary {
    pub fn new(time: UnixMillis) -> Self {
        Self { time, ..Self::default() }
    }

    /// Counts one shard's part of a database.
    pub fn add(&mut self, db: Db, stats: DbStats) {
        self.databases.resize(self.databases.len().max(db.index() + 1), DbStats::default());
        let sum = &mut self.databases[db.index()];
        sum.keys += stats.keys;
        sum.expiring += stats.expiring;
        sum.with_field_deadline += stats.with_field_deadline;
    }

    pub fn keys(&self) -> usize {
        self.databases.iter().map(|stats| stats.keys).sum()
    }

    pub fn version(&self) -> Version {
        let has_field_deadlines = self.databases.iter().any(|stats| stats.with_field_deadline > 0);
        (if self.is_for_valkey { Version::needed_by_valkey } else { Version::needed })(has_field_deadlines)
    }

    fn header(&self) -> Vec<u8> {
        let mut out = self.version().header().into_bytes();
        let own = [("ebbcache-ver", env!("CARGO_PKG_VERSION").into()), ("ctime", (self.time.0 / 1000).to_string())];
        own.iter().chain(&self.fields).for_each(|(name, value)| field(name.as_bytes(), value.as_bytes(), &mut out));
        encode::libraries(&self.libraries, &mut out);
        for (db, stats) in self.databases.iter().enumerate().filter(|(_, stats)| stats.keys > 0) {
            select(Db(db as u16), &mut out);
            out.push(opcode::RESIZE_DB);
            out.length(stats.keys as u64);
            out.length(stats.expiring as u64);
        }
        out
    }
}

fn field(name: &[u8], value: &[u8], out: &mut Vec<u8>) {
    out.push(opcode::AUX);
    out.string(name);
    out.string(value);
}

struct Summed<W> {
    file: W,
    checksum: Digest,
}

impl<W: Write> Write for Summed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes)?;
        self.checksum.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

pub struct Writer<W, S, F> {
    file: Summed<W>,
    version: Version,
    spool: Option<S>,
    new_spool: F,
}

impl<W: Write, S: Read + Write + Seek, F: FnMut() -> io::Result<S>> Writer<W, S, F> {
    pub fn new(file: W, summary: &Summary, new_spool: F) -> io::Result<Self> {
        let mut file = Summed { file, checksum: new_checksum() };
        file.write_all(&summary.header())?;
        Ok(Self { file, version: summary.version(), spool: None, new_spool })
    }

    /// After each slice of a large value, it takes from `urgent` the records that cannot wait for the rest.
    pub fn write(&mut self, chunk: Chunk, urgent: impl FnMut() -> io::Result<Option<Records>>) -> io::Result<()> {
        match chunk {
            Chunk::Records(records) => self.file.write_all(&records.0),
            Chunk::Frozen(frozen) => self.write_frozen(&frozen, urgent),
        }
    }

    fn write_frozen(
        &mut self,
        frozen: &Frozen,
        mut urgent: impl FnMut() -> io::Result<Option<Records>>,
    ) -> io::Result<()> {
        let mut write_slice = |slice: &[u8]| {
            self.file.write_all(slice)?;
            while let Some(records) = urgent()? {
                let spool = self.spool.take().map_or_else(&mut self.new_spool, Ok)?;
                self.spool.insert(spool).write_all(&records.0)?;
            }
            Ok(())
        };
        let mut outcome = Ok(());
        let mut out = Sliced::new(SLICE_LEN, |slice: &[u8]| {
            if outcome.is_ok() {
                outcome = write_slice(slice);
            }
        });
        select(frozen.saved().db, &mut out);
        encode::record(&frozen.saved(), self.version, &mut out);
        out.finish();
        outcome
    }

    /// Puts a piece of a replication stream after all the records so far. See [`Reader::take_woven`](crate::Reader).
    pub fn weave(&mut self, stream: &[u8]) -> io::Result<()> {
        self.empty_spool()?;
        let mut out = Vec::with_capacity(stream.len() + 32);
        field(WOVEN_FIELD, stream, &mut out);
        self.file.write_all(&out)
    }

    fn empty_spool(&mut self) -> io::Result<()> {
        if let Some(mut spool) = self.spool.take() {
            spool.rewind()?;
            io::copy(&mut BufReader::with_capacity(SLICE_LEN, spool), &mut self.file)?;
        }
        Ok(())
    }

    /// Every encoder must have finished.
    pub fn finish(mut self) -> io::Result<W> {
        self.empty_spool()?;
        self.file.write_all(&[opcode::END])?;
        let Summed { mut file, checksum } = self.file;
        file.write_all(&checksum.finalize().to_le_bytes())?;
        Ok(file)
    }
}
