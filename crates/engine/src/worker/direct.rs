//! Runs requests one by one under leases, straight into the connection's reply buffer. With one shard all do.

use std::time::Duration;

use super::Runner;
use super::admission::{is_small, refuse, refuse_words};
use super::batch::{Batch, Request};
use super::buffers::weight;
use super::connection::Connection;
use super::dispatch::Lane;
use crate::{Moment, Position};
use commands::Context;
use commands::Handler;
use commands::Reach;
use commands::{Call, Calls};
use commands::{Replies, Suspension};
use services::budget::Budget;
use services::error::{Error, Result};
use services::spec::Flags;

/// After this long a connection gives way to the others, and the loop to those that wait for its shards.
const TURN: Duration = Duration::from_millis(1);
/// Fewer requests than this between two joint steps are not worth a split of their own.
const WORTH_SPLITTING: usize = 8;

/// The request, if it separates by key and needs no room made for it.
#[inline(always)]
fn simple_call<'b>(batch: &'b Batch, request: Option<&Request>, budget: &Budget) -> Option<Call<'b>> {
    let call = batch.call(request?)?;
    let has_room = || !call.command.is(Flags::DENYOOM) || budget.room() >= 0 && is_small(call);
    (call.command.separates && has_room()).then_some(call)
}

impl Runner<'_> {
    /// With `until_separable`, stops at the next run of requests that is worth splitting.
    pub(super) fn run_directly(
        &mut self,
        batch: &Batch,
        lane: &mut Lane,
        others: &mut dyn FnMut(),
        until_separable: bool,
    ) {
        let is_single = self.engine().services().shard_count() == 1;
        let mut elapsed = Duration::ZERO;
        while lane.has_next() {
            let first = lane.next;
            if is_single && self.holds_everything() {
                elapsed += self.run_simple(batch, lane);
            }
            if lane.next == first {
                let Some(took) = self.run_one(batch, lane, others) else { return };
                elapsed += took;
            }
            if elapsed > TURN {
                lane.is_paused = true;
                self.yield_leases();
                self.tick();
            } else if until_separable && lane.connection.session.is_plain() {
                let ahead = batch.requests[lane.next..lane.end].get(..WORTH_SPLITTING);
                if ahead.is_some_and(|ahead| {
                    ahead.iter().all(|it| it.command.is_some_and(|it| it.splits(self.engine().services())))
                }) {
                    return;
                }
            }
        }
    }

    /// With one shard, runs the next requests as a part would be run, for as long as they need nothing but their key:
    /// what can stand in their way is then checked once for all. Returns about how long they took.
    #[inline(never)]
    fn run_simple(&mut self, batch: &Batch, lane: &mut Lane) -> Duration {
        let (first, connection, budget) = (lane.next, &mut *lane.connection, &self.engine().services().budget);
        let requests = &batch.requests[..lane.end];
        let Some(mut call) =
            simple_call(batch, requests.get(first), budget).filter(|_| self.is_ordinary(&connection.session))
        else {
            batch.prefetch(&self.leased().0[0].store, first);
            return Duration::ZERO;
        };
        let (mut next, reply_limit) = (first, connection.reply_limit());
        let mut cx = Context::new(
            &self.engine().server,
            self.keyspace(connection.session.caller()),
            &mut connection.reply,
            call.command,
        );
        loop {
            batch.prefetch(&cx.keys.shards[0].store, next);
            let client = cx.keys.caller.client.0;
            cx.services().observe(|| Moment::Request { client });
            cx.services().observe(|| Moment::Run { client, at: Position::after(cx.keys.shards[0].applied, cx.now()) });
            match cx.try_run(None, call) {
                Ok(()) => {}
                // It runs again on its own, where room can be made.
                Err(Error::OutOfMemory { wanted: 1.. }) => break,
                Err(error) => cx.fail(call.command, &error),
            }
            next += 1;
            if !call.command.is(Flags::READONLY) {
                let shard = &mut cx.keys.shards[0];
                shard.settle(budget);
                if shard.observers.waiters.has_ready() {
                    break;
                }
            }
            match simple_call(batch, requests.get(next), budget) {
                Some(following) if weight(cx.reply) < reply_limit && cx.elapsed <= TURN => call = following,
                _ => break,
            }
        }
        cx.keys.shards[0].stats.commands += (next - first) as u64;
        let elapsed = cx.elapsed;
        (lane.next, connection.session.last_command) = (next, Some(call.command));
        self.finish_write();
        elapsed
    }

    /// Runs the next request, whatever it is. Returns about how long it took, or `None` if it has to wait.
    fn run_one(&mut self, batch: &Batch, lane: &mut Lane, others: &mut dyn FnMut()) -> Option<Duration> {
        let (request, connection) = (&batch.requests[lane.next], &mut *lane.connection);
        self.engine().services().observe(|| Moment::Pause);
        self.engine().services().observe(|| Moment::Request { client: connection.session.client.id.0 });
        let (start, mut elapsed) = (connection.reply.mark(), Duration::ZERO);
        match batch.call(request).map(|call| self.serve(call, connection, others)) {
            Some(Ok(took)) => elapsed = took,
            Some(Err(Error::Paused)) => return None,
            Some(Err(error)) => {
                refuse(&self.env(), &mut connection.session, &mut connection.reply, request.command, &error);
            }
            None => refuse_words(&self.env(), &mut connection.session, &mut connection.reply, batch.words(request)),
        }
        lane.next += 1;
        if connection.session.replies != Replies::On {
            connection.session.mute(&mut connection.reply, start);
        }
        if connection.session.client.has_mail() {
            connection.session.client.collect_messages(&mut connection.reply);
        }
        Some(elapsed)
    }

    /// Returns about how long the call took, or why it was refused.
    #[inline(always)]
    fn serve(&mut self, call: Call, connection: &mut Connection, others: &mut dyn FnMut()) -> Result<Duration> {
        if connection.large_request.is_some() && call.command.is(Flags::ADOPTS) {
            connection.borrow(&self.engine().services().budget, 0);
        }
        let (command, session) = (call.command, &mut connection.session);
        session.last_command = Some(command);
        self.was_paused = self.engine().services().is_paused();
        self.admit(session, call)?;
        if let Some(transaction) = session.transaction.as_mut().filter(|_| !command.is(Flags::UNQUEUED)) {
            if transaction.calls.size() > Calls::MAX_BYTES {
                return Err(Error::Message("the transaction is larger than 1 GiB"));
            }
            transaction.calls.push(call);
            transaction.flags |= command.flags;
            connection.reply.raw(b"+QUEUED\r\n");
            return Ok(Duration::ZERO);
        }
        let elapsed = match self.execute(call, connection, others)? {
            Ok(elapsed) => elapsed,
            Err(error) => self.recover(call, connection, others, error)?,
        };
        if !command.is(Flags::READONLY) {
            self.finish_write();
        }
        if let Handler::Session(_) = command.handler {
            self.refresh_settings();
        }
        Ok(elapsed)
    }

    /// The outer error is a refusal, and the inner one the handler's.
    #[inline(always)]
    fn execute(
        &mut self,
        call: Call,
        connection: &mut Connection,
        others: &mut dyn FnMut(),
    ) -> Result<Result<Duration>> {
        let (engine, session) = (self.engine(), &mut connection.session);
        // A function may be replaced by one that reaches further, up to the moment when its shards are held.
        for _ in 0..=usize::from(call.command.reach.is_some()) {
            if !self.holds_everything() {
                let mut reach = Reach::nothing(&engine.server);
                reach.add_call(session, call);
                self.lease(&reach)?;
            }
        }
        // A pause that began since the call was admitted has been acknowledged, so the call must be admitted again.
        if engine.services().is_paused() && !self.was_paused {
            return Err(Error::Paused);
        }
        self.report_run(session.client.id);
        let mut cx =
            Context::new(&self.engine().server, self.keyspace(session.caller()), &mut connection.reply, call.command);
        cx.bystanders = Some(others);
        cx.request = connection.large_request.as_ref();
        if call.command.first_key > 0 && call.words.len() > call.command.first_key {
            cx.keys.shard(call.hash).stats.commands += 1;
        }
        let outcome = cx.try_run(Some(session), call);
        if let Some(wait) = cx.wait.take() {
            let until = wait.timeout.0.map(|timeout| engine.services().host.uptime() + timeout);
            let waiter = cx.enlist(session.client.clone(), call, *wait);
            session.suspension = Some(Suspension { waiter: Some(waiter), until, is_firm: false });
        }
        Ok(outcome.map(|()| cx.elapsed))
    }

    /// Runs a command that lacked memory again once there is room, or else replies with its error.
    #[cold]
    fn recover(
        &mut self,
        call: Call,
        connection: &mut Connection,
        others: &mut dyn FnMut(),
        mut error: Error,
    ) -> Result<Duration> {
        /// Other loops may take the room first.
        const ATTEMPTS: usize = 4;
        for _ in 0..ATTEMPTS {
            let Error::OutOfMemory { wanted: wanted @ 1.. } = error else { break };
            if self.make_room(wanted).is_err() {
                break;
            }
            match self.execute(call, connection, others)? {
                Ok(elapsed) => return Ok(elapsed),
                Err(again) => error = again,
            }
        }
        let server = &self.engine().server;
        let keys = self.keyspace(connection.session.caller());
        Context::new(server, keys, &mut connection.reply, call.command).fail(call.command, &error);
        Ok(Duration::ZERO)
    }
}
