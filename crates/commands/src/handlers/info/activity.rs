//! The sections about commands and keys.

use super::fields::Text;
use super::{Decimal, Fields, hundredths};
use crate::context::Context;
use crate::report::{CommandReport, Report};
use insight::Cause;
use keyspace::{ShardReport, ShardStats};
use services::stats::Stat;

pub fn stats(cx: &Context, report: &Report, fields: &mut Fields) {
    let ([commands, input, output], [channels, patterns, shard_channels]) = (report.rates(), report.topics());
    let sum = |figure: fn(&ShardStats) -> u64| report.sum(|shard| figure(&shard.stats));
    fields.add("total_commands_processed", report.total_commands());
    Stat::ALL.into_iter().for_each(|(stat, name)| fields.add(name, report.total(stat)));
    fields.add("instantaneous_ops_per_sec", commands.round() as u64);
    fields.add("instantaneous_input_kbps", hundredths(input / 1024.0));
    fields.add("instantaneous_output_kbps", hundredths(output / 1024.0));
    fields.add("expired_keys", sum(|stats| stats.expired_keys));
    fields.add("expired_subkeys", sum(|stats| stats.expired_fields));
    fields.add("expired_time_cap_reached_count", sum(|stats| stats.expiry_cut_short));
    fields.add("expire_cycle_cpu_milliseconds", sum(|stats| stats.expiry_nanos) / 1_000_000);
    fields
        .add("expiry_lag_ms", report.shards.iter().map(|shard| shard.expiry_lag).max().unwrap_or_default().as_millis());
    fields.add("evicted_keys", sum(|stats| stats.evicted_keys));
    fields.add("budget_moves", sum(|stats| stats.budget_moves));
    fields.add("keyspace_hits", sum(|stats| stats.hits));
    fields.add("keyspace_misses", sum(|stats| stats.misses));
    if cx.settings().insight {
        for (cause, misses) in Cause::ALL.into_iter().zip(report.insight().misses().explain()) {
            fields.add(("keyspace_misses_", cause.name()), misses);
        }
        let (keys, accesses) = report.insight().sample_shares();
        for (name, share) in [("insight_keys_sampled", keys), ("insight_accesses_sampled", accesses)] {
            fields.add(name, Decimal::<6>((share * 1e6).round() as u64));
        }
    }
    let syncs = report.replication().syncs;
    fields.add("sync_full", syncs.full);
    fields.add("sync_partial_ok", syncs.partial);
    fields.add("sync_partial_err", syncs.refused);
    fields.add("total_net_repl_output_bytes", syncs.sent_bytes);
    fields.add("replica_overflows", syncs.overflows);
    fields.add("pubsub_channels", channels);
    fields.add("pubsub_patterns", patterns);
    fields.add("pubsubshard_channels", shard_channels);
    fields.add("active_defrag_hits", sum(|stats| stats.defrag_steps));
    fields.add("total_active_defrag_time", sum(|stats| stats.defrag_nanos) / 1_000_000);
    fields.add("evicted_scripts", cx.server.scripts.cache.statistics().evicted);
    fields.add("tracking_total_keys", cx.services().tracking.keys());
    fields.add("tracking_total_items", report.sum(|shard| shard.tracked_reads));
    fields.add("tracking_total_prefixes", cx.services().tracking.prefixes());
    for (reason, total) in
        ["auth", "cmd", "key", "channel", "db"].into_iter().zip(cx.services().access.journal.lock().totals)
    {
        fields.add(("acl_access_denied_", reason), total);
    }
    fields.add_zeros(&[
        "latest_fork_usec",
        "total_forks",
        "instantaneous_input_repl_kbps",
        "instantaneous_output_repl_kbps",
        "migrate_cached_sockets",
        "slave_expires_tracked_keys",
        "unexpected_error_replies",
        "io_threaded_reads_processed",
        "io_threaded_writes_processed",
    ]);
}

pub fn commandstats(_: &Context, report: &Report, fields: &mut Fields) {
    for CommandReport { command, calls, time, rejected, failed, .. } in report.commands() {
        let (micros, each) = (time.as_micros(), hundredths(time.as_secs_f64() * 1e6 / calls.max(1) as f64));
        fields.add(
            ("cmdstat_", command.name),
            format_args!(
                "calls={calls},usec={micros},usec_per_call={each},rejected_calls={rejected},failed_calls={failed}"
            ),
        );
    }
}

pub fn errorstats(_: &Context, report: &Report, fields: &mut Fields) {
    for (code, count) in report.errors() {
        let code = code.replace(|letter: char| letter.is_control() || "#:".contains(letter), "_");
        fields.add(format_args!("errorstat_{code}"), format_args!("count={count}"));
    }
}

pub fn unknown_commands(_: &Context, report: &Report, fields: &mut Fields) {
    for (name, calls) in report.unknown_commands() {
        fields.add(format_args!("unknowncmd_{name}"), format_args!("calls={calls}"));
    }
}

pub fn latencystats(cx: &Context, report: &Report, fields: &mut Fields) {
    let (is_tracking, percentiles) = (cx.settings().latency_tracking, &cx.settings().latency_tracking_info_percentiles);
    let labels: Vec<_> = percentiles.iter().map(|percent| format!(",p{percent}=")).collect();
    for CommandReport { command, latency, .. } in report.commands() {
        if is_tracking && latency.count() > 0 && !percentiles.is_empty() {
            let mut figures = String::with_capacity(64);
            for (label, &percent) in labels.iter().zip(percentiles) {
                (&**label, Decimal::<3>(latency.percentile(percent).as_nanos() as u64)).write(&mut figures);
            }
            fields.add(("latency_percentiles_usec_", command.name), &figures[1..]);
        }
    }
}

pub fn shards(_: &Context, report: &Report, fields: &mut Fields) {
    for ShardReport { id, keys, usage, slice, stats, expiry_lag, .. } in &report.shards {
        let ShardStats { commands, own_commands, hits, misses, expired_keys, evicted_keys, .. } = stats;
        let share = Decimal::<3>((1e3 * *own_commands as f64 / (*commands).max(1) as f64).round() as u64);
        let (memory, lag) = (usage.charged(), expiry_lag.as_millis());
        fields.add(
            format_args!("shard{}", id.0),
            format_args!(
                "keys={keys},used_memory={memory},slice={slice},commands={commands},expiry_lag_ms={lag},hits={hits},\
                 misses={misses},expired_keys={expired_keys},evicted_keys={evicted_keys},owner_share={share}"
            ),
        );
    }
}

pub fn keyspace(_: &Context, report: &Report, fields: &mut Fields) {
    for (db, stats) in report.databases() {
        let (keys, expiring, with_fields) = (stats.keys, stats.expiring, stats.with_field_deadline);
        let ttl = (stats.deadline_sum / expiring.max(1) as i128 - i128::from(report.now.0)).max(0);
        fields.add(
            format_args!("db{db}"),
            format_args!("keys={keys},expires={expiring},avg_ttl={ttl},subexpiry={with_fields}"),
        );
    }
}
