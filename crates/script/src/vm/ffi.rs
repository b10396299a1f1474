//! Lua 5.1's C API, and the additions in `lua/embedding.c`.

use std::ffi::{c_char, c_int, c_void};

#[repr(C)]
pub struct State([u8; 0]);

#[repr(C)]
pub struct Code([u8; 0]);

pub type CFunction = unsafe extern "C" fn(*mut State) -> c_int;
pub type Allocator = unsafe extern "C" fn(*mut c_void, *mut u8, usize, usize) -> *mut u8;

pub const REGISTRY: c_int = -2_000_000;
pub const GLOBALS: c_int = -2_000_002;

pub const fn upvalue(number: c_int) -> c_int {
    GLOBALS - number
}

pub const SYNTAX_ERROR: c_int = 3;
pub const MEMORY_ERROR: c_int = 4;

unsafe extern "C" {
    pub fn lua_newstate(allocator: Allocator, data: *mut c_void) -> *mut State;
    pub fn lua_close(state: *mut State);
    pub fn lua_call(state: *mut State, arguments: c_int, results: c_int);
    pub fn lua_error(state: *mut State) -> !;
    pub fn lua_gettop(state: *mut State) -> c_int;
    pub fn lua_settop(state: *mut State, slot: c_int);
    pub fn lua_insert(state: *mut State, slot: c_int);
    pub fn lua_concat(state: *mut State, count: c_int);
    pub fn lua_type(state: *mut State, slot: c_int) -> c_int;
    pub fn lua_typename(state: *mut State, tag: c_int) -> *const c_char;
    pub fn lua_isnumber(state: *mut State, slot: c_int) -> c_int;
    pub fn lua_toboolean(state: *mut State, slot: c_int) -> c_int;
    pub fn lua_tonumber(state: *mut State, slot: c_int) -> f64;
    pub fn lua_tolstring(state: *mut State, slot: c_int, len: *mut usize) -> *const u8;
    pub fn lua_touserdata(state: *mut State, slot: c_int) -> *mut c_void;
    pub fn lua_topointer(state: *mut State, slot: c_int) -> *const c_void;
    pub fn lua_newuserdata(state: *mut State, size: usize) -> *mut c_void;
    pub fn lua_pushnil(state: *mut State);
    pub fn lua_pushboolean(state: *mut State, value: c_int);
    pub fn lua_pushnumber(state: *mut State, value: f64);
    pub fn lua_pushlstring(state: *mut State, bytes: *const u8, len: usize);
    pub fn lua_pushlightuserdata(state: *mut State, pointer: *const c_void);
    pub fn lua_pushcclosure(state: *mut State, function: CFunction, upvalues: c_int);
    pub fn lua_pushvalue(state: *mut State, slot: c_int);
    pub fn lua_rawgeti(state: *mut State, table: c_int, index: c_int);
    pub fn lua_rawset(state: *mut State, table: c_int);
    pub fn lua_getmetatable(state: *mut State, slot: c_int) -> c_int;
    pub fn lua_setmetatable(state: *mut State, slot: c_int) -> c_int;
    pub fn luaL_loadbuffer(state: *mut State, source: *const u8, len: usize, name: *const c_char) -> c_int;
    pub fn luaL_ref(state: *mut State, table: c_int) -> c_int;
    pub fn luaL_unref(state: *mut State, table: c_int, reference: c_int);
    pub fn luaL_where(state: *mut State, level: c_int);
    pub fn luaL_argerror(state: *mut State, slot: c_int, problem: *const u8) -> !;

    pub fn ebb_open_libraries(state: *mut State);
    pub fn ebb_protect(
        state: *mut State,
        work: unsafe extern "C" fn(*mut State, *mut c_void),
        data: *mut c_void,
        ceiling: usize,
    ) -> c_int;
    pub fn ebb_heap_bytes(state: *mut State) -> usize;
    pub fn ebb_shrink(state: *mut State);
    pub fn ebb_charge(state: *mut State, bytes: usize);
    pub fn ebb_discharge(state: *mut State, bytes: usize);
    pub fn ebb_spend_steps(state: *mut State, steps: isize);
    pub fn ebb_position(state: *mut State, level: c_int, line: *mut c_int) -> *const c_char;
    pub fn ebb_set_read_only(state: *mut State, table: c_int, read_only: c_int);
    pub fn ebb_push_table(state: *mut State, elements: c_int) -> c_int;
    pub fn ebb_push_element(state: *mut State, table: c_int, index: c_int) -> c_int;
    pub fn ebb_push_field(state: *mut State, table: c_int, name: *const u8, len: usize) -> c_int;
    pub fn ebb_push_entry(state: *mut State, table: c_int, cursor: c_int) -> c_int;
    pub fn ebb_set_element(state: *mut State, table: c_int, index: c_int);
    pub fn ebb_set_field(state: *mut State, table: c_int, name: *const u8, len: usize);
    pub fn ebb_may_have_fields(state: *mut State, table: c_int) -> c_int;
    pub fn ebb_is_read_only(state: *mut State, table: c_int) -> c_int;
    pub fn ebb_code(state: *mut State, slot: c_int) -> *const Code;
    pub fn ebb_inner_code(code: *const Code, index: c_int) -> *const Code;
    pub fn ebb_push_upvalue(state: *mut State, function: c_int, index: c_int) -> c_int;
    pub fn ebb_sequence_len(state: *mut State, table: c_int) -> c_int;
}
