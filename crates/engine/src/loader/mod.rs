//! Fills the shards from a snapshot. One thread frames and routes its records; others decode and insert them. A long
//! record is built by the first, as it arrives.

mod forecast;

use std::cell::Cell;
use std::io::Read;
use std::sync::Arc;

use commands::decoder;
use commands::replication::effects::log_entry;
use keyspace::snapshots::LoadProgress;
use keyspace::{EffectLog, Shard};
use rdb::{Block, Decoder, Fault, Frame, Heading, LongRecord, Reader, Section};
use replication::Position;
use services::error::Error;
use services::{Conditions, ShardId};
use store::types::string::Str;
use store::{Db, History, KeyHash, PREFETCHED, Record, Store, UnixMillis};

use self::forecast::{Forecast, keys_fitting};
use crate::cluster::{adopt_library, visit};
use crate::engine::Engine;
use crate::link::{no_home, runner_for};
use crate::reclaim;
use crate::runner::Runner;

/// Room is made after this many keys.
const KEYS_PER_LOCK: usize = 4 * PREFETCHED;
/// How many blocks a shard may have: those that wait for it, and the one that it decodes.
pub const BLOCKS_PER_SHARD: usize = 3;
/// Longer records are never held whole, however much memory there is.
const LONGEST_FRAMED: usize = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    File(#[from] rdb::Error),
    #[error("at offset {offset}: database {db} is beyond the setting `databases`")]
    Database { offset: u64, db: u64 },
    #[error("at offset {offset}: the data does not fit in `maxmemory`, and `maxmemory-policy` lets nothing be evicted")]
    Memory { offset: u64 },
    #[error("at offset {offset}: a function library does not load: {cause}")]
    Library { offset: u64, cause: String },
}

/// One shard's keys in a block of the file.
pub struct Part {
    pub shard: ShardId,
    block: Arc<Block>,
    keys: Vec<(KeyHash, Frame)>,
    /// A database, and how many more of its keys the shard should expect after these.
    expected: Option<(Db, usize)>,
    is_import: bool,
}

pub struct Loader<'e, R> {
    engine: &'e Engine,
    reader: Reader<R>,
    frames: Vec<Frame>,
    forecast: Forecast,
    evicted_before: u64,
    /// The keys are those of some slots, and join a server that goes on serving.
    is_import: bool,
}

/// Clients get LOADING from now until a [`Loader`] has finished. `total_bytes` is for show, and may be 0 if unknown.
pub fn announce_load(engine: &Engine, total_bytes: u64) {
    let progress = LoadProgress { started: engine.services().wall_millis(), total_bytes, ..LoadProgress::default() };
    engine.server.snapshots.note_load(|load| *load = progress);
    engine.services().set_condition(Conditions::LOADING, true);
}

impl<'e, R: Read> Loader<'e, R> {
    /// `file` must end where the snapshot does.
    pub fn new(engine: &'e Engine, file: R) -> Result<Self, LoadError> {
        let limit = Some(engine.services().budget.limit()).filter(|&limit| limit > 0).unwrap_or(usize::MAX);
        let blocks = BLOCKS_PER_SHARD * engine.services().shard_count() + 1;
        let reader = Reader::new(file, limit, LONGEST_FRAMED.min(limit / 64 / blocks))?;
        let (frames, forecast) = Default::default();
        Ok(Self { engine, reader, frames, forecast, evicted_before: evicted_keys(engine), is_import: false })
    }

    /// It needs neither [`announce_load`] nor [`Self::finish`].
    pub fn for_import(engine: &'e Engine, snapshot: R) -> Result<Self, LoadError> {
        Ok(Self { is_import: true, ..Self::new(engine, snapshot)? })
    }

    /// The next block, split by shard, less the keys that have expired. `None` at the end of a sound file.
    pub fn next_parts(&mut self) -> Result<Option<Vec<Part>>, LoadError> {
        let engine = self.engine;
        // Only a primary says what has expired, so a replica keeps all. So does a primary whose replicas may resume.
        let horizon =
            |reader: &Reader<R>| match engine.services().replicas.is_replica() || position_in(reader).is_some() {
                true => UnixMillis(0),
                false => engine.services().wall_millis(),
            };
        let now = horizon(&self.reader);
        let (parts, found, kept) = match self.reader.next_section(&mut self.frames)? {
            None => return self.add_libraries().map(|()| None),
            Some(Section::Long(long)) => (Vec::new(), 1, usize::from(insert_long(engine, long, now, self.is_import)?)),
            Some(Section::Block(block)) => {
                let (found, parts) = (self.frames.len(), self.split(Arc::new(block), horizon(&self.reader))?);
                let kept = parts.iter().map(|part| part.keys.len()).sum();
                (parts, found, kept)
            }
        };
        self.add_libraries()?;
        if self.is_import {
            return Ok(Some(parts));
        }
        engine.server.snapshots.note_load(|progress| {
            progress.loaded_bytes = self.reader.offset();
            progress.keys_loaded += kept as u64;
            progress.keys_expired += (found - kept) as u64;
        });
        Ok(Some(parts))
    }

    fn split(&mut self, block: Arc<Block>, now: UnixMillis) -> Result<Vec<Part>, LoadError> {
        let (services, databases, is_import) =
            (self.engine.services(), self.engine.settings().databases, self.is_import);
        for (db, keys) in self.reader.take_sizes().into_iter().filter(|&(db, _)| db < databases as u64) {
            self.forecast.announce(Db(db as u16), keys);
        }
        let share = self.frames.len() / services.shard_count() * 9 / 8;
        let part =
            |shard| Part { shard, block: block.clone(), keys: Vec::with_capacity(share), expected: None, is_import };
        let (mut parts, mut db) = (Vec::from_iter(self.engine.shard_ids().map(part)), Db(0));
        for frame in self.frames.drain(..) {
            let is_kept = !frame.heading.deadline.has_passed(now);
            self.forecast.note_key(frame.heading.db, is_kept);
            if is_kept {
                check_db(&frame.heading, databases, block.offset_of(&frame))?;
                db = Db(frame.heading.db as u16);
                let hash = services.hasher.hash(&block.key(&frame)?);
                parts[services.shard_of(hash).index()].keys.push((hash, frame));
            }
        }
        parts.retain(|part| !part.keys.is_empty());
        let expected = self.forecast.take(db).map(|keys| (db, keys / services.shard_count()));
        parts.iter_mut().for_each(|part| part.expected = expected);
        Ok(parts)
    }

    fn add_libraries(&mut self) -> Result<(), LoadError> {
        self.reader.take_libraries().into_iter().try_for_each(|rdb::Library { source, offset }| {
            let loaded = match self.is_import {
                true => adopt_library(self.engine, &source),
                false => commands::load_library(&self.engine.server, &source),
            };
            loaded.map_err(|error| LoadError::Library { offset, cause: error.to_string() })
        })
    }

    /// Where in a replication stream the snapshot was taken, if it says.
    pub fn position(&self) -> Option<Position> {
        position_in(&self.reader)
    }

    /// The stream that has come inside a primary's snapshot. Apply it once all parts so far have been inserted.
    pub fn take_woven(&mut self) -> Vec<u8> {
        self.reader.take_woven()
    }

    /// Whether the server is stopping, so that going on would be in vain.
    pub fn is_cancelled(&self) -> bool {
        self.engine.services().conditions().contains(Conditions::STOPPING)
    }

    /// Every part has been inserted. Returns how many of the keys were evicted again.
    pub fn finish(self) -> u64 {
        let (Self { engine, evicted_before, .. }, position) = (&self, self.position());
        let (engine, evicted_before) = (*engine, *evicted_before);
        drop(self);
        if evicted_keys(engine) > evicted_before {
            make_room(engine, ShardId(0));
        }
        engine.services().request_purge();
        let evicted = evicted_keys(engine) - evicted_before;
        let has_all =
            evicted == 0 && engine.server.shards.sum(|it| it.stats.expired_keys + it.stats.expired_fields) == 0;
        position.filter(|_| has_all).into_iter().for_each(|position| engine.replication().resume_history(position));
        engine.services().set_condition(Conditions::LOADING, false);
        engine.replication().wake_link();
        evicted
    }
}

fn position_in(reader: &Reader<impl Read>) -> Option<Position> {
    Position::from_fields(|name| reader.field(name))
}

#[inline]
fn check_db(&Heading { db, .. }: &Heading, databases: usize, offset: u64) -> Result<(), LoadError> {
    if db < databases as u64 { Ok(()) } else { Err(LoadError::Database { offset, db }) }
}

/// Returns false if it had expired. The value counts against `maxmemory` while it grows.
fn insert_long(
    engine: &Engine,
    mut long: LongRecord<impl Read>,
    now: UnixMillis,
    is_import: bool,
) -> Result<bool, LoadError> {
    let (services, heading, offset) = (engine.services(), long.heading, long.offset);
    if heading.deadline.has_passed(now) {
        long.skip()?;
        return Ok(false);
    }
    check_db(&heading, engine.settings().databases, offset)?;
    let hash = services.hasher.hash(&long.key);
    let (shard, claimed, fits) = (services.shard_of(hash), Cell::new(0), Cell::new(true));
    // On its way to the standbys a value is there twice more: dumped, and logged.
    let copies = if is_import && services.replicas.is_logging() { 3 } else { 1 };
    let grow_to = |bytes: usize| {
        let bytes = bytes.saturating_mul(copies);
        services.budget.relend(claimed.replace(bytes), bytes);
        fits.set(has_room(engine, shard, is_import));
        fits.get()
    };
    let record = long.decode(&decoder(&engine.settings(), services.hasher.collection_seed()), &grow_to);
    services.budget.relend(claimed.get(), 0);
    if let Some(record) = if fits.get() { record? } else { return Err(LoadError::Memory { offset }) } {
        with_shard(engine, shard, is_import, |shard, log| {
            insert(shard, log, hash, &long.key, record, &heading, offset)
        })?;
    }
    Ok(true)
}

impl Part {
    /// Any thread may do this. Evicts as the policy allows.
    pub fn insert(self, engine: &Engine) -> Result<(), LoadError> {
        let decoder = decoder(&engine.settings(), engine.services().hasher.collection_seed());
        for keys in self.keys.chunks(KEYS_PER_LOCK) {
            with_shard(engine, self.shard, self.is_import, |shard, log| {
                keys.chunks(PREFETCHED).try_for_each(|group| self.insert_group(shard, log, group, &decoder))
            })?;
            if !has_room(engine, self.shard, self.is_import) {
                return Err(LoadError::Memory { offset: self.block.offset_of(&keys[0].1) });
            }
        }
        self.expected.into_iter().for_each(|(db, keys)| self.grow_table(engine, db, keys));
        Ok(())
    }

    /// For no more keys than there is memory for.
    fn grow_table(&self, engine: &Engine, db: Db, more: usize) {
        let (budget, shards) = (&engine.services().budget, engine.services().shard_count());
        let room = if budget.limit() == 0 { usize::MAX } else { budget.room().max(0) as usize / shards };
        let keys = with_shard(engine, self.shard, self.is_import, |shard, _| {
            shard.store.db_stats(db).keys + more.min(keys_fitting(&shard.store, room))
        });
        let mut cursor = Some(0);
        while let Some(from) = cursor {
            cursor = with_shard(engine, self.shard, self.is_import, |shard, _| shard.store.grow_table(db, keys, from));
        }
    }

    fn insert_group(
        &self,
        shard: &mut Shard,
        log: Option<EffectLog>,
        keys: &[(KeyHash, Frame)],
        decoder: &Decoder,
    ) -> Result<(), LoadError> {
        Store::prefetch(keys.iter().map(|(hash, frame)| (&shard.store, Db(frame.heading.db as u16), *hash)));
        for (hash, frame) in keys {
            let (heading, offset) = (&frame.heading, self.block.offset_of(frame));
            // A record of its own stays in registers, where one that may be anything is passed through memory.
            if let Some((key, value)) = self.block.plain_pair(frame) {
                insert(shard, log, *hash, key, Str::record(value).expiring(heading.deadline), heading, offset)?;
            } else if let Some(record) = self.block.record(frame, decoder)? {
                insert(shard, log, *hash, &self.block.key(frame)?, record, heading, offset)?;
            }
        }
        Ok(())
    }
}

#[inline(always)]
fn insert(
    shard: &mut Shard,
    log: Option<EffectLog>,
    hash: KeyHash,
    key: &[u8],
    record: Record,
    &Heading { db, history, .. }: &Heading,
    offset: u64,
) -> Result<(), LoadError> {
    let db = Db(db as u16);
    if shard.store.find(db, hash, key).is_some() {
        return Err(rdb::Error { offset, fault: Fault::Damaged("a key comes twice") }.into());
    }
    let at = shard.load(db, keyspace::Key { name: key, hash }, record);
    if history != History::default() {
        shard.store.set_history(at, history.idle_seconds, history.frequency);
    }
    if let Some(log) = log {
        log_entry(log, keyspace::Key { name: key, hash }, &shard.store.entry(at));
    }
    Ok(())
}

/// A cache that was full when it was saved must load whole, though it may come out a little larger. So nothing is
/// evicted, or refused, within a margin.
fn has_room(engine: &Engine, home: ShardId, is_import: bool) -> bool {
    let home = if is_import { no_home(engine) } else { home };
    let budget = &engine.services().budget;
    let is_within_margin = || budget.room() >= -(margin(engine) as isize);
    is_within_margin() || make_room(engine, home) || is_within_margin()
}

/// A replica has no say in how much it holds, and the same keys may take it more memory than its primary.
pub(crate) fn margin(engine: &Engine) -> usize {
    let budget = &engine.services().budget;
    if engine.services().replicas.is_replica() { budget.overdraft() / 4 * 3 } else { budget.limit() / 32 + (1 << 20) }
}

fn evicted_keys(engine: &Engine) -> u64 {
    engine.server.shards.sum(|report| report.stats.evicted_keys)
}

/// Evicts until the budget is no longer overdrawn. Returns false if the policy does not let it.
fn make_room(engine: &Engine, home: ShardId) -> bool {
    let mut runner = Runner::new(engine, home);
    loop {
        let outcome = reclaim::make_room(&mut runner, 0, &[]);
        runner.release();
        match outcome {
            Err(Error::Deferred(_)) => std::thread::yield_now(),
            // A loop would go on while a shard is held, and leave the debt to its owner.
            Ok(()) if !engine.services().budget.is_within_floor(0) => std::thread::yield_now(),
            outcome => return outcome.is_ok(),
        }
    }
}

/// The budget follows whatever `change` does. For an import it is given the log of the server's own replicas.
fn with_shard<T>(
    engine: &Engine,
    id: ShardId,
    is_import: bool,
    change: impl FnOnce(&mut Shard, Option<EffectLog>) -> T,
) -> T {
    if is_import {
        return visit(&mut runner_for(engine), id, |shard, env| {
            let (keys, outcome) = (shard.store.len(), change(shard, EffectLog::open(env, Db(0))));
            shard.observers.changes += (shard.store.len() - keys) as u64;
            outcome
        });
    }
    let mut runner = Runner::new(engine, id);
    runner.wait_for_lease(id);
    let outcome = change(&mut runner.leased().0[0], None);
    runner.release();
    outcome
}
