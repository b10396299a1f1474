//! Gets a connection the transient memory that it lacks, and keeps its account.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use commands::TABLE;
use commands::admission::refuse;
use resp::{Parser, Reservation};
use services::Env;
use services::budget::{Answer, Budget, Need, SMALL, Way};
use services::error::{Cause, Error, Result};
use services::spec::Flags;
use services::stats::Stat;
use store::Policy;

use crate::connection::{Account, Connection, Eviction, Shortfall};
use crate::reclaim;
use crate::runner::Runner;

/// A command that has been granted what it asked for this often, and still lacks memory, is refused.
const MAX_ATTEMPTS: u32 = 12;
/// A client that has moved no byte for this long has stopped.
const STALL: Duration = Duration::from_secs(3);
/// Closing a client that holds no more than this would help nobody.
const NEGLIGIBLE: usize = 4 << 10;
/// The kernel is asked what it holds for a connection whenever this much has been sent.
const SENT_BETWEEN_LOOKS: usize = 256 << 10;

/// Asks the queue for `wanted` bytes, and evicts if that is what it takes.
fn ask(runner: &mut Runner, connection: &mut Connection, need: Need, eviction: &Eviction) -> Result<Reservation> {
    let (queue, mut grant) = (&runner.services().budget.queue, runner.env().local.reservation());
    let mut need = Need { holds_requests: connection.holds_requests(), ..need };
    loop {
        let (standing, waker) = (&mut connection.account.standing, connection.session.client.clone().into());
        let was_waiting = standing.is_waiting();
        let outcome = match queue.ask(standing, need, waker, runner.uptime(), &mut grant) {
            Answer::Granted => {
                connection.account.granted_for = connection.session.requests;
                return Ok(grant);
            }
            Answer::Wait => {
                runner.env().counters.add(Stat::MemoryWaits, usize::from(!was_waiting));
                Err(Error::Deferred(Cause::Memory))
            }
            Answer::MakeRoom(bytes) => evict(runner, bytes, standing.claim(), eviction),
            Answer::MakeWay(bytes) => make_way(runner, bytes, eviction).map(|way| need.way = way),
            Answer::Refused => Err(Error::OutOfMemory),
        };
        if let Err(Error::OutOfMemory) = outcome {
            queue.leave(standing);
        }
        outcome?;
    }
}

/// Makes `bytes` of room for a client that has `claimed` some already, unless that would be too much or in vain.
fn evict(runner: &mut Runner, bytes: usize, claimed: usize, eviction: &Eviction) -> Result<()> {
    let room = runner.services().budget.room().max(0) as usize;
    let may_evict = runner.settings().maxmemory_policy != Policy::NoEviction;
    let evictable = if may_evict { reclaim::evictable_bytes(runner).saturating_sub(eviction.spared_bytes) } else { 0 };
    let has_garbage = || runner.engine.server.shards.iter().any(|cell| cell.summary.has_garbage());
    if bytes + eviction.later <= room + evictable && claimed + bytes <= room.saturating_add(eviction.most) {
        reclaim::make_room(runner, bytes, &eviction.spared)
    } else {
        Err(if has_garbage() { Error::Deferred(Cause::Eviction) } else { Error::OutOfMemory })
    }
}

/// Makes `bytes` of room for the requests of all waiters, whatever the limits of the one that is asking.
fn make_way(runner: &mut Runner, bytes: usize, own: &Eviction) -> Result<Way> {
    let (policy, allowed) = (runner.settings().maxmemory_policy, runner.services().budget.allowed());
    let (outcome, otherwise) = if policy == Policy::NoEviction || policy.is_volatile() {
        let eviction = Eviction { most: usize::MAX, later: 0, spared: own.spared.clone(), ..*own };
        (evict(runner, bytes, 0, &eviction), Way::Blocked)
    } else {
        (reclaim::make_room(runner, bytes.min(allowed), &own.spared), Way::Emptied)
    };
    match outcome {
        Ok(()) if bytes <= allowed => Ok(Way::Open),
        Ok(()) | Err(Error::OutOfMemory) => Ok(otherwise),
        Err(error) => Err(error),
    }
}

/// A loan is for one request. Were it kept for the next, a long pipeline would keep all others waiting.
#[inline]
fn repay_if_done(budget: &Budget, connection: &mut Connection, held: usize) {
    let (is_drained, Account { standing, granted_for, .. }) = (!connection.must_drain(), &mut connection.account);
    if standing.has_loan()
        && is_drained
        && (held <= SMALL || (*granted_for < connection.session.requests && budget.queue.can_spare_loan(standing)))
    {
        budget.queue.repay(standing);
    }
}

/// Has the loop's next reservations draw on what the connection's command wants. `input` is the memory of its input,
/// which the batch has.
#[cold]
pub fn obtain(runner: &mut Runner, connection: &mut Connection, input: usize) -> Result<()> {
    let mut want = connection.account.want.take().expect("the caller saw it");
    let (budget, held) = (&runner.services().budget, connection.held() + input);
    repay_if_done(budget, connection, held);
    // What a command asks for may be far more than it needs, so it first tries with what costs no key.
    let harmless = budget.queue.most_without_eviction(&connection.account.standing, held).max(SMALL);
    let wanted = match want.attempts {
        0 if want.reply <= harmless => want.bytes.min(harmless),
        _ => want.bytes,
    };
    if wanted > budget.ceiling() || want.attempts == MAX_ATTEMPTS {
        return Err(Error::OutOfMemory);
    }
    let outcome =
        ask(runner, connection, Need { held, wanted, is_partial: want.is_partial, ..Need::default() }, &want.eviction);
    want.granted = if outcome.is_ok() { wanted } else { 0 };
    let reply = connection.account.want.insert(want).reply;
    runner.env().local.meter.begin_credit(outcome?);
    // Growing by steps would leave the allocator with all the smaller buffers.
    if !connection.reply.reserve(reply) {
        connection.reply.rewind(connection.reply.mark());
    }
    Ok(())
}

/// Reads what a connection has been sent, as far as there is memory for it.
#[inline]
pub fn receive(runner: &mut Runner, connection: &mut Connection, uptime: Duration) {
    if let Err(shortfall) = connection.receive(&runner.env(), uptime) {
        extend_input(runner, connection, shortfall, uptime);
        runner.release();
    }
}

#[cold]
fn extend_input(runner: &mut Runner, connection: &mut Connection, shortfall: Shortfall, uptime: Duration) {
    let (budget, held, arriving) = (&runner.services().budget, connection.held(), connection.arriving());
    let harmless = budget.queue.most_without_eviction(&connection.account.standing, held);
    // Keys go only for bytes that have really come, and never for requests that wait behind unread replies.
    let wanted = shortfall.whole.min(harmless).max(shortfall.least);
    let eviction = arriving.map_or_else(Eviction::default, |request| {
        let name = connection.input.unread().split(|&byte| byte == b'\n').nth(2).unwrap_or_default();
        let is_adopted = TABLE.find(None, name.trim_ascii_end()).is_some_and(|command| command.is(Flags::ADOPTS));
        let copy = if is_adopted { request.bytes.min(budget.overdraft()) } else { request.bytes };
        Eviction { most: usize::MAX, later: shortfall.whole - wanted + copy, ..Eviction::default() }
    });
    let is_hopeless = wanted > budget.ceiling();
    let need = Need { held, wanted, is_partial: true, ..Need::default() };
    let outcome = if is_hopeless { Err(Error::OutOfMemory) } else { ask(runner, connection, need, &eviction) };
    let outcome = match outcome {
        // A short request is always read. If it is part of a long transaction, nothing else would ever free that.
        Err(Error::OutOfMemory) if arriving.is_none() && !connection.has_requests => {
            let mut grant = runner.env().local.reservation();
            grant.set(shortfall.least);
            Ok(grant)
        }
        outcome => outcome,
    };
    match (outcome, arriving) {
        (Ok(grant), _) => {
            connection.input.add_reserved(grant);
            // Should it lack more, its next turn asks for that.
            let _ = connection.receive(&runner.env(), uptime);
        }
        (Err(Error::OutOfMemory), Some(request)) => {
            (connection.unwanted, connection.parser) = (request, Parser::default());
            let _ = connection.skip_unwanted();
            connection.input.shrink();
            refuse(&runner.env(), &mut connection.session, &mut connection.reply, None, &Error::OutOfMemory);
            connection.session.requests += 1;
        }
        (Err(_), _) => {
            budget.note_slowed(uptime);
            connection.is_input_held = true;
        }
    }
}

/// Brings the budget up to date with what a connection holds between turns.
#[inline]
pub fn settle(env: &Env, connection: &mut Connection, uptime: Duration) {
    let (budget, clients) = (&env.services.budget, &env.services.clients);
    if connection.account.sent_since_look >= SENT_BETWEEN_LOOKS && budget.limit() > 0 {
        connection.look_at_socket(uptime);
    }
    if connection.input.reserved() > 0 && (connection.account.standing.has_loan() || budget.free() < 0) {
        connection.input.shrink();
    }
    let (extras, lasting, held) = (connection.extra_bytes(), connection.lasting_bytes(), connection.held());
    connection.account.extras.set(extras);
    if !connection.is_held && !connection.is_input_held {
        budget.queue.leave(&mut connection.account.standing);
    }
    repay_if_done(budget, connection, held - connection.account.kernel);
    let account = &mut connection.account;
    if account.lasting != lasting {
        budget.recount_connection(std::mem::replace(&mut account.lasting, lasting), lasting);
    }
    if clients.charge(&connection.session.client, lasting + held - account.kernel)
        && let Some(limit) = env.settings.maxmemory_clients.limit(budget.limit())
    {
        env.counters.add(Stat::EvictedClients, clients.enforce_limit(limit));
    }
}

/// Closes a client that has stopped, if others wait for what it holds. `removed` is the bytes of values that are kept
/// only because replies hold them.
pub fn close_if_stalled(env: &Env, connection: &mut Connection, removed: usize, uptime: Duration) {
    let budget = &env.services.budget;
    if budget.limit() > 0 {
        connection.look_at_socket(uptime);
    }
    let is_its_turn = match connection.is_held || connection.is_input_held {
        true => connection.must_drain(),
        false => connection.unsent() > 0 || connection.session.suspension.is_none(),
    };
    if !is_its_turn {
        connection.waited_until = uptime;
    }
    let has_stopped = uptime.saturating_sub(connection.last_active.max(connection.waited_until)) >= STALL;
    let is_in_the_way = (budget.is_anyone_waiting(uptime) && connection.held() > NEGLIGIBLE)
        || (removed > budget.leeway() && connection.holds_shared_values());
    if has_stopped && is_in_the_way && !connection.session.client.no_evict.load(Relaxed) {
        connection.kill(env, Stat::EvictedClients, "it has stopped, and others wait for the memory that it holds");
    }
}
