//! What scripts find in their globals beyond Lua's own libraries.

mod base;
mod bit;
mod json;
mod msgpack;
mod redis;
mod register;
mod structs;

pub use base::Random;
pub use json::Settings as JsonSettings;
pub use register::{Registered, Registration};

use crate::vm::{Failure, Runner};

/// How deep a reply, JSON or MessagePack may nest, whatever a script asks for. Redis's stack ends a little sooner.
pub const MAX_NESTING: usize = 8000;

/// Gives a new state the globals that scripts find. One for a library has only those for its own code, until the
/// function that this pushes is called.
pub fn open(runner: &mut Runner, is_library: bool) -> Result<(), Failure> {
    runner.compile(include_bytes!("prelude.lua"), c"=prelude")?;
    let stack = &mut runner.stack;
    let natives = stack.push_natives(base::NATIVES, None);
    let tables = [("bit", bit::NATIVES), ("cmsgpack", msgpack::NATIVES), ("redis", redis::NATIVES)];
    for (name, table) in tables.into_iter().chain([("struct", structs::NATIVES)]) {
        stack.push_natives(table, None);
        stack.set_field(natives, name);
    }
    json::push_module(stack, None);
    stack.set_field(natives, "cjson");
    stack.push_boolean(is_library);
    runner.call(2);
    Ok(())
}

/// Reads the low `width` bytes as a signed integer.
fn sign_extend(bits: u64, width: usize) -> i64 {
    let spare = 64 - 8 * width.clamp(1, 8);
    (bits << spare) as i64 >> spare
}
