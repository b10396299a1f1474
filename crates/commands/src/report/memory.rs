//! Where the memory goes.

use super::Report;

/// In bytes.
pub struct MemoryReport {
    /// What counts against `maxmemory`.
    pub used: usize,
    pub peak: usize,
    /// What the empty server used.
    pub startup: usize,
    /// Keys and values.
    pub dataset: usize,
    pub tables: usize,
    pub clients: usize,
    pub replication: replication::Memory,
    /// `used`, less the free slots in the store's pages that it includes.
    pub allocated: usize,
    /// `allocated`, and all free slots in the store's pages.
    pub active: usize,
    /// By the kernel's count, without views of files.
    pub anonymous: usize,
    pub resident: usize,
}

impl Report<'_> {
    pub fn memory(&self) -> MemoryReport {
        let budget = &self.server.services.budget;
        let replication = self.server.services.replicas.look(|feed| feed.memory());
        let clients = (budget.connections() + budget.transient()).saturating_sub(replication.lag);
        let ((overhead, startup), process) =
            (budget.overhead(), self.server.process.memory(&*self.server.services.host));
        let outside_shards =
            overhead + budget.lent() + replication.lag + clients + self.sum(|shard| shard.tracking_bytes);
        let used = outside_shards + self.sum(|shard| shard.usage.charged());
        let active = outside_shards + self.sum(|shard| shard.usage.resident());
        MemoryReport {
            used,
            peak: budget.peak(used),
            startup,
            dataset: self.sum(keyspace::ShardReport::dataset),
            tables: self.sum(|shard| shard.usage.tables),
            clients,
            replication,
            allocated: active - self.sum(|shard| shard.usage.holes),
            active,
            anonymous: process.anonymous,
            resident: process.resident,
        }
    }
}
