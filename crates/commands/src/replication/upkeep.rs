//! What one loop does for replication besides serving its connections.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use keyspace::snapshots::Purpose;
use keyspace::{Caller, Keyspace, Lease};
use services::error::Error;
use services::replicas::Role;
use services::{Conditions, Env};
use store::Db;

use super::{Replication, State};
use crate::{departure, scripts, waking};

const UNBLOCKED: &str = "UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)";

impl Replication<'_> {
    /// The count of changes, if some have yet to be settled.
    #[inline]
    pub fn unsettled(self) -> Option<u64> {
        Some(self.roles.changes.load(Acquire)).filter(|&changes| changes != self.roles.settled.load(Acquire))
    }

    /// Finishes that many `changes`. Every shard must be leased, past all that was admitted before the last of
    /// them, and the journal flushed.
    pub fn settle(self, changes: u64, shards: &mut [Lease], env: Env) {
        let mut state = self.roles.state.lock();
        if self.unsettled() != Some(changes) {
            return;
        }
        let mut keys = Keyspace::new(shards, env, Caller::default());
        if std::mem::take(&mut state.must_discard) {
            self.discard(&mut state, &mut keys);
        }
        if std::mem::take(&mut state.must_unblock) {
            self.unblock_all(&mut keys);
        }
        departure::announce(self.server, &mut keys);
        if state.link.is_some() {
            self.services.replicas.change_role(Role::empty(), Role::LOGS);
            self.with_feed(replication::Feed::stop_leading);
        } else if self.services.replicas.is_logging() {
            self.with_feed(|feed| feed.lead(state.new_id()));
        }
        if let Some(format) = self.wanted_snapshot() {
            _ = self.server.snapshots.begin(keys.shards, &env, Purpose::Sync(format));
        }
        self.roles.settled.store(changes, Release);
        self.roles.has_changed.notify_all();
        drop(state);
        self.advance_failover(self.services.host.uptime());
    }

    fn wanted_snapshot(self) -> Option<replication::Format> {
        let may_begin = || {
            !self.services.conditions().intersects(Conditions::LOADING | Conditions::STOPPING)
                && self.server.snapshots.is_idle()
        };
        self.services.replicas.look(|feed| feed.wanted_format()).filter(|_| may_begin())
    }

    /// Every shard must be leased.
    pub(super) fn discard(self, state: &mut State, keys: &mut Keyspace) {
        self.services.replicas.change_role(Role::empty(), Role::LOGS);
        self.with_feed(|feed| feed.forget(state.new_id()));
        // It would keep the old data in memory beside the new.
        self.server.snapshots.abandon("the data is being replaced");
        self.unblock_all(keys);
        (0..keys.env.settings.databases as u16).for_each(|db| keys.flush(Db(db)));
        keys.invalidate_all();
        scripts::add_libraries(self.server, Vec::new(), script::Policy::Flush).expect("nothing is added");
        state.link.iter_mut().for_each(|link| link.has_synced = false);
    }

    fn unblock_all(self, keys: &mut Keyspace) {
        if self.server.blocked.count() + self.services.replicas.waiting() > 0 {
            let error = Error::text(UNBLOCKED);
            for client in self.services.clients.list() {
                waking::unblock(self.server, keys, client.id, Some(&error));
            }
        }
    }

    /// One loop calls this `hz` times a second.
    pub fn cycle(self, env: &Env, uptime: Duration) {
        self.advance_failover(uptime);
        if self.wanted_snapshot().is_some() {
            self.request_settling();
        }
        let (state, settings) = (&mut *self.roles.state.lock(), env.settings);
        if uptime < state.ticked_at + Duration::from_secs(1) {
            return;
        }
        state.ticked_at = uptime;
        let is_past = |since: Duration, seconds| uptime.saturating_sub(since).as_secs() >= seconds;
        // The offset must stand still for a failover, and for the last snapshot.
        let may_ping = !self.services.conditions().intersects(Conditions::PAUSED | Conditions::STOPPING)
            && !self.server.snapshots.is_stream_final();
        self.with_feed(|feed| {
            feed.tick(uptime);
            if !feed.has_replicas() {
                state.pinged_at = uptime;
            } else if may_ping && is_past(state.pinged_at, settings.repl_ping_replica_period) {
                state.pinged_at = uptime;
                feed.ping();
            }
            if feed.has_replicas() || state.link.is_some() || !self.services.replicas.is_logging() {
                state.needed_at = uptime;
            } else if feed.is_for_importers()
                || (settings.repl_backlog_ttl > 0 && is_past(state.needed_at, settings.repl_backlog_ttl))
            {
                log::info!("Freeing the replication backlog, which no replica needs");
                feed.forget(state.new_id());
                self.services.replicas.change_role(Role::empty(), Role::LOGS);
            }
        });
        self.services.replicas.review(settings, uptime);
    }
}
