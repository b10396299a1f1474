//! The whole server, as its host sees it.

use std::io::{self, Read, Seek, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use commands::Server;
use commands::replication::{Carrier, Replication, Spool, Transfer};
use commands::report::Report;
use keyspace::order::Inboxes;
use keyspace::snapshots::{Persistence, Save};
use services::loops::Arrival;
use services::{Conditions, Host, Peer, Services, ShardId, Stream};
use settings::{LoadError, Settings};

use crate::batch::PartRef;
use crate::feeding::Outlets;
use crate::outbound::NewDialer;

pub struct Engine {
    pub(crate) server: Server,
    pub(crate) inboxes: Inboxes<PartRef>,
    pub(crate) outlets: Outlets,
    pub(crate) new_dialer: OnceLock<NewDialer>,
}

impl Engine {
    /// `settings.shards` must be at least 1. All randomness comes from `seed`.
    pub fn new(settings: Settings, host: Arc<dyn Host>, seed: u64) -> Self {
        Self {
            inboxes: Inboxes::new(settings.shards),
            outlets: Outlets::default(),
            new_dialer: OnceLock::new(),
            server: Server::new(settings, host, seed),
        }
    }

    #[inline]
    pub(crate) fn services(&self) -> &Services {
        &self.server.services
    }

    pub fn shard_ids(&self) -> impl ExactSizeIterator<Item = ShardId> + Clone + use<> {
        self.services().shard_ids()
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.services().settings()
    }

    /// Hands a new connection to the loop that has the fewest.
    pub fn accept(&self, stream: Box<dyn Stream>, peer: Peer) {
        let home = self.services().loops.iter().min_by_key(|home| home.connections.load(Relaxed));
        home.expect("there is a loop").hand_over(Arrival { id: self.services().clients.next_id().0, stream, peer });
    }

    /// Has every loop finish the requests that it has received, send the replies and end.
    pub fn stop(&self) {
        self.services().set_condition(Conditions::STOPPING, true);
        self.replication().wake_link();
        self.server.outbound.wake();
        self.services().ring_all();
    }

    /// Reads the users and the password that the settings give. Call it before any client is accepted.
    pub fn load_users(&self) -> Result<(), LoadError> {
        self.services().access.load_at_start(&self.settings())
    }

    /// Call it when [`Host::derive`] would give something new.
    pub fn rederive_settings(&self) {
        self.services().rederive_settings();
    }

    /// Follows a change of `requirepass-file`.
    pub fn reload_password(&self) {
        self.services().access.reload_password();
    }

    /// It never waits for a shard.
    pub fn report(&self) -> Report<'_> {
        Report::new(&self.server)
    }

    /// Why a new client would not be served now.
    pub fn unready_reason(&self) -> Option<&'static str> {
        self.report().unready_reason()
    }

    /// Whether keys are arriving in bulk, so that chores had better wait.
    pub fn is_filling(&self) -> bool {
        self.services().is_filling()
    }

    pub fn uptime(&self) -> std::time::Duration {
        self.services().host.uptime()
    }

    #[inline]
    pub fn replication(&self) -> Replication<'_> {
        self.server.replication()
    }

    /// For a snapshot that is meant for replicas. Without a `spool` it never waits, and leaves all sending to the loops.
    pub fn transfer<'e, S: Read + Write + Seek, F: FnMut() -> io::Result<S>>(
        &'e self,
        save: Save<'e>,
        new_scratch: F,
        spool: Option<Box<dyn Spool + 'e>>,
    ) -> Transfer<'e, S, F> {
        let carrier = spool.map(|spool| Carrier { send: Box::new(|| self.outlets.send(self.services())), spool });
        Transfer::new(&self.server, save, new_scratch, carrier)
    }

    pub fn persistence(&self) -> Persistence {
        self.server.snapshots.status(self.services(), self.server.shards.changes())
    }

    /// The snapshot that has begun since the last call, if one has.
    pub fn take_save(&self) -> Option<Save<'_>> {
        Save::take(&self.server.snapshots, self.services())
    }

    /// Waits for a snapshot to begin. Returns `None` once the loops have ended.
    pub fn wait_for_save(&self) -> Option<Save<'_>> {
        Save::wait_for(&self.server.snapshots, self.services())
    }

    /// Overrides the schedule's say in whether the server saves as it stops.
    pub fn set_saves_at_shutdown(&self, saves: bool) {
        self.server.snapshots.set_saves_at_shutdown(saves);
    }

    /// Why the server has stopped without the snapshot that it should have left, if it has.
    pub fn last_save_error(&self) -> Option<String> {
        self.server.snapshots.last_save_error()
    }
}
