//! The memory section.

use settings::Named;

use super::{Fields, hundredths};
use crate::context::Context;
use crate::report::{MemoryReport, Report};

impl Fields {
    /// Also as Redis prints it for people.
    fn add_size(&mut self, name: &str, bytes: usize) {
        self.add(name, bytes);
        match bytes.checked_ilog2().unwrap_or(0) as usize / 10 {
            0 => self.add((name, "_human"), (bytes, 'B')),
            power => {
                let (number, unit) = (bytes as f64 / (1_u64 << (10 * power)) as f64, char::from(b"BKMGTPE"[power]));
                self.add((name, "_human"), (hundredths(number), unit));
            }
        }
    }

    fn add_percent(&mut self, name: &str, part: usize, whole: usize) {
        self.add(name, (hundredths(100.0 * part as f64 / whole.max(1) as f64), '%'));
    }

    fn add_ratio(&mut self, name: &str, of: usize, to: usize) {
        self.add((name, "_ratio"), hundredths(of as f64 / to.max(1) as f64));
        self.add((name, "_bytes"), of as i64 - to as i64);
    }
}

fn scripts(cx: &Context, fields: &mut Fields) {
    let scripts = &cx.server.scripts;
    let (interpreters, cache, catalog) =
        (scripts.interpreter_memory(), scripts.cache.statistics(), scripts.catalog.statistics());
    fields.add_size("used_memory_lua", interpreters);
    fields.add("used_memory_vm_eval", interpreters);
    fields.add("used_memory_scripts_eval", cache.bytes);
    fields.add("number_of_cached_scripts", cache.scripts);
    fields.add("number_of_functions", catalog.functions);
    fields.add("number_of_libraries", catalog.libraries);
    fields.add("used_memory_vm_functions", catalog.interpreter_bytes);
    fields.add_size("used_memory_vm_total", interpreters + catalog.interpreter_bytes);
    fields.add("used_memory_functions", catalog.bytes);
    fields.add_size("used_memory_scripts", cache.bytes + catalog.bytes);
}

pub fn memory(cx: &Context, report: &Report, fields: &mut Fields) {
    let MemoryReport {
        replication,
        used,
        peak,
        startup,
        dataset,
        tables,
        clients,
        allocated,
        active,
        anonymous,
        resident,
    } = report.memory();
    let usage = report.process_usage();
    fields.add_size("used_memory", used);
    fields.add_size("used_memory_rss", resident);
    fields.add_size("used_memory_peak", peak);
    fields.add_percent("used_memory_peak_perc", used, peak);
    fields.add("used_memory_overhead", used.saturating_sub(dataset));
    fields.add("used_memory_startup", startup);
    fields.add("used_memory_dataset", dataset);
    fields.add_percent("used_memory_dataset_perc", dataset, used.saturating_sub(startup));
    fields.add("used_memory_tables", tables);
    fields.add_size("total_system_memory", usage.system_memory);
    scripts(cx, fields);
    fields.add_size("maxmemory", cx.settings().maxmemory);
    fields.add("maxmemory_policy", cx.settings().maxmemory_policy.name());
    fields.add("allocator_allocated", allocated);
    fields.add("allocator_active", active);
    fields.add("allocator_resident", anonymous);
    fields.add("allocator_heap_committed", usage.heap_committed);
    fields.add_ratio("allocator_frag", active, allocated);
    fields.add_ratio("allocator_fragmentation", anonymous, active);
    fields.add_ratio("allocator_rss", anonymous, active);
    fields.add_ratio("rss_overhead", resident, anonymous);
    fields.add_ratio("mem_fragmentation", resident, used);
    fields.add("mem_clients_slaves", replication.lag);
    fields.add("mem_replication_backlog", replication.backlog);
    fields.add("mem_total_replication_buffers", replication.backlog + replication.lag);
    fields.add_zeros(&["mem_not_counted_for_evict", "mem_cluster_links", "mem_aof_buffer"]);
    fields.add("mem_clients_normal", clients);
    fields.add("mem_insight", if cx.settings().insight { report.insight().memory() } else { 0 });
    fields.add("mem_allocator", "mimalloc");
    fields.add("lazyfree_pending_objects", report.sum(|shard| shard.garbage));
    if fields.is_alone {
        fields.add("evicted_keys", report.sum(|shard| shard.stats.evicted_keys));
    }
}
