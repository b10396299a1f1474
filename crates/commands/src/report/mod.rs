//! The server's figures, gathered in one place for INFO, MEMORY and the metrics.

mod cluster;
mod memory;
mod process;
mod recent;
mod sampling;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub use cluster::ClusterReport;
use keyspace::snapshots::Persistence;
use keyspace::{Keyspace, ShardReport};
pub use memory::MemoryReport;
pub use process::ProcessFigures;
pub use recent::{Activity, Past, Span};
pub use sampling::{insight_of, oversee_samples, readings};
use services::cluster::View;
use services::diagnostics::{Distribution, Rates};
use services::spec::{Spec, Topic};
use services::stats::Stat;
use services::{Conditions, ProcessUsage};
use store::{DbStats, UnixMillis};

use crate::server::Server;

/// A shard whose loop has not been through its cycle for this long counts as stalled.
const STALL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct ClientsReport {
    pub connected: usize,
    /// Waiting for a key, or for a pause to end.
    pub blocked: usize,
    pub subscribers: usize,
    pub watching: usize,
    pub largest_input: usize,
    pub largest_output: usize,
}

pub struct CommandReport {
    pub command: &'static Spec,
    pub calls: u64,
    pub time: Duration,
    pub rejected: u64,
    pub failed: u64,
    pub latency: Distribution,
}

/// The shards' figures. The methods read the rest of the server as it is when they are called.
pub struct Report<'e> {
    server: &'e Server,
    pub now: UnixMillis,
    pub shards: Vec<ShardReport>,
}

impl<'e> Report<'e> {
    /// It includes every command that has been answered, and never waits for a shard.
    pub fn new(server: &'e Server) -> Self {
        let now = server.services.wall_millis();
        let shards = server.shards.iter().map(|cell| {
            let overdue = now.0.saturating_sub(cell.summary.due_at().0).max(0) as u64;
            let last = cell.report.lock().clone();
            ShardReport { expiry_lag: Duration::from_millis(if last.keys > 0 { overdue } else { 0 }), ..last }
        });
        Self { server, now, shards: shards.collect() }
    }

    /// The same, with all that has happened under the caller's leases.
    pub fn exact(server: &'e Server, keys: &Keyspace) -> Self {
        keys.shards
            .iter()
            .for_each(|shard| server.shards.cell(shard.id).report.lock().update(shard, shard.store.usage()));
        Self::new(server)
    }

    /// Why a new client would not be served now.
    pub fn unready_reason(&self) -> Option<&'static str> {
        let (conditions, uptime) = (self.server.services.conditions(), self.uptime());
        let is_stalled = self
            .server
            .shards
            .iter()
            .any(|cell| uptime.saturating_sub(Duration::from_millis(cell.cycled_at.load(Relaxed))) > STALL);
        let reasons = [
            (conditions.contains(Conditions::STOPPING), "stopping"),
            (conditions.contains(Conditions::LOADING), "loading a snapshot"),
            (conditions.contains(Conditions::BUSY), "busy with a script"),
            (self.server.services.clients.count() >= self.server.services.settings().maxclients, "at maxclients"),
            (self.is_outside_cluster(), "not in the cluster's map"),
            (is_stalled, "a shard is stalled"),
        ];
        reasons.into_iter().find_map(|(holds, reason)| holds.then_some(reason)).or_else(|| {
            match self.server.services.host.is_ready_for_its_role() {
                Some(is_ready) => (!is_ready).then_some("neither the primary nor a standby in sync"),
                None => self.server.replication().unready_reason(),
            }
        })
    }

    pub fn replication(&self) -> crate::replication::Status {
        self.server.replication().status()
    }

    /// A standby is ready whatever the map says, or a rollout that turns cluster mode on could never reach the primary.
    fn is_outside_cluster(&self) -> bool {
        let (services, is_inside) = (&self.server.services, |view: &View| view.is_primary && view.map.is_founded());
        !services.replicas.is_replica() && services.cluster.as_ref().is_some_and(|cluster| !is_inside(&cluster.view()))
    }

    /// `None` outside cluster mode.
    pub fn cluster(&self) -> Option<ClusterReport> {
        self.server.services.cluster.as_deref().map(ClusterReport::new)
    }

    pub fn sum<T: std::iter::Sum>(&self, figure: impl Fn(&ShardReport) -> T) -> T {
        self.shards.iter().map(figure).sum()
    }

    pub fn uptime(&self) -> Duration {
        self.server.services.host.uptime()
    }

    pub fn process_usage(&self) -> ProcessUsage {
        self.server.process.usage(&*self.server.services.host)
    }

    pub fn total(&self, stat: Stat) -> u64 {
        self.server.services.counters.iter().map(|counters| counters.get(stat)).sum()
    }

    pub fn total_commands(&self) -> u64 {
        self.server.services.counters.iter().map(|counters| counters.calls()).sum()
    }

    pub fn rates(&self) -> Rates {
        let loops = self.server.services.counters.iter().map(|counters| counters.rates.lock().rates());
        loops.fold([0.0; 3], |total, rates| std::array::from_fn(|index| total[index] + rates[index]))
    }

    pub fn persistence(&self) -> Persistence {
        self.server.snapshots.status(&self.server.services, self.sum(|shard| shard.changes))
    }

    /// The numbers of channels, patterns and shard channels that have subscribers.
    pub fn topics(&self) -> [usize; 3] {
        Topic::ALL.map(|topic| self.server.services.pubsub.count(topic))
    }

    /// Those that have keys, by number.
    pub fn databases(&self) -> BTreeMap<u16, DbStats> {
        let mut databases = BTreeMap::<_, DbStats>::new();
        for (db, stats) in self.shards.iter().flat_map(|shard| &shard.databases) {
            let total = databases.entry(db.0).or_default();
            total.keys += stats.keys;
            total.expiring += stats.expiring;
            total.with_field_deadline += stats.with_field_deadline;
            total.deadline_sum += stats.deadline_sum;
        }
        databases
    }

    pub fn clients(&self) -> ClientsReport {
        let blocked = self.server.blocked.count()
            + self.server.services.pause.waiting()
            + self.server.services.replicas.waiting();
        let mut report = ClientsReport { blocked, ..ClientsReport::default() };
        for activity in self.server.services.clients.list().iter().map(|client| client.activity.lock()) {
            report.connected += usize::from(activity.party != services::clients::Party::Replica);
            report.subscribers += usize::from(activity.is_subscriber());
            report.watching += usize::from(activity.watched > 0);
            report.largest_input = report.largest_input.max(activity.input_bytes);
            report.largest_output = report.largest_output.max(activity.output_bytes);
        }
        report
    }

    /// Those that have been called or refused, by name.
    pub fn commands(&self) -> Vec<CommandReport> {
        self.commands_where(|_| true)
    }

    pub fn commands_where(&self, is_wanted: impl Fn(&Spec) -> bool) -> Vec<CommandReport> {
        let is_used = |command: &&Spec| {
            let mut loops = self.server.services.counters.iter().map(|counters| &counters.commands[command.index]);
            loops.any(|it| it.calls.get() + it.rejected.get() + it.failed.get() > 0) && is_wanted(command)
        };
        let report = |command: &'static Spec| {
            let loops = || self.server.services.counters.iter().map(|counters| &counters.commands[command.index]);
            CommandReport {
                command,
                calls: loops().map(|it| it.calls.get()).sum(),
                time: Duration::from_nanos(loops().map(|it| it.nanos.get()).sum()),
                rejected: loops().map(|it| it.rejected.get()).sum(),
                failed: loops().map(|it| it.failed.get()).sum(),
                latency: Distribution::of(loops().map(|it| &it.latency)),
            }
        };
        self.server.services.access.specs.iter().copied().filter(is_used).map(report).collect()
    }

    /// The calls of commands that do not exist, by name.
    pub fn unknown_commands(&self) -> BTreeMap<String, u64> {
        let mut commands = BTreeMap::new();
        for counters in &self.server.services.counters {
            for (name, calls) in counters.unknown_commands.lock().iter() {
                *commands.entry(String::from_utf8_lossy(name).into()).or_default() += calls;
            }
        }
        commands
    }

    /// The number of error replies with each code.
    pub fn errors(&self) -> BTreeMap<Box<str>, u64> {
        let mut errors = BTreeMap::new();
        for (code, count) in self.server.services.counters.iter().flat_map(|counters| counters.errors.lock().clone()) {
            *errors.entry(code).or_default() += count;
        }
        errors
    }
}
