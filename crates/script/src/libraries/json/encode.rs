use super::{ARRAY_MARK, MAX_NESTING, Values, expect_one_argument};
use crate::context::{Buffer, Context};
use crate::vm::{Kind, Raised, Result, Slot, Stack, number};

pub fn encode(stack: &mut Stack, context: &mut Context) -> Result<usize> {
    expect_one_argument(stack)?;
    let settings = &Values::of(stack, context);
    let output = context.scratch.bytes.emptied();
    Encoder { output, settings }.value(stack, 1, 0)?;
    stack.push_bytes(output);
    Ok(1)
}

struct Encoder<'a> {
    output: &'a mut Buffer<u8>,
    settings: &'a Values,
}

impl Encoder<'_> {
    fn value(&mut self, stack: &mut Stack, slot: Slot, depth: usize) -> Result<()> {
        match stack.kind(slot) {
            Kind::String => self.string(stack, slot),
            Kind::Number => self.number(stack, slot)?,
            Kind::Boolean => self.output.extend(stack, if stack.is_true(slot) { b"true" } else { b"false" }),
            Kind::Nil | Kind::Null => self.output.extend(stack, b"null"),
            Kind::Table if depth >= self.settings.encode_depth.min(MAX_NESTING) => {
                return Err(stack.fail(format_args!("Cannot serialise, excessive nesting ({})", depth + 1)));
            }
            Kind::Table => match self.array_len(stack, slot)? {
                Some(len) => self.array(stack, slot, len, depth + 1)?,
                None => self.object(stack, slot, depth + 1)?,
            },
            Kind::Absent | Kind::Function | Kind::Other => {
                return Err(cannot_serialise(stack, slot, "type not supported"));
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn string(&mut self, stack: &mut Stack, slot: Slot) {
        let is_special = |byte: &u8| matches!(byte, ..b' ' | b'"' | b'\\' | b'/' | 0x7f);
        let text = stack.bytes(slot).unwrap_or_default();
        let longest = 2 + text.len() + 5 * text.iter().filter(|byte| is_special(byte)).count();
        stack.spend_steps(longest / 16);
        let output = self.output.with_room(stack, longest);
        let mut text = stack.bytes(slot).unwrap_or_default();
        output.push(b'"');
        while let Some(plain) = text.iter().position(is_special) {
            output.extend_from_slice(&text[..plain]);
            let hex = |nibble: u8| b"0123456789abcdef"[usize::from(nibble)];
            match text[plain] {
                same @ (b'"' | b'\\' | b'/') => output.extend([b'\\', same]),
                0x08 => output.extend(b"\\b"),
                0x0c => output.extend(b"\\f"),
                b'\n' => output.extend(b"\\n"),
                b'\r' => output.extend(b"\\r"),
                b'\t' => output.extend(b"\\t"),
                other => output.extend([b'\\', b'u', b'0', b'0', hex(other >> 4), hex(other & 15)]),
            }
            text = &text[plain + 1..];
        }
        output.extend_from_slice(text);
        output.push(b'"');
    }

    #[inline(never)]
    fn number(&mut self, stack: &mut Stack, slot: Slot) -> Result<()> {
        let value = stack.number(slot).unwrap_or_default();
        let mut digits = [0; _];
        let text: &[u8] = match self.settings {
            Values { invalid_numbers_as_null: true, .. } if !value.is_finite() => b"null",
            Values { encode_invalid_numbers: false, .. } if !value.is_finite() => {
                return Err(cannot_serialise(stack, slot, "must not be NaN or Inf"));
            }
            _ if value.is_nan() => b"nan",
            _ => number::print(value, self.settings.precision as u8, &mut digits),
        };
        self.output.extend(stack, text);
        Ok(())
    }

    /// A table is an array if it has keys, all of them are positive integers of 31 bits, and not too many are missing.
    fn array_len(&self, stack: &mut Stack, table: Slot) -> Result<Option<usize>> {
        let top = stack.top();
        let mark = stack.push_metatable(table).and_then(|meta| stack.push_field(meta, ARRAY_MARK, Kind::Boolean));
        let is_marked = mark.is_some_and(|mark| stack.is_true(mark));
        stack.truncate(top);
        let (mut cursor, mut count, mut last) = (0, 0usize, 0);
        while let Some(next) = stack.push_entry(table, cursor) {
            let key = if stack.kind(top + 1) == Kind::Number { stack.number(top + 1) } else { None };
            stack.truncate(top);
            match key.filter(|&key| (1.0..=i32::MAX.into()).contains(&key) && key.fract() == 0.0) {
                Some(index) => (count, last) = (count + 1, last.max(index as usize)),
                None if is_marked => {}
                None => return Ok(None),
            }
            cursor = next;
        }
        let Values { sparse_ratio, sparse_safe, sparse_as_object, .. } = *self.settings;
        if sparse_ratio > 0 && last > count.saturating_mul(sparse_ratio) && last > sparse_safe {
            return if sparse_as_object {
                Ok(None)
            } else {
                Err(cannot_serialise(stack, table, "excessively sparse array"))
            };
        }
        Ok((last > 0 || is_marked).then_some(last))
    }

    fn array(&mut self, stack: &mut Stack, table: Slot, len: usize, depth: usize) -> Result<()> {
        let top = stack.top();
        self.output.push(stack, b'[');
        for index in 1..=len {
            if index > 1 {
                self.output.push(stack, b',');
            }
            stack.push_element(table, index);
            self.value(stack, top + 1, depth)?;
            stack.truncate(top);
        }
        self.output.push(stack, b']');
        Ok(())
    }

    fn object(&mut self, stack: &mut Stack, table: Slot, depth: usize) -> Result<()> {
        let (top, mut cursor) = (stack.top(), 0);
        self.output.push(stack, b'{');
        while let Some(next) = stack.push_entry(table, cursor) {
            if cursor > 0 {
                self.output.push(stack, b',');
            }
            let key = top + 1;
            match stack.kind(key) {
                Kind::String => self.string(stack, key),
                Kind::Number => {
                    self.output.push(stack, b'"');
                    self.number(stack, key)?;
                    self.output.push(stack, b'"');
                }
                _ => return Err(cannot_serialise(stack, key, "table key must be a number or string")),
            }
            self.output.push(stack, b':');
            self.value(stack, key + 1, depth)?;
            stack.truncate(top);
            cursor = next;
        }
        self.output.push(stack, b'}');
        Ok(())
    }
}

fn cannot_serialise(stack: &mut Stack, slot: Slot, reason: &str) -> Raised {
    let kind = stack.type_name(slot);
    stack.fail(format_args!("Cannot serialise {kind}: {reason}"))
}
