//! LuaBitOp: operations on signed 32-bit integers.

use crate::context::Context;
use crate::vm::{Natives, Result, Slot, Stack};

pub const NATIVES: Natives = &[
    ("tobit", |stack, _| unary(stack, |bits| bits)),
    ("bnot", |stack, _| unary(stack, |bits| !bits)),
    ("bswap", |stack, _| unary(stack, u32::swap_bytes)),
    ("band", |stack, _| fold(stack, |left, right| left & right)),
    ("bor", |stack, _| fold(stack, |left, right| left | right)),
    ("bxor", |stack, _| fold(stack, |left, right| left ^ right)),
    ("lshift", |stack, _| shift(stack, u32::wrapping_shl)),
    ("rshift", |stack, _| shift(stack, u32::wrapping_shr)),
    ("arshift", |stack, _| shift(stack, |bits, by| (bits as i32).wrapping_shr(by) as u32)),
    ("rol", |stack, _| shift(stack, u32::rotate_left)),
    ("ror", |stack, _| shift(stack, u32::rotate_right)),
    ("tohex", tohex),
];

/// Adding 2^52 + 2^51 rounds the number and leaves it, modulo 2^32, in the low bits.
fn bits(stack: &mut Stack, slot: Slot) -> Result<u32> {
    Ok((stack.number_argument(slot)? + (3u64 << 51) as f64).to_bits() as u32)
}

fn unary(stack: &mut Stack, operation: impl FnOnce(u32) -> u32) -> Result<usize> {
    let result = operation(bits(stack, 1)?);
    stack.push_number((result as i32).into());
    Ok(1)
}

fn shift(stack: &mut Stack, operation: fn(u32, u32) -> u32) -> Result<usize> {
    bits(stack, 1)?;
    let by = bits(stack, 2)?;
    unary(stack, |bits| operation(bits, by))
}

fn fold(stack: &mut Stack, operation: fn(u32, u32) -> u32) -> Result<usize> {
    let mut result = bits(stack, 1)?;
    for slot in (2..=stack.argument_count()).rev() {
        result = operation(result, bits(stack, slot)?);
    }
    unary(stack, |_| result)
}

/// A negative width asks for capitals.
fn tohex(stack: &mut Stack, _: &mut Context) -> Result<usize> {
    let value = bits(stack, 1)?;
    let width = if stack.argument_count() > 1 { bits(stack, 2)? as i32 } else { 8 };
    let alphabet = if width < 0 { b"0123456789ABCDEF" } else { b"0123456789abcdef" };
    let digits: [u8; 8] = std::array::from_fn(|index| alphabet[(value >> (28 - 4 * index)) as usize & 15]);
    stack.push_bytes(&digits[8 - width.unsigned_abs().min(8) as usize..]);
    Ok(1)
}
