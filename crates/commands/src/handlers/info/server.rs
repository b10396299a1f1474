//! The sections about the process and its clients.

use std::sync::LazyLock;

use sha2::{Digest, Sha256};

use super::{Decimal, Fields, one_line};
use crate::context::Context;
use crate::report::Report;
use services::clients::Held;
use services::{REDIS_VERSION, VERSION};

static BUILD_ID: LazyLock<String> = LazyLock::new(|| hex::encode(Sha256::digest(VERSION)));

/// Forty hexadecimal digits that stay the same until the server ends, and do not give its seed away.
fn random_id(cx: &Context, purpose: &str) -> String {
    hex::encode(&Sha256::digest(format!("{purpose} {}", cx.services().seed))[..20])
}

pub fn server(cx: &Context, report: &Report, fields: &mut Fields) {
    let (host, settings, uptime) = (&cx.services().host, cx.settings(), report.uptime().as_secs());
    fields.add("redis_version", REDIS_VERSION);
    fields.add("ebbcache_version", VERSION);
    fields.add("redis_git_sha1", "00000000");
    fields.add("redis_git_dirty", 0);
    fields.add("redis_build_id", &BUILD_ID[..16]);
    fields.add("gcc_version", "0.0.0");
    fields.add("redis_mode", cx.server.mode());
    fields.add("arch_bits", usize::BITS);
    host.facts().into_iter().for_each(|(name, value)| fields.add(name, one_line(value)));
    fields.add("shards", report.shards.len());
    fields.add("run_id", random_id(cx, "run"));
    fields.add("tcp_port", if settings.port == 0 { settings.tls_port } else { settings.port });
    fields.add("server_time_usec", host.wall_time().as_micros());
    fields.add("uptime_in_seconds", uptime);
    fields.add("uptime_in_days", uptime / 86_400);
    fields.add("lru_clock", host.wall_time().as_secs() % (1 << 24));
    fields.add("io_threads_active", 0);
    fields.add("hz", settings.hz);
    fields.add("configured_hz", settings.hz);
    fields.add("config_file", settings.config_file.as_ref().map(|path| one_line(path.display())).unwrap_or_default());
}

pub fn clients(cx: &Context, report: &Report, fields: &mut Fields) {
    let (clients, pause) = (report.clients(), cx.services().pause.held());
    fields.add("connected_clients", clients.connected);
    fields.add("cluster_connections", 0);
    fields.add("maxclients", cx.settings().maxclients);
    fields.add("client_recent_max_input_buffer", clients.largest_input);
    fields.add("client_recent_max_output_buffer", clients.largest_output);
    fields.add("blocked_clients", clients.blocked);
    fields.add("clients_waiting_for_memory", cx.services().budget.queue.waiters());
    fields.add("tracking_clients", cx.services().tracking.clients());
    fields.add("pubsub_clients", clients.subscribers);
    fields.add("watching_clients", clients.watching);
    fields.add("total_watched_keys", report.sum(|shard| shard.watched_keys));
    fields.add("total_blocking_keys", report.sum(|shard| shard.blocking_keys));
    fields.add("total_blocking_keys_on_nokey", report.sum(|shard| shard.blocking_keys_minding_loss));
    fields.add("paused_actions", pause.map_or("none", |(held, _)| if held == Held::Writes { "write" } else { "all" }));
    let left = pause.map(|(_, until)| until.saturating_sub(report.uptime())).unwrap_or_default();
    fields.add("paused_timeout_milliseconds", left.as_millis());
}

pub fn persistence(_: &Context, report: &Report, fields: &mut Fields) {
    report.persistence().fields(report.now).into_iter().for_each(|(name, value)| fields.add(name, value));
    fields.add_zeros(&[
        "current_cow_peak",
        "current_cow_size",
        "current_cow_size_age",
        "current_fork_perc",
        "aof_rewrite_scheduled",
        "aof_rewrites",
        "aof_rewrites_consecutive_failures",
        "aof_last_cow_size",
        "module_fork_in_progress",
        "module_fork_last_cow_size",
    ]);
    fields.add("aof_last_rewrite_time_sec", -1);
    fields.add("aof_current_rewrite_time_sec", -1);
    fields.add("aof_last_bgrewrite_status", "ok");
    fields.add("aof_last_write_status", "ok");
}

pub fn cpu(_: &Context, report: &Report, fields: &mut Fields) {
    let usage = report.process_usage();
    let seconds = |time: std::time::Duration| Decimal::<6>(time.as_micros() as u64);
    fields.add("used_cpu_sys", seconds(usage.system_time));
    fields.add("used_cpu_user", seconds(usage.user_time));
    fields.add("used_cpu_sys_children", "0.000000");
    fields.add("used_cpu_user_children", "0.000000");
}

pub fn cluster(_: &Context, report: &Report, fields: &mut Fields) {
    let cluster = report.cluster();
    fields.add("cluster_enabled", u8::from(cluster.is_some()));
    cluster.into_iter().flat_map(|cluster| cluster.fields()).for_each(|(name, value)| fields.add(name, value));
}
