//! The section about replication. Sentinel reads it, so its names are Redis's.

use replication::ReplicationId;

use super::{Fields, one_line};
use crate::context::Context;
use crate::replication::{LinkState, LinkStatus};
use crate::report::Report;

pub fn replication(cx: &Context, report: &Report, fields: &mut Fields) {
    let (status, settings) = (report.replication(), cx.settings());
    fields.add("role", if status.link.is_some() { "slave" } else { "master" });
    if let Some(link) = &status.link {
        describe_link(link, status.offset, report, fields);
        fields.add("slave_priority", settings.replica_priority);
        fields.add("slave_read_only", u8::from(settings.replica_read_only));
        fields.add("replica_announced", u8::from(settings.replica_announced));
    }
    fields.add("connected_slaves", status.replicas.len());
    if settings.min_replicas_to_write > 0 && settings.min_replicas_max_lag > 0 {
        fields.add("min_slaves_good_slaves", cx.services().replicas.in_touch());
    }
    for (index, replica) in status.replicas.iter().enumerate() {
        let (settings::Address { host, port }, state) = (&replica.address, replica.stage.name());
        let (offset, lag) = (replica.acked, if replica.is_online { replica.lag.as_secs() } else { 0 });
        fields.add(
            format_args!("slave{index}"),
            format_args!("ip={host},port={port},state={state},offset={offset},lag={lag}"),
        );
    }
    fields.add("master_failover_state", status.failover.name());
    fields.add("master_replid", format_args!("{}", status.id));
    fields.add("master_replid2", format_args!("{}", status.previous.map_or(ReplicationId::NONE, |(id, _)| id)));
    fields.add("master_repl_offset", status.offset);
    fields.add("second_repl_offset", status.previous.map_or(-1, |(_, end)| end as i64 + 1));
    fields.add("repl_backlog_active", u8::from(status.first_offset.is_some()));
    fields.add("repl_backlog_size", status.backlog_size);
    fields.add("repl_backlog_first_byte_offset", status.first_offset.map_or(0, |first| first + 1));
    fields.add("repl_backlog_histlen", status.first_offset.map_or(0, |first| status.offset - first));
}

fn describe_link(link: &LinkStatus, offset: u64, report: &Report, fields: &mut Fields) {
    let (is_up, seconds_since) =
        (link.state == LinkState::Connected, |at| report.uptime().saturating_sub(at).as_secs() as i64);
    fields.add("master_host", &*link.primary.host);
    fields.add("master_port", link.primary.port);
    fields.add("master_link_status", if is_up { "up" } else { "down" });
    fields.add("master_last_io_seconds_ago", if is_up { seconds_since(link.heard_at) } else { -1 });
    fields.add("master_sync_in_progress", u8::from(link.state == LinkState::Sync));
    fields.add("slave_read_repl_offset", offset);
    fields.add("slave_repl_offset", offset);
    if link.state == LinkState::Sync {
        fields.add("master_sync_read_bytes", report.persistence().load.loaded_bytes);
        fields.add("master_sync_last_io_seconds_ago", seconds_since(link.heard_at));
    }
    if !is_up {
        fields.add("master_link_down_since_seconds", link.down_since.map_or(-1, seconds_since));
        fields.add("master_link_error", one_line(link.error.as_deref().unwrap_or_default()));
    }
}
