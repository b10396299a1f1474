//! One batch from end to end: read, parse, run, write.

use std::sync::Arc;
use std::time::Duration;

use super::batch::{Batch, Parsed, most_requests};
use super::connection::Connection;
use super::split::Splitter;
use super::{Connections, Runner};
use crate::{Engine, ShardId};
use services::Conditions;
use services::clients::Signal;
use services::stats::Stat;

/// A batch is closed at these sizes, so that it stays in the processor's caches and its first replies are not late.
const LANES: usize = 64;
const REQUESTS_PER_SHARD: usize = 1024;
const MAX_REQUESTS: usize = 2048;
const BYTES: usize = 512 << 10;

/// A connection in a batch.
pub struct Lane {
    pub connection: Box<Connection>,
    /// Its place among the batch's sources.
    source: usize,
    /// Its requests are `first..end`, of which those before `next` have run.
    first: usize,
    pub next: usize,
    pub end: usize,
    parsed: Parsed,
    load_before: usize,
    /// It runs nothing more in this batch.
    pub is_paused: bool,
}

impl Lane {
    #[inline]
    pub fn has_next(&self) -> bool {
        self.next < self.end && !self.is_paused && self.connection.can_run()
    }

    /// Drops the requests that have run from the connection's input, and returns their size.
    fn consume_input(&mut self, batch: &Batch) -> usize {
        let consumed = match self.next {
            next if next == self.end => self.parsed.len,
            next if next == self.first => 0,
            next => batch.requests[next - 1].end as usize,
        };
        let connection = &mut self.connection;
        connection.has_requests = self.parsed.has_more || self.next < self.end;
        connection.note_run(self.next - self.first, consumed, connection.load().saturating_sub(self.load_before));
        consumed
    }

    /// Leaves a batch that is stuck in another lane's command. What has not run is parsed again in its next turn.
    fn leave(mut self, batch: &Batch, connections: &mut Connections) {
        self.connection.input = batch.sources[self.source].input.copy();
        self.consume_input(batch);
        connections.put_back(self.connection, true);
    }
}

pub struct Dispatcher<'e> {
    pub runner: Runner<'e>,
    /// Bytes of requests since this was last reset.
    pub bytes_served: usize,
    batch: Arc<Batch>,
    lanes: Vec<Lane>,
    splitter: Splitter,
}

/// The batch, between the times that shards share it.
pub fn own(batch: &mut Arc<Batch>) -> &mut Batch {
    Arc::get_mut(batch).expect("every part has finished")
}

impl<'e> Dispatcher<'e> {
    pub fn new(engine: &'e Engine, home: ShardId) -> Self {
        let runner = Runner::new(engine, home);
        let batch = Arc::new(Batch::new(runner.settings().clone()));
        Self { runner, bytes_served: 0, batch, lanes: Vec::new(), splitter: Splitter::default() }
    }

    /// Serves some of the connections that have work. Returns whether any had requests.
    pub fn serve(&mut self, connections: &mut Connections, uptime: Duration) -> bool {
        self.gather(connections, uptime);
        let has_requests = !self.batch.requests.is_empty();
        if has_requests {
            self.run(connections);
        }
        let batch = own(&mut self.batch);
        for mut lane in self.lanes.drain(..) {
            lane.connection.input = std::mem::take(&mut batch.sources[lane.source].input);
            self.bytes_served += lane.consume_input(batch);
            self.runner.after_requests(lane.connection, connections, uptime);
        }
        batch.sources.clear();
        batch.clear();
        self.runner.finish();
        has_requests
    }

    fn gather(&mut self, connections: &mut Connections, uptime: Duration) {
        let (engine, batch) = (self.runner.engine(), own(&mut self.batch));
        let max_requests =
            (REQUESTS_PER_SHARD * engine.services().shard_count()).min(MAX_REQUESTS).min(most_requests(engine));
        let mut bytes = 0;
        while self.lanes.len() < LANES && batch.requests.len() < max_requests && bytes < BYTES {
            let Some(mut connection) = connections.take_next() else { break };
            self.runner.before_requests(&mut connection, connections, uptime);
            self.runner.share_settings(batch);
            let first = batch.requests.len();
            let parsed = batch.add(engine, &mut connection).unwrap_or_else(|error| {
                self.runner.env().counters.count_error("ERR");
                connection.reply.error(format!("ERR Protocol error: {error}"));
                connection.session.is_closing = true;
                Parsed::default()
            });
            bytes += parsed.len;
            let (source, end, load_before) = (self.lanes.len(), batch.requests.len(), connection.load());
            self.lanes.push(Lane {
                connection,
                source,
                first,
                next: first,
                end,
                parsed,
                load_before,
                is_paused: false,
            });
        }
    }

    /// Alternates between splitting what separates by key and running the rest under leases.
    fn run(&mut self, connections: &mut Connections) {
        let (engine, runner) = (self.runner.engine(), &mut self.runner);
        runner.tick();
        let is_single = engine.services().shard_count() == 1;
        if is_single {
            // If a script holds the shard, each command finds that out for itself.
            let _ = runner.lease_everything();
        }
        let may_split = !is_single && !runner.is_nested && self.batch.requests.len() > 1;
        while self.lanes.iter().any(Lane::has_next) {
            let is_splitting = may_split && self.splitter.run(runner, &mut self.batch, &mut self.lanes, connections);
            for index in 0..self.lanes.len() {
                if !self.lanes[index].has_next() {
                    continue;
                }
                let (mut lane, last) = (self.lanes.swap_remove(index), self.lanes.len());
                let mut was_stuck = false;
                let mut serve_others = || {
                    was_stuck = true;
                    self.lanes.drain(..).for_each(|other| other.leave(&self.batch, connections));
                    connections.serve_while_busy(engine, Duration::ZERO);
                };
                runner.run_directly(&self.batch, &mut lane, &mut serve_others, is_splitting);
                self.lanes.push(lane);
                if was_stuck {
                    return runner.finish();
                }
                self.lanes.swap(index, last);
            }
        }
        runner.finish();
    }
}

impl Runner<'_> {
    pub(super) fn share_settings(&mut self, batch: &mut Batch) {
        self.refresh_settings();
        if !Arc::ptr_eq(&batch.settings, self.settings()) {
            batch.settings = self.settings().clone();
        }
    }

    /// Readies a connection for its requests. Mail sent before they were is ahead of their replies.
    fn before_requests(&mut self, connection: &mut Connection, connections: &mut Connections, uptime: Duration) {
        connections.pool.lend_input(&mut connection.input);
        if connection.unsent() > 0 {
            connection.send(&self.env());
        }
        // A slow reader would keep the buffer, and be charged for all of it.
        if connection.unsent() == 0 {
            connections.pool.lend_reply(&mut connection.reply);
        }
        connection.reply.protocol = connection.session.protocol;
        let unread = connection.input.unread().len();
        connection.receive(&self.env());
        if connection.input.unread().len() > unread {
            connection.last_active = uptime;
        }
        connection.is_input_over |= self.engine().services().conditions().contains(Conditions::STOPPING);
        self.collect_mail(connection);
        let until = connection.session.suspension.as_ref().and_then(|suspension| suspension.until);
        if until.is_some_and(|until| until <= uptime) {
            self.time_out(connection);
        }
    }

    #[inline]
    fn collect_mail(&mut self, connection: &mut Connection) {
        if connection.session.client.has_mail() {
            match connection.session.client.collect_mail(&mut connection.reply) {
                Some(Signal::Resume) => connection.session.suspension = None,
                Some(Signal::Close) => connection.is_dead = true,
                Some(Signal::Overflow) => {
                    connection.kill(&self.env(), Stat::OutputLimitDisconnections, "client-output-buffer-limit")
                }
                None => {}
            }
        }
        // After the mail, so that no message gets out which the user has lost the right to.
        connection.is_dead |= !connection.session.refresh_user(&self.engine().services().access);
    }

    /// Ends a wait, unless its reply is on the way already.
    fn time_out(&mut self, connection: &mut Connection) {
        let Some(suspension) = connection.session.suspension.as_ref().filter(|it| !it.is_firm) else { return };
        if suspension.waiter.as_ref().is_none_or(|waiter| matches!(self.withdraw(waiter), Ok(true))) {
            if !suspension.waiter.as_ref().is_some_and(|waiter| waiter.caller.is_muted) {
                connection.reply.null_array();
            }
            connection.session.suspension = None;
        }
    }

    /// Sends a connection's replies, and closes it or puts it back.
    fn after_requests(&mut self, mut connection: Box<Connection>, connections: &mut Connections, uptime: Duration) {
        self.collect_mail(&mut connection);
        self.admit_large_request(&mut connection);
        let unsent = connection.unsent();
        connection.enforce_limits(&self.env(), uptime);
        // Whoever has seen a reply must find its effects in CLIENT LIST.
        let shown = show_activity(&connection, None);
        connection.send(&self.env());
        if connection.unsent() < unsent {
            connection.last_active = uptime;
        }
        if shown != (connection.last_active, connection.unsent()) {
            show_activity(&connection, Some(connection.unsent()));
        }
        connections.pool.collect(&mut connection.input, &mut connection.reply);
        if connection.is_finished() && self.end_wait(&mut connection) {
            return connections.close(self.engine(), connection);
        }
        self.account(&connection);
        let needs_turn = connection.is_finished() || connection.has_work();
        connections.put_back(connection, needs_turn);
    }

    /// Returns whether a finished connection can close now.
    fn end_wait(&mut self, connection: &mut Connection) -> bool {
        let waiter = connection.session.suspension.as_ref().and_then(|suspension| suspension.waiter.as_ref());
        match waiter.map_or(Ok(true), |waiter| self.withdraw(waiter)) {
            // It was served just now, and can still be told.
            Ok(false) => connection.is_dead,
            Ok(true) => true,
            Err(_) => false,
        }
    }

    fn account(&self, connection: &Connection) {
        let (session, clients) = (&connection.session, &self.engine().services().clients);
        if clients.charge(&session.client, connection.heap_bytes().saturating_sub(connection.lent)) {
            self.env()
                .counters
                .add(Stat::EvictedClients, clients.enforce_limit(self.env().services.budget.client_limit()));
        }
    }
}

/// Shows a connection's state to the others. Returns the time of its last activity and its unsent bytes, as shown.
fn show_activity(connection: &Connection, unsent: Option<usize>) -> (Duration, usize) {
    let mut activity = connection.session.publish_activity();
    (activity.last_active, activity.input_bytes) = (connection.last_active, connection.input.unread().len());
    activity.output_bytes = unsent.unwrap_or(activity.output_bytes);
    (activity.last_active, activity.output_bytes)
}
