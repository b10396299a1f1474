//! The commands of replication: those for operators, and those that servers say to each other.

use std::task::Waker;
use std::time::Duration;

use keyspace::Timeout;
use replication::{ReplicationId, Request};
use resp::number::parse_integer;
use services::clients::Party;
use services::error::{Cause, quoted};
use services::replicas::AckWait;
use settings::Address;

use super::prelude::*;
use crate::replication::{Failover, LinkState};
use crate::session::{Replies, Suspension};

declare! { Server:
    /// Says whether the server is a primary or a replica, and of whom.
    "role" 1 [NOSCRIPT LOADING FAST] [] => Data(role), subject: Some(Categories::ADMIN.union(Categories::DANGEROUS));
    /// Makes the server a replica of another, or with NO ONE a primary.
    "replicaof" 3 [ADMIN NOSCRIPT STALE ALL_SHARDS] [] => Data(replicaof);
    /// The older name of REPLICAOF.
    "slaveof" 3 [ADMIN NOSCRIPT STALE ALL_SHARDS] [] => Data(replicaof);
    /// Changes places with a replica, and loses no write.
    "failover" -1 [ADMIN NOSCRIPT STALE ALL_SHARDS] [] => Data(failover);
    /// Waits until some replicas have all earlier writes, and returns how many do.
    "wait" 3 [BLOCKING] [] => Session(wait), subject: Some(Categories::CONNECTION);
    /// Tells the other end of a replication link about this one.
    "replconf" -1 [ADMIN NOSCRIPT LOADING ALLOW_BUSY STREAMED] [] => Session(replconf);
    /// Asks for the replication stream from an offset on, or else after a snapshot.
    "psync" -3 [ADMIN NOSCRIPT NO_MULTI ALL_SHARDS] [] => Session(psync);
    /// Asks for a snapshot, and then for the replication stream.
    "sync" 1 [ADMIN NOSCRIPT NO_MULTI] [] => Session(|cx, session, _| attach(cx, session, Request::Plain));
}

fn role(cx: &mut Context, _: Args) -> Result<()> {
    let (status, reply) = (cx.server.replication().status(), &mut *cx.reply);
    if let Some(link) = status.link {
        reply.array(5);
        reply.bulk("slave");
        reply.bulk(link.primary.host);
        reply.integer(link.primary.port.into());
        reply.bulk(link.state.name());
        reply.integer(if link.state == LinkState::Connected { status.offset as i64 } else { -1 });
        return Ok(());
    }
    let online: Vec<_> = status.replicas.into_iter().filter(|replica| replica.is_online).collect();
    reply.array(3);
    reply.bulk("master");
    reply.integer(status.offset as i64);
    reply.array(online.len());
    for replica in online {
        reply.bulks([replica.address.host, replica.address.port.to_string(), replica.acked.to_string()]);
    }
    Ok(())
}

fn parse_address(args: &mut Args, invalid_port: Error) -> Result<Address> {
    let (host, port) = (args.bytes()?, parse_integer(args.bytes()?).and_then(|port| port.try_into().ok()));
    let port = port.ok_or(invalid_port)?;
    Ok(Address { host: Address::parse_host(host).ok_or(Error::Message("Invalid master host"))?, port })
}

fn replicaof(cx: &mut Context, mut args: Args) -> Result<()> {
    let (replication, mut words) = (cx.server.replication(), args.clone());
    if replication.is_failing_over() {
        return Err(Error::Message("REPLICAOF not allowed while failing over."));
    } else if words.accept("NO") && words.accept("ONE") {
        replication.promote();
    } else if !replication.follow(parse_address(&mut args, Error::Message("Invalid master port"))?) {
        cx.reply.status("OK Already connected to specified master");
        return Ok(());
    }
    cx.reply.ok();
    Ok(())
}

fn failover(cx: &mut Context, mut args: Args) -> Result<()> {
    let (replication, mut failover) = (cx.server.replication(), Failover::default());
    if args.len() == 1 && args.accept("ABORT") {
        replication.abort_failover().map_err(Error::Message)?;
        cx.reply.ok();
        return Ok(());
    }
    while let Some(word) = args.option() {
        match &*word {
            b"TO" if failover.to.is_none() => failover.to = Some(parse_address(&mut args, Error::NotInteger)?),
            b"FORCE" if !failover.is_forced => failover.is_forced = true,
            b"TIMEOUT" if failover.timeout.is_none() => match args.integer()? {
                ..=0 => return Err(Error::Message("FAILOVER timeout must be greater than 0")),
                millis => failover.timeout = Some(Duration::from_millis(millis as u64)),
            },
            _ => return Err(Error::Syntax),
        }
    }
    replication.fail_over(failover).map_err(Error::Message)?;
    cx.reply.ok();
    Ok(())
}

fn wait(cx: &mut Context, session: &mut Session, mut args: Args) -> Result<()> {
    let (services, env) = (cx.services(), cx.keys.env);
    if services.replicas.is_replica() {
        return Err(Error::Message(
            "WAIT cannot be used with replica instances. Please also note that since Redis 4.0 if a replica is \
             configured to be writable (which is not the default) writes to replicas are just local and are not \
             propagated.",
        ));
    }
    let (replicas, timeout) = (args.integer()?.max(0) as usize, Timeout::from_millis(args.bytes()?, cx.now())?);
    if !cx.is_atomic {
        // The client's writes may still be waiting for their place in the stream.
        cx.server.journal.flush(&env);
        if !cx.server.journal.is_out_up_to(*session.wait_ticket.get_or_insert(env.local.ticket.get())) {
            return Err(Error::Deferred(Cause::Journal));
        }
        session.wait_ticket = None;
    }
    let offset = services.replicas.look(|feed| feed.offset_to_await());
    let count = services.replicas.count_acked(offset);
    if count >= replicas || cx.is_atomic {
        cx.reply.count(count);
        return Ok(());
    }
    let until = timeout.0.map(|timeout| services.host.uptime() + timeout);
    session.suspension = Some(Suspension { until, awaits_acks: true, ..Suspension::default() });
    let is_muted = cx.keys.caller.is_muted;
    services.replicas.add_wait(AckWait { client: session.client.clone(), offset, replicas, is_muted });
    // A replica that is about to take over must find nothing in the stream past what it has acknowledged.
    if !services.is_paused() {
        cx.server.replication().request_acks();
    }
    Ok(())
}

fn replconf(cx: &mut Context, session: &mut Session, mut args: Args) -> Result<()> {
    if !args.len().is_multiple_of(2) {
        return Err(Error::Syntax);
    }
    while let Some(option) = args.option() {
        let mut value = args.split(1)?;
        match &*option {
            b"ACK" => {
                if let (Party::Replica, Ok(offset @ 0..)) = (session.party, value.integer()) {
                    cx.server.replication().acknowledge(&cx.keys.env, session.client.id, offset as u64);
                }
                return Ok(());
            }
            b"GETACK" => {
                session.wants_ack = true;
                return Ok(());
            }
            name => read_wish(session.wishes.get_or_insert_default(), name, value).unwrap_or_else(|| {
                Err(Error::text(format!("ERR Unrecognized REPLCONF option: {}", quoted(option.raw))))
            })?,
        }
    }
    cx.reply.ok();
    Ok(())
}

/// `None` if there is no such option.
fn read_wish(wishes: &mut replication::Wishes, name: &[u8], mut value: Args) -> Option<Result<()>> {
    let text = value.peek()?;
    Some(match name {
        b"LISTENING-PORT" => value.integer_in(0..=65535).map(|port| wishes.port = port as u16),
        b"IP-ADDRESS" => {
            let host =
                Address::parse_host(text).ok_or(Error::Message("REPLCONF ip-address is no host name or address"));
            host.map(|host| wishes.host = Some(host))
        }
        b"CAPA" => {
            wishes.format.has_end_mark |= value.accept("eof");
            wishes.format.is_woven |= value.accept("woven");
            wishes.knows_psync2 |= value.accept("psync2");
            Ok(())
        }
        b"VERSION" => {
            let major = text.split(|&byte| byte == b'.').next().and_then(parse_integer);
            major
                .map(|major| wishes.format.is_for_valkey = major >= 9)
                .ok_or(Error::Message("Unrecognized version format"))
        }
        b"RDB-ONLY" => value.integer_in(0..=1).map(|is_backup| wishes.is_backup = is_backup == 1),
        b"RDB-FILTER-ONLY" if text.is_empty() || value.accept("functions") => {
            wishes.format.omits_keys = true;
            Ok(())
        }
        // A snapshot here is never compressed.
        b"RDB-NO-COMPRESS" | b"RDB-NO-CHECKSUM" => Ok(()),
        _ => return None,
    })
}

fn psync(cx: &mut Context, session: &mut Session, mut args: Args) -> Result<()> {
    let (id, next) = (ReplicationId::parse(args.bytes()?), args.integer()?);
    if args.accept("MOVE") {
        return attach_importer(cx, session, args.integer()? as u64);
    } else if args.accept("FAILOVER") && session.party == Party::Client {
        let status = cx.server.replication().status();
        if status.link.is_none() {
            return Err(Error::Message("PSYNC FAILOVER can't be sent to a master."));
        } else if id != Some(status.id) {
            return Err(Error::Message("PSYNC FAILOVER replid must match my replid."));
        }
        cx.server.replication().promote();
    }
    // No history has an offset so far out, so this counts as a refusal.
    let offset = u64::try_from(next.saturating_sub(1)).unwrap_or(u64::MAX);
    attach(cx, session, Request::From(id.map(|id| (id, offset))))
}

/// The target of a move of slots asks for their keys.
fn attach_importer(cx: &mut Context, session: &mut Session, id: u64) -> Result<()> {
    match cx.services().cluster.as_ref().map(|cluster| cluster.view()) {
        Some(view) if view.export().is_some_and(|it| it.id.0 == id) => {
            session.wishes.get_or_insert_default().format.slot_move = Some(id);
            attach(cx, session, Request::From(None))
        }
        // The target may have seen the offer before its author has heard that it was stored.
        Some(view) if id == view.map.serial + 1 && cx.settings().cluster_map.is_some() => {
            Err(Error::Deferred(Cause::Handover))
        }
        _ => Err(Error::Message("no such move of slots is under way here")),
    }
}

/// From here on the connection gets only what the feed has for it.
fn attach(cx: &mut Context, session: &mut Session, request: Request) -> Result<()> {
    if session.party != Party::Client {
        return Ok(());
    }
    let mut wishes = session.wishes.as_deref().cloned().unwrap_or_default();
    wishes.format.is_woven &= wishes.format.has_end_mark && !wishes.is_backup;
    if wishes.format.omits_keys && !wishes.is_backup {
        return Err(Error::Message("Filtered replica is only supported for RDB-only requests"));
    }
    let peer = &session.client.peer.address;
    let own_host = peer.rsplit_once(':').map_or(&**peer, |(host, _)| host).trim_matches(['[', ']']);
    let address = Address { host: wishes.host.clone().unwrap_or_else(|| own_host.into()), port: wishes.port };
    let connection = (session.client.id.0, Waker::from(session.client.clone()));
    cx.server.replication().attach(connection, address, wishes, request).map_err(Error::text)?;
    (session.party, session.replies) = (Party::Replica, Replies::Off);
    session.client.no_evict.store(true, std::sync::atomic::Ordering::Relaxed);
    Ok(())
}
