//! A shard loop, less its waiting: the host only calls [`Worker::turn`] and [`Worker::poll`] in turn.

use std::time::Duration;

use keyspace::snapshots::Stopping;
use services::{Conditions, Poller, ShardId};

use crate::background::{self, Background};
use crate::connections::Connections;
use crate::dispatch::Dispatcher;
use crate::engine::Engine;
use crate::runner::Runner;

/// How often the queue for memory is looked at while nothing else happens.
const QUEUE_RECHECK: Duration = Duration::from_millis(5);

pub struct Worker<'e> {
    runner: Runner<'e>,
    dispatcher: Dispatcher,
    connections: Connections,
    background: Background,
    /// Once the server is stopping, the uptime at which unsent replies are given up.
    stop_by: Option<Duration>,
    /// It has served its last request, and stays only for the last snapshot.
    is_drained: bool,
    /// The bytes of requests and freed buffers so far, when it last measured the process.
    measured_at: usize,
}

impl<'e> Worker<'e> {
    pub fn new(engine: &'e Engine, home: ShardId, poller: Box<dyn Poller>) -> Self {
        let (runner, connections) = (Runner::new(engine, home), Connections::new(home, poller));
        let (dispatcher, background) = Default::default();
        Self { runner, dispatcher, connections, background, stop_by: None, is_drained: false, measured_at: 0 }
    }

    /// Serves one batch and does a slice of background work. Returns how long the loop may now wait for news, or
    /// `None` when it has ended.
    pub fn turn(&mut self) -> Option<Duration> {
        let Self { runner, dispatcher, connections, .. } = self;
        let (services, uptime) = (runner.services(), runner.uptime());
        let handle = &services.loops[runner.home.index()];
        connections.attend(&runner.env(), uptime);
        if self.stop_by.is_none() && services.conditions().contains(Conditions::STOPPING) {
            self.stop_by = Some(uptime + Duration::from_secs(services.settings().shutdown_timeout));
            connections.schedule_all();
        }
        let is_busy = dispatcher.turn(runner, connections, !self.is_drained, uptime) | runner.take_has_run_parts();
        if self.stop_by.is_some() && self.may_end(uptime) {
            handle.step_away();
            return None;
        }
        self.measure_after_heavy_traffic();
        let Self { runner, dispatcher, connections, background, .. } = self;
        let mut wake_at = background.run(runner, dispatcher, connections, uptime, is_busy);
        if services.budget.queue.has_waiters() {
            services.budget.queue.call_waiters(uptime);
            wake_at = wake_at.min(uptime + QUEUE_RECHECK);
        }
        runner.run_inbox();
        let wake_at = connections.next_timeout().filter(|_| !self.is_drained).map_or(wake_at, |at| at.min(wake_at));
        let wait = wake_at.saturating_sub(uptime).min(dispatcher.patience(runner));
        let has_work = connections.has_work() && !self.is_drained;
        Some(if !wait.is_zero() && !has_work && handle.doze() { wait } else { Duration::ZERO })
    }

    /// Waits up to `wait` for news of the connections. Returns whether there was any, or a wake-up. If so, the loop must
    /// take a turn before it waits again.
    pub fn poll(&mut self, wait: Duration) -> bool {
        if wait.is_zero() || self.runner.home.index() != 0 {
            return self.connections.poll(wait);
        }
        let (start, has_news) = (self.runner.uptime(), self.connections.poll(wait));
        self.background.idle += self.runner.uptime() - start;
        has_news
    }

    /// Whether its last two batches were each one request of the same connection.
    #[inline]
    pub fn has_lone_client(&self) -> bool {
        self.dispatcher.has_lone_client
    }

    fn may_end(&mut self, uptime: Duration) -> bool {
        let server = &self.runner.engine.server;
        if !self.is_drained && (self.connections.is_empty() || self.stop_by.is_some_and(|stop_by| uptime >= stop_by)) {
            self.is_drained = true;
            server.snapshots.note_drained();
            server.services.ring_all();
        }
        if !self.is_drained {
            return false;
        }
        let step = server.snapshots.next_step_of_stopping(&self.runner.env(), server.shards.changes());
        // Only one loop may decide this, or a second could begin another once the first has ended.
        self.dispatcher.wants_snapshot = step == Stopping::BeginLastSnapshot && self.runner.home.index() == 0;
        step == Stopping::End
    }

    /// Between two cycles, much of the cache could be replaced or read, and the allocator keep what was freed.
    fn measure_after_heavy_traffic(&mut self) {
        let limit = self.runner.services().budget.limit();
        let traffic = self.dispatcher.bytes_served + self.runner.env().local.meter.freed();
        if limit > 0 && traffic - self.measured_at > (limit / 256).max(256 << 10) {
            self.measured_at = traffic;
            background::measure(self.runner.engine);
        }
    }
}
