//! How libraries of functions come in, by a command or from a snapshot, and how their memory is counted.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use resp::Reservation;
use script::{Library, Loading, Policy};
use services::error::{Error, Result};

use super::memory::Memory;
use super::run::memory_limit;
use super::{is_within_share, rejection};
use crate::server::Server;

/// What Redis gives a library's own code.
pub const LOAD_TIMEOUT: Duration = Duration::from_millis(500);
/// Code in a payload has met that limit before, perhaps on a faster machine. Redis lets it run for ever.
pub const RESTORE_TIMEOUT: Duration = Duration::from_secs(5);

/// Runs a library's own code. That changes nothing yet.
pub fn prepare_library(server: &Server, source: &[u8], policy: Policy, timeout: Option<Duration>) -> Result<Library> {
    let (host, settings) = (&server.services.host, server.services.settings());
    let deadline = timeout.map(|timeout| host.uptime() + timeout);
    let mut memory = Memory::new(server, Reservation::new(server.services.budget.meter()));
    let mut loading = Loading {
        memory_limit: memory_limit(&settings),
        reserve: &mut |bytes| memory.reserve(bytes),
        must_stop: &mut || deadline.is_some_and(|deadline| host.uptime() > deadline),
    };
    server.scripts.catalog.prepare(source, policy, &mut loading).map_err(rejection)
}

pub fn add_libraries(server: &Server, libraries: Vec<Library>, policy: Policy) -> Result<()> {
    let (catalog, added) = (&server.scripts.catalog, libraries.iter().map(Library::size).sum::<usize>());
    if added > 0 && !is_within_share(&server.services.budget, catalog.statistics().bytes + added) {
        return Err(Error::OutOfMemory);
    }
    catalog.add(libraries, policy).map_err(rejection)?;
    recount_libraries(server);
    Ok(())
}

/// Libraries and their interpreters count as data.
#[inline]
pub fn recount_libraries(server: &Server) {
    let (counted, bytes) = (&server.scripts.counted_for_libraries, server.scripts.catalog.used_memory());
    if counted.load(Relaxed) != bytes {
        server.services.budget.relend(counted.swap(bytes, Relaxed), bytes);
    }
}

/// Nothing can evict what a library keeps in its variables, so past their share it must not run and add more.
#[inline]
pub fn admit_library(server: &Server, library: &Library) -> Result<()> {
    let catalog = &server.scripts.catalog;
    let fits = || is_within_share(&server.services.budget, catalog.used_memory());
    if !fits() {
        catalog.shrink();
    }
    if library.keeps_state && !fits() { Err(Error::OutOfMemory) } else { Ok(()) }
}

/// Adds a library that a snapshot holds.
pub fn load_library(server: &Server, source: &[u8]) -> Result<()> {
    add_libraries(server, vec![prepare_library(server, source, Policy::Append, None)?], Policy::Append)
}
