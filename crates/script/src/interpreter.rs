//! One thread's interpreter for the scripts of EVAL.

use std::ffi::CStr;
use std::sync::{Arc, Weak};

use ahash::AHashMap;
use resp::Reply;

use crate::limits::Limits;
use crate::sandbox::{Callee, Invocation, Loading, Outcome, Sandbox};
use crate::vm::Kept;
use crate::{Cache, Error, Host, Script};

/// What error messages call a script.
const CHUNK_NAME: &CStr = c"@user_script";
/// Past this, all scripts are unloaded. Compiling one again takes about 20 microseconds for each kilobyte.
const MAX_LOADED_BYTES: usize = 4 << 20;
const LEAST_TO_PRUNE: usize = 256 << 10;

struct Loaded {
    function: Kept,
    bytes: usize,
    script: Weak<Script>,
}

pub struct Interpreter {
    sandbox: Sandbox,
    /// By script id.
    loaded: AHashMap<u64, Loaded>,
    loaded_bytes: usize,
    prune_above: usize,
}

impl Default for Interpreter {
    fn default() -> Self {
        Self { sandbox: Sandbox::for_scripts(), loaded: AHashMap::new(), loaded_bytes: 0, prune_above: LEAST_TO_PRUNE }
    }
}

impl Interpreter {
    /// What it holds between runs, compiled scripts included.
    pub fn used_memory(&self) -> usize {
        self.sandbox.used_memory() + self.loaded.capacity() * size_of::<(u64, Loaded)>()
    }

    /// Compiles a script. Only one that compiles belongs in the cache.
    pub fn load(&mut self, script: &Arc<Script>, mut loading: Loading) -> Result<(), Error> {
        let memory_limit = loading.memory_limit;
        self.function(script, &Limits::new(&mut loading, memory_limit))?;
        Ok(())
    }

    /// Runs a script and writes its one reply.
    pub fn run<'a>(
        &mut self,
        cache: &Cache,
        script: &Arc<Script>,
        invocation: Invocation<impl ExactSizeIterator<Item = &'a [u8]>>,
        host: &mut dyn Host,
        reply: &mut Reply,
    ) -> Outcome {
        let limits = Limits::new(host, invocation.memory_limit);
        let outcome = match self.function(script, &limits) {
            Ok(function) => {
                let callee = Callee { function, name: &script.digest, json: &cache.json };
                self.sandbox.call(callee, invocation, &limits, reply)
            }
            Err(error) => {
                reply.error(error.to_string());
                Outcome::Failed
            }
        };
        if self.loaded_bytes > MAX_LOADED_BYTES {
            self.unload(|_| true);
        }
        outcome
    }

    /// Lets go of the scripts that have left the cache.
    pub fn prune(&mut self) {
        self.unload(|loaded| !loaded.script.upgrade().is_some_and(|script| script.is_cached()));
    }

    #[inline]
    fn function(&mut self, script: &Arc<Script>, limits: &Limits) -> Result<Kept, Error> {
        if let Some(loaded) = self.loaded.get(&script.id) {
            return Ok(loaded.function);
        }
        if self.loaded_bytes > MAX_LOADED_BYTES {
            self.unload(|_| true);
        } else if self.loaded_bytes > self.prune_above {
            self.prune();
        }
        let (function, bytes) = self.sandbox.compile(script.body(), CHUNK_NAME, limits)?;
        let bytes = bytes + size_of::<(Loaded, Script)>();
        self.loaded.insert(script.id, Loaded { function, bytes, script: Arc::downgrade(script) });
        self.loaded_bytes += bytes;
        Ok(function)
    }

    #[cold]
    fn unload(&mut self, is_unwanted: impl Fn(&Loaded) -> bool) {
        for (_, loaded) in self.loaded.extract_if(|_, loaded| is_unwanted(loaded)) {
            self.sandbox.forget(loaded.function);
            self.loaded_bytes -= loaded.bytes;
        }
        self.loaded.shrink_to_fit();
        self.sandbox.shrink();
        self.prune_above = LEAST_TO_PRUNE.max(2 * self.loaded_bytes);
    }
}
