//! Scripts and functions. Each runs on its client's loop as a joint step.

mod confinement;
mod libraries;
mod memory;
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
use parking_lot::Mutex;
pub use run::{Program, admit, run};
use script::{Cache, Catalog, FunctionHandle, Handle, Interpreter, Recent, RecentFunctions};
use services::budget::Budget;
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
    /// Held by the script that is using more memory than is free.
    overdraft: Mutex<()>,
    /// The bytes that the budget counts for the cache.
    counted: Mutex<usize>,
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
            overdraft: Mutex::default(),
            counted: Mutex::default(),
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

    /// Whether a script of that size can be kept until it is flushed.
    pub fn can_keep(&self, budget: &Budget, bytes: usize) -> bool {
        is_within_share(budget, *self.counted.lock() + bytes) && budget.room() >= budget.least_room()
    }

    pub fn recount(&self, budget: &Budget) {
        let (mut counted, bytes) = (self.counted.lock(), self.cache.statistics().bytes);
        budget.relend(std::mem::replace(&mut *counted, bytes), bytes);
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

/// Code counts as data but cannot be evicted, so scripts and libraries may each take only half of `maxmemory`.
fn is_within_share(budget: &Budget, bytes: usize) -> bool {
    budget.limit() == 0 || bytes <= (budget.limit() / 2).max(budget.overdraft())
}

fn rejection(error: script::Error) -> Error {
    Error::text(error.to_string())
}
