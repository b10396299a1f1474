//! Scripts and functions. Each runs on its client's loop as a joint step.

mod confinement;
mod libraries;
mod run;
mod supervisor;

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crossbeam_utils::CachePadded;
pub use libraries::{
    LOAD_TIMEOUT, RESTORE_TIMEOUT, add_libraries, admit_library, load_library, prepare_library, recount_libraries,
};
pub use run::{Program, admit, run};
use script::{Cache, Catalog, FunctionHandle, Handle, Interpreter, Recent, RecentFunctions};
pub use supervisor::Kind;
use supervisor::Supervisor;

use services::ShardId;
use services::error::{Error, Result};

thread_local! {
    static RECENT: RefCell<Recent> = RefCell::default();
    static RECENT_FUNCTIONS: RefCell<RecentFunctions> = RefCell::default();
    static INTERPRETER: RefCell<Interpreter> = RefCell::default();
}

/// How a command names its script.
#[derive(Clone, Copy)]
pub enum Naming {
    Source,
    Digest,
}

pub struct Scripts {
    pub cache: Cache,
    pub catalog: Arc<Catalog>,
    /// The bytes that the budget counts for the catalog.
    counted_for_libraries: AtomicUsize,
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
            catalog: Arc::new(Catalog::new(confinement::reaches_only_declared_keys, loops)),
            counted_for_libraries: AtomicUsize::new(0),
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

    pub fn function(&self, name: &[u8]) -> Option<FunctionHandle> {
        RECENT_FUNCTIONS.with_borrow_mut(|recent| recent.find(&self.catalog, name))
    }

    /// The other loops let go of their compiled copies as they compile new ones.
    pub fn flush(&self, home: ShardId) {
        self.cache.flush();
        RECENT.take();
        self.with_interpreter(home, Interpreter::prune);
    }

    #[inline]
    fn with_interpreter<T>(&self, home: ShardId, work: impl FnOnce(&mut Interpreter) -> T) -> T {
        INTERPRETER.with_borrow_mut(|interpreter| {
            let result = work(interpreter);
            self.interpreter_memory[home.index()].store(interpreter.used_memory(), Relaxed);
            result
        })
    }

    pub fn interpreter_memory(&self) -> usize {
        self.interpreter_memory.iter().map(|bytes| bytes.load(Relaxed)).sum()
    }
}

fn rejection(error: script::Error) -> Error {
    Error::text(error.to_string())
}
