//! Keeps the sampled figures in step with the server.

use std::time::Duration;

use insight::{Conditions, Insight, Prefixes, SCALES};
use services::Env;
use services::diagnostics::Readings;
use services::error::{Error, Result};
use services::stats::Stat;
use settings::Settings;
use store::TABLE_SHARE;

use super::Report;
use crate::context::Context;
use crate::server::Server;

/// Without a limit, the curve is drawn around a power of two that holds the data, and at least this.
const LEAST_ASSUMED_LIMIT: usize = 16 << 20;
/// Below this much data, the tables' and pages' fixed cost says nothing of what a full cache loses to them.
const TELLING_BYTES: usize = 2 << 20;

pub fn insight_of<'a>(cx: &Context<'a>) -> Result<&'a Insight> {
    let is_on = cx.services().settings().insight;
    is_on
        .then_some(&*cx.server.shards.insight)
        .ok_or(Error::Message("insight is off. Turn it on with CONFIG SET insight yes"))
}

pub fn readings(server: &Server) -> Readings {
    let (report, usage) = (Report::new(server), server.services.host.usage());
    let net_bytes = report.total(Stat::NetInputBytes) + report.total(Stat::NetOutputBytes);
    Readings { now: report.now, user_time: usage.user_time, system_time: usage.system_time, net_bytes }
}

/// One loop calls it `hz` times a second, with how long it has slept since.
pub fn oversee_samples(server: &Server, env: &Env, idle: Duration) {
    let (report, hot_keys) = (Report::new(server), &server.services.hot_keys);
    report.inform_insight(env.settings, idle);
    server.past.note(&report);
    if env.settings.insight && !env.settings.metrics_prefixes.is_empty() {
        server.shards.censuses.keep_fresh(&server.shards, env);
    }
    if hot_keys.is_active() && hot_keys.session().and_then(|it| it.until).is_some_and(|until| until <= report.now) {
        hot_keys.stop(readings(server));
    }
}

impl Report<'_> {
    pub(crate) fn inform_insight(&self, settings: &Settings, idle: Duration) {
        if !settings.insight {
            return;
        }
        let (budget, charged) = (&self.server.services.budget, self.sum(|shard| shard.usage.charged()));
        let footprints = self.sum(|shard| shard.dataset() + shard.keys * TABLE_SHARE);
        let efficiency =
            if charged < TELLING_BYTES { 1.0 } else { (footprints as f64 / charged as f64).clamp(0.8, 1.0) };
        let limit = match settings.maxmemory {
            0 => (charged + charged / 4 + LEAST_ASSUMED_LIMIT / 2).next_power_of_two().max(LEAST_ASSUMED_LIMIT),
            limit => limit,
        };
        let limits = SCALES.map(|scale| (limit as f64 * scale) as usize);
        let conditions = Conditions {
            eviction: keyspace::eviction_settings(settings),
            limits,
            rooms: limits.map(|limit| (budget.allowed_under(limit) as f64 * efficiency) as usize),
            refuses_writes: self.refuses_writes(),
        };
        self.server.shards.insight.tick(self.now, idle, &conditions, &settings.metrics_prefixes);
    }

    /// Whether it is full, with nothing that it may evict.
    pub fn refuses_writes(&self) -> bool {
        self.server.services.budget.room() < 0 && self.server.shards.iter().all(|cell| cell.summary.evictable() == 0)
    }

    pub fn insight(&self) -> &Insight {
        &self.server.shards.insight
    }

    /// As of the last count, if there has been one.
    pub fn prefixes(&self) -> Option<Prefixes> {
        self.server.shards.censuses.latest()
    }
}
