//! What happens to a connection before and after its requests: reading, mail, timeouts, writing and closing.

use std::sync::Arc;
use std::time::Duration;

use commands::{Suspension, departure, waking};
use keyspace::{Blocked, Claim, Waiter};
use resp::Reply;
use services::clients::{Party, Signal};
use services::error::Cause;
use services::stats::Stat;
use services::{Conditions, ShardId};

use crate::barrier::BarrierQueue;
use crate::connection::{Connection, PASSED_OUTPUT_LIMIT};
use crate::connections::Connections;
use crate::runner::Runner;
use crate::{feeding, memory};

/// How often a connection whose input lacks memory looks again, though it may be woken sooner.
const INPUT_RETRY: Duration = Duration::from_millis(50);
const RECHECK_RETRY: Duration = Duration::from_millis(2);

/// What connections have left for their loop to do.
#[derive(Default)]
pub struct Errands {
    pub barrier: BarrierQueue,
    /// Waits that are over, each with a shard whose queues still list it.
    cancelled: Vec<(Arc<Waiter>, ShardId)>,
}

impl Errands {
    #[inline]
    pub fn has_cancelled(&self) -> bool {
        !self.cancelled.is_empty()
    }

    /// Takes cancelled waits off the shards that are free.
    pub fn dequeue_cancelled(&mut self, runner: &mut Runner) {
        self.cancelled.retain(|(waiter, id)| {
            let is_leased = runner.try_lease(&[*id]);
            if is_leased {
                Blocked::dequeue(&mut runner.keyspace(waiter.caller), waiter);
            }
            !is_leased
        });
        runner.release();
    }

    /// Ends a wait from the client's side, unless it is being served or has been.
    fn cancel(&mut self, runner: &mut Runner, waiter: &Arc<Waiter>) -> Claim {
        let claim = waiter.state.claim();
        if claim == Claim::Won {
            runner.engine.server.blocked.end(waiter);
            self.cancelled.extend(waiter.shards.iter().map(|&id| (waiter.clone(), id)));
            self.dequeue_cancelled(runner);
        }
        claim
    }
}

/// Gives a connection its buffers for a turn.
#[inline]
pub fn equip(runner: &Runner, connections: &mut Connections, connection: &mut Connection) {
    let (local, is_slow) = (runner.env().local, connection.unsent() > 0);
    connections.pool.lend_input(&mut connection.input, local);
    connections.pool.lend_reply(&mut connection.reply, local, is_slow);
    connection.reply.protocol = connection.session.protocol;
    (connection.is_held, connection.is_input_held) = (connection.has_barrier(), false);
}

/// Readies a connection for its requests. Mail sent before they were is ahead of their replies.
#[inline]
pub fn before_requests(
    runner: &mut Runner,
    connections: &mut Connections,
    errands: &mut Errands,
    connection: &mut Connection,
    uptime: Duration,
) {
    if connection.unsent() > 0 {
        connection.send(&runner.env(), uptime);
    }
    equip(runner, connections, connection);
    memory::receive(runner, connection, uptime);
    runner.refresh_settings();
    let services = runner.services();
    if connection.session.party == Party::Client {
        connection.is_input_over |= services.conditions().contains(Conditions::STOPPING);
    } else if connection.has_requests {
        services.replicas.with_feed(&services.budget, |feed| feed.hear(connection.session.client.id.0, uptime));
    }
    collect_mail(runner, connection);
    let suspension = connection.session.suspension.as_ref();
    if let Some(waiter) = suspension.and_then(|suspension| suspension.waiter.as_ref()) {
        recheck_if_due(runner, waiter, uptime);
    }
    if let Some(suspension) = suspension.filter(|it| !it.is_firm && it.until.is_some_and(|until| until <= uptime))
        && suspension.waiter.as_ref().is_none_or(|waiter| errands.cancel(runner, waiter) == Claim::Won)
    {
        if suspension.awaits_acks {
            services.replicas.give_up_wait(connection.session.client.id);
            return collect_mail(runner, connection);
        }
        if !suspension.waiter.as_ref().is_some_and(|waiter| waiter.caller.is_muted) {
            connection.reply.null_array();
        }
        connection.session.suspension = None;
    }
}

fn recheck_if_due(runner: &mut Runner, waiter: &Waiter, uptime: Duration) {
    // Running it sets the next time. This one is for when it cannot run now.
    let is_due = waiter.recheck_at.lock().as_mut().filter(|at| **at <= uptime).map(|at| *at = uptime + RECHECK_RETRY);
    if is_due.is_some() {
        runner.tick();
        if runner.try_lease(&waiter.shards) {
            waking::recheck(&mut runner.keyspace(waiter.caller), waiter);
            runner.finish_step();
            runner.release();
        }
    }
}

#[inline]
fn collect_mail(runner: &Runner, connection: &mut Connection) {
    if connection.session.client.has_mail() {
        match connection.session.client.collect_mail(&mut connection.reply) {
            Some(Signal::Resume) => connection.session.suspension = None,
            Some(Signal::Repeat) => repeat(runner, connection),
            Some(Signal::Close) => connection.is_dead = true,
            Some(Signal::Overflow) => {
                connection.kill(&runner.env(), Stat::OutputLimitDisconnections, PASSED_OUTPUT_LIMIT)
            }
            None => {}
        }
        connection.session.is_closing |= connection.session.client.is_dismissed();
        departure::unsubscribe(runner.services(), &mut connection.session, &mut connection.reply);
    }
    // After the mail, so that no message gets out which the user has lost the right to.
    connection.is_dead |= !connection.session.refresh_user(&runner.services().access);
}

/// Puts the command that the connection was blocked in back in front of its input.
#[cold]
fn repeat(runner: &Runner, connection: &mut Connection) {
    if let Some(waiter) = connection.session.suspension.take().and_then(|suspension| suspension.waiter) {
        let mut request = Reply::metered(resp::Protocol::Resp2, runner.env().local.reservation());
        request.bulks(waiter.words.all().iter());
        connection.input.prepend(request.make_contiguous());
        (connection.parser, connection.has_requests) = (Default::default(), true);
        connection.session.requests = waiter.request;
        runner.env().counters.commands[waiter.command].calls.take_back();
    }
}

/// Sends a connection's replies, and closes it or puts it back.
#[inline]
pub fn after_requests(
    runner: &mut Runner,
    connections: &mut Connections,
    errands: &mut Errands,
    mut connection: Box<Connection>,
    uptime: Duration,
) {
    collect_mail(runner, &mut connection);
    let env = runner.env();
    connection.enforce_limits(&env, uptime);
    // Whoever has seen a reply must find its effects in CLIENT LIST.
    let shown = show_activity(&connection, None);
    connection.send(&env, uptime);
    let feed_at = (connection.session.party == Party::Replica)
        .then(|| feeding::feed(runner.engine, &env, &mut connection, uptime))
        .flatten();
    if shown != (connection.last_active, connection.unsent()) {
        show_activity(&connection, Some(connection.unsent()));
    }
    connections.pool.collect_input(&mut connection.input);
    connections.pool.collect_reply(&mut connection.reply);
    if connection.is_finished() && may_close(runner, errands, &connection) {
        return connections.close(&runner.env(), connection);
    }
    memory::settle(&runner.env(), &mut connection, uptime);
    let deferral = connection.deferral.as_ref().filter(|deferral| connection.is_held && !deferral.has_barrier);
    let retry_at = match deferral.map(|deferral| (deferral.cause, deferral)) {
        // These are woken.
        None | Some((Cause::Paused | Cause::Memory, _)) => connection.is_input_held.then(|| uptime + INPUT_RETRY),
        Some((cause, deferral)) => {
            if cause == Cause::Shards {
                errands.barrier.add(connection.session.client.token);
            }
            Some(deferral.retry_at(uptime))
        }
    };
    let until = retry_at
        .into_iter()
        .chain(feed_at)
        .chain(connection.session.suspension.as_ref().and_then(Suspension::next_turn))
        .min();
    let needs_turn = connection.is_finished() || connection.has_work();
    connections.put_back(connection, needs_turn, until);
}

/// Whether a finished connection can close now.
fn may_close(runner: &mut Runner, errands: &mut Errands, connection: &Connection) -> bool {
    let waiter = connection.session.suspension.as_ref().and_then(|suspension| suspension.waiter.as_ref());
    match waiter.map_or(Claim::Won, |waiter| errands.cancel(runner, waiter)) {
        Claim::Won => true,
        Claim::Busy => false,
        // It was served just now, and can still be told.
        Claim::Over => connection.is_dead,
    }
}

/// Shows a connection's state to the others. Returns the time of its last activity and its unsent bytes, as shown.
fn show_activity(connection: &Connection, unsent: Option<usize>) -> (Duration, usize) {
    let mut activity = connection.session.publish_activity();
    (activity.last_active, activity.input_bytes) = (connection.last_active, connection.input.unread().len());
    activity.output_bytes = unsent.unwrap_or(activity.output_bytes);
    (activity.last_active, activity.output_bytes)
}
