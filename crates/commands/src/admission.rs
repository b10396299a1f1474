//! The one place that decides whether a call may run, whoever makes it.
//!
//! A refusal comes before the call has changed anything. Where the server is calm and the session plain, which
//! [`exceptions`] tells once for many calls, [`admit`] would let each of them in, and the loops leave it out.

use keyspace::{Event, Key, Keyspace};
use resp::Reply;
use services::budget::SMALL;
use services::clients::{Client, Party};
use services::error::{Cause, Error, Result};
use services::replicas::Role;
use services::spec::Flags;
use services::users::Scene;
use services::words::Words;
use services::{Conditions, Env};

use crate::call::Call;
use crate::permissions::permit;
use crate::routing;
use crate::server::Server;
use crate::session::{Session, Suspension};
use crate::table::{Command, TABLE};

/// Who makes a call.
pub enum Origin<'a> {
    Client(&'a mut Session),
    /// It was admitted when it was queued, and EXEC has been admitted for all together.
    Transaction(&'a Session),
    Script {
        session: &'a Session,
        is_read_only: bool,
        lacks_memory: bool,
        has_written: bool,
    },
    /// Its batch was planned while [`exceptions`] let it in.
    Part,
    /// It was admitted before it blocked.
    Waiter(&'a Client),
}

/// The room for data that the loop must make before a client's call runs.
#[derive(Clone, Copy)]
pub enum Room {
    None,
    /// The call runs even if there is none, and [`Session::lacks_memory`] says so.
    Wanted(usize),
    Required(usize),
}

const MAY_CHANGE: Flags = Flags::WRITE.union(Flags::MAY_WRITE);

/// The flags of the calls that need [`admit`] even from a [plain](Session::is_plain) session whose user may make them,
/// when there is room for what they write and they [are served](routing::is_served) here. `None` if all do.
#[inline]
pub fn exceptions(server: &Server, env: &Env) -> Option<Flags> {
    let services = env.services;
    if !services.conditions().is_empty() || services.budget.is_exhausted() || is_too_stale(env) || is_gate_shut(env) {
        return None;
    }
    let holds_writes = check_writable(env).is_err()
        || server.snapshots.pipe.is_full()
        || (Event::reveals_order(env) && services.budget.slows_messages());
    Some(Flags::PAUSES | if holds_writes { MAY_CHANGE } else { Flags::empty() })
}

/// Whether the server's role lets clients write.
#[inline]
pub fn check_writable(env: &Env) -> Result<()> {
    match &env.services.replicas {
        replicas if replicas.is_replica() && env.settings.replica_read_only => Err(Error::ReadOnly),
        replicas if replicas.are_too_few(env.settings) => Err(Error::NoReplicas),
        _ => Ok(()),
    }
}

#[inline]
fn is_gate_shut(env: &Env) -> bool {
    env.services.replicas.is_gate_shut(|| env.services.host.uptime())
}

#[inline]
fn is_too_stale(env: &Env) -> bool {
    !env.settings.replica_serve_stale_data && env.services.replicas.role().contains(Role::STALE)
}

/// For a client, `keys` need not hold the call's shards yet. It must then be [confirmed](confirm) once they do.
#[inline]
pub fn admit(server: &Server, keys: &mut Keyspace, origin: Origin, call: Call) -> Result<Room> {
    let (env, command) = (keys.env, call.command);
    match origin {
        Origin::Client(session) => return admit_for_client(server, &env, session, call),
        Origin::Transaction(session) => {
            session.permit(&env, call, Scene::Multi).map_err(|it| withdrawn(command, &it))?
        }
        Origin::Part => {}
        Origin::Waiter(client) => {
            let user = env.services.access.successor(&client.user()).ok_or(Error::NoAuth)?;
            permit(&env, &user, client, keys.caller.db, call, Scene::Toplevel)?;
            return Ok(Room::None);
        }
        Origin::Script { session, is_read_only, lacks_memory, has_written } => {
            // Once a script has written, it is let finish if at all possible.
            let lacks_memory = lacks_memory && !has_written;
            if command.is(Flags::WRITE) && !has_written && !is_read_only && session.party != Party::Primary {
                check_writable(&env)?;
            }
            if command.is(Flags::NOSCRIPT) {
                return Err(Error::Message("This Redis command is not allowed from script"));
            } else if let Err(error) = session.permit(&env, call, Scene::Script) {
                return Err(Error::text(error.to_string().replacen("NOPERM", "ERR ACL failure in script:", 1)));
            } else if is_read_only && command.is(Flags::WRITE | Flags::PAUSES) {
                return Err(Error::Message("Write commands are not allowed from read-only scripts."));
            } else if command.is(Flags::DENYOOM) && (lacks_memory || is_overdrawn(keys)) {
                return Err(Error::OutOfMemory);
            }
        }
    }
    // What a transaction's requests take was there before it began. These can take far more.
    let (budget, is_bounded) = (&env.services.budget, env.services.budget.limit() > 0);
    // A reply that carries what a write removes cannot be cut, so the write must not begin.
    let lacks_reply =
        || command.returns_data && !command.is_repeatable && budget.free() < -(budget.overdraft() as isize) / 2;
    let is_refused = is_bounded && ((command.is(Flags::RESERVES) && is_overdrawn(keys)) || lacks_reply());
    if is_refused { Err(Error::OutOfMemory) } else { Ok(Room::None) }
}

#[inline]
fn is_overdrawn(keys: &mut Keyspace) -> bool {
    let budget = &keys.env.services.budget;
    budget.limit() > 0 && keys.room() < budget.least_room()
}

#[inline]
fn admit_for_client(server: &Server, env: &Env, session: &mut Session, call: Call) -> Result<Room> {
    let (budget, (flags, size)) = (&env.services.budget, effects(session, call));
    let is_ordinary = session.is_plain() && !session.is_restricted;
    if !is_ordinary || exceptions(server, env).is_none_or(|exceptions| flags.intersects(exceptions)) {
        check_session(env, session, call)?;
        routing::check(env, session, call)?;
        check_server(server, env, session, call)?;
    } else {
        routing::check(env, session, call)?;
    }
    if !flags.intersects(Flags::DENYOOM | Flags::MAY_WRITE | Flags::GROWS) {
        return Ok(Room::None);
    }
    // A small excess is made good right afterwards, when it is known what the call has really taken.
    let is_at_capacity = env.services.conditions().contains(Conditions::AT_CAPACITY);
    let bytes = if is_at_capacity { usize::MAX } else { size.saturating_sub(budget.leeway().min(budget.limit() / 32)) };
    Ok(if flags.contains(Flags::DENYOOM) { Room::Required(bytes) } else { Room::Wanted(bytes) })
}

/// The flags and the size of what the call would run.
#[inline]
fn effects(session: &Session, call: Call) -> (Flags, usize) {
    match &session.transaction {
        Some(transaction) if call.command.is(Flags::COMMITS) => (transaction.flags, transaction.growth),
        Some(_) => (call.command.flags, 0),
        None => (call.command.flags, call.words.size()),
    }
}

fn any_effect(session: &Session, call: Call, mut test: impl FnMut(Call) -> bool) -> bool {
    let mut holds = false;
    session.for_each_effect(call, |call| holds = holds || test(call));
    holds
}

#[inline(never)]
fn check_session(env: &Env, session: &mut Session, call: Call) -> Result<()> {
    let command = call.command;
    session.is_authenticated |= !env.services.access.needs_password();
    if !session.is_authenticated && !command.is(Flags::NO_AUTH) {
        return Err(Error::NoAuth);
    }
    session.permit(env, call, session.scene())?;
    if session.transaction.is_some() && command.is(Flags::NO_MULTI) {
        return Err(Error::Message("Command not allowed inside a transaction"));
    } else if session.is_resp2_subscriber() && !command.is(Flags::SUBSCRIBER) {
        let allowed = "only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context";
        return Err(Error::text(format!("ERR Can't execute '{}': {allowed}", command.name)));
    }
    Ok(())
}

#[inline(never)]
fn check_server(server: &Server, env: &Env, session: &mut Session, call: Call) -> Result<()> {
    let (command, conditions, budget) = (call.command, env.services.conditions(), &env.services.budget);
    if conditions.contains(Conditions::LOADING) && !command.is(Flags::LOADING) {
        return Err(Error::Loading);
    } else if conditions.contains(Conditions::BUSY) {
        // These must get through, whatever else is short.
        return if command.is(Flags::ALLOW_BUSY) { Ok(()) } else { Err(server.scripts.supervisor.busy()) };
    }
    if is_too_stale(env) && any_effect(session, call, |call| !call.command.is(Flags::LOADING | Flags::STALE)) {
        return Err(Error::PrimaryDown);
    }
    check_pause_and_role(server, env, session, call)?;
    let (flags, is_heard) = (effects(session, call).0, Event::reveals_order(env));
    if (flags.contains(Flags::PUBSUB | Flags::PAUSES) || (is_heard && flags.intersects(MAY_CHANGE)))
        && budget.slows_messages()
    {
        return Err(Error::Deferred(Cause::Subscribers));
    } else if is_heard && !session.subscriptions.is_empty() {
        // Messages that were published before its request must come before the reply.
        if !server.journal.is_out_up_to(*session.awaited_ticket.get_or_insert(env.local.ticket.get())) {
            return Err(Error::Deferred(Cause::Journal));
        }
    }
    session.awaited_ticket = None;
    if budget.is_exhausted() && env.local.meter.credit() == 0 { Err(Error::NeedsMemory(SMALL / 4)) } else { Ok(()) }
}

fn check_pause_and_role(server: &Server, env: &Env, session: &mut Session, call: Call) -> Result<()> {
    let may_write = |call: Call| {
        call.command.is(MAY_CHANGE | Flags::PAUSES) && !call.command.only_reads.is_some_and(|it| it(server, call))
    };
    let is_pausable = env.services.is_paused() && session.party == Party::Client;
    if is_pausable && env.services.pause.hold(&session.client, any_effect(session, call, may_write)) {
        session.suspension = Some(Suspension::default());
        return Err(Error::Deferred(Cause::Paused));
    }
    let serves_data = |call: Call| {
        call.command.is(Flags::PAUSES) || !call.command.is(Flags::LOADING | Flags::ADMIN | Flags::STREAMED)
    };
    if is_gate_shut(env) && any_effect(session, call, serves_data) {
        return Err(Error::Deferred(Cause::Gate));
    }
    if effects(session, call).0.contains(Flags::WRITE) { check_writable(env) } else { Ok(()) }
}

/// What can be decided only under the leases of a client's call.
#[inline]
pub fn confirm(server: &Server, keys: &mut Keyspace, session: &mut Session, call: Call) -> Result<()> {
    // A pause, or a change of role or of slots, since the call was admitted may have been acknowledged.
    routing::check(&keys.env, session, call)?;
    check_pause_and_role(server, &keys.env, session, call)?;
    let must_wait = |call: Call| {
        let mut names = call.key_positions().into_iter().filter_map(|position| call.words.get(position));
        call.command.is(MAY_CHANGE)
            && names.any(|name| {
                let (Key { name, hash }, db) = (keys.key(name), keys.caller.db);
                keys.shard(hash).store.write_must_wait(db, hash, name)
            })
    };
    if server.snapshots.pipe.is_full() && any_effect(session, call, must_wait) {
        return Err(Error::Deferred(Cause::Snapshot));
    }
    Ok(())
}

/// The same for an [outbound](crate::outbound) call, whose thread tries again by itself.
pub fn confirm_outbound(env: &Env, session: &Session, call: Call) -> Result<()> {
    routing::check(env, session, call)?;
    if env.services.conditions().contains(Conditions::STOPPING) {
        return Err(Error::Message("the server is shutting down"));
    }
    if are_writes_held(env) { Err(Error::Deferred(Cause::Paused)) } else { check_writable(env) }
}

/// Whether a write that no client has just asked for must wait.
pub fn are_writes_held(env: &Env) -> bool {
    let is_handing_over = env.services.cluster.as_ref().is_some_and(|cluster| cluster.is_handing_over());
    env.services.is_paused() || is_gate_shut(env) || is_handing_over
}

#[cold]
fn withdrawn(command: &Command, error: &Error) -> Error {
    Error::text(format!(
        "NOPERM ACLs rules changed between the moment the transaction was accumulated and the EXEC call. This command \
         is no longer allowed for the following reason: {}",
        error.describe(command).trim_start_matches("NOPERM ")
    ))
}

/// Answers a client's command that will not run. A transaction that it was meant for will not run either.
#[cold]
pub fn refuse(env: &Env, session: &mut Session, reply: &mut Reply, command: Option<&Command>, error: &Error) {
    let mut text = command.map_or_else(|| error.to_string(), |command| error.describe(command));
    if command.is_some_and(|command| command.is(Flags::COMMITS)) {
        session.end_transaction();
        if !matches!(error, Error::Routing(_)) {
            text = format!("EXECABORT Transaction discarded because of: {}", text.trim_start_matches("ERR "));
        }
    } else if let Some(transaction) = &mut session.transaction {
        transaction.is_spoiled = true;
    }
    session.end_caching_exception();
    env.refuse(reply, command.map(|command| &command.spec), &text);
}

/// Answers words that are no call.
#[cold]
pub fn refuse_words(env: &Env, session: &mut Session, reply: &mut Reply, words: Words) {
    // A web page can make a browser send these to a server on loopback, with commands in the body that follows.
    let is_http = |word: &[u8]| word.eq_ignore_ascii_case(b"post") || word.eq_ignore_ascii_case(b"host:");
    if words.get(0).is_some_and(is_http) {
        session.is_closing = true;
        return;
    }
    if let Some(name) = TABLE.unknown_name(words).filter(|_| session.is_authenticated) {
        env.counters.count_unknown(&name);
    }
    let rejection = TABLE.reject(words);
    session.last_command = rejection.command;
    refuse(env, session, reply, rejection.command, &rejection.error);
}
