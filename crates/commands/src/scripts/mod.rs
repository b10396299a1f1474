//! Scripts. Each runs on its client's loop as a joint step, in that thread's interpreter.

mod confinement;
mod run;
mod supervisor;

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crossbeam_utils::CachePadded;
pub use run::run;
use script::{Cache, Handle, Recent, Retention, Script};
use supervisor::Supervisor;

use services::error::{Error, Result};

thread_local! {
    static RECENT: RefCell<Recent> = RefCell::default();
}

/// How a command names its script.
#[derive(Clone, Copy)]
pub enum Naming {
    Source,
    Digest,
}

pub struct Scripts {
    pub cache: Cache,
    pub supervisor: Supervisor,
    /// What each loop's interpreter holds, in bytes.
    interpreter_memory: Box<[CachePadded<AtomicUsize>]>,
    /// How many seeds scripts have been given for `math.random`.
    seeds: AtomicU64,
}

impl Scripts {
    pub fn new(loops: usize) -> Self {
        Self {
            cache: Cache::new(confinement::reaches_only_declared_keys),
            supervisor: Supervisor::default(),
            interpreter_memory: (0..loops).map(|_| CachePadded::default()).collect(),
            seeds: AtomicU64::new(0),
        }
    }

    pub fn find(&self, naming: Naming, name: &[u8]) -> Result<Handle> {
        RECENT.with_borrow_mut(|recent| match naming {
            Naming::Source => recent.with_source(&self.cache, name).map_err(rejection),
            Naming::Digest => recent
                .with_digest(&self.cache, name)
                .ok_or_else(|| Error::text("NOSCRIPT No matching script. Please use EVAL.")),
        })
    }

    pub fn load(&self, source: &[u8]) -> Result<Arc<Script>> {
        self.cache.add(source, Retention::Loaded).map_err(rejection)
    }

    pub fn interpreter_memory(&self) -> usize {
        self.interpreter_memory.iter().map(|bytes| bytes.load(Relaxed)).sum()
    }
}

fn rejection(error: script::Error) -> Error {
    Error::text(error.to_string())
}
