//! The `redis` table, also known as `server`.

use log::Level;
use resp::number::DoubleText;
use resp::{Protocol, Span};

use crate::context::{Context, Scratch};
use crate::convert::{push_reply, push_wrapped, until_nul};
use crate::vm::number::truncate;
use crate::vm::{Kind, Natives, Raised, Result, Stack};
use crate::{Command, Digest};

pub const NATIVES: Natives = &[
    ("call", call),
    ("pcall", |stack, context| call(stack, context).or(Ok(1))),
    ("acl_check_cmd", acl_check_cmd),
    ("error_reply", error_reply),
    ("status_reply", status_reply),
    ("sha1hex", sha1hex),
    ("setresp", setresp),
    ("set_repl", set_repl),
    ("log", log),
    // Effects are what is replicated, and there is no debugger.
    ("replicate_commands", |stack, _| answer(stack, true)),
    ("breakpoint", |stack, _| answer(stack, false)),
    ("debug", |_, _| Ok(0)),
];

/// A command can take far longer than a step of Lua.
const STEPS_PER_COMMAND: usize = 128;
/// Less than this fits the buffer that every run has.
const UNCHARGED_REPLY: usize = 16 << 10;
/// What a [`Span`] can reach.
const MAX_COMMAND_BYTES: usize = u32::MAX as usize;

/// Pushes the table that stands for an error reply.
#[cold]
pub fn refuse(stack: &mut Stack, text: &str) -> Raised {
    push_wrapped(stack, "err", |stack| stack.push_bytes(text.as_bytes()));
    Raised
}

fn answer(stack: &mut Stack, value: bool) -> Result<usize> {
    stack.push_boolean(value);
    Ok(1)
}

fn call(stack: &mut Stack, context: &mut Context) -> Result<usize> {
    stack.spend_steps(STEPS_PER_COMMAND);
    gather_command(stack, context)?;
    let Scratch { bytes, spans, reply, reply_charge } = context.scratch;
    reply.clear();
    context.limits.host().call(Command { bytes, spans }, reply);
    if reply.len() > UNCHARGED_REPLY {
        // Shared values are copied in beside the rest.
        let charge = reply.own_len() + if reply.as_contiguous().is_some() { 0 } else { reply.len() };
        stack.charge(charge);
        stack.discharge(std::mem::replace(reply_charge, charge));
    }
    let mut encoded = reply.make_contiguous();
    let is_error = encoded.starts_with(b"-");
    push_reply(stack, &mut encoded);
    if is_error { Err(Raised) } else { Ok(1) }
}

fn acl_check_cmd(stack: &mut Stack, context: &mut Context) -> Result<usize> {
    gather_command(stack, context)?;
    let Scratch { bytes, spans, .. } = context.scratch;
    let verdict = context.limits.host().is_permitted(Command { bytes, spans });
    let is_permitted = verdict.map_err(|text| refuse(stack, text))?;
    answer(stack, is_permitted)
}

/// Copies the arguments into the scratch buffers. Numbers keep all their precision, unlike with `tostring`.
fn gather_command(stack: &mut Stack, context: &mut Context) -> Result<()> {
    if stack.argument_count() == 0 {
        return Err(refuse(stack, "ERR Please specify at least one argument for this redis lib call"));
    }
    let Scratch { bytes, spans, .. } = context.scratch;
    let (bytes, spans) = (bytes.emptied(), spans.emptied());
    for slot in 1..=stack.argument_count() {
        let digits;
        let word = match stack.kind(slot) {
            Kind::String => stack.argument_bytes(slot).unwrap_or_default(),
            Kind::Number => {
                let number = stack.number(slot).unwrap_or_default();
                // Adding 0 takes the sign off a zero.
                digits = DoubleText::new(number + 0.0);
                if number.is_nan() && number.is_sign_negative() { b"-nan" } else { digits.as_bytes() }
            }
            _ => return Err(refuse(stack, "ERR Lua redis lib command arguments must be strings or integers")),
        };
        if bytes.len() + word.len() > MAX_COMMAND_BYTES {
            return Err(refuse(stack, "ERR The command is larger than 4 GiB"));
        }
        spans.push(stack, Span::new(bytes.len(), word.len()));
        bytes.extend(stack, word);
    }
    Ok(())
}

fn only_string<'frame>(stack: &mut Stack<'frame>) -> Result<&'frame [u8]> {
    if stack.argument_count() != 1 || stack.kind(1) != Kind::String {
        return Err(refuse(stack, "ERR wrong number or type of arguments"));
    }
    stack.string_argument(1)
}

/// A single word is not taken for the error's code.
fn error_reply(stack: &mut Stack, context: &mut Context) -> Result<usize> {
    let Ok(text) = only_string(stack) else { return Ok(1) };
    let text = until_nul(text.strip_prefix(b"-").unwrap_or(text));
    let (code, mut rest) = memchr::memchr(b' ', text).map_or((&b"ERR "[..], text), |space| text.split_at(space + 1));
    while let [inner @ .., b'\r' | b'\n'] | [b'\r' | b'\n', inner @ ..] = rest {
        rest = inner;
    }
    let message = context.scratch.bytes.emptied();
    message.extend(stack, code);
    message.extend(stack, rest);
    push_wrapped(stack, "err", |stack| stack.push_bytes(message));
    Ok(1)
}

fn status_reply(stack: &mut Stack, _: &mut Context) -> Result<usize> {
    if let Ok(text) = only_string(stack) {
        push_wrapped(stack, "ok", |stack| stack.push_bytes(text));
    }
    Ok(1)
}

fn sha1hex(stack: &mut Stack, _: &mut Context) -> Result<usize> {
    if stack.argument_count() != 1 {
        return Err(refuse(stack, "ERR wrong number of arguments"));
    }
    let text = stack.argument_bytes(1).unwrap_or_default();
    stack.spend_steps(text.len() / 4);
    stack.push_bytes(Digest::of(text).as_bytes());
    Ok(1)
}

fn setresp(stack: &mut Stack, context: &mut Context) -> Result<usize> {
    if stack.argument_count() != 1 {
        return Err(refuse(stack, "ERR redis.setresp() requires one argument."));
    }
    context.scratch.reply.protocol = match stack.number(1).unwrap_or_default() as i64 {
        2 => Protocol::Resp2,
        3 => Protocol::Resp3,
        _ => return Err(refuse(stack, "ERR RESP version must be 2 or 3.")),
    };
    Ok(0)
}

fn set_repl(stack: &mut Stack, context: &mut Context) -> Result<usize> {
    if stack.argument_count() != 1 {
        return Err(refuse(stack, "ERR redis.set_repl() requires one argument."));
    }
    // The lower bit is for the append-only file.
    let flags @ 0..=3 = truncate(stack.number(1).unwrap_or_default()) else {
        return Err(refuse(stack, "ERR Invalid replication flags. Use REPL_AOF, REPL_REPLICA, REPL_ALL or REPL_NONE."));
    };
    context.limits.host().set_replicated(flags & 2 != 0);
    Ok(0)
}

fn log(stack: &mut Stack, context: &mut Context) -> Result<usize> {
    const MAX_MESSAGE_BYTES: usize = 1024;
    if stack.argument_count() < 2 {
        return Err(refuse(stack, "ERR redis.log() requires two arguments or more."));
    }
    let level = match stack.number(1).map(truncate) {
        Some(0) => Level::Trace,
        Some(1) => Level::Debug,
        Some(2) => Level::Info,
        Some(3) => Level::Warn,
        Some(_) => return Err(refuse(stack, "ERR Invalid log level.")),
        None => return Err(refuse(stack, "ERR First argument must be a number (log level).")),
    };
    let message = context.scratch.bytes.emptied().with_room(stack, MAX_MESSAGE_BYTES);
    let words = (2..=stack.argument_count()).filter_map(|slot| stack.argument_bytes(slot));
    message.extend(words.flat_map(|word| b" ".iter().chain(word)).skip(1).take(MAX_MESSAGE_BYTES));
    if !context.is_quiet {
        context.limits.host().log(level, message);
    }
    Ok(0)
}
