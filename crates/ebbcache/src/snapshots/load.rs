//! Loads the snapshot at start: this thread reads and frames it, and one for each shard inserts.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::PathBuf;
use std::sync::mpsc::{Sender, SyncSender, channel, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use engine::{BLOCKS_PER_SHARD, Engine, LoadError, Loader, Part};
use settings::IoBackend;

use super::direct::DirectReader;
use super::plain::Uncached;

const BETWEEN_REPORTS: Duration = Duration::from_secs(2);

pub struct Load<'e> {
    engine: &'e Engine,
    file: File,
    path: PathBuf,
}

impl<'e> Load<'e> {
    /// `None` if there is no file. Otherwise clients get LOADING from now on.
    pub fn open(engine: &'e Engine) -> Result<Option<Self>> {
        let path = super::path(&engine.settings());
        let open = || {
            let file = match File::open(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
                file => file?,
            };
            let len = file.metadata()?.len();
            log::info!("Loading {} ({len} bytes)", path.display());
            engine::announce_load(engine, len);
            anyhow::Ok(Some(file))
        };
        let file = open().with_context(|| format!("cannot load {}", path.display()))?;
        Ok(file.map(|file| Self { engine, file, path }))
    }

    /// If it fails or the server stops meanwhile, clients go on getting LOADING, and nothing is ever saved.
    pub fn run(self, backend: IoBackend) -> Result<()> {
        let is_file = self.file.metadata().is_ok_and(|metadata| metadata.is_file());
        let outcome = match is_file.then(|| super::if_direct(backend, || DirectReader::open(&self.path))).flatten() {
            Some(file) => load(self.engine, file),
            None => load(self.engine, Uncached::new(&self.file)),
        };
        super::plain::uncache(&self.file, 0, None);
        match outcome.with_context(|| format!("cannot load {}", self.path.display())) {
            Err(error)
                if matches!(error.downcast_ref(), Some(LoadError::Memory { .. }))
                    && self.engine.replication().primary().is_some() =>
            {
                log::warn!("This replica starts empty: {error:#}");
                self.engine.give_up_load();
                Ok(())
            }
            outcome => outcome,
        }
    }
}

/// Fills the shards from any source of a snapshot, unless the server stops first.
fn load(engine: &Engine, mut file: impl Read) -> Result<()> {
    let (start, mut loader) = (Instant::now(), Loader::new(engine, &mut file as &mut dyn Read)?);
    if fill(engine, &mut loader, |_| Ok(true))? {
        let (evicted, load, seconds) = (loader.finish(), engine.persistence().load, start.elapsed().as_secs_f64());
        let (keys, expired) = (load.keys_loaded.saturating_sub(evicted), load.keys_expired);
        let level = if evicted > 0 { log::Level::Warn } else { log::Level::Info };
        log::log!(
            level,
            "Loaded {keys} keys in {seconds:.3} seconds; {expired} had expired, and {evicted} were evicted"
        );
    }
    Ok(())
}

enum Task {
    Insert(Part),
    /// It is dropped once the parts before it are in.
    Mark(#[expect(dead_code, reason = "it is only dropped")] Sender<()>),
}

/// Returns whether it got to the end. After each block `attend` is given the stream that was woven into it, and says
/// whether to go on.
pub fn fill(
    engine: &Engine,
    loader: &mut Loader<impl Read>,
    attend: impl FnMut(&[u8]) -> Result<bool>,
) -> Result<bool> {
    thread::scope(|scope| {
        let (mut senders, mut inserters) = (Vec::new(), Vec::new());
        for shard in engine.shard_ids() {
            let (sender, parts) = sync_channel::<Task>(BLOCKS_PER_SHARD - 1);
            let insert = move || {
                parts
                    .into_iter()
                    .try_for_each(|task| if let Task::Insert(part) = task { part.insert(engine) } else { Ok(()) })
            };
            inserters.push(thread::Builder::new().name(format!("load-{}", shard.0)).spawn_scoped(scope, insert)?);
            senders.push(sender);
        }
        let is_whole = read(engine, loader, senders, attend);
        // What they found comes earlier in the file than what the reader did.
        inserters.into_iter().try_for_each(|inserter| inserter.join().expect("a panic ends the process"))?;
        is_whole
    })
}

/// Returns false if it stopped early, because the server or an inserter did.
fn read(
    engine: &Engine,
    loader: &mut Loader<impl Read>,
    senders: Vec<SyncSender<Task>>,
    mut attend: impl FnMut(&[u8]) -> Result<bool>,
) -> Result<bool> {
    let mut reported = Instant::now();
    while let Some(parts) = loader.next_parts()? {
        if loader.is_cancelled()
            || parts.into_iter().any(|part| senders[part.shard.index()].send(Task::Insert(part)).is_err())
        {
            return Ok(false);
        }
        let woven = loader.take_woven();
        if !woven.is_empty() {
            let (mark, passed) = channel();
            senders.iter().for_each(|sender| _ = sender.send(Task::Mark(mark.clone())));
            drop(mark);
            _ = passed.recv();
        }
        if !attend(&woven)? {
            return Ok(false);
        }
        if reported.elapsed() >= BETWEEN_REPORTS {
            reported = Instant::now();
            match engine.persistence().load {
                load if load.total_bytes > 0 => log::info!("Loading: {:.0}% done", load.percent()),
                load => log::info!("Loading: {} keys so far", load.keys_loaded),
            }
        }
    }
    Ok(true)
}
