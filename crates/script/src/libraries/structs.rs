//! `struct`: packs values into binary records, by a format such as `>I2c0`.

use super::sign_extend;
use crate::context::Context;
use crate::convert::until_nul;
use crate::vm::{Natives, Result, Stack, number};

pub const NATIVES: Natives = &[("pack", pack), ("unpack", unpack), ("size", size)];

const MAX_INTEGER_WIDTH: usize = 32;

#[derive(Clone, Copy, PartialEq)]
enum Item {
    Signed,
    Unsigned,
    Float,
    Padding,
    /// With a size of 0: the whole string when packing, and the number just read when unpacking.
    Characters,
    NulTerminated,
}

struct Format<'a> {
    rest: &'a [u8],
    is_big_endian: bool,
    max_alignment: usize,
    /// `struct.size` passes over letters and digits that mean nothing.
    is_lenient: bool,
}

impl<'a> Format<'a> {
    fn new(stack: &mut Stack<'a>) -> Result<Self> {
        Ok(Self {
            rest: until_nul(stack.string_argument(1)?),
            is_big_endian: cfg!(target_endian = "big"),
            max_alignment: 1,
            is_lenient: false,
        })
    }

    /// The next item and its size.
    fn next(&mut self, stack: &mut Stack) -> Result<Option<(Item, usize)>> {
        while let Some(&option) = self.rest.split_off_first() {
            stack.spend_steps(1);
            let integer = if option.is_ascii_lowercase() { Item::Signed } else { Item::Unsigned };
            return Ok(Some(match option {
                b'b' | b'B' => (integer, 1),
                b'h' | b'H' => (integer, 2),
                b'l' | b'L' | b'T' => (integer, 8),
                b'i' | b'I' => match self.count(stack, 4)? {
                    size @ ..=MAX_INTEGER_WIDTH => (integer, size),
                    size => {
                        let limit = MAX_INTEGER_WIDTH;
                        return Err(stack.fail(format_args!("integral size {size} is larger than limit of {limit}")));
                    }
                },
                b'f' => (Item::Float, 4),
                b'd' => (Item::Float, 8),
                b'x' => (Item::Padding, 1),
                b'c' => (Item::Characters, self.count(stack, 1)?),
                b's' => (Item::NulTerminated, 0),
                _ => {
                    self.control(stack, option)?;
                    continue;
                }
            }));
        }
        Ok(None)
    }

    fn control(&mut self, stack: &mut Stack, option: u8) -> Result<()> {
        match option {
            b' ' => {}
            b'>' | b'<' => self.is_big_endian = option == b'>',
            b'!' => match self.count(stack, 8)? {
                alignment if alignment.is_power_of_two() => self.max_alignment = alignment,
                other => return Err(stack.fail(format_args!("alignment {other} is not a power of 2"))),
            },
            _ if self.is_lenient && option.is_ascii_alphanumeric() => {}
            _ => return Err(stack.bad_argument(1, format_args!("invalid format option '{}'", option.escape_ascii()))),
        }
        Ok(())
    }

    fn count(&mut self, stack: &mut Stack, default: usize) -> Result<usize> {
        let (digits, rest) = self.rest.split_at(self.rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
        self.rest = rest;
        if digits.is_empty() {
            return Ok(default);
        }
        let count =
            digits.iter().try_fold(0i32, |count, digit| count.checked_mul(10)?.checked_add((digit - b'0').into()));
        count.map(|count| count as usize).ok_or_else(|| stack.fail("integral size overflow"))
    }

    /// Where an item goes that would otherwise start at `offset`.
    fn aligned(&self, offset: usize, item: Item, size: usize) -> usize {
        if size == 0 || item == Item::Characters {
            return offset;
        }
        let alignment = size.min(self.max_alignment);
        offset + ((alignment - (offset & (alignment - 1))) & (alignment - 1))
    }

    fn write(&self, output: &mut Vec<u8>, bits: u64, size: usize) {
        let start = output.len();
        output.extend(bits.to_le_bytes().into_iter().chain(std::iter::repeat(0)).take(size));
        if self.is_big_endian {
            output[start..].reverse();
        }
    }

    fn read(&self, field: &[u8]) -> u64 {
        let shift_in = |bits: u64, &byte: &u8| bits << 8 | u64::from(byte);
        if self.is_big_endian { field.iter().fold(0, shift_in) } else { field.iter().rfold(0, shift_in) }
    }
}

fn pack(stack: &mut Stack, context: &mut Context) -> Result<usize> {
    let mut format = Format::new(stack)?;
    let buffer = context.scratch.bytes.emptied();
    let mut slot = 1;
    // As in Redis, the first argument that is missing is reported as nil.
    stack.push_nil();
    while let Some((item, size)) = format.next(stack)? {
        slot += i32::from(item != Item::Padding);
        let is_text = matches!(item, Item::Characters | Item::NulTerminated);
        let text = if is_text { stack.string_argument(slot)? } else { b"" };
        // Padding for alignment is narrower than the widest item.
        let output = buffer.with_room(stack, text.len() + 2 * MAX_INTEGER_WIDTH);
        output.resize(format.aligned(output.len(), item, size), 0);
        match item {
            Item::Signed | Item::Unsigned => {
                let number = stack.number_argument(slot)?;
                format.write(output, number::truncate_unsigned(number), size);
            }
            Item::Float if size == 4 => format.write(output, (stack.number_argument(slot)? as f32).to_bits().into(), 4),
            Item::Float => format.write(output, stack.number_argument(slot)?.to_bits(), size),
            Item::Padding => output.push(0),
            Item::Characters | Item::NulTerminated => {
                let wanted = if size == 0 { Some(text) } else { text.get(..size) };
                output.extend_from_slice(wanted.ok_or_else(|| stack.bad_argument(slot + 1, "string too short"))?);
                output.extend((item == Item::NulTerminated).then_some(0));
            }
        }
    }
    stack.push_bytes(buffer);
    Ok(1)
}

/// Returns the values, then the position after them.
fn unpack(stack: &mut Stack, _: &mut Context) -> Result<usize> {
    let (mut format, data) = (Format::new(stack)?, stack.string_argument(2)?);
    let mut offset = match stack.integer_argument_or(3, 1)? {
        0 => return Err(stack.bad_argument(3, "offset must be 1 or greater")),
        position => (position as usize - 1).min(data.len() + 1),
    };
    if offset > data.len() && !format.rest.is_empty() {
        return Err(stack.bad_argument(2, "data string too short"));
    }
    while let Some((item, mut size)) = format.next(stack)? {
        offset = format.aligned(offset, item, size);
        if item == Item::Characters && size == 0 {
            size = pop_size(stack)?;
        }
        let rest = data.get(offset..).filter(|rest| rest.len() >= size);
        let rest = rest.ok_or_else(|| stack.bad_argument(2, "data string too short"))?;
        let field = &rest[..size];
        match item {
            Item::Signed => stack.push_number(sign_extend(format.read(field), size) as f64),
            Item::Unsigned => stack.push_number(format.read(field) as f64),
            Item::Float if size == 4 => stack.push_number(f32::from_bits(format.read(field) as u32).into()),
            Item::Float => stack.push_number(f64::from_bits(format.read(field))),
            Item::Padding => {}
            Item::Characters => stack.push_bytes(field),
            Item::NulTerminated => {
                let len = memchr::memchr(0, rest).ok_or_else(|| stack.fail("unfinished string in data"))?;
                stack.push_bytes(&rest[..len]);
                size = len + 1;
            }
        }
        offset += size;
    }
    stack.push_number((offset + 1) as f64);
    Ok((stack.top() - stack.argument_count()) as usize)
}

fn pop_size(stack: &mut Stack) -> Result<usize> {
    let top = stack.top();
    let size = stack.number(top).filter(|_| top > stack.argument_count());
    let size = size.ok_or_else(|| stack.fail("format 'c0' needs a previous size"))?;
    stack.truncate(top - 1);
    Ok(size as i64 as usize)
}

fn size(stack: &mut Stack, _: &mut Context) -> Result<usize> {
    let (mut format, mut total) = (Format { is_lenient: true, ..Format::new(stack)? }, 0);
    while let Some((item, size)) = format.next(stack)? {
        match (item, size) {
            (Item::NulTerminated, _) => return Err(stack.bad_argument(1, "option 's' has no fixed size")),
            (Item::Characters, 0) => return Err(stack.bad_argument(1, "option 'c0' has no fixed size")),
            _ => total = format.aligned(total, item, size) + size,
        }
    }
    stack.push_number(total as f64);
    Ok(1)
}
