//! One library, and the interpreters that run it.
//!
//! Each thread that calls a library runs the library's own code once, in an interpreter of its own. A library that
//! can keep state has just one interpreter, in which threads take turns, so that all calls see one state.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crossbeam_utils::CachePadded;
use parking_lot::{Mutex, MutexGuard};
use resp::Reply;

use super::survey::survey;
use crate::libraries::{JsonSettings, Registration};
use crate::limits::Limits;
use crate::sandbox::{Callee, Invocation, Loading, Outcome, Sandbox};
use crate::source::{self, Judge};
use crate::vm::Kept;
use crate::{Error, Flags, Host};

/// How often a call that waits for its turn asks its host about stopping.
const WAIT: Duration = Duration::from_millis(1);
/// Interpreters report their size in these steps, so that calls seldom write to shared memory.
const GRAIN: usize = 16 << 10;
/// A sandbox that a library has left larger than this is not used for the next.
const MOST_KEPT: usize = 256 << 10;

pub struct Function {
    pub name: String,
    pub description: Option<Vec<u8>>,
    pub flags: Flags,
    /// Whether it is known to reach no key but those that it is given.
    pub is_confined: bool,
    /// For the host: the memory that its last run took.
    pub last_need: AtomicUsize,
}

/// What the libraries of one catalog have in common.
pub struct Common {
    pub judge: Judge,
    pub threads: usize,
    pub json: JsonSettings,
    pub interpreter_bytes: AtomicUsize,
    /// Where the last library was surveyed. Making a sandbox takes ten times as long as loading a small library.
    pub surveying: Mutex<Option<Sandbox>>,
}

pub struct Library {
    pub name: String,
    pub source: Box<[u8]>,
    pub functions: Vec<Function>,
    /// Whether a call could leave something behind for the next.
    pub keeps_state: bool,
    body_start: usize,
    interpreters: Box<[CachePadded<Interpreter>]>,
    common: Arc<Common>,
}

/// It is empty until its first call.
type Interpreter = Mutex<Option<Box<Instance>>>;

struct Instance {
    sandbox: Sandbox,
    /// In the order of the library's functions. Its code can learn nothing from outside, so every run registers the same.
    callbacks: Vec<Kept>,
    reported_bytes: usize,
}

impl Library {
    pub(super) fn new(source: &[u8], common: Arc<Common>, loading: &mut Loading) -> Result<Self, Error> {
        let ((name, body), memory_limit) = (source::split_library_shebang(source)?, loading.memory_limit);
        let (limits, kept) = (Limits::new(loading, memory_limit), common.surveying.lock().take());
        let explain = |error| match error {
            Error::Killed => Error::Registering("ERR FUNCTION LOAD timeout".into()),
            other => other,
        };
        let mut sandbox = match kept {
            Some(sandbox) => sandbox,
            None => Sandbox::for_libraries(&limits).map_err(explain)?.0,
        };
        let (registered, main) = sandbox.run_library(body, &limits, None).map_err(explain)?;
        let callbacks: Vec<_> = registered.functions.iter().map(|function| function.callback).collect();
        if callbacks.is_empty() {
            return Err(Error::NoFunctions);
        }
        let findings = source::examine_library(body, common.judge);
        let survey = survey(&mut sandbox.stack(), main, &callbacks, findings.as_deref());
        if sandbox.used_memory() <= MOST_KEPT {
            callbacks.into_iter().chain([main]).for_each(|function| sandbox.forget(function));
            *common.surveying.lock() = Some(sandbox);
        }
        let function = |(Registration { name, description, flags, .. }, is_confined)| Function {
            name,
            description,
            flags,
            last_need: AtomicUsize::new(0),
            is_confined,
        };
        let interpreters = if survey.keeps_state { 1 } else { common.threads };
        Ok(Self {
            name,
            source: source.into(),
            functions: registered.functions.into_iter().zip(survey.confined).map(function).collect(),
            keeps_state: survey.keeps_state,
            body_start: source.len() - body.len(),
            interpreters: (0..interpreters).map(|_| CachePadded::default()).collect(),
            common,
        })
    }

    /// What it adds to a catalog. Its interpreters come on top, as it is called.
    pub fn size(&self) -> usize {
        let function =
            |it: &Function| 3 * (size_of::<Function>() + it.name.len()) + it.description.as_ref().map_or(0, Vec::len);
        let parts = self.source.len() + 2 * self.name.len() + size_of_val(&*self.interpreters);
        size_of::<Self>() + parts + self.functions.iter().map(function).sum::<usize>()
    }

    pub(super) fn call<'a>(
        &self,
        index: usize,
        thread: usize,
        invocation: Invocation<impl ExactSizeIterator<Item = &'a [u8]>>,
        host: &mut dyn Host,
        reply: &mut Reply,
    ) -> Result<Outcome, Error> {
        let limits = Limits::new(host, invocation.memory_limit);
        let mut turn = self.turn(thread, &limits)?;
        let instance = match &mut *turn {
            Some(instance) => instance,
            None => turn.insert(self.instantiate(&limits)?),
        };
        let (name, json) = (&self.functions[index].name, &self.common.json);
        let outcome = instance.sandbox.call(
            Callee { function: instance.callbacks[index], name, json },
            invocation,
            &limits,
            reply,
        );
        let bytes = instance.sandbox.used_memory();
        if bytes.abs_diff(instance.reported_bytes) > GRAIN {
            self.common.interpreter_bytes.fetch_add(bytes.wrapping_sub(instance.reported_bytes), Relaxed);
            instance.reported_bytes = bytes;
        }
        Ok(outcome)
    }

    /// Whoever has the turn holds all its shards already, so it waits for nobody.
    #[inline]
    fn turn(&self, thread: usize, limits: &Limits) -> Result<MutexGuard<'_, Option<Box<Instance>>>, Error> {
        let interpreter = self.interpreters.get(thread).unwrap_or(&self.interpreters[0]);
        loop {
            match interpreter.try_lock_for(WAIT) {
                Some(turn) => return Ok(turn),
                None if limits.must_stop() => return Err(Error::Killed),
                None => {}
            }
        }
    }

    #[cold]
    fn instantiate(&self, limits: &Limits) -> Result<Box<Instance>, Error> {
        let (mut sandbox, add_other_globals) = Sandbox::for_libraries(limits)?;
        let (registered, main) =
            sandbox.run_library(&self.source[self.body_start..], limits, Some(add_other_globals))?;
        [main, add_other_globals].into_iter().for_each(|function| sandbox.forget(function));
        let callbacks: Vec<_> = registered.functions.iter().map(|function| function.callback).collect();
        Ok(Box::new(Instance { sandbox, callbacks, reported_bytes: 0 }))
    }

    /// Threads may remember a library for long after it has left the catalog.
    pub(super) fn close_idle_interpreters(&self) {
        for instance in self.interpreters.iter().filter_map(|interpreter| interpreter.try_lock()?.take()) {
            self.common.interpreter_bytes.fetch_sub(instance.reported_bytes, Relaxed);
        }
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        self.close_idle_interpreters();
    }
}
