//! A checked view of one call frame's stack. The stack grows by itself as values are pushed.

use std::ffi::{CStr, c_int};
use std::marker::PhantomData;
use std::sync::atomic::AtomicI32;
use std::{ptr, slice};

use super::callbacks::enter_native;
use super::{Kept, Natives, ffi};

/// A position on the stack, from 1. A function's arguments come first.
pub type Slot = c_int;

/// The error value is on top of the stack.
#[derive(Debug)]
pub struct Raised;

pub type Result<T> = std::result::Result<T, Raised>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Absent,
    Nil,
    Boolean,
    /// `cjson.null`, the only light userdata that a script can reach.
    Null,
    Number,
    String,
    Table,
    Function,
    Other,
}

impl Kind {
    #[inline]
    fn of(tag: c_int) -> Self {
        match tag {
            -1 => Self::Absent,
            0 => Self::Nil,
            1 => Self::Boolean,
            2 => Self::Null,
            3 => Self::Number,
            4 => Self::String,
            5 => Self::Table,
            6 => Self::Function,
            _ => Self::Other,
        }
    }
}

/// What a table of natives may have for itself, out of any script's reach.
pub type OwnNumbers = [AtomicI32; 10];

pub struct Stack<'frame> {
    pub(super) state: *mut ffi::State,
    /// The slots up to here are never popped or overwritten, so their strings live as long as the frame.
    arguments: Slot,
    frame: PhantomData<&'frame mut ()>,
}

/// Calls the C API on `$stack`'s state.
macro_rules! api {
    ($stack:ident.$function:ident($($argument:expr),*)) => {
        // SAFETY: the state is live (see `new`). Lua reads a positive slot past the top as "no value", and the `ebb_`
        // functions check their tables. Each method checks whatever else its call requires.
        unsafe { ffi::$function($stack.state, $($argument),*) }
    };
}

impl<'frame> Stack<'frame> {
    /// # Safety
    /// `state` stays live for `'frame`, holds at least `arguments` values, and has no other user meanwhile.
    pub(super) unsafe fn new(state: *mut ffi::State, arguments: Slot) -> Self {
        Self { state, arguments, frame: PhantomData }
    }

    pub fn argument_count(&self) -> Slot {
        self.arguments
    }

    #[inline]
    pub fn top(&self) -> Slot {
        api!(self.lua_gettop())
    }

    #[inline]
    pub fn kind(&self, slot: Slot) -> Kind {
        assert!(slot > 0);
        Kind::of(api!(self.lua_type(slot)))
    }

    pub fn type_name(&self, slot: Slot) -> &'static str {
        assert!(slot > 0);
        let tag = api!(self.lua_type(slot));
        let name = api!(self.lua_typename(tag));
        // SAFETY: type names are static C strings.
        unsafe { CStr::from_ptr(name) }.to_str().unwrap_or_default()
    }

    pub fn is_true(&self, slot: Slot) -> bool {
        assert!(slot > 0);
        api!(self.lua_toboolean(slot)) != 0
    }

    /// A number, or a string that reads as one.
    #[inline]
    pub fn number(&self, slot: Slot) -> Option<f64> {
        assert!(slot > 0);
        let number = api!(self.lua_tonumber(slot));
        (number != 0.0 || api!(self.lua_isnumber(slot)) != 0).then_some(number)
    }

    /// Tells apart tables, functions and coroutines.
    pub fn address(&self, slot: Slot) -> usize {
        assert!(slot > 0);
        api!(self.lua_topointer(slot)).addr()
    }

    /// A string, or a number, which is turned into a string in its slot.
    #[inline]
    pub fn bytes(&self, slot: Slot) -> Option<&[u8]> {
        // SAFETY: popping the string takes `&mut self`.
        unsafe { self.bytes_while_on_stack(slot) }
    }

    #[inline]
    pub fn argument_bytes(&self, slot: Slot) -> Option<&'frame [u8]> {
        // SAFETY: arguments are never popped.
        if slot <= self.arguments { unsafe { self.bytes_while_on_stack(slot) } } else { None }
    }

    #[inline]
    unsafe fn bytes_while_on_stack<'a>(&self, slot: Slot) -> Option<&'a [u8]> {
        assert!(slot > 0);
        let mut len = 0;
        let start = api!(self.lua_tolstring(slot, &mut len));
        // SAFETY: Lua's strings neither change nor move.
        (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start, len) })
    }

    pub fn push_nil(&mut self) {
        api!(self.lua_pushnil());
    }

    pub fn push_null(&mut self) {
        api!(self.lua_pushlightuserdata(ptr::null_mut()));
    }

    pub fn push_boolean(&mut self, value: bool) {
        api!(self.lua_pushboolean(value.into()));
    }

    #[inline]
    pub fn push_number(&mut self, value: f64) {
        api!(self.lua_pushnumber(value));
    }

    #[inline]
    pub fn push_bytes(&mut self, value: &[u8]) {
        api!(self.lua_pushlstring(value.as_ptr(), value.len()));
    }

    /// It has room for so many elements. Fields are never provided for, since that would change their order.
    #[inline]
    pub fn push_table(&mut self, elements: usize) -> Slot {
        api!(self.ebb_push_table(elements.min(1 << 26) as c_int))
    }

    pub fn push_copy(&mut self, slot: Slot) {
        assert!(0 < slot && slot <= self.top());
        api!(self.lua_pushvalue(slot));
    }

    /// Pushes a table of natives, which share `numbers` if there are any.
    pub fn push_natives(&mut self, natives: Natives, numbers: Option<OwnNumbers>) -> Slot {
        let table = self.push_table(0);
        if let Some(numbers) = numbers {
            let room = api!(self.lua_newuserdata(size_of::<OwnNumbers>()));
            // SAFETY: userdata is aligned for any type.
            unsafe { room.cast::<OwnNumbers>().write(numbers) };
        } else {
            self.push_nil();
        }
        for (name, native) in natives {
            api!(self.lua_pushlightuserdata(ptr::from_ref(native).cast()));
            self.push_copy(table + 1);
            api!(self.lua_pushcclosure(enter_native, 2));
            self.set_field(table, name);
        }
        self.truncate(table);
        table
    }

    /// The numbers of the native that is running.
    pub fn own_numbers(&self) -> Option<&'frame OwnNumbers> {
        // SAFETY: see `push_natives`. Userdata does not move, and lives as long as the native.
        unsafe { ffi::lua_touserdata(self.state, ffi::upvalue(2)).cast::<OwnNumbers>().as_ref() }
    }

    /// Pops a value and keeps it until it is [forgotten](super::Vm::forget).
    pub fn keep(&mut self) -> Kept {
        self.expect_pushed(1);
        Kept(api!(self.luaL_ref(ffi::REGISTRY)))
    }

    #[inline]
    pub fn push_kept(&mut self, kept: Kept) {
        api!(self.lua_rawgeti(ffi::REGISTRY, kept.0));
    }

    /// Pushes "name:line: " for the Lua code that called this native.
    pub(super) fn push_position(&mut self) {
        api!(self.luaL_where(1));
    }

    /// Joins the `count` strings on top into one.
    pub fn concatenate(&mut self, count: Slot) {
        self.expect_pushed(count);
        assert!((0..count).all(|depth| self.kind(self.top() - depth) == Kind::String));
        api!(self.lua_concat(count));
    }

    /// Moves the top value down to `slot`.
    pub fn sink_to(&mut self, slot: Slot) {
        assert!(self.arguments < slot && slot <= self.top());
        api!(self.lua_insert(slot));
    }

    /// Pops everything above `slot`.
    #[inline]
    pub fn truncate(&mut self, slot: Slot) {
        assert!(self.arguments <= slot && slot <= self.top());
        api!(self.lua_settop(slot));
    }

    /// Pushes `table[index]`. Like all table access here, it ignores metamethods.
    #[inline]
    pub fn push_element(&mut self, table: Slot, index: usize) -> Kind {
        Kind::of(api!(self.ebb_push_element(table, index as c_int)))
    }

    /// Pushes `table.name` if it is of that kind.
    #[inline]
    pub fn push_field(&mut self, table: Slot, name: &str, kind: Kind) -> Option<Slot> {
        let found = Kind::of(api!(self.ebb_push_field(table, name.as_ptr(), name.len())));
        let field = self.top();
        if found == kind {
            return Some(field);
        }
        self.truncate(field - 1);
        None
    }

    /// Pushes a key and its value, and returns the cursor of the next entry. The first cursor is 0.
    #[inline]
    pub fn push_entry(&mut self, table: Slot, cursor: u32) -> Option<u32> {
        let cursor = c_int::try_from(cursor).ok()?;
        Some(api!(self.ebb_push_entry(table, cursor)) as u32).filter(|&next| next > 0)
    }

    /// If not, all its keys are integers.
    #[inline]
    pub fn may_have_fields(&self, table: Slot) -> bool {
        api!(self.ebb_may_have_fields(table)) != 0
    }

    /// How many elements there are before the first nil.
    #[inline]
    pub fn sequence_len(&self, table: Slot) -> usize {
        api!(self.ebb_sequence_len(table)) as usize
    }

    pub fn push_metatable(&mut self, table: Slot) -> Option<Slot> {
        self.expect_table(table);
        (api!(self.lua_getmetatable(table)) != 0).then(|| self.top())
    }

    /// Pops a value into `table[index]`.
    #[inline]
    pub fn set_element(&mut self, table: Slot, index: usize) {
        self.expect_pushed(1);
        api!(self.ebb_set_element(table, index as c_int));
    }

    /// Pops a value into `table.name`, even if the table is read-only.
    #[inline]
    pub fn set_field(&mut self, table: Slot, name: &str) {
        self.expect_pushed(1);
        api!(self.ebb_set_field(table, name.as_ptr(), name.len()));
    }

    /// Pops a value and the key under it into `table`.
    #[inline]
    pub fn set_entry(&mut self, table: Slot) {
        self.expect_table(table);
        self.expect_pushed(2);
        api!(self.lua_rawset(table));
    }

    /// Pops a table and makes it the metatable of `table`.
    pub fn set_metatable(&mut self, table: Slot) {
        self.expect_table(table);
        self.expect_table(self.top());
        self.expect_pushed(1);
        api!(self.lua_setmetatable(table));
    }

    pub fn set_read_only(&mut self, table: Slot, read_only: bool) {
        api!(self.ebb_set_read_only(table, read_only.into()));
    }

    pub fn is_read_only(&self, table: Slot) -> bool {
        api!(self.ebb_is_read_only(table)) != 0
    }

    /// Counts memory outside Lua's heap against the run, before it is taken. It collects garbage if need be, and
    /// raises an error if that does not help.
    pub fn charge(&mut self, bytes: usize) {
        api!(self.ebb_charge(bytes.min(1 << 60)));
    }

    pub fn discharge(&mut self, bytes: usize) {
        api!(self.ebb_discharge(bytes));
    }

    /// Brings the next question about stopping closer. A step is worth a jump, a call or 16 bytes of copying.
    #[inline]
    pub fn spend_steps(&mut self, steps: usize) {
        api!(self.ebb_spend_steps(steps as isize));
    }

    #[inline]
    fn expect_table(&self, slot: Slot) {
        assert!(self.kind(slot) == Kind::Table);
    }

    #[inline]
    pub(super) fn expect_pushed(&self, count: Slot) {
        assert!(count > 0 && self.top() - count >= self.arguments);
    }
}
