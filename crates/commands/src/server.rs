//! All that commands can reach.

use std::sync::Arc;
use std::time::Duration;

use keyspace::order::Cursor;
use keyspace::snapshots::Snapshots;
use keyspace::{Blocked, Journal, Shards};
use services::{Host, Services};
use settings::Settings;

use crate::outbound::OutboundQueue;
use crate::replication::{Replication, Roles};
use crate::report::{Past, ProcessFigures, Report};
use crate::scripts::Scripts;
use crate::table::specs;

pub struct Server {
    pub services: Services,
    pub shards: Shards,
    pub journal: Journal,
    pub blocked: Blocked,
    pub snapshots: Snapshots,
    pub scripts: Scripts,
    pub past: Past,
    pub process: ProcessFigures,
    pub roles: Roles,
    pub outbound: OutboundQueue,
}

impl Server {
    /// As INFO and HELLO name it.
    pub fn mode(&self) -> &'static str {
        if self.services.cluster.is_some() { "cluster" } else { "standalone" }
    }

    pub fn new(settings: Settings, host: Arc<dyn Host>, seed: u64) -> Self {
        let services = Services::new(specs(), settings, host, seed);
        let scripts = Scripts::new(services.shard_count());
        let catalog = scripts.catalog.clone();
        let libraries = Box::new(move || catalog.libraries().iter().map(|library| library.source.to_vec()).collect());
        let start = Cursor::new(services.wall_millis());
        let server = Self {
            past: Past::default(),
            process: ProcessFigures::default(),
            shards: Shards::new(&services, &start),
            journal: Journal::new(start),
            blocked: Blocked::default(),
            snapshots: Snapshots::new(services.shard_count(), services.wall_millis(), services.host.clone(), libraries),
            scripts,
            outbound: OutboundQueue::default(),
            roles: Roles::new(&services),
            services,
        };
        server.past.reset(server.services.host.uptime());
        Report::new(&server).inform_insight(&server.services.settings(), Duration::ZERO);
        server
    }

    pub fn replication(&self) -> Replication<'_> {
        Replication::new(self)
    }
}
