//! All that commands can reach.

use std::sync::Arc;

use keyspace::snapshots::Snapshots;
use keyspace::{Blocked, Shards};
use services::{Host, Services};
use settings::Settings;

use crate::scripts::Scripts;
use crate::table::specs;

pub struct Server {
    pub services: Services,
    pub shards: Shards,
    pub blocked: Blocked,
    pub snapshots: Snapshots,
    pub scripts: Scripts,
}

impl Server {
    pub fn new(settings: Settings, host: Arc<dyn Host>, seed: u64) -> Self {
        let services = Services::new(specs(), settings, host, seed);
        let scripts = Scripts::new(services.shard_count());
        let catalog = scripts.catalog.clone();
        let libraries = Box::new(move || catalog.libraries().iter().map(|library| library.source.to_vec()).collect());
        Self {
            shards: Shards::new(&services),
            blocked: Blocked::default(),
            snapshots: Snapshots::new(services.shard_count(), services.wall_millis(), services.host.clone(), libraries),
            scripts,
            services,
        }
    }
}
