//! DEBUG, for tests.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use store::types::string::Str;

use super::collection::MUST_BE_POSITIVE;
use super::collection::encoding;
use super::help::subcommand_syntax;
use super::prelude::*;
use services::glob;

declare! { Server:
    /// Helps to test the server. It needs `enable-debug-command`.
    "debug" -2 [] [] => Data(container);
    /// Holds every shard for some seconds.
    "debug|sleep" 3 [ADMIN NOSCRIPT LOADING ALL_SHARDS] [] => Session(sleep);
    /// Turns active expiry off (0) or on (1).
    "debug|set-active-expire" 3 [ADMIN NOSCRIPT LOADING ALL_SHARDS] [] => Session(set_active_expire);
    /// Returns a sample of a RESP3 type.
    "debug|protocol" 3 [ADMIN NOSCRIPT LOADING] [] => Session(protocol);
    /// Matches many random patterns against random text.
    "debug|stringmatch-len" 2 [ADMIN NOSCRIPT LOADING ALL_SHARDS] [] => Session(stringmatch_len);
    /// Creates string keys named `key:0` and on, or with another prefix and size.
    "debug|populate" -3 [ADMIN NOSCRIPT DENYOOM RESERVES ALL_SHARDS] [] => Session(populate);
    /// Rebuilds every value from its snapshot form. No file is touched.
    "debug|reload" -2 [ADMIN NOSCRIPT ALL_SHARDS] [] => Session(super::dump::reload);
    /// Describes how a key is stored.
    "debug|object" 3 [ADMIN NOSCRIPT] [INSPECT.at(2)] => Session(object);
    /// Writes a message to the log.
    "debug|log" 3 [ADMIN NOSCRIPT LOADING] [] => Session(log);
    /// Crashes the server.
    "debug|panic" 2 [ADMIN NOSCRIPT LOADING] [] => Session(panic);
    /// Lists the subcommands.
    "debug|help" 2 [LOADING BRIEF] [] => Data(help);
}

/// Every subcommand begins with this.
pub fn permit(cx: &Context, session: &Session) -> Result<()> {
    cx.settings().enable_debug_command.allows(session.client.peer.is_local).then_some(()).ok_or(Error::Message(
        "DEBUG command not allowed. If the enable-debug-command option is set to \"local\", you can run it from a \
         local connection, otherwise you need to set this option in the configuration file, and then restart the \
         server.",
    ))
}

fn sleep(cx: &mut Context, session: &mut Session, mut args: Args) -> Result<()> {
    permit(cx, session)?;
    std::thread::sleep(Duration::try_from_secs_f64(args.double()?).map_err(|_| Error::TimeoutOutOfRange)?);
    cx.reply.ok();
    Ok(())
}

fn set_active_expire(cx: &mut Context, session: &mut Session, mut args: Args) -> Result<()> {
    permit(cx, session)?;
    cx.services().is_active_expiry_off.store(args.integer()? == 0, Relaxed);
    cx.reply.ok();
    Ok(())
}

fn protocol(cx: &mut Context, session: &mut Session, mut args: Args) -> Result<()> {
    permit(cx, session)?;
    let reply = &mut *cx.reply;
    match args.option().as_deref().unwrap_or_default() {
        b"STRING" => reply.bulk("Hello World"),
        b"INTEGER" => reply.integer(12345),
        b"DOUBLE" => reply.double_text(b"3.141"),
        b"BIGNUM" => reply.big_number(b"1234567999999999999999999999999999999"),
        b"NULL" => reply.null(),
        b"VERBATIM" => reply.text("This is a verbatim\nstring"),
        name @ (b"TRUE" | b"FALSE") => reply.boolean(name == b"TRUE"),
        name @ (b"ARRAY" | b"SET") => {
            if name == b"SET" {
                reply.set(3)
            } else {
                reply.array(3)
            }
            (0..3).for_each(|number| reply.integer(number));
        }
        b"MAP" => {
            reply.map(3);
            for number in 0..3 {
                reply.integer(number);
                reply.boolean(number == 1);
            }
        }
        b"ATTRIB" => {
            if reply.is_resp3() {
                reply.raw(b"|1\r\n$14\r\nkey-popularity\r\n*2\r\n$7\r\nkey:123\r\n:90\r\n");
            }
            reply.bulk("Some real reply following the attribute");
        }
        b"PUSH" if reply.is_resp3() => {
            reply.bulk("Some real reply following the push reply");
            session.client.push(cx.keys.env.settings, |message| {
                message.push(2);
                message.bulk("server-cpu-usage");
                message.integer(42);
            });
        }
        b"PUSH" => return Err(Error::Message("RESP2 is not supported by this command")),
        _ => {
            return Err(Error::Message(
                "Wrong protocol type name. Please use one of the following: \
                 string|integer|double|bignum|null|array|set|map|attrib|push|verbatim|true|false",
            ));
        }
    }
    Ok(())
}

fn stringmatch_len(cx: &mut Context, session: &mut Session, _: Args) -> Result<()> {
    use rand::RngExt;
    permit(cx, session)?;
    let rng = cx.keys.rng();
    for _ in 0..100_000 {
        let [pattern, text] = [(); 2].map(|()| rng.random::<u128>().to_le_bytes().map(|byte| byte % 128));
        std::hint::black_box(glob::matches(&pattern[rng.random_range(0..16)..], &text[rng.random_range(0..16)..]));
    }
    cx.reply.status("Apparently Redis did not crash: test passed");
    Ok(())
}

fn populate(cx: &mut Context, session: &mut Session, mut args: Args) -> Result<()> {
    /// About what a key takes besides its prefix and its value.
    const PER_KEY: usize = 48;
    permit(cx, session)?;
    let (count, prefix) = (args.at_least(0, MUST_BE_POSITIVE)?, args.next().unwrap_or(b"key"));
    let size = if args.is_empty() { 0 } else { args.at_least(0, MUST_BE_POSITIVE)? };
    args.finish().map_err(|_| subcommand_syntax(cx))?;
    if size > cx.settings().proto_max_bulk_len {
        return Err(Error::StringTooLong);
    }
    cx.keys.env.reserve(count.saturating_mul(prefix.len() + size + PER_KEY).min(isize::MAX as usize / 2))?;
    for index in 0..count {
        let (name, mut value) =
            ([prefix, format!(":{index}").as_bytes()].concat(), Vec::from(format!("value:{index}")));
        if size > 0 {
            value.resize(size, 0);
        }
        let key = cx.keys.key(&name);
        if cx.keys.peek_any(key).is_none() {
            cx.keys.put(key, Str::record(&value));
        }
    }
    cx.reply.ok();
    Ok(())
}

/// Unlike any other command, this sees a key that has expired but is still there.
fn object(cx: &mut Context, session: &mut Session, mut args: Args) -> Result<()> {
    permit(cx, session)?;
    let (key, now, settings) = (args.key()?, cx.now(), cx.settings());
    let id = cx.services().shard_of(key.hash).0;
    cx.keys.due = keyspace::Due::Ignore;
    let (store, at) = cx.keys.locate(key).ok_or(Error::NoSuchKey)?;
    let (encoding, bytes) = (encoding(&store.entry(at), settings), store.footprint(at));
    // A payload has a type, a version and a checksum besides.
    let (serialized, idle) = (rdb::dump_len(&store.entry(at)) - 11, store.idle_seconds(at));
    let clock = (now.0 / 1000 - idle as i64) % (1 << 24);
    cx.reply.status(format!(
        "Value at:shard{id} refcount:1 encoding:{encoding} serializedlength:{serialized} lru:{clock} \
         lru_seconds_idle:{idle} bytes:{bytes}"
    ));
    Ok(())
}

fn log(cx: &mut Context, session: &mut Session, mut args: Args) -> Result<()> {
    permit(cx, session)?;
    log::warn!("DEBUG LOG: {}", args.bytes()?.escape_ascii());
    cx.reply.ok();
    Ok(())
}

fn panic(cx: &mut Context, session: &mut Session, _: Args) -> Result<()> {
    permit(cx, session)?;
    panic!("DEBUG PANIC was called")
}
