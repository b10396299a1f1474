//! Writes each snapshot to a temporary file, syncs it, and renames it over the last one.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::task::Poll;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use engine::{Engine, Save};
use rdb::Writer;
use settings::IoBackend;

use super::direct::DirectWriter;
use super::plain::{Uncached, uncache};
use super::spill::{Files, serve_spills};

/// Returns once the loops have ended.
pub fn serve_saves(engine: &'static Engine, backend: IoBackend) {
    // That thread outlasts a transfer, until its replicas have caught up.
    let (spills, transfers) = std::sync::mpsc::channel();
    let mut transfers = Some(transfers);
    while let Some(mut save) = engine.wait_for_save() {
        if save.sync.is_some() {
            if let Some(transfers) = transfers.take() {
                let serve = move || transfers.into_iter().for_each(|()| serve_spills(engine));
                _ = std::thread::Builder::new().name("spill".into()).spawn(serve);
            }
            _ = spills.send(());
            send_to_replicas(engine, save);
            continue;
        }
        let (path, start) = (super::path(&engine.settings()), Instant::now());
        log::info!("Saving {} keys to {}", save.summary.keys(), path.display());
        let outcome =
            write_file(&mut save, &path, backend, engine.settings().maxmemory).map_err(|error| format!("{error:#}"));
        match &outcome {
            Ok(len) => log::info!("Saved {len} bytes in {:.3} seconds", start.elapsed().as_secs_f64()),
            Err(cause) => {
                log::warn!("The snapshot failed: {cause}");
                save.abandon(cause);
                while save.wait().is_some() {}
            }
        }
        save.finish(outcome.map(drop));
    }
}

fn send_to_replicas(engine: &Engine, save: Save) {
    if save.sync.is_some_and(|format| format.slot_move.is_none()) {
        log::info!("Sending {} keys to replicas", save.summary.keys());
    }
    // A cache that never saves may have no directory of its own to write to.
    let directory = engine.settings().dir.clone();
    let new_scratch = || tempfile::tempfile_in(&directory).or_else(|_| tempfile::tempfile()).map(Uncached::new);
    let mut transfer = engine.transfer(save, new_scratch, Some(Box::new(Files::new(engine))));
    while transfer.step() != Poll::Ready(false) {}
    transfer.finish();
}

/// Returns its length.
fn write_file(save: &mut Save, path: &Path, backend: IoBackend, maxmemory: usize) -> Result<u64> {
    let directory = path.parent().expect("a file in `dir`");
    let mut temporary = Temporary::create(path)?;
    let context = format!("cannot write {}", temporary.path.display());
    let written = match super::if_direct(backend, || DirectWriter::open(&temporary.path, &temporary.file, maxmemory)) {
        Some(mut file) => write_chunks(save, &mut file, directory),
        None => write_chunks(save, &mut Uncached::new(&temporary.file), directory),
    };
    if let Some(cause) = save.failure() {
        bail!("it was given up: {cause}");
    }
    written.and_then(|()| temporary.file.sync_all()).context(context)?;
    uncache(&temporary.file, 0, None);
    fs::rename(&temporary.path, path).with_context(|| format!("cannot replace {}", path.display()))?;
    temporary.is_renamed = true;
    sync_directory(directory).context("cannot sync the directory")?;
    Ok(temporary.file.metadata()?.len())
}

fn sync_directory(directory: &Path) -> io::Result<()> {
    match File::open(directory)?.sync_all() {
        // EINVAL: the file system has no such thing, as with some network and FUSE mounts.
        Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(()),
        outcome => outcome,
    }
}

fn write_chunks(save: &mut Save, file: &mut dyn Write, directory: &Path) -> io::Result<()> {
    let mut writer = Writer::new(file, &save.summary, || tempfile::tempfile_in(directory).map(Uncached::new))?;
    while let Some(chunk) = save.wait() {
        save.write(&mut writer, chunk)?;
    }
    writer.finish()?.flush()
}

/// The file being written. It is removed unless it was renamed.
struct Temporary {
    file: File,
    path: PathBuf,
    is_renamed: bool,
}

impl Temporary {
    /// The name is always the same, so that crashes cannot fill the disk with leftovers. A lock keeps two servers
    /// that share a directory by mistake from writing into one file.
    fn create(target: &Path) -> Result<Self> {
        let path = target.with_added_extension("tmp");
        let open = || {
            let file = OpenOptions::new().write(true).create(true).truncate(false).open(&path)?;
            file.try_lock().context("another process is writing it")?;
            file.set_len(0)?;
            if let Ok(previous) = fs::metadata(target) {
                // Some file systems have no permissions to set.
                let _ = file.set_permissions(previous.permissions());
            }
            anyhow::Ok(file)
        };
        let file = open().with_context(|| format!("cannot create {}", path.display()))?;
        Ok(Self { file, path, is_renamed: false })
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        if !self.is_renamed {
            let _ = fs::remove_file(&self.path);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_that_cannot_be_synced_fails_no_snapshot() {
        let directory = Path::new("/proc");
        assert_eq!(File::open(directory).unwrap().sync_all().unwrap_err().kind(), ErrorKind::InvalidInput);
        sync_directory(directory).unwrap();
        sync_directory(&directory.join("missing")).unwrap_err();
    }
}
