//! The engine's report as Prometheus series. `docs/monitoring.md` lists them.

use std::collections::BTreeMap;
use std::time::Duration;

use engine::{ClusterReport, CommandReport, Engine, LinkState, ReplicaStatus, Report, ShardReport, Span, Stat};
use insight::{Cause, Figures, SCALES};
use prometheus::TextEncoder;
use prometheus::proto::MetricType::{self, COUNTER, GAUGE, HISTOGRAM};
use prometheus::proto::{Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily};
use settings::{Named, Settings};

use crate::standbys::{Door, Standbys};

/// A name, its help, and how to get its value.
type Row<T> = (&'static str, &'static str, fn(&T) -> f64);

const BY_SHARD: &[Row<ShardReport>] = &[
    ("keys", "Keys held.", |it| it.keys as f64),
    ("shard_commands_total", "Commands, or single keys of commands, run on the shard.", |it| it.stats.commands as f64),
    ("keyspace_hits_total", "Reads that found their key.", |it| it.stats.hits as f64),
    ("keyspace_misses_total", "Reads that did not find their key.", |it| it.stats.misses as f64),
    ("expired_keys_total", "Keys removed at their deadline.", |it| it.stats.expired_keys as f64),
    ("expired_fields_total", "Hash fields removed at their deadline.", |it| it.stats.expired_fields as f64),
    ("expiry_lag_seconds", "How long the most overdue key has waited.", |it| it.expiry_lag.as_secs_f64()),
    ("expiry_seconds_total", "Time spent on active expiry.", |it| it.stats.expiry_nanos as f64 / 1e9),
    ("evicted_keys_total", "Keys evicted for maxmemory.", |it| it.stats.evicted_keys as f64),
    ("defrag_seconds_total", "Time spent on defragmentation.", |it| it.stats.defrag_nanos as f64 / 1e9),
    ("shard_memory_used_bytes", "The shard's data and tables.", |it| it.usage.charged() as f64),
    ("shard_memory_slice_bytes", "What the shard has claimed of maxmemory.", |it| it.slice as f64),
];

const BY_COMMAND: &[Row<CommandReport>] = &[
    ("commands_total", "Calls that ran.", |it| it.calls as f64),
    ("commands_failed_total", "Calls that ran and gave an error.", |it| it.failed as f64),
    ("commands_rejected_total", "Calls refused before they ran.", |it| it.rejected as f64),
];

const BY_PREFIX: &[Row<Figures>] = &[
    ("prefix_keys", "Keys that begin with the prefix.", |it| it.keys),
    ("prefix_bytes", "Their memory.", |it| it.bytes),
    ("prefix_without_ttl_bytes", "The memory of those without a TTL.", |it| it.bytes_without_ttl),
    ("prefix_hits_total", "Reads that found such a key.", |it| it.hits),
    ("prefix_misses_total", "Reads that did not.", |it| it.misses),
    ("prefix_evictions_total", "Such keys evicted.", |it| it.evictions),
];

const TOTALS: &[(&str, &str, Stat)] = &[
    ("connections_received_total", "Connections accepted.", Stat::ConnectionsReceived),
    ("connections_rejected_total", "Connections refused by maxclients or protected mode.", Stat::ConnectionsRejected),
    ("net_input_bytes_total", "Bytes read from clients.", Stat::NetInputBytes),
    ("net_output_bytes_total", "Bytes written to clients.", Stat::NetOutputBytes),
];

const CLOSED_BY: &[(&str, Stat)] = &[
    ("maxmemory-clients", Stat::EvictedClients),
    ("client-query-buffer-limit", Stat::QueryLimitDisconnections),
    ("client-output-buffer-limit", Stat::OutputLimitDisconnections),
];

/// The latency buckets end at 1 µs times these powers of 4, up to about a second.
const LATENCY_POWERS: std::ops::RangeInclusive<u32> = 0..=10;

#[derive(Default)]
struct Families(Vec<MetricFamily>);

/// Prometheus names counters, and only counters, `_total`.
fn type_of(name: &str) -> MetricType {
    if name.ends_with("_total") { COUNTER } else { GAUGE }
}

fn labelled(labels: &[(&str, &str)]) -> Metric {
    let pairs = labels.iter().map(|&(name, value)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.into());
        pair.set_value(value.into());
        pair
    });
    let mut metric = Metric::default();
    metric.set_label(pairs.collect());
    metric
}

/// It holds the value as either type. Its family says which is shown.
fn sample(labels: &[(&str, &str)], value: f64) -> Metric {
    let (mut metric, mut counter, mut gauge) = (labelled(labels), Counter::default(), Gauge::default());
    counter.set_value(value);
    gauge.set_value(value);
    metric.set_counter(counter);
    metric.set_gauge(gauge);
    metric
}

fn latency(report: &CommandReport) -> Metric {
    let buckets = LATENCY_POWERS.map(|power| {
        let (mut bucket, limit) = (Bucket::default(), Duration::from_micros(4_u64.pow(power)));
        bucket.set_upper_bound(limit.as_micros() as f64 / 1e6);
        bucket.set_cumulative_count(report.latency.count_below(limit));
        bucket
    });
    let (mut metric, mut histogram) = (labelled(&[("command", report.command.name)]), Histogram::default());
    histogram.set_bucket(buckets.collect());
    histogram.set_sample_count(report.latency.count());
    histogram.set_sample_sum(report.time.as_secs_f64());
    metric.set_histogram(histogram);
    metric
}

impl Families {
    fn add_typed(&mut self, name: &str, help: &str, kind: MetricType, metrics: impl IntoIterator<Item = Metric>) {
        let mut family = MetricFamily::default();
        family.set_name(format!("ebbcache_{name}"));
        family.set_help(help.into());
        family.set_field_type(kind);
        family.set_metric(metrics.into_iter().collect());
        self.0.extend((!family.get_metric().is_empty()).then_some(family));
    }

    fn add(&mut self, name: &str, help: &str, metrics: impl IntoIterator<Item = Metric>) {
        self.add_typed(name, help, type_of(name), metrics);
    }

    fn one(&mut self, name: &str, help: &str, value: f64) {
        self.add(name, help, [sample(&[], value)]);
    }

    fn server(&mut self, engine: &Engine, report: &Report, settings: &Settings) {
        let labels = [("version", engine::VERSION), ("maxmemory_policy", settings.maxmemory_policy.name())];
        let usage = crate::allocator::usage();
        self.add("info", "Always 1.", [sample(&labels, 1.0)]);
        self.one("ready", "1 if /readyz succeeds.", engine.unready_reason().is_none().into());
        self.one("uptime_seconds", "Time since the start.", report.uptime().as_secs_f64());
        let times = [("user", usage.user_time), ("system", usage.system_time)];
        self.add(
            "cpu_seconds_total",
            "CPU time.",
            times.map(|(mode, time)| sample(&[("mode", mode)], time.as_secs_f64())),
        );
    }

    fn commands(&mut self, report: &Report, settings: &Settings) {
        let commands = report.commands();
        for (name, help, figure) in BY_COMMAND {
            self.add(name, help, commands.iter().map(|it| sample(&[("command", it.command.name)], figure(it))));
        }
        let timed = commands.iter().filter(|it| settings.latency_tracking && it.latency.count() > 0);
        self.add_typed("command_duration_seconds", "Time in the command's handler.", HISTOGRAM, timed.map(latency));
        // Scripts make up their own codes, which could be key names, so there is no label for the code.
        self.one("error_replies_total", "Error replies.", report.total(Stat::ErrorReplies) as f64);
    }

    fn keys(&mut self, report: &Report) {
        for (name, help, figure) in BY_SHARD {
            self.add(name, help, report.shards.iter().map(|it| sample(&[("shard", &it.id.0.to_string())], figure(it))));
        }
        let databases = report.databases();
        let of = |db: &u16, keys: usize| sample(&[("db", &db.to_string())], keys as f64);
        self.add("db_keys", "Keys in a database.", databases.iter().map(|(db, it)| of(db, it.keys)));
        self.add("db_keys_expiring", "Keys with a TTL.", databases.iter().map(|(db, it)| of(db, it.expiring)));
    }

    fn insight(&mut self, report: &Report, settings: &Settings) {
        let points = report.insight().curve().into_iter().flatten().zip(SCALES);
        let ratios = points.map(|(point, scale)| sample(&[("scale", &scale.to_string())], point.hit_ratio));
        self.add("curve_hit_ratio", "The hit ratio with maxmemory times the scale.", ratios);
        let causes = report.recent(Span::Minute).tally.explain();
        let total = causes.iter().sum::<u64>().max(1) as f64;
        let shares = Cause::ALL.map(|it| sample(&[("cause", it.name())], causes[it as usize] as f64 / total));
        self.add("miss_cause_ratio", "The share of the last minute's misses that had the cause.", shares);
        let mut prefixes = report.prefixes().map(|it| it.named).unwrap_or_default();
        prefixes.retain(|(prefix, _)| settings.metrics_prefixes.iter().any(|named| *named.as_bytes() == **prefix));
        for (name, help, figure) in BY_PREFIX {
            let of = |(prefix, it): &(Box<[u8]>, _)| {
                sample(&[("prefix", &String::from_utf8_lossy(prefix))], figure(it).round())
            };
            self.add(name, help, prefixes.iter().map(of));
        }
    }

    fn memory(&mut self, report: &Report, settings: &Settings) {
        let memory = report.memory();
        for (name, help, bytes) in [
            ("memory_used_bytes", "What counts against maxmemory.", memory.used),
            ("memory_max_bytes", "maxmemory, or 0.", settings.maxmemory),
            ("memory_peak_bytes", "The highest use so far.", memory.peak),
            ("memory_rss_bytes", "Resident memory.", memory.resident),
            ("memory_dataset_bytes", "Keys and values.", memory.dataset),
            ("memory_tables_bytes", "Hash and expires tables.", memory.tables),
            ("memory_fragmented_bytes", "Free slots in the store's pages.", memory.active - memory.allocated),
            ("memory_clients_bytes", "Connections and their buffers.", memory.clients),
        ] {
            self.one(name, help, bytes as f64);
        }
        self.one(
            "memory_fragmentation_ratio",
            "Resident over used memory.",
            memory.resident as f64 / memory.used.max(1) as f64,
        );
    }

    fn clients(&mut self, report: &Report, settings: &Settings) {
        let clients = report.clients();
        for (name, help, figure) in [
            ("connected_clients", "Open connections.", clients.connected),
            ("max_clients", "maxclients.", settings.maxclients),
            ("blocked_clients", "Clients that wait for a key or a pause.", clients.blocked),
            ("pubsub_clients", "Clients with subscriptions.", clients.subscribers),
            ("client_max_input_buffer_bytes", "The most that one client has sent and not run.", clients.largest_input),
            ("client_max_output_buffer_bytes", "The most that one client has not read.", clients.largest_output),
        ] {
            self.one(name, help, figure as f64);
        }
        TOTALS.iter().for_each(|&(name, help, stat)| self.one(name, help, report.total(stat) as f64));
        let closed = CLOSED_BY.iter().map(|&(limit, stat)| sample(&[("limit", limit)], report.total(stat) as f64));
        self.add("clients_closed_total", "Clients closed for passing a limit.", closed);
    }

    fn cluster(&mut self, cluster: &ClusterReport) {
        let (progress, both) =
            (&cluster.progress, |a, b| [sample(&[("direction", "in")], a), sample(&[("direction", "out")], b)]);
        self.one("cluster_slots", "Slots that its cache owns.", cluster.slots as f64);
        self.one(
            "cluster_slots_to_move",
            "Slots of the whole cluster that have yet to move.",
            progress.slots_to_move as f64,
        );
        let moving = both(cluster.slots_importing as f64, cluster.slots_exporting as f64);
        self.add("cluster_slots_moving", "Slots that it is importing or exporting.", moving);
        let moved = both(progress.slots_imported as f64, progress.slots_exported as f64);
        self.add("cluster_slots_moved_total", "Slots that it has imported or exported.", moved);
        self.one("cluster_moves_cancelled_total", "Its moves that were cancelled.", progress.moves_cancelled as f64);
        self.one(
            "cluster_stray_keys",
            "Keys of other caches' slots that it has yet to remove.",
            progress.stray_keys as f64,
        );
    }

    fn replication(&mut self, report: &Report) {
        let status = report.replication();
        let role = if status.link.is_some() { "replica" } else { "primary" };
        self.add("replication_role", "Always 1.", [sample(&[("role", role)], 1.0)]);
        let is_up = status.link.map(|link| sample(&[], (link.state == LinkState::Connected).into()));
        self.add("replication_link_up", "On a replica, 1 while it applies its primary's stream.", is_up);
        self.one("replication_offset_bytes", "The end of the replication stream.", status.offset as f64);
        self.one(
            "replication_backlog_bytes",
            "The memory that holds the stream.",
            (status.memory.backlog + status.memory.lag) as f64,
        );
        // A replica that has just come back may still be there a second time, and only the newer counts.
        let online: BTreeMap<_, _> =
            status.replicas.iter().filter(|it| it.is_online).map(|it| (it.address.to_string(), it)).collect();
        self.one("replication_replicas", "Replicas that are past their full sync.", online.len() as f64);
        let each = |figure: &dyn Fn(&ReplicaStatus) -> f64| {
            Vec::from_iter(online.iter().map(|(name, it)| sample(&[("replica", name)], figure(it))))
        };
        self.add(
            "replication_lag_bytes",
            "What a replica has not acknowledged.",
            each(&|it| status.offset_to_await.saturating_sub(it.acked) as f64),
        );
        self.add(
            "replication_lag_seconds",
            "The time since a replica last acknowledged.",
            each(&|it| it.lag.as_secs_f64()),
        );
        let syncs = [("full", status.syncs.full), ("partial", status.syncs.partial), ("refused", status.syncs.refused)];
        self.add(
            "replication_syncs_total",
            "Syncs given, and partial ones refused.",
            syncs.map(|(kind, count)| sample(&[("kind", kind)], count as f64)),
        );
    }

    fn failover(&mut self, standbys: &Standbys) {
        let view = standbys.view().clone();
        let (epoch, count) = view.record.map_or((0, 0), |record| (record.epoch, record.standbys.len()));
        for (name, help, value) in [
            ("failover_serving", "1 while this copy serves as the primary.", (view.door == Door::Open).into()),
            ("failover_standbys", "Standbys that the Lease records as in sync.", count as f64),
            ("failover_epoch", "Counts the changes of primary.", epoch.into()),
        ] {
            self.add(name, help, [sample(&[("cache", standbys.lease())], value)]);
        }
    }

    fn snapshots(&mut self, report: &Report) {
        let status = report.persistence();
        let took = status.last_duration.unwrap_or_default().as_secs_f64();
        self.one("loading", "1 while a snapshot loads.", status.is_loading.into());
        self.one("snapshot_in_progress", "1 while a snapshot is written.", status.current_duration.is_some().into());
        self.one("snapshots_total", "Snapshots saved.", status.saves as f64);
        self.one("snapshot_failures_total", "Snapshots that failed.", status.failures as f64);
        self.one("snapshot_last_failed", "1 if the last snapshot failed.", status.last_error.is_some().into());
        self.one("snapshot_last_duration_seconds", "How long the last snapshot took.", took);
        self.one("snapshot_last_timestamp_seconds", "The last save, or the start.", (status.last_save.0 / 1000) as f64);
        self.one("snapshot_unsaved_changes", "Changes since the last save.", status.changes_since_save as f64);
    }
}

pub fn render(engine: &Engine, standbys: Option<&Standbys>) -> String {
    let (mut families, report, settings) = (Families::default(), engine.report(), engine.settings());
    families.server(engine, &report, &settings);
    families.commands(&report, &settings);
    families.keys(&report);
    if settings.insight {
        families.insight(&report, &settings);
    }
    families.memory(&report, &settings);
    families.clients(&report, &settings);
    families.snapshots(&report);
    families.replication(&report);
    standbys.into_iter().for_each(|standbys| families.failover(standbys));
    report.cluster().into_iter().for_each(|cluster| families.cluster(&cluster));
    TextEncoder::new().encode_to_string(&families.0).expect("every family has a name and a sample")
}
