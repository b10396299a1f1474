//! What Lua calls in Rust.

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};
use std::{ptr, slice};

use super::{Native, Raised, Stack, ffi};
use crate::context::Context;
use crate::limits::{Limits, OVERDRAFT};

thread_local! {
    /// The context and the limits of the run that this thread is in, or nulls. They are apart because Lua asks about
    /// the limits while a native holds the context.
    static RUNNING: Cell<(*mut (), *const ())> = const { Cell::new((ptr::null_mut(), ptr::null())) };
}

#[inline]
pub fn with_context<T>(context: &mut Context, run: impl FnOnce() -> T) -> T {
    let limits = ptr::from_ref(context.limits).cast();
    let outer = RUNNING.replace((ptr::from_mut(context).cast(), limits));
    let result = run();
    RUNNING.set(outer);
    result
}

/// # Safety
/// The caller is inside `with_context`, and lets go of the context before any Lua code runs.
#[inline]
pub unsafe fn context<'a>() -> &'a mut Context<'a, 'a> {
    // SAFETY: see above.
    unsafe { &mut *RUNNING.get().0.cast() }
}

fn with_limits<T>(work: impl FnOnce(&Limits) -> T) -> Option<T> {
    // SAFETY: `with_context` keeps the pointer valid for as long as it is set.
    unsafe { RUNNING.get().1.cast::<Limits>().as_ref() }.map(work)
}

pub unsafe extern "C" fn enter_native(state: *mut ffi::State) -> c_int {
    // SAFETY: Lua calls this during a run, as a closure made by `push_natives`. After `Raised` the error is on top,
    // and this frame has nothing to drop.
    unsafe {
        let native = *ffi::lua_touserdata(state, ffi::upvalue(1)).cast::<Native>();
        let (mut stack, context) = (Stack::new(state, ffi::lua_gettop(state)), context());
        let outcome = native(&mut stack, context);
        context.scratch.trim(&mut stack);
        match outcome {
            Ok(results) => (results as c_int).min(stack.top()),
            Err(Raised) => ffi::lua_error(state),
        }
    }
}

/// The error handler. It runs before the stack unwinds, and passes the error on as it is.
pub unsafe extern "C" fn note_error_position(state: *mut ffi::State) -> c_int {
    // SAFETY: Lua calls this with a live state.
    unsafe { note_position(state, 1) };
    1
}

unsafe fn note_position(state: *mut ffi::State, level: c_int) {
    let mut line = 0;
    // SAFETY: the state is live, and a source is a C string that lives as long as its function.
    let source = unsafe { ffi::ebb_position(state, level, &mut line).as_ref().map(|start| CStr::from_ptr(start)) };
    with_limits(|limits| limits.note_position(source.map(|source| (source.to_bytes(), line))));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ebb_must_stop(state: *mut ffi::State) -> c_int {
    let had_stopped = with_limits(|limits| limits.has_stopped());
    let must_stop = with_limits(|limits| limits.must_stop());
    if must_stop != had_stopped {
        // SAFETY: Lua calls this with a live state.
        unsafe { note_position(state, 0) };
    }
    (must_stop == Some(true)).into()
}

#[unsafe(no_mangle)]
extern "C" fn ebb_raise_ceiling(wanted: usize) -> usize {
    with_limits(|limits| limits.raise_ceiling(wanted)).unwrap_or(wanted)
}

#[unsafe(no_mangle)]
extern "C" fn ebb_overdraft() -> usize {
    OVERDRAFT
}

/// The seeds are fixed, so that `pairs` has one order on every thread.
#[unsafe(no_mangle)]
unsafe extern "C" fn ebb_hash(start: *const u8, len: usize) -> u32 {
    // SAFETY: Lua passes the bytes of a string.
    ahash::RandomState::with_seeds(1, 2, 3, 4).hash_one(unsafe { slice::from_raw_parts(start, len) }) as u32
}

pub unsafe extern "C" fn allocate(_: *mut c_void, block: *mut u8, old_size: usize, size: usize) -> *mut u8 {
    // SAFETY: Lua passes a block of ours with its size, or null. No size comes near `isize::MAX`, since each is at
    // most a small multiple of memory that exists.
    unsafe {
        let layout = |size| Layout::from_size_align_unchecked(size, align_of::<f64>());
        let block = match (block.is_null(), size) {
            (true, 0) => return block,
            (true, _) => alloc::alloc(layout(size)),
            (false, 0) => {
                alloc::dealloc(block, layout(old_size));
                return ptr::null_mut();
            }
            (false, _) => alloc::realloc(block, layout(old_size), size),
        };
        // Lua can raise an error for a large block only: the others may be needed where nothing would catch it.
        if block.is_null() && size < OVERDRAFT {
            alloc::handle_alloc_error(layout(size));
        }
        block
    }
}
