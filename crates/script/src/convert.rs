//! Replies to Lua values, and Lua values to replies.

use std::ffi::CStr;

use resp::number::parse_integer;
use resp::{Protocol, Reply};

use crate::vm::{Kind, Slot, Stack};

const MAX_REPLY_DEPTH: usize = 1000;

/// Redis reads status and error texts as C strings.
pub fn until_nul(text: &[u8]) -> &[u8] {
    &text[..memchr::memchr(0, text).unwrap_or(text.len())]
}

/// Pushes `{name = value}`.
pub fn push_wrapped(stack: &mut Stack, name: &CStr, push_value: impl FnOnce(&mut Stack)) {
    let table = stack.push_table(0, 1);
    push_value(stack);
    stack.set_field(table, name);
}

/// Pushes the reply at the start of `input`, which the server's own writer produced, and moves past it.
pub fn push_reply(stack: &mut Stack, input: &mut &[u8]) {
    let end = input.iter().position(|&byte| byte == b'\r').expect("the host wrote a whole reply");
    let (marker, line) = (input[0], &input[1..end]);
    *input = &input[end + 2..];
    let len = || line.iter().fold(0, |len, digit| len * 10 + usize::from(digit - b'0'));
    match marker {
        b':' => stack.push_number(parse_integer(line).unwrap_or_default() as f64),
        b'$' | b'*' if line[0] == b'-' => stack.push_boolean(false),
        b'$' => stack.push_bytes(take_string(input, len())),
        b'+' => push_wrapped(stack, c"ok", |stack| stack.push_bytes(line)),
        b'-' => push_wrapped(stack, c"err", |stack| stack.push_bytes(line)),
        b'*' | b'>' => {
            let table = stack.push_table(len(), 0);
            for index in 1..=len() {
                push_reply(stack, input);
                stack.set_element(table, index);
            }
        }
        b'%' => push_wrapped(stack, c"map", |stack| push_entries(stack, input, len(), push_reply)),
        b'~' => {
            push_wrapped(stack, c"set", |stack| push_entries(stack, input, len(), |stack, _| stack.push_boolean(true)))
        }
        b'#' => stack.push_boolean(line == b"t"),
        b',' => {
            let number = str::from_utf8(line).ok().and_then(|text| text.parse().ok()).unwrap_or(f64::NAN);
            push_wrapped(stack, c"double", |stack| stack.push_number(number));
        }
        b'(' => push_wrapped(stack, c"big_number", |stack| stack.push_bytes(line)),
        b'=' => push_wrapped(stack, c"verbatim_string", |stack| {
            let text = take_string(input, len());
            push_wrapped(stack, c"format", |stack| stack.push_bytes(&text[..3]));
            let table = stack.top();
            stack.push_bytes(&text[4..]);
            stack.set_field(table, c"string");
        }),
        _ => stack.push_nil(),
    }
}

fn take_string<'a>(input: &mut &'a [u8], len: usize) -> &'a [u8] {
    let string = &input[..len];
    *input = &input[len + 2..];
    string
}

fn push_entries(stack: &mut Stack, input: &mut &[u8], len: usize, push_value: fn(&mut Stack, &mut &[u8])) {
    let table = stack.push_table(0, len);
    for _ in 0..len {
        push_reply(stack, input);
        push_value(stack, input);
        stack.set_entry(table);
    }
}

/// Writes the value on top of the stack as one reply.
pub fn write_reply(stack: &mut Stack, reply: &mut Reply, script_protocol: Protocol, size_limit: usize) {
    let (start, value) = (reply.mark(), stack.top());
    let mut writer = Writer { end_limit: reply.len() + size_limit, reply, script_protocol };
    // A reply that is cut is replaced by whoever set its ceiling.
    if writer.value(stack, value, 0).is_err() && !reply.is_cut() {
        reply.rewind(start);
        reply.error("ERR The reply exceeds the memory limit of a script");
    }
}

/// A few tables that hold each other can stand for a reply of any size.
struct TooLarge;

struct Writer<'a> {
    reply: &'a mut Reply,
    script_protocol: Protocol,
    end_limit: usize,
}

impl Writer<'_> {
    fn value(&mut self, stack: &mut Stack, slot: Slot, depth: usize) -> Result<(), TooLarge> {
        match stack.kind(slot) {
            Kind::String => self.reply.bulk(stack.bytes(slot).unwrap_or_default()),
            Kind::Number => self.reply.integer(truncate(stack.number(slot).unwrap_or_default())),
            Kind::Boolean if self.script_protocol == Protocol::Resp3 => self.reply.boolean(stack.is_true(slot)),
            Kind::Boolean if stack.is_true(slot) => self.reply.integer(1),
            Kind::Table if depth == MAX_REPLY_DEPTH => self.reply.error("ERR reached lua stack limit"),
            Kind::Table => {
                let top = stack.top();
                self.table(stack, slot, depth + 1)?;
                stack.truncate(top);
            }
            _ => self.reply.null(),
        }
        if self.reply.len() <= self.end_limit && !self.reply.is_cut() { Ok(()) } else { Err(TooLarge) }
    }

    fn table(&mut self, stack: &mut Stack, table: Slot, depth: usize) -> Result<(), TooLarge> {
        if may_have_fields(stack, table) {
            if self.wrapped_scalar(stack, table).is_some() {
                return Ok(());
            } else if let Some(map) = stack.push_field(table, c"map", Kind::Table) {
                return self.entries(stack, map, true, depth);
            } else if let Some(set) = stack.push_field(table, c"set", Kind::Table) {
                return self.entries(stack, set, false, depth);
            }
        }
        let (start, top) = (self.reply.mark(), stack.top());
        let mut len = 0;
        while stack.push_element(table, len + 1) != Kind::Nil {
            self.value(stack, top + 1, depth)?;
            stack.truncate(top);
            len += 1;
        }
        self.reply.insert_at(start, |reply| reply.array(len));
        Ok(())
    }

    fn wrapped_scalar(&mut self, stack: &mut Stack, table: Slot) -> Option<()> {
        if let Some(text) = stack.push_field(table, c"err", Kind::String) {
            self.reply.error(until_nul(stack.bytes(text)?));
        } else if let Some(text) = stack.push_field(table, c"ok", Kind::String) {
            self.reply.status(until_nul(stack.bytes(text)?));
        } else if let Some(number) = stack.push_field(table, c"double", Kind::Number) {
            self.reply.double(stack.number(number)?);
        } else if let Some(digits) = stack.push_field(table, c"big_number", Kind::String) {
            let on_one_line = |&byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { byte };
            self.reply.big_number(&stack.bytes(digits)?.iter().map(on_one_line).collect::<Vec<_>>());
        } else {
            let verbatim = stack.push_field(table, c"verbatim_string", Kind::Table)?;
            let name = stack.push_field(verbatim, c"format", Kind::String)?;
            let text = stack.push_field(verbatim, c"string", Kind::String)?;
            let mut format = *b"   ";
            format.iter_mut().zip(until_nul(stack.bytes(name)?)).for_each(|(to, from)| *to = *from);
            self.reply.verbatim(format, stack.bytes(text)?);
        }
        Some(())
    }

    fn entries(&mut self, stack: &mut Stack, table: Slot, is_map: bool, depth: usize) -> Result<(), TooLarge> {
        let (start, top) = (self.reply.mark(), stack.top());
        let (mut cursor, mut len) = (0, 0);
        while let Some(next) = stack.push_entry(table, cursor) {
            self.value(stack, top + 1, depth)?;
            if is_map {
                self.value(stack, top + 2, depth)?;
            }
            stack.truncate(top);
            (cursor, len) = (next, len + 1);
        }
        self.reply.insert_at(start, |reply| if is_map { reply.map(len) } else { reply.set(len) });
        Ok(())
    }
}

/// A glance at a short list's keys is much cheaper than looking up the seven names that would make it something else.
fn may_have_fields(stack: &mut Stack, table: Slot) -> bool {
    let (top, mut cursor) = (stack.top(), 0);
    for _ in 0..8 {
        let Some(next) = stack.push_entry(table, cursor) else { return false };
        let key = stack.kind(top + 1);
        stack.truncate(top);
        if key == Kind::String {
            break;
        }
        cursor = next;
    }
    true
}

/// C's cast to `long long` as x86 does it: whatever does not fit becomes the least integer.
fn truncate(number: f64) -> i64 {
    if number < -(i64::MIN as f64) { number as i64 } else { i64::MIN }
}
