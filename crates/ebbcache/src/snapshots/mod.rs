//! The snapshot file. All its I/O happens here, on threads that serve no client.

mod direct;
mod load;
mod plain;
mod save;
mod spill;

use std::path::PathBuf;

use anyhow::bail;
pub use load::{Load, fill};
pub use save::serve_saves;
use settings::{IoBackend, Settings};

pub fn path(settings: &Settings) -> PathBuf {
    settings.dir.join(&settings.dbfilename)
}

/// Settles `auto`, by asking for io_uring once.
pub fn choose_backend(choice: IoBackend) -> anyhow::Result<IoBackend> {
    match (choice != IoBackend::Epoll).then(direct::executor) {
        None => Ok(IoBackend::Epoll),
        Some(Ok(_)) => Ok(IoBackend::Glommio),
        Some(Err(error)) if choice == IoBackend::Glommio => {
            bail!("io-backend glommio needs io_uring, which is refused: {error}")
        }
        Some(Err(error)) => {
            log::info!("io_uring is not available, so snapshots go through the page cache: {error}");
            Ok(IoBackend::Epoll)
        }
    }
}

/// What `open` gives, unless the backend or the file system rules out direct I/O.
fn if_direct<T>(backend: IoBackend, open: impl FnOnce() -> std::io::Result<T>) -> Option<T> {
    let opened = (backend == IoBackend::Glommio).then(open)?;
    opened.inspect_err(|error| log::debug!("No direct I/O for this snapshot: {error}")).ok()
}
