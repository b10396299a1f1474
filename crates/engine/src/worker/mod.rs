//! A shard loop, less its waiting: each backend only calls [`Worker::turn`] and [`Worker::poll`] in turn.

mod admission;
mod batch;
mod buffers;
mod connection;
mod connections;
mod direct;
mod dispatch;
mod reclaim;
mod runner;
mod split;
mod upkeep;

use std::time::Duration;

pub(crate) use batch::Batch;
pub(crate) use connections::Connections;
use dispatch::Dispatcher;
use keyspace::snapshots::Stopping;
pub(crate) use runner::Runner;
use upkeep::Upkeep;

use crate::{Engine, Poller, ShardId};
use services::Conditions;

/// How often a loop that serves nobody looks whether it still has to wait.
const RECHECK: Duration = Duration::from_millis(10);

pub struct Worker<'e> {
    dispatcher: Dispatcher<'e>,
    connections: Connections,
    upkeep: Upkeep,
    /// Once the server is stopping, the uptime at which unsent replies are given up.
    stop_by: Option<Duration>,
    /// It has served its last request, and stays only for the last snapshot.
    is_drained: bool,
    /// The uptime since which it has held off its clients, for a snapshot's file to catch up.
    held_since: Option<Duration>,
}

impl<'e> Worker<'e> {
    pub fn new(engine: &'e Engine, home: ShardId, poller: Box<dyn Poller>) -> Self {
        let (dispatcher, connections) = (Dispatcher::new(engine, home), Connections::new(home, poller));
        Self { dispatcher, connections, upkeep: Upkeep::default(), stop_by: None, is_drained: false, held_since: None }
    }

    /// Serves one batch and does a slice of background work. Returns how long the loop may now wait for news, or
    /// `None` when it has ended.
    pub fn turn(&mut self) -> Option<Duration> {
        let (engine, home) = (self.dispatcher.runner.engine(), self.dispatcher.runner.home());
        let uptime = engine.services().host.uptime();
        self.connections.attend(engine, uptime);
        if self.stop_by.is_none() && engine.services().conditions().contains(Conditions::STOPPING) {
            self.stop_by = Some(uptime + Duration::from_secs(engine.settings().shutdown_timeout));
            self.connections.schedule_all();
        }
        if self.is_held(uptime) {
            return Some(if engine.services().loops[home.index()].doze() { RECHECK } else { Duration::ZERO });
        }
        let is_busy = self.has_work() && self.dispatcher.serve(&mut self.connections, uptime);
        if !self.is_drained && self.stop_by.is_some_and(|stop_by| self.connections.is_empty() || uptime >= stop_by) {
            self.is_drained = true;
            engine.server.snapshots.note_drained();
            engine.services().ring_all();
        }
        if self.is_drained && self.may_end() {
            return None;
        }
        self.measure_after_heavy_traffic();
        let upkeep_at = self.upkeep.run(&mut self.dispatcher.runner, &mut self.connections, uptime, is_busy);
        let wait = self.connections.next_timeout().map_or(upkeep_at, |at| at.min(upkeep_at)).saturating_sub(uptime);
        let may_sleep = !wait.is_zero() && !self.has_work() && engine.services().loops[home.index()].doze();
        Some(if may_sleep { wait } else { Duration::ZERO })
    }

    /// Waits up to `wait` for news of the connections. Returns whether there was any, or a wake-up. If so, the loop must
    /// take a turn before it waits again.
    pub fn poll(&mut self, wait: Duration) -> bool {
        self.connections.poll(wait)
    }

    fn may_end(&mut self) -> bool {
        let runner = &mut self.dispatcher.runner;
        let server = &runner.engine().server;
        let step = server.snapshots.next_step_of_stopping(&runner.env(), server.shards.changes());
        // Only one loop may decide this, or a second could begin another once the first has ended.
        if step == Stopping::BeginLastSnapshot && runner.home().index() == 0 {
            upkeep::begin_snapshot(runner);
        }
        step == Stopping::End
    }

    fn has_work(&self) -> bool {
        self.connections.has_work() && !self.is_drained && self.held_since.is_none()
    }

    /// Whether to change nothing for now, because too many old values are waiting to be written to a snapshot.
    #[inline]
    fn is_held(&mut self, uptime: Duration) -> bool {
        let pipe = &self.dispatcher.runner.engine().server.snapshots.pipe;
        self.held_since = pipe.is_full().then(|| self.held_since.unwrap_or(uptime));
        self.held_since.inspect(|&since| pipe.limit_hold(uptime - since)).is_some()
    }

    /// Between two cycles, fast writers could replace much of the cache, and the allocator keep what they freed.
    fn measure_after_heavy_traffic(&mut self) {
        let engine = self.dispatcher.runner.engine();
        let limit = engine.services().budget.limit();
        if limit > 0 && self.dispatcher.bytes_served > (limit / 256).max(256 << 10) {
            self.dispatcher.bytes_served = 0;
            upkeep::measure(engine);
        }
    }
}
