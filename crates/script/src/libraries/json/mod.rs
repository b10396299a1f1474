//! `cjson`.

mod decode;
mod encode;

use std::ops::RangeInclusive;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use super::MAX_NESTING;
use crate::context::Context;
use crate::convert::until_nul;
use crate::vm::number::LUA_PRECISION;
use crate::vm::{Kind, Natives, OwnNumbers, Result, Slot, Stack};

const NATIVES: Natives = &[
    ("encode", encode::encode),
    ("decode", decode::decode),
    ("encode_sparse_array", |stack, context| configure(stack, context, &[SparseAsObject, SparseRatio, SparseSafe])),
    ("encode_max_depth", |stack, context| configure(stack, context, &[EncodeDepth])),
    ("decode_max_depth", |stack, context| configure(stack, context, &[DecodeDepth])),
    ("encode_number_precision", |stack, context| configure(stack, context, &[Precision])),
    ("encode_keep_buffer", |stack, context| configure(stack, context, &[KeepBuffer])),
    ("encode_invalid_numbers", |stack, context| configure(stack, context, &[EncodeInvalidNumbers])),
    ("decode_invalid_numbers", |stack, context| configure(stack, context, &[DecodeInvalidNumbers])),
    ("decode_array_with_array_mt", |stack, context| configure(stack, context, &[MarkArrays])),
    ("new", |stack, _| {
        push_module(stack, Some(Settings::default()));
        Ok(1)
    }),
];

/// In a metatable, this field makes even an empty table an array.
const ARRAY_MARK: &str = "__is_cjson_array";

/// Without settings of its own, it has those of the run.
pub fn push_module(stack: &mut Stack, settings: Option<Settings>) {
    let module = stack.push_natives(NATIVES, settings.map(|settings| settings.0));
    stack.push_null();
    stack.set_field(module, "null");
    for (name, text) in [("_NAME", "cjson"), ("_VERSION", "2.1.0")] {
        stack.push_bytes(text.as_bytes());
        stack.set_field(module, name);
    }
}

use Setting::*;

#[derive(Clone, Copy)]
enum Setting {
    SparseAsObject,
    SparseRatio,
    SparseSafe,
    EncodeDepth,
    DecodeDepth,
    Precision,
    /// Only remembered: there is one buffer either way.
    KeepBuffer,
    EncodeInvalidNumbers,
    DecodeInvalidNumbers,
    MarkArrays,
}

const DEFAULTS: [i32; 10] = [0, 2, 10, 1000, 1000, LUA_PRECISION as i32, 1, 0, 1, 0];

/// As in Redis, what one script sets holds for those that follow, on every thread.
pub struct Settings(OwnNumbers);

impl Default for Settings {
    fn default() -> Self {
        Self(DEFAULTS.map(AtomicI32::new))
    }
}

impl Settings {
    pub fn reset(&self) {
        self.0.iter().zip(DEFAULTS).for_each(|(setting, default)| setting.store(default, Relaxed));
    }
}

/// The settings, as one call finds them.
#[derive(Clone, Copy)]
struct Values {
    sparse_as_object: bool,
    sparse_ratio: usize,
    sparse_safe: usize,
    encode_depth: usize,
    decode_depth: usize,
    precision: usize,
    encode_invalid_numbers: bool,
    invalid_numbers_as_null: bool,
    decode_invalid_numbers: bool,
    mark_arrays: bool,
}

impl Values {
    fn of(stack: &Stack, context: &Context) -> Self {
        let numbers = stack.own_numbers().unwrap_or(&context.json.0);
        let get = |setting: Setting| numbers[setting as usize].load(Relaxed) as usize;
        Self {
            sparse_as_object: get(SparseAsObject) == 1,
            sparse_ratio: get(SparseRatio),
            sparse_safe: get(SparseSafe),
            encode_depth: get(EncodeDepth),
            decode_depth: get(DecodeDepth),
            precision: get(Precision),
            encode_invalid_numbers: get(EncodeInvalidNumbers) == 1,
            invalid_numbers_as_null: get(EncodeInvalidNumbers) == 2,
            decode_invalid_numbers: get(DecodeInvalidNumbers) == 1,
            mark_arrays: get(MarkArrays) == 1,
        }
    }
}

/// Changes each setting whose argument is given, and returns them all.
fn configure(stack: &mut Stack, context: &mut Context, settings: &[Setting]) -> Result<usize> {
    if stack.argument_count() as usize > settings.len() {
        return Err(stack.bad_argument(settings.len() as Slot + 1, "found too many arguments"));
    }
    let numbers = stack.own_numbers().unwrap_or(&context.json.0);
    for (&setting, slot) in settings.iter().zip(1..) {
        let number = &numbers[setting as usize];
        match setting {
            SparseRatio | SparseSafe => integer(stack, slot, number, 0..=i32::MAX),
            EncodeDepth | DecodeDepth => integer(stack, slot, number, 1..=i32::MAX),
            Precision => integer(stack, slot, number, 1..=14),
            EncodeInvalidNumbers => choice(stack, slot, number, &[b"off", b"on", b"null"]),
            _ => choice(stack, slot, number, &[b"off", b"on"]),
        }?;
    }
    Ok(settings.len())
}

fn integer(stack: &mut Stack, slot: Slot, setting: &AtomicI32, range: RangeInclusive<i32>) -> Result<()> {
    if stack.is_given(slot) {
        let value = stack.int_argument(slot)?;
        if !range.contains(&value) {
            let (least, most) = range.into_inner();
            return Err(stack.bad_argument(1, format_args!("expected integer between {least} and {most}")));
        }
        setting.store(value, Relaxed);
    }
    stack.push_number(setting.load(Relaxed).into());
    Ok(())
}

/// Booleans stand for the first two names.
fn choice(stack: &mut Stack, slot: Slot, setting: &AtomicI32, names: &[&[u8]]) -> Result<()> {
    if stack.is_given(slot) && stack.kind(slot) == Kind::Boolean {
        setting.store(stack.is_true(slot).into(), Relaxed);
    } else if stack.is_given(slot) {
        let name = until_nul(stack.string_argument(slot)?);
        let Some(index) = names.iter().position(|&known| known == name) else {
            return Err(stack.bad_argument(slot, format_args!("invalid option '{}'", name.escape_ascii())));
        };
        setting.store(index as i32, Relaxed);
    }
    match setting.load(Relaxed) {
        value @ 0..=1 => stack.push_boolean(value == 1),
        index => stack.push_bytes(names[index as usize]),
    }
    Ok(())
}

fn expect_one_argument(stack: &mut Stack) -> Result<()> {
    if stack.argument_count() == 1 { Ok(()) } else { Err(stack.bad_argument(1, "expected 1 argument")) }
}
