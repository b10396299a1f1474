//! Puts a call that has blocked to sleep, and runs it again when its key has changed.

use std::sync::Arc;
use std::task::Wake;
use std::time::Duration;

use keyspace::{Blocked, Caller, Claim, Keyspace, Lease, OwnedKey, ShardSet, Wait, Waiter, Waiters};
use resp::{Reply, Urgency};
use services::clients::{ClientId, Signal};
use services::error::Error;
use services::words::OwnedWords;
use services::{Env, Moment};

use crate::admission::{Origin, admit, are_writes_held};
use crate::call::Call;
use crate::context::Context;
use crate::server::Server;
use crate::session::Session;
use crate::table::commands;

/// Queues a call on its keys.
pub fn enlist(cx: &mut Context, session: &Session, call: Call, request: u64, mut wait: Wait) -> Arc<Waiter> {
    let (services, mut shards, mut words) = (cx.services(), ShardSet::default(), OwnedWords::default());
    call.for_each_hash(&services.hasher, |hash| shards.insert(services.shard_of(hash)));
    match wait.words.take() {
        Some(rewritten) => words.extend(rewritten.iter()),
        None => words.extend(call.words.iter()),
    }
    let (client, caller, command) = (session.client.clone(), cx.keys.caller, call.command.index);
    let (state, recheck_at) = (Default::default(), recheck_time(&cx.keys.env, &wait).into());
    let waiter = Arc::new(Waiter { client, caller, shards, wait, command, words, request, state, recheck_at });
    cx.server.blocked.enlist(&mut cx.keys, &waiter);
    waiter
}

fn recheck_time(env: &Env, wait: &Wait) -> Option<Duration> {
    wait.recheck_after.map(|after| env.services.host.uptime() + after)
}

/// Has a waiter whose time has come run again when this step ends. Its shards must be leased.
pub fn recheck(keys: &mut Keyspace, waiter: &Waiter) {
    if !are_writes_held(&keys.env) {
        for (name, hash) in &waiter.wait.keys {
            keys.shard(*hash).observers.waiters.mark_ready(waiter.caller.db, name);
        }
    }
}

/// Serves the clients whose keys have changed on these shards. Adds to `needed` the shards of those that need more.
#[inline(never)]
pub fn serve_ready(server: &Server, shards: &mut [Lease], env: Env, needed: &mut ShardSet) {
    let (mut keys, mut left) = (Keyspace::new(shards, env, Caller::default()), Vec::new());
    let urgency = env.local.urgency.replace(Urgency::CanWait);
    while let Some(ready) = Waiters::take_ready(keys.shards.iter_mut().map(|shard| &mut shard.observers.waiters)) {
        if let Some(waiter) = serve_queue(server, &mut keys.in_db(ready.key.0), &ready.key) {
            needed.extend(waiter.shards.iter().copied());
            left.push(ready);
        }
    }
    for ready in left.into_iter().rev() {
        keys.shard(keys.key(&ready.key.1).hash).observers.waiters.put_back(ready);
    }
    env.local.urgency.set(urgency);
}

/// Stops at a waiter that cannot be served from here at the moment, and returns it.
fn serve_queue(server: &Server, keys: &mut Keyspace, awaited: &OwnedKey) -> Option<Arc<Waiter>> {
    let (key, mut place) = (keys.key(&awaited.1), 0);
    loop {
        let kind = keys.peek_any(key).map(|entry| entry.kind);
        let waiter = keys.shard(key.hash).observers.waiters.get(awaited, place, kind.is_some())?;
        if !waiter.cares_for(kind) {
            place += 1;
            continue;
        }
        match waiter.state.claim() {
            Claim::Over => Blocked::dequeue(keys, &waiter),
            Claim::Busy => return Some(waiter),
            Claim::Won if !waiter.shards.is_within(keys.shards) => {
                waiter.state.release(false);
                return Some(waiter);
            }
            Claim::Won => {
                let keys = Keyspace::new(keys.shards, keys.env, waiter.caller);
                place += usize::from(!run_again(server, keys, &waiter));
            }
        }
    }
}

/// Returns whether its wait is over.
fn run_again(server: &Server, keys: Keyspace, waiter: &Waiter) -> bool {
    let (env, services, client) = (keys.env, &server.services, &waiter.client);
    let call = Call::new(&commands()[waiter.command], waiter.words.all(), &services.hasher);
    let mut reply = Reply::metered(waiter.caller.protocol, env.local.reservation());
    let mut cx = Context::new(server, keys, &mut reply, call.command);
    let end = |keys: &mut Keyspace| {
        Blocked::dequeue(keys, waiter);
        server.blocked.end(waiter);
    };
    // Its own loop may not have seen it hang up yet, and an element sent to it would be lost.
    if client.is_doomed() || !services.host.is_connected(&client.peer) {
        client.signal(Signal::Close);
        end(&mut cx.keys);
        return true;
    }
    // What its own command invalidates comes after its reply, as it would have without the wait.
    let is_tracking = !waiter.caller.tracking.is_empty();
    if is_tracking {
        client.hold_messages();
    }
    let start = services.host.uptime();
    let outcome = match admit(server, &mut cx.keys, Origin::Waiter(client), call) {
        Ok(_) => cx.handle(None, call),
        Err(error) => {
            cx.refuse(call.command, &error);
            Ok(())
        }
    };
    let lacks_memory = matches!(outcome, Err(Error::NeedsMemory(_)));
    if lacks_memory || cx.wait.is_some() {
        if is_tracking {
            client.release_messages();
        }
        if lacks_memory {
            client.signal(Signal::Repeat);
            end(&mut cx.keys);
        } else {
            let recheck_at = cx.wait.and_then(|wait| recheck_time(&env, &wait));
            *waiter.recheck_at.lock() = recheck_at;
            waiter.state.release(false);
            if recheck_at.is_some() {
                client.wake_by_ref();
            }
        }
        return lacks_memory;
    }
    outcome.unwrap_or_else(|error| cx.fail(call.command, &error));
    cx.record(call, services.host.uptime() - start, 1);
    end(&mut cx.keys);
    services.observe(|| Moment::Run { client: client.id.0, request: waiter.request, at: env.position() });
    waiter.resume(|mailbox| mailbox.append(reply));
    true
}

/// Ends a client's wait for keys or for replicas, with `error` or else as its timeout would. Every shard must be leased.
/// Returns whether it was waiting.
pub fn unblock(server: &Server, keys: &mut Keyspace, client: ClientId, error: Option<&Error>) -> bool {
    let (env, replicas) = (keys.env, &server.services.replicas);
    let fail = |reply: &mut Reply, error: &Error| {
        env.counters.count_error(&error.to_string());
        reply.error(error.to_string());
    };
    let was_in_wait = match error {
        Some(error) => replicas.withdraw_wait(client).map(|wait| wait.resume(|reply| fail(reply, error))).is_some(),
        None => replicas.give_up_wait(client),
    };
    if was_in_wait {
        return true;
    }
    // With every shard leased, only its own loop can have claimed it, to end the wait.
    let Some(waiter) = server.blocked.waiter_of(client).filter(|waiter| waiter.state.claim() == Claim::Won) else {
        return false;
    };
    Blocked::dequeue(keys, &waiter);
    server.blocked.end(&waiter);
    waiter.resume(|reply| match error {
        Some(error) => {
            env.counters.commands[waiter.command].failed.add(1);
            fail(reply, error);
        }
        None => reply.null_array(),
    });
    true
}
