//! CLIENT: naming, listing and closing connections.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use services::Conditions;

use super::connection::parse_label;
use super::prelude::*;
use crate::client_info::describe;
use crate::session::Replies;
use crate::waking;
use keyspace::Timeout;
use services::clients::{Client, ClientId, Held, Party, Signal};
use services::error::quoted;

declare! { Connection:
    /// Inspects and controls connections.
    "client" -2 [] [] => Data(container);
    /// Returns the connection's id.
    "client|id" 2 [NOSCRIPT LOADING BRIEF] [] => Session(id);
    /// Names the connection.
    "client|setname" 3 [NOSCRIPT LOADING BRIEF] [] => Session(setname);
    /// Returns the connection's name.
    "client|getname" 2 [NOSCRIPT LOADING BRIEF] [] => Session(getname);
    /// Notes the name or version of the client library.
    "client|setinfo" 4 [NOSCRIPT LOADING BRIEF] [] => Session(setinfo);
    /// Describes the connection.
    "client|info" 2 [NOSCRIPT LOADING] [] => Session(info);
    /// Describes all connections, or those of a type or with given ids.
    "client|list" -2 [ADMIN NOSCRIPT LOADING] [] => Session(list);
    /// Closes the connections that match all filters.
    "client|kill" -3 [ADMIN NOSCRIPT LOADING] [] => Session(kill);
    /// Ends another connection's wait for a key.
    "client|unblock" -3 [ADMIN NOSCRIPT LOADING ALL_SHARDS] [] => Data(unblock);
    /// Keeps the connection from being closed for the memory that it holds.
    "client|no-evict" 3 [ADMIN NOSCRIPT LOADING BRIEF] [] => Session(no_evict);
    /// Keeps the connection's reads from counting as uses of their keys.
    "client|no-touch" 3 [NOSCRIPT LOADING BRIEF] [] => Session(no_touch);
    /// Holds back all commands or only writes, and expiry and eviction, for some milliseconds.
    "client|pause" -3 [ADMIN NOSCRIPT LOADING ALL_SHARDS] [] => Data(pause);
    /// Ends a pause.
    "client|unpause" 2 [ADMIN NOSCRIPT LOADING] [] => Data(unpause);
    /// Turns replies on or off, or skips the next.
    "client|reply" 3 [NOSCRIPT LOADING NO_MULTI BRIEF] [] => Session(reply);
    /// Lists the subcommands.
    "client|help" 2 [LOADING BRIEF] [] => Data(help);
}

fn id(cx: &mut Context, session: &mut Session, _: Args) -> Result<()> {
    cx.reply.integer(session.client.id.0 as i64);
    Ok(())
}

fn setname(cx: &mut Context, session: &mut Session, mut args: Args) -> Result<()> {
    session.client.labels.lock().name = parse_label(args.bytes()?, "Client names")?;
    cx.reply.ok();
    Ok(())
}

fn getname(cx: &mut Context, session: &mut Session, _: Args) -> Result<()> {
    cx.reply.optional_bulk(session.client.labels.lock().name.as_ref());
    Ok(())
}

fn setinfo(cx: &mut Context, session: &mut Session, mut args: Args) -> Result<()> {
    let (attribute, mut labels) = (args.option().ok_or(Error::Syntax)?, session.client.labels.lock());
    let label = match &*attribute {
        b"LIB-NAME" => &mut labels.library_name,
        b"LIB-VER" => &mut labels.library_version,
        _ => return Err(Error::text(format!("ERR Unrecognized option '{}'", quoted(attribute.raw)))),
    };
    *label = parse_label(args.bytes()?, &quoted(attribute.raw))?;
    cx.reply.ok();
    Ok(())
}

fn parse_switch(mut args: Args) -> Result<bool> {
    match args.option().as_deref() {
        Some(b"ON") => Ok(true),
        Some(b"OFF") => Ok(false),
        _ => Err(Error::Syntax),
    }
}

fn no_evict(cx: &mut Context, session: &mut Session, args: Args) -> Result<()> {
    session.client.no_evict.store(parse_switch(args)?, Relaxed);
    cx.reply.ok();
    Ok(())
}

fn no_touch(cx: &mut Context, session: &mut Session, args: Args) -> Result<()> {
    session.no_touch = parse_switch(args)?;
    cx.reply.ok();
    Ok(())
}

fn reply(cx: &mut Context, session: &mut Session, mut args: Args) -> Result<()> {
    session.replies = match args.option().as_deref() {
        Some(b"ON") => Replies::On,
        Some(b"SKIP") if session.replies != Replies::Off => Replies::SkipTwo,
        Some(b"OFF" | b"SKIP") => Replies::Off,
        _ => return Err(Error::Syntax),
    };
    cx.reply.ok();
    Ok(())
}

fn pause(cx: &mut Context, mut args: Args) -> Result<()> {
    let millis = args.bytes()?;
    let held = match args.option().as_deref() {
        _ if !args.is_empty() => return Err(super::help::subcommand_syntax(cx)),
        None | Some(b"ALL") => Held::Everything,
        Some(b"WRITE") => Held::Writes,
        Some(_) => return Err(Error::Message("CLIENT PAUSE mode must be WRITE or ALL")),
    };
    let (services, length) = (cx.services(), Timeout::from_millis(millis, cx.now())?.0.unwrap_or_default());
    services.pause.begin(held, services.host.uptime() + length, || services.set_condition(Conditions::PAUSED, true));
    cx.reply.ok();
    Ok(())
}

fn unpause(cx: &mut Context, _: Args) -> Result<()> {
    cx.services().end_pause_by(Duration::MAX);
    cx.reply.ok();
    Ok(())
}

fn reply_with_lines(cx: &mut Context, session: &Session, clients: &[Arc<Client>]) -> Result<()> {
    let (uptime, mut text) = (cx.services().host.uptime(), String::new());
    session.publish_activity().last_active = uptime;
    for client in clients {
        text += &describe(client, cx.services());
        cx.keys.env.check_reply(text.len())?;
    }
    cx.reply.text(text);
    Ok(())
}

fn info(cx: &mut Context, session: &mut Session, _: Args) -> Result<()> {
    reply_with_lines(cx, session, std::slice::from_ref(&session.client))
}

fn keep_type(clients: &mut Vec<Arc<Client>>, args: &mut Args) -> Result<()> {
    let is = |client: &Client, party| client.activity.lock().party == party;
    let word = args.option().ok_or(Error::Syntax)?;
    match &*word {
        b"NORMAL" => clients.retain(|client| !client.activity.lock().is_subscriber() && is(client, Party::Client)),
        b"PUBSUB" => clients.retain(|client| client.activity.lock().is_subscriber()),
        b"MASTER" | b"PRIMARY" => clients.retain(|client| is(client, Party::Primary)),
        b"REPLICA" | b"SLAVE" => clients.retain(|client| is(client, Party::Replica)),
        _ => return Err(Error::text(format!("ERR Unknown client type '{}'", quoted(word.raw)))),
    }
    Ok(())
}

fn list(cx: &mut Context, session: &mut Session, mut args: Args) -> Result<()> {
    let mut clients = cx.services().clients.list();
    match args.option().as_deref() {
        None => {}
        Some(b"TYPE") if args.len() == 1 => keep_type(&mut clients, &mut args)?,
        Some(b"ID") if !args.is_empty() => {
            clients.clear();
            while !args.is_empty() {
                let id = args.integer_or(Error::Message("Invalid client ID"))?;
                clients.extend(cx.services().clients.get(ClientId(id as u64)));
            }
        }
        Some(_) => return Err(Error::Syntax),
    }
    reply_with_lines(cx, session, &clients)
}

/// The connections that pass the filters of CLIENT KILL.
fn victims(cx: &Context, session: &Session, mut args: Args) -> Result<Vec<Arc<Client>>> {
    // Where an ID comes first, the other clients need not be listed.
    let (all, mut first, mut skips_self) = (&cx.services().clients, args.clone(), true);
    let mut clients = match first.accept("ID").then(|| first.integer()) {
        Some(Ok(id)) => Vec::from_iter(all.get(ClientId(id as u64))),
        _ => all.list(),
    };
    while let Some(filter) = args.option() {
        let value = args.peek().ok_or(Error::Syntax)?;
        let mut rest = args.split(1)?;
        match &*filter {
            b"ID" => {
                let id = rest.at_least(1, "client-id should be greater than 0")?;
                clients.retain(|client| client.id.0 == id as u64);
            }
            b"MAXAGE" => {
                rest.clone().integer_or(Error::Message("maxage is not an integer or out of range"))?;
                let (age, uptime) = (rest.at_least(1, "maxage should be greater than 0")?, cx.services().host.uptime());
                clients.retain(|client| uptime.saturating_sub(client.connected_at).as_secs() >= age as u64);
            }
            b"TYPE" => keep_type(&mut clients, &mut rest)?,
            b"ADDR" => clients.retain(|client| client.peer.address.as_bytes() == value),
            b"LADDR" => clients.retain(|client| client.peer.local_address.as_bytes() == value),
            b"USER" if cx.services().access.user(value).is_some() => {
                clients.retain(|client| client.user().name.as_bytes() == value)
            }
            b"USER" => return Err(Error::text(format!("ERR No such user '{}'", quoted(value)))),
            b"SKIPME" if rest.accept("yes") => skips_self = true,
            b"SKIPME" if rest.accept("no") => skips_self = false,
            _ => return Err(Error::Syntax),
        }
    }
    clients.retain(|client| !skips_self || client.id != session.client.id);
    Ok(clients)
}

fn kill(cx: &mut Context, session: &mut Session, args: Args) -> Result<()> {
    let mut clients;
    if let (1, Some(address)) = (args.len(), args.peek()) {
        clients = cx.services().clients.list();
        clients.retain(|client| client.peer.address.as_bytes() == address);
        clients.first().ok_or(Error::Message("No such client"))?;
        cx.reply.ok();
    } else {
        clients = victims(cx, session, args)?;
        cx.reply.count(clients.len());
    }
    for client in clients {
        if client.id == session.client.id { session.is_closing = true } else { client.signal(Signal::Close) }
    }
    Ok(())
}

fn unblock(cx: &mut Context, mut args: Args) -> Result<()> {
    let mut id = args.split(1)?;
    let is_error = match args.option().as_deref() {
        _ if !args.is_empty() => return Err(super::help::subcommand_syntax(cx)),
        None | Some(b"TIMEOUT") => false,
        Some(b"ERROR") => true,
        Some(_) => return Err(Error::Message("CLIENT UNBLOCK reason should be TIMEOUT or ERROR")),
    };
    let error = is_error.then(|| Error::text("UNBLOCKED client unblocked via CLIENT UNBLOCK"));
    let was_blocked = waking::unblock(cx.server, &mut cx.keys, ClientId(id.integer()? as u64), error.as_ref());
    cx.reply.flag(was_blocked);
    Ok(())
}
