//! Commands about the connection itself.

use resp::{Protocol, Reply};
use store::Db;

use super::collection::write_each;
use super::databases::parse_db;
use super::prelude::*;
use crate::routing::forbid;
use crate::session::Replies;
use services::REDIS_VERSION;
use services::error::quoted;
use services::spec::Needs;
use services::users::DEFAULT_USER;
use services::words::Words;

declare! { Connection:
    /// Returns PONG, or the given message.
    "ping" -1 [FAST SUBSCRIBER STREAMED] [] => Session(ping);
    /// Returns the given message.
    "echo" 2 [FAST LOADING] [] => Data(echo);
    /// Chooses the database.
    "select" 2 [FAST LOADING STREAMED] [] => Session(select), needs: Some(|_| Needs::Databases { first: 1, count: 1 });
    /// Authenticates.
    "auth" -2 [FAST LOADING NOSCRIPT NO_AUTH ALLOW_BUSY] [] => Session(auth), is_secret: Some(|_, index| index > 0);
    /// Chooses the protocol, and optionally authenticates and names the connection.
    "hello" -1 [FAST LOADING NOSCRIPT NO_AUTH ALLOW_BUSY] [] => Session(hello), is_secret: Some(follows_auth);
    /// Makes the connection as it was when new.
    "reset" 1 [FAST LOADING NOSCRIPT NO_AUTH ALLOW_BUSY SUBSCRIBER UNQUEUED] [] => Session(reset);
    /// Closes the connection.
    "quit" -1 [FAST LOADING NOSCRIPT NO_AUTH ALLOW_BUSY SUBSCRIBER UNQUEUED] [] => Session(quit);
}

fn ping(cx: &mut Context, session: &mut Session, mut args: Args) -> Result<()> {
    match (args.next(), args.is_empty()) {
        (_, false) => return Err(Error::WrongArity),
        (message, _) if session.is_resp2_subscriber() => cx.reply.bulks([b"pong", message.unwrap_or_default()]),
        (Some(message), _) => write_each(cx.reply, cx.keys.env, [message].into_iter(), Reply::bulk)?,
        (None, _) => cx.reply.raw(b"+PONG\r\n"),
    }
    Ok(())
}

fn echo(cx: &mut Context, args: Args) -> Result<()> {
    write_each(cx.reply, cx.keys.env, args, Reply::bulk)
}

fn select(cx: &mut Context, session: &mut Session, mut args: Args) -> Result<()> {
    if args.clone().integer().is_ok_and(|index| index != 0) {
        forbid(cx.services(), "SELECT is not allowed in cluster mode")?;
    }
    session.db = parse_db(cx, &mut args)?;
    cx.reply.ok();
    Ok(())
}

fn auth(cx: &mut Context, session: &mut Session, mut args: Args) -> Result<()> {
    let user = match args.len() {
        1 if !cx.services().access.default_user().takes_any_password() => DEFAULT_USER.as_bytes(),
        1 => {
            return Err(Error::Message(
                "AUTH <password> called without any password configured for the default user. \
                 Are you sure your configuration is correct?",
            ));
        }
        2 => args.bytes()?,
        _ => return Err(Error::Syntax),
    };
    session.log_in(&cx.keys.env, user, args.bytes()?)?;
    cx.reply.ok();
    Ok(())
}

/// A label for CLIENT LIST, whose format has no quoting. An empty one is none.
pub fn parse_label(text: &[u8], what: &str) -> Result<Option<String>> {
    const MAX_LEN: usize = 4096;
    if !text.iter().all(u8::is_ascii_graphic) {
        return Err(Error::text(format!("ERR {what} cannot contain spaces, newlines or special characters.")));
    } else if text.len() > MAX_LEN {
        return Err(Error::text(format!("ERR {what} cannot be longer than {MAX_LEN} bytes.")));
    }
    Ok((!text.is_empty()).then(|| String::from_utf8_lossy(text).into()))
}

/// Whether a word of HELLO may be the user or the password.
fn follows_auth(words: Words, index: usize) -> bool {
    (index.saturating_sub(2)..index).filter_map(|index| words.get(index)).any(|word| word.eq_ignore_ascii_case(b"AUTH"))
}

fn hello(cx: &mut Context, session: &mut Session, mut args: Args) -> Result<()> {
    let not_integer = Error::Message("Protocol version is not an integer or out of range");
    let protocol = match (!args.is_empty()).then(|| args.integer_or(not_integer)).transpose()? {
        None => session.protocol,
        Some(2) => Protocol::Resp2,
        Some(3) => Protocol::Resp3,
        Some(_) => return Err(Error::text("NOPROTO unsupported protocol version")),
    };
    let (mut credentials, mut name) = (None, None);
    while let Some(word) = args.option() {
        match &*word {
            b"AUTH" if args.len() >= 2 => credentials = Some((args.bytes()?, args.bytes()?)),
            b"SETNAME" if !args.is_empty() => name = Some(parse_label(args.bytes()?, "Client names")?),
            _ => return Err(Error::text(format!("ERR Syntax error in HELLO option '{}'", quoted(word.raw)))),
        }
    }
    if let Some((user, password)) = credentials {
        session.log_in(&cx.keys.env, user, password)?;
    } else if !session.is_authenticated {
        return Err(Error::text(
            "NOAUTH HELLO must be called with the client already authenticated, otherwise the HELLO <proto> AUTH \
             <user> <pass> option can be used to authenticate the client and select the RESP protocol version at the \
             same time",
        ));
    }
    if let Some(name) = name {
        session.client.labels.lock().name = name;
    }
    set_protocol(cx, session, protocol);
    describe_server(cx, session);
    Ok(())
}

/// Messages in the old protocol go out first, except where they would land inside the reply of EXEC.
fn set_protocol(cx: &mut Context, session: &mut Session, protocol: Protocol) {
    (session.protocol, cx.reply.protocol) = (protocol, protocol);
    if cx.is_atomic { session.client.set_protocol(protocol) } else { session.client.collect_messages(cx.reply) }
}

fn describe_server(cx: &mut Context, session: &Session) {
    let role = if cx.services().replicas.is_replica() { "replica" } else { "master" };
    let reply = &mut *cx.reply;
    reply.map(7);
    ["server", "redis", "version", REDIS_VERSION, "proto"].into_iter().for_each(|word| reply.bulk(word));
    reply.integer(if reply.is_resp3() { 3 } else { 2 });
    reply.bulk("id");
    reply.integer(session.client.id.0 as i64);
    ["mode", cx.server.mode(), "role", role, "modules"].into_iter().for_each(|word| reply.bulk(word));
    reply.array(0);
}

fn reset(cx: &mut Context, session: &mut Session, _: Args) -> Result<()> {
    session.leave(cx.services());
    set_protocol(cx, session, Protocol::Resp2);
    (session.db, session.no_touch, session.reads_standbys) = (Db(0), false, false);
    session.log_out(&cx.services().access);
    session.client.labels.lock().name = None;
    session.client.no_evict.store(false, std::sync::atomic::Ordering::Relaxed);
    session.replies = Replies::On;
    cx.reply.status("RESET");
    Ok(())
}

fn quit(cx: &mut Context, session: &mut Session, _: Args) -> Result<()> {
    session.is_closing = true;
    session.client.take_leave();
    cx.reply.ok();
    Ok(())
}
