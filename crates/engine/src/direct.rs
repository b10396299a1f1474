//! Runs a connection's requests one by one, straight into its reply buffer. With one shard all do.

use std::time::Duration;

use commands::admission::{exceptions, refuse, refuse_words};
use commands::routing::is_served;
use commands::{Call, Context, LongRunHook, Replies, Session};
use services::error::{Cause, Error};
use services::spec::Flags;
use services::{Moment, Services, ShardId};

use crate::batch::{Batch, Request, may_split};
use crate::connection::weight;
use crate::joint;
use crate::lane::Lane;
use crate::runner::Runner;

/// After this long a connection gives way to the others, and the loop lets go of its shards.
pub const TURN: Duration = Duration::from_millis(1);
/// Fewer requests than this between two joint steps are not worth a split of their own.
const WORTH_SPLITTING: usize = 8;
/// A larger write makes room for itself beforehand.
const SMALL_WRITE: usize = 32 << 10;

/// Whether the lane's next request is one for the planner.
#[inline]
pub fn is_for_planner(batch: &Batch, lane: &Lane) -> bool {
    !lane.must_run_directly && lane.connection.session.is_plain() && may_split(&batch.requests[lane.next])
}

/// If the batch `may_split`, it stops where the planner would do better. Returns about how long it took.
pub fn run(runner: &mut Runner, batch: &Batch, lane: &mut Lane, hook: LongRunHook, may_split: bool) -> Duration {
    let (is_single, mut elapsed) = (runner.services().shard_count() == 1, Duration::ZERO);
    while lane.has_next() {
        let first = lane.next;
        if is_single && !lane.must_run_directly && runner.try_lease(&[ShardId(0)]) {
            elapsed += run_simple(runner, batch, lane);
        }
        if lane.next == first {
            match run_one(runner, batch, lane, hook) {
                Ok(took) => elapsed += took,
                Err(Cause::Shards) if may_split && is_for_planner(batch, lane) => {
                    lane.connection.deferral = None;
                    break;
                }
                Err(cause) => defer(runner, lane, cause),
            }
        }
        if elapsed > TURN {
            lane.is_paused = true;
        } else if may_split && lane.has_next() && is_for_planner(batch, lane) {
            let ahead = batch.requests[lane.rest()].get(..WORTH_SPLITTING);
            if ahead.is_some_and(|ahead| ahead.iter().all(crate::batch::may_split)) {
                break;
            }
        }
    }
    elapsed
}

#[cold]
fn defer(runner: &Runner, lane: &mut Lane, cause: Cause) {
    let (server, uptime, connection) = (&runner.engine.server, runner.uptime(), &mut lane.connection);
    lane.is_paused = true;
    // Nothing holds up one that only has to send its replies first.
    connection.is_held = cause != Cause::Memory || !connection.must_drain();
    let waited = uptime - connection.defer(cause, uptime).since;
    match cause {
        Cause::Subscribers => server.services.budget.note_slowed(uptime),
        Cause::Snapshot => server.snapshots.pipe.limit_hold(waited),
        _ => {}
    }
}

/// The request, if it needs only the shard and no room made for it.
#[inline(always)]
fn simple_call<'b>(
    batch: &'b Batch,
    request: Option<&Request>,
    exceptions: Flags,
    (services, session): (&Services, &Session),
) -> Option<Call<'b>> {
    let (call, budget) = (batch.call(request?)?, &services.budget);
    let has_room = || !call.command.is(Flags::DENYOOM) || (budget.room() >= 0 && call.words.size() <= SMALL_WRITE);
    (call.command.is_simple && !call.command.is(exceptions) && has_room() && is_served(services, session, call))
        .then_some(call)
}

/// With one shard, runs the next requests as a part would be run: what can stand in their way is checked once for all.
/// Returns about how long they took.
#[inline(never)]
fn run_simple(runner: &mut Runner, batch: &Batch, lane: &mut Lane) -> Duration {
    let (server, budget) = (&runner.engine.server, &runner.services().budget);
    let (first, requests, connection) = (lane.next, &batch.requests[..lane.end], &mut *lane.connection);
    let (session, mut next, mut keyless) = (&connection.session, first, 0);
    let exceptions = exceptions(server, &runner.env()).filter(|_| session.is_plain() && !session.is_restricted);
    let Some((exceptions, mut call)) = exceptions
        .and_then(|flags| Some((flags, simple_call(batch, requests.get(first), flags, (&server.services, session))?)))
    else {
        batch.prefetch(&runner.leased().0[0], first);
        return Duration::ZERO;
    };
    let (reply_limit, is_tracking) = (connection.reply_limit(), !session.tracking.is_empty());
    if is_tracking {
        session.client.collect_messages(&mut connection.reply);
    }
    let mut cx = Context::new(server, runner.keyspace(session.caller()), &mut connection.reply, call.command);
    loop {
        batch.prefetch(&cx.keys.shards[0], next);
        let (client, request) = (session.client.id.0, session.requests + (next - first) as u64);
        server.services.observe(|| Moment::Run { client, request, at: cx.keys.env.position() });
        match cx.try_run(None, call) {
            Ok(()) => {}
            // It runs again on its own, where it can wait.
            Err(Error::NeedsMemory(_)) => {
                server.services.observe(|| Moment::Undo { client, request });
                break cx.uncount(call);
            }
            Err(error) => cx.fail(call.command, &error),
        }
        next += 1;
        if !call.command.separates {
            keyless += usize::from(call.command.first_key == 0);
            if cx.wait.is_some() {
                joint::suspend_if_waiting(&mut cx, &mut connection.session, call, request);
                break;
            }
        }
        if !call.command.is(Flags::READONLY) {
            let shard = &mut cx.keys.shards[0];
            shard.settle(budget);
            if shard.observers.waiters.has_ready() || is_tracking {
                break;
            }
        }
        match simple_call(batch, requests.get(next), exceptions, (&server.services, session)) {
            Some(following) if weight(cx.reply) < reply_limit && cx.elapsed <= TURN => call = following,
            _ => break,
        }
    }
    let (stats, elapsed) = (&mut cx.keys.shards[0].stats, cx.elapsed);
    stats.commands += (next - first - keyless) as u64;
    stats.own_commands += (next - first - keyless) as u64;
    lane.advance_to(next, batch);
    runner.finish_step();
    elapsed
}

/// Runs the next request, whatever it is. Returns about how long it took, or why it has to wait.
fn run_one(runner: &mut Runner, batch: &Batch, lane: &mut Lane, hook: LongRunHook) -> Result<Duration, Cause> {
    let (request, input) = (&batch.requests[lane.next], lane.input_bytes(batch));
    let connection = &mut *lane.connection;
    runner.services().observe(|| Moment::Pause);
    connection.collect_messages();
    let (start, mut elapsed) = (connection.reply.mark(), Duration::ZERO);
    match batch.call(request).map(|call| joint::serve(runner, connection, call, input, hook)) {
        Some(Ok(took)) => elapsed = took,
        Some(Err(Error::Deferred(cause))) => return Err(cause),
        Some(Err(error)) => {
            refuse(&runner.env(), &mut connection.session, &mut connection.reply, request.command, &error)
        }
        None => refuse_words(&runner.env(), &mut connection.session, &mut connection.reply, batch.words(request)),
    }
    if connection.session.replies != Replies::On {
        connection.session.mute(&mut connection.reply, start);
    }
    connection.collect_messages();
    connection.session.requests += 1;
    (lane.next, lane.must_run_directly, connection.deferral) = (lane.next + 1, false, None);
    Ok(elapsed)
}
