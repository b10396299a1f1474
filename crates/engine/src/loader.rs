//! Fills the shards from a file at start. One thread frames and routes its records; others decode and insert them.

use std::io::Read;
use std::sync::Arc;

use rdb::{Block, Decoder, Fault, Frame, Reader};
use store::{Db, KeyHash, Store};

use crate::worker::Runner;
use crate::{Engine, ShardId};
use commands::Reach;
use commands::decoder;
use keyspace::snapshots::LoadProgress;
use services::Conditions;

/// How many keys are prefetched together.
const PREFETCHED: usize = 32;
/// Room is made after this many keys.
const KEYS_PER_LEASE: usize = 8 * PREFETCHED;
/// The loader's own buffers count against the limit too.
const BUFFER_ALLOWANCE: usize = 4 << 20;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    File(#[from] rdb::Error),
    #[error("at offset {offset}: database {db} is beyond the setting `databases`")]
    Database { offset: u64, db: u64 },
    #[error("at offset {offset}: the data does not fit in `maxmemory`, and `maxmemory-policy` lets nothing be evicted")]
    Memory { offset: u64 },
}

/// One shard's keys in a block of the file.
pub struct Part {
    pub shard: ShardId,
    block: Arc<Block>,
    keys: Vec<(KeyHash, Db, Frame)>,
}

/// Clients get LOADING from when this is made until it is [finished](Self::finish).
pub struct Loader<'e, R> {
    engine: &'e Engine,
    reader: Reader<R>,
    frames: Vec<Frame>,
}

impl<'e, R: Read> Loader<'e, R> {
    /// Call this before the loops start.
    pub fn new(engine: &'e Engine, file: R, total_bytes: u64) -> Result<Self, LoadError> {
        let started = engine.order.tick(&*engine.services().host);
        engine
            .server
            .snapshots
            .note_load(|load| *load = LoadProgress { started, total_bytes, ..LoadProgress::default() });
        engine.services().set_condition(Conditions::LOADING, true);
        let largest_value = Some(engine.services().budget.limit()).filter(|&limit| limit > 0).unwrap_or(usize::MAX);
        Ok(Self { engine, reader: Reader::new(file, largest_value)?, frames: Vec::new() })
    }

    /// The next block, split by shard, less the keys that have expired. `None` at the end of a sound file.
    pub fn next_parts(&mut self) -> Result<Option<Vec<Part>>, LoadError> {
        let Some(block) = self.reader.next_block(&mut self.frames)?.map(Arc::new) else { return Ok(None) };
        let (engine, count) = (self.engine, self.frames.len());
        let (now, databases) = (engine.order.tick(&*engine.services().host), engine.settings().databases as u64);
        let share = count / engine.services().shard_count() * 9 / 8;
        let part = |shard| Part { shard, block: block.clone(), keys: Vec::with_capacity(share) };
        let mut parts: Vec<Part> = engine.shard_ids().map(part).collect();
        for frame in self.frames.drain(..).filter(|frame| !frame.deadline.has_passed(now)) {
            if frame.db >= databases {
                return Err(LoadError::Database { offset: block.offset_of(&frame), db: frame.db });
            }
            let hash = engine.services().hasher.hash(&block.key(&frame)?);
            parts[engine.services().shard_of(hash).index()].keys.push((hash, Db(frame.db as u16), frame));
        }
        parts.retain(|part| !part.keys.is_empty());
        let kept: usize = parts.iter().map(|part| part.keys.len()).sum();
        engine.server.snapshots.note_load(|progress| {
            progress.loaded_bytes = self.reader.offset();
            progress.keys_loaded += kept as u64;
            progress.keys_expired += (count - kept) as u64;
        });
        Ok(Some(parts))
    }

    /// Whether the server is stopping, so that going on would be in vain.
    pub fn is_cancelled(&self) -> bool {
        self.engine.services().conditions().contains(Conditions::STOPPING)
    }

    /// Every part has been inserted.
    pub fn finish(self) {
        self.engine.services().set_condition(Conditions::LOADING, false);
        self.engine.services().request_purge();
    }
}

impl Part {
    /// Any thread may do this. Evicts as the policy allows.
    pub fn insert(self, engine: &Engine) -> Result<(), LoadError> {
        let (mut runner, mut reach) = (Runner::new(engine, self.shard), Reach::nothing(&engine.server));
        reach.add_shard(self.shard);
        let decoder = decoder(runner.settings(), engine.services().seed);
        for keys in self.keys.chunks(KEYS_PER_LEASE) {
            runner.lease(&reach).expect("no script runs while a file loads");
            let store = &mut runner.leased().0[0].store;
            let inserted = keys.chunks(PREFETCHED).try_for_each(|group| self.insert_group(store, group, &decoder));
            runner.yield_leases();
            inserted?;
            // A cache that was full when it was saved must load, though it may come out a little larger.
            let slack = (engine.services().budget.limit() / 32 + BUFFER_ALLOWANCE) as isize;
            if runner.make_room(0).is_err() && engine.services().budget.room() < -slack {
                return Err(LoadError::Memory { offset: self.block.offset_of(&keys[0].2) });
            }
        }
        Ok(())
    }

    fn insert_group(
        &self,
        store: &mut Store,
        keys: &[(KeyHash, Db, Frame)],
        decoder: &Decoder,
    ) -> Result<(), LoadError> {
        keys.iter().for_each(|&(hash, db, _)| store.prefetch_bucket(db, hash));
        for &(hash, db, ref frame) in keys {
            let Some(record) = self.block.record(frame, decoder)? else { continue };
            let key = self.block.key(frame)?;
            if store.find(db, hash, &key).is_some() {
                let fault = Fault::Damaged("a key comes twice");
                return Err(rdb::Error { offset: self.block.offset_of(frame), fault }.into());
            }
            let at = store.insert(db, hash, &key, record);
            store.set_history(at, frame.history.idle_seconds, frame.history.frequency);
        }
        Ok(())
    }
}
