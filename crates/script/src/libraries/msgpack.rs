//! `cmsgpack`: MessagePack without its binary and extension types, as in Redis.

use super::MAX_NESTING;
use crate::context::{Buffer, Context};
use crate::vm::{Kind, Natives, Result, Slot, Stack};

pub const NATIVES: Natives = &[
    ("pack", pack),
    ("unpack", |stack, _| unpack(stack, 0, 0)),
    ("unpack_one", |stack, _| {
        let offset = stack.integer_argument_or(2, 0)?;
        unpack(stack, 1, offset)
    }),
    ("unpack_limit", |stack, _| {
        let (limit, offset) = (stack.integer_argument(2)?, stack.integer_argument_or(3, 0)?);
        unpack(stack, limit, offset)
    }),
];

/// Deeper tables are packed as nil, which also ends cycles.
const MAX_PACKED_DEPTH: usize = 16;
/// A marker and the widest number.
const LONGEST_HEADER: usize = 9;

const FIXED_MAP: u8 = 0x80;
const FIXED_ARRAY: u8 = 0x90;
const FIXED_STRING: u8 = 0xa0;
const NIL: u8 = 0xc0;
const FALSE: u8 = 0xc2;
const TRUE: u8 = 0xc3;
const FLOAT: u8 = 0xca;
const DOUBLE: u8 = 0xcb;
// Each of these begins a run of markers whose number is twice as wide as the one before.
const UNSIGNED_8: u8 = 0xcc;
const SIGNED_8: u8 = 0xd0;
const STRING_8: u8 = 0xd9;
const ARRAY_16: u8 = 0xdc;
const MAP_16: u8 = 0xde;
const NEGATIVE: u8 = 0xe0;

fn pack(stack: &mut Stack, context: &mut Context) -> Result<usize> {
    if stack.argument_count() == 0 {
        return Err(stack.bad_argument(0, "MessagePack pack needs input."));
    }
    let output = context.scratch.bytes.emptied();
    (1..=stack.argument_count()).for_each(|slot| pack_value(stack, output, slot, 0));
    stack.push_bytes(output);
    Ok(1)
}

fn pack_value(stack: &mut Stack, buffer: &mut Buffer<u8>, slot: Slot, depth: usize) {
    let kind = stack.kind(slot);
    let text_len = if kind == Kind::String { stack.bytes(slot).map_or(0, <[u8]>::len) } else { 0 };
    stack.spend_steps(text_len / 16);
    let mut packer = Packer { output: buffer.with_room(stack, LONGEST_HEADER + text_len) };
    match kind {
        Kind::String => packer.string(stack.bytes(slot).unwrap_or_default()),
        Kind::Number => packer.number(stack.number(slot).unwrap_or_default()),
        Kind::Boolean => packer.output.push(if stack.is_true(slot) { TRUE } else { FALSE }),
        Kind::Table if depth < MAX_PACKED_DEPTH => {
            let (len, is_array) = measure(stack, slot);
            packer.table_header(len, is_array);
            let (top, mut cursor) = (stack.top(), 0);
            for index in 1..=len {
                if is_array {
                    stack.push_element(slot, index);
                } else {
                    cursor = stack.push_entry(slot, cursor).unwrap_or(cursor);
                }
                (top + 1..=stack.top()).for_each(|slot| pack_value(stack, buffer, slot, depth + 1));
                stack.truncate(top);
            }
        }
        _ => packer.output.push(NIL),
    }
}

struct Packer<'a> {
    output: &'a mut Vec<u8>,
}

impl Packer<'_> {
    fn marked(&mut self, marker: u8, value: u64, width: usize) {
        self.output.push(marker);
        self.output.extend_from_slice(&value.to_be_bytes()[8 - width..]);
    }

    /// Uses the first marker of a run that has room for `bits`.
    fn narrowest(&mut self, first_marker: u8, first_width: usize, value: u64, bits: u32) {
        let width = (bits.div_ceil(8) as usize).next_power_of_two().max(first_width);
        self.marked(first_marker + (width / first_width).ilog2() as u8, value, width);
    }

    fn unsigned(&mut self, first_marker: u8, first_width: usize, value: u64) {
        self.narrowest(first_marker, first_width, value, u64::BITS - value.leading_zeros());
    }

    fn string(&mut self, text: &[u8]) {
        match text.len() {
            len @ ..32 => self.output.push(FIXED_STRING | len as u8),
            len => self.unsigned(STRING_8, 1, len as u64),
        }
        self.output.extend_from_slice(text);
    }

    fn number(&mut self, number: f64) {
        let integer = number as i64;
        if integer as f64 != number || integer == i64::MAX {
            let narrow = number as f32;
            return if f64::from(narrow) == number {
                self.marked(FLOAT, narrow.to_bits().into(), 4)
            } else {
                self.marked(DOUBLE, number.to_bits(), 8)
            };
        }
        match integer {
            -32..128 => self.output.push(integer as u8),
            128.. => self.unsigned(UNSIGNED_8, 1, integer as u64),
            _ => self.narrowest(SIGNED_8, 1, integer as u64, i64::BITS + 1 - integer.leading_ones()),
        }
    }

    fn table_header(&mut self, len: usize, is_array: bool) {
        match len {
            ..16 => self.output.push(if is_array { FIXED_ARRAY } else { FIXED_MAP } | len as u8),
            _ => self.unsigned(if is_array { ARRAY_16 } else { MAP_16 }, 2, len as u64),
        }
    }
}

/// Counts a table's entries, and says whether their keys are exactly 1 to that count.
fn measure(stack: &mut Stack, table: Slot) -> (usize, bool) {
    let (top, mut cursor, mut len, mut last) = (stack.top(), 0, 0, 0.0f64);
    while let Some(next) = stack.push_entry(table, cursor) {
        let key = if stack.kind(top + 1) == Kind::Number { stack.number(top + 1) } else { None };
        last = last.max(key.filter(|&key| key >= 1.0 && key.fract() == 0.0).unwrap_or(f64::INFINITY));
        stack.truncate(top);
        (cursor, len) = (next, len + 1);
    }
    (len, last == len as f64)
}

/// With no limit and no offset, returns every value. Otherwise the next offset comes first, or -1 at the end.
fn unpack(stack: &mut Stack, limit: i64, offset: i64) -> Result<usize> {
    let packed = stack.string_argument(1)?;
    if limit < 0 || offset < 0 {
        // Redis names the input's length as the limit.
        let (offset, len) = (offset as i32, packed.len());
        return Err(stack.fail(format_args!("Invalid request to unpack with offset of {offset} and limit of {len}.")));
    }
    let Some(mut input) = packed.get(offset as usize..) else {
        let (offset, len) = (offset as i32, packed.len());
        return Err(stack.fail(format_args!("Start offset {offset} greater than input length {len}.")));
    };
    let wants_all = limit == 0 && offset == 0;
    let mut count = 0;
    while !input.is_empty() && (wants_all || count < limit as usize) {
        push_value(stack, &mut input, 0)?;
        count += 1;
    }
    if wants_all {
        return Ok(count);
    }
    stack.push_number(if input.is_empty() { -1.0 } else { (packed.len() - input.len()) as f64 });
    stack.sink_to(stack.argument_count() + 1);
    Ok(count + 1)
}

fn take<'a>(stack: &mut Stack, input: &mut &'a [u8], len: usize) -> Result<&'a [u8]> {
    input.split_off(..len).ok_or_else(|| stack.fail("Missing bytes in input."))
}

fn take_unsigned(stack: &mut Stack, input: &mut &[u8], width: usize) -> Result<u64> {
    Ok(take(stack, input, width)?.iter().fold(0, |value, &byte| value << 8 | u64::from(byte)))
}

fn push_value(stack: &mut Stack, input: &mut &[u8], depth: usize) -> Result<()> {
    stack.spend_steps(1);
    let marker = take(stack, input, 1)?[0];
    let width = match marker {
        FLOAT => 4,
        DOUBLE => 8,
        UNSIGNED_8..=0xd3 => 1 << (marker & 3),
        STRING_8..ARRAY_16 => 1 << (marker - STRING_8),
        ARRAY_16..NEGATIVE => 2 << (marker & 1),
        _ => 0,
    };
    let number = take_unsigned(stack, input, width)?;
    let len = |fixed_mask: u8| if width == 0 { usize::from(marker & fixed_mask) } else { number as usize };
    match marker {
        ..FIXED_MAP | NEGATIVE.. => stack.push_number((marker as i8).into()),
        FIXED_MAP..FIXED_ARRAY | MAP_16..NEGATIVE => push_table(stack, input, len(15), true, depth + 1)?,
        FIXED_ARRAY..FIXED_STRING | ARRAY_16..MAP_16 => push_table(stack, input, len(15), false, depth + 1)?,
        FIXED_STRING..NIL | STRING_8..ARRAY_16 => {
            let text = take(stack, input, len(31))?;
            stack.push_bytes(text);
        }
        NIL => stack.push_nil(),
        FALSE | TRUE => stack.push_boolean(marker == TRUE),
        FLOAT => stack.push_number(f32::from_bits(number as u32).into()),
        DOUBLE => stack.push_number(f64::from_bits(number)),
        UNSIGNED_8..SIGNED_8 => stack.push_number(number as f64),
        SIGNED_8..=0xd3 => stack.push_number(super::sign_extend(number, width) as f64),
        _ => return Err(stack.fail("Bad data format in input.")),
    }
    Ok(())
}

fn push_table(stack: &mut Stack, input: &mut &[u8], len: usize, is_map: bool, depth: usize) -> Result<()> {
    if depth > MAX_NESTING {
        return Err(stack.fail("Too many nested data structures in input."));
    }
    // An announced length reserves nothing. An array with a nil must also grow as in Redis, for `#` to be the same.
    let table = stack.push_table(0);
    for index in 1..=len {
        push_value(stack, input, depth)?;
        if is_map {
            push_value(stack, input, depth)?;
            stack.set_entry(table);
        } else {
            stack.set_element(table, index);
        }
    }
    Ok(())
}
