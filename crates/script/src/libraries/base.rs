//! The standard functions that differ from Lua's own, and the prelude's tools.

use crate::context::Context;
use crate::convert::until_nul;
use crate::vm::{Kind, Natives, Raised, Result, Stack};

pub const NATIVES: Natives = &[
    ("random", random),
    ("randomseed", randomseed),
    ("rep", repeat),
    ("refuse_global", refuse_global),
    ("register_function", super::register::register_function),
    ("set_read_only", set_read_only),
];

/// POSIX's `lrand48`, so that a seed gives the sequence that it gives in Redis.
pub struct Random(u64);

impl Random {
    fn new(seed: u32) -> Self {
        Self(u64::from(seed) << 16 | 0x330E)
    }

    fn fraction(&mut self) -> f64 {
        const MAX: u64 = i32::MAX as u64;
        self.0 = self.0.wrapping_mul(0x5_DEEC_E66D).wrapping_add(0xB) & ((1 << 48) - 1);
        ((self.0 >> 17) % MAX) as f64 / MAX as f64
    }
}

fn random(stack: &mut Stack, context: &mut Context) -> Result<usize> {
    let fraction = context.random.get_or_insert_with(|| Random::new(context.limits.host().random_seed())).fraction();
    let (low, high) = match stack.argument_count() {
        0 => {
            stack.push_number(fraction);
            return Ok(1);
        }
        1 => (1, stack.int_argument(1)?),
        2 => (stack.int_argument(1)?, stack.int_argument(2)?),
        _ => return Err(stack.fail("wrong number of arguments")),
    };
    if low > high {
        return Err(stack.bad_argument(stack.argument_count(), "interval is empty"));
    }
    let count = high.wrapping_sub(low).wrapping_add(1);
    stack.push_number((fraction * f64::from(count)).floor() + f64::from(low));
    Ok(1)
}

fn randomseed(stack: &mut Stack, context: &mut Context) -> Result<usize> {
    context.random = Some(Random::new(stack.int_argument(1)? as u32));
    Ok(0)
}

/// Lua's own takes thrice the memory, and copies byte by byte.
fn repeat(stack: &mut Stack, context: &mut Context) -> Result<usize> {
    let text = stack.string_argument(1)?;
    let len = text.len().saturating_mul(stack.int_argument(2)?.max(0) as usize);
    let repeated = context.scratch.bytes.emptied().with_room(stack, len);
    repeated.extend_from_slice(&text[..len.min(text.len())]);
    while repeated.len() < len {
        let part = repeated.len().min(len - repeated.len()).min(text.len().max((1 << 20) / text.len() * text.len()));
        repeated.extend_from_within(..part);
        stack.spend_steps(part / 16);
    }
    stack.push_bytes(repeated);
    Ok(1)
}

/// The `__index` of the globals.
fn refuse_global(stack: &mut Stack, _: &mut Context) -> Result<usize> {
    if stack.argument_count() != 2 {
        return Err(stack.fail("Wrong number of arguments to luaProtectedTableError"));
    }
    let Some(name) = stack.argument_bytes(2) else {
        return Err(stack.fail("Second argument to luaProtectedTableError must be a string or number"));
    };
    stack.fail("Script attempted to access nonexistent global variable '");
    stack.push_bytes(until_nul(name));
    stack.push_bytes(b"'");
    stack.concatenate(3);
    Err(Raised)
}

fn set_read_only(stack: &mut Stack, _: &mut Context) -> Result<usize> {
    assert!(stack.kind(1) == Kind::Table);
    stack.set_read_only(1, stack.is_true(2));
    Ok(0)
}
