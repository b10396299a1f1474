//! The fence around Lua's C API.
//!
//! Lua raises errors with `longjmp`, and any [`Stack`] method that allocates or counts steps may raise one. Code that
//! uses a stack therefore owns nothing that needs dropping meanwhile: its buffers live in the [`Context`].

#![allow(unsafe_code)]

mod arguments;
mod callbacks;
mod closures;
mod ffi;
pub mod number;
mod stack;

use std::ffi::{c_int, c_void};
use std::ptr;

pub use closures::Place;
pub use stack::{Kind, OwnNumbers, Raised, Result, Slot, Stack};

use crate::context::{Context, Scratch};

/// A function that scripts can call. It returns how many results it left on the stack.
pub type Native = fn(&mut Stack, &mut Context) -> Result<usize>;

/// The natives of one Lua table, by name.
pub type Natives = &'static [(&'static str, Native)];

/// A value that is kept from one run to the next.
#[derive(Clone, Copy)]
pub struct Kept(c_int);

/// Why a run ended early.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The error is on top of the stack.
    Raised,
    /// The message is on top of the stack.
    Syntax,
    Memory,
    Stopped,
}

/// One Lua state. The first slot of its stack holds the error handler, and the second the globals.
pub struct Vm(*mut ffi::State);

// SAFETY: a state refers to nothing of the thread that made it.
unsafe impl Send for Vm {}

pub const GLOBALS: Slot = 2;

impl Vm {
    /// It has Lua's own libraries, not yet made safe for scripts.
    pub fn new() -> Self {
        // SAFETY: no limit is in force and all blocks are small, so nothing here raises an error.
        unsafe {
            let state = ffi::lua_newstate(callbacks::allocate, ptr::null_mut());
            ffi::ebb_open_libraries(state);
            ffi::lua_pushcclosure(state, callbacks::note_error_position, 0);
            ffi::lua_pushvalue(state, ffi::GLOBALS);
            Self(state)
        }
    }

    /// The stack as the last run left it. No limit is in force, and no Lua code may be run on it.
    pub fn stack(&mut self) -> Stack<'_> {
        // SAFETY: the state lives as long as `self`, and `&mut self` keeps every other user away.
        unsafe { Stack::new(self.0, GLOBALS) }
    }

    /// Does `work` on an empty stack, within the limits of the context.
    pub fn run<Work>(&mut self, context: &mut Context, mut work: Work) -> std::result::Result<(), Failure>
    where
        Work: FnMut(&mut Runner) -> std::result::Result<(), Failure>,
    {
        unsafe extern "C" fn enter<Call: FnMut(*mut ffi::State)>(state: *mut ffi::State, call: *mut c_void) {
            // SAFETY: `protect` passes a live closure of this type.
            unsafe { (*call.cast::<Call>())(state) }
        }
        fn protect<Call: FnMut(*mut ffi::State)>(vm: &mut Vm, ceiling: usize, mut call: Call) -> c_int {
            // SAFETY: the state is idle, with the handler in its slot, and `call` outlives the run.
            unsafe { ffi::ebb_protect(vm.0, enter::<Call>, ptr::from_mut(&mut call).cast(), ceiling) }
        }
        self.stack().truncate(GLOBALS);
        let limits = context.limits;
        let ceiling = limits.begin(self.heap_bytes());
        let mut outcome = Ok(());
        let status = callbacks::with_context(context, || {
            // SAFETY: the state is live, and `self` is not used while the closure runs.
            protect(self, ceiling, |state| outcome = work(&mut Runner { stack: unsafe { Stack::new(state, GLOBALS) } }))
        });
        match status {
            _ if limits.has_stopped() => Err(Failure::Stopped),
            0 => outcome,
            ffi::MEMORY_ERROR => Err(Failure::Memory),
            _ => Err(Failure::Raised),
        }
    }

    pub fn forget(&mut self, kept: Kept) {
        // SAFETY: the registry is a table. A wrong reference can only lose a value.
        unsafe { ffi::luaL_unref(self.0, ffi::REGISTRY, kept.0) };
    }

    pub fn heap_bytes(&self) -> usize {
        // SAFETY: the state is live.
        unsafe { ffi::ebb_heap_bytes(self.0) }
    }

    /// Frees all garbage and spare room.
    pub fn shrink(&mut self) {
        self.stack().truncate(GLOBALS);
        // SAFETY: the state is idle.
        unsafe { ffi::ebb_shrink(self.0) };
    }
}

impl Drop for Vm {
    fn drop(&mut self) {
        // SAFETY: the state is idle and not used again. There are no finalizers, since scripts cannot make userdata.
        unsafe { ffi::lua_close(self.0) };
    }
}

/// The outermost frame of a run. Only it can run Lua code, so no native holds the context while another is called.
pub struct Runner<'frame> {
    pub stack: Stack<'frame>,
}

impl Runner<'_> {
    /// Pushes the source as a function. Error messages call it by `name`, less its first character.
    pub fn compile(&mut self, source: &[u8], name: &std::ffi::CStr) -> std::result::Result<(), Failure> {
        // SAFETY: the state is live, and the call catches its own errors.
        match unsafe { ffi::luaL_loadbuffer(self.stack.state, source.as_ptr(), source.len(), name.as_ptr()) } {
            0 => Ok(()),
            ffi::SYNTAX_ERROR => Err(Failure::Syntax),
            ffi::MEMORY_ERROR => Err(Failure::Memory),
            _ => Err(Failure::Raised),
        }
    }

    /// Replaces a function and its arguments, on top of the stack, with its first result.
    #[inline]
    pub fn call(&mut self, arguments: Slot) {
        self.stack.expect_pushed(arguments + 1);
        // SAFETY: the values are there.
        unsafe { ffi::lua_call(self.stack.state, arguments, 1) };
    }

    /// Lends the buffers of the natives, none of which is running.
    #[inline]
    pub fn with_scratch<T>(&mut self, work: impl FnOnce(&mut Stack, &mut Scratch) -> T) -> T {
        // SAFETY: a runner exists only inside `with_context`, and `&mut self` keeps Lua code from running.
        work(&mut self.stack, unsafe { callbacks::context() }.scratch)
    }
}
