//! The *joint step*: one call, run on its connection's loop with all the shards that it needs held at once.

use std::time::Duration;

use commands::admission::{Origin, Room, admit, confirm};
use commands::replication::effects;
use commands::{Call, Context, Handler, LongRunHook, Reach, Session, Suspension, waking};
use keyspace::Keyspace;
use resp::Urgency;
use services::error::{Cause, Error, Result};
use services::spec::Flags;
use services::{Conditions, Moment};
use store::KeyHash;

use crate::connection::{Connection, Eviction, Want};
use crate::outbound::LazyDialer;
use crate::runner::Runner;
use crate::{memory, reclaim};

/// A transaction's queue is reserved in steps of this size, once it is larger.
const QUEUE_STEP: usize = 32 << 10;

/// Runs a call or answers it with an error, and returns about how long that took. It fails if the call is refused or
/// has to wait. `input` is the memory of the connection's input.
#[inline]
pub fn serve(
    runner: &mut Runner,
    connection: &mut Connection,
    call: Call,
    input: usize,
    hook: LongRunHook,
) -> Result<Duration> {
    connection.session.last_command = Some(call.command);
    let outcome = loop {
        let has_want = connection.account.want.is_some();
        if has_want && connection.must_drain() {
            break Err(Error::Deferred(Cause::Memory));
        } else if has_want && let Err(error) = memory::obtain(runner, connection, input) {
            break Err(error);
        }
        let outcome = attempt(runner, connection, call, hook);
        if has_want {
            runner.env().local.meter.end_credit();
        }
        if outcome.is_err() {
            undo_preparation(runner, connection);
        }
        match outcome {
            Err(Error::NeedsMemory(bytes)) => note_want(runner, connection, call, bytes),
            outcome => break outcome,
        }
    };
    if !matches!(outcome, Err(Error::Deferred(_)))
        && connection.account.want.take().is_some()
        && let (Err(_), Some(transaction)) = (&outcome, &mut connection.session.transaction)
    {
        transaction.abandon();
    }
    outcome
}

#[inline]
fn attempt(runner: &mut Runner, connection: &mut Connection, call: Call, hook: LongRunHook) -> Result<Duration> {
    let (server, command) = (&runner.engine.server, call.command);
    let session = &mut connection.session;
    let room = admit(server, &mut runner.keyspace(session.caller()), Origin::Client(session), call)?;
    let _copy = match room {
        Room::None => None,
        room => prepare_write(runner, connection, call, room)?,
    };
    let session = &mut connection.session;
    if let Some(transaction) = session.transaction.as_mut().filter(|_| !command.is(Flags::UNQUEUED)) {
        let (extras, queued) = (&mut connection.account.extras, transaction.calls.size() * 9 / 8 + call.words.size());
        if queued > QUEUE_STEP && !extras.try_cover(queued.next_multiple_of(QUEUE_STEP), Urgency::CanWait) {
            return Err(Error::NeedsMemory(queued.next_multiple_of(QUEUE_STEP) - extras.bytes()));
        }
        transaction.queue(call)?;
        connection.reply.raw(b"+QUEUED\r\n");
        runner.services().observe(|| running(session, runner));
        return Ok(Duration::ZERO);
    }
    lease(runner, connection, call)?;
    let session = &mut connection.session;
    confirm(server, &mut runner.keyspace(session.caller()), session, call)?;
    let elapsed = run(runner, connection, call, hook);
    runner.finish_step();
    if let Handler::Session(_) = command.handler {
        runner.refresh_settings();
    }
    if command.is(Flags::ADMIN) && runner.services().is_paused() {
        runner.fence();
    }
    if !runner.unserved.is_empty() {
        runner.serve_unserved();
    }
    elapsed
}

/// Makes room for what a call may store. Returns the reservation of its copy of a large request.
#[inline]
fn prepare_write(
    runner: &mut Runner,
    connection: &mut Connection,
    call: Call,
    room: Room,
) -> Result<Option<resp::Reservation>> {
    let (Room::Wanted(bytes) | Room::Required(bytes)) = room else { return Ok(None) };
    let (budget, is_required, mut copy) = (&runner.services().budget, matches!(room, Room::Required(_)), None);
    let (account, is_queued) = (&mut connection.account, connection.session.transaction.is_some());
    if let Some((_, reservation)) =
        connection.large_request.as_mut().filter(|_| call.command.is(Flags::ADOPTS) && !is_queued)
    {
        // Its effect comes first. Were it to wait for that without its loan, the next request would get one and do the same.
        let keys = runner.keyspace(connection.session.caller());
        if effects::are_wanted(&keys, call) {
            effects::prepare(&keys, call)?;
        }
        // The request is about to count as data.
        reservation.set(0);
        if account.standing.has_loan() {
            budget.queue.repay(&mut account.standing);
        }
    } else if is_required && budget.limit() > 0 && (1..usize::MAX).contains(&bytes) {
        let copy = copy.insert(runner.env().local.reservation());
        copy.try_cover(bytes, Urgency::CanWait).then_some(()).ok_or(Error::NeedsMemory(bytes))?;
    }
    // What its loan has claimed of the room is free again once it has run.
    let wanted = if bytes == 0 { 0 } else { bytes.saturating_sub(account.standing.claim()) };
    let mut spared = smallvec::SmallVec::<[KeyHash; 4]>::new();
    if wanted > 0 && budget.limit() > 0 {
        connection
            .session
            .for_each_effect(call, |call| call.for_each_hash(&runner.services().hasher, |hash| spared.push(hash)));
    }
    let outcome = reclaim::make_room(runner, wanted, &spared);
    connection.session.lacks_memory = outcome.is_err();
    match outcome {
        Err(error) if is_required || matches!(error, Error::Deferred(_)) => Err(error),
        _ => Ok(copy),
    }
}

/// A large request that has not been stored is still its connection's, and has no effect to make room for.
#[cold]
fn undo_preparation(runner: &Runner, connection: &mut Connection) {
    if let Some((request, reservation)) = &mut connection.large_request {
        reservation.set(reservation.bytes().max(request.len()));
        runner.env().local.working.borrow_mut().set(0);
    }
}

#[inline]
fn lease(runner: &mut Runner, connection: &mut Connection, call: Call) -> Result<()> {
    let (services, is_quick) = (runner.services(), call.command.quick_words > 0);
    if runner.holds_everything() && (is_quick || services.shard_count() == 1) {
        return Ok(());
    }
    let server = &runner.engine.server;
    loop {
        let shards = Reach::of(server, &connection.session, call);
        let was_held = runner.holds(&shards);
        if !runner.try_lease(&shards) {
            if services.conditions().contains(Conditions::BUSY) {
                return Err(server.scripts.supervisor.busy());
            }
            connection.defer(Cause::Shards, runner.uptime()).shards = shards;
            return Err(Error::Deferred(Cause::Shards));
        } else if !is_quick {
            // It may take long, and must not hold up more than it needs.
            runner.keep_only(&shards);
        }
        // A function may be replaced by one that reaches further, up to the moment when its shards are held.
        if was_held || call.command.reach.is_none() {
            return Ok(());
        }
    }
}

fn running(session: &Session, runner: &Runner) -> Moment<'static> {
    Moment::Run { client: session.client.id.0, request: session.requests, at: runner.env().position() }
}

#[inline]
fn run(runner: &mut Runner, connection: &mut Connection, call: Call, hook: LongRunHook) -> Result<Duration> {
    let (server, services, home, session) =
        (&runner.engine.server, runner.services(), runner.home, &mut connection.session);
    services.observe(|| running(session, runner));
    let mut dialer = LazyDialer::new(runner.engine);
    let mut cx = Context::new(server, runner.keyspace(session.caller()), &mut connection.reply, call.command);
    cx.long_run_hook = Some(hook);
    cx.dialer = Some(&mut dialer);
    cx.request = connection.large_request.as_ref().map(|(request, _)| request);
    match cx.try_run(Some(session), call) {
        Ok(()) => {}
        Err(error @ (Error::NeedsMemory(_) | Error::Deferred(_))) => {
            cx.uncount(call);
            services.observe(|| Moment::Undo { client: session.client.id.0, request: session.requests });
            return Err(error);
        }
        Err(error) => cx.fail(call.command, &error),
    }
    if call.command.first_key > 0 && call.words.len() > call.command.first_key {
        let shard = cx.keys.shard(call.hash);
        shard.stats.commands += 1;
        shard.stats.own_commands += u64::from(shard.id == home);
    }
    suspend_if_waiting(&mut cx, session, call, session.requests);
    Ok(cx.elapsed)
}

/// `request` is the call's number among the session's.
#[inline]
pub fn suspend_if_waiting(cx: &mut Context, session: &mut Session, call: Call, request: u64) {
    if let Some(wait) = cx.wait.take() {
        let until = wait.timeout.0.map(|timeout| cx.services().host.uptime() + timeout);
        let waiter = waking::enlist(cx, session, call, request, *wait);
        session.suspension = Some(Suspension { waiter: Some(waiter), until, ..Suspension::default() });
    }
}

/// Notes what a call has lacked, and what may be evicted for it.
#[cold]
fn note_want(runner: &mut Runner, connection: &mut Connection, call: Call, bytes: usize) {
    let (session, allowed) = (&connection.session, runner.services().budget.allowed());
    let (mut eviction, mut is_read) = (Eviction::default(), true);
    let mut keys = runner.keyspace(session.caller());
    session.for_each_effect(call, |call| {
        is_read &= !call.command.is(Flags::WRITE | Flags::MAY_WRITE);
        let names = call.key_positions().into_iter().filter_map(|position| call.words.get(position));
        names.for_each(|name| spare(&mut keys, name, &mut eviction));
    });
    let is_queued = session.transaction.is_some() && !call.command.is(Flags::UNQUEUED);
    // A transaction is there twice while it runs.
    eviction.most = if is_queued {
        allowed / 2
    } else if is_read {
        allowed / 10
    } else {
        allowed
    };
    let reply = connection.reply.recover_from_cut().saturating_sub(connection.reply.own_len());
    let (attempts, granted) = connection.account.want.as_ref().map_or((0, 0), |want| (want.attempts + 1, want.granted));
    // If it asks for no more than it has had, its estimate is too low.
    let bytes = if bytes > granted { bytes.min(isize::MAX as usize / 2) } else { granted + granted / 2 };
    connection.account.want =
        Some(Box::new(Want { bytes, reply, is_partial: is_queued, eviction, attempts, granted: 0 }));
}

fn spare(keys: &mut Keyspace, name: &[u8], eviction: &mut Eviction) {
    let (hash, db) = (keys.key(name).hash, keys.caller.db);
    eviction.spared.push(hash);
    if keys.reaches(hash) {
        let store = &keys.shard(hash).store;
        eviction.spared_bytes += store.find(db, hash, name).map_or(0, |at| store.footprint(at));
    }
}
