//! `redis.register_function`.

use ahash::AHashSet;

use super::redis::refuse;
use crate::context::Context;
use crate::convert::until_nul;
use crate::source::is_valid_name;
use crate::vm::{Kept, Kind, Result, Slot, Stack};
use crate::{Error, Flags};

pub struct Registration {
    pub name: String,
    pub description: Option<Vec<u8>>,
    pub flags: Flags,
    pub callback: Kept,
}

#[derive(Default)]
pub struct Registered {
    pub functions: Vec<Registration>,
    names: AHashSet<String>,
}

/// Where the parts of a registration are on the stack.
#[derive(Default)]
struct Parts {
    name: Option<Slot>,
    description: Option<Slot>,
    callback: Option<Slot>,
    flags: Flags,
}

type Refusal = &'static str;

pub fn register_function(stack: &mut Stack, context: &mut Context) -> Result<usize> {
    let Some(registered) = &mut context.registered else {
        return Err(refuse(stack, "ERR redis.register_function can only be called on FUNCTION LOAD command"));
    };
    register(stack, registered).map_err(|text| refuse(stack, text))?;
    Ok(0)
}

fn register(stack: &mut Stack, registered: &mut Registered) -> std::result::Result<(), Refusal> {
    let Parts { name, description, callback, flags } = match stack.argument_count() {
        1 => named_parts(stack)?,
        2 if stack.bytes(1).is_none() => return Err("ERR first argument to redis.register_function must be a string"),
        2 if stack.kind(2) != Kind::Function => {
            return Err("ERR second argument to redis.register_function must be a function");
        }
        2 => Parts { name: Some(1), callback: Some(2), ..Parts::default() },
        _ => return Err("ERR wrong number of arguments to redis.register_function"),
    };
    let name = name.ok_or("ERR redis.register_function must get a function name argument")?;
    let callback = callback.ok_or("ERR redis.register_function must get a callback argument")?;
    let len = |slot| stack.bytes(slot).map_or(0, <[u8]>::len);
    let bytes = 2 * (size_of::<Registration>() + len(name)) + description.map_or(0, len);
    stack.spend_steps(bytes / 16);
    stack.charge(bytes);
    let name_text = str::from_utf8(stack.bytes(name).unwrap_or_default()).unwrap_or_default();
    if !is_valid_name(name_text.as_bytes()) {
        return Err(Error::INVALID_NAME);
    } else if registered.names.contains(name_text) {
        return Err("ERR Function already exists in the library");
    }
    stack.push_copy(callback);
    let callback = stack.keep();
    // Both are strings by now, so nothing below raises an error.
    let name = String::from_utf8_lossy(stack.bytes(name).unwrap_or_default()).into_owned();
    let description = description.and_then(|slot| stack.bytes(slot)).map(<[u8]>::to_vec);
    registered.names.insert(name.clone());
    registered.functions.push(Registration { name, description, flags, callback });
    Ok(())
}

fn named_parts(stack: &mut Stack) -> std::result::Result<Parts, Refusal> {
    if stack.kind(1) != Kind::Table {
        return Err("ERR calling redis.register_function with a single argument is only applicable to Lua table \
            (representing named arguments).");
    }
    let (mut parts, mut cursor) = (Parts::default(), 0);
    while let Some(next) = stack.push_entry(1, cursor) {
        let value = stack.top();
        let key =
            stack.bytes(value - 1).ok_or("ERR named argument key given to redis.register_function is not a string")?;
        let is = |name: &str| until_nul(key).eq_ignore_ascii_case(name.as_bytes());
        let text = |refusal| stack.bytes(value).map(|_| Some(value)).ok_or(refusal);
        if is("function_name") {
            parts.name = text("ERR function_name argument given to redis.register_function must be a string")?;
        } else if is("description") {
            parts.description = text("ERR description argument given to redis.register_function must be a string")?;
        } else if is("callback") && stack.kind(value) == Kind::Function {
            parts.callback = Some(value);
        } else if is("callback") {
            return Err("ERR callback argument given to redis.register_function must be a function");
        } else if is("flags") {
            parts.flags = flags(stack, value)?;
        } else {
            return Err("ERR unknown argument given to redis.register_function");
        }
        cursor = next;
    }
    Ok(parts)
}

fn flags(stack: &mut Stack, list: Slot) -> std::result::Result<Flags, Refusal> {
    if stack.kind(list) != Kind::Table {
        return Err("ERR flags argument to redis.register_function must be a table representing function flags");
    }
    let mut flags = Flags::default();
    for index in 1..=stack.sequence_len(list) {
        stack.push_element(list, index);
        let name = until_nul(stack.bytes(list + 1).unwrap_or_default());
        flags.set(|known| known.eq_ignore_ascii_case(name)).ok_or("ERR unknown flag given")?;
        stack.truncate(list);
    }
    Ok(flags)
}
