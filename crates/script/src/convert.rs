//! Replies to Lua values, and Lua values to replies.

use resp::number::parse_integer;
use resp::{Protocol, Reply};

use crate::libraries::MAX_NESTING;
use crate::vm::number::truncate;
use crate::vm::{Kind, Slot, Stack};

/// Marks the error of a command, which the statistics have counted.
pub const ALREADY_COUNTED: &str = "ignore_error_stats_update";

/// Redis reads status and error texts as C strings.
pub fn until_nul(text: &[u8]) -> &[u8] {
    &text[..memchr::memchr(0, text).unwrap_or(text.len())]
}

/// Pushes `{name = value}`.
pub fn push_wrapped(stack: &mut Stack, name: &str, push_value: impl FnOnce(&mut Stack)) {
    let table = stack.push_table(0);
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
        b'+' => push_wrapped(stack, "ok", |stack| stack.push_bytes(line)),
        b'-' => {
            push_wrapped(stack, "err", |stack| stack.push_bytes(line));
            let table = stack.top();
            stack.push_boolean(true);
            stack.set_field(table, ALREADY_COUNTED);
        }
        b'*' | b'>' => {
            let table = stack.push_table(grown_size(len()));
            for index in 1..=len() {
                push_reply(stack, input);
                stack.set_element(table, index);
            }
        }
        b'%' => push_wrapped(stack, "map", |stack| push_entries(stack, input, len(), push_reply)),
        b'~' => {
            push_wrapped(stack, "set", |stack| push_entries(stack, input, len(), |stack, _| stack.push_boolean(true)))
        }
        b'#' => stack.push_boolean(line == b"t"),
        b',' => {
            let number = str::from_utf8(line).ok().and_then(|text| text.parse().ok()).unwrap_or(f64::NAN);
            push_wrapped(stack, "double", |stack| stack.push_number(number));
        }
        b'(' => push_wrapped(stack, "big_number", |stack| stack.push_bytes(line)),
        b'=' => push_wrapped(stack, "verbatim_string", |stack| {
            let text = take_string(input, len());
            push_wrapped(stack, "string", |stack| stack.push_bytes(&text[4..]));
            let table = stack.top();
            stack.push_bytes(&text[..3]);
            stack.set_field(table, "format");
        }),
        _ => stack.push_nil(),
    }
}

/// The size that a table reaches when it grows one element at a time. Once it has holes, `#` depends on that.
pub fn grown_size(len: usize) -> usize {
    if len == 0 { 0 } else { len.next_power_of_two() }
}

fn take_string<'a>(input: &mut &'a [u8], len: usize) -> &'a [u8] {
    let string = &input[..len];
    *input = &input[len + 2..];
    string
}

fn push_entries(stack: &mut Stack, input: &mut &[u8], len: usize, push_value: fn(&mut Stack, &mut &[u8])) {
    let table = stack.push_table(0);
    for _ in 0..len {
        push_reply(stack, input);
        push_value(stack, input);
        stack.set_entry(table);
    }
}

/// Writes the value on top of the stack as one reply. After an error, a part of it may have been written.
pub fn write_reply(stack: &mut Stack, reply: &mut Reply, script_protocol: Protocol) {
    let value = stack.top();
    Writer { paid_up_to: reply.len() + Writer::STEP, reply, script_protocol }.value(stack, value, 0);
}

struct Writer<'a> {
    reply: &'a mut Reply,
    script_protocol: Protocol,
    /// A few tables that hold each other can stand for a reply of any size, so the run is charged for it.
    paid_up_to: usize,
}

impl Writer<'_> {
    const STEP: usize = 16 << 10;

    #[inline]
    fn pay_for(&mut self, stack: &mut Stack, bytes: usize) {
        if self.reply.len() + bytes > self.paid_up_to {
            stack.charge(bytes + Self::STEP);
            self.paid_up_to += bytes + Self::STEP;
        }
    }

    #[inline]
    fn pay_for_text(&mut self, stack: &mut Stack, slot: Slot) {
        let len = stack.bytes(slot).map_or(0, <[u8]>::len);
        self.pay_for(stack, len);
    }

    fn value(&mut self, stack: &mut Stack, slot: Slot, depth: usize) {
        self.pay_for(stack, 32);
        match stack.kind(slot) {
            // A reply that is cut is replaced by whoever set its ceiling.
            _ if self.reply.is_cut() => {}
            Kind::String => {
                self.pay_for_text(stack, slot);
                self.reply.bulk(stack.bytes(slot).unwrap_or_default());
            }
            Kind::Number => self.reply.integer(truncate(stack.number(slot).unwrap_or_default())),
            Kind::Boolean if self.script_protocol == Protocol::Resp3 => self.reply.boolean(stack.is_true(slot)),
            Kind::Boolean if stack.is_true(slot) => self.reply.integer(1),
            Kind::Table if depth == MAX_NESTING => self.reply.error("ERR reached lua stack limit"),
            Kind::Table => {
                let top = stack.top();
                if !(stack.may_have_fields(slot) && self.wrapped(stack, slot, depth + 1).is_some()) {
                    self.array(stack, slot, depth + 1);
                }
                stack.truncate(top);
            }
            _ => self.reply.null(),
        }
    }

    fn array(&mut self, stack: &mut Stack, table: Slot, depth: usize) {
        let (len, top) = (stack.sequence_len(table), stack.top());
        self.reply.array(len);
        for index in 1..=len {
            stack.push_element(table, index);
            self.value(stack, top + 1, depth);
            stack.truncate(top);
        }
    }

    /// Writes a table such as `{ok = "text"}`, which stands for a reply that is no array.
    fn wrapped(&mut self, stack: &mut Stack, table: Slot, depth: usize) -> Option<()> {
        if self.wrapped_scalar(stack, table).is_none() {
            let map = stack.push_field(table, "map", Kind::Table);
            let entries = map.or_else(|| stack.push_field(table, "set", Kind::Table))?;
            self.entries(stack, entries, map.is_some(), depth);
        }
        Some(())
    }

    fn text_field(&mut self, stack: &mut Stack, table: Slot, name: &str) -> Option<Slot> {
        stack.push_field(table, name, Kind::String).inspect(|&text| self.pay_for_text(stack, text))
    }

    #[inline(never)]
    fn wrapped_scalar(&mut self, stack: &mut Stack, table: Slot) -> Option<()> {
        if let Some(text) = self.text_field(stack, table, "err") {
            self.reply.error(until_nul(stack.bytes(text)?));
        } else if let Some(text) = self.text_field(stack, table, "ok") {
            self.reply.status(until_nul(stack.bytes(text)?));
        } else if let Some(number) = stack.push_field(table, "double", Kind::Number) {
            self.reply.double(stack.number(number)?);
        } else if let Some(digits) = self.text_field(stack, table, "big_number") {
            let on_one_line = |&byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { byte };
            self.reply.big_number(&stack.bytes(digits)?.iter().map(on_one_line).collect::<Vec<_>>());
        } else {
            let verbatim = stack.push_field(table, "verbatim_string", Kind::Table)?;
            let name = stack.push_field(verbatim, "format", Kind::String)?;
            let text = self.text_field(stack, verbatim, "string")?;
            let mut format = *b"   ";
            format.iter_mut().zip(until_nul(stack.bytes(name)?)).for_each(|(to, from)| *to = *from);
            self.reply.verbatim(format, stack.bytes(text)?);
        }
        Some(())
    }

    fn entries(&mut self, stack: &mut Stack, table: Slot, is_map: bool, depth: usize) {
        let (start, top) = (self.reply.mark(), stack.top());
        let (mut cursor, mut len) = (0, 0);
        while let Some(next) = stack.push_entry(table, cursor) {
            self.value(stack, top + 1, depth);
            if is_map {
                self.value(stack, top + 2, depth);
            }
            stack.truncate(top);
            (cursor, len) = (next, len + 1);
        }
        stack.spend_steps(self.reply.between(start, self.reply.mark()).len() / 16);
        self.reply.insert_at(start, |reply| if is_map { reply.map(len) } else { reply.set(len) });
    }
}
